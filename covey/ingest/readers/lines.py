"""Reader of text files with one document per line."""

from collections.abc import Iterator

from covey.formats.streams import ByteStream
from covey.ingest.batch import ParseTask, ReaderOptions, ReadReport, find_last_line_end, iter_record_chunks
from covey.ingest.readers.record_streams import make_utf8_converter, read_located_records


def iter_lines(
    stream: ByteStream, declared_encoding: str | None, report: ReadReport
) -> Iterator[tuple[int, str]]:
    """Yield the number and the text of each line that is not blank."""
    convert = make_utf8_converter(stream.name, declared_encoding, report)
    for data, first_line in iter_record_chunks(stream, find_last_line_end):
        text = convert(data).decode()
        for line_number, line in enumerate(text.split("\n"), first_line):
            if line and not line.isspace():
                yield line_number, line


def read_lines(
    stream: ByteStream, declared_encoding: str | None, options: ReaderOptions
) -> Iterator[ParseTask]:
    """Read each line that is not blank as a document, whose id is its file name and line number."""
    report = ReadReport()
    lines = iter_lines(stream, declared_encoding, report)
    records = ((line_number, {"id": "", "text": line}) for line_number, line in lines)
    return read_located_records(records, stream.name, report, options)
