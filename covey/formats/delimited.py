"""Splitting of delimited text (CSV and TSV) into rows and cells, and detection of the delimiter.

The standard `csv` module holds the GIL, and cannot tell a quoted TSV cell from a literal quote.
"""

from collections import Counter
from collections.abc import Iterator
from os import PathLike

import numpy as np
from numpy.typing import NDArray

from covey.errors import InputError
from covey.runtime.jit import kernel_no_alloc
lazy from covey.formats.encodings import read_text

HEAD_BYTES = 1 << 16  # The prefix of a file from which its format and layout are detected.
SAMPLE_ROW_COUNT = 50
DELIMITERS = b"\t;,|"
TAB, COMMA = b"\t,"
QUOTE_ERROR = "a quoted cell is not closed where it should be"

_QUOTE, _LINE_FEED, _SPACE, _DIGIT_ZERO, _DIGIT_NINE = b'"\n 09'
# Markers in the output of `tokenize_rows`. These bytes never occur in UTF-8.
QUOTE_ERROR_MARKER = 0xFD
_CELL_END_MARKER = 0xFE
_ROW_END_MARKER = 0xFF

type Row = tuple[int, list[bytes]]  # The number of the row's first line, and its cells.


@kernel_no_alloc
def _is_quote_across_rows(
    source: NDArray[np.uint8], row_start: int, quote_start: int, quote_stop: int, column_count: int
) -> bool:
    """Return whether `source[quote_start:quote_stop]` covers rows of raw TSV, rather than one quoted cell.

    It does if its first line and most of the others have `column_count` cells, with first cells that
    resemble each other: not empty, and with a digit in one if that of the first line has a digit.
    """
    offset = row_start
    line_count = row_count = 0
    needs_digit = has_matching_row = False
    while offset < quote_stop:
        line_start = offset
        cell_count = 1
        has_digit = False
        while offset < quote_start or source[offset] != _LINE_FEED:
            cell_count += source[offset] == TAB
            has_digit |= cell_count == 1 and _DIGIT_ZERO <= source[offset] <= _DIGIT_NINE
            offset += 1
        if line_start == row_start:
            if cell_count != column_count:
                return False
            needs_digit = has_digit and quote_start > row_start
        elif offset > line_start:
            line_count += 1
            if cell_count == column_count and (source[line_start] != TAB or source[row_start] == TAB):
                row_count += 1
                has_matching_row |= has_digit or not needs_digit
        offset += 1
    return has_matching_row and 2 * row_count > line_count


@kernel_no_alloc
def _tokenize_rows(
    source: NDArray[np.uint8],
    delimiter: int,
    is_final: bool,
    column_count: int,
    prefer_single_line: bool,
    output: NDArray[np.uint8],
) -> tuple[int, int]:
    """Write the complete rows of `source`, which ends with a line feed, to `output`.

    Return the number of bytes consumed and the number written.
    """
    read_offset = write_offset = consumed_size = output_size = 0
    source_size = len(source)
    while read_offset < source_size:
        quote_start = read_offset
        while delimiter != TAB and source[quote_start] == _SPACE:
            quote_start += 1
        if source[quote_start] == _QUOTE:
            # Copy the cell speculatively. The main offsets advance only if its quoting is valid.
            quoted_read_offset = quote_start + 1
            quoted_write_offset = write_offset
            has_line_feed = is_literal = False
            while quoted_read_offset < source_size:
                byte = source[np.uint64(quoted_read_offset)]
                if byte == _QUOTE:
                    quoted_read_offset += 1
                    if source[quoted_read_offset] != _QUOTE:
                        break
                elif byte <= _LINE_FEED:
                    is_literal |= has_line_feed & (byte == TAB) & prefer_single_line
                    has_line_feed |= byte == _LINE_FEED
                output[np.uint64(quoted_write_offset)] = byte
                quoted_write_offset += 1
                quoted_read_offset += 1
            if quoted_read_offset == source_size and not is_final:
                break
            is_literal |= has_line_feed and column_count == 1 and delimiter == TAB
            if has_line_feed and column_count > 1 and delimiter == TAB and quoted_read_offset < source_size:
                is_literal |= _is_quote_across_rows(
                    source, consumed_size, quote_start, quoted_read_offset, column_count
                )
            while quoted_read_offset < source_size and source[quoted_read_offset] == _SPACE:
                quoted_read_offset += 1
            if (
                quoted_read_offset < source_size
                and (source[quoted_read_offset] == delimiter or source[quoted_read_offset] == _LINE_FEED)
                and not is_literal
            ):
                read_offset = quoted_read_offset
                write_offset = quoted_write_offset
            elif delimiter != TAB:
                output[write_offset] = QUOTE_ERROR_MARKER
                read_offset = quote_start + 1
                write_offset += 1
        byte = source[read_offset]
        while byte != delimiter and byte != _LINE_FEED:
            output[np.uint64(write_offset)] = byte
            read_offset += 1
            write_offset += 1
            byte = source[np.uint64(read_offset)]
        output[write_offset] = _CELL_END_MARKER if byte == delimiter else _ROW_END_MARKER
        read_offset += 1
        write_offset += 1
        if byte == _LINE_FEED:
            consumed_size = read_offset
            output_size = write_offset
    return consumed_size, output_size


