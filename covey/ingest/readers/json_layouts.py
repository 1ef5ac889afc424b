"""Location of the documents in JSON values: API responses, the orients of pandas, and plain records."""

import re
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from itertools import chain, islice, repeat
from typing import Any

from covey.errors import InputError, format_option
from covey.formats.headers import select_fields
from covey.formats.streams import make_size_error
from covey.ingest.batch import ReaderOptions
from covey.ingest.readers.field_values import ABSENT, MAX_PATH_DEPTH, get_nested_value
from covey.ingest.readers.fields import ID_NAMES, TEXT_NAMES, TITLE_NAMES
from covey.ingest.readers.json_scanner import OVERSIZED, JsonScanner
from covey.ingest.readers.python_objects import attach_ids, expand_mapping
from covey.ingest.readers.records import ENVELOPE_KEYS, SAMPLE_RECORD_COUNT

# The usual keys of the array in an API response.
_PAGE_KEYS = ("data", "results", "items", "hits", "records", "documents", "docs", "rows", "value", "values")
_MAX_WRAPPER_KEY_COUNT = 100  # An object with more keys maps ids to values.


def _has_field(record: dict[str, Any], names: Iterable[str]) -> bool:
    """Return whether one of `names` is a key or dotted path of `record`, or a key of its envelope."""
    names = list(names)
    envelopes = [record[key] for key in ENVELOPE_KEYS if isinstance(record.get(key), dict)]
    return bool(select_fields(chain(record, *envelopes), names)) or any(
        "." in name and get_nested_value(record, name) not in (ABSENT, None) for name in names
    )


def _has_item_with_field(items: Sequence[Any], names: Iterable[str]) -> bool:
    return any(isinstance(item, dict) and _has_field(item, names) for item in items[:SAMPLE_RECORD_COUNT])


def _list_text_names(options: ReaderOptions, array_path: str) -> Sequence[str]:
    """Return the possible names of the text field, relative to the items of the array at `array_path`."""
    return [name.removeprefix(f"{array_path}.") for name in options.text_fields] or TEXT_NAMES


def _list_arrays(wrapper: dict[str, Any]) -> list[tuple[str, list[Any]]]:
    """Return the dotted path and the items of each array that only objects enclose, shallowest first."""
    arrays = []
    objects = [("", wrapper)]
    for _ in range(MAX_PATH_DEPTH):
        members = [
            (prefix + key, value)
            for prefix, parent in objects
            if len(parent) <= _MAX_WRAPPER_KEY_COUNT
            for key, value in parent.items()
        ]
        arrays += [(path, value) for path, value in members if isinstance(value, list)]
        objects = [(f"{path}.", value) for path, value in members if isinstance(value, dict)]
    return arrays


def _is_record(value: dict[str, Any], options: ReaderOptions) -> bool:
    """Return whether `value` is one document, even if it has arrays of objects such as comments."""
    text_names = _list_text_names(options, "")
    texts = [value[key] for key in select_fields(value, text_names)]
    texts += [get_nested_value(value, name) for name in options.text_fields if "." in name]
    if any(isinstance(text, str) for text in texts):
        return True
    identifying_names = [*ID_NAMES, options.id_field or "id"]
    if select_fields(value, text_names):
        identifying_names += TITLE_NAMES
    is_identified = any(isinstance(value[key], str | int) for key in select_fields(value, identifying_names))
    return is_identified and any(text is not ABSENT for text in texts)


def is_api_page(value: Any, options: ReaderOptions) -> bool:
    """Return whether `value`, a line of JSON Lines, is a page of results rather than one record."""
    if not isinstance(value, dict) or _is_record(value, options) or select_fields(value, ID_NAMES):
        return False
    return any(
        path.rpartition(".")[2] in _PAGE_KEYS and _has_item_with_field(items, _list_text_names(options, path))
        for path, items in _list_arrays(value)
    )


def _is_text_by_id(value: dict[str, Any]) -> bool:
    """Return whether `value` maps ids to texts, as `Series.to_json` writes, rather than names to settings."""
    return all(re.search(r"\d", key) and isinstance(text, str | None) for key, text in value.items())


def _expand_split_orient(value: dict[str, Any], options: ReaderOptions) -> Iterator[Any]:
    """Return the rows of a data frame or Series that pandas wrote with `orient="split"`."""
    rows = value["data"]
    if isinstance(columns := value.get("columns"), list):
        names = list(map(str, columns))
        mismatch = ValueError(f"this row does not have {len(names)} cells")
        rows = (
            dict(zip(names, row, strict=True))
            if isinstance(row, list) and len(row) == len(names)
            else mismatch
            for row in rows
        )
    index = value.get("index")
    if not isinstance(index, list):
        return iter(rows)
    # The index is the id only if it is complete and unique, which it is not after `pandas.concat`.
    is_unique = len(set(map(str, index))) == len(index)
    if not is_unique or (isinstance(value["data"], list) and len(index) != len(value["data"])):
        return iter(rows)
    return attach_ids(zip(chain(index, repeat(None)), rows, strict=False), options)


def _is_split_orient(value: dict[str, Any]) -> bool:
    has_split_keys = len(value) > 1 and value.keys() <= {"columns", "name", "index", "data"}
    return has_split_keys and isinstance(rows := value.get("data"), list) and dict not in map(type, rows[:1])


