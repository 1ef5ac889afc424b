"""RM3 pseudo-relevance feedback: each query is interpolated with a relevance model of its top documents.

See Lavrenko and Croft (2001), "Relevance-Based Language Models".
"""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from covey.index.collection import Collection


def expand_queries(
    collection: Collection,
    queries: csr_array,
    documents: NDArray[np.int32],
    scores: NDArray[np.float32],
    *,
    term_count: int,
    weight: float,
) -> csr_array:
    """Return (1 - `weight`) * `queries` + `weight` * their relevance models, each scaled to its query's sum.

    A relevance model is the mean of the term distributions of `documents`, weighted by `scores` and
    truncated to its `term_count` most probable terms. Both arrays have a row per query, padded with -1 and 0.
    """
    query_indices, ranks = np.nonzero(documents >= 0)
    if not len(query_indices):
        return queries
    unique_documents, columns = np.unique(documents[query_indices, ranks], return_inverse=True)
    counts = collection.read_counts(unique_documents).astype(np.float64)
    document_weights = scores[query_indices, ranks] / counts.sum(axis=1)[columns]
    shape = (len(documents), len(unique_documents))
    models = csr_array((document_weights, (query_indices, columns)), shape=shape) @ counts
    models.sort_indices()
    for row, query_sum in enumerate(queries.sum(axis=1)):
        model = models.data[models.indptr[row] : models.indptr[row + 1]]
        model[np.argsort(-model, kind="stable")[term_count:]] = 0
        model *= query_sum / (model.sum() or 1)
    expanded_queries = (1 - weight) * queries + weight * models
    expanded_queries.eliminate_zeros()
    expanded_queries.sort_indices()
    return expanded_queries
