"""Conversion of text in any encoding, with any line ends, to UTF-8 with line feeds."""

import codecs
import io
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
lazy import chardet

from covey.errors import InputError, format_option
from covey.formats.compression import decompress_stream
from covey.formats.streams import ByteStream, MalformedInputError, open_stream
from covey.formats.unsupported import describe_unsupported_binary
from covey.kernels.byte_search import find_high_bytes
from covey.kernels.indexing import Array
from covey.runtime.jit import kernel_no_alloc

_MAX_BOM_BYTES = 4
PARQUET_SIGNATURE = b"PAR1\x15"  # The fifth byte starts a Thrift structure, and rules out text.
_BINARY_FORMAT_NAMES = {
    b"PK\x03\x04": "a workbook, Word file or zip archive",
    PARQUET_SIGNATURE: "a Parquet file",
    b"%PDF-": "a PDF file",
}
# The UTF-32-LE mark starts with the UTF-16-LE mark, so it comes first.
_BOM_ENCODINGS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32le",
    codecs.BOM_UTF32_BE: "utf-32be",
    codecs.BOM_UTF16_LE: "utf-16le",
    codecs.BOM_UTF16_BE: "utf-16be",
}

# The candidates for detection. Rarer encodings would only add wrong guesses, and can be declared.
_LEGACY_ENCODINGS = (
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp866", "cp874"),
    *("iso8859-1", "iso8859-2", "iso8859-5", "iso8859-7", "koi8-r", "koi8-u"),
    *("gb18030", "big5", "cp932", "euc_jp", "cp949"),
)
_SAMPLE_BYTES = 1024
_MAX_SAMPLE_COUNT = 9
_DECLARATION_CONFIDENCE = 0.95  # chardet's confidence in a charset that the markup declares.

_WESTERN_ENCODING = "windows-1252"
_WESTERN_TABLE = "".join(bytes([code]).decode("cp1252", "ignore") or chr(code) for code in range(256))
_WESTERN_UTF8 = np.array([list(character.encode().ljust(3, b"\0")) for character in _WESTERN_TABLE], np.uint8)
_WESTERN_ERROR_HANDLER = "covey-windows-1252"
_WESTERN_PRIOR = 1.6  # Another encoding must score this many times as high.
# Text with fewer non-ASCII bytes than this count or share, such as English with names, is Windows-1252.
_MIN_EVIDENCE_BYTES = 3
_SPARSE_SHARE = 0.002
_MAX_STRAY_SHARE = 0.2  # Text is UTF-8 if at most this share of its non-ASCII bytes is invalid.
# Accented letters and punctuation in UTF-8. They show that a file merges UTF-8 and Windows-1252 records.
_UTF8_LATIN_CHARACTER = re.compile(rb"[\xc2-\xc5]|\xe2\x80")


def check_encoding(encoding: str) -> None:
    """Raise `InputError` unless `encoding` names a text codec."""
    try:
        io.TextIOWrapper(io.BytesIO(), encoding)
    except LookupError:
        raise InputError(
            f"{format_option('encoding')} cannot be {encoding!r}. Pass a name such as utf-8 or cp1251."
        ) from None


def _detect_bom_encoding(prefix: bytes) -> str | None:
    """Return the encoding that a byte order mark (BOM) at the start of `prefix` declares, if any."""
    return next((encoding for bom, encoding in _BOM_ENCODINGS.items() if prefix.startswith(bom)), None)


def _detect_wide_encoding(stream: ByteStream) -> str | None:
    """Return the encoding of `stream` if it is UTF-16 or UTF-32 without a BOM."""
    head = stream.peek(_SAMPLE_BYTES + 1)
    if b"\0" not in head:
        return None
    encoding = chardet.detect(head, max_bytes=_SAMPLE_BYTES, compat_names=False)["encoding"] or ""
    return encoding if encoding.startswith(("utf-16", "utf-32")) else None


