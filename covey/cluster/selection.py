"""The documents and terms that a new run uses: `within`, `where` and `ignore_terms`."""

import re
from collections.abc import Iterable
lazy from pkgutil import resolve_name

import numpy as np
from numpy.typing import ArrayLike

from covey.errors import InputError, format_option
from covey.index.collection import Collection
from covey.index.runs import Run, resolve_run
from covey.kernels.indexing import Array
from covey.runtime.console import log_message
lazy from covey.index.filters import select_documents


def resolve_within(
    collection: Collection, within: str | ArrayLike | None, level: int | None
) -> tuple[Array, Run | None]:
    """Return the ascending positions that `within` names, and its run if it is "RUN:3,7" at `level`.

    Otherwise `within` holds positions, or is None for all documents.
    """
    if isinstance(within, str):
        if not (match := re.fullmatch(r"([^:]+):\s*(\d{1,9}(?:\s*,\s*\d{1,9})*)\s*", within)):
            raise InputError(
                f"{format_option('within')} cannot be {within!r}. "
                "Pass a run and some of its clusters, as in b128:3,7."
            )
        run = resolve_run(collection, match[1]).at_level(level)
        return np.flatnonzero(np.isin(run.labels, run.validate_clusters(map(int, match[2].split(","))))), run
    if level is not None:
        raise InputError(
            f"{format_option('level')} selects the level of the run in {format_option('within')}. "
            "Pass both, or neither."
        )
    if within is None:
        return np.arange(len(collection)), None
    positions = np.unique(within)
    if not (
        len(positions)
        and positions.dtype.kind in "iu"
        and 0 <= positions[0] <= positions[-1] < len(collection)
    ):
        raise InputError(f"within must hold document positions, from 0 to {len(collection) - 1}.")
    return positions.astype(np.int64), None


def filter_positions(collection: Collection, positions: Array, where: list[str] | None) -> Array:
    """Return those of the ascending `positions` whose metadata satisfies every condition in `where`."""
    if not where:
        return positions
    return np.intersect1d(positions, select_documents(collection, where), assume_unique=True)


def split_words(words: str | Iterable[str]) -> list[str]:
    """Return `words` as a list. A string is split at its commas."""
    items = words.split(",") if isinstance(words, str) else words
    return [word for item in items if (word := str(item).strip())]


def find_terms(collection: Collection, words: list[str]) -> set[int]:
    """Return the indices of the terms that `words` become under the collection's analysis."""
    if not words:
        return set()
    # The packages cluster and ingest do not import each other.
    counts = resolve_name("covey.ingest.queries:count_texts")(collection, words)
    terms = set(counts.indices.tolist())
    for row in np.flatnonzero(np.diff(counts.indptr) == 0):
        # A term that came from a matrix file was never analysed.
        if words[row] in collection.terms:
            terms.add(collection.terms.index(words[row]))
        else:
            log_message(f"{words[row]!r} is not an indexed term, so ignoring it has no effect.")
    return terms
