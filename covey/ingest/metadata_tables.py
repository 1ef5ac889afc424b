"""Assembly of the batches' metadata into a segment's columns, and of the schema of the whole collection."""

import json
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from covey.errors import InputError, format_option
from covey.index.collection import Collection
from covey.index.metadata import SCHEMA_TABLE, find_field, get_table_name
from covey.index.metadata_encoding import decode_text
from covey.ingest.batch import ReaderOptions, check_metadata_field_count, make_field_error
from covey.ingest.metadata_types import FieldType, infer_type, is_date_name
from covey.ingest.reading import BatchSummary
from covey.kernels.string_table import StringArray
from covey.runtime.console import log_message

_MAX_COLUMN_BYTES = (1 << 32) - (1 << 10)  # `StringArray` has 32-bit offsets.
_MAX_LISTED_DATES = 1000  # For each field.
_MAX_QUOTED_LENGTH = 60


class MetadataTables(NamedTuple):
    """The tables to store, and the location and problem of each date that is stored as missing."""

    tables: dict[str, bytes]
    malformed_dates: list[dict[str, str]]


def _concatenate_columns(
    summaries: list[BatchSummary], documents: NDArray[np.int64], options: ReaderOptions
) -> Iterator[tuple[str, bytes]]:
    """Yield each selected field, in order of first occurrence, with its lines for the retained `documents`."""
    names = dict.fromkeys(name for summary in summaries for name in summary.metadata or ())
    check_metadata_field_count(len(names), "The input")
    for name in filter(options.keeps_metadata_field, names):
        parts: list[Any] = [
            (summary.metadata or {}).get(name) or b"\n" * len(summary.lines) for summary in summaries
        ]
        lines = b"".join(parts)
        if len(lines) > _MAX_COLUMN_BYTES:
            raise InputError(
                f"The metadata field {name} is over the limit of 4 GiB. "
                f"Pass {format_option('metadata_fields')} without it."
            )
        if len(documents) < sum(len(summary.lines) for summary in summaries):
            lines = StringArray.from_lines(lines).select_strings(documents).to_lines()
        yield name, lines


def _merge_disjoint_columns(first_lines: bytes, second_lines: bytes) -> bytes | None:
    """Return one column with the values of both, or None if a document has a value in each."""
    pairs = list(zip(first_lines.split(b"\n"), second_lines.split(b"\n"), strict=True))
    return None if any(map(all, pairs)) else b"\n".join(map(b"".join, pairs))


def _merge_case_variants(columns: dict[str, bytes], stored_names: list[str]) -> dict[str, bytes]:
    """Merge fields whose names differ only in case, under the earliest name, unless a document has both."""
    canonical_names: dict[str, str] = {}
    for name in [*stored_names, *columns]:
        canonical_names.setdefault(name.casefold(), name)
    merged = dict(columns)
    for name, lines in columns.items():
        canonical_name = canonical_names[name.casefold()]
        if name == canonical_name or name in stored_names:
            continue
        if (
            combined := _merge_disjoint_columns(merged[canonical_name], lines)
            if canonical_name in merged
            else lines
        ):
            merged[canonical_name] = combined
            del merged[name]
    return merged


def _find_required_field(name: str, fields: list[str], parameter: str, source: str) -> str:
    if field := find_field(name, fields):
        return field
    problem = f"{format_option(parameter, name)} matches no metadata field"
    hint = "Pass a field that is not the id, title, text or label"
    if not fields:
        raise InputError(f"{source}: {problem}. {hint}.")
    raise make_field_error(source, problem, fields, hint)


def _choose_date_field(fields: dict[str, dict[str, Any]], previous_field: str | None) -> str | None:
    """Return `previous_field` if it still has dates, else the date field named "date", or else the first."""
    names = [name for name, entry in fields.items() if entry["type"] == "date"]
    if previous_field in names:
        return previous_field
    return find_field("date", names) or next(iter([*filter(is_date_name, names), *names]), None)


