"""The registry of input formats: how each is detected, and which function reads it.

Functions are named as "module:function" within `covey.ingest.readers`, and are imported on first use.
The command line can therefore list the formats without importing a reader or numpy.
"""

from typing import Literal, NamedTuple


class Reader(NamedTuple):
    """One input format. `covey.ingest.detection` applies the tests in this order.

    1. `signature`, and the `suffixes` of binary formats. These override the `format` option, as do
       the binary signatures in `covey.formats.unsupported`.
    2. The `format` option.
    3. With the option `record_tag`, a file that starts with markup is "xml". Then `prefix_detector`.
    4. `suffixes`, unless `kind` is "document".
    5. `content_detector`.
    6. `suffixes` of the kind "document". A file that matches nothing is "text".

    Within one step, the earlier entry of `READERS` wins.

    Attributes
    ----------
    name : str
        The value of the `format` option.
    kind : {"records", "sgml", "document", "message", "matrix"}
        A "records" or "sgml" file holds many documents, and a "document" or "message" file is one. A
        "matrix" of term counts is ingested only as a source by itself, by `readers.matrices`.
    read_function : str
        For "records" and "sgml", a function `(stream, declared_encoding, options)` that yields
        `ParseTask`s. For "message", it also takes the id. For "document", a `readers.documents.Extractor`.
    suffixes : tuple of str
        Lower-case file suffixes. Compression suffixes are ignored.
    is_binary : bool
        Whether the reader receives the bytes undecoded. Its `suffixes` apply only to a zip or OLE
        container, which is then not opened as an archive.
    signature : bytes
        For a binary format, a regular expression that matches within a file's first 128 bytes, from the start.
    prefix_detector, content_detector : str
        Functions that take a `readers.sample.FileSample` of a text file, and return the name of its
        format, or None to pass. A `prefix_detector` runs on every text file, so it must be fast.
    """

    name: str
    kind: Literal["records", "sgml", "document", "message", "matrix"]
    read_function: str = ""
    suffixes: tuple[str, ...] = ()
    is_binary: bool = False
    signature: bytes = b""
    prefix_detector: str = ""
    content_detector: str = ""


READERS = (
    Reader(
        "jsonl",
        "records",
        "json:read_json",
        suffixes=(".jsonl", ".ndjson", ".json"),
        content_detector="json:detect_json",
    ),
    Reader(
        "smart",
        "records",
        "smart:read_smart",
        prefix_detector="text_detection:detect_tagged_text",  # Also detects MEDLINE, Web of Science and mbox.
    ),
    Reader(
        "ris",
        "records",
        "citations:read_ris",
        suffixes=(".ris",),
        content_detector="text_detection:detect_ris",
    ),
    Reader("medline", "records", "citations:read_medline", suffixes=(".nbib", ".medline")),
    Reader("wos", "records", "citations:read_web_of_science", suffixes=(".ciw", ".isi")),
    Reader("mbox", "records", "mail:read_mbox", suffixes=(".mbox", ".mbx")),
    Reader(
        "trec",
        "sgml",
        "sgml:read_sgml",
        suffixes=(".sgml", ".sgm", ".trec", ".trecweb"),
        prefix_detector="sgml_detection:detect_leading_sgml",
        content_detector="sgml_detection:detect_embedded_sgml",
    ),
    Reader("trecweb", "sgml", "sgml:read_sgml"),
    Reader("reuters", "sgml", "sgml:read_sgml"),
    Reader(
        "eml",
        "message",
        "mail:read_message",
        suffixes=(".eml",),
        content_detector="text_detection:detect_message",
    ),
    Reader("xml", "records", "xml_records:read_xml_records", content_detector="xml_detection:detect_xml"),
    # The test for a table is the least specific, so the entries of new text formats belong above it.
    Reader(
        "csv",
        "records",
        "delimited:read_delimited",
        suffixes=(".csv", ".tsv", ".tab"),
        content_detector="delimited:detect_delimited",
    ),
    Reader("tsv", "records", "delimited:read_delimited"),
    Reader("parquet", "records", "parquet:read_parquet", is_binary=True, signature=rb"PAR1[\x00-\x1f]"),
    Reader(
        "xlsx",
        "records",
        "spreadsheets:read_spreadsheet",
        suffixes=(".xlsx", ".xlsm", ".xlsb"),
        is_binary=True,
    ),
    Reader("xls", "records", "spreadsheets:read_spreadsheet", suffixes=(".xls",), is_binary=True),
    Reader("ods", "records", "spreadsheets:read_spreadsheet", suffixes=(".ods",), is_binary=True),
    Reader("warc", "records", "warc:read_warc", is_binary=True, signature=rb"WARC/\d\.\d+\r?\n"),
    Reader("lines", "records", "lines:read_lines"),
    Reader("pdf", "document", "pdf:extract_pdf", is_binary=True, signature=rb"(?:\xef\xbb\xbf)?\s*%PDF-\d"),
    Reader("docx", "document", "docx:extract_docx", suffixes=(".docx", ".docm"), is_binary=True),
    Reader("text", "document", "documents:extract_plain_text"),
    Reader("markdown", "document", "documents:extract_markdown", suffixes=(".md", ".markdown")),
    Reader(
        "html",
        "document",
        "documents:extract_html",
        suffixes=(".html", ".htm", ".xhtml"),
        content_detector="documents:detect_html",
    ),
    Reader("cluto", "matrix", suffixes=(".mat",)),
    Reader("npz", "matrix"),
    Reader("mtx", "matrix", suffixes=(".mtx",)),
    Reader("svmlight", "matrix", suffixes=(".svm", ".svmlight", ".libsvm")),
    Reader("docword", "matrix"),
)
