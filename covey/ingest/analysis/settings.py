"""The analysis settings that a collection stores, and a check that they suit its language."""

from collections import Counter
from os.path import isfile
from pathlib import Path
from typing import Any

lazy import regex
lazy import stopwordsiso

from covey.errors import InputError, format_option
from covey.index.collection import Collection
from covey.ingest.analysis.analyzer import ANALYSIS_VERSION, fold_stop_word, get_analysis_version
from covey.ingest.analysis.languages import DEFAULT_LANGUAGE, LANGUAGE_CODES, parse_language
from covey.ingest.analysis.stemmers import get_language_stemmer_name, get_stemmer
from covey.ingest.analysis.stop_lists import (
    Stoplist,
    get_stoplist_name,
    load_extra_stop_words,
    load_stop_words,
)

_SAMPLED_WORD_COUNT = 40  # The language is inferred from this many of the most frequent words.
_MIN_MATCH_COUNT = 8
_MIN_KANA_SHARE = 0.2  # Of the words in Han or kana, for the language to be Japanese.
_UKRAINIAN_LETTERS = frozenset("іїєґ")
_SCRIPT_PATTERNS = {
    "chinese": r"\p{Han}",
    "japanese": r"[\p{Hiragana}\p{Katakana}]",
    "korean": r"\p{Hangul}",
    "thai": r"\p{Thai}",
}


def _build_settings(
    stoplist: Stoplist | None, stemmer: str | None, language: str | None, extra_words: set[str]
) -> dict[str, Any]:
    language = language or (stemmer if stemmer in LANGUAGE_CODES else None) or DEFAULT_LANGUAGE
    stoplist = language if stoplist is None else stoplist
    return {
        "version": ANALYSIS_VERSION,
        "language": language,
        "stemmer": stemmer or get_language_stemmer_name(language),
        "stoplist": get_stoplist_name(stoplist),
        "stop_words": sorted(load_stop_words(stoplist, ANALYSIS_VERSION) | extra_words),
        "extra_stop_words": sorted(extra_words),
    }


def resolve_analysis_settings(
    stored: dict[str, Any] | None,
    *,
    stoplist: Stoplist | None = None,
    stemmer: str | None = None,
    language: str | None = None,
    extra_stop_words: Stoplist | None = None,
) -> dict[str, Any]:
    """Return the settings that a collection stores, so that queries and appends are analyzed identically.

    Parameters
    ----------
    stored : dict or None
        For an append, the collection's settings. They are returned, unless another parameter
        contradicts them, which raises `InputError`.
    stoplist : str, path or iterable of str, default=None
        A list's name, a language, a file, or the stop words. By default, the list of `language`.
    stemmer : str, default=None
        By default, the stemmer of `language`, or "none" if it has none.
    language : str, default=None
        An English name or an ISO 639-1 code. By default, the language that `stemmer` names, or English.
    extra_stop_words : str, path or iterable of str, default=None
        A file, or words separated by commas, to add to the stop list.
    """
    version = ANALYSIS_VERSION if stored is None else get_analysis_version(stored)
    language = parse_language(language) if language else None
    if stemmer:
        get_stemmer(stemmer := stemmer.lower())  # Validates the name.
    extra_words = set() if extra_stop_words is None else load_extra_stop_words(extra_stop_words, version)
    if isinstance(stoplist, str) and stoplist.lower() in LANGUAGE_CODES and isfile(stoplist):
        stoplist = Path(stoplist)  # nltk and Snowball name their stop list files after the language.
    if stored is None:
        return _build_settings(stoplist, stemmer, language, extra_words)

    stored_words = set(stored["stop_words"])
    stored_language = stored.get("language", DEFAULT_LANGUAGE)
    conflicting_options = []
    if language not in (None, stored_language):
        conflicting_options += ["language"]
    if (stemmer and stemmer != stored["stemmer"]) or (
        stoplist is not None
        and load_stop_words(stoplist, version).union(stored.get("extra_stop_words", ())) != stored_words
    ):
        conflicting_options += ["stoplist", "stemmer"]
    if not extra_words <= stored_words:
        conflicting_options += ["extra_stop_words"]
    if conflicting_options:
        raise InputError(
            f"The collection was made with the {stored['stoplist']} stop list and the {stored['stemmer']} "
            f"stemmer. Append without {' and '.join(map(format_option, conflicting_options))}."
        )
    return stored


def _detect_unspaced_language(words: list[str]) -> str | None:
    """Return the language whose script most of `words` are in, if it is one of `_SCRIPT_PATTERNS`."""
    counts = Counter(
        language
        for word in words
        if not word.isascii()
        for language, pattern in _SCRIPT_PATTERNS.items()
        if regex.search(pattern, word)
    )
    if 2 * counts.total() <= len(words):
        return None
    if counts["japanese"] > _MIN_KANA_SHARE * counts.total():
        return "japanese"
    return counts.most_common(1)[0][0]


def _detect_language_by_stop_words(words: list[str]) -> str | None:
    """Return the language whose stop list has the most of `words`, if it has `_MIN_MATCH_COUNT`."""
    spellings = [(word, fold_stop_word(word)) for word in words]
    counts: Counter[str] = Counter()
    for language, code in LANGUAGE_CODES.items():
        stop_words = stopwordsiso.stopwords(code)
        counts[language] = sum(not stop_words.isdisjoint(variants) for variants in spellings)
    language, match_count = counts.most_common(1)[0]
    # These pairs share most stop words, so the lengths of their lists would decide.
    if language == "russian" and any(set(word) & _UKRAINIAN_LETTERS for word in words):
        language = "ukrainian"
    elif language == "malay" and counts["indonesian"] >= _MIN_MATCH_COUNT:
        language = "indonesian"
    return language if match_count >= _MIN_MATCH_COUNT and language != DEFAULT_LANGUAGE else None


def describe_language_mismatch(collection: Collection) -> str | None:
    """Return a message if `collection` has an English stop list but is plainly in another language."""
    analysis = collection.analysis
    if analysis["stoplist"] in ("none", "custom", *LANGUAGE_CODES):
        return None
    # A segment's new terms are stored by descending frequency.
    lines = collection.segments[0].read_table("words").split(b"\n", 4 * _SAMPLED_WORD_COUNT)[:-1]
    words = [word for line in lines if not (word := line.decode()).isdigit()][:_SAMPLED_WORD_COUNT]
    unspaced_language = _detect_unspaced_language(words)
    language = unspaced_language or _detect_language_by_stop_words(words)
    if language is None:
        if len(words) < _MIN_MATCH_COUNT or 2 * sum(map(str.isascii, words)) >= len(words):
            return None
        return (
            f"The text does not look English. Ingest again with {format_option('language')}, "
            f"or with a file of stop words as {format_option('stoplist')}."
        )
    diagnosis = f"The text looks {language.title()}, not English."
    option = format_option("language", language)
    if unspaced_language and get_analysis_version(analysis) > 1:
        return f"{diagnosis} It is indexed by character pairs. Optionally, {option} removes its stop words."
    return f"{diagnosis} Ingest again with {option}, which sets the stop list and the stemmer."
