"""An approximate neighbour graph, in which each document is compared with a few clusters.

A document first gets neighbours from its rare terms. In each round it then probes the clusters that hold most
of its neighbours so far: it is scored against all their members. Every cosine is exact, and only candidates
can be missed. An appended document is added in the same way.
"""

import math
from itertools import pairwise

import numpy as np

from covey.index.collection import Collection
from covey.kernels.indexing import Array
from covey.kernels.sparse_rows import SparseRows
from covey.runtime.console import show_progress
from covey.runtime.context import ExecutionContext
from covey.runtime.jit import kernel_no_alloc
from covey.runtime.thread_pool import ThreadPool
from covey.search.neighbour_lists import NeighbourLists, join_documents
from covey.search.postings import load_postings
from covey.search.term_candidates import add_term_edges
lazy from covey.cluster.cluster_sums import ClusterSums
lazy from covey.cluster.merging import merge_by_cohesion
lazy from covey.cluster.nearest import CentroidIndex
lazy from covey.kernels.group_sums import sort_by_group, sum_rows

_CLUSTER_COUNT_FACTOR = 0.6  # Times the square root of the document count.
_SAMPLE_ROWS_PER_CLUSTER = 24
_MAX_RELATIVE_CLUSTER_SIZE = (
    3  # A larger cluster is split, so that many duplicates do not take quadratic time.
)
_PROBES_PER_ROUND = (2, 2)


def _cluster_rows(rows: SparseRows, term_count: int, context: ExecutionContext) -> Array:
    """Return Buckshot's clusters of bounded size, or -1 for an empty row."""
    labels = np.full(rows.row_count, -1, np.int32)
    nonempty_rows = np.flatnonzero(rows.lengths)
    if not len(nonempty_rows):
        return labels
    k = math.ceil(_CLUSTER_COUNT_FACTOR * math.sqrt(len(nonempty_rows)))
    sample_ids = np.random.default_rng(0).permutation(nonempty_rows)[: _SAMPLE_ROWS_PER_CLUSTER * k]
    sample = rows.select_rows(np.sort(sample_ids)).compact_rows()
    sample_labels = merge_by_cohesion(ClusterSums.from_rows(sample, term_count, context), k)
    sums = sum_rows(sample, sample_labels, k, term_count, context.pool)
    nearest_clusters, _ = CentroidIndex(sums, term_count, context.pool).find_best(rows, context.pool)
    order, bounds = sort_by_group(nearest_clusters, k)
    max_size = _MAX_RELATIVE_CLUSTER_SIZE * len(nonempty_rows) // k
    indices_in_cluster = np.arange(len(order)) - bounds[nearest_clusters[order]]
    labels[order] = np.cumsum(indices_in_cluster % max_size == 0) - 1
    return labels


def _select_probes(
    graph: NeighbourLists, labels: Array, probes: Array, columns: range, pool: ThreadPool
) -> None:
    """Fill `columns` of `probes`, which has a row for each of the last documents of `graph`."""
    first_document = len(labels) - len(probes)
    neighbours, cosines = graph.ids[first_document:], graph.cosines[first_document:]
    cluster_count = int(labels.max()) + 1

    def select_chunk(chunk: slice) -> None:
        lists = NeighbourLists(neighbours[chunk], cosines[chunk])
        _vote_for_clusters(
            lists, labels, np.zeros(cluster_count + 1), probes[chunk], columns.start, columns.stop
        )

    pool.map_slices(select_chunk, np.full(len(probes), graph.ids.shape[1]))


def add_approximate_edges(
    graph: NeighbourLists,
    labels: Array,
    first_document: int,
    collection: Collection,
    rows: SparseRows,
    context: ExecutionContext,
) -> None:
    """Add the edges of the documents from `first_document` to `graph`, and their clusters to `labels`."""
    pool, term_count = context.pool, collection.term_count
    with show_progress("Finding neighbours by rare terms"):
        add_term_edges(graph, first_document, rows, load_postings(collection), pool)
    # Column 0 is the document's own cluster.
    probes = np.full((rows.row_count - first_document, 1 + sum(_PROBES_PER_ROUND)), -1, np.int32)
    if first_document:
        _select_probes(graph, labels, probes, range(1), pool)
        probes[(probes[:, 0] < 0) & (rows.lengths[first_document:] > 0), 0] = labels.max() + 1
    else:
        probes[:, 0] = _cluster_rows(rows, term_count, context)
    labels[first_document:] = probes[:, 0]
    cluster_count = int(labels.max()) + 1
    members, member_bounds = sort_by_group(labels, cluster_count)
    round_stops = 1 + np.cumsum(_PROBES_PER_ROUND)
    # A round reads every cluster however few documents probe it, so an append makes all its probes in one.
    round_stops = round_stops[-1:] if first_document else round_stops
    with show_progress("Finding neighbours in clusters", cluster_count * len(round_stops)) as advance:
        for start, stop in pairwise([0, *round_stops.tolist()]):
            _select_probes(graph, labels, probes, range(max(start, 1), stop), pool)
            probe_order, probe_bounds = sort_by_group(probes[:, start:stop].ravel(), cluster_count)
            queries = first_document + probe_order // (stop - start)
            for cluster in range(cluster_count):
                cluster_members = members[member_bounds[cluster] : member_bounds[cluster + 1]]
                cluster_queries = queries[probe_bounds[cluster] : probe_bounds[cluster + 1]]
                join_documents(graph, rows, term_count, cluster_members, cluster_queries, pool)
                advance(1)


@kernel_no_alloc
def _vote_for_clusters(
    lists: NeighbourLists, labels: Array, votes: Array, probes: Array, start: int, stop: int
) -> None:
    """Set `probes[:, start:stop]` to the unprobed clusters with the highest sums of neighbours' cosines.

    `votes` is a zeroed buffer with an item per cluster, and a last one for the label -1.
    """
    for row in range(len(probes)):
        ids = lists.ids[row]
        for slot in range(len(ids)):
            votes[labels[ids[slot]]] += lists.cosines[row, slot]
        votes[-1] = 0
        for column in range(stop):
            if column >= start:
                for neighbour in ids:
                    if votes[labels[neighbour]] > votes[probes[row, column]]:
                        probes[row, column] = labels[neighbour]
            votes[probes[row, column]] = 0
        for neighbour in ids:
            votes[labels[neighbour]] = 0
