"""Errors that the user can fix. Each message is one line with the file, the location and the fix."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

_use_flags = False


class CoveyError(Exception):
    """The base class of covey's errors. The command line prints these without a traceback."""


class InputError(CoveyError, ValueError):
    """A file, option or argument is invalid."""


class DamagedError(CoveyError):
    """A stored file fails its checksum, or has the wrong size."""


@contextmanager
def use_command_line_flags() -> Iterator[None]:
    """Make `format_option` return command-line flags, in every thread, until the context exits."""
    global _use_flags
    previous_value, _use_flags = _use_flags, True
    try:
        yield
    finally:
        _use_flags = previous_value


def format_option(name: str, value: object = None) -> str:
    """Return the parameter `name`, with `value` unless that is None, as the caller would write it.

    For a Python caller that is `min_size`, `min_size=3` or `force=True`. On the command line it is
    `--min-size`, `--min-size 3` or `--force`.
    """
    if not _use_flags:
        return name if value is None else f"{name}={value!r}"
    flag = {"k": "-k", "output": "-o"}.get(name, f"--{name.replace('_', '-')}")
    return flag if value is None or value is True else f"{flag} {value}"


def describe_error(error: BaseException) -> str | None:
    """Return the one-line message for `error`, or None if it is a bug that needs a traceback."""
    if isinstance(error, CoveyError):
        return str(error)
    if isinstance(error, KeyboardInterrupt):
        return "Interrupted."
    if isinstance(error, MemoryError):
        return "Ran out of memory. Pass a lower --memory, or cluster fewer documents with --within."
    if isinstance(error, OSError):
        location = f"{error.filename}: " if error.filename else ""
        is_disk_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        hint = "Free some disk space" if is_disk_full else "Check the path and its permissions"
        return f"{location}{error.strerror or error}. {hint}."
    return None
