"""Reading of files that assign documents to classes or clusters, and `covey.import_run`."""

import re
import unicodedata
from collections.abc import Container, Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy import narwhals

from covey.cluster.editing import normalize_cluster_name
from covey.cluster.pipeline import create_run_from_labels
from covey.errors import InputError
from covey.formats.delimited import read_table
from covey.formats.encodings import PARQUET_SIGNATURE, read_text
from covey.formats.headers import find_column, normalize_header_cell
from covey.formats.memberships import escape_cell
from covey.formats.streams import MalformedInputError, open_stream
from covey.formats.unsupported import OLE_SIGNATURE
from covey.index.collection import Collection
from covey.index.representations import resolve_representation
from covey.index.runs import EMPTY, OUTSIDE, Run, VectorSpec, check_run_name, open_run_vectors, save_run
from covey.options import WEIGHTINGS, validate_choice
from covey.runtime.console import log_message
from covey.runtime.context import ExecutionContext
lazy from covey.ingest.readers.parquet import read_parquet_rows
lazy from covey.ingest.readers.spreadsheets import read_sheet_rows

# Normalized column names, in descending order of priority.
_DOCNO_ALIASES = ("docno", "docid", "documentid", "id", "document", "doc")
_CLUSTER_ALIASES = ("cluster", "clusterid", "clusternumber", "clusters", "topic")
_CLASS_ALIASES = ("label", "labels", "class", "category", "topic")
_NAME_ALIASES = ("clustername", "customname", "topicname", "theme", "name")
_MISSING_VALUES = {"None", "nan", "<NA>", "NaT"}  # As `str` formats those of Python, NumPy and pandas.
_OBJECT_LOCATION = "<clusters>"  # Takes the role of a path in messages about a Python object.
# A data frame writes 3 as 3.0 if its column has missing values, and CLUTO may append two z-scores.
_CLUSTER_NUMBER = re.compile(r"(-?\d+)(?:\.0+)?(?:(?: [-+]?\d+\.\d\S*){2})?")
_HEADER_SEARCH_ROW_COUNT = 20
_HEAD_BYTES = 8
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")

type Rows = list[tuple[int, list[str]]]  # The line number and the cells of each row.


class _Header(NamedTuple):
    row_index: int
    docno_column: int
    value_column: int


def _find_header(rows: Rows, value_aliases: tuple[str, ...]) -> _Header | None:
    """Return the first row that names a docno column, and either names a value column or has two cells."""
    for row_index, (_, cells) in enumerate(rows[:_HEADER_SEARCH_ROW_COUNT]):
        docno_column = find_column(cells, _DOCNO_ALIASES, normalize_header_cell)
        if docno_column is None:
            continue
        value_column = find_column(cells, value_aliases, normalize_header_cell)
        if value_column is not None:
            return _Header(row_index, docno_column, value_column)
        if len(cells) == 2:
            return _Header(row_index, docno_column, 1 - docno_column)
    return None


def _split_single_cell(cells: list[str]) -> list[str]:
    """Split a row of one cell at its first whitespace. Other rows are returned unchanged."""
    return cells if len(cells) > 1 else cells[0].split(None, 1)


def _find_first_data_row(rows: Rows, docnos: Container[str]) -> int | None:
    """Return the index of the first (docno, value) row of a table without a recognized header.

    Return None if the file is not a table but has one value per line.
    """
    leading_rows = [cells for _, cells in rows[:_HEADER_SEARCH_ROW_COUNT]]
    pairs = map(_split_single_cell, leading_rows)
    first_match = next(
        (index for index, pair in enumerate(pairs) if len(pair) > 1 and pair[0] in docnos), None
    )
    if first_match is None:
        return 0 if rows and all(len(cells) > 1 for _, cells in rows) else None
    # Titles and one header may precede the data. Any other row is data with an unknown docno, and is
    # included so that it is reported.
    multi_cell_rows = [index for index in range(first_match) if sum(map(bool, leading_rows[index])) > 1]
    numeric_rows = [index for index in multi_cell_rows if _CLUSTER_NUMBER.fullmatch(leading_rows[index][1])]
    return min([*multi_cell_rows[1:], *numeric_rows, first_match])


