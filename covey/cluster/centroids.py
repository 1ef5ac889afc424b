"""Documents' cosines with the centroids of their clusters, and the objective that those add up to."""

import math
from collections.abc import Iterator

import numpy as np

from covey.cluster.cluster_sums import ClusterSums
from covey.cluster.member_exchange import count_cluster_entries, iter_owned_members, should_exchange_members
from covey.index.vectors import Vectors
from covey.kernels.group_sums import compute_group_dots, sum_rows
from covey.kernels.indexing import Array
from covey.kernels.sparse_rows import SparseRows, allocate_rows, scale_rows
from covey.runtime.context import ExecutionContext
from covey.runtime.partitioning import split_by_cost

# Two sets of sums, or one and its index, for each entry that `_bound_sum_lengths` allows. About a third exist.
_BYTES_PER_SUM_ENTRY = 16
_MAX_RANK_BLOCKS = 4  # Ranks gather the sums in up to so many blocks, so that none holds them all.


def compute_cluster_sums(
    vectors: Vectors, labels: Array, k: int, context: ExecutionContext, rounded: bool = True
) -> SparseRows:
    """Return the k sums of the vectors by label, on every rank."""
    return ClusterSums.from_vectors(vectors, labels, k, context, rounded).allgather()


def _count_entries(vectors: Vectors, labels: Array, context: ExecutionContext) -> Array:
    return count_cluster_entries(vectors, labels, int(labels.max(initial=-1)) + 1, context)


def _bound_sum_lengths(vectors: Vectors, labels: Array, context: ExecutionContext) -> Array:
    """Return an upper bound on the nonzero count of each cluster's sum."""
    return np.minimum(_count_entries(vectors, labels, context), vectors.term_count)


def can_index_sums(vectors: Vectors, labels: Array, context: ExecutionContext) -> bool:
    """Return whether the sums of all clusters, and an index of them, fit in the memory budget. Collective."""
    entry_count = int(_bound_sum_lengths(vectors, labels, context).sum())
    return entry_count * _BYTES_PER_SUM_ENTRY <= context.memory_budget


def _iter_cluster_blocks(
    vectors: Vectors, labels: Array, context: ExecutionContext, sums: ClusterSums | None = None
) -> Iterator[tuple[Array | slice, Vectors, Array, ClusterSums]]:
    """Yield the rows, vectors, labels from 0 and sums of blocks of clusters that fit in the memory budget."""
    lengths = _bound_sum_lengths(vectors, labels, context)
    budget_count = int(lengths.sum()) * _BYTES_PER_SUM_ENTRY // context.memory_budget
    block_count = 2 * (budget_count + 1) if budget_count else min(context.comm.size, _MAX_RANK_BLOCKS)
    if block_count == 1:
        sums = sums or ClusterSums.from_vectors(vectors, labels, len(lengths), context)
        yield slice(None), vectors, labels, sums
        return
    for block in split_by_cost(lengths, block_count):
        rows = np.flatnonzero((block.start <= labels) & (labels < block.stop))
        members, block_labels = vectors.select_subset(rows, context), labels[rows] - block.start
        if sums is None:
            block_sums = ClusterSums.from_vectors(members, block_labels, block.stop - block.start, context)
        else:
            block_sums = sums.select_clusters(block)
        yield rows, members, block_labels, block_sums


def compute_objective(vectors: Vectors, labels: Array, context: ExecutionContext) -> float:
    """Return the sum of the norms of the clusters' sums, within the memory budget."""
    blocks = _iter_cluster_blocks(vectors, labels, context)
    return math.fsum(norm for *_, sums in blocks for norm in np.sqrt(sums.squared_norms))


def compute_cluster_cosines(
    vectors: Vectors, labels: Array, context: ExecutionContext, sums: ClusterSums | None = None
) -> Array:
    """Return each unit vector's cosine with its centroid, or 0 if it has none, within the memory budget.

    Pass the clusters' `sums` if they are known, to save a pass over the vectors.
    """
    entry_counts = _count_entries(vectors, labels, context)
    if should_exchange_members(vectors, entry_counts, context):
        return _compute_cosines_on_owners(vectors, labels, entry_counts, context, sums)
    cosines = np.zeros(vectors.row_count)
    for rows, members, block_labels, block_sums in _iter_cluster_blocks(vectors, labels, context, sums):
        cosines[rows] = compute_centroid_cosines(members, block_labels, block_sums.allgather(), context)
    return cosines


def _compute_cosines_on_owners(
    vectors: Vectors, labels: Array, entry_counts: Array, context: ExecutionContext, sums: ClusterSums | None
) -> Array:
    """Like `compute_cluster_cosines`, but send the vectors to their clusters' owners, and gather no sum."""
    pool, term_count, k = context.pool, vectors.term_count, len(entry_counts)
    cosines = np.zeros(vectors.row_count)
    for ids, rows in iter_owned_members(vectors, labels, entry_counts, context):
        groups = labels[ids]
        owned_sums = sums.local_rows if sums else sum_rows(rows, groups, k, term_count, pool)
        dots = compute_group_dots(rows, groups, owned_sums, term_count, pool)
        cosines[ids] = _convert_to_cosines(dots, groups, owned_sums)
        del rows  # Before the next block is received.
    context.comm.allreduce_sum(cosines)
    return cosines


def compute_centroid_dots(
    vectors: Vectors, labels: Array, sums: SparseRows, context: ExecutionContext
) -> Array:
    """Return `compute_group_dots` of all vectors, each scaled to length 1, on every rank."""
    dots = []
    for part, rows in vectors.iter_local_batches(context):
        unit_rows = rows
        if not vectors.is_normalized:
            unit_rows = allocate_rows(rows.lengths, vectors.dtype)
            scale_rows(rows, unit_rows, True)
        dots.append(compute_group_dots(unit_rows, labels[part], sums, vectors.term_count, context.pool))
    return context.comm.allgather_array(np.concatenate(dots))


def compute_centroid_cosines(
    vectors: Vectors, labels: Array, sums: SparseRows, context: ExecutionContext
) -> Array:
    """Return each vector's cosine with the sum of its cluster, or 0 if it has none."""
    return _convert_to_cosines(compute_centroid_dots(vectors, labels, sums, context), labels, sums)


def _convert_to_cosines(dots: Array, labels: Array, sums: SparseRows) -> Array:
    """Return the cosines of unit vectors that have these `dots` with the `sums` of their clusters."""
    norms = np.append(np.sqrt(sums.compute_squared_norms()), 1)[np.maximum(labels, -1)]
    return np.clip(dots / np.maximum(norms, 1e-300), -1, 1)
