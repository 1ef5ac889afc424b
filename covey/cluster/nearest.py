"""The best cluster for each document, by cosine or by the tightness that a move would gain."""

from abc import ABC, abstractmethod
from itertools import chain, count
from typing import Self

import numpy as np

from covey.cluster.cluster_sums import ClusterSums
from covey.index.vectors import Vectors
from covey.kernels.indexing import Array, unsigned
from covey.kernels.simd import SIMD_WIDTH, compare_at_least, find_lowest_bit, find_max, load_vector
from covey.kernels.similarity import MAX_NARROW_TARGETS, TILE_SIZE, Tile
from covey.kernels.sparse_rows import SparseRows
from covey.runtime.context import ExecutionContext
from covey.runtime.jit import kernel_no_alloc
from covey.runtime.thread_pool import ThreadPool

_MIN_LARGE_ENTRIES = 2**19  # Smaller sums fit in the CPU cache, so quantizing them gains little.
# Most dense float32 rows of larger sums are read from memory, which takes as long as this fraction of postings.
_MIN_LARGE_DENSE_FRACTION = 0.25


def _is_large(sums: ClusterSums) -> bool:
    return sums.cluster_count > MAX_NARROW_TARGETS and int(sums.lengths.sum()) >= _MIN_LARGE_ENTRIES


def should_quantize(vectors: Vectors, sums: ClusterSums) -> bool:
    """Return whether a `QuantizedTile` of the `sums` of some of `vectors` is possible, and much faster.

    Dense sums would gain no speed, and their cosines can differ by less than the error of quantization.
    """
    return _is_large(sums) and sums.is_sparse and vectors.is_nonnegative


class ClusterSearch(ABC):
    """An index of cluster sums."""

    @abstractmethod
    def find_candidates(
        self,
        rows: SparseRows,
        pool: ThreadPool,
        current_labels: Array | None = None,
        squares: Array | None = None,
    ) -> tuple[Array, Array]:
        """Return one or more clusters for each unit row, and their cosines, with shape (rows, candidates).

        If `current_labels` is passed, return instead each row's best moves: other clusters, each with the
        gain in its sum's norm minus the loss of the current cluster. Pass the squared norms as `squares`
        if the rows are not unit vectors.
        """

    def find_best(
        self,
        rows: SparseRows,
        pool: ThreadPool,
        current_labels: Array | None = None,
        squares: Array | None = None,
    ) -> tuple[Array, Array]:
        """Return the best of `find_candidates` for each row. A zero row gets -1 and 0."""
        candidates, values = self.find_candidates(rows, pool, current_labels, squares)
        best = np.arange(rows.row_count), values.argmax(axis=1)
        is_empty = rows.lengths == 0
        return np.where(is_empty, -1, candidates[best]), np.where(
            is_empty, 0, values[best].astype(np.float32)
        )

    def find_best_for_all(
        self,
        vectors: Vectors,
        context: ExecutionContext,
        current_labels: Array | None = None,
        query_rows: Array | None = None,
    ) -> tuple[Array, Array]:
        """Return `find_best` of all vectors, or of the ascending `query_rows`, on every rank."""
        if query_rows is not None:
            vectors = vectors.select_subset(query_rows, context)
            current_labels = None if current_labels is None else current_labels[query_rows]
        results = [
            self.find_best(rows, context.pool, None if current_labels is None else current_labels[batch])
            for batch, rows in vectors.iter_local_batches(context)
        ]
        labels, values = zip(*chain(*context.comm.allgather(results)), strict=True)
        return np.concatenate(labels), np.concatenate(values)


