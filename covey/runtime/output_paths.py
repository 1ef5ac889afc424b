"""Checks on output paths, made before any work so that a refused command writes nothing."""

from collections.abc import Iterable
from pathlib import Path

from covey.errors import InputError, format_option


def check_output_file(output: Path, *, overwrite: bool) -> None:
    """Raise `InputError` if `output` cannot be a regular file, or if it exists and `overwrite` is false."""
    if not output.parent.is_dir() or (output.exists() and not output.is_file()):
        raise InputError(f"{output}: cannot write a file there. Pass a file path in a directory that exists.")
    if output.exists() and not overwrite:
        raise InputError(f"{output}: exists already. {format_overwrite_hint()}")


def format_overwrite_hint() -> str:
    """Return the sentence that ends the message for an output file that must not be replaced."""
    return f"Pass another {format_option('output')}, or {format_option('force', True)}."


def check_output_directory(directory: Path, names: Iterable[str], *, marker: str, creator: str) -> None:
    """Raise `InputError` if `directory` has one of the entries `names` and was not written by `creator`.

    `marker` is the entry that `creator` writes first, so its presence identifies an earlier output.
    `creator` is a noun phrase for the message, such as "an experiment".
    """
    if (directory / marker).exists():
        return
    for name in names:
        if (directory / name).exists():
            raise InputError(
                f"{directory / name}: exists, and is not from {creator}. "
                f"Pass another directory as {format_option('output')}."
            )
