"""The dense vector of each document, stored beside a collection.

A data file holds the rows as little-endian float32, and only grows. A manifest names the file, and has its
row count, its model and a checksum for each block of rows. Replacing the manifest commits a change.
"""

import json
import mmap
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from covey.errors import DamagedError, format_option
from covey.formats.checksums import compute_checksum, extract_payload, write_checksummed
from covey.index.commit import read_if_present
from covey.runtime.atomic_files import copy_permissions, flush_path, lock_directory

if TYPE_CHECKING:
    from covey.index.collection import Collection

_DIRECTORY_NAME = "embeddings"
BLOCK_ROWS = 4096

_MANIFEST_NAME = "manifest"
_CHECKPOINT_NAME = "checkpoint"  # The manifest of an unfinished job. Only a writer reads it.
_DTYPE = np.dtype("<f4")


@dataclass(frozen=True)
class EmbeddingManifest:
    """The stored description of a data file."""

    file_name: str
    dimensions: int
    model: str | None
    model_revision: str | None
    row_count: int
    block_checksums: list[str]
    segment_names: list[str]

    @property
    def byte_count(self) -> int:
        return self.row_count * self.dimensions * _DTYPE.itemsize


def _make_damaged_error(path: Path, reason: str) -> DamagedError:
    hint = f"Restore it from a copy, or run 'covey embed' again with {format_option('force', True)}"
    return DamagedError(f"{path}: damaged ({reason}). {hint}.")


def _map_rows(directory: Path, manifest: EmbeddingManifest) -> NDArray[np.float32]:
    """Return the rows that `manifest` lists, memory-mapped and unverified."""
    path = directory / manifest.file_name
    try:
        with path.open("rb") as file:
            content = mmap.mmap(file.fileno(), manifest.byte_count, access=mmap.ACCESS_READ)
    except FileNotFoundError:
        raise _make_damaged_error(path, "it is missing") from None
    except ValueError:
        raise _make_damaged_error(path, "it is truncated") from None
    return np.frombuffer(content, _DTYPE).reshape(manifest.row_count, manifest.dimensions)


def _compute_block_checksums(rows: NDArray[np.float32]) -> list[str]:
    return [
        compute_checksum(rows[start : start + BLOCK_ROWS].data) for start in range(0, len(rows), BLOCK_ROWS)
    ]


class Embeddings:
    """A snapshot of the embeddings of a collection's first `row_count` documents.

    Attributes
    ----------
    model : str or None
        The name or directory of the model, or None if the vectors were imported.
    row_count, dimensions : int
        The shape of `vectors`. After an append, `row_count` is less than the size of the collection.
    """

    def __init__(self, directory: Path, manifest: EmbeddingManifest, document_count: int) -> None:
        self.manifest = manifest
        self.model = manifest.model
        self.dimensions = manifest.dimensions
        self.row_count = min(manifest.row_count, document_count)
        self._path = directory / manifest.file_name
        self._rows = _map_rows(directory, manifest)

    @cached_property
    def vectors(self) -> NDArray[np.float32]:
        """The read-only, memory-mapped rows. They are verified on first use."""
        self.verify_checksums()
        return self._rows[: self.row_count]

    def get_summary(self) -> dict[str, Any]:
        return {"model": self.model, "dimensions": self.dimensions, "documents": self.row_count}

    def verify_checksums(self) -> None:
        """Raise `DamagedError` unless every block matches its checksum."""
        pairs = zip(_compute_block_checksums(self._rows), self.manifest.block_checksums, strict=True)
        for block, (actual, expected) in enumerate(pairs):
            if actual != expected:
                raise _make_damaged_error(self._path, f"block {block} fails its checksum")

    def compute_prefix_checksum(self, row_count: int) -> str:
        """Return a checksum of the first `row_count` rows, which does not depend on how they were stored."""
        block_count = row_count // BLOCK_ROWS
        checksums = self.manifest.block_checksums[:block_count] + _compute_block_checksums(
            self.vectors[block_count * BLOCK_ROWS : row_count]
        )
        return compute_checksum(json.dumps([self.dimensions, checksums]).encode())


_snapshots: WeakKeyDictionary[Collection, Embeddings] = WeakKeyDictionary()


def _get_directory(collection: Collection) -> Path:
    """Return a directory inside that of the runs, so that the commit that replaces the documents drops it."""
    return collection.runs_directory / _DIRECTORY_NAME


def _read_manifest(collection: Collection, name: str) -> EmbeddingManifest | None:
    """Return the manifest `name`, or None if it is absent or describes other documents."""
    path = _get_directory(collection) / name
    if (content := read_if_present(path)) is None:
        return None
    if (payload := extract_payload(content)) is None:
        raise _make_damaged_error(path, "its checksum differs")
    manifest = EmbeddingManifest(**json.loads(bytes(payload)))
    name_pairs = zip(manifest.segment_names, collection.get_segment_names(len(collection)), strict=False)
    return manifest if all(stored == current for stored, current in name_pairs) else None


