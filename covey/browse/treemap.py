"""Treemap layout by the algorithm of Bruls, Huizing and van Wijk (2000), "Squarified Treemaps"."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

MAX_TILES = 1000
# These must equal the treemap's aspect ratios in style.css.
_WIDE_ASPECT_RATIO = 3.4
_NARROW_ASPECT_RATIO = 1.1

type Rectangle = tuple[float, float, float, float]  # Left, top, width and height.


class Tile(NamedTuple):
    cluster: int | None  # None stands for all clusters after the largest MAX_TILES.
    size: int
    wide: Rectangle
    narrow: Rectangle


def _compute_worst_aspect_ratio(row: Sequence[float], side_length: float) -> float:
    thickness = sum(row) / side_length
    return max(row[0] / thickness**2, thickness**2 / row[-1])


def compute_treemap(sizes: Sequence[int], aspect_ratio: float) -> list[Rectangle]:
    """Return a rectangle for each of `sizes`, which must be positive and in descending order.

    Coordinates are percentages of a frame whose width is `aspect_ratio` times its height.
    """
    total_size = sum(sizes)
    areas = [size * aspect_ratio / total_size for size in sizes]
    rectangles: list[Rectangle] = []
    left = top = 0.0
    while len(rectangles) < len(areas):
        # Lay the next row along the shorter side of the remaining area.
        is_vertical = aspect_ratio - left >= 1 - top
        side_length = 1 - top if is_vertical else aspect_ratio - left
        row = [areas[len(rectangles)]]
        for area in areas[len(rectangles) + 1 :]:
            if _compute_worst_aspect_ratio([*row, area], side_length) > _compute_worst_aspect_ratio(
                row, side_length
            ):
                break
            row.append(area)
        thickness = sum(row) / side_length
        offset = 0.0
        for area in row:
            length = area / thickness
            if is_vertical:
                rectangles.append((left, top + offset, thickness, length))
            else:
                rectangles.append((left + offset, top, length, thickness))
            offset += length
        if is_vertical:
            left += thickness
        else:
            top += thickness
    return [
        (100 * x / aspect_ratio, 100 * y, 100 * width / aspect_ratio, 100 * height)
        for x, y, width, height in rectangles
    ]


def compute_tiles(clusters: NDArray[np.int64], sizes: NDArray[np.int64]) -> list[Tile]:
    """Return tiles that cover all `clusters`, which are in descending order of `sizes[clusters]`."""
    items: list[tuple[int | None, int]] = [
        (cluster, sizes.item(cluster)) for cluster in clusters[:MAX_TILES].tolist()
    ]
    if len(clusters) > MAX_TILES:
        items.append((None, int(sizes[clusters[MAX_TILES:]].sum())))
        items.sort(key=lambda item: -item[1])
    areas = [size for _, size in items]
    layouts = [compute_treemap(areas, ratio) for ratio in (_WIDE_ASPECT_RATIO, _NARROW_ASPECT_RATIO)]
    return [
        Tile(cluster, size, wide, narrow)
        for (cluster, size), wide, narrow in zip(items, *layouts, strict=True)
    ]
