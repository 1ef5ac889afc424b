import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from helpers import make_topical_documents
from numpy.testing import assert_allclose, assert_array_equal
from samples import read_contents, read_stored_bytes
from scipy import sparse

import covey
from covey.errors import DamagedError
from covey.index.blocks import BLOCK_BYTES, BLOCK_PAIRS, TermCounts, pack_blocks, unpack_blocks
from covey.index.manifest import MANIFEST_NAME
from covey.ingest.queries import count_texts

FORMAT_1_DIRECTORY = Path(__file__).with_name("format-1")


def ingest_counts(counts, directory, **options):
    sparse.save_npz(directory / "counts.npz", sparse.csr_array(counts))
    return covey.ingest(directory / "counts.npz", directory / "c", **options)


def make_random_counts(rng):
    """Return rows that are empty, small, exactly a block, and several blocks."""
    sizes = rng.choice([0, 1, 40, 3000, BLOCK_PAIRS - 2, BLOCK_PAIRS - 1, BLOCK_PAIRS, 23_818], 30)
    counts = np.zeros((len(sizes), 24_000), np.int32)
    for row, size in zip(counts, sizes, strict=True):
        row[rng.choice(len(row), size, replace=False)] = rng.choice([1, 2, 70_000], size)
    return counts


@pytest.mark.parametrize("seed", range(5))
def test_counts_round_trip_through_blocks(tmp_path, seed):
    rng = np.random.default_rng(seed)
    counts = make_random_counts(rng)
    collection = ingest_counts(counts, tmp_path)
    assert_array_equal(collection.counts().toarray(), counts)
    for start, stop in np.sort(rng.integers(31, size=(5, 2))):
        assert_array_equal(collection.counts(start, stop).toarray(), counts[start:stop])
        assert_array_equal(
            collection.compute_document_frequencies(stop + (stop == 0)),
            (counts[: stop + (stop == 0)] > 0).sum(axis=0),
        )
    for positions in (rng.integers(30, size=9), [3, 17, 29], []):
        assert_array_equal(collection.read_counts(positions).toarray(), counts[positions])
    assert_array_equal(collection.lengths, counts.sum(axis=1))
    with pytest.raises(IndexError):
        collection.read_counts([30])


def test_vector_file_layout_matches_documentation(tmp_path):
    counts = make_random_counts(np.random.default_rng(9))
    collection = ingest_counts(counts, tmp_path)
    pairs = np.fromfile(next(collection.path.glob("*.vectors")), "<u4").reshape(-1, 2)
    assert pairs.nbytes % BLOCK_BYTES == 0
    offsets = collection.segments[0].read_array("places")
    for row, offset, next_offset in zip(counts, offsets, [*offsets[1:], len(pairs)], strict=True):
        (terms,) = np.nonzero(row)
        assert pairs[offset : offset + 1 + len(terms)].tolist() == [
            [row.sum(), len(terms)],
            *np.c_[row[terms], terms].tolist(),
        ]
        if len(terms) < BLOCK_PAIRS:
            assert offset // BLOCK_PAIRS == (offset + len(terms)) // BLOCK_PAIRS
        else:
            assert offset % BLOCK_PAIRS == next_offset % BLOCK_PAIRS == 0


def fuzz_block_reader(round_count, seed=0):
    """Decode invalid rows and offsets under valid checksums. Every accepted row must be valid."""
    rng, accepted_count = np.random.default_rng(seed), 0
    for _ in range(round_count):
        indptr = np.cumsum([0, *rng.integers(3, size=3)])
        terms, counts = rng.integers(-1, 9, (2, indptr[-1]), np.int32)
        blocks = pack_blocks(TermCounts(indptr, terms % 9, counts), np.zeros(9, np.int32))
        offsets = blocks.offsets + rng.choice([0, 0, 0, 0, 1, -9, BLOCK_PAIRS - 1, 2**40], 3)
        rows = TermCounts(indptr, np.empty_like(terms), np.empty_like(counts))
        if unpack_blocks(blocks.pairs, blocks.checksums, offsets, 8, rows) < 0:
            accepted_count += 1
            assert ((rows.terms >= 0) & (rows.terms < 8) & (rows.counts > 0)).all()
            assert all((np.diff(row) > 0).all() for row in np.split(rows.terms, indptr[1:-1]))
    assert 0 < accepted_count < round_count


