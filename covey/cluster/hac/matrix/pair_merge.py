"""One merge: the Lance-Williams update of a row, and the assignment of the new cluster to a rank."""

from typing import Any

import numpy as np

from covey.cluster.hac.matrix.batch_validation import get_submatrix_offset
from covey.cluster.hac.matrix.row_exchange import find_first_newer
from covey.cluster.hac.matrix.state import (
    CATHEY,
    CATHEY_SCALE,
    COHESION,
    COMPLETE,
    NO_NODE,
    SINGLE,
    Columns,
    Record,
)
from covey.kernels.indexing import Array, iter_offsets, signed, unsigned
from covey.runtime.jit import inline_no_alloc


@inline_no_alloc
def merge_sizes(linkage: int, newer: Record, older: Record, entry: float) -> tuple[Any, Any]:
    """Give `newer` the size and scale of the union, and return the two Lance-Williams coefficients."""
    newer_weight, older_weight = newer.size, older.size
    size = total_weight = newer.size + older.size
    if linkage == CATHEY:
        newer_weight, older_weight = newer.scale / older.size, older.scale / newer.size
        newer.scale = total_weight = newer_weight + older_weight
    elif linkage == COHESION:
        squared_norm = newer.size * newer.size + older.size * older.size + 2 * newer.size * older.size * entry
        size = total_weight = np.sqrt(squared_norm if squared_norm > 1e-12 else 1e-12)
    newer.size = size
    return np.float32(newer_weight / total_weight), np.float32(older_weight / total_weight)


@inline_no_alloc
def apply_lance_williams_update(
    linkage: int, target: Array, source: Array, length: int, coefficients: tuple[Any, Any]
) -> None:
    """Replace `target[:length]` by the similarities of the union of the clusters `target` and `source`."""
    target_weight, source_weight = coefficients
    is_extremum = (linkage == SINGLE) | (linkage == COMPLETE)
    for index in range(length):
        first, second = target[index], source[index]
        extremum = first if (first > second) == (linkage == SINGLE) else second
        target[index] = extremum if is_extremum else target_weight * first + source_weight * second


@inline_no_alloc
def update_submatrix(
    status: Record,
    matrix: Array,
    clusters: Array,
    batch: Array,
    checks: Array,
    newer_index: int,
    coefficients: tuple[Any, Any],
) -> None:
    """Copy a pair's entries for the batch's earlier merges to its rows, and merge it in the submatrix."""
    batch_size = status.batch_size
    for index in range(0, newer_index, 2):
        cluster = clusters[batch[index].row]
        if cluster.owner_rank == status.rank:
            for pair_index in (newer_index, newer_index + 1):
                entry = checks[get_submatrix_offset(batch_size, index) + pair_index]
                matrix[batch[pair_index].row, cluster.column] = entry
    newer_entries = checks[get_submatrix_offset(batch_size, newer_index) :]
    older_entries = checks[get_submatrix_offset(batch_size, newer_index + 1) :]
    apply_lance_williams_update(status.linkage, newer_entries, older_entries, 2 * batch_size, coefficients)


@inline_no_alloc
def release_cluster(
    status: Record, cluster: Record, columns: Columns, ranks: Array, merged_clusters: Array, leaf_count: int
) -> None:
    """Remove `cluster` from its owner rank's columns and merged clusters."""
    owner_rank, node = signed(cluster.owner_rank), signed(cluster.node)
    owner = ranks[owner_rank]
    owner.load -= 1
    if cluster.owner_rank == status.rank:
        columns.nodes[cluster.column] = NO_NODE
    if node >= leaf_count:
        start = find_first_newer(ranks, merged_clusters, owner_rank, node)
        for position in iter_offsets(start, owner.merged_count):
            merged_clusters[owner_rank, position - unsigned(1)] = merged_clusters[owner_rank, position]
        owner.merged_count -= 1
    cluster.node = NO_NODE


@inline_no_alloc
def assign_cluster(
    status: Record, clusters: Array, columns: Columns, ranks: Array, merged_clusters: Array, merge: Record
) -> None:
    """Create the cluster of `merge` on the least loaded rank, which reuses a child's column if it has one."""
    row, node = merge.newer_row, len(clusters) + status.merge_count
    cluster, older = clusters[row], clusters[merge.older_row]
    owner_rank = column = 0
    for rank in range(len(ranks)):
        owner_rank = rank if ranks[rank].load < ranks[owner_rank].load else owner_rank
    if owner_rank == status.rank:
        if cluster.owner_rank == owner_rank:
            column = cluster.column
        elif older.owner_rank == owner_rank:
            column = older.column
        while columns.nodes[column] != NO_NODE:
            column += 1
        columns.nodes[column], columns.rows[column] = node, row
        columns.factors[column] = cluster.scale * CATHEY_SCALE if status.linkage == CATHEY else cluster.size
    cluster.node = cluster.synced_node = node
    cluster.owner_rank, cluster.column = owner_rank, column
    cluster.neighbour_key, cluster.neighbour_node = np.inf, -1
    older.neighbour_key = -np.inf
    owner = ranks[owner_rank]
    merged = merged_clusters[owner_rank, owner.merged_count]
    merged.node, merged.row, merged.column = node, row, column
    owner.load += 1
    owner.merged_count += 1
