"""Cluster memberships as CSV, with text cells escaped against spreadsheet formula injection."""

import csv
import re
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

MEMBERSHIP_COLUMNS = ("docno", "cluster", "cosine")
_FORMULA_PREFIX = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r\n]")


def escape_cell[T](cell: T) -> T | str:
    """Return `cell`, prefixed with an apostrophe if it is text that a spreadsheet would evaluate."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA_PREFIX.match(cell) else cell


def write_memberships(
    file: TextIO,
    rows: Iterable[Sequence[Any]],
    extra_columns: Sequence[str] = (),
    *,
    cosine_format: str = ".6f",
    line_terminator: str = "\r\n",
) -> None:
    """Write a header and `rows` to `file` as CSV, escaping every text cell.

    Parameters
    ----------
    file : text file
        The destination, opened with ``newline=""`` if it is a file on disk.
    rows : iterable of sequence
        Each row is a docno, a cluster, a cosine and one value for each of `extra_columns`.
    extra_columns : sequence of str, default=()
        The names of the columns after `MEMBERSHIP_COLUMNS`.
    cosine_format : str, default=".6f"
        The format specification of the cosine. The empty string gives its shortest representation.
    line_terminator : str, default=CRLF
        The string that ends each row.
    """
    writer = csv.writer(file, lineterminator=line_terminator)
    writer.writerow([*MEMBERSHIP_COLUMNS, *map(escape_cell, extra_columns)])
    if extra_columns:
        writer.writerows(
            (escape_cell(docno), cluster, format(cosine, cosine_format), *map(escape_cell, extra_cells))
            for docno, cluster, cosine, *extra_cells in rows
        )
    else:  # Star-unpacking would allocate a list for each row.
        writer.writerows(
            (escape_cell(docno), cluster, format(cosine, cosine_format)) for docno, cluster, cosine in rows
        )
