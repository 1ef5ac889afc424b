"""Detection of XML, and of the element that holds each record."""

import re
from collections import Counter
from contextlib import suppress
from xml.parsers import expat

from covey.errors import InputError, format_option
from covey.ingest.readers.documents import HTML_START
from covey.ingest.readers.registry import get_suffix
from covey.ingest.readers.sample import FileSample, decode_head

XML_DECLARATION = re.compile(rb"\s*<\?xml\s[^<>]*>")
XML_START = re.compile(rb"\s*<[?!A-Za-z_]")
_XML_SUFFIXES = (".xml", ".nxml", ".rss", ".atom", ".rdf")
_RECORD_TAGS_BY_ROOT = {
    "PubmedArticleSet": "PubmedArticle",
    "mediawiki": "page",
    "rss": "item",
    "feed": "entry",
}
# These elements repeat within one document.
_PROSE_TAGS = re.compile(r"(?i)p|para(graph)?|div\d?|sec(t\d|tion)?|chapter|act|l|lg|li|s|sp|ref|ref-list")
_MAX_RECORD_DEPTH = 4
_MAX_ENTITY_EXPANSION_RATIO = 4.0


def create_parser() -> expat.XMLParserType:
    """Return a parser of UTF-8 that accepts undeclared prefixes and entities, and reads no external DTD."""
    parser = expat.ParserCreate("utf-8")
    parser.UseForeignDTD(True)
    parser.SetBillionLaughsAttackProtectionMaximumAmplification(_MAX_ENTITY_EXPANSION_RATIO)
    parser.buffer_text = True
    return parser


def wrap_fragments(head: bytes) -> tuple[bytes, bytes]:
    """Return the start of a file in a root element, so that it may have several, and the end tag to append."""
    declaration = XML_DECLARATION.match(head)
    start = declaration.end() if declaration else 0
    body = b"\n" * head.count(b"\n", 0, start) + head[start:]
    return (body, b"") if b"<!DOCTYPE" in head[:4096].partition(b"<![CDATA[")[0] else (b"<_>" + body, b"</_>")


def guess_record_tag(head: bytes) -> str | None:
    """Return the outermost tag that repeats and spans most of `head`, the UTF-8 start of a file, if any."""
    parser = create_parser()
    open_elements: list[tuple[str, int]] = []
    counts: Counter[tuple[int, str]] = Counter()
    sizes: Counter[tuple[int, str]] = Counter()

    def start_element(tag: str, attributes: object) -> None:
        counts[len(open_elements), tag] += 1
        open_elements.append((tag, parser.CurrentByteIndex))

    def end_element(tag: str) -> None:
        _, start = open_elements.pop()
        sizes[len(open_elements), tag] += parser.CurrentByteIndex - start + len(tag) + len("</>")

    parser.StartElementHandler = start_element
    parser.EndElementHandler = end_element
    with suppress(expat.ExpatError):
        parser.Parse(wrap_fragments(head)[0], False)
    for depth, (tag, start) in enumerate(open_elements):
        sizes[depth, tag] += len(head) - start
    for (depth, tag), count in sorted(counts.items()):
        if depth <= 1 and tag in _RECORD_TAGS_BY_ROOT:
            return _RECORD_TAGS_BY_ROOT[tag]
        if count > 1 and depth <= _MAX_RECORD_DEPTH and 2 * sizes[depth, tag] > len(head):
            return None if _PROSE_TAGS.fullmatch(tag) else tag
    return None


def detect_xml(sample: FileSample) -> str | None:
    """Return "xml" for an XML file. Raise `InputError` if the user named it and it holds many records."""
    if sample.suffix_format or not XML_START.match(sample.head) or HTML_START.match(sample.head):
        return None
    is_xml = XML_DECLARATION.match(sample.head) or get_suffix(sample.file_name) in _XML_SUFFIXES
    if not sample.relative_path and (
        tag := guess_record_tag(decode_head(sample.head, sample.declared_encoding))
    ):
        raise InputError(
            f"{sample.file_name}: this XML holds <{tag}> records. Pass {format_option('record_tag', tag)}, "
            f"or {format_option('format', 'xml')} to read the file as one document."
        )
    return "xml" if is_xml else None
