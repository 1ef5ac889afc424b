"""The phrases that recur in each cluster's text sample, scored as candidates for its name."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from covey.describe.text_samples import IntArray, TextSample, select_commonest_spellings
from covey.describe.tokens import UNSPACED_CHARACTER
from covey.ingest.analysis.stop_lists import load_stoplist
from covey.ingest.queries import count_texts

_MAX_WORDS = 5
_MAX_UNSPACED_CHARACTERS = 8
_MAX_WORD_LENGTH = 30
_MIN_COVERAGE = 0.03  # The fraction of a cluster's sampled documents that must contain a phrase.
_MIN_UNSPACED_COVERAGE = 0.015
_MAX_CANDIDATES = 50  # Per cluster.
_SHARE_EXPONENT = 0.6
_COVERAGE_EXPONENT = 0.25
_TITLE_WEIGHT = 3  # In coverage, an occurrence in a title adds this to the document's weight of 1.
_MULTIWORD_FACTOR = 1.3
_SHORT_WORD_FACTOR = 0.3  # Phrases such as "de la" and "vs" say little.
_ABBREVIATION_FACTOR = 0.4
# Words without vowels, such as "shr" and "Avg". Acronyms are uppercase, and do not match.
_ABBREVIATIONS = re.compile(r"(?:[B-DF-HJ-NP-TV-XZb-df-hj-np-tv-xz][b-df-hj-np-tv-xz]{2,3}(?: |$))+")
_CONNECTIVES = frozenset(["of", "and", "for", "to", "in", "on", "the"])  # Function words allowed in a phrase.


class Phrase(NamedTuple):
    """A candidate for a name: its text, term ids, sampled documents, and score within its cluster."""

    text: str
    terms: frozenset[int]
    documents: frozenset[int]
    score: float


class _PhraseCounts(NamedTuple):
    """Each phrase's text and cluster, and the number of sampled documents and titles that contain it.

    `documents` has the sampled document of each occurrence of each phrase.
    """

    texts: list[str]
    documents: list[IntArray]
    clusters: IntArray
    document_counts: IntArray
    title_counts: IntArray


class _SpellingFlags(NamedTuple):
    """Whether each spelling is an unspaced character, and may be in, start or end a phrase."""

    is_unspaced: NDArray[np.bool_]
    can_occur: NDArray[np.bool_]
    can_start: NDArray[np.bool_]
    can_end: NDArray[np.bool_]


def _classify_spellings(sample: TextSample) -> _SpellingFlags:
    function_words = frozenset(load_stoplist("nltk"))
    # SMART's list contains words that start proper names, as in "New York" and "First Boston".
    name_prefixes = frozenset(load_stoplist("smart")) - function_words
    stop_words = frozenset(sample.collection.analysis["stop_words"])
    has_terms = (np.diff(sample.spelling_counts.indptr) > 0).tolist()
    rows = []
    for spelling, has_term in zip(sample.spellings, has_terms, strict=True):
        folded = spelling.casefold()
        if not spelling.isascii() and UNSPACED_CHARACTER.match(spelling):
            rows.append((True, True, folded not in stop_words, folded not in stop_words))
            continue
        is_content = (
            len(spelling) <= _MAX_WORD_LENGTH
            and any(map(str.isalpha, spelling))
            and folded not in function_words
        )
        can_occur = is_content or folded in _CONNECTIVES
        is_initial = len(spelling) == 1 and spelling.isupper()  # As in "Mac OS X".
        can_end = is_content and (has_term or is_initial) and not folded.endswith(("'s", "\u2019s"))
        is_abbreviation = is_content and (spelling.endswith(".") or is_initial)  # "U.S. Treasury", "K Mart".
        starts_name = is_abbreviation or (
            folded in name_prefixes and len(spelling) > 2 and spelling.istitle()
        )
        rows.append((False, can_occur, (is_content and has_term) or starts_name, can_end))
    return _SpellingFlags(*np.array(rows, bool).reshape(-1, 4).T)


def _count_distinct(groups: IntArray, values: IntArray, group_count: int) -> IntArray:
    """Return the number of distinct `values` in each group, where both are sorted as pairs."""
    is_new = (np.diff(groups, prepend=-1) != 0) | (np.diff(values, prepend=-1) != 0)
    return np.bincount(groups[is_new], minlength=group_count)


def _iter_phrase_counts(sample: TextSample) -> Iterator[_PhraseCounts]:
    """Yield the frequent phrases of each length. As in Apriori, only frequent phrases are extended."""
    flags = _SpellingFlags(*(flag[sample.token_spellings] for flag in _classify_spellings(sample)))
    # Inflections of a word count as one.
    spelling_keys = np.where(
        sample.spelling_terms >= 0, sample.spelling_terms, sample.collection.term_count + sample.folded_ids
    )
    keys = spelling_keys[sample.token_spellings]
    key_count = sample.collection.term_count + len(sample.spellings)
    sample_sizes = np.bincount(sample.document_clusters)
    min_counts = np.maximum(np.minimum(sample_sizes, 2), _MIN_COVERAGE * sample_sizes)
    min_unspaced_counts = np.maximum(np.minimum(sample_sizes, 2), _MIN_UNSPACED_COVERAGE * sample_sizes)
    # In unspaced scripts, the character after a number is its unit or classifier, and starts no word.
    ends_in_digit = np.array([spelling[-1].isdigit() for spelling in sample.spellings], bool)
    is_classifier = flags.is_unspaced & np.roll(ends_in_digit[sample.token_spellings], 1)
    starts = np.flatnonzero(flags.can_start & ~is_classifier)
    ids = sample.token_clusters[starts]
    for length in range(1, _MAX_UNSPACED_CHARACTERS + 1):
        ends = starts + length - 1
        is_valid = flags.can_occur[ends] & (flags.is_unspaced[ends] == flags.is_unspaced[starts])
        if length > _MAX_WORDS:
            is_valid &= flags.is_unspaced[starts]
        pairs = (ids * key_count + keys[ends])[is_valid]
        order = np.argsort(pairs, kind="stable")
        starts = starts[is_valid][order]
        ids = np.cumsum(np.diff(pairs[order], prepend=-1) != 0) - 1
        passages = sample.token_passages[starts]
        in_title = passages % 2 == 0
        document_counts = _count_distinct(ids, passages // 2, len(ids))
        title_counts = _count_distinct(ids[in_title], passages[in_title], len(ids))
        clusters = sample.token_clusters[starts]
        is_frequent = document_counts[ids] >= np.where(
            flags.is_unspaced[starts], min_unspaced_counts[clusters], min_counts[clusters]
        )
        if length > 1:  # In a cluster of one document, a phrase must still recur.
            is_frequent &= np.bincount(ids)[ids] >= 2
        starts, ids = starts[is_frequent], ids[is_frequent]
        is_complete = flags.can_end[starts + length - 1] & ((length > 1) | ~flags.is_unspaced[starts])
        tokens = starts[is_complete, None] + np.arange(length)
        selected = select_commonest_spellings(sample, ids[is_complete], tokens)
        phrase_ids, tokens = ids[is_complete][selected], tokens[selected]
        texts = [
            ("" if is_unspaced else " ").join([sample.spellings[spelling] for spelling in spellings])
            for is_unspaced, spellings in zip(
                flags.is_unspaced[tokens[:, 0]].tolist(), sample.token_spellings[tokens].tolist(), strict=True
            )
        ]
        documents = sample.token_passages[starts] // 2
        bounds = np.searchsorted(ids, [phrase_ids, phrase_ids + 1]).tolist()
        yield _PhraseCounts(
            texts,
            [documents[start:stop] for start, stop in zip(*bounds, strict=True)],
            sample.token_clusters[tokens[:, 0]],
            document_counts[phrase_ids],
            title_counts[phrase_ids],
        )


def _count_term_documents(sample: TextSample, k: int) -> csr_array:
    """Return the number of sampled documents with each term, with shape (k, term_count)."""
    counts = sample.document_counts.tocoo()
    coordinates = (sample.document_clusters[counts.row], counts.col)
    return csr_array((np.ones(counts.nnz), coordinates), shape=(k, counts.shape[1]))


def _get_form_factor(text: str) -> float:
    if text.islower() and max(map(len, text.split())) <= 2:
        return _SHORT_WORD_FACTOR
    if _ABBREVIATIONS.fullmatch(text):
        return _ABBREVIATION_FACTOR
    return _MULTIWORD_FACTOR if " " in text else 1


def find_phrases(
    sample: TextSample, terms: IntArray, term_scores: NDArray[np.float64], is_weighted: NDArray[np.bool_]
) -> dict[int, list[Phrase]]:
    """Return the best phrases of each sampled cluster, by descending score.

    A phrase receives part of the score of each top term in it, by the share of the term's documents that
    contain the phrase. So "Hong Kong" outscores both of its words, and a rare phrase neither.

    Parameters
    ----------
    sample : TextSample
    terms, term_scores : ndarray of shape (k, top_term_count)
        Each cluster's top terms, padded with -1, and their scores.
    is_weighted : ndarray of shape (term_count,)
        Whether a term has any weight in the run. Phrases with other terms, such as ignored ones, are dropped.
    """
    counts_by_length = list(_iter_phrase_counts(sample))
    texts = [text for counts in counts_by_length for text in counts.texts]
    if not texts:
        return {}
    clusters, document_counts, title_counts = np.hstack([counts[2:] for counts in counts_by_length])
    documents = [array for counts in counts_by_length for array in counts.documents]
    phrase_terms = count_texts(sample.collection, texts)
    rows, columns = phrase_terms.tocoo().coords
    entry_scores = np.zeros(len(rows))
    entry_clusters = clusters[rows]
    for rank in range(terms.shape[1]):
        entry_scores += np.where(terms[entry_clusters, rank] == columns, term_scores[entry_clusters, rank], 0)
    term_document_counts = _count_term_documents(sample, len(terms))[entry_clusters, columns]
    shares = document_counts[rows] / np.maximum(term_document_counts, document_counts[rows])
    scores = np.bincount(rows, entry_scores * shares**_SHARE_EXPONENT, len(texts))
    coverage = (document_counts + _TITLE_WEIGHT * title_counts) / np.bincount(sample.document_clusters)[
        clusters
    ]
    scores *= coverage**_COVERAGE_EXPONENT
    scores *= np.array([_get_form_factor(text) for text in texts])
    scores[rows[~is_weighted[columns] | (phrase_terms.data > 1)]] = 0

    phrases: dict[int, list[Phrase]] = defaultdict(list)
    # Of two phrases with equal scores, the longer is found later and is preferred.
    for index in np.argsort(scores, kind="stable")[::-1][: np.count_nonzero(scores)].tolist():
        cluster_phrases = phrases[clusters.item(index)]
        if len(cluster_phrases) < _MAX_CANDIDATES:
            term_ids = columns[phrase_terms.indptr[index] : phrase_terms.indptr[index + 1]]
            cluster_phrases.append(
                Phrase(
                    texts[index],
                    frozenset(term_ids.tolist()),
                    frozenset(documents[index].tolist()),
                    scores.item(index),
                )
            )
    return dict(phrases)
