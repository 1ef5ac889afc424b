"""Inference of a delimited file's delimiter, header row and columns from its first lines."""

import re
from collections.abc import Iterator
from copy import copy
from typing import NamedTuple

from covey.errors import format_option
from covey.formats.delimited import (
    COMMA,
    DELIMITERS,
    SAMPLE_ROW_COUNT,
    TAB,
    decode_cells,
    find_modal_width,
    sample_rows,
)
from covey.formats.headers import normalize_field_name
from covey.ingest.batch import ReaderOptions, make_field_error
from covey.ingest.readers.fields import (
    ID_NAMES,
    TEXT_NAMES,
    TITLE_NAMES,
    FieldMapping,
    find_prose_field,
    has_only_titles,
    is_prose_field_name,
    resolve_fields,
)

_TSV_SUFFIX = re.compile(r"(?i)\.(tsv|tab)(\.\w+)?$")
_QUOTED_CELL = re.compile(rb'(?m)^"((?:[^"]|"")*+)(?:"$|\Z)')
_MIN_MULTILINE_CELL_COUNT = 3


class TableLayout(NamedTuple):
    """Without a header row, `header_line` is 0 and the columns are named "1", "2" and so on.

    Such a table may have title rows, up to `last_title_line`.
    """

    delimiter: int
    column_names: list[str]
    header_line: int
    last_title_line: int = 0
    decimal_comma_columns: frozenset[int] = frozenset()


def find_header_layout(
    head: bytes, options: ReaderOptions, delimiters: bytes = DELIMITERS
) -> TableLayout | None:
    """Return the layout if a row of `head` is a header that names the text column, and None otherwise."""
    text_names = set(map(normalize_field_name, options.text_fields or TEXT_NAMES))
    id_names = {normalize_field_name(options.id_field), *ID_NAMES}
    layouts = []
    for delimiter, rows in sample_rows(head, delimiters).items():
        max_preceding_count = 0
        for line_number, cells in rows:
            names = decode_cells(cells)
            normalized_names = set(map(normalize_field_name, names))
            nonempty_count = sum(map(bool, names))
            # Only narrower rows, such as a title, may precede a header that has no id column.
            # Otherwise a data cell with the value "text" would be taken for one.
            is_widest_row = nonempty_count > max_preceding_count
            if normalized_names & text_names and (is_widest_row or normalized_names & id_names):
                layouts.append(TableLayout(delimiter, names, line_number))
                break
            max_preceding_count = max(max_preceding_count, nonempty_count)
    return max(
        layouts, key=lambda layout: (len(layout.column_names), layout.delimiter == COMMA), default=None
    )


def has_multicolumn_header(head: bytes, options: ReaderOptions) -> bool:
    layout = find_header_layout(head, options)
    return layout is not None and len(layout.column_names) > 1


def is_id_text_tsv(head: bytes) -> bool:
    """Return whether most lines are an id, a tab and a text, with no header, as in MS MARCO."""
    rows = [line.split(b"\t") for line in head.split(b"\n")[:-1][:SAMPLE_ROW_COUNT] if line.strip()]
    pair_count = sum(len(row) == 2 and len(row[0].split()) == 1 for row in rows)
    if 2 * pair_count <= len(rows):
        return False
    resembles_header = (
        len(rows[0]) > 1 and rows[0][0].replace(b"_", b"").isalpha() and len(rows[0][-1].split()) == 1
    )
    return not resembles_header


def has_standard_quoting(head: bytes) -> bool:
    """Return whether a CSV writer evidently quoted the cells of the one-column table that starts with `head`.

    It did if no quote is outside a quoted cell, and a quote is doubled or several cells span lines.
    """
    if b'"' in _QUOTED_CELL.sub(b"", head):
        return False
    cells = _QUOTED_CELL.findall(head)
    multiline_count = sum(b"\n" in cell for cell in cells)
    return multiline_count >= _MIN_MULTILINE_CELL_COUNT or any(b'""' in cell for cell in cells)


