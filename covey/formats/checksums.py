"""Checksum framing: a stored file is its payload, followed by the payload's XXH3-64 hash in hexadecimal.

A `salt` is hashed before the payload and is not stored. With the file's name as the salt, an intact
file that was copied from elsewhere fails verification.
"""

from collections.abc import Buffer, Iterable
from pathlib import Path

from xxhash import xxh3_64

from covey.runtime.atomic_files import write_atomically

CHECKSUM_SIZE = 16


def compute_checksum(payload: Buffer, salt: bytes = b"") -> str:
    """Return the hash of `salt` and `payload`, as `CHECKSUM_SIZE` hexadecimal digits."""
    hasher = xxh3_64(salt)
    hasher.update(memoryview(payload))
    return hasher.hexdigest()


def write_checksummed(path: Path, chunks: Iterable[Buffer], salt: bytes = b"") -> None:
    """Atomically replace `path` with the concatenated `chunks`, followed by their checksum."""
    hasher = xxh3_64(salt)
    with write_atomically(path) as temp_path, temp_path.open("wb") as file:
        for chunk in chunks:
            hasher.update(memoryview(chunk))
            file.write(chunk)
        file.write(hasher.hexdigest().encode())


def extract_payload(content: Buffer, salt: bytes = b"") -> memoryview | None:
    """Return a view of `content` without its trailing checksum, or None if that does not match."""
    view = memoryview(content)
    payload = view[:-CHECKSUM_SIZE]
    return payload if view[-CHECKSUM_SIZE:] == compute_checksum(payload, salt).encode() else None
