"""Navigation in a run's tree: expanding a node into at most k branches."""

import heapq
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from covey.browse.view_spec import ROOT
from covey.cluster.hac.trees import compute_subtree_sizes
from covey.errors import InputError
from covey.index.runs import OUTSIDE, Run


@dataclass
class Branch:
    """A displayed node: a leaf, which is one `cluster` of the view, or the merge of two `children`."""

    node: int
    cluster: int | None = None
    merge_value: float = 0.0
    children: list[Branch] = field(default_factory=list)

    def list_leaves(self) -> list[Branch]:
        return [leaf for child in self.children for leaf in child.list_leaves()] or [self]


class Tree:
    """A run's merges, with nodes numbered as in a SciPy linkage array.

    With documents in depth-first order, each node covers the contiguous range that starts at its
    offset, so a subtree test is an interval test.
    """

    def __init__(self, run: Run) -> None:
        if run.linkage is None or run.leaves is None or run.merge_values is None:
            raise InputError(f"{run.name} has no tree. Build one with 'covey hierarchy'.")
        self._children: list[list[int]] = run.linkage[:, :2].astype(int).tolist()
        self._merge_values = run.merge_values
        self.leaf_count = len(self._children) + 1
        self.root = 2 * self.leaf_count - 2
        leaf_sizes = np.bincount(run.leaves[run.leaves >= 0], minlength=self.leaf_count)
        self._sizes: list[int] = compute_subtree_sizes(run.linkage, leaf_sizes).astype(np.int64).tolist()
        self._offsets = [0] * len(self._sizes)
        for node in range(self.root, self.leaf_count - 1, -1):
            left, right = self._children[node - self.leaf_count]
            self._offsets[left] = self._offsets[node]
            self._offsets[right] = self._offsets[node] + self._sizes[left]
        self._document_offsets = np.where(run.leaves >= 0, np.array(self._offsets)[run.leaves], -1)

    def resolve_node(self, node: int) -> int:
        """Return `node`, or this tree's root if it is `ROOT`."""
        return self.root if node == ROOT else node

    def get_size(self, node: int) -> int:
        """Return the number of documents under `node`."""
        if not 0 <= node <= self.root or not self._sizes[node]:
            raise InputError(f"This tree has no documents under node {node}. Its root is node {self.root}.")
        return self._sizes[node]

    def _is_ancestor(self, node: int, descendant: int) -> bool:
        size_difference = self.get_size(node) - self.get_size(descendant)
        return 0 <= self._offsets[descendant] - self._offsets[node] <= size_difference

    def expand_node(self, node: int, k: int) -> Branch:
        """Return the subtree under `node`, split largest first into at most `k` numbered branches.

        Group-average linkage attaches outliers last, one at a time. So subtrees of at most a tenth
        of the mean branch size are skipped, unless `node` has no other split.
        """
        subtree = self._split_largest_first(node, k, max_skipped_size=self.get_size(node) // (10 * k))
        if not subtree.children:
            subtree = self._split_largest_first(node, k, max_skipped_size=0)
        for cluster, leaf in enumerate(subtree.list_leaves()):
            leaf.cluster = cluster
        return subtree

    def _split_largest_first(self, node: int, k: int, max_skipped_size: int) -> Branch:
        subtree = Branch(node)
        heap = [(-self._sizes[node], node, subtree)]
        branch_count = 1
        while heap and branch_count < k:
            _, internal_node, branch = heapq.heappop(heap)
            # Descend until both children exceed max_skipped_size, or neither does.
            children = [internal_node]
            while len(children) == 1 and children[0] >= self.leaf_count:
                internal_node = children[0]
                children = [
                    child
                    for child in self._children[internal_node - self.leaf_count]
                    if self._sizes[child] > max_skipped_size
                ]
            if len(children) == 2:
                children.sort(key=lambda child: -self._sizes[child])
                branch.merge_value = float(self._merge_values[internal_node - self.leaf_count])
                branch.children = [Branch(child) for child in children]
                for child_branch in branch.children:
                    heapq.heappush(heap, (-self._sizes[child_branch.node], child_branch.node, child_branch))
                branch_count += 1
        return subtree

    def compute_labels(self, subtree: Branch) -> NDArray[np.int32]:
        """Return each document's branch in `subtree`. Skipped outliers share the label after the last."""
        leaves = subtree.list_leaves()
        # The extra element serves offset -1, a document that is not in the tree.
        label_at_offset = np.full(self._sizes[self.root] + 1, OUTSIDE, np.int32)
        for label, branch in [(len(leaves), subtree), *enumerate(leaves)]:
            start = self._offsets[branch.node]
            label_at_offset[start : start + self._sizes[branch.node]] = label
        return label_at_offset[self._document_offsets]

    def find_ancestors(self, node: int, k: int) -> list[int]:
        """Return the nodes expanded on the path from the root to `node`, with `k` branches per view."""
        ancestors = []
        current_node = self.root
        while current_node != node:
            ancestors.append(current_node)
            leaves = self.expand_node(current_node, k).list_leaves()
            candidates = [
                leaf.node
                for leaf in leaves
                if leaf.node != current_node and self._is_ancestor(leaf.node, node)
            ]
            current_node = candidates[0] if candidates else node
        return ancestors
