"""Document expansion: a document's term counts are smoothed with those of its nearest neighbours.

Counts are smoothed before BM25 saturates them, so the neighbours contribute most for the query terms
that a document lacks. Smoothing final scores instead blurs exact matches, and is less effective on
collections of short documents.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, get_index_dtype

from covey.index.array_cache import load_or_build_arrays
from covey.index.collection import Collection
from covey.runtime.context import ExecutionContext
from covey.search.neighbour_graph import load_neighbour_graph, resolve_graph_method

TOTAL_NEIGHBOUR_WEIGHT = 0.75
# Half of the document's own weight, so that a near-duplicate, or the only neighbour in a tiny
# collection, does not outrank the document that contains the query terms.
MAX_NEIGHBOUR_WEIGHT = (1 - TOTAL_NEIGHBOUR_WEIGHT) / 2
K1_FACTOR = 0.5  # Smoothed counts are fractional, so they must saturate sooner than integer counts.


class ExpansionWeights(NamedTuple):
    """The smoothing matrix in CSC form, with a column per source document and a row per target document.

    For i in range(offsets[d], offsets[d + 1]), document d contributes `weights[i]` times its counts to
    `target_documents[i]`. Each document is one of its own targets, and a target's weights sum to 1.
    """

    offsets: NDArray[np.int64]
    target_documents: NDArray[np.uint32]
    weights: NDArray[np.float32]


def _build_expansion_weights(neighbours: NDArray[np.int32], cosines: NDArray[np.float32]) -> ExpansionWeights:
    document_count, neighbour_count = neighbours.shape
    # Column 0 is the document itself. An unused slot is an edge to it with weight 0.
    sources = np.empty((document_count, neighbour_count + 1), np.int32)
    weights = np.empty(sources.shape, np.float32)
    sources[:] = np.arange(document_count, dtype=np.int32)[:, None]
    np.copyto(sources[:, 1:], neighbours, where=neighbours >= 0)
    neighbour_weights = np.square(cosines, out=weights[:, 1:])
    neighbour_weights *= TOTAL_NEIGHBOUR_WEIGHT / np.maximum(
        neighbour_weights.sum(axis=1, keepdims=True), 1e-30
    )
    np.minimum(neighbour_weights, MAX_NEIGHBOUR_WEIGHT, out=neighbour_weights)
    weights[:, 0] = 1 - neighbour_weights.sum(axis=1)
    indptr = np.arange(0, sources.size + 1, sources.shape[1], dtype=get_index_dtype(maxval=sources.size + 1))
    smoothing = csr_array((weights.ravel(), sources.ravel(), indptr), shape=(document_count,) * 2).tocsc()
    smoothing.eliminate_zeros()
    return ExpansionWeights(
        offsets=smoothing.indptr.astype(np.int64),
        target_documents=smoothing.indices.astype(np.int32, copy=False).view(np.uint32),
        weights=smoothing.data,
    )


def load_expansion_weights(
    collection: Collection, context: ExecutionContext, method: str
) -> ExpansionWeights:
    """Return the smoothing matrix of `collection`, building its neighbour graph by `method` on first use."""
    arrays = load_or_build_arrays(
        collection,
        "expansion weights",
        lambda: _build_expansion_weights(*load_neighbour_graph(collection, context, method)),
        variant=resolve_graph_method(collection, method),
    )
    return ExpansionWeights(*arrays)
