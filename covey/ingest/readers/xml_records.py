"""Reader of XML files in which each element named `record_tag` is a document."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from html.entities import html5
from itertools import chain, islice
from typing import Any
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from covey.errors import InputError, format_option
from covey.formats.delimited import HEAD_BYTES
from covey.formats.encodings import check_encoding, decode_stream
from covey.formats.headers import normalize_field_name
from covey.formats.streams import MAX_RECORD_BYTES, ByteStream, MalformedInputError, make_size_error
from covey.ingest.batch import ParseTask, ReaderOptions, ReadReport, iter_record_chunks
from covey.ingest.readers.fields import ID_NAMES, TEXT_NAMES, TITLE_NAMES
from covey.ingest.readers.record_streams import LocatedRecord, make_utf8_converter, read_located_records
from covey.ingest.readers.records import SAMPLE_RECORD_COUNT, capture_malformed_input, list_requested_fields
from covey.ingest.readers.sample import decode_head
from covey.ingest.readers.xml_detection import create_parser, guess_record_tag, wrap_fragments

_ID_NAMES = (*ID_NAMES, "pmid", "guid", "uid", "key")
_TITLE_NAMES = ("articletitle", *TITLE_NAMES)
_TEXT_NAMES = (*TEXT_NAMES, "abstracttext", "encoded", "description", "summary")
_DECLARED_ENCODING = re.compile(rb"""\s*<\?xml\s[^<>]*?encoding\s*=\s*["'](?!(?i:utf))([\w.-]+)""")
_WIKITEXT_TAG = re.compile(r"</?[A-Za-z][^<>]*>")
_YEAR = re.compile(r"\d{4}")
_MAX_DEPTH = 1000


@lru_cache(1 << 12)
def _normalize_tag(tag: str) -> str:
    return normalize_field_name(tag.rpartition(":")[2])


def _exceeds_max_depth(record: Element) -> bool:
    if next(islice(record.iter(), _MAX_DEPTH, None), None) is None:
        return False
    level = [record]
    for _ in range(_MAX_DEPTH):
        level = list(chain.from_iterable(level))
    return bool(level)


class _RecordCollector:
    """Builds a tree for each record that `parser` reads. Elements outside records take no memory."""

    def __init__(self, record_tag: str, file_name: str) -> None:
        self.parser = create_parser()
        self.parser.SkippedEntityHandler = self._add_entity
        self.parser.StartElementHandler = self._start_record
        self.records: list[tuple[int, Element]] = []
        self.line_number = 1  # Of the last record's start tag.
        self.start_offset: int | None = None  # Of the open record.
        self._record_tags = {_normalize_tag(record_tag.strip("<>"))}
        if "pubmedarticle" in self._record_tags:  # A PubMed export mixes book chapters with articles.
            self._record_tags.add("pubmedbookarticle")
        self._file_name = file_name
        self._builder = TreeBuilder()
        self._record: Element | None = None

    def _start_record(self, tag: str, attributes: dict[str, str]) -> None:
        if _normalize_tag(tag) not in self._record_tags:
            return
        parser = self.parser
        self.line_number, self.start_offset = parser.CurrentLineNumber, parser.CurrentByteIndex
        self._builder = TreeBuilder()
        self._record = self._builder.start(tag, attributes)
        # The builder's methods are in C, so only end tags run Python code.
        parser.StartElementHandler = self._builder.start
        parser.CharacterDataHandler = self._builder.data
        parser.EndElementHandler = self._end_element

    def _end_element(self, tag: str) -> None:
        if (element := self._builder.end(tag)) is not self._record:
            return
        if _exceeds_max_depth(element):
            location = f"{self._file_name}:{self.line_number}"
            raise MalformedInputError(location, f"elements are nested over {_MAX_DEPTH} deep")
        self.records.append((self.line_number, element))
        self.parser.StartElementHandler = self._start_record
        self.start_offset = self.parser.CharacterDataHandler = self.parser.EndElementHandler = None

    def _add_entity(self, name: str, is_parameter_entity: bool) -> None:
        if self.start_offset is not None:
            self._builder.data(html5.get(f"{name};", " "))


