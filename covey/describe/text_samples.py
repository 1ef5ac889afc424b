"""A tokenized sample of each cluster's text, whose size is bounded for any collection and any k."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, count, dropwhile

import numpy as np
import regex
from numpy.typing import NDArray
from scipy.sparse import csr_array

from covey.describe.central_documents import rank_documents
from covey.describe.tokens import UNSPACED_CHARACTER, split_tokens
from covey.index.collection import Collection
from covey.index.line_tables import LineTable
from covey.index.runs import Run
from covey.ingest.queries import count_texts

type IntArray = NDArray[np.int64]

_MAX_CLUSTERS = 2000  # Smaller clusters are not sampled.
_MAX_DOCUMENTS = 6000
_MAX_INDEXED_WORDS = 20_000_000  # A document is decompressed whole, so this bounds the time for long ones.
_MIN_DOCUMENTS_PER_CLUSTER = 3
_MAX_DOCUMENTS_PER_CLUSTER = 300
_MAX_CHARACTERS = 2_400_000
_MAX_CHARACTERS_PER_CLUSTER = 80_000
_MAX_TITLE_CHARACTERS = 200
_CENTRAL_FRACTION = 0.8  # The fraction of a large cluster, by descending cosine, that is sampled.
_MIN_BOILERPLATE_CLUSTERS = 4
_MIN_BOILERPLATE_FRACTION = 0.1
_SUFFICIENT_BOILERPLATE_CLUSTERS = 20  # Whatever their fraction.
_FORCED_CASE_WEIGHT = 0.05  # The vote of a token in a title, or after punctuation, on the case of a word.

_PARAGRAPH_BREAK = regex.compile(r"\n\s")  # A phrase may span a wrapped line, but no blank or indented one.
_SEPARATOR = "\n"
_JOINING_CHARACTERS = frozenset("'\u2019-")


@dataclass(frozen=True)
class TextSample:
    """The leading text of some documents of each cluster, as one sequence of tokens.

    A token is a word or a punctuation mark, and each title and body ends with a separator token.

    Attributes
    ----------
    collection : Collection
    document_clusters : ndarray of shape (document_count,)
        The cluster of each sampled document.
    passages : list of str
        The title of document i, or "", at index 2i, and its body at index 2i + 1.
    spellings : list of str
        The distinct tokens.
    token_spellings, token_passages : ndarray of shape (token_count,)
        Each token's index in `spellings`, and in `passages`.
    """

    collection: Collection
    document_clusters: IntArray
    passages: list[str]
    spellings: list[str]
    token_spellings: IntArray
    token_passages: IntArray

    @cached_property
    def token_clusters(self) -> IntArray:
        return self.document_clusters[self.token_passages // 2]

    @cached_property
    def _term_counts(self) -> csr_array:
        # One call stems each distinct word once.
        texts = map("\n".join, zip(self.passages[::2], self.passages[1::2], strict=True))
        return count_texts(self.collection, chain(self.spellings, texts))

    @cached_property
    def spelling_counts(self) -> csr_array:
        """The terms of each spelling, with shape (spelling_count, term_count)."""
        return self._term_counts[: len(self.spellings)]

    @property
    def document_counts(self) -> csr_array:
        """The terms of each document's passages, with shape (document_count, term_count)."""
        return self._term_counts[len(self.spellings) :]

    @cached_property
    def spelling_terms(self) -> IntArray:
        """The term of each spelling that has exactly one, and otherwise -1."""
        counts = self.spelling_counts
        return np.where(counts.sum(axis=1) == 1, np.append(counts.indices, -1)[counts.indptr[:-1]], -1)

    @cached_property
    def folded_ids(self) -> IntArray:
        """An id for each spelling, shared by those that differ only in case."""
        ids: dict[str, int] = defaultdict(count().__next__)
        return np.array([ids[spelling.casefold()] for spelling in self.spellings], np.int64)

    @cached_property
    def case_weights(self) -> NDArray[np.float64]:
        """Each token's weight as evidence of case: low where capitalization is a convention."""
        is_word = np.array([spelling[0].isalnum() for spelling in self.spellings], bool)
        follows_word = np.roll(is_word[self.token_spellings], 1)
        return np.where(follows_word & (self.token_passages % 2 == 1), 1, _FORCED_CASE_WEIGHT)


