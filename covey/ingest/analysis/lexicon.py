"""Parallel lexicon construction, with term ids that are independent of the thread and rank counts."""

import threading
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from covey.ingest.analysis.analyzer import Analyzer
from covey.ingest.analysis.term_numbering import Words, compute_owner_ranks, group_by_owner, number_terms
from covey.ingest.analysis.tokenizer import TermMap, Tokens, remove_stop_tokens
from covey.kernels.string_table import StringArray, StringTable, encode_lines
from covey.runtime.context import ExecutionContext


class _AnalyzedWords(NamedTuple):
    """One entry per word of some raw tokens: the raw token's id, and the word and its stem as lines."""

    token_ids: NDArray[np.int64]
    words: bytes
    stems: bytes


class _TokenRoutes(NamedTuple):
    """By rank, the ids of the raw tokens that this rank sent to it, and of those received from it."""

    sent_ids: list[NDArray[np.int64]]
    received_ids: list[NDArray[np.int32]]


class Lexicon(NamedTuple):
    """The new terms and each one's most frequent word, as lines (on rank 0), and a map per `Tokenizer`."""

    terms: bytes
    words: bytes
    term_count: int
    term_maps: list[TermMap]


class Tokenizer:
    """One thread's table of raw token ids. Stop words have the lowest ids, so one comparison removes them.

    `shared_ids`, concatenated, has the `LexiconBuilder` id of each other token, in order of local id.
    A rank's only thread uses the builder's own table, `shared_vocabulary`, and so inserts each token once.
    """

    def __init__(self, builder: LexiconBuilder, index: int, shared_vocabulary: StringTable | None) -> None:
        self.index = index
        self._builder = builder
        self._is_shared = shared_vocabulary is not None
        self._vocabulary = (
            StringTable.from_strings(builder.stop_words) if shared_vocabulary is None else shared_vocabulary
        )
        self._stop_word_count = len(self._vocabulary)
        self.shared_ids = [np.zeros(0, np.int32)]
        self._frequencies = np.zeros(0, np.int64)

    def tokenize(self, raw_tokens: StringArray, bounds: NDArray[np.int64]) -> Tokens:
        """Return the ids of `raw_tokens` without stop words. `bounds` has the documents' byte offsets."""
        previous_size = len(self._vocabulary)
        ids = self._vocabulary.add_strings(raw_tokens)
        if len(self._vocabulary) > len(self._frequencies):
            self._frequencies = np.concatenate([self._frequencies, np.zeros(len(self._vocabulary), np.int64)])
        token_bounds = np.empty(len(bounds), np.int64)
        remove_stop_tokens(
            ids, raw_tokens.spans, bounds, self._stop_word_count, self._frequencies, token_bounds
        )
        new_tokens = self._vocabulary.get_strings(previous_size)
        if self._is_shared:
            self._builder.analyze_owned_tokens(new_tokens, previous_size)
            self.shared_ids.append(np.arange(previous_size, len(self._vocabulary), dtype=np.int32))
        else:
            self.shared_ids.append(self._builder.add_raw_tokens(new_tokens))
        return Tokens(ids[: token_bounds[-1]], token_bounds)

    @property
    def frequencies(self) -> NDArray[np.int64]:
        """The occurrence count of each token in `shared_ids`."""
        return self._frequencies[self._stop_word_count : len(self._vocabulary)]


