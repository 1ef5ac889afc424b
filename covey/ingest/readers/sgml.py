"""Readers of TREC SGML, TRECWEB, Reuters-21578 and web pages."""

import re
from collections.abc import Iterator
from functools import cache, partial
from html.entities import html5
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
import regex
from numpy.typing import NDArray

from covey.formats.encodings import convert_to_utf8
from covey.formats.streams import ByteStream, MalformedInputError
from covey.index.metadata_encoding import ITEM_PREFIX
from covey.ingest.batch import (
    MAX_ID_BYTES,
    MAX_TITLE_LENGTH,
    Batch,
    ParseTask,
    ReaderOptions,
    ReadReport,
    iter_record_chunks,
)
from covey.ingest.readers import markup
from covey.ingest.readers.markup import FIELD_SPANS, Syntax, hash_name

ANSERINI_TAGS = "TEXT HEADLINE TITLE HL HEAD TTL DD DATE LP LEADPARA"
_LIST_TAGS = "TOPICS PLACES PEOPLE ORGS EXCHANGES COMPANIES"
_DATE_TAGS = "DATE DATE1 DD DATE_TIME"  # All are stored as the field "date".
_STORED_TAGS = (
    f"{_DATE_TAGS} {_LIST_TAGS} DOCID DOCOLDNO DOCTYPE FILEID FIRST SECOND PARENT PROFILE HT PUB PAGE LENGTH "
    "SECTION TYPE BYLINE DATELINE AU SO CO MS IN NS RE GV"
)
_STORED_ATTRIBUTES = ("date", "type", "url", "lewissplit")
_TAGS_BY_ROLE = {
    markup.RECORD: "DOC REUTERS",
    markup.TITLE: "HEADLINE TITLE HL HEAD TTL TI DOCTITLE",
    markup.METADATA: f"DOCNO DOCHDR UNKNOWN MKNOTE {_STORED_TAGS}",
    markup.NEWSWIRE_MARKER: "DOCTYPE DATE_TIME",
    markup.NEWSWIRE_HEADER: "HEADER SLUG CATEGORY TRAILER ANNOTATION",
    markup.BODY: "TEXT BODY",
    markup.CODE: "SCRIPT STYLE",
    markup.WEB: "DOCHDR HTML",
    markup.NOT_ON_WEB: "HEAD",
    markup.INLINE: "B I U EM STRONG SPAN FONT SMALL BIG MARK WBR",
}
_PROBLEMS = {
    markup.UNCLOSED: "this document is never closed, so the file may be cut short",
    markup.UNOPENED: "a document ends here that was never opened",
    markup.TRUNCATED: "the file ends inside a tag, so it may be cut short",
}
_LAST_END_TAG = regex.compile(rb"(?ri)</(?:doc|reuters)\s*>")
_ID_ATTRIBUTE = rb"""(?i)\s(?:%b)\s*=\s*(?:"([^"]*)"|'([^']*)'|([^\s>]*))"""
# Older versions of wikiextractor do not escape the quotes in a title, so only the last quote ends a value.
_ATTRIBUTE = rb"""(?i)\s(%b)\s*=\s*(?:"([^"]*+(?:"(?!\s+[\w:-]+\s*=|\s*>)[^"]*+)*+)"|'([^']*)'|([^\s>"']+))"""
_MAX_PLAIN_START_TAG_BYTES = len("<reuters >")
_MAX_STORED_VALUE_BYTES = 1 << 20
_COMMENT_LOOKBACK_BYTES = 1 << 16
_ID_FIELD, _TITLE_FIELD, _LABEL_FIELD, _FIRST_STORED_FIELD = range(4)


class _StoredField(NamedTuple):
    """A metadata field. Its value is the first of the elements `tags`, or else the record's attribute `name`."""

    name: str
    tags: tuple[str, ...]
    is_explicit: bool
    has_attribute: bool


def _select_stored_fields(options: ReaderOptions) -> tuple[_StoredField, ...]:
    """Return the metadata fields to extract: those that `options` names, and the default ones that it keeps."""
    explicit_names = dict.fromkeys(name.lower() for name in options.get_named_metadata_fields())
    list_tags, date_tags = _LIST_TAGS.lower().split(), _DATE_TAGS.lower().split()
    default_tags = [tag for tag in _STORED_TAGS.lower().split() if tag not in date_tags[1:]]
    default_names = filter(options.keeps_metadata_field, [*default_tags, *_STORED_ATTRIBUTES])
    return tuple(
        _StoredField(
            name,
            tags=tuple(tag for tag in date_tags if tag == name or tag not in explicit_names)
            if name == "date"
            else (name,) * (name in default_tags or name in explicit_names),
            # A nested DATE is running text, as in the Federal Register.
            is_explicit=name in explicit_names and name != "date",
            has_attribute=name in _STORED_ATTRIBUTES or (name in explicit_names and name not in list_tags),
        )
        for name in dict.fromkeys([*default_names, *explicit_names])
    )


