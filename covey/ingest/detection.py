"""Detection of each file's format, in the order that `covey.input_formats.Reader` documents."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from covey.formats.archives import ZIP_LOCAL_HEADER_SIGNATURE
from covey.formats.delimited import HEAD_BYTES
from covey.formats.encodings import decode_stream
from covey.formats.headers import select_fields
from covey.formats.streams import ByteStream
from covey.formats.unsupported import (
    OLE_SIGNATURE,
    UNKNOWN_BINARY_SKIP_REASON,
    describe_unsupported_binary,
    describe_unsupported_text,
)
from covey.ingest.batch import ReaderOptions
from covey.ingest.readers.registry import find_reader_by_suffix, get_reader, get_suffix, load_function
from covey.ingest.readers.sample import FileSample
from covey.ingest.readers.sgml_detection import TREC_README
from covey.ingest.readers.xml_detection import XML_START
from covey.ingest.sources import Member
from covey.input_formats import READERS, Reader

_SIGNATURE_BYTES = 128
_START_TAG = re.compile(r"<(?:[\w.-]++:)?([\w.-]+)")
# Reads a file of the format "xml" when `record_tag` is not set.
_XML_DOCUMENT_READER = Reader("xml", "document", "documents:extract_html")


class DetectedFile(NamedTuple):
    """A file with its reader, or with the `skip_reason` that names its format if there is no reader."""

    reader: Reader | None
    stream: ByteStream  # The result of `decode_stream`, unless the reader is binary.
    declared_encoding: str | None = None
    skip_reason: str = ""


def detect_format_by_suffix(file_name: str) -> str | None:
    reader = find_reader_by_suffix(file_name)
    return reader.name if reader else None


def make_sample(
    member: Member, head: bytes, declared_encoding: str | None, options: ReaderOptions
) -> FileSample:
    reader = find_reader_by_suffix(member.name)
    # Programs often export HTML or TSV with the suffix .xls, so text overrides a binary format's suffix.
    suffix_format = reader.name if reader and not reader.is_binary else None
    return FileSample(head, declared_encoding, member.relative_path, suffix_format, options, member.name)


def _run_detectors(references: Iterable[str], sample: FileSample) -> Reader | None:
    for reference in filter(None, references):
        if format_name := load_function(reference)(sample):
            return get_reader(format_name)
    return None


def _detect_binary_reader(prefix: bytes, file_name: str) -> Reader | None:
    for reader in READERS:
        if reader.signature and re.match(reader.signature, prefix):
            return reader
    suffix_reader = find_reader_by_suffix(file_name)
    if not suffix_reader or not suffix_reader.is_binary:
        return None
    # A workbook may be in either container, but a Word file in an OLE container is encrypted.
    is_container = prefix.startswith(ZIP_LOCAL_HEADER_SIGNATURE) or (
        prefix.startswith(OLE_SIGNATURE) and suffix_reader.kind == "records"
    )
    return suffix_reader if is_container else None


def _has_record_tag(head: bytes, options: ReaderOptions) -> bool:
    """Return whether `record_tag` applies to a file. That of an earlier ingest must occur in `head`."""
    if options.record_tag or not (tag := options.get_markup_option("record_tag")):
        return bool(options.record_tag)
    tags = set(_START_TAG.findall(head.decode(errors="replace")))
    return bool(select_fields(tags, [tag.strip("<>").rpartition(":")[2]]))


def detect_text_reader(sample: FileSample) -> Reader | None:
    """Return the reader for a file that matches no binary format, or None if it is not text."""
    if (
        sample.suffix_format not in ("markdown", "html")
        and XML_START.match(sample.head)
        and _has_record_tag(sample.head, sample.options)
    ):
        return get_reader("xml")
    if reader := _run_detectors((reader.prefix_detector for reader in READERS), sample):
        return reader
    # With a text suffix, only a NUL in the first code unit (UTF-16 or UTF-32) indicates binary data.
    if b"\0" in sample.head[: 4 if sample.suffix_format else 1024]:
        return None
    default_reader = get_reader(sample.suffix_format or "text")
    if default_reader.kind != "document" or TREC_README.search(sample.relative_path):
        return default_reader
    return _run_detectors((reader.content_detector for reader in READERS), sample) or default_reader


def detect_file(member: Member, options: ReaderOptions) -> DetectedFile:
    assert member.stream
    prefix = member.stream.peek(_SIGNATURE_BYTES)
    suffix = get_suffix(member.name)
    reader = _detect_binary_reader(prefix, member.name)
    if reader is None:
        reader = get_reader(options.format) if options.format else None
        may_be_workbook = reader and reader.name in ("xls", "xlsx") and prefix.startswith(OLE_SIGNATURE)
        if not may_be_workbook and (skip_reason := describe_unsupported_binary(prefix, suffix)):
            return DetectedFile(None, member.stream, skip_reason=skip_reason)
    if reader and reader.is_binary:
        return DetectedFile(reader, member.stream)
    stream, declared_encoding = decode_stream(member.stream, options.encoding)
    if reader is None:
        sample = make_sample(member, stream.peek(HEAD_BYTES), declared_encoding, options)
        if not sample.suffix_format and (skip_reason := describe_unsupported_text(sample.head, suffix)):
            return DetectedFile(None, stream, skip_reason=skip_reason)
        reader = detect_text_reader(sample)
    if reader and reader.name == "xml" and not _has_record_tag(stream.peek(HEAD_BYTES), options):
        reader = _XML_DOCUMENT_READER
    return DetectedFile(reader, stream, declared_encoding, "" if reader else UNKNOWN_BINARY_SKIP_REASON)
