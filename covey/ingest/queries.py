"""Term counts and weights of query texts, analyzed with a collection's stored settings."""

import re
from collections.abc import Iterable
from os import PathLike
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray
lazy from scipy.sparse import csr_array

from covey.index.collection import Collection
from covey.index.weighting import build_csr
from covey.ingest.analysis.analyzer import Analyzer, normalize_words, tokenize_text
from covey.ingest.analysis.lexicon import LexiconBuilder
from covey.ingest.analysis.tokenizer import count_terms
from covey.ingest.analysis.unspaced import is_katakana_word, is_single_unit
from covey.kernels.string_table import STRING_PADDING, StringArray, StringTable, encode_lines
from covey.runtime.context import ExecutionContext

_MIN_COMPOUND_PART_LENGTH = 3
_PARTIAL_MATCH_WEIGHT = 0.5  # A character inside a run occurs in two bigrams.

_vocabulary_cache: WeakKeyDictionary[Any, StringTable] = WeakKeyDictionary()


def _load_vocabulary(collection: Collection) -> StringTable:
    if collection not in _vocabulary_cache:
        _vocabulary_cache[collection] = StringTable.from_strings(
            StringArray.from_lines(collection.read_table("terms"))
        )
    return _vocabulary_cache[collection]


def count_texts(collection: Collection | str | PathLike[str], texts: Iterable[str]) -> csr_array:
    """Return the term counts of `texts`. Terms that are not in the collection are dropped.

    Parameters
    ----------
    collection : Collection or path
        Supplies the vocabulary, stop list and stemmer.
    texts : iterable of str

    Returns
    -------
    counts : csr_array of shape (text_count, term_count)
    """
    collection = Collection.open(collection)
    encoded_texts = [f"{text}\n".encode(errors="replace") for text in texts]
    analyzer = Analyzer(collection.analysis)
    builder = LexiconBuilder(analyzer, ExecutionContext(1))
    raw_tokens, _ = tokenize_text(bytearray().join([*encoded_texts, STRING_PADDING]), analyzer.version)
    tokens = builder.create_tokenizer().tokenize(raw_tokens, np.cumsum([0, *map(len, encoded_texts)]))
    lexicon = builder.build(_load_vocabulary(collection), add_new_terms=False)
    return build_csr(
        *count_terms(tokens, np.arange(len(encoded_texts)), lexicon.term_maps[0]), collection.term_count
    )


def _find_partial_matches(word: str, terms: bytes, vocabulary: StringTable) -> NDArray[np.int64]:
    """Return the ids of the `terms` (lines) that contain `word`, or if there are none, that it contains."""
    if offsets := [match.start() for match in re.finditer(re.escape(word.encode()), terms)]:
        return np.unique(
            np.searchsorted(np.flatnonzero(np.frombuffer(terms, np.uint8) == ord("\n")), offsets)
        )
    parts = [
        word[start:stop]
        for start in range(len(word))
        for stop in range(start + _MIN_COMPOUND_PART_LENGTH, len(word) + 1)
    ]
    term_ids = vocabulary.find_ids(StringArray.from_lines(encode_lines(parts)))
    return np.unique(term_ids[term_ids >= 0]).astype(np.int64)


def _weigh_partial_matches(collection: Collection, words: set[str]) -> dict[str, dict[int, float]]:
    """Return, for each of `words`, the weight of each term that it matches in part.

    The weights cancel each term's own idf, so that a rare bigram does not outweigh a common character.
    """
    terms = collection.read_table("terms")
    vocabulary = _load_vocabulary(collection)
    document_frequencies = collection.compute_document_frequencies()

    def compute_idf(frequencies: Any) -> Any:
        return np.log((len(collection) + 1) / (frequencies + 0.5))

    weights = {}
    for word in words:
        term_ids = _find_partial_matches(word, terms, vocabulary)
        term_ids = term_ids[term_ids != vocabulary.find_ids(StringArray.from_lines(encode_lines([word])))[0]]
        frequencies = document_frequencies[term_ids]
        word_frequency = np.clip(frequencies.sum() / 2, frequencies.max(initial=0), len(collection))
        term_weights = _PARTIAL_MATCH_WEIGHT * compute_idf(word_frequency) / compute_idf(frequencies)
        weights[word] = dict(zip(term_ids.tolist(), term_weights.tolist(), strict=True))
    return weights


def build_query_weights(collection: Collection, texts: Iterable[str]) -> csr_array:
    """Return the term weights with which to search for `texts`, with shape (text_count, term_count).

    These are the counts of `count_texts`. In addition, a lone character of an unspaced script matches the
    bigrams that contain it, and a katakana word matches the compounds that contain it.
    """
    texts = [f"{text}" for text in texts]
    counts = count_texts(collection, texts)
    analyzer = Analyzer(collection.analysis)
    partial_words = [
        (row, word)
        for row, text in enumerate(texts)
        if analyzer.version > 1 and not text.isascii()
        for word in normalize_words([text])
        if (is_single_unit(word) or is_katakana_word(word)) and not analyzer.is_stop_word(word)
    ]
    if not partial_words:
        return counts
    weights_by_word = _weigh_partial_matches(collection, {word for _, word in partial_words})
    rows = [row for row, word in partial_words for _ in weights_by_word[word]]
    term_ids = [term_id for _, word in partial_words for term_id in weights_by_word[word]]
    weights = [weight for _, word in partial_words for weight in weights_by_word[word].values()]
    coordinates = (np.array(rows, np.int32), np.array(term_ids, np.int32))
    return counts + csr_array((weights, coordinates), shape=counts.shape)