class LexiconBuilder:
    """One rank's table of raw tokens. Tokens are hash-partitioned, so each is analyzed on one rank only.

    A rank analyzes the tokens that it owns on first occurrence, while its other threads tokenize.
    """

    def __init__(self, analyzer: Analyzer, context: ExecutionContext) -> None:
        self._analyzer = analyzer
        self._context = context
        self.stop_words = StringArray.from_lines(encode_lines(sorted(analyzer.stop_words)))
        self._raw_tokens = StringTable.from_strings(self.stop_words)
        self._lock = threading.Lock()
        self._analyzed_chunks = [_AnalyzedWords(np.zeros(0, np.int64), b"", b"")]
        self._tokenizers: list[Tokenizer] = []

    def create_tokenizer(self) -> Tokenizer:
        """Return a new tokenizer. Each thread of the pool may call this once."""
        shared_vocabulary = self._raw_tokens if self._context.pool.thread_count == 1 else None
        with self._lock:
            self._tokenizers.append(Tokenizer(self, len(self._tokenizers), shared_vocabulary))
            return self._tokenizers[-1]

    def add_raw_tokens(self, raw_tokens: StringArray) -> NDArray[np.int32]:
        """Return this rank's id of each of `raw_tokens`, and analyze the new ones that it owns."""
        with self._lock:
            previous_size = len(self._raw_tokens)
            ids = self._raw_tokens.add_strings(raw_tokens)
            new_tokens = self._raw_tokens.get_strings(previous_size)
        self.analyze_owned_tokens(new_tokens, previous_size)
        return ids

    def analyze_owned_tokens(self, new_tokens: StringArray, first_id: int) -> None:
        """Record the words and stems of those `new_tokens` that this rank owns. Their ids start at `first_id`."""
        comm = self._context.comm
        local_indices = np.flatnonzero(compute_owner_ranks(new_tokens, comm.size) == comm.rank)
        words = []
        token_ids = []
        extract_words = self._analyzer.extract_words
        for token_id, raw_token in zip(
            (local_indices + first_id).tolist(),
            new_tokens.select_strings(local_indices).tolist(),
            strict=True,
        ):
            if raw_token.isascii() and "'" not in raw_token:
                words.append(raw_token)
                token_ids.append(token_id)
            else:
                token_words = extract_words(raw_token)
                words += token_words
                token_ids += [token_id] * len(token_words)
        stems = self._analyzer.encode_terms(words)
        self._analyzed_chunks.append(
            _AnalyzedWords(np.array(token_ids, np.int64), encode_lines(words), stems)
        )

    def _send_tokens_to_owners(self) -> tuple[_TokenRoutes, NDArray[np.int64]]:
        """Return the routes, and each token's frequency, which covers all ranks if this rank owns it."""
        comm = self._context.comm
        frequencies = np.zeros(len(self._raw_tokens), np.int64)
        for tokenizer in self._tokenizers:
            frequencies[np.concatenate(tokenizer.shared_ids)] += tokenizer.frequencies
        raw_tokens = self._raw_tokens.get_strings()
        sent_ids = group_by_owner(raw_tokens, comm.size)
        sent_ids[comm.rank] = np.zeros(0, np.int64)
        received = comm.alltoall(
            [(raw_tokens.select_strings(ids).to_lines(), frequencies[ids]) for ids in sent_ids]
        )
        received_ids = [self.add_raw_tokens(StringArray.from_lines(lines)) for lines, _ in received]
        frequencies = np.pad(frequencies, (0, len(self._raw_tokens) - len(frequencies)))
        for ids, (_, counts) in zip(received_ids, received, strict=True):
            frequencies[ids] += counts
        return _TokenRoutes(sent_ids, received_ids), frequencies

    def _return_terms_to_senders(
        self, routes: _TokenRoutes, token_ids: NDArray[np.int64], terms: NDArray[np.int32]
    ) -> tuple[NDArray[np.int64], NDArray[np.int32]]:
        """Extend the pairs of `token_ids` and `terms` of this rank's own tokens by those that it sent."""
        replies = []
        request_indices = np.full(len(self._raw_tokens), -1, np.int32)
        for ids in routes.received_ids:
            request_indices[ids] = np.arange(len(ids))
            indices = request_indices[token_ids]
            is_requested = indices >= 0
            replies.append((indices[is_requested], terms[is_requested]))
            request_indices[ids] = -1
        reply_indices, reply_terms = zip(*self._context.comm.alltoall(replies), strict=True)
        reply_ids = [ids[indices] for ids, indices in zip(routes.sent_ids, reply_indices, strict=True)]
        return np.concatenate([token_ids, *reply_ids]), np.concatenate([terms, *reply_terms])

    def build(self, vocabulary: StringTable, add_new_terms: bool = True) -> Lexicon:
        """Assign term ids, as `number_terms` describes. This call is collective."""
        routes, frequencies = self._send_tokens_to_owners()
        token_ids = np.concatenate([chunk.token_ids for chunk in self._analyzed_chunks])
        local_words = Words(
            StringArray.from_lines(b"".join(chunk.words for chunk in self._analyzed_chunks)),
            StringArray.from_lines(b"".join(chunk.stems for chunk in self._analyzed_chunks)),
            frequencies[token_ids],
        )
        ids, term_count, terms, words = number_terms(
            local_words, vocabulary, add_new_terms, self._context.comm
        )
        token_ids, ids = self._return_terms_to_senders(routes, token_ids[ids >= 0], ids[ids >= 0])

        def build_term_map(tokenizer: Tokenizer) -> TermMap:
            shared_ids = np.concatenate(tokenizer.shared_ids)
            stop_word_count = len(self.stop_words.spans)
            local_ids = np.full(len(self._raw_tokens), -1, np.int64)
            local_ids[shared_ids] = np.arange(stop_word_count, stop_word_count + len(shared_ids))
            return _build_term_map(local_ids[token_ids], ids, stop_word_count + len(shared_ids), term_count)

        return Lexicon(terms, words, term_count, self._context.pool.map(build_term_map, self._tokenizers))


def _build_term_map(
    token_ids: NDArray[np.int64], terms: NDArray[np.int32], token_count: int, term_count: int
) -> TermMap:
    """Return the map from `token_ids[i]` to `terms[i]`, ignoring negative token ids."""
    token_ids, terms = token_ids[token_ids >= 0], terms[token_ids >= 0]
    term_counts = np.bincount(token_ids, minlength=token_count)
    single_terms = np.full(token_count, -1, np.int32)
    has_multiple_terms = term_counts[token_ids] > 1
    single_terms[token_ids[~has_multiple_terms]] = terms[~has_multiple_terms]
    indptr = np.concatenate([[0], np.cumsum(term_counts * (term_counts > 1))])
    return TermMap(
        single_terms, indptr, terms[has_multiple_terms][np.argsort(token_ids[has_multiple_terms])], term_count
    )
