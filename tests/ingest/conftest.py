import itertools

import pytest

import covey
from covey.ingest import batch, scheduling
from covey.ingest.readers import record_streams, records


@pytest.fixture
def ingest_files(tmp_path):
    """Return a function that writes `files` and ingests their directory, or the first file if `alone`."""
    source_indices = itertools.count()

    def ingest_files(files, *, first_file_only=False, **options):
        directory = tmp_path / f"source{next(source_indices)}"
        for name, content in files.items():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
        source = directory / next(iter(files)) if first_file_only else directory
        return covey.ingest(source, directory.with_suffix(".covey"), **options)

    return ingest_files


@pytest.fixture
def small_batches(monkeypatch):
    """Make every file span many reads and batches."""
    for module in (batch, record_streams, records, scheduling):
        monkeypatch.setattr(module, "BATCH_BYTES", 2000)
    monkeypatch.setattr("covey.formats.streams.CHUNK_BYTES", 701)
