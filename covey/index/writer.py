"""Writing a collection: first the segment files, then the manifest that commits them."""

import errno
import json
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import zstandard
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from covey.errors import CoveyError, InputError, format_option
from covey.formats.checksums import compute_checksum
from covey.index.blocks import BLOCK_BYTES, BLOCK_PAIRS, Blocks
from covey.index.collection import Collection
from covey.index.commit import FENCE_PREFIX, create_fence, read_if_present, revoke_fences
from covey.index.embeddings import remove_embeddings
from covey.index.manifest import (
    MANIFEST_NAME,
    get_runs_directory_name,
    is_collection,
    read_manifest,
    write_manifest,
)
from covey.runtime.atomic_files import (
    copy_permissions,
    create_staging_directory,
    list_staging_directories,
    lock_directory,
    remove_stale_files,
    write_atomically,
)

_FRAME_BYTES = 1 << 16
_TEXT_COMPRESSION = zstandard.ZstdCompressionParameters.from_level(1, hash_log=13, min_match=7)
_FILE_SUFFIXES = ("vectors", "text", "tables")
_MANAGED_NAME_PATTERN = re.compile(r"(draft|\d{4,}-[0-9a-f]{16})\.(vectors|text|tables)|runs-[0-9a-f]{16}")


class TextFrames(NamedTuple):
    """Compressed text: each frame's size and checksum, and each document's frame, start and stop."""

    data: Any
    sizes: NDArray[np.int64]
    checksums: NDArray[np.uint64]
    spans: NDArray[np.int64]


def compress_text(text: bytearray, starts: NDArray[np.int64], stops: NDArray[np.int64]) -> TextFrames:
    """Compress the documents `text[starts[i]:stops[i]]` into frames. No document spans two frames."""
    if not len(starts):
        return TextFrames(b"", starts, np.zeros(0, np.uint64), np.zeros((3, 0), np.int64))
    _, first_documents, frame_indices = np.unique(
        starts // _FRAME_BYTES, return_index=True, return_inverse=True
    )
    boundaries = [*starts[first_documents].tolist(), int(stops[-1]) + 1]
    raw_frames: list[Any] = [memoryview(text)[start:stop] for start, stop in pairwise(boundaries)]
    # This reacquires the GIL once for all frames, whereas `compression.zstd` would do so for each frame.
    compressor = zstandard.ZstdCompressor(compression_params=_TEXT_COMPRESSION)
    compressed: Any = compressor.multi_compress_to_buffer(raw_frames)
    compressed_frames = [compressed[frame] for frame in range(len(raw_frames))]
    frame_starts = starts[first_documents][frame_indices]
    return TextFrames(
        data=b"".join(compressed_frames),
        sizes=np.array([len(frame) for frame in compressed_frames], np.int64),
        checksums=np.array([xxh3_64_intdigest(frame) for frame in compressed_frames], np.uint64),
        spans=np.stack([frame_indices, starts - frame_starts, stops - frame_starts]),
    )


def compress_table(table: Any) -> bytes:
    """Return the stored form of `table`, which is bytes or a contiguous array."""
    return zstandard.compress(table, -1)