def _mark_modes(groups: IntArray, values: IntArray, weights: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Return whether each of `values` is the weighted mode of its group. The first to occur wins a tie."""
    distinct_values, value_ids = np.unique(values, return_inverse=True)
    _, first_indices, pair_ids = np.unique(
        groups * len(distinct_values) + value_ids, return_index=True, return_inverse=True
    )
    pair_groups = groups[first_indices]
    order = np.lexsort((first_indices, -np.bincount(pair_ids, weights), pair_groups))
    is_mode = np.zeros(len(order), bool)
    is_mode[order[np.diff(pair_groups[order], prepend=-1) != 0]] = True
    return is_mode[pair_ids]


def select_commonest_spellings(sample: TextSample, groups: IntArray, tokens: IntArray) -> IntArray:
    """Return, for each distinct value of `groups` in ascending order, an occurrence that spells it best.

    Row i of `tokens`, of shape (occurrence_count, length), has the token indices of an occurrence of
    `groups[i]`. The letters are chosen first, by frequency, and then their case.
    """
    spellings = sample.token_spellings[tokens]
    # A wrapping polynomial hash identifies each row. A collision could only select a rarer spelling.
    multipliers = np.cumprod(np.full(tokens.shape[1], 0x1E3779B97F4A7C15))
    indices = np.flatnonzero(
        _mark_modes(groups, sample.folded_ids[spellings] @ multipliers, np.ones(len(groups)))
    )
    case_weights = sample.case_weights[tokens[indices, 0]]
    indices = indices[_mark_modes(groups[indices], spellings[indices] @ multipliers, case_weights)]
    return indices[np.unique(groups[indices], return_index=True)[1]]


def find_term_spellings(sample: TextSample, terms: IntArray) -> list[tuple[int, int, str]]:
    """Return (cluster, term, commonest spelling) for each of `terms` that occurs in its cluster's sample.

    `terms` has shape (k, top_term_count), and is padded with -1.
    """
    token_terms = sample.spelling_terms[sample.token_spellings]
    # A possessive or a compound with a stop word has one term, but is not a spelling of it.
    is_plain = np.array([_JOINING_CHARACTERS.isdisjoint(spelling) for spelling in sample.spellings], bool)
    tokens = np.flatnonzero((token_terms >= 0) & is_plain[sample.token_spellings])
    is_top_term = np.zeros(len(tokens), bool)
    clusters = sample.token_clusters[tokens]
    token_terms = token_terms[tokens]
    for column in terms.T:
        is_top_term |= column[clusters] == token_terms
    groups = (clusters * sample.collection.term_count + token_terms)[is_top_term]
    tokens = tokens[is_top_term]
    selected = select_commonest_spellings(sample, groups, tokens[:, None])
    return [
        (*divmod(group, sample.collection.term_count), sample.spellings[spelling])
        for group, spelling in zip(
            groups[selected].tolist(), sample.token_spellings[tokens[selected]].tolist(), strict=True
        )
    ]


def _select_positions(collection: Collection, run: Run, scale: float) -> IntArray:
    """Return the ascending positions to sample: evenly spaced by cosine rank in the largest clusters."""
    ranked_positions, offsets = rank_documents(run)
    sizes = np.diff(offsets)
    mean_length = collection.lengths[ranked_positions].sum() / max(len(ranked_positions), 1)
    max_documents = int(scale * min(_MAX_DOCUMENTS, _MAX_INDEXED_WORDS / max(mean_length, 1)))
    max_clusters = min(_MAX_CLUSTERS, max(max_documents // _MIN_DOCUMENTS_PER_CLUSTER, 100))
    clusters = np.argsort(-sizes, kind="stable")[:max_clusters]
    quota = np.clip(
        max_documents // max(len(clusters), 1),
        _MIN_DOCUMENTS_PER_CLUSTER,
        int(scale * _MAX_DOCUMENTS_PER_CLUSTER),
    )
    selections = [np.zeros(0, np.int64)]
    for cluster in clusters:
        sample_size = min(quota, sizes[cluster])
        rank_count = max(sample_size, int(sizes[cluster] * _CENTRAL_FRACTION))
        ranks = np.arange(sample_size) * rank_count // sample_size
        selections.append(ranked_positions[offsets[cluster] + ranks])
    return np.sort(np.concatenate(selections))


def _remove_boilerplate(documents: list[list[str]], clusters: list[int]) -> None:
    """Blank in `documents` each line, other than the first, that is repeated in many of `clusters`."""
    line_clusters = defaultdict(set)
    for lines, cluster in zip(documents, clusters, strict=True):
        for line in lines[1:]:
            line_clusters[line].add(cluster)
    threshold = max(_MIN_BOILERPLATE_CLUSTERS, _MIN_BOILERPLATE_FRACTION * len(set(clusters)))
    threshold = min(threshold, _SUFFICIENT_BOILERPLATE_CLUSTERS)
    for lines in documents:
        lines[1:] = [line if len(line_clusters[line]) < threshold else "" for line in lines[1:]]


def _restore_title_case(sample: TextSample) -> TextSample:
    """Return `sample` with each word of an uppercase title in its commonest case in the other passages."""
    is_uppercase = np.zeros(len(sample.passages), bool)
    is_uppercase[::2] = [
        title.isupper() and not UNSPACED_CHARACTER.search(title) for title in sample.passages[::2]
    ]
    if not is_uppercase.any():
        return sample
    in_uppercase_title = is_uppercase[sample.token_passages]
    votes = np.bincount(sample.token_spellings, np.where(in_uppercase_title, 0, sample.case_weights))
    modes = np.flatnonzero(_mark_modes(sample.folded_ids, np.arange(len(votes)), votes))
    commonest_spellings = modes[np.argsort(sample.folded_ids[modes])][sample.folded_ids]
    token_spellings = np.where(
        in_uppercase_title, commonest_spellings[sample.token_spellings], sample.token_spellings
    )
    return replace(sample, token_spellings=token_spellings)


def read_text_sample(collection: Collection, run: Run, scale: float = 1) -> TextSample:
    """Return a deterministic sample of the text of the clusters of `run`. `scale` multiplies its limits."""
    positions = _select_positions(collection, run, scale)
    clusters = run.labels[positions].astype(np.int64)
    cluster_characters = min(_MAX_CHARACTERS_PER_CLUSTER, _MAX_CHARACTERS // max(len(set(clusters)), 1))
    max_lengths = int(scale * cluster_characters) // np.bincount(clusters)[clusters]
    documents = []
    for text, max_length in zip(collection.texts(positions), max_lengths.tolist(), strict=True):
        excerpt = text if len(text) <= max_length else text[:max_length].rsplit(" ", 1)[0]
        # A line of punctuation, such as "******", may precede the title.
        content = dropwhile(lambda line: not any(map(str.isalnum, line)), excerpt.strip().split("\n"))
        documents.append(list(content) or [""])
    _remove_boilerplate(documents, clusters.tolist())
    passages = []
    titles = LineTable(collection, "titles").select_lines(positions.tolist())
    for title, lines in zip(titles, documents, strict=True):
        title_line_count = int(" ".join(lines[0].split()) == title)
        body = _PARAGRAPH_BREAK.sub(" . ", "\n".join(lines[title_line_count:]), concurrent=False)
        # The title of a record is stored apart from its text.
        passages += [title[:_MAX_TITLE_CHARACTERS], body]
    token_lists = [[*split_tokens(passage), _SEPARATOR] for passage in passages]
    spelling_ids: dict[str, int] = defaultdict(count().__next__)
    token_spellings = np.fromiter(map(spelling_ids.__getitem__, chain.from_iterable(token_lists)), np.int64)
    sample = TextSample(
        collection=collection,
        document_clusters=clusters,
        passages=passages,
        spellings=list(spelling_ids),
        token_spellings=token_spellings,
        token_passages=np.repeat(np.arange(len(passages)), [len(tokens) for tokens in token_lists]),
    )
    return _restore_title_case(sample)
