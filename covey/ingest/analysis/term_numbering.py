"""Numbering of new terms by descending frequency, then hash, with each term handled by one rank.

Each rank owns a range of hash values. Among the terms of one frequency, those of a lower rank therefore come
first, and a rank needs only the others' histograms of frequencies to number its own terms.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from covey.kernels.string_table import StringArray, StringTable
from covey.runtime.communicator import Communicator
from covey.runtime.partitioning import invert_permutation


class Words(NamedTuple):
    """Words, with the stem and the occurrence count of each. A word may repeat."""

    words: StringArray
    stems: StringArray
    frequencies: NDArray[np.int64]

    def select_words(self, indices: NDArray[np.int64]) -> Words:
        return Words(
            self.words.select_strings(indices), self.stems.select_strings(indices), self.frequencies[indices]
        )


class TermNumbering(NamedTuple):
    """Each word's term id or -1, and on rank 0 the new terms and their most frequent words, as lines."""

    ids: NDArray[np.int32]
    term_count: int
    terms: bytes
    words: bytes


def compute_owner_ranks(strings: StringArray, rank_count: int) -> NDArray[np.uint64]:
    """Return the rank that owns each of `strings`, which never decreases as the hash increases."""
    if rank_count == 1:
        return np.zeros(len(strings.spans), np.uint64)
    return (strings.compute_hashes() >> np.uint64(32)) * np.uint64(rank_count) >> np.uint64(32)


def group_by_owner(strings: StringArray, rank_count: int) -> list[NDArray[np.int64]]:
    """Return the ascending indices of the `strings` that each rank owns."""
    owner_ranks = compute_owner_ranks(strings, rank_count).astype(np.min_scalar_type(rank_count))
    stops = np.cumsum(np.bincount(owner_ranks, minlength=rank_count))
    return np.split(np.argsort(owner_ranks, kind="stable"), stops[:-1])


def _exchange_words(
    words: Words, sent_indices: list[NDArray[np.int64]], comm: Communicator
) -> tuple[Words, list[int]]:
    """Send the words at `sent_indices[r]` to rank r. Return those received, and the count from each rank."""
    if comm.size == 1:
        return words, [len(words.frequencies)]
    parts = map(words.select_words, sent_indices)
    word_lines, stem_lines, frequencies = zip(
        *comm.alltoall([(part.words.to_lines(), part.stems.to_lines(), part.frequencies) for part in parts]),
        strict=True,
    )
    received_words = Words(
        StringArray.from_lines(b"".join(word_lines)),
        StringArray.from_lines(b"".join(stem_lines)),
        np.concatenate(frequencies),
    )
    return received_words, list(map(len, frequencies))


def _rank_by_frequency(
    terms: StringArray, frequencies: NDArray[np.int64], comm: Communicator
) -> tuple[NDArray[np.int64], NDArray[np.int32], int]:
    """Return the order of `terms`, the index of each in the order of all ranks' terms, and the total count."""
    keys, key_counts = np.unique(-frequencies, return_counts=True)
    # There are few distinct frequencies, so their indices fit a small dtype, for which NumPy uses radix sort.
    key_indices = np.searchsorted(keys, -frequencies).astype(np.min_scalar_type(len(keys)))
    order = np.argsort(terms.compute_hashes())
    order = order[np.argsort(key_indices[order], kind="stable")]
    preceding_counts = np.zeros(len(keys), np.int64)  # By key, the other ranks' terms that precede it.
    term_count = 0
    for rank, (rank_keys, stops) in enumerate(comm.allgather((keys, np.append(0, np.cumsum(key_counts))))):
        term_count += int(stops[-1])
        if rank != comm.rank:
            preceding_counts += stops[
                np.searchsorted(rank_keys, keys, "right" if rank < comm.rank else "left")
            ]
    indices = np.empty(len(order), np.int32)
    indices[order] = np.arange(len(order)) + np.repeat(preceding_counts, key_counts)
    return order, indices, term_count


def _select_most_frequent_words(words: Words, terms: NDArray[np.int32]) -> StringArray:
    """Return the most frequent of each term's `words`. Ties are broken by hash."""
    hashes = words.words.compute_hashes()
    priorities = words.frequencies.astype(np.uint64) << np.uint64(28) | hashes >> np.uint64(36)
    max_priorities = np.zeros(terms.max(initial=-1) + 1, np.uint64)
    np.maximum.at(max_priorities, terms, priorities)
    selected_indices = np.empty(len(max_priorities), np.int64)
    best_indices = np.flatnonzero(priorities == max_priorities[terms])
    selected_indices[terms[best_indices]] = best_indices
    return words.words.select_strings(selected_indices)


def _gather_lines(strings: StringArray, indices: NDArray[np.int32], comm: Communicator) -> bytes:
    """Return all ranks' `strings` as lines on rank 0, where the ascending `indices` has the line index of each."""
    if comm.size == 1:
        return strings.to_lines()
    parts = comm.gather_on_root([(strings.to_lines(), indices)])
    if comm.rank:
        return b""
    order = invert_permutation(np.concatenate([rank_indices for _, rank_indices in parts]))
    return StringArray.from_lines(b"".join(lines for lines, _ in parts)).select_strings(order).to_lines()


def number_terms(
    words: Words, vocabulary: StringTable, add_new_terms: bool, comm: Communicator
) -> TermNumbering:
    """Assign a term id to each of this rank's `words`. Collective.

    Terms in `vocabulary` keep their ids. If `add_new_terms`, the others follow by descending frequency
    over all ranks, then by hash. Otherwise they are dropped.
    """
    ids = vocabulary.find_ids(words.stems)
    if not add_new_terms:
        return TermNumbering(ids, len(vocabulary), b"", b"")
    new_indices = np.flatnonzero(ids < 0)
    new_words = words.select_words(new_indices)
    sent_indices = group_by_owner(new_words.stems, comm.size)
    owned_words, received_counts = _exchange_words(new_words, sent_indices, comm)
    table = StringTable(len(owned_words.frequencies))
    local_ids = table.add_strings(owned_words.stems)
    frequencies = np.bincount(local_ids, owned_words.frequencies, len(table)).astype(np.int64)
    order, term_indices, new_term_count = _rank_by_frequency(table.get_strings(), frequencies, comm)
    replies = comm.alltoall(np.split(term_indices[local_ids], np.cumsum(received_counts)[:-1]))
    ids[new_indices[np.concatenate(sent_indices)]] = len(vocabulary) + np.concatenate(replies)
    term_lines, word_lines = (
        _gather_lines(strings.select_strings(order), term_indices[order], comm)
        for strings in (table.get_strings(), _select_most_frequent_words(owned_words, local_ids))
    )
    return TermNumbering(ids, len(vocabulary) + new_term_count, term_lines, word_lines)
