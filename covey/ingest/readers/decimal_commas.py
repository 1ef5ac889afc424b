"""Numbers such as "1.234,5" in semicolon-delimited tables, which spreadsheets write in many locales."""

import re
from collections.abc import Sequence

_INTEGER_PART = r"-?(?:0|[1-9]\d*|[1-9]\d{0,2}(?:\.\d{3})+)"
_NUMBER = re.compile(rf"{_INTEGER_PART}(?:,\d+)?")
_NUMBER_LINE = re.compile(rf"(?m)^ *{_NUMBER.pattern} *$".encode())
_POINT_NUMBER = re.compile(r"-?(?:\d+|[1-9]\d{0,2}(?:,\d{3})+)(?:\.\d+)?")
_MISSING_VALUES = ("", "-", "NA", "n/a")
_TRANSLATION = bytes.maketrans(b",", b".")


def find_decimal_comma_columns(rows: Sequence[list[str]], column_count: int) -> frozenset[int]:
    """Return the numeric columns of `rows` if some column needs a decimal comma and none needs a point."""
    comma_columns, point_columns = set(), set()
    for column in range(column_count):
        cells = [row[column] for row in rows if column < len(row) and row[column] not in _MISSING_VALUES]
        if cells and all(map(_NUMBER.fullmatch, cells)):
            comma_columns.add(column)
        if cells and all(map(_POINT_NUMBER.fullmatch, cells)):
            point_columns.add(column)
    return frozenset(comma_columns if comma_columns > point_columns else ())


def convert_decimal_commas(lines: bytes) -> bytes:
    """Return `lines` with a decimal point and no thousands separator in each line that is a number."""
    return _NUMBER_LINE.sub(lambda match: match[0].translate(_TRANSLATION, b"."), lines)
