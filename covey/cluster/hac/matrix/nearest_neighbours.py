"""SIMD scans of a matrix row for its nearest neighbour among this rank's columns."""

import numpy as np

from covey.cluster.hac.matrix.state import CATHEY, CATHEY_SCALE, COHESION, Columns, Record
from covey.kernels.indexing import Array, signed
from covey.kernels.simd import SIMD_WIDTH, compare_at_least, find_lowest_bit, find_max, load_vector
from covey.runtime.jit import inline_no_alloc, kernel_no_alloc


@inline_no_alloc
def compute_keys(
    linkage: int, matrix: Array, row: int, row_size: float, columns: Columns, width: int, node_limit: int
) -> None:
    """Set `columns.keys[:width]` from the entries of `row`. A node from `node_limit` up has key -inf."""
    nodes, _, factors, keys = columns
    # Every operand has 32 bits, so that the loops vectorise at full width.
    limit = np.int32(node_limit)
    size = np.float32(row_size)
    excluded_key = np.float32(-np.inf)
    zero, one, two = np.float32(0), np.float32(1), np.float32(2)
    if linkage == COHESION:
        for column in range(width):
            # |A + B| - |A| - |B|, as a difference of squares over a sum, to avoid cancellation.
            norm_sum = size + factors[column]
            difference = two * size * factors[column] * (matrix[row, column] - one)
            squared_norm = norm_sum * norm_sum + difference
            merged_norm = np.sqrt(squared_norm if squared_norm > zero else zero)
            key = difference / (merged_norm + norm_sum + np.float32(1e-30))
            keys[column] = key if nodes[column] < limit else excluded_key
    else:
        is_scaled = linkage == CATHEY
        for column in range(width):
            key = matrix[row, column] * (factors[column] if is_scaled else one)
            keys[column] = key if nodes[column] < limit else excluded_key


@kernel_no_alloc
def update_nearest_neighbours(
    status: Record, matrix: Array, clusters: Array, columns: Columns, start: int, stop: int
) -> None:
    """Find the nearest older cluster in this rank's columns, for rows [start, stop). The newest wins a tie."""
    nodes, rows, _, keys = columns
    for row in range(start, stop):
        cluster = clusters[row]
        width = len(keys)
        if cluster.node < len(clusters):
            # Only leaves are older than a leaf, and their columns are in ascending order.
            width = (row // status.rank_count // SIMD_WIDTH + 1) * SIMD_WIDTH
        compute_keys(status.linkage, matrix, row, cluster.size, columns, width, signed(cluster.node))
        max_key = find_max(keys, 0, width)
        is_scaled = status.linkage == CATHEY
        cluster.neighbour_key = max_key * cluster.scale / CATHEY_SCALE if is_scaled else max_key
        cluster.neighbour_node = -1
        for first_column in range(0, width if max_key > -np.inf else 0, SIMD_WIDTH):
            mask = compare_at_least(load_vector(keys, first_column, SIMD_WIDTH), max_key)
            while mask:
                column = first_column + find_lowest_bit(mask)
                mask &= mask - 1
                if nodes[column] > cluster.neighbour_node:
                    cluster.neighbour_row, cluster.neighbour_node = rows[column], nodes[column]
