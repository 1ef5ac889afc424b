"""Sequential assignment of one single-pass batch, in which each document changes the sums for the next."""

from typing import NamedTuple

import numpy as np

from covey.kernels.hash_table import find_slot
from covey.kernels.indexing import Array, iter_offsets, signed
from covey.kernels.simd import (
    SIMD_WIDTH,
    compare_at_least,
    find_lowest_bit,
    load_vector,
    make_zero_vector,
    multiply_add,
    store_vector,
)
from covey.kernels.similarity import QueryBuffers, Tile, TileIndex, score_row
from covey.kernels.sparse_rows import SparseRows, compute_row_dot
from covey.kernels.union_find import find_root
from covey.runtime.jit import inline_no_alloc, kernel_no_alloc

# A cosine within this distance of the threshold, or of the best cosine, counts as equal to it.
COSINE_TOLERANCE = 1e-12


class Batch(NamedTuple):
    """The documents of one batch, and their float32 scores."""

    docs: SparseRows
    unit_rows: SparseRows
    margins: Array  # By document, the error bound of its float32 cosines.
    gram: Array  # The cosines of this rank's documents with all. The last row is a buffer for another's.
    first_local_document: int
    neighbour_bits: Array  # (documents, words): a bit for each document whose cosine may reach the threshold.
    candidate_ends: Array
    candidates: Array  # By document, ascending, the clusters that may reach it before the batch.
    cosines: Array  # Parallel to `candidates`.


class _BatchState(NamedTuple):
    """The changes that the batch has made so far.

    A cluster gets a slot when a document of the batch joins or starts it. The slot tracks the cluster's
    scores from the first join. Most clusters never get one.
    """

    document_norms: Array  # By document.
    squares: Array  # By cluster, the squared norm of its sum.
    slots: Array  # By cluster, or -1.
    clusters: Array  # By slot.
    dots: Array  # (slots, documents): the unit documents' dot products with the cluster's sum.
    norm_sums: Array  # By slot, the summed norms of the addends of `dots`, which scale its error bound.
    candidate_bits: Array  # (documents, words): a bit for each slot whose cosine may reach the threshold.
    has_candidate_bits: Array  # By document.
    singleton_bits: Array  # A bit for each document that started a cluster and is still its only member.
    last_documents: Array  # By slot, the most recent document.
    keys: Array  # With `deltas`, a hash table of the weights that the earlier documents added to the sums.
    deltas: Array
    used_entries: Array  # The entries of the hash table to clear afterwards.
    shortlist: Array
    shortlist_cosines: Array
    labels: Array
    parents: Array  # By document, as `BatchAssigner.assign_documents` returns them.


class BatchAssigner:
    """Assigns subsets of a batch, which `tile` indexes. `dots` is scratch, with a row per document.

    `sums` has a cluster for each of its k `squares`, and then an empty row for each document. The label of a
    new cluster is k plus the index of the document that started it.
    """

    def __init__(
        self,
        batch: Batch,
        sums: SparseRows,
        squares: Array,
        threshold: float,
        best_fit: bool,
        tile: Tile,
        dots: Array,
    ) -> None:
        self.batch = batch
        self.k = len(squares)
        self._squares = np.pad(squares, (0, batch.docs.row_count))
        self._dots = dots
        self._document_norms = np.sqrt(batch.docs.compute_squared_norms())
        entry_count = int(batch.docs.lengths.sum())
        self._keys = np.zeros(1 << (2 * entry_count).bit_length(), np.int64)
        self._deltas = np.zeros(len(self._keys))
        self._used_entries = np.empty(entry_count, np.int64)
        buffers = tile.allocate_buffers(int(max(sums.lengths.max(), batch.docs.lengths.max())), 1)
        self._arguments = sums, self.k, threshold, best_fit, tile.index, buffers

    def assign_documents(self, is_selected: Array, is_isolated: Array) -> tuple[Array, Array]:
        """Assign the `is_selected` documents in order, as if the others all started clusters of their own.

        An `is_isolated` document has no candidate and no neighbour, and is assigned if a changed sum may
        reach it. Return the labels, and a disjoint-set forest that links each document, selected or not,
        with the members of the changed sums that may reach it.
        """
        document_count, cluster_count = len(is_selected), len(self._squares)
        state = _BatchState(
            document_norms=self._document_norms,
            squares=self._squares.copy(),
            slots=np.full(cluster_count, -1, np.int32),
            clusters=np.empty(document_count, np.int64),
            dots=self._dots,
            norm_sums=np.zeros(document_count),
            candidate_bits=np.zeros_like(self.batch.neighbour_bits),
            has_candidate_bits=np.zeros(document_count, bool),
            singleton_bits=np.zeros_like(self.batch.neighbour_bits[0]),
            last_documents=np.full(document_count, -1),
            keys=self._keys,
            deltas=self._deltas,
            used_entries=self._used_entries,
            shortlist=np.empty(cluster_count, np.int64),
            shortlist_cosines=np.empty(cluster_count),
            labels=np.arange(self.k, cluster_count),
            parents=np.arange(document_count),
        )
        _assign_in_order(self.batch, state, is_selected, is_isolated, *self._arguments)
        return state.labels, state.parents


