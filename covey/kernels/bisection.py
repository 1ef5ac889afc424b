"""Two-way spherical k-means of many groups of rows, each as the best of several simultaneous trials."""

from typing import NamedTuple

import numpy as np

from covey.kernels.indexing import Array, iter_offsets, signed, unsigned
from covey.kernels.simd import load_vector, make_zero_vector, multiply_add, store_vector
from covey.kernels.similarity import allocate_aligned
from covey.kernels.sparse_rows import SparseRows, prefetch_row
from covey.runtime.jit import inline_no_alloc, kernel_no_alloc
from covey.runtime.thread_pool import ThreadPool

_TRIAL_COUNT = 8
# One SIMD lane per side of each trial. They share a cache line, so all trials cost as much as one.
_LANE_COUNT = 2 * _TRIAL_COUNT
_INITIAL_SAMPLE_SIZE = 1024  # Trials converge on this many documents, then on 4 times as many, and so on.
_UNASSIGNED = 2  # A side that is neither 0 nor 1.


class _LocalGroup(NamedTuple):
    """One group's documents, restricted to the terms that two or more of them share, renumbered from 0."""

    term_map: Array  # By global term. All 0 between groups.
    ends: Array
    offsets: Array  # The offset of each entry's term in `_TrialState.sums`.
    weights: Array
    shared_squares: Array  # The part of each document's squared norm that the shared terms contribute.


class _TrialState(NamedTuple):
    """The state of all trials. Lane `2 * trial + side` is one half of one trial."""

    sums: Array  # (terms, lanes), flattened.
    sides: Array  # (documents, trials)
    squares: Array  # By lane, the squared norm of its sum.
    norms: Array  # By lane.
    sizes: Array  # By lane.
    dots: Array  # By lane, the dot product with the current document.
    signs: Array  # By lane, -1 if the current document leaves it, 1 if it joins, and otherwise 0.


