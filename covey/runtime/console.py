"""Messages and progress bars. They go to standard error, and only rank 0 prints them."""

import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

lazy from rich.console import Console
lazy from rich.progress import Progress

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
PROGRESS_DELAY_SECONDS = 0.5  # Shorter work shows no bar, and so does not import rich.

is_silent = False
_is_progress_active = False


def sanitize_text(text: str) -> str:
    """Replace terminal control characters and bidirectional overrides by spaces. Tabs and line feeds stay."""
    return _CONTROL_CHARACTERS.sub(" ", text)


def log_message(message: str) -> None:
    """Print a diagnostic message, as opposed to a result."""
    if not is_silent:
        print(sanitize_text(message), file=sys.stderr, flush=True)


@contextmanager
def show_progress(description: str, total: float | None = None) -> Iterator[Callable[[float], None]]:
    """Yield a function that adds to the completed amount of `total`. Long work draws a bar on a terminal.

    Of nested calls, only the outermost draws.
    """
    global _is_progress_active
    is_terminal = sys.stderr.isatty() or os.environ.get("TTY_COMPATIBLE") == "1"
    if is_silent or _is_progress_active or not is_terminal:
        yield lambda amount: None
        return
    start_time = time.monotonic()
    completed = 0.0
    display: Any = None

    def advance_progress(amount: float) -> None:
        nonlocal completed, display
        completed += amount
        if display is None and time.monotonic() - start_time > PROGRESS_DELAY_SECONDS:
            display = stack.enter_context(Progress(console=Console(stderr=True), transient=True))
            display.add_task(description, total=total)
        if display is not None:
            display.update(display.task_ids[0], completed=completed)

    _is_progress_active = True
    try:
        with ExitStack() as stack:
            yield advance_progress
    finally:
        _is_progress_active = False
