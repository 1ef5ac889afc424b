"""Each cluster's list of upper bounds on its highest similarities, and the queries that read it.

`tau` bounds the cluster's similarity to every unlisted cluster, so a listed neighbour whose exact
similarity reaches `tau` and every other bound is the nearest. A query reads only its own cluster's list,
so each list is stored on one rank.
"""

from typing import NamedTuple

import numpy as np

from covey.cluster.hac.matrix_free.means import ClusterMeans, compute_similarity
from covey.kernels.indexing import Array, iter_offsets, signed
from covey.kernels.similarity import TIE_TOLERANCE
from covey.kernels.top_k import push_top_k
from covey.kernels.union_find import find_root
from covey.runtime.jit import inline_no_alloc, kernel_no_alloc

UNRESOLVED = -1  # Replaces the nearest neighbour if an unlisted cluster may be nearer.
_SEARCH_LENGTH_RATIO = 32  # A vector this many times longer than the other is searched instead of scanned.

QUERY_COUNT, NEW_CLUSTER_COUNT = range(2)  # The indices of `QueryRound.counters`.
BOUNDS, NODES, IS_EXACT = range(3)  # The second axis of `QueryRound.exchange_buffer`.
NEAREST, MAX_BOUND, TAU = range(3)  # The second axis of `QueryRound.results`.


class NeighbourLists(NamedTuple):
    """This rank's lists. The list of a slot is row `slot // rank_count` on rank `slot % rank_count`."""

    bounds: Array
    nodes: Array  # -1 for an unused entry.
    is_exact: Array  # Whether the bound is the float64 similarity.
    tau: Array


class QueryRound(NamedTuple):
    """The nearest-neighbour queries of one round. Those of newly merged clusters come first."""

    slots: Array
    list_nodes: Array  # The node whose list is in the slot and, for a new cluster, its other child.
    # The other children's lists, each with its tau after the bounds, ordered by the rank that stores them.
    exchange_buffer: Array
    exchange_boundaries: Array  # Between the ranks' ranges of the flattened `exchange_buffer`.
    buffer_rows: Array  # By new cluster: its row of `exchange_buffer`.
    results: Array
    counters: Array


class Workspace(NamedTuple):
    """One thread's buffers. Candidates are the live clusters that the entries of a list now belong to."""

    candidate_indices: Array  # By node, or -1.
    candidate_nodes: Array
    excess_bounds: Array  # By candidate: its bound minus tau.
    exact_fractions: Array  # By candidate: the fraction of document pairs that exact entries cover.
    heap_scores: Array
    heap_indices: Array
    dense_vector: Array  # By term: one cluster's mean, and zeros between uses.


def allocate_workspace(node_count: int, list_length: int, term_count: int) -> Workspace:
    """Return buffers that can combine two lists of `list_length` entries."""
    return Workspace(
        candidate_indices=np.full(node_count, -1, np.int32),
        candidate_nodes=np.empty(2 * list_length, np.int64),
        excess_bounds=np.empty(2 * list_length),
        exact_fractions=np.empty(2 * list_length),
        heap_scores=np.empty((1, list_length + 1)),
        heap_indices=np.empty((1, list_length + 1), np.int32),
        dense_vector=np.zeros(term_count),
    )


@kernel_no_alloc
def run_queries(
    means: ClusterMeans,
    lists: NeighbourLists,
    queries: QueryRound,
    workspace: Workspace,
    rank: int,
    rank_count: int,
    start: int,
    stride: int,
) -> None:
    """Set `queries.results[start::stride]`, with zeros where another rank stores the list."""
    for query in range(start, queries.counters[QUERY_COUNT], stride):
        nearest = 0
        max_bound = tau = 0.0
        if queries.slots[query] % rank_count == rank:
            row = queries.slots[query] // rank_count
            node = find_root(means.parents, queries.list_nodes[query, 0])
            is_stale = query < queries.counters[NEW_CLUSTER_COUNT]
            for neighbour in lists.nodes[row]:
                is_stale |= neighbour >= 0 and means.parents[neighbour] != neighbour
            if is_stale:
                _rebuild_list(means, lists, queries, workspace, query, row, node)
            nearest, max_bound = _find_nearest_neighbour(means, lists, workspace.dense_vector, row, node)
            tau = lists.tau[row]
        results = queries.results
        results[query, NEAREST], results[query, MAX_BOUND], results[query, TAU] = nearest, max_bound, tau


