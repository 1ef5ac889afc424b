"""The data from which `map.js` draws the documents of a run."""

from collections import Counter
from typing import Any

import numpy as np

from covey.describe.document_map import MAX_CENTROID_COUNT, MAX_SAMPLE_SIZE, compute_document_map
from covey.describe.headings import get_headings
from covey.describe.names import get_cluster_names, get_parents
from covey.index.collection import Collection
from covey.index.runs import Run
from covey.runtime.background import run_in_background
from covey.runtime.context import ExecutionContext

_FIRST_HUE = 255
_GOLDEN_ANGLE = 137.508  # Any number of consecutive multiples are spread evenly around the hue circle.
_COORDINATE_RANGE = 9999
_MAX_TITLE_BYTES = 140


def truncate_text(text: str, max_bytes: int) -> str:
    """Return `text`, or its first `max_bytes` bytes of UTF-8 and an ellipsis."""
    encoded = text.encode()
    return text if len(encoded) <= max_bytes else encoded[:max_bytes].decode(errors="ignore").rstrip() + "…"


def compute_hues(run: Run) -> list[list[int]]:
    """Return each cluster's hue in degrees, by level. Siblings differ, and the largest has its parent's hue."""
    level_hues = [[_FIRST_HUE]]
    for level in range(run.level_count):
        level_run = run.at_level(level)
        parents = get_parents(level_run)
        sibling_counts: Counter[int] = Counter()
        hues = [0] * len(parents)
        for cluster in np.argsort(-level_run.sizes, kind="stable").tolist():
            parent = parents[cluster]
            hues[cluster] = round(level_hues[-1][parent] + _GOLDEN_ANGLE * sibling_counts[parent]) % 360
            sibling_counts[parent] += 1
        level_hues.append(hues)
    return level_hues[1:]


def build_map_data(
    collection: Collection,
    run: Run,
    context: ExecutionContext | None = None,
    *,
    max_points: int = MAX_SAMPLE_SIZE,
    max_centroids: int = MAX_CENTROID_COUNT,
) -> dict[str, Any]:
    """Return the map of `run` as JSON-serializable values.

    Parameters
    ----------
    collection : Collection
        The collection that was clustered.
    run : Run
        The clustering. It need not be stored.
    context : ExecutionContext, default=None
        If None, all cores are used.
    max_points : int, default=25_000
        A larger run is sampled.
    max_centroids : int, default=2_000
        The most centroids that t-SNE lays out, which dominates the time.

    Returns
    -------
    dict
        "x", "y", "positions", "docnos", "titles" and "clusters", at the finest level, have a value per point.
        "levels" has the "names", "parents" and "hues" of each level's clusters. "document_count" is the
        number of clustered documents.
    """
    context = context or ExecutionContext()

    def name_levels() -> list[list[str]]:
        return [
            get_cluster_names(collection, run.at_level(level), context) for level in range(run.level_count)
        ]

    with run_in_background(name_levels, context) as get_level_names:
        positions, coordinates = compute_document_map(
            collection,
            run,
            context,
            sample_only=True,
            max_sample_size=max_points,
            max_centroid_count=max_centroids,
        )
        level_names = get_level_names()
    coordinates = coordinates - coordinates.min(axis=0)
    x, y = np.rint(coordinates * _COORDINATE_RANGE / (coordinates.max() or 1)).astype(int).T.tolist()
    headings = get_headings(collection, positions.tolist())
    levels = [
        {
            "names": level_names[level],
            "parents": get_parents(run.at_level(level)),
            "hues": hues,
        }
        for level, hues in enumerate(compute_hues(run))
    ]
    return {
        "x": x,
        "y": y,
        "positions": positions.tolist(),
        "docnos": [collection.docnos[position] for position in headings],
        "titles": [truncate_text(heading, _MAX_TITLE_BYTES) for heading in headings.values()],
        "clusters": run.level_labels[-1, positions].tolist(),
        "levels": levels,
        "document_count": int(run.sizes.sum()),
    }
