"""The vector file, after Ruocco and Frieder: blocks of 64 KiB that consist of pairs of 32-bit integers.

A document is a header pair (word count, distinct term count), followed by its (count, term) pairs in ascending
term order. No document crosses a block boundary, unless it is larger than a block: then it has consecutive
blocks to itself. Offsets are counted in pairs.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from covey.runtime.jit import inline_no_alloc, kernel_no_alloc

BLOCK_BYTES = 1 << 16
BLOCK_PAIRS = BLOCK_BYTES // 8

_OFFSET_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_HASH_MULTIPLIER = np.uint64(0xBF58476D1CE4E5B9)
_LOW_MASK = np.uint64(0xFFFFFFFF)
_HALF_BITS = np.uint64(32)


class TermCounts(NamedTuple):
    """The arrays of a CSR matrix of term counts, for code that must start without SciPy."""

    indptr: NDArray[np.int64]
    terms: NDArray[np.int32]
    counts: NDArray[np.int32]


class Blocks(NamedTuple):
    """Complete blocks, each block's checksum, and each document's offset, word count and distinct term count."""

    pairs: NDArray[np.uint64]
    checksums: NDArray[np.uint64]
    offsets: NDArray[np.int64]
    lengths: NDArray[np.int64]
    distinct_term_counts: NDArray[np.int64]


@inline_no_alloc
def _compute_block_checksum(block: NDArray[np.uint64]) -> np.uint64:
    """Sum a bijective hash of each pair and its offset, so that any change to one pair changes the sum."""
    total = np.uint64(0)
    for offset in range(BLOCK_PAIRS):
        hash_value = (block[offset] + np.uint64(offset + 1) * _OFFSET_MULTIPLIER) * _HASH_MULTIPLIER
        total += hash_value ^ (hash_value >> _HALF_BITS)
    return total


@kernel_no_alloc
def _compute_offsets(indptr: NDArray[np.int64], offsets: NDArray[np.int64]) -> int:
    """Write each document's offset to `offsets`, and return the number of blocks."""
    offset = 0
    for document in range(len(offsets)):
        size = 1 + indptr[document + 1] - indptr[document]
        if offset % BLOCK_PAIRS + size > BLOCK_PAIRS:
            offset += -offset % BLOCK_PAIRS
        offsets[document] = offset
        offset += size
        if size > BLOCK_PAIRS:
            offset += -offset % BLOCK_PAIRS
    return (offset + BLOCK_PAIRS - 1) // BLOCK_PAIRS


@kernel_no_alloc
def _encode_documents(rows: TermCounts, blocks: Blocks, document_frequencies: NDArray[np.int32]) -> None:
    pairs = blocks.pairs
    for document in range(len(blocks.offsets)):
        terms = rows.terms[rows.indptr[document] : rows.indptr[document + 1]]
        counts = rows.counts[rows.indptr[document] : rows.indptr[document + 1]]
        offset = blocks.offsets[document]
        word_count = 0
        for entry in range(len(terms)):
            pairs[offset + 1 + entry] = np.uint64(counts[entry]) | np.uint64(terms[entry]) << _HALF_BITS
            word_count += counts[entry]
            document_frequencies[terms[entry]] += 1
        pairs[offset] = np.uint64(word_count) | np.uint64(len(terms)) << _HALF_BITS
        blocks.lengths[document], blocks.distinct_term_counts[document] = word_count, len(terms)
    for block in range(len(blocks.checksums)):
        blocks.checksums[block] = _compute_block_checksum(pairs[block * BLOCK_PAIRS :])


def pack_blocks(rows: TermCounts, document_frequencies: NDArray[np.int32]) -> Blocks:
    """Encode `rows` as blocks, and increment `document_frequencies`, which has an entry for every term."""
    offsets, lengths, distinct_term_counts = np.empty((3, len(rows.indptr) - 1), np.int64)
    block_count = _compute_offsets(rows.indptr, offsets)
    pairs = np.zeros(block_count * BLOCK_PAIRS, np.uint64)
    blocks = Blocks(
        pairs=pairs,
        checksums=np.empty(block_count, np.uint64),
        offsets=offsets,
        lengths=lengths,
        distinct_term_counts=distinct_term_counts,
    )
    _encode_documents(rows, blocks, document_frequencies)
    return blocks


@kernel_no_alloc
def unpack_blocks(
    pairs: NDArray[np.uint64],
    checksums: NDArray[np.uint64],
    offsets: NDArray[np.int64],
    term_count: int,
    rows: TermCounts,
) -> int:
    """Decode the documents at `offsets` in `pairs` into `rows`, whose `indptr` must already be set.

    Return the index of the first block that fails its checksum or contains an invalid document, or -1.
    """
    for block in range(len(checksums)):
        if _compute_block_checksum(pairs[block * BLOCK_PAIRS :]) != checksums[block]:
            return block
    for document in range(len(offsets)):
        offset = offsets[document]
        start, stop = rows.indptr[document], rows.indptr[document + 1]
        if offset < 0 or offset + stop - start >= len(pairs):
            return 0
        source = pairs[offset + 1 :]
        terms, counts = rows.terms[start:stop], rows.counts[start:stop]
        is_invalid = np.int64(pairs[offset] >> _HALF_BITS) != stop - start
        for entry in range(stop - start):
            term, count = np.int32(source[entry] >> _HALF_BITS), np.int32(source[entry] & _LOW_MASK)
            terms[entry], counts[entry] = term, count
            is_invalid |= (term < 0) | (term >= term_count) | (count <= 0)
        for entry in range(stop - start - 1):
            is_invalid |= terms[entry] >= terms[entry + 1]
        if is_invalid:
            return offset // BLOCK_PAIRS
    return -1
