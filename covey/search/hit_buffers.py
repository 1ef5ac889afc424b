"""Top-k selection of a query's hits from its score accumulators.

A hit is one int64: the bits of its positive float32 score, then the complement of its document index.
Integer order is therefore score order, with ties broken by the lower index. Zero is an empty slot.

Hits above a threshold are appended without a branch to a buffer of about 2 * top slots, which is pruned
when full. That costs amortized O(1) per hit, where the heap of `kernels.top_k` costs O(log top).
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from covey.kernels.simd import (
    SIMD_WIDTH,
    compare_at_least,
    find_lowest_bit,
    load_vector,
    make_zero_vector,
    store_vector,
)
from covey.runtime.jit import inline_no_alloc, kernel_no_alloc
from covey.search.postings import Postings, QueryPlan

_DOCUMENT_MASK = 0xFFFFFFFF  # Also the largest hit whose score is zero.
_MIN_SCORE = 1e-37


class Accumulators(NamedTuple):
    """One value per document, zero between queries. `score_bits` is an integer view of `scores`."""

    scores: NDArray[np.float32]
    score_bits: NDArray[np.int32]
    smoothed_counts: NDArray[np.float32]


def allocate_accumulators(document_count: int) -> Accumulators:
    """Return zeroed accumulators, padded to a multiple of `SIMD_WIDTH`."""
    scores, smoothed_counts = np.zeros((2, document_count + -document_count % SIMD_WIDTH), np.float32)
    return Accumulators(scores=scores, score_bits=scores.view(np.int32), smoothed_counts=smoothed_counts)


def allocate_hit_buffers(query_count: int, top: int) -> NDArray[np.int64]:
    """Return an empty buffer per query. A kernel fills each with a superset of its `top` best hits."""
    return np.zeros((query_count, 2 * top + 64), np.int64)


def extract_top_hits(buffers: NDArray[np.int64], top: int) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
    """Sort `buffers` in place, and return the `top` documents and scores of each, padded with -1 and 0."""
    buffers.sort(axis=1)
    words = np.ascontiguousarray(buffers[:, : -top - 1 : -1]).view(np.int32)
    return ~words[:, ::2], words[:, 1::2].view(np.float32)


@kernel_no_alloc
def _prune_buffer(buffer: NDArray[np.int64], top: int) -> tuple[int, int]:
    """Drop about half of a full `buffer`, but none of its `top` best. Return its new size and threshold.

    The threshold is found by bisection on the value, because counting is branchless and vectorizes.
    """
    lower_bound = upper_bound = buffer[0]
    for index in range(len(buffer)):
        lower_bound = min(lower_bound, buffer[index])
        upper_bound = max(upper_bound, buffer[index])
    while True:
        threshold = lower_bound + (upper_bound - lower_bound) // 2
        count_above = 0
        for index in range(len(buffer)):
            count_above += buffer[index] > threshold
        if count_above < top:
            upper_bound = threshold
        elif count_above > top + top // 8:
            lower_bound = threshold
        else:
            break
    hit_count = 0
    for index in range(len(buffer)):
        hit = buffer[index]
        buffer[np.uint64(hit_count)] = hit
        hit_count += hit > threshold
    return hit_count, threshold


@inline_no_alloc
def _encode_hit(score_bits: Any, document: Any) -> Any:
    return (np.int64(score_bits) << 32) | (_DOCUMENT_MASK - np.int64(document))


@kernel_no_alloc
def collect_hits_dense(accumulators: Accumulators, top: int, buffer: NDArray[np.int64]) -> None:
    """Move the best scores into `buffer` and zero all scores, by a SIMD scan of every document."""
    scores = accumulators.scores
    hit_count = 0
    threshold = _DOCUMENT_MASK
    min_score = np.float32(_MIN_SCORE)
    for start in range(0, len(scores), SIMD_WIDTH):
        mask = compare_at_least(load_vector(scores, start, SIMD_WIDTH), min_score)
        while mask:
            document = np.uint64(start + find_lowest_bit(mask))
            mask &= mask - 1
            hit = _encode_hit(accumulators.score_bits[document], document)
            buffer[np.uint64(hit_count)] = hit
            hit_count += hit > threshold
            if hit_count == len(buffer):
                hit_count, threshold = _prune_buffer(buffer, top)
                min_score = np.int32(threshold >> 32).view(np.float32)
        store_vector(scores, start, make_zero_vector(scores, SIMD_WIDTH))
    for index in range(hit_count, len(buffer)):
        buffer[index] = 0


@kernel_no_alloc
def collect_hits_sparse(
    postings: Postings,
    plan: QueryPlan,
    span_range: tuple[int, int],
    accumulators: Accumulators,
    top: int,
    buffer: NDArray[np.int64],
) -> None:
    """Like `collect_hits_dense`, but visit only the documents in the spans range(*span_range) of `plan`."""
    hit_count = 0
    threshold = _DOCUMENT_MASK
    for span in range(*span_range):
        documents = postings.documents[plan.span_starts[span] : plan.span_stops[span]]
        for index in range(len(documents)):
            hit = _encode_hit(accumulators.score_bits[documents[index]], documents[index])
            accumulators.score_bits[documents[index]] = 0
            buffer[np.uint64(hit_count)] = hit
            hit_count += hit > threshold
            if hit_count == len(buffer):
                hit_count, threshold = _prune_buffer(buffer, top)
    for index in range(hit_count, len(buffer)):
        buffer[index] = 0
