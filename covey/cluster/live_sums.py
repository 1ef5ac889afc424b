"""The sums of a partition during a series of single moves.

They are indexed in float32, so the series is followed by an exact update of the `ClusterSums`.
"""

from abc import ABC, abstractmethod

import numpy as np

from covey.cluster.cluster_sums import ClusterSums
from covey.cluster.live_tile import ClusterState, LiveTile, evaluate_move
from covey.index.vectors import Vectors
from covey.kernels.indexing import Array
from covey.kernels.quantized_tile import QuantizedTile
from covey.kernels.similarity import Tile
from covey.kernels.sparse_rows import SparseRows
from covey.runtime.jit import kernel_no_alloc

_ENTRIES_PER_GATHER = 2**20
_MAX_BATCH_SIZE = 4096


class LiveSums(ABC):
    """The `sums` and `sizes` of the clusters of `vectors`. Methods are collective."""

    def __init__(self, vectors: Vectors, sums: ClusterSums, sizes: Array) -> None:
        self.squared_norms = sums.squared_norms.copy()
        self._vectors = vectors
        self._sizes = sizes.copy()
        self._context = sums.context

    @property
    def objective(self) -> float:
        return float(np.sqrt(self.squared_norms).sum())

    @abstractmethod
    def build_search_tile(self) -> Tile:
        """Return an index of the sums on every rank. It is valid until the next move."""

    @abstractmethod
    def apply_moves(self, rows: Array, targets: Array, labels: Array) -> None:
        """Move each of `rows`, in order, to its target if that still gains and empties no cluster.

        `labels` has the cluster of every vector, and is updated in place.
        """


class ReplicatedSums(LiveSums):
    """Sums of which every rank has a copy, and on which it checks each move before it makes it."""

    def __init__(self, vectors: Vectors, sums: ClusterSums, sizes: Array) -> None:
        super().__init__(vectors, sums, sizes)
        self._live_tile = LiveTile(sums.build_tile())

    def build_search_tile(self) -> Tile:
        return self._live_tile.tile

    def apply_moves(self, rows: Array, targets: Array, labels: Array) -> None:
        state = ClusterState(self.squared_norms, self._sizes)
        for chunk in self._vectors.split_ids(rows, _ENTRIES_PER_GATHER):
            parts, new_labels = [self._vectors.gather_rows(rows[chunk], self._context)], labels[rows[chunk]]
            self._live_tile.move_rows(parts, new_labels, targets[chunk], self._context.pool, state)
            labels[rows[chunk]] = new_labels


class ShardedSums(LiveSums):
    """Sums of which each thread of each rank updates one range of terms. The search tile is quantized.

    The gain of a move depends on all terms, so moves are optimistic: a batch is made without checks, and the
    moves that then prove not to have gained are reverted.
    """

    def __init__(self, vectors: Vectors, sums: ClusterSums, sizes: Array) -> None:
        super().__init__(vectors, sums, sizes)
        self._shard = sums.build_tile_shard()
        self._live_tile = LiveTile(self._shard.tile, len(self._shard.thread_boundaries) - 1)
        mean_length = vectors.estimate_mean_length(np.arange(vectors.row_count), sums.context)
        self._batch_size = min(_MAX_BATCH_SIZE, 1 + int(_ENTRIES_PER_GATHER / mean_length))

    def build_search_tile(self) -> Tile:
        return QuantizedTile.from_shards(self._shard, self.squared_norms, self._context)

    def apply_moves(self, rows: Array, targets: Array, labels: Array) -> None:
        for start in range(0, len(rows), self._batch_size):
            batch = start + self._select_safe_moves(labels[rows[start : start + self._batch_size]])
            columns = self._vectors.gather_columns(rows[batch], self._shard.rank_boundaries, self._context)
            parts = columns.split_columns(self._shard.thread_boundaries)
            labels[rows[batch]] = self._apply_batch(parts, labels[rows[batch]], targets[batch])

    def _apply_batch(self, parts: list[SparseRows], sources: Array, targets: Array) -> Array:
        """Move the rows of `parts`, revert the moves that lose, and return the new labels."""

        def revert_moves(mask: Array) -> None:
            self._move_rows([part.select_rows(mask) for part in parts], targets[mask], sources[mask])

        previous_objective = self.objective
        is_gain = self._move_rows(parts, sources, targets)
        revert_moves(~is_gain)
        if self.objective < previous_objective:
            # The remaining moves gained only because of those that were reverted.
            revert_moves(is_gain)
            return sources
        return np.where(is_gain, targets, sources)

    def _select_safe_moves(self, sources: Array) -> Array:
        """Return the indices of the moves from `sources`, without the last one that would empty its cluster."""
        last_moves = np.zeros(len(self._sizes), np.int64)
        np.maximum.at(last_moves, sources, np.arange(len(sources)))
        is_emptied = np.bincount(sources, minlength=len(self._sizes)) == self._sizes
        return np.delete(np.arange(len(sources)), last_moves[is_emptied])

    def _move_rows(self, parts: list[SparseRows], sources: Array, targets: Array) -> Array:
        """Move all rows of `parts` to their `targets`, and return whether each move gained after those before it."""
        dots = self._live_tile.move_rows(parts, sources, targets, self._context.pool)
        self._context.comm.allreduce_sum(dots)
        is_gain = np.empty(len(sources), bool)
        _replay_moves(sources, targets, dots, ClusterState(self.squared_norms, self._sizes), is_gain)
        return is_gain


@kernel_no_alloc
def _replay_moves(sources: Array, targets: Array, dots: Array, state: ClusterState, is_gain: Array) -> None:
    """Update `state` for moves with these `dots`, and write whether each gained."""
    squares, sizes = state
    for move in range(len(sources)):
        source, target = sources[move], targets[move]
        squares[source], squares[target], is_gain[move] = evaluate_move(
            squares[source], squares[target], dots[move, 0], dots[move, 1]
        )
        sizes[source] -= 1
        sizes[target] += 1
