"""The first pass: tokenize each batch, and spool its token ids and compressed text to temporary files."""

import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from covey.formats.streams import MAX_RECORD_BYTES, MalformedInputError
from covey.index.blocks import TermCounts
from covey.index.writer import TextFrames, compress_text
from covey.ingest.analysis.analyzer import Analyzer, tokenize_text
from covey.ingest.analysis.lexicon import Lexicon, LexiconBuilder, Tokenizer
from covey.ingest.analysis.tokenizer import Tokens, count_terms
from covey.ingest.batch import MAX_ID_BYTES, MAX_TOKEN_BYTES, Batch, ParseTask, ReaderOptions, ReadReport
from covey.ingest.scheduling import BatchKey, iter_batch_results
from covey.ingest.spools import Spools
from covey.kernels.string_table import StringArray, StringTable
from covey.runtime.context import ExecutionContext

_SWITCH_INTERVAL_SECONDS = 1e-4


class BatchSummary(NamedTuple):
    """The per-document metadata of a batch. `is_valid` is false for a document that `skip_bad` omits."""

    key: BatchKey
    report: ReadReport
    docnos: bytes
    titles: bytes
    labels: bytes
    lines: NDArray[np.int64]
    digests: NDArray[np.uint64]
    is_valid: NDArray[np.bool_]
    metadata: Mapping[str, Sequence[Any]] | None = None


class ScannedInput(Protocol):
    """This rank's batches after the first pass. Each batch's counts and text can be read only once."""

    summaries: list[BatchSummary]
    lexicon: Lexicon

    def read_counts(self, key: BatchKey, documents: NDArray[np.int64]) -> TermCounts: ...

    def read_text(self, key: BatchKey, documents: NDArray[np.int64]) -> TextFrames: ...


class _SpooledBatch(NamedTuple):
    tokenizer_index: int
    bounds: NDArray[np.int64]
    frames: TextFrames


@contextmanager
def _reduce_switch_interval() -> Iterator[None]:
    """Shorten the GIL switch interval: while one thread stems, the others need the GIL between kernels."""
    previous_interval = sys.getswitchinterval()
    sys.setswitchinterval(min(previous_interval, _SWITCH_INTERVAL_SECONDS))
    try:
        yield
    finally:
        if previous_interval > 2 * _SWITCH_INTERVAL_SECONDS:
            sys.setswitchinterval(previous_interval)


def _tokenize_within_limits(
    batch: Batch, bounds: NDArray[np.int64], options: ReaderOptions, analysis_version: int
) -> tuple[StringArray, NDArray[np.bool_]]:
    """Return the raw tokens, and a mask of the documents within the size limits.

    The text of every other document is overwritten with spaces.
    """
    text: Any = batch.text
    is_valid = np.ones(len(bounds) - 1, bool)

    def reject_documents(documents: NDArray[np.int64], problem: str) -> None:
        for document in np.unique(documents).tolist():
            batch.report.reject_record(
                MalformedInputError(batch.report.format_location(document, batch.sizes[2]), problem), options
            )
            is_valid[document] = False
            np.frombuffer(text, np.uint8)[bounds[document] : bounds[document + 1]] = ord(" ")

    id_spans = StringArray.from_lines(batch.docnos).spans
    reject_documents(
        np.flatnonzero(id_spans[:, 1] - id_spans[:, 0] > MAX_ID_BYTES),
        f"this id is over the limit of {MAX_ID_BYTES} bytes",
    )
    reject_documents(
        np.flatnonzero(batch.sizes[0] > MAX_RECORD_BYTES + 1),
        f"this document is over the limit of {MAX_RECORD_BYTES >> 20} MiB",
    )
    raw_tokens, max_token_bytes = tokenize_text(text, analysis_version)
    if max_token_bytes > MAX_TOKEN_BYTES:
        starts = raw_tokens.spans[raw_tokens.spans[:, 1] - raw_tokens.spans[:, 0] > MAX_TOKEN_BYTES, 0]
        reject_documents(
            np.searchsorted(bounds, starts, side="right") - 1,
            f"a word is over the limit of {MAX_TOKEN_BYTES >> 20} MiB",
        )
        raw_tokens, _ = tokenize_text(text, analysis_version)
    return raw_tokens, is_valid


class ScannedText:
    """A `ScannedInput` of text sources. Construction is collective, and runs the first pass.

    If `add_new_terms` is false, terms outside `vocabulary` are dropped and no text is stored.
    """

    def __init__(
        self,
        sources: Any,
        options: ReaderOptions,
        analysis: dict[str, Any],
        vocabulary: StringTable,
        add_new_terms: bool,
        spools: Spools,
        context: ExecutionContext,
    ) -> None:
        self._options = options
        self._spools = spools
        self._store_text = add_new_terms
        self._analyzer = Analyzer(analysis)
        self._builder = LexiconBuilder(self._analyzer, context)
        self._tokenizers: dict[int, Tokenizer] = {}
        self._spooled_batches: dict[BatchKey, _SpooledBatch] = {}
        self.summaries = []
        results = iter_batch_results(sources, options, context, self._scan_batch)
        with _reduce_switch_interval(), closing(results):
            for summary, frontier in results:
                self.summaries.append(summary)
                spools.text.advance_frontier(frontier)
        spools.text.finish_writing()
        self.lexicon = self._builder.build(vocabulary, add_new_terms)

    def _scan_batch(self, key: BatchKey, parse_tasks: list[ParseTask]) -> BatchSummary:
        batch = Batch.concatenate([parse_task.parse() for parse_task in parse_tasks])
        text: Any = batch.text
        sizes, body_offsets, lines = batch.sizes
        bounds = np.concatenate([[0], np.cumsum(sizes)])
        raw_tokens, is_valid = _tokenize_within_limits(batch, bounds, self._options, self._analyzer.version)
        if (thread_id := threading.get_ident()) not in self._tokenizers:
            self._tokenizers[thread_id] = self._builder.create_tokenizer()
        tokens = self._tokenizers[thread_id].tokenize(raw_tokens, bounds)
        stored_range = slice(None if self._store_text else 0)
        frames = compress_text(text, (bounds[:-1] + body_offsets)[stored_range], bounds[1:][stored_range] - 1)
        self._spools.tokens.write(key, tokens.ids.data)
        self._spools.text.write(key, frames.data)
        self._spooled_batches[key] = _SpooledBatch(
            self._tokenizers[thread_id].index, tokens.bounds, frames._replace(data=None)
        )
        spans = np.stack([bounds[:-1], bounds[1:]], axis=1).astype(np.uint32)
        digests = StringArray(np.frombuffer(text, np.uint8), spans).compute_hashes()
        return BatchSummary(
            key=key,
            report=batch.report,
            docnos=batch.docnos,
            titles=batch.titles,
            labels=batch.labels,
            lines=lines.copy(),
            digests=digests,
            is_valid=is_valid,
            metadata=batch.metadata,
        )

    def read_counts(self, key: BatchKey, documents: NDArray[np.int64]) -> TermCounts:
        tokenizer_index, bounds, _ = self._spooled_batches[key]
        tokens = Tokens(self._spools.tokens.pop_array(key, np.int32), bounds)
        return count_terms(tokens, documents, self.lexicon.term_maps[tokenizer_index])

    def read_text(self, key: BatchKey, documents: NDArray[np.int64]) -> TextFrames:
        frames = self._spooled_batches[key].frames
        return frames._replace(
            data=self._spools.text.pop_array(key, np.uint8), spans=frames.spans[:, documents]
        )
