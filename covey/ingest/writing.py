"""The second pass: each rank packs the batches that it read, and writes them at their offsets in the segment."""

import threading
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Future
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from covey.index.blocks import Blocks, pack_blocks
from covey.index.writer import SegmentWriter, TextFrames, compress_table
from covey.ingest.reading import ScannedInput
from covey.ingest.scheduling import BatchKey
from covey.ingest.shared_files import SharedFiles
from covey.runtime.communicator import Communicator
from covey.runtime.console import show_progress
from covey.runtime.context import ExecutionContext
from covey.runtime.partitioning import schedule_longest_first

_MIN_BATCHES_PER_ROUND = 16  # For each rank.


class _PackedBatch(NamedTuple):
    key: BatchKey
    blocks: Blocks
    text: TextFrames

    def get_chunks(self) -> list[NDArray[np.uint8]]:
        """Return the bytes for each of `SegmentWriter.data_paths`."""
        return [np.frombuffer(data, np.uint8) for data in (self.blocks.pairs, self.text.data)]

    def drop_chunks(self) -> _PackedBatch:
        return _PackedBatch(
            self.key, self.blocks._replace(pairs=np.zeros(0, np.uint64)), self.text._replace(data=b"")
        )


def _plan_rounds(
    keys: Sequence[BatchKey], local_keys: list[BatchKey], context: ExecutionContext
) -> list[list[BatchKey]]:
    """Split `keys` into consecutive rounds with few batches per rank, and return this rank's keys in each."""
    rank_keys, thread_counts = zip(
        *context.comm.allgather((local_keys, context.pool.thread_count)), strict=True
    )
    max_batch_count = max(_MIN_BATCHES_PER_ROUND, 4 * max(thread_counts))
    owner_ranks = {key: rank for rank, owned_keys in enumerate(rank_keys) for key in owned_keys}
    rounds: list[list[BatchKey]] = [[]]
    batch_counts: Counter[int] = Counter()
    for key in keys:
        if batch_counts[owner_ranks[key]] == max_batch_count:
            rounds.append([])
            batch_counts.clear()
        batch_counts[owner_ranks[key]] += 1
        if owner_ranks[key] == context.comm.rank:
            rounds[-1].append(key)
    return rounds


def _assign_offsets(
    batches: list[_PackedBatch], file_sizes: NDArray[np.int64], comm: Communicator
) -> list[list[int]]:
    """Return each batch's offset in each file, and add all ranks' `batches` to `file_sizes`. Collective."""
    local_sizes = [(batch.key, [len(chunk) for chunk in batch.get_chunks()]) for batch in batches]
    offsets = {}
    for key, sizes in sorted(chain(*comm.allgather(local_sizes))):
        offsets[key] = file_sizes.tolist()
        file_sizes += sizes
    return [offsets[batch.key] for batch in batches]


def write_batches(
    scanned_input: ScannedInput,
    retained_documents: dict[BatchKey, NDArray[np.int64]],
    files: SharedFiles,
    writer: SegmentWriter | None,
    context: ExecutionContext,
) -> NDArray[np.int32]:
    """Write the counts and text of `retained_documents`, and return their document frequencies. Collective.

    `writer` is None except on rank 0. A batch's offset depends on the packed sizes of all earlier ones, so
    the ranks exchange those in rounds. Each packs the next round while it writes the current one.
    """
    comm = context.comm
    document_frequencies = np.zeros(scanned_input.lexicon.term_count, np.int32)
    frequencies_by_thread: dict[int, NDArray[np.int32]] = {}

    def pack_batch(key: BatchKey) -> _PackedBatch:
        if (thread_id := threading.get_ident()) not in frequencies_by_thread:
            frequencies_by_thread[thread_id] = np.zeros_like(document_frequencies)
        counts = scanned_input.read_counts(key, retained_documents[key])
        blocks = pack_blocks(counts, frequencies_by_thread[thread_id])
        return _PackedBatch(key, blocks, scanned_input.read_text(key, retained_documents[key]))

    def start_packing(keys: list[BatchKey]) -> list[Future[_PackedBatch]]:
        return [context.pool.submit_task(pack_batch, key) for key in keys]

    local_keys = [summary.key for summary in scanned_input.summaries]
    rounds = _plan_rounds(list(retained_documents), local_keys, context)
    file_sizes = np.zeros(2, np.int64)
    written_batches: list[_PackedBatch] = []
    futures = start_packing(rounds[0])
    try:
        with show_progress("Writing", len(rounds)) as advance:
            for next_keys in [*rounds[1:], []]:
                batches = [future.result() for future in futures]
                files.flush_partial_pages()
                batch_offsets = _assign_offsets(batches, file_sizes, comm)
                futures = start_packing(next_keys)
                for batch, offsets in zip(batches, batch_offsets, strict=True):
                    for file_index, chunk in enumerate(batch.get_chunks()):
                        files.write_chunk(file_index, offsets[file_index], chunk)
                    written_batches.append(batch.drop_chunks())
                advance(1)
    finally:
        for future in futures:
            future.cancel()
    files.close_files()
    # Rank 0 receives this only after every rank's fsync.
    written_batches = comm.gather_on_root(written_batches)
    if writer:
        for _, blocks, text in sorted(written_batches, key=lambda batch: batch.key):
            writer.register_batch(blocks, text)
    for frequencies in frequencies_by_thread.values():
        document_frequencies += frequencies
    comm.allreduce_sum(document_frequencies)
    return document_frequencies


def compress_tables(tables: dict[str, Any], context: ExecutionContext) -> dict[str, bytes]:
    """Return rank 0's `tables` compressed, each by one thread of one rank. The other ranks pass none."""
    comm, items = context.comm, list(tables.items())
    schedule = schedule_longest_first([memoryview(table).nbytes for table in tables.values()], comm.size)
    rank_items = [[items[index] for index in indices] for indices in schedule]
    local_items = rank_items[0] + comm.alltoall([[], *rank_items[1:]])[0]
    results = context.pool.map(lambda item: (item[0], compress_table(item[1])), local_items)
    compressed_tables = dict(comm.gather_on_root(results))
    return {name: compressed_tables[name] for name in tables}
