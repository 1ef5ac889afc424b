"""Runs as a SQLite database. An export is one transaction, so a kill or a full disk changes nothing."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from itertools import chain, count, islice
from pathlib import Path
from typing import Any

from sqlite_utils import Database

from covey.errors import CoveyError, InputError
from covey.export import schema
from covey.export.bulk_insert import insert_columns, iter_chunks
from covey.export.metadata_table import update_metadata_table
from covey.export.refresh import refresh_documents, store_checksums
from covey.export.request import ExportRequest
from covey.export.run_rows import Rows, build_run_rows, iter_membership_columns
from covey.index.collection import Collection
from covey.index.line_tables import LineTable
from covey.runtime.atomic_files import write_atomically
from covey.runtime.background import run_in_background
from covey.runtime.console import show_progress

_TEXT_BATCH_SIZE = 20_000
_LOCK_TIMEOUT_SECONDS = 600
_FTS_HASH_BYTES = 4 << 20
_CACHE_KIB = 128 << 10
_SORT_CACHE_KIB = 4 << 10


def _insert_rows(database: Database, table: str, rows: Rows, *extra_columns: str) -> None:
    # Several times as fast as sqlite-utils' insert_all, which inspects every value.
    columns = [*schema.TABLES[table].columns, *extra_columns]
    placeholders = ", ".join("?" * len(columns))
    database.conn.executemany(f"insert into {table} ({', '.join(columns)}) values ({placeholders})", rows)


def _iter_document_columns(collection: Collection, first_position: int) -> Iterator[dict[str, Sequence[Any]]]:
    """Yield chunks of the columns of `documents`, without text, from `first_position` on."""
    docnos, titles = LineTable(collection, "docnos"), LineTable(collection, "titles")
    labels = collection.labels
    for start, stop in iter_chunks(first_position, len(collection)):
        yield {
            "id": range(start, stop),
            "docno": docnos.get_range(start, stop),
            "title": titles.get_range(start, stop),
            "label": [label or None for label in labels[start:stop]] if labels else [None] * (stop - start),
            "length": collection.lengths[start:stop].tolist(),
        }


def _check_documents_match(database: Database, collection: Collection, output: Path) -> None:
    """Raise `InputError` unless the database's documents are a prefix of the collection's."""
    stored_rows = database.execute("select id, docno, length from documents order by id")
    expected_rows = chain.from_iterable(
        zip(chunk["id"], chunk["docno"], chunk["length"], strict=True)
        for chunk in _iter_document_columns(collection, 0)
    )
    if any(row != next(expected_rows, None) for row in stored_rows):
        raise InputError(
            f"{output}: its documents are not those of {collection.path}. Export to another file."
        )


def _create_text_index(database: Database, collection: Collection, stored_count: int) -> None:
    """Create an empty FTS5 index, and fill the text column of the first `stored_count` documents."""
    documents = database.table("documents")
    if "text" not in documents.columns_dict:
        documents.add_column("text", str)
    database.execute(schema.CREATE_TEXT_INDEX)
    # FTS5 flushes a segment whenever its in-memory hash table fills, so a larger one means fewer merges.
    database.execute(
        "insert into documents_fts (documents_fts, rank) values ('hashsize', ?)", [_FTS_HASH_BYTES]
    )
    database.execute("insert into documents_fts (documents_fts, rank) values ('automerge', 16)")
    texts = zip(collection.texts(range(stored_count)), count())
    database.conn.executemany("update documents set text = ? where id = ?", texts)


def _append_documents(database: Database, collection: Collection, include_text: bool) -> None:
    """Insert the documents that the database lacks, with text if `include_text` or it already has text."""
    stored_count = database.table("documents").count
    chunks = _iter_document_columns(collection, stored_count)
    if database.table("documents_fts").exists():
        indexed_count = stored_count
    elif include_text:
        _create_text_index(database, collection, stored_count)
        indexed_count = 0
    else:
        for chunk in chunks:
            insert_columns(database.conn, "documents", chunk)
        return
    document_count = len(collection)
    with show_progress("Adding text", document_count - indexed_count) as advance:
        # Texts are streamed one at a time, since a chunk of long ones may not fit in memory.
        rows = chain.from_iterable(
            zip(*chunk.values(), collection.texts(chunk["id"]), strict=True) for chunk in chunks
        )
        for start in range(indexed_count, document_count, _TEXT_BATCH_SIZE):
            stop = min(start + _TEXT_BATCH_SIZE, document_count)
            new_row_count = max(stop - max(start, stored_count), 0)
            _insert_rows(database, "documents", islice(rows, new_row_count), "text")
            database.execute(schema.INDEX_TEXT_RANGE, [start, stop])
            advance(stop - start)


def _write_document_tables(database: Database, request: ExportRequest) -> None:
    """Fill and index the tables that have a row for each document."""
    collection = request.collection
    _append_documents(database, collection, request.text)
    store_checksums(database, collection)
    update_metadata_table(database, collection, request.output)
    for run in request.runs:
        database.table("memberships").delete_where("run = ?", [run.name])
        for chunk in iter_membership_columns(run):
            insert_columns(database.conn, "memberships", chunk, {"run": run.name})
    # SQLite sorts on auxiliary threads only what exceeds its cache.
    database.execute(f"pragma threads = {request.context.pool.thread_count - 1}")
    database.execute(f"pragma cache_size = -{_SORT_CACHE_KIB}")
    for table in ("documents", "memberships"):
        schema.create_table_indexes(database, table)
    database.execute(f"pragma cache_size = -{_CACHE_KIB}")


def _write_tables(database: Database, request: ExportRequest) -> None:
    """Write all rows of `request`. A second thread describes the clusters while SQLite runs without the GIL."""

    def describe_runs() -> list[dict[str, Rows]]:
        return [build_run_rows(request.collection, run, request.context) for run in request.runs]

    with run_in_background(describe_runs, request.context) as get_run_rows:
        _write_document_tables(database, request)
        for run, rows_by_table in zip(request.runs, get_run_rows(), strict=True):
            for table, rows in rows_by_table.items():
                database.table(table).delete_where("name = ?" if table == "runs" else "run = ?", [run.name])
                _insert_rows(database, table, rows)
    schema.create_indexes(database)


def _update_database(path: Path, request: ExportRequest) -> None:
    """Apply `request` in one transaction to `path`, which is the output or its temporary file."""
    collection = request.collection
    output = request.output
    with closing(sqlite3.connect(path, timeout=_LOCK_TIMEOUT_SECONDS, isolation_level=None)) as connection:
        database = Database(connection, execute_plugins=False)
        database.execute("pragma page_size = 16384")  # Has no effect on an existing database.
        database.execute(f"pragma cache_size = -{_CACHE_KIB}")
        database.execute("begin immediate")
        if conflicts := schema.find_conflicting_tables(database):
            raise InputError(
                f"{output}: its table {conflicts[0]} is not one of covey's. Export to another file."
            )
        schema.create_tables(database)
        _check_documents_match(database, collection, output)
        refresh_documents(database, collection, {run.name for run in request.runs}, output, request.force)
        _write_tables(database, request)
        database.execute("commit")


def _create_database(request: ExportRequest) -> bool:
    """Create the output, and return False if a concurrent export created it first."""
    for suffix in ("-journal", "-wal", "-shm"):
        # SQLite would replay a deleted database's journal into the new one.
        Path(f"{request.output.resolve()}{suffix}").unlink(missing_ok=True)
    with suppress(FileExistsError):
        with write_atomically(request.output, overwrite=False) as temp_path:
            _update_database(temp_path, request)
        return True
    return False


def write_database(request: ExportRequest) -> list[Path]:
    """Create the database, or replace these runs' rows in it and append the documents that it lacks."""
    try:
        if request.output.exists() or not _create_database(request):
            _update_database(request.output, request)
    except sqlite3.DatabaseError as error:
        is_disk_full = error.sqlite_errorname.startswith(("SQLITE_FULL", "SQLITE_IOERR"))
        hint = "Free some disk space" if is_disk_full else "Export to another file"
        raise CoveyError(f"{request.output}: {error}. Nothing was changed. {hint}.") from None
    return [request.output]
