"""A dendrogram of the top levels of a run's tree, labelled with each branch's cluster, top terms and size."""

import re
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from numpy.typing import NDArray

from covey.cluster.hac.trees import compute_subtree_sizes
from covey.describe.descriptions import describe_clusters
from covey.describe.names import get_cluster_names
from covey.errors import InputError, format_option
from covey.export.request import ExportRequest
from covey.export.trees import get_tree
from covey.index.runs import OUTSIDE
from covey.runtime.atomic_files import write_atomically
from covey.runtime.console import sanitize_text

DEFAULT_BRANCHES = 30
MAX_BRANCHES = 500
_LABEL_TERM_COUNT = 6
_MAX_TERM_LENGTH = 30
_MAX_NAME_LENGTH = 60

_IMAGE_CREATOR = "covey dendrogram"  # Stored in the image's metadata, to recognise an earlier export.
_HEADER_BYTES = 4096
_HEADER_PATTERNS = {
    ".svg": rb"<\?xml [^>]*>\s*<!DOCTYPE svg [^>]*>\s*<svg .*<dc:title>%b</dc:title>",
    ".png": rb"\x89PNG.*tEXtSoftware\0%b",
}

type Merge = tuple[int, int, float]  # Left child, right child and height.


class TruncatedTree(NamedTuple):
    """The top levels of a tree. Branches are numbered from 0, and each merge creates the next node."""

    branch_of_leaf: NDArray[np.int64]  # -1 for a leaf in a subtree of fewer than `min_size` documents.
    merges: list[Merge]
    min_size: int


