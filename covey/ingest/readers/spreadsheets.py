"""Reader of Excel and OpenDocument workbooks, with one document per row."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook, PasswordError, SheetTypeEnum, SheetVisibleEnum

from covey.errors import InputError
from covey.formats.delimited import SAMPLE_ROW_COUNT
from covey.formats.headers import select_fields
from covey.formats.streams import ByteStream, MalformedInputError, translate_decoding_errors
from covey.ingest.batch import ParseTask, ReaderOptions, ReadReport
from covey.ingest.readers.fields import (
    ID_NAMES,
    TEXT_NAMES,
    TITLE_NAMES,
    find_prose_field,
    make_docno_prefix,
    make_member_name,
)
from covey.ingest.readers.record_streams import LocatedRecord, read_located_records

type _Row = tuple[int, list[Any]]  # A row number, and the cells from column A.


@contextmanager
def _open_workbook(stream: ByteStream) -> Iterator[CalamineWorkbook]:
    """Yield the workbook in `stream`, and convert calamine's exceptions to `InputError`."""
    with stream.open_seekable() as file:
        if zipfile.is_zipfile(file):
            with translate_decoding_errors(stream.name), zipfile.ZipFile(file) as archive:
                stream.limit.add_bytes(sum(member.file_size for member in archive.infolist()))
        file.seek(0)
        try:
            yield CalamineWorkbook.from_filelike(file)
        except PasswordError:
            raise InputError(
                f"{stream.name}: this workbook is encrypted. Save it without a password."
            ) from None
        except CalamineError as error:
            raise MalformedInputError(stream.name, f"this is not a valid workbook ({error})") from None


def _iter_rows(sheet: Any) -> Iterator[_Row]:
    """Yield the rows that are not blank. Integral numbers, which are stored as floats, become integers."""
    if sheet.start is None:
        return
    # `iter_rows` starts at the first row, but at the first column that is in use.
    padding = [""] * sheet.start[1]
    for row_number, cells in enumerate(sheet.iter_rows(), 1):
        if any(not isinstance(cell, str) or cell.strip() for cell in cells):
            cells = [int(cell) if type(cell) is float and cell.is_integer() else cell for cell in cells]
            yield row_number, padding + cells


def _count_values(row: _Row) -> int:
    return len(row[1]) - row[1].count("")


def _find_header(rows: list[_Row], options: ReaderOptions) -> int | None:
    """Return the index of the row that names the text column. Only narrower rows, such as a title, precede it."""
    max_value_count = 0
    for index, row in enumerate(rows):
        is_candidate = _count_values(row) > max_value_count or select_fields(row[1], ID_NAMES)
        if is_candidate and select_fields(row[1], options.text_fields or [*TEXT_NAMES, *TITLE_NAMES]):
            return index
        max_value_count = max(max_value_count, _count_values(row))
    return None


def _find_widest_row(rows: list[_Row]) -> int:
    """Return the index of the first row with the most values, which is the likeliest header."""
    return rows.index(max(rows, key=_count_values))


def _has_prose_column(rows: list[_Row], options: ReaderOptions) -> bool:
    header, *data_rows = (cells for _, cells in rows[_find_widest_row(rows) :])
    named_cells = (pair for cells in data_rows for pair in zip(header, cells, strict=False))
    return find_prose_field(named_cells, options) is not None


def _iter_records(
    header_cells: list[Any], rows: Iterator[_Row], extra_fields: dict[str, str], options: ReaderOptions
) -> Iterator[LocatedRecord]:
    names: dict[str, None] = {}
    for column_number, cell in enumerate(header_cells, 1):
        name = str(cell).strip()
        names[f"{name} ({column_number})" if name in names else name or f"column {column_number}"] = None
    unnamed_columns = [name for name, cell in zip(names, header_cells, strict=False) if cell == ""]
    for row_number, cells in rows:
        if cells != header_cells:
            record = extra_fields | dict(zip(names, cells, strict=False))
            for name in unnamed_columns:
                if record.get(name) == "":
                    del record[name]
            yield row_number, record


def _make_sheet_name(file_name: str, sheet_name: str) -> str:
    """Return the name of a sheet in messages and generated ids, such as "survey.xlsx[2020]"."""
    path = make_docno_prefix(file_name).removesuffix(":")
    return make_member_name(f"{file_name}[{sheet_name}]", f"{path}[{sheet_name}]")


def _read_sheets(workbook: CalamineWorkbook, file_name: str, options: ReaderOptions) -> Iterator[ParseTask]:
    """Read each visible sheet that has a text column, and list the others as skipped."""
    sheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    has_column_numbers = bool(options.text_fields) and all(map(str.isdecimal, options.text_fields))
    has_table = False
    unmatched_sheets = []
    for sheet in sheets:
        extra_fields = {"sheet": sheet.name} if len(sheets) > 1 else {}
        name = _make_sheet_name(file_name, sheet.name) if len(sheets) > 1 else file_name
        if sheet.visible != SheetVisibleEnum.Visible:
            yield ParseTask.from_skipped_file(name, "a hidden sheet")
            continue
        rows = _iter_rows(workbook.get_sheet_by_name(sheet.name, load_merged_cells=False))
        if not (sample := list(islice(rows, SAMPLE_ROW_COUNT))):
            continue
        if has_column_numbers:
            header_cells: list[Any] = [str(number) for number in range(1, len(sample[0][1]) + 1)]
        elif (header_index := _find_header(sample, options)) is not None:
            header_cells, sample = sample[header_index][1], sample[header_index + 1 :]
        else:
            unmatched_sheets.append((name, sample, rows, extra_fields))
            continue
        has_table = True
        records = _iter_records(header_cells, chain(sample, rows), extra_fields, options)
        yield from read_located_records(records, name, ReadReport(), options)
    fallback_names = []
    if unmatched_sheets and not has_table:
        # If no sheet has a prose column either, the fullest is read, so that the error lists its columns.
        fallback_names = [name for name, sample, *_ in unmatched_sheets if _has_prose_column(sample, options)]
        fullest_sheet = max(unmatched_sheets, key=lambda sheet: sum(map(_count_values, sheet[1])))
        fallback_names = fallback_names or [fullest_sheet[0]]
    for name, sample, rows, extra_fields in unmatched_sheets:
        if name not in fallback_names:
            yield ParseTask.from_skipped_file(name, "a sheet with no text column")
            continue
        header, *data_rows = sample[_find_widest_row(sample) :]
        extra_fields = extra_fields if len(fallback_names) > 1 else {}
        records = _iter_records(header[1], chain(data_rows, rows), extra_fields, options)
        yield from read_located_records(records, name, ReadReport(), options)


def read_sheet_rows(stream: ByteStream) -> list[list[_Row]]:
    """Return the rows of each visible sheet that is not empty."""
    with _open_workbook(stream) as workbook:
        tables = [
            list(_iter_rows(workbook.get_sheet_by_name(sheet.name, load_merged_cells=False)))
            for sheet in workbook.sheets_metadata
            if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
        ]
    return list(filter(None, tables))


def read_spreadsheet(
    stream: ByteStream, declared_encoding: str | None, options: ReaderOptions
) -> Iterator[ParseTask]:
    """Read an xlsx, xlsb, xls or ods file. calamine holds a whole sheet in memory."""
    with _open_workbook(stream) as workbook:
        tasks = _read_sheets(workbook, stream.name, options.inherit_fields("records"))
        # Sheets are reported by their own names, so the file is reported only if all are blank.
        yield next(tasks, ParseTask.from_report(ReadReport([(stream.name, 0)])))
        yield from tasks
