"""Grouping of documents by a metadata field, or by the calendar period of a date field."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from covey.errors import InputError, format_option
from covey.index.collection import Collection
from covey.index.dates import Precision
from covey.index.metadata import Column, find_field
from covey.options import validate_choice

MISSING_GROUP = "(none)"
DEFAULT_PERIOD = "month"
# The precision that a date needs for each period.
_PERIOD_PRECISIONS = {
    "day": Precision.DAY,
    "week": Precision.DAY,
    "month": Precision.MONTH,
    "quarter": Precision.MONTH,
    "year": Precision.YEAR,
}


class Grouping(NamedTuple):
    """Groups of documents. Document `documents[i]` is in the group `values[groups[i]]`.

    Attributes
    ----------
    values : list of str
        The nonempty groups: periods and numbers ascending, and text by descending size.
    is_temporal : bool
        Whether the groups are calendar periods.
    documents, groups : ndarray of int64
        Distinct pairs, by ascending document. Every document has one, or one per item of a list.
    has_missing_group : bool
        Whether the last of `values` is `MISSING_GROUP`, which contains the documents with no value.
    """

    values: list[str]
    is_temporal: bool
    documents: NDArray[np.int64]
    groups: NDArray[np.int64]
    has_missing_group: bool


def _group_periods(column: Column, period: str) -> tuple[list[str], NDArray[np.int64]]:
    """Return the names of the periods, and the group of each of `column.values`, or -1 if it is too coarse."""
    is_precise = column.precisions >= _PERIOD_PRECISIONS[period]
    unit = {"year": "Y", "quarter": "M", "month": "M"}.get(period, "D")
    ordinals = column.values[is_precise].astype(f"datetime64[{unit}]").view(np.int64)
    if period == "week":
        ordinals -= (ordinals + 3) % 7  # Day 0 is a Thursday, and ISO weeks start on Monday.
    elif period == "quarter":
        ordinals -= ordinals % 3
    starts, inverse = np.unique(ordinals, return_inverse=True)
    value_groups = np.full(len(column.values), -1)
    value_groups[is_precise] = inverse
    periods: Any = starts.view(f"datetime64[{unit}]")
    if period == "week":
        return ["{}-W{:02}".format(*day.isocalendar()) for day in periods.tolist()], value_groups
    if period == "quarter":
        return [f"{day.year}-Q{day.month // 3 + 1}" for day in periods.tolist()], value_groups
    return periods.astype(str).tolist(), value_groups


def _group_values(column: Column) -> tuple[list[str], NDArray[np.int64]]:
    """Return the names of the distinct `column.values` in group order, and the group of each value."""
    distinct_values, value_groups = np.unique(column.values, return_inverse=True)
    if column.type == "number":
        return [str(value).removesuffix(".0") for value in distinct_values.tolist()], value_groups
    order = np.argsort(-np.bincount(value_groups[column.value_indices]), kind="stable")
    return distinct_values[order].tolist(), np.argsort(order)[value_groups]


def group_documents(collection: Collection, group_by: str) -> Grouping:
    """Group the documents of `collection`.

    Parameters
    ----------
    collection : Collection
        The collection whose documents are grouped.
    group_by : str
        A metadata field or "label". A date field may be followed by ":day", ":week", ":month" (the
        default), ":quarter" or ":year".

    Returns
    -------
    Grouping
    """
    name, separator, period = group_by.rpartition(":")
    if not separator or find_field(group_by, collection.metadata_fields):
        name, period = group_by, ""
    column = collection.read_column(name)
    if column.type == "date":
        period = period.strip().lower() or DEFAULT_PERIOD
        validate_choice(f"The period in {format_option('group_by')}", period, list(_PERIOD_PRECISIONS))
        values, value_groups = _group_periods(column, period)
    elif period:
        is_ambiguous = collection.metadata_schema["fields"].get(column.name, {}).get("ambiguous")
        problem = (
            f"has an ambiguous day and month. Ingest again with {format_option('date_order', 'dmy')} or mdy"
            if is_ambiguous
            else f"has the type {column.type}, not date. Remove ':{period}', or ingest again with "
            + format_option("date_field", column.name)
        )
        raise InputError(f"{format_option('group_by', group_by)}: {column.name} {problem}.")
    else:
        values, value_groups = _group_values(column)
    groups = value_groups[column.value_indices]
    documents, groups = column.documents[groups >= 0], groups[groups >= 0]
    missing_documents = np.flatnonzero(np.bincount(documents, minlength=len(collection)) == 0)
    if len(missing_documents):
        offsets = np.searchsorted(documents, missing_documents)
        documents = np.insert(documents, offsets, missing_documents)
        groups = np.insert(groups, offsets, len(values))
        missing_name = MISSING_GROUP
        while missing_name in values:
            missing_name = f"({missing_name})"
        values.append(missing_name)
    return Grouping(values, column.type == "date", documents, groups, len(missing_documents) > 0)