def _transcode_chunks(stream: ByteStream, encoding: str) -> Iterator[bytes]:
    """Yield the chunks of `stream`, which is in `encoding`, as UTF-8 without a BOM."""
    decoder = codecs.getincrementaldecoder(encoding)()
    line_number = 1
    try:
        for chunk in stream:
            text = decoder.decode(chunk)
            yield (text.removeprefix("\ufeff") if line_number == 1 else text).encode()
            line_number += text.count("\n")
        decoder.decode(b"", final=True)
    except UnicodeDecodeError as error:
        line_number += error.object[: error.start].decode(encoding, "replace").count("\n")
        raise InputError(
            f"{stream.name}:{line_number}: this is not {encoding}. "
            f"Pass the file's encoding as {format_option('encoding')}."
        ) from None


def _normalize_line_ends(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Replace each CR LF and each lone CR with LF, even if a chunk boundary splits a CR LF."""
    follows_carriage_return = False
    for chunk in filter(None, chunks):
        data = chunk.removeprefix(b"\n") if follows_carriage_return else chunk
        follows_carriage_return = chunk.endswith(b"\r")
        if b"\r" in data:
            # Splitting at one byte is several times as fast as replacing a pair of bytes.
            first_part, *other_parts = data.split(b"\r")
            data = b"\n".join([first_part, *(part.removeprefix(b"\n") for part in other_parts)])
        yield data


def decode_stream(stream: ByteStream, encoding: str | None) -> tuple[ByteStream, str | None]:
    """Return `stream` with line feeds as line ends, and its declared encoding.

    The declared encoding is that of the BOM, or else `encoding`, or else a detected UTF-16 or UTF-32.
    If there is one, the result is UTF-8. If it is None, pass complete records to `convert_to_utf8`.
    """
    encoding = _detect_bom_encoding(stream.peek(_MAX_BOM_BYTES)) or encoding or _detect_wide_encoding(stream)
    chunks = _transcode_chunks(stream, encoding) if encoding else stream
    return stream.replace_chunks(_normalize_line_ends(chunks)), encoding


def _decode_western(data: bytes) -> str:
    """Decode `data` as Windows-1252, and the five bytes that it leaves undefined as Latin-1."""
    return codecs.charmap_decode(data, "strict", _WESTERN_TABLE)[0]


def _decode_invalid_bytes(error: UnicodeError) -> tuple[str, int]:
    """The codec error handler for stray Windows-1252 bytes in UTF-8."""
    assert isinstance(error, UnicodeDecodeError)
    return _decode_western(error.object[error.start : error.end]), error.end


codecs.register_error(_WESTERN_ERROR_HANDLER, _decode_invalid_bytes)


def _detect_legacy_encoding(data: bytes, offsets: NDArray[np.intp]) -> str:
    """Return the encoding of `data`, which is not UTF-8 and has non-ASCII bytes at `offsets`."""
    is_sparse = len(offsets) < _SPARSE_SHARE * len(data)
    # Words in other scripts are runs of non-ASCII bytes, whereas accented letters are mostly isolated.
    if len(offsets) < _MIN_EVIDENCE_BYTES or (is_sparse and np.mean(np.diff(offsets) == 1) < 0.5):
        return _WESTERN_ENCODING
    starts = [0]
    if len(data) > _SAMPLE_BYTES:
        # Several samples vote, because one damaged character rules out an encoding for its sample.
        # In every candidate encoding, a character starts after two ASCII bytes or after whitespace.
        follows_whitespace = np.frombuffer(data, np.uint8)[offsets - 1] <= ord(" ")
        run_starts = offsets[(np.diff(offsets, prepend=-3) > 2) | follows_whitespace]
        sample_count = min(_MAX_SAMPLE_COUNT, 1 + 2 * len(data) // _SAMPLE_BYTES)
        starts = run_starts[:: -(-len(run_starts) // sample_count)].tolist()
    scores: defaultdict[str, float] = defaultdict(float)
    for start in starts:
        for result in chardet.detect_all(
            data[start : start + _SAMPLE_BYTES + 1],
            ignore_threshold=True,
            max_bytes=_SAMPLE_BYTES,
            compat_names=False,
            include_encodings=_LEGACY_ENCODINGS,
        ):
            scores[result["encoding"] or "cp1252"] += result["confidence"]
    scores[_WESTERN_ENCODING] = _WESTERN_PRIOR * max(scores.pop("cp1252", 0), scores.pop("iso8859-1", 0))
    return max(scores, key=scores.__getitem__)


def _detect_html_encoding(data: bytes) -> str | None:
    """Return the legacy encoding that the markup in `data` declares, if `data` is valid in it."""
    result = chardet.detect(data, prefer_superset=True, compat_names=False)
    return result["encoding"] if result["confidence"] >= _DECLARATION_CONFIDENCE else None


def convert_to_utf8(data: bytes, declared_encoding: str | None, html: bool = False) -> tuple[bytes, str]:
    """Return `data` as UTF-8, and the name of its original encoding. The result depends only on the arguments.

    `data` is complete records from the result of `decode_stream`, which also returns
    `declared_encoding`. With `html`, a charset that the markup declares is used.
    """
    if declared_encoding or data.isascii():
        return data, declared_encoding or "ascii"
    with suppress(UnicodeDecodeError):
        data.decode()
        return data, "utf-8"
    codes = np.frombuffer(data, np.uint8)
    offsets = find_high_bytes(codes, 128)
    # Only the non-ASCII runs are decoded, each followed by one separator, since they are often few.
    runs = np.insert(codes[offsets], np.flatnonzero(np.diff(offsets) > 1) + 1, ord(" ")).tobytes()
    valid_runs = runs.decode(errors="ignore").encode()
    if (len(runs) - len(valid_runs)) <= _MAX_STRAY_SHARE * len(offsets):
        return data.decode(errors=_WESTERN_ERROR_HANDLER).encode(), "utf-8"
    encoding = (html and _detect_html_encoding(data)) or _detect_legacy_encoding(data, offsets)
    if encoding not in (_WESTERN_ENCODING, "cp1252"):
        return data.decode(encoding, "replace").encode(), encoding.replace("cp125", "windows-125")
    if _UTF8_LATIN_CHARACTER.search(valid_runs):
        return data.decode(errors=_WESTERN_ERROR_HANDLER).encode(), _WESTERN_ENCODING
    output = np.empty(len(data) + 2 * len(offsets), np.uint8)
    return output[: _transcode_bytes(codes, offsets, _WESTERN_UTF8, output)].tobytes(), _WESTERN_ENCODING


@kernel_no_alloc
def _transcode_bytes(codes: Array, offsets: Array, table: Array, output: Array) -> int:
    """Copy `codes`, replacing the byte at each of `offsets` by its UTF-8 in `table`. Return the length.

    Unlike a codec, this releases the GIL, and copies the ASCII between the offsets in bulk.
    """
    start = length = 0
    for index in range(len(offsets) + 1):
        stop = offsets[index] if index < len(offsets) else len(codes)
        source, target = codes[start:stop], output[length:]
        for offset in range(len(source)):
            target[offset] = source[offset]
        length += len(source)
        if stop < len(codes):
            for byte in table[codes[stop]]:
                if byte:
                    output[length] = byte
                    length += 1
        start = stop + 1
    return length


def _identify_binary_format(stream: ByteStream) -> str:
    """Return the name of the binary format of `stream`, such as "a PDF file", or "" if it has no signature."""
    head = stream.peek(_SAMPLE_BYTES)
    names = (name for signature, name in _BINARY_FORMAT_NAMES.items() if head.startswith(signature))
    return next(names, "") or describe_unsupported_binary(head, Path(stream.name).suffix).partition(",")[0]


def read_text(path: str | PathLike[str]) -> str:
    """Return the text of a small file, whatever its compression, encoding and line ends. Refuse a binary file."""
    if str(path) != "-" and (not Path(path).exists() or Path(path).is_dir()):
        raise InputError(f"{path}: no such file. Check the path.")
    try:
        stream = decompress_stream(open_stream(Path(path)))
        if not (format_name := _identify_binary_format(stream)):
            stream, declared_encoding = decode_stream(stream, None)
            format_name = "a binary file" if b"\0" in stream.peek(_SAMPLE_BYTES)[:_SAMPLE_BYTES] else ""
        if format_name:
            raise InputError(
                f"{path}: this is {format_name}, but a text file is expected. Save it as text or CSV."
            )
        return convert_to_utf8(b"".join(stream), declared_encoding)[0].decode()
    except MalformedInputError as error:
        # The callers have no `skip_bad` parameter, so the usual hint does not apply.
        raise InputError(f"{error.location}: {error.problem}. Repair the file.") from None
