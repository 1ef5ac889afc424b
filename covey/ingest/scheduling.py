"""Partitioning of the sources into batches, and their distribution over ranks and threads.

Batch boundaries depend only on the input, and each batch starts a new block and a new text frame.
A collection is therefore byte-identical for any number of threads and ranks.
"""

import os
import re
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from covey.formats.streams import open_stream
from covey.ingest.batch import BATCH_BYTES, ParseTask, ReaderOptions
from covey.ingest.classification import SourceLayout, classify_source
from covey.ingest.dispatch import read_source_file
from covey.ingest.readers.python_objects import read_documents
from covey.ingest.sources import SourceFile, list_files
from covey.runtime.console import log_message, show_progress
from covey.runtime.context import ExecutionContext

type BatchKey = tuple[int, int]  # (file group index, batch index), which sorts in input order.
END_KEY: BatchKey = sys.maxsize, 0  # Follows every batch.

_PATH_LIKE = re.compile(r"(?=.{1,255}$)(.*/.*|.*\.\w{1,8})")
_MAX_WARNING_COUNT = 3
_FILE_OPEN_COST = 4000  # In equivalent bytes of text.


class _FileGroup(NamedTuple):
    """Consecutive files that one thread reads at a time.

    `layout` comes from `classify_source`, or None for a pipe. `prefix` is prepended to relative paths
    to form ids. `cost` estimates the work, in bytes.
    """

    entries: list[SourceFile]
    layout: SourceLayout | None
    prefix: str
    cost: int

    def iter_parse_tasks(self, options: ReaderOptions) -> Iterator[ParseTask]:
        for entry in self.entries:
            yield from read_source_file(entry, self.layout, self.prefix, options)


def parse_source_paths(sources: Any) -> list[Path] | None:
    """Return the paths if `sources` is one, or a list of them; None if it is documents.

    Strings in a list are texts if one has a space, none names a file, and not all look as if they might.
    """
    if isinstance(sources, str | PathLike):
        return [Path(sources)]
    if not isinstance(sources, list | tuple) or not sources:
        return None
    if not all(isinstance(source, str | PathLike) for source in sources):
        return None
    if all(isinstance(source, str) for source in sources):
        is_text = any(len(source.split()) != 1 for source in sources) and not all(
            map(_PATH_LIKE.fullmatch, sources)
        )
        if is_text and not any(map(os.path.lexists, sources)):
            return None
    return [Path(source) for source in sources]


def _order_for_sampling(entries: list[SourceFile]) -> list[SourceFile]:
    """Return `entries` in golden-ratio order, in which every prefix is spread evenly over the list."""
    return [
        entries[index] for index in sorted(range(len(entries)), key=lambda index: index * 0.6180339887 % 1)
    ]


def _group_files(paths: list[Path], options: ReaderOptions) -> list[_FileGroup]:
    """List the files under `paths`, and merge consecutive small files into groups."""
    groups: list[_FileGroup] = []
    visited_files: dict[tuple[int, int], Path] = {}
    warnings: list[str] = []
    directory_count = sum(path.is_dir() for path in paths)
    for source in paths:
        entries = list(list_files(source, options, visited_files))
        layout = None
        if str(source) != "-" and (source.is_file() or source.is_dir()):
            sample = _order_for_sampling([entry for entry in entries if not entry.skip_reason])
            layout, source_warnings = classify_source(
                ((open_stream(entry.path), entry.relative_path) for entry in sample), options
            )
            warnings += source_warnings
        prefix = f"{source.resolve().name}/" if directory_count > 1 and source.is_dir() else ""
        for entry in entries:
            last_group = groups[-1] if groups else None
            if (
                last_group
                and layout
                and (last_group.layout, last_group.prefix) == (layout, prefix)
                and last_group.cost < BATCH_BYTES // 2
            ):
                last_group.entries.append(entry)
                groups[-1] = last_group._replace(cost=last_group.cost + entry.size + _FILE_OPEN_COST)
            else:
                groups.append(_FileGroup([entry], layout, prefix, entry.size + _FILE_OPEN_COST))
    for warning in warnings[:_MAX_WARNING_COUNT]:
        log_message(warning)
    if len(warnings) > _MAX_WARNING_COUNT:
        log_message(f"{len(warnings) - _MAX_WARNING_COUNT:,} more such files are each read as one document.")
    return groups


def _iter_batches(parse_tasks: Iterable[ParseTask]) -> Iterator[list[ParseTask]]:
    batch: list[ParseTask] = []
    size = 0
    for parse_task in parse_tasks:
        batch.append(parse_task)
        size += parse_task.size
        if size >= BATCH_BYTES * 3 // 4:
            yield batch
            batch = []
            size = 0
    if batch:
        yield batch


