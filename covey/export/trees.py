"""A run's tree as a SciPy linkage array or as Newick. Traversal is iterative, since trees can be very deep."""

import csv
import re
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
lazy from scipy.cluster.hierarchy import is_valid_linkage

from covey.describe.descriptions import get_run_positions
from covey.errors import InputError
from covey.export.request import ExportRequest
from covey.export.tables import write_rows
from covey.formats.memberships import escape_cell
from covey.index.collection import Collection
from covey.index.runs import Run
from covey.runtime.atomic_files import write_atomically
from covey.runtime.console import sanitize_text

_LEAF_TABLE_HEADER = b"docno,leaf\r\n"
# Newick reads an unquoted underscore as a space.
_UNQUOTED_NAME = re.compile(r"[A-Za-z0-9.\-]+")
_NEWICK_LEAF = re.compile(r"(?<=[(,])(?:'(?:[^']|'')*+'|[A-Za-z0-9.\-]++)")
_NEWICK_LENGTH = re.compile(r":([0-9.e+\-]+)(?=[,)])")


def get_tree(run: Run) -> tuple[NDArray[np.float64], NDArray[np.int32]]:
    """Return the run's linkage array and each document's leaf, or raise `InputError` if it has no tree."""
    if run.linkage is None or run.leaves is None:
        raise InputError(f"{run.name} has no tree. Build one with 'covey hierarchy' or 'covey cluster hac'.")
    return run.linkage, run.leaves


def get_leaf_table_path(output: Path) -> Path:
    return output.with_name(f"{output.name}.leaves.csv")


def write_linkage(request: ExportRequest) -> list[Path]:
    """Write the linkage array, and a sidecar table of each document's leaf."""
    (run,) = request.runs
    linkage, leaves = get_tree(run)
    table_path = get_leaf_table_path(request.output)
    docnos = request.collection.docnos
    rows = (
        (escape_cell(docnos[position]), leaves.item(position)) for position in get_run_positions(run).tolist()
    )
    with write_atomically(request.output) as temp_path, write_atomically(table_path) as temp_table_path:
        with open(temp_path, "wb") as file:
            np.save(file, linkage)
        write_rows(temp_table_path, ["docno", "leaf"], rows)
    return [request.output, table_path]


def is_linkage_export(path: Path, request: ExportRequest) -> bool:
    """Return whether `path` is the leaf table, or a linkage array over the leaves that the table lists."""
    table_path = get_leaf_table_path(request.output)
    if not table_path.is_file():
        return False
    with table_path.open("rb") as binary_file:
        if binary_file.read(len(_LEAF_TABLE_HEADER)) != _LEAF_TABLE_HEADER:
            return False
    if path == table_path:
        return True
    with table_path.open(encoding="utf-8", newline="") as file:
        leaf_count = 1 + max(int(row["leaf"] or "") for row in csv.DictReader(file))
    linkage = np.lib.format.open_memmap(path, mode="r")
    return linkage.shape == (leaf_count - 1, 4) and (leaf_count == 1 or is_valid_linkage(np.array(linkage)))


def _quote_leaf_name(docno: str) -> str:
    return docno if _UNQUOTED_NAME.fullmatch(docno) else "'" + sanitize_text(docno).replace("'", "''") + "'"


def _get_leaf_names(collection: Collection, run: Run) -> list[str]:
    linkage, leaves = get_tree(run)
    if run.statistics.get("leaves") == "clusters":
        return [f"cluster-{leaf}" for leaf in range(len(linkage) + 1)]
    positions = np.flatnonzero(leaves >= 0)
    docnos = map(collection.docnos.__getitem__, positions[np.argsort(leaves[positions])].tolist())
    return list(map(_quote_leaf_name, docnos))


def format_newick(linkage: NDArray[np.float64], leaf_names: list[str]) -> str:
    """Return the tree in Newick format. A branch length is the parent's height minus the child's."""
    leaf_count = len(leaf_names)
    children = linkage[:, :2].astype(np.int64)
    heights = np.concatenate([np.zeros(leaf_count), linkage[:, 2]])
    branch_lengths = np.zeros(len(heights))
    branch_lengths[children] = linkage[:, 2:3] - heights[children]
    node_suffixes = [f":{length:.9g}" for length in branch_lengths[:-1].tolist()] + [";\n"]
    child_pairs = children.tolist()
    tokens: list[str] = []
    stack: list[int | str] = [len(heights) - 1]  # Nodes to visit, and tokens to emit between them.
    while stack:
        item = stack.pop()
        if isinstance(item, str):
            tokens.append(item)
        elif item < leaf_count:
            tokens.append(leaf_names[item] + node_suffixes[item])
        else:
            left, right = child_pairs[item - leaf_count]
            tokens.append("(")
            stack += ")" + node_suffixes[item], right, ",", left
    return "".join(tokens)


def write_newick(request: ExportRequest) -> list[Path]:
    """Write the run's tree as Newick, with docnos or cluster numbers as leaf names."""
    (run,) = request.runs
    linkage, _ = get_tree(run)
    with write_atomically(request.output) as temp_path:
        temp_path.write_text(
            format_newick(linkage, _get_leaf_names(request.collection, run)), encoding="utf-8"
        )
    return [request.output]


def is_newick_export(path: Path, request: ExportRequest) -> bool:
    """Return whether `path` holds a binary tree over the collection, in the notation of `format_newick`.

    Exports carry no marker, because some Newick readers reject comments.
    """
    text = path.read_text(encoding="utf-8")
    names = set(map(_quote_leaf_name, request.collection.docnos))
    if text.removesuffix(";\n") in names | {"cluster-0"}:
        return True
    leaves = _NEWICK_LEAF.findall(text)
    structure = _NEWICK_LEAF.sub("", text)
    lengths = _NEWICK_LENGTH.findall(structure)
    merge_count = len(leaves) - 1
    return (
        text.endswith(");\n")
        and sorted(_NEWICK_LENGTH.sub("", structure)) == sorted("(,)" * merge_count + ";\n")
        and len(lengths) == 2 * merge_count
        and all(length == f"{float(length):.9g}" for length in lengths)
        and (names.issuperset(leaves) or set(leaves) == {f"cluster-{leaf}" for leaf in range(len(leaves))})
    )