@inline_no_alloc
def _find_nearest_neighbour(
    means: ClusterMeans, lists: NeighbourLists, dense_vector: Array, row: int, node: int
) -> tuple[int, float]:
    """Return the nearest neighbour of `node` or `UNRESOLVED`, and the highest bound of list `row`.

    The highest bound is replaced by its float64 similarity, until it is exact or below tau.
    """
    rows = means.rows
    neighbours, bounds = lists.nodes[row], lists.bounds[row]
    start, end = rows.starts[node], rows.ends[node]
    length = end - start
    is_scattered = False
    while True:
        best_index, max_bound = -1, -np.inf
        for index in range(len(neighbours)):
            if neighbours[index] >= 0 and bounds[index] > max_bound:
                best_index, max_bound = index, bounds[index]
        is_unresolved = best_index < 0 or max_bound < lists.tau[row] - TIE_TOLERANCE
        neighbour = UNRESOLVED if is_unresolved else signed(neighbours[best_index])
        if is_unresolved or lists.is_exact[row, best_index]:
            break
        neighbour_length = rows.ends[neighbour] - rows.starts[neighbour]
        if neighbour_length > _SEARCH_LENGTH_RATIO * length or (
            length > _SEARCH_LENGTH_RATIO * neighbour_length and not is_scattered
        ):
            similarity = compute_similarity(rows, node, neighbour)
        else:
            for offset in iter_offsets(start, start if is_scattered else end):
                dense_vector[rows.terms[offset]] = rows.weights[offset]
            is_scattered = True
            similarity = 0.0
            for offset in iter_offsets(rows.starts[neighbour], rows.ends[neighbour]):
                similarity += rows.weights[offset] * dense_vector[rows.terms[offset]]
        bounds[best_index] = similarity
        lists.is_exact[row, best_index] = True
    for offset in iter_offsets(start, end if is_scattered else start):
        dense_vector[rows.terms[offset]] = 0
    return neighbour, max_bound


@inline_no_alloc
def _add_candidates(
    means: ClusterMeans,
    workspace: Workspace,
    candidate_count: int,
    node: int,
    fraction: float,
    entries: tuple,
    tau: float,
) -> int:
    """Add the list `entries` of a child that is `fraction` of `node`, and return the new `candidate_count`."""
    bounds, listed_nodes, is_exact = entries
    for index in range(len(workspace.candidate_nodes) // 2):
        listed_node = signed(listed_nodes[index])
        root = node if listed_node < 0 else find_root(means.parents, listed_node)
        if root != node:
            if workspace.candidate_indices[root] < 0:
                workspace.candidate_indices[root] = candidate_count
                workspace.candidate_nodes[candidate_count] = root
                workspace.excess_bounds[candidate_count] = workspace.exact_fractions[candidate_count] = 0
                candidate_count += 1
            candidate = workspace.candidate_indices[root]
            weight = fraction * means.sizes[listed_node] / means.sizes[root]
            workspace.excess_bounds[candidate] += weight * (bounds[index] - tau)
            workspace.exact_fractions[candidate] += weight * is_exact[index]
    return candidate_count


@inline_no_alloc
def _rebuild_list(
    means: ClusterMeans,
    lists: NeighbourLists,
    queries: QueryRound,
    workspace: Workspace,
    query: int,
    row: int,
    node: int,
) -> None:
    """Rewrite list `row` in terms of live clusters. For a new cluster, add the list of its other child.

    This is the Lance-Williams update applied to upper bounds, with tau as the bound of an unlisted cluster.
    """
    list_length = lists.nodes.shape[1]
    fraction = means.sizes[queries.list_nodes[query, 0]] / means.sizes[node]
    entries = lists.bounds[row], lists.nodes[row], lists.is_exact[row]
    candidate_count = _add_candidates(means, workspace, 0, node, fraction, entries, lists.tau[row])
    tau = fraction * lists.tau[row]
    if query < queries.counters[NEW_CLUSTER_COUNT]:
        fraction = means.sizes[queries.list_nodes[query, 1]] / means.sizes[node]
        message = queries.exchange_buffer[queries.buffer_rows[query]]
        child_entries = message[BOUNDS], message[NODES], message[IS_EXACT]
        child_tau = message[BOUNDS, list_length]
        candidate_count = _add_candidates(
            means, workspace, candidate_count, node, fraction, child_entries, child_tau
        )
        tau += fraction * child_tau

    # The min-heap has one extra element, so its root is the best candidate that the list drops.
    scores, indices, excess_bounds = workspace.heap_scores, workspace.heap_indices, workspace.excess_bounds
    for index in range(list_length + 1):
        scores[0, index], indices[0, index] = -TIE_TOLERANCE, -1
    # Lists start with their worst entry, so the reverse order causes the fewest heap updates.
    for candidate in range(candidate_count - 1, -1, -1):
        workspace.candidate_indices[workspace.candidate_nodes[candidate]] = -1
        if candidate_count > list_length:
            push_top_k(scores, indices, signed(0), excess_bounds[candidate], candidate)
        elif excess_bounds[candidate] > -TIE_TOLERANCE:
            scores[0, candidate + 1], indices[0, candidate + 1] = excess_bounds[candidate], candidate
    for index in range(list_length):
        candidate = indices[0, index + 1]
        lists.nodes[row, index] = -1 if candidate < 0 else workspace.candidate_nodes[candidate]
        lists.bounds[row, index] = tau + scores[0, index + 1]
        lists.is_exact[row, index] = candidate >= 0 and workspace.exact_fractions[candidate] > 1 - 1e-14
    lists.tau[row] = tau + max(scores[0, 0], 0)
