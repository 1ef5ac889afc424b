"""Exact group-average HAC without a similarity matrix.

Average linkage is reducible, so reciprocal nearest neighbours can merge in any order. Each cluster has a
short list of upper bounds on its highest similarities, and a bound `tau` on all others. When the lists
prove no more pairs reciprocal, they are refilled: a few at a time while that is cheaper per merge, and
otherwise all at once, which starts a new epoch.
"""

from collections.abc import Callable

import numpy as np

from covey.cluster.hac.matrix_free.means import (
    LIVE_ENTRY_COUNT,
    NODE_COUNT,
    ClusterMeans,
    create_leaf_means,
    create_node,
)
from covey.cluster.hac.matrix_free.merge_rounds import MergeLog, ReciprocalMerger, complete_merges
from covey.cluster.hac.matrix_free.neighbour_lists import UNRESOLVED, NeighbourLists
from covey.cluster.hac.matrix_free.score_bounds import compute_error_bounds, get_list_length, get_min_score
from covey.cluster.hac.trees import Merges
from covey.kernels.indexing import Array
from covey.kernels.knn import MIN_POSITIVE_SCORE, estimate_score_thresholds, find_neighbours
from covey.kernels.sparse_rows import SparseRows
from covey.runtime.console import show_progress
from covey.runtime.context import ExecutionContext
lazy from covey.cluster.hac.checkpoints import Checkpoint

_REFILL_COST = 3  # The cost of scoring a pair in a float64 refill, relative to the all-pairs pass.
_CANDIDATE_MARGIN = 0.4  # A refill skips clusters whose bound is this fraction below its lowest tau.


def run_average_linkage(
    leaves: SparseRows,
    term_count: int,
    sizes: Array,
    context: ExecutionContext,
    checkpoint: Checkpoint | None = None,
) -> Merges:
    """Return the merges of `leaves`, the float64 means of `sizes` documents, not sorted by similarity.

    Clusters that share no term are not merged. An epoch depends only on the merges before it, so
    resuming from `checkpoint` gives the same tree.
    """
    leaf_count = leaves.row_count
    min_score = get_min_score(leaves)
    means = create_leaf_means(leaves, sizes)
    log = MergeLog(pairs=np.zeros((leaf_count, 2), np.int64), values=np.zeros(leaf_count))
    if checkpoint is not None:
        _replay_merges(means, checkpoint.load(), log, context)
    while True:
        node_count = means.counters[NODE_COUNT]
        live_nodes = np.flatnonzero(means.parents[:node_count] == np.arange(node_count))
        if len(live_nodes) < 2:
            break
        # The all-pairs pass reports a progress of 1, and the rest of the total stands for the merges.
        with show_progress(f"Merging {len(live_nodes):,} clusters", 1.1) as advance:
            is_finished = _run_epoch(means, live_nodes, term_count, min_score, log, context, advance)
        if is_finished:
            break
        if checkpoint is not None:
            checkpoint.save(log.pairs[: means.counters[NODE_COUNT] - leaf_count])
    merge_count = int(means.counters[NODE_COUNT]) - leaf_count
    return Merges(means.first_leaves[log.pairs[:merge_count]], log.values[:merge_count])


def _run_epoch(
    means: ClusterMeans,
    live_nodes: Array,
    term_count: int,
    min_score: float,
    log: MergeLog,
    context: ExecutionContext,
    advance: Callable[[float], None],
) -> bool:
    """Build all lists in one all-pairs pass, merge as they allow, and return whether the tree is finished."""
    list_length = min(len(live_nodes) - 1, get_list_length(len(log.pairs)))
    rows = means.rows.select_rows(live_nodes)
    owner_ranks = np.arange(len(live_nodes)) % context.comm.size
    thresholds = estimate_score_thresholds(rows, term_count, list_length, min_score, context)
    bounds, indices = find_neighbours(
        rows, term_count, list_length, thresholds, context, owner_ranks=owner_ranks, advance=advance
    )
    bounds += compute_error_bounds(rows.select_rows(owner_ranks == context.comm.rank), bounds, min_score)
    lists = NeighbourLists(
        bounds=bounds,
        nodes=_map_to_nodes(indices, live_nodes),
        is_exact=np.zeros(bounds.shape, bool),
        tau=bounds[:, 0].copy(),
    )
    merger = ReciprocalMerger(means, live_nodes, lists, term_count, log, context)
    return _merge_with_refills(merger, term_count, min_score)