def _parse_value_per_line(
    lines: list[str], path: Path, document_count: int, value_aliases: tuple[str, ...]
) -> list[str]:
    """Return one value per document. Blank `lines` are missing values if the line count matches."""
    lines = [line.strip() for line in lines]
    if len(lines) > document_count and lines[0].lower() in value_aliases:
        del lines[0]
    if any(lines[document_count:]):
        lines = [line for line in lines if line]
    else:
        del lines[document_count:]
    if len(lines) != document_count:
        raise InputError(
            f"{path}: found {len(lines):,} lines for {document_count:,} documents. Pass a file with one line "
            f"per document, or a table with the columns 'docno' and '{value_aliases[0]}'."
        )
    return lines


def _align_rows(
    collection: Collection, location: Path | str, rows: Rows, columns: Sequence[int], value_name: str
) -> list[list[str]]:
    """Return each of `columns[1:]` in document order, with "" for a missing row. `columns[0]` holds the docnos."""
    position_by_docno = {docno: position for position, docno in enumerate(collection.docnos)}
    records = [[""] * (len(columns) - 1)] * len(collection)
    source_lines = [0] * len(collection)
    for line_number, cells in rows:
        docno, *record = (cells[column] if column < len(cells) else "" for column in columns)
        # CSV exports prefix an apostrophe to a docno that a spreadsheet would evaluate as a formula.
        position = position_by_docno.get(docno, position_by_docno.get(docno.removeprefix("'")))
        if position is None:
            raise InputError(
                f"{location}:{line_number}: no document is named {docno[:80]!r}. Correct or remove the row."
            )
        if source_lines[position] and records[position][0] != record[0]:
            raise InputError(
                f"{location}:{line_number}: {docno} has another {value_name} on line {source_lines[position]}. "
                "Remove one of the rows."
            )
        records[position] = record
        source_lines[position] = line_number
    return list(map(list, zip(*records, strict=True)))


def _find_name_columns(header: list[str], used_columns: Container[int | None]) -> list[int]:
    """Return the columns of `header` that may hold cluster names, in descending order of priority."""
    columns = (find_column(header, [alias], normalize_header_cell) for alias in _NAME_ALIASES)
    return [column for column in columns if column is not None and column not in used_columns]


def _read_binary_table(path: Path, value_aliases: tuple[str, ...]) -> Rows | None:
    """Return the rows of a Parquet file, or of a workbook's first sheet with a header. Return None for text."""
    if not path.is_file():  # A pipe cannot be read twice.
        return None
    stream = open_stream(path)
    head = stream.peek(_HEAD_BYTES)
    try:
        if head.startswith(PARQUET_SIGNATURE):
            tables = [read_parquet_rows(stream)]
        elif path.suffix.lower() in _WORKBOOK_SUFFIXES and head.startswith((b"PK\x03\x04", OLE_SIGNATURE)):
            tables = read_sheet_rows(stream)
        else:
            return None
    except MalformedInputError as error:
        raise InputError(f"{error.location}: {error.problem}. Repair the file.") from None
    sheets = [
        [(row_number, [cell.strip() for cell in _format_cells(cells)]) for row_number, cells in table]
        for table in tables
    ]
    return max(sheets, key=lambda rows: _find_header(rows, value_aliases) is not None, default=[])


def _read_columns(collection: Collection, path: Path, value_aliases: tuple[str, ...]) -> list[list[str]]:
    """Return the value that `path` assigns to each document or "", and then any columns of cluster names."""
    binary_rows = _read_binary_table(path, value_aliases)
    rows = list(read_table(path)) if binary_rows is None else binary_rows
    value_name = value_aliases[0]
    if header := _find_header(rows, value_aliases):
        columns = [header.docno_column, header.value_column]
        columns += _find_name_columns(rows[header.row_index][1], columns)
        return _align_rows(collection, path, rows[header.row_index + 1 :], columns, value_name)
    first_row_index = _find_first_data_row(rows, set(collection.docnos))
    if first_row_index is None:
        lines = read_text(path).splitlines() if binary_rows is None else [cells[0] for _, cells in rows]
        return [_parse_value_per_line(lines, path, len(collection), value_aliases)]
    rows = [(line_number, _split_single_cell(cells)) for line_number, cells in rows[first_row_index:]]
    line_number, cells = rows[0]
    if len(cells) > 2:
        raise InputError(
            f"{path}:{line_number}: found {len(cells)} columns and no header row. "
            f"Add a header that names the columns 'docno' and '{value_name}'."
        )
    return _align_rows(collection, path, rows, (0, 1), value_name)


