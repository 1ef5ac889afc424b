"""Sums of rows by group, and rows' dot products with them."""

import numpy as np

from covey.kernels.indexing import Array, iter_offsets, signed, unsigned
from covey.kernels.simd import find_lowest_bit
from covey.kernels.sparse_rows import SparseRows, allocate_rows, prefetch_row
from covey.runtime.jit import kernel_no_alloc
from covey.runtime.thread_pool import ThreadPool

# Adding and subtracting this rounds a weight to a multiple of 2**-28. Float64 then sums up to
# 2**25 unit vectors exactly, so neither their order nor their split among ranks matters.
ROUNDING_OFFSET = 1.5 * 2.0**24


def sort_by_group(groups: Array, k: int) -> tuple[Array, Array]:
    """Return the positions of groups 0 to k - 1, each in order, and the k + 1 bounds between them."""
    if len(groups) and groups.max() >= k:
        raise ValueError(f"groups must be below k={k}")
    # NumPy sorts 16-bit keys in linear time.
    order = np.argsort(groups.astype(np.int16) if k < 2**15 else groups, kind="stable")
    bounds = np.searchsorted(groups[order], np.arange(k + 1))
    return order[bounds[0] :], bounds - bounds[0]


def sum_rows(
    rows: SparseRows,
    groups: Array,
    k: int,
    term_count: int,
    pool: ThreadPool,
    base: SparseRows | None = None,
    factors: Array | None = None,
    rounded: bool = True,
) -> SparseRows:
    """Return k float64 rows: `base` plus each row, times its factor, added to that of its group.

    Negative groups are skipped. Rows that are not `rounded` are added as they are, in order.
    """
    order, bounds = sort_by_group(groups, k)
    members = rows.select_rows(order)
    scales = np.ones(len(order)) if factors is None else factors[order].astype(np.float64)
    start = allocate_rows(np.zeros(k, np.int64), np.float64) if base is None else base
    costs = np.diff(np.append(0, np.cumsum(members.lengths))[bounds]) + start.lengths
    sums = allocate_rows(np.minimum(costs, term_count), np.float64)

    def sum_chunk(part: slice) -> None:
        term_bitmap = np.zeros(term_count // 64 + 1, np.int64), np.zeros(term_count // 4096 + 1, np.int64)
        chunk_bounds = bounds[part.start : part.stop + 1]
        _sum_groups(
            members,
            scales,
            chunk_bounds,
            start.select_rows(part),
            ROUNDING_OFFSET if rounded else 0.0,
            np.zeros(term_count),
            *term_bitmap,
            sums.select_rows(part),
        )

    pool.map_slices(sum_chunk, costs, max(50_000, term_count))
    return sums


def compute_group_dots(
    rows: SparseRows, groups: Array, sums: SparseRows, term_count: int, pool: ThreadPool
) -> Array:
    """Return each row's float64 dot product with the sum of its group, or 0 if its group is negative."""
    order, _ = sort_by_group(groups, sums.row_count)
    members = rows.select_rows(order)
    sorted_groups = groups[order].astype(np.int64)
    sorted_dots = np.empty(len(order))

    def score_chunk(chunk: slice) -> None:
        _compute_sorted_dots(
            members.select_rows(chunk), sorted_groups[chunk], sums, np.zeros(term_count), sorted_dots[chunk]
        )

    costs = members.lengths + int(sums.lengths.sum()) // max(1, members.row_count) + 1
    pool.map_slices(score_chunk, costs, max(50_000, term_count))
    dots = np.zeros(rows.row_count)
    dots[order] = sorted_dots
    return dots


@kernel_no_alloc
def _sum_groups(
    rows: SparseRows,
    factors: Array,
    bounds: Array,
    base: SparseRows,
    rounding_offset: float,
    accumulator: Array,
    term_bitmap: Array,
    region_flags: Array,
    sums: SparseRows,
) -> None:
    """Sum each group in a sparse accumulator. A two-level bitmap yields its terms in order without a sort."""
    # Write the sums contiguously: most use little of their capacity, and untouched pages cost no memory.
    write_offset = unsigned(sums.starts[0])
    for group in range(len(bounds) - 1):
        for offset in iter_offsets(base.starts[group], base.ends[group]):
            term = base.terms[offset]
            accumulator[term] = base.weights[offset]
            term_bitmap[term >> 6] |= 1 << signed(term & 63)
            region_flags[term >> 12] = 1
        for row in range(bounds[group], bounds[group + 1]):
            prefetch_row(rows, row)
            factor, start, end = factors[row], rows.starts[row], rows.ends[row]
            if end - start == len(accumulator):
                # The row has every term, such as an embedding, so these loops need no term ids and vectorize.
                for column in iter_offsets(0, len(accumulator)):
                    weight = rows.weights[unsigned(start) + column] * factor
                    accumulator[column] += (weight + rounding_offset) - rounding_offset
                for word in range(-(-len(accumulator) // 64)):
                    term_bitmap[word] = -1
                    region_flags[word >> 6] = 1
                continue
            for offset in iter_offsets(start, end):
                term = rows.terms[offset]
                accumulator[term] += (rows.weights[offset] * factor + rounding_offset) - rounding_offset
                term_bitmap[term >> 6] |= 1 << signed(term & 63)
                region_flags[term >> 12] = 1
        sums.starts[group] = write_offset
        for region in range(len(region_flags)):
            if region_flags[region]:
                for word in range(64 * region, min(64 * region + 64, len(term_bitmap))):
                    mask, term_bitmap[word] = term_bitmap[word], 0
                    while mask:
                        term = np.uint32(64 * word + find_lowest_bit(mask))
                        mask &= mask - 1
                        if term < len(accumulator) and accumulator[term] != 0:
                            sums.terms[write_offset], sums.weights[write_offset] = term, accumulator[term]
                            accumulator[term] = 0
                            write_offset += unsigned(1)
                region_flags[region] = 0
        sums.ends[group] = write_offset


@kernel_no_alloc
def _compute_sorted_dots(
    rows: SparseRows, groups: Array, sums: SparseRows, dense_sum: Array, dots: Array
) -> None:
    """Write each row's dot product with its group's sum, scattered into `dense_sum`. `groups` is sorted."""
    for row, group in enumerate(groups):
        if row == 0 or groups[row - 1] != group:
            for offset in iter_offsets(sums.starts[group], sums.ends[group]):
                dense_sum[sums.terms[offset]] = sums.weights[offset]
        prefetch_row(rows, row)
        total = 0.0
        for offset in iter_offsets(rows.starts[row], rows.ends[row]):
            total += rows.weights[offset] * dense_sum[rows.terms[offset]]
        dots[row] = total
        if row + 1 < len(groups) and groups[row + 1] != group:
            for offset in iter_offsets(sums.starts[group], sums.ends[group]):
                dense_sum[sums.terms[offset]] = 0
