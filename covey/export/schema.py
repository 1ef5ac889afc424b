"""The tables, indexes and views of an exported database."""

from typing import NamedTuple

from sqlite_utils import Database
from sqlite_utils.db import quote_identifier
from xxhash import xxh3_64_hexdigest


class TableSchema(NamedTuple):
    columns: dict[str, type]
    primary_key: str | tuple[str, ...] | None
    foreign_keys: dict[str, tuple[str, str]]
    indexes: tuple[tuple[str, ...], ...] = ()


METADATA_TABLE = "document_metadata"
_CHECKSUM_TABLE = "_covey_checksums"  # Datasette hides a table whose name starts with an underscore.

_RUN = ("runs", "name")
_DOCUMENT = ("documents", "id")
_CLUSTER = ("clusters", "id")

# Datasette links only single-column foreign keys, and labels a link by the column called name or title.
# A table comes after those that it refers to.
TABLES = {
    "documents": TableSchema(
        {"id": int, "docno": str, "title": str, "label": str, "length": int}, "id", {}, (("docno",),)
    ),
    "runs": TableSchema(
        {
            "name": str,
            "method": str,
            "k": int,
            "tightness": float,
            "clustered": int,
            "empty": int,
            "not_covered": int,
            "weighting": str,
            "weighted_over": int,
            "seed": int,
            "settings": str,
            "statistics": str,
            "seconds": str,
            "version": str,
            "created": str,
            "level": int,
            "representation": str,
        },
        "name",
        {},
    ),
    "clusters": TableSchema(
        {
            "id": str,
            "run": str,
            "cluster": int,
            "name": str,
            "size": int,
            "tightness": float,
            "isim": float,
            "esim": float,
            "central_document": int,
            "words": str,
        },
        "id",
        {"run": _RUN, "central_document": _DOCUMENT},
        (("run", "cluster"), ("central_document",)),
    ),
    "cluster_terms": TableSchema(
        {
            "run": str,
            "cluster": int,
            "cluster_id": str,
            "rank": int,
            "word": str,
            "term": str,
            "score": float,
        },
        ("run", "cluster", "rank"),
        {"run": _RUN, "cluster_id": _CLUSTER},
        (("cluster_id",), ("word",)),
    ),
    # As a view, this would exceed Datasette's time limit on a large collection.
    "cluster_labels": TableSchema(
        {"run": str, "cluster": int, "cluster_id": str, "label": str, "documents": int},
        ("run", "cluster", "label"),
        {"run": _RUN, "cluster_id": _CLUSTER},
        (("cluster_id",),),
    ),
    "memberships": TableSchema(
        {"run": str, "document": int, "cluster": int, "cluster_id": str, "cosine": float, "leaf": int},
        ("run", "document"),
        {"run": _RUN, "document": _DOCUMENT, "cluster_id": _CLUSTER},
        (("run", "cluster"), ("cluster_id",), ("document",)),
    ),
    "merges": TableSchema(
        {
            "run": str,
            "node": int,
            "first_child": int,
            "second_child": int,
            "height": float,
            "similarity": float,
            "leaves": int,
        },
        ("run", "node"),
        {"run": _RUN},
    ),
    "evaluations": TableSchema(
        {"run": str, "baseline": str, "measure": str, "value": float},
        None,
        {"run": _RUN},
        (("run", "measure"),),
    ),
}
# The columns that a database may lack, and the expressions that fill them in its existing rows.
_ADDED_COLUMNS = {"runs": {"level": "0", "representation": "'terms'"}, "clusters": {"words": "name"}}
CREATE_TEXT_INDEX = """create virtual table documents_fts using fts5 (
    title, text, tokenize='porter', content="documents")"""
INDEX_TEXT_RANGE = """insert into documents_fts (rowid, title, text)
    select id, title, text from documents where id >= ? and id < ?"""
TEST_MEASURES = ("n", "mean_difference", "ci_low", "ci_high", "effect_size", "t", "p")
_PIVOT_COLUMNS = ", ".join(
    f"max(value) filter (where measure = '{name}') as {name}" for name in TEST_MEASURES
)

