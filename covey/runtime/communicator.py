"""The MPI ranks of one job. With a single rank, MPI is never initialised."""

import os
import resource
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from covey.errors import InputError
from covey.runtime.partitioning import compute_balanced_boundaries, schedule_longest_first

_RSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024


def _estimate_message_bytes(value: Any) -> int:
    if isinstance(value, np.ndarray):
        return value.nbytes
    if isinstance(value, bytes | str):
        return len(value)
    if isinstance(value, dict):
        return _estimate_message_bytes(list(value.items()))
    return sum(map(_estimate_message_bytes, value)) if isinstance(value, list | tuple) else 8


def _yield_until_complete(request: Any) -> None:
    """Wait for an MPI request. A blocking call would busy-wait, possibly on the core of the awaited rank."""
    while not request.Test():
        os.sched_yield()


class Communicator:
    """The ranks of the mpi4py communicator `mpi_comm`, or this process alone if that is None.

    Every method except `assign_*` and `get_local_range` is collective: all ranks must call it, in the
    same order and from their main threads, or the job deadlocks.
    """

    def __init__(self, mpi_comm: Any = None) -> None:
        self.rank: int = 0 if mpi_comm is None else mpi_comm.Get_rank()
        self.size: int = 1 if mpi_comm is None else mpi_comm.Get_size()
        self.is_oversubscribed = False  # Whether some host has more ranks than cores.
        self._wait_seconds = 0.0
        self._message_count = 0
        self._sent_bytes = 0
        self._excluded_cpu_seconds = time.process_time()  # Spent before the job, or in collective calls.
        if self.size > 1:
            from mpi4py import MPI
            from mpi4py.util import pkl5

            self._mpi_comm = pkl5.Intracomm(mpi_comm)  # Supports objects of over 2 GiB.
            self._in_place = MPI.IN_PLACE

    def assign_by_cost(self, costs: ArrayLike) -> list[int]:
        """Return the indices of this rank's items, costliest first."""
        return schedule_longest_first(costs, self.size)[self.rank]

    def assign_owner_ranks(self, costs: NDArray[Any]) -> NDArray[np.int16]:
        """Return the rank to which `assign_by_cost` gives each item."""
        owner_ranks = np.zeros(len(costs), np.int16)  # NumPy sorts 16-bit keys in linear time.
        if self.size > 1:
            for rank, indices in enumerate(schedule_longest_first(costs, self.size)):
                owner_ranks[indices] = rank
        return owner_ranks

    def get_local_range(self, costs: ArrayLike) -> tuple[int, int]:
        """Return the start and stop of this rank's consecutive items, balanced by `costs`."""
        boundaries = compute_balanced_boundaries(costs, self.size)
        return int(boundaries[self.rank]), int(boundaries[self.rank + 1])

    def _record_message(self, start_time: float, start_cpu_time: float, byte_count: int) -> None:
        self._wait_seconds += time.perf_counter() - start_time
        # Other threads may compute meanwhile, so only the time of the waiting thread is excluded.
        self._excluded_cpu_seconds += time.thread_time() - start_cpu_time
        self._message_count += 1
        self._sent_bytes += byte_count

    @contextmanager
    def _measure_message(self, value: Any) -> Iterator[None]:
        start_time, start_cpu_time = time.perf_counter(), time.thread_time()
        if self.is_oversubscribed:
            _yield_until_complete(self._mpi_comm.Ibarrier())
        yield
        self._record_message(start_time, start_cpu_time, _estimate_message_bytes(value))

    def allgather[T](self, value: T) -> list[T]:
        """Return every rank's `value`, in rank order."""
        if self.size == 1:
            return [value]
        with self._measure_message(value):
            return list(self._mpi_comm.allgather(value))

    def allgather_array(self, local_array: NDArray[Any]) -> NDArray[Any]:
        """Return the concatenation of every rank's `local_array`."""
        return local_array if self.size == 1 else np.concatenate(self.allgather(local_array))

    def alltoall[T](self, values: Sequence[T]) -> list[T]:
        """Send `values[r]` to rank r, and return the values that each rank sent to this one."""
        if self.size == 1:
            return list(values)
        with self._measure_message(values):
            return list(self._mpi_comm.alltoall(values))

    def gather_on_root[T](self, items: list[T]) -> list[T]:
        """Return every rank's `items` on rank 0, and its own on every other rank."""
        received = self.alltoall([items if rank == 0 < self.rank else [] for rank in range(self.size)])
        return [*items, *chain(*received)]

    def broadcast[T](self, value: T) -> T:
        """Return rank 0's `value`."""
        if self.size == 1:
            return value
        with self._measure_message(value):
            return self._mpi_comm.bcast(value)

    def _run_collective(self, name: str, send_buffer: Any, receive_buffer: Any, byte_count: int) -> None:
        """Call the MPI collective `name` on buffers. `byte_count` is what this rank sends."""
        start_time, start_cpu_time = time.perf_counter(), time.thread_time()
        if self.is_oversubscribed:
            _yield_until_complete(getattr(self._mpi_comm, f"I{name.lower()}")(send_buffer, receive_buffer))
        else:
            getattr(self._mpi_comm, name)(send_buffer, receive_buffer)
        self._record_message(start_time, start_cpu_time, byte_count)

    def allreduce_sum(self, array: NDArray[Any]) -> None:
        """Replace `array` by its sum over the ranks. Nothing is pickled, so inner loops use this."""
        if self.size > 1:
            self._run_collective("Allreduce", self._in_place, array, array.nbytes)

    def allgather_ranges(self, array: NDArray[Any], boundaries: NDArray[Any]) -> None:
        """Replace each range `boundaries[r]:boundaries[r + 1]` of the flat `array` by that of rank r."""
        if self.size > 1:
            offsets = boundaries.tolist()
            counts = [stop - start for start, stop in pairwise(offsets)]  # Faster than `np.diff`.
            buffer = [array, (counts, offsets[:-1])]
            self._run_collective("Allgatherv", self._in_place, buffer, counts[self.rank] * array.itemsize)

    def alltoall_ranges(
        self, source: NDArray[Any], send_counts: list[int], target: NDArray[Any], receive_counts: list[int]
    ) -> None:
        """Send consecutive ranges of `source` to the ranks in order, and receive theirs in `target`.

        There must be several ranks.
        """
        self._run_collective("Alltoallv", [source, send_counts], [target, receive_counts], source.nbytes)

    def run_on_root[R](self, function: Callable[[], R]) -> R:
        """Call `function` on rank 0 only, and return its result or raise its exception on every rank."""
        if self.size == 1:
            return function()
        outcome: Any = None
        if self.rank == 0:
            try:
                outcome = function(), None
            except Exception as error:
                outcome = None, error
        result, exception = self.broadcast(outcome)
        if exception is not None:
            raise exception
        return result

    def check_ranks_match(self, checksum: str, input_name: str) -> None:
        """Raise `InputError` on every rank unless all have the same `checksum` of the input."""
        checksums = self.allgather(checksum)
        for rank, other_checksum in enumerate(checksums):
            if other_checksum != checksums[0]:
                raise InputError(
                    f"{input_name}: ranks 0 and {rank} see different data. Put the same copy on every host."
                )

    def gather_statistics(self) -> list[dict[str, float]]:
        """Return each rank's CPU seconds, seconds of waiting, messages and bytes sent, and peak resident bytes."""
        return self.allgather(
            {
                "compute": time.process_time() - self._excluded_cpu_seconds,
                "waiting": self._wait_seconds,
                "messages": self._message_count,
                "bytes": self._sent_bytes,
                "peak_memory": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _RSS_UNIT_BYTES,
            }
        )
