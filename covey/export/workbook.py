"""A run as an Excel workbook, with a sheet of themes and a sheet of documents."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import date, datetime
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import numpy as np
from xlsxwriter import Workbook
from xlsxwriter.exceptions import FileCreateError

from covey.describe.descriptions import describe_clusters, get_run_positions
from covey.describe.headings import get_heading
from covey.describe.names import get_cluster_names, get_parents
from covey.errors import InputError
from covey.export.columns import build_columns, flatten_value
from covey.export.request import ExportRequest
from covey.formats.memberships import MEMBERSHIP_COLUMNS
from covey.index.runs import Run
from covey.runtime.atomic_files import write_atomically
from covey.runtime.console import log_message, show_progress

# Excel's limits.
MAX_ROWS = 1_048_576
MAX_COLUMNS = 16_384
MAX_CELL_LENGTH = 32_767  # In UTF-16 code units.
_MAX_EXACT_INTEGER = 10**15 - 1
_MIN_YEAR = 1901  # Excel has no dates before 1900, and treats that year as a leap year.

_THEME_HEADER = (
    "level",
    "cluster",
    "cluster_name",
    "parent_name",
    "documents",
    "share",
    "top_terms",
    "central_document",
)
_WIDE_COLUMN = re.compile(r"(cluster|parent|level_\d+)_name|title|text|top_terms|central_document")
# Saving the workbook in another program changes its modification time or its last author.
_UNMODIFIED_PROPERTIES = re.compile(
    rb"<cp:lastModifiedBy>covey</cp:lastModifiedBy>"
    rb"<dcterms:created [^>]*>([^<]*)</dcterms:created><dcterms:modified [^>]*>\1<"
)
_MAX_PROPERTIES_BYTES = 4096


class _SheetWriter:
    """Writes sheets in which text is never a formula, a link or a number."""

    def __init__(self, workbook: Workbook) -> None:
        self.truncated_count = 0
        self._workbook = workbook
        self._header_format = workbook.add_format({"bold": True, "bottom": 1})
        self._percent_format = workbook.add_format({"num_format": "0.0%"})
        self._date_formats = {
            date: workbook.add_format({"num_format": "yyyy-mm-dd"}),
            datetime: workbook.add_format({"num_format": "yyyy-mm-dd hh:mm:ss"}),
        }

    def _write_text(self, sheet: Any, row: int, column: int, text: str, *formats: Any) -> None:
        if len(text) > MAX_CELL_LENGTH // 2:
            truncated = text.encode("utf-16-le")[: 2 * MAX_CELL_LENGTH].decode("utf-16-le", "ignore")
            self.truncated_count += truncated != text
            text = truncated
        if text.startswith("<r>") and text.endswith("</r>"):
            # write_string would copy this unescaped, as the XML of rich text.
            sheet.write_rich_string(row, column, text[0], text[1], text[2:], *formats)
        elif text:
            sheet.write_string(row, column, text, *formats)

    def _write_cell(self, sheet: Any, row: int, column: int, value: Any) -> None:
        if isinstance(value, str):
            self._write_text(sheet, row, column, value)
        elif isinstance(value, float) or (isinstance(value, int) and abs(value) <= _MAX_EXACT_INTEGER):
            sheet.write_number(row, column, value)
        elif isinstance(value, date) and value.year >= _MIN_YEAR:
            sheet.write_datetime(row, column, value, self._date_formats[type(value)])
        elif value is not None:
            self._write_text(sheet, row, column, str(flatten_value(value)))

    def write_sheet(
        self, title: str, header: Sequence[str], rows: Iterable[Sequence[Any]], row_count: int
    ) -> None:
        sheet = self._workbook.add_worksheet(title)
        for column, name in enumerate(header):
            width = 40 if _WIDE_COLUMN.fullmatch(name) else 19
            is_share = header is _THEME_HEADER and name == "share"
            sheet.set_column(column, column, width, self._percent_format if is_share else None)
            self._write_text(sheet, 0, column, name, self._header_format)
        sheet.freeze_panes(1, 0)
        sheet.autofilter(0, 0, row_count, len(header) - 1)
        with show_progress(f"Writing {title.lower()}", row_count) as advance:
            for row, values in enumerate(rows, 1):
                for column, value in enumerate(values):
                    self._write_cell(sheet, row, column, value)
                advance(1)


def _build_theme_rows(request: ExportRequest, run: Run) -> list[tuple[Any, ...]]:
    """Return a row for each cluster of each level. Its children follow it, by descending size."""
    rows_by_path: dict[tuple[int, ...], tuple[Any, ...]] = {}
    parent_paths: list[tuple[int, ...]] = [()]
    parent_names = [""]
    for level in range(run.level_count):
        names = get_cluster_names(request.collection, run.at_level(level), request.context)
        descriptions = describe_clusters(request.collection, run.at_level(level), context=request.context)
        clustered_count = int(descriptions.sizes.sum())
        parents = get_parents(run.at_level(level))
        paths = []
        for cluster, size in enumerate(descriptions.sizes.tolist()):
            paths.append((*parent_paths[parents[cluster]], -size, cluster))
            rows_by_path[paths[-1]] = (
                level,
                cluster,
                names[cluster],
                parent_names[parents[cluster]],
                size,
                size / clustered_count,
                ", ".join(descriptions.get_top_words(cluster)),
                get_heading(request.collection, descriptions.central_positions.item(cluster, 0)),
            )
        parent_paths, parent_names = paths, names
    return [rows_by_path[path] for path in sorted(rows_by_path)]


def _check_limit(output: Path, count: int, limit: int, unit: str) -> None:
    if count > limit:
        raise InputError(
            f"{output}: the sheet needs {count:,} {unit}, and Excel allows {limit:,}. "
            "Export to .parquet, .csv or .db instead."
        )


def write_workbook(request: ExportRequest) -> list[Path]:
    """Write the sheets Themes and Documents."""
    (run,) = request.runs
    document_count = len(get_run_positions(run))
    theme_count = int(np.sum(run.level_labels.max(axis=1) + 1))
    _check_limit(request.output, 1 + max(document_count, theme_count), MAX_ROWS, "rows")
    fields = [*MEMBERSHIP_COLUMNS, "cluster_name", "title", "label", "metadata", "levels"]
    columns = build_columns(request, run, [*fields, "text"] if request.text else fields)
    _check_limit(request.output, len(columns), MAX_COLUMNS, "columns")

    with write_atomically(request.output) as temp_path:
        options = {"constant_memory": True, "tmpdir": str(temp_path.parent), "use_zip64": True}
        workbook = Workbook(str(temp_path), options)
        workbook.set_properties({"title": run.name, "author": "covey"})
        writer = _SheetWriter(workbook)
        writer.write_sheet("Themes", _THEME_HEADER, _build_theme_rows(request, run), theme_count)
        rows = zip(*(column.read() for column in columns), strict=True)
        writer.write_sheet("Documents", [column.name for column in columns], rows, document_count)
        try:
            workbook.close()
        except FileCreateError as error:
            raise error.args[0] from None  # The OSError that it wraps.
    if writer.truncated_count:
        log_message(
            f"{request.output}: cells truncated to Excel's limit of {MAX_CELL_LENGTH:,} characters: "
            f"{writer.truncated_count:,}. Export to .parquet or .jsonl for the whole text."
        )
    return [request.output]


def is_workbook_export(path: Path, request: ExportRequest) -> bool:
    """Return whether `write_workbook` wrote `path`, and no other program has saved it since."""
    with suppress(BadZipFile, KeyError), ZipFile(path) as archive, archive.open("docProps/core.xml") as file:
        return bool(_UNMODIFIED_PROPERTIES.search(file.read(_MAX_PROPERTIES_BYTES)))
    return False
