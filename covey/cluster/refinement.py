"""Refinement of a flat clustering: rounds of split and merge on a sample, then single moves on all vectors."""

from typing import NamedTuple

import numpy as np

from covey.cluster.centroids import can_index_sums, compute_objective
from covey.cluster.partition import MoveSchedule, Partition
from covey.cluster.sampling import SampleSize, SampleSpec, choose_sample_size, extend_labels
from covey.cluster.shortlist import MAX_EXHAUSTIVE_CLUSTERS, should_use_shortlist
from covey.index.vectors import SubsetVectors, Vectors
from covey.kernels.indexing import Array
from covey.runtime.console import show_progress
from covey.runtime.context import ExecutionContext

_MAX_STALLED_ROUNDS = 3
_LARGE_K_ROUND_COUNT = 2  # With very many clusters, further rounds gain under 0.3%.
# A second full pass gains about 0.03%. Above this many vectors per sampled one, it costs more than a round.
_MAX_REPEATED_PASS_RATIO = 8


class RefinementSchedule(NamedTuple):
    """How much work refinement does. For determinism, none of it depends on the workers or on time."""

    sample: SampleSpec
    min_round_count: int
    max_round_count: int
    work_budget: int  # The weights times clusters that rounds beyond the minimum may score.
    round_moves: MoveSchedule  # After each split and each merge.
    final_moves: MoveSchedule  # After the last round.
    extension_moves: MoveSchedule  # On all vectors, if the rounds ran on a sample.


TIGHT_SCHEDULE = RefinementSchedule(
    sample=SampleSpec(documents_per_cluster=256, entry_count=1_500_000, max_documents_per_cluster=768),
    min_round_count=3,
    max_round_count=6,
    work_budget=25 * 10**8,
    round_moves=MoveSchedule(full_pass_count=1, active_pass_count=5, batch_count=2, tolerance=5e-4),
    final_moves=MoveSchedule(full_pass_count=3, active_pass_count=2, tolerance=2e-5),
    extension_moves=MoveSchedule(full_pass_count=2, active_pass_count=2),
)
FAST_SCHEDULE = RefinementSchedule(
    sample=SampleSpec(documents_per_cluster=24, entry_count=200_000),
    min_round_count=1,
    max_round_count=3,
    work_budget=3 * 10**8,
    round_moves=MoveSchedule(full_pass_count=1, active_pass_count=1, batch_count=2),
    final_moves=MoveSchedule(full_pass_count=1, active_pass_count=1),
    extension_moves=MoveSchedule(full_pass_count=1, active_pass_count=0),
)


def _is_dense(mean_length: float, term_count: int) -> bool:
    return 2 * mean_length > term_count


def choose_extension_moves(schedule: RefinementSchedule, size: SampleSize, vectors: Vectors) -> MoveSchedule:
    """Return the moves on all `vectors`, after a sample of this `size` was refined."""
    moves = schedule.extension_moves
    if vectors.row_count > _MAX_REPEATED_PASS_RATIO * size.row_count:
        moves = moves._replace(full_pass_count=1)
    if _is_dense(size.mean_length, vectors.term_count):
        # Dense vectors converge more slowly, so they always get active-set passes.
        moves = moves._replace(active_pass_count=max(moves.active_pass_count, 2))
    return moves


def run_refinement_rounds(
    partition: Partition,
    mean_length: float,
    schedule: RefinementSchedule,
    rng: np.random.Generator,
    *,
    is_sample: bool,
) -> Partition:
    """Return a partition of the same vectors into as many clusters, and at least as tight.

    A round bisects some clusters, moves documents, merges back to k clusters and moves documents again.
    It is discarded unless it raises the objective. `mean_length` is the mean nonzero count of a vector.
    """
    k = partition.cluster_count
    if k == 1:
        return partition
    # A round costs about this much. The constants stand for the overhead per row and per weight.
    round_cost = partition.vectors.row_count * (mean_length + 16) * (k + 256)
    round_count = int(schedule.work_budget / round_cost)
    round_count = min(max(round_count, schedule.min_round_count), schedule.max_round_count, k)
    final_moves = schedule.final_moves
    if is_sample:
        # The moves on all vectors follow, so converging on the sample would gain nothing.
        final_moves = final_moves._replace(full_pass_count=1, active_pass_count=1)
    term_count = partition.vectors.term_count
    use_shortlist = should_use_shortlist(partition.sums)
    if use_shortlist or (k > MAX_EXHAUSTIVE_CLUSTERS and _is_dense(mean_length, term_count)):
        # Dense vectors have no shortlist, so each of their rounds scores every cluster.
        round_count = min(round_count, _LARGE_K_ROUND_COUNT if use_shortlist else 1)
        final_moves = final_moves._replace(full_pass_count=1)
    with show_progress("Refining", round_count + 2) as advance:
        partition.move_documents(schedule.round_moves._replace(active_pass_count=0))
        best, best_objective = partition, partition.objective
        stalled_round_count = 0
        advance(1)
        for round_index in range(round_count):
            # Many splits change the coarse structure. Few splits fix local errors without adding others.
            is_coarse_round = round_index == 0 or (round_count - round_index) % 2 == 0
            trial = best.split_clusters(max(128, k // 2) if is_coarse_round else max(2, k // 4), rng)
            trial.move_documents(schedule.round_moves)
            trial = trial.merge_clusters(k)
            trial.move_documents(schedule.round_moves)
            objective = trial.objective
            stalled_round_count = 0 if objective > best_objective * (1 + 1e-5) else stalled_round_count + 1
            if objective > best_objective:
                best, best_objective = trial, objective
            if stalled_round_count == _MAX_STALLED_ROUNDS:
                break
            advance(1)
        best.move_documents(final_moves)
    return best


def refine_partition(
    vectors: Vectors,
    labels: Array,
    rng: np.random.Generator,
    context: ExecutionContext,
    objective: float | None = None,
) -> Partition:
    """Return a partition with as many clusters as `labels`, and at least as tight.

    The random choices come from a child of `rng`, so they do not depend on how `labels` were made.
    Pass the `objective` of `labels` if it is known, to save a pass over the vectors.
    """
    (rng,) = rng.spawn(1)
    original = Partition(vectors, labels, context)
    schedule = TIGHT_SCHEDULE
    rows = np.flatnonzero(labels >= 0)
    size = choose_sample_size(vectors, rows, original.cluster_count, schedule.sample, context)
    if size.row_count == len(rows):
        return run_refinement_rounds(original, size.mean_length, schedule, rng, is_sample=False)
    shuffled_rows = rng.permutation(rows)
    # One member of each cluster is added, so that none is empty in the sample.
    first_members = shuffled_rows[np.unique(labels[shuffled_rows], return_index=True)[1]]
    sample = SubsetVectors(vectors, np.union1d(shuffled_rows[: size.row_count], first_members))
    refined = run_refinement_rounds(
        Partition(sample, labels[sample.ids], context), size.mean_length, schedule, rng, is_sample=True
    )
    extended_labels = np.where(labels >= 0, extend_labels(vectors, sample, refined.labels, context), labels)
    del sample, refined
    # A partition that was already well refined can be tighter than any that a sample gives.
    objective = compute_objective(vectors, labels, context) if objective is None else objective
    extended = Partition(vectors, extended_labels, context)
    if not can_index_sums(vectors, extended_labels, context):
        return extended if compute_objective(vectors, extended_labels, context) > objective else original
    best = extended if extended.objective > objective else original
    best.move_documents(choose_extension_moves(schedule, size, vectors))
    return best
