"""Reader of the SMART format, in which Cranfield, CISI, CACM, MED and OHSUMED are distributed."""

import re
from collections.abc import Iterator

from covey.formats.streams import ByteStream, MalformedInputError
from covey.ingest.batch import ParseTask, ReaderOptions, ReadReport
from covey.ingest.readers.record_streams import (
    LocatedRecord,
    make_utf8_converter,
    read_located_records,
    split_records,
)

_RECORD_START = re.compile(rb"\n\.I[ \t]+\S+[ \t]*(?=\n|\Z)")
_ID_LINE = re.compile(r"\.I[ \t]+(\S+)[ \t]*(?=\n|\Z)")
_MARKER_LINE = re.compile(r"\n\.([A-Z])[ \t]*(?=\n|\Z)")
_INLINE_MARKER = re.compile(r"\n\.([A-Z])(?=\s|\Z)")
_YEAR = re.compile(r"\b(?:18|19|20)\d\d\b")
_OHSUMED_YEAR = re.compile(r" (\d\d)\d\d; ")  # As in "Am J Emerg Med 8703; 4(6):491-5".


def _split_items(text: str, separator_pattern: str) -> list[str]:
    return [item for part in re.split(separator_pattern, text) if (item := " ".join(part.split()))]


def _parse_record(docno: str, body: str) -> dict[str, object]:
    """Return the fields of the lines after ".I". Citations (.X) and entry dates (.N) are dropped."""
    # In Cranfield, some lines of text start with ".A" or ".B", so a marker normally has its own line.
    pattern = _MARKER_LINE if _MARKER_LINE.match("\n" + body.lstrip()) else _INLINE_MARKER
    unmarked_text, *parts = pattern.split(body)
    fields = {"W": unmarked_text.strip()}
    for marker, value in zip(parts[::2], parts[1::2], strict=True):
        fields[marker] = f"{fields.get(marker, '')}\n{value}".strip()
    source = fields.get("B") or fields.get("S", "")
    if "U" in fields:
        year = 1900 + int(match[1]) if (match := _OHSUMED_YEAR.search(source)) else None
    else:
        year = int(years[-1]) if (years := _YEAR.findall(source)) else None
    return {
        # OHSUMED's relevance judgments use the MEDLINE identifier in .U.
        "id": fields.get("U") or docno,
        "title": fields.get("T", ""),
        "text": fields["W"],
        "authors": _split_items(fields.get("A", ""), r"[;\n]"),
        "source": " ".join(source.split()) or None,
        "year": year,
        "keywords": _split_items(fields.get("K", ""), ",")
        + _split_items(fields.get("M", "").rstrip("."), ";"),
    }


def read_smart(
    stream: ByteStream, declared_encoding: str | None, options: ReaderOptions
) -> Iterator[ParseTask]:
    """Read one document per ".I" line."""
    report = ReadReport()
    convert = make_utf8_converter(stream.name, declared_encoding, report)

    def iter_records() -> Iterator[LocatedRecord]:
        for line_number, data in split_records(stream, _RECORD_START, convert):
            text = data.decode()
            if match := _ID_LINE.match(text):
                yield line_number, _parse_record(match[1], text[match.end() :])
            else:
                problem = "this text precedes the first .I line of a SMART file"
                report.reject_record(MalformedInputError(f"{stream.name}:{line_number}", problem), options)

    return read_located_records(iter_records(), stream.name, report, options)