def _build_lookup_table(values: dict[str, int]) -> NDArray[np.int64]:
    """Return the ascending name hashes and their values, with shape (2, len(values))."""
    pairs = sorted((hash_name(name), value) for name, value in values.items())
    return np.array(pairs, np.int64).reshape(-1, 2).T.copy()


@cache
def _build_entity_table() -> NDArray[np.int64]:
    # The Federal Register's &hyph; and &blank; are a plain hyphen and space.
    code_points = html5 | {"hyph;": "-", "blank;": " "}
    # AQUAINT's typesetting codes are spaces.
    code_points |= {f"{name};": " " for name in ("UR", "LR", "QL", "QC", "QR", "HT", "TL")}
    code_points |= {f"Cx{code:02{case}};": " " for code in range(256) for case in "xX"}
    return _build_lookup_table(
        {name[:-1]: ord(text) for name, text in code_points.items() if name[-1] == ";" and len(text) == 1}
    )


@cache
def _build_syntax(
    text_tags: tuple[str, ...] = (),
    id_tag: str = "",
    title_tag: str = "",
    label_tag: str = "",
    stored_fields: tuple[_StoredField, ...] = (),
) -> Syntax:
    """Return the tag roles for these options. An empty argument selects the default tags."""
    tags_by_role = _TAGS_BY_ROLE | {markup.ID: id_tag or "DOCNO", markup.LABEL: label_tag or "TOPICS"}
    tags_by_role[markup.METADATA] += f" {id_tag} {label_tag}"
    tags_by_role[markup.TITLE] = title_tag or tags_by_role[markup.TITLE]
    if text_tags:
        tags_by_role[markup.SELECTED] = " ".join(text_tags)
        tags_by_role[markup.METADATA] = "" if "DOCHDR" in text_tags else "DOCHDR"
        del tags_by_role[markup.NEWSWIRE_HEADER]
    roles: dict[str, int] = {}
    for role, names in tags_by_role.items():
        for name in names.lower().split():
            roles[name] = roles.get(name, 0) | role
    for field_index, field in enumerate(stored_fields, _FIRST_STORED_FIELD):
        for name in field.tags:
            flags = markup.STORED_ANYWHERE if field.is_explicit else 0
            roles[name] = roles.get(name, 0) | flags | field_index << markup.STORED_FIELD_SHIFT
    cp1252_code_points = np.array(
        [ord(bytes([code]).decode("cp1252", "ignore") or " ") for code in range(128, 160)]
    )
    tags, tag_roles = _build_lookup_table(roles)
    entities, code_points = _build_entity_table()
    return Syntax(
        tags=tags,
        roles=tag_roles,
        entities=entities,
        code_points=code_points,
        cp1252_code_points=cp1252_code_points,
        selected_only=bool(text_tags),
    )


@cache
def _build_field_syntax() -> Syntax:
    """Return a syntax without tag roles, so that no element inside a field is skipped."""
    return _build_syntax()._replace(tags=np.zeros(0, np.int64), roles=np.zeros(0, np.int64))


def _extract_texts(
    source: NDArray[np.uint8], rows: NDArray[np.int64], is_html: bool, syntax: Syntax
) -> memoryview:
    output = np.empty(len(source) + 1, np.uint8)
    end_tag_cache = np.empty(len(syntax.tags) + 2, np.int64)
    return output[: markup.extract_documents(source, is_html, syntax, end_tag_cache, rows, output)].data


def _extract_field(
    source: NDArray[np.uint8],
    rows: NDArray[np.int64],
    field_index: int,
    separator: str | bytes,
    max_length: int,
) -> bytes:
    """Return the id, title, label or stored field of each of `rows` as lines."""
    spans = rows[:, FIELD_SPANS + 2 * field_index : FIELD_SPANS + 2 * field_index + 2].copy()
    output = np.empty(int((spans[:, 1] - spans[:, 0]).sum()) + len(spans), np.uint8)
    work_buffers = np.empty(2, np.int64), np.zeros(markup.COLUMN_COUNT, np.int64)
    return output[
        : markup.extract_field_lines(
            source, spans, ord(separator), max_length, _build_field_syntax(), *work_buffers, output
        )
    ].tobytes()


