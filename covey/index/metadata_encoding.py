"""The stored form of a metadata column: each document's value as one line of text, empty if missing.

Values are stored as they were read and are typed on access, so that an append can change the type of a
field without loss. Two bytes that never occur in UTF-8 stand for a line feed and start a list item.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import orjson

ITEM_PREFIX = b"\xff"
_ESCAPED_LINE_FEED = b"\xfe"
# A whole column is joined as `str` with these placeholders, which are then translated.
_VALUE_PLACEHOLDER, _ITEM_PLACEHOLDER = "\0", "\1"
_PLACEHOLDER_TRANSLATION = bytes.maketrans(b"\n\0\1", _ESCAPED_LINE_FEED + b"\n" + ITEM_PREFIX)
_UTF8_TRANSLATION = bytes.maketrans(b"\n" + ITEM_PREFIX, _ESCAPED_LINE_FEED + b"\n")
_NULL_TYPE_NAMES = ("NoneType", "NAType", "NaTType")


def _encode_scalar(value: Any) -> bytes:
    if isinstance(value, str):
        text = value
    elif isinstance(value, bytes):
        text = value.decode(errors="replace")
    elif isinstance(value, bool | np.bool_):
        text = "true" if value else "false"
    elif isinstance(value, dict | list | tuple):
        try:
            text = orjson.dumps(value, default=str, option=orjson.OPT_NON_STR_KEYS).decode()
        except orjson.JSONEncodeError:  # An integer exceeds 64 bits, or a string has a lone surrogate.
            text = str(value)
    elif type(value).__name__ in _NULL_TYPE_NAMES or (
        isinstance(value, float | np.generic) and value != value
    ):
        text = ""
    else:
        text = str(value)
    return text.encode(errors="replace").replace(b"\n", _ESCAPED_LINE_FEED)


def _encode_value(value: Any) -> bytes:
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, set | frozenset):
        value = sorted(value, key=str)
    if isinstance(value, list | tuple):
        return b"".join(ITEM_PREFIX + item for item in map(_encode_scalar, value) if item)
    return _encode_scalar(value)


def _encode_uniform_column(values: list[Any]) -> bytes | None:
    """Encode a column of only numbers, only strings or only lists of strings in bulk. Otherwise return None."""
    types = set(map(type, values))
    value_types = types - {type(None)}
    item_count = 0
    try:
        if value_types <= {int, float, bool}:
            return orjson.dumps(values)[1:-1].replace(b"null", b"").replace(b",", b"\n") + b"\n"
        if value_types == {list}:
            item_count = sum(map(len, filter(None, values)))
            values = [_ITEM_PLACEHOLDER + _ITEM_PLACEHOLDER.join(items) if items else "" for items in values]
        elif value_types != {str}:
            return None
        elif types != value_types:
            values = [value or "" for value in values]
    except TypeError:  # An integer exceeds 64 bits, or a list item is not a string.
        return None
    joined = _VALUE_PLACEHOLDER.join(values).encode(errors="replace")
    if joined.count(0) != len(values) - 1 or joined.count(1) != item_count:
        return None
    return joined.translate(_PLACEHOLDER_TRANSLATION) + b"\n"


def encode_column(values: Sequence[Any]) -> bytes:
    """Return one line for each of the Python `values`."""
    values = list(values)
    return (values and _encode_uniform_column(values)) or b"".join(
        _encode_value(value) + b"\n" for value in values
    )


def encode_utf8_column(values: list[bytes]) -> bytes:
    """Return one line for each of `values`, which are valid UTF-8, without decoding them."""
    return ITEM_PREFIX.join([*values, b""]).translate(_UTF8_TRANSLATION)


def decode_text(line: bytes) -> str:
    """Return the value in `line` without surrounding whitespace."""
    return line.replace(_ESCAPED_LINE_FEED, b"\n").decode().strip()


def decode_items(line: bytes) -> list[str]:
    """Return the distinct items of the list in `line`. A scalar is a list of one item."""
    return list(dict.fromkeys(filter(None, map(decode_text, line.split(ITEM_PREFIX)))))
