"""Reading of topics from TREC's SGML, SMART query files, JSON Lines, or a table."""

import html
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from covey.errors import InputError
from covey.formats.delimited import read_table
from covey.formats.encodings import read_text
from covey.formats.headers import normalize_field_name
from covey.formats.python_records import iter_records
from covey.formats.trec_text import (
    DEFAULT_TOPIC_FIELD,
    MAX_HEADER_LINES,
    TOPIC_FIELDS,
    Lines,
    Rows,
    drop_comments,
    normalize_topic_id,
    split_lines,
    unquote_cell,
)
from covey.options import validate_choice

# Each field's names as a tag, key or column, in lower case and without separators. Earlier names have priority.
_FIELD_ALIASES = {
    "id": ("id", "qid", "queryid", "topicid", "num", "number", "topicnumber", "no", "topic"),
    "title": ("title", "query", "text", "querytext", "question"),
    "desc": ("desc", "description"),
    "narr": ("narr", "narrative"),
}
_TOPIC_TAG = re.compile(r"<(?:top|topic)(\s[^<>]*)?>", re.IGNORECASE)
_TAG = re.compile(r"<(/?)(?:[a-z]{1,2}-)?([a-z]+)(?:\s+\w+\s*=[^<>]*)?\s*>", re.IGNORECASE)
_ID_ATTRIBUTE = re.compile(r"""\b(number|num|id)\s*=\s*["']?([^\s"']+)""", re.IGNORECASE)
_FIELD_LABEL = re.compile(r"^\s*(?:number|topic|title|description|narrative)\s*:", re.IGNORECASE)
_COMMENT_OR_CDATA = re.compile(r"<!--.*?(?:-->|\Z)|<!\[CDATA\[(.*?)(?:\]\]>|\Z)", re.DOTALL)
_SMART_MARKER = re.compile(r"\.([A-Z])(?:\s+(.*))?")
_COLON_TOPIC = re.compile(r'([^\s,;|:"]+) *:(.*)')
_WHITESPACE_TOPIC = re.compile(r'([^\s,;|:"]+?)[.)]?\s+([^\s,;|].*)')
_MILLION_QUERY_TOPIC = re.compile(r"([2-6]\d{4}):[1-4]:(.*)")  # TREC 2009 writes id:priority:words.
_FORMATTING_TAGS = {"b", "i", "em", "p", "br", "sub", "sup"}

type Records = Iterator[tuple[int, Mapping[str, Any]]]  # The line number and fields of each topic.


def _parse_sgml(text: str) -> Records:
    """Yield the <top> or <topic> records. A field ends at the next tag, so closing tags are optional."""
    text = _COMMENT_OR_CDATA.sub(
        lambda match: html.escape(match[1]) if match[1] else "\n" * match[0].count("\n"), text
    )
    preamble, *parts = _TOPIC_TAG.split(text)
    line_number = preamble.count("\n") + 1
    for attributes, body in zip(parts[::2], parts[1::2], strict=True):
        record = dict(_ID_ATTRIBUTE.findall(attributes or ""))
        tags = _TAG.split(_TAG.sub(lambda tag: " " if tag[2].lower() in _FORMATTING_TAGS else tag[0], body))
        for closing_slash, name, value in zip(tags[1::3], tags[2::3], tags[3::3], strict=True):
            if not closing_slash:
                if name.lower() == "num" and "num" in record:
                    record["id"] = f"{record['num']} and {value.strip()}"  # A <top> tag is missing.
                record.setdefault(name.lower(), html.unescape(_FIELD_LABEL.sub("", value)).strip())
        if untagged_text := html.unescape(tags[0]).strip():
            record.setdefault("text", untagged_text)
        if "num" in record:
            record["num"] = normalize_topic_id(record["num"])  # TREC's judgments have no leading zeros.
        yield line_number, record
        line_number += body.count("\n")


