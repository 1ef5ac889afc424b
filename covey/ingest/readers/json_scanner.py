"""Incremental parsing of JSON, so that an array or object may be larger than memory."""

import json
import re
from collections.abc import Iterator
from typing import Any

from covey.formats.encodings import convert_to_utf8
from covey.formats.streams import MAX_RECORD_BYTES, ByteStream, MalformedInputError, make_size_error
from covey.ingest.batch import iter_record_chunks

OVERSIZED: Any = object()  # The result of `try_read_value` for a value over `MAX_RECORD_BYTES`.
# `jq --seq` writes the record separator, U+001E, before each value.
_NON_WHITESPACE = re.compile(r"[^ \t\n\r\x1e]")
_DECODER = json.JSONDecoder()
# A value that is cut off is parsed again from its start, with this many times as much input.
_BUFFER_GROWTH_FACTOR = 16


def _find_last_token_end(data: bytes) -> int:
    """Return an offset that splits no character, number, literal or escape sequence, or 0."""
    return max(map(data.rfind, (b",", b"\n", b" "))) + 1


class JsonScanner:
    """A cursor in a stream of JSON. The standard decoder parses each value.

    Attributes
    ----------
    file_name : str
    encodings : list of str
        The distinct encodings of the input that has been read.
    """

    def __init__(self, stream: ByteStream, declared_encoding: str | None) -> None:
        self.file_name = stream.name
        self.encodings: list[str] = []
        self._declared_encoding = declared_encoding
        self._chunks = iter_record_chunks(stream, _find_last_token_end)
        self._buffer = ""
        self._offset = 0
        self._first_line = 1  # The line number at the start of `_buffer`.

    def _extend_buffer(self, min_length: int) -> bool:
        """Read until `min_length` characters follow the cursor. Return False if no input was left."""
        parts = [self._buffer[self._offset :]]
        length = len(parts[0])
        for data, first_line in self._chunks:
            if len(parts) == 1:
                self._first_line = first_line - parts[0].count("\n")
            data, encoding = convert_to_utf8(data, self._declared_encoding)
            if encoding not in self.encodings:
                self.encodings.append(encoding)
            parts.append(data.decode())
            length += len(parts[-1])
            if length >= min_length:
                break
        if len(parts) > 1:
            self._buffer = "".join(parts)
            self._offset = 0
        return len(parts) > 1

    def get_location(self) -> str:
        return f"{self.file_name}:{self._first_line + self._buffer.count('\n', 0, self._offset)}"

    def _make_syntax_error(self, problem: str) -> MalformedInputError:
        excerpt = self._buffer[self._offset : self._offset + 20]
        position = f"before {excerpt!r}" if excerpt else "at the end of the file"
        return MalformedInputError(self.get_location(), f"this is not JSON ({problem} {position})")

    def peek_character(self) -> str:
        """Skip whitespace and return the next character, or "" at the end of the file."""
        while not (match := _NON_WHITESPACE.search(self._buffer, self._offset)):
            self._offset = len(self._buffer)
            if not self._extend_buffer(1):
                return ""
        self._offset = match.start()
        return match[0]

    def _read_character(self, expected_characters: str) -> str:
        character = self.peek_character()
        if not character or character not in expected_characters:
            raise self._make_syntax_error(f"Expecting {' or '.join(map(repr, expected_characters))}")
        self._offset += 1
        return character

    def try_read_value(self) -> Any:
        """Return the next value, or `OVERSIZED` without consuming it."""
        self.peek_character()
        while True:
            try:
                value, stop = _DECODER.raw_decode(self._buffer, self._offset)
            except json.JSONDecodeError as error:
                length = len(self._buffer) - self._offset
                if error.pos == len(self._buffer) or error.msg.startswith("Unterminated string"):
                    if length > MAX_RECORD_BYTES:
                        return OVERSIZED
                    if self._extend_buffer(min(length * _BUFFER_GROWTH_FACTOR, MAX_RECORD_BYTES) + 1):
                        continue
                self._offset = error.pos
                raise self._make_syntax_error(re.sub(r"( starting)? at$", "", error.msg)) from None
            except RecursionError:
                raise MalformedInputError(self.get_location(), "this JSON is nested too deeply") from None
            except ValueError:
                raise self._make_syntax_error("An integer has too many digits") from None
            if stop - self._offset > MAX_RECORD_BYTES:
                return OVERSIZED
            self._offset = stop
            return value

    def read_value(self) -> Any:
        if (value := self.try_read_value()) is OVERSIZED:
            raise make_size_error(self.get_location(), "a JSON value that starts here")
        return value

    def iter_values(self) -> Iterator[Any]:
        """Yield each remaining top-level value."""
        while self.peek_character():
            yield self.read_value()

    def _iter_members(self, brackets: str) -> Iterator[None]:
        """Yield with the cursor before each member of a container. The caller consumes the member."""
        self._read_character(brackets[0])
        if self.peek_character() == brackets[1]:
            self._offset += 1
            return
        separators = f",{brackets[1]}"
        yield
        while self._read_character(separators) == ",":
            yield

    def iter_array_items(self) -> Iterator[Any]:
        for _ in self._iter_members("[]"):
            yield self.read_value()

    def iter_object_keys(self) -> Iterator[str]:
        """Yield each key of the next object, with the cursor before its value. The caller consumes the value."""
        for _ in self._iter_members("{}"):
            if self.peek_character() != '"':
                raise self._make_syntax_error("Expecting a property name in double quotes")
            key = self.read_value()
            self._read_character(":")
            yield key
