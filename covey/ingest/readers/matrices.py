"""Ingest of a term-count matrix, with the names of its terms, documents and classes."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest
lazy from scipy.sparse import csr_array

from covey.errors import InputError
from covey.index.blocks import TermCounts
from covey.index.writer import TextFrames, compress_text
from covey.ingest.analysis.lexicon import Lexicon
from covey.ingest.batch import ReaderOptions, ReadReport
from covey.ingest.readers import matrix_formats, matrix_labels
from covey.ingest.readers.matrix_labels import LabelFile, find_label_file
from covey.ingest.readers.registry import find_reader_by_suffix
from covey.ingest.reading import BatchSummary
from covey.ingest.scheduling import BatchKey
from covey.kernels.string_table import StringArray, StringTable, encode_lines

_PARSERS = {
    "cluto": matrix_formats.read_cluto,
    "npz": matrix_formats.read_npz,
    "mtx": matrix_formats.read_matrix_market,
    "docword": matrix_formats.read_docword,
    "svmlight": matrix_formats.read_svmlight,
}
_DOCWORD_NAME = re.compile(r"(?i)docword\.")
# The first lines of the formats whose files often have no specific suffix.
_SIGNATURES = {
    "mtx": re.compile(matrix_formats.MATRIX_MARKET_BANNER),
    "docword": re.compile(rb"(\d+ *\r?\n){3}(\d+ \d+ \d+ *\r?\n){2}"),
    "svmlight": re.compile(rb"(#.*\n)*[-+\d.,]+( qid:\d+)?( \d+:[\d.]+){3}( \d+:|[ \r]*\n)"),
}
_SIGNATURE_BYTES = 1024


class _LabelledMatrix(NamedTuple):
    counts: Any  # A `csr_array` with one row per document.
    terms: Iterable[str]
    docnos: Iterable[str]
    labels: list[str]
    first_line: int


def detect_matrix_format(path: Path, options: ReaderOptions) -> str | None:
    """Return the format of `path` if it is a matrix of counts."""
    if path.is_dir():
        return None
    if options.format:
        return options.format if options.format in _PARSERS else None
    if path.suffix.lower() == ".npz":
        return "npz"
    reader = find_reader_by_suffix(path.name)
    if reader and reader.name != "text":
        return reader.name if reader.name in _PARSERS else None
    if _DOCWORD_NAME.match(path.name):
        return "docword"
    head = b""
    # A pipe can be read only once. An unreadable file is reported by the pass that reads it.
    if path.is_file():
        with suppress(OSError), path.open("rb") as file:
            head = file.read(_SIGNATURE_BYTES)
    return next((format for format, signature in _SIGNATURES.items() if signature.match(head)), None)


def _check_counts(counts: Any, path: Path, first_line: int | None) -> None:
    """Raise `InputError` unless every entry of the CSR matrix `counts` is an integer in [0, 2**31)."""
    data = counts.data.astype(np.float64, copy=False)
    invalid_offsets = np.flatnonzero(~((data >= 0) & (data < 2**31) & (data == np.floor(data))))
    if len(invalid_offsets):
        row = np.searchsorted(counts.indptr, invalid_offsets[0], side="right") - 1
        location = f"{path}:{first_line + row}" if first_line else f"{path}, document {row + 1}"
        raise InputError(
            f"{location}: {data[invalid_offsets[0]]:g} is not a count. "
            "Pass raw counts, or pass weighted vectors to the estimators."
        )


def _align_svmlight_columns(counts: Any, term_file: LabelFile | None) -> tuple[Any, int]:
    """Return `counts` with one column per term, and the feature number of its first column."""
    first_feature = int(counts.shape[1] > 1 and not (counts.indices == 0).any())
    # The format declares no shape, so the last terms of the vocabulary may be absent.
    column_count = max(counts.shape[1] - first_feature, term_file.name_count if term_file else 0)
    arrays = counts.data, counts.indices - first_feature, counts.indptr
    return csr_array(arrays, shape=(counts.shape[0], column_count)), first_feature


def _load_matrix(path: Path, format: str) -> _LabelledMatrix:
    """Parse the matrix at `path` and the label files beside it."""
    counts, first_line, labels = _PARSERS[format](path)
    term_file, docno_file, class_file = (
        find_label_file(path, patterns if format in ("cluto", "npz") else patterns + aliases)
        for patterns, aliases in (
            (matrix_labels.TERM_FILE_PATTERNS, matrix_labels.TERM_FILE_ALIASES),
            (matrix_labels.DOCNO_FILE_PATTERNS, matrix_labels.DOCNO_FILE_ALIASES),
            (matrix_labels.CLASS_FILE_PATTERNS, matrix_labels.CLASS_FILE_ALIASES),
        )
    )
    first_term_number = 1
    if format == "svmlight":
        counts, first_term_number = _align_svmlight_columns(counts, term_file)
    elif format == "mtx" and term_file and term_file.name_count == counts.shape[0] != counts.shape[1]:
        counts = counts.T  # A term-document matrix.
    counts = csr_array(counts)
    _check_counts(counts, path, first_line)

    row_count, column_count = counts.shape
    term_numbers = range(first_term_number, first_term_number + column_count)
    if class_file:
        labels = class_file.remove_row_indices().get_names(row_count, path, allow_empty=True)
    return _LabelledMatrix(
        counts,
        terms=term_file.get_names(column_count, path) if term_file else map(str, term_numbers),
        docnos=docno_file.get_names(row_count, path) if docno_file else map(str, range(1, row_count + 1)),
        labels=labels or [""] * row_count,
        first_line=first_line or 1,
    )


class ScannedMatrix:
    """A `ScannedInput` of one batch, whose documents are the matrix rows and have no text.

    Terms that are not in `vocabulary` are added in column order if `add_new_terms`, and otherwise dropped.
    """

    def __init__(self, path: Path, format: str, vocabulary: StringTable, add_new_terms: bool) -> None:
        matrix, term_names, docnos, labels, first_line = _load_matrix(path, format)
        row_count = matrix.shape[0]
        terms = StringArray.from_lines(encode_lines(term_names))
        previous_term_count = len(vocabulary)
        columns = (vocabulary.add_strings(terms) if add_new_terms else vocabulary.find_ids(terms))[
            matrix.indices
        ]
        arrays = np.where(columns < 0, 0, matrix.data).astype(np.int32), np.maximum(columns, 0), matrix.indptr
        self._matrix = csr_array(arrays, shape=(row_count, max(len(vocabulary), 1)))
        self._matrix.sum_duplicates()
        self._matrix.eliminate_zeros()
        new_terms = vocabulary.get_strings(previous_term_count).to_lines()
        self.lexicon = Lexicon(terms=new_terms, words=new_terms, term_count=len(vocabulary), term_maps=[])
        indptr = self._matrix.indptr
        indices = self._matrix.indices.astype(np.int32)
        counts = self._matrix.data
        rows = map(slice, indptr[:-1], indptr[1:], strict=True)
        self.summaries = [
            BatchSummary(
                key=(0, 0),
                report=ReadReport([(str(path), row_count)]),
                docnos=encode_lines(docnos),
                titles=b"\n" * row_count,
                labels=encode_lines(labels),
                lines=first_line + np.arange(row_count),
                digests=np.array(
                    [xxh3_64_intdigest(indices[row].tobytes() + counts[row].tobytes()) for row in rows],
                    np.uint64,
                ),
                is_valid=np.ones(row_count, bool),
            )
        ]

    def read_counts(self, key: BatchKey, documents: NDArray[np.int64]) -> TermCounts:
        rows = self._matrix[documents]
        return TermCounts(rows.indptr.astype(np.int64), rows.indices.astype(np.int32), rows.data)

    def read_text(self, key: BatchKey, documents: NDArray[np.int64]) -> TextFrames:
        return compress_text(
            bytearray(1), np.zeros(len(documents), np.int64), np.zeros(len(documents), np.int64)
        )
