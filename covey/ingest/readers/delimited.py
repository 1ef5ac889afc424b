"""Reader of CSV and TSV files, with one document per row."""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import repeat

from covey.formats.delimited import (
    DELIMITERS,
    HEAD_BYTES,
    QUOTE_ERROR,
    QUOTE_ERROR_MARKER,
    TAB,
    decode_cells,
    has_quote_error,
    iter_rows,
    split_regular_rows,
    tokenize_rows,
)
from covey.formats.encodings import convert_to_utf8
from covey.formats.headers import select_fields
from covey.formats.streams import MAX_RECORD_BYTES, ByteStream, MalformedInputError, make_size_error
from covey.index.metadata_encoding import encode_utf8_column
from covey.ingest.batch import (
    Batch,
    ParseTask,
    ReaderOptions,
    ReadReport,
    Record,
    find_last_line_end,
    iter_record_chunks,
)
from covey.ingest.readers.decimal_commas import convert_decimal_commas, find_decimal_comma_columns
from covey.ingest.readers.documents import HTML_START
from covey.ingest.readers.field_values import apply_strip_html, is_selected_metadata
from covey.ingest.readers.fields import ID_NAMES, FieldMapping, make_docno_prefix
from covey.ingest.readers.sample import FileSample, decode_head
from covey.ingest.readers.table_layout import (
    TableLayout,
    has_multicolumn_header,
    has_standard_quoting,
    has_text_columns,
    infer_layout,
    is_id_text_tsv,
)

_HEADER_SEARCH_BYTES = 300


def _has_requested_text_columns(sample: FileSample) -> bool:
    """Return whether the file has the text columns that this or an earlier ingest requested."""
    options = sample.options.inherit_fields("records")
    # Inherited column numbers are weak evidence of a table, because lines of prose contain commas too.
    if any(map(str.isdecimal, options.text_fields)) and b"\t" not in sample.head:
        options = sample.options
    if not options.text_fields:
        return False
    return has_text_columns(decode_head(sample.head, sample.declared_encoding), options)


def _has_metadata_column_name(sample: FileSample) -> bool:
    """Return whether the file starts with the name of an id column, or of a requested title or label."""
    options = sample.options
    names = [*ID_NAMES, *filter(None, [options.id_field, options.title_field, options.label_field])]
    cells = re.split('[\t\n;,|"]', sample.head[:_HEADER_SEARCH_BYTES].decode("latin-1"))
    return bool(select_fields(cells, names))


def detect_delimited(sample: FileSample) -> str | None:
    """Return "csv" if the file is a table. A file in a directory needs more evidence than a named file."""
    if _has_requested_text_columns(sample):
        return "csv"
    if sample.suffix_format or HTML_START.match(sample.head):
        return None
    is_named_file = not sample.relative_path
    if is_named_file and sample.options.text_fields:
        return "csv"
    if not is_named_file and not _has_metadata_column_name(sample):
        return None
    head = decode_head(sample.head, sample.declared_encoding)
    is_table = has_multicolumn_header(head, sample.options) or (is_named_file and is_id_text_tsv(head))
    return "csv" if is_table else None


def _collect_metadata(
    cells: list[bytes],
    names: list[str],
    fields: FieldMapping,
    decimal_comma_columns: frozenset[int],
    options: ReaderOptions,
) -> dict[str, bytes]:
    """Return the encoded columns that have no role. `cells` is in row-major order.

    A repeated name gets a suffix, as in "tag" and "tag.1".
    """
    excluded_columns = set(map(names.index, fields.list_non_metadata_keys()))
    occurrence_counts: Counter[str] = Counter()
    metadata = {}
    for column, name in enumerate(names):
        unique_name = f"{name}.{occurrence_counts[name]}" if name and occurrence_counts[name] else name
        occurrence_counts[name] += 1
        if column not in excluded_columns and is_selected_metadata(unique_name, options):
            lines = encode_utf8_column(cells[column :: len(names)])
            metadata[unique_name] = (
                convert_decimal_commas(lines) if column in decimal_comma_columns else lines
            )
    return metadata


def _split_regular_chunk(
    tokenized: bytes, first_line: int, layout: TableLayout, fields: FieldMapping
) -> tuple[list[int], list[bytes]] | None:
    """Return the result of `_split_valid_rows` with no loop over rows, or None if a row may need omitting."""
    names = layout.column_names
    if layout.last_title_line >= first_line or not (
        rows := split_regular_rows(tokenized, len(names), first_line)
    ):
        return None
    line_numbers, cells = rows
    header_row_count = bisect_right(line_numbers, layout.header_line)
    del line_numbers[:header_row_count], cells[: header_row_count * len(names)]
    key_column = names.index(fields.id or fields.list_keys()[0])
    keys = cells[key_column :: len(names)]
    is_valid = all(map(str.strip, map(bytes.decode, keys))) if fields.id else all(map(bytes.strip, keys))
    has_trailing_cells = not names[-1]
    return rows if is_valid and not has_trailing_cells and names[key_column].encode() not in keys else None


