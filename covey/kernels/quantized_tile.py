"""Approximate dot products with a tile whose dense rows are quantized to 8 bits.

Scoring a large tile is bound by memory bandwidth. A quantized row has a quarter of the bytes, and is accumulated
in 16-bit integers. Each term has its own scale, so a cosine is within about 0.001 of the exact one, or
0.005 for a long query and a small cluster. No weight of a target or of a query may be negative.
"""

from typing import Self

import numpy as np

from covey.kernels.indexing import Array, iter_offsets, signed, unsigned
from covey.kernels.simd import (
    SIMD_WIDTH,
    convert_to_float,
    load_vector,
    make_zero_vector,
    multiply_add,
    multiply_add_bytes,
    prefetch_element,
    reduce_max,
    select_max,
    store_vector,
)
from covey.kernels.similarity import QueryBuffers, Tile, TileIndex, add_postings, allocate_aligned
from covey.kernels.sparse_rows import SparseRows, prefetch_row
from covey.kernels.tile_shards import TileShard, allgather_index
from covey.runtime.context import ExecutionContext
from covey.runtime.jit import inline_no_alloc, kernel_no_alloc

_STRIP_TARGETS = 2 * SIMD_WIDTH  # Lane i has target i in its low byte, and SIMD_WIDTH + i in its high byte.
_MAX_CODE = 255
# A query is accumulated in segments of this many entries, each scaled to the whole range of 16 bits.
_SEGMENT_LENGTH = 256
_PREFETCH_DISTANCE = 40  # In entries.


