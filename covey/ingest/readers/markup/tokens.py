"""Kernels that scan one token of SGML or HTML: a tag, an entity, a comment or a CDATA section."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from covey.ingest.readers.markup.schema import HASH_MASK, Syntax
from covey.kernels.simd import compare_equal, find_lowest_bit, load_vector
from covey.runtime.jit import inline_no_alloc, kernel_no_alloc

SCAN_WIDTH = 32  # Bytes that are searched at once.
_CASE_BIT = 32
SPACE = ord(" ")
EXCLAMATION = ord("!")
_DOUBLE_QUOTE = ord('"')
_HASH = ord("#")
_SINGLE_QUOTE = ord("'")
_ZERO = ord("0")
_NINE = ord("9")
_COLON = ord(":")
_SEMICOLON = ord(";")
QUESTION = ord("?")
OPEN_BRACKET = ord("[")
_UNDERSCORE = ord("_")
_LOWER_A = ord("a")
_LOWER_F = ord("f")
_LOWER_X = ord("x")
_LOWER_Z = ord("z")
LESS, GREATER, SLASH, AMPERSAND, DASH, CLOSE_BRACKET, _EQUALS, LINE_FEED = np.frombuffer(
    b"<>/&-]=\n", np.uint8
)

ByteArray = NDArray[np.uint8]


@inline_no_alloc
def is_letter(byte: int) -> bool:
    return _LOWER_A <= byte | _CASE_BIT <= _LOWER_Z


@kernel_no_alloc
def find_byte(source: ByteArray, offset: int, end: int, byte: int | np.uint8) -> int:
    """Return the offset of the first `byte` in `source[offset:end]`, or `end`."""
    while offset < end and offset + SCAN_WIDTH <= len(source):
        mask = compare_equal(load_vector(source, offset, SCAN_WIDTH), byte)
        if mask:
            return min(offset + find_lowest_bit(mask), end)
        offset = min(offset + SCAN_WIDTH, end)
    while offset < end and source[offset] != byte:
        offset += 1
    return offset


@kernel_no_alloc
def search_sorted(keys: NDArray[np.int64], key: int) -> int:
    """Return the index of `key` in the ascending `keys` by binary search, or -1."""
    low, high = 0, len(keys)
    while low < high:
        middle = (low + high) // 2
        if keys[middle] < key:
            low = middle + 1
        else:
            high = middle
    return low if low < len(keys) and keys[low] == key else -1


@kernel_no_alloc
def parse_tag(source: ByteArray, offset: int, end: int, is_html: Any) -> tuple[int, int]:
    """Return the key of the lowercased tag at `offset` and its end offset, or (0, 0) if this < is text.

    Unless `is_html`, the first attribute must have a value, so that "x<y and z>w" remains text.
    """
    offset += 1
    offset += offset < end and source[offset] == SLASH
    if offset == end or not is_letter(source[offset]):
        return 0, 0
    key = 0
    while offset < end and (
        is_letter(source[offset])
        or _ZERO <= source[offset] <= _COLON
        or source[offset] == DASH
        or source[offset] == _UNDERSCORE
    ):
        key = (
            key * 131 + (source[offset] | _CASE_BIT if is_letter(source[offset]) else source[offset])
        ) & HASH_MASK
        offset += 1
    if offset == end or (source[offset] > SPACE and source[offset] != GREATER and source[offset] != SLASH):
        return 0, 0
    attribute_count = 0
    has_attribute_value = is_html
    while offset < end and source[offset] != GREATER and source[offset] != LESS:
        byte = source[offset]
        if byte == _EQUALS:
            has_attribute_value |= attribute_count == 1
            if offset + 1 < end and (
                source[offset + 1] == _DOUBLE_QUOTE or source[offset + 1] == _SINGLE_QUOTE
            ):
                closing_quote = find_byte(source, offset + 2, min(end, offset + 2000), source[offset + 1])
                if closing_quote + 1 < end and source[closing_quote] == source[offset + 1] and is_html:
                    offset = closing_quote
        elif byte > SPACE and byte != SLASH and (source[offset - 1] <= SPACE or source[offset - 1] == SLASH):
            attribute_count += 1
        offset += 1
    if offset < end and source[offset] == GREATER and (has_attribute_value or attribute_count == 0):
        return key, offset + 1
    return 0, 0


@kernel_no_alloc
def find_section_end(source: ByteArray, offset: int, end: int, byte: int | np.uint8) -> int:
    """Return the offset after the next two `byte` and a >, that is --> or ]]>, or 0 if there is none."""
    while offset < end:
        offset = find_byte(source, offset, end, GREATER) + 1
        if offset <= end and source[offset - 2] == byte and source[offset - 3] == byte:
            return offset
    return 0


@kernel_no_alloc
def parse_entity(source: ByteArray, offset: int, end: int, syntax: Syntax) -> tuple[int, int]:
    """Return the code point of the entity at `offset` and its end offset, or (0, 0) if this & is text."""
    key = 0
    stop = offset + 1
    end = min(end, offset + 34)
    if stop + 1 < end and source[stop] == _HASH:
        base = 16 if source[stop + 1] | _CASE_BIT == _LOWER_X else 10
        digits_start = stop = stop + (2 if base == 16 else 1)
        while stop < end and (
            _ZERO <= source[stop] <= _NINE
            or (base == 16 and _LOWER_A <= source[stop] | _CASE_BIT <= _LOWER_F)
        ):
            key = min(key * base + (source[stop] & 15) + 9 * (source[stop] > _NINE), 0x110000)
            stop += 1
        if not digits_start < stop < end or source[stop] != _SEMICOLON:
            return 0, 0
        if 128 <= key < 160:
            key = syntax.cp1252_code_points[key - 128]
        return 32 if (key < 32 and key != 10) or key > 0x10FFFF or 0xD800 <= key < 0xE000 else key, stop + 1
    while stop < end and (is_letter(source[stop]) or _ZERO <= source[stop] <= _NINE):
        key = (key * 131 + source[stop]) & HASH_MASK
        stop += 1
    entity_index = search_sorted(syntax.entities, key)
    if stop == end or source[stop] != _SEMICOLON or entity_index < 0:
        return 0, 0
    return syntax.code_points[entity_index], stop + 1
