"""The input of format detectors: the start of a text file, with its context."""

from typing import NamedTuple

from covey.formats.delimited import HEAD_BYTES
from covey.formats.encodings import convert_to_utf8
from covey.ingest.batch import ReaderOptions, find_last_line_end


class FileSample(NamedTuple):
    """The start of a text file whose format is to be detected.

    Attributes
    ----------
    head : bytes
        The first `HEAD_BYTES` bytes of the result of `decode_stream`, or all of a shorter file.
    declared_encoding : str or None
        As returned by `decode_stream`.
    relative_path : str
        The path within the source directory or archive, or "" if the user named the file itself.
    suffix_format : str or None
        The format that the file's suffix indicates.
    options : ReaderOptions
    file_name : str
        The path of the file or archive member, for messages.
    """

    head: bytes
    declared_encoding: str | None
    relative_path: str
    suffix_format: str | None
    options: ReaderOptions
    file_name: str


def decode_head(head: bytes, declared_encoding: str | None) -> bytes:
    """Return the complete lines of `head`, a file's first `HEAD_BYTES` bytes, as UTF-8."""
    if len(head) == HEAD_BYTES:
        head = head[: find_last_line_end(head)] or head
    return convert_to_utf8(head + b"\n", declared_encoding)[0]
