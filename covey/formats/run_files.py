"""Writing TREC runs. A run has a million lines, so a kernel formats them."""

import re
from collections.abc import Iterator, Sequence
from urllib.parse import quote

import numpy as np
from numpy.typing import NDArray

from covey.runtime.jit import inline_no_alloc, kernel_no_alloc

_SCORE_DECIMALS = 6
SCORE_SCALE = 10**_SCORE_DECIMALS
_MAX_NUMBER_BYTES = 48  # Capacity for a line's rank and score, with their separators.


def encode_run_docnos(docnos: Sequence[str]) -> Sequence[str]:
    """Return `docnos` with whitespace percent-encoded, because it would split a field of a run file."""
    all_docnos = "".join(docnos)
    if all_docnos.split(maxsplit=1) == [all_docnos]:
        return docnos
    return [re.sub(r"\s", lambda match: quote(match[0]), docno) for docno in docnos]


def round_scores(scores: NDArray[np.float32]) -> NDArray[np.int64]:
    """Return `scores` in fixed point, as a run file stores them: multiplied by `SCORE_SCALE` and rounded."""
    return np.rint(scores.astype(np.float64) * SCORE_SCALE).astype(np.int64)


@inline_no_alloc
def _write_bytes(
    source: NDArray[np.uint8], start: int, stop: int, buffer: NDArray[np.uint8], write_offset: int
) -> int:
    """Copy `source[start:stop]` to `buffer`, and return the new write offset."""
    for offset in range(stop - start):
        buffer[np.uint64(write_offset + offset)] = source[np.uint64(start + offset)]
    return write_offset + stop - start


@inline_no_alloc
def _write_integer(
    number: int, width: int, terminator: int, buffer: NDArray[np.uint8], write_offset: int
) -> int:
    """Write `number` zero-padded to `width` digits, then `terminator`. Return the new write offset."""
    quotient = np.uint64(number)
    ten = np.uint64(10)
    limit = 1
    for _ in range(width):
        limit *= 10
    while number >= limit:
        width += 1
        limit *= 10
    for digit_offset in range(write_offset + width - 1, write_offset - 1, -1):
        buffer[np.uint64(digit_offset)] = np.uint64(ord("0")) + quotient % ten
        quotient //= ten
    buffer[write_offset + width] = terminator
    return write_offset + width + 1


@kernel_no_alloc
def _write_lines(
    prefix: NDArray[np.uint8],
    documents: NDArray[np.int32],
    scores: NDArray[np.int64],
    docno_bytes: NDArray[np.uint8],
    docno_offsets: NDArray[np.int64],
    suffix: NDArray[np.uint8],
    buffer: NDArray[np.uint8],
) -> int:
    """Write one line per document to `buffer`, and return the number of bytes written."""
    write_offset = 0
    for rank in range(len(documents)):
        write_offset = _write_bytes(prefix, 0, len(prefix), buffer, write_offset)
        write_offset = _write_bytes(
            docno_bytes,
            docno_offsets[documents[rank]],
            docno_offsets[documents[rank] + 1],
            buffer,
            write_offset,
        )
        write_offset = _write_integer(rank + 1, 1, ord(" "), buffer, write_offset)
        write_offset = _write_integer(scores[rank] // SCORE_SCALE, 1, ord("."), buffer, write_offset)
        write_offset = _write_integer(
            scores[rank] % SCORE_SCALE, _SCORE_DECIMALS, ord(" "), buffer, write_offset
        )
        write_offset = _write_bytes(suffix, 0, len(suffix), buffer, write_offset)
    return write_offset


def format_run(
    topics: Sequence[str],
    documents: NDArray[np.int32],
    scores: NDArray[np.float32],
    docnos: Sequence[str],
    tag: str,
) -> Iterator[bytes]:
    """Yield each topic's lines, 'topic Q0 docno rank score tag', from its row of a Ranking."""
    docno_bytes = np.frombuffer((" ".join(encode_run_docnos(docnos)) + " ").encode(), np.uint8)
    docno_offsets = np.concatenate([[0], np.flatnonzero(docno_bytes == ord(" ")) + 1])
    docno_sizes = np.diff(docno_offsets)
    suffix = np.frombuffer(f"{tag}\n".encode(), np.uint8)
    for topic, topic_documents, topic_scores in zip(topics, documents, scores, strict=True):
        prefix = np.frombuffer(f"{topic} Q0 ".encode(), np.uint8)
        hits = topic_documents[topic_documents >= 0]
        buffer = np.empty(
            docno_sizes[hits].sum() + len(hits) * (len(prefix) + _MAX_NUMBER_BYTES + len(suffix)), np.uint8
        )
        byte_count = _write_lines(
            prefix, hits, round_scores(topic_scores), docno_bytes, docno_offsets, suffix, buffer
        )
        yield buffer[:byte_count].tobytes()
