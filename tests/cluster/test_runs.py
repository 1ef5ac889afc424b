"""Stored runs, through Python and the command line."""

import csv
import io
import json
import os
import threading

import numpy as np
import pytest
from click.testing import CliRunner
from helpers import is_same_partition, make_topical_documents, normalize_rows, sum_by_label
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy

import covey
from covey.cli import covey as cli
from covey.cluster.hac import checkpoints
from covey.cluster.hac.matrix_free import average_linkage

DOCUMENTS = make_topical_documents(360)
DOCUMENTS[7] |= {"title": "", "text": "the of"}


@pytest.fixture
def collection(tmp_path):
    return covey.ingest(DOCUMENTS[:300], tmp_path / "c")


def invoke_cli(*arguments):
    return CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False).stdout


@pytest.mark.parametrize(
    ("method", "options", "estimator"),
    [
        ("buckshot", {"k": 9}, covey.Buckshot(9, random_state=3)),
        ("buckshot", {"k": 9, "preset": "paper"}, covey.Buckshot(9, preset="paper", random_state=3)),
        ("bisecting", {"k": 9}, covey.BisectingSphericalKMeans(9, random_state=3)),
        ("hac", {"k": 9, "min_size": 1}, covey.HAC(9)),
        (
            "single-pass",
            {"threshold": 0.4, "order": "random"},
            covey.SinglePass(0.4, order="random", random_state=3),
        ),
    ],
)
@pytest.mark.parametrize("weighting", ["tfidf", "tf", "bm25"])
def test_run_matches_estimator_with_and_without_streaming(collection, method, options, estimator, weighting):
    X = collection.vectors(weighting)
    expected = estimator.fit(X).labels_
    for memory in (None, "60K"):
        name = covey.cluster(collection, method, seed=3, weighting=weighting, memory=memory, **options).name
        run = covey.load_run(collection.path, name)
        assert_array_equal(run.labels, expected)
        rows = normalize_rows(X.toarray())
        centroids = normalize_rows(sum_by_label(rows, run.labels))
        assert_allclose(run.cosines, (rows * centroids[run.labels]).sum(axis=1), atol=1e-6)
        assert run.labels[7] == -1 and run.summary(collection)["empty"] == 1
        assert run.seconds["read"] > 0 and (run.seed, run.version) == (3, covey.__version__)


def test_run_names_are_unique_and_validated(collection):
    assert [covey.cluster(collection, k=4).name for _ in range(2)] == ["buckshot-4", "buckshot-4-2"]
    with pytest.raises(covey.InputError, match="already named buckshot-4.*force=True"):
        covey.cluster(collection, k=5, name="buckshot-4")
    covey.cluster(collection, k=5, name="buckshot-4", force=True)
    assert covey.load_run(collection, "buckshot-4").k == 5
    for name in ("../out", "/tmp/out", ".hidden", "a/b", "", "a\n", "x" * 81, "語" * 80):
        with pytest.raises(covey.InputError, match="cannot name a run"):
            covey.cluster(collection, k=4, name=name)
    with pytest.raises(covey.InputError, match="Runs: buckshot-4, buckshot-4-2"):
        covey.load_run(collection, "other")


def test_concurrent_threads_and_forks_give_equal_labels(collection):
    expected = covey.cluster(collection, k=6, save=False).labels
    if (child := os.fork()) == 0:
        os._exit(int(covey.cluster(collection, k=6).k != 6))
    callers = [threading.Thread(target=covey.cluster, args=(collection,), kwargs={"k": 6}) for _ in range(4)]
    for caller in callers:
        caller.start()
    for caller in callers:
        caller.join()
    assert os.waitpid(child, 0)[1] == 0 and len(collection.runs) == 5
    for name in collection.runs:
        assert_array_equal(covey.load_run(collection, name).labels, expected)


