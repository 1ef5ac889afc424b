"""An inverted index of row prefixes, which finds every indexed row whose cosine with a query reaches a threshold.

This is the prefix filter of AllPairs (Bayardo, Ma and Srikant, 2007) with the L2 bounds of L2AP (Anastasiu
and Karypis, 2014). Terms are grouped into tiers by document frequency, rarest first. A row's suffix norm at a
tier is its L2 norm over that tier and all later ones. By the Cauchy-Schwarz inequality, a dot product is at
most the product of both suffix norms at the first tier in which the rows share a term. So only a row's
prefix, the terms whose suffix norm reaches the threshold, is indexed and probed.

A second bound rejects most candidates without reading them. A row's sketch is its L2 norm in each hash bucket
of terms, rounded up, and the dot product of two sketches is at least that of their rows. Both bounds hold
for signed weights.
"""

from typing import NamedTuple

import numpy as np

from covey.kernels.indexing import Array, iter_offsets, signed, unsigned
from covey.kernels.sparse_rows import SparseRows, allocate_rows, compute_row_dot
from covey.runtime.jit import inline_no_alloc, kernel_no_alloc
from covey.runtime.thread_pool import ThreadPool

_TIERS_PER_OCTAVE = 4
_SKETCH_BITS = 8
_SKETCH_SIZE = 1 << _SKETCH_BITS
_SKETCH_SCALE = 254  # Rounded up, a norm of 1 plus rounding error fits in a uint8.
_HASH_MULTIPLIER = 0x9E3779B97F4A7C15
_BOUND_SLACK = 1 - 1e-4  # Exceeds the float32 rounding error of the bounds.


class PrefixIndex(NamedTuple):
    """The prefixes and sketches of unit `rows`, and the postings of those that have been inserted."""

    rows: SparseRows
    prefixes: SparseRows  # The weights are suffix norms.
    sketches: Array  # uint8, with shape (row_count, _SKETCH_SIZE)
    postings: SparseRows  # One row per term, of ascending row ids and their suffix norms.
    min_cosine: float

    def match_rows(self, row_ids: Array, insert: bool) -> Array:
        """Return, for each of `row_ids`, the first inserted row that reaches `min_cosine`, or else itself.

        The ascending `row_ids` must follow all inserted rows. With `insert`, each unmatched row is inserted,
        and only the rows that this call inserts are candidates. Without it, calls may be concurrent.
        """
        matches = np.empty_like(row_ids)
        _match_rows(self, row_ids, insert, np.zeros(self.rows.row_count, np.uint32), matches)
        return matches


@kernel_no_alloc
def _count_terms(rows: SparseRows, frequencies: Array) -> None:
    for row in range(len(rows.starts)):
        for offset in iter_offsets(rows.starts[row], rows.ends[row]):
            frequencies[rows.terms[offset]] += 1


@kernel_no_alloc
def _build_prefixes(
    rows: SparseRows,
    term_tiers: Array,
    min_norm: float,
    prefixes: SparseRows,
    sketches: Array,
    tier_norms: Array,
    bucket_norms: Array,
) -> None:
    """Fill `prefixes`, without gaps from its first offset, and `sketches`. The last two arrays are buffers."""
    write_offset = prefixes.starts[0]
    for row in range(len(rows.starts)):
        tier_norms[:] = 0
        bucket_norms[:] = 0
        for offset in iter_offsets(rows.starts[row], rows.ends[row]):
            term, square = rows.terms[offset], np.float64(rows.weights[offset]) ** 2
            tier_norms[term_tiers[term]] += square
            bucket_norms[(unsigned(term) * unsigned(_HASH_MULTIPLIER)) >> unsigned(64 - _SKETCH_BITS)] += (
                square
            )
        for bucket in range(_SKETCH_SIZE):
            sketches[row, bucket] = np.int32(np.ceil(np.sqrt(bucket_norms[bucket]) * _SKETCH_SCALE))
        last_tier = 0
        for tier in range(len(tier_norms) - 2, 0, -1):
            tier_norms[tier] += tier_norms[tier + 1]
            if last_tier == 0 and tier_norms[tier] >= min_norm**2:
                last_tier = tier
        prefixes.starts[row] = write_offset
        for offset in iter_offsets(rows.starts[row], rows.ends[row]):
            tier = term_tiers[rows.terms[offset]]
            if 0 < tier <= last_tier:  # A term of tier 0 occurs in one row, so it matches nothing.
                prefixes.terms[write_offset] = rows.terms[offset]
                prefixes.weights[write_offset] = np.sqrt(tier_norms[tier])
                write_offset += 1
        prefixes.ends[row] = write_offset


