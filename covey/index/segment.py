"""Reading a segment: the immutable files that one ingest or append wrote."""

import os
import weakref
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import zstandard
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from covey.formats.checksums import compute_checksum
from covey.index.blocks import BLOCK_BYTES, BLOCK_PAIRS, TermCounts, unpack_blocks
from covey.index.manifest import make_damaged_error

_BLOCKS_PER_READ = 16  # Small enough to be decoded from the CPU cache.


class _SegmentFile:
    """A stored file of known size. With `keep_open`, it stays readable after a writer unlinks it."""

    def __init__(self, path: Path, size: int, keep_open: bool) -> None:
        self.path = path
        self._descriptor: int | None = None
        try:
            actual_size = path.stat().st_size
            if keep_open:
                self._descriptor = os.open(path, os.O_RDONLY)
                weakref.finalize(self, os.close, self._descriptor)
        except FileNotFoundError:
            raise make_damaged_error(path, "it is missing") from None
        if actual_size != size:
            block = min(actual_size, size) // BLOCK_BYTES
            raise make_damaged_error(
                path, f"it ends in block {block}, with {actual_size:,} bytes instead of {size:,}"
            )

    def read_into(self, buffer: Any, offset: int) -> None:
        descriptor = os.open(self.path, os.O_RDONLY) if self._descriptor is None else self._descriptor
        try:
            byte_count = os.preadv(descriptor, [buffer], offset)
        finally:
            if self._descriptor is None:
                os.close(descriptor)
        if byte_count != memoryview(buffer).nbytes:
            raise make_damaged_error(self.path, f"it ends in block {(offset + byte_count) // BLOCK_BYTES}")

    def read(self, offset: int, size: int) -> bytearray:
        buffer = bytearray(size)
        self.read_into(buffer, offset)
        return buffer


class Segment:
    """A reader that verifies the checksum of all that it reads. Document indices are local to the segment."""

    def __init__(self, directory: Path, entry: dict[str, Any], keep_open: bool) -> None:
        self.entry = entry
        self.document_count: int = entry["documents"]
        self._vectors_file, self._text_file, self._tables_file = (
            _SegmentFile(directory / f"{entry['name']}.{suffix}", entry["bytes"][suffix], keep_open)
            for suffix in ("vectors", "text", "tables")
        )

    def _read_compressed_table(self, name: str) -> bytearray:
        offset, size, checksum = self.entry["tables"][name].split()
        compressed = self._tables_file.read(int(offset), int(size))
        if compute_checksum(compressed) != checksum:
            raise make_damaged_error(self._tables_file.path, f"the block of {name} fails its checksum")
        return compressed

    def read_table(self, name: str) -> bytes:
        """Return the decompressed table `name`."""
        return zstandard.decompress(self._read_compressed_table(name))

    def read_array(self, name: str, dtype: Any = np.int64) -> NDArray[Any]:
        """Return the table `name` as a writable array, into which it is decompressed without a copy."""
        compressed = self._read_compressed_table(name)
        array = np.empty(zstandard.frame_content_size(compressed), np.uint8)
        zstandard.ZstdDecompressor().stream_reader(compressed, len(compressed)).readinto(array.data)
        return array.view(dtype)

    @cached_property
    def distinct_term_counts(self) -> NDArray[np.int64]:
        return self.read_array("distinct")

    @cached_property
    def _block_index(self) -> tuple[NDArray[np.int64], NDArray[np.uint64]]:
        return self.read_array("places"), self.read_array("block_checksums", np.uint64)

    def read_counts(self, documents: NDArray[np.int64], rows: TermCounts) -> None:
        """Fill `rows`, whose `indptr` must already be set, with the term counts of the ascending `documents`."""
        all_offsets, checksums = self._block_index
        offsets = all_offsets[documents]
        first_blocks = offsets // BLOCK_PAIRS
        last_blocks = (offsets + self.distinct_term_counts[documents]) // BLOCK_PAIRS
        # Start a new read after a skipped block, and at each multiple of `_BLOCKS_PER_READ`.
        starts_new_read = (first_blocks[1:] > last_blocks[:-1] + 1) | (
            np.diff(first_blocks // _BLOCKS_PER_READ) > 0
        )
        boundaries = [0, *(np.flatnonzero(starts_new_read) + 1).tolist(), len(documents)]
        buffer = np.empty(0, np.uint64)
        for start, stop in pairwise(boundaries):
            first_block, last_block = int(first_blocks[start]), int(last_blocks[stop - 1])
            pair_count = (last_block + 1 - first_block) * BLOCK_PAIRS
            if pair_count > len(buffer):
                buffer = np.empty(pair_count, np.uint64)
            self._vectors_file.read_into(buffer[:pair_count], first_block * BLOCK_BYTES)
            damaged_block = unpack_blocks(
                buffer[:pair_count],
                checksums[first_block : last_block + 1],
                offsets[start:stop] - first_block * BLOCK_PAIRS,
                self.entry["terms"],
                TermCounts(rows.indptr[start : stop + 1], rows.terms, rows.counts),
            )
            if damaged_block >= 0:
                raise make_damaged_error(
                    self._vectors_file.path, f"block {first_block + damaged_block} fails its checks"
                )

    @cached_property
    def text_spans(self) -> NDArray[np.int64]:
        """Each document's frame index, and its start and stop offsets in the decompressed frame."""
        return self.read_array("text_spans").reshape(3, -1).T

    @cached_property
    def _frame_index(self) -> tuple[NDArray[np.int64], NDArray[np.uint64]]:
        offsets = np.concatenate([[0], np.cumsum(self.read_array("frame_sizes"))])
        return offsets, self.read_array("frame_checksums", np.uint64)

    def _read_compressed_frame(self, frame: int) -> bytearray:
        offsets, checksums = self._frame_index
        compressed = self._text_file.read(int(offsets[frame]), int(offsets[frame + 1] - offsets[frame]))
        if xxh3_64_intdigest(compressed) != int(checksums[frame]):
            raise make_damaged_error(self._text_file.path, f"block {frame} fails its checksum")
        return compressed

    def read_frame(self, frame: int) -> bytes:
        return zstandard.decompress(self._read_compressed_frame(frame))

    def verify_checksums(self) -> Iterator[int]:
        """Verify the tables and the text frames, yielding the size in bytes of each verified part."""
        for name in self.entry["tables"]:
            self.read_table(name)
        yield self.entry["bytes"]["tables"]
        for frame in range(len(self._frame_index[1])):
            yield len(self._read_compressed_frame(frame))