def tokenize_rows(
    data: bytes,
    delimiter: int,
    *,
    is_final: bool = True,
    column_count: int = 0,
    prefer_single_line: bool = False,
) -> tuple[bytes, int]:
    """Remove the quoting from `data`, and replace its delimiters and row ends with marker bytes.

    In TSV, quotes that do not form a valid quoted cell are literal. With any other delimiter they
    leave a `QUOTE_ERROR_MARKER` in the cell.

    Parameters
    ----------
    data : bytes
        UTF-8 text that consists of complete lines.
    delimiter : int
        The byte that separates cells.
    is_final : bool, default=True
        Whether `data` ends the file. If not, a last row with an unclosed quote is left unconsumed.
    column_count : int, default=0
        If above 0, TSV quotes that enclose rows of this many cells are literal.
    prefer_single_line : bool, default=False
        Whether quotes that enclose a line feed and a later tab are literal.

    Returns
    -------
    tokenized : bytes
        The input for `iter_rows`.
    consumed_size : int
        The length of the prefix of `data` that was consumed, including any line feed added at its end.
    """
    source = np.frombuffer(data if data.endswith(b"\n") else data + b"\n", np.uint8)
    output = np.empty(len(source), np.uint8)
    consumed_size, output_size = _tokenize_rows(
        source, delimiter, is_final, column_count, prefer_single_line, output
    )
    return output[:output_size].tobytes(), consumed_size


def iter_rows(tokenized: bytes, first_line: int = 1) -> Iterator[Row]:
    """Yield the non-empty rows in the output of `tokenize_rows`."""
    cell_end = bytes([_CELL_END_MARKER])
    ignored_bytes = cell_end + b" \t"
    line_number = first_line
    for row in tokenized.split(bytes([_ROW_END_MARKER]))[:-1]:
        if row.strip(ignored_bytes):
            yield line_number, row.split(cell_end)
        line_number += 1 + (row.count(b"\n") if b"\n" in row else 0)


def split_regular_rows(
    tokenized: bytes, column_count: int, first_line: int = 1
) -> tuple[list[int], list[bytes]] | None:
    """Return each row's line number and all cells in row-major order, including those of blank rows.

    Return None unless every row in the output of `tokenize_rows` is `column_count` validly quoted cells.
    """
    codes = np.frombuffer(tokenized, np.uint8)
    offsets = np.flatnonzero(codes >= QUOTE_ERROR_MARKER)
    row_markers = bytes([_CELL_END_MARKER] * (column_count - 1) + [_ROW_END_MARKER])
    row_count = len(offsets) // column_count
    if not row_count or codes[offsets].tobytes() != row_markers * row_count:
        return None
    line_numbers = first_line + np.arange(row_count)
    if b"\n" in tokenized:
        row_ends = offsets[column_count - 1 : -1 : column_count]
        line_numbers[1:] += np.searchsorted(np.flatnonzero(codes == _LINE_FEED), row_ends)
    cell_end = bytes([_CELL_END_MARKER])
    return line_numbers.tolist(), tokenized.replace(bytes([_ROW_END_MARKER]), cell_end).split(cell_end)[:-1]


def has_quote_error(cells: list[bytes]) -> bool:
    return any(QUOTE_ERROR_MARKER in cell for cell in cells)


def decode_cells(cells: list[bytes]) -> list[str]:
    """Return `cells` as strings, without marker bytes or surrounding whitespace."""
    return [cell.decode(errors="ignore").strip() for cell in cells]


def find_modal_width(rows: list[Row]) -> tuple[int, int]:
    """Return the most frequent cell count among `rows`, and the number of rows that have it."""
    return Counter(len(cells) for _, cells in rows).most_common(1)[0] if rows else (0, 0)


def _score_rows(rows: list[Row]) -> tuple[bool, int]:
    """Return a sort key that is higher if `rows` form a consistent table of several columns."""
    column_count, row_count = find_modal_width(rows)
    return column_count > 1, row_count - sum(has_quote_error(cells) for _, cells in rows)


def sample_rows(head: bytes, delimiters: bytes = DELIMITERS) -> dict[int, list[Row]]:
    """Return the first rows of `head` under each of `delimiters`, the most consistent delimiter first."""
    samples = {
        delimiter: list(iter_rows(tokenize_rows(head, delimiter)[0]))[:SAMPLE_ROW_COUNT]
        for delimiter in delimiters
    }
    return dict(sorted(samples.items(), key=lambda sample: _score_rows(sample[1]), reverse=True))


def read_table(path: str | PathLike[str]) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and the trimmed cells of each non-empty row of a CSV or TSV file."""
    data = read_text(path).encode()
    head = data[:HEAD_BYTES]
    delimiter = next(iter(sample_rows(head)))
    column_count = head.lstrip(b"\n").partition(b"\n")[0].count(delimiter) + 1
    tokenized, _ = tokenize_rows(data, delimiter, column_count=column_count if column_count > 1 else 0)
    for line_number, cells in iter_rows(tokenized):
        if has_quote_error(cells):
            raise InputError(f"{path}:{line_number}: {QUOTE_ERROR}. Double each quote inside a quoted cell.")
        # Excel accepts a first line such as "sep=;" as a declaration of the delimiter.
        if line_number > 1 or not cells[0].startswith(b"sep="):
            yield line_number, decode_cells(cells)