@pytest.mark.parametrize("method", ["buckshot", "hac", "bisecting"])
def test_duplicate_documents_give_k_clusters(tmp_path, method):
    copies = covey.ingest(
        [{"id": str(number), "text": "wheat harvest"} for number in range(3)], tmp_path / "c"
    )
    run = covey.cluster(copies, method, k=2)
    assert sorted(run.sizes) == [1, 2] and run.tightness == pytest.approx(1)


def test_refine_tightens_any_run(collection):
    for method, options in (("hac", {"k": 8}), ("single-pass", {"threshold": 0.3}), ("bisecting", {"k": 12})):
        plain, refined = (
            covey.cluster(collection, method, refine=refine, **options) for refine in (False, True)
        )
        assert refined.k == plain.k and refined.tightness > plain.tightness and refined.statistics["refined"]


def test_within_clusters_only_the_clusters_named(collection):
    is_selected = np.isin(covey.cluster(collection, k=4, name="top").labels, [1, 3])
    summary = json.loads(
        invoke_cli("cluster", "buckshot", collection.path, "-k", 5, "--within", "top:1,3", "--json")
    )
    run = covey.load_run(collection, summary["name"])
    assert_array_equal(
        run.labels[is_selected], covey.Buckshot(5).fit(collection.vectors()[is_selected]).labels_
    )
    assert (run.labels[~is_selected] == -2).all() and summary["not_covered"] == (~is_selected).sum()
    for within, message in (("top:4", "no cluster 4"), ("top", "as in b128:3,7"), ([300], "from 0 to 299")):
        with pytest.raises(covey.InputError, match=message):
            covey.cluster(collection, k=2, within=within)


def test_cut_matches_scipy(collection):
    assert "Cut with --min-size" in invoke_cli("cluster", "hac", collection.path, "-k", 4, "--name", "tree")
    X = np.delete(collection.vectors().toarray().astype(float), 7, 0)
    expected = hierarchy.linkage(X, "average", "cosine")
    for options, flat in (
        ({"k": 30, "min_size": 1}, hierarchy.fcluster(expected, 30, "maxclust")),
        ({"threshold": 0.3}, hierarchy.fcluster(expected, 0.7, "distance")),
    ):
        assert is_same_partition(np.delete(covey.cut(collection, "tree", **options).labels, 7), flat)
    run = covey.cut(collection, "tree", 10)
    assert run.k == 10 and run.sizes.min() >= run.statistics["min_size"] > 1


def test_invalid_cut_error_names_cause(collection):
    covey.cluster(collection, "hac", k=2, linkage="cohesion", name="tree")
    covey.cluster(collection, k=2, name="flat")
    covey.hierarchy(collection, "flat", name="two")
    for run, options, message in (
        ("flat", {"k": 2}, "has no tree"),
        ("tree", {}, "k or a threshold"),
        ("tree", {"threshold": 0.5}, "not cosines"),
        ("tree", {"k": 300}, "300 clusters of 299"),
        ("two", {"k": 3}, "2 leaves"),
    ):
        with pytest.raises(covey.InputError, match=message):
            covey.cut(collection, run, **options)


def test_interrupted_run_resumes_to_same_tree(tmp_path, monkeypatch, capsys):
    collection = covey.ingest(make_topical_documents(4000), tmp_path / "c")
    monkeypatch.setattr(checkpoints, "_SAVE_INTERVAL_SECONDS", 0)
    epoch, sizes = average_linkage._run_epoch, []

    def stop_in_second(means, live, *rest):
        sizes.append(len(live))
        if len(sizes) == 2:
            raise KeyboardInterrupt
        return epoch(means, live, *rest)

    expected = covey.cluster(collection, "hac", k=4, engine="matrix-free", save=False)
    monkeypatch.setattr(average_linkage, "_run_epoch", stop_in_second)
    with pytest.raises(KeyboardInterrupt):
        covey.cluster(collection, "hac", k=4, engine="matrix-free")
    resumed = covey.cluster(collection, "hac", k=4, engine="matrix-free")
    assert sizes[2] == sizes[1] < sizes[0] and "Resuming" in capsys.readouterr().err
    assert_array_equal(resumed.linkage, expected.linkage)
    assert os.listdir(collection.runs_directory) == ["hac-4.npz"]


