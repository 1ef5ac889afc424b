"""Readers of bibliographic exports: RIS, MEDLINE, and Web of Science in tagged or tabular form."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from rispy import RisParser

from covey.formats.delimited import HEAD_BYTES, QUOTE_ERROR, TAB, decode_cells, has_quote_error, iter_rows
from covey.formats.streams import ByteStream, MalformedInputError
from covey.ingest.batch import ParseTask, ReaderOptions, ReadReport
from covey.ingest.readers.delimited import iter_tokenized_chunks
from covey.ingest.readers.lines import iter_lines
from covey.ingest.readers.record_streams import (
    LocatedRecord,
    make_utf8_converter,
    read_located_records,
    split_records,
)
from covey.ingest.readers.text_detection import match_web_of_science_header

_MAX_TAG_CELL_LENGTH = 5
_YEAR = re.compile(r"\d{4}")
# A spreadsheet program quotes a tab-delimited cell only if it contains one of these characters.
_QUOTED_CELL = re.compile(r'"(?=[^",;]*+[",;].)((?:[^"]|"")*+)"')
_END_LINE = "ER  - "


class _Dialect(NamedTuple):
    """The syntax of a tagged format.

    Attributes
    ----------
    start_tag : str
    separator : str
        A regular expression for what follows a tag at the start of a line.
    has_end_tag : bool
        Whether each record ends with the tag ER.
    tags_by_field : dict
        The tags of each field, in order of preference. The field "keywords" takes all of its tags.
    """

    start_tag: str
    separator: str
    has_end_tag: bool
    tags_by_field: dict[str, list[str]]


def _split_tags(**tags_by_field: str) -> dict[str, list[str]]:
    return {field: tags.split() for field, tags in tags_by_field.items()}


_RIS = _Dialect(
    "TY",
    r"[ \t]{1,3}-(?: |$)",
    has_end_tag=True,
    # A DOI is no default id, because merged searches repeat it with differing abstracts.
    tags_by_field=_split_tags(
        id="ID",
        title="TI T1 CT BT",
        abstract="AB N2",
        authors="AU A1",
        year="PY Y1 DA",
        journal="JF JO T2 JA J2",
        keywords="KW",
        doi="DO",
        url="UR",
    ),
)
_MEDLINE = _Dialect(
    "PMID",
    r" {0,3}-(?: |$)",
    has_end_tag=False,
    tags_by_field=_split_tags(
        id="PMID",
        title="TI BTI TT",
        abstract="AB OAB",
        authors="FAU AU",
        year="DP",
        journal="JT TA",
        keywords="MH OT",
    ),
)
_WEB_OF_SCIENCE = _Dialect(
    "PT",
    r"(?: |$)",
    has_end_tag=True,
    tags_by_field=_split_tags(
        id="UT",
        title="TI",
        abstract="AB",
        authors="AF AU",
        year="PY",
        journal="SO",
        keywords="DE ID",
        doi="DI",
    ),
)


class _TagParser(RisParser):
    """Parses a record of any dialect into a list of lines for each tag that a field uses."""

    def __init__(self, dialect: _Dialect) -> None:
        tags = [tag for tags in dialect.tags_by_field.values() for tag in tags]
        mapping = {tag: tag for tag in [dialect.start_tag, *tags]}
        super().__init__(mapping=mapping, list_tags=tags, delimiter_tags_mapping={}, skip_unknown_tags=True)
        self.START_TAG = dialect.start_tag
        self._match_tag = re.compile(rf"([A-Z][A-Z0-9]{{1,3}}){dialect.separator}").match

    def parse_line(self, line: str) -> Any:
        match = self._match_tag(line)
        return (match[1], line[match.end() :].strip()) if match else (None, line.strip())


def _split_items(text: str) -> list[str]:
    return list(filter(None, map(str.strip, text.split(";")))) if text else []


def _build_record(lines_by_tag: dict[str, list[str]], dialect: _Dialect) -> dict[str, Any]:
    record: dict[str, Any] = {}
    for field, tags in dialect.tags_by_field.items():
        # Each line is one author or keyword, but Web of Science wraps one list of keywords over lines.
        separator = (
            ";" if field == "authors" or (field == "keywords" and dialect is not _WEB_OF_SCIENCE) else " "
        )
        value = ""
        for tag in tags:
            if tag in lines_by_tag:
                value += separator.join(lines_by_tag[tag]).strip()
                if field == "keywords":
                    value += ";"
                elif value:
                    break
        record[field] = value
    record["authors"] = _split_items(record["authors"])
    record["keywords"] = _split_items(record["keywords"])
    record["year"] = int(match[0]) if (match := _YEAR.search(record["year"])) else None
    return record


def _iter_tagged_records(
    stream: ByteStream,
    declared_encoding: str | None,
    dialect: _Dialect,
    report: ReadReport,
    options: ReaderOptions,
) -> Iterator[LocatedRecord]:
    parser = _TagParser(dialect)
    convert = make_utf8_converter(stream.name, declared_encoding, report)
    # Concatenated exports repeat the byte order mark.
    start_pattern = re.compile(f"(?m)\n(?:\ufeff)?{dialect.start_tag}{dialect.separator}".encode())
    end_pattern = re.compile(r"(?m)\nER(?:[ \t]*-.*|[ \t]*)$")
    for line_number, data in split_records(stream, start_pattern, convert):
        text = data.decode().removeprefix("\ufeff")
        end_match = end_pattern.search(text) if dialect.has_end_tag else None
        record_text, remainder = (
            (text[: end_match.start()], text[end_match.end() :]) if end_match else (text, "")
        )
        if dialect is _MEDLINE:
            # Unwrap, so that a long keyword is one line.
            record_text = record_text.replace("\n      ", " ")
        lines = record_text.split("\n")
        first_tag, first_value = parser.parse_line(lines[0])
        has_start_tag = first_tag == dialect.start_tag
        problem = ""
        if has_start_tag and (end_match or not dialect.has_end_tag):
            lines_by_tag = parser.parse_lines(iter([*lines, _END_LINE]))[0]
            lines_by_tag[dialect.start_tag] = [first_value]
            yield line_number, _build_record(lines_by_tag, dialect)
            if end_pattern.search(remainder):
                problem = f"the record after this one has no {dialect.start_tag} line"
        elif has_start_tag:
            problem = "this record has no ER line, so the file may be truncated"
        elif end_match or any(parser.parse_line(line)[0] in ("TI", "AB") for line in lines):
            problem = f"this record has no {dialect.start_tag} line"
        if problem:
            report.reject_record(MalformedInputError(f"{stream.name}:{line_number}", problem), options)


def _read_tagged(
    dialect: _Dialect, stream: ByteStream, declared_encoding: str | None, options: ReaderOptions
) -> Iterator[ParseTask]:
    report = ReadReport()
    records = _iter_tagged_records(stream, declared_encoding, dialect, report, options)
    return read_located_records(records, stream.name, report, options)


read_ris = partial(_read_tagged, _RIS)
read_medline = partial(_read_tagged, _MEDLINE)


def _iter_tabbed_rows(
    stream: ByteStream, declared_encoding: str | None, report: ReadReport
) -> Iterator[tuple[int, list[str]]]:
    """Yield the rows of a tab-delimited export, in which each line is a row and quotes are mostly literal."""
    for line_number, line in iter_lines(stream, declared_encoding, report):
        cells = line.split("\t")
        if '"' in line:
            cells = [
                match[1].replace('""', '"') if (match := _QUOTED_CELL.fullmatch(cell)) else cell
                for cell in cells
            ]
        yield line_number, cells


def _iter_quoted_rows(
    stream: ByteStream,
    declared_encoding: str | None,
    delimiter: int,
    report: ReadReport,
    options: ReaderOptions,
) -> Iterator[tuple[int, list[str]]]:
    """Yield the rows of a table that has standard quoting."""
    for tokenized, first_line, encoding in iter_tokenized_chunks(stream, declared_encoding, delimiter):
        report.encodings.append((stream.name, encoding))
        for line_number, cells in iter_rows(tokenized, first_line):
            if has_quote_error(cells):
                report.reject_record(
                    MalformedInputError(f"{stream.name}:{line_number}", QUOTE_ERROR), options
                )
            else:
                yield line_number, decode_cells(cells)


def _iter_table_records(
    rows: Iterator[tuple[int, list[str]]], file_name: str, report: ReadReport, options: ReaderOptions
) -> Iterator[LocatedRecord]:
    header: list[str] = []
    for line_number, cells in rows:
        # Concatenated exports repeat the byte order mark and the header.
        cells[0] = cells[0].removeprefix("\ufeff")
        has_short_cells = max(map(len, cells[:3])) <= _MAX_TAG_CELL_LENGTH
        if has_short_cells and match_web_of_science_header((line := "\t".join(cells)).encode()):
            header = [cell.strip(' "').upper() for cell in line.rstrip().split("\t")]
        elif not header:  # A title above the header.
            continue
        # Exports differ in whether rows end with a tab, and editors strip trailing ones.
        elif (header.index("UT") if "UT" in header else 0) < len(cells) and not any(cells[len(header) :]):
            lines_by_tag = {tag: [cell] for tag, cell in zip(header, cells, strict=False)}
            yield line_number, _build_record(lines_by_tag, _WEB_OF_SCIENCE)
        else:
            problem = f"this row has {len(cells)} cells instead of {len(header)}"
            report.reject_record(MalformedInputError(f"{file_name}:{line_number}", problem), options)


def read_web_of_science(
    stream: ByteStream, declared_encoding: str | None, options: ReaderOptions
) -> Iterator[ParseTask]:
    """Read a plain-text or tabular export."""
    if not (header := match_web_of_science_header(stream.peek(HEAD_BYTES))):
        return _read_tagged(_WEB_OF_SCIENCE, stream, declared_encoding, options)
    report = ReadReport()
    delimiter = ord(header["delimiter"])
    if delimiter == TAB and not header["quote"]:
        rows = _iter_tabbed_rows(stream, declared_encoding, report)
    else:
        rows = _iter_quoted_rows(stream, declared_encoding, delimiter, report, options)
    records = _iter_table_records(rows, stream.name, report, options)
    return read_located_records(records, stream.name, report, options)
