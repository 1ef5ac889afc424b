"""Each cluster's documents by centrality, and the most central ones that do not repeat."""

import numpy as np
from numpy.typing import NDArray

from covey.describe.headings import get_headings
from covey.index.collection import Collection
from covey.index.runs import Run

_MAX_CANDIDATES = 100  # Per cluster.
_MAX_TIED_CANDIDATES = 20  # Copies have equal cosines, so a long tie is skipped after this many documents.


def rank_documents(run: Run) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the clustered positions by cluster and then descending cosine, and each cluster's offset."""
    positions = np.flatnonzero(run.labels >= 0)
    order = np.lexsort((-run.cosines[positions], run.labels[positions]))
    return positions[order], np.append(0, np.cumsum(run.sizes))


def _select_distinct(positions: list[int], headings: dict[int, str], limit: int) -> list[tuple[int, str]]:
    documents: dict[str, tuple[int, str]] = {}
    for position in positions:
        documents.setdefault(headings[position].casefold(), (position, headings[position]))
    return list(documents.values())[:limit]


def _list_candidates(positions: NDArray[np.int64], cosines: NDArray[np.float32]) -> list[int]:
    distances = -cosines[positions]
    ranks_in_tie = np.arange(len(positions)) - np.searchsorted(distances, distances)
    return positions[ranks_in_tie < _MAX_TIED_CANDIDATES][:_MAX_CANDIDATES].tolist()


def select_distinct_headings(
    collection: Collection, rankings: list[NDArray[np.int64]], cosines: NDArray[np.float32], limit: int
) -> list[list[tuple[int, str]]]:
    """Return the (position, heading) of the first `limit` documents with distinct headings in each ranking.

    Each of `rankings` has positions by descending `cosines`.
    """

    def select_among(candidates: list[list[int]]) -> list[list[tuple[int, str]]]:
        headings = get_headings(collection, [position for positions in candidates for position in positions])
        return [_select_distinct(positions, headings, limit) for positions in candidates]

    selections = select_among([ranking[:limit].tolist() for ranking in rankings])
    incomplete_indices = [
        index for index, ranking in enumerate(rankings) if len(selections[index]) < limit < len(ranking)
    ]
    retried = select_among([_list_candidates(rankings[index], cosines) for index in incomplete_indices])
    for index, selection in zip(incomplete_indices, retried, strict=True):
        selections[index] = selection
    return selections
