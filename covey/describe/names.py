"""Automatic cluster names: a few phrases, as each cluster's own text spells them."""

from collections import Counter

import numpy as np

from covey.describe.cache import load_or_build_value
from covey.describe.descriptions import ClusterDescriptions, convert_to_term_run, describe_clusters
from covey.describe.phrases import Phrase, find_phrases
from covey.describe.text_samples import read_text_sample
from covey.describe.tokens import UNSPACED_CHARACTER
from covey.index.collection import Collection
from covey.index.runs import Run
from covey.runtime.context import ExecutionContext

_FALLBACK_TERM_COUNT = 6
_PHRASES_PER_NAME = 3
_UNSPACED_PHRASES_PER_NAME = 5  # Most are single words of two characters.
_MAX_NAME_LENGTH = 44  # A first phrase, or one that makes a name distinct, may exceed this.
_MAX_MIXED_NAME_LENGTH = 60  # Applies instead to a phrase that names another subject.
_MIN_SUBJECT_SHARE = 0.15  # Of a cluster's documents, which contain such a phrase and no earlier one.
_MIN_NEW_SHARE = 0.9  # The same documents, as a fraction of those that contain the phrase.
_NEW_SUBJECT_FACTOR = 3  # Multiplies its score.
_MIN_OVERLAP_SHARE = 0.4
_MIN_UNSPACED_RELATIVE_SCORE = 0.02
_MIN_RELATIVE_SCORE = 0.08  # Of a phrase, against the first in its name.
_REPEAT_PENALTY = 0.6  # Multiplies the score of a phrase in the name of the parent or of a sibling.
_MIN_FRAGMENT_SHARE = 0.85
_PREFIX_LENGTH = 4
_SEPARATOR = ", "


def _list_units(phrase: Phrase) -> set[int | str]:
    """Return what two phrases of a name may not share: terms and word prefixes.

    Prefixes catch derivations that stemmers keep apart, such as "Iran" and "Iranian".
    """
    prefixes = [
        word[:_PREFIX_LENGTH] for word in phrase.text.casefold().split() if len(word) >= _PREFIX_LENGTH
    ]
    return {*phrase.terms, *prefixes}


def _is_fragment(phrase: Phrase, others: list[Phrase]) -> bool:
    """Return whether `phrase` rarely occurs outside a longer one of `others`."""
    min_count = _MIN_FRAGMENT_SHARE * len(phrase.documents)
    return any(phrase.text in other.text and len(other.documents) >= min_count for other in others)


def _has_unspaced_overlap(phrase: Phrase, others: list[Phrase]) -> bool:
    """Return whether `phrase` shares an unspaced character and many documents with one of `others`.

    The two are then probably overlapping parts of one word.
    """
    characters = set(UNSPACED_CHARACTER.findall(phrase.text))
    return any(
        not characters.isdisjoint(other.text)
        and len(phrase.documents & other.documents) >= _MIN_OVERLAP_SHARE * len(phrase.documents)
        for other in others
    )


def _select_disjoint_phrases(candidates: list[Phrase]) -> list[Phrase]:
    """Return the `candidates` that do not overlap an earlier one, and are no fragment of one."""
    phrases: list[Phrase] = []
    used_units: set[int | str] = set()
    for index, phrase in enumerate(candidates):
        units = _list_units(phrase)
        if (
            used_units.isdisjoint(units)
            and not _is_fragment(phrase, candidates[:index])
            and not _has_unspaced_overlap(phrase, phrases)
        ):
            phrases.append(phrase)
            used_units |= units
    return phrases


def _rank_phrases(candidates: list[Phrase], used_texts: set[str], sample_size: int) -> tuple[list[str], int]:
    """Return the texts that may form a name, best first, and how many of them it has by default.

    Selection is greedy, and favours phrases from documents that contain none of those selected, so that a
    cluster with two subjects is named after both. `sample_size` is its number of sampled documents.
    """
    # Overlaps are removed first, so that a penalized phrase is not replaced by a fragment of itself.
    phrases = [
        phrase._replace(score=phrase.score * _REPEAT_PENALTY)
        if phrase.text.casefold() in used_texts
        else phrase
        for phrase in _select_disjoint_phrases(candidates)
    ]
    phrases.sort(key=lambda phrase: -phrase.score)
    texts = [phrase.text for phrase in phrases]
    is_unspaced = UNSPACED_CHARACTER.search("".join(texts[:2]))
    max_count = _UNSPACED_PHRASES_PER_NAME if is_unspaced else _PHRASES_PER_NAME
    min_score = phrases[0].score * (_MIN_UNSPACED_RELATIVE_SCORE if is_unspaced else _MIN_RELATIVE_SCORE)
    remaining_phrases = [phrase for phrase in phrases[1:] if phrase.score >= min_score]
    selected_texts, covered_documents = texts[:1], set(phrases[0].documents)

    def is_new_subject(phrase: Phrase) -> bool:
        new_count = len(phrase.documents - covered_documents)
        return new_count >= max(_MIN_SUBJECT_SHARE * sample_size, _MIN_NEW_SHARE * len(phrase.documents))

    def get_marginal_score(phrase: Phrase) -> float:
        return phrase.score * (_NEW_SUBJECT_FACTOR if is_new_subject(phrase) else 1)

    for _ in range(min(max_count, len(remaining_phrases))):
        phrase = max(remaining_phrases, key=get_marginal_score)
        remaining_phrases.remove(phrase)
        max_length = _MAX_MIXED_NAME_LENGTH if is_new_subject(phrase) else _MAX_NAME_LENGTH
        if (
            len(_SEPARATOR.join([*selected_texts, phrase.text])) <= max_length
            and len(selected_texts) < max_count
        ):
            selected_texts.append(phrase.text)
            covered_documents |= phrase.documents
    return list(dict.fromkeys(selected_texts + texts)), len(selected_texts)