VIEWS = {
    "document_clusters": """
        select m.run, d.docno, d.title, d.label, m.cluster, c.words, m.cosine,
            c.name as cluster_name{metadata_columns}
        from memberships m join documents d on d.id = m.document
        left join clusters c on c.id = m.cluster_id{metadata_join}""",
    "cluster_overview": """
        select c.run, c.cluster, c.size, round(c.tightness, 4) as tightness, c.words,
            d.docno as central_docno, d.title as central_title, c.name as cluster_name
        from clusters c join documents d on d.id = c.central_document
        order by c.run, c.size desc, c.cluster""",
    "comparisons": f"""
        select run, baseline, {_PIVOT_COLUMNS}
        from evaluations where baseline is not null group by run, baseline""",
}
# The checksums of the views in a database that stores none.
_DEFAULT_VIEW_CHECKSUMS = {"document_clusters": "a1498a19226a8bc9", "cluster_overview": "26df086560c7c520"}


def find_conflicting_tables(database: Database) -> list[str]:
    """Return the tables or views that have one of covey's names but not its columns."""
    existing_columns = {
        item.name.lower(): set(item.columns_dict) for item in [*database.tables, *database.views]
    }
    conflicts = [
        name
        for name in TABLES
        if name in existing_columns
        and TABLES[name].columns.keys() - existing_columns[name] - _ADDED_COLUMNS.get(name, {}).keys()
    ]
    return conflicts + [name for name in VIEWS if name in database.table_names()]


def create_tables(database: Database) -> None:
    for name, table_schema in TABLES.items():
        foreign_keys = [(column, *target) for column, target in table_schema.foreign_keys.items()]
        database.table(name).create(
            table_schema.columns, pk=table_schema.primary_key, foreign_keys=foreign_keys, if_not_exists=True
        )
    for name, expressions in _ADDED_COLUMNS.items():
        for column in expressions.keys() - database.table(name).columns_dict.keys():
            database.table(name).add_column(column, TABLES[name].columns[column])
            database.execute(f"update {name} set {column} = {expressions[column]}")


def read_checksums(database: Database, prefix: str) -> dict[str, str]:
    """Return the stored checksums whose keys start with `prefix`, by the rest of the key."""
    if not database.table(_CHECKSUM_TABLE).exists():
        return {}
    rows = database.execute(f"select name, checksum from {_CHECKSUM_TABLE}")
    return {key.removeprefix(prefix): checksum for key, checksum in rows if key.startswith(prefix)}


def delete_checksums(database: Database, prefix: str) -> None:
    database.execute(f"delete from {_CHECKSUM_TABLE} where name glob ?", [f"{prefix}*"])


def write_checksums(database: Database, prefix: str, checksums: dict[str, str]) -> None:
    database.execute(f"create table if not exists {_CHECKSUM_TABLE} (name text primary key, checksum text)")
    database.conn.executemany(
        f"replace into {_CHECKSUM_TABLE} values (?, ?)",
        [(prefix + key, checksum) for key, checksum in checksums.items()],
    )


def update_views(database: Database, metadata_columns: list[str]) -> None:
    """Create or replace the views, with these columns of the metadata table. A user's own definition stays."""
    parts = {
        "metadata_columns": "".join(f", x.{quote_identifier(name)}" for name in metadata_columns),
        "metadata_join": f" left join {METADATA_TABLE} x on x.document = d.id" if metadata_columns else "",
    }
    checksums = _DEFAULT_VIEW_CHECKSUMS | read_checksums(database, "view:")
    for name, query in VIEWS.items():
        if name in database.view_names():
            if xxh3_64_hexdigest(database.view(name).schema.encode()) != checksums.get(name):
                continue
            database.execute(f"drop view {name}")
        database.execute(f"create view {name} as {query.format_map(parts)}")
        write_checksums(database, "view:", {name: xxh3_64_hexdigest(database.view(name).schema.encode())})


def create_table_indexes(database: Database, table: str) -> None:
    """Add the missing indexes. Sorting the rows once is faster than updating an index on every insert."""
    for columns in TABLES[table].indexes:
        database.table(table).create_index(columns, if_not_exists=True)


def create_indexes(database: Database) -> None:
    for table in TABLES:
        create_table_indexes(database, table)