def test_single_linkage_hierarchy_matches_scipy(collection):
    flat = covey.cluster(collection, "single-pass", threshold=0.5, name="flat")
    invoke_cli("hierarchy", collection.path, "flat", "--name", "tree")
    tree = covey.load_run(collection, "tree")
    expected = hierarchy.linkage(
        sum_by_label(collection.vectors().toarray(), flat.labels), "single", "cosine"
    )
    assert_allclose(tree.linkage, expected, atol=1e-6)
    assert_array_equal(tree.labels, flat.labels)
    cut = covey.cut(collection, "tree", 6, min_size=1).labels
    assert is_same_partition(
        np.delete(cut, 7), np.delete(hierarchy.fcluster(expected, 6, "maxclust")[flat.labels], 7)
    )


def test_average_hierarchy_matches_top_of_source_tree(collection):
    full_tree = covey.cluster(collection, "hac", k=60, min_size=1)
    assert_allclose(
        covey.hierarchy(collection, full_tree, linkage="average").linkage[:, 2],
        full_tree.linkage[-59:, 2],
        atol=1e-6,
    )


@pytest.mark.parametrize("fit", ["first", "best"])
def test_updating_single_pass_equals_clustering_everything(collection, fit):
    options = {"threshold": 0.8, "weighting": "tf", "fit": fit}
    old = covey.cluster(collection, "single-pass", name="r0", **options)
    for step, start in enumerate((300, 330)):
        appended = covey.ingest(DOCUMENTS[start : start + 30], collection.path, append=True)
        invoke_cli("update", appended.path, f"r{step}", "--name", f"r{step + 1}")
    updated = covey.load_run(appended, "r2")
    assert updated.k > old.k
    assert_array_equal(updated.labels, covey.cluster(appended, "single-pass", **options).labels)


def test_assign_and_update_use_the_old_weights_and_numbers(collection, tmp_path):
    old = covey.cluster(collection, k=6, name="old")
    with pytest.raises(covey.InputError, match="up to date"):
        covey.update(collection, "old")
    source = tmp_path / "new.jsonl"
    new = [*DOCUMENTS[300:], {"id": "=1+1", "text": "unheard"}]
    source.write_text("".join(json.dumps(document) + "\n" for document in new))
    header, *rows = csv.reader(io.StringIO(invoke_cli("assign", collection.path, "old", source)))
    assert header == ["docno", "cluster", "cosine"] and rows.pop() == ["'=1+1", "-1", "0.000000"]
    assert len(covey.Collection(collection.path)) == 300

    appended = covey.ingest(DOCUMENTS[300:], collection.path, append=True)
    assert covey.load_run(appended, "old").summary(appended)["not_covered"] == 60
    X = appended.build_term_weighting("tfidf", 300)(appended.counts()).toarray()
    assert_allclose(X[:300, : collection.term_count], collection.vectors().toarray())
    cosines = X[300:] @ normalize_rows(sum_by_label(X[:300], old.labels)).T
    assert [int(row[1]) for row in rows] == cosines.argmax(axis=1).tolist()
    assert_allclose([float(row[2]) for row in rows], cosines.max(axis=1), atol=2e-6)
    updated = covey.update(appended, "old")
    assert_array_equal(updated.labels, np.append(old.labels, cosines.argmax(axis=1)))
    assert updated.weighted_over == 300 and updated.summary(appended)["not_covered"] == 0


def test_cut_after_append_can_be_updated(collection):
    covey.cluster(collection, "hac", k=4, name="tree")
    appended = covey.ingest(DOCUMENTS[300:], collection.path, append=True)
    cut = covey.cut(appended, "tree", 3)
    assert cut.summary(appended)["not_covered"] == 60
    assert covey.update(appended, cut).summary(appended)["not_covered"] == 0