def truncate_tree(
    linkage: NDArray[np.float64], leaf_sizes: NDArray[np.int64], max_branches: int, min_size: int | None
) -> TruncatedTree:
    """Keep the `max_branches` - 1 highest merges whose children both have at least `min_size` documents.

    The highest merges of a text collection only attach outliers, one at a time. So `min_size`
    defaults to a quarter of the mean branch size, or less if the tree has too few such merges.
    """
    leaf_count = len(leaf_sizes)
    max_merges = max_branches - 1
    children = linkage[:, :2].astype(np.int64)
    sizes = compute_subtree_sizes(linkage, leaf_sizes).astype(np.int64)
    smaller_child_sizes = sizes[children].min(axis=1)
    if min_size is None:
        largest_sizes = np.sort(smaller_child_sizes)[-max_merges:]
        attainable_size = int(largest_sizes[0]) if len(largest_sizes) else 0
        min_size = max(1, min(attainable_size, int(sizes[-1]) // (4 * max_branches)))
    retained_rows = set(np.flatnonzero(smaller_child_sizes >= min_size)[-max_merges:].tolist())

    # Bottom-up: map each node to the highest retained merge in its subtree. A child of a retained
    # merge that contains none becomes a branch.
    child_pairs = children.tolist()
    truncated_node = [-1] * len(sizes)
    branch_of_node = [-1] * len(sizes)
    merges: list[Merge] = []
    branch_count = 0
    for row, (left, right) in enumerate(child_pairs):
        if row not in retained_rows:
            truncated_node[leaf_count + row] = max(truncated_node[left], truncated_node[right])
            continue
        for child in (left, right):
            if truncated_node[child] < 0:
                truncated_node[child] = branch_of_node[child] = branch_count
                branch_count += 1
        truncated_node[leaf_count + row] = len(retained_rows) + 1 + len(merges)
        merges.append((truncated_node[left], truncated_node[right], float(linkage[row, 2])))
    if not retained_rows:
        branch_of_node[-1] = 0

    # Top-down: propagate each branch to its leaves.
    for row in reversed(range(leaf_count - 1)):
        branch = branch_of_node[leaf_count + row]
        if branch >= 0:
            left, right = child_pairs[row]
            branch_of_node[left] = branch_of_node[right] = branch
    return TruncatedTree(np.array(branch_of_node[:leaf_count]), merges, min_size)


def _draw_dendrogram(merges: list[Merge], branch_names: list[str], title: str, axis_label: str) -> Figure:
    branch_count = len(branch_names)
    branches_of_node = [[branch] for branch in range(branch_count)]
    for left, right, _ in merges:
        branches_of_node.append(branches_of_node[left] + branches_of_node[right])
    branch_order = branches_of_node[-1]
    heights = [height for _, _, height in merges] or [1.0]
    margin = 0.06 * (max(heights) - min(heights)) or 0.05
    points = [(min(heights) - margin, float(row)) for row in np.argsort(branch_order)]
    figure = Figure(figsize=(6, 0.6 + 0.24 * branch_count))
    axes = figure.add_axes((0, 0, 1, 1))
    for left, right, height in merges:
        x1, y1 = points[left]
        x2, y2 = points[right]
        axes.plot([x1, height, height, x2], [y1, y1, y2, y2], color="#1f4e79", linewidth=1.2)
        points.append((height, (y1 + y2) / 2))
    axes.set(
        xlim=(max(heights) + margin, min(heights) - margin),
        ylim=(branch_count - 0.4, -0.6),
        xlabel=axis_label,
    )
    axes.set_title(title, loc="left", fontsize=10)
    axes.yaxis.tick_right()
    axes.set_yticks(range(branch_count), [branch_names[branch] for branch in branch_order], fontsize=9)
    axes.tick_params(axis="y", length=0)
    axes.ticklabel_format(axis="x", useOffset=False)
    axes.spines[["top", "left", "right"]].set_visible(False)
    return figure


def _get_name_prefixes(request: ExportRequest, branch_labels: NDArray[np.int32], count: int) -> list[str]:
    """Return, for each of `count` branches, the name of the cluster that holds most of it, or else ""."""
    (run,) = request.runs
    names = get_cluster_names(request.collection, run, request.context)
    prefixes = []
    for branch in range(count):
        sizes = np.bincount(run.labels[branch_labels == branch], minlength=1)
        has_majority = 2 * sizes.max() > sizes.sum()
        prefixes.append(f"{names[sizes.argmax()][:_MAX_NAME_LENGTH]}: " if has_majority else "")
    return prefixes


def write_dendrogram(request: ExportRequest) -> list[Path]:
    """Draw the top branches of the run's tree, as SVG or PNG according to the output's suffix."""
    max_branches = DEFAULT_BRANCHES if request.branches is None else request.branches
    if not 2 <= max_branches <= MAX_BRANCHES:
        raise InputError(f"{format_option('branches')} cannot be {max_branches}. Pass 2 to {MAX_BRANCHES}.")
    if request.min_size is not None and request.min_size < 1:
        raise InputError(f"{format_option('min_size')} cannot be {request.min_size}. Pass 1 or more.")
    (run,) = request.runs
    linkage, leaves = get_tree(run)
    positions = np.flatnonzero((leaves >= 0) & (run.labels >= 0))
    leaf_sizes = np.bincount(leaves[positions], minlength=len(linkage) + 1)
    tree = truncate_tree(linkage, leaf_sizes, max_branches, request.min_size)

    labels = np.full(len(leaves), OUTSIDE, np.int32)
    labels[positions] = tree.branch_of_leaf[leaves[positions]]
    descriptions = describe_clusters(
        request.collection, replace(run, labels=labels), words=_LABEL_TERM_COUNT, context=request.context
    )
    prefixes = _get_name_prefixes(request, labels, len(descriptions.sizes))
    branch_names = [
        sanitize_text(
            prefixes[branch]
            + f"{', '.join(word[:_MAX_TERM_LENGTH] for word in descriptions.get_top_words(branch))}  ({size:,})"
        )
        for branch, size in enumerate(descriptions.sizes.tolist())
    ]
    title = f"{run.name}: top {len(branch_names)} branches of {len(positions):,} documents"
    if omitted_count := len(positions) - descriptions.sizes.sum():
        title += (
            f"\n{omitted_count:,} lie in side branches of fewer than {tree.min_size:,}, which are not drawn"
        )
    heights_are_ranks = run.merge_values is not None and not np.allclose(
        linkage[:, 2], 1 - run.merge_values, atol=1e-5
    )
    axis_label = "order of merging" if heights_are_ranks else "1 - cosine"

    image_format = request.suffix.removeprefix(".")
    metadata = {"Creator" if image_format == "svg" else "Software": _IMAGE_CREATOR}
    # Keep SVG labels as searchable text, and do not parse a dollar sign as mathtext.
    with rc_context({"svg.fonttype": "none", "text.parse_math": False}):
        figure = _draw_dendrogram(tree.merges, branch_names, title, axis_label)
        with write_atomically(request.output) as temp_path:
            figure.savefig(temp_path, format=image_format, metadata=metadata, dpi=130, bbox_inches="tight")
    return [request.output]


def is_dendrogram_export(path: Path, request: ExportRequest) -> bool:
    """Return whether the image at `path` has the metadata that `write_dendrogram` stores."""
    pattern = _HEADER_PATTERNS[request.suffix] % _IMAGE_CREATOR.encode()
    with path.open("rb") as file:
        return bool(re.match(pattern, file.read(_HEADER_BYTES), re.DOTALL))
