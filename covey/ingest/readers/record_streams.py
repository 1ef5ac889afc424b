"""Shared parts of the readers that parse a stream sequentially into dicts."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice, pairwise
from re import Pattern
from typing import Any

from covey.formats.encodings import convert_to_utf8
from covey.formats.streams import ByteStream, MalformedInputError
from covey.ingest.batch import BATCH_BYTES, ParseTask, ReaderOptions, ReadReport, iter_record_chunks
from covey.ingest.readers.fields import FieldMapping, make_docno_prefix
from covey.ingest.readers.records import (
    RECORD_OVERHEAD_BYTES,
    SAMPLE_RECORD_COUNT,
    build_batch,
    capture_malformed_input,
    infer_fields,
    list_requested_fields,
)

_TAIL_BYTES = 1 << 16  # The end of a chunk, in which its last record usually starts.

type LocatedRecord = tuple[int, dict[str, Any]]  # A line, row or record number, and the record's fields.


def split_records(
    stream: ByteStream, start_pattern: Pattern[bytes], convert: Callable[[bytes], bytes] = bytes
) -> Iterator[tuple[int, bytes]]:
    """Yield the first line number and the bytes of each record, preceded by any text before the first.

    `start_pattern` matches a line feed and the first line of a record. A literal prefix lets `re` skip ahead.
    `convert` is applied to chunks of whole records, which give better evidence of an encoding than one record.
    """

    def find_starts(data: bytes, offset: int = 0) -> list[int]:
        return [match.start() + 1 for match in start_pattern.finditer(data, offset)]

    def find_last_start(data: bytes) -> int:
        return max(find_starts(data, max(0, len(data) - _TAIL_BYTES)) or find_starts(data), default=0)

    for data, line_number in iter_record_chunks(stream, find_last_start):
        data = convert(data)
        for start, stop in pairwise([0, *find_starts(data), len(data)]):
            record = data[start:stop]
            if record.strip():
                yield line_number, record
            line_number += record.count(b"\n")


def make_utf8_converter(
    file_name: str, declared_encoding: str | None, report: ReadReport
) -> Callable[[bytes], bytes]:
    """Return a function that converts a chunk of whole records to UTF-8, and adds its encoding to `report`."""

    def convert_chunk(data: bytes) -> bytes:
        data, encoding = convert_to_utf8(data, declared_encoding)
        report.encodings.append((file_name, encoding))
        return data

    return convert_chunk


def read_located_records(
    records: Iterable[LocatedRecord],
    file_name: str,
    report: ReadReport,
    options: ReaderOptions,
    default_fields: FieldMapping | None = None,
) -> Iterator[ParseTask]:
    """Yield the tasks of `records`. The last has `report`, which their parser updates.

    Unlike `read_records`, this retains each record's location, which also replaces an empty field "id".
    If the parser raises `MalformedInputError`, the earlier records are yielded first, for `skip_bad`.
    `default_fields` replaces inference, which costs more than a small file, unless `options` names a field.
    """
    options = options.inherit_fields("records")
    errors: list[MalformedInputError] = []
    records = capture_malformed_input(records, errors)
    sample = list(islice(records, SAMPLE_RECORD_COUNT))
    fields = None if list_requested_fields(options) else default_fields
    fields = fields or infer_fields(sample, file_name, options)
    docno_prefix = make_docno_prefix(file_name)
    chunk: list[LocatedRecord] = []
    size = 0
    for line_number, record in chain(sample, records):
        if record.get("id") == "":
            record["id"] = f"{docno_prefix}{line_number}"
        chunk.append((line_number, record))
        size += RECORD_OVERHEAD_BYTES + sum([len(value) for value in record.values() if type(value) is str])
        if size >= BATCH_BYTES:
            yield ParseTask(size, partial(build_batch, chunk, fields, file_name, ReadReport(), options))
            chunk, size = [], 0
    yield ParseTask(size, partial(build_batch, chunk, fields, file_name, report, options))
    if errors:
        raise errors[0]
