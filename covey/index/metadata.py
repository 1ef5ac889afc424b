"""Typed, dictionary-encoded access to the metadata columns of a collection."""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from covey.formats.headers import normalize_field_name
from covey.index.dates import Precision, parse_dates
from covey.index.metadata_encoding import decode_items, decode_text
from covey.kernels.string_table import StringArray, StringTable

SCHEMA_TABLE = "metadata"
# A leading zero, a plus sign or more than 15 integer digits marks an identifier, which remains text.
NUMBER_PATTERN = rb"-?(?:(?:0|[1-9]\d{0,14})(?:\.\d+)?(?:[eE][-+]\d\d?)?|\.\d+|\d\.\d+[eE]\d\d?)"
# What a number or date column may contain in place of a value.
NULL_PATTERN = rb"(?i:n/?a|#n/a|nan|nat|null|none|\\n|-+|\?)?"
_ISO_LENGTHS = {Precision.YEAR: 4, Precision.MONTH: 7, Precision.DAY: 10}


def get_table_name(field: str) -> str:
    return f"{SCHEMA_TABLE}:{field}"


def find_field(name: str, fields: Iterable[str]) -> str | None:
    """Return the one of `fields` that `name` matches: exactly, else in any case, else with any separators."""
    fields = list(fields)
    for normalize in (str, str.casefold, normalize_field_name):
        for field in fields:
            if normalize(field) == normalize(name.strip()):
                return field
    return None


class Column(NamedTuple):
    """A field's values, as pairs: document `documents[i]` has the value `values[value_indices[i]]`.

    `documents` is ascending. A document has no pair if its value is missing, and one per item if `type` is
    "list". `values` has dtype object for strings, or int64, float64 or datetime64, and may have duplicates.
    For dates, `precisions` has the `Precision` of each of `values`.
    """

    name: str
    type: str
    values: NDArray[Any]
    documents: NDArray[np.int64]
    value_indices: NDArray[np.int64]
    precisions: NDArray[np.int64] = np.zeros(0, np.int64)

    def get_json_value(self, document: int) -> Any:
        """Return the value of `document`, with a date as ISO 8601 to its precision, or None if it is missing."""
        indices = self.value_indices[slice(*np.searchsorted(self.documents, [document, document + 1]))]
        items = self.values[indices].tolist()
        if not items or self.type == "list":
            return items or None
        if self.type == "date":
            return items[0].isoformat()[: _ISO_LENGTHS.get(self.precisions[indices[0]])]
        return items[0]

    def tolist(self, document_count: int) -> list[Any]:
        """Return each document's value as a Python object, or None if it is missing."""
        values = self.values
        if self.type == "date" and (self.precisions < Precision.TIME).all():
            values = values.astype("datetime64[D]")
        items = values.astype(object)[self.value_indices]
        if self.type == "list":
            item_list = items.tolist()
            offsets = np.searchsorted(self.documents, np.arange(document_count + 1)).tolist()
            return [item_list[start:stop] or None for start, stop in pairwise(offsets)]
        result = np.full(document_count, None, object)
        result[self.documents] = items
        return result.tolist()


def deduplicate_lines(lines: bytes) -> tuple[bytes, NDArray[np.int64]]:
    """Return the distinct `lines` in order of first occurrence, and the index of each line among them."""
    table = StringTable()
    indices = table.add_strings(StringArray.from_lines(lines))
    return table.get_strings().to_lines(), indices.astype(np.int64)


def _pair_values(
    is_present: NDArray[np.bool_], indices: NDArray[np.int64]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the documents whose entry in `indices` is present, and their indices among the present values."""
    documents = np.flatnonzero(is_present[indices])
    return documents, (np.cumsum(is_present) - 1)[indices[documents]]


def _build_date_column(name: str, field: dict[str, Any], segment_lines: Sequence[bytes]) -> Column:
    timestamps, precisions, indices = [], [], []
    value_count = 0
    for lines, order in zip(segment_lines, field["orders"], strict=True):
        distinct_lines, line_indices = deduplicate_lines(lines)
        dates = parse_dates(distinct_lines, field["lenient"], order)
        timestamps.append(dates.timestamps)
        precisions.append(dates.precisions)
        indices.append(line_indices + value_count)
        value_count += len(dates.timestamps)
    values = np.concatenate(timestamps)
    is_present = ~np.isnat(values)
    pairs = _pair_values(is_present, np.concatenate(indices))
    return Column(name, "date", values[is_present], *pairs, np.concatenate(precisions)[is_present])


def _build_list_column(name: str, lines: list[bytes], indices: NDArray[np.int64]) -> Column:
    lists = list(map(decode_items, lines))
    items = np.array([item for items in lists for item in items], object)
    sizes = np.array(list(map(len, lists)), np.int64)
    document_sizes = sizes[indices]
    documents = np.repeat(np.arange(len(indices)), document_sizes)
    shifts = np.cumsum(sizes)[indices] - np.cumsum(document_sizes)
    return Column(name, "list", items, documents, np.arange(len(documents)) + shifts[documents])


def build_column(name: str, field: dict[str, Any], segment_lines: Sequence[bytes]) -> Column:
    """Return the column of the stored lines of each segment, as the schema entry `field` types them."""
    if field["type"] == "date":
        return _build_date_column(name, field, segment_lines)
    distinct_lines, indices = deduplicate_lines(b"".join(segment_lines))
    lines = distinct_lines.split(b"\n")[:-1]
    if field["type"] == "list":
        return _build_list_column(name, lines, indices)
    if field["type"] == "text":
        texts = np.array(list(map(decode_text, lines)), object)
        is_present = texts != ""
        return Column(name, "text", texts[is_present], *_pair_values(is_present, indices))
    is_null = re.compile(NULL_PATTERN).fullmatch
    numbers = np.array([np.nan if is_null(line.strip()) else float(line) for line in lines])
    is_present = ~np.isnan(numbers)
    numbers = numbers[is_present]
    is_integral = ((numbers == np.rint(numbers)) & (np.abs(numbers) < 2**53)).all()
    values = numbers.astype(np.int64) if is_integral else numbers
    return Column(name, "number", values, *_pair_values(is_present, indices))
