"""Splitting text into the words and punctuation marks from which cluster names are made."""

import re
from itertools import chain

import regex

# Scripts without spaces between words are tokenized into characters.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
UNSPACED_CHARACTER = regex.compile(_UNSPACED)
_WORD_TEMPLATE = r"(?:[A-Z]\.){{2,}}|{0}+(?:(?:['\u2019&-]|\.(?=NET|[a-z])){0}+)*(?:\+\+|\#)?"
_TOKEN = regex.compile(
    _WORD_TEMPLATE.format(rf"[\w--{_UNSPACED}]") + rf"|\S\p{{M}}*|(?<={_UNSPACED})\s", regex.VERSION1
)
# Latin letters and common punctuation. These include no combining mark and no unspaced character.
_LATIN_CHARACTERS = "".join(map(chr, chain(range(0x300), range(0x2010, 0x2028))))


def _build_latin_class(pattern: str) -> str:
    """Return a class for `re` of the Latin characters that `pattern` matches in `regex`."""
    return f"[{re.escape(''.join(regex.findall(pattern, _LATIN_CHARACTERS)))}]"


_LATIN_TEXT = re.compile(_build_latin_class("(?s).") + "*")
_LATIN_TOKEN = re.compile(_WORD_TEMPLATE.format(_build_latin_class(r"\w")) + "|" + _build_latin_class(r"\S"))


def split_tokens(text: str) -> list[str]:
    """Return the words and punctuation marks of `text`."""
    # `re` has no Unicode properties, but is several times as fast as `regex`.
    if text.isascii() or _LATIN_TEXT.fullmatch(text):
        return _LATIN_TOKEN.findall(text)
    return _TOKEN.findall(text, concurrent=False)