def _merge_with_refills(merger: ReciprocalMerger, term_count: int, min_score: float) -> bool:
    """Alternate merges and refills while they outperform a new pass. Return whether the tree is finished."""
    slots = merger.slots
    slot_count = len(slots.nodes)
    # The unit of cost is one row scored against all. The pass scores each pair once, so it costs half the rows.
    merges_per_cost = merger.merge_pairs() / (slot_count / 2)
    # The budget is in merges: a refill adds those it enables, minus those a pass makes for the same cost.
    budget = initial_budget = max(0.02 * slot_count * merges_per_cost, 1e-9)
    live_slots = np.arange(slot_count)
    while True:
        live_slots = live_slots[slots.nodes[live_slots] >= 0]
        upper_bounds = np.maximum(slots.tau[live_slots], slots.max_bounds[live_slots])
        # Without negative weights, a cluster whose bounds are all 0 shares no term with any other.
        can_merge = upper_bounds > (MIN_POSITIVE_SCORE * 2 if min_score > 0 else -np.inf)
        if can_merge.sum() < 2:
            return True
        unresolved_slots = live_slots[(slots.nearest_nodes[live_slots] == UNRESOLVED) & can_merge]
        if budget <= 0 or len(unresolved_slots) == 0:
            return False
        refill_count = max(256, len(live_slots) // 16384 * 64)
        refill_slots = unresolved_slots[
            np.argsort(-slots.tau[unresolved_slots], kind="stable")[:refill_count]
        ]
        min_tau = slots.tau[refill_slots[-1]]
        is_candidate = upper_bounds >= min_tau - abs(min_tau) * _CANDIDATE_MARGIN
        threshold = max(min_score, upper_bounds[~is_candidate].max(initial=min_score))
        scored_entry_count = _refill_lists(
            merger, refill_slots, live_slots[is_candidate], threshold, term_count
        )
        merge_count = merger.merge_pairs()
        cost = _REFILL_COST * len(refill_slots) * scored_entry_count / merger.means.counters[LIVE_ENTRY_COUNT]
        budget = min(budget + merge_count - merges_per_cost * cost, 4 * initial_budget)


def _refill_lists(
    merger: ReciprocalMerger, refill_slots: Array, candidate_slots: Array, threshold: float, term_count: int
) -> int:
    """Recompute the lists of `refill_slots` from `candidate_slots`, and return the candidates' entry count.

    The scores are float64 and so exact, which resolves even a tie with tau.
    """
    context = merger.context
    list_length = merger.lists.bounds.shape[1]
    nodes = merger.slots.nodes[candidate_slots]
    rows = merger.means.rows.select_rows(nodes)
    subset = np.searchsorted(candidate_slots, refill_slots)
    owner_ranks = refill_slots % context.comm.size
    similarities, indices = find_neighbours(
        rows, term_count, list_length, threshold, context, subset, dtype=np.float64, owner_ranks=owner_ranks
    )
    merger.replace_lists(refill_slots, similarities, _map_to_nodes(indices, nodes))
    return int(rows.lengths.sum())


def _map_to_nodes(indices: Array, nodes: Array) -> Array:
    """Return `nodes[indices]`, with -1 where the index is -1."""
    return np.append(nodes, -1).astype(np.int32)[indices]


def _replay_merges(means: ClusterMeans, pairs: Array, log: MergeLog, context: ExecutionContext) -> None:
    """Merge the `pairs` of nodes in order, starting from the leaves, and record them in `log`."""
    log.pairs[: len(pairs)] = pairs
    completed_count = 0
    for step, (left, right) in enumerate(pairs.tolist()):
        if max(left, right) >= len(log.pairs) + completed_count:
            complete_merges(means, log, step - completed_count, context)
            completed_count = step
        create_node(means, left, right)
    complete_merges(means, log, len(pairs) - completed_count, context)
