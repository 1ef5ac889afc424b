"""Vectorized parsing of dates in their usual spellings.

A value's template is its text with every digit replaced by 9. A column has few distinct templates, so
regular expressions run once per template to locate the components, and NumPy reads the digits.
"""

import re
from enum import IntEnum
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from covey.kernels.string_table import StringArray, StringTable

_MAX_DATE_BYTES = 120
_MIN_DIGIT_COUNT = 3  # As in 1-Jan-87.
_MIN_YEAR = 1000
_CENTURY_PIVOT = 69  # As in POSIX, a two-digit year is from 1969 to 2068.
_MAX_ORDER_CONFLICT_FRACTION = 0.05
_TEMPLATE_TRANSLATION = bytes.maketrans(b"012345678", b"9" * 9)
_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    spelling.encode(): number
    for number, name in enumerate(_MONTH_NAMES.split(), 1)
    for spelling in (name, name[:3], "sept" if name == "september" else name)
}
_DIGIT_GROUPS = ("year", "month", "day", "hour", "minute", "second", "fraction", "epoch")

_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6}\.?)"
_MONTH_NAME = rf"(?P<month_name>{b'|'.join(_MONTH_NUMBERS).decode()})\.?"
_DAY = r"(?P<day>99?)(?:st|nd|rd|th|\.)?"
_YEAR = r"(?P<year>9999|99)"
_ZONE = r"(?:\s*(?:z|(?-i:[A-Z]{1,4}T|UTC)|(?:gmt|utc)?[-+]99(?::?99)?)(?:\s*\([^()]*\))?)?"
_TIME = (
    r"(?:(?:t|,?\s+(?:at\s+)?)(?P<hour>99?):(?P<minute>99)(?::(?P<second>99)(?:[.,](?P<fraction>9{1,6})9*)?)?"
    rf"(?:\s*(?P<meridiem>[ap])\.?m\.?)?{_ZONE})"
)
# The group `swappable` matches where the day may precede the month. Then the groups are in the order m/d/y.
_SPELLINGS = (
    rf"(?P<year>9999)([-/.])(?P<month>99?)\2(?P<day>99?){_TIME}?",
    rf"(?P<swappable>)(?P<month>99?)([-/.])(?P<day>99?)\3(?P<year>9999){_TIME}?",
    rf"(?P<swappable>)(?P<month>99?)/(?P<day>99?)/(?P<year>99){_TIME}?",
    rf"{_DAY}(?:\s+of)?[-/\s]*{_MONTH_NAME}[-/,\s]*{_YEAR}{_TIME}?",
    rf"{_MONTH_NAME}[-/\s]+{_DAY}[-/,\s]+{_YEAR}{_TIME}?",
    rf"{_MONTH_NAME}\s+{_DAY}{_TIME}\s+(?P<year>9999)",
    rf"(?P<year>9999)[-/\s]+{_MONTH_NAME}[-/\s]+{_DAY}{_TIME}?",
    rf"(?P<year>9999)年(?P<month>99?)月(?:(?P<day>99?)日{_TIME}?)?",
    rf"{_MONTH_NAME}[-/,\s]+(?P<year>9999)",
    rf"(?P<year>9999)[-/\s]+{_MONTH_NAME}",
)
# These could be identifiers or numbers, so they apply only to a field that is known to contain dates.
_LENIENT_SPELLINGS = (
    rf"(?P<swappable>)(?P<month>99?)\.(?P<day>99?)\.(?P<year>99){_TIME}?",
    r"(?P<year>9999)(?P<month>99)(?P<day>99)(?:[t ]?(?P<hour>99)(?P<minute>99)(?P<second>99))?",
    r"(?P<year>99)(?P<month>99)(?P<day>99)(?P<compact>)",
    r"(?P<epoch>9{9,13})(?:\.9+)?",
    r"(?P<year>9999)[-/](?P<month>99?)",
    r"(?P<month>99?)[-/](?P<year>9999)",
    r"(?P<year>9999)",
)


