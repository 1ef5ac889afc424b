"""Embeddings that a user already has: an array, a mapping from id, or a .npy, .npz or Parquet file."""

import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from pyarrow import ArrowException, types
lazy from pyarrow.parquet import read_schema, read_table

from covey.errors import InputError
from covey.formats.headers import find_column, select_fields
from covey.formats.streams import DecompressionLimit
from covey.ingest.readers.fields import ID_NAMES

_ID_ALIASES = (*ID_NAMES, *(f"{name}s" for name in ID_NAMES))
_VECTOR_ALIASES = ("embedding", "embeddings", "vector", "vectors", "emb")
_PANDAS_INDEX_COLUMN = "__index_level_0__"
_ROWS_PER_BATCH = 4096
_PARQUET_SIGNATURE = b"PAR1"
_NUMPY_SIGNATURES = (b"\x93NUM", b"PK\x03\x04")


@dataclass(frozen=True)
class ImportedEmbeddings:
    """A matrix from `location`, and the id of each row, or None if the rows are in document order."""

    location: str
    rows: NDArray[Any]
    ids: list[str] | None

    def match_rows(self, docnos: Sequence[str], optional_count: int = 0) -> NDArray[np.int64]:
        """Return the row of each of `docnos`. The first `optional_count` may have none, which gives -1."""
        row_count, required_count = len(self.rows), len(docnos) - optional_count
        if self.ids is None:
            if row_count not in (len(docnos), required_count):
                alternative = (
                    f", or for the {required_count:,} new ones" if optional_count and required_count else ""
                )
                raise InputError(
                    f"{self.location}: has {row_count:,} rows. "
                    f"Pass one for each of the {len(docnos):,} documents{alternative}."
                )
            return np.maximum(np.arange(row_count - len(docnos), row_count), -1)
        rows_by_id = dict(zip(self.ids, range(row_count), strict=True))
        if len(rows_by_id) < row_count:
            docno = Counter(self.ids).most_common(1)[0][0]
            raise InputError(f"{self.location}: the id {docno} has several rows. Keep one of them.")
        row_indices = np.array([rows_by_id.pop(docno, -1) for docno in docnos], np.int64)
        for docno, row in rows_by_id.items():
            raise InputError(
                f"{self.location}, row {row + 1:,}: no document has the id {docno}. Ids look like {docnos[0]}."
            )
        if len(missing := optional_count + np.flatnonzero(row_indices[optional_count:] < 0)):
            raise InputError(
                f"{self.location}: has no row for {len(missing):,} of the documents, such as "
                f"{docnos[missing[0]]}. Pass one for each."
            )
        return row_indices

    def check_dimensions(self, expected: int, hint: str) -> None:
        if self.rows.shape[1] != expected:
            raise InputError(
                f"{self.location}: has {self.rows.shape[1]:,} dimensions, but the stored embeddings have "
                f"{expected:,}. {hint}."
            )

    def iter_batches(self, row_indices: NDArray[np.int64]) -> Iterator[NDArray[np.float32]]:
        """Yield the rows `row_indices` as float32, and raise `InputError` at one that is not finite."""
        for start in range(0, len(row_indices), _ROWS_PER_BATCH):
            batch_indices = row_indices[start : start + _ROWS_PER_BATCH]
            with np.errstate(over="ignore"):
                batch = np.asarray(self.rows[batch_indices], np.float32)
            for row in batch_indices[~np.isfinite(batch).all(axis=1)]:
                raise InputError(
                    f"{self.location}, row {row + 1:,}: has NaN or a value that is infinite in float32. "
                    "Correct it, or use zeros for a document with no embedding."
                )
            yield batch


def _format_id(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="replace").strip()
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def _select_ids(columns: dict[str, Any], docnos: Sequence[str]) -> list[Any] | None:
    """Return the values of the column that is named like ids, or else of one that contains `docnos`, or None."""
    if (index := find_column(list(columns), _ID_ALIASES)) is not None:
        return np.asarray(list(columns.values())[index]).tolist()
    docno_set = set(docnos)
    for column in columns.values():
        values = np.asarray(column).tolist()
        match_count = len(docno_set.intersection(map(_format_id, values)))
        # Row numbers overlap with numeric ids by chance, so numbers must all match.
        if match_count == len(values) or (match_count > len(values) / 2 and isinstance(values[0], str)):
            return values
    return None


def _select_vector_name(path: Path, names: list[str], kind: str) -> str:
    """Return the only one of `names`, or else the one that is named like embeddings."""
    candidates = names if len(names) == 1 else select_fields(names, _VECTOR_ALIASES)
    if len(candidates) != 1:
        raise InputError(
            f"{path}: expected one {kind}, found {', '.join(names) or 'none'}. Name the right one 'embeddings'."
        )
    return candidates[0]