@inline_no_alloc
def _compute_exact_dot(
    docs: SparseRows, state: _BatchState, sums: SparseRows, doc: int, cluster: int
) -> float:
    """Return the float64 dot product of a document with the current sum of `cluster`."""
    total = compute_row_dot(docs, doc, sums, cluster)
    if state.slots[cluster] >= 0:
        total += compute_row_dot(docs, doc, docs, state.last_documents[state.slots[cluster]])
        for offset in iter_offsets(docs.starts[doc], docs.ends[doc]):
            total += (
                docs.weights[offset] * state.deltas[find_slot(state.keys, cluster, docs.terms[offset])[0]]
            )
    return total


@inline_no_alloc
def _build_shortlist(batch: Batch, state: _BatchState, doc: int, threshold: float) -> int:
    """List the clusters that a document might join, with bounds on their cosines, and return how many.

    Also link the document with each changed sum among them.
    """
    count = 0
    margin = batch.margins[doc]
    for offset in range(batch.candidate_ends[doc], batch.candidate_ends[doc + 1]):
        if state.slots[batch.candidates[offset]] < 0:
            state.shortlist[count], state.shortlist_cosines[count] = (
                batch.candidates[offset],
                batch.cosines[offset] + margin,
            )
            count += 1
    for word in range(len(state.singleton_bits)):
        mask = batch.neighbour_bits[doc, word] & state.singleton_bits[word]
        while mask:
            state.shortlist[count] = state.labels[64 * word + find_lowest_bit(mask)]
            state.shortlist_cosines[count] = np.inf
            mask &= mask - 1
            count += 1
        mask = state.candidate_bits[doc, word]
        while mask:
            slot = 64 * word + find_lowest_bit(mask)
            mask &= mask - 1
            norm = np.sqrt(state.squares[state.clusters[slot]])
            bound = (state.dots[slot, doc] + margin * state.norm_sums[slot]) / norm if norm > 0 else 0.0
            if bound >= threshold - COSINE_TOLERANCE:
                state.shortlist[count], state.shortlist_cosines[count] = state.clusters[slot], bound
                state.parents[find_root(state.parents, doc)] = find_root(
                    state.parents, state.last_documents[slot]
                )
                count += 1
    return count


@inline_no_alloc
def _select_cluster(
    batch: Batch, state: _BatchState, sums: SparseRows, doc: int, count: int, threshold: float, best_fit: bool
) -> tuple[int, float]:
    """Return the one of `count` shortlisted clusters that a document joins, or -1, and their exact dot product."""
    best_cluster = -1
    best_dot = 0.0
    min_cosine = threshold - COSINE_TOLERANCE
    # Try the lowest cluster first, or for best fit the highest bound, while any could still win.
    while count:
        entry = 0
        for other in range(1, count):
            is_higher = state.shortlist_cosines[other] > state.shortlist_cosines[entry]
            entry = (
                other
                if (is_higher if best_fit else state.shortlist[other] < state.shortlist[entry])
                else entry
            )
        cluster = state.shortlist[entry]
        if best_fit and state.shortlist_cosines[entry] < min_cosine:
            break
        count -= 1
        state.shortlist[entry], state.shortlist_cosines[entry] = (
            state.shortlist[count],
            state.shortlist_cosines[count],
        )
        product = _compute_exact_dot(batch.docs, state, sums, doc, cluster)
        norm = np.sqrt(state.squares[cluster]) * state.document_norms[doc]
        cosine = product / norm if norm > 0 else 0.0
        if cosine >= min_cosine and (
            best_cluster < 0 or cosine > min_cosine + 2 * COSINE_TOLERANCE or cluster < best_cluster
        ):
            best_cluster, best_dot = cluster, product
            min_cosine = max(cosine, threshold) - COSINE_TOLERANCE
            if not best_fit:
                break
    return best_cluster, best_dot


