"""Recognition of formats that covey does not read, so that a message can name them."""

import re

MATRIX_SKIP_REASON = "a matrix of counts, which is ingested by itself"
UNKNOWN_BINARY_SKIP_REASON = "a binary file of an unknown format"
OLE_SIGNATURE = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"


def _make_reason(name: str, hint: str = "") -> str:
    return f"{name}, which covey does not read{'; ' if hint else ''}{hint}"


_EMBEDDINGS_HINT = "add embeddings to a collection with 'covey embed COLL --from FILE'"
_TABLE_HINT = "export it as CSV, JSON Lines or Parquet"
_DOCUMENT_HINT = "save it as docx, PDF or text"
_ARCHIVE_HINT = "extract it first"
_BIBTEX_SKIP_REASON = _make_reason("a BibTeX file", "export the references as RIS")
_BIBTEX_ENTRY = (
    rb"\s*+(?:%[^\n]*+\s++)*+@(?i:article|book|in[a-z]+|misc|[a-z]+thesis|techreport|string|comment)\s*\{"
)

_BINARY_SIGNATURES = {
    rb"\x93NUMPY": f"a NumPy .npy array, which holds no text; {_EMBEDDINGS_HINT}",
    rb"SQLite format 3\0": _make_reason("an SQLite database", _TABLE_HINT),
    rb".{8}DUCK.\0": _make_reason("a DuckDB database", _TABLE_HINT),
    rb"\0\x01\0\0Standard (?:Jet|ACE)": _make_reason("an Access database", _TABLE_HINT),
    rb"ARROW1\0|FEA1\0|\xff{4}..\0\0\x10\0\0\0": _make_reason("an Arrow or Feather file", _TABLE_HINT),
    rb"Obj\x01": _make_reason("an Avro file", _TABLE_HINT),
    rb"ORC[\0-\x12](?=.{0,60}[\0-\x08])": _make_reason("an ORC file", _TABLE_HINT),
    rb"\x89HDF": _make_reason("an HDF5 file", _TABLE_HINT),
    rb"\x80[\x02-\x05]": _make_reason("a Python pickle", _TABLE_HINT),
    rb"RD[AXB][23]\n|X\n\0\0\0[\x02\x03]": _make_reason("an R data file", _TABLE_HINT),
    rb"\$FL[23]@\(#\)": _make_reason("an SPSS file", _TABLE_HINT),
    rb"<stata_dta>": _make_reason("a Stata file", _TABLE_HINT),
    rb"\0{12}\xc2\xea\x81\x60": _make_reason("a SAS file", _TABLE_HINT),
    rb"MATLAB \d\.\d MAT-file": _make_reason("a MATLAB file", "save the matrix in Matrix Market format"),
    rb"!BDN.{4}SM": _make_reason("an Outlook PST mailbox", "export it as mbox"),
    rb"7z\xbc\xaf\x27\x1c": _make_reason("a 7z archive", _ARCHIVE_HINT),
    rb"Rar!\x1a\x07": _make_reason("a RAR archive", _ARCHIVE_HINT),
    rb"\x04\x22\x4d\x18": _make_reason("an LZ4 file", "decompress it first"),
    rb"LZIP\x01": _make_reason("an lzip file", "decompress it first"),
    rb"AT&TFORM": _make_reason("a DjVu document", _DOCUMENT_HINT),
    rb".{60}BOOKMOBI": _make_reason("a Kindle book", _DOCUMENT_HINT),
    rb"\x89PNG": _make_reason("a PNG image"),
    rb"\xff\xd8\xff": _make_reason("a JPEG image"),
    rb"GIF8[79]a(?=.{0,20}[\0-\x08\x80-\xff])": _make_reason("a GIF image"),
    rb"II\*\0|MM\0\*": _make_reason("a TIFF image"),
    rb"BM.{4}\0{4}": _make_reason("a BMP image"),
    rb"RIFF.{4}WEBP": _make_reason("a WebP image"),
    rb"\0...ftyp(?:hei|mif|avi)": _make_reason("a HEIF image"),
    rb"RIFF.{4}(?:WAVE|AVI )|ID3[\x02-\x04]|OggS\0|fLaC\0|\0...ftyp|\x1a\x45\xdf\xa3": _make_reason(
        "an audio or video file"
    ),
    rb"\x7fELF|MZ\x90\0": _make_reason("an executable"),
}
_TEXT_SIGNATURES = {
    rb"\{\\rtf": _make_reason("an RTF document", _DOCUMENT_HINT),
    rb"%!PS": _make_reason("a PostScript file", "convert it to PDF"),
    _BIBTEX_ENTRY: _BIBTEX_SKIP_REASON,
}
_TEXT_SUFFIXES = {
    ".bib": _BIBTEX_SKIP_REASON,
    ".enw": _make_reason("an EndNote tagged file", "export the references as RIS"),
    ".svg": _make_reason("an SVG image"),
}
_OLE_SUFFIXES = {
    ".doc": _make_reason("a Word 97-2003 .doc file", _DOCUMENT_HINT),
    ".ppt": _make_reason("a PowerPoint 97-2003 .ppt file", "save it as PDF"),
    ".msg": _make_reason("an Outlook .msg message", "save it as .eml"),
    ".docx": _make_reason("an encrypted Word file", "save it without a password"),
}
# Zip containers, by a member that identifies them. A workbook or Word file is read only if its suffix is right.
_ZIP_MEMBERS = {
    "format.npy": MATRIX_SKIP_REASON,
    "xl/workbook.xml": "an Excel workbook; give it the suffix .xlsx",
    "word/document.xml": "a Word file; give it the suffix .docx",
    "ppt/presentation.xml": _make_reason("a PowerPoint .pptx file", "save it as PDF"),
    "META-INF/container.xml": _make_reason("an EPUB book", _DOCUMENT_HINT),
    "Index/Document.iwa": _make_reason("a Pages, Numbers or Keynote file", "export it as docx, xlsx or PDF"),
    "[Content_Types].xml": _make_reason("an Office Open XML file", _DOCUMENT_HINT),
    "mimetype": _make_reason("an OpenDocument file such as .odt or .odp", _DOCUMENT_HINT),
}


