"""Text analysis by a collection's stored settings: tokenization, normalization, stop words and stemming."""

import unicodedata
from collections.abc import Iterable
from typing import Any

import regex

from covey.errors import InputError
from covey.ingest.analysis.stemmers import get_stemmer
from covey.ingest.analysis.tokenizer import split_raw_tokens
from covey.ingest.analysis.unspaced import GRAMMATICAL_TOKENS, split_unspaced_tokens
from covey.kernels.string_table import STRING_PADDING, StringArray, encode_lines

# Settings without a "version" key are version 1. Version 2 splits unspaced scripts into bigrams, matches
# Turkish dotted and dotless i with i, and keeps the Greek final sigma in words.
ANALYSIS_VERSION = 2

_APOSTROPHES = regex.compile("[\u2018\u2019\u02bc\u00b4\uff07]")
_FORMAT_CHARACTERS = regex.compile("[\u00ad\u200c-\u200f\u2060\ufe00-\ufe0f\ufeff]")
_SYMBOLS = regex.compile(r"\p{S}")  # Removed before NFKC, which maps some, such as ™, to letters.
_RADICALS = regex.compile("[\u2e80-\u2fd5]")  # Symbols that PDF files use for the identical Han characters.
_HAN_VARIATION_SELECTORS = regex.compile("[\U000e0100-\U000e01ef]")
_WORD = regex.compile(r"[\p{L}\p{N}][\p{L}\p{N}\p{M}]*(?:'[\p{L}\p{N}\p{M}]+)*")
_FINAL_SIGMA = regex.compile(r"(?<=[\p{L}\p{M}])σ(?![\p{L}\p{M}'])")
_CLITICS = frozenset(["s", "ll", "ve", "re", "d", "m"])
# Greek omits accents in uppercase, and so does most of its stop list.
_STOP_WORD_FOLDING = str.maketrans("ıςάέήίόύώ", "iσαεηιουω")


def split_words(text: str, version: int = ANALYSIS_VERSION) -> list[str]:
    """Return the words of `text` after NFKC normalization and case folding, with inner apostrophes.

    The ASCII letters of `text` must be lowercase. Runs of unspaced scripts are not split.
    """
    if not text.isascii():
        if not text.isalpha() or "\u02bc" in text:
            if version > 1:
                text = _HAN_VARIATION_SELECTORS.sub("", text)
                text = _RADICALS.sub(lambda match: unicodedata.normalize("NFKC", match[0]), text)
            text = _SYMBOLS.sub(" ", _FORMAT_CHARACTERS.sub("", _APOSTROPHES.sub("'", text)))
        text = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())
        if version > 1:
            text = text.replace("i\u0307", "i")  # Case folding maps İ to i and a combining dot.
            text = text.replace("\u0e4d\u0e32", "\u0e33")  # NFKC decomposes the Thai vowel sara am.
            if "σ" in text:
                text = _FINAL_SIGMA.sub("ς", text)
    return [text] if text.isalnum() else _WORD.findall(text)


def tokenize_text(text: bytearray, version: int = ANALYSIS_VERSION) -> tuple[StringArray, int]:
    """Return the raw tokens of `text`, which ends with `STRING_PADDING`, and their maximum length in bytes."""
    raw_tokens, max_length = split_raw_tokens(text)
    if version > 1 and (split_tokens := split_unspaced_tokens(raw_tokens)) is not raw_tokens:
        return split_tokens, int((split_tokens.spans[:, 1] - split_tokens.spans[:, 0]).max())
    return raw_tokens, max_length


def normalize_words(entries: Iterable[str], version: int = ANALYSIS_VERSION) -> list[str]:
    """Return the words of `entries` as the analyzer compares them with a stop list, bigrams included."""
    text = "\n".join(entries)
    if version == 1 or text.isascii():
        return split_words(text.lower(), version)
    raw_tokens, _ = tokenize_text(bytearray(text.encode(errors="replace") + STRING_PADDING), version)
    return [word for raw_token in raw_tokens.tolist() for word in split_words(raw_token, version)]


def fold_stop_word(word: str) -> str:
    """Return `word` without the differences of spelling that stop lists ignore."""
    return word if word.isascii() else word.translate(_STOP_WORD_FOLDING)


def get_analysis_version(settings: dict[str, Any]) -> int:
    """Return the version of stored `settings`, or raise `InputError` if it is unknown."""
    version: int = settings.get("version", 1)
    if version > ANALYSIS_VERSION:
        raise InputError(
            f"The collection's analysis version {version} is newer than version {ANALYSIS_VERSION}, "
            "which this covey implements. Upgrade covey."
        )
    return version


class Analyzer:
    """Splits raw tokens, removes stop words and stems, by the result of `resolve_analysis_settings`."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self.version = get_analysis_version(settings)
        self._fold_stop_word = fold_stop_word if self.version > 1 else str
        self.stop_words = frozenset(map(self._fold_stop_word, settings["stop_words"]))
        if self.version > 1 and settings["stoplist"] not in ("none", "custom"):
            self.stop_words |= set(GRAMMATICAL_TOKENS.split())
        self.stem_words = get_stemmer(settings["stemmer"])

    def is_stop_word(self, word: str) -> bool:
        return self._fold_stop_word(word) in self.stop_words

    def extract_words(self, raw_token: str) -> list[str]:
        """Return the unstemmed words to index in `raw_token`, whose ASCII letters must be lowercase."""
        words = []
        for word in split_words(raw_token, self.version):
            # Stop lists contain contractions, so check before splitting at apostrophes.
            if self.is_stop_word(word):
                continue
            if "'" not in word:
                words.append(word)
            elif not self.is_stop_word(word.removesuffix("n't")):
                first_part, *other_parts = word.split("'")
                parts = [first_part, *(part for part in other_parts if part not in _CLITICS)]
                words += [part for part in parts if not self.is_stop_word(part)]
        return words

    def encode_terms(self, words: list[str]) -> bytes:
        """Return the term of each of `words`, as lines."""
        terms = encode_lines(self.stem_words(words))
        if self.version == 1 or terms.isascii():
            return terms
        # The uppercase of Turkish ı is I, which the tokenizer lowercases to i.
        return terms.replace("ı".encode(), b"i").replace("ς".encode(), "σ".encode())
