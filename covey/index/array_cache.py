"""Arrays derived from a collection, built on first use and stored in its `cache` directory.

An entry is a JSON line with each array's dtype and shape, the aligned arrays, and a checksum.
"""

import glob
import json
import math
import mmap
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from covey.formats.checksums import extract_payload, write_checksummed
from covey.index.collection import Collection
from covey.runtime.console import log_message

type Arrays = Sequence[NDArray[Any]]

_FORMAT_VERSION = 4  # Increment this when the content of any entry changes.
_ALIGNMENT_BYTES = 64
_KEY_LENGTH = 16


def _serialize_arrays(arrays: Arrays) -> Iterator[Any]:
    header = json.dumps([(array.dtype.str, array.shape) for array in arrays]).encode() + b"\n"
    for chunk in (np.frombuffer(header, np.uint8), *arrays):
        yield chunk.ravel()
        yield bytes(-chunk.nbytes % _ALIGNMENT_BYTES)


def _read_entry(path: Path) -> Arrays | None:
    """Return the memory-mapped arrays of `path`, or None if it is absent or damaged."""
    try:
        with open(path, "rb") as file:
            content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except OSError, ValueError:
        return None
    if extract_payload(content, salt=path.name.encode()) is None:
        log_message(f"{path}: damaged. Rebuilding it.")
        return None
    header = content.readline()
    offset = len(header)
    arrays = []
    for dtype, shape in json.loads(header):
        offset += -offset % _ALIGNMENT_BYTES
        arrays.append(np.frombuffer(content, dtype, math.prod(shape), offset).reshape(shape))
        offset += arrays[-1].nbytes
    return arrays


def _compute_prefix_key(collection: Collection, document_count: int) -> str:
    """Return a key of the first `document_count` documents, which an append does not change."""
    content = json.dumps([_FORMAT_VERSION, collection.analysis, collection.get_segment_names(document_count)])
    return f"{document_count}+{xxhash.xxh3_64_hexdigest(content.encode())}"


def _is_updatable(path: Path, collection: Collection) -> bool:
    """Return whether `load_or_update_arrays` wrote `path` for a prefix of `collection`."""
    match = re.search(r"~((\d+)\+\w+)$", path.name)
    return match is not None and match[1] == _compute_prefix_key(collection, int(match[2]))


def _list_entries(collection: Collection, name: str | None = None) -> list[Path]:
    """Return the paths of the entries `name`, by default all, of any version of `collection`."""
    pattern = "[0-9a-f]" * _KEY_LENGTH + f"-{'*' if name is None else glob.escape(name)}~*"
    return sorted((collection.path / "cache").glob(pattern))


def _remove_stale_entries(collection: Collection, current_path: Path, name: str) -> None:
    """Remove the other entries `name`, and those of earlier versions that cannot be updated."""
    collection_key = current_path.name[:_KEY_LENGTH]
    outdated_paths = [
        path
        for path in _list_entries(collection)
        if not path.name.startswith(collection_key) and not _is_updatable(path, collection)
    ]
    for path in {*outdated_paths, *_list_entries(collection, name)} - {current_path}:
        path.unlink(missing_ok=True)


def load_or_build_arrays(
    collection: Collection, name: str, build: Callable[[], Arrays], variant: str = ""
) -> Arrays:
    """Return the read-only arrays of the entry `name`, calling `build` on a cache miss.

    `variant` identifies any input other than `collection`. Only one variant of a name is stored.
    If the directory is not writable, each process builds its own arrays.
    """
    collection_key = xxhash.xxh3_64_hexdigest(f"{_FORMAT_VERSION} {collection.checksum}".encode())
    path = collection.path / "cache" / f"{collection_key}-{name}~{variant}"
    if (arrays := _read_entry(path)) is not None:
        return arrays
    arrays = build()
    try:
        path.parent.mkdir(exist_ok=True)
        write_checksummed(path, _serialize_arrays(arrays), salt=path.name.encode())
        _remove_stale_entries(collection, path, name)
    except OSError as error:
        log_message(
            f"{path.parent}: cannot cache the {name} ({error.strerror}), so each command rebuilds them."
        )
    for array in arrays:
        # Match the memory-mapped arrays: numba would compile each kernel again for writable ones.
        array.flags.writeable = False
    return arrays


def load_or_update_arrays(
    collection: Collection, name: str, build: Callable[[Arrays | None], Arrays]
) -> Arrays:
    """Like `load_or_build_arrays`, but pass `build` the entry from before an append, or None if there is none."""

    def build_from_previous() -> Arrays:
        paths = [path for path in _list_entries(collection, name) if _is_updatable(path, collection)]
        return build(_read_entry(paths[0]) if paths else None)

    variant = _compute_prefix_key(collection, len(collection))
    return load_or_build_arrays(collection, name, build_from_previous, variant)