class SegmentWriter:
    """Writes one segment to `directory`. With `append` it extends the collection `base`; otherwise it replaces it."""

    def __init__(self, directory: Path, append: bool, stack: ExitStack) -> None:
        self._staging_directory = stack.enter_context(create_staging_directory(directory / MANIFEST_NAME))
        self._expected_manifest = read_if_present(directory / MANIFEST_NAME)
        self.directory = directory
        self.base_collection = Collection(directory) if append else None
        self._files: dict[str, IO[bytes]] = {
            suffix: stack.enter_context((self._staging_directory / f"draft.{suffix}").open("wb"))
            for suffix in _FILE_SUFFIXES
        }
        self._text_spool_path = (self._staging_directory / "spool.text").absolute()
        self._stack = stack
        self._arrays: dict[str, list[NDArray[Any]]] = {}
        self._document_count = self._block_count = self._frame_count = self._text_size = 0

    @property
    def data_paths(self) -> list[Path]:
        """The initially empty vector file and text file, to which the caller writes each batch's data."""
        return [Path(self._files[suffix].name).absolute() for suffix in ("vectors", "text")]

    def create_text_spool(self) -> Path:
        """Create an empty file that `adopt_text_spool` can adopt, and return its path."""
        self._text_spool_path.touch()
        return self._text_spool_path

    def adopt_text_spool(self) -> None:
        """Replace the empty text file by the spool, which has the text of all batches."""
        text_path = self.data_paths[1]
        self._files["text"].close()
        os.replace(self._text_spool_path, text_path)
        self._files["text"] = self._stack.enter_context(text_path.open("r+b"))

    def register_batch(self, blocks: Blocks, text: TextFrames) -> None:
        """Add the next batch of documents to the tables. `blocks.pairs` and `text.data` are not used."""
        arrays = {
            "places": blocks.offsets + self._block_count * BLOCK_PAIRS,
            "lengths": blocks.lengths,
            "distinct": blocks.distinct_term_counts,
            "block_checksums": blocks.checksums,
            "text_spans": text.spans + [[self._frame_count], [0], [0]],
            "frame_sizes": text.sizes,
            "frame_checksums": text.checksums,
        }
        for name, array in arrays.items():
            self._arrays.setdefault(name, []).append(array)
        self._block_count += len(blocks.checksums)
        self._frame_count += len(text.sizes)
        self._document_count += len(blocks.offsets)
        self._text_size += int(text.sizes.sum())

    def build_tables(self, document_frequencies: NDArray[np.int32]) -> dict[str, NDArray[Any]]:
        """Return the tables of the registered batches, and that of `document_frequencies`."""
        arrays = {name: np.concatenate(parts, axis=-1) for name, parts in self._arrays.items()}
        return {name: array.ravel() for name, array in arrays.items()} | {"df": document_frequencies}

    def publish_segment(
        self, compressed_tables: dict[str, bytes], term_count: int, analysis: dict[str, Any]
    ) -> None:
        """Write the tables, move the segment into the collection, and commit the manifest.

        `compressed_tables` has the result of `compress_table` for the docnos, digests, titles, labels, new
        terms, their words, the report, and each of `build_tables`.
        """
        entry: dict[str, Any] = {"documents": self._document_count, "terms": term_count, "tables": {}}
        for name, compressed in compressed_tables.items():
            entry["tables"][name] = (
                f"{self._files['tables'].tell()} {len(compressed)} {compute_checksum(compressed)}"
            )
            self._files["tables"].write(compressed)
        entry["bytes"] = {
            "vectors": self._block_count * BLOCK_BYTES,
            "text": self._text_size,
            "tables": self._files["tables"].tell(),
        }
        previous_entries = (
            [segment.entry for segment in self.base_collection.segments] if self.base_collection else []
        )
        name = f"{len(previous_entries):04}-{compute_checksum(json.dumps(entry).encode())}"
        # Segment names derive from content, so an earlier cleanup may be about to remove the same names.
        revoke_fences(self.directory)
        for suffix, file in self._files.items():
            # This flushes, and refreshes this host's cached size of a file that other hosts extended.
            file.truncate(entry["bytes"][suffix])
            os.fsync(file.fileno())
            if existing_path := next(self.directory.glob(f"0000-*.{suffix}"), None):
                copy_permissions(existing_path, Path(file.name))
            os.replace(file.name, self.directory / f"{name}.{suffix}")
        segments = [*previous_entries, {"name": name} | entry]
        runs_directory = self.directory / get_runs_directory_name(segments)
        if not runs_directory.exists():
            existing_path = next(filter(Path.is_dir, self.directory.glob("runs-" + "[0-9a-f]" * 16)), None)
            runs_directory.mkdir(exist_ok=True)
            if existing_path:
                copy_permissions(existing_path, runs_directory)
        write_manifest(self.directory, analysis, segments, self._expected_manifest, self._staging_directory)
        if not previous_entries:
            # Ingesting identical documents gives the same runs directory, so delete its old contents.
            for run_path in runs_directory.glob("*.npz"):
                run_path.unlink(missing_ok=True)
            remove_embeddings(runs_directory)


def _remove_unreferenced_files(directory: Path) -> None:
    """Remove the segments and runs that the manifest does not list, unless another writer is active."""
    remove_stale_files(directory.resolve())
    remove_stale_files(directory / MANIFEST_NAME)
    with suppress(CoveyError, OSError), create_fence(directory) as fence:
        # In this order, the writer of each candidate is either still active or reflected in the manifest.
        candidates = [path for path in directory.iterdir() if path != fence]
        if list_staging_directories(directory / MANIFEST_NAME):
            return
        segments = read_manifest(directory)["segments"]
        referenced_names = {get_runs_directory_name(segments), *(entry["name"] for entry in segments)}
        for path in candidates:
            if path.name.startswith(FENCE_PREFIX) or (
                _MANAGED_NAME_PATTERN.fullmatch(path.name) and path.stem not in referenced_names
            ):
                os.replace(path, fence / path.name)


@contextmanager
def open_segment_writer(output: Path, append: bool, force: bool) -> Iterator[SegmentWriter]:
    """Yield a writer with exclusive access to `output`, which is unchanged unless `publish_segment` is called."""
    append_option, force_option = format_option("append", True), format_option("force", True)
    if append and force:
        raise InputError(
            f"{output}: {append_option} adds to a collection and {force_option} replaces it. Pass only one."
        )
    exists_error = InputError(
        f"{output}: a collection is already there. Pass {append_option} to add, or {force_option} to replace it."
    )
    try:
        with ExitStack() as stack:
            if append or is_collection(output):
                if append:
                    read_manifest(output)
                elif not force:
                    raise exists_error
                directory = output
                stack.enter_context(lock_directory(directory))
                _remove_unreferenced_files(directory)
                stack.callback(_remove_unreferenced_files, directory)
            elif output.exists() and not (output.is_dir() and not any(output.iterdir())):
                raise InputError(
                    f"{output}: exists and is not a covey collection. Pass another {format_option('output')}."
                )
            else:
                directory = stack.enter_context(write_atomically(output.resolve()))
                directory.mkdir()
            yield SegmentWriter(directory, append, stack)
    except OSError as error:
        if error.errno in (errno.ENOTEMPTY, errno.EEXIST):
            raise exists_error from None
        error.filename = error.filename or str(output)
        raise