def test_invalid_documents_are_rejected():
    fuzz_block_reader(2000)


@pytest.mark.parametrize("weighting", ["tfidf", "tf", "bm25", "ltc"])
@pytest.mark.parametrize("documents", [40, 120, 200])
def test_weights_match_formulas(monkeypatch, tmp_path, weighting, documents):
    monkeypatch.setattr("covey.index.weighting._IDF_TABLE_SIZE", 20)  # Some frequencies exceed this.
    rng = np.random.default_rng(documents)
    counts = rng.poisson(np.geomspace(2, 0.002, 60), (200, 60))
    counts[3], counts[4], counts[5, 0], counts[:, -1], counts[4, -1] = 0, 0, 1000, 0, 2
    collection = ingest_counts(counts, tmp_path)
    df = np.maximum((counts[:documents] > 0).sum(axis=0), 1)
    expected = counts.astype(float)
    if weighting != "tf":
        if weighting == "tfidf":
            expected = np.log(1 + counts) * np.log((documents + 1) / df) ** 1.5
        elif weighting == "ltc":
            expected = (counts > 0) * (1 + np.log(np.maximum(counts, 1))) * np.log((documents + 1) / df)
        else:
            lengths = counts.sum(axis=1, keepdims=True) / counts[:documents].sum(axis=1).mean()
            expected = counts * 2.2 / (counts + 1.2 * (0.25 + 0.75 * lengths))
            expected *= np.log(1 + (documents - df + 0.5) / (df + 0.5))
        if documents >= 100:
            expected[np.ix_(counts[:, df >= 2].any(axis=1), df < 2)] = 0
        expected /= np.maximum(np.linalg.norm(expected, axis=1, keepdims=True), 1e-300)
    actual = collection.build_term_weighting(weighting, documents)(collection.counts(), np.float64)
    assert_allclose(actual.toarray(), expected, rtol=1e-12)
    assert actual.nnz == np.count_nonzero(expected)
    if documents == len(collection):
        assert_allclose(collection.vectors(weighting).toarray(), expected, rtol=1e-6)


@pytest.mark.parametrize("texts", [["cat dog"] * 3, ["cat"], ["cat", "dog"], [f"w{n}" for n in range(150)]])
def test_small_collections_have_unit_vectors(tmp_path, texts):
    vectors = covey.ingest(enumerate(texts), tmp_path / "c").vectors()
    assert_allclose((vectors * vectors).sum(axis=1), 1, rtol=1e-6)


def test_collection_of_only_stop_words_has_no_terms(tmp_path):
    collection = covey.ingest([("a", "the"), ("b", "")], tmp_path / "c")
    assert collection.vectors().shape == (2, 0)
    assert count_texts(collection, ["cat"]).nnz == 0
    assert covey.verify(collection) == {"documents": 2, "runs": 0}


