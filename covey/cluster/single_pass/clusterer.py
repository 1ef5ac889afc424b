"""Single-pass clustering, after Ruocco and Frieder, a batch at a time but with the sequential result.

The clusters' sums are distributed round-robin over the ranks. A batch is indexed as one tile, and scored
against the sums and against itself. The batch's documents are then assigned in order, using only the
sums that are candidates for some document, with independent groups of them on different ranks. Float32
scores only select the candidates: each assignment is decided in float64.
"""

import numpy as np

from covey.cluster.methods import SinglePassParameters
from covey.cluster.single_pass.batch_assignment import Batch, BatchAssigner
from covey.cluster.single_pass.components import assign_batch
from covey.cluster.single_pass.scaling import (
    MAX_SUM_EXPONENT,
    has_moderate_scale,
    shift_exponents,
    split_by_scale,
)
from covey.errors import InputError
from covey.index.vectors import Vectors
from covey.kernels.group_sums import sum_rows
from covey.kernels.indexing import Array
from covey.kernels.simd import (
    SIMD_WIDTH,
    compare_at_least,
    find_lowest_bit,
    load_vector,
    make_zero_vector,
    multiply_add,
)
from covey.kernels.similarity import TILE_SIZE, Tile, allocate_aligned, pad_to_simd_width
from covey.kernels.sparse_rows import SparseRows, allgather_rows, allocate_rows, copy_rows, scale_rows
from covey.runtime.communicator import Communicator
from covey.runtime.console import show_progress
from covey.runtime.context import ExecutionContext
from covey.runtime.jit import kernel_no_alloc
from covey.runtime.partitioning import compute_gathered_indices


