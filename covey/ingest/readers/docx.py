"""Extraction of the text of Word files (Office Open XML)."""

import io
import zipfile
from xml.etree import ElementTree

from covey.formats.streams import MAX_RECORD_BYTES, MalformedInputError, translate_decoding_errors
from covey.ingest.readers.documents import ExtractedText, InvalidDocumentError

_NOTE_PARTS = ("word/footnotes.xml", "word/endnotes.xml")
_PROPERTIES_PART = "docProps/core.xml"
_SEPARATORS = {"p": "\n", "br": "\n", "cr": "\n", "tab": "\t", "noBreakHyphen": "-"}
# Formatting, the second rendering of a text box, and the old position of moved text.
_IGNORED_ELEMENTS = frozenset(["pPr", "rPr", "Fallback", "moveFrom"])


def _parse_part(archive: zipfile.ZipFile, name: str) -> ElementTree.Element:
    if archive.getinfo(name).file_size > MAX_RECORD_BYTES:
        raise InvalidDocumentError(f"its part {name} is over the limit of {MAX_RECORD_BYTES >> 20} MiB")
    data = archive.read(name)
    if b"<!ENTITY" in data:
        raise InvalidDocumentError(f"its part {name} declares XML entities, which Word files may not")
    return ElementTree.fromstring(data)


def _extract_text(root: ElementTree.Element) -> str:
    """Return the text runs in document order. Deleted text and field codes have other tags than `t`."""
    parts = []
    stack = [root]
    while stack:
        element = stack.pop()
        name = element.tag.rpartition("}")[2]
        if name == "t":
            parts.append(element.text or "")
        elif name not in _IGNORED_ELEMENTS:
            parts.append(_SEPARATORS.get(name, ""))
            stack += element[::-1]
    return "".join(parts).strip()


def extract_docx(data: bytes, declared_encoding: str | None) -> ExtractedText:
    """Return the body, tables and notes, and the title in the document's properties."""
    try:
        with translate_decoding_errors(""), zipfile.ZipFile(io.BytesIO(data)) as archive:
            names = archive.namelist()
            # Word for the web writes document2.xml.
            body_part = "word/document2.xml" if "word/document2.xml" in names else "word/document.xml"
            parts = [body_part, *(name for name in _NOTE_PARTS if name in names)]
            text = "\n".join(_extract_text(_parse_part(archive, name)) for name in parts)
            title = _PROPERTIES_PART in names and _parse_part(archive, _PROPERTIES_PART).findtext("{*}title")
    except (MalformedInputError, LookupError, ElementTree.ParseError) as error:
        detail = error.problem if isinstance(error, MalformedInputError) else error.args[0]
        raise InvalidDocumentError(f"this is not a valid Word file: {detail}") from None
    return ExtractedText(text.strip().encode(), "", (title or "").strip())
