"""Threshold search among dense rows. They all share every term, so matrix products beat an inverted index."""

import numpy as np

from covey.kernels.indexing import Array
from covey.kernels.sparse_rows import SparseRows, compute_row_dot
from covey.runtime.jit import kernel_no_alloc

_QUERY_BLOCK_SIZE = 512
_CANDIDATE_BLOCK_SIZE = 2048


@kernel_no_alloc
def _verify_candidates(
    rows: SparseRows, row_ids: Array, candidates: Array, is_close: Array, min_cosine: float, matches: Array
) -> None:
    """Match each unmatched row with the first earlier, unmatched candidate that reaches `min_cosine`."""
    for query, row in enumerate(row_ids):
        for index, candidate in enumerate(candidates):
            if candidate >= matches[row]:
                break
            is_eligible = is_close[query, index] and matches[candidate] == candidate
            if is_eligible and compute_row_dot(rows, row, rows, candidate) >= min_cosine:
                matches[row] = candidate


class DenseIndex:
    """The inserted rows of unit `rows`, as one matrix. It has the interface of `PrefixIndex`."""

    def __init__(self, rows: SparseRows, term_count: int, min_cosine: float) -> None:
        self.rows = rows
        self._term_count = term_count
        self._min_cosine = min_cosine
        self._matches = np.arange(rows.row_count)
        self._inserted_count = 0
        self._inserted_ids = np.empty(rows.row_count, np.int64)
        self._inserted_rows = np.empty((rows.row_count, term_count), np.float32)

    def _match_block(self, row_ids: Array, queries: Array, candidates: Array, candidate_rows: Array) -> None:
        # The rounding of a matrix product depends on its shape, so it only selects the pairs to verify.
        max_error = (self._term_count + 2) * np.finfo(np.float32).eps
        is_close = queries @ candidate_rows.T >= self._min_cosine - max_error
        selected = np.flatnonzero(is_close.any(axis=1))
        _verify_candidates(
            self.rows, row_ids[selected], candidates, is_close[selected], self._min_cosine, self._matches
        )

    def match_rows(self, row_ids: Array, insert: bool) -> Array:
        """See `PrefixIndex.match_rows`."""
        first_candidate = self._inserted_count if insert else 0
        for start in range(0, len(row_ids), _QUERY_BLOCK_SIZE):
            ids = row_ids[start : start + _QUERY_BLOCK_SIZE]
            queries = self.rows.select_rows(ids).to_csr(self._term_count).toarray().astype(np.float32)
            for first in range(first_candidate, self._inserted_count, _CANDIDATE_BLOCK_SIZE):
                block = slice(first, min(first + _CANDIDATE_BLOCK_SIZE, self._inserted_count))
                self._match_block(ids, queries, self._inserted_ids[block], self._inserted_rows[block])
            if insert:
                self._match_block(ids, queries, ids, queries)
                is_unmatched = self._matches[ids] == ids
                block = slice(self._inserted_count, self._inserted_count + int(is_unmatched.sum()))
                self._inserted_ids[block] = ids[is_unmatched]
                self._inserted_rows[block] = queries[is_unmatched]
                self._inserted_count = block.stop
        return self._matches[row_ids]
