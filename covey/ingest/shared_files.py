"""Files of which every rank writes some ranges."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from covey.errors import InputError, format_option
from covey.runtime.communicator import Communicator

PAGE_ALIGNMENT = 1 << 16  # A multiple of every common page size.


def _start_writeback(descriptor: int, offset: int, size: int) -> None:
    """Start writing a range of a file to disk, where the system can, so that a later fsync has little to do."""
    if hasattr(os, "posix_fadvise") and size >= PAGE_ALIGNMENT:
        os.posix_fadvise(descriptor, offset, size, os.POSIX_FADV_DONTNEED)


class SharedFiles:
    """The existing files `paths`, in which all ranks write disjoint ranges. Construction is collective.

    A client of a network file system may write back a whole page, including bytes that another host wrote.
    Rank 0 therefore writes every page that a chunk fills only in part.
    """

    def __init__(self, paths: Sequence[Path], output: Path, comm: Communicator, stack: ExitStack) -> None:
        self._comm = comm
        self._partial_pages: list[tuple[int, int, bytes]] = []  # (file index, offset, data)
        try:
            self._files = [stack.enter_context(path.open("r+b")) for path in paths]
        except FileNotFoundError:
            self._files = []
        if not all(is_open := comm.allgather(bool(self._files))):
            raise InputError(
                f"{output}: rank {is_open.index(False)} does not see the files that rank 0 created there. "
                f"Pass {format_option('output')} with a directory on a file system that all hosts share."
            )

    def write_chunk(self, file_index: int, offset: int, data: NDArray[np.uint8]) -> None:
        """Write `data` at `offset`. Its partial pages may wait for `flush_partial_pages`."""
        if self._comm.rank:
            start = min(-offset % PAGE_ALIGNMENT, len(data))
            stop = len(data) - (len(data) - start) % PAGE_ALIGNMENT
            self._partial_pages += [
                (file_index, offset, data[:start].tobytes()),
                (file_index, offset + stop, data[stop:].tobytes()),
            ]
            offset, data = offset + start, data[start:stop]
        if len(data):
            file = self._files[file_index]
            file.seek(offset)
            file.write(data.data)
            _start_writeback(file.fileno(), offset, len(data))

    def flush_partial_pages(self) -> None:
        """Write the partial pages of all ranks on rank 0. Collective."""
        pages, self._partial_pages = self._comm.gather_on_root(self._partial_pages), []
        for file_index, offset, data in [] if self._comm.rank else pages:
            self.write_chunk(file_index, offset, np.frombuffer(data, np.uint8))

    def close_files(self) -> None:
        """Make this rank's writes durable, except on rank 0, whose `SegmentWriter` does that. Collective."""
        self.flush_partial_pages()
        for file in self._files:
            file.flush()
            if self._comm.rank:
                os.fsync(file.fileno())
            file.close()