class _SignatureTable:
    """Matches all the patterns of a table in one call. The patterns must have no capturing groups."""

    def __init__(self, reasons_by_pattern: dict[bytes, str]) -> None:
        self._pattern = re.compile(b"|".join(b"(%b)" % pattern for pattern in reasons_by_pattern), re.DOTALL)
        self._reasons = list(reasons_by_pattern.values())

    def find_reason(self, head: bytes) -> str:
        match = self._pattern.match(head)
        return self._reasons[match.lastindex - 1] if match and match.lastindex else ""


_BINARY_TABLE = _SignatureTable(_BINARY_SIGNATURES)
_TEXT_TABLE = _SignatureTable(_TEXT_SIGNATURES)


def describe_unsupported_binary(head: bytes, suffix: str) -> str:
    """Return a skip reason that names the binary format that starts with `head`, or ""."""
    if head.startswith(OLE_SIGNATURE):
        return _OLE_SUFFIXES.get(suffix) or _make_reason("an Office 97-2003 file", "save it as docx or xlsx")
    return _BINARY_TABLE.find_reason(head)


def describe_unsupported_text(head: bytes, suffix: str) -> str:
    """Return a skip reason that names the text format that starts with `head`, or ""."""
    return _TEXT_SUFFIXES.get(suffix) or _TEXT_TABLE.find_reason(head)


def describe_zip_container(member_names: set[str]) -> str:
    """Return a skip reason if a zip file is the container of another format, and "" otherwise."""
    return next((reason for name, reason in _ZIP_MEMBERS.items() if name in member_names), "")