def _list_fallback_texts(descriptions: ClusterDescriptions, cluster: int) -> list[str]:
    """Return the texts that name `cluster` if it has no phrases. The first is never a bare number."""
    terms = descriptions.candidate_terms[cluster, :_FALLBACK_TERM_COUNT].tolist()
    words = [descriptions.collection.words[term] for term in terms if term >= 0]
    return (
        [word for word in words if any(map(str.isalpha, word))]
        or [f"term {word}" for word in words]
        or [f"cluster {cluster}"]
    )


def _parse_name(name: str) -> frozenset[str]:
    """Return the case-folded phrases of an automatic name, without its numeric suffix."""
    return frozenset(name.partition(" (")[0].casefold().split(_SEPARATOR))


def _build_names(
    descriptions: ClusterDescriptions, parent_names: list[str], ancestors: list[str]
) -> list[str]:
    """Return distinct names, none of which is in `ancestors`. Larger clusters choose first.

    `parent_names` has the name of each cluster's parent, or "" at the top level.
    """
    sample = read_text_sample(descriptions.collection, descriptions.run)
    if descriptions.run.name in descriptions.collection.runs:
        descriptions.load_spellings(sample)  # Caches them while the sample is in memory.
    candidates = find_phrases(
        sample, descriptions.candidate_terms, descriptions.candidate_scores, descriptions.is_weighted
    )
    # A name is a set of phrases, so a permutation of another name is not distinct from it.
    name_counts = Counter(map(_parse_name, ancestors))
    used_texts_by_parent = {name: set(_parse_name(name)) for name in set(parent_names)}
    leading_texts: set[tuple[str, str]] = set()  # Each name's parent and case-folded first phrase.
    sample_sizes = np.bincount(sample.document_clusters)
    names = [""] * len(parent_names)
    for cluster in descriptions.sort_by_size():
        used_texts = used_texts_by_parent[parent_names[cluster]]
        if cluster in candidates:
            texts, default_count = _rank_phrases(candidates[cluster], used_texts, sample_sizes.item(cluster))
        else:
            texts, default_count = _list_fallback_texts(descriptions, cluster), _PHRASES_PER_NAME
        for phrase_count in (default_count, default_count + 1):
            key = frozenset(text.casefold() for text in texts[:phrase_count])
            if key not in name_counts:
                break
        name_counts[key] += 1
        suffix = f" ({name_counts[key]})" if name_counts[key] > 1 else ""
        # Siblings are listed together, so each starts with a different phrase if it has one.
        parent_name, texts = parent_names[cluster], texts[:phrase_count]
        first_text = min(texts, key=lambda text: (parent_name, text.casefold()) in leading_texts)
        leading_texts.add((parent_name, first_text.casefold()))
        names[cluster] = _SEPARATOR.join(dict.fromkeys([first_text, *texts])) + suffix
        used_texts |= key
    return names


def _get_automatic_names(
    collection: Collection,
    run: Run,
    context: ExecutionContext | None,
    descriptions: ClusterDescriptions | None = None,
) -> list[list[str]]:
    """Return the automatic names of each level of `run`, from the coarsest to its own."""
    coarser_names = (
        _get_automatic_names(collection, run.at_level(run.level - 1), context) if run.level else []
    )

    def build_names() -> list[str]:
        run_descriptions = descriptions or describe_clusters(
            collection, convert_to_term_run(run), context=context
        )
        parent_names = (
            [coarser_names[-1][parent] for parent in get_parents(run)] if run.level else [""] * run.k
        )
        return _build_names(
            run_descriptions, parent_names, [name for names in coarser_names for name in names]
        )

    return [*coarser_names, load_or_build_value(collection, run, "names", build_names, coarser_names)]


def get_parents(run: Run) -> list[int]:
    """Return the cluster at the previous level that contains each cluster of `run`, or zeros at level 0."""
    parents = np.zeros(run.k, np.int64)
    if run.level:
        is_clustered = run.labels >= 0
        parents[run.labels[is_clustered]] = run.level_labels[run.level - 1][is_clustered]
    return parents.tolist()


def get_cluster_names(
    collection: Collection,
    run: Run,
    context: ExecutionContext | None = None,
    descriptions: ClusterDescriptions | None = None,
) -> list[str]:
    """Return the name of each cluster at the level of `run`.

    Parameters
    ----------
    collection : Collection
        The collection that was clustered. The automatic names of a stored run are cached in it.
    run : Run
        The clustering. Its `custom_names` override the automatic ones.
    context : ExecutionContext, default=None
        If None, all cores are used.
    descriptions : ClusterDescriptions, default=None
        The descriptions of `run`, which save a pass over its documents.

    Returns
    -------
    names : list of str of length k
    """
    custom_names = run.custom_names.get(run.level, {})
    if len(custom_names) == run.k:
        return [custom_names[cluster] for cluster in range(run.k)]
    automatic_names = _get_automatic_names(collection, run, context, descriptions)[-1]
    return [custom_names.get(cluster, name) for cluster, name in enumerate(automatic_names)]
