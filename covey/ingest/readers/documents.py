"""Readers of files that are one document each: plain text, Markdown and HTML."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import PurePath
from typing import NamedTuple

from covey.formats.encodings import convert_to_utf8
from covey.formats.streams import MAX_RECORD_BYTES, ByteStream, MalformedInputError, make_size_error
from covey.ingest.batch import Batch, ParseTask, ReaderOptions, ReadReport, Record
from covey.ingest.readers.field_values import apply_strip_html
from covey.ingest.readers.sample import FileSample
lazy from covey.ingest.readers.sgml import read_page

HTML_START = re.compile(rb"(?i)\s*(<\?xml[^<>]*>\s*)?<(!doctype html|html|head|body)[\s>]")
# YAML or TOML front matter, and the title in it. A YAML value may continue on indented lines.
_FRONT_MATTER = re.compile(
    rb"(?s)\s*+(?:---|\+\+\+)[ \t]*(\n.{0,20000}?)\n(?:---|\+\+\+|\.\.\.)[ \t]*(?:\n|\Z)"
)
_FRONT_MATTER_TITLE = re.compile(r"(?i)\ntitle[ \t]*[:=][ \t]*(?:[>|][+-]?(?=\n))?(.*(?:\n[ \t]+.*)*)")
_QUOTED_VALUE = re.compile(r""""((?:[^"\\]|\\.)*)"|'((?:[^']|'')*)'""")
_MARKDOWN_HEADING = re.compile(rb"\s*+#+ +([^\n]+)")
# Senders and servers often label a superset with the name of its subset.
_SUPERSET_ENCODINGS = {"iso-8859-1": "cp1252", "gb2312": "gb18030", "gbk": "gb18030", "shift_jis": "cp932"}
_FILE_OVERHEAD_BYTES = 1000  # The fixed cost of parsing a file, in equivalent bytes of text.


class ExtractedText(NamedTuple):
    """A document's UTF-8 text, its title, and the file's original encoding, or "" for a binary format."""

    text: bytes
    encoding: str
    title: str = ""


class InvalidDocumentError(Exception):
    """Raised by an `Extractor` for a malformed file. Its message describes the problem."""


class SkippedDocumentError(Exception):
    """Raised by an `Extractor` for a valid file that has no readable text. Its message is the skip reason."""


# Takes a file's bytes and its declared encoding.
type Extractor = Callable[[bytes, str | None], ExtractedText]


def decode_labelled_text(data: bytes, charset: str | None, html: bool = False) -> str:
    """Return `data` decoded as the MIME `charset`, or by detection if that label is absent or wrong."""
    with suppress(LookupError, ValueError):
        if charset:
            text = data.decode(_SUPERSET_ENCODINGS.get(charset.lower(), charset))
            text.encode()  # Refuses the lone surrogates that codecs such as UTF-7 can produce.
            return text
    return convert_to_utf8(data, None, html)[0].decode()


def detect_html(sample: FileSample) -> str | None:
    return "html" if not sample.suffix_format and HTML_START.match(sample.head) else None


def extract_plain_text(data: bytes, declared_encoding: str | None) -> ExtractedText:
    return ExtractedText(*convert_to_utf8(data, declared_encoding))


def _parse_front_matter_title(front_matter: str) -> str:
    match = _FRONT_MATTER_TITLE.search(front_matter)
    value = " ".join(match[1].split()) if match else ""
    if not (quoted := _QUOTED_VALUE.match(value)):
        return value.partition(" #")[0]
    return quoted[2].replace("''", "'") if quoted[1] is None else re.sub(r'\\(["\\])', r"\1", quoted[1])


def extract_markdown(data: bytes, declared_encoding: str | None) -> ExtractedText:
    """Return the whole file, with the title from its front matter, or else from a first-line heading."""
    text, encoding = convert_to_utf8(data, declared_encoding)
    front_matter = _FRONT_MATTER.match(text)
    title = _parse_front_matter_title(front_matter[1].decode()) if front_matter else ""
    if not title and (heading := _MARKDOWN_HEADING.match(text, front_matter.end() if front_matter else 0)):
        title = heading[1].decode().rstrip("# ")
    return ExtractedText(text, encoding, title)


def extract_html(data: bytes, declared_encoding: str | None) -> ExtractedText:
    markup, encoding = convert_to_utf8(data, declared_encoding, html=True)
    title, text = read_page(markup)
    return ExtractedText(text, encoding, title)


def _parse_document(
    extract: Extractor,
    data: bytes,
    declared_encoding: str | None,
    file_name: str,
    docno: str,
    options: ReaderOptions,
) -> Batch:
    report = ReadReport()
    try:
        text, encoding, title = extract(data, declared_encoding)
    except SkippedDocumentError as error:
        return ParseTask.from_skipped_file(file_name, str(error)).parse()
    except InvalidDocumentError as error:
        report.reject_record(MalformedInputError(file_name, str(error)), options)
        return Batch(report)
    if encoding:
        report.encodings.append((file_name, encoding))
    label = ""
    if options.inherit_fields("files").label_field == "folder":
        label = PurePath(docno).parent.name
        report.applied_options.add(("files", "label_field"))
    records = [Record(1, docno, title or PurePath(docno).stem, text, label, title_in_text=True)]
    if extract is extract_html:
        report.mark_markup_option("strip_html")  # A second pass would remove escaped tags, which are text.
    else:
        records = apply_strip_html(records, report, options)
    return Batch.from_records(records, file_name, report)


def read_whole_file(stream: ByteStream) -> bytes:
    """Return the bytes of a file that is one document, which must be within `MAX_RECORD_BYTES`."""
    data = stream.read(MAX_RECORD_BYTES + 1)
    if len(data) > MAX_RECORD_BYTES:
        raise make_size_error(f"{stream.name}:1", "this document")
    return data


def read_document(
    stream: ByteStream, declared_encoding: str | None, options: ReaderOptions, extract: Extractor, docno: str
) -> Iterator[ParseTask]:
    """Yield the task that parses `stream` as the one document `docno`. A blank file has no document."""
    data = read_whole_file(stream)
    if not data.strip():
        yield ParseTask.from_report(ReadReport([(stream.name, 0)]))
        return
    yield ParseTask(
        len(data) + _FILE_OVERHEAD_BYTES,
        partial(_parse_document, extract, data, declared_encoding, stream.name, docno, options),
    )
