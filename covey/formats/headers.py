"""Matching of header cells and field names against known aliases, regardless of case and separators."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any


def normalize_field_name(name: Any) -> str:
    """Return `name` case-folded, without whitespace, underscores or hyphens: "Doc ID" becomes "docid"."""
    return "".join(str(name).replace("_", "").replace("-", "").split()).casefold()


def normalize_header_cell(cell: str) -> str:
    """Like `normalize_field_name`, but remove all punctuation: "#Doc. no." becomes "docno"."""
    return normalize_field_name(re.sub(r"\W", "", cell))


def select_fields[T](names: Iterable[T], aliases: Iterable[str]) -> list[T]:
    """Return the `names` that equal one of `aliases` after normalization, in their original order."""
    normalized_aliases = set(map(normalize_field_name, aliases))
    return [name for name in names if normalize_field_name(name) in normalized_aliases]


def find_column(
    header: Sequence[Any], aliases: Iterable[str], normalize: Callable[[Any], str] = normalize_field_name
) -> int | None:
    """Return the index of the `header` cell that matches the earliest of `aliases`, or None.

    `normalize` is applied to both cells and aliases. If several cells match, the first is chosen.
    """
    names = list(map(normalize, header))
    return next((names.index(alias) for alias in map(normalize, aliases) if alias in names), None)
