"""Values of record fields: lookup by dotted path, conversion to text, and metadata columns."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain, repeat
from types import NoneType
from typing import Any

from covey.formats.encodings import convert_to_utf8
from covey.formats.headers import select_fields
from covey.ingest.batch import ReaderOptions, ReadReport, Record, check_metadata_field_count
lazy from covey.ingest.readers.sgml import read_pages

MAX_PATH_DEPTH = 6
ABSENT: Any = object()  # The result of `get_nested_value` for a path that does not exist.
_MAX_NESTED_KEY_COUNT = 100  # An object with more keys is a lookup table, such as an inverted index.
_MIN_VECTOR_LENGTH = 32  # A list of this many numbers is an embedding or a list of token ids.
_MISSING_VALUE_SPELLINGS = ("None", "nan", "<NA>", "NaT")
# The keys under which APIs wrap a string, as in {"rendered": "..."} or {"id": 7, "name": "bug"}.
_WRAPPED_TEXT_KEYS = ("text", "rendered", "value", "content", "name", "label", "title")
_SCALAR_TYPES = {str, int, float, bool, NoneType}


def is_missing_value(value: Any) -> bool:
    """Return whether `value` is None, NaN, `pandas.NA` or `pandas.NaT`."""
    return not isinstance(value, Iterable) and str(value) in _MISSING_VALUE_SPELLINGS


def convert_to_text(value: Any, separator: str = "\n") -> str:
    """Return a field's value as text. A list is joined by `separator`, and a missing value is empty."""
    if isinstance(value, str):
        return value
    if value is None:
        return ""
    if isinstance(value, bytes):
        return convert_to_utf8(value, None)[0].decode()
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Mapping):
        keys = list(value) if len(value) == 1 else [key for key in _WRAPPED_TEXT_KEYS if key in value]
        if not keys:
            raise TypeError("a field holds an object instead of text")
        return convert_to_text(value[keys[0]], separator)
    if isinstance(value, Iterable):
        return separator.join(convert_to_text(item, separator) for item in value)
    # A data frame stores an integer column that has missing values as floats.
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return str(int(value))
    return "" if is_missing_value(value) else str(value)


def _extract_html_texts(values: list[bytes]) -> list[bytes]:
    indices = [index for index, value in enumerate(values) if b"<" in value or b"&" in value]
    texts = values.copy()
    if indices:
        for index, (_, text) in zip(indices, read_pages([values[index] for index in indices]), strict=True):
            texts[index] = text
    return texts


def apply_strip_html(records: list[Record], report: ReadReport, options: ReaderOptions) -> list[Record]:
    """Return `records`. With the option `strip_html`, their titles and texts lose tags and decode entities."""
    if not records or not options.get_markup_option("strip_html"):
        return records
    report.mark_markup_option("strip_html")
    titles = _extract_html_texts([record.title.encode(errors="replace") for record in records])
    texts = _extract_html_texts([record.text for record in records])
    return [
        record._replace(title=title.decode(), text=text)
        for record, title, text in zip(records, titles, texts, strict=True)
    ]


def get_nested_value(value: Any, path: str) -> Any:
    """Return the value at a dotted `path`, or `ABSENT`.

    In a list, a number selects one item, and a name selects that field of every item.
    """
    key, _, subpath = path.partition(".")
    if isinstance(value, Mapping):
        if path in value:
            return value[path]
        return get_nested_value(value[key], subpath) if subpath and key in value else ABSENT
    if not isinstance(value, list):
        return None if value is None else ABSENT
    if key.isdecimal():
        if int(key) >= len(value):
            return ABSENT
        return get_nested_value(value[int(key)], subpath) if subpath else value[int(key)]
    items = [item for element in value if (item := get_nested_value(element, path)) is not ABSENT]
    return items if items or not value else ABSENT


def _iter_nested_objects(value: Any) -> Iterator[dict[Any, Any]]:
    return (item for item in (value if isinstance(value, list) else [value]) if isinstance(item, dict))


