"""Top-k selection with one binary min-heap per row.

`scores` and `ids` have shape (row_count, k). Column 0 is the root, which is the row's worst entry.
Initialize `scores` to an exclusive lower bound and `ids` to -1. Of two equal scores, the lower id is better.
"""

from covey.kernels.indexing import Array
from covey.runtime.jit import inline_no_alloc, kernel_no_alloc


@inline_no_alloc
def push_top_k(scores: Array, ids: Array, row: int, score: float, candidate: int) -> None:
    """If `candidate` is better than the root of the heap `row`, replace the root and sift down."""
    if score < scores[row, 0] or (score == scores[row, 0] and candidate >= ids[row, 0]):
        return
    node = 0
    heap_size = scores.shape[1]
    while 2 * node + 1 < heap_size:
        child = 2 * node + 1
        sibling = min(child + 1, heap_size - 1)
        left, right = scores[row, child], scores[row, sibling]
        # Select the worse child without a branch, which would be unpredictable.
        child += (right < left) | ((right == left) & (ids[row, sibling] > ids[row, child]))
        if scores[row, child] > score or (scores[row, child] == score and ids[row, child] < candidate):
            break
        scores[row, node], ids[row, node] = scores[row, child], ids[row, child]
        node = child
    scores[row, node], ids[row, node] = score, candidate


@kernel_no_alloc
def sort_heaps(scores: Array, ids: Array) -> None:
    """Insertion-sort each row in place, worst first. A row in that order is still a valid heap."""
    for row in range(len(ids)):
        row_scores, row_ids = scores[row], ids[row]
        for sorted_count in range(1, len(row_ids)):
            score, candidate = row_scores[sorted_count], row_ids[sorted_count]
            slot = sorted_count
            while slot > 0 and (
                row_scores[slot - 1] > score
                or (row_scores[slot - 1] == score and row_ids[slot - 1] < candidate)
            ):
                row_scores[slot], row_ids[slot] = row_scores[slot - 1], row_ids[slot - 1]
                slot -= 1
            row_scores[slot], row_ids[slot] = score, candidate


def sort_top_k(scores: Array, ids: Array) -> tuple[Array, Array]:
    """Sort the heaps in place, and return views of `scores` and `ids` with each row's best entry first."""
    sort_heaps(scores, ids)
    return scores[:, ::-1], ids[:, ::-1]
