"""Reader of JSON Lines, and of other JSON files: arrays, wrapped arrays and concatenated values."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from typing import Any

import orjson

from covey.formats.encodings import convert_to_utf8
from covey.formats.streams import ByteStream, MalformedInputError
from covey.ingest.batch import (
    Batch,
    ParseTask,
    ReaderOptions,
    ReadReport,
    find_last_line_end,
    iter_record_chunks,
)
from covey.ingest.readers.fields import FieldMapping
from covey.ingest.readers.json_layouts import JsonDocuments, is_api_page
from covey.ingest.readers.json_scanner import JsonScanner
from covey.ingest.readers.python_objects import convert_to_records
from covey.ingest.readers.records import (
    NumberedRecord,
    build_batch,
    capture_malformed_input,
    infer_fields,
    read_records,
)
from covey.ingest.readers.sample import FileSample

_FIRST_KEY = re.compile(rb'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:')
_PEEK_BYTES = 1 << 20
_SAMPLE_LINE_COUNT = 3


def detect_json(sample: FileSample) -> str | None:
    """Return "jsonl" if the file starts with a JSON object. A suffix wins unless `text_field` is set."""
    may_override_suffix = not sample.suffix_format or sample.options.text_fields
    return "jsonl" if may_override_suffix and _FIRST_KEY.match(sample.head) else None


def _parse_exact_json(data: bytes) -> Any:
    """Return the JSON value with exact integers, or a `ValueError` that describes the syntax error."""
    try:
        return json.loads(data.decode())
    except RecursionError:
        return ValueError("this JSON is nested too deeply")
    except ValueError as error:
        return ValueError(f"this is not JSON ({error})")


def _parse_json_line(line: bytes) -> Any:
    """Like `_parse_exact_json`, but with the faster orjson wherever that gives the same fields."""
    # orjson refuses NaN and lone surrogates, which Python programs write.
    with suppress(orjson.JSONDecodeError):
        record = orjson.loads(line)
        # It also rounds an integer of over 64 bits to a float.
        values = record.values() if type(record) is dict else ()
        if float not in map(type, values) or all(
            type(value) is not float or abs(value) < 2**63 for value in values
        ):
            return record
    return _parse_exact_json(line)


def _iter_json_lines(data: bytes, first_line: int) -> Iterator[NumberedRecord]:
    for line_number, line in enumerate(data.split(b"\n"), first_line):
        if line and not line.isspace():
            yield line_number, _parse_json_line(line)


def _parse_chunk(
    data: bytes,
    first_line: int,
    fields: FieldMapping | None,
    file_name: str,
    declared_encoding: str | None,
    options: ReaderOptions,
) -> Batch:
    data, encoding = convert_to_utf8(data, declared_encoding)
    report = ReadReport(encodings=[(file_name, encoding)])
    return build_batch(_iter_json_lines(data, first_line), fields, file_name, report, options)


def _read_json_values(
    stream: ByteStream, declared_encoding: str | None, options: ReaderOptions, has_row_arrays: bool
) -> Iterator[ParseTask]:
    """Read a sequence of JSON values. With `has_row_arrays`, each is one document, even if it is an array."""
    scanner = JsonScanner(stream, declared_encoding)
    documents = JsonDocuments(scanner, options)
    errors: list[MalformedInputError] = []
    values = capture_malformed_input(scanner.iter_values() if has_row_arrays else documents, errors)
    # The first document determines the array to which the field options are relative.
    head = list(islice(values, 1))
    options = documents.get_record_options()
    yield from read_records(convert_to_records(chain(head, values), options), stream.name, options)
    encodings = [(stream.name, encoding) for encoding in scanner.encodings]
    yield ParseTask.from_report(ReadReport([(stream.name, 0)], encodings))
    if errors:
        raise errors[0]


def _is_json_lines(lines: list[bytes], values: list[Any], options: ReaderOptions) -> bool:
    """Return whether a file has one record per line, from its first `lines` and their parsed `values`."""
    if len(lines) < 2 or lines[0].startswith(b"[") or lines[0].endswith((b"{", b"[")):
        return False
    if isinstance(values[0], str) or is_api_page(values[0], options):
        return False
    # If the first line is malformed, another decides, so that `skip_bad` loses only that line.
    return any(isinstance(value, dict) for value in values[: 1 if lines[0].endswith(b",") else None])


def read_json(
    stream: ByteStream, declared_encoding: str | None, options: ReaderOptions
) -> Iterator[ParseTask]:
    """Read a JSON file. Unless it is JSON Lines, record numbers serve as line numbers."""
    file_name = stream.name
    options = options.inherit_fields("records")
    head = stream.peek(_PEEK_BYTES)
    lines = [match[0].rstrip() for match in islice(re.finditer(rb"\S.*", head), _SAMPLE_LINE_COUNT)]
    # Only the structure matters here, so bytes of another encoding are dropped.
    values = [_parse_json_line(line.decode(errors="ignore").encode()) for line in lines]
    if not _is_json_lines(lines, values, options):
        has_row_arrays = len(lines) > 1 and isinstance(values[0], list) and dict not in map(type, values[0])
        yield from _read_json_values(stream, declared_encoding, options, has_row_arrays)
        return

    fields = None
    for data, first_line in iter_record_chunks(stream, find_last_line_end):
        if fields is None:
            utf8_data, _ = convert_to_utf8(data, declared_encoding)
            fields = infer_fields(_iter_json_lines(utf8_data, first_line), file_name, options)
        yield ParseTask(
            len(data), partial(_parse_chunk, data, first_line, fields, file_name, declared_encoding, options)
        )
