"""Corrupt archives, corrupt compressed data and decompression bombs."""

import bz2
import gzip
import io
import lzma
import struct
import tarfile
import zipfile
from compression import zstd

import pytest

import covey
from covey.formats.streams import ByteStream, DecompressionLimit, MalformedInputError, open_stream
from covey.ingest.batch import ReaderOptions
from covey.ingest.sources import iter_members

FILES = {f"{index}.txt": f"harbour tide {index} ".encode() * 5 for index in range(3)}
ZIP_METHODS = [
    zipfile.ZIP_STORED,
    zipfile.ZIP_DEFLATED,
    zipfile.ZIP_BZIP2,
    zipfile.ZIP_LZMA,
    zipfile.ZIP_ZSTANDARD,
]


def compress_zstd(data):
    return zstd.compress(data, options={zstd.CompressionParameter.checksum_flag: 1})


COMPRESSORS = {"a.gz": gzip.compress, "a.bz2": bz2.compress, "a.xz": lzma.compress, "a.zst": compress_zstd}


def make_tar(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def make_zip(files, method=zipfile.ZIP_STORED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def read_members(data, name):
    stream = ByteStream([bytes(data)], name, DecompressionLimit(name, len(data)))
    return {
        member.relative_path: b"".join(member.stream or ())
        for member in iter_members(stream, "", ReaderOptions())
    }


def assert_intact_or_refused(data, name, expected):
    try:
        assert read_members(data, name) == expected
    except MalformedInputError as error:
        assert str(error).startswith(name)


def flip_bits(data, offset, mask):
    return data[:offset] + bytes([data[offset] ^ mask]) + data[offset + 1 :]


@pytest.mark.parametrize("size", [0, 100, 512, 520, 1024, 1100, 2048, 3072, 3100])
def test_truncated_tar_is_refused(size):
    with pytest.raises(MalformedInputError, match="a.tar"):
        read_members(make_tar(FILES)[:size], "a.tar")


@pytest.mark.parametrize("header_offset", [0, 1024, 2048])
def test_corrupt_or_zeroed_tar_header_is_refused(header_offset):
    data = make_tar(FILES)
    variants = [flip_bits(data, header_offset + offset, 1) for offset in (0, 130, 257)]
    variants += [data[:header_offset] + bytes(size) + data[header_offset + size :] for size in (512, 1000)]
    for variant in variants[: 4 if header_offset == 2048 else 5]:
        with pytest.raises(MalformedInputError, match="a.tar"):
            read_members(variant, "a.tar")


def test_tar_with_extended_headers_and_skipped_members_is_read():
    files = {"é" * 200: b"tide", ".hidden": b"x" * 3_000_000, "b": b"pier" * 600_000}
    assert read_members(make_tar(files), "a.tar") == files | {".hidden": b""}


@pytest.mark.parametrize("method", ZIP_METHODS)
def test_corrupt_zip_is_intact_or_refused(method):
    data = make_zip(FILES, method)
    assert read_members(data, "a.zip") == FILES
    for offset in range(len(data)):
        for mask in (0x01, 0x80):
            assert_intact_or_refused(flip_bits(data, offset, mask), "a.zip", FILES)
    for size in range(6, len(data), 7):
        with pytest.raises(MalformedInputError, match="a.zip"):
            read_members(data[:size], "a.zip")


def test_zip_directory_with_missing_entries_is_refused():
    data = bytearray(make_zip(FILES))
    data[data.index(b"PK\1\2") + 33] = 1  # The first entry's comment length now covers the other entries.
    with pytest.raises(MalformedInputError, match="1 entries, but the end record declares 3"):
        read_members(data, "a.zip")


def test_zip_truncated_after_nested_zip_is_refused():
    data = make_zip({"inner.zip": make_zip(FILES), "last.txt": b"pier"})
    with pytest.raises(MalformedInputError, match="omits the first member"):
        read_members(data[: data.index(b"last.txt")], "a.zip")


def test_zip64_is_read(monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP_FILECOUNT_LIMIT", 1)
    data = make_zip(FILES)
    assert b"PK\6\6" in data
    assert read_members(data, "a.zip") == FILES


@pytest.mark.parametrize(("offset", "value", "problem"), [(8, 1, "encrypted"), (10, 9, "unsupported")])
def test_unreadable_zip_member_is_named_and_can_be_skipped(ingest_files, offset, value, problem):
    data = bytearray(make_zip(FILES))
    data[data.index(b"PK\1\2") + offset] = value
    with pytest.raises(covey.InputError, match=f"a.zip/0.txt: .*{problem}"):
        ingest_files({"a.zip": bytes(data)})
    assert len(ingest_files({"a.zip": bytes(data)}, skip_bad=True)) == 2


@pytest.mark.parametrize(("name", "compress"), COMPRESSORS.items())
def test_corrupt_compressed_data_is_intact_or_refused(name, compress):
    data = compress(FILES["0.txt"])
    for offset in range(len(data)):
        assert_intact_or_refused(flip_bits(data, offset, 0x10), name, {"": FILES["0.txt"]})


def test_zstd_skippable_frames_and_long_window_are_read():
    compressor = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 31})
    frame = compressor.compress(b"harbour ") + compressor.flush()
    skippable_frame = struct.pack("<III", 0x184D2A50, 4, len(frame))
    assert read_members((skippable_frame + frame) * 2, "a.zst") == {"": b"harbour " * 2}


LINES = b"1\tab\n" * 200_000
BOMBS = {
    "gzip": lambda: gzip.compress(LINES) * 60,
    "bzip2": lambda: bz2.compress(LINES[:100_000]) * 600,
    "xz": lambda: lzma.compress(LINES) * 60,
    "zstd": lambda: zstd.compress(LINES) * 60,
    "zip": lambda: make_zip({str(index): LINES for index in range(60)}, zipfile.ZIP_ZSTANDARD),
    "nested": lambda: gzip.compress(make_tar({str(index): zstd.compress(LINES) for index in range(60)})),
}


@pytest.mark.parametrize("name", BOMBS)
def test_bomb_is_refused_before_its_records_are_parsed(tmp_path, monkeypatch, name):
    monkeypatch.setattr("covey.formats.streams.EXPANSION_ALLOWANCE_BYTES", 20 << 20)
    (tmp_path / name).write_bytes(BOMBS[name]())
    delivered_bytes = 0
    with pytest.raises(covey.InputError, match="250 times"):
        for member in iter_members(open_stream(tmp_path / name), "", ReaderOptions()):
            for chunk in member.stream:
                delivered_bytes += len(chunk)
    assert delivered_bytes <= 3 << 20


def test_highly_compressible_file_within_limit_is_read(ingest_files):
    rows = b"".join(b"%d\t%s\n" % (index, b"harbour " * 10_000) for index in range(100))
    assert ingest_files({"a.tsv.zst": zstd.compress(rows)}).lengths.tolist() == [10_000] * 100
