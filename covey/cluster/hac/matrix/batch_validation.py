"""Checks that each pair of a batch is the best one at the time of its merge.

Every linkage but `cathey` is reducible: a merged cluster is no nearer to a third than the nearer of its
children. So a pair is valid if its key is at least every other key in its own and the earlier pairs' rows.
For `average`, competing pairs within the float32 error are compared in float64.
"""

import numpy as np

from covey.cluster.hac.matrix.batch_selection import compute_tie_breaker
from covey.cluster.hac.matrix.members import MemberLists, compute_group_average, scatter_members
from covey.cluster.hac.matrix.nearest_neighbours import compute_keys
from covey.cluster.hac.matrix.state import (
    AVERAGE,
    COHESION,
    ENTRY,
    KEY,
    NEWER_ROW,
    NO_NODE,
    OLDER_ROW,
    TIE_BREAKER,
    Columns,
    Record,
)
from covey.kernels.indexing import Array, signed
from covey.kernels.simd import find_max
from covey.kernels.similarity import TIE_TOLERANCE
from covey.runtime.jit import inline_no_alloc, kernel_no_alloc

_ROUNDING_MARGIN = 2.0**-16  # Far above the float32 error of a group average.


@inline_no_alloc
def get_submatrix_offset(batch_size: int, index: int) -> int:
    """Return the offset in `checks` of the entries of batch row `index` for all batch rows."""
    return batch_size * (1 + 2 * index)


@inline_no_alloc
def _compute_threshold(status: Record, batch_row: Record) -> np.float32:
    """Return the key above which a competing pair may be better in float64 than the pair of `batch_row`."""
    if status.linkage != AVERAGE:
        return np.float32(batch_row.key)
    # The key may be a float64 average from `propose_competing_pair`, so use the float32 entry.
    entry = batch_row.entry
    return np.float32(entry - _ROUNDING_MARGIN * (1.0 if status.has_negative_weights else entry))


@inline_no_alloc
def check_batch(
    status: Record, matrix: Array, clusters: Array, columns: Columns, batch: Array, checks: Array
) -> None:
    """Write to `checks` the pairs with a competitor in this rank's columns, and the submatrix."""
    batch_size, rank, keys = status.batch_size, status.rank, columns.keys
    competing_key = -np.inf
    for index in range(2 * batch_size):
        row, size = batch[index].row, clusters[batch[index].row].size
        threshold = _compute_threshold(status, batch[index])
        if not competing_key > threshold:
            compute_keys(status.linkage, matrix, row, size, columns, len(keys), signed(NO_NODE))
            for pair_index in (index, index ^ 1):
                if batch[pair_index].owner_rank == rank:
                    keys[batch[pair_index].column] = -np.inf
            margin = 0.0
            if status.linkage == COHESION:
                # The rounding error of a cohesion key grows with the norm of the merged sum.
                margin = _ROUNDING_MARGIN * (size + clusters[batch[index ^ 1].row].size)
            competing_key = max(competing_key, find_max(keys, 0, len(keys)) + margin)
        checks[index >> 1] = competing_key > threshold
    for offset in range(batch_size, get_submatrix_offset(batch_size, 2 * batch_size)):
        checks[offset] = 0
    for later_index in range(2, 2 * batch_size):
        if batch[later_index].owner_rank == rank:
            for index in range(later_index & ~1):
                entry = matrix[batch[index].row, batch[later_index].column]
                checks[get_submatrix_offset(batch_size, index) + later_index] = entry


@kernel_no_alloc
def propose_competing_pair(
    status: Record,
    matrix: Array,
    clusters: Array,
    columns: Columns,
    batch: Array,
    members: MemberLists,
    proposal: Array,
) -> None:
    """Set `proposal` to this rank's best pair that overlaps the batch's first and exceeds it in float64.

    If there is none, the proposal has key -inf.
    """
    first_row, second_row = batch[0].row, batch[1].row
    threshold = _compute_threshold(status, batch[0])
    proposal[KEY] = -np.inf
    min_average = 0.0
    for row in (first_row, second_row):
        node = signed(clusters[row].node)
        scatter_members(members, node, 1.0)
        if row == first_row:
            min_average = compute_group_average(members, node, signed(clusters[second_row].node))
        for column in range(len(columns.keys)):
            other_row, other_node = signed(columns.rows[column]), signed(columns.nodes[column])
            if (
                matrix[row, column] > threshold
                and other_node != NO_NODE
                and other_row != first_row
                and other_row != second_row
            ):
                average = compute_group_average(members, node, other_node)
                newer, older = (row, other_row) if node > other_node else (other_row, row)
                tie_breaker = compute_tie_breaker(clusters, newer, older)
                if average > min_average + TIE_TOLERANCE and (
                    average > proposal[KEY]
                    or (average == proposal[KEY] and tie_breaker > proposal[TIE_BREAKER])
                ):
                    proposal[KEY], proposal[TIE_BREAKER] = average, tie_breaker
                    proposal[NEWER_ROW], proposal[OLDER_ROW] = newer, older
                    proposal[ENTRY] = matrix[row, column]
        scatter_members(members, node, 0.0)
