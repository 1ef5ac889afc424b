"""The inverted index in the Common Index File Format, with documents numbered in cluster order.

See Lin et al. (2020), "Supporting Interoperability Between Open-Source Search Engines with the Common Index
File Format". A file is a sequence of length-prefixed protobuf messages: a Header, a PostingsList per term and
a DocRecord per document. They are encoded directly, since a protobuf object per posting would be far slower.
"""

import struct
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csc_array, csr_array

from covey.export.request import ExportRequest
from covey.export.shards import assign_shards
from covey.runtime.atomic_files import write_atomically
from covey.runtime.console import log_message, show_progress
from covey.runtime.jit import inline_no_alloc, kernel_no_alloc
from covey.runtime.output_paths import check_output_file
from covey.runtime.partitioning import split_by_cost
from covey.version import __version__

_CIFF_VERSION = 1
_DESCRIPTION_PREFIX = "Exported by covey "
_RANGES_HEADER = "cluster\tstart\tstop\n"
_POSTINGS_PER_CHUNK = 2**20
_MAX_POSTING_BYTES = 14  # Three tags, a length and two varints of 5 bytes.
# A tag is a field number, then 3 bits of wire type.
_VARINT, _FIXED_64, _LENGTH_DELIMITED = 0, 1, 2
_POSTING_TAG = 4 << 3 | _LENGTH_DELIMITED
_GAP_TAG = 1 << 3 | _VARINT
_COUNT_TAG = 2 << 3 | _VARINT


def _encode_varint(value: int) -> bytes:
    if value < 0x80:
        return bytes((value,))
    return bytes((value & 0x7F | 0x80,)) + _encode_varint(value >> 7)


def _encode_fields(*values: int | float | str) -> bytes:
    """Return a message with `values` as fields 1, 2 and so on. As in proto3, a zero value is omitted."""
    parts = []
    for number, value in enumerate(values, 1):
        if not value:
            continue
        if isinstance(value, int):
            parts += [bytes((number << 3 | _VARINT,)), _encode_varint(value)]
        elif isinstance(value, float):
            parts += [bytes((number << 3 | _FIXED_64,)), struct.pack("<d", value)]
        else:
            parts += [bytes((number << 3 | _LENGTH_DELIMITED,)), _add_length_prefix(value.encode())]
    return b"".join(parts)


def _add_length_prefix(message: bytes) -> bytes:
    return _encode_varint(len(message)) + message


@inline_no_alloc
def _write_varint_field(buffer: NDArray[np.uint8], offset: int, tag: int, value: int) -> int:
    """Write the field at `offset` unless `value` is 0, and return the end offset."""
    if value == 0:
        return offset
    buffer[offset] = tag
    while value >= 0x80:
        offset += 1
        buffer[offset] = value & 0x7F | 0x80
        value >>= 7
    buffer[offset + 1] = value
    return offset + 2


@kernel_no_alloc
def _encode_postings(
    indptr: NDArray[Any],
    documents: NDArray[Any],
    counts: NDArray[Any],
    buffer: NDArray[np.uint8],
    ends: NDArray[Any],
) -> None:
    """Write the Posting fields of each column to `buffer`, and the offset at which they end to `ends`."""
    offset = 0
    for column in range(len(ends)):
        previous_document = 0
        for entry in range(indptr[column], indptr[column + 1]):
            end = _write_varint_field(buffer, offset + 2, _GAP_TAG, documents[entry] - previous_document)
            end = _write_varint_field(buffer, end, _COUNT_TAG, counts[entry])
            buffer[offset], buffer[offset + 1] = _POSTING_TAG, end - offset - 2
            offset, previous_document = end, documents[entry]
        ends[column] = offset


@kernel_no_alloc
def _count_gamma_bits(indptr: NDArray[Any], terms: NDArray[Any], last_documents: NDArray[Any]) -> int:
    """Return the size of the Elias gamma codes of a CSR matrix's document gaps. `last_documents` starts at -1."""
    bit_count = 0
    for document in range(len(indptr) - 1):
        for entry in range(indptr[document], indptr[document + 1]):
            bit_count += 2 * int(np.log2(document - last_documents[terms[entry]])) + 1
            last_documents[terms[entry]] = document
    return bit_count


def _compute_bits_per_gap(counts: csr_array) -> float:
    return _count_gamma_bits(counts.indptr, counts.indices, np.full(counts.shape[1], -1)) / max(counts.nnz, 1)


