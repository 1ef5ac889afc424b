"""Reader of Parquet files. It needs the optional dependency pyarrow."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, takewhile
from pathlib import PurePath
from typing import Any
from urllib.parse import unquote

lazy from pyarrow import ArrowException, types
lazy from pyarrow.parquet import ParquetFile

from covey.errors import InputError
from covey.formats.headers import select_fields
from covey.formats.streams import MAX_EXPANSION_RATIO, ByteStream, DecompressionLimit, MalformedInputError
from covey.ingest.batch import ParseTask, ReaderOptions
from covey.ingest.readers.field_values import is_metadata_enabled, is_selected_metadata
from covey.ingest.readers.fields import ID_NAMES, LABEL_NAMES, TEXT_NAMES, TITLE_NAMES
from covey.ingest.readers.records import RECORD_OVERHEAD_BYTES, list_requested_fields, read_records

_ROWS_PER_READ = 256
# Arrow attaches a column's whole dictionary to every batch, so categorical columns take larger batches.
_CATEGORICAL_ROWS_PER_READ = 1 << 16
_VALUE_BYTES = 8  # The memory that each decoded value takes at least.
_SUMMARY_FILE_NAMES = ("_metadata", "_common_metadata")
_NULL_PARTITION_VALUE = "__HIVE_DEFAULT_PARTITION__"


def _is_binary_or_vector(data_type: Any) -> bool:
    """Return whether a column holds bytes, such as images, or lists of floats, such as embeddings."""
    if types.is_struct(data_type):
        return any(_is_binary_or_vector(field.type) for field in data_type)
    if types.is_nested(data_type) and hasattr(data_type, "value_type"):
        return types.is_floating(data_type.value_type) or _is_binary_or_vector(data_type.value_type)
    return bool(types.is_binary(data_type) or types.is_large_binary(data_type))


def _select_columns(schema: Any, options: ReaderOptions) -> list[Any]:
    """Return the fields of `schema` that may have a role or be stored as metadata."""
    requested_names = list_requested_fields(options)
    role_names = [*ID_NAMES, *TEXT_NAMES, *TITLE_NAMES, *LABEL_NAMES, *requested_names]
    role_names += [name.partition(".")[0] for name in requested_names]
    # Field inference lists every column in its error, and searches them for nested text.
    is_text_known = bool(select_fields(schema.names, options.text_fields or TEXT_NAMES))

    def is_needed(field: Any) -> bool:
        if select_fields([field.name], role_names):
            return True
        if _is_binary_or_vector(field.type):
            return False
        has_subfields = types.is_nested(field.type) and is_metadata_enabled(options)
        return not is_text_known or has_subfields or is_selected_metadata(field.name, options)

    return list(filter(is_needed, schema)) or list(schema)


def _check_declared_size(metadata: Any, column_names: set[str], limit: DecompressionLimit) -> None:
    """Raise `InputError` if the footer shows that decoding the columns would exceed `limit`."""
    row_count = column_bytes = 0
    for row_group in map(metadata.row_group, range(metadata.num_row_groups)):
        row_count += max(row_group.num_rows, 0)
        for chunk in map(row_group.column, range(row_group.num_columns)):
            if {chunk.path_in_schema, chunk.path_in_schema.partition(".")[0]} & column_names:
                column_bytes += max(chunk.total_uncompressed_size, chunk.num_values * _VALUE_BYTES)
    try:
        limit.add_bytes(row_count * RECORD_OVERHEAD_BYTES)
        # The columns are counted against `limit` itself as they are decoded.
        DecompressionLimit(limit.name, limit.stored_size).add_bytes(column_bytes)
    except InputError:
        raise InputError(
            f"{limit.name}: decompresses to over {MAX_EXPANSION_RATIO} times its size ({row_count:,} rows). "
            "If that is expected, convert it to JSON Lines first."
        ) from None


def _iter_plain_rows(parquet_file: Any, names: list[str], limit: DecompressionLimit) -> Iterator[Any]:
    for record_batch in parquet_file.iter_batches(_ROWS_PER_READ, columns=names, use_threads=False):
        limit.add_bytes(record_batch.nbytes)
        yield from record_batch.to_pylist()


def _iter_categorical_values(parquet_file: Any, name: str, limit: DecompressionLimit) -> Iterator[Any]:
    for record_batch in parquet_file.iter_batches(
        _CATEGORICAL_ROWS_PER_READ, columns=[name], use_threads=False
    ):
        column = record_batch.column(0)
        column.validate(full=True)
        categories = column.dictionary.to_pylist()
        values = [None if index is None else categories[index] for index in column.indices.to_pylist()]
        limit.add_bytes(sum(len(value) for value in values if isinstance(value, str | bytes)))
        yield from values


def _parse_partition_values(file_name: str) -> dict[str, str | None]:
    """Return the columns that a partitioned dataset stores as directory names, such as "year=2020"."""
    directories = list(takewhile(lambda name: "=" in name[1:], reversed(PurePath(file_name).parent.parts)))
    return {
        unquote(key): None if value == _NULL_PARTITION_VALUE else unquote(value)
        for key, _, value in (name.partition("=") for name in reversed(directories))
    }


def _iter_rows(parquet_file: Any, stream: ByteStream, options: ReaderOptions) -> Iterator[dict[str, Any]]:
    """Yield each row as a dict. Columns that are neither indexed nor stored are not decoded."""
    columns = _select_columns(parquet_file.schema_arrow, options)
    _check_declared_size(parquet_file.metadata, {column.name for column in columns}, stream.limit)
    categorical_names = [column.name for column in columns if types.is_dictionary(column.type)]
    plain_names = [column.name for column in columns if not types.is_dictionary(column.type)]
    rows = _iter_plain_rows(parquet_file, plain_names, stream.limit)
    partition_values = _parse_partition_values(stream.name)
    if not categorical_names and not partition_values:
        yield from rows
        return
    # The template keeps the columns in the order of the schema.
    template = dict.fromkeys(chain((column.name for column in columns), partition_values)) | partition_values
    categorical_columns = [
        _iter_categorical_values(parquet_file, name, stream.limit) for name in categorical_names
    ]
    for row, *values in zip(rows, *categorical_columns, strict=True):
        row.update(zip(categorical_names, values, strict=True))
        yield template | row


@contextmanager
def _open_parquet(stream: ByteStream) -> Iterator[Any]:
    """Yield the `ParquetFile` in `stream`, and convert pyarrow's exceptions to `InputError`."""
    try:
        open_parquet = ParquetFile  # The first use performs the lazy import.
    except ImportError:
        raise InputError(f"{stream.name}: reading Parquet needs pyarrow. Install covey[parquet].") from None
    with stream.open_seekable() as file:
        try:
            yield open_parquet(file, page_checksum_verification=True)
        except InputError:
            raise
        except (ArrowException, OSError, OverflowError, ValueError) as error:
            raise MalformedInputError(
                stream.name, f"this Parquet file is damaged ({str(error).strip()})"
            ) from None


def read_parquet_rows(stream: ByteStream) -> list[tuple[int, list[Any]]]:
    """Return the column names as row 0, and then each row's number and values. Nested columns are omitted."""
    with _open_parquet(stream) as parquet_file:
        names = [field.name for field in parquet_file.schema_arrow if not types.is_nested(field.type)]
        _check_declared_size(parquet_file.metadata, set(names), stream.limit)
        records = _iter_plain_rows(parquet_file, names, stream.limit)
        return [(0, names), *enumerate((list(record.values()) for record in records), 1)]


def read_parquet(
    stream: ByteStream, declared_encoding: str | None, options: ReaderOptions
) -> Iterator[ParseTask]:
    """Read one document per row. Parquet strings are UTF-8, so `declared_encoding` is unused."""
    if PurePath(stream.name).name in _SUMMARY_FILE_NAMES:
        yield ParseTask.from_skipped_file(stream.name, "the summary of a Parquet dataset, which has no rows")
        return
    options = options.inherit_fields("records")
    with _open_parquet(stream) as parquet_file:
        yield from read_records(_iter_rows(parquet_file, stream, options), stream.name, options)
