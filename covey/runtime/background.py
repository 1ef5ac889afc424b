"""Overlapping the naming of clusters, which holds the GIL, with work that releases it."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from covey.runtime.context import ExecutionContext


@contextmanager
def run_in_background[R](function: Callable[[], R], context: ExecutionContext) -> Iterator[Callable[[], R]]:
    """Start `function` on its own thread, and yield a function that waits for its result.

    Unlike a task of `context.pool`, it may use that pool. With one thread, it runs when its result is needed.
    """
    if context.pool.thread_count == 1:
        yield function
        return
    with ThreadPoolExecutor(1) as executor:
        yield executor.submit(function).result