class Precision(IntEnum):
    """The finest calendar unit that a date specifies."""

    YEAR = 0
    MONTH = 1
    DAY = 2
    TIME = 3


class ParsedDates(NamedTuple):
    """One entry per string. `timestamps` are local times as written, and NaT where the string is no date.

    `is_ambiguous` marks the NaT entries that are valid with either order of day and month. `order` is
    "dmy" or "mdy" if it was passed or if the strings determine it, and otherwise None.
    """

    timestamps: NDArray[np.datetime64]
    precisions: NDArray[np.int64]
    is_ambiguous: NDArray[np.bool_]
    order: str | None


@cache
def _compile_spelling(spelling: str, is_lenient: bool) -> re.Pattern[bytes]:
    prefix = rf"[\s=]*(?:{_WEEKDAY},?\s+)?"
    if "<day>" not in spelling:
        # After a bare year or month, the rest might be the day in a spelling that is not supported.
        suffix = r"\s*"
    else:
        # Archives append notes to a date, such as "January 1, 1989, Sunday, Home Edition".
        suffix = r"(?:[\s,;].*|[a-z]*)" if is_lenient else rf"(?:,?\s+{_WEEKDAY})?\s*"
    return re.compile((prefix + spelling + suffix).encode(), re.I)


def _match_template(template: bytes, is_lenient: bool) -> re.Match[bytes] | None:
    if len(template) > _MAX_DATE_BYTES or template.count(b"9") < _MIN_DIGIT_COUNT:
        return None
    # Compiling a spelling takes milliseconds, so those that cannot match are not compiled.
    lower_template = template.lower()
    has_month_name = any(name in lower_template for name in _MONTH_NUMBERS)
    has_separator = not template.strip().isdigit()
    for spelling in (_SPELLINGS if has_separator else ()) + (_LENIENT_SPELLINGS if is_lenient else ()):
        may_match = has_month_name or "<month_name>" not in spelling
        if may_match and (match := _compile_spelling(spelling, is_lenient).fullmatch(template)):
            return match
    return None


def has_date_spelling(value: bytes, is_lenient: bool) -> bool:
    """Return whether `value` is spelled like a date, whether or not its components are in range."""
    return _match_template(value.translate(_TEMPLATE_TRANSLATION), is_lenient) is not None


def _read_components(lines: bytes, is_lenient: bool) -> dict[str, NDArray[np.int64]]:
    """Return each line's date components by group name, 0 where absent, and their "*_width" in digits."""
    strings = StringArray.from_lines(lines)
    templates = StringTable()
    template_ids = templates.add_strings(
        StringArray(
            np.frombuffer(strings.buffer.tobytes().translate(_TEMPLATE_TRANSLATION), np.uint8).copy(),
            strings.spans,
        )
    )
    template_ids = template_ids.astype(np.intp)
    spans = np.zeros((len(_DIGIT_GROUPS), 2, len(templates)), np.int64)
    constants = {
        name: np.zeros(len(templates), np.int64)
        for name in ("month_name", "meridiem", "swappable", "compact")
    }
    for index, template in enumerate(templates.get_strings().to_lines().split(b"\n")[:-1]):
        if not (match := _match_template(template, is_lenient)):
            continue
        groups = {name: text.lower() for name, text in match.groupdict().items() if text is not None}
        spans[:, :, index] = [match.span(name) if name in groups else (0, 0) for name in _DIGIT_GROUPS]
        constants["month_name"][index] = _MONTH_NUMBERS.get(groups.get("month_name", b""), 0)
        constants["meridiem"][index] = (None, b"a", b"p").index(groups.get("meridiem"))
        constants["swappable"][index] = "swappable" in groups
        constants["compact"][index] = "compact" in groups
    components = {name: values[template_ids] for name, values in constants.items()}
    zeros = np.zeros(len(template_ids), np.int64)
    for name, (starts, stops) in zip(_DIGIT_GROUPS, spans, strict=True):
        template_widths = stops - starts
        values = widths = zeros
        if template_widths.any():
            widths = template_widths[template_ids]
            offsets = strings.spans[:, 0] + starts[template_ids]
            for digit_index in range(template_widths.max()):
                extended = values * 10 + (strings.buffer[digit_index:].take(offsets, mode="clip") & 15)
                is_in_all = digit_index < template_widths.min()
                values = extended if is_in_all else np.where(digit_index < widths, extended, values)
        components[name], components[f"{name}_width"] = values, widths
    return components


