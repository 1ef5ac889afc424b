"""Strictly nested clusterings at several cluster counts, from flat Buckshot fits.

The coarsest level is a flat fit. Each level down to the default one splits the clusters of the level above, with
one fit for each, and so does the finest level. The levels between those two merge the finest clusters by cohesion,
because the fixed cost of one fit per cluster would dominate there.
"""

import heapq
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from covey.cluster.centroids import compute_cluster_sums
from covey.cluster.cluster_sums import ClusterSums
from covey.cluster.fitting import FitInput, FitResult
from covey.cluster.labels import map_labels
from covey.cluster.merging import merge_by_cohesion
from covey.cluster.methods import BuckshotParameters
from covey.cluster.nearest import CentroidIndex
from covey.index.vectors import SubsetVectors, Vectors
from covey.kernels.group_sums import sort_by_group
from covey.kernels.indexing import Array
from covey.kernels.sparse_rows import SparseRows
from covey.runtime.console import show_progress
from covey.runtime.context import ExecutionContext

# Any number of topics from 4 to 280 is within a factor of sqrt(3) of one of these.
DEFAULT_CLUSTER_COUNTS = (6, 18, 54, 162)
_MIN_MEAN_CLUSTER_SIZE = 10

type FlatFit = Callable[[BuckshotParameters, FitInput], FitResult]


def choose_cluster_counts(document_count: int) -> list[int]:
    """Return the ascending cluster counts of the default levels: two to four, or one for a single document."""
    counts = [k for k in DEFAULT_CLUSTER_COUNTS if k * _MIN_MEAN_CLUSTER_SIZE <= document_count]
    if len(counts) >= 2:
        return counts
    finest_count = min(document_count, max(3, math.isqrt(document_count)))
    return sorted({max(1, min(finest_count - 1, round(math.sqrt(finest_count)))), finest_count})


def find_parents(child_labels: Array, parent_labels: Array) -> Array:
    """Return, for each cluster of `child_labels`, the cluster of `parent_labels` that contains it."""
    is_clustered = child_labels >= 0
    parents = np.empty(child_labels.max() + 1, np.int32)
    parents[child_labels[is_clustered]] = parent_labels[is_clustered]
    return parents


def _list_members(labels: Array, k: int) -> list[Array]:
    """Return the ascending indices that have each label from 0 to `k` - 1."""
    order, bounds = sort_by_group(labels, k)
    return np.split(order, bounds[1:-1])


def _apportion_children(sizes: Array, total_count: int) -> Array:
    """Divide `total_count` children among parents of these `sizes`, by Adams's method of apportionment.

    Each parent gets from 1 to its size, and never fewer for a higher `total_count`, so levels can nest.
    """
    counts = np.ones(len(sizes), np.int64)
    heap = [(-float(size), parent) for parent, size in enumerate(sizes)]
    heapq.heapify(heap)
    for _ in range(total_count - len(sizes)):
        parent = heap[0][1]
        counts[parent] += 1
        heapq.heapreplace(heap, (-sizes[parent] / counts[parent], parent))
    return counts


def _split_clusters(
    fit_flat: FlatFit, parameters: BuckshotParameters, labels: Array, total_count: int, inputs: FitInput
) -> Array:
    """Return labels of `total_count` clusters, from one fit within each cluster of `labels`."""
    if parameters.preset == "tight":
        # A split has few clusters, for which "fast" is about as tight in half the time.
        parameters = replace(parameters, preset="fast")
    child_counts = _apportion_children(np.bincount(labels[labels >= 0]), total_count)
    child_labels = map_labels(labels, np.cumsum(child_counts) - child_counts)
    with show_progress("Splitting", total_count) as advance:
        for members, k in zip(_list_members(labels, len(child_counts)), child_counts.tolist(), strict=True):
            if k > 1:
                subset_inputs = replace(inputs, vectors=SubsetVectors(inputs.vectors, members))
                child_labels[members] += fit_flat(replace(parameters, k=k), subset_inputs).labels
            advance(k)
    return child_labels