def _report_dates(
    name: str, lines: bytes, field_type: FieldType, is_declared: bool, format_location: Callable[[int], str]
) -> list[dict[str, str]]:
    """Report an ambiguous field, or return the location and problem of each unusable date in `lines`."""
    if not len(field_type.malformed_indices) and not len(field_type.ambiguous_indices):
        return []
    strings = StringArray.from_lines(lines)

    def quote_value(index: int) -> str:
        start, stop = strings.spans[index]
        return f"{name} {decode_text(lines[start:stop])[:_MAX_QUOTED_LENGTH]!r}"

    hint = f"{format_option('date_order', 'dmy')} or {format_option('date_order', 'mdy')}"
    if field_type.entry.get("ambiguous"):
        index = int(field_type.ambiguous_indices[0])
        problem = f"{format_location(index)}: {quote_value(index)} has an ambiguous day and month"
        if is_declared:
            raise InputError(f"{problem}. Pass {hint}.")
        log_message(f"{problem}, so the field is stored as text. To use it as dates, ingest with {hint}.")
        return []
    problems = dict.fromkeys(field_type.malformed_indices[:_MAX_LISTED_DATES].tolist(), "is not a valid date")
    problems |= dict.fromkeys(
        field_type.ambiguous_indices[:_MAX_LISTED_DATES].tolist(),
        f"has an ambiguous day and month without {hint}",
    )
    return [
        {"place": format_location(index), "problem": f"{quote_value(index)} {problem}"}
        for index, problem in sorted(problems.items())[:_MAX_LISTED_DATES]
    ]


def build_metadata_tables(
    summaries: list[BatchSummary],
    documents: NDArray[np.int64],
    base: Collection | None,
    options: ReaderOptions,
    source: str,
    format_location: Callable[[int], str],
) -> MetadataTables:
    """Return the metadata of `documents`, which index the ordered `summaries`, as a segment that follows `base`.

    The schema types each field over all segments. `format_location` takes an index into `documents`.
    """
    stored_schema = base.metadata_schema if base else {}
    fields = dict(stored_schema.get("fields", {}))
    columns = _merge_case_variants(dict(_concatenate_columns(summaries, documents, options)), list(fields))
    names = list(fields | columns)
    if options.metadata_fields != stored_schema.get("selected_fields"):
        for name in options.metadata_fields or ():
            _find_required_field(name, names, "metadata_fields", source)
    date_field = options.date_field and _find_required_field(options.date_field, names, "date_field", source)
    declared_date_fields = sorted({*stored_schema.get("declared_date_fields", []), date_field or ""} - {""})
    stored_orders = stored_schema.get("date_orders", [None] * len(base.segments) if base else [])
    malformed_dates = []
    for name in names:
        lines = columns.get(name, b"\n" * len(documents))
        segment_lines = [*(base.read_metadata_lines(name) if base else []), lines]
        # An append never reinterprets the dates of an earlier segment.
        resolved_orders = fields.get(name, {}).get("orders", stored_orders)
        field_type = infer_type(
            name, segment_lines, name in declared_date_fields, [*resolved_orders, options.date_order]
        )
        previous_type, new_type = fields.get(name, {}).get("type"), field_type.entry["type"]
        if previous_type in ("number", "date") and new_type != previous_type:
            log_message(f"The type of the metadata field {name} changes from {previous_type} to {new_type}.")
        malformed_dates += _report_dates(name, lines, field_type, name == date_field, format_location)
        if name == date_field and new_type != "date":
            raise InputError(
                f"{source}: {format_option('date_field', name)} contains no dates in a supported spelling. "
                "Pass another field, or write the dates like 1987-03-26."
            )
        fields[name] = field_type.entry
    schema = {
        "fields": fields,
        "date_field": date_field or _choose_date_field(fields, stored_schema.get("date_field")),
        "selected_fields": None
        if options.metadata_fields is None
        else list(dict.fromkeys(options.get_named_metadata_fields())),
        "declared_date_fields": declared_date_fields,
        "date_orders": [*stored_orders, options.date_order],
    }
    tables = {get_table_name(name): lines for name, lines in columns.items()}
    return MetadataTables(tables | {SCHEMA_TABLE: json.dumps(schema).encode()}, malformed_dates)