def _compute_frequencies(rows: SparseRows, term_count: int) -> Array:
    frequencies = np.zeros(term_count, np.uint32)
    _count_terms(rows, frequencies)
    return frequencies


def build_prefix_index(rows: SparseRows, term_count: int, min_cosine: float, pool: ThreadPool) -> PrefixIndex:
    """Return an index of unit `rows` with empty postings. `min_cosine` must be positive."""
    frequencies = np.maximum(_compute_frequencies(rows, term_count), 1)
    term_tiers = (_TIERS_PER_OCTAVE * np.log2(frequencies)).astype(np.uint8)
    tier_count = int(term_tiers.max(initial=0)) + 2
    prefixes = allocate_rows(rows.lengths, np.float32)  # Unused pages are never touched.
    sketches = np.empty((rows.row_count, _SKETCH_SIZE), np.uint8)

    def build_chunk(chunk: slice) -> None:
        _build_prefixes(
            rows.select_rows(chunk),
            term_tiers,
            min_cosine * _BOUND_SLACK,
            prefixes.select_rows(chunk),
            sketches[chunk],
            np.empty(tier_count),
            np.empty(_SKETCH_SIZE),
        )

    pool.map_slices(build_chunk, rows.lengths + 1)
    postings = allocate_rows(_compute_frequencies(prefixes, term_count).astype(np.int64), np.float32)
    postings.ends[:] = postings.starts
    return PrefixIndex(rows, prefixes, sketches, postings, min_cosine)


@inline_no_alloc
def _reaches_threshold(index: PrefixIndex, row: int, candidate: int) -> bool:
    sketches = index.sketches
    bound = np.int32(0)
    for bucket in range(_SKETCH_SIZE):
        bound = np.int32(bound + np.int32(sketches[row, bucket]) * np.int32(sketches[candidate, bucket]))
    if bound < index.min_cosine * _BOUND_SLACK * _SKETCH_SCALE**2:
        return False
    return compute_row_dot(index.rows, row, index.rows, candidate) >= index.min_cosine


@kernel_no_alloc
def _match_rows(
    index: PrefixIndex, row_ids: Array, insert: bool, last_queries: Array, matches: Array
) -> None:
    """Fill `matches`. The zeroed buffer `last_queries` prevents a second comparison with a candidate."""
    prefixes, postings = index.prefixes, index.postings
    for query, row in enumerate(row_ids):
        match = row
        for offset in iter_offsets(prefixes.starts[row], prefixes.ends[row]):
            term = prefixes.terms[offset]
            min_norm = index.min_cosine * _BOUND_SLACK / prefixes.weights[offset]
            start = postings.ends[term] if insert else postings.starts[term]
            while start > postings.starts[term] and postings.terms[start - 1] >= row_ids[0]:
                start -= 1
            for posting in iter_offsets(start, postings.ends[term]):
                candidate = signed(postings.terms[posting])
                if candidate >= match:
                    break
                if postings.weights[posting] >= min_norm and last_queries[candidate] != row:
                    last_queries[candidate] = row
                    if _reaches_threshold(index, row, candidate):
                        match = candidate
        matches[query] = match
        if insert and match == row:
            for offset in iter_offsets(prefixes.starts[row], prefixes.ends[row]):
                term = prefixes.terms[offset]
                postings.terms[postings.ends[term]] = row
                postings.weights[postings.ends[term]] = prefixes.weights[offset]
                postings.ends[term] += 1
