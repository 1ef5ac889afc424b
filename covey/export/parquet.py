"""A run's documents as a Parquet table. It needs the optional dependency pyarrow."""

from datetime import datetime
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import orjson
lazy import pyarrow
lazy from pyarrow.parquet import read_schema, write_table

from covey.describe.descriptions import get_run_positions
from covey.describe.document_map import compute_document_map
from covey.errors import InputError
from covey.export.columns import Column, build_columns
from covey.export.request import ExportRequest
from covey.formats.memberships import MEMBERSHIP_COLUMNS
from covey.index.runs import Run
from covey.runtime.atomic_files import write_atomically

_COLUMNS_KEY = b"covey.columns"  # Stored in the schema's metadata, to recognise an earlier export.
_TEXT_BATCH_SIZE = 4096


def _check_pyarrow(output: Path) -> None:
    try:
        _ = pyarrow.__name__  # The first use performs the lazy import.
    except ImportError:
        raise InputError(f"{output}: writing Parquet needs pyarrow. Install covey[parquet].") from None


def _build_array(column: Column) -> Any:
    if column.value_type == "text":
        batches = batched(column.read(), _TEXT_BATCH_SIZE, strict=False)
        return pyarrow.chunked_array(
            [pyarrow.array(batch, pyarrow.large_string()) for batch in batches], pyarrow.large_string()
        )
    values = list(column.read())
    value_types = set(map(type, values))
    arrow_types = {
        "integer": pyarrow.int32(),
        "number": pyarrow.float64() if float in value_types else pyarrow.int64(),
        "date": pyarrow.timestamp("us") if datetime in value_types else pyarrow.date32(),
        "list": pyarrow.list_(pyarrow.string()),
    }
    return pyarrow.array(values, arrow_types[column.value_type])


def _build_map_arrays(request: ExportRequest, run: Run) -> dict[str, Any]:
    """Return the coordinates of the report's map for every document, with nulls for one that has no cluster."""
    positions, coordinates = compute_document_map(request.collection, run, request.context)
    values = np.full((2, len(run.labels)), np.nan, np.float32)
    values[:, positions] = coordinates.T
    x, y = values[:, get_run_positions(run)]
    return {"map_x": pyarrow.array(x, mask=np.isnan(x)), "map_y": pyarrow.array(y, mask=np.isnan(y))}


def write_parquet(request: ExportRequest) -> list[Path]:
    """Write each document's cluster and name at every level, its metadata, map coordinates and, if requested, text."""
    _check_pyarrow(request.output)
    (run,) = request.runs
    fields = [*MEMBERSHIP_COLUMNS, "cluster_name", "levels", "title", "label", "metadata"]
    columns = build_columns(request, run, [*fields, "text"] if request.text else fields)
    arrays = {column.name: _build_array(column) for column in columns} | _build_map_arrays(request, run)
    table = pyarrow.table(arrays, metadata={_COLUMNS_KEY: orjson.dumps(list(arrays))})
    with write_atomically(request.output) as temp_path, open(temp_path, "wb") as file:
        write_table(table, file, compression="zstd", write_page_checksum=True)
    return [request.output]


def is_parquet_export(path: Path, request: ExportRequest) -> bool:
    """Return whether `path` has exactly the columns that `write_parquet` recorded in it."""
    _check_pyarrow(request.output)
    with open(path, "rb") as file:
        try:
            schema = read_schema(file)
        except OSError:  # pyarrow raises this for a damaged footer.
            return False
    return (schema.metadata or {}).get(_COLUMNS_KEY) == orjson.dumps(schema.names)
