"""A run's clusters as the shards of another search engine: a shard map, or one JSON Lines file per shard."""

import heapq
import json
from collections import defaultdict
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from covey.export.directories import write_export_directory
from covey.export.request import ExportRequest
from covey.index.collection import Collection
from covey.index.runs import EMPTY, OUTSIDE, Run, load_run
from covey.runtime.atomic_files import write_atomically
from covey.runtime.console import log_message, show_progress

_BYTES_PER_FLUSH = 2**26


def _compute_shards(collection: Collection, run: Run) -> NDArray[np.int32]:
    shards = np.full(len(collection), OUTSIDE, np.int32)
    shards[: len(run.labels)] = run.labels
    heap = sorted(zip(run.sizes.tolist(), range(run.k), strict=True))
    for position in np.flatnonzero(shards == EMPTY):
        size, shards[position] = heap[0]
        heapq.heapreplace(heap, (size + 1, heap[0][1]))
    shards[shards == OUTSIDE] = run.k
    return shards


def assign_shards(collection: Collection, run: Run) -> NDArray[np.int32]:
    """Return the shard of every document of `collection`, which is its cluster if it has one.

    Each empty document joins the smallest shard. Documents that `run` does not cover form shard `run.k`.
    """
    shards = _compute_shards(collection, run)
    if uncovered_count := int((shards == run.k).sum()):
        log_message(
            f"Shard {run.k} holds the {uncovered_count:,} documents that run {run.name} does not cover."
        )
    return shards


def is_shard_map_export(path: Path, request: ExportRequest) -> bool:
    """Return whether `path` has the content that `export_shard_map` writes for one of the collection's runs."""
    collection = request.collection
    content = path.read_text(encoding="utf-8")
    if not content.startswith(f"{collection.docnos[0]}\t"):
        return False
    runs = chain(request.runs, (load_run(collection, name) for name in collection.runs))
    return any(
        content == _format_shard_map(collection, _compute_shards(collection, run.at_level(level)))
        for run in runs
        for level in range(run.level_count)
    )


def _format_shard_map(collection: Collection, shards: NDArray[np.int32]) -> str:
    return "".join(map("{}\t{}\n".format, collection.docnos, shards.tolist(), strict=True))


def export_shard_map(request: ExportRequest) -> list[Path]:
    """Write one line of docno, tab and shard per document, with no header."""
    shards = assign_shards(request.collection, request.runs[0])
    with write_atomically(request.output) as temp_path:
        temp_path.write_text(_format_shard_map(request.collection, shards), encoding="utf-8")
    return [request.output]


def export_shards(request: ExportRequest) -> list[Path]:
    """Write a directory with one file per shard, in the format of Anserini's JsonCollection."""
    collection = request.collection
    shards = assign_shards(collection, request.runs[0]).tolist()
    digit_count = len(str(max(shards)))
    encode = json.JSONEncoder(ensure_ascii=False).encode
    documents = zip(
        shards, collection.docnos, collection.titles, collection.texts(range(len(shards))), strict=True
    )
    # There may be more shards than file descriptors, so lines are buffered and each file is opened to append.
    lines_by_shard: defaultdict[int, list[bytes]] = defaultdict(list)
    buffered_bytes = 0
    with (
        write_export_directory(request) as directory,
        show_progress("Writing shards", len(shards)) as advance,
    ):
        for document_count, (shard, docno, title, text) in enumerate(documents, 1):
            contents = text if title in text else f"{title}\n{text}"
            line = f'{{"id": {encode(docno)}, "contents": {encode(contents)}}}\n'.encode()
            # Python's splitlines treats these three as line ends, although JSON does not.
            if not line.isascii():
                for character in "\x85\u2028\u2029":
                    line = line.replace(character.encode(), b"\\u%04x" % ord(character))
            lines_by_shard[shard].append(line)
            buffered_bytes += len(line)
            if buffered_bytes >= _BYTES_PER_FLUSH or document_count == len(shards):
                for buffered_shard, lines in lines_by_shard.items():
                    with open(directory / f"shard-{buffered_shard:0{digit_count}}.jsonl", "ab") as file:
                        file.write(b"".join(lines))
                    advance(len(lines))
                lines_by_shard.clear()
                buffered_bytes = 0
    return [request.output]
