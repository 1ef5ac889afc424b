"""Topic ids, topic fields and line splitting, shared by the readers of topics and qrels."""

import re

type Lines = list[tuple[int, str]]  # The line number and text of each line.
type Rows = list[tuple[int, list[str]]]  # The line number and cells of each row.

TOPIC_FIELDS = ("title", "desc", "narr")
DEFAULT_TOPIC_FIELD = "title"

MAX_HEADER_LINES = 5  # A header row, with any title above it, lies within this many lines.

_INTEGER = re.compile(r"([+-]?\d{1,18})(?:\.0*)?")


def normalize_topic_id(topic: str) -> str:
    """Return the canonical form of `topic`: TREC writes 051 in its topics and 51 in its judgments."""
    number = _INTEGER.fullmatch(topic)
    return str(int(number[1])) if number else topic


def unquote_cell(cell: str) -> str:
    """Return `cell` without CSV quoting. Quotes that do not enclose the whole cell are literal."""
    quoted = cell.startswith('"') and re.fullmatch(r'"((?:[^"]|"")*+)"', cell)
    return quoted[1].replace('""', '"').strip() if quoted else cell


def split_lines(text: str) -> Lines:
    """Return each non-blank line with its number. Only a line feed ends a line, so U+2028 does not."""
    return [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]


def drop_comments(lines: Lines) -> Lines:
    """Return the lines that do not start with '#'. If there are none, ids such as '#1' are data."""
    return [(number, line) for number, line in lines if not line.lstrip().startswith("#")] or [
        (number, line) for number, line in lines if re.match(r"\s*#\w*\d", line)
    ]
