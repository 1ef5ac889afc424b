"""Tokenization kernels: from UTF-8 text to raw tokens, and from raw token ids to term counts.

A raw token is a maximal run of ASCII letters, digits, apostrophes and non-ASCII bytes. Unicode rules
are applied later by `Analyzer`, once per distinct raw token, which may yield any number of terms.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from covey.index.blocks import TermCounts
from covey.kernels.simd import compare_equal, find_lowest_bit, load_vector
from covey.kernels.string_table import StringArray
from covey.runtime.jit import kernel_no_alloc

_ONE = np.uint64(1)


class Tokens(NamedTuple):
    """The raw token ids of a batch. Document i has `ids[bounds[i] : bounds[i + 1]]`."""

    ids: NDArray[np.int32]
    bounds: NDArray[np.int64]


class TermMap(NamedTuple):
    """The term ids of each raw token id.

    `single_terms` has the term of a token with exactly one. Otherwise it has -1, and `indptr` and
    `terms` list the token's terms in CSR form.
    """

    single_terms: NDArray[np.int32]
    indptr: NDArray[np.int64]
    terms: NDArray[np.int32]
    term_count: int


@kernel_no_alloc
def _find_token_edges(
    text: NDArray[np.uint8],
    folded: NDArray[np.uint8],
    edges: NDArray[np.uint32],
    is_token_byte: NDArray[np.uint8],
) -> tuple[int, int]:
    """Write `text` with lowercase ASCII to `folded`, and each raw token's start and stop to `edges`.

    Return the token count and the maximum token length. Bytes are classified in vectorizable chunks of
    4096, into the buffer `is_token_byte`. The flags are packed into 64-bit masks, whose bit
    transitions are the token edges.
    """
    edge_count = 0
    carry_bit = np.uint64(0)
    for chunk_start in range(0, len(text), 4096):
        source, target = text[chunk_start : chunk_start + 4096], folded[chunk_start : chunk_start + 4096]
        for index in range(len(source)):
            byte = source[index]
            is_letter = np.uint8((byte | 32) - 97) < 26
            target[index] = byte | 32 if is_letter else byte
            is_token_byte[index] = is_letter | (np.uint8(byte - 48) < 10) | (byte == 39) | (byte > 127)
        for index in range(len(source), 4096):
            is_token_byte[index] = 0
        for group_index in range(64):
            bits = np.uint64(compare_equal(load_vector(is_token_byte, 64 * group_index, 64), 1))
            transitions = bits ^ (bits << _ONE | carry_bit)
            carry_bit = bits >> np.uint64(63)
            while transitions:
                edges[np.uint64(edge_count)] = chunk_start + 64 * group_index + find_lowest_bit(transitions)
                edge_count += 1
                transitions &= transitions - _ONE
    max_length: Any = np.uint64(0)
    for token_index in range(edge_count // 2):
        max_length = max(max_length, edges[2 * token_index + 1] - edges[2 * token_index])
    return edge_count // 2, max_length


def split_raw_tokens(text: bytearray) -> tuple[StringArray, int]:
    """Return the raw tokens of `text`, which ends with `STRING_PADDING`, and their maximum length in bytes."""
    folded, edges = np.empty(len(text), np.uint8), np.empty(len(text), np.uint32)
    token_count, max_length = _find_token_edges(
        np.frombuffer(text, np.uint8), folded, edges, np.empty(4096, np.uint8)
    )
    return StringArray(folded, edges[: 2 * token_count].reshape(token_count, 2)), max_length


@kernel_no_alloc
def remove_stop_tokens(
    ids: NDArray[np.int32],
    spans: NDArray[np.uint32],
    text_bounds: NDArray[np.int64],
    stop_word_count: int,
    frequencies: NDArray[np.int64],
    bounds: NDArray[np.int64],
) -> None:
    """Remove the `ids` below `stop_word_count` in place, fill `bounds`, and add the rest to `frequencies`."""
    token_index = write_offset = bounds[0] = 0
    for document in range(1, len(bounds)):
        end = text_bounds[document]
        while token_index < len(ids) and spans[np.uint64(token_index), 0] < end:
            token_id = ids[np.uint64(token_index)]
            ids[np.uint64(write_offset)] = token_id
            write_offset += token_id >= stop_word_count  # Branchless, since stop words are unpredictable.
            token_index += 1
        bounds[document] = write_offset
    for index in range(write_offset):
        frequencies[np.uint32(ids[index])] += 1


@kernel_no_alloc
def _map_tokens_to_terms(
    tokens: Tokens,
    documents: NDArray[np.int64],
    term_map: TermMap,
    terms: NDArray[np.int32],
    bounds: NDArray[np.int64],
) -> int:
    """Write the terms of `documents` in text order, and return their count.

    If the count exceeds `len(terms)`, the output is invalid and the caller retries with a larger buffer.
    """
    write_offset = bounds[0] = 0
    single_terms = term_map.single_terms
    for row in range(len(documents)):
        for token_id in tokens.ids[tokens.bounds[documents[row]] : tokens.bounds[documents[row] + 1]]:
            term = single_terms[np.uint32(token_id)]
            if term >= 0:
                terms[np.uint64(min(write_offset, len(terms) - 1))] = term
                write_offset += 1
            else:
                for index in range(term_map.indptr[token_id], term_map.indptr[token_id + 1]):
                    terms[min(write_offset, len(terms) - 1)] = term_map.terms[index]
                    write_offset += 1
        bounds[row + 1] = write_offset
    return write_offset


@kernel_no_alloc
def _sort_and_count_terms(
    rows: TermCounts,
    accumulator: NDArray[np.int32],
    term_bitmap: NDArray[np.uint64],
    summary_bitmap: NDArray[np.uint64],
) -> None:
    """Replace each row's term occurrences with its distinct terms, ascending, and their counts.

    A two-level bitmap sorts them: `term_bitmap` has a bit per term, and `summary_bitmap` a bit per
    element of `term_bitmap`. Both, and `accumulator`, must be zero, and are zero again on return.
    """
    terms, counts = rows.terms, rows.counts
    start = write_offset = 0
    for row in range(1, len(rows.indptr)):
        for index in range(start, rows.indptr[row]):
            term = np.uint64(terms[np.uint64(index)])
            accumulator[term] += 1
            term_bitmap[term >> np.uint64(6)] |= _ONE << (term & np.uint64(63))
            summary_bitmap[term >> np.uint64(12)] |= _ONE << (term >> np.uint64(6) & np.uint64(63))
        for group_index in range(len(summary_bitmap)):
            summary_bits, summary_bitmap[group_index] = summary_bitmap[group_index], 0
            while summary_bits:
                bitmap_index = np.uint64(64 * group_index + find_lowest_bit(summary_bits))
                summary_bits &= summary_bits - _ONE
                term_bits, term_bitmap[bitmap_index] = term_bitmap[bitmap_index], 0
                while term_bits:
                    term = (bitmap_index << np.uint64(6)) + np.uint64(find_lowest_bit(term_bits))
                    term_bits &= term_bits - _ONE
                    terms[np.uint64(write_offset)], counts[np.uint64(write_offset)] = term, accumulator[term]
                    accumulator[term] = 0
                    write_offset += 1
        start, rows.indptr[row] = rows.indptr[row], write_offset


def count_terms(tokens: Tokens, documents: NDArray[np.int64], term_map: TermMap) -> TermCounts:
    """Return the term counts of the indices `documents` of `tokens`."""
    terms = np.empty(len(tokens.ids) * 9 // 8 + 1, np.int32)  # Few tokens have several terms.
    indptr = np.empty(len(documents) + 1, np.int64)
    while (occurrence_count := _map_tokens_to_terms(tokens, documents, term_map, terms, indptr)) > len(terms):
        terms = np.empty(occurrence_count, np.int32)
    rows = TermCounts(indptr, terms, np.empty(occurrence_count, np.int32))
    term_bitmap = np.zeros((term_map.term_count >> 6) + 1, np.uint64)
    summary_bitmap = np.zeros((term_map.term_count >> 12) + 1, np.uint64)
    _sort_and_count_terms(rows, np.zeros(term_map.term_count, np.int32), term_bitmap, summary_bitmap)
    return TermCounts(indptr, terms[: indptr[-1]], rows.counts[: indptr[-1]])
