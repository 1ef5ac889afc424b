"""The merges of an unfinished HAC run, saved so that the same command can resume it."""

import time

import numpy as np
import xxhash

from covey.cluster.job import Job
from covey.formats.checksums import extract_payload, write_checksummed
from covey.kernels.indexing import Array
from covey.runtime.console import log_message
from covey.version import __version__

_SAVE_INTERVAL_SECONDS = 2.0  # The minimum time between saves, in seconds.
_NODE_DTYPE = "<i8"


class Checkpoint:
    """A checksummed file of merged node pairs, named by a hash of every input of the tree.

    Unless `active` is true, no file is read or written.
    """

    def __init__(self, job: Job, linkage: str, active: bool) -> None:
        # The version is part of the key because it defines the weighting formulas and the node numbering.
        key = f"{__version__} {job.collection.checksum} {job.weighting} {job.weighted_over} {linkage} "
        digest = xxhash.xxh3_64_hexdigest(key.encode() + job.positions.tobytes())
        self._path = job.collection.runs_directory / f"hac-{digest}.checkpoint"
        self._comm = job.context.comm
        self._is_active = active
        self._last_save_time = time.monotonic()

    def load(self) -> Array:
        """Return the saved pairs on every rank. A missing or damaged file gives no pairs."""
        content = self._comm.run_on_root(
            lambda: self._path.read_bytes() if self._is_active and self._path.exists() else b""
        )
        pairs = np.frombuffer(extract_payload(content) or b"", _NODE_DTYPE).reshape(-1, 2)
        if len(pairs):
            log_message(f"Resuming after {len(pairs):,} merges.")
        return pairs

    def save(self, pairs: Array) -> None:
        """Write `pairs` from rank 0, unless the last save was within `_SAVE_INTERVAL_SECONDS` seconds."""
        if (
            self._is_active
            and self._comm.rank == 0
            and time.monotonic() - self._last_save_time >= _SAVE_INTERVAL_SECONDS
        ):
            write_checksummed(self._path, [pairs.astype(_NODE_DTYPE).tobytes()])
            self._last_save_time = time.monotonic()

    def clear(self) -> None:
        """Delete the file."""
        if self._is_active and self._comm.rank == 0:
            self._path.unlink(missing_ok=True)