def _locate_attributes(data: bytes, rows: NDArray[np.int64], field_indices: dict[str, int]) -> None:
    """Set each unset field span in `rows` to the value of the start tag's attribute in `field_indices`."""
    columns = {name.encode(): FIELD_SPANS + 2 * index for name, index in field_indices.items()}
    pattern = re.compile(_ATTRIBUTE % b"|".join(map(re.escape, columns)))
    tag_spans = rows[:, markup.START : markup.CONTENT_START + 1]
    documents = np.flatnonzero(tag_spans[:, 1] - tag_spans[:, 0] > _MAX_PLAIN_START_TAG_BYTES)
    matches = [
        (document, columns[match[1].lower()], *match.span(match.lastindex or 0))
        for document, (start, stop) in zip(documents.tolist(), tag_spans[documents].tolist(), strict=True)
        for match in pattern.finditer(data, start, stop)
    ]
    spans = np.array(matches, np.int64).reshape(-1, 4)
    documents, span_columns, starts, stops = spans[rows[spans[:, 0], spans[:, 1]] == 0].T
    rows[documents, span_columns], rows[documents, span_columns + 1] = starts, stops


def _extract_metadata(
    source: NDArray[np.uint8], rows: NDArray[np.int64], stored_fields: tuple[_StoredField, ...]
) -> dict[str, bytes]:
    """Return the encoded column of each of `stored_fields` that has a value in `rows`."""
    columns = {}
    is_present = rows[:, markup.COLUMN_COUNT :: 2].any(axis=0)
    for index in np.flatnonzero(is_present).tolist():
        name = stored_fields[index].name
        is_list = name.upper() in _LIST_TAGS.split()
        separator = ITEM_PREFIX if is_list else b" "
        lines = _extract_field(source, rows, _FIRST_STORED_FIELD + index, separator, _MAX_STORED_VALUE_BYTES)
        if len(lines) > len(rows):
            columns[name] = re.sub(rb"(?m)^(?=.)", ITEM_PREFIX, lines) if is_list else lines
    return columns


def read_pages(pages: list[bytes]) -> list[tuple[str, bytes]]:
    """Return the title and the text of each web page in UTF-8."""
    source = np.frombuffer(b"\n".join(pages), np.uint8)
    rows = np.zeros((len(pages), markup.COLUMN_COUNT), np.int64)
    bounds = np.array([0, *accumulate(len(page) + 1 for page in pages)])
    rows[:, markup.CONTENT_START], rows[:, markup.END] = bounds[:-1], bounds[1:] - 1
    text = bytes(_extract_texts(source, rows, True, _build_syntax()))
    titles = _extract_field(source, rows, _TITLE_FIELD, " ", MAX_TITLE_LENGTH).decode().split("\n")
    spans = pairwise([0, *accumulate(rows[:, markup.SIZE].tolist())])
    return [(title, text[start : stop - 1]) for title, (start, stop) in zip(titles, spans, strict=False)]


def read_page(data: bytes) -> tuple[str, bytes]:
    """Return the title and the text of a web page in UTF-8."""
    return read_pages([data])[0]


def get_text_tags(options: ReaderOptions) -> tuple[str, ...]:
    """Return the tags to index, in upper case, or () for all but metadata."""
    names = " ".join(options.tags or options.text_fields).upper()
    return tuple(names.replace("ANSERINI", ANSERINI_TAGS).split())


def _has_tag(data: bytes, tag: str) -> bool:
    # `markup` parses no other characters in a tag name.
    is_valid = re.fullmatch(r"(?a)[A-Za-z][\w-]*", tag)
    return bool(is_valid and re.search(rb"(?i)<%b[\s>]" % tag.encode(), data))


def _mark_applied_options(batch: Batch, data: bytes, options: ReaderOptions) -> None:
    """Add to `batch.report` the field options that took effect in `data`."""
    report = batch.report
    text_tags = get_text_tags(options)
    for tag in text_tags:
        if _has_tag(data, tag):
            report.matched_tags.add(tag)
            if "ANSERINI" in options.tags:  # One match is enough for the preset.
                break
    results = {
        "id_field": batch.docnos,
        "title_field": batch.titles.strip(),
        "label_field": batch.labels.strip(),
        "tags" if options.tags else "text_fields": report.matched_tags,
    }
    report.applied_options |= {("sgml", name) for name, result in results.items() if result}
    report.mark_markup_option("strip_html")  # Tags are removed with or without it.


