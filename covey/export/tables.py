"""Memberships as CSV and JSON Lines: a row for each document that each run covers."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import orjson

from covey.export.columns import Column, build_columns, flatten_value
from covey.export.request import ExportRequest
from covey.formats.memberships import MEMBERSHIP_COLUMNS, escape_cell, write_memberships
from covey.runtime.atomic_files import write_atomically

_MAX_HEADER_BYTES = 1 << 20


def _get_csv_fields(has_several_runs: bool, metadata: bool, text: bool) -> list[str]:
    fields = [*MEMBERSHIP_COLUMNS, "run"] if has_several_runs else [*MEMBERSHIP_COLUMNS]
    if metadata:
        fields += ["cluster_name", "title", "label", "metadata"]
    elif text:
        fields.append("title")
    return [*fields, "text"] if text else fields


def _get_jsonl_fields(text: bool) -> list[str]:
    fields = [*MEMBERSHIP_COLUMNS, "run", "cluster_name", "title", "label", "metadata"]
    return [*fields, "text"] if text else fields


def _get_column_names(request: ExportRequest, fields: Sequence[str]) -> list[str]:
    return [column.name for column in build_columns(request, request.runs[0], fields)]


def is_csv_export(path: Path, request: ExportRequest) -> bool:
    """Return whether `path` has a header that `write_csv` writes with some options, and no added column."""
    with open(path, encoding="utf-8", newline="") as file:
        lines = file.read(_MAX_HEADER_BYTES).splitlines(keepends=True)
    header = next(csv.reader(lines))
    return lines[0].endswith("\r\n") and any(
        header == list(map(escape_cell, _get_column_names(request, _get_csv_fields(*flags))))
        for flags in product((False, True), repeat=3)
    )


def is_jsonl_export(path: Path, request: ExportRequest) -> bool:
    """Return whether the first record of `path` has the fields that `write_jsonl` writes, and no other."""
    with open(path, "rb") as file:
        if not file.peek().startswith(b'{"docno":"'):
            return False
        names = [name for name in orjson.loads(file.readline()) if name not in ("label", "text")]
    # The first two are the fields of an older export, and of a collection that had no metadata yet.
    return names in (
        [*MEMBERSHIP_COLUMNS, "run", "title"],
        [*MEMBERSHIP_COLUMNS, "run", "cluster_name", "title"],
        [name for name in _get_column_names(request, _get_jsonl_fields(False)) if name != "label"],
    )


def _read_flat_values(column: Column) -> Iterable[Any]:
    return map(flatten_value, column.read()) if column.value_type in ("date", "list") else column.read()


def _iterate_rows(request: ExportRequest, fields: Sequence[str], flatten: bool) -> Iterator[tuple[Any, ...]]:
    for run in request.runs:
        columns = build_columns(request, run, fields)
        yield from zip(
            *(_read_flat_values(column) if flatten else column.read() for column in columns), strict=True
        )


def write_rows(path: Path, header: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    """Write `rows` as CSV in UTF-8. The caller must pass untrusted text through `escape_cell`."""
    with open(path, "w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        writer.writerows(rows)


def write_csv(request: ExportRequest) -> list[Path]:
    """Write docno, cluster and cosine, then run if there are several, then the requested columns."""
    fields = _get_csv_fields(len(request.runs) > 1, request.metadata, request.text)
    extra_columns = _get_column_names(request, fields)[len(MEMBERSHIP_COLUMNS) :]
    with (
        write_atomically(request.output) as temp_path,
        open(temp_path, "w", encoding="utf-8", newline="") as file,
    ):
        write_memberships(file, _iterate_rows(request, fields, flatten=True), extra_columns, cosine_format="")
    return [request.output]


def write_jsonl(request: ExportRequest) -> list[Path]:
    """Write each document's membership, cluster name, title, label and metadata, then its text if requested."""
    fields = _get_jsonl_fields(request.text)
    names = _get_column_names(request, fields)
    with write_atomically(request.output) as temp_path, open(temp_path, "wb") as file:
        file.writelines(
            orjson.dumps(dict(zip(names, row, strict=True)), option=orjson.OPT_APPEND_NEWLINE)
            for row in _iterate_rows(request, fields, flatten=False)
        )
    return [request.output]