def _iter_elements(
    stream: ByteStream, declared_encoding: str | None, record_tag: str, report: ReadReport
) -> Iterator[tuple[int, Element]]:
    collector = _RecordCollector(record_tag, stream.name)
    parser = collector.parser
    convert = make_utf8_converter(stream.name, declared_encoding, report)
    end_tag = None
    try:
        for data, _ in iter_record_chunks(stream, lambda data: data.rfind(b">") + 1):
            data = convert(data)
            if end_tag is None:
                data, end_tag = wrap_fragments(data)
            parser.Parse(data, False)
            yield from collector.records
            collector.records.clear()
            if (
                collector.start_offset is not None
                and parser.CurrentByteIndex - collector.start_offset > MAX_RECORD_BYTES
            ):
                raise make_size_error(f"{stream.name}:{collector.line_number}", "a record that starts here")
        parser.Parse(end_tag or b"", True)
    except expat.ExpatError as error:
        yield from collector.records
        problem = f"this is not well-formed XML ({expat.ErrorString(error.code)})"
        raise MalformedInputError(f"{stream.name}:{error.lineno}", problem) from None
    yield from collector.records


def _join_text(elements: Iterable[Element]) -> str:
    """Return the text of `elements`, one per line. Tags separate words."""
    return "\n".join(" ".join(element.itertext()).strip() for element in elements)


def _find_outermost(record: Element, names: Sequence[str]) -> list[Element]:
    """Return the descendants that have one of `names` and are not inside another such, in document order."""
    matches = []
    stack = record[::-1]
    while stack:
        element = stack.pop()
        if _normalize_tag(element.tag) in names:
            matches.append(element)
        elif len(element):
            stack += element[::-1]
    return matches


def _convert_pubmed_article(article: Element) -> dict[str, Any]:
    def find_text(tag: str) -> str:
        for element in article.iter(tag):
            return "".join(element.itertext())
        return ""

    year = _YEAR.search(find_text("PubDate"))
    return {
        "id": find_text("PMID"),
        "title": find_text("ArticleTitle") or find_text("VernacularTitle") or find_text("BookTitle"),
        # Inline markup, as in "CO<sub>2</sub>", does not separate words.
        "text": "\n".join("".join(part.itertext()) for part in article.iter("AbstractText")),
        "authors": [
            ", ".join(filter(None, map(author.findtext, ["LastName", "ForeName", "CollectiveName"])))
            for author in article.iter("Author")
        ],
        "year": int(year[0]) if year else None,
        "journal": find_text("Title"),
        "keywords": [
            "".join(name.itertext())
            for name in chain(article.iter("DescriptorName"), article.iter("Keyword"))
        ],
    }


def _convert_wiki_page(page: Element) -> dict[str, Any]:
    revision = page.findall("revision")[-1]
    return {
        "id": page.findtext("id", ""),
        "title": page.findtext("title", ""),
        "text": _WIKITEXT_TAG.sub(" ", revision.findtext("text", "")),
        "namespace": page.findtext("ns"),
        "date": revision.findtext("timestamp"),
    }


def _convert_generic_record(record: Element, has_text_elements: bool) -> dict[str, Any]:
    """Return the id, title and text, and as further fields the attributes and the children that are leaves."""
    values: dict[str, list[str]] = {}
    leaves = ((child.tag, child.text or "") for child in record if not len(child))
    for name, value in chain(record.items(), leaves):
        if not name.startswith("xmlns"):
            values.setdefault(name.rpartition(":")[2], []).append(value.strip())
    first_values = {_normalize_tag(name): items[0] for name, items in values.items()}
    title = next((first_values[name] for name in _TITLE_NAMES if name in first_values), None)
    if title is None:
        title = _join_text(_find_outermost(record, _TITLE_NAMES)[:1])
    if has_text_elements:
        text = _join_text(_find_outermost(record, _TEXT_NAMES))
        text = text or next((first_values[name] for name in _TEXT_NAMES if name in first_values), "")
    else:
        parts = [record.text or ""]
        for child in record:
            is_text = _normalize_tag(child.tag) not in (*_ID_NAMES, *_TITLE_NAMES)
            parts += (_join_text([child]) if is_text else "", child.tail or "")
        text = "\n".join(filter(None, map(str.strip, parts)))
    fields = {
        name: items if len(items) > 1 else items[0]
        for name, items in values.items()
        if _normalize_tag(name) not in (*_ID_NAMES, *_TITLE_NAMES, *_TEXT_NAMES)
    }
    docno = next((first_values[name] for name in _ID_NAMES if name in first_values), "")
    return fields | {"id": docno, "title": title, "text": text}