def _split_valid_rows(
    tokenized: bytes,
    first_line: int,
    layout: TableLayout,
    fields: FieldMapping,
    file_name: str,
    report: ReadReport,
    options: ReaderOptions,
) -> tuple[list[int], list[bytes]]:
    """Return the line numbers of the valid rows, and their cells up to the last named column, in row-major order."""
    names = layout.column_names
    id_column = None if fields.id is None else names.index(fields.id)
    column_count = len(names)
    min_cell_count = _count_named_columns(names)
    header_cells = [name.encode() for name in names]
    may_have_quote_error = QUOTE_ERROR_MARKER in tokenized
    line_numbers = []
    valid_cells = []
    for line_number, cells in iter_rows(tokenized, first_line):
        # Concatenated files repeat the header.
        if line_number <= layout.header_line or cells == header_cells:
            continue
        if line_number <= layout.last_title_line:
            problem = "a title above the table"
            report.skipped_records.append({"place": f"{file_name}:{line_number}", "problem": problem})
            continue
        cell_count = len(cells)
        if may_have_quote_error and has_quote_error(cells):
            problem = QUOTE_ERROR
        elif cell_count < min_cell_count or (
            cell_count > column_count and any(map(bytes.strip, cells[column_count:]))
        ):
            problem = f"this row has {cell_count} cells instead of {column_count}"
        elif id_column is not None and not cells[id_column].decode().strip():
            problem = f"the field {fields.id} is empty"
        else:
            line_numbers.append(line_number)
            valid_cells += cells[:min_cell_count]
            continue
        report.reject_record(MalformedInputError(f"{file_name}:{line_number}", problem), options)
    return line_numbers, valid_cells


def _count_named_columns(names: list[str]) -> int:
    """Return the number of columns up to the last that has a name. A row may omit the others."""
    return max(index + 1 for index, name in enumerate(names) if name)


def _parse_chunk(
    tokenized: bytes,
    first_line: int,
    layout: TableLayout,
    fields: FieldMapping,
    file_name: str,
    encoding: str,
    options: ReaderOptions,
) -> Batch:
    report = ReadReport(encodings=[(file_name, encoding)])
    line_numbers, cells = _split_regular_chunk(tokenized, first_line, layout, fields) or _split_valid_rows(
        tokenized, first_line, layout, fields, file_name, report, options
    )
    names = layout.column_names[: _count_named_columns(layout.column_names)]

    def get_column(key: str | None) -> list[bytes]:
        return [b""] * len(line_numbers) if key is None else cells[names.index(key) :: len(names)]

    docno_prefix = make_docno_prefix(file_name)
    columns = (
        line_numbers,
        [f"{docno_prefix}{line_number}" for line_number in line_numbers]
        if fields.id is None
        else map(bytes.decode, get_column(fields.id)),
        map(bytes.decode, get_column(fields.title)),
        map(b"\n".join, zip(*map(get_column, fields.texts or [None]), strict=True)),
        map(bytes.decode, get_column(fields.label)),
        repeat(fields.title in fields.texts),
    )
    # Unlike `Record._make`, this runs no Python code per row.
    records = list(map(partial(tuple.__new__, Record), zip(*columns, strict=False)))
    if records:
        report.mark_record_options()
    metadata = _collect_metadata(cells, names, fields, layout.decimal_comma_columns, options)
    return Batch.from_records(
        apply_strip_html(records, report, options), file_name, report, metadata=metadata
    )


def iter_tokenized_chunks(
    stream: ByteStream,
    declared_encoding: str | None,
    delimiter: int,
    column_count: int = 0,
    prefer_single_line: bool = False,
) -> Iterator[tuple[bytes, int, str]]:
    """Yield the result of `tokenize_rows` for each chunk of whole rows, with its first line and its encoding."""
    chunks = iter_record_chunks(stream, find_last_line_end)
    remainder = b""  # An incomplete row from the previous chunk.
    next_chunk = next(chunks, None)
    while next_chunk:
        data, first_line = next_chunk
        next_chunk = next(chunks, None)
        data, encoding = convert_to_utf8(data, declared_encoding)
        data = remainder + data
        first_line -= remainder.count(b"\n")
        # In TSV, a quote that is still open past the size limit is literal.
        is_oversized = len(remainder) > MAX_RECORD_BYTES
        if is_oversized and delimiter != TAB:
            raise make_size_error(f"{stream.name}:{first_line}", "a quoted cell that starts here")
        tokenized, consumed_size = tokenize_rows(
            data,
            delimiter,
            is_final=is_oversized or not next_chunk,
            column_count=column_count,
            prefer_single_line=prefer_single_line,
        )
        remainder = data[consumed_size:]
        yield tokenized, first_line, encoding


def read_delimited(
    stream: ByteStream, declared_encoding: str | None, options: ReaderOptions
) -> Iterator[ParseTask]:
    """Read a CSV or TSV file. Tokenizing is sequential, because a quoted cell may span chunks."""
    file_name = stream.name
    head = decode_head(stream.peek(HEAD_BYTES), declared_encoding)
    if not head.strip(DELIMITERS + b' "\n'):
        yield ParseTask.from_report(ReadReport([(file_name, 0)]))
        return
    layout, fields = infer_layout(head, file_name, options.inherit_fields("records"))
    if layout.delimiter == ord(";"):
        rows = iter_rows(
            tokenize_rows(
                head[: find_last_line_end(head)] if len(head) >= HEAD_BYTES else head, layout.delimiter
            )[0]
        )
        cells = [decode_cells(cells) for line_number, cells in rows if line_number > layout.header_line]
        cells = [row for row in cells if row != layout.column_names]
        layout = layout._replace(
            decimal_comma_columns=find_decimal_comma_columns(cells, len(layout.column_names))
        )
    # The format "csv" selects standard quoting, whatever the delimiter. With one column, the cell
    # count cannot distinguish a quoted cell from stray quotes, so the rest of the file must.
    is_strict = options.format == "csv" or (len(layout.column_names) == 1 and has_standard_quoting(head))

    for tokenized, first_line, encoding in iter_tokenized_chunks(
        stream,
        declared_encoding,
        layout.delimiter,
        column_count=0 if is_strict else len(layout.column_names),
        prefer_single_line=not layout.header_line and not is_strict,
    ):
        yield ParseTask(
            len(tokenized),
            partial(_parse_chunk, tokenized, first_line, layout, fields, file_name, encoding, options),
        )