def _merge_siblings(
    sums: SparseRows, parents: Array, group_counts: Array, term_count: int, context: ExecutionContext
) -> Array:
    """Return a group for each of `sums`, such that the children of parent p form `group_counts[p]` groups."""
    groups = map_labels(parents, np.cumsum(group_counts) - group_counts)
    for children, k in zip(_list_members(parents, len(group_counts)), group_counts.tolist(), strict=True):
        if k > 1:
            child_sums = ClusterSums.from_rows(sums.select_rows(children), term_count, context)
            groups[children] += merge_by_cohesion(child_sums, k)
    return groups


def _number_in_outline_order(level_labels: Array) -> None:
    """Renumber each level in place, by parent and then by descending size."""
    parent_labels = np.zeros_like(level_labels[0])
    for labels in level_labels:
        order = np.lexsort((-np.bincount(labels[labels >= 0]), find_parents(labels, parent_labels)))
        labels[:] = map_labels(labels, np.argsort(order))
        parent_labels = labels


def fit_levels(
    fit_flat: FlatFit, parameters: BuckshotParameters, cluster_counts: Sequence[int] | None, inputs: FitInput
) -> FitResult:
    """Return nested levels with the ascending `cluster_counts`, by default from `choose_cluster_counts`.

    The default level is the middle one, or the coarser of the two in the middle. Collective.
    """
    vectors, context = inputs.vectors, inputs.context
    document_count = len(inputs.find_nonempty_rows(cluster_counts[-1] if cluster_counts else 1))
    counts = list(cluster_counts or choose_cluster_counts(document_count))
    default_level = (len(counts) - 1) // 2
    result = fit_flat(replace(parameters, k=counts[0]), inputs)
    level_labels = np.empty((len(counts), vectors.row_count), np.int32)
    level_labels[0] = result.labels
    for level in range(1, default_level + 1):
        level_labels[level] = _split_clusters(
            fit_flat, parameters, level_labels[level - 1], counts[level], inputs
        )
    default_labels = level_labels[default_level]
    level_labels[-1] = _split_clusters(fit_flat, parameters, default_labels, counts[-1], inputs)
    sizes = np.bincount(default_labels[default_labels >= 0])
    for level in range(len(counts) - 2, default_level, -1):
        with inputs.phases("merge"):
            child_labels = level_labels[level + 1]
            groups = _merge_siblings(
                compute_cluster_sums(vectors, child_labels, counts[level + 1], context),
                find_parents(child_labels, default_labels),
                _apportion_children(sizes, counts[level]),
                vectors.term_count,
                context,
            )
            level_labels[level] = map_labels(child_labels, groups)
    _number_in_outline_order(level_labels)
    return replace(
        result,
        labels=level_labels[default_level],
        level_labels=level_labels,
        level=default_level,
        resolved_settings=result.resolved_settings | {"k": counts},
    )


def assign_to_levels(
    vectors: Vectors, level_labels: Array, level: int, new_vectors: Vectors, context: ExecutionContext
) -> Array:
    """Return nested labels of `new_vectors`, given the `level_labels` of `vectors`. Collective.

    A vector joins the nearest centroid at `level`, that cluster's ancestors, and its nearest child at each
    finer level.
    """

    def compute_sums(labels: Array) -> SparseRows:
        return compute_cluster_sums(vectors, labels, int(labels.max()) + 1, context)

    def find_nearest(sums: SparseRows, queries: Vectors) -> Array:
        return CentroidIndex(sums, vectors.term_count, context.pool).find_best_for_all(queries, context)[0]

    new_labels = np.empty((len(level_labels), new_vectors.row_count), np.int32)
    new_labels[level:] = find_nearest(compute_sums(level_labels[level]), new_vectors)
    for ancestor_level in range(level):
        ancestors = find_parents(level_labels[level], level_labels[ancestor_level])
        new_labels[ancestor_level] = map_labels(new_labels[level], ancestors)
    for child_level in range(level + 1, len(level_labels)):
        sums = compute_sums(level_labels[child_level])
        parents = find_parents(level_labels[child_level], level_labels[child_level - 1])
        parent_count = int(parents.max()) + 1
        for members, children in zip(
            _list_members(new_labels[child_level - 1], parent_count),
            _list_members(parents, parent_count),
            strict=True,
        ):
            if len(members):
                nearest = find_nearest(sums.select_rows(children), SubsetVectors(new_vectors, members))
                new_labels[child_level, members] = children[nearest]
    return new_labels