def bisect_groups(
    rows: SparseRows, bounds: Array, term_count: int, pool: ThreadPool, passes: int
) -> tuple[Array, Array]:
    """Split each group `bounds[g]:bounds[g + 1]` of unit rows, which should be in random order.

    Return each row's side, 0 or 1, and each group's gain in summed norms: -inf if it has one row.
    """
    if len(bounds) == 1:
        return np.zeros(0, np.int8), np.zeros(0)
    costs = np.diff(np.append(0, np.cumsum(rows.lengths + 16))[bounds])

    def bisect_range(groups: slice) -> tuple[Array, Array]:
        local_bounds = bounds[groups.start : groups.stop + 1]
        members = rows.select_rows(slice(local_bounds[0], local_bounds[-1]))
        max_size = np.diff(local_bounds).max()
        capacity = costs[groups].max()
        local = _LocalGroup(
            term_map=np.zeros(term_count, np.int32),
            ends=np.zeros(max_size + 1, np.int64),
            offsets=np.empty(capacity, np.uint32),
            weights=np.empty(capacity, np.float32),
            shared_squares=np.empty(max_size),
        )
        state = _TrialState(
            sums=allocate_aligned(min(term_count, capacity // 2) * _LANE_COUNT, np.float32, zeroed=False),
            sides=np.empty((max_size, _TRIAL_COUNT), np.int8),
            squares=np.empty(_LANE_COUNT),
            norms=np.empty(_LANE_COUNT),
            sizes=np.empty(_LANE_COUNT),
            dots=np.zeros(_LANE_COUNT, np.float32),
            signs=np.zeros(_LANE_COUNT, np.float32),
        )
        sides = np.zeros(members.row_count, np.int8)
        gains = np.empty(len(local_bounds) - 1)
        _bisect_each_group(members, local_bounds - local_bounds[0], local, state, passes, sides, gains)
        return sides, gains

    results = pool.map_slices(bisect_range, costs, max(term_count, 30_000))
    return np.concatenate([sides for sides, _ in results]), np.concatenate([gains for _, gains in results])


@kernel_no_alloc
def _bisect_each_group(
    rows: SparseRows,
    bounds: Array,
    local: _LocalGroup,
    state: _TrialState,
    passes: int,
    sides: Array,
    gains: Array,
) -> None:
    """Write the `sides` and the gain of each group's best trial."""
    for group in range(len(gains)):
        first_row = bounds[group]
        group_size = bounds[group + 1] - first_row
        gains[group] = -np.inf
        if group_size < 2:
            continue
        parent_norm = _load_group(rows, first_row, group_size, local, state)
        for lane in range(_LANE_COUNT):
            state.squares[lane] = state.norms[lane] = state.sizes[lane] = 0
        for doc in range(group_size):
            for trial in range(_TRIAL_COUNT):
                state.sides[doc, trial] = _UNASSIGNED
        # Each trial starts from its own two seed documents.
        for trial in range(_TRIAL_COUNT):
            for side in range(2):
                lane = 2 * trial + side
                doc = lane % group_size
                state.sides[doc, trial] = side
                state.squares[lane] = state.norms[lane] = state.sizes[lane] = 1
                for offset in iter_offsets(local.ends[doc], local.ends[doc + 1]):
                    state.sums[local.offsets[offset] + lane] = local.weights[offset]
        sample_size = min(group_size, _INITIAL_SAMPLE_SIZE)
        max_passes = passes
        while True:
            for _ in range(max_passes):
                if _move_documents(local, state, sample_size) * 400 <= sample_size * _TRIAL_COUNT:
                    break
            if sample_size == group_size:
                break
            sample_size = group_size if group_size < 6 * sample_size else 4 * sample_size
            max_passes = max(max_passes - 2, passes // 2)
        best = 0
        for trial in range(_TRIAL_COUNT):
            gain = state.norms[2 * trial] + state.norms[2 * trial + 1] - parent_norm
            if gain > gains[group]:
                best, gains[group] = trial, gain
        for doc in range(group_size):
            sides[first_row + doc] = state.sides[doc, best]


@inline_no_alloc
def _load_group(
    rows: SparseRows, first_row: int, group_size: int, local: _LocalGroup, state: _TrialState
) -> float:
    """Copy a group into `local`, zero `state.sums`, and return the norm of the group's sum."""
    term_map = local.term_map
    local_term_count = 0
    write_offset = unsigned(0)
    square = 0.0
    # `term_map` holds minus the document frequency of a term, and later its local number from 1.
    for row in range(first_row, first_row + group_size):
        prefetch_row(rows, row)
        for offset in iter_offsets(rows.starts[row], rows.ends[row]):
            term_map[rows.terms[offset]] -= 1
    for doc in range(group_size):
        prefetch_row(rows, first_row + doc)
        shared_square = 0.0
        for offset in iter_offsets(rows.starts[first_row + doc], rows.ends[first_row + doc]):
            term, weight = rows.terms[offset], rows.weights[offset]
            if term_map[term] < -1:
                local_term_count += 1
                term_map[term] = local_term_count
                store_vector(
                    state.sums,
                    (local_term_count - 1) * _LANE_COUNT,
                    make_zero_vector(state.sums, _LANE_COUNT),
                )
            # Branchless: always write the entry, and advance only if its term is shared.
            is_shared = term_map[term] > 0
            local.offsets[write_offset], local.weights[write_offset] = (
                (term_map[term] - 1) * _LANE_COUNT,
                weight,
            )
            shared_square += is_shared * np.float64(weight) * weight
            write_offset += unsigned(is_shared)
        local.ends[doc + 1], local.shared_squares[doc] = write_offset, shared_square
        square += 1 - shared_square
    for offset in iter_offsets(0, write_offset):
        state.sums[local.offsets[offset]] += local.weights[offset]
    for term in range(local_term_count):
        square += np.float64(state.sums[term * _LANE_COUNT]) ** 2
        state.sums[term * _LANE_COUNT] = 0
    for row in range(first_row, first_row + group_size):
        prefetch_row(rows, row)
        for offset in iter_offsets(rows.starts[row], rows.ends[row]):
            term_map[rows.terms[offset]] = 0
    return np.sqrt(square)


@inline_no_alloc
def _move_documents(local: _LocalGroup, state: _TrialState, sample_size: int) -> int:
    """In every trial, move each document if that raises the sum of the norms. Return the move count."""
    offsets, weights = local.offsets, local.weights
    sums, dots, lane_signs = state.sums, state.dots, state.signs
    squares, norms, sizes = state.squares, state.norms, state.sizes
    move_count = 0
    one, two, three = unsigned(1), unsigned(2), unsigned(3)
    for doc in range(sample_size):
        # Unroll by 4 with independent accumulators, to hide the latency of fused multiply-add.
        sum0 = sum1 = sum2 = sum3 = make_zero_vector(sums, _LANE_COUNT)
        offset, stop = unsigned(local.ends[doc]), unsigned(local.ends[doc + 1])
        while offset + three < stop:
            sum0 = multiply_add(weights[offset], load_vector(sums, offsets[offset], _LANE_COUNT), sum0)
            sum1 = multiply_add(
                weights[offset + one], load_vector(sums, offsets[offset + one], _LANE_COUNT), sum1
            )
            sum2 = multiply_add(
                weights[offset + two], load_vector(sums, offsets[offset + two], _LANE_COUNT), sum2
            )
            sum3 = multiply_add(
                weights[offset + three], load_vector(sums, offsets[offset + three], _LANE_COUNT), sum3
            )
            offset += three + one
        for tail_offset in iter_offsets(offset, stop):
            sum0 = multiply_add(
                weights[tail_offset], load_vector(sums, offsets[tail_offset], _LANE_COUNT), sum0
            )
        store_vector(dots, 0, multiply_add(1, multiply_add(1, sum0, sum1), multiply_add(1, sum2, sum3)))
        store_vector(lane_signs, 0, make_zero_vector(sums, _LANE_COUNT))
        previous_move_count = move_count
        for trial in range(_TRIAL_COUNT):
            side = signed(state.sides[doc, trial])
            current_lane, target_lane = 2 * trial + (side & 1), 2 * trial + 1 - (side & 1)
            target_square = max(squares[target_lane] + 2 * dots[target_lane] + 1, 0.0)
            if side == _UNASSIGNED:
                alternative_square = max(squares[current_lane] + 2 * dots[current_lane] + 1, 0.0)
                # For diverse local optima, odd trials first assign by cosine, and even ones by gain.
                if trial & 1:
                    margin = dots[current_lane] * norms[target_lane] - dots[target_lane] * norms[current_lane]
                else:
                    current_gain = np.sqrt(alternative_square) - norms[current_lane]
                    margin = current_gain - (np.sqrt(target_square) - norms[target_lane])
                if margin >= 0:
                    target_lane, target_square = current_lane, alternative_square
            else:
                current_square = max(
                    squares[current_lane] - 2 * (dots[current_lane] - local.shared_squares[doc]) - 1, 0.0
                )
                if (
                    sizes[current_lane] == 1
                    or np.sqrt(target_square) + np.sqrt(current_square)
                    <= norms[current_lane] + norms[target_lane] + 1e-6
                ):
                    continue
                squares[current_lane], norms[current_lane], lane_signs[current_lane] = (
                    current_square,
                    np.sqrt(current_square),
                    -1,
                )
                sizes[current_lane] -= 1
            squares[target_lane], norms[target_lane], lane_signs[target_lane] = (
                target_square,
                np.sqrt(target_square),
                1,
            )
            sizes[target_lane] += 1
            state.sides[doc, trial] = target_lane & 1
            move_count += 1
        if move_count > previous_move_count:
            signs = load_vector(lane_signs, 0, _LANE_COUNT)
            for offset in iter_offsets(local.ends[doc], stop):
                store_vector(
                    sums,
                    offsets[offset],
                    multiply_add(weights[offset], signs, load_vector(sums, offsets[offset], _LANE_COUNT)),
                )
    return move_count
