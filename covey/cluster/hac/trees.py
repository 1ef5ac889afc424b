"""Trees in SciPy's linkage format: building one from merges, and cutting it.

Nodes 0 to leaf_count - 1 are the leaves, and merge t creates node leaf_count + t.
"""

from typing import NamedTuple

import numpy as np

from covey.cluster.labels import renumber_labels
from covey.errors import InputError, format_option
from covey.kernels.indexing import Array
from covey.kernels.union_find import find_root
from covey.runtime.jit import kernel_no_alloc

COSINE_LINKAGES = ("average", "single", "complete")


class Merges(NamedTuple):
    """Merge t joined the clusters that contained the two leaves `pairs[t]`, at similarity `values[t]`."""

    pairs: Array
    values: Array
    updates: Array | None = None  # Nearest neighbours recomputed per merge: alpha in Cathey et al.


def build_linkage_matrix(pairs: Array, heights: Array, leaf_count: int) -> Array:
    """Return the linkage matrix of the merges `pairs`, which identify each cluster by one of its leaves."""
    linkage = np.zeros((len(pairs), 4))
    linkage[:, 2] = heights
    parents = np.arange(2 * leaf_count, dtype=np.int32)
    _assign_node_ids(np.ascontiguousarray(pairs, np.int64), parents, linkage, leaf_count)
    return linkage


def get_default_min_size(document_count: int, k: int) -> int:
    """Return the default minimum cluster size of a cut into `k` clusters: a fifth of the mean size."""
    return max(1, document_count // (5 * k))


def count_merges_for_cut(linkage: Array, sizes: Array, k: int, min_size: int) -> int | None:
    """Return the largest merge count that leaves `k` clusters of at least `min_size` documents, or None."""
    leaf_count = len(sizes)
    is_large = compute_subtree_sizes(linkage, sizes) >= min_size
    children = linkage[:, :2].astype(np.int64)
    deltas = is_large[leaf_count:].astype(np.int64) - is_large[children[:, 0]] - is_large[children[:, 1]]
    large_cluster_counts = np.cumsum(np.append(is_large[:leaf_count].sum(), deltas))
    merge_counts = np.flatnonzero(large_cluster_counts == k)
    return int(merge_counts[-1]) if len(merge_counts) else None


def find_feasible_min_size(linkage: Array, sizes: Array, k: int, min_size: int) -> int:
    """Return `min_size`, reduced in steps of 10% until some cut has `k` clusters of that size."""
    nonempty_leaf_count = int(np.count_nonzero(sizes))
    if k > nonempty_leaf_count:
        raise InputError(
            f"The tree has {nonempty_leaf_count:,} leaves, too few for {k:,} clusters. "
            f"Pass a smaller {format_option('k')}."
        )
    while count_merges_for_cut(linkage, sizes, k, min_size) is None:
        min_size = min_size * 9 // 10
    return min_size


def cut_leaves(linkage: Array, sizes: Array, merge_count: int, min_size: int = 1) -> Array:
    """Return each leaf's label after `merge_count` merges, or -1 if its cluster is below `min_size`."""
    roots = np.arange(len(sizes) + merge_count)
    _propagate_roots(linkage[:merge_count, :2].astype(np.int64), roots)
    roots = roots[: len(sizes)]
    is_clustered = (np.bincount(roots, sizes)[roots] >= min_size) & (sizes > 0)
    return renumber_labels(np.where(is_clustered, roots, -1))


def compute_subtree_sizes(linkage: Array, sizes: Array) -> Array:
    """Return, for every node, the float64 sum of the leaf `sizes` in its subtree."""
    subtree_sizes = np.append(sizes, np.zeros(len(linkage))).astype(np.float64)
    _sum_child_sizes(linkage[:, :2].astype(np.int64), subtree_sizes)
    return subtree_sizes


@kernel_no_alloc
def _assign_node_ids(pairs: Array, parents: Array, linkage: Array, leaf_count: int) -> None:
    """Set the children and the leaf count of each row of `linkage`, by union-find over `parents`."""
    for step in range(len(pairs)):
        left = find_root(parents, pairs[step, 0])
        right = find_root(parents, pairs[step, 1])
        parents[left] = parents[right] = leaf_count + step
        linkage[step, 0], linkage[step, 1] = min(left, right), max(left, right)
        left_size = 1 if left < leaf_count else linkage[left - leaf_count, 3]
        right_size = 1 if right < leaf_count else linkage[right - leaf_count, 3]
        linkage[step, 3] = left_size + right_size


@kernel_no_alloc
def _sum_child_sizes(children: Array, sizes: Array) -> None:
    leaf_count = len(sizes) - len(children)
    for step in range(len(children)):
        sizes[leaf_count + step] = sizes[children[step, 0]] + sizes[children[step, 1]]


@kernel_no_alloc
def _propagate_roots(children: Array, roots: Array) -> None:
    leaf_count = len(roots) - len(children)
    for step in range(len(children) - 1, -1, -1):
        roots[children[step, 0]] = roots[children[step, 1]] = roots[leaf_count + step]
