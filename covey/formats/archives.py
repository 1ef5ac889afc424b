"""Iteration over tar and zip archives, with the integrity checks that the standard library omits."""

import os
import re
import stat
import struct
import tarfile
import zipfile
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

from covey.formats.streams import (
    CHUNK_BYTES,
    MAX_RECORD_BYTES,
    ByteStream,
    MalformedInputError,
    iter_chunks,
    spool_chunks,
    translate_decoding_errors,
)
from covey.formats.unsupported import describe_zip_container

_LINK_SKIP_REASON = "a link or device"

_TAR_SUFFIX = re.compile(r"(?i)\.(tar(\.(gz|bz2|xz|zst|z))?|tgz|tbz2?|txz|tzst)$")
_TAR_SIGNATURE_RANGE = slice(257, 263)
ZIP_LOCAL_HEADER_SIGNATURE = b"PK\3\4"
_ZIP_END_SIGNATURE = b"PK\5\6"
_ZIP64_END_SIGNATURE = b"PK\6\6"
# The signature and total entry count of each end-of-central-directory record (PKWARE APPNOTE 4.3.14-16).
_ZIP_END_RECORD = struct.Struct("<4s6xH10x")
_ZIP64_END_RECORD = struct.Struct("<4s28xQ16x20x")  # Includes the locator that follows it.
_ZIP_MAX_COMMENT_BYTES = 0xFFFF
_ZIP_ENCRYPTED_FLAG = 1


class ArchiveEntry(NamedTuple):
    """A file in an archive. Exactly one of `chunks`, `skip_reason` and `error` is set."""

    path: str
    chunks: Iterator[bytes] | None = None
    skip_reason: str = ""
    error: MalformedInputError | None = None  # The entry's header is corrupt, so `path` may be too.


def make_path_sort_key(path: str) -> tuple[list[str], str]:
    """Return a key that sorts paths component by component, ignoring case except to break ties."""
    return path.casefold().split("/"), path


def defer_error(error: MalformedInputError) -> Iterator[bytes]:
    """Raise `error` when the first chunk is read, so that the archive's later entries remain readable."""
    yield from ()
    raise error


class _TarInput:
    """A forward-only file object for `tarfile`, which records the result of the last read."""

    def __init__(self, stream: ByteStream) -> None:
        self._stream = stream
        self._offset = 0
        self.last_read = b""

    def read(self, size: int) -> bytes:
        if not 0 <= size <= MAX_RECORD_BYTES:
            raise tarfile.ReadError(f"invalid header size {size} at byte {self._offset}")
        self.last_read = self._stream.read(size)
        self._offset += len(self.last_read)
        return self.last_read

    def tell(self) -> int:
        return self._offset

    def seek(self, offset: int) -> None:
        if offset < self._offset:
            raise tarfile.ReadError(f"invalid member offset {offset}")
        while self._offset < offset:
            if not self.read(min(offset - self._offset, CHUNK_BYTES)):
                raise tarfile.ReadError("unexpected end of data")


def _iter_tar_entries(stream: ByteStream) -> Iterator[ArchiveEntry]:
    if stream.limit.is_eager:
        # Parsing many small members is far slower than decompressing them, so check the size first.
        stream = stream.replace_chunks(spool_chunks(stream))
    file: Any = _TarInput(stream)
    with tarfile.open(fileobj=file, mode="r:", stream=True) as archive:  # type: ignore[call-overload]
        while member := archive.next():
            if member.isfile():
                yield ArchiveEntry(member.name, iter_chunks(archive.extractfile(member)))
            elif not member.isdir():
                yield ArchiveEntry(member.name, skip_reason=_LINK_SKIP_REASON)
    # tarfile stops silently at any missing, corrupt or zeroed header. The real end of an archive is
    # a zero block followed only by zeros. Reading them also verifies a compressed archive's checksum.
    header_offset = file.tell() - len(file.last_read)
    if file.last_read != bytes(tarfile.BLOCKSIZE):
        raise tarfile.ReadError(f"missing or invalid tar header at byte {header_offset}")
    if any(chunk != bytes(len(chunk)) for chunk in stream):
        raise tarfile.ReadError(f"data follows the end-of-archive block at byte {header_offset}")