def _has_text_element(record: Element) -> bool:
    return bool(_find_outermost(record, _TEXT_NAMES)) or any(
        _normalize_tag(name) in _TEXT_NAMES for name in record.attrib
    )


def _find_requested_text(record: Element, path: str) -> list[str]:
    """Return the values of the elements or attributes at `path`, such as "Journal.Title"."""
    elements = [record]
    *parent_names, name = map(_normalize_tag, re.split("[./]", path))
    for parent_name in parent_names:
        elements = [match for element in elements for match in _find_outermost(element, [parent_name])]
    attributes = [
        value for element in elements for key, value in element.items() if _normalize_tag(key) == name
    ]
    children = [child for element in elements for child in element if _normalize_tag(child.tag) == name]
    matches = children or [match for element in elements for match in _find_outermost(element, [name])]
    return attributes or [_join_text([match]) for match in matches]


def _iter_records(elements: Iterator[tuple[int, Element]], options: ReaderOptions) -> Iterator[LocatedRecord]:
    errors: list[MalformedInputError] = []
    elements = capture_malformed_input(elements, errors)
    sample = list(islice(elements, SAMPLE_RECORD_COUNT))
    has_text_elements = any(_has_text_element(element) for _, element in sample)
    # A requested field that no sampled record has stays absent, so that `infer_fields` refuses it.
    requested_paths = [
        path
        for path in list_requested_fields(options)
        if any(_find_requested_text(element, path) for _, element in sample)
    ]
    for line_number, element in chain(sample, elements):
        if element.tag in ("PubmedArticle", "PubmedBookArticle", "MedlineCitation"):
            record = _convert_pubmed_article(element)
        elif element.tag == "page" and element.find("revision") is not None:
            record = _convert_wiki_page(element)
        else:
            record = _convert_generic_record(element, has_text_elements)
        for path in requested_paths:
            values = _find_requested_text(element, path)
            is_single = path in (options.id_field, options.title_field)
            separator = "," if path == options.label_field else "\n"
            record[path] = separator.join(values[:1] if is_single else values)
        yield line_number, record
    if errors:
        raise errors[0]


def read_xml_records(
    stream: ByteStream, declared_encoding: str | None, options: ReaderOptions
) -> Iterator[ParseTask]:
    """Read one document per element named `options.record_tag`, ignoring case and any namespace prefix."""
    record_tag = options.get_markup_option("record_tag")
    if not declared_encoding and (match := _DECLARED_ENCODING.match(stream.peek(HEAD_BYTES))):
        try:
            check_encoding(match[1].decode())
        except InputError:
            raise MalformedInputError(
                f"{stream.name}:1", f"the encoding {match[1].decode()} is unknown"
            ) from None
        stream, declared_encoding = decode_stream(stream, match[1].decode())
    head = stream.peek(HEAD_BYTES)
    report = ReadReport()
    elements = _iter_elements(stream, declared_encoding, record_tag, report)
    if (first_element := next(elements, None)) is None:
        tag = guess_record_tag(decode_head(head, declared_encoding))
        hint = f"; pass {format_option('record_tag', tag)}" if tag and tag != record_tag else ""
        yield ParseTask.from_skipped_file(stream.name, f"it has no <{record_tag}> element{hint}")
        return
    report.mark_markup_option("record_tag")
    records = _iter_records(chain([first_element], elements), options.inherit_fields("records"))
    yield from read_located_records(records, stream.name, report, options)
