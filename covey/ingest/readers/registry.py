"""Lookup in the registry of input formats, `covey.input_formats.READERS`."""

import os
import re
from collections.abc import Callable
from functools import cache
from pkgutil import resolve_name
from typing import Any

from covey.input_formats import READERS, Reader

_COMPRESSION_SUFFIXES = re.compile(r"(?i)(\.(gz|bz2|xz|zst|z))+$")


def strip_compression_suffixes(name: str) -> str:
    return _COMPRESSION_SUFFIXES.sub("", name)


def get_suffix(file_name: str) -> str:
    """Return the last suffix that names no compression, in lower case."""
    return os.path.splitext(strip_compression_suffixes(file_name))[1].lower()


def get_reader(format_name: str) -> Reader:
    return next(reader for reader in READERS if reader.name == format_name)


def find_reader_by_suffix(file_name: str) -> Reader | None:
    suffix = get_suffix(file_name)
    return next((reader for reader in READERS if suffix in reader.suffixes), None)


@cache
def load_function(reference: str) -> Callable[..., Any]:
    """Import and return the function that `reference`, such as "json:read_json", names in this package."""
    return resolve_name(f"covey.ingest.readers.{reference}")
