"""Forward-only byte streams over files and pipes, and the limits that bound their size."""

import lzma
import struct
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from compression import zstd
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

from isal import igzip_lib

from covey.errors import InputError, format_option

CHUNK_BYTES = 1 << 20
MAX_RECORD_BYTES = 64 << 20
MAX_NESTING_DEPTH = 5
# A file may decompress to EXPANSION_ALLOWANCE_BYTES plus MAX_EXPANSION_RATIO times its stored size.
MAX_EXPANSION_RATIO = 250
EXPANSION_ALLOWANCE_BYTES = 256 << 20
SMALL_FILE_BYTES = 8 << 20
SPOOL_MEMORY_BYTES = 16 << 20  # A spooled temporary file moves to disk above this size.

# These only trigger `DecompressionLimit.preflight`, so a false positive costs one extra decompression pass.
_PREFLIGHT_RATIO = 32
_PREFLIGHT_SAMPLE_BYTES = 8 << 10
_PIPE_PREFLIGHT_BYTES = 4 << 20

_DECODING_ERRORS: tuple[Any, ...] = (
    EOFError,
    OSError,
    OverflowError,
    RuntimeError,
    ValueError,
    struct.error,
    tarfile.TarError,
    zipfile.BadZipFile,
    lzma.LZMAError,
    zlib.error,
    igzip_lib.IsalError,
    zstd.ZstdError,
)


class MalformedInputError(InputError):
    """A record, or the rest of a file, is invalid. With `skip_bad`, it is reported and skipped.

    `location` and `problem` are stored in the collection's report, so they must not depend on the caller.
    """

    def __init__(self, location: str, problem: str) -> None:
        super().__init__(location, problem)
        self.location = location
        self.problem = problem
        self._hint = f"Repair the file, or pass {format_option('skip_bad', True)}"

    def __str__(self) -> str:
        return f"{self.location}: {self.problem}. {self._hint}."


def make_size_error(location: str, subject: str) -> MalformedInputError:
    """Return the error for a `subject`, such as "this document", that exceeds `MAX_RECORD_BYTES`."""
    return MalformedInputError(location, f"{subject} is over the limit of {MAX_RECORD_BYTES >> 20} MiB")


@contextmanager
def translate_decoding_errors(name: str) -> Iterator[None]:
    """Raise the errors of decompressors and archive readers as `MalformedInputError`.

    Operating-system errors propagate unchanged.
    """
    try:
        yield
    except _DECODING_ERRORS as error:
        if isinstance(error, InputError) or getattr(error, "errno", None):
            raise
        detail = str(error) or "unexpected end of data"
        raise MalformedInputError(name, f"the packed data is cut short or damaged ({detail})") from None


class DecompressionLimit:
    """Counts the decompressed bytes of one stored file, over all its layers, to refuse decompression bombs.

    Attributes
    ----------
    name : str
        The file's name, for error messages.
    stored_size : int
        The file's size in bytes. For a pipe, the number of bytes read so far.
    preflight : callable or None
        Decompresses the whole file without parsing it. It is called once if the compression ratio is
        unusually high, because parsing up to the limit takes minutes and decompressing takes seconds.
    is_eager : bool
        Whether a tar archive is fully decompressed before it is opened.
    """

    def __init__(self, name: str, stored_size: int = 0) -> None:
        self.name = name
        self.stored_size = stored_size
        self.preflight: Callable[[], None] | None = None
        self.is_eager = False
        self._decompressed_size = 0

    def add_bytes(self, size: int) -> None:
        """Count `size` decompressed bytes, and raise `InputError` if the total exceeds the limit."""
        self._decompressed_size += size
        if self._decompressed_size > EXPANSION_ALLOWANCE_BYTES + MAX_EXPANSION_RATIO * self.stored_size:
            raise InputError(
                f"{self.name}: decompresses to over {MAX_EXPANSION_RATIO} times its size. "
                "If that is expected, decompress it first."
            )

    def add_chunk(self, chunk: bytes) -> None:
        """Count a decompressed `chunk`, and run `preflight` if the data is highly compressible."""
        self.add_bytes(len(chunk))
        if self.preflight and self._decompressed_size > CHUNK_BYTES and self._is_highly_compressible(chunk):
            preflight = self.preflight
            self.preflight = None
            preflight()

    def _is_highly_compressible(self, chunk: bytes) -> bool:
        if self._decompressed_size > CHUNK_BYTES + _PREFLIGHT_RATIO * self.stored_size:
            return True
        if self.stored_size > SMALL_FILE_BYTES or len(chunk) < CHUNK_BYTES // 2:
            return False
        compressed_sample = zstd.compress(chunk[:_PREFLIGHT_SAMPLE_BYTES], level=1)
        return len(compressed_sample) * _PREFLIGHT_RATIO < _PREFLIGHT_SAMPLE_BYTES


