"""Enumeration of the files in a source, and of the members of its archives."""

import os
import re
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

from covey.errors import InputError
from covey.formats.archives import (
    ZIP_LOCAL_HEADER_SIGNATURE,
    ArchiveEntry,
    defer_error,
    make_path_sort_key,
    open_archive,
)
from covey.formats.compression import decompress_stream
from covey.formats.streams import SMALL_FILE_BYTES, ByteStream, MalformedInputError, translate_decoding_errors
from covey.index.manifest import is_collection
from covey.ingest.batch import ReaderOptions
from covey.ingest.readers.registry import find_reader_by_suffix, get_reader

_EXCLUDED = "excluded"
_COMPRESSION_SUFFIX = re.compile(r"(?i)\.(gz|bz2|xz|zst)$")
# Control bytes, unless a byte order mark or Parquet's signature precedes them.
_UNKNOWN_BINARY = re.compile(rb"(?s)(?!\xff\xfe|\xfe\xff|\0\0\xfe\xff|PAR1).*?[\0-\x08]")
_BINARY_PEEK_BYTES = 512


class SourceFile(NamedTuple):
    """A stored file of a source."""

    path: Path
    relative_path: str  # The path within the source, or "" if the file is the source.
    size: int = 0
    skip_reason: str = ""  # The reason for skipping the file, if there is one.


class Member(NamedTuple):
    """A decompressed file or archive member. It has either a `stream` or a `skip_reason`."""

    name: str
    relative_path: str
    stream: ByteStream | None = None
    skip_reason: str = ""


def get_exclusion_reason(relative_path: str, options: ReaderOptions, parent_path: str = "") -> str:
    """Return "hidden" or "excluded" if `relative_path` is skipped, and "" otherwise.

    Hidden files include the lock files of Microsoft Office, whose names start with "~$".
    A pattern of `options.exclude` may match any consecutive components of `parent_path/relative_path`.
    """
    if any(
        (part.startswith((".", "~$")) and part != "..") or part == "__MACOSX"
        for part in relative_path.split("/")
    ):
        return "hidden"
    parts = f"{parent_path}/{relative_path}".strip("/").casefold().split("/")
    for pattern in options.exclude:
        glob = re.sub(r"^(\./|/|\*\*/)+|(/\*\*|/)$", "", pattern.casefold())
        for start, stop in combinations(range(len(parts) + 1), 2):
            subpath = "/".join(parts[start:stop])
            if fnmatchcase(subpath, glob) or fnmatchcase(f"/{subpath}", glob):
                return _EXCLUDED
    return ""


def list_files(
    source: Path, options: ReaderOptions, visited_paths: dict[tuple[int, int], Path]
) -> Iterator[SourceFile]:
    """Yield the files of `source`, depth first and sorted by name, following symbolic links.

    `visited_paths` maps (device, inode) to the first path that reached it, and is updated. A file or
    directory that is reached again is skipped, but distinct hard links are all read.
    """
    if str(source) == "-":
        yield SourceFile(source, "")
        return
    if not source.exists():
        raise InputError(f"{source}: no such file or directory. Check the path.")
    stack = [(source, "")]
    while stack:
        path, relative_path = stack.pop()
        skip_reason = get_exclusion_reason(relative_path, options, source.name)
        if options.exclude and os.path.abspath(path) in map(os.path.abspath, options.exclude):
            skip_reason = _EXCLUDED
        if not skip_reason and not path.exists():
            skip_reason = "a link that leads nowhere"
        if not skip_reason:
            status = path.stat()
            is_directory = stat.S_ISDIR(status.st_mode)
            first_path = visited_paths.setdefault((status.st_dev, status.st_ino), path)
            if first_path is not path and (
                is_directory or status.st_nlink == 1 or first_path.resolve() == path.resolve()
            ):
                skip_reason = f"already read as {first_path}"
            elif is_directory and is_collection(path):
                skip_reason = "a covey collection"
            elif is_directory:
                names = sorted((child.name for child in path.iterdir()), key=make_path_sort_key, reverse=True)
                stack += [(path / name, f"{relative_path}/{name}".lstrip("/")) for name in names]
                continue
            elif relative_path and not stat.S_ISREG(status.st_mode):
                skip_reason = "not a regular file"
        yield SourceFile(path, relative_path, 0 if skip_reason else status.st_size, skip_reason)


def _check_decompressed_size(
    reopen: Callable[[], ByteStream], relative_path: str, options: ReaderOptions
) -> None:
    """Decompress a second copy of a file and discard it. Raise `InputError` if it exceeds a limit."""
    stream = reopen()
    stream.reopen = None
    stream.limit.is_eager = stream.limit.stored_size <= SMALL_FILE_BYTES
    # Corrupt data is reported by the pass that parses it.
    with suppress(MalformedInputError):
        for member in iter_members(stream, relative_path, options):
            with suppress(MalformedInputError):
                for _ in member.stream or ():
                    pass


def _iter_entry_members(
    entry: ArchiveEntry, archive_stream: ByteStream, archive_path: str, options: ReaderOptions
) -> Iterator[Member]:
    """Yield the members of one archive entry, which may itself be compressed or an archive."""
    entry_path = re.sub(r"^(\.?/)+", "", entry.path)
    name = f"{archive_stream.name}/{entry_path}".rstrip("/")
    relative_path = f"{archive_path}/{entry_path}".strip("/")
    skip_reason = entry.skip_reason or get_exclusion_reason(entry_path, options, archive_path)
    # A corrupt name may look hidden, so only an explicit exclusion suppresses the error.
    if skip_reason and (not entry.error or skip_reason == _EXCLUDED):
        yield Member(name, relative_path, skip_reason=skip_reason)
        return
    chunks = defer_error(entry.error) if entry.error else entry.chunks
    assert chunks is not None
    try:
        yield from iter_members(archive_stream.open_nested(chunks, name), relative_path, options)
    except MalformedInputError as error:
        yield Member(name, relative_path, ByteStream(defer_error(error), name, archive_stream.limit))


def _is_container(stream: ByteStream, relative_path: str, options: ReaderOptions) -> bool:
    """Return whether an archive is a file of a format that has its own reader, such as a workbook."""
    reader = find_reader_by_suffix(stream.name)
    if not reader and options.format and not relative_path and not stream.name.lower().endswith(".zip"):
        reader = get_reader(options.format)
    # A format with a signature of its own is never a zip file.
    is_zip = stream.peek(len(ZIP_LOCAL_HEADER_SIGNATURE)) == ZIP_LOCAL_HEADER_SIGNATURE
    return bool(is_zip and reader and reader.is_binary and not reader.signature)


def iter_members(stream: ByteStream, relative_path: str, options: ReaderOptions) -> Iterator[Member]:
    """Yield the decompressed file, or its members if it is an archive. Read each before the next."""
    if stream.reopen:
        stream.limit.preflight = partial(_check_decompressed_size, stream.reopen, relative_path, options)
    stored_depth = stream.depth
    stream = decompress_stream(stream)
    entries = open_archive(stream)
    if entries is None:
        if (
            stream.depth == stored_depth
            and _COMPRESSION_SUFFIX.search(stream.name)
            and _UNKNOWN_BINARY.match(stream.peek(_BINARY_PEEK_BYTES))
        ):
            raise MalformedInputError(stream.name, "the compression signature is missing or damaged")
        yield Member(stream.name, relative_path, stream)
    elif _is_container(stream, relative_path, options):
        yield Member(stream.name, relative_path, stream)
    else:
        with translate_decoding_errors(stream.name):
            for entry in entries:
                yield from _iter_entry_members(entry, stream, relative_path, options)