def _infer_order(day_first_count: int, month_first_count: int) -> str | None:
    """Return the order that nearly all of the unambiguous dates have, or None."""
    minority, majority = sorted((day_first_count, month_first_count))
    if not majority or minority > _MAX_ORDER_CONFLICT_FRACTION * majority:
        return None
    return "dmy" if day_first_count > month_first_count else "mdy"


def parse_dates(
    lines: bytes, is_lenient: bool = False, order: str | None = None, default_order: str | None = None
) -> ParsedDates:
    """Parse each of `lines` as a date.

    `is_lenient` adds the spellings that only a date field would use, such as 19870226 and Unix time.
    `order` fixes the order of day and month. Otherwise it is inferred from the lines with a component
    above 12, or is `default_order` if there are none.
    """
    parts = _read_components(lines, is_lenient)
    year, month, day = parts["year"], parts["month"] + parts["month_name"], parts["day"]
    has_month = (parts["month_width"] > 0) | (parts["month_name"] > 0)
    has_day = parts["day_width"] > 0
    is_swappable = parts["swappable"] > 0
    is_day_first = is_swappable & (month > 12) & (month <= 31) & (day <= 12)
    is_month_first = is_swappable & (day > 12) & (day <= 31) & (month <= 12)
    if order is None:
        evidence = int(is_day_first.sum()), int(is_month_first.sum())
        order = _infer_order(*evidence) if any(evidence) else default_order
    is_swapped = is_day_first if order is None else is_swappable & (order == "dmy")
    month, day = np.where(is_swapped, day, month), np.where(is_swapped, month, day)
    month, day = np.where(has_month, month, 1), np.where(has_day, day, 1)
    # Six digits are YYMMDD only if the first two cannot be a day, or the century of YYYYMM.
    is_valid = (parts["compact"] == 0) | (year > 31)
    year = year + (parts["year_width"] == 2) * np.where(year < _CENTURY_PIVOT, 2000, 1900)
    hour = np.where(parts["meridiem"] > 0, parts["hour"] % 12 + 12 * (parts["meridiem"] - 1), parts["hour"])
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    days = months.astype("datetime64[D]") + (day - 1).astype("timedelta64[D]")
    is_valid &= (year >= _MIN_YEAR) & (month >= 1) & (month <= 12) & (day >= 1)
    is_valid &= (day <= 28) | (days < (months + np.timedelta64(1, "M")).astype("datetime64[D]"))
    is_valid &= (hour < 24) & (parts["minute"] < 60) & (parts["second"] < 60)
    is_ambiguous = is_valid & is_swappable & (day <= 12) & (day != month) & (order is None)
    seconds = days.view(np.int64) * 86400 + hour * 3600 + parts["minute"] * 60 + parts["second"]
    microseconds = seconds * 10**6 + parts["fraction"] * 10 ** (6 - parts["fraction_width"])
    # Unix time has up to 10 digits in seconds, and more in milliseconds.
    # Twelve digits that start with 19 or 20 could as well be YYYYMMDDhhmm.
    is_epoch = (parts["epoch_width"] > 0) & ~np.isin(parts["epoch"] // 10**10, (19, 20))
    microseconds = np.where(
        is_epoch, parts["epoch"] * np.where(parts["epoch_width"] > 10, 10**3, 10**6), microseconds
    )
    timestamps = microseconds.view("datetime64[us]")
    timestamps[~(is_valid | is_epoch) | is_ambiguous] = np.datetime64("NaT", "us")
    precisions = np.where(
        is_epoch, Precision.TIME, has_month.astype(np.int64) + has_day + (parts["hour_width"] > 0)
    )
    return ParsedDates(timestamps, precisions, is_ambiguous, order)
