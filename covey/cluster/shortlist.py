"""Approximate search among many clusters: shortlist by truncated centroids, then score exactly.

Centroids cut to their heaviest terms have few postings and rank nearly as the full ones do. See Schütze and
Silverstein (1997), "Projections for efficient document clustering".
"""

from dataclasses import replace

import numpy as np

from covey.cluster.cluster_sums import ClusterSums
from covey.cluster.nearest import CentroidIndex, ClusterSearch
from covey.kernels.group_sums import compute_group_dots
from covey.kernels.indexing import Array, signed
from covey.kernels.quantized_tile import QuantizedTile
from covey.kernels.simd import SIMD_WIDTH, compare_at_least, find_lowest_bit, load_vector
from covey.kernels.similarity import QueryBuffers, Tile, TileIndex, score_row
from covey.kernels.sparse_rows import SparseRows, allocate_rows
from covey.kernels.top_k import push_top_k
from covey.runtime.jit import kernel_no_alloc
from covey.runtime.thread_pool import ThreadPool

MAX_EXHAUSTIVE_CLUSTERS = 768  # Up to here, scoring every centroid is about as fast as a shortlist.
_TRUNCATED_LENGTH = 32
_SHORTLIST_LENGTH = 4


def should_use_shortlist(sums: ClusterSums) -> bool:
    """Return whether there are many clusters, and sparse ones. Truncating dense centroids saves nothing."""
    return sums.cluster_count > MAX_EXHAUSTIVE_CLUSTERS and sums.is_sparse


def build_cluster_search(sums: ClusterSums, quantize: bool = False) -> ClusterSearch:
    """Return the faster of the exhaustive and the shortlist index for these cluster `sums`. Collective."""
    if should_use_shortlist(sums):
        return ShortlistIndex(sums)
    if quantize:
        tile = QuantizedTile.from_shards(sums.build_tile_shard(), sums.squared_norms, sums.context)
        return CentroidIndex.from_tile(tile, sums.squared_norms)
    return CentroidIndex.from_sums(sums)


class ShortlistIndex(ClusterSearch):
    """Cluster sums, of which each row is scored against only the few most promising."""

    def __init__(self, sums: ClusterSums) -> None:
        self._term_count = sums.term_count
        self._squared_norms = sums.squared_norms
        rows = sums.local_rows
        centroids = allocate_rows(np.minimum(rows.lengths, _TRUNCATED_LENGTH), np.float32)

        def truncate_chunk(chunk: slice) -> None:
            heap = np.empty((1, _TRUNCATED_LENGTH)), np.empty((1, _TRUNCATED_LENGTH), np.int64)
            _truncate_rows(rows.select_rows(chunk), centroids.select_rows(chunk), *heap)

        sums.context.pool.map_slices(truncate_chunk, rows.lengths)
        centroids.weights[:] /= np.repeat(np.sqrt(self._squared_norms), centroids.lengths)
        self._tile = Tile(replace(sums, local_rows=centroids).allgather(), sums.term_count)
        self._sums = sums.allgather()

    def _select_candidates(self, rows: SparseRows, excluded_labels: Array, pool: ThreadPool) -> Array:
        tile = self._tile
        # A row that matches few truncated centroids keeps some of these: the clusters after its own.
        offsets = np.arange(min(_SHORTLIST_LENGTH, tile.target_count - 1), 0, -1)
        candidates = ((excluded_labels[:, None] + offsets) % tile.target_count).astype(np.int32)

        def search_chunk(chunk: slice) -> None:
            queries = rows.select_rows(chunk)
            _search_shortlists(
                queries,
                tile.index,
                tile.allocate_buffers(int(queries.lengths.max()), 1),
                np.empty((1, tile.width), np.float32),
                excluded_labels[chunk],
                np.zeros((queries.row_count, len(offsets)), np.float32),
                candidates[chunk],
            )

        pool.map_slices(search_chunk, (rows.lengths + 4) * tile.width, 2**23)
        return candidates

    def find_candidates(
        self,
        rows: SparseRows,
        pool: ThreadPool,
        current_labels: Array | None = None,
        squares: Array | None = None,
    ) -> tuple[Array, Array]:
        source_labels = np.full(rows.row_count, -1) if current_labels is None else current_labels
        candidates = self._select_candidates(rows, source_labels.astype(np.int32), pool)
        clusters = np.column_stack([candidates, source_labels.astype(np.int32)])
        repeated_rows = rows.select_rows(np.arange(rows.row_count).repeat(clusters.shape[1]))
        dots = compute_group_dots(repeated_rows, clusters.ravel(), self._sums, self._term_count, pool)
        dots = dots.reshape(clusters.shape)
        squared_norms = self._squared_norms[clusters]
        norms = np.sqrt(squared_norms)
        if current_labels is None:
            return candidates, (dots / np.maximum(norms, 1e-30))[:, :-1]
        dots[:, -1] *= -1  # The row is added to each candidate, and subtracted from its current cluster.
        row_squares = 1 if squares is None else squares[:, None]
        changes = np.sqrt(np.maximum(squared_norms + 2 * dots + row_squares, 0)) - norms
        return candidates, changes[:, :-1] + changes[:, -1:]


@kernel_no_alloc
def _truncate_rows(rows: SparseRows, truncated: SparseRows, magnitudes: Array, offsets: Array) -> None:
    """Copy each row's heaviest entries, in no particular order. The last two arguments are one heap."""
    for row in range(len(rows.starts)):
        for slot in range(magnitudes.shape[1]):
            magnitudes[0, slot] = offsets[0, slot] = -1
        for offset in range(rows.starts[row], rows.ends[row]):
            if abs(rows.weights[offset]) > magnitudes[0, 0]:
                push_top_k(magnitudes, offsets, signed(0), abs(rows.weights[offset]), offset)
        write_offset = truncated.starts[row]
        for offset in offsets[0]:
            if offset >= 0:
                truncated.terms[write_offset] = rows.terms[offset]
                truncated.weights[write_offset] = rows.weights[offset]
                write_offset += 1


@kernel_no_alloc
def _search_shortlists(
    rows: SparseRows,
    index: TileIndex,
    buffers: QueryBuffers,
    scores: Array,
    excluded_labels: Array,
    heap_scores: Array,
    candidates: Array,
) -> None:
    """Push each row's positive scores into its heap. One row at a time keeps `scores` in the cache."""
    for row in range(len(excluded_labels)):
        score_row(rows, row, index, buffers, scores)
        threshold = np.float32(1e-30)
        for lane_offset in range(0, scores.shape[1], SIMD_WIDTH):
            mask = compare_at_least(load_vector(scores, lane_offset, SIMD_WIDTH), threshold)
            while mask:
                cluster = lane_offset + find_lowest_bit(mask)
                mask &= mask - 1
                if cluster != excluded_labels[row] and scores[0, cluster] >= threshold:
                    push_top_k(heap_scores, candidates, row, scores[0, cluster], cluster)
                    threshold = max(threshold, heap_scores[row, 0])