def _encode_posting_lists(index: csc_array, terms: list[str]) -> bytes:
    """Return a length-prefixed PostingsList for each column of `index`, none of which is empty."""
    buffer = np.empty(index.nnz * _MAX_POSTING_BYTES, np.uint8)
    offsets = np.zeros(len(terms) + 1, np.int64)
    _encode_postings(index.indptr, index.indices, index.data, buffer, offsets[1:])
    postings = buffer.data
    totals = np.add.reduceat(index.data, index.indptr[:-1], dtype=np.int64)
    statistics = map(_encode_fields, terms, np.diff(index.indptr).tolist(), totals.tolist(), strict=True)
    return b"".join(
        _add_length_prefix(fields + postings[start:stop])
        for fields, (start, stop) in zip(statistics, pairwise(offsets.tolist()), strict=True)
    )


def _iter_messages(request: ExportRequest, order: NDArray[np.intp]) -> Iterator[bytes]:
    """Yield the parts of the file, in which the document at position `order[i]` has the id i."""
    collection, pool = request.collection, request.context.pool
    counts = collection.counts(threads=pool.thread_count)
    file_order_bits = _compute_bits_per_gap(counts)
    counts = counts[order]
    cluster_order_bits = _compute_bits_per_gap(counts)
    index = counts.tocsc()
    del counts
    frequencies, vocabulary = np.diff(index.indptr), collection.terms
    # Engines look terms up by binary search. The order of code points equals that of UTF-8 bytes.
    columns = sorted(np.flatnonzero(frequencies).tolist(), key=vocabulary.__getitem__)
    word_count = int(collection.lengths.sum())
    sizes = len(columns), len(collection)
    order_name = f"the cluster order of run {request.runs[0].name}" if request.runs else "file order"
    description = f"{_DESCRIPTION_PREFIX}{__version__}, in {order_name}."
    yield _add_length_prefix(
        _encode_fields(_CIFF_VERSION, *sizes, *sizes, word_count, word_count / len(collection), description)
    )
    with show_progress("Writing postings", len(columns)) as advance:
        for chunk in split_by_cost(frequencies[columns], index.nnz // _POSTINGS_PER_CHUNK + 1):
            terms = [vocabulary[column] for column in columns[chunk]]
            yield _encode_posting_lists(index[:, columns[chunk]], terms)
            advance(len(terms))
    docnos = map(collection.docnos.__getitem__, order.tolist())
    yield from map(
        _add_length_prefix,
        map(_encode_fields, range(len(order)), docnos, collection.lengths[order].tolist(), strict=True),
    )
    if request.runs:
        log_message(
            f"As Elias gamma codes, document gaps take {cluster_order_bits:.2f} bits per posting in cluster order "
            f"and {file_order_bits:.2f} in file order: a change of {cluster_order_bits / file_order_bits - 1:+.1%}."
        )


def is_ciff_export(path: Path, request: ExportRequest) -> bool:
    """Return whether `path` is an index that `export_ciff` wrote."""
    return _DESCRIPTION_PREFIX.encode() in _read_prefix(path)


def _read_prefix(path: Path) -> bytes:
    with open(path, "rb") as file:
        return file.read(128)


def export_ciff(request: ExportRequest) -> list[Path]:
    """Write the index, and beside it each cluster's range of ids, from `start` up to but excluding `stop`.

    Without a run, the documents keep their order and form one range.
    """
    collection = request.collection
    ranges_path = request.output.with_name(f"{request.output.name}.ranges.tsv")
    is_replaceable = ranges_path.is_file() and _read_prefix(ranges_path).startswith(_RANGES_HEADER.encode())
    check_output_file(ranges_path, overwrite=request.force or is_replaceable)
    shards = finest_labels = np.zeros(len(collection), np.int32)
    if request.runs:
        run = request.runs[0]
        shards = assign_shards(collection, run)
        finest_labels = np.pad(run.level_labels[-1], (0, len(collection) - len(run.labels)))
    # Within a shard, documents are ordered by their finest cluster, and then by position.
    order = np.lexsort((finest_labels, shards))
    boundaries = [0, *np.cumsum(np.bincount(shards)).tolist()]
    lines = [f"{shard}\t{start}\t{stop}\n" for shard, (start, stop) in enumerate(pairwise(boundaries))]
    with write_atomically(request.output) as temp_path, write_atomically(ranges_path) as temp_ranges_path:
        temp_ranges_path.write_text(_RANGES_HEADER + "".join(lines), encoding="utf-8")
        with open(temp_path, "wb") as file:
            file.writelines(_iter_messages(request, order))
    return [request.output, ranges_path]