@kernel_no_alloc
def _update_slot_scores(
    batch: Batch,
    state: _BatchState,
    slot: int,
    doc: int,
    lower_bound: float,
    index: TileIndex,
    buffers: QueryBuffers,
) -> None:
    """Add a document's scores to its slot's, and flag the slot for the later documents that reach `lower_bound`."""
    document_count, width = state.dots.shape
    gram_row, buffer_row = doc - batch.first_local_document, len(batch.gram) - 1
    if not 0 <= gram_row < buffer_row:
        gram_row = buffer_row
        score_row(batch.unit_rows, doc, index, buffers, batch.gram[buffer_row:])
    for lane_offset in range(doc // SIMD_WIDTH * SIMD_WIDTH, width, SIMD_WIDTH):
        offset = slot * width + lane_offset
        dots = multiply_add(
            state.document_norms[doc],
            load_vector(batch.gram, gram_row * width + lane_offset, SIMD_WIDTH),
            load_vector(state.dots, offset, SIMD_WIDTH),
        )
        store_vector(state.dots, offset, dots)
        mask = compare_at_least(dots, lower_bound)
        while mask:
            later_document = lane_offset + find_lowest_bit(mask)
            mask &= mask - 1
            if later_document < document_count:
                state.candidate_bits[later_document, slot >> 6] |= 1 << (slot & 63)
                state.has_candidate_bits[later_document] = True


@kernel_no_alloc
def _assign_in_order(
    batch: Batch,
    state: _BatchState,
    is_selected: Array,
    is_isolated: Array,
    sums: SparseRows,
    k: int,
    threshold: float,
    best_fit: bool,
    index: TileIndex,
    buffers: QueryBuffers,
) -> None:
    """Fill `state.labels` and `state.parents`, as `BatchAssigner.assign_documents` describes."""
    document_count, width = state.dots.shape
    slot_count = used_entry_count = 0
    max_margin = 0.0
    for margin in batch.margins:
        max_margin = max(max_margin, margin)
    for doc in range(document_count):
        if not is_selected[doc] and not state.has_candidate_bits[doc]:
            continue
        count = _build_shortlist(batch, state, doc, threshold)
        if not is_selected[doc] and not is_isolated[doc]:
            continue
        target_cluster, product = _select_cluster(batch, state, sums, doc, count, threshold, best_fit)
        cluster = state.labels[doc] = k + doc if target_cluster < 0 else target_cluster
        if state.slots[cluster] < 0:
            state.slots[cluster] = slot_count
            state.clusters[slot_count] = cluster
            state.norm_sums[slot_count] = np.sqrt(state.squares[cluster])
            slot_count += 1
        slot = signed(state.slots[cluster])
        state.norm_sums[slot] += state.document_norms[doc]
        state.squares[cluster] = max(
            state.squares[cluster] + 2 * product + state.document_norms[doc] ** 2, 0.0
        )
        previous_document, state.last_documents[slot] = state.last_documents[slot], doc
        if target_cluster < 0:
            state.singleton_bits[doc >> 6] |= 1 << (doc & 63)
            continue
        if previous_document < 0:
            score_row(sums, cluster, index, buffers, state.dots[slot : slot + 1])
        else:
            # Most clusters gain one document per batch, so the insertion is deferred until the next joins.
            for offset in iter_offsets(
                batch.docs.starts[previous_document], batch.docs.ends[previous_document]
            ):
                entry, key = find_slot(state.keys, cluster, batch.docs.terms[offset])
                state.keys[entry] = key
                state.used_entries[used_entry_count] = entry
                used_entry_count += 1
                state.deltas[entry] += batch.docs.weights[offset]
            if state.singleton_bits[previous_document >> 6] >> (previous_document & 63) & 1:
                state.singleton_bits[previous_document >> 6] ^= 1 << (previous_document & 63)
                for lane_offset in range(0, width, SIMD_WIDTH):
                    store_vector(
                        state.dots, slot * width + lane_offset, make_zero_vector(state.dots, SIMD_WIDTH)
                    )
                _update_slot_scores(batch, state, slot, previous_document, np.inf, index, buffers)
        _update_slot_scores(
            batch,
            state,
            slot,
            doc,
            threshold * np.sqrt(state.squares[cluster]) - max_margin * state.norm_sums[slot],
            index,
            buffers,
        )
    for entry in state.used_entries[:used_entry_count]:
        state.keys[entry], state.deltas[entry] = 0, 0.0
