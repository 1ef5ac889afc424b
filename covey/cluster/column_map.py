"""Dropping the unused columns of a very wide matrix, such as a HashingVectorizer's.

The kernels allocate arrays by column, so their memory would otherwise grow with the width and not the data.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array, issparse

from covey.kernels.indexing import Array
from covey.kernels.sparse_rows import SparseRows

_MAX_UNCOMPACTED_WIDTH = 2**17


class ColumnMap(NamedTuple):
    """The ascending original columns of a compacted matrix, or None if it has all of them."""

    columns: Array | None = None

    def compact_rows(self, rows: SparseRows) -> SparseRows:
        """Return `rows`, which have the original columns, in the compacted ones."""
        if self.columns is None:
            return rows
        rows = rows.compact_rows()
        return rows._replace(terms=np.searchsorted(self.columns, rows.terms).astype(np.uint32))

    def expand_rows(self, rows: SparseRows) -> SparseRows:
        """Return `rows`, which have the compacted columns, in the original ones."""
        if self.columns is None:
            return rows
        rows = rows.compact_rows()
        return rows._replace(terms=self.columns[rows.terms])


def compact_columns(X: Any, other_rows: SparseRows | None = None) -> tuple[Any, ColumnMap]:
    """Return X with only the columns that it or `other_rows` use, if it has more columns than entries.

    The columns keep their order, so every dot product stays the same.
    """
    if not issparse(X) or not max(_MAX_UNCOMPACTED_WIDTH, X.nnz) < X.shape[1] < 2**31:
        return X, ColumnMap()
    X = csr_array(X)
    X.check_format()
    other_terms = np.zeros(0, np.uint32) if other_rows is None else other_rows.compact_rows().terms
    # Column 0 is always kept, so that an all-zero matrix still has a column.
    terms = np.concatenate([X.indices.astype(np.uint32), other_terms, np.zeros(1, np.uint32)])
    # Sorting each term with its offset in one integer is several times as fast as `argsort`.
    keys = np.sort(terms.astype(np.int64) << 32 | np.arange(len(terms)))
    sorted_terms = keys >> 32
    is_first = np.diff(sorted_terms, prepend=-1) > 0
    indices = np.empty(len(terms), np.int32)
    indices[keys & 0xFFFFFFFF] = np.cumsum(is_first, dtype=np.int32) - 1
    columns = sorted_terms[is_first].astype(np.uint32)
    return csr_array((X.data, indices[: X.nnz], X.indptr), shape=(X.shape[0], len(columns))), ColumnMap(
        columns
    )
