"""A flat clustering, and the local-search steps on it: single moves, splits and merges.

The objective is the sum of the norms of the clusters' vector sums (CLUTO's I2), which is n times the tightness.
"""

from typing import NamedTuple

import numpy as np

from covey.cluster.cluster_sums import ClusterSums
from covey.cluster.labels import map_labels
from covey.cluster.live_sums import ReplicatedSums, ShardedSums
from covey.cluster.live_tile import MIN_GAIN
from covey.cluster.merging import merge_by_cohesion
from covey.cluster.nearest import CentroidIndex, ClusterSearch, should_quantize
from covey.cluster.shortlist import ShortlistIndex, should_use_shortlist
from covey.cluster.splitting import SplitSpec, bisect_clusters
from covey.index.vectors import Vectors
from covey.kernels.group_sums import sort_by_group
from covey.kernels.indexing import Array
from covey.runtime.context import ExecutionContext

_ACTIVE_FRACTION = 0.2  # The fraction of the documents that an active-set pass scores.
# Moves are ordered by gain within so many consecutive rows, so that reads stay sequential.
_MOVE_WINDOW = 2**16
_SPLIT_SPEC = SplitSpec(sample_size=1024, pass_count=3)


class MoveSchedule(NamedTuple):
    """A series of passes of single moves (Hartigan's method)."""

    full_pass_count: int  # Passes over all documents.
    active_pass_count: int  # After each of those, passes over the documents that were closest to moving.
    batch_count: int = 1  # Interleaved batches of a full pass. Each sees the moves of those before it.
    tolerance: float = 1e-4  # The relative gain of a pass at which to stop early.


