"""A collection's k-nearest-neighbour graph: built on first use, cached, and updated after an append."""

import numpy as np
from numpy.typing import NDArray

from covey.index.array_cache import Arrays, load_or_update_arrays
from covey.index.collection import Collection
from covey.options import validate_choice
from covey.runtime.console import log_message
from covey.runtime.context import ExecutionContext
from covey.search import options
lazy from covey.kernels.knn import build_knn_graph
lazy from covey.kernels.sparse_rows import wrap_csr
lazy from covey.search.approximate_graph import add_approximate_edges
lazy from covey.search.neighbour_lists import NeighbourLists, allocate_lists, join_documents

WEIGHTING = "ltc"  # Its neighbours are more effective for retrieval than those of the default weighting.
NEIGHBOUR_COUNT = 64

# An update keeps the cosines between earlier documents, whose idf drifts as the collection grows.
_MAX_GROWTH_FACTOR = 1.25
_MIN_UPDATE_DOCUMENTS = 10_000  # A smaller graph is rebuilt in a fraction of a second.


def resolve_graph_method(collection: Collection, method: str) -> str:
    """Return "exact" or "approximate": `method` itself, or the one that "auto" selects for `collection`."""
    if validate_choice("graph", method, options.GRAPH_METHODS) != "auto":
        return method
    return "exact" if len(collection) <= options.MAX_EXACT_GRAPH_DOCUMENTS else "approximate"


def _build_graph(
    collection: Collection, context: ExecutionContext, method: str, previous: Arrays | None
) -> Arrays:
    """Return the flat ids and cosines, each document's cluster, and the document count at the last full build."""
    document_count = len(collection)
    graph = allocate_lists(np.zeros(document_count, np.float32), NEIGHBOUR_COUNT)
    labels = np.full(document_count, -1, np.int32)
    first_document, full_build_size = 0, document_count
    if previous is not None:
        ids, cosines, previous_labels, (previous_build_size,) = previous
        if _MIN_UPDATE_DOCUMENTS <= document_count <= _MAX_GROWTH_FACTOR * previous_build_size:
            first_document, full_build_size = len(previous_labels), previous_build_size
            graph.ids.ravel()[: len(ids)] = ids
            graph.cosines.ravel()[: len(ids)] = cosines
            labels[:first_document] = previous_labels
    if not first_document and document_count > options.MAX_EXACT_GRAPH_DOCUMENTS:
        log_message(f"Finding the {method} nearest neighbours of {document_count:,} documents, once.")
    vectors = collection.vectors(WEIGHTING, threads=context.pool.thread_count)
    if method == "approximate":
        add_approximate_edges(graph, labels, first_document, collection, wrap_csr(vectors), context)
    elif first_document:
        documents = np.arange(document_count)
        join_documents(
            graph,
            wrap_csr(vectors),
            collection.term_count,
            documents[first_document:],
            documents,
            context.pool,
        )
    else:
        graph = NeighbourLists(*build_knn_graph(vectors, NEIGHBOUR_COUNT, context))
    return graph.ids.ravel(), graph.cosines.ravel(), labels, np.array([full_build_size])


def load_neighbour_graph(
    collection: Collection, context: ExecutionContext, method: str = options.DEFAULT_GRAPH_METHOD
) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
    """Return each document's neighbours and their cosines, best first, padded with -1 and 0.

    Both arrays have shape (document_count, NEIGHBOUR_COUNT). `method` is one of `options.GRAPH_METHODS`.
    """
    method = resolve_graph_method(collection, method)
    ids, cosines, *_ = load_or_update_arrays(
        collection,
        f"{method} neighbours",
        lambda previous: _build_graph(collection, context, method, previous),
    )
    return ids.reshape(-1, NEIGHBOUR_COUNT), cosines.reshape(-1, NEIGHBOUR_COUNT)
