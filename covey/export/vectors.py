"""A collection's vectors as a SciPy .npz or a CLUTO .mat file, with row and column label files."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, save_npz

from covey.export.request import ExportRequest
from covey.index.runs import VectorSpec, open_run_vectors
from covey.index.vectors import CollectionVectors, Vectors
from covey.options import WEIGHTINGS, validate_choice
from covey.runtime.atomic_files import write_atomically
from covey.runtime.console import show_progress
from covey.runtime.jit import inline_function, kernel
from covey.runtime.thread_pool import ThreadPool

_BATCH_SIZE = 4096  # Documents per task.
_DECIMALS = 8
_MAX_ENTRY_BYTES = 32  # Two integers of 10 digits, a sign, a decimal point, the decimals and two spaces.
_SPACE, _MINUS, _POINT, _ZERO, _NEWLINE = b" -.0\n"


@inline_function
def _write_integer(buffer: NDArray[np.uint8], offset: int, value: int, min_digits: int) -> int:
    """Write `value` in decimal at `offset`, zero-padded to `min_digits`, and return the end offset."""
    digit_count = 1
    quotient = value // 10
    while quotient or digit_count < min_digits:
        digit_count += 1
        quotient //= 10
    for index in range(offset + digit_count - 1, offset - 1, -1):
        buffer[index] = _ZERO + value % 10
        value //= 10
    return offset + digit_count


@kernel
def _format_rows(
    indptr: NDArray[Any], indices: NDArray[Any], data: NDArray[Any], buffer: NDArray[np.uint8]
) -> int:
    """Write each CSR row as a line of (1-based column, weight) pairs, and return the byte count."""
    offset = 0
    scale = 10**_DECIMALS
    for row in range(len(indptr) - 1):
        for entry in range(indptr[row], indptr[row + 1]):
            offset = _write_integer(buffer, offset, indices[entry] + 1, 1)
            buffer[offset] = _SPACE
            if data[entry] < 0:
                offset += 1
                buffer[offset] = _MINUS
            fixed_point = max(int(abs(data[entry]) * scale + 0.5), 1)  # A stored entry never rounds to 0.
            offset = _write_integer(buffer, offset + 1, fixed_point // scale, 1)
            if fixed_point % scale:
                buffer[offset] = _POINT
                offset = _write_integer(buffer, offset + 1, fixed_point % scale, _DECIMALS)
            buffer[offset] = _SPACE
            offset += 1
        offset -= indptr[row + 1] > indptr[row]  # The newline replaces a trailing space.
        buffer[offset] = _NEWLINE
        offset += 1
    return offset


def _write_cluto_matrix(
    load_rows: Callable[[int, int], csr_array], shape: tuple[int, int], path: Path, pool: ThreadPool
) -> None:
    """Write the matrix whose rows from `start` to `stop` are `load_rows(start, stop)`."""
    document_count, column_count = shape

    def load_batch(start: int) -> csr_array:
        return load_rows(start, min(start + _BATCH_SIZE, document_count))

    def format_batch(start: int) -> NDArray[np.uint8]:
        batch = load_batch(start)
        buffer = np.empty(batch.nnz * _MAX_ENTRY_BYTES + batch.shape[0], np.uint8)
        return buffer[: _format_rows(batch.indptr, batch.indices, batch.data, buffer)]

    batch_starts = range(0, document_count, _BATCH_SIZE)
    with open(path, "wb") as file, show_progress("Writing vectors", len(batch_starts)) as advance:
        nonzero_count = sum(pool.map(lambda start: load_batch(start).nnz, batch_starts))
        file.write(f"{document_count} {column_count} {nonzero_count}\n".encode())
        for lines in pool.map_lazily(format_batch, batch_starts):
            file.write(lines.data)
            advance(1)


def _create_row_loader(request: ExportRequest, vectors: Vectors) -> Callable[[int, int], csr_array]:
    """Return a function from a range of positions to its rows. Term vectors are streamed, in float64."""
    if isinstance(vectors, CollectionVectors):
        return lambda start, stop: vectors.term_weighting(
            request.collection.counts(start, stop), dtype=np.float64
        )
    rows = vectors.load_rows(request.context)
    return lambda start, stop: rows.select_rows(slice(start, stop)).to_csr(vectors.term_count)


def get_label_paths(output: Path) -> list[Path]:
    return [output.with_name(f"{output.name}.{suffix}") for suffix in ("rlabel", "clabel", "rclass")]


def _resolve_weighting(request: ExportRequest) -> VectorSpec:
    spec = request.runs[0].vector_spec if request.runs else VectorSpec(WEIGHTINGS[0], len(request.collection))
    return spec._replace(
        weighting=validate_choice("weighting", request.weighting or spec.weighting, WEIGHTINGS)
    )


def write_vectors(request: ExportRequest) -> list[Path]:
    """Write every document's vector, and the sidecars .rlabel (docnos), .clabel (columns) and .rclass (labels)."""
    collection = request.collection
    spec = _resolve_weighting(request)
    vectors = open_run_vectors(collection, spec, normalize=False, pool=request.context.pool)
    shape = len(collection), vectors.term_count
    terms = [] if spec.representation == "embeddings" else collection.terms
    dense_labels = [f"dense:{index}" for index in range(vectors.term_count - len(terms))]
    label_lists = collection.docnos, terms + dense_labels, collection.labels
    written_paths = [request.output]
    with ExitStack() as stack:  # No file is renamed to its final path until all are written.
        temp_path = stack.enter_context(write_atomically(request.output))
        if request.suffix == ".mat":
            _write_cluto_matrix(_create_row_loader(request, vectors), shape, temp_path, request.context.pool)
        else:
            with open(temp_path, "wb") as file:
                save_npz(
                    file, vectors.load_rows(request.context).to_csr(vectors.term_count), compressed=False
                )
        for path, labels in zip(get_label_paths(request.output), label_lists, strict=True):
            if labels is not None:
                written_paths.append(path)
                # CLUTO reads one token per line, and rejects empty lines.
                text = "".join(f"{'_'.join(label.split()) or 'unlabelled'}\n" for label in labels)
                stack.enter_context(write_atomically(path)).write_text(text, encoding="utf-8")
    return written_paths
