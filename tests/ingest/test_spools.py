"""The ordered spool, which becomes the text file only if it has exactly that file's bytes."""

from contextlib import ExitStack

import numpy as np
import pytest
from helpers import make_topical_documents
from samples import make_sgml, read_stored_bytes

import covey
from covey.ingest import scheduling, spools
from covey.ingest.spools import OrderedSpool, Spool
from covey.runtime.communicator import Communicator


@pytest.mark.parametrize("seed", range(20))
def test_spool_has_the_batches_in_order_however_they_arrive(monkeypatch, tmp_path, seed):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(spools, "_MAX_BUFFERED_BYTES", int(rng.integers(20)))
    batches = {(group, index): rng.bytes(rng.integers(6)) for group in range(4) for index in range(3)}
    remaining_keys = list(batches)
    nonempty_keys = [key for key, data in batches.items() if data]
    is_complete = seed % 2 == 0
    path = tmp_path / "spool"
    path.touch()
    with ExitStack() as stack:
        overflow = Spool(stack.enter_context(open(tmp_path / "overflow", "w+b")))
        spool = OrderedSpool(path, tmp_path, overflow, Communicator(), stack)
        while remaining_keys:
            key = remaining_keys.pop(rng.integers(min(4, len(remaining_keys))))
            spool.write(key, batches[key])
            spool.advance_frontier(min(remaining_keys, default=key))
        spool.finish_writing()
        assert path.read_bytes() == b"".join(batches.values())
        assert spool.detach_if_equal(nonempty_keys if is_complete else nonempty_keys[1:]) == is_complete
        for key, data in batches.items():
            assert spool.pop_array(key, np.uint8).tobytes() == (b"" if is_complete else data)


@pytest.mark.parametrize("parts", [(0, 1, 2), (0, 0, 1, 2)], ids=["distinct", "a batch of repeats"])
def test_stored_bytes_equal_those_of_a_copied_spool(monkeypatch, tmp_path, parts):
    monkeypatch.setattr(scheduling, "BATCH_BYTES", 2000)
    documents = make_topical_documents(90)
    (tmp_path / "source").mkdir()
    for index, part in enumerate(parts):
        (tmp_path / f"source/{index}").write_text(make_sgml(documents[part::3]))
    collection = covey.ingest(tmp_path / "source", tmp_path / "adopted", threads=2)
    detach_if_equal = OrderedSpool.detach_if_equal
    monkeypatch.setattr(OrderedSpool, "detach_if_equal", lambda spool, _: detach_if_equal(spool, []))
    covey.ingest(tmp_path / "source", tmp_path / "copied", threads=2)
    assert read_stored_bytes(tmp_path / "adopted") == read_stored_bytes(tmp_path / "copied")
    assert documents[89]["text"] in next(collection.texts([89]))
