"""The types that readers and the pipeline exchange: options, document batches and read reports."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from covey.errors import InputError, format_option
from covey.formats.encodings import check_encoding
from covey.formats.headers import normalize_field_name
from covey.formats.streams import MAX_RECORD_BYTES, ByteStream, MalformedInputError, make_size_error
from covey.index.metadata_encoding import encode_column
from covey.kernels.string_table import STRING_PADDING, encode_lines
from covey.options import DATE_ORDERS, INPUT_FORMATS, validate_choice
from covey.runtime.jit import kernel_no_alloc

BATCH_BYTES = 4 << 20
MAX_ID_BYTES = 4096
MAX_TOKEN_BYTES = 1 << 20
MAX_TITLE_LENGTH = 1000
MAX_METADATA_FIELDS = 2000
# The attributes of `ReaderOptions` that select fields, with the parameter that sets each.
FIELD_PARAMETERS = {
    "id_field": "id_field",
    "title_field": "title_field",
    "text_fields": "text_field",
    "label_field": "label_field",
    "tags": "tags",
}
# These options are checked and stored like the field options, under the reader name "markup".
MARKUP_PARAMETERS = ("record_tag", "strip_html")


def _parse_name_list(names: str | Sequence[str] | None) -> list[str]:
    return [
        name.strip() for name in (names.split(",") if isinstance(names, str) else names or ()) if name.strip()
    ]


def _parse_metadata_fields(names: str | Sequence[str] | None) -> list[str] | None:
    """Return the names of the metadata fields to store, or None for all."""
    keyword = names.strip().lower() if isinstance(names, str) else None
    if names is None or keyword == "all":
        return None
    return [] if keyword == "none" else _parse_name_list(names)


class ReaderOptions:
    """How to read sources. `covey.ingest.pipeline.ingest` describes each option."""

    def __init__(
        self,
        format: str | None = None,
        encoding: str | None = None,
        exclude: str | Sequence[str] = (),
        tags: str | Sequence[str] | None = None,
        id_field: str | None = None,
        title_field: str | None = None,
        text_field: str | Sequence[str] | None = None,
        label_field: str | None = None,
        skip_bad: bool = False,
        *,
        record_tag: str | None = None,
        strip_html: bool | None = None,
        metadata_fields: str | Sequence[str] | None = None,
        date_field: str | None = None,
        date_order: str | None = None,
    ) -> None:
        if encoding:
            check_encoding(encoding)
        self.format = format and validate_choice("format", format.lower(), INPUT_FORMATS)
        self.encoding = encoding
        self.skip_bad = skip_bad
        self.exclude = [exclude] if isinstance(exclude, str) else list(exclude)
        self.tags = tuple(tag.upper() for names in _parse_name_list(tags) for tag in names.split())
        self.id_field = id_field
        self.title_field = title_field
        self.label_field = label_field
        self.text_fields = _parse_name_list(text_field)
        self.record_tag = record_tag
        self.strip_html = strip_html
        self.date_field = date_field
        self.date_order = date_order and validate_choice("date_order", date_order.lower(), DATE_ORDERS)
        self.metadata_fields = _parse_metadata_fields(metadata_fields)
        # The field options of earlier ingests, by reader: "records", "sgml", "files" or "markup".
        self.stored_fields: dict[str, dict[str, Any]] = {}
        self.inherited_names: set[str] = set()

    def keeps_metadata_field(self, name: str) -> bool:
        """Return whether the field `name`, in any case, is stored as metadata."""
        if self.metadata_fields is None:
            return True
        return normalize_field_name(name) in map(normalize_field_name, self.get_named_metadata_fields())

    def get_named_metadata_fields(self) -> list[str]:
        """Return the fields that `metadata_fields` and `date_field` name."""
        return [*(self.metadata_fields or ()), *([self.date_field] if self.date_field else [])]

    def get_explicit_fields(self) -> dict[str, Any]:
        """Return the field options that the caller passed, by attribute name."""
        names = [name for name in (*FIELD_PARAMETERS, *MARKUP_PARAMETERS) if name not in self.inherited_names]
        return {name: value for name in names if (value := getattr(self, name))}

    def get_markup_option(self, name: str) -> Any:
        """Return the explicit value of one of `MARKUP_PARAMETERS`, or else that of an earlier ingest."""
        value = getattr(self, name)
        return value if value or value is False else self.stored_fields.get("markup", {}).get(name)

    def inherit_fields(self, reader: str) -> ReaderOptions:
        """Return options in which unset field options take the values stored for `reader`."""
        if not self.stored_fields:
            return self
        options = copy(self)
        options.inherited_names = set()
        for name, value in self.stored_fields.get(reader, {}).items():
            if not getattr(self, name) and not (name == "tags" and self.text_fields):
                setattr(options, name, value)
                options.inherited_names.add(name)
        return options

    def drop_inherited_fields(self, has_field: Callable[[str], bool] = lambda _: False) -> ReaderOptions:
        """Return a copy without the inherited options that name a field for which `has_field` is false."""
        options = copy(self)
        for name in self.inherited_names:
            value = getattr(self, name)
            if value and not all(map(has_field, [value] if isinstance(value, str) else value)):
                setattr(options, name, None if isinstance(value, str) else [])
        return options


@dataclass
class ReadReport:
    """What the readers observed. `files` has (name, document count) in input order; a name may repeat."""

    files: list[tuple[str, int]] = field(default_factory=list)
    encodings: list[tuple[str, str]] = field(default_factory=list)
    skipped_files: list[dict[str, str]] = field(default_factory=list)
    skipped_records: list[dict[str, str]] = field(default_factory=list)
    sgml: bool = False
    applied_options: set[tuple[str, str]] = field(default_factory=set)  # (reader, attribute of ReaderOptions)
    matched_tags: set[str] = field(default_factory=set)

    def mark_record_options(self) -> None:
        """Mark the field options as applied. Record readers refuse a field that does not exist."""
        self.applied_options |= {("records", name) for name in FIELD_PARAMETERS if name != "tags"}

    def mark_markup_option(self, name: str) -> None:
        self.applied_options.add(("markup", name))

    def reject_record(self, error: MalformedInputError, options: ReaderOptions) -> None:
        """Raise `error`, or list the record as skipped if `options.skip_bad`."""
        if not options.skip_bad:
            raise error
        self.skipped_records.append({"place": error.location, "problem": error.problem})

    def extend(self, other: ReadReport) -> None:
        self.files += other.files
        self.encodings += other.encodings
        self.skipped_files += other.skipped_files
        self.skipped_records += other.skipped_records
        self.sgml |= other.sgml
        self.applied_options |= other.applied_options
        self.matched_tags |= other.matched_tags

    def format_location(self, document: int, lines: NDArray[np.int64]) -> str:
        """Return the file and line of a document."""
        ends = np.cumsum([count for _, count in self.files])
        return f"{self.files[int(np.searchsorted(ends, document, side='right'))][0]}:{lines[document]}"


class Record(NamedTuple):
    """One document. Its title is indexed before its text, unless the text already holds it."""

    line: int
    docno: str
    title: str
    text: bytes
    label: str = ""
    title_in_text: bool = False


class Batch(NamedTuple):
    """Concatenated UTF-8 documents, each followed by a line feed, with their ids, titles and labels as lines.

    `sizes` has shape (3, document_count). Its rows are each document's size in bytes, the offset of its
    stored text (a title may precede it), and its line number in its file. `metadata` maps a field name to
    its raw values, one for each document and None where missing, or to the
    `bytes` that `encode_column` makes of them.
    """

    report: ReadReport
    text: bytes | bytearray | memoryview = b""
    sizes: NDArray[np.int64] = np.zeros((3, 0), np.int64)
    docnos: bytes = b""
    titles: bytes = b""
    labels: bytes = b""
    metadata: Mapping[str, Sequence[Any]] = MappingProxyType({})

    @classmethod
    def from_records(
        cls,
        records: list[Record],
        name: str,
        report: ReadReport,
        metadata: Mapping[str, Sequence[Any]] | None = None,
    ) -> Batch:
        parts: list[bytes] = []
        sizes = []
        for line, _, title, text, _, title_in_text in records:
            title_line = f"{title}\n".encode(errors="replace") if title and not title_in_text else b""
            parts += (title_line, text, b"\n")
            sizes.append((len(title_line) + len(text) + 1, len(title_line), line))
        report.files.append((name, len(records)))
        return cls(
            report,
            b"".join(parts),
            np.array(sizes, np.int64).reshape(-1, 3).T,
            encode_lines(" ".join(record.docno.split()) for record in records),
            encode_lines(" ".join(record.title[:MAX_TITLE_LENGTH].split()) for record in records),
            encode_lines(" ".join(record.label[:MAX_TITLE_LENGTH].split()) for record in records),
            metadata or {},
        )

    @classmethod
    def concatenate(cls, batches: list[Batch]) -> Batch:
        """Return one batch, whose text is a padded `bytearray` and whose metadata is encoded."""
        report = ReadReport()
        for batch in batches:
            report.extend(batch.report)
        return cls(
            report,
            text=bytearray().join([*(batch.text for batch in batches), STRING_PADDING]),
            sizes=np.hstack([batch.sizes for batch in batches]),
            docnos=b"".join(batch.docnos for batch in batches),
            titles=b"".join(batch.titles for batch in batches),
            labels=b"".join(batch.labels for batch in batches),
            metadata=_concatenate_metadata(batches),
        )


def check_metadata_field_count(field_count: int, source: str) -> None:
    if field_count > MAX_METADATA_FIELDS:
        raise InputError(
            f"{source}: {field_count:,} metadata fields are over the limit of {MAX_METADATA_FIELDS:,}. "
            f"Pass {format_option('metadata_fields')} with the fields to store, or none."
        )


def _concatenate_metadata(batches: list[Batch]) -> dict[str, bytes]:
    """Return the encoded column of each field that any of `batches` has."""
    names: dict[str, None] = {}
    for batch in filter(lambda batch: batch.metadata, batches):
        names |= dict.fromkeys(batch.metadata)
        check_metadata_field_count(
            len(names), batch.report.files[0][0] if batch.report.files else "The input"
        )
    columns = {}
    for name in names:
        parts: list[bytes] = []
        raw_values: list[Any] = []  # Of consecutive batches, since a batch may have only one document.
        for batch in batches:
            document_count = batch.sizes.shape[1]
            values = batch.metadata.get(name, b"\n" * document_count)
            if isinstance(values, bytes):
                parts += (encode_column(raw_values), values) if raw_values else (values,)
                raw_values = []
            elif len(values) == document_count:
                raw_values.extend(values)
            else:
                raise ValueError(
                    f"metadata field {name} has {len(values)} values for {document_count} documents"
                )
        parts.append(encode_column(raw_values))
        columns[str(name)] = b"".join(parts)
    return columns


class ParseTask(NamedTuple):
    """A deferred parse of about `size` bytes of input, which any thread may run."""

    size: int
    parse: Callable[[], Batch]

    @classmethod
    def from_report(cls, report: ReadReport) -> ParseTask:
        return cls(0, lambda: Batch(report))

    @classmethod
    def from_skipped_file(cls, name: str, reason: str) -> ParseTask:
        return cls.from_report(ReadReport(skipped_files=[{"file": name, "reason": reason}]))


@kernel_no_alloc
def _count_line_feeds(data: NDArray[np.uint8]) -> int:
    count = 0
    for index in range(len(data)):
        count += data[index] == 10
    return count


def find_last_line_end(data: bytes) -> int:
    return data.rfind(b"\n") + 1


def iter_record_chunks(
    stream: ByteStream, find_last_end: Callable[[bytes], int]
) -> Iterator[tuple[bytes, int]]:
    """Yield chunks that hold whole records, each with the number of its first line.

    `find_last_end(data)` is the offset at which the last whole record in `data` ends, or 0.
    """
    parts: list[bytes] = []
    size = 0
    line = 1
    target_size = BATCH_BYTES
    for chunk in stream:
        parts.append(chunk)
        size += len(chunk)
        if size >= target_size:
            data = b"".join(parts)
            if end := find_last_end(data):
                yield data[:end], line
                line += _count_line_feeds(np.frombuffer(data, np.uint8, end))
            parts = [data[end:]]
            size = len(data) - end
            if size > MAX_RECORD_BYTES:
                raise make_size_error(f"{stream.name}:{line}", "a record that starts here")
            # Doubling keeps the time linear in the size of a long record.
            target_size = max(BATCH_BYTES, min(2 * size, MAX_RECORD_BYTES + 1))
    yield b"".join(parts), line


def make_field_error(location: str, problem: str, names: Sequence[str], hint: str) -> InputError:
    """Return an error for `problem` at `location` that lists the available field `names`."""
    field_list = ", ".join(str(name)[:40] for name in names[:30])
    return InputError(f"{location}: {problem}. The fields are: {field_list}. {hint}.")