def _has_labels_in_first_column(head: bytes) -> bool:
    """Return whether the first cells of headerless TSV repeat like labels, rather than identify rows."""
    # A line that is repeated whole is a duplicate document.
    first_cells = [line.partition(b"\t")[0] for line in set(head.split(b"\n")) if b"\t" in line]
    # Cells with digits are likelier to be ids, so they must repeat more often.
    max_distinct_fraction = 0.5 if re.search(rb"\d", b"".join(first_cells)) else 0.75
    return len(first_cells) > 2 and len(set(first_cells)) <= max_distinct_fraction * len(first_cells)


def _has_column_numbers(options: ReaderOptions) -> bool:
    return bool(options.text_fields) and all(field.isdecimal() for field in options.text_fields)


def has_text_columns(head: bytes, options: ReaderOptions) -> bool:
    """Return whether `head` starts a table with the columns that `options.text_fields` names or numbers."""
    if not _has_column_numbers(options):
        return bool(options.text_fields) and has_multicolumn_header(head, options)
    rows = next(iter(sample_rows(head).values()))
    column_count, row_count = find_modal_width(rows)
    is_regular = 10 * row_count >= 9 * len(rows)
    return is_regular and column_count >= max(2, *map(int, options.text_fields))


def _select_delimiters(head: bytes, file_name: str, options: ReaderOptions) -> bytes:
    """Return the candidate delimiters: only tab for the format "tsv", or for a .tsv file that tabs fit."""
    if options.format == "tsv":
        return b"\t"
    if not options.format and _TSV_SUFFIX.search(file_name):
        column_count, _ = find_modal_width(sample_rows(head, b"\t")[TAB])
        if column_count > 1 or find_header_layout(head, options, b"\t"):
            return b"\t"
    return DELIMITERS


def _drop_inapplicable_fields(head: bytes, delimiters: bytes, options: ReaderOptions) -> ReaderOptions:
    """Return `options` without the fields of earlier ingests, if their text columns do not fit `head`."""
    if "text_fields" not in options.inherited_names:
        return options
    explicit_options = options.drop_inherited_fields()
    if _has_column_numbers(options):
        has_header = find_header_layout(head, explicit_options, delimiters) is not None
        is_applicable = not has_header and has_text_columns(head, options)
    else:
        is_applicable = find_header_layout(head, options, delimiters) is not None
    return options if is_applicable else explicit_options


def _make_headerless_layout(head: bytes, delimiter: int, column_count: int) -> TableLayout:
    """Return the layout of a table with numbered columns.

    A leading row is a title if only its first cell has a value, and that is unlike the rest of its column.
    """
    names = [str(number) for number in range(1, column_count + 1)]
    rows = [
        (line_number, decode_cells(cells))
        for line_number, cells in sample_rows(head, bytes([delimiter]))[delimiter]
    ]
    first_cells = {cells[0] for _, cells in rows if any(cells[1:])}

    def get_pattern(cell: str) -> tuple[bool, bool]:
        return len(cell.split()) > 1, any(map(str.isdigit, cell))

    patterns = set(map(get_pattern, first_cells))
    has_labels = 2 * len(first_cells) < len(rows)
    last_title_line = 0
    for line_number, cells in rows if first_cells else []:
        is_outlier = get_pattern(cells[0]) not in patterns or (has_labels and cells[0] not in first_cells)
        if any(cells[1:]) or not is_outlier:
            break
        last_title_line = line_number
    return TableLayout(delimiter, names, header_line=0, last_title_line=last_title_line)


def _make_pair_layout(
    head: bytes, file_name: str, options: ReaderOptions
) -> tuple[TableLayout, FieldMapping]:
    """Return the layout of headerless TSV in which an id or a label precedes the text."""
    layout = _make_headerless_layout(head, TAB, column_count=2)
    options = copy(options)
    options.text_fields = ["2"]
    fields = resolve_fields(layout.column_names, options, file_name)
    if "1" in fields.list_keys():
        return layout, fields
    return layout, fields._replace(label="1") if _has_labels_in_first_column(head) else fields._replace(
        id="1"
    )


