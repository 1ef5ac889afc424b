"""Term-at-a-time BM25 scoring, with and without document expansion.

See Robertson and Zaragoza (2009), "The Probabilistic Relevance Framework: BM25 and Beyond".
This is Lucene's variant, which omits the constant factor k1 + 1.
"""

import numpy as np
from numpy.typing import NDArray

from covey.runtime.jit import inline_no_alloc, kernel_no_alloc
from covey.search.expansion import ExpansionWeights
from covey.search.hit_buffers import Accumulators, collect_hits_dense, collect_hits_sparse
from covey.search.postings import Postings, QueryPlan

_DOCUMENTS_PER_POSTING = 6  # Scanning this many accumulators costs about as much as revisiting one posting.


@inline_no_alloc
def _apply_filter(scores: NDArray[np.float32], filter_weights: NDArray[np.float32]) -> None:
    """Zero the scores of the documents whose weight is 0. The others have 1. Without a filter there are none."""
    for document in range(len(filter_weights)):
        scores[document] *= filter_weights[document]


@kernel_no_alloc
def score_bm25(
    postings: Postings,
    plan: QueryPlan,
    length_norms: NDArray[np.float32],
    k1: float,
    top: int,
    hit_buffers: NDArray[np.int64],
    accumulators: Accumulators,
    filter_weights: NDArray[np.float32],
) -> None:
    """Fill each query's hit buffer. A term contributes weight * count / (count + k1 * length norm)."""
    scores = accumulators.scores
    saturation = np.float32(k1)
    for query in range(len(hit_buffers)):
        term_start = plan.query_offsets[query]
        term_stop = plan.query_offsets[query + 1]
        for term in range(term_start, term_stop):
            weight = plan.term_weights[term]
            for span in range(plan.term_offsets[term], plan.term_offsets[term + 1]):
                documents = postings.documents[plan.span_starts[span] : plan.span_stops[span]]
                counts = postings.counts[plan.span_starts[span] : plan.span_stops[span]]
                for index in range(len(documents)):
                    document = documents[index]
                    count = np.float32(counts[index])
                    scores[document] += weight * count / (count + saturation * length_norms[document])
        _apply_filter(scores, filter_weights)
        span_range = (plan.term_offsets[term_start], plan.term_offsets[term_stop])
        posting_count = 0
        for span in range(*span_range):
            posting_count += plan.span_stops[span] - plan.span_starts[span]
        if posting_count > len(scores) // _DOCUMENTS_PER_POSTING:
            collect_hits_dense(accumulators, top, hit_buffers[query])
        else:
            collect_hits_sparse(postings, plan, span_range, accumulators, top, hit_buffers[query])


@kernel_no_alloc
def score_expanded_bm25(
    postings: Postings,
    plan: QueryPlan,
    length_norms: NDArray[np.float32],
    k1: float,
    top: int,
    hit_buffers: NDArray[np.int64],
    accumulators: Accumulators,
    filter_weights: NDArray[np.float32],
    expansion: ExpansionWeights,
    document_shards: NDArray[np.int32],
    shard_mask: NDArray[np.bool_],
) -> None:
    """Fill each query's hit buffer by BM25 over length-normalized counts that are smoothed by `expansion`.

    Unless `document_shards` is empty, document d is a hit only if `shard_mask[query, document_shards[d]]`.
    """
    scores = accumulators.scores
    smoothed_counts = accumulators.smoothed_counts
    saturation = np.float32(max(k1, 1e-30))  # Avoid 0 / 0 for a zero count when k1 is 0.
    for query in range(len(hit_buffers)):
        for term in range(plan.query_offsets[query], plan.query_offsets[query + 1]):
            for span in range(plan.term_offsets[term], plan.term_offsets[term + 1]):
                for offset in range(plan.span_starts[span], plan.span_stops[span]):
                    source_document = postings.documents[offset]
                    count = np.float32(postings.counts[offset]) / length_norms[source_document]
                    start = expansion.offsets[source_document]
                    stop = expansion.offsets[source_document + 1]
                    target_documents = expansion.target_documents[start:stop]
                    target_weights = expansion.weights[start:stop]
                    for index in range(len(target_documents)):
                        smoothed_counts[target_documents[index]] += target_weights[index] * count
            weight = plan.term_weights[term]
            for document in range(len(scores)):
                smoothed_count = smoothed_counts[document]
                scores[document] += weight * smoothed_count / (smoothed_count + saturation)
                smoothed_counts[document] = 0
        _apply_filter(scores, filter_weights)
        for document in range(len(document_shards)):
            if not shard_mask[query, document_shards[document]]:
                scores[document] = 0
        collect_hits_dense(accumulators, top, hit_buffers[query])
