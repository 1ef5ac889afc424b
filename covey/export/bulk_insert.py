"""Inserting columns into SQLite with thousands of rows per statement.

That is twice as fast as `executemany`, which also releases and reacquires the GIL for every row, and so
stalls while another thread runs Python code.
"""

import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from sqlite_utils.db import quote_identifier

_CHUNK_ROW_COUNT = 1 << 15
_MAX_PARAMETER_COUNT = 1 << 14


def iter_chunks(start: int, stop: int) -> Iterator[tuple[int, int]]:
    """Yield the start and stop of consecutive ranges of rows, each small enough to hold as Python objects."""
    for chunk_start in range(start, stop, _CHUNK_ROW_COUNT):
        yield chunk_start, min(chunk_start + _CHUNK_ROW_COUNT, stop)


def _is_null_column(values: Sequence[Any]) -> bool:
    return values[0] is None and values.count(None) == len(values)


def insert_columns(
    connection: sqlite3.Connection,
    table: str,
    columns: Mapping[str, Sequence[Any]],
    constants: Mapping[str, str] | None = None,
) -> None:
    """Insert a row for each index of `columns`, which are nonempty and equally long, and not all null.

    `constants` has the text columns whose value is the same in every row. After an error, the caller must
    roll back its transaction: "or fail" saves SQLite a journal for each statement.
    """
    literals = {
        name: connection.execute("select quote(?)", [value]).fetchone()[0]
        for name, value in (constants or {}).items()
    }
    literals |= {name: "null" for name, values in columns.items() if _is_null_column(values)}
    bound_columns = {name: values for name, values in columns.items() if name not in literals}
    width = len(bound_columns)
    names = ", ".join(map(quote_identifier, [*bound_columns, *literals]))
    row_sql = f"({','.join(['?'] * width + [*literals.values()])})"
    max_parameter_count = min(_MAX_PARAMETER_COUNT, connection.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER))
    # A power of two divides a chunk evenly, so one prepared statement serves all of it.
    rows_per_statement = 1 << (max(max_parameter_count // width, 1).bit_length() - 1)
    row_count = len(next(iter(bound_columns.values())))
    for start in range(0, row_count, rows_per_statement):
        stop = min(start + rows_per_statement, row_count)
        parameters: list[Any] = [None] * ((stop - start) * width)
        for index, values in enumerate(bound_columns.values()):
            parameters[index::width] = values[start:stop]
        values_sql = ",".join([row_sql] * (stop - start))
        connection.execute(f"insert or fail into {table} ({names}) values {values_sql}", parameters)
