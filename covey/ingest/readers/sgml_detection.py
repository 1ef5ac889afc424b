"""Detection of TREC and Reuters SGML, as distinct from prose that quotes it."""

import re

from covey.formats.delimited import HEAD_BYTES
from covey.ingest.readers.sample import FileSample

# The names of the READMEs on the TREC disks, which may contain a sample document.
TREC_README = re.compile(r"(?i)(^|/)(read\.?me[a-z]{0,4}|readchg)(\.(txt|md|z|gz))*$")
SGML_START = re.compile(rb"(?i)\s*((?><!--[\s\S]*?-->|<[!?][^<>]*>)\s*)*<(doc|docno|reuters)[\s>]")

_RECORD = re.compile(rb"(?is)<(?:doc|docno|reuters)[\s>].*?(?:</(?:doc|reuters)\s*>|\Z)")
_RECORD_END = re.compile(rb"(?i)</(?:doc|reuters)\s*>")
_EMBEDDED_RECORD_START = re.compile(rb"(?im)(^|>)[ \t]*<(doc>\s*<docno>|doc\s+id\s*=|reuters\s+topics=)")
_MARKUP = re.compile(rb"(?s)<!--.*?(?:-->|\Z)|<[^<>]*>")
_MAX_QUOTED_RECORD_COUNT = 3


def count_sgml_records(data: bytes) -> int:
    return len(_RECORD_END.findall(data))


def _is_prose_quoting_sgml(head: bytes) -> bool:
    # `gaps` holds the text that follows each record.
    preamble, *gaps = (_MARKUP.sub(b"", part).strip() for part in _RECORD.split(head))
    is_whole_file = len(head) < HEAD_BYTES
    is_mostly_prose = 2 * (len(preamble) + sum(map(len, gaps))) > len(head)
    if len(b" ".join(gaps).split()) > 1:
        return is_mostly_prose or (is_whole_file and len(gaps) <= _MAX_QUOTED_RECORD_COUNT)
    return is_whole_file and len(gaps) == 1 and (is_mostly_prose or preamble.rstrip(b"`\n").endswith(b":"))


def detect_leading_sgml(sample: FileSample) -> str | None:
    """Return "trec" if the file starts with an SGML record that is not just an example."""
    head = sample.head
    if not SGML_START.match(head):
        return None
    if TREC_README.search(sample.relative_path) and count_sgml_records(head) < 2:
        return None
    if len(head) == HEAD_BYTES or head.rstrip().endswith(b">") or not _is_prose_quoting_sgml(head):
        return "trec"
    return None


def detect_embedded_sgml(sample: FileSample) -> str | None:
    """Return "trec" if SGML records follow a preamble, or "text" if the file only quotes such records."""
    if sample.suffix_format or not _EMBEDDED_RECORD_START.search(sample.head):
        return None
    return "text" if _is_prose_quoting_sgml(sample.head) else "trec"