class QuantizedTile(Tile):
    """A read-only tile. A target's weight for a dense term is about its code times `_scales` times `_norms`."""

    _scales: Array  # By dense term, followed by 0.
    _norms: Array  # By target, padded to `width`.

    @classmethod
    def from_shards(cls, shard: TileShard, squared_norms: Array, context: ExecutionContext) -> Self:
        """Return the tile of all ranks' shards, whose strips must be `SIMD_WIDTH` wide. Collective.

        `squared_norms` are those of the targets. With one rank, the result shares the postings of `shard`.
        """
        index = shard.tile.index
        strip_count = -(-index.target_count // _STRIP_TARGETS)
        norms, inverse_norms = np.zeros((2, strip_count * _STRIP_TARGETS), np.float32)
        norms[: index.target_count] = np.sqrt(squared_norms)
        np.divide(1, norms, out=inverse_norms, where=norms > 0)
        codes = allocate_aligned(strip_count * index.dense_term_count * SIMD_WIDTH, np.uint16)
        scales = np.empty(index.dense_term_count, np.float32)
        context.pool.map_slices(
            lambda rows: _quantize_rows(index.dense, inverse_norms, rows.start, rows.stop, codes, scales),
            np.full(index.dense_term_count, strip_count),
            min_cost=2**13,
        )
        quantized_shard = shard._replace(tile=Tile.from_index(index._replace(dense=codes)))
        tile = cls.from_index(allgather_index(quantized_shard, context.comm))
        tile._scales, tile._norms = np.append(context.comm.allgather_array(scales), np.float32(0)), norms
        return tile

    @property
    def width(self) -> int:
        return len(self._norms)

    def _score_block(self, queries: SparseRows, buffers: QueryBuffers, scores: Array, column: int) -> None:
        capacity = len(buffers.dense_offsets)
        multipliers = np.empty(capacity, np.uint16)
        units = np.empty(queries.row_count + capacity // _SEGMENT_LENGTH, np.float32)
        _score_block(
            queries, self.index, self._scales, self._norms, buffers, multipliers, units, scores, column
        )


@kernel_no_alloc
def _quantize_rows(
    dense: Array, inverse_norms: Array, start: int, stop: int, codes: Array, scales: Array
) -> None:
    """Write the `codes` and the `scales` of the dense rows `start:stop`, with each target at unit norm.

    `codes` must be zero, because each lane receives its two bytes separately.
    """
    strip_size = len(scales) * SIMD_WIDTH
    strip_count = len(dense) // strip_size
    zeros = make_zero_vector(dense, SIMD_WIDTH)
    for row in range(start, stop):
        maximum = zeros
        for strip in range(strip_count):
            weights = load_vector(dense, strip * strip_size + row * SIMD_WIDTH, SIMD_WIDTH)
            factors = load_vector(inverse_norms, strip * SIMD_WIDTH, SIMD_WIDTH)
            maximum = select_max(maximum, multiply_add(factors, weights, zeros))
        scales[row] = max(reduce_max(maximum), np.float32(1e-20)) / np.float32(_MAX_CODE)
        inverse_scale = np.float32(1) / scales[row]
        for strip in range(strip_count):
            source = unsigned(strip * strip_size + row * SIMD_WIDTH)
            target = unsigned((strip >> 1) * strip_size + row * SIMD_WIDTH)
            first_target, shift = unsigned(strip * SIMD_WIDTH), np.uint16(8 * (strip & 1))
            for lane in iter_offsets(0, SIMD_WIDTH):
                # Updates in float32 can leave a slightly negative weight instead of 0.
                weight = max(dense[source + lane] * inverse_norms[first_target + lane], np.float32(0))
                codes[target + lane] |= np.uint16(np.int32(weight * inverse_scale + np.float32(0.5))) << shift


@kernel_no_alloc
def _score_block(
    queries: SparseRows,
    index: TileIndex,
    scales: Array,
    norms: Array,
    buffers: QueryBuffers,
    multipliers: Array,
    units: Array,
    scores: Array,
    column: int,
) -> None:
    """Like `score_block`. `multipliers` is a buffer by entry, and `units` one by segment."""
    _encode_queries(queries, index.directory, scales, buffers, multipliers, units)
    codes, offsets, ends = index.dense, buffers.dense_offsets, buffers.dense_ends
    last_entry = unsigned(max(ends[len(scores)] - 1, 0))
    zeros = make_zero_vector(scores, SIMD_WIDTH)
    for lane in range(0, len(norms), _STRIP_TARGETS):
        strip_start = lane // 2 * index.dense_term_count
        segment = 0
        for query in range(len(scores)):
            write_offset = query * scores.shape[1] + column + lane
            store_vector(scores, write_offset, zeros)
            store_vector(scores, write_offset + SIMD_WIDTH, zeros)
            for start in range(ends[query], ends[query + 1] if len(codes) else 0, _SEGMENT_LENGTH):
                low_total = high_total = make_zero_vector(codes, SIMD_WIDTH)
                for entry in iter_offsets(start, min(start + _SEGMENT_LENGTH, ends[query + 1])):
                    next_offset = signed(offsets[min(entry + unsigned(_PREFETCH_DISTANCE), last_entry)])
                    prefetch_element(codes, strip_start + next_offset)
                    prefetch_element(codes, strip_start + next_offset + SIMD_WIDTH // 2)
                    row = load_vector(codes, strip_start + signed(offsets[entry]), SIMD_WIDTH)
                    low_total = multiply_add_bytes(multipliers[entry], row, low_total, 0)
                    high_total = multiply_add_bytes(multipliers[entry], row, high_total, 1)
                _add_total(low_total, units[segment], norms, lane, scores, write_offset)
                _add_total(
                    high_total, units[segment], norms, lane + SIMD_WIDTH, scores, write_offset + SIMD_WIDTH
                )
                segment += 1
    add_postings(buffers, index, scores, column)


@inline_no_alloc
def _add_total(total: Array, unit: float, norms: Array, lane: int, scores: Array, write_offset: int) -> None:
    """Add the integer vector `total`, times `unit` and the `norms` from `lane`, to `scores`."""
    factors = multiply_add(unit, load_vector(norms, lane, SIMD_WIDTH), make_zero_vector(norms, SIMD_WIDTH))
    previous_scores = load_vector(scores, write_offset, SIMD_WIDTH)
    store_vector(scores, write_offset, multiply_add(factors, convert_to_float(total), previous_scores))


@inline_no_alloc
def _encode_queries(
    queries: SparseRows,
    directory: Array,
    scales: Array,
    buffers: QueryBuffers,
    multipliers: Array,
    units: Array,
) -> None:
    """Write each entry's dense row and 16-bit multiplier, each segment's unit, and the sparse terms.

    A sparse term gets the multiplier 0, because omitting it would make each store wait for a lookup.
    """
    weights, no_row = buffers.dense_weights, unsigned(len(scales) - 1)
    entry_count = sparse_count = unsigned(0)
    segment = 0
    for query in range(len(queries.starts)):
        prefetch_row(queries, query)
        for segment_start in range(queries.starts[query], queries.ends[query], _SEGMENT_LENGTH):
            length = min(_SEGMENT_LENGTH, queries.ends[query] - segment_start)
            weight_sum = np.float32(1e-30)
            for step in iter_offsets(0, length):
                offset = unsigned(segment_start) + step
                term, weight = queries.terms[offset], queries.weights[offset]
                start, end = directory[term, 0], directory[term, 1]
                buffers.dense_offsets[entry_count + step] = start if end == 0 else np.uint32(0)
                weights[step] = weight * scales[unsigned(start // SIMD_WIDTH) if end == 0 else no_row]
                weight_sum += weights[step]
                if end > start:
                    buffers.posting_ranges[sparse_count, 0], buffers.posting_ranges[sparse_count, 1] = (
                        start,
                        end,
                    )
                    buffers.sparse_weights[sparse_count] = weight
                    sparse_count += unsigned(1)
            # With their rounding, the multipliers add up to less than 2**16, so no total overflows.
            factor = np.float32(2**16 - _SEGMENT_LENGTH) / weight_sum
            for step in iter_offsets(0, length):
                multipliers[entry_count + step] = np.int32(weights[step] * factor + np.float32(0.5))
            units[segment] = np.float32(256) / factor
            entry_count += unsigned(length)
            segment += 1
        buffers.dense_ends[query + 1], buffers.sparse_ends[query + 1] = entry_count, sparse_count