def _parse_json_lines(path: Path, text: str) -> Records:
    for line_number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            try:
                record = json.loads(line)
            except ValueError, RecursionError:
                record = None
            if not isinstance(record, dict):
                raise InputError(
                    f'{path}:{line_number}: not a JSON object. Write each line as {{"id": 1, "title": "words"}}.'
                )
            yield line_number, record


def _parse_smart(text: str) -> Records:
    """Yield the '.I' records. The query is the '.T' and '.W' sections; authors and sources are omitted."""
    records: list[tuple[int, str, list[str]]] = []
    section = ""
    for line_number, line in drop_comments(split_lines(text)):
        if marker := _SMART_MARKER.fullmatch(line.strip()):
            section = marker[1]
            line = marker[2] or ""
            if section == "I":
                records.append((line_number, normalize_topic_id(line), []))
        if section in ("T", "W"):
            records[-1][2].append(line)
    for line_number, topic, query_lines in records:
        if query_lines or topic != "0":  # An empty '.I 0' record is an end marker.
            yield line_number, {"id": topic, "title": " ".join(query_lines) if query_lines else None}


def _is_header(cells: Sequence[str]) -> bool:
    header = [normalize_field_name(cell.lstrip("#")) for cell in cells]
    return sum(any(name in header for name in names) for names in _FIELD_ALIASES.values()) > 1


def _split_id_prefix(lines: Lines) -> Rows | None:
    """Return the rows if every line is 'id:words', or every line is 'id words'. Otherwise return None."""
    resembles_csv = all(re.match(r"[^\s,;]+[,;]\S", line) for _, line in lines)
    for pattern in (_MILLION_QUERY_TOPIC, _COLON_TOPIC, _WHITESPACE_TOPIC):
        matches = ((line_number, pattern.fullmatch(line.strip())) for line_number, line in lines)
        rows = [(line_number, list(match.groups())) for line_number, match in matches if match]
        # Without a digit, the prefix may be the first word of a query, or part of an id such as 'urn:a'.
        has_numbered_ids = all(re.search(r"\d", cells[0]) or _is_header(cells) for _, cells in rows)
        if len(rows) == len(lines) and (has_numbered_ids or (pattern is _COLON_TOPIC and not resembles_csv)):
            return rows
    return None


def _read_rows(path: Path, text: str) -> Rows:
    """Return the rows of a line-based topics file, without comments other than a '#' header."""
    lines = split_lines(text)
    data_lines = drop_comments(lines)
    tab_count = sum("\t" in line.strip() for _, line in data_lines)
    if tab_count < len(data_lines) and (rows := _split_id_prefix(data_lines)):
        return rows
    has_multiline_cell = any("\t" not in line and line.rstrip().endswith('"') for _, line in data_lines)
    if tab_count and not has_multiline_cell and path.suffix.lower() != ".csv":
        # Queries hold stray quotes, which must not join lines as they would in CSV.
        rows = [
            (line_number, [unquote_cell(cell.strip()) for cell in line.split("\t")])
            for line_number, line in lines
        ]
    else:
        rows = list(read_table(path))
    data_line_numbers = {line_number for line_number, _ in data_lines}
    return [
        (line_number, cells)
        for line_number, cells in rows
        if any(cells) and (line_number in data_line_numbers or _is_header(cells))
    ]


def _parse_table(path: Path, text: str) -> Records:
    rows = _read_rows(path, text)
    for index, (_, cells) in enumerate(rows[:MAX_HEADER_LINES]):
        if _is_header(cells):
            header = [normalize_field_name(cell.lstrip("#")) for cell in cells]
            return (
                (line_number, _map_cells_to_columns(header, cells))
                for line_number, cells in rows[index + 1 :]
            )
    for line_number, cells in rows:
        if len(cells) < 2:
            raise InputError(
                f"{path}:{line_number}: not a topic. Write its id, a tab and its query, or use <top> tags."
            )
    return ((line_number, {"id": cells[0], "title": " ".join(cells[1:])}) for line_number, cells in rows)