def test_appends_equal_one_ingest(tmp_path, monkeypatch):
    monkeypatch.setattr("covey.index.collection._MAX_OPEN_SEGMENTS", 2)
    monkeypatch.setattr("covey.index.collection._TERMS_PER_CHUNK", 500)
    documents = make_topical_documents(300, topics=30)
    reference, initial = (
        covey.ingest(documents, tmp_path / "whole"),
        covey.ingest(documents[:110], tmp_path / "c"),
    )
    initial_bytes = read_stored_bytes(initial.path)
    for start, stop in ((110, 111), (100, 200), (200, 300), (0, 5)):
        appended = covey.ingest(documents[start:stop], initial.path, append=True)
    assert (read_contents(appended), appended.labels, len(appended.segments)) == (
        read_contents(reference),
        reference.labels,
        4,
    )
    assert list(appended.texts([299, 0, 110])) == [documents[index]["text"] for index in (299, 0, 110)]
    assert_array_equal(
        appended.compute_document_frequencies()[np.argsort(appended.terms)],
        reference.compute_document_frequencies()[np.argsort(reference.terms)],
    )
    assert_allclose(
        (appended.vectors() @ appended.vectors().T).toarray(),
        (reference.vectors() @ reference.vectors().T).toarray(),
        atol=1e-6,
    )
    old_weights = appended.build_term_weighting("tfidf", 110)(appended.counts(0, 110))
    assert (old_weights[:, : initial.term_count] != initial.vectors()).nnz == 0
    assert initial_bytes.items() - read_stored_bytes(initial.path).items() == {
        (MANIFEST_NAME, initial_bytes[MANIFEST_NAME])
    }
    with pytest.raises(covey.InputError, match="the id D0 is also at the collection"):
        covey.ingest([("D0", "other")], initial.path, append=True)


def test_concurrent_and_unpickled_readers_agree(tmp_path):
    collection = covey.ingest(make_topical_documents(50), tmp_path / "c")
    with ThreadPoolExecutor(4) as pool:
        actual = list(pool.map(read_contents, [covey.Collection(collection.path)] * 8))
    assert actual == [read_contents(pickle.loads(pickle.dumps(collection)))] * 8


def test_format_1_collection_opens(tmp_path):
    collection = covey.Collection(shutil.copytree(FORMAT_1_DIRECTORY, tmp_path / "c"))
    assert read_contents(collection) == [
        ("a", "Cats", {"cat": 2, "chase": 1, "mice": 1}),
        ("b", "", {"dog": 1, "chase": 1, "cat": 1}),
        ("c", "", {"café": 1, "dog": 1}),
    ]
    assert (collection.labels, collection.text(2)) == (["pets", "", ""], "Café dogs")
    assert covey.load_run(collection, "one").labels.tolist() == [0, 0]
    assert covey.verify(collection) == {"documents": 3, "runs": 1}


def test_every_flipped_byte_and_truncation_is_reported(tmp_path):
    directory, rng = shutil.copytree(FORMAT_1_DIRECTORY, tmp_path / "c"), np.random.default_rng(0)
    for name, stored in read_stored_bytes(directory).items():
        corruptions = [stored[:-1], stored[: len(stored) // 2], b"", stored + b"\n"]
        for index in {0, 8, len(stored) - 1, *rng.integers(len(stored), size=60).tolist()}:
            corruptions.append(
                stored[:index] + bytes([stored[index] ^ 1 << rng.integers(8)]) + stored[index + 1 :]
            )
        for corruption in corruptions:
            (directory / name).write_bytes(corruption)
            with pytest.raises(
                DamagedError, match=f"{name}: damaged" + ("" if name == MANIFEST_NAME else ".*block")
            ):
                covey.verify(directory)
        (directory / name).write_bytes(stored)


def test_damaged_block_is_reported_and_force_replaces_it(tmp_path):
    counts = np.ones((4, BLOCK_PAIRS - 1), int)
    collection = ingest_counts(counts, tmp_path)
    with next(collection.path.glob("*.vectors")).open("r+b") as file:
        file.seek(2 * BLOCK_BYTES + 99)
        file.write(b"\xff")
    assert collection.counts(0, 2).sum() == counts[:2].sum()
    with pytest.raises(DamagedError, match="vectors: damaged .block 2 "):
        collection.vectors()
    assert ingest_counts(counts, tmp_path, force=True).counts().sum() == counts.sum()


def test_newer_format_version_is_refused(tmp_path):
    manifest = shutil.copytree(FORMAT_1_DIRECTORY, tmp_path / "c") / MANIFEST_NAME
    manifest.write_text(manifest.read_text().replace('"format": 1', '"format": 3'))
    with pytest.raises(covey.InputError, match="format version 3 is newer"):
        covey.Collection(tmp_path / "c")