def _format_cells(values: Iterable[Any]) -> list[str]:
    """Return `values` as the cells of a file, in which a missing value is ""."""
    return [
        str(value) if isinstance(value, str) or str(value) not in _MISSING_VALUES else "" for value in values
    ]


def _convert_to_table(data: Any) -> dict[str, list[str]]:
    """Return the columns of a data frame, a series, a mapping from docno to cluster, or a flat array."""
    if isinstance(data, Mapping):
        return {"docno": _format_cells(data), "cluster": _format_cells(data.values())}
    native = narwhals.from_native(data, eager_only=True, allow_series=True, pass_through=True)
    if not isinstance(native, narwhals.DataFrame | narwhals.Series):
        values = np.asarray(data, object)
        if values.ndim != 1:
            raise InputError(f"The clusters have shape {values.shape}. Pass one cluster for each document.")
        return {"cluster": _format_cells(values)}
    columns = {"cluster": native} if isinstance(native, narwhals.Series) else native.to_dict()
    table = {str(name): _format_cells(column.to_list()) for name, column in columns.items()}
    # A pandas index holds docnos if its name says so, or if it holds text.
    index = narwhals.maybe_get_index(native)
    if index is not None and find_column(list(table), _DOCNO_ALIASES, normalize_header_cell) is None:
        has_docno_name = find_column([str(index.name)], _DOCNO_ALIASES, normalize_header_cell) is not None
        if has_docno_name or index.inferred_type == "string":
            table["docno"] = _format_cells(index)
    return table


def _convert_columns(collection: Collection, data: Any, value_aliases: tuple[str, ...]) -> list[list[str]]:
    """Like `_read_columns`, for a Python object. Without a docno column, rows are in document order."""
    table = _convert_to_table(data)
    header, columns = list(table), list(table.values())
    docno_column = find_column(header, _DOCNO_ALIASES, normalize_header_cell)
    value_column = find_column(header, value_aliases, normalize_header_cell)
    if value_column is None:
        other_columns = [column for column in range(len(header)) if column != docno_column]
        if len(other_columns) != 1:
            raise InputError(f"The data frame has no column 'cluster'. Its columns are {', '.join(header)}.")
        (value_column,) = other_columns
    selected_columns = [value_column, *_find_name_columns(header, (docno_column, value_column))]
    # In a topic model's table, the column "Document" holds the text instead of an id.
    if docno_column is not None and (
        normalize_header_cell(header[docno_column]) != "document"
        or not set(collection.docnos).isdisjoint(columns[docno_column])
    ):
        rows = list(enumerate(map(list, zip(*columns, strict=True)), 1))
        return _align_rows(collection, _OBJECT_LOCATION, rows, [docno_column, *selected_columns], "cluster")
    if len(columns[value_column]) != len(collection):
        raise InputError(
            f"Found {len(columns[value_column]):,} clusters for {len(collection):,} documents. "
            "Pass one for each document, or a data frame with the columns 'docno' and 'cluster'."
        )
    return [columns[column] for column in selected_columns]


def _collect_names(labels: NDArray[np.int32], name_columns: list[list[str]]) -> dict[int, str]:
    """Return the name of each cluster, from the first column that gives no cluster two different names.

    Any other column describes documents instead of clusters.
    """
    for column in name_columns:
        pairs = {pair for pair in zip(labels.tolist(), column, strict=True) if pair[0] >= 0 and pair[1]}
        names = dict(sorted(pairs))
        if names and len(names) == len(pairs):
            return names
    return {}


def _unescape_name(cell: str) -> str:
    """Return the cluster name in `cell`, without the apostrophe that `escape_cell` may have added."""
    return normalize_cluster_name(cell[1:] if escape_cell(cell[1:]) == cell else cell)


def _normalize_values(values: list[str]) -> list[str]:
    """Return `values` in Unicode NFC with whitespace collapsed, so that identical-looking ones are equal."""
    normalized = {value: " ".join(unicodedata.normalize("NFC", value).split()) for value in set(values)}
    return [normalized[value] for value in values]


def _parse_cluster_id(value: str) -> int | str | None:
    """Return the cluster number or name in `value`, or None if it is empty or negative."""
    match = _CLUSTER_NUMBER.fullmatch(value)
    if match is None:
        return value or None
    number = int(match[1])
    return number if number >= 0 else None