class SinglePassClusterer:
    """The `k` clusters so far, which start with the float64 `sums` if given.

    The sum of cluster c is row c // ranks on rank c % ranks, times 2 ** exponents[c]. The exponents
    stay 0 until a document's scale could overflow or underflow the float32 scores.
    """

    def __init__(
        self,
        term_count: int,
        parameters: SinglePassParameters,
        context: ExecutionContext,
        sums: SparseRows | None = None,
        exponents: Array | None = None,
    ) -> None:
        self.term_count = term_count
        self.threshold = float(parameters.threshold)
        self.best_fit = parameters.fit == "best"
        self.context = context
        sums = allocate_rows(np.zeros(0, np.int64), np.float64) if sums is None else sums
        self.k = sums.row_count
        self._sums = sums.select_rows(np.arange(context.comm.rank, sums.row_count, context.comm.size))
        self._squares = self._sums.compute_squared_norms()
        self._write_offset = len(sums.terms)
        self.exponents = np.zeros(self.k, np.int64) if exponents is None else exponents

    def gather_sums(self, clusters: Array) -> tuple[SparseRows, Array]:
        """Return the sums of `clusters` and their squared lengths, on every rank."""
        comm = self.context.comm
        rows, owner_ranks = np.divmod(clusters, comm.size)
        local_rows = rows[owner_ranks == comm.rank]
        order = compute_gathered_indices(owner_ranks)
        sums = allgather_rows(self._sums.select_rows(local_rows), comm).select_rows(order)
        return sums, comm.allgather_array(self._squares[local_rows])[order]

    def add_documents(self, vectors: Vectors, order: Array, batch_size: int | None = None) -> Array:
        """Assign the float64 `vectors` in the given `order`, and return their labels, -1 for a zero vector."""
        if batch_size is not None and not 1 <= batch_size <= 2 * TILE_SIZE:
            raise InputError(f"batch_size cannot be {batch_size}. Pass 1 to {2 * TILE_SIZE}.")
        labels = np.full(vectors.row_count, -1, np.int32)
        boundaries = [0]
        while boundaries[-1] < len(order):
            # A batch is also scored against itself, so large batches are faster only once there are many clusters.
            boundaries.append(
                boundaries[-1] + (batch_size or min(TILE_SIZE, 1024 * (1 + boundaries[-1] // 12_000)))
            )
        batches = np.split(order, boundaries[1:-1])
        # Each rank reads and weights one part of each batch.
        comm = self.context.comm
        local_batches = vectors.stream_batches(
            [ids[slice(*comm.get_local_range(vectors.lengths[ids]))] for ids in batches], self.context
        )
        max_width = pad_to_simd_width(max(map(len, batches)))
        scratch = allocate_aligned((2 * max_width + 1) * max_width, np.float32)
        with show_progress("Clustering", len(order)) as advance:
            for ids, local_docs in zip(batches, local_batches, strict=True):
                docs = allgather_rows(local_docs, comm)
                nonempty_rows = np.flatnonzero(docs.lengths)
                if len(nonempty_rows):
                    labels[ids[nonempty_rows]] = self._assign_batch(docs.select_rows(nonempty_rows), scratch)
                advance(len(ids))
        return labels

    def _assign_batch(self, docs: SparseRows, scratch: Array) -> Array:
        if has_moderate_scale(docs) and not self.exponents.any():
            return self._assign_scaled_batch(docs, scratch)
        return np.concatenate(
            [self._assign_scaled_batch(rows, scratch, exponent) for rows, exponent in split_by_scale(docs)]
        )

    def _assign_scaled_batch(self, docs: SparseRows, scratch: Array, exponent: int | None = None) -> Array:
        """Return the labels of `docs`, and add them to the sums. If scaled, they were divided by 2**exponent."""
        context = self.context
        document_count = docs.row_count
        unit_rows = allocate_rows(docs.lengths, np.float32)
        scale_rows(docs, unit_rows, True)
        tile = Tile(unit_rows, self.term_count)
        margins = (docs.lengths + document_count + 8) * 2.0**-23
        lower_bounds = np.full(tile.width, np.inf, np.float32)
        lower_bounds[:document_count] = self.threshold - margins
        start, stop = context.comm.get_local_range(unit_rows.lengths + 16)
        row_count = stop - start + 1 + document_count
        gram, dots = np.split(scratch[: row_count * tile.width].reshape(row_count, -1), [stop - start + 1])
        neighbour_bits = np.zeros((document_count, tile.width // SIMD_WIDTH), np.int64)

        def score_chunk(chunk: slice) -> None:
            rows = slice(start + chunk.start, start + chunk.stop)
            for first, scores in tile.iter_score_blocks(unit_rows.select_rows(rows), gram[chunk]):
                _mark_neighbours(scores, lower_bounds[rows][first:], neighbour_bits[rows][first:])

        context.pool.map_slices(score_chunk, unit_rows.lengths[start:stop], 10_000)
        ends, candidates, cosines = self._find_candidates(tile, lower_bounds)
        _allgather_bits(neighbour_bits, slice(start, stop), context.comm)
        candidate_clusters, candidates = np.unique(candidates, return_inverse=True)
        sums, squares = self.gather_sums(candidate_clusters)
        sums = sums.pad_rows(len(candidate_clusters) + document_count)
        batch = Batch(
            docs=docs,
            unit_rows=unit_rows,
            margins=margins,
            gram=gram,
            first_local_document=start,
            neighbour_bits=neighbour_bits,
            candidate_ends=ends,
            candidates=candidates,
            cosines=cosines,
        )
        batch_sums = sums
        if exponent is not None:
            # Convert the sums to the scale of `docs`. Clamping that scale changes no cosine.
            norm_exponents = np.frexp(np.sqrt(squares))[1]
            relative_exponents = np.where(
                squares > 0, self.exponents[candidate_clusters] + norm_exponents - exponent, 0
            )
            shifts = np.clip(relative_exponents, -MAX_SUM_EXPONENT, MAX_SUM_EXPONENT) - norm_exponents
            batch_sums, squares = (
                shift_exponents(sums, np.pad(shifts, (0, document_count))),
                np.ldexp(squares, 2 * shifts),
            )
        assigner = BatchAssigner(batch, batch_sums, squares, self.threshold, self.best_fit, tile, dots)
        labels = assign_batch(assigner, context.comm)

        clusters = np.append(candidate_clusters, self.k + np.arange(document_count))[labels]
        self.k = max(self.k, int(clusters.max()) + 1)
        is_local = clusters % context.comm.size == context.comm.rank
        updated_clusters, first_indices, groups = np.unique(
            clusters[is_local], return_index=True, return_inverse=True
        )
        base = sums.select_rows(labels[is_local][first_indices])
        previous_exponents = np.pad(self.exponents, (0, self.k - len(self.exponents)))
        self.exponents = previous_exponents.copy()
        if exponent is not None:
            # An updated sum is stored at the larger of its own scale and that of `docs`.
            excess_exponents = np.pad(np.maximum(relative_exponents, 0), (0, document_count))[labels]
            self.exponents[clusters] = exponent + excess_exponents
            docs = shift_exponents(docs, -excess_exponents)
            base = shift_exponents(
                base, previous_exponents[updated_clusters] - self.exponents[updated_clusters]
            )
        updated_sums = sum_rows(
            docs.select_rows(is_local),
            groups,
            len(updated_clusters),
            self.term_count,
            context.pool,
            base,
            rounded=False,
        )
        self._store_sums(updated_clusters // context.comm.size, updated_sums)
        return clusters

    def _find_candidates(self, tile: Tile, lower_bounds: Array) -> tuple[Array, Array, Array]:
        """Return where each document's candidates end, and their clusters and cosines."""
        context, rows = self.context, self._sums
        local_clusters = np.arange(context.comm.rank, self.k, context.comm.size)
        norms = np.sqrt(self._squares)

        def filter_chunk(chunk: slice) -> list[Array]:
            matches = []
            buffer = None
            for first, scores in tile.iter_score_blocks(rows.select_rows(chunk)):
                buffer = np.empty((scores.size, 3)) if buffer is None else buffer
                block_rows = slice(chunk.start + first, None)
                matches.append(
                    buffer[
                        : _collect_candidates(
                            scores, local_clusters[block_rows], norms[block_rows], lower_bounds, buffer
                        )
                    ].copy()
                )
            return matches

        matches = [
            block for blocks in context.pool.map_slices(filter_chunk, rows.lengths + 16) for block in blocks
        ]
        docs, clusters, cosines = context.comm.allgather_array(np.concatenate([np.zeros((0, 3)), *matches])).T
        order = np.lexsort((clusters, docs))
        return (
            np.searchsorted(docs[order], np.arange(tile.target_count + 1)),
            clusters[order].astype(np.int64),
            cosines[order],
        )

    def _store_sums(self, rows: Array, updated_sums: SparseRows) -> None:
        """Append the new sums of this rank's `rows`. If the buffer is full, compact it into a larger one."""
        local_count = len(range(self.context.comm.rank, self.k, self.context.comm.size))
        lengths = updated_sums.lengths
        sums = self._sums.pad_rows(local_count)
        self._squares = np.pad(self._squares, (0, local_count - self._sums.row_count))
        if self._write_offset + lengths.sum() > len(sums.terms):
            sums.ends[rows] = sums.starts[rows]
            self._write_offset = int(sums.lengths.sum())
            resized_sums = allocate_rows(
                sums.lengths, np.float64, extra_capacity=self._write_offset + 4 * int(lengths.sum())
            )
            copy_rows(sums, resized_sums)
            sums = resized_sums
        sums.ends[rows] = self._write_offset + np.cumsum(lengths)
        sums.starts[rows], self._squares[rows] = (
            sums.ends[rows] - lengths,
            updated_sums.compute_squared_norms(),
        )
        copy_rows(updated_sums, sums.select_rows(rows))
        self._sums = sums
        self._write_offset += int(lengths.sum())


def _allgather_bits(bits: Array, local_rows: slice, comm: Communicator) -> None:
    """Copy each rank's `local_rows` of `bits`, which are zero elsewhere, to all ranks. Only nonzero words are sent."""
    if comm.size > 1:
        words = bits.reshape(-1)
        local_indices = np.flatnonzero(bits[local_rows]) + local_rows.start * bits.shape[1]
        for indices, values in comm.allgather((local_indices.astype(np.int32), words[local_indices])):
            words[indices] = values


@kernel_no_alloc
def _collect_candidates(
    scores: Array, clusters: Array, norms: Array, lower_bounds: Array, matches: Array
) -> int:
    """Write (document, cluster, cosine) to `matches` for each cosine that reaches its lower bound."""
    count = 0
    for row in range(len(scores)):
        scale = 1 / norms[row] if norms[row] > 0 else 0.0
        for lane_offset in range(0, len(lower_bounds), SIMD_WIDTH):
            cosines = multiply_add(
                scale,
                load_vector(scores, row * scores.shape[1] + lane_offset, SIMD_WIDTH),
                make_zero_vector(scores, SIMD_WIDTH),
            )
            mask = compare_at_least(cosines, load_vector(lower_bounds, lane_offset, SIMD_WIDTH))
            while mask:
                doc = lane_offset + find_lowest_bit(mask)
                mask &= mask - 1
                matches[count, 0] = doc
                matches[count, 1] = clusters[row]
                matches[count, 2] = scores[row, doc] * scale
                count += 1
    return count


@kernel_no_alloc
def _mark_neighbours(scores: Array, lower_bounds: Array, neighbour_bits: Array) -> None:
    """Set a bit in `neighbour_bits` for each score that reaches its row's lower bound."""
    for row in range(len(scores)):
        for word in range(neighbour_bits.shape[1]):
            neighbour_bits[row, word] = compare_at_least(
                load_vector(scores, row * scores.shape[1] + word * SIMD_WIDTH, SIMD_WIDTH), lower_bounds[row]
            )