def _find_layout_with_column(
    head: bytes, names: list[str], options: ReaderOptions, delimiters: bytes
) -> TableLayout | None:
    """Return the layout if a row of `head` is a header that has one of `names`."""
    options = copy(options)
    options.text_fields = names
    return find_header_layout(head, options, delimiters)


def _iter_named_cells(head: bytes, layout: TableLayout) -> Iterator[tuple[str, str]]:
    """Yield the column name and the value of each cell in the leading data rows."""
    for line_number, cells in sample_rows(head, bytes([layout.delimiter]))[layout.delimiter]:
        if line_number > layout.header_line:
            yield from zip(layout.column_names, decode_cells(cells), strict=False)


def _find_title_only_layout(head: bytes, options: ReaderOptions, delimiters: bytes) -> TableLayout | None:
    """Return the layout if the table has a title column, and no other column that may hold the text."""
    title_names = [options.title_field] if options.title_field else list(TITLE_NAMES)
    layout = _find_layout_with_column(head, title_names, options, delimiters)
    return layout if layout and has_only_titles(_iter_named_cells(head, layout), options) else None


def _find_prose_layout(
    head: bytes, options: ReaderOptions, delimiters: bytes
) -> tuple[TableLayout, str] | None:
    """Return the layout and the name of the text column, if `find_prose_field` identifies one."""
    rows = (cells for sample in sample_rows(head, delimiters).values() for _, cells in sample)
    names = [name for cells in rows for name in decode_cells(cells) if is_prose_field_name(name)]
    layout = _find_layout_with_column(head, names, options, delimiters) if names else None
    if layout is None:
        return None
    name = find_prose_field(_iter_named_cells(head, layout), options)
    return (layout, name) if name and layout.column_names.count(name) == 1 else None


def infer_layout(head: bytes, file_name: str, options: ReaderOptions) -> tuple[TableLayout, FieldMapping]:
    """Return the layout and field mapping of the table that starts with `head`, or raise `InputError`."""
    delimiters = _select_delimiters(head, file_name, options)
    options = _drop_inapplicable_fields(head, delimiters, options)
    has_column_numbers = _has_column_numbers(options)
    if not has_column_numbers and (layout := find_header_layout(head, options, delimiters)):
        return layout, resolve_fields(layout.column_names, options, f"{file_name}:{layout.header_line}")
    if not options.text_fields and is_id_text_tsv(head):
        return _make_pair_layout(head, file_name, options)
    if not options.text_fields and (layout := _find_title_only_layout(head, options, delimiters)):
        location = f"{file_name}:{layout.header_line}"
        return layout, resolve_fields(layout.column_names, options, location, requires_text=False)
    if match := _find_prose_layout(head, options, delimiters):
        layout, text_name = match
        location = f"{file_name}:{layout.header_line}"
        fields = resolve_fields(layout.column_names, options, location, requires_text=False)
        return layout, fields._replace(texts=[text_name])
    delimiter, rows = next(iter(sample_rows(head, delimiters).items()))
    column_count, _ = find_modal_width(rows)
    if has_column_numbers:
        layout = _make_headerless_layout(head, delimiter, column_count)
        if "1" in options.text_fields:  # Then a row with only its first cell is a valid document.
            layout = layout._replace(last_title_line=0)
        return layout, resolve_fields(layout.column_names, options, file_name)

    line_number, cells = next(row for row in rows if len(row[1]) == column_count)
    problem = (
        f"no field is named {options.text_fields[0]}"
        if options.text_fields
        else "it is unclear which field holds the text"
    )
    hint = (
        f"Pass {format_option('text_field')} and any {format_option('label_field')}, "
        "as column numbers if there is no header"
    )
    raise make_field_error(f"{file_name}:{line_number}", problem, decode_cells(cells), hint)
