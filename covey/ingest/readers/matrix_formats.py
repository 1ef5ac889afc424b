"""Parsers of the file formats of term-count matrices: CLUTO, npz, Matrix Market, UCI docword and svmlight."""

import io
import re
import zipfile
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.io import mminfo, mmread
lazy from scipy.sparse import coo_array, csr_array, load_npz
lazy from sklearn.datasets import load_svmlight_file

from covey.errors import InputError
from covey.formats.compression import decompress_stream
from covey.formats.encodings import decode_stream, read_text
from covey.formats.streams import DecompressionLimit, MalformedInputError, open_stream

MAX_DIMENSION = 50_000_000  # Rows, or columns.
MATRIX_MARKET_BANNER = b"%%MatrixMarket"
# A text file may declare this many rows or columns, plus one per byte. Each costs memory even if empty.
_DIMENSION_ALLOWANCE = 1 << 22
_MAX_HEADER_BYTES = 4096
_DOCWORD_HEADER = re.compile(rb"\s*(\d{1,18})\s+(\d{1,18})\s+(\d{1,18})[ \t]*\n")
_MULTILABEL_LINE = re.compile(rb"(?m)^[ \t]*(?:[^\s#:,]+,|\d+:)")


class ParsedMatrix(NamedTuple):
    """A matrix as its file stores it.

    Attributes
    ----------
    counts : SciPy sparse array
    first_line : int or None
        The line number of the first row, if the rows are consecutive lines.
    labels : list of str or None
        The class of each row, if the format has classes.
    """

    counts: Any
    first_line: int | None = None
    labels: list[str] | None = None


def _check_shape(shape: Any, location: str) -> None:
    if len(shape) != 2 or not 0 < min(shape) <= max(shape) <= MAX_DIMENSION:
        raise InputError(
            f"{location}: the matrix has shape {shape}. Pass 1 to {MAX_DIMENSION:,} rows and columns."
        )


def read_cluto(path: Path) -> ParsedMatrix:
    """Read a matrix in the sparse or the dense format of CLUTO."""
    text = read_text(path)
    header, *rows = text.lstrip().split("\n")
    first_line = text.count("\n", 0, len(text) - len(text.lstrip())) + 2
    if len(header.split()) not in (2, 3) or not all(map(str.isdecimal, header.split())):
        raise InputError(
            f"{path}:{first_line - 1}: this is not a CLUTO header. Write it as 'rows columns nonzeros'."
        )
    row_count, column_count, *nonzeros = map(int, header.split())
    _check_shape((row_count, column_count), f"{path}:{first_line - 1}")
    # An empty line is an empty row, so empty lines are ignored only beyond the header's row count.
    nonempty_rows = [(line, row) for line, row in enumerate(rows, first_line) if row.strip()]
    numbered_rows = (
        nonempty_rows if len(nonempty_rows) == row_count else list(enumerate(rows[:row_count], first_line))
    )
    if len(numbered_rows) < row_count or (nonempty_rows and nonempty_rows[-1][0] > numbered_rows[-1][0]):
        raise InputError(
            f"{path}:{first_line - 1}: the header says {row_count} rows, but {len(nonempty_rows)} follow. "
            "Repair the file."
        )
    columns, values = [], []
    for line, row in numbered_rows:
        try:
            numbers = np.array(row.split(), np.float64)
        except ValueError as error:
            raise InputError(f"{path}:{line}: {error}. Write only numbers.") from None
        columns.append(numbers[::2] - 1 if nonzeros else np.flatnonzero(numbers))
        values.append(numbers[1::2] if nonzeros else numbers[numbers != 0])
        is_valid_column = (
            (columns[-1] >= 0) & (columns[-1] < column_count) & (columns[-1] == np.floor(columns[-1]))
        )
        if not is_valid_column.all() or (len(numbers) % 2 if nonzeros else len(numbers) != column_count):
            expected_form = "pairs of a column from 1 to {} and a count" if nonzeros else "{} counts"
            raise InputError(
                f"{path}:{line}: this row is malformed. Write {expected_form.format(column_count)}."
            )
    indptr = np.cumsum([0, *map(len, values)])
    if nonzeros and indptr[-1] != nonzeros[0]:
        raise InputError(
            f"{path}:{first_line - 1}: the header says {nonzeros[0]} counts, but {indptr[-1]} follow. Repair the file."
        )
    arrays = np.concatenate(values), np.concatenate(columns).astype(np.int64), indptr
    return ParsedMatrix(csr_array(arrays, shape=(row_count, column_count)), first_line)


def read_npz(path: Path) -> ParsedMatrix:
    try:
        with zipfile.ZipFile(path) as archive:
            DecompressionLimit(str(path), path.stat().st_size).add_bytes(
                sum(member.file_size for member in archive.infolist())
            )
        matrix = load_npz(path)
        _check_shape(matrix.shape, str(path))
        if hasattr(matrix, "check_format"):
            matrix.check_format(full_check=True)
        return ParsedMatrix(matrix)
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, ValueError, KeyError, EOFError, MemoryError) as error:
        raise InputError(
            f"{path}: not a sparse matrix ({error}). Save it with scipy.sparse.save_npz. "
            "Embeddings go into a collection with 'covey embed COLL --from FILE'."
        ) from None