def _parse_chunk(
    data: bytes, first_line: int, name: str, source_encoding: str | None, options: ReaderOptions
) -> Batch:
    """Parse the whole records in `data`, which starts at `first_line` of the file `name`."""
    data, encoding = convert_to_utf8(data, source_encoding)
    source = np.frombuffer(data, np.uint8)
    report = ReadReport(encodings=[(name, encoding)], sgml=True)
    id_tag = options.id_field or ""
    id_attribute = _ID_ATTRIBUTE % (re.escape(id_tag.encode()) or b"newid|id|docno|docid")
    stored_fields = _select_stored_fields(options)
    syntax = _build_syntax(
        get_text_tags(options), id_tag, options.title_field or "", options.label_field or "", stored_fields
    )
    rows = np.zeros((len(data) // 400, markup.COLUMN_COUNT), np.int64)
    while (count := markup.find_records(source, syntax, rows)) > len(rows):
        rows = np.zeros((count, markup.COLUMN_COUNT), np.int64)
    rows = rows[:count]
    rows[:, markup.LINE] += first_line
    is_malformed = rows[:, markup.STATE] != markup.COMPLETE
    problems = [
        (line, _PROBLEMS[state])
        for state, line in rows[is_malformed, markup.STATE : markup.LINE + 1].tolist()
    ]
    rows = np.pad(rows[~is_malformed], ((0, 0), (0, 2 * len(stored_fields))))
    text = _extract_texts(source, rows, False, syntax)
    docnos = _extract_field(source, rows, _ID_FIELD, " ", MAX_ID_BYTES + 1)
    if docnos.startswith(b"\n") or b"\n\n" in docnos or (rows[:, markup.ID_COUNT] > 1).any():
        # Some record has no id element, or several. Try the attributes of its start tag.
        ids = docnos.split(b"\n")[:-1]
        id_pattern = re.compile(id_attribute)
        for document, (start, content_start, _, _, line, _, count) in enumerate(
            rows[:, :FIELD_SPANS].tolist()
        ):
            if not ids[document] and (match := id_pattern.search(data, start, content_start)):
                ids[document] = b" ".join(b"".join(match.groups(b"")).split())
            if count > 1 or not ids[document]:
                tag = options.id_field or "DOCNO"
                problems.append(
                    (line, f"this document has {'more than one' if ids[document] else 'no'} <{tag}>")
                )
                ids[document] = b""
        docnos = b"".join(docno + b"\n" for docno in ids if docno)
        if not all(ids):
            rows = rows[np.array(ids, object) != b""]
            text = _extract_texts(source, rows, False, syntax)
    for line, problem in sorted(problems):
        report.reject_record(MalformedInputError(f"{name}:{line}", problem), options)
    report.files.append((name, len(rows)))
    sizes = np.stack([rows[:, markup.SIZE], np.zeros(len(rows), np.int64), rows[:, markup.LINE]])
    attribute_fields = {
        field.name: index
        for index, field in enumerate(stored_fields, _FIRST_STORED_FIELD)
        if field.has_attribute
    }
    _locate_attributes(
        data, rows, attribute_fields | {(options.title_field or "title").lower(): _TITLE_FIELD}
    )
    titles = _extract_field(source, rows, _TITLE_FIELD, " ", MAX_TITLE_LENGTH)
    labels = _extract_field(source, rows, _LABEL_FIELD, ",", MAX_TITLE_LENGTH)
    batch = Batch(report, text, sizes, docnos, titles, labels, _extract_metadata(source, rows, stored_fields))
    _mark_applied_options(batch, data, options)
    return batch


def _find_last_record_end(data: bytes) -> int:
    """Return the offset after the last record end tag in `data`, or 0."""
    if not (match := _LAST_END_TAG.search(data)):
        return 0
    # An end tag inside a comment is no record boundary, so split before that comment if possible.
    comment_start = data.rfind(b"<!--", max(0, match.start() - _COMMENT_LOOKBACK_BYTES), match.start())
    if comment_start >= 0 and data.find(b"-->", comment_start, match.start()) < 0:
        if previous_end := _LAST_END_TAG.search(data, 0, comment_start):
            return previous_end.end()
        if len(data) - comment_start < _COMMENT_LOOKBACK_BYTES:
            return 0
    return match.end()


def read_sgml(stream: ByteStream, source_encoding: str | None, options: ReaderOptions) -> Iterator[ParseTask]:
    """Yield a parse task for each chunk of whole records in `stream`."""
    options = options.inherit_fields("sgml")
    for data, line in iter_record_chunks(stream, _find_last_record_end):
        yield ParseTask(len(data), partial(_parse_chunk, data, line, stream.name, source_encoding, options))