class JsonDocuments:
    """An iterable of the documents in a JSON file. Top-level arrays and oversized objects are streamed."""

    def __init__(self, scanner: JsonScanner, options: ReaderOptions) -> None:
        self._scanner = scanner
        self._options = options
        self._array_path = ""  # The path of the first wrapped array of documents.

    def get_record_options(self) -> ReaderOptions:
        """Return the options with field paths that are relative to the documents that have been read."""
        options = copy(self._options)
        prefix = f"{self._array_path}."
        options.text_fields = [name.removeprefix(prefix) for name in options.text_fields]
        for attribute in ("id_field", "title_field", "label_field"):
            if name := getattr(options, attribute):
                setattr(options, attribute, name.removeprefix(prefix))
        return options

    def __iter__(self) -> Iterator[Any]:
        scanner = self._scanner
        while character := scanner.peek_character():
            if character == "[":
                for item in scanner.iter_array_items():
                    # `jq --slurp` and `gh api --slurp` collect pages in an outer array.
                    if type(item) is list and item and type(item[0]) is dict:
                        yield from item
                    else:
                        yield item
            elif character != "{":
                yield scanner.read_value()
            elif (value := scanner.try_read_value()) is not OVERSIZED:
                yield from self._expand_object(value)
            else:
                location = scanner.get_location()
                documents = self._stream_object("")
                if not (head := list(islice(documents, 1))):
                    raise make_size_error(
                        location, "a JSON object that has no array of records with a text field"
                    )
                yield from chain(head, documents)

    def _select_arrays(self, wrapper: dict[str, Any]) -> list[tuple[str, list[Any]]]:
        """Return the arrays in `wrapper` that hold its documents, with their paths."""
        options = self._options
        arrays = _list_arrays(wrapper)
        # An explicit path, or that of an earlier page, takes precedence.
        if matches := [
            (path, items)
            for path, items in arrays
            if path == self._array_path or any(name.startswith(f"{path}.") for name in options.text_fields)
        ]:
            return matches[:1]
        for get_names in (lambda path: _list_text_names(options, path), lambda _: TITLE_NAMES):
            if matches := [
                (path, items) for path, items in arrays if _has_item_with_field(items, get_names(path))
            ]:
                return [match for match in matches if match[0].count(".") == matches[0][0].count(".")]
        if select_fields(wrapper, [*ID_NAMES, *TITLE_NAMES, *_list_text_names(options, "")]):
            return []
        # With no recognized field, the likeliest array gives the most useful list of fields in the error.
        matches = [(path, items) for path, items in arrays if path.rpartition(".")[2] in _PAGE_KEYS]
        matches = matches or [(path, items) for path, items in arrays if items and type(items[0]) is dict]
        return [max(matches, key=lambda match: len(match[1]))] if matches else []

    def _expand_object(self, value: dict[str, Any]) -> Iterable[Any]:
        options = self._options
        if _is_record(value, options):
            return [value]
        if _is_split_orient(value):
            return _expand_split_orient(value, options)
        expanded = None
        if self._is_table(value):
            expanded = expand_mapping(value, self._scanner.file_name, options)
        elif arrays := self._select_arrays(value):
            # Arrays of the same kind of record, such as "train" and "test", are all read.
            if (
                len(
                    {frozenset(items[0]) if items and type(items[0]) is dict else None for _, items in arrays}
                )
                > 1
            ):
                paths = ", ".join(path for path, _ in arrays)
                raise InputError(
                    f"{self._scanner.file_name}: it is unclear which array holds the documents: {paths}. "
                    f"Pass {format_option('text_field')} with a path such as {arrays[0][0]}.text."
                )
            self._array_path = self._array_path or arrays[0][0]
            return chain.from_iterable(items for _, items in arrays)
        elif _is_text_by_id(value):
            return attach_ids(value.items(), options)
        elif not select_fields(value, TITLE_NAMES) or not any(isinstance(v, str) for v in value.values()):
            expanded = expand_mapping(value, self._scanner.file_name, options)
        return expanded if isinstance(expanded, Iterator) else [value]

    def _is_table(self, value: dict[str, Any]) -> bool:
        """Return whether `value` maps column names to values, or ids to records."""
        text_names = _list_text_names(self._options, "")
        for key in select_fields(value, text_names):
            if not isinstance(value[key], list) or not _has_item_with_field(value[key], text_names):
                return True
        members = list(islice(value.values(), SAMPLE_RECORD_COUNT))
        return all(isinstance(member, dict) and _is_record(member, self._options) for member in members)

    def _stream_object(self, prefix: str) -> Iterator[Any]:
        """Yield the documents of an object that is too large to parse whole. `prefix` is its path and a dot."""
        scanner, options = self._scanner, self._options
        split_members: dict[str, Any] = {}
        for key in scanner.iter_object_keys():
            path = prefix + key
            text_names = _list_text_names(options, path)
            if scanner.peek_character() == "[":
                items = scanner.iter_array_items()
                sample = list(islice(items, SAMPLE_RECORD_COUNT))
                if _has_item_with_field(sample, text_names):
                    self._array_path = self._array_path or path
                    yield from chain(sample, items)
                elif path == "data" and "columns" in split_members:
                    yield from _expand_split_orient(split_members | {"data": chain(sample, items)}, options)
                elif path in ("columns", "index"):
                    split_members[path] = [*sample, *items]
                else:
                    for _ in items:
                        pass
            elif (value := scanner.try_read_value()) is OVERSIZED:
                if scanner.peek_character() != "{" or path.count(".") == MAX_PATH_DEPTH:
                    raise make_size_error(scanner.get_location(), "a JSON value that starts here")
                yield from self._stream_object(f"{path}.")
            elif isinstance(value, dict) and _is_record(value, options) and not self._array_path:
                yield from attach_ids([(key, value)], options)
            elif isinstance(value, dict) and not self._array_path:
                for array_path, array in _list_arrays({path: value}):
                    if _has_item_with_field(array, _list_text_names(options, array_path)):
                        self._array_path = self._array_path or array_path
                        yield from array