def iter_leaf_fields(record: dict[Any, Any], prefix: str = "", depth: int = 1) -> Iterator[tuple[str, Any]]:
    """Yield the dotted path and the value of each field that holds no object. A path may repeat."""
    for key, value in record.items():
        objects = list(_iter_nested_objects(value))
        if not objects:
            yield f"{prefix}{key}", value
        elif depth < MAX_PATH_DEPTH:
            for nested_record in objects:
                yield from iter_leaf_fields(nested_record, f"{prefix}{key}.", depth + 1)


def _list_keys(records: Sequence[dict[Any, Any]]) -> list[Any]:
    """Return the keys of `records` in order of first occurrence."""
    has_all_keys = len(set().union(*records)) == len(records[0])
    return list(records[0] if has_all_keys else dict.fromkeys(chain.from_iterable(records)))


def _is_binary_or_vector(value: Any) -> bool:
    if isinstance(value, bytes):
        return True
    is_sequence = isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0
    return is_sequence and len(value) >= _MIN_VECTOR_LENGTH and hasattr(value[0], "__float__")


def _merge_objects(value: Any) -> dict[Any, Any]:
    """Return an object unchanged, a list of objects as one object of lists, and any other value as {}."""
    if isinstance(value, dict):
        return value
    merged: dict[Any, list[Any]] = {}
    for nested_record in _iter_nested_objects(value):
        for key, item in nested_record.items():
            merged.setdefault(key, []).extend(item if isinstance(item, list) else [item])
    return merged


def _iter_columns(
    records: Sequence[dict[Any, Any]], keys: list[Any], prefix: str, excluded_names: set[str], depth: int
) -> Iterator[tuple[str, list[Any]]]:
    for key in keys:
        name = f"{prefix}{key}"
        if name in excluded_names:
            continue
        values: list[Any] = list(map(dict.get, records, repeat(key)))
        value_types = set(map(type, values))
        if value_types <= _SCALAR_TYPES:
            yield name, values
            continue
        if _is_binary_or_vector(next(value for value in values if value is not None)):
            continue
        has_objects = dict in value_types or (
            list in value_types and any(type(v) is list and v and type(v[0]) is dict for v in values)
        )
        if not has_objects:
            yield name, values
            continue
        objects = values if value_types == {dict} else list(map(_merge_objects, values))
        if not all(objects):
            scalars = [
                None if nested or value in ({}, []) else value
                for value, nested in zip(values, objects, strict=True)
            ]
            if not all(map(is_missing_value, scalars)):
                yield name, scalars
        if depth < MAX_PATH_DEPTH and len(nested_keys := _list_keys(objects)) <= _MAX_NESTED_KEY_COUNT:
            yield from _iter_columns(objects, nested_keys, f"{name}.", excluded_names, depth + 1)


def collect_metadata(
    records: Sequence[dict[Any, Any]], excluded_keys: Collection[Any], file_name: str, options: ReaderOptions
) -> dict[str, list[Any]]:
    """Return a column for each field of `records`, with the fields of nested objects under dotted names.

    Binary values, vectors of numbers and lookup tables are not metadata.
    """
    if not records or not is_metadata_enabled(options):
        return {}
    keys = _list_keys(records)
    if options.metadata_fields is not None:
        selected_names = [*options.metadata_fields, options.date_field or ""]
        keys = select_fields(keys, [*selected_names, *(name.partition(".")[0] for name in selected_names)])
    metadata = {}
    for name, values in _iter_columns(records, keys, "", set(map(str, excluded_keys)), depth=1):
        if is_selected_metadata(name, options):
            metadata[name] = values
            # Each field costs one value per record, so the limit applies before all are built.
            check_metadata_field_count(len(metadata), file_name)
    return metadata


def is_metadata_enabled(options: ReaderOptions) -> bool:
    return options.metadata_fields != [] or bool(options.date_field)


def is_selected_metadata(name: str, options: ReaderOptions) -> bool:
    """Return whether the field `name` is stored. The unnamed row index that pandas writes is not."""
    is_row_index = name in ("", "Unnamed: 0") or name.startswith("__index_level_")
    return not is_row_index and options.keeps_metadata_field(name)
