"""Reading of relevance judgments (qrels), in TREC's or SMART's column order, or with a header row."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from covey.errors import InputError
from covey.formats.delimited import read_table
from covey.formats.encodings import read_text
from covey.formats.headers import normalize_field_name
from covey.formats.python_records import iter_records
from covey.formats.run_files import encode_run_docnos
from covey.formats.trec_text import (
    MAX_HEADER_LINES,
    Rows,
    drop_comments,
    normalize_topic_id,
    split_lines,
    unquote_cell,
)
from covey.runtime.console import log_message

type Qrels = dict[str, dict[str, int]]  # The grade of each docno of each topic.

_GRADE_LIMIT = 10_000
# The prefixes that identify the topic, document and grade columns of a header row.
_COLUMN_PREFIXES = (
    ("topic", "q"),
    ("doc", "corpus", "pid", "passage"),
    ("rel", "grade", "score", "label", "judg"),
)
_ITERATIONS = ("0", "Q0")  # The usual values of the unused second column of TREC qrels.
_FORMAT_HINT = "Write each as 'topic 0 document grade', with an integer grade."


def _find_columns(cells: list[str]) -> list[int] | None:
    """Return the columns of the topic, document and grade, if `cells` is a header."""
    names = ["" if re.search(r"\d", cell) else normalize_field_name(cell.strip('"#')) for cell in cells]
    columns = [
        next((index for index, name in enumerate(names) if name.startswith(prefixes)), -1)
        for prefixes in _COLUMN_PREFIXES
    ]
    return None if -1 in columns else columns


def _is_csv(lines: list[str]) -> bool:
    """Return whether commas or semicolons delimit `lines`, as opposed to occurring in document ids."""
    body = lines[MAX_HEADER_LINES:] or lines[-1:]
    if all(re.fullmatch(r"[^\s,;]+\s+[^\s,;].*\s[-+\d.]+", line.strip()) for line in body):
        return False
    return any(all(line.count(delimiter) > 1 for line in body) for delimiter in ",;")


def _is_tab_separated(lines: list[str]) -> bool:
    """Return whether only tabs delimit `lines`, so that a space belongs to a document id."""
    pattern = re.compile(r"\S+\t(?:\S+\t)?(?!Q?0 )\S[^\t]*\t\S+")
    return all(pattern.fullmatch(line.strip()) for line in lines)


def _read_rows(path: Path) -> tuple[Rows, list[str] | None]:
    """Return the data rows, and the header row if there is one."""
    lines = split_lines(read_text(path))
    data_lines = drop_comments(lines)
    texts = [line for _, line in data_lines]
    has_tab_header = any(_find_columns(line.split("\t")) for _, line in lines[:MAX_HEADER_LINES])
    if not has_tab_header and _is_csv(texts):
        rows = list(read_table(path))
    else:
        delimiter = "\t" if has_tab_header or _is_tab_separated(texts) else None
        rows = [
            (line_number, [cell.strip() for cell in line.split(delimiter)]) for line_number, line in lines
        ]
    if not data_lines:
        return [], None
    data_line_numbers = {line_number for line_number, _ in data_lines}
    data_rows = [(line_number, cells) for line_number, cells in rows if line_number in data_line_numbers]
    # A comment such as '#query document relevance judgments' does not redefine the TREC columns.
    has_trec_order = all(len(cells) == 4 and cells[1] in _ITERATIONS for _, cells in data_rows)
    comment_rows = [
        (line_number, cells)
        for line_number, cells in rows
        if line_number not in data_line_numbers and cells[0] != "#"
    ]
    commented_headers = [] if has_trec_order else comment_rows
    for header_number, header in [*data_rows[:MAX_HEADER_LINES], *commented_headers[:MAX_HEADER_LINES]]:
        if _find_columns(header) and (header_number in data_line_numbers or header_number < data_lines[0][0]):
            return [row for row in data_rows if row[0] > header_number], header
    return data_rows, None


def _parse_integer(cell: str) -> int | None:
    """Return the value of an integer in any notation, such as 2, 2.0 or 2E+00. Otherwise return None."""
    try:
        value = float(unquote_cell(cell))
    except ValueError:
        return None
    return int(value) if value.is_integer() else None


def _has_smart_order(rows: Rows) -> bool:
    """Return whether the columns are 'topic document 0 0', as in the SMART files of CISI and CACM."""
    if not all(len(cells) == 4 and _parse_integer(cells[2]) == 0 for _, cells in rows):
        return False
    second_column = {unquote_cell(cells[1]) for _, cells in rows}
    if second_column.issubset(_ITERATIONS):
        return False
    return len(second_column) > 1 or all(_parse_integer(cells[3]) == 0 for _, cells in rows)


def _parse_judgments(path: Path, docnos: Sequence[str]) -> Iterator[tuple[int, str, str, int]]:
    """Yield the line, topic, document and grade of each judgment."""
    rows, header = _read_rows(path)
    has_smart_order = header is None and _has_smart_order(rows)
    if header and (columns := _find_columns(header)):
        valid_widths = range(max(columns) + 1, len(header) + 1)
    else:
        width = 3 if rows and len(rows[0][1]) == 3 else 4
        columns = [0, 1 if has_smart_order else width - 2, width - 1]
        valid_widths = range(width, width + 1)
    # A SMART file lists only relevant documents, and its last column is 0.
    is_ungraded = has_smart_order and all(_parse_integer(cells[3]) == 0 for _, cells in rows)
    # A docno matches as written in a run, or as stored. The stored spelling wins a collision.
    docno_by_spelling = dict(zip([*encode_run_docnos(docnos), *docnos], [*docnos, *docnos], strict=True))
    for line_number, cells in rows:
        topic, docno, grade_cell = (
            (cells[index] for index in columns) if len(cells) in valid_widths else ("",) * 3
        )
        topic = unquote_cell(topic)
        unquoted_docno = unquote_cell(docno)
        grade = _parse_integer(grade_cell)
        if not (topic and unquoted_docno) or grade is None or abs(grade) >= _GRADE_LIMIT:
            raise InputError(
                f"{path}:{line_number}: {' '.join(cells)[:60]!r} is not a judgment. {_FORMAT_HINT}"
            )
        if has_smart_order and unquoted_docno not in docno_by_spelling:
            unquoted_docno = normalize_topic_id(unquoted_docno)  # CACM pads document numbers with zeros.
        docno = docno_by_spelling.get(docno) or docno_by_spelling.get(unquoted_docno, unquoted_docno)
        yield line_number, topic, docno, 1 if is_ungraded else grade


def _convert_judgments(source: Iterable[Any]) -> Iterator[tuple[int, str, str, int]]:
    """Like `_parse_judgments`, for {topic: {docno: grade}} or an object that `iter_records` accepts."""
    if isinstance(source, Mapping):
        if not all(isinstance(grades, Mapping) for grades in source.values()):
            raise InputError("qrels: a mapping must have the form {topic: {docno: grade}}.")
        source = [
            {"topic": topic, "docno": docno, "grade": grade}
            for topic, grades in source.items()
            for docno, grade in grades.items()
        ]
    find_columns = cache(lambda names: _find_columns([normalize_field_name(str(name)) for name in names]))
    for number, record in enumerate(iter_records(source, "qrels", "qrels_iter"), 1):
        values = list(record.values())
        columns = find_columns(tuple(record))
        grade = _parse_integer(str(values[columns[2]])) if columns else None
        if not columns or grade is None or abs(grade) >= _GRADE_LIMIT:
            raise InputError(
                f"qrels:{number}: {str(record)[:80]} is not a judgment. "
                "Pass records with query_id, doc_id and an integer relevance."
            )
        yield number, str(values[columns[0]]), str(values[columns[1]]), grade


def read_qrels(source: str | Path | Iterable[Any], docnos: Sequence[str] = ()) -> Qrels:
    """Return the grade of each judged document of each topic.

    `source` is a file, or an object that `_convert_judgments` accepts.
    A line is 'topic 0 document grade', 'topic document grade' or SMART's 'topic document 0 0', or a
    header names the columns. A document that is in `docnos` is returned as spelled there, whether
    the file quotes it or percent-encodes its whitespace.
    Topic ids that differ only in leading zeros are merged under their first spelling. If a document
    has two grades, the last is used, as in ir-measures.
    """
    qrels: Qrels = {}
    topic_spellings: dict[str, str] = {}
    conflict_lines = []
    if isinstance(source, str | Path):
        path, judgments = source, _parse_judgments(Path(source), docnos)
    else:
        path, judgments = "qrels", _convert_judgments(source)
    for line_number, topic, docno, grade in judgments:
        grades = qrels.setdefault(topic_spellings.setdefault(normalize_topic_id(topic), topic), {})
        if grades.get(docno, grade) != grade:
            conflict_lines.append(line_number)
        grades[docno] = grade
    if not qrels:
        raise InputError(f"{path}: contains no judgments. {_FORMAT_HINT}")
    if conflict_lines and all(set(grades) == {"0"} for grades in qrels.values()):
        raise InputError(f"{path}: the grades are missing. {_FORMAT_HINT}")
    if conflict_lines:
        log_message(
            f"{path}:{conflict_lines[0]}: regrades a document ({len(conflict_lines)} such lines). "
            "The last grade is used."
        )
    return qrels
