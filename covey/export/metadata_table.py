"""The table of a database that holds the documents' metadata, with a column for each field.

As in `covey.export.refresh`, a checksum of each column tells a new ingest from the user's edits.
"""

from itertools import count
from pathlib import Path
from typing import Any

import orjson
from sqlite_utils import Database
from sqlite_utils.db import quote_identifier
from xxhash import xxh3_64_hexdigest

from covey.errors import InputError
from covey.export import schema
from covey.export.bulk_insert import insert_columns, iter_chunks
from covey.export.columns import Column, build_metadata_columns, flatten_value
from covey.export.schema import METADATA_TABLE
from covey.index.collection import Collection

_CHECKSUM_PREFIX = "metadata:"
_MAX_FIELD_COUNT = 1990  # SQLite allows 2,000 columns, and document_clusters has some of its own.


def _read_values(column: Column) -> list[Any]:
    if column.value_type == "list":  # As JSON, for json_each and Datasette's array facets.
        return [orjson.dumps(value).decode() if value else None for value in column.read()]
    values = list(column.read())
    if column.value_type == "date":
        iso_dates = {value: flatten_value(value) for value in set(values)}
        return list(map(iso_dates.__getitem__, values))
    return values


def _compute_checksum(values: list[Any]) -> str:
    return xxh3_64_hexdigest(orjson.dumps(values))


def update_metadata_table(database: Database, collection: Collection, output: Path) -> None:
    """Add the missing rows and columns, update the columns that an ingest changed, and update the views."""
    columns = build_metadata_columns(collection)
    if len(columns) > _MAX_FIELD_COUNT:
        raise InputError(
            f"{output}: {len(columns):,} metadata fields exceed the limit of {_MAX_FIELD_COUNT:,} for SQLite. "
            "Export to .parquet or .jsonl instead."
        )
    checksums = schema.read_checksums(database, _CHECKSUM_PREFIX)
    if not columns and not checksums:
        return schema.update_views(database, [])
    table = database.table(METADATA_TABLE)
    if table.exists() and "document" not in checksums:
        raise InputError(
            f"{output}: its table {METADATA_TABLE} is not one of covey's. Export to another file."
        )
    table.create(
        {"document": int}, pk="document", foreign_keys=[("document", "documents", "id")], ignore=True
    )

    sql_types = {column.name: "NUMERIC" if column.value_type == "number" else "TEXT" for column in columns}
    schema.update_views(database, [])  # A column that a view uses cannot be dropped.
    for stored in table.columns[1:]:
        if stored.name in checksums and stored.type != sql_types.get(stored.name):
            database.execute(f"alter table {METADATA_TABLE} drop column {quote_identifier(stored.name)}")
    stored_names = {name.casefold(): name for name in table.columns_dict}
    (stored_count,) = database.execute(
        f"select coalesce(max(document) + 1, 0) from {METADATA_TABLE}"
    ).fetchone()
    new_checksums = {"document": ""}  # Records that the table is covey's.
    values_by_name = {}
    for column in columns:
        identifier = quote_identifier(column.name)
        stored_name = stored_names.get(column.name.casefold())
        if stored_name is None:
            database.execute(f"alter table {METADATA_TABLE} add column {identifier} {sql_types[column.name]}")
        elif stored_name not in checksums:
            raise InputError(
                f"{output}: your column {METADATA_TABLE}.{stored_name} has the name of a metadata field. "
                "Rename it, or export to another file."
            )
        values = _read_values(column)
        if stored_name is None or checksums[stored_name] != _compute_checksum(values[:stored_count]):
            database.conn.executemany(
                f"update {METADATA_TABLE} set {identifier} = ? where document = ?",
                zip(values[:stored_count], count()),
            )
        new_checksums[column.name] = _compute_checksum(values)
        values_by_name[column.name] = values
    for start, stop in iter_chunks(stored_count, len(collection)):
        chunk = {name: values[start:stop] for name, values in values_by_name.items()}
        insert_columns(database.conn, METADATA_TABLE, {"document": range(start, stop), **chunk})
    schema.delete_checksums(database, _CHECKSUM_PREFIX)
    schema.write_checksums(database, _CHECKSUM_PREFIX, new_checksums)
    schema.update_views(database, list(sql_types))
