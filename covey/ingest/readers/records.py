"""Conversion of records with named fields into batches, for every reader that produces dicts."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from typing import Any

from covey.formats.headers import select_fields
from covey.formats.streams import MalformedInputError
from covey.ingest.batch import BATCH_BYTES, Batch, ParseTask, ReaderOptions, ReadReport, Record
from covey.ingest.readers.field_values import (
    ABSENT,
    apply_strip_html,
    collect_metadata,
    convert_to_text,
    get_nested_value,
    iter_leaf_fields,
)
from covey.ingest.readers.fields import (
    ID_NAMES,
    LABEL_NAMES,
    TEXT_NAMES,
    TITLE_NAMES,
    FieldMapping,
    find_prose_field,
    get_relative_path,
    has_only_titles,
    make_docno_prefix,
    resolve_fields,
)

SAMPLE_RECORD_COUNT = 100  # The field mapping is inferred from this many leading records.
RECORD_OVERHEAD_BYTES = 100  # The fixed cost of parsing a record, in equivalent bytes of text.
# The keys under which Elasticsearch, Reddit, JSON:API, Airtable, GraphQL and CouchDB nest a record's fields.
ENVELOPE_KEYS = ("_source", "data", "attributes", "fields", "node", "doc")
_JSON_SUFFIX = re.compile(r"(?i)\.json(\.\w+)?$")
_LIST_ITEM_BYTES = 30
_SIZED_TYPES = (str, bytes, list)
_DEFAULT_FIELDS = FieldMapping(id=None, title=None, texts=["text"], label=None)

# A line number, and either a dict or an exception that says why the line could not be parsed.
type NumberedRecord = tuple[int, Any]


def list_requested_fields(options: ReaderOptions) -> list[str]:
    return list(
        filter(None, [options.id_field, options.title_field, options.label_field, *options.text_fields])
    )


def _extract_text(record: dict[Any, Any], text_keys: list[Any], has_title: bool) -> str:
    """Return the joined text fields of `record`. Raise `KeyError` if it has neither one of them nor a title."""
    values = [record[key] for key in text_keys if key in record]
    if not values and not has_title:
        raise KeyError(text_keys[0] if text_keys else "title")
    return "\n".join(map(convert_to_text, values))


def _convert_optional_field(value: Any, separator: str, is_requested: bool) -> str:
    """Return a title or label as text. A field that was only guessed to be one may hold any object."""
    if not is_requested:
        with suppress(TypeError):
            return convert_to_text(value, separator)
        return ""
    return convert_to_text(value, separator)


def build_batch(
    numbered_records: Iterable[NumberedRecord],
    fields: FieldMapping | None,
    file_name: str,
    report: ReadReport,
    options: ReaderOptions,
) -> Batch:
    """Return a batch of the valid records, and reject the others through `report`.

    `fields` is the result of `infer_fields`. If it is None, the text is the field "text".
    """
    mapping = fields or _DEFAULT_FIELDS
    # An optional field may first occur after the records from which `fields` was inferred.
    mapping = mapping._replace(title=mapping.title or "title", label=mapping.label or "label")
    if not mapping.texts:
        numbered_records = list(numbered_records)
        keys = (key for _, record in numbered_records if isinstance(record, dict) for key in record)
        mapping = mapping._replace(texts=select_fields(dict.fromkeys(keys), TEXT_NAMES))
    id_key, title_key, text_keys, label_key = mapping
    only_text_key = text_keys[0] if len(text_keys) == 1 else ABSENT
    paths = [key for key in mapping.list_keys() if isinstance(key, str) and "." in key]
    title_in_text = title_key in text_keys
    docno_prefix = make_docno_prefix(file_name)
    documents = []
    valid_records = []
    for line_number, record in numbered_records:
        try:
            if not isinstance(record, dict):
                raise TypeError(
                    record if isinstance(record, Exception) else "this is not a record with named fields"
                )
            if paths:
                nested_values = ((path, get_nested_value(record, path)) for path in paths)
                record = record | {path: value for path, value in nested_values if value is not ABSENT}
            docno = f"{docno_prefix}{line_number}" if id_key is None else convert_to_text(record[id_key])
            if not docno or docno.isspace():
                raise TypeError(f"the field {id_key} is empty")
            if type(title := record.get(title_key, "")) is not str:
                title = _convert_optional_field(title, "\n", bool(options.title_field) or not text_keys)
            if type(label := record.get(label_key, "")) is not str:
                label = _convert_optional_field(label, ",", bool(options.label_field))
            if type(text := record.get(only_text_key)) is not str:
                text = _extract_text(record, text_keys, has_title=title_key in record)
            documents.append(
                Record(line_number, docno, title, text.encode(errors="replace"), label, title_in_text)
            )
            valid_records.append(record)
        except (KeyError, TypeError, ValueError, RecursionError) as error:
            problem = (
                f"this record has no field {error.args[0]}" if isinstance(error, KeyError) else str(error)
            )
            report.reject_record(MalformedInputError(f"{file_name}:{line_number}", problem), options)
    if documents and fields:
        report.mark_record_options()
    documents = apply_strip_html(documents, report, options)
    metadata = collect_metadata(valid_records, mapping.list_non_metadata_keys(), file_name, options)
    return Batch.from_records(documents, file_name, report, metadata=metadata)


def _find_envelope_fields(names: list[Any], paths: list[str], options: ReaderOptions) -> FieldMapping | None:
    """Return the conventional fields of the object that holds the text, if it is nested in the records."""
    if options.text_fields:
        prefixes = [f"{name.rpartition('.')[0]}." for name in options.text_fields[:1] if name not in names]
    else:
        prefixes = [] if select_fields(names, TEXT_NAMES) else [f"{key}." for key in ENVELOPE_KEYS]
    for prefix in prefixes:
        if prefix[:-1] not in ENVELOPE_KEYS:
            continue
        keys = list(dict.fromkeys(path.removeprefix(prefix) for path in paths if path.startswith(prefix)))
        ids, titles, texts, labels = (
            [prefix + key for key in select_fields(keys, role_names)]
            for role_names in (ID_NAMES, TITLE_NAMES, TEXT_NAMES, LABEL_NAMES)
        )
        if options.text_fields or len(texts) == 1:
            return FieldMapping(
                next(iter(ids), None), next(iter(titles), None), texts, next(iter(labels), None)
            )
    return None


def infer_fields(
    numbered_records: Iterable[NumberedRecord], file_name: str, options: ReaderOptions
) -> FieldMapping | None:
    """Return the field mapping for the keys of the leading records, or None if none of them is a dict."""
    sample = {
        line_number: record
        for line_number, record in islice(numbered_records, SAMPLE_RECORD_COUNT)
        if isinstance(record, dict)
    }
    if not sample:
        return None
    location = f"{file_name}:{min(sample)}"
    names = list(dict.fromkeys(chain.from_iterable(sample.values())))
    nested_requests = [name for name in list_requested_fields(options) if not select_fields(names, [name])]
    if not nested_requests and select_fields(names, options.text_fields or TEXT_NAMES):
        return resolve_fields(names, options, location)

    leaf_fields = list(chain.from_iterable(map(iter_leaf_fields, sample.values())))
    paths = [path for path in dict.fromkeys(path for path, _ in leaf_fields) if "." in path]
    # A requested path may also name an object, or select an item of a list.
    paths += [
        name
        for name in nested_requests
        if any(get_nested_value(record, name) not in (ABSENT, None) for record in sample.values())
    ]
    envelope = _find_envelope_fields(names, paths, options)
    all_names = list(dict.fromkeys(names + paths))
    # A JSON file in a directory may be a manifest, whose descriptions are not documents.
    may_be_manifest = get_relative_path(file_name) and _JSON_SUFFIX.search(file_name)
    may_infer_text = not (envelope or may_be_manifest or select_fields(names, TEXT_NAMES))
    if may_infer_text and (text_name := find_prose_field(leaf_fields, options)):
        return resolve_fields(all_names, options, location, requires_text=False)._replace(texts=[text_name])
    requires_text = not envelope and not has_only_titles(leaf_fields, options)
    fields = resolve_fields(all_names, options, location, requires_text=requires_text)
    return (
        FieldMapping._make(own or nested for own, nested in zip(fields, envelope, strict=True))
        if envelope
        else fields
    )


def capture_malformed_input(records: Iterable[Any], errors: list[MalformedInputError]) -> Iterator[Any]:
    """Yield `records` until they raise `MalformedInputError`, which is appended to `errors`."""
    try:
        yield from records
    except MalformedInputError as error:
        errors.append(error)


def read_records(records: Iterable[Any], file_name: str, options: ReaderOptions) -> Iterator[ParseTask]:
    """Yield tasks of about `BATCH_BYTES` for an iterable of dicts, which are numbered from 1.

    `options` must be the result of `inherit_fields("records")`.
    """
    # With `options.skip_bad`, the records that precede a fatal error are retained.
    errors: list[MalformedInputError] = []
    numbered_records = enumerate(capture_malformed_input(records, errors), 1)
    sample = list(islice(numbered_records, SAMPLE_RECORD_COUNT))
    fields = infer_fields(sample, file_name, options)
    chunk: list[NumberedRecord] = []
    chunk_size = 0
    for line_number, record in chain(sample, numbered_records):
        chunk.append((line_number, record))
        if isinstance(record, dict):
            for value in record.values():
                if isinstance(value, _SIZED_TYPES):
                    chunk_size += len(value) * (_LIST_ITEM_BYTES if type(value) is list else 1)
                elif type(value) is dict:
                    chunk_size += sum(len(item) for item in value.values() if type(item) is str)
        chunk_size += RECORD_OVERHEAD_BYTES
        if chunk_size >= BATCH_BYTES:
            yield ParseTask(chunk_size, partial(build_batch, chunk, fields, file_name, ReadReport(), options))
            chunk = []
            chunk_size = 0
    yield ParseTask(chunk_size, partial(build_batch, chunk, fields, file_name, ReadReport(), options))
    if errors:
        raise errors[0]
