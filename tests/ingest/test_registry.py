"""The registry of input formats."""

import sys
import zipfile
from importlib import import_module

import pytest
from samples import make_zip

import covey
from covey.ingest import detection, dispatch
from covey.ingest.readers import registry
from covey.ingest.readers.records import read_records
from covey.input_formats import READERS, Reader


@pytest.mark.parametrize("reader", READERS, ids=lambda reader: reader.name)
def test_registered_functions_exist(reader):
    assert bool(reader.read_function) == (reader.kind != "matrix")
    assert reader.is_binary or not reader.signature
    for reference in filter(None, [reader.read_function, reader.prefix_detector, reader.content_detector]):
        assert callable(registry.load_function(reference))


def test_names_and_suffixes_are_unique():
    keys = [key for reader in READERS for key in (reader.name, *reader.suffixes)]
    assert len(keys) == len(set(keys))


def test_one_entry_adds_a_zip_container_format(ingest_files, monkeypatch):
    def read_workbook(stream, declared_encoding, options):
        with stream.open_seekable() as file, zipfile.ZipFile(file) as archive:
            records = [{"id": name, "text": archive.read(name)} for name in archive.namelist()]
        return read_records(records, stream.name, options.inherit_fields("records"))

    reader = Reader("workbook", "records", "records:read_workbook", suffixes=(".workbook",), is_binary=True)
    monkeypatch.setattr(sys.modules[read_records.__module__], "read_workbook", read_workbook, raising=False)
    for module in (registry, detection):
        monkeypatch.setattr(module, "READERS", (*READERS, reader))
    collection = ingest_files({"a.zip": make_zip({"b.workbook": make_zip({"mimetype": b"red fox"})})})
    assert (collection.docnos, collection.text(0)) == (["mimetype"], "red fox")


def test_parquet_without_pyarrow_names_the_extra(ingest_files, monkeypatch):
    module_name = "covey.ingest.readers.parquet"
    monkeypatch.delitem(sys.modules, module_name, raising=False)
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    monkeypatch.setattr(dispatch, "load_function", lambda _: import_module(module_name).read_parquet)
    with pytest.raises(covey.InputError, match=r"covey\[parquet\]"):
        ingest_files({"a.parquet": b"PAR1\0"})
