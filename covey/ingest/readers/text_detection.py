"""Detection of line-oriented record formats by their first lines, without importing their readers."""

import re

from covey.ingest.readers.sample import FileSample

# A "From " line that has only a sender, or has a time, and that a header follows.
MBOX_SEPARATOR = rb"From (?:\S*|(?=[^\n]{0,300}\d:\d\d)[^\n]*)\n(?=[!-9;-~]+:)"

_FIRST_LINES = re.compile(
    rb"\s*+(?:(?P<smart>\.I[ \t]+\S+\s*\n\.[A-Z]\s)"
    rb"|(?P<medline>PMID- *\d+\s*\n[A-Z]{2,4} *-)"
    rb"|(?P<wos>FN [^\n]*\s+VR \d|PT [A-Z]\s*\n[A-Z]{2} )"
    rb"|(?P<mbox>" + MBOX_SEPARATOR + rb"))"
)
# Some databases write a few lines about the export before the first record.
_RIS_START = re.compile(rb"(?m)^TY[ \t]{1,3}- [^\n]*\s+[A-Z][A-Z0-9][ \t]{1,3}- ")
_SEARCH_BYTES = 2000
# The header of a Web of Science table: two-character tags, with the title and the abstract or id.
# An export has tabs and no quotes, but a spreadsheet program may have saved it again.
_WOS_HEADER = re.compile(
    rb'(?im)^(?P<quote>"?)(?=[^\n]*\bTI\b)(?=[^\n]*\b(?:AB|UT)\b)'
    rb'[A-Z]\w"? *(?P<delimiter>[\t,;|]) *"?[A-Z]\w"? *(?P=delimiter) *"?[A-Z]\w"? *(?:(?P=delimiter)|$)'
)
_WOS_ONLY_TAG = re.compile(rb"(?i)\b(?:PT|UT)\b")
_HEADER_BLOCK = re.compile(rb"(?:[!-9;-~]++:[^\n]*+\n(?:[ \t][^\n]*+\n)*+)++(?=\n)")
_MAIL_HEADER = re.compile(rb"(?im)^(?:message-id|mime-version|content-transfer-encoding|received):")


def match_web_of_science_header(head: bytes) -> re.Match[bytes] | None:
    """Return the start of the header row, with the groups "delimiter" and "quote"."""
    head = head[:_SEARCH_BYTES]
    return _WOS_HEADER.search(head) if b"ti" in head.lower() else None


def _is_web_of_science_table(sample: FileSample) -> bool:
    if sample.suffix_format not in (None, "csv") or not (header := match_web_of_science_header(sample.head)):
        return False
    # A text field that names a tag selects a column of a plain table.
    if any(len(name) == 2 for name in sample.options.inherit_fields("records").text_fields):
        return False
    header_line = sample.head[header.start() :].partition(b"\n")[0]
    return header["delimiter"] == b"\t" or bool(_WOS_ONLY_TAG.search(header_line))


def detect_tagged_text(sample: FileSample) -> str | None:
    """Return "smart", "medline", "wos" or "mbox" if the file starts like one."""
    match = _FIRST_LINES.match(sample.head)
    if match:
        return match.lastgroup
    return "wos" if _is_web_of_science_table(sample) else None


def detect_ris(sample: FileSample) -> str | None:
    has_record = b"TY" in sample.head[:_SEARCH_BYTES] and _RIS_START.search(sample.head, 0, _SEARCH_BYTES)
    return "ris" if has_record and not sample.suffix_format else None


def detect_message(sample: FileSample) -> str | None:
    """Return "eml" if the file starts with mail headers, as the files of a Maildir do."""
    headers = None if sample.suffix_format else _HEADER_BLOCK.match(sample.head)
    return "eml" if headers and _MAIL_HEADER.search(headers[0]) else None
