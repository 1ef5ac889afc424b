"""Exact single-link HAC without a similarity matrix.

The merges are the edges of the maximum spanning tree, which Boruvka's algorithm finds from lists of
nearest neighbours. A leaf's `tau` bounds its similarity to every leaf that is not in its list.
"""

import numpy as np

from covey.cluster.hac.matrix_free.means import compute_similarity
from covey.cluster.hac.matrix_free.score_bounds import compute_error_bounds, get_list_length, get_min_score
from covey.cluster.hac.trees import Merges
from covey.kernels.indexing import Array, signed
from covey.kernels.knn import find_neighbours
from covey.kernels.similarity import TIE_TOLERANCE
from covey.kernels.sparse_rows import SparseRows
from covey.kernels.union_find import find_root
from covey.runtime.console import show_progress
from covey.runtime.context import ExecutionContext
from covey.runtime.jit import kernel_no_alloc

_MAX_LIST_LENGTH = 16


def run_single_linkage(leaves: SparseRows, term_count: int, context: ExecutionContext) -> Merges:
    """Return the unsorted merges of the float64 unit `leaves`. Clusters that share no term are not merged."""
    leaf_count = leaves.row_count
    min_score = get_min_score(leaves)
    list_length = min(get_list_length(leaf_count), _MAX_LIST_LENGTH)
    with show_progress("Finding neighbours", 1) as advance:
        bounds, neighbours = find_neighbours(
            leaves, term_count, list_length, min_score, context, advance=advance
        )
    bounds += compute_error_bounds(leaves, bounds, min_score)
    is_exact = np.zeros(bounds.shape, bool)
    tau = _compute_tau(bounds, neighbours)
    parents = np.arange(leaf_count, dtype=np.int32)
    pairs, values = np.zeros((leaf_count, 2), np.int64), np.zeros(leaf_count)
    merge_count = 0
    while True:
        edges, edge_scores = np.zeros((leaf_count, 2), np.int64), np.full(leaf_count, -np.inf)
        _find_best_edges(leaves, parents, bounds, neighbours, is_exact, edges, edge_scores)
        # A leaf whose tau exceeds its component's best edge may have a better edge that is not listed.
        unresolved_leaves = np.flatnonzero(tau > edge_scores[parents] + TIE_TOLERANCE)
        unresolved_counts = np.bincount(parents[unresolved_leaves], minlength=leaf_count)
        resolved_roots = np.flatnonzero((edge_scores > -np.inf) & (unresolved_counts == 0))
        # Skip the component with the most unresolved leaves: its edges are also found from the other side.
        queries = unresolved_leaves[parents[unresolved_leaves] != unresolved_counts.argmax()]
        if len(resolved_roots):
            merge_count = _merge_components(
                parents, resolved_roots, edges, edge_scores, pairs, values, merge_count
            )
        elif len(queries):
            bounds[queries], neighbours[queries] = find_neighbours(
                leaves, term_count, list_length, min_score, context, queries, groups=parents, dtype=np.float64
            )
            is_exact[queries] = True
            tau[queries] = _compute_tau(bounds[queries], neighbours[queries])
        else:
            return Merges(pairs[:merge_count], values[:merge_count])


def _compute_tau(bounds: Array, neighbours: Array) -> Array:
    """Return each list's lowest bound, or -inf if the list is not full and so omits no neighbour."""
    return np.where(neighbours[:, 0] < 0, -np.inf, bounds[:, 0])


@kernel_no_alloc
def _find_best_edges(
    leaves: SparseRows,
    parents: Array,
    bounds: Array,
    neighbours: Array,
    is_exact: Array,
    edges: Array,
    edge_scores: Array,
) -> None:
    """Point each leaf at its root, and store at each root the best listed edge that leaves its component."""
    for leaf in range(len(parents)):
        parents[leaf] = find_root(parents, leaf)
    for leaf, root in enumerate(parents):
        # Start from the highest bound, so that most of the others need no exact score.
        for index in range(neighbours.shape[1] - 1, -1, -1):
            neighbour = signed(neighbours[leaf, index])
            if neighbour >= 0 and bounds[leaf, index] > edge_scores[root] and parents[neighbour] != root:
                if not is_exact[leaf, index]:
                    bounds[leaf, index] = compute_similarity(leaves, leaf, neighbour)
                    is_exact[leaf, index] = True
                if bounds[leaf, index] > edge_scores[root]:
                    edge_scores[root] = bounds[leaf, index]
                    edges[root, 0], edges[root, 1] = leaf, neighbour


@kernel_no_alloc
def _merge_components(
    parents: Array,
    roots: Array,
    edges: Array,
    edge_scores: Array,
    pairs: Array,
    values: Array,
    merge_count: int,
) -> int:
    """Append the edges of `roots` that close no cycle to `pairs` and `values`. Return the new `merge_count`."""
    for root in roots:
        first, second = find_root(parents, edges[root, 0]), find_root(parents, edges[root, 1])
        if first != second:
            parents[max(first, second)] = min(first, second)
            pairs[merge_count, 0], pairs[merge_count, 1] = edges[root, 0], edges[root, 1]
            values[merge_count] = edge_scores[root]
            merge_count += 1
    return merge_count
