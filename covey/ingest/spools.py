"""The temporary files that hold each batch's token ids and compressed text between the two passes."""

import ctypes
import heapq
import os
import threading
import time
from collections.abc import Buffer, Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from covey.ingest.scheduling import END_KEY, BatchKey
from covey.ingest.shared_files import PAGE_ALIGNMENT, SharedFiles
from covey.runtime.communicator import Communicator

_FALLOCATE = getattr(ctypes.CDLL(None), "fallocate", None)
_PUNCH_HOLE_MODE = 3  # FALLOC_FL_KEEP_SIZE | FALLOC_FL_PUNCH_HOLE
_MAX_BUFFERED_BYTES = 32 << 20
_EXCHANGE_INTERVAL_SECONDS = 1.0  # At each exchange, the ranks wait for up to one batch.


def _punch_hole(descriptor: int, offset: int, size: int) -> None:
    """Free the whole pages in a range of a file, where the system can, to reduce peak disk usage."""
    start = -(-offset // PAGE_ALIGNMENT) * PAGE_ALIGNMENT
    stop = (offset + size) // PAGE_ALIGNMENT * PAGE_ALIGNMENT
    # ctypes releases the GIL during the call, whereas `mmap.madvise` holds it.
    if stop > start and _FALLOCATE:
        _FALLOCATE(descriptor, _PUNCH_HOLE_MODE, ctypes.c_int64(start), ctypes.c_int64(stop - start))


def _pop_range(file: IO[bytes], offset: int, size: int) -> NDArray[np.uint8]:
    """Return a range of `file`, and free its disk space."""
    data = np.empty(size, np.uint8)
    if os.preadv(file.fileno(), [data.data], offset) != size:
        raise OSError("the temporary spool file is truncated")
    _punch_hole(file.fileno(), offset, size)
    return data


class Spool:
    """Data by batch, in the initially empty `file`. Threads may write and read."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._ranges: dict[BatchKey, tuple[int, int]] = {}  # The offset and the size.
        self._lock = threading.Lock()

    def write(self, key: BatchKey, data: Buffer) -> None:
        with self._lock:
            self._ranges[key] = self._file.tell(), memoryview(data).nbytes
            self._file.write(data)
            self._file.flush()

    def advance_frontier(self, frontier: BatchKey) -> None:
        """Do nothing: unlike in an `OrderedSpool`, no data waits to be stored."""

    def finish_writing(self) -> None:
        """Do nothing, likewise."""

    def pop_array(self, key: BatchKey, dtype: Any) -> NDArray[Any]:
        """Return the data of `key`, and free its disk space."""
        return _pop_range(self._file, *self._ranges.pop(key)).view(dtype)


class OrderedSpool:
    """The data of all ranks in the empty file `path`, in input order. It can become an output file without a copy.

    A batch's offset depends on the sizes of all earlier ones. Until those are known, it waits in memory or else in
    `overflow`. Construction is collective, and `output` names the collection in errors.
    """

    def __init__(
        self, path: Path, output: Path, overflow: Spool, comm: Communicator, stack: ExitStack
    ) -> None:
        self._path = path
        self._overflow = overflow
        self._comm = comm
        self._stack = stack
        self._shared_file = SharedFiles([path], output, comm, stack)
        self._reader: IO[bytes] | None = None
        self._exchange_time = time.monotonic()
        self._lock = threading.Lock()
        self._buffers: dict[BatchKey, NDArray[np.uint8]] = {}
        self._buffered_bytes = 0
        self._unsent_sizes: list[tuple[BatchKey, int]] = []
        # These cover the batches of all ranks.
        self._pending: list[tuple[BatchKey, int, int]] = []  # A heap of (key, size, rank).
        self._ranges: dict[BatchKey, tuple[int, int]] = {}  # The offset and the size, in file order.
        self._file_size = 0

    def write(self, key: BatchKey, data: Buffer) -> None:
        """Accept the data of a batch. Threads may call this."""
        array = np.frombuffer(data, np.uint8)
        with self._lock:
            self._unsent_sizes.append((key, len(array)))
            if self._buffered_bytes + len(array) <= _MAX_BUFFERED_BYTES:
                self._buffers[key] = array
                self._buffered_bytes += len(array)
            else:
                self._overflow.write(key, data)

    def advance_frontier(self, frontier: BatchKey) -> None:
        """Record that this rank has written all its batches before `frontier`.

        Each rank may call this any number of times from its main thread, and must end with `finish_writing`.
        """
        is_due = self._comm.size == 1 or time.monotonic() > self._exchange_time + _EXCHANGE_INTERVAL_SECONDS
        # Only `finish_writing` sends `END_KEY`, so that all ranks agree on which exchange is the last.
        if is_due and frontier < END_KEY:
            self._store_ready_batches(frontier)

    def finish_writing(self) -> None:
        """Store the remaining batches of all ranks. Collective."""
        while self._store_ready_batches(END_KEY) < END_KEY:
            pass
        self._shared_file.close_files()

    def _store_ready_batches(self, frontier: BatchKey) -> BatchKey:
        """Store the batches before the lowest `frontier` of any rank, and return that. Collective."""
        with self._lock:
            sizes, self._unsent_sizes = self._unsent_sizes, []
        self._shared_file.flush_partial_pages()
        for rank, (rank_frontier, rank_sizes) in enumerate(self._comm.allgather((frontier, sizes))):
            frontier = min(frontier, rank_frontier)
            for key, size in rank_sizes:
                heapq.heappush(self._pending, (key, size, rank))
        self._exchange_time = time.monotonic()
        while self._pending and self._pending[0][0] < frontier:
            key, size, rank = heapq.heappop(self._pending)
            if rank == self._comm.rank:
                self._shared_file.write_chunk(0, self._file_size, self._pop_waiting_data(key))
            self._ranges[key] = self._file_size, size
            self._file_size += size
        return frontier

    def _pop_waiting_data(self, key: BatchKey) -> NDArray[np.uint8]:
        with self._lock:
            if key in self._buffers:
                self._buffered_bytes -= len(self._buffers[key])
                return self._buffers.pop(key)
        return self._overflow.pop_array(key, np.uint8)

    def detach_if_equal(self, keys: Iterable[BatchKey]) -> bool:
        """Return whether the finished file is the data of `keys`. Call this before `pop_array`, on every rank."""
        is_equal = [key for key, (_, size) in self._ranges.items() if size] == list(keys)
        if not is_equal:
            # On a network file system, only a file that is opened now shows what other hosts wrote.
            self._reader = self._stack.enter_context(self._path.open("r+b"))
        return is_equal

    def pop_array(self, key: BatchKey, dtype: Any) -> NDArray[Any]:
        """Return the data of `key` and free its disk space, or return no data if the file was detached."""
        return (
            _pop_range(self._reader, *self._ranges[key]).view(dtype) if self._reader else np.zeros(0, dtype)
        )


class Spools(NamedTuple):
    tokens: Spool
    text: Spool | OrderedSpool
