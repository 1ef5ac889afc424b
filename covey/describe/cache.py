"""Values derived from a run, built on first use and stored as JSON in the collection's `cache` directory."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from xxhash import xxh3_64, xxh3_64_hexdigest

from covey.formats.checksums import extract_payload, write_checksummed
from covey.index.collection import Collection
from covey.index.runs import Run
from covey.runtime.atomic_files import remove_stale_files

_FORMAT_VERSION = 3  # Increment this when the content of any entry changes.


class CacheEntry:
    """The entry `kind` of `run`. `variant` is a JSON value that identifies any other input.

    The inputs salt the entry's checksum, so an outdated entry is rebuilt like a damaged one.
    """

    def __init__(self, collection: Collection, run: Run, kind: str, variant: object = None) -> None:
        inputs = [_FORMAT_VERSION, collection.checksum, run.vector_spec, variant]
        hasher = xxh3_64(json.dumps(inputs, default=str).encode())
        hasher.update(np.ascontiguousarray(run.labels))
        hasher.update(np.ascontiguousarray(run.cosines))
        self._salt = hasher.digest()
        file_name = f"{kind}-{xxh3_64_hexdigest(run.name.encode())}-{run.level}.json"
        self._path = collection.path / "cache" / file_name
        self._collection, self._run_name = collection, run.name

    def load_value(self) -> Any:
        """Return the stored JSON value, or None on a cache miss."""
        with suppress(OSError):
            if (payload := extract_payload(self._path.read_bytes(), self._salt)) is not None:
                remove_stale_files(self._path)  # A writer may have been killed after it published the entry.
                return json.loads(bytes(payload))
        return None

    def store_value(self, value: Any) -> None:
        """Store `value` as JSON, unless the run is not stored or the directory is read-only."""
        if self._run_name in self._collection.runs:
            with suppress(OSError):
                self._path.parent.mkdir(exist_ok=True)
                write_checksummed(self._path, [json.dumps(value).encode()], self._salt)


def load_or_build_value(
    collection: Collection, run: Run, kind: str, build: Callable[[], Any], variant: object = None
) -> Any:
    """Return the value of a `CacheEntry`, calling `build` on a cache miss."""
    entry = CacheEntry(collection, run, kind, variant)
    if (value := entry.load_value()) is None:
        value = build()
        entry.store_value(value)
    return value