class Partition:
    """Labels of the vectors, with the sum of each cluster. No cluster is empty. Methods are collective."""

    def __init__(
        self, vectors: Vectors, labels: Array, context: ExecutionContext, sums: ClusterSums | None = None
    ) -> None:
        self.vectors = vectors
        self.labels = labels.astype(np.int32)
        self.context = context
        self.cluster_count = int(labels.max()) + 1
        self._sums = sums
        self._summed_labels = self.labels.copy()  # The labels for which `_sums` is exact.

    @property
    def sums(self) -> ClusterSums:
        """The exact sums. They are computed on first use, and later updated by the net moves."""
        changed_rows = np.flatnonzero(self._summed_labels != self.labels)
        if self._sums is None:
            self._sums = ClusterSums.from_vectors(self.vectors, self.labels, self.cluster_count, self.context)
        else:
            for chunk in self.vectors.split_ids(changed_rows, self.context.memory_budget // 64):
                ids = changed_rows[chunk]
                local_slice, rows = self.vectors.read_local_rows(ids, self.context)
                # Each row is subtracted from its old cluster, then added to its new one.
                self._sums = self._sums.add_rows(
                    rows.select_rows(np.arange(rows.row_count).repeat(2)),
                    np.column_stack([self._summed_labels[ids], self.labels[ids]])[local_slice].ravel(),
                    factors=np.tile([-1.0, 1.0], rows.row_count),
                )
        self._summed_labels[changed_rows] = self.labels[changed_rows]
        return self._sums

    def get_known_sums(self, vectors: Vectors, labels: Array) -> ClusterSums | None:
        """Return `sums` if they are those of `vectors` by `labels`, and need no pass over all vectors."""
        is_known = self._sums is not None and vectors is self.vectors and np.array_equal(labels, self.labels)
        return self.sums if is_known else None

    @property
    def objective(self) -> float:
        return float(np.sqrt(self.sums.squared_norms).sum())

    @property
    def sizes(self) -> Array:
        return np.bincount(self.labels[self.labels >= 0])

    def move_documents(self, schedule: MoveSchedule) -> None:
        """Move documents to the clusters where they raise the objective most."""
        sums_type = ShardedSums if should_quantize(self.vectors, self.sums) else ReplicatedSums
        live_sums = sums_type(self.vectors, self.sums, self.sizes)
        use_shortlist = should_use_shortlist(self.sums)
        clustered_rows = np.flatnonzero(self.labels >= 0)
        gains = np.full(self.vectors.row_count, -np.inf, np.float32)

        def build_search() -> ClusterSearch:
            if use_shortlist:
                return ShortlistIndex(self.sums)
            return CentroidIndex.from_tile(live_sums.build_search_tile(), live_sums.squared_norms)

        def run_pass(batches: list[Array]) -> bool:
            """Score and move each batch of rows, and return whether the gain is within the tolerance."""
            previous_objective = live_sums.objective
            for rows in batches:
                targets, row_gains = build_search().find_best_for_all(
                    self.vectors, self.context, self.labels, rows
                )
                gains[rows] = row_gains
                proposals = np.flatnonzero(row_gains > MIN_GAIN)
                proposals = proposals[np.lexsort((-row_gains[proposals], rows[proposals] // _MOVE_WINDOW))]
                live_sums.apply_moves(rows[proposals], targets[proposals], self.labels)
            return live_sums.objective - previous_objective <= schedule.tolerance * previous_objective

        # A shortlist index is rebuilt for each batch, which costs more than batches gain.
        batch_count = 1 if use_shortlist else schedule.batch_count
        for _ in range(schedule.full_pass_count):
            if run_pass([clustered_rows[start::batch_count] for start in range(batch_count)]):
                break
            for _ in range(schedule.active_pass_count):
                rank = int((1 - _ACTIVE_FRACTION) * len(clustered_rows))
                min_gain = min(0, np.partition(gains[clustered_rows], rank)[rank])
                if run_pass([clustered_rows[gains[clustered_rows] >= min_gain]]):
                    break

    def split_clusters(
        self, split_count: int, rng: np.random.Generator, candidates: Array | None = None
    ) -> Partition:
        """Return the partition in which up to `split_count` clusters, those with the highest gains, are bisected.

        They are chosen among the ascending `candidates`, by default all clusters.
        """
        k = self.cluster_count
        candidates = np.arange(k) if candidates is None else candidates
        shuffled = rng.permutation(self.vectors.row_count)
        shuffled = shuffled[np.isin(self.labels[shuffled], candidates, kind="table")]
        members = shuffled[sort_by_group(self.labels[shuffled], k)[0]]
        splits = bisect_clusters(
            self.vectors, members, self.sizes[candidates], split_count, _SPLIT_SPEC, self.context
        )
        selected = candidates[splits.clusters]
        split_count = len(selected)
        split_indices = np.zeros(k, np.int32)
        split_indices[selected] = np.arange(split_count)
        leaving_rows = members[splits.is_second_half]
        half_labels = np.full(len(self.labels), -1, np.int32)
        half_labels[leaving_rows] = split_indices[self.labels[leaving_rows]]
        halves = ClusterSums.from_vectors(self.vectors, half_labels, split_count, self.context)
        # Each second half is subtracted from its cluster, and becomes a new one.
        sums = self.sums.pad_clusters(k + split_count).add_rows(
            halves.local_rows.select_rows(np.tile(np.arange(split_count), 2)),
            np.append(selected, k + np.arange(split_count)),
            factors=np.repeat([-1.0, 1.0], split_count),
            rounded=False,
        )
        labels = np.where(half_labels >= 0, k + half_labels, self.labels)
        return Partition(self.vectors, labels, self.context, sums)

    def regroup_clusters(self, groups: Array) -> Partition:
        """Return the partition in which each cluster joins its group."""
        labels = map_labels(self.labels, groups)
        return Partition(
            self.vectors, labels, self.context, self.sums.regroup_clusters(groups, int(groups.max()) + 1)
        )

    def merge_clusters(self, k: int) -> Partition:
        """Return the partition in which the pairs with the lowest loss are merged until `k` clusters remain."""
        return self.regroup_clusters(merge_by_cohesion(self.sums, k))
