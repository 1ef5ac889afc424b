"""Updating a database's documents after `ingest --force` changed them, while keeping the user's edits.

A checksum of each exported column distinguishes the two: only a new ingest changes it.
"""

from collections.abc import Container, Iterable
from itertools import repeat
from pathlib import Path

import numpy as np
from sqlite_utils import Database
from xxhash import xxh3_64_hexdigest

from covey.errors import InputError, format_option
from covey.evaluate.metrics import compute_class_metrics, encode_classes
from covey.export import schema
from covey.index.collection import Collection
from covey.index.line_tables import LineTable

_DIGEST_BYTES = 8


def _read_column(collection: Collection, column: str, document_count: int) -> Iterable[str | None]:
    if column == "text":
        return collection.texts(range(document_count))
    if column == "title":
        return collection.titles[:document_count]
    return [label or None for label in (collection.labels or [""] * document_count)[:document_count]]


def _compute_checksums(collection: Collection, document_count: int) -> dict[str, str]:
    checksums = {
        "text": xxh3_64_hexdigest(collection.read_table("digests")[: _DIGEST_BYTES * document_count])
    }
    for column in ("title", "label"):
        checksums[column] = xxh3_64_hexdigest(
            LineTable(collection, f"{column}s").get_bytes(0, document_count)
        )
    return checksums


def store_checksums(database: Database, collection: Collection) -> None:
    schema.write_checksums(database, "", _compute_checksums(collection, len(collection)))


def _find_changed_columns(
    database: Database, collection: Collection, document_count: int, output: Path, force: bool
) -> list[str]:
    checksums = _compute_checksums(collection, document_count)
    if stored_checksums := schema.read_checksums(database, ""):
        return [column for column, checksum in checksums.items() if stored_checksums.get(column) != checksum]
    changed_columns = []
    for column in sorted(checksums.keys() & database.table("documents").columns_dict.keys()):
        values = (value for (value,) in database.execute(f"select {column} from documents order by id"))
        expected = _read_column(collection, column, document_count)
        if any(old != new for old, new in zip(values, expected, strict=True)):
            changed_columns.append(column)
    if changed_columns and not force:
        raise InputError(
            f"{output}: documents.{changed_columns[0]} differs from {collection.path}, and may hold your own edits. "
            f"Export to another file, or pass {format_option('force', True)} to overwrite that column."
        )
    return changed_columns


def _refresh_label_statistics(database: Database, collection: Collection, run_name: str) -> None:
    """Recompute a run's label counts and label measures from its rows in `memberships`."""
    database.execute("delete from cluster_labels where run = ?", [run_name])
    database.execute(
        """insert into cluster_labels (run, cluster, cluster_id, label, documents)
        select m.run, m.cluster, m.cluster_id, d.label, count(*)
        from memberships m join documents d on d.id = m.document
        where m.run = ? and m.cluster >= 0 and d.label is not null group by m.cluster, d.label""",
        [run_name],
    )
    database.conn.executemany(
        "delete from evaluations where run = ? and baseline is null and measure = ?",
        zip(repeat(run_name), compute_class_metrics([0], [0])),
    )
    classes = encode_classes(collection.labels)
    if classes is not None:
        rows = database.execute("select document, cluster from memberships where run = ?", [run_name])
        documents, clusters = np.array(rows.fetchall(), np.int64).reshape(-1, 2).T
        database.conn.executemany(
            "insert into evaluations (run, measure, value) values (?, ?, ?)",
            [(run_name, *item) for item in compute_class_metrics(clusters, classes[documents]).items()],
        )


def refresh_documents(
    database: Database, collection: Collection, exported_runs: Container[str], output: Path, force: bool
) -> None:
    """Update the columns of `documents` that changed in `collection`, and what other runs derive from them."""
    documents = database.table("documents")
    document_count = documents.count
    if not document_count:
        return
    changed_columns = _find_changed_columns(database, collection, document_count, output, force)
    other_runs = [name for (name,) in database.execute("select name from runs") if name not in exported_runs]
    if "text" in changed_columns and other_runs:
        raise InputError(
            f"{output}: its run {other_runs[0]} clustered text that has since changed in {collection.path}. "
            "Export to another file."
        )
    for column in set(changed_columns) & documents.columns_dict.keys():
        database.conn.executemany(
            f"update documents set {column} = ? where id = ?",
            zip(_read_column(collection, column, document_count), range(document_count), strict=True),
        )
    if {"title", "text"} & set(changed_columns) and database.table("documents_fts").exists():
        database.execute("insert into documents_fts (documents_fts) values ('rebuild')")
    if "label" in changed_columns:
        for run_name in other_runs:
            _refresh_label_statistics(database, collection, run_name)
