"""Inference of a metadata field's type from its stored lines in every segment."""

import re
from collections.abc import Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from covey.index.dates import Precision, has_date_spelling, parse_dates
from covey.index.metadata import NULL_PATTERN, NUMBER_PATTERN, deduplicate_lines
from covey.index.metadata_encoding import ITEM_PREFIX
from covey.kernels.string_table import StringArray

_SAMPLE_SIZE = 100
_MAX_INTEGER_DIGITS = 15  # As in `NUMBER_PATTERN`.
_MAX_MALFORMED_FRACTION = 0.1
_MAX_MALFORMED_FRACTION_IF_NAMED = 0.5  # For a field whose name says that it contains dates.
_DATE_NAME = re.compile(
    r"^date\d? |(^| )(date\d?|time|datetime|timestamp|ts|day|month|pubdate|datum|fecha)( utc)?$"
    r"|(^| )(created|published|updated|modified|posted|opened|closed|sent|received)( at| on| utc)?$"
)
_NUMBER_LINES = re.compile(rb"(?:\n|[ \t]*(?:%b|%b)[ \t\r]*\n)*+" % (NUMBER_PATTERN, NULL_PATTERN))
_NULL = re.compile(rb"\s*%b\s*" % NULL_PATTERN)
_VALUE_LINE = re.compile(rb"[^\n]+")


class FieldType(NamedTuple):
    """A field's schema entry, and the indices of the last segment's values that are not usable as dates."""

    entry: dict[str, Any]
    malformed_indices: NDArray[np.int64] = np.zeros(0, np.int64)
    ambiguous_indices: NDArray[np.int64] = np.zeros(0, np.int64)


def is_date_name(name: str) -> bool:
    """Return whether `name` is a conventional name of a date field, such as "createdAt" or "Start date"."""
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))
    return bool(_DATE_NAME.search(" ".join(words).lower()))


def _sample_values(lines: bytes) -> list[bytes]:
    """Return the first values of `lines` that are not null."""
    values = (match[0] for match in _VALUE_LINE.finditer(lines))
    return list(islice((value for value in values if not _NULL.fullmatch(value)), _SAMPLE_SIZE))


def _has_only_numbers(lines: bytes) -> bool:
    """Return whether each of `lines` is a number or null."""
    # Lines of up to 15 digits with no leading zero are numbers. Testing that in bulk is several times faster.
    if not lines.translate(None, b"0123456789\n"):
        codes = np.frombuffer(lines, np.uint8)
        stops = np.flatnonzero(codes == ord("\n"))
        widths = np.diff(stops, prepend=-1) - 1
        return not (
            (widths > _MAX_INTEGER_DIGITS) | ((widths > 1) & (codes[stops - widths] == ord("0")))
        ).any()
    return bool(_NUMBER_LINES.fullmatch(lines))


def _infer_dates(
    segment_lines: Sequence[bytes],
    is_lenient: bool,
    is_declared: bool,
    max_malformed_fraction: float,
    orders: list[str | None],
) -> FieldType | None:
    """Return the type of a column of dates, which is text if too many are ambiguous. Otherwise return None."""
    columns = list(map(deduplicate_lines, segment_lines))
    parsed = [
        parse_dates(lines, is_lenient, order) for (lines, _), order in zip(columns, orders, strict=True)
    ]
    # A segment that has no evidence of its own takes the order on which all the others agree.
    if len(known_orders := {dates.order for dates in parsed} - {None}) == 1:
        parsed = [
            parse_dates(lines, is_lenient, default_order=next(iter(known_orders)))
            if dates.is_ambiguous.any()
            else dates
            for (lines, _), dates in zip(columns, parsed, strict=True)
        ]
    valid_count = ambiguous_count = malformed_count = 0
    has_month = False
    for (lines, indices), dates in zip(columns, parsed, strict=True):
        is_valid = ~np.isnat(dates.timestamps)
        is_malformed = ~is_valid & ~dates.is_ambiguous
        rejected_lines = StringArray.from_lines(lines).select_strings(is_malformed).to_lines()
        is_malformed[is_malformed] = [not _NULL.fullmatch(line) for line in rejected_lines.split(b"\n")[:-1]]
        malformed_indices = np.flatnonzero(is_malformed[indices])
        ambiguous_indices = np.flatnonzero(dates.is_ambiguous[indices])
        valid_count += int(is_valid[indices].sum())
        malformed_count += len(malformed_indices)
        ambiguous_count += len(ambiguous_indices)
        has_month |= bool((is_valid & (dates.precisions > Precision.YEAR)).any())
    date_count = valid_count + ambiguous_count
    value_count = date_count + malformed_count
    has_few_malformed = malformed_count <= max(max_malformed_fraction * value_count, date_count > 2)
    if not date_count or not (is_declared or (has_few_malformed and (has_month or ambiguous_count))):
        return None
    if ambiguous_count > _MAX_MALFORMED_FRACTION * value_count:
        return FieldType({"type": "text", "ambiguous": True}, ambiguous_indices=ambiguous_indices)
    entry = {"type": "date", "lenient": is_lenient, "orders": [dates.order for dates in parsed]}
    return FieldType(entry, malformed_indices, ambiguous_indices)


def infer_type(
    name: str, segment_lines: Sequence[bytes], is_declared_date: bool, orders: list[str | None]
) -> FieldType:
    """Return the type of the field `name`. `orders` has each segment's explicit order of day and month, or None."""
    if any(ITEM_PREFIX in lines for lines in segment_lines):
        return FieldType({"type": "list"})
    sample = [value for lines in segment_lines for value in _sample_values(lines)]
    if not sample:
        return FieldType({"type": "text"})
    is_named = is_date_name(name)
    is_number = all(map(_has_only_numbers, segment_lines))
    if is_declared_date or any(has_date_spelling(value, is_named) for value in sample):
        # Numbers are dates only if nearly all are valid as such, whatever the name says.
        max_fraction = (
            _MAX_MALFORMED_FRACTION_IF_NAMED if is_named and not is_number else _MAX_MALFORMED_FRACTION
        )
        if field_type := _infer_dates(
            segment_lines, is_named or is_declared_date, is_declared_date, max_fraction, orders
        ):
            return field_type
    return FieldType({"type": "number" if is_number else "text"})
