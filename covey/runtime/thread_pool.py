"""The threads of one process. No call here communicates with another rank."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import Any

from numpy.typing import NDArray

from covey.errors import InputError, format_option
from covey.runtime.partitioning import split_by_cost
from covey.runtime.resource_limits import count_usable_cores, get_cpu_limits


@cache
def _get_executor(thread_count: int, process_id: int) -> ThreadPoolExecutor:
    """Return a shared executor. Threads do not survive a fork, so `process_id` is part of the key."""
    return ThreadPoolExecutor(thread_count, thread_name_prefix="covey")


class ThreadPool:
    """Runs functions on `thread_count` threads, by default one for each usable core.

    A submitted function must not use a pool itself: it would wait for the threads that run it.
    """

    def __init__(self, thread_count: int | None = None) -> None:
        if thread_count is not None and thread_count < 1:
            raise InputError(f"{format_option('threads')} cannot be {thread_count}. Pass 1 or more.")
        self.thread_count: int = thread_count or count_usable_cores([get_cpu_limits()])

    def submit_task[R](self, function: Callable[..., R], *arguments: Any) -> Future[R]:
        """Schedule `function(*arguments)`, and return its future."""
        return _get_executor(self.thread_count, os.getpid()).submit(function, *arguments)

    def map[T, R](self, function: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """Return `function(item)` for each item, in order."""
        items = list(items)
        if self.thread_count == 1 or len(items) < 2:
            return [function(item) for item in items]
        return list(self.map_lazily(function, items, buffer_size=len(items)))

    def map_slices[R](
        self, function: Callable[[slice], R], costs: NDArray[Any], min_cost: float = 50_000
    ) -> list[R]:
        """Return `function(chunk)` for consecutive slices that cover `costs` and cost `min_cost` or more."""
        chunk_count = 1 if self.thread_count == 1 else int(costs.sum() // min_cost)
        if chunk_count <= 1:
            return [function(slice(0, len(costs)))] if len(costs) else []
        chunk_count = min(chunk_count, 4 * self.thread_count)
        return self.map(function, split_by_cost(costs, chunk_count))

    def map_lazily[T, R](
        self, function: Callable[[T], R], items: Iterable[T], buffer_size: int | None = None
    ) -> Iterator[R]:
        """Yield `function(item)` in order, while the threads process up to `buffer_size` later items."""
        executor = _get_executor(self.thread_count, os.getpid())
        yield from executor.map(function, items, buffersize=buffer_size or 2 * self.thread_count)
