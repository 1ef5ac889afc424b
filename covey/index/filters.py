"""Selection of documents by conditions on their metadata, such as "places=usa" or "date>=1987-03"."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from covey.errors import InputError, format_option
from covey.index.collection import Collection
from covey.index.dates import Precision, parse_dates
from covey.index.metadata import Column
from covey.index.metadata_encoding import encode_column

_CONDITION = re.compile(r"(?s)\s*([^=<>]+?)\s*(==|!=|<=|>=|=|<|>)\s*(.*?)\s*")
_RANGE_SEPARATOR = ".."
_PERIOD_UNITS = {Precision.YEAR: "Y", Precision.MONTH: "M", Precision.DAY: "D"}


def _parse_period(text: str) -> tuple[Any, Any, int]:
    """Return the first and last microsecond of the year, month, day, minute or second `text`, and its precision."""
    dates = parse_dates(encode_column([text]), is_lenient=True)
    start, precision = dates.timestamps[0], Precision(dates.precisions[0])
    if np.isnat(start):
        problem = "has an ambiguous day and month" if dates.is_ambiguous[0] else "is not a date"
        raise InputError(f"{text!r} {problem}. Write it like 1987, 1987-03 or 1987-03-26")
    has_seconds = re.search(r"\d:\d\d:\d", text) or ":" not in text
    unit = _PERIOD_UNITS.get(precision, "s" if has_seconds else "m")
    stop = start.astype(f"datetime64[{unit}]") + np.timedelta64(1, unit)  # type: ignore[call-overload]
    return start, stop - np.timedelta64(1, "us"), min(precision, Precision.DAY)


def _compare_values(column: Column, operator: str, operand: str) -> NDArray[np.bool_]:
    """Return the mask of the numbers or dates `column.values` that satisfy the comparison."""
    values = column.values
    is_comparable: Any = True
    if column.type == "date":
        first, last, precision = _parse_period(operand)
        # A date such as "1987" does not say whether it is before or after March 1987.
        is_comparable = column.precisions >= precision
        for coarse_precision, unit in _PERIOD_UNITS.items():
            if coarse_precision < precision:
                is_outside = values != first.astype(f"datetime64[{unit}]")
                is_comparable |= (column.precisions == coarse_precision) & is_outside
    elif re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", operand):
        first = last = float(operand)
    else:
        raise InputError(
            f"{column.name} contains numbers, and {operand!r} is not one. Write it like 3 or 2.5"
        )
    match operator:
        case "<":
            return is_comparable & (values < first)
        case "<=":
            return is_comparable & (values <= last)
        case ">":
            return is_comparable & (values > last)
        case ">=":
            return is_comparable & (values >= first)
    return is_comparable & (values >= first) & (values <= last)


def _match_ordered_values(column: Column, operand: str) -> NDArray[np.bool_]:
    """Return the mask of the numbers or dates that equal a value, or are in a range, listed in `operand`."""
    mask = np.zeros(len(column.values), bool)
    # The comma in "March 3, 1987" separates no alternatives.
    is_single_date = column.type == "date" and re.search(r"(?i)[a-z]{3}", operand)
    if column.type == "number" and re.search(r"(?<![\d,])\d{1,3},0\d\d(?!\d)", operand):
        raise InputError("a comma separates alternatives. Write numbers without a thousands separator")
    for alternative in [operand] if is_single_date else operand.split(","):
        low, separator, high = map(str.strip, alternative.partition(_RANGE_SEPARATOR))
        comparisons = (
            [(">=", low), ("<=", high)] if separator and (low or high) else [("=", alternative.strip())]
        )
        masks = [_compare_values(column, *item) for item in comparisons if item[1] or not separator]
        mask |= np.logical_and.reduce(masks)
    return mask


def _match_strings(values: NDArray[Any], text: str) -> NDArray[np.bool_]:
    """Return the mask of the `values` equal to `text`, or if there are none, equal in any case."""
    mask = values == text
    return mask if mask.any() else np.array(list(map(str.casefold, values)), object) == text.casefold()


def _make_range_error(column: Column, collection: Collection) -> InputError:
    if collection.metadata_schema["fields"].get(column.name, {}).get("ambiguous"):
        return InputError(
            f"the dates in {column.name} have an ambiguous day and month, so they are stored as text. "
            f"Ingest again with {format_option('date_order', 'dmy')} or mdy"
        )
    return InputError(
        f"a range needs numbers or dates, but {column.name} has the type {column.type}. Use = or !="
    )


def _match_values(column: Column, operator: str, operand: str, collection: Collection) -> NDArray[np.bool_]:
    if column.type in ("number", "date"):
        if operator == "=":
            return _match_ordered_values(column, operand)
        return _compare_values(column, operator, operand)
    if operator != "=":
        raise _make_range_error(column, collection)
    mask = _match_strings(column.values, operand)
    if not mask.any() and "," in operand:
        for alternative in operand.split(","):
            mask |= _match_strings(column.values, alternative.strip())
    is_ambiguous_date = collection.metadata_schema["fields"].get(column.name, {}).get("ambiguous")
    if not mask.any() and (_RANGE_SEPARATOR in operand or is_ambiguous_date):
        raise _make_range_error(column, collection)
    return mask


def _evaluate_condition(collection: Collection, condition: str) -> NDArray[np.bool_]:
    """Return the mask of the documents that satisfy `condition`."""
    location = format_option("where", condition)
    if not isinstance(condition, str) or not (match := _CONDITION.fullmatch(condition)):
        raise InputError(
            f"{location}: not a condition. Write it like places=usa, 'priority>2' or date=1987-03..1987-06."
        )
    name, operator, operand = match.groups()
    column = collection.read_column(name)
    is_negated = operator == "!="
    operator = "=" if operator in ("==", "!=") else operator
    mask = np.zeros(len(collection), bool)
    if operator == "=" and not operand:
        mask[column.documents] = True
        return mask if is_negated else ~mask
    if len(operand) > 1 and operand[0] == operand[-1] in "'\"" and operand not in column.values.tolist():
        operand = operand[1:-1]
    try:
        value_mask = _match_values(column, operator, operand, collection)
    except InputError as error:
        raise InputError(f"{location}: {error}.") from None
    mask[column.documents[value_mask[column.value_indices]]] = True
    return ~mask if is_negated else mask


def select_documents(collection: Collection, where: str | Sequence[str]) -> NDArray[np.int64]:
    """Return the ascending positions of the documents that satisfy every condition. There may be none.

    Parameters
    ----------
    collection : Collection
        The collection to filter.
    where : str or sequence of str
        Conditions on a metadata field or on "label". `FIELD=A,B` holds if the value, or an item of a list,
        is A or B; `FIELD=` holds if the value is missing; and `!=` is the complement of `=`. Numbers and
        dates also take `<`, `<=`, `>`, `>=` and the inclusive range `FIELD=LOW..HIGH`. A date denotes its
        whole period, so `date=1987-03` is that month.
    """
    mask = np.ones(len(collection), bool)
    for condition in [where] if isinstance(where, str) else where:
        mask &= _evaluate_condition(collection, condition)
    return np.flatnonzero(mask)
