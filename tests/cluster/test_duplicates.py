import json

import numpy as np
import pytest
from helpers import EDGE_CASE_KINDS, make_edge_case_rows, make_topical_documents, run_covey
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array

import covey
from covey.cluster import dense_index, duplicates
from covey.cluster.duplicates import find_representatives
from covey.index.vectors import MatrixVectors
from covey.runtime.context import ExecutionContext


def find_by_brute_force(matrix, threshold):
    norms = np.linalg.norm(matrix, axis=1)
    unit = matrix / np.where(norms > 0, norms, 1)[:, None]
    expected = np.full(len(matrix), -1)
    for row in np.flatnonzero(norms):
        expected[row] = row
        representatives = np.flatnonzero(expected == np.arange(len(matrix)))
        expected[row] = representatives[unit[representatives] @ unit[row] >= threshold - 1e-9][0]
    return expected


def make_matrix(kind, seed, row_count=300):
    rng = np.random.default_rng(seed)
    if kind == "ties":  # Cosines of exactly 0.25, 0.5, 0.75 and 1, and empty rows.
        return (rng.random((row_count, 12)) < 0.25).astype(float)
    if kind == "dense":
        return rng.normal(size=(20, 16))[rng.integers(20, size=row_count)] + rng.normal(
            size=(row_count, 16)
        ) * rng.choice([0, 0.2, 0.5], (row_count, 1))
    rates = 4 / np.arange(1, 601)
    matrix = rng.poisson(rates, (60, 600))[rng.integers(60, size=row_count)]
    matrix = matrix + rng.poisson(rates * rng.choice([0, 0.1, 0.5], (row_count, 1)))
    matrix = matrix * np.log(np.arange(2, 602)) * (rng.random((row_count, 1)) > 0.05)
    return matrix * rng.choice([1, -1], matrix.shape, p=[0.95, 0.05]) if kind == "signed" else matrix


@pytest.fixture(params=["dense", "prefix"])
def each_index(request, monkeypatch):
    monkeypatch.setattr(duplicates, "_MIN_DENSE_FRACTION", 0 if request.param == "dense" else 1)
    monkeypatch.setattr(dense_index, "_QUERY_BLOCK_SIZE", 4)
    monkeypatch.setattr(dense_index, "_CANDIDATE_BLOCK_SIZE", 50)


@pytest.mark.usefixtures("each_index")
@pytest.mark.parametrize("kind", ["text", "ties", "signed", "dense"])
@pytest.mark.parametrize("threshold", [0.01, 0.25, 0.5, 0.75, 0.9, 1])
@pytest.mark.parametrize("seed", range(3))
def test_representatives_match_brute_force(kind, threshold, seed):
    matrix = make_matrix(kind, seed)
    vectors = MatrixVectors(matrix if kind == "dense" else csr_array(matrix))
    actual = find_representatives(vectors, threshold, ExecutionContext(1 + seed))
    assert_array_equal(actual, find_by_brute_force(matrix, threshold))


@pytest.mark.parametrize("row_count", [0, 1, 5])
def test_zero_vectors_have_no_representative(row_count):
    vectors = MatrixVectors(csr_array((row_count, 3)))
    assert find_representatives(vectors, 0.9, ExecutionContext(2)).tolist() == [-1] * row_count


@pytest.mark.usefixtures("each_index")
@pytest.mark.parametrize("kind", EDGE_CASE_KINDS)
def test_edge_cases_match_brute_force(kind):
    matrix = make_edge_case_rows(kind, 200, 0)
    for threshold, dtype in ((0.3, np.float32), (0.97, np.float64)):
        actual = find_representatives(MatrixVectors(matrix, dtype), threshold, ExecutionContext(2))
        assert_array_equal(actual, find_by_brute_force(matrix, threshold))


def test_copies_are_not_indexed():
    rows = MatrixVectors(csr_array(np.tile([1.0, 2, 0, 3], (5000, 1)))).load_rows(ExecutionContext(1))
    index = duplicates.build_prefix_index(rows, 4, 0.9, ExecutionContext(1).pool)
    assert not index.match_rows(np.arange(5000), True).any()
    assert index.postings.lengths.tolist() == [1, 1, 0, 1]


@pytest.fixture(scope="module")
def collection(tmp_path_factory):
    documents = make_topical_documents(100)
    documents += [documents[index % 3] | {"id": f"copy{index}"} for index in range(7)]
    documents.append({"id": "blank", "text": "the"})
    return covey.ingest(documents, tmp_path_factory.mktemp("duplicates") / "collection")


@pytest.mark.parametrize(("weighting", "threshold"), [("tfidf", 0.9), ("tf", 0.8), ("bm25", 0.3), ("ltc", 1)])
def test_run_has_one_cluster_per_representative(collection, weighting, threshold):
    name = covey.find_duplicates(collection, threshold, weighting=weighting).name
    run = covey.load_run(collection, name)
    expected = find_by_brute_force(collection.vectors(weighting).toarray().astype(float), threshold)
    representatives = sorted(set(expected) - {-1})
    assert run.labels.tolist() == [representatives.index(row) if row >= 0 else -1 for row in expected]
    assert run.statistics["copies"] == 107 - len(representatives)


@pytest.mark.parametrize("options", [(), ("--ranks", 3, "--threads", 2)])
def test_command_reports_groups_and_copies(collection, options):
    arguments = "find-duplicates", collection.path, "--name", "copies", "--force", *options
    assert "3 groups of near-duplicates, with 7 copies" in run_covey(*arguments).stdout
    summary = json.loads(run_covey(*arguments, "--threshold", 0.4, "--json").stdout)
    expected = covey.find_duplicates(collection, 0.4, save=False, threads=1)
    assert summary["statistics"] == expected.statistics
    assert_array_equal(covey.load_run(collection, "copies").labels, expected.labels)


@pytest.mark.parametrize("threshold", [0, -0.5, 90, float("nan"), "0.9", None, True])
def test_invalid_threshold_is_refused(collection, threshold):
    with pytest.raises(covey.InputError, match="above 0 and at most 1"):
        covey.find_duplicates(collection, threshold)
