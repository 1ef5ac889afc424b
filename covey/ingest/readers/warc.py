"""Reader of web archives: the HTML and plain-text responses of WARC files, and the text of WET files."""

import re
from collections.abc import Iterator
from itertools import count
from typing import Any

from warcio.archiveiterator import WARCIterator
from warcio.bufferedreaders import BufferedReader, ChunkedDataException
from warcio.exceptions import ArchiveLoadFailed
from warcio.statusandheaders import StatusAndHeadersParserException

from covey.formats import streams
from covey.formats.streams import MAX_RECORD_BYTES, ByteStream, MalformedInputError, make_size_error
from covey.ingest.batch import BATCH_BYTES, ParseTask, ReaderOptions, ReadReport
from covey.ingest.readers.documents import HTML_START, decode_labelled_text
from covey.ingest.readers.record_streams import LocatedRecord, read_located_records
from covey.ingest.readers.records import RECORD_OVERHEAD_BYTES, capture_malformed_input
lazy from covey.ingest.readers.sgml import read_pages

_CONTENT_RECORD_TYPES = ("response", "conversion", "resource")
_HTML_TYPES = ("text/html", "application/xhtml+xml")
_CHARSET = re.compile(r"""charset\s*=\s*["']?([\w.:-]+)""")
# warcio raises AttributeError for a response that has no WARC-Target-URI.
_PARSE_ERRORS = (ArchiveLoadFailed, StatusAndHeadersParserException, ChunkedDataException, AttributeError)


class _RecordIterator(WARCIterator):
    INC_RECORD = ""  # Suppresses a warning on stderr. `err_count` still counts it.


class _BoundedInput:
    """A file object for warcio that raises after `remaining_size` bytes, which bounds a header's size."""

    def __init__(self, stream: ByteStream) -> None:
        self._stream = stream
        self.remaining_size = MAX_RECORD_BYTES

    def read(self, size: int) -> bytes:
        self.remaining_size -= size
        if self.remaining_size < 0:
            raise make_size_error(self._stream.name, "a WARC header")
        return self._stream.read(size)


def _get_text_type(record: Any) -> str | None:
    """Return the Content-Type if `record` is a successful response that may hold text, and otherwise None."""
    content_type = record.content_type
    if headers := record.http_headers:
        content_encoding = headers.get_header("content-encoding", "").lower()
        if content_encoding in ("br", "zstd") and content_encoding not in BufferedReader.DECOMPRESSORS:
            return None
        if not headers.get_statuscode().startswith("2"):
            return None
        content_type = headers.get_header("content-type")
    content_type = (content_type or "").lower()
    return content_type if not content_type or content_type.startswith(("text/plain", *_HTML_TYPES)) else None


def _build_record(
    headers: dict[str, str], payload: bytes, content_type: str, encoding: str | None
) -> dict[str, Any]:
    """Return the fields of a page. If it is HTML, its "text" is the markup as `bytes`."""
    is_html = content_type.startswith(_HTML_TYPES) if content_type else bool(HTML_START.match(payload))
    charset = match[1] if (match := _CHARSET.search(content_type)) else encoding
    text = decode_labelled_text(payload, charset, html=is_html)
    docno = headers.get("warc-trec-id") or headers.get("warc-record-id", "")
    return {
        "id": docno.strip("<>"),
        "title": "",
        "text": text.encode() if is_html else text.strip(),
        "url": headers.get("warc-target-uri"),
        "date": headers.get("warc-date"),
    }


def _iter_pages(stream: ByteStream, report: ReadReport, options: ReaderOptions) -> Iterator[LocatedRecord]:
    file = _BoundedInput(stream)
    archive = _RecordIterator(file, block_size=streams.CHUNK_BYTES)
    nontext_count = 0
    for record_number in count(1):
        location = f"{stream.name}, record {record_number}"
        try:
            if (record := next(archive, None)) is None:
                break
            if record.length is None:
                raise MalformedInputError(location, "this WARC record has no Content-Length")
            file.remaining_size = record.length + MAX_RECORD_BYTES
            headers = {name.lower(): value for name, value in record.rec_headers.headers}
            # wget stores its log and arguments as resources with "metadata:" addresses.
            url = headers.get("warc-target-uri", "")
            has_content = record.rec_type in _CONTENT_RECORD_TYPES and not url.startswith(
                ("metadata:", "dns:")
            )
            content_type = _get_text_type(record) if has_content else None
            payload = b"" if content_type is None else record.content_stream().read(MAX_RECORD_BYTES + 1)
            archive.err_count = 0
            archive.read_to_end()
        except _PARSE_ERRORS:
            raise MalformedInputError(location, "this is not a valid WARC record") from None
        stream.limit.add_bytes(max(0, len(payload) - record.length))
        if record.raw_stream.limit or archive.err_count:
            problem = "this record does not match its Content-Length, so the file may be truncated"
            report.reject_record(MalformedInputError(location, problem), options)
        elif len(payload) > MAX_RECORD_BYTES:
            report.reject_record(make_size_error(location, "this document"), options)
        elif content_type is None or (not content_type and b"\0" in payload):
            nontext_count += has_content
        else:
            yield record_number, _build_record(headers, payload, content_type, options.encoding)
    if nontext_count:
        problem = f"responses without a 2xx status or readable text: {nontext_count:,}"
        report.skipped_records.append({"place": stream.name, "problem": problem})


def _extract_html_pages(chunk: list[LocatedRecord]) -> list[LocatedRecord]:
    """Replace the markup of the HTML pages in `chunk` with their title and text, and return `chunk`."""
    if records := [record for _, record in chunk if isinstance(record["text"], bytes)]:
        for record, (title, text) in zip(
            records, read_pages([record["text"] for record in records]), strict=True
        ):
            # The title is indexed separately from the field "text".
            record["title"], record["text"] = title, text.decode().strip().removeprefix(title).strip()
    return chunk


def _iter_extracted_pages(pages: Iterator[LocatedRecord]) -> Iterator[LocatedRecord]:
    """Yield `pages` without markup. They are extracted in chunks, since a kernel call costs more than a page."""
    errors: list[MalformedInputError] = []
    chunk = []
    size = 0
    for page in capture_malformed_input(pages, errors):
        chunk.append(page)
        size += len(page[1]["text"]) + RECORD_OVERHEAD_BYTES
        if size >= BATCH_BYTES // 8:
            yield from _extract_html_pages(chunk)
            chunk, size = [], 0
    yield from _extract_html_pages(chunk)
    if errors:
        raise errors[0]


def read_warc(
    stream: ByteStream, declared_encoding: str | None, options: ReaderOptions
) -> Iterator[ParseTask]:
    """Read one document per page. Each page declares its own encoding, so `declared_encoding` is unused."""
    report = ReadReport()
    pages = _iter_extracted_pages(_iter_pages(stream, report, options))
    return read_located_records(pages, stream.name, report, options)
