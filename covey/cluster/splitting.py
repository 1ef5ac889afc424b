"""Splitting clusters in two: one rank bisects a sample of each, and all ranks assign its other members."""

from typing import NamedTuple

import numpy as np

from covey.cluster.centroids import compute_centroid_dots
from covey.index.vectors import Vectors
from covey.kernels.bisection import bisect_groups
from covey.kernels.group_sums import sum_rows
from covey.kernels.indexing import Array
from covey.kernels.sparse_rows import SparseRows, allgather_rows
from covey.runtime.context import ExecutionContext
from covey.runtime.partitioning import compute_gathered_indices


class SplitSpec(NamedTuple):
    sample_size: int  # The members of a cluster that determine its split.
    pass_count: int


class Splits(NamedTuple):
    clusters: Array  # The clusters that are split, by descending gain.
    gains: Array  # By cluster, the estimated gain in summed norms. A singleton has -inf.
    is_second_half: Array  # By member. False throughout a cluster that is not split.


def bisect_clusters(
    vectors: Vectors,
    members: Array,
    sizes: Array,
    split_count: int,
    spec: SplitSpec,
    context: ExecutionContext,
) -> Splits:
    """Return the splits of the `split_count` clusters that gain the most. Collective.

    `members` lists the rows of each cluster in turn, in random order, and `sizes` has their counts.
    """
    comm, k = context.comm, len(sizes)
    clusters = np.repeat(np.arange(k), sizes)
    is_sampled = np.arange(len(members)) - np.repeat(np.cumsum(sizes) - sizes, sizes) < spec.sample_size
    sample, sample_sizes = members[is_sampled], np.minimum(sizes, spec.sample_size)
    owner_ranks = comm.assign_owner_ranks(np.bincount(clusters[is_sampled], vectors.lengths[sample] + 16))
    sample_ranks = owner_ranks.repeat(sample_sizes)
    owned_clusters = np.flatnonzero(owner_ranks == comm.rank)
    rows = vectors.gather_rows(sample, context, sample_ranks)
    bounds = np.append(0, np.cumsum(sample_sizes[owned_clusters]))
    sides, owned_gains = bisect_groups(rows, bounds, vectors.term_count, context.pool, spec.pass_count)

    cluster_order = compute_gathered_indices(owner_ranks)
    gains = comm.allgather_array(owned_gains)[cluster_order] * sizes / sample_sizes
    best = np.argsort(-gains, kind="stable")[:split_count]
    selected = best[np.isfinite(gains[best])]
    is_selected = np.zeros(k, bool)
    is_selected[selected] = True
    is_second_half = np.zeros(len(members), bool)
    gathered_indices = np.flatnonzero(is_sampled)[np.argsort(sample_ranks, kind="stable")]
    is_second_half[gathered_indices] = comm.allgather_array(sides) == 1

    has_remainder = is_selected & (sizes > sample_sizes)
    if has_remainder.any():
        groups = np.where(has_remainder[owned_clusters], np.arange(len(owned_clusters)), -1)
        halves = 2 * groups.repeat(np.diff(bounds)) + sides
        normals = _compute_normals(rows, halves, len(groups), vectors.term_count, context)
        is_remaining = has_remainder[clusters] & ~is_sampled
        labels = np.full(vectors.row_count, -1)
        labels[members[is_remaining]] = cluster_order[clusters[is_remaining]]
        dots = compute_centroid_dots(vectors, labels, allgather_rows(normals, comm), context)
        is_second_half[is_remaining] = dots[members[is_remaining]] > 0
    return Splits(selected, gains, is_second_half & is_selected[clusters])


def _compute_normals(
    rows: SparseRows, halves: Array, k: int, term_count: int, context: ExecutionContext
) -> SparseRows:
    """Return, for each of `k` clusters, the centroid of half 2 * cluster + 1 minus that of half 2 * cluster."""
    sums = sum_rows(rows, halves, 2 * k, term_count, context.pool)
    factors = np.tile([-1.0, 1.0], k) / np.maximum(np.sqrt(sums.compute_squared_norms()), 1e-30)
    return sum_rows(sums, np.arange(2 * k) // 2, k, term_count, context.pool, factors=factors)
