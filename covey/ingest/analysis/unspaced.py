"""Raw tokens for scripts that do not separate words with spaces: overlapping character bigrams.

A unit is a character with its combining marks, and in Thai and Lao with its dependent vowels. A run of
units yields each adjacent pair, or its only unit. A run of katakana, usually a loanword, is one token.
"""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from covey.kernels.string_table import StringArray
from covey.runtime.jit import kernel_no_alloc

MAX_KATAKANA_LENGTH = 24  # A longer run is cut into tokens of this many units.

# Japanese and Korean particles and verb endings, as the tokens that they yield. They belong to the analysis
# version, so they must not change without it.
GRAMMATICAL_TOKENS = (
    "あ い う え お か が く け こ さ し す せ た だ て で と な に の は へ も や ら り る れ を ん "
    "ある あり いた いて いま いる うか うに おり から があ かっ かど きま きる くだ こと この これ さい され "
    "した して しな しま する せん その それ たが ため ださ った って てい てお てく てし でき でし です では "
    "でも とい いう とが とし とは どう ない なか なく なっ など なり なる につ には にも によ のか ので のは "
    "はあ はな まし ます ませ また まで もの よう より られ りま るか るこ ると れた れて れま れる をし "
    "는 를 은 을 에 의 수 니다 습니 합니 입니 됩니 했습 었습 있습 없습 였습 하십 십시 시오 세요 했다 한다 "
    "된다 있다 었다 였다 이다 하는 하고 하여 하지 있는 되는 되었 에서 에는 에게 으로 는데 려면"
)

# Character classes. Those from `_HAN` up start a unit.
_OTHER, _MARK, _HAN, _HIRAGANA, _KATAKANA, _HANGUL, _SOUTHEAST_ASIAN, _LEADING_VOWEL = range(8)
# Inclusive code point ranges. Later classes override earlier ones.
_CLASS_RANGES = {
    _HAN: "2E80-2FD5 3005-3007 3400-4DBF 4E00-9FFF F900-FAFF 20000-3FFFF",
    _HIRAGANA: "3041-309F",
    _KATAKANA: "30A1-30FA 30FC-30FF 31F0-31FF FF66-FF9D",
    _HANGUL: "1100-115F AC00-D7A3",
    _SOUTHEAST_ASIAN: "0E01-0E2E 0E81-0EAE 0EDC-0EDF 1000-102A 103F-103F 1780-17B3",
    _LEADING_VOWEL: "0E40-0E44 0EC0-0EC4",
    _MARK: "0E30-0E3A 0E45-0E45 0E47-0E4E 0EB0-0EBD 0EC8-0ECE 102B-103E 1160-11FF 17B4-17D3 3099-309C "
    "FE00-FE0F FF9E-FF9F E0100-E01EF",
}
_MIN_LEAD_BYTE = 0xE0  # Every character above has three or four bytes in UTF-8.
_PUNCTUATION_LEAD_BYTE = 0xE2  # Of curly quotes and dashes, which are common in English.


@cache
def _build_class_table() -> NDArray[np.uint8]:
    """Return the class of every value that four bytes of UTF-8 can encode."""
    classes = np.zeros(1 << 21, np.uint8)
    for character_class, ranges in _CLASS_RANGES.items():
        for code_range in ranges.split():
            first, last = (int(code, 16) for code in code_range.split("-"))
            classes[first : last + 1] = character_class
    return classes


def _get_classes(word: str) -> list[int]:
    """Return the class of each character of `word` that is not a combining mark."""
    classes = _build_class_table()[[ord(character) for character in word]].tolist()
    return [character_class for character_class in classes if character_class != _MARK]


def is_katakana_word(word: str) -> bool:
    return not word.isascii() and set(_get_classes(word)) == {_KATAKANA}


def is_single_unit(word: str) -> bool:
    """Return whether `word` is one unit of an unspaced script, and so shorter than a bigram."""
    classes = [] if word.isascii() else [entry for entry in _get_classes(word) if entry != _LEADING_VOWEL]
    return len(classes) == 1 and classes[0] != _OTHER


@kernel_no_alloc
def _classify_character(text: NDArray[np.uint8], offset: Any, classes: NDArray[np.uint8]) -> tuple[Any, int]:
    """Return the class and byte count of the character at `offset`. Short ones are `_OTHER` byte by byte."""
    lead_byte = np.int64(text[offset])
    if lead_byte < _MIN_LEAD_BYTE:
        return _OTHER, 1
    size = 3 if lead_byte < 0xF0 else 4
    code_point = lead_byte & (0x7F >> size)
    for index in range(offset + 1, offset + size):
        code_point = code_point << 6 | np.int64(text[index]) & 0x3F
    return np.int64(classes[code_point]), size


@kernel_no_alloc
def _split_spans(
    text: NDArray[np.uint8],
    spans: NDArray[np.uint32],
    lead_offsets: NDArray[np.int64],
    classes: NDArray[np.uint8],
    output: NDArray[np.uint32],
) -> int:
    """Copy `spans` to `output`, splitting those that contain one of `lead_offsets`, and return the count."""
    count = lead_index = 0
    for token_index in range(len(spans)):
        offset, stop = np.int64(spans[token_index, 0]), np.int64(spans[token_index, 1])
        if lead_index == len(lead_offsets) or lead_offsets[lead_index] >= stop:
            output[count, 0], output[count, 1] = offset, stop
            count += 1
            continue
        while lead_index < len(lead_offsets) and lead_offsets[lead_index] < stop:
            lead_index += 1
        previous_class, previous_start, run_length = -1, offset, 0
        while offset < stop:
            unit_start = offset
            unit_class, size = _classify_character(text, offset, classes)
            offset += size
            needs_consonant = unit_class == _LEADING_VOWEL
            if unit_class == _MARK:
                unit_class = _OTHER
            elif needs_consonant:
                unit_class = _SOUTHEAST_ASIAN
            while unit_class != _OTHER and offset < stop:
                next_class, size = _classify_character(text, offset, classes)
                if next_class != _MARK and not (needs_consonant and next_class == _SOUTHEAST_ASIAN):
                    break
                needs_consonant = False
                offset += size
            # Hiragana after a Han character is usually its inflection, so the run continues.
            continues_run = unit_class == previous_class or (
                previous_class == _HAN and unit_class == _HIRAGANA
            )
            if not continues_run or (unit_class == _KATAKANA and run_length == MAX_KATAKANA_LENGTH):
                output[count, 0] = unit_start
                count += 1
                run_length = 0
            elif run_length >= 2 and unit_class != _OTHER and unit_class != _KATAKANA:
                output[count, 0] = previous_start
                count += 1
            output[count - 1, 1] = min(offset, stop)
            previous_class, previous_start = unit_class, unit_start
            run_length += 1
    return count


def split_unspaced_tokens(raw_tokens: StringArray) -> StringArray:
    """Return `raw_tokens`, which are in text order and cover their buffer, with unspaced runs split."""
    text, spans = raw_tokens
    if text.max() < _MIN_LEAD_BYTE:
        return raw_tokens
    lead_offsets = np.flatnonzero(text >= _MIN_LEAD_BYTE)
    if (text[lead_offsets] == _PUNCTUATION_LEAD_BYTE).all():
        return raw_tokens
    # Each unit starts at most one token, and is followed by at most one token of another script.
    output = np.empty((len(spans) + 2 * len(lead_offsets), 2), np.uint32)
    count = _split_spans(text, spans, lead_offsets, _build_class_table(), output)
    return StringArray(text, output[:count])