def read_labels(collection: Collection, path: Path) -> list[str]:
    """Return the class of each document, or "", from a (docno, label) table or one label per line."""
    labels = _normalize_values(_read_columns(collection, path, _CLASS_ALIASES + _CLUSTER_ALIASES)[0])
    if not any(labels):
        raise InputError(
            f"{path}: no document has a label. Pass a table with the columns 'docno' and 'label'."
        )
    return labels


def import_run(
    collection: Collection | str | Path,
    file: Any,
    *,
    name: str | None = None,
    representation: str | None = None,
    weighting: str = WEIGHTINGS[0],
    force: bool = False,
    threads: int | None = None,
) -> Run:
    """Store a clustering made by another tool as a run.

    Parameters
    ----------
    collection : Collection, str or Path
        The collection or its path.
    file : str, Path, array-like, mapping or data frame
        A text, Excel or Parquet table with the columns docno and cluster, or one cluster per line in
        collection order, as CLUTO writes.
        A document is not covered if its cluster is negative, empty or missing.
        An array has one cluster per document, and so does a data frame without docnos. Clusters keep
        the names in a column `cluster_name` or `name`, or their ids if those are not numbers.
    name : str, default=None
        The name of the new run. If None, an unused name is generated.
    representation : {"terms", "embeddings", "hybrid"}, default=None
        The vectors of the cosines and of later commands. By default, as in `covey.cluster`.
    weighting : str, default="tfidf"
        The term weighting under which the cosines are computed.
    force : bool, default=False
        Whether to replace an existing run named `name`.
    threads : int, default=None
        The number of threads. If None, all cores are used.

    Returns
    -------
    run : Run
        The stored run. `run.statistics["source_clusters"]` maps its labels to the cluster ids in `file`.
    """
    collection = Collection.open(collection)
    validate_choice("weighting", weighting, WEIGHTINGS)
    check_run_name(collection, name, force)
    aliases = _CLUSTER_ALIASES + _CLASS_ALIASES
    if isinstance(file, str | PathLike):
        location, settings = str(file), {"file": Path(file).name}
        columns = _read_columns(collection, Path(file), aliases)
    else:
        location, settings = _OBJECT_LOCATION, {}
        columns = _convert_columns(collection, file, aliases)
    values, *name_columns = map(_normalize_values, columns)
    id_by_value = {value: _parse_cluster_id(value) for value in set(values)}
    # Numbers sort before names.
    source_ids = sorted(set(id_by_value.values()) - {None}, key=lambda key: (isinstance(key, str), key))
    label_by_id = {source_id: label for label, source_id in enumerate(source_ids)}
    labels = np.array([label_by_id.get(id_by_value[value], OUTSIDE) for value in values], np.int32)
    representation, embeddings_checksum = resolve_representation(collection, representation, len(collection))
    if representation == "terms":
        labels[collection.distinct_term_counts == 0] = EMPTY
    else:
        spec = VectorSpec(weighting, len(collection), (), representation, embeddings_checksum)
        nonempty_rows = open_run_vectors(collection, spec).find_nonempty_rows(ExecutionContext(threads))
        labels[np.setdiff1d(np.arange(len(labels)), nonempty_rows)] = EMPTY
    used_labels = np.unique(labels[labels >= 0])
    if not len(used_labels):
        raise InputError(
            f"{location}: no document has a cluster. Pass a table with the columns 'docno' and 'cluster'."
        )
    run = create_run_from_labels(
        collection,
        labels,
        method="import",
        settings=settings,
        weighting=weighting,
        representation=representation,
        embeddings_checksum=embeddings_checksum,
        context=ExecutionContext(threads),
    )
    run.statistics["source_clusters"] = [str(source_ids[label]) for label in used_labels]
    names = {
        new: str(source_ids[old]) for new, old in enumerate(used_labels) if isinstance(source_ids[old], str)
    }
    if names := names | _collect_names(run.labels, name_columns):
        run.custom_names = {0: {label: _unescape_name(cell) for label, cell in names.items()}}
    if uncovered_count := int((run.labels == OUTSIDE).sum()):
        log_message(
            f"{location}: {uncovered_count:,} documents have no cluster, so the run does not cover them."
        )
    save_run(collection, run, name, force)
    return run
