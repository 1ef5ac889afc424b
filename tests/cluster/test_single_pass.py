import pickle
import sys
from fractions import Fraction

import numpy as np
import pytest
from helpers import EDGE_CASE_KINDS, make_edge_case_rows, normalize_rows, run_mpi, sum_by_label
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import covey

MPI_SCRIPT = """
import pickle, sys, covey
from pathlib import Path
from mpi4py import MPI
from covey.cluster.single_pass import components
from covey.cluster.single_pass.batch_assignment import BatchAssigner

assign_documents, round_counts = BatchAssigner.assign_documents, {}
def count_round(assigner, *masks):
    round_counts[assigner] = round_counts.get(assigner, 0) + 1
    return assign_documents(assigner, *masks)
BatchAssigner.assign_documents = count_round

world, directory, labels = MPI.COMM_WORLD, Path(sys.argv[1]), []
for index, (X, parameters) in enumerate(pickle.loads((directory / "cases").read_bytes())):
    # Alternate between unlimited speculation and a fall-back after about one round.
    components._ROUND_COST, components._MAX_CRITICAL_PATH_FRACTION = 0, 0.75 if index % 5 == 0 else 1e9
    labels.append(covey.SinglePass(**parameters, threads=1, comm=world).fit(X).labels_)
(directory / str(world.rank)).write_bytes(pickle.dumps((labels, max(round_counts.values()))))
"""


def compute_sequential_labels(X, threshold, best=False):
    sums, sizes, labels = np.zeros((0, X.shape[1])), [], []
    for row in X:
        cosines = normalize_rows(sums / np.array(sizes)[:, None]) @ normalize_rows(row[None])[0]
        min_cosine = max(threshold, cosines.max(initial=-1)) if best else threshold
        matches = np.flatnonzero(cosines >= min_cosine - 1e-12)
        labels.append(-1 if not row.any() else matches[0] if len(matches) else len(sums))
        if labels[-1] == len(sums):
            sums, sizes = np.vstack([sums, row]), [*sizes, 1]
        elif labels[-1] >= 0:
            sums[labels[-1]] += row
            sizes[labels[-1]] += 1
    return np.array(labels)


@pytest.mark.parametrize("kind", EDGE_CASE_KINDS)
@pytest.mark.parametrize("threshold", [-0.2, 0, 0.2, 0.5, 0.8, 1])
@pytest.mark.parametrize("assignment", ["first", "best"])
def test_every_batch_size_gives_the_sequential_result(kind, threshold, assignment):
    X = make_edge_case_rows(kind, 160, 7)
    expected = compute_sequential_labels(X, threshold, assignment == "best")
    for batch, threads in ((7, 1), (70, 2), (2048, 3)):
        model = covey.SinglePass(threshold, assignment=assignment, batch_size=batch, threads=threads)
        assert_array_equal(model.fit(sparse.csr_array(X)).labels_, expected)


@pytest.mark.parametrize("threshold", ["0.5", "0.6", "0.8", "1"])
@pytest.mark.parametrize("batch", [1, 5, 500])
def test_cosine_equal_to_threshold_joins_cluster(threshold, batch):
    X = np.random.default_rng(0).choice([0, 0, 0, 1, 1, 3, 4], size=(250, 4))
    X = np.vstack([[1, 0, 0, 0], [1, 1, 1, 1], [3, 4, 0, 0], [4, 3, 0, 0], X[X.any(axis=1)]])
    for start, exact_cosine in ((1, "0.5"), (2, "0.6"), (3, "0.8"), (0, "1")):
        if threshold == exact_cosine:
            X[1] = X[start]
    sums, expected = [], []
    for row in X:
        matches = [
            int(row @ cluster_sum) ** 2
            >= Fraction(threshold) ** 2 * int(row @ row) * int(cluster_sum @ cluster_sum)
            for cluster_sum in sums
        ]
        expected.append(matches.index(True) if any(matches) else len(sums))
        sums += [] if any(matches) else [0]
        sums[expected[-1]] = sums[expected[-1]] + row
    assert expected[:2] == [0, 0]
    assert_array_equal(covey.SinglePass(float(threshold), batch_size=batch).fit(X).labels_, expected)


