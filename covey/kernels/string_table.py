"""Arrays of byte strings, and a hash table that interns them. Their kernels release the GIL."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from covey.kernels.simd import prefetch_element
from covey.runtime.jit import inline_no_alloc, kernel_no_alloc

STRING_PADDING = bytes(16)  # Strings are read eight bytes at a time, so their buffers end with this.

_PADDING_SIZE = len(STRING_PADDING)
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_LOW_MASK = np.uint64(0xFFFFFFFF)
_HALF_BITS = np.uint64(32)
_BYTE_MASKS = np.array([(1 << 8 * size) - 1 for size in range(9)], np.uint64)
_LINE_FEED = ord("\n")
_BATCH_SIZE = 64
_MAX_INLINE_LENGTH = 11  # Strings up to this length are stored in the slot itself.
# By length, the masks of a string's bytes in its first and in its second word.
_KEY_MASKS = _BYTE_MASKS[(np.arange(_MAX_INLINE_LENGTH + 1)[:, None] - [0, 8]).clip(0, 8)]


def encode_lines(strings: Iterable[str]) -> bytes:
    """Encode `strings`, which contain no line feed, as UTF-8 with a line feed after each."""
    return "\n".join([*strings, ""]).encode(errors="replace")


class StringArray(NamedTuple):
    """A padded buffer, and the start and stop of each string in it, shape (strings, 2)."""

    buffer: NDArray[np.uint8]
    spans: NDArray[np.uint32]

    @classmethod
    def from_lines(cls, lines: bytes) -> StringArray:
        buffer = np.frombuffer(bytearray().join([lines, STRING_PADDING]), np.uint8)
        stops = np.flatnonzero(buffer == _LINE_FEED)
        spans = np.zeros((len(stops), 2), np.uint32)
        spans[1:, 0], spans[:, 1] = stops[:-1] + 1, stops
        return cls(buffer, spans)

    def select_strings(self, selection: Any) -> StringArray:
        # Indexing each (start, stop) pair as one uint64 is several times faster than indexing rows.
        return StringArray(
            self.buffer, self.spans.view(np.uint64)[:, 0][selection].view(np.uint32).reshape(-1, 2)
        )

    def to_lines(self) -> bytes:
        """Return the strings with a line feed after each."""
        size = int((self.spans[:, 1] - self.spans[:, 0]).sum()) + len(self.spans)
        joined = np.empty(size, np.uint8)
        _join_lines(self.buffer, self.spans, joined)
        return joined.tobytes()

    def tolist(self) -> list[str]:
        return self.to_lines().decode().split("\n")[:-1]

    def compute_hashes(self) -> NDArray[np.uint64]:
        hashes = np.empty(len(self.spans), np.uint64)
        _hash_strings(self.buffer, self.spans, hashes)
        return hashes


def _define_load_uint64(typing: Any, buffer: Any, offset: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        pointer = builder.gep(data, [arguments[1]])
        return builder.load(
            builder.bitcast(pointer, context.get_value_type(types.uint64).as_pointer()), align=1
        )

    return types.uint64(buffer, types.int64), generate_code


_load_uint64: Any = intrinsic(_define_load_uint64)  # An unaligned 64-bit load from a byte buffer.


@inline_no_alloc
def _hash_string(buffer: NDArray[np.uint8], start: Any, stop: Any) -> np.uint64:
    """Return a multiplicative hash of `buffer[start:stop]`."""
    hash_value = np.uint64(stop - start) * _HASH_MULTIPLIER
    for offset in range(start, stop, 8):
        hash_value = (
            hash_value ^ (_load_uint64(buffer, offset) & _BYTE_MASKS[min(stop - offset, 8)])
        ) * _HASH_MULTIPLIER
        hash_value ^= hash_value >> _HALF_BITS
    return hash_value * _HASH_MULTIPLIER


@kernel_no_alloc
def _hash_strings(buffer: NDArray[np.uint8], spans: NDArray[np.uint32], hashes: NDArray[np.uint64]) -> None:
    for string_index in range(len(spans)):
        hashes[string_index] = _hash_string(
            buffer, np.int64(spans[string_index, 0]), np.int64(spans[string_index, 1])
        )


@kernel_no_alloc
def _join_lines(buffer: NDArray[np.uint8], spans: NDArray[np.uint32], joined: NDArray[np.uint8]) -> None:
    write_offset = 0
    for string_index in range(len(spans)):
        for offset in range(spans[string_index, 0], spans[string_index, 1]):
            joined[write_offset] = buffer[offset]
            write_offset += 1
        joined[write_offset] = _LINE_FEED
        write_offset += 1


@inline_no_alloc
def _probe_home_slots(
    buffer: NDArray[np.uint8],
    spans: NDArray[np.uint32],
    ids: NDArray[np.int32],
    slots: NDArray[np.uint64],
    keys: NDArray[np.uint64],
) -> int:
    """Write to `ids` the id of each short string that is in its home slot, and return the count of the others.

    Row i of `keys` receives the two words of string i's key and its home slot. The last column of `keys`
    receives the indices of the other strings.
    """
    for index in range(len(spans)):
        start, stop = np.int64(spans[index, 0]), np.int64(spans[index, 1])
        length = stop - start
        clamped_length = min(np.uint64(length), np.uint64(_MAX_INLINE_LENGTH))
        head = _load_uint64(buffer, start) & _KEY_MASKS[clamped_length, 0]
        tail = _load_uint64(buffer, start + 8) & _KEY_MASKS[clamped_length, 1] | np.uint64(length << 24)
        if length > _MAX_INLINE_LENGTH:
            head, tail = _hash_string(buffer, start, stop), _LOW_MASK
        hash_value = (head ^ tail * _HASH_MULTIPLIER) * _HASH_MULTIPLIER
        # The high bits of a multiplicative hash are the best mixed, so they select the slot.
        slot = (hash_value >> _HALF_BITS) * np.uint64(len(slots)) >> _HALF_BITS
        keys[index, 0], keys[index, 1], keys[index, 2] = head, tail, slot
        # Prefetch the slots of the whole batch, so that their cache misses overlap.
        prefetch_element(slots, 2 * np.int64(slot))
    miss_count = 0
    for index in range(len(spans)):
        head, tail, slot = keys[index, 0], keys[index, 1], keys[index, 2]
        ids[index] = np.int64(slots[slot, 1] >> _HALF_BITS) - 1
        keys[np.uint64(miss_count), 3] = index  # Branchless, since misses are unpredictable.
        is_key_equal = (slots[slot, 0] == head) & (slots[slot, 1] & _LOW_MASK == tail)
        # The key of the empty string equals an empty slot, and that of a long string is only a hash.
        miss_count += 1 - (is_key_equal & (tail != 0) & (tail != _LOW_MASK))
    return miss_count


@kernel_no_alloc
def _look_up_ids(
    buffer: NDArray[np.uint8],
    spans: NDArray[np.uint32],
    ids: NDArray[np.int32],
    slots: NDArray[np.uint64],
    stored: NDArray[np.uint8],
    stored_spans: NDArray[np.uint32],
    size: int,
    insert_missing: bool,
    keys: NDArray[np.uint64],
) -> tuple[int, int]:
    """Write the id of each string to `ids`, and return the number processed and the new table size.

    It stops early if the table is full. Collisions are resolved by linear probing. A slot contains a short
    string's first 8 bytes, its next 3 bytes, its length, and its id + 1. For a long string it contains the hash,
    a marker and the id + 1. `keys` is a work buffer.
    """
    slot_mask = np.uint64(len(slots) - 1)
    for batch_start in range(0, len(spans), _BATCH_SIZE):
        batch_stop = batch_start + _BATCH_SIZE
        miss_count = _probe_home_slots(
            buffer, spans[batch_start:batch_stop], ids[batch_start:batch_stop], slots, keys
        )
        for miss_index in range(miss_count):
            key_index = keys[miss_index, 3]
            string_index = batch_start + np.int64(key_index)
            head, tail, slot = keys[key_index, 0], keys[key_index, 1], keys[key_index, 2]
            start = np.int64(spans[string_index, 0])
            length = np.int64(spans[string_index, 1]) - start
            while True:
                string_id: Any = np.int64(slots[slot, 1] >> _HALF_BITS) - 1
                if (slots[slot, 0] == head) & (slots[slot, 1] & _LOW_MASK == tail):
                    if length <= _MAX_INLINE_LENGTH:
                        break
                    stored_start = np.int64(stored_spans[string_id, 0])
                    is_equal = stored_spans[string_id, 1] - stored_start == length
                    for offset in range(0, length if is_equal else 0, 8):
                        word = _load_uint64(stored, stored_start + offset)
                        difference = word ^ _load_uint64(buffer, start + offset)
                        is_equal &= difference & _BYTE_MASKS[min(int(length) - offset, 8)] == 0
                    if is_equal:
                        break
                if string_id < 0:
                    break
                slot = (slot + np.uint64(1)) & slot_mask
            if string_id < 0 and insert_missing:
                write_offset = np.int64(stored_spans[size - 1, 1]) if size else 0
                if size == len(stored_spans) or write_offset + length + _PADDING_SIZE > len(stored):
                    return int(string_index), size
                for offset in range(length):
                    stored[write_offset + offset] = buffer[start + offset]
                stored_spans[size, 0], stored_spans[size, 1] = write_offset, write_offset + length
                string_id = size
                size += 1
                slots[slot, 0], slots[slot, 1] = head, tail | np.uint64(size) << _HALF_BITS
            ids[string_index] = string_id
    return len(spans), size


def _allocate_keys() -> NDArray[np.uint64]:
    return np.empty((_BATCH_SIZE, 4), np.uint64)


class StringTable:
    """Assigns consecutive ids, from 0, to distinct strings in order of insertion.

    `capacity` is the expected number of strings; the table grows as needed. `add` is not thread-safe.
    """

    def __init__(self, capacity: int = 0) -> None:
        self._reset(capacity, 12 * capacity)

    def _reset(self, capacity: int, byte_count: int) -> None:
        capacity = 1 << max(capacity, 1000).bit_length()
        self._slots = np.zeros((2 * capacity, 2), np.uint64)
        self._strings = StringArray(
            np.zeros(max(byte_count, 12 * capacity), np.uint8), np.empty((capacity, 2), np.uint32)
        )
        self._size = 0

    @classmethod
    def from_strings(cls, strings: StringArray) -> StringTable:
        table = cls(len(strings.spans))
        table.add_strings(strings)
        return table

    def __len__(self) -> int:
        return self._size

    def get_strings(self, start: int = 0) -> StringArray:
        """Return the strings whose ids are `start` or more."""
        return self._strings.select_strings(slice(start, self._size))

    def add_strings(self, strings: StringArray) -> NDArray[np.int32]:
        """Return the id of each string, inserting those that are missing."""
        ids = np.empty(len(strings.spans), np.int32)
        processed_count = 0
        while True:
            new_count, self._size = _look_up_ids(
                strings.buffer,
                strings.spans[processed_count:],
                ids[processed_count:],
                self._slots,
                *self._strings,
                self._size,
                True,
                _allocate_keys(),
            )
            processed_count += new_count
            if processed_count == len(ids):
                return ids
            stored = self.get_strings()
            required_bytes = int(stored.spans[-1:, 1].sum()) + int(
                strings.spans[processed_count, 1] - strings.spans[processed_count, 0]
            )
            self._reset(2 * self._size, 3 * required_bytes + _PADDING_SIZE)
            self.add_strings(stored)

    def find_ids(self, strings: StringArray) -> NDArray[np.int32]:
        """Return the id of each string, or -1 if it is missing."""
        ids = np.empty(len(strings.spans), np.int32)
        _look_up_ids(*strings, ids, self._slots, *self._strings, self._size, False, _allocate_keys())
        return ids
