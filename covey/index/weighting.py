"""Term weighting schemes, applied to raw counts as they are read."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from scipy.sparse import csr_array  # Slow to import, and ingest does not need it.

from covey.errors import InputError
from covey.options import WEIGHTINGS, validate_choice
from covey.runtime.jit import inline_no_alloc, kernel_no_alloc

BM25_K1 = 1.2
BM25_B = 0.75
IDF_POWER = 1.5  # This, MIN_DOCUMENT_FREQUENCY and ln(1 + tf) were tuned with benchmarks/ingest.py.
MIN_DOCUMENT_FREQUENCY = 2
MIN_DOCUMENTS_FOR_PRUNING = 100  # In a smaller collection most terms are rare, so none is dropped.

# The term frequency formulas. They are integers so that one compiled kernel serves all of them.
_LOG1P_TF, _LOG_TF, _BM25_TF = range(3)
_TF_FORMULAS = {"tfidf": _LOG1P_TF, "ltc": _LOG_TF, "bm25": _BM25_TF}

_IDF_TABLE_SIZE = 256
_LOG_TABLE_SIZE = 256
_LOG_TABLE = np.log(np.maximum(np.arange(_LOG_TABLE_SIZE), 1))


def build_csr(
    indptr: NDArray[Any], terms: NDArray[np.int32], data: NDArray[Any], term_count: int
) -> csr_array:
    """Return a CSR matrix that shares `terms` and `data`. Each row must have ascending, distinct terms."""
    if indptr[-1] < 2**31:
        indptr = indptr.astype(np.int32)
    matrix = csr_array((data, terms, indptr), shape=(len(indptr) - 1, term_count))
    matrix.has_canonical_format = True
    return matrix


@inline_no_alloc
def _compute_log(count: int) -> Any:
    return _LOG_TABLE[np.uint32(count)] if count < _LOG_TABLE_SIZE else np.log(count)


@inline_no_alloc
def _compute_tf(tf_formula: int, count: int, length_norm: float) -> Any:
    if tf_formula == _BM25_TF:
        return count / (count + length_norm)  # The constant factor k1 + 1 cancels in normalization.
    if tf_formula == _LOG1P_TF:
        return _compute_log(count + 1)
    return 1 + _compute_log(count)


@kernel_no_alloc
def _compute_weights(
    indptr: NDArray[np.int64],
    terms: NDArray[np.int32],
    counts: NDArray[np.int32],
    signed_idfs: NDArray[np.float64],
    tf_formula: int,
    mean_length: float,
    raw_weights: NDArray[np.float64],
    output_starts: NDArray[np.int64],
    output_ends: NDArray[np.int64],
    output_terms: NDArray[np.uint32],
    output_weights: NDArray[np.floating],
) -> None:
    """Write each document's tf * idf weights, without zeros and with unit L2 norm.

    A term with a negative value in `signed_idfs` counts only in a document with no other. The rows are written
    without gaps, from the offset `output_starts[0]`. `raw_weights` is a buffer for the longest row.
    """
    for document in range(len(indptr) - 1):
        write_offset = output_ends[document - 1] if document else output_starts[0]
        start, stop = indptr[document], indptr[document + 1]
        row_terms, row_counts = terms[start:stop], counts[start:stop]
        retained_terms, retained_weights = output_terms[write_offset:], output_weights[write_offset:]
        length_norm = 0.0
        if tf_formula == _BM25_TF:
            word_count = 0
            for count in row_counts:
                word_count += count
            length_norm = BM25_K1 * (1 - BM25_B + BM25_B * word_count / mean_length)
        retained_count = 0
        squared_norm = 0.0
        for rare_term_factor in (0.0, -1.0):
            for entry in range(len(row_terms)):
                term = row_terms[entry]
                tf = _compute_tf(tf_formula, row_counts[entry], length_norm)
                idf = signed_idfs[np.uint32(term)]
                weight = tf * max(idf, rare_term_factor * idf)
                # Branchless compaction: the next entry overwrites a zero weight.
                raw_weights[np.uint64(retained_count)] = weight
                retained_terms[np.uint64(retained_count)] = term
                retained_count += weight > 0
                squared_norm += weight * weight
            if retained_count:
                break
        scale = 1 / np.sqrt(squared_norm)
        for entry in range(retained_count):
            retained_weights[entry] = raw_weights[entry] * scale
        output_starts[document], output_ends[document] = write_offset, write_offset + retained_count


def _compute_signed_idfs(
    weighting: str, document_frequencies: NDArray[np.int64], document_count: int
) -> NDArray[np.float64]:
    """Return the inverse document frequencies, negated for the terms that are rare enough to be pruned."""
    frequencies = np.maximum(document_frequencies, 1)
    idfs = np.log((document_count + 1) / (frequencies + 0.5 if weighting == "bm25" else frequencies))
    if weighting == "tfidf":
        idfs **= IDF_POWER
    min_frequency = MIN_DOCUMENT_FREQUENCY if document_count >= MIN_DOCUMENTS_FOR_PRUNING else 1
    return np.where(frequencies >= min_frequency, idfs, -idfs)


class TermWeighting:
    """A callable that converts term counts to weighted rows.

    Parameters
    ----------
    weighting : {"tfidf", "ltc", "bm25", "tf"}
        The weighting scheme.
    document_frequencies : int array of shape (term_count,)
        The number of documents that contain each term. A frequency of 0 is treated as 1.
    document_count : int
        The number of documents over which the frequencies were counted.
    word_count : int
        Their total length, which only "bm25" uses.
    """

    def __init__(
        self, weighting: str, document_frequencies: NDArray[np.int64], document_count: int, word_count: int
    ) -> None:
        self.weighting = validate_choice("weighting", weighting, WEIGHTINGS)
        self.term_count = len(document_frequencies)
        self._mean_length = max(word_count, 1) / document_count
        # Most terms have a low frequency, so they take their value from a table.
        table = _compute_signed_idfs(
            weighting, np.arange(min(_IDF_TABLE_SIZE, document_count + 1)), document_count
        )
        self._signed_idfs = table.take(document_frequencies, mode="clip")
        frequent_terms = np.flatnonzero(document_frequencies >= len(table))
        self._signed_idfs[frequent_terms] = _compute_signed_idfs(
            weighting, document_frequencies[frequent_terms], document_count
        )
        self.has_ignored_terms = False

    def ignore_terms(self, terms: Sequence[int]) -> None:
        """Give the columns `terms` a weight of 0, so that no weighted row contains them."""
        self._signed_idfs[list(terms)] = 0
        self.has_ignored_terms |= len(terms) > 0

    def __call__(self, counts: csr_array, dtype: Any = np.float32) -> csr_array:
        """Return the weighted rows of the positive integer `counts`. Except for "tf", rows have unit norm."""
        if counts.shape[1] != self.term_count:
            raise InputError(
                f"counts has {counts.shape[1]} columns. Pass one for each of {self.term_count} terms."
            )
        terms = counts.indices.astype(np.int32, copy=False)
        if self.weighting == "tf":
            if self.has_ignored_terms:
                is_retained = self._signed_idfs[terms] != 0
                indptr = np.append(0, np.cumsum(is_retained))[counts.indptr]
                return build_csr(
                    indptr, terms[is_retained], counts.data[is_retained].astype(dtype), self.term_count
                )
            return build_csr(counts.indptr, terms, counts.data.astype(dtype), self.term_count)
        starts, ends = np.zeros((2, counts.shape[0]), np.int64)
        retained_terms, weights = np.empty(len(terms), np.uint32), np.empty(len(terms), dtype)
        self.write_unit_rows(counts, starts, ends, retained_terms, weights)
        indptr = np.append(0, ends)
        size = indptr[-1]
        return build_csr(indptr, retained_terms[:size].view(np.int32), weights[:size], self.term_count)

    def write_unit_rows(
        self,
        counts: csr_array,
        starts: NDArray[np.int64],
        ends: NDArray[np.int64],
        terms: NDArray[np.uint32],
        weights: NDArray[np.floating],
    ) -> None:
        """Write the weighted rows into the arrays of a `SparseRows` that has capacity for all of `counts`.

        The weighting must not be "tf".
        """
        values = counts.data.astype(np.int32, copy=False)
        if values.min(initial=1) < 1:
            raise InputError("counts has a stored value below 1. Store only positive counts.")
        _compute_weights(
            indptr=counts.indptr.astype(np.int64),
            terms=counts.indices.astype(np.int32, copy=False),
            counts=values,
            signed_idfs=self._signed_idfs,
            tf_formula=_TF_FORMULAS[self.weighting],
            mean_length=self._mean_length,
            raw_weights=np.empty(np.diff(counts.indptr).max(initial=0)),
            output_starts=starts,
            output_ends=ends,
            output_terms=terms,
            output_weights=weights,
        )