def _read_bytes(path: Path, prefix: bytes = b"") -> bytes:
    """Return `prefix` and the decompressed content of a text file, with a line feed after every line."""
    if str(path) != "-" and not path.exists():
        raise InputError(f"{path}: no such file. Check the path.")
    buffer = io.BytesIO()  # Unlike `bytes.join`, it frees each chunk, which halves the page faults.
    buffer.write(prefix)
    try:
        buffer.writelines(decode_stream(decompress_stream(open_stream(path)), None)[0])
    except MalformedInputError as error:
        raise InputError(f"{error.location}: {error.problem}. Repair the file.") from None
    buffer.write(b"\n")
    data = buffer.getvalue()
    # SciPy's parser crashes the process at a NUL byte.
    if (offset := data.find(b"\0")) >= 0:
        line_number = data.count(b"\n", len(prefix), offset) + 1
        raise InputError(f"{path}:{line_number}: this line has a NUL byte. Write only numbers.")
    return data


def _check_declared_shape(shape: tuple[int, int], byte_count: int, path: Path) -> None:
    _check_shape(shape, str(path))
    if max(shape) > _DIMENSION_ALLOWANCE + byte_count:
        raise InputError(
            f"{path}: the matrix has shape {shape}, but only {byte_count:,} bytes. "
            "Remove its empty rows and columns."
        )


def _parse_matrix_market(
    buffer: io.BytesIO, path: Path, format_name: str, line_offset: int = 0
) -> ParsedMatrix:
    """Parse Matrix Market data. `line_offset` converts its line numbers to those of `path`.

    The header is overwritten in `buffer`, because a copy of the data takes a third of the time of parsing it.
    """
    byte_count = len(buffer.getvalue())
    try:
        row_count, column_count, entry_count, _, field, _ = mminfo(io.BytesIO(buffer.getvalue()))
        _check_declared_shape((row_count, column_count), byte_count, path)
        # SciPy allocates every declared entry before it parses any.
        if entry_count > byte_count:
            raise ValueError(f"the header declares {entry_count:,} entries, but fewer follow")
        if field == "complex":
            raise ValueError("the entries are complex numbers")
        # SciPy's integer parser silently reads both 1.5 and 1e3 as 1, so every entry is parsed as a real.
        if field_name := re.search(
            rb"(?i)(unsigned-)?integer", buffer.getvalue()[:_MAX_HEADER_BYTES].partition(b"\n")[0]
        ):
            buffer.seek(field_name.start())
            buffer.write(b"real".ljust(len(field_name[0])))
        return ParsedMatrix(coo_array(mmread(io.BytesIO(buffer.getvalue()), spmatrix=False)))
    except InputError:
        raise
    except (ValueError, OverflowError, RuntimeError) as error:
        line = re.match(r"Line (\d+): ", str(error))
        location = f"{path}:{int(line[1]) + line_offset}" if line else path
        problem = str(error)[line.end() if line else 0 :].rstrip(".")
        raise InputError(f"{location}: invalid {format_name} data ({problem}). Correct the file.") from None


def read_matrix_market(path: Path) -> ParsedMatrix:
    return _parse_matrix_market(io.BytesIO(_read_bytes(path).lstrip()), path, "Matrix Market")


def read_docword(path: Path) -> ParsedMatrix:
    """Read a UCI bag-of-words file, whose entries have the syntax of Matrix Market coordinates."""
    banner = MATRIX_MARKET_BANNER + b" matrix coordinate real general\n"
    buffer = io.BytesIO(_read_bytes(path, prefix=banner))
    header = _DOCWORD_HEADER.match(buffer.getvalue()[:_MAX_HEADER_BYTES], len(banner))
    if not header:
        raise InputError(
            f"{path}:1: this is not a docword header. "
            "Write the numbers of documents, terms and entries on three lines."
        )
    buffer.seek(len(banner))
    buffer.write(b" ".join(header.groups()).ljust(len(header[0]) - 1))  # The three sizes, on one line.
    return _parse_matrix_market(buffer, path, "docword", line_offset=header[0].count(b"\n") - 2)


def _parse_svmlight(data: bytes, is_multilabel: bool) -> tuple[Any, Any]:
    return load_svmlight_file(io.BytesIO(data), zero_based=True, multilabel=is_multilabel)


def _find_invalid_svmlight_line(data: bytes) -> int:
    """Return the number of the first line that scikit-learn rejects, by bisection."""
    lines = data.split(b"\n")
    start, stop = 0, len(lines)
    while stop - start > 1:
        middle = (start + stop) // 2
        try:
            _parse_svmlight(b"\n".join(lines[start:middle]), is_multilabel=True)
            start = middle
        except ValueError, OverflowError, IndexError:
            stop = middle
    return start + 1


def read_svmlight(path: Path) -> ParsedMatrix:
    """Read an svmlight (LIBSVM) file. Each feature number is a column index, so column 0 may be unused."""
    data = _read_bytes(path)
    is_multilabel = bool(_MULTILABEL_LINE.search(data))
    try:
        counts, targets = _parse_svmlight(data, is_multilabel)
    except (ValueError, OverflowError, IndexError) as error:
        raise InputError(
            f"{path}:{_find_invalid_svmlight_line(data)}: invalid svmlight data ({str(error)[:100].rstrip('.')}). "
            "Write a numeric label, then feature:count pairs in ascending order."
        ) from None
    _check_declared_shape(counts.shape, len(data), path)
    labels = (
        [",".join(f"{target:.15g}" for target in row) for row in targets]
        if is_multilabel
        else [f"{target:.15g}" for target in targets.tolist()]
    )
    return ParsedMatrix(counts, labels=labels)
