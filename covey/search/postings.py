"""The inverted index, and the ranges of it that a batch of queries must read."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from covey.index.array_cache import Arrays, load_or_update_arrays
from covey.index.collection import Collection
from covey.runtime.console import show_progress
from covey.runtime.jit import kernel_no_alloc

_DOCUMENTS_PER_CHUNK = 20_000
_MAX_COUNT = np.iinfo(np.uint16).max  # BM25 saturates far below this count.


class Postings(NamedTuple):
    """An inverted index.

    For i in range(offsets[t], offsets[t + 1]), term t occurs `counts[i]` times in `documents[i]`.
    A document's length is the sum of its counts.
    """

    offsets: NDArray[np.int64]
    documents: NDArray[np.uint32]
    counts: NDArray[np.uint16]
    document_lengths: NDArray[np.int64]

    def compute_length_norms(self, b: float) -> NDArray[np.float32]:
        """Return BM25's length normalization, 1 - b + b * length / mean length, for each document."""
        return (1 - b + b * self.document_lengths / (self.document_lengths.mean() or 1)).astype(np.float32)

    def compute_idf(self, terms: NDArray[np.int32]) -> NDArray[np.float64]:
        """Return Lucene's inverse document frequency of `terms`, which is never negative."""
        frequencies = self.offsets[terms + 1] - self.offsets[terms]
        return np.log1p((len(self.document_lengths) - frequencies + 0.5) / (frequencies + 0.5))


class QueryPlan(NamedTuple):
    """The postings to read for a batch of queries. A span is a contiguous range of postings.

    Query q has the query terms in range(query_offsets[q], query_offsets[q + 1]). Query term t has
    `term_weights[t]` and the spans in range(term_offsets[t], term_offsets[t + 1]). Span s is the
    postings in range(span_starts[s], span_stops[s]).
    """

    query_offsets: NDArray[np.int64]
    term_weights: NDArray[np.float32]
    term_offsets: NDArray[np.int64]
    span_starts: NDArray[np.int64]
    span_stops: NDArray[np.int64]

    def count_postings(self) -> int:
        """Return the total length of the spans."""
        return int((self.span_stops - self.span_starts).sum())


def build_exhaustive_plan(postings: Postings, queries: csr_array) -> QueryPlan:
    """Return the plan that reads the whole posting list of each query term."""
    terms = queries.indices
    return QueryPlan(
        query_offsets=queries.indptr.astype(np.int64),
        term_weights=(queries.data * postings.compute_idf(terms)).astype(np.float32),
        term_offsets=np.arange(len(terms) + 1),
        span_starts=postings.offsets[terms],
        span_stops=postings.offsets[terms + 1],
    )


@kernel_no_alloc
def _append_postings(
    first_document: int,
    indptr: NDArray[np.int64],
    terms: NDArray[np.int32],
    term_counts: NDArray[np.uint16],
    write_offsets: NDArray[np.int64],
    posting_documents: NDArray[np.uint32],
    posting_counts: NDArray[np.uint16],
) -> None:
    """Append each entry of a CSR chunk to its term's posting list, and advance `write_offsets`."""
    for row in range(len(indptr) - 1):
        for offset in range(indptr[row], indptr[row + 1]):
            write_offset = write_offsets[terms[offset]]
            write_offsets[terms[offset]] = write_offset + 1
            posting_documents[write_offset] = first_document + row
            posting_counts[write_offset] = term_counts[offset]


@kernel_no_alloc
def _copy_postings(
    source: Postings,
    write_offsets: NDArray[np.int64],
    posting_documents: NDArray[np.uint32],
    posting_counts: NDArray[np.uint16],
) -> None:
    """Append each posting list of `source` to its term's list, and advance `write_offsets`."""
    for term in range(len(source.offsets) - 1):
        start, length = source.offsets[term], source.offsets[term + 1] - source.offsets[term]
        documents, counts = posting_documents[write_offsets[term] :], posting_counts[write_offsets[term] :]
        source_documents, source_counts = source.documents[start:], source.counts[start:]
        for index in range(length):
            documents[index], counts[index] = source_documents[index], source_counts[index]
        write_offsets[term] += length


def _build_postings(collection: Collection, previous_arrays: Arrays | None) -> Postings:
    """Invert the documents of `collection` that the index `previous_arrays` lacks, and merge the two."""
    document_count = len(collection)
    offsets = np.concatenate([[0], np.cumsum(collection.compute_document_frequencies(), dtype=np.int64)])
    documents = np.empty(offsets[-1], np.uint32)
    counts = np.empty(offsets[-1], np.uint16)
    write_offsets = offsets[:-1].copy()
    first_document = 0
    if previous_arrays is not None:
        previous = Postings(*previous_arrays)
        first_document = len(previous.document_lengths)
        _copy_postings(previous, write_offsets, documents, counts)
    with show_progress("Building the inverted index", document_count - first_document) as advance:
        for start in range(first_document, document_count, _DOCUMENTS_PER_CHUNK):
            chunk = collection.counts(start, min(start + _DOCUMENTS_PER_CHUNK, document_count))
            term_counts = np.minimum(chunk.data, _MAX_COUNT).astype(np.uint16)
            indptr = chunk.indptr.astype(np.int64)
            _append_postings(start, indptr, chunk.indices, term_counts, write_offsets, documents, counts)
            advance(chunk.shape[0])
    return Postings(
        offsets=offsets, documents=documents, counts=counts, document_lengths=collection.lengths.copy()
    )


def load_postings(collection: Collection) -> Postings:
    """Return the inverted index of `collection`, building it on first use and updating it after an append."""
    return Postings(
        *load_or_update_arrays(collection, "postings", lambda previous: _build_postings(collection, previous))
    )
