"""The columns of the table exports, which have a row for each document that a run covers."""

from collections.abc import Callable, Iterable, Sequence
from datetime import date
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from covey.describe.descriptions import get_run_positions
from covey.export.request import ExportRequest
from covey.index.collection import Collection
from covey.index.runs import Run
lazy from covey.describe.names import get_cluster_names

_LIST_SEPARATOR = "; "
# Every format reserves all of these, so that a field has the same column name in each.
_RESERVED_NAMES = frozenset(
    {"docno", "document", "cluster", "cosine", "run", "cluster_name", "words", "title", "label", "text"}
    | {"map_x", "map_y"}
    | {f"level_{level}_{kind}" for level in range(100) for kind in ("cluster", "name")}
)


class Column(NamedTuple):
    name: str
    value_type: str  # "integer", or the type of a metadata field: "text", "number", "date" or "list".
    read: Callable[[], Iterable[Any]]  # Returns one value for each row, with None for a missing one.


def round_cosines(cosines: np.ndarray) -> list[float]:
    """Return `cosines` rounded to the 7 decimals that float32 represents."""
    return cosines.astype(np.float64).round(7).tolist()


def flatten_value(value: Any) -> Any:
    """Return a list as delimited text, a date in ISO 8601 format, and any other value unchanged."""
    if isinstance(value, list | tuple):
        return _LIST_SEPARATOR.join(value)
    return value.isoformat() if isinstance(value, date) else value


def _select_values(values: Sequence[Any], indices: np.ndarray) -> list[Any]:
    return list(map(values.__getitem__, indices.tolist()))


def build_metadata_columns(collection: Collection, positions: np.ndarray | None = None) -> list[Column]:
    """Return a column for each metadata field, over the documents at `positions`, by default all.

    A name that is taken, in any case, gets the prefix "metadata_".
    """

    def read_field(field: str) -> list[Any]:
        values = collection.read_metadata([field])[field]
        return values if positions is None else _select_values(values, positions)

    field_types = collection.metadata_fields
    field_names = {field.casefold() for field in field_types}
    used_names = set(_RESERVED_NAMES)
    columns = []
    for field, value_type in field_types.items():
        name = field
        while name.casefold() in used_names or (name != field and name.casefold() in field_names):
            name = f"metadata_{name}"
        used_names.add(name.casefold())
        columns.append(Column(name, value_type, partial(read_field, field)))
    return columns


def build_columns(request: ExportRequest, run: Run, fields: Iterable[str]) -> list[Column]:
    """Return the columns of `run` that `fields` select, without reading their values.

    A field is the name of one of covey's columns, "metadata" for every metadata field, or "levels" for the
    cluster and name at each level. "label" and "levels" select nothing if there are no labels or one level.
    """
    collection = request.collection
    positions = get_run_positions(run)

    def read_clusters(level: int) -> list[int]:
        return run.level_labels[level, positions].tolist()

    def read_names(level: int) -> list[str | None]:
        names = get_cluster_names(collection, run.at_level(level), request.context)
        # Label -1, an empty document, selects None.
        return _select_values([*names, None], run.level_labels[level, positions])

    def read_labels() -> list[str | None]:
        return [label or None for label in _select_values(collection.labels or [], positions)]

    single_columns = [
        Column("docno", "text", lambda: _select_values(collection.docnos, positions)),
        Column("cluster", "integer", lambda: run.labels[positions].tolist()),
        Column("cosine", "number", lambda: round_cosines(run.cosines[positions])),
        Column("run", "text", lambda: [run.name] * len(positions)),
        Column("cluster_name", "text", partial(read_names, run.level)),
        Column("title", "text", lambda: _select_values(collection.titles, positions)),
        Column("label", "text", read_labels),
        Column("text", "text", lambda: collection.texts(positions)),
    ]
    columns_by_field = {column.name: [column] for column in single_columns}
    if collection.labels is None:
        columns_by_field["label"] = []
    columns_by_field["metadata"] = build_metadata_columns(collection, positions)
    columns_by_field["levels"] = [
        column
        for level in range(run.level_count if run.level_count > 1 else 0)
        for column in (
            Column(f"level_{level}_cluster", "integer", partial(read_clusters, level)),
            Column(f"level_{level}_name", "text", partial(read_names, level)),
        )
    ]
    return [column for field in fields for column in columns_by_field[field]]