def _map_cells_to_columns(header: list[str], cells: Sequence[str]) -> dict[str, str]:
    """Return a row by column name. Surplus cells, from an unquoted delimiter, join the last column."""
    last_column = len(header) - 1
    return dict(zip(header, [*cells[:last_column], " ".join(cells[last_column:])], strict=False))


def _get_text(record: Mapping[str, Any], names: Sequence[str]) -> str | None:
    """Return the first non-empty value under `names`: "" if all are empty, and None if all are absent."""
    values = (record.get(name) for name in names)
    texts = [" ".join(str(value).split()) for value in values if isinstance(value, str | int)]
    return max(texts, key=bool, default=None)


def _get_field(record: Mapping[str, Any], field: str) -> str | None:
    names = _FIELD_ALIASES[field]
    # TREC-COVID's <question> is the description of its <query>. Without a query, it is the title.
    if field == "desc" and _get_text(
        record, [name for name in _FIELD_ALIASES["title"] if name != "question"]
    ):
        return _get_text(record, [*names, "question"])
    return _get_text(record, names)


def _read_records(path: Path) -> Records:
    """Detect the format of `path`, and return its records."""
    text = read_text(path)
    if re.match(r"\s*\[\s*\{", text):
        raise InputError(f"{path}: this is a JSON array. Write one topic's object on each line.")
    if text.lstrip().startswith("{"):
        return _parse_json_lines(path, text)
    if any(re.match(r"\s*\.I\s", line) for _, line in drop_comments(split_lines(text))[:1]):
        return _parse_smart(text)
    # A line such as '1<TAB>the <top> tag' quotes markup, and starts with an id instead of a tag.
    is_markup = _TOPIC_TAG.search(text) and re.search(r"(?m)^[ \t]*<", text)
    return _parse_sgml(text) if is_markup else _parse_table(path, text)


def _build_queries(path: str | Path, records: Records, fields: Sequence[str]) -> dict[str, str]:
    """Validate `records`, and return the text of `fields` for each topic id."""
    queries: dict[str, str] = {}
    line_by_topic: dict[str, int] = {}
    for line_number, raw_record in records:
        location = f"{path}:{line_number}"
        record = {normalize_field_name(name): value for name, value in raw_record.items()}
        topic = _get_field(record, "id") or ""
        texts = {field: _get_field(record, field) for field in TOPIC_FIELDS}
        if " " in topic or not re.search(r"\w", topic) or re.search(r"[\0\ud800-\udfff]", topic):
            raise InputError(f"{location}: a topic needs one id, not {topic[:40]!r}. Use a number or a word.")
        if all(text is None for text in texts.values()):
            raise InputError(f"{location}: topic {topic} has no words. Add a title, query or text field.")
        topic_id = normalize_topic_id(topic)
        if topic_id in line_by_topic:
            raise InputError(
                f"{location}: topic {topic} is also on line {line_by_topic[topic_id]}. Renumber one."
            )
        line_by_topic[topic_id] = line_number
        query = " ".join(filter(None, (texts[field] for field in fields)))
        queries[topic] = query or next(filter(None, texts.values()), "")
    if not queries:
        raise InputError(
            f"{path}: contains no topics. Pass TREC topics, JSON Lines, or lines of id, tab, query."
        )
    return queries


def read_topics(
    source: str | Path | Iterable[Any], fields: str | Sequence[str] = DEFAULT_TOPIC_FIELD
) -> dict[str, str]:
    """Return each topic's query: the text of its `fields`, from title, desc and narr.

    `source` is a file, or an object that `iter_records` accepts. If the fields are empty, the first non-empty
    field is used: TREC's topics 201 to 250 have only a description.
    """
    names = fields.split(",") if isinstance(fields, str) else fields
    requested_fields = [validate_choice("fields", name.strip(), TOPIC_FIELDS) for name in names]
    if isinstance(source, str | Path):
        return _build_queries(source, _read_records(Path(source)), requested_fields)
    return _build_queries(
        "topics", enumerate(iter_records(source, "topics", "queries_iter"), 1), requested_fields
    )