class ByteStream:
    """A forward-only stream of byte chunks, with lookahead.

    Attributes
    ----------
    name : str
        The path of the file or archive member, for error messages.
    limit : DecompressionLimit
        Shared by all streams that derive from one stored file.
    depth : int
        The number of compression and archive layers between this stream and the stored file.
    path : Path or None
        A regular file that holds exactly these bytes, if there is one.
    reopen : callable or None
        Returns an independent stream from the first byte. Set only on a stored file or pipe.
    """

    def __init__(
        self,
        chunks: Iterable[bytes],
        name: str,
        limit: DecompressionLimit,
        depth: int = 0,
        path: Path | None = None,
    ) -> None:
        self.name = name
        self.limit = limit
        self.depth = depth
        self.path = path
        self.reopen: Callable[[], ByteStream] | None = None
        self._chunks = iter(chunks)
        self._buffer = b""
        self._offset = 0

    def peek(self, size: int) -> bytes:
        """Return the next `size` bytes without consuming them. Fewer are returned only at the end."""
        buffered_size = len(self._buffer) - self._offset
        if buffered_size < size:
            chunks = [self._buffer[self._offset :]] if buffered_size else []
            try:
                while buffered_size < size and (chunk := next(self._chunks, None)) is not None:
                    chunks.append(chunk)
                    buffered_size += len(chunk)
            finally:
                self._buffer = b"".join(chunks)
                self._offset = 0
        return self._buffer[self._offset : self._offset + size]

    def read(self, size: int) -> bytes:
        data = self.peek(size)
        self._offset += len(data)
        return data

    def __iter__(self) -> Iterator[bytes]:
        if buffered_data := self.read(len(self._buffer) - self._offset):
            yield buffered_data
        yield from self._chunks

    def replace_chunks(self, chunks: Iterable[bytes]) -> ByteStream:
        """Return a stream of `chunks` with this stream's name, limit and depth."""
        return ByteStream(chunks, self.name, self.limit, self.depth)

    def open_nested(self, chunks: Iterable[bytes], name: str) -> ByteStream:
        """Return a stream of `chunks` that are decompressed or extracted from this one, under its limit."""
        if self.depth == MAX_NESTING_DEPTH:
            raise InputError(
                f"{name}: nested in over {MAX_NESTING_DEPTH} compression or archive layers. Extract it first."
            )

        def iter_counted_chunks() -> Iterator[bytes]:
            with translate_decoding_errors(name):
                for chunk in chunks:
                    self.limit.add_chunk(chunk)
                    yield chunk

        return ByteStream(iter_counted_chunks(), name, self.limit, self.depth + 1)

    @contextmanager
    def open_seekable(self) -> Iterator[IO[bytes]]:
        """Yield the bytes as a seekable file, for formats such as zip and Parquet that end with an index."""
        with self.path.open("rb") if self.path else tempfile.TemporaryFile() as file:
            if not self.path:
                file.writelines(self)
                file.seek(0)
            yield file


def iter_chunks(file: IO[bytes]) -> Iterator[bytes]:
    return iter(partial(file.read, CHUNK_BYTES), b"")


def spool_chunks(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Exhaust `chunks` into a temporary file before yielding any data."""
    with tempfile.SpooledTemporaryFile(SPOOL_MEMORY_BYTES) as file:
        for chunk in chunks:
            file.write(chunk)
        file.seek(0)
        yield from iter_chunks(file)


def _read_chunks(path: Path) -> Iterator[bytes]:
    is_stdin = str(path) == "-"
    with open(0 if is_stdin else path, "rb", closefd=not is_stdin) as file:
        yield from iter_chunks(file)


def _open_pipe(path: Path, name: str) -> ByteStream:
    limit = DecompressionLimit(name)
    prefix_chunks: list[bytes] = []

    def iter_counted_chunks() -> Iterator[bytes]:
        for chunk in _read_chunks(path):
            if limit.stored_size < _PIPE_PREFLIGHT_BYTES:
                prefix_chunks.append(chunk)
            limit.stored_size += len(chunk)
            yield chunk

    def replay_prefix() -> ByteStream:
        """A pipe cannot be read twice, so only its retained prefix is replayed."""
        return ByteStream(prefix_chunks, name, DecompressionLimit(name, sum(map(len, prefix_chunks))))

    stream = ByteStream(iter_counted_chunks(), name, limit)
    stream.reopen = replay_prefix
    return stream


def open_stream(path: Path) -> ByteStream:
    """Return the stored bytes of a file or pipe, or of standard input if `path` is "-"."""
    name = str(path)
    if name == "-":
        return _open_pipe(path, "standard input")
    if not path.is_file():
        return _open_pipe(path, name)
    stream = ByteStream(_read_chunks(path), name, DecompressionLimit(name, path.stat().st_size), path=path)
    stream.reopen = partial(open_stream, path)
    return stream