def test_partial_fit_continues_the_pass():
    X = make_edge_case_rows("empty", 300, 0)
    model = covey.SinglePass(0.4)
    labels = np.concatenate([model.partial_fit(part).labels_ for part in np.split(X, [1, 120])])
    assert_array_equal(labels, compute_sequential_labels(X, 0.4))
    assert_allclose(model.cluster_centers_.toarray(), normalize_rows(sum_by_label(X, labels)), atol=1e-12)
    assert_array_equal(model.fit(X).labels_, labels)


@pytest.mark.parametrize("name", ["random", "unique-ascending"])
def test_document_order_matches_oracle(name):
    X = make_edge_case_rows("sparse", 200, 0)
    order = np.random.default_rng(3).permutation(200)
    if name == "unique-ascending":
        order = np.argsort((X != 0).sum(axis=1), kind="stable")
    assert_array_equal(
        covey.SinglePass(0.4, order=name, random_state=3).fit(X).labels_[order],
        compute_sequential_labels(X[order], 0.4),
    )


def test_wikipedia_counts_match_oracle(data):
    counts = sparse.csr_array(sparse.load_npz(data / "wikipedia-100k-counts.npz"))[:400]
    counts = counts[:, np.unique(counts.indices)]
    assert_array_equal(
        covey.SinglePass(0.2, batch_size=150).fit(counts).labels_,
        compute_sequential_labels(counts.toarray() * 1.0, 0.2),
    )


def test_unique_ascending_order_ignores_explicit_zeros():
    X = sparse.csr_array(([1.0, 0.0, 0.0, 1.0, 1.0], [0, 1, 2, 1, 2], [0, 3, 5]))
    assert_array_equal(covey.SinglePass(order="unique-ascending").fit(X).labels_, [0, 1])


def make_drifting_rows(seed):
    """Return short rows of counts, among which a sum often reaches a row that none of its members does."""
    rng = np.random.default_rng(seed)
    X = np.zeros((240, 60))
    np.add.at(X, (np.arange(240)[:, None], rng.integers(60, size=(240, 5))), 1)
    X[rng.integers(240, size=10)] = X[rng.integers(240, size=10)]
    X[rng.integers(240, size=5)] = 0
    return X


@pytest.mark.parametrize("rank_count", [2, 3, 4])
def test_speculative_assignment_gives_the_sequential_result(rank_count, tmp_path):
    inputs = [(make_edge_case_rows(kind, 100, rank_count), 0.6) for kind in EDGE_CASE_KINDS]
    inputs += [(make_edge_case_rows("signed", 100, 0), threshold) for threshold in (-0.2, 0.8)]
    inputs += [(make_drifting_rows(8 * rank_count + seed), 0.4 + seed % 3 / 20) for seed in range(8)]
    cases = [
        (X, {"threshold": threshold, "assignment": assignment, "batch_size": batch_size})
        for X, threshold in inputs
        for assignment, batch_size in (("first", 80), ("best", 130))
    ]
    (tmp_path / "cases").write_bytes(pickle.dumps(cases))
    run_mpi(rank_count, sys.executable, "-m", "mpi4py", "-c", MPI_SCRIPT, tmp_path)
    results = [pickle.loads((tmp_path / str(rank)).read_bytes()) for rank in range(rank_count)]
    assert results[0][1] > 1  # Some batch had a conflict.
    for index, (X, parameters) in enumerate(cases):
        expected = compute_sequential_labels(X, parameters["threshold"], parameters["assignment"] == "best")
        for labels, _ in results:
            assert_array_equal(labels[index], expected)