def _validate_zip_directory(file: IO[bytes], entries: list[zipfile.ZipInfo]) -> None:
    """Raise `BadZipFile` unless `entries` is the complete central directory."""
    file_size = file.seek(0, os.SEEK_END)
    file.seek(max(0, file_size - _ZIP_MAX_COMMENT_BYTES - _ZIP_END_RECORD.size - _ZIP64_END_RECORD.size))
    tail = file.read()
    end_offset = tail.rindex(
        _ZIP_END_SIGNATURE, 0, len(tail) - _ZIP_END_RECORD.size + len(_ZIP_END_SIGNATURE)
    )
    _, expected_count = _ZIP_END_RECORD.unpack_from(tail, end_offset)
    # Writers without ZIP64 support let the 16-bit count wrap around or saturate.
    valid_counts = {len(entries) & 0xFFFF, min(len(entries), 0xFFFF)}
    if end_offset >= _ZIP64_END_RECORD.size:
        signature, zip64_count = _ZIP64_END_RECORD.unpack_from(tail, end_offset - _ZIP64_END_RECORD.size)
        if signature == _ZIP64_END_SIGNATURE:
            expected_count = zip64_count
            valid_counts = {len(entries)}
    if expected_count not in valid_counts:
        raise zipfile.BadZipFile(
            f"the central directory has {len(entries)} entries, but the end record declares {expected_count}"
        )
    offsets = [entry.header_offset for entry in entries]
    if len(set(offsets)) < len(offsets) or not all(0 <= offset < file_size for offset in offsets):
        raise zipfile.BadZipFile("the central directory has an invalid member offset")
    # In a truncated or concatenated file, zipfile can find the directory of an embedded archive.
    file.seek(0)
    if file.read(4) == ZIP_LOCAL_HEADER_SIGNATURE and 0 not in offsets:
        raise zipfile.BadZipFile("the central directory omits the first member")


def _open_zip_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo, name: str) -> IO[bytes] | None:
    """Open `member`, or return None if it is encrypted or uses an unsupported feature."""
    with translate_decoding_errors(name):
        try:
            return archive.open(member)
        except RuntimeError:
            return None


def _describe_unsupported_member(member: zipfile.ZipInfo) -> str:
    if member.flag_bits & _ZIP_ENCRYPTED_FLAG:
        return "this member is encrypted"
    return f"this member uses an unsupported zip feature (method {member.compress_type})"


def _iter_zip_entries(stream: ByteStream) -> Iterator[ArchiveEntry]:
    with stream.open_seekable() as file, zipfile.ZipFile(file) as archive:
        _validate_zip_directory(file, archive.infolist())
        if skip_reason := describe_zip_container(set(archive.namelist())):
            yield ArchiveEntry("", skip_reason=skip_reason)
            return
        for member in sorted(archive.infolist(), key=lambda member: make_path_sort_key(member.filename)):
            name = f"{stream.name}/{member.filename}"
            # Opening compares the entry with its local header, so a corrupt name cannot hide a member.
            try:
                member_file = _open_zip_member(archive, member, name)
            except MalformedInputError as error:
                yield ArchiveEntry(member.filename, error=error)
                continue
            if member_file is None:
                if not member.is_dir():
                    problem = _describe_unsupported_member(member)
                    yield ArchiveEntry(member.filename, defer_error(MalformedInputError(name, problem)))
                continue
            with member_file:
                if stat.S_ISLNK(member.external_attr >> 16):
                    yield ArchiveEntry(member.filename, skip_reason=_LINK_SKIP_REASON)
                elif not member.is_dir():
                    yield ArchiveEntry(member.filename, iter_chunks(member_file))


def open_archive(stream: ByteStream) -> Iterator[ArchiveEntry] | None:
    """Return an iterator over the entries of `stream`, or None if it is not an archive.

    Tar entries come in stored order, and zip entries sorted by path. Read each before the next, and
    iterate inside `translate_decoding_errors`.
    """
    head = stream.peek(tarfile.BLOCKSIZE)
    if head[_TAR_SIGNATURE_RANGE] in (b"ustar\0", b"ustar ") and b"\0" in head:
        return _iter_tar_entries(stream)
    if head.startswith((ZIP_LOCAL_HEADER_SIGNATURE, _ZIP_END_SIGNATURE)):
        return _iter_zip_entries(stream)
    # Without a signature, the suffix identifies an archive whose first header is corrupt or truncated.
    if not head or b"\0" in head:
        if _TAR_SUFFIX.search(stream.name):
            return _iter_tar_entries(stream)
        if stream.name.lower().endswith(".zip"):
            return _iter_zip_entries(stream)
    return None
