"""Stop lists: the named ones, those of languages, and those in a user's file."""

from collections.abc import Iterable
from os import PathLike
from os.path import isfile
from pathlib import Path

lazy import RAKE
lazy import stopwordsiso

from covey.errors import InputError, format_option
from covey.formats.encodings import read_text
from covey.ingest.analysis.analyzer import normalize_words, split_words
from covey.ingest.analysis.languages import DEFAULT_LANGUAGE, LANGUAGE_CODES

type Stoplist = str | PathLike[str] | Iterable[str]

DEFAULT_STOPLIST = "smart"
_RAKE_FUNCTION_NAMES = {
    "smart": "SmartStopList",
    "fox": "FoxStopList",
    "nltk": "NLTKStopList",
    "mysql": "MySQLStopList",
}
_STOPLIST_NAMES = (*_RAKE_FUNCTION_NAMES, "none")
# Some stopwordsiso lists include frequent nouns and adjectives. These name topics, so they are indexed.
_CONTENT_WORDS = {
    "german": "ei ernst gott mensch menschen mittel ordnung recht rechte",
    "italian": "ansa citta città comprare consiglio futuro gente gruppo mondo paese registrazione uomo vita",
    "portuguese": "apoio conselho estado grupo noite obra povo sistema trabalho valor viagem área",
    "russian": "белый вечер взгляд вода война вопрос глаз голова голос город дверь деньги дорога друг душа "
    "жена женщина жизнь земля книга комната лицо люди мать машина мир мира москва народ нога ночь окно "
    "отец плечо правда путь работа ребенок россия рука русский свет сила слово советский стол страна "
    "товарищ улица утро человек",
    "spanish": "acuerdo estado estados pais poder trabajo valor",
}


def get_stoplist_name(stoplist: Stoplist) -> str:
    """Return the name that a collection stores for `stoplist`: "custom" for a file or an iterable."""
    name = str(stoplist).lower()
    if name in LANGUAGE_CODES and isinstance(stoplist, str):
        return DEFAULT_STOPLIST if name == DEFAULT_LANGUAGE else name
    return name if name in _STOPLIST_NAMES else "custom"


def _read_entries(path: str | PathLike[str]) -> list[str]:
    # Comments start with # in SMART's file format, and with | in Snowball's.
    return [line.partition("#")[0].partition("|")[0] for line in read_text(path).splitlines()]


def load_stoplist(stoplist: Stoplist) -> Iterable[str]:
    """Return the unnormalized entries of `stoplist`, which is a name, a path or an iterable of words."""
    if not isinstance(stoplist, str | PathLike):
        return stoplist
    name = get_stoplist_name(stoplist)
    if name == "none":
        return []
    if name in _RAKE_FUNCTION_NAMES:
        return getattr(RAKE, _RAKE_FUNCTION_NAMES[name])()
    if name in LANGUAGE_CODES:
        return stopwordsiso.stopwords(LANGUAGE_CODES[name]) - set(_CONTENT_WORDS.get(name, "").split())
    if not Path(stoplist).exists():
        raise InputError(
            f"{stoplist}: no such stop list. Pass a file, a language, or one of {', '.join(_STOPLIST_NAMES)}."
        )
    return _read_entries(stoplist)


def load_stop_words(stoplist: Stoplist, version: int) -> set[str]:
    """Return the normalized words of `stoplist`."""
    entries = load_stoplist(stoplist)
    if get_stoplist_name(stoplist) not in LANGUAGE_CODES:
        return set(normalize_words(entries, version))
    # The words of a phrase, and the bigrams of a long entry, may also occur as content words.
    return {words[0] for entry in entries if len(words := split_words(entry.lower(), version)) == 1}


def load_extra_stop_words(extra_stop_words: Stoplist, version: int) -> set[str]:
    """Return the normalized words of a file, of a comma-separated string, or of an iterable of words."""
    if not isinstance(extra_stop_words, str | PathLike):
        return set(normalize_words(extra_stop_words, version))
    text = str(extra_stop_words)
    looks_like_path = "," not in text and ("/" in text or text.lower().endswith((".txt", ".csv", ".lst")))
    if not (isinstance(extra_stop_words, PathLike) or looks_like_path or isfile(text)):
        return set(normalize_words([text], version))
    if not Path(extra_stop_words).exists():
        raise InputError(
            f"{extra_stop_words}: no such file. "
            f"Pass {format_option('extra_stop_words')} a file, or words separated by commas."
        )
    return set(normalize_words(_read_entries(extra_stop_words), version))