class _BatchQueue:
    """This rank's batches. A thread reads the next batch of the first group that no other thread is reading.

    Threads therefore decompress separate files while several remain, and share the batches of the last.
    """

    def __init__(self, groups: list[_FileGroup], options: ReaderOptions, context: ExecutionContext) -> None:
        self._idle_groups: deque[tuple[int, int, Iterator[tuple[int, list[ParseTask]]]]] = deque()
        mean_rank_cost = sum(group.cost for group in groups) / context.comm.size
        shared_indices = {
            group_index
            for group_index, group in enumerate(groups)
            if group.layout and group.cost > 1.2 * mean_rank_cost
        }
        local_indices = set(
            context.comm.assign_by_cost(
                [
                    0 if group_index in shared_indices else group.cost
                    for group_index, group in enumerate(groups)
                ]
            )
        )
        for group_index, group in enumerate(groups):
            batches = enumerate(_iter_batches(group.iter_parse_tasks(options)))
            if group_index in shared_indices:
                # Too large for one rank: all ranks read it, and process its batches round-robin.
                self._idle_groups.append(
                    (group_index, group.cost, islice(batches, context.comm.rank, None, context.comm.size))
                )
            elif group_index in local_indices if group.layout else context.comm.rank == 0:
                self._idle_groups.append((group_index, group.cost, batches))
        self.remaining_cost = sum(cost for _, cost, _ in self._idle_groups)
        # By unfinished group, in order, a lower bound on the index of its next batch.
        self._next_batches = {group_index: 0 for group_index, _, _ in self._idle_groups}
        self._unfinished_keys: set[BatchKey] = set()  # Of the batches that were popped.
        self._active_reader_count = 0
        self._condition = threading.Condition()

    def pop_batch(self) -> tuple[BatchKey, list[ParseTask]] | None:
        """Return the next batch and its key, or None if the selected group is exhausted."""
        with self._condition:
            self._condition.wait_for(lambda: self._idle_groups or not self._active_reader_count)
            if not self._idle_groups:
                return None
            group_index, cost, batches = self._idle_groups.popleft()
            self._active_reader_count += 1
        indexed_batch = None
        try:
            indexed_batch = next(batches, None)
        finally:
            with self._condition:
                if indexed_batch:
                    self._idle_groups.appendleft((group_index, cost, batches))
                    self._unfinished_keys.add((group_index, indexed_batch[0]))
                    self._next_batches[group_index] = indexed_batch[0] + 1
                else:
                    del self._next_batches[group_index]
                    self.remaining_cost -= cost
                self._active_reader_count -= 1
                self._condition.notify_all()
        return indexed_batch and ((group_index, indexed_batch[0]), indexed_batch[1])

    def finish_batch(self, key: BatchKey) -> BatchKey:
        """Mark a popped batch as processed, and return a lower bound on the keys of those that are not."""
        with self._condition:
            self._unfinished_keys.remove(key)
            return min([next(iter(self._next_batches.items()), END_KEY), *self._unfinished_keys])


def iter_batch_results[R](
    sources: Any,
    options: ReaderOptions,
    context: ExecutionContext,
    function: Callable[[BatchKey, list[ParseTask]], R],
) -> Generator[tuple[R, BatchKey]]:
    """Yield `function(key, parse_tasks)` for each of this rank's batches, in any order.

    Each result comes with the frontier: `function` has returned for all of this rank's batches with lower keys.
    """
    pool = context.pool
    if (paths := parse_source_paths(sources)) is None:
        # Iterate on the calling thread, since a database cursor may be bound to it.
        batches = enumerate(_iter_batches(read_documents(sources, options) if context.comm.rank == 0 else ()))
        yield from pool.map_lazily(
            lambda batch: (function((0, batch[0]), batch[1]), (0, batch[0] + 1)), batches
        )
        return
    groups = context.comm.run_on_root(lambda: _group_files(paths, options))
    queue = _BatchQueue(groups, options, context)
    steps = iter(lambda: queue.remaining_cost, 0)

    def process_batch(batch: tuple[BatchKey, list[ParseTask]] | None) -> tuple[R, BatchKey] | None:
        return batch and (function(*batch), queue.finish_batch(batch[0]))

    if not all(group.layout for group in groups):
        # Reading a pipe can block, and only the main thread receives KeyboardInterrupt.
        yield from filter(None, pool.map_lazily(process_batch, (queue.pop_batch() for _ in steps)))
        return
    remaining_cost = queue.remaining_cost
    # Progress advances once per group, so with few groups the bar is indeterminate.
    with show_progress("Reading", remaining_cost if len(groups) > 3 * context.comm.size else None) as advance:
        for result in pool.map_lazily(
            lambda _: process_batch(queue.pop_batch()), steps, 8 * pool.thread_count
        ):
            if result:
                yield result
            previous_cost, remaining_cost = remaining_cost, queue.remaining_cost
            advance(previous_cost - remaining_cost)