def _read_numpy_file(path: Path, docnos: Sequence[str]) -> tuple[Any, Any]:
    """Return the rows of a .npy or .npz file, and their ids or None."""
    try:
        content = np.load(path, mmap_mode="r")
        if isinstance(content, np.ndarray):
            return content, None
        with content:
            byte_count = sum(member.file_size for member in content.zip.infolist())
            DecompressionLimit(str(path), path.stat().st_size).add_bytes(byte_count)
            arrays = {name: np.asarray(array) for name, array in content.items()}
    except InputError:
        raise
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"{path}: cannot read its arrays ({str(error).rstrip('.')}). "
            "Save it again, with the vectors as floats and any ids as str, not as objects."
        ) from None
    name = _select_vector_name(path, [name for name, array in arrays.items() if array.ndim == 2], "2-D array")
    return arrays[name], _select_ids({key: array for key, array in arrays.items() if array.ndim == 1}, docnos)


def _convert_list_column(path: Path, column: Any) -> NDArray[Any]:
    column = column.combine_chunks()
    lengths = column.value_lengths().fill_null(0).to_numpy()
    dimensions = int(np.median(lengths)) if len(lengths) else 0
    for row in np.flatnonzero(lengths != dimensions):
        raise InputError(
            f"{path}, row {row + 1:,}: has {lengths[row]:,} values, but other rows have {dimensions:,}. Correct it."
        )
    return column.flatten().to_numpy(zero_copy_only=False).reshape(len(lengths), dimensions)


def _read_parquet_file(path: Path, docnos: Sequence[str]) -> tuple[Any, Any]:
    """Return the rows of a list column, or else of all float columns, and their ids or None."""
    try:
        read_file_schema = read_schema  # The first use performs the lazy import.
    except ImportError:
        raise InputError(f"{path}: reading Parquet needs pyarrow. Install covey[parquet].") from None
    try:
        schema = read_file_schema(path)
        id_names = [
            field.name
            for field in schema
            if select_fields([field.name], _ID_ALIASES)
            or types.is_string(field.type)
            or types.is_large_string(field.type)
            or (types.is_integer(field.type) and field.name != _PANDAS_INDEX_COLUMN)
        ]
        fields = [field for field in schema if field.name not in id_names]
        list_names = [
            field.name
            for field in fields
            if types.is_nested(field.type)
            and (item_type := getattr(field.type, "value_type", None)) is not None
            and (types.is_floating(item_type) or types.is_integer(item_type))
        ]
        names = [field.name for field in fields if types.is_floating(field.type)]
        is_wide = not list_names and len(names) > 1
        if not is_wide:
            names = [_select_vector_name(path, list_names, "column of lists of numbers")]
        table = read_table(path, columns=[*names, *id_names], page_checksum_verification=True)
        ids = _select_ids({name: table[name] for name in id_names}, docnos)
        if is_wide:
            return np.column_stack([table[name].to_numpy() for name in names]), ids
        return _convert_list_column(path, table[names[0]]), ids
    except (ArrowException, OSError) as error:
        reason = str(error).partition("\n")[0].rstrip(".")
        raise InputError(f"{path}: not a valid Parquet file ({reason}). Save it again.") from None


def _read_file(path: Path, docnos: Sequence[str]) -> tuple[Any, Any]:
    if not path.is_file():
        raise InputError(f"{path}: no such file. Pass a .npy, .npz or Parquet file.")
    with path.open("rb") as file:
        signature = file.read(len(_PARQUET_SIGNATURE))
    if signature == _PARQUET_SIGNATURE:
        return _read_parquet_file(path, docnos)
    if signature in _NUMPY_SIGNATURES:
        return _read_numpy_file(path, docnos)
    raise InputError(f"{path}: not a .npy, .npz or Parquet file. Save the embeddings with numpy.save.")


def read_embeddings(source: Any, docnos: Sequence[str]) -> ImportedEmbeddings:
    """Read a path, an array-like of shape (row_count, dimensions), or a mapping from id to vector.

    `docnos` identifies a file's column of ids if its name does not.
    """
    location, rows, ids = "embeddings", source, None
    if isinstance(source, str | PathLike):
        location = str(source)
        rows, ids = _read_file(Path(source), docnos)
    elif isinstance(source, Mapping):
        rows, ids = list(source.values()), list(source)
    elif hasattr(source, "iloc"):  # A pandas series or frame. An index of strings contains ids.
        rows = source.tolist() if source.ndim == 1 else source
        ids = source.index.tolist() if source.index.inferred_type == "string" else None
    try:
        rows = np.asarray(rows)
    except ValueError:
        raise InputError(f"{location}: the rows differ in length. Pass vectors of one dimension.") from None
    if rows.ndim != 2 or rows.dtype.kind not in "fiu" or not rows.shape[1]:
        raise InputError(
            f"{location}: has shape {rows.shape} and dtype {rows.dtype}. "
            "Pass a dense matrix of numbers, with one row per document."
        )
    if ids is not None and len(ids) != len(rows):
        raise InputError(
            f"{location}: has {len(ids):,} ids and {len(rows):,} rows. Pass one id for each row."
        )
    return ImportedEmbeddings(location, rows, None if ids is None else list(map(_format_id, ids)))
