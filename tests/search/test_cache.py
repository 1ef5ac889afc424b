import errno

import pytest
from helpers import make_topical_documents

import covey
from covey.index import array_cache
from covey.search import postings

QUERY = "topic1word1 common2"


@pytest.fixture
def collection(tmp_path):
    return covey.ingest(make_topical_documents(60), tmp_path / "collection")


def list_cache_entries(collection):
    return sorted((collection.path / "cache").iterdir())


def test_index_is_built_once(collection, monkeypatch):
    expected = covey.search(collection, QUERY).hits()
    monkeypatch.setattr(postings, "_build_postings", None)
    assert covey.search(collection.path, QUERY).hits() == expected


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-99], lambda data: data[:-99] + b"\xff" * 50 + data[-49:]]
)
def test_damaged_entry_is_rebuilt(collection, damage):
    expected = covey.search(collection, QUERY, model="clusters").hits()
    original_bytes = {path: path.read_bytes() for path in list_cache_entries(collection)}
    for path, data in original_bytes.items():
        path.write_bytes(damage(data))
    assert covey.search(collection, QUERY, model="clusters").hits() == expected
    assert {path: path.read_bytes() for path in list_cache_entries(collection)} == original_bytes


def test_append_invalidates_cache_entries(collection):
    run = covey.cluster(collection, "buckshot", k=4, preset="fast").name
    searches = [{}, {"model": "clusters"}, {"run": run, "top_clusters": 1}]
    for parameters in searches:
        covey.search(collection, QUERY, **parameters)
    old_entries = list_cache_entries(collection)
    covey.ingest([{"id": "new", "text": "zebra topic1word1"}], collection.path, append=True)
    for parameters in searches:
        assert covey.search(collection.path, "zebra", **parameters).hits()[0]["docno"] == "new"
    assert len(list_cache_entries(collection)) == len(old_entries) and not set(old_entries) & set(
        list_cache_entries(collection)
    )


def test_replaced_run_invalidates_shards(collection):
    postings_fractions = []
    for k in (2, 8):
        covey.cluster(collection, "buckshot", k=k, preset="fast", name="shards", force=True)
        postings_fractions.append(
            covey.search(collection, "common1", run="shards", top_clusters=1).summary()["postings_share"]
        )
    assert postings_fractions[1] < postings_fractions[0]
    assert len(list_cache_entries(collection)) == 2


def test_read_only_collection_is_searched(collection, monkeypatch, capsys):
    def raise_read_only_error(*args, **kwargs):  # File permissions do not apply to root.
        raise OSError(errno.EROFS, "Read-only file system")

    with monkeypatch.context() as patch:
        patch.setattr(array_cache, "write_checksummed", raise_read_only_error)
        hits = covey.search(collection, QUERY, model="clusters").hits()
    assert "Read-only" in capsys.readouterr().err and not list_cache_entries(collection)
    assert hits == covey.search(collection, QUERY, model="clusters").hits()
