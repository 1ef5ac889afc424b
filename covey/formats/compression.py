"""Streaming decompression of gzip, bzip2, xz, Zstandard and Unix compress, detected by signature."""

import bz2
import io
import lzma
import re
import tempfile
from collections.abc import Callable, Iterator
from compression import zstd
from functools import partial
from typing import IO, Any, NamedTuple

import ncompress
from isal import igzip_lib

from covey.formats import streams
from covey.formats.streams import SPOOL_MEMORY_BYTES, ByteStream, DecompressionLimit, iter_chunks

_SIGNATURE_BYTES = 10
_ZSTD_OPTIONS: dict[int, int] = {zstd.DecompressionParameter.window_log_max: 31}  # For `zstd --long=31`.


def _decompress_frames(create_decompressor: Callable[[], Any], stream: ByteStream) -> Iterator[bytes]:
    """Decompress concatenated frames (gzip members), skipping any zero padding between them.

    `gzip.open` and its equivalents decompress 8 KiB per call, and would wait for the GIL after each.
    """
    decompressor = None
    for data in stream:
        while data or (decompressor and not decompressor.needs_input):
            if decompressor is None:
                data = data.lstrip(b"\0")
                if not data:
                    break
                decompressor = create_decompressor()
            yield decompressor.decompress(data, streams.CHUNK_BYTES)
            data = b""
            if decompressor.eof:
                data = decompressor.unused_data
                decompressor = None
    if decompressor:
        raise EOFError("it ends early")


class _LimitedWriter(io.RawIOBase):
    """Writes to `file`, and counts every byte against `limit`."""

    def __init__(self, file: IO[bytes], limit: DecompressionLimit) -> None:
        self._file = file
        self._limit = limit

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._limit.add_bytes(len(data))
        return self._file.write(data)


def _decompress_lzw(stream: ByteStream) -> Iterator[bytes]:
    """Decompress the output of Unix `compress`. ncompress is not incremental, so the result is spooled."""
    with stream.open_seekable() as file, tempfile.SpooledTemporaryFile(SPOOL_MEMORY_BYTES) as output:
        # The size of a pipe is known only now that `open_seekable` has read all of it.
        limit = DecompressionLimit(stream.limit.name, stream.limit.stored_size)
        with io.BufferedWriter(_LimitedWriter(output, limit), streams.CHUNK_BYTES) as writer:
            ncompress.decompress(file, writer)
        output.seek(0)
        yield from iter_chunks(output)


class _Codec(NamedTuple):
    signature: re.Pattern[bytes]
    decompress: Callable[[ByteStream], Iterator[bytes]]


_CODECS = (
    _Codec(
        re.compile(rb"\x1f\x8b"),
        partial(_decompress_frames, partial(igzip_lib.IgzipDecompressor, igzip_lib.DECOMP_GZIP)),
    ),
    _Codec(re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P)"), partial(_decompress_frames, bz2.BZ2Decompressor)),
    _Codec(re.compile(rb"\xfd7zXZ"), partial(_decompress_frames, lzma.LZMADecompressor)),
    _Codec(
        # The second alternative is a skippable frame, which pzstd writes before each data frame.
        re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"),
        partial(_decompress_frames, partial(zstd.ZstdDecompressor, options=_ZSTD_OPTIONS)),
    ),
    _Codec(re.compile(rb"\x1f\x9d"), _decompress_lzw),
)


def decompress_stream(stream: ByteStream) -> ByteStream:
    """Return `stream` with every layer of compression removed. An uncompressed stream is returned as is."""
    for codec in _CODECS:
        if codec.signature.match(stream.peek(_SIGNATURE_BYTES)):
            return decompress_stream(stream.open_nested(codec.decompress(stream), stream.name))
    return stream