def _open_current(collection: Collection) -> Embeddings | None:
    while (manifest := _read_manifest(collection, _MANIFEST_NAME)) is not None:
        snapshot = _snapshots.get(collection)
        if snapshot is not None and snapshot.manifest == manifest:
            return snapshot
        try:
            _snapshots[collection] = Embeddings(_get_directory(collection), manifest, len(collection))
        except DamagedError:
            # A writer may have replaced the data file since its manifest was read.
            if _read_manifest(collection, _MANIFEST_NAME) == manifest:
                raise
    return None


def open_embeddings(collection: Collection, ignore_damage: bool = False) -> Embeddings | None:
    """Return the current embeddings of `collection`, or None if it has none.

    With `ignore_damage`, a damaged manifest or a missing file also gives None.
    """
    with suppress(*([DamagedError] if ignore_damage else [])):
        return _open_current(collection)
    return None


class EmbeddingWriter:
    """Appends rows to a new or existing data file. Readers see none of them until `publish_rows`."""

    def __init__(self, collection: Collection, manifest: EmbeddingManifest) -> None:
        self._collection = collection
        self._directory = _get_directory(collection)
        path = self._directory / manifest.file_name
        if not manifest.row_count or path.stat().st_nlink > 1:
            # A hard-linked file also belongs to a copy of the collection, which must not change.
            manifest = replace(manifest, file_name=f"{secrets.token_hex(8)}.f32")
            new_path = self._directory / manifest.file_name
            new_path.touch()
            copy_permissions(collection.path / f"{collection.segments[0].entry['name']}.text", new_path)
            if manifest.row_count:
                shutil.copyfile(path, new_path)
        self._path = self._directory / manifest.file_name
        self._manifest = manifest
        self.row_count = manifest.row_count
        os.truncate(self._path, manifest.byte_count)

    def append_rows(self, rows: NDArray[np.float32]) -> None:
        with self._path.open("ab") as file:
            file.write(np.ascontiguousarray(rows, _DTYPE).data)
        self.row_count += len(rows)

    def _write_manifest(self, name: str) -> None:
        flush_path(self._path)
        block_count = self._manifest.row_count // BLOCK_ROWS
        manifest = replace(self._manifest, row_count=self.row_count)
        new_rows = _map_rows(self._directory, manifest)[block_count * BLOCK_ROWS :]
        self._manifest = replace(
            manifest,
            block_checksums=manifest.block_checksums[:block_count] + _compute_block_checksums(new_rows),
            segment_names=list(self._collection.get_segment_names(self.row_count)),
        )
        write_checksummed(self._directory / name, [json.dumps(asdict(self._manifest)).encode()])

    def save_checkpoint(self) -> None:
        """Record the rows written so far, for `open_checkpoint`."""
        self._write_manifest(_CHECKPOINT_NAME)

    def publish_rows(self) -> None:
        """Commit the data file, and remove the checkpoint."""
        self._write_manifest(_MANIFEST_NAME)
        (self._directory / _CHECKPOINT_NAME).unlink(missing_ok=True)


def create_manifest(
    dimensions: int, model: str | None = None, revision: str | None = None
) -> EmbeddingManifest:
    """Return the manifest of a data file that does not exist yet."""
    return EmbeddingManifest(
        "", dimensions, model, revision, row_count=0, block_checksums=[], segment_names=[]
    )


def open_checkpoint(collection: Collection) -> Embeddings | None:
    """Return the rows of an unfinished job, or None if there is none whose rows are intact."""
    with suppress(DamagedError):
        if (manifest := _read_manifest(collection, _CHECKPOINT_NAME)) is not None:
            checkpoint = Embeddings(_get_directory(collection), manifest, len(collection))
            checkpoint.verify_checksums()
            return checkpoint
    return None


def remove_embeddings(runs_directory: Path) -> None:
    """Remove the embeddings that are stored in `runs_directory`, if any."""
    (runs_directory / _DIRECTORY_NAME / _MANIFEST_NAME).unlink(missing_ok=True)
    shutil.rmtree(runs_directory / _DIRECTORY_NAME, ignore_errors=True)


@contextmanager
def lock_embeddings(collection: Collection) -> Iterator[None]:
    """Exclude other writers of embeddings, and on exit remove the data files that no manifest names.

    This is not the collection's lock, so runs can be stored during a long job.
    """
    directory = _get_directory(collection)
    if not directory.exists():
        directory.mkdir(exist_ok=True)
        copy_permissions(collection.runs_directory, directory)
    with lock_directory(directory):
        try:
            yield
        finally:
            # Searching the bytes works for a damaged manifest too.
            manifests = b"".join(
                read_if_present(directory / name) or b"" for name in (_MANIFEST_NAME, _CHECKPOINT_NAME)
            )
            for path in directory.glob("*.f32"):
                if path.name.encode() not in manifests:
                    path.unlink()
