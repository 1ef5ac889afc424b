"""Readers of mbox files and single messages, with MIME parts and headers decoded."""

import re
from collections.abc import Iterator
from contextlib import suppress
from email import message_from_bytes
from email.errors import HeaderParseError
from email.header import decode_header
from email.message import Message
from email.policy import Compat32
from email.utils import parsedate_to_datetime
from pathlib import PurePath
from typing import Any

from covey.formats.streams import ByteStream, MalformedInputError
from covey.ingest.batch import ParseTask, ReaderOptions, ReadReport
from covey.ingest.readers.documents import decode_labelled_text, read_whole_file
from covey.ingest.readers.fields import FieldMapping
from covey.ingest.readers.record_streams import LocatedRecord, read_located_records, split_records
from covey.ingest.readers.text_detection import MBOX_SEPARATOR
lazy from covey.ingest.readers.sgml import read_page

# `mailbox.mbox` needs a stored file, and starts a message at any line of a body that begins with "From ".
_MESSAGE_START = re.compile(b"\n" + MBOX_SEPARATOR)
_QUOTED_FROM_LINE = re.compile(rb"\n>(>*From )")
_ENCODED_WORDS = re.compile(r"=\?[^?\s]+\?[BbQq]\?[^?]*\?=(?:\s*=\?[^?\s]+\?[BbQq]\?[^?]*\?=)*")
_MESSAGE_FIELDS = FieldMapping(id="id", title="subject", texts=["body"], label=None)
_MAX_HEADER_LENGTH = 10_000
_NESTING_PROBLEM = "the MIME parts of this message are nested too deeply"


class _RawHeaderPolicy(Compat32):
    """Returns headers unparsed, with 8-bit bytes as surrogates. `email.policy.default` is far slower."""

    def header_fetch_parse(self, name: str, value: str) -> str:
        return value[:_MAX_HEADER_LENGTH]


_POLICY = _RawHeaderPolicy()


def _decode_words(match: re.Match[str]) -> str:
    """Return the text of consecutive RFC 2047 encoded words."""
    try:
        parts = decode_header(match[0])
    except HeaderParseError:
        return match[0]
    return "".join(
        decode_labelled_text(part, charset) if isinstance(part, bytes) else part for part, charset in parts
    )


def _get_header(message: Message, name: str, charset: str | None) -> str:
    value = message.get(name, "")
    if not value.isascii():
        value = decode_labelled_text(value.encode(errors="surrogateescape"), charset)
    return " ".join(_ENCODED_WORDS.sub(_decode_words, value).split())


def _extract_body(part: Any, is_transcoded: bool) -> str:
    """Return the text of a MIME part, without attachments. Of alternatives, the first with text is used."""
    content_type = part.get_content_type()
    if part.is_multipart():
        texts = (_extract_body(child, is_transcoded) for child in part.get_payload())
        nonblank_texts = filter(str.strip, texts)
        return (
            next(nonblank_texts, "") if content_type == "multipart/alternative" else "\n".join(nonblank_texts)
        )
    # A multipart without a valid boundary has a text payload.
    is_text = content_type in ("text/plain", "text/html") or content_type.startswith("multipart/")
    if not is_text or part.get_content_disposition() == "attachment":
        return ""
    is_8bit = part.get("content-transfer-encoding", "").strip().lower() not in ("base64", "quoted-printable")
    charset = "utf-8" if is_transcoded and is_8bit else part.get_content_charset()
    text = decode_labelled_text(part.get_payload(decode=True), charset).replace("\r\n", "\n")
    return read_page(text.encode())[1].decode() if content_type == "text/html" else text


def _load_message(data: bytes) -> Message:
    """Like `message_from_bytes`, but without its slow loop over the lines of a body that has no parts."""
    header, separator, body = data.partition(b"\n\n")
    message = message_from_bytes(header + separator, policy=_POLICY)
    # A payload here means that an invalid header line started the body early.
    if message.get_content_maintype() != "text" or message.get_payload():
        return message_from_bytes(data, policy=_POLICY)
    message.set_payload(body.decode("ascii", "surrogateescape"))
    return message


def _parse_message(data: bytes, declared_encoding: str | None) -> dict[str, Any]:
    message = _load_message(data)
    charset = "utf-8" if declared_encoding else message.get_content_charset()
    date = None
    with suppress(ValueError, OverflowError):
        date = parsedate_to_datetime(message.get("date", "")).isoformat()
    return {
        "id": _get_header(message, "message-id", charset).strip("<>"),
        "subject": _get_header(message, "subject", charset),
        "body": _extract_body(message, is_transcoded=bool(declared_encoding)).strip(),
        "from": _get_header(message, "from", charset),
        "to": _get_header(message, "to", charset),
        "date": date,
    }


def read_mbox(
    stream: ByteStream, declared_encoding: str | None, options: ReaderOptions
) -> Iterator[ParseTask]:
    """Read one document per message. Its id is its Message-ID."""
    report = ReadReport()

    def iter_messages() -> Iterator[LocatedRecord]:
        for line_number, data in split_records(stream, _MESSAGE_START):
            try:
                record = _parse_message(_QUOTED_FROM_LINE.sub(rb"\n\1", data), declared_encoding)
            except RecursionError:
                error = MalformedInputError(f"{stream.name}:{line_number}", _NESTING_PROBLEM)
                report.reject_record(error, options)
            else:
                yield line_number, record

    return read_located_records(iter_messages(), stream.name, report, options)


def read_message(
    stream: ByteStream, declared_encoding: str | None, options: ReaderOptions, docno: str
) -> Iterator[ParseTask]:
    """Read a file that is one message as the document `docno`."""
    records = []
    if data := read_whole_file(stream).lstrip():
        try:
            message = _parse_message(data, declared_encoding)
        except RecursionError:
            raise MalformedInputError(f"{stream.name}:1", _NESTING_PROBLEM) from None
        records.append((1, message | {"id": docno, "folder": PurePath(docno).parent.name}))
    if options.inherit_fields("files").label_field == "folder":
        options = options.inherit_fields("files")
    return read_located_records(records, stream.name, ReadReport(), options, _MESSAGE_FIELDS)