class CentroidIndex(ClusterSearch):
    """Cluster sums, of which each row is scored against all. Ties go to the lowest cluster."""

    def __init__(self, sums: SparseRows, term_count: int, pool: ThreadPool) -> None:
        self.norms = np.sqrt(sums.compute_squared_norms()).astype(np.float32)
        self._tiles = pool.map(
            lambda tile_start: Tile(sums.select_rows(slice(tile_start, tile_start + TILE_SIZE)), term_count),
            range(0, sums.row_count, TILE_SIZE),
        )

    @classmethod
    def from_tile(cls, tile: Tile, squared_norms: Array) -> Self:
        """Return an index that shares `tile`, which holds all the sums."""
        index = cls.__new__(cls)
        index.norms = np.sqrt(squared_norms).astype(np.float32)
        index._tiles = [tile]
        return index

    @classmethod
    def from_sums(cls, sums: ClusterSums) -> Self:
        """Return an index of distributed `sums`, on every rank. Collective."""
        tile = sums.build_tile(_MIN_LARGE_DENSE_FRACTION) if _is_large(sums) else sums.build_tile()
        return cls.from_tile(tile, sums.squared_norms)

    def find_candidates(
        self,
        rows: SparseRows,
        pool: ThreadPool,
        current_labels: Array | None = None,
        squares: Array | None = None,
    ) -> tuple[Array, Array]:
        labels = np.full(rows.row_count, -1, np.int32)
        values = np.full(rows.row_count, -np.inf, np.float32)
        losses = np.zeros(rows.row_count, np.float32)
        source_labels = (
            np.full(rows.row_count, -1, np.int32)
            if current_labels is None
            else current_labels.astype(np.int32)
        )
        row_squares = np.ones(rows.row_count, np.float32) if squares is None else squares.astype(np.float32)

        def score_chunk(chunk: slice) -> None:
            for tile_start, tile in zip(count(0, TILE_SIZE), self._tiles):
                norms = self.norms[tile_start : tile_start + tile.target_count]
                for start, scores in tile.iter_score_blocks(rows.select_rows(chunk)):
                    block = slice(chunk.start + start, None)
                    state = (
                        source_labels[block],
                        row_squares[block],
                        labels[block],
                        values[block],
                        losses[block],
                    )
                    _update_best_clusters(
                        scores, tile.width, tile_start, norms, current_labels is not None, *state
                    )

        pool.map_slices(score_chunk, (rows.lengths + 4) * sum(tile.width for tile in self._tiles), 2**23)
        return labels[:, None], (values - losses)[:, None]


@kernel_no_alloc
def _update_best_clusters(
    scores: Array,
    width: int,
    tile_start: int,
    norms: Array,
    by_gain: bool,
    source_labels: Array,
    squares: Array,
    labels: Array,
    values: Array,
    losses: Array,
) -> None:
    """Update each row's best label and value from one tile of `scores`, which is overwritten."""
    two, zero, epsilon = np.float32(2), np.float32(0), np.float32(1e-30)
    for row in range(len(scores)):
        dots = scores[row]
        current_lane = source_labels[row] - tile_start
        square = squares[row]
        if 0 <= current_lane < len(norms):
            square_loss = 2.0 * dots[current_lane] - square
            losses[row] = square_loss / (
                norms[current_lane] + np.sqrt(max(norms[current_lane] ** 2 - square_loss, 1e-30))
            )
        if by_gain:
            for lane in range(len(norms)):
                # This form of |S + d| - |S| avoids catastrophic cancellation.
                square_gain, norm = two * dots[lane] + square, norms[lane]
                dots[lane] = square_gain / (np.sqrt(max(norm * norm + square_gain, zero)) + norm + epsilon)
        else:
            for lane in range(len(norms)):
                dots[lane] /= norms[lane] + epsilon
        for lane in range(len(norms), width):
            dots[unsigned(lane)] = -np.inf
        if 0 <= current_lane < len(norms):
            dots[current_lane] = -np.inf
        max_score = find_max(dots, 0, width)
        if max_score > values[row]:
            lane_offset = 0
            while not compare_at_least(load_vector(dots, lane_offset, SIMD_WIDTH), max_score):
                lane_offset += SIMD_WIDTH
            mask = compare_at_least(load_vector(dots, lane_offset, SIMD_WIDTH), max_score)
            labels[row] = tile_start + lane_offset + find_lowest_bit(mask)
            values[row] = max_score
