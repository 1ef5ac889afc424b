"""Reader of in-memory documents: data frames, Series, mappings, and iterables of records or strings."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import Any

lazy import narwhals

from covey.errors import InputError
from covey.formats.headers import select_fields
from covey.ingest.batch import ParseTask, ReaderOptions
from covey.ingest.readers.field_values import is_missing_value
from covey.ingest.readers.fields import ID_NAMES, LABEL_NAMES, TEXT_NAMES, TITLE_NAMES
from covey.ingest.readers.records import SAMPLE_RECORD_COUNT, read_records

_MAX_LISTED_COLUMNS = 10
_MAX_TOKEN_LENGTH = 30
_ROWS_PER_READ = 4096
# Fields of ir_datasets that repeat a document's text with its markup.
_RAW_SOURCE_FIELDS = (
    "marked_up_doc",
    "marked_up_text",
    "source_xml",
    "body_paras_html",
    "text_pieces",
    "html",
)


def _convert_dataset_document(document: Any, options: ReaderOptions) -> dict[str, Any]:
    """Return an ir_datasets document as a record with one text field."""
    record = document._asdict()
    if options.text_fields:
        return record
    text_keys = select_fields(record, TEXT_NAMES)
    has_plain_text = len(text_keys) == 1 and isinstance(record[text_keys[0]], str)
    if not has_plain_text and hasattr(document, "default_text"):
        # The data set defines how to join its fields or parse its HTML. That text starts with any title.
        text = document.default_text().removeprefix(record.get("title") or "").lstrip()
        record = {key: value for key, value in record.items() if key not in text_keys} | {"text": text}
    return {key: value for key, value in record.items() if key not in _RAW_SOURCE_FIELDS}


def _convert_to_record(document: Any, options: ReaderOptions) -> Any:
    """Return `document` as a dict. An unsupported type is returned unchanged, for `build_batch` to reject."""
    if isinstance(document, str):
        return {"text": document}
    if isinstance(document, dict | Mapping):
        return dict(document)
    if hasattr(document, "_asdict"):
        is_dataset_document = hasattr(document, "doc_id") and hasattr(document, "default_text")
        return _convert_dataset_document(document, options) if is_dataset_document else document._asdict()
    if isinstance(document, tuple | list):
        return {"id": document[0], "text": document[1]} if len(document) == 2 else document
    if isinstance(document, Exception):
        return document
    if is_missing_value(document):
        return {"text": None}
    return dict(vars(document)) if hasattr(document, "__dict__") else document


def _is_row(value: Any) -> bool:
    """Return whether `value` is a list, a plain tuple or a one-dimensional NumPy array."""
    return type(value) in (list, tuple) or (type(value).__name__ == "ndarray" and value.ndim == 1)


def _are_token_lists(rows: list[Any]) -> bool:
    """Return whether `rows` are tokenized documents, rather than (id, text) pairs or rows of a table."""
    items = list(chain.from_iterable(rows))
    lengths = set(map(len, rows))
    if lengths == {2} or (len(lengths) == 1 and type(rows[0]) is tuple):
        return False
    if not all(isinstance(item, str) for item in items):
        return False
    phrase_count = sum(" " in item.strip() or len(item) > _MAX_TOKEN_LENGTH for item in items)
    return 10 * phrase_count <= len(items)


def _are_id_text_pairs(rows: list[Any]) -> bool:
    """Return whether `rows` are pairs, unless their first items are prose and their second are not."""
    pairs = [row for row in rows if len(row) == 2]
    return 2 * len(pairs) >= len(rows) and not all(
        str(first).strip().count(" ") > 1 and " " not in str(second) for first, second in pairs
    )


def _is_header(row: Any, options: ReaderOptions) -> bool:
    """Return whether `row` names the columns. A pair must name two roles, because a text may be "text"."""
    if not select_fields(row, options.text_fields or TEXT_NAMES):
        return False
    other_names = [*_list_id_names(options), *TITLE_NAMES, *LABEL_NAMES]
    return len(row) != 2 or bool(options.text_fields or select_fields(row, other_names))


def convert_to_records(documents: Iterable[Any], options: ReaderOptions) -> Iterator[Any]:
    """Yield each of `documents` as a dict. The leading documents decide what a list of values means."""
    documents = iter(documents)
    sample = list(islice(documents, SAMPLE_RECORD_COUNT))
    rows = list(filter(_is_row, sample))
    documents = chain(sample, documents)
    if rows and 2 * len(rows) >= sum(not is_missing_value(document) for document in sample):
        has_column_numbers = any(map(str.isdecimal, options.text_fields))
        if not has_column_numbers and _are_token_lists(rows):
            documents = ({"text": " ".join(map(str, row))} if _is_row(row) else row for row in documents)
        elif not has_column_numbers and rows[0] is sample[0] and _is_header(rows[0], options):
            header = next(documents)
            documents = (dict(zip(header, row, strict=False)) if _is_row(row) else row for row in documents)
        elif has_column_numbers or not _are_id_text_pairs(rows):
            documents = (
                {str(number): cell for number, cell in enumerate(row, 1)} if _is_row(row) else row
                for row in documents
            )
        else:
            documents = (tuple(row) if _is_row(row) else row for row in documents)
    for document in documents:
        yield _convert_to_record(document, options)


def _is_column(value: Any) -> bool:
    return isinstance(value, Collection) and not isinstance(value, str | bytes | Mapping)


def _list_id_names(options: ReaderOptions) -> list[str]:
    return list(filter(None, [options.id_field, *ID_NAMES]))


def attach_ids(items: Iterable[tuple[Any, Any]], options: ReaderOptions) -> Iterator[Any]:
    """Yield a record for each (key, text or record) item. The key is its id, unless it has an id field."""
    id_names = _list_id_names(options)
    for key, value in items:
        record = None if isinstance(value, str | list) else _convert_to_record(value, options)
        if isinstance(record, Exception):
            yield record
            continue
        if not isinstance(record, dict):
            record = {"text": value}
        yield record if select_fields(record, id_names) else record | {"id": key}


def expand_mapping(
    mapping: Mapping[Any, Any], source_name: str, options: ReaderOptions
) -> Iterator[Any] | dict[Any, Any]:
    """Return the records of a mapping of columns, or of id to record. Return any other mapping as a dict."""
    text_names = [*options.text_fields, *TEXT_NAMES]
    text_keys = select_fields(mapping, text_names)
    values = list(mapping.values())
    if values and all(isinstance(value, Mapping) for value in values):
        if not text_keys or select_fields(mapping[text_keys[0]], text_names):
            return attach_ids(mapping.items(), options)
        # Each column maps a row's index to its value, as `DataFrame.to_json` writes it.
        indices = dict.fromkeys(chain.from_iterable(values))
        rows = ((index, {key: column.get(index) for key, column in mapping.items()}) for index in indices)
        return attach_ids(rows, options)

    columns = {key: value for key, value in mapping.items() if _is_column(value)}
    has_id_and_text_columns = select_fields(columns, _list_id_names(options)) and select_fields(
        columns, text_names
    )
    if not columns or (len(columns) < len(mapping) and not has_id_and_text_columns):
        return dict(mapping)
    if len({len(column) for column in columns.values()}) > 1:
        listed_columns = islice(columns.items(), _MAX_LISTED_COLUMNS)
        lengths = ", ".join(f"{key} has {len(column)}" for key, column in listed_columns)
        raise InputError(
            f"{source_name}: the columns differ in length ({lengths}). Pass one value per document in each."
        )
    # Scalar values are broadcast to every row.
    return (
        dict(mapping) | dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)
    )


def _is_single_record(mapping: Mapping[Any, Any], options: ReaderOptions) -> bool:
    """Return whether the keys of `mapping` are the field names of one record, rather than ids."""
    if select_fields(mapping, options.text_fields):
        return True
    if not select_fields(mapping, TEXT_NAMES):
        return False
    optional_keys = select_fields(mapping, [*TITLE_NAMES, *LABEL_NAMES])
    return bool(select_fields(mapping, ID_NAMES)) or len(mapping) == len(optional_keys) + 1


def _iter_pandas_rows(frame: Any) -> Iterator[dict[Any, Any]]:
    """Yield each row as a dict, with None for a missing value. A named index level counts as a column."""
    if levels := [name for name in frame.index.names if name and name not in frame.columns]:
        frame = frame.reset_index(levels)
    names = list(frame.columns)
    for start in range(0, len(frame), _ROWS_PER_READ):
        columns = [
            column.astype(object).where(column.notna(), None).tolist() if column.hasnans else column.tolist()
            for _, column in frame.iloc[start : start + _ROWS_PER_READ].items()
        ]
        yield from (dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True))


def _iter_table_rows(table: Any) -> Iterable[Any] | None:
    """Return the rows of a data frame or the values of a column, or None if `table` is neither."""
    if type(table).__module__ == "builtins":
        return None
    if hasattr(table, "itertuples"):
        return _iter_pandas_rows(table)
    if hasattr(table, "to_batches"):  # An Arrow table or dataset.
        return chain.from_iterable(map(_iter_arrow_values, table.to_batches()))
    if hasattr(table, "to_pylist"):  # An Arrow record batch or array.
        return _iter_arrow_values(table)
    frame = narwhals.from_native(table, pass_through=True, allow_series=True)
    if isinstance(frame, narwhals.LazyFrame):
        frame = frame.collect()
    if isinstance(frame, narwhals.DataFrame):
        return frame.iter_rows(named=True)
    return frame.to_list() if isinstance(frame, narwhals.Series) else None


def _iter_arrow_values(array: Any) -> Iterator[Any]:
    for start in range(0, len(array), _ROWS_PER_READ):
        yield from array.slice(start, _ROWS_PER_READ).to_pylist()


def _iter_documents(documents: Any) -> Iterator[Any]:
    """Yield the rows of a table, the rows of an iterable of tables, or the items of any other iterable."""
    if (rows := _iter_table_rows(documents)) is not None:
        yield from rows
        return
    if not isinstance(documents, Iterable) and not hasattr(documents, "__getitem__"):
        raise InputError(
            f"The input has the type {type(documents).__name__}. Pass paths, a data frame or an iterable of documents."
        )
    documents = iter(documents)
    head = list(islice(documents, 1))
    has_tables = head and (hasattr(head[0], "columns") and hasattr(head[0], "shape"))
    documents = chain(head, documents)
    yield from chain.from_iterable(map(_iter_documents, documents)) if has_tables else documents


def read_documents(documents: Any, options: ReaderOptions) -> Iterator[ParseTask]:
    """Read a data frame, a Series, a mapping, or an iterable of documents, as `ingest` describes them."""
    options = options.inherit_fields("records")
    if isinstance(documents, Mapping):
        documents = expand_mapping(documents, "The input", options)
        if isinstance(documents, dict):
            is_single_record = _is_single_record(documents, options)
            documents = [documents] if is_single_record else attach_ids(documents.items(), options)
    elif hasattr(documents, "to_frame") and hasattr(documents, "items"):  # A pandas Series.
        documents = attach_ids(documents.items(), options)
    elif hasattr(documents, "docs_iter") and not hasattr(documents, "columns"):  # An ir_datasets dataset.
        documents = documents.docs_iter()
    return read_records(convert_to_records(_iter_documents(documents), options), "document", options)
