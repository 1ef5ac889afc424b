import errno
import json
import os
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
from click.testing import CliRunner
from helpers import make_topical_documents
from pytest import approx
from scipy import stats
from sklearn.cluster import BisectingKMeans
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score
from sklearn.preprocessing import normalize

import covey
from covey.cli import covey as command
from covey.cluster.cluster_sums import ClusterSums
from covey.describe import sum_scores
from covey.evaluate import baselines


def compute_naive_cosines(X, labels, leave_out=False):
    cosines = []
    for position in np.flatnonzero(labels >= 0):
        members = labels == labels[position]
        members[position] = not leave_out
        total = X[members].sum(axis=0)
        cosines.append(X[position] @ total / np.linalg.norm(total) if members.any() else 0)
    return np.array(cosines)


def load_dense_vectors(collection, weighting="tfidf"):
    return normalize(collection.vectors(weighting).toarray().astype(float))


def get_name_pairs(tests):
    return [(test["run"], test["baseline"]) for test in tests]


def test_metrics_match_naive_computation(collection):
    run = covey.cluster(collection, "hac", k=60, min_size=1, name="unbalanced")
    metrics = covey.evaluate(collection, "unbalanced", baseline="none")["runs"]["unbalanced"]
    X = load_dense_vectors(collection)
    labels = run.labels[:-1]
    cosines = compute_naive_cosines(X, run.labels)
    assert metrics["singletons"] > 5
    assert metrics["internal_cosine"] == approx(cosines.mean())
    assert metrics["cluster_mean_cosine"] == approx(
        np.mean([cosines[labels == label].mean() for label in range(60)])
    )
    assert metrics["leave_one_out_cosine"] == approx(compute_naive_cosines(X, run.labels, True).mean())
    assert metrics["balance"] == approx(stats.entropy(run.sizes, base=60))
    assert (metrics["clustered"], metrics["empty"], metrics["labelled"]) == (161, 1, 160)
    assert metrics["nmi"] == approx(normalized_mutual_info_score(collection.labels[:160], labels[:160]))
    assert [cluster["size"] for cluster in metrics["clusters"]] == run.sizes.tolist()


def test_cosines_of_a_run_with_changed_labels_are_recomputed(collection):
    run = covey.load_run(collection, "a")
    labels = np.append(np.roll(run.labels[:-1], 1), run.labels[-1])
    result = covey.evaluate(collection, replace(run, labels=labels), baseline="none")
    expected = compute_naive_cosines(load_dense_vectors(collection), labels).mean()
    assert result["runs"]["a"]["internal_cosine"] == approx(expected)


def test_cached_sums_give_equal_results_until_the_run_changes(collection, monkeypatch):
    def describe_run():
        return covey.evaluate(collection, "a", baseline="none"), covey.show(collection, "a")["clusters"]

    expected = describe_run()
    monkeypatch.setattr(sum_scores, "_MIN_CACHED_CLUSTER_SIZE", 1)
    covey.evaluate(collection, "a", baseline="none")
    with monkeypatch.context() as patch:
        patch.setattr(ClusterSums, "from_vectors", Mock(side_effect=AssertionError))
        assert describe_run() == expected
    run = covey.cluster(collection, k=6, weighting="bm25", name="a", force=True)
    clusters = describe_run()[0]["runs"]["a"]["clusters"]
    assert [cluster["tightness"] for cluster in clusters] == approx(
        [run.cosines[run.labels == label].mean() for label in range(6)]
    )


def test_baseline_is_built_once_and_t_test_matches_scipy(collection, capsys):
    result = covey.evaluate(collection, ["a", "b"])
    baseline_name = "baseline-bisecting-6"
    assert get_name_pairs(result["comparisons"]) == [("a", baseline_name), ("b", baseline_name), ("a", "b")]
    for test in result["comparisons"]:
        run_cosines, baseline_cosines = (
            compute_naive_cosines(
                load_dense_vectors(collection), covey.load_run(collection, test[side]).labels
            )
            for side in ("run", "baseline")
        )
        expected = stats.ttest_rel(run_cosines, baseline_cosines)
        assert (test["t"], test["p"]) == approx((expected.statistic, expected.pvalue), rel=1e-3)
    assert covey.evaluate(collection, ["a", "b"]) == result
    assert capsys.readouterr().err.count("Building") == 1
    assert collection.runs == ["a", "b", baseline_name]


def test_refined_run_is_also_compared_with_refined_baseline(collection):
    covey.cluster(collection, "buckshot", k=5, preset="tight", name="tight")
    result = covey.evaluate(collection, "tight")
    assert get_name_pairs(result["comparisons"]) == [
        ("tight", "baseline-bisecting-5"),
        ("tight", "baseline-refined-5"),
    ]
    assert covey.load_run(collection, "baseline-refined-5").statistics["refined"]


def test_sklearn_baseline_matches_scikit_learn(collection):
    covey.evaluate(collection, "a", baseline="sklearn")
    expected = BisectingKMeans(6, random_state=0).fit(collection.vectors()[:-1]).labels_
    assert adjusted_rand_score(covey.load_run(collection, "baseline-sklearn-6").labels[:-1], expected) == 1


def test_baseline_uses_documents_and_weighting_of_its_run(collection):
    covey.cluster(collection, "buckshot", k=6, preset="fast", within=np.arange(50), name="part")
    before = covey.evaluate(collection, "a")
    new_documents = [
        document | {"id": f"new{index}"}
        for index, document in enumerate(make_topical_documents(40, topics=7))
    ]
    extended_collection = covey.ingest(new_documents, collection.path, append=True)
    (extended_collection.runs_directory / "baseline-bisecting-6.npz").unlink()
    covey.cluster(extended_collection, "buckshot", k=6, preset="fast", name="new")
    assert covey.evaluate(extended_collection, "a")["comparisons"] == before["comparisons"]
    result = covey.evaluate(extended_collection, ["a", "part", "new"])
    assert len({test["baseline"] for test in result["comparisons"][:3]}) == 3
    assert [test["reason"] for test in result["comparisons"]] == [None] * 3 + ["different documents"] * 3
    assert result["runs"]["a"]["not_covered"] == 40 and result["runs"]["a"]["rescored"]


def test_runs_are_rescored_under_a_common_weighting(collection):
    raw = covey.cluster(collection, "buckshot", k=5, preset="fast", weighting="tf", name="raw")
    for requested_weighting, weighting in ((None, "tfidf"), ("bm25", "bm25")):
        result = covey.evaluate(collection, "raw", baseline="a", weighting=requested_weighting)
        assert result["runs"]["raw"]["internal_cosine"] == approx(
            compute_naive_cosines(load_dense_vectors(collection, weighting), raw.labels).mean()
        )
    (test,) = result["comparisons"]
    assert (test["comparable"], test["reason"], test["mark"]) == (False, "different k", "")
    assert covey.evaluate(collection, "raw", baseline="none")["runs"]["raw"]["internal_cosine"] == approx(
        raw.tightness
    )


def test_seeds_refit_randomized_methods(collection):
    covey.cluster(collection, "hac", k=6, name="fixed")
    result = covey.evaluate(collection, ["b", "fixed"], baseline="a", seeds=3)
    refitted_runs = [
        covey.cluster(collection, "buckshot", k=6, preset="paper", seed=seed, save=False)
        for seed in (1, 2, 3)
    ]
    a, b, fixed = (result["runs"][name]["seeds"]["internal_cosine"] for name in ("a", "b", "fixed"))
    assert b == approx([run.tightness for run in refitted_runs]) and len(fixed) == 1
    assert result["seed_comparisons"][0]["p"] == approx(stats.ttest_ind(b, a, equal_var=False).pvalue)
    assert collection.runs == ["a", "b", "fixed"]


@pytest.mark.parametrize("is_disk_full", [False, True])
def test_unwritable_collection_is_evaluated(collection, monkeypatch, capsys, is_disk_full):
    # Real permissions would not stop root.
    if is_disk_full:
        monkeypatch.setattr(np, "savez", Mock(side_effect=OSError(errno.ENOSPC, "No space left")))
    else:
        monkeypatch.setattr(os, "access", lambda *arguments: False)
    assert len(covey.evaluate(collection, ["a", "b"])["comparisons"]) == 3
    assert capsys.readouterr().err.count("not saved") == 1 and collection.runs == ["a", "b"]


def test_large_k_requires_explicit_baseline(collection, monkeypatch):
    monkeypatch.setattr(baselines, "MAX_DEFAULT_BASELINE_K", 5)
    with pytest.raises(covey.InputError, match="baseline='bisecting'"):
        covey.evaluate(collection, "a")
    assert covey.evaluate(collection, "a", baseline="bisecting") == covey.evaluate(collection, "a")
    with pytest.raises(covey.InputError, match="Choose from bisecting, refined, sklearn, none, a, b"):
        covey.evaluate(collection, "a", baseline="kmeans")


def test_cluster_hypothesis_matches_brute_force(collection, tmp_path):
    topics = {"1": [1, 5, 9, 13, 17, 21, 2], "2": [*range(2, 100, 4), 161], "3": [7]}
    lines = [
        f"{topic} 0 {collection.docnos[position]} 1"
        for topic, members in topics.items()
        for position in members
    ]
    (tmp_path / "qrels").write_text("\n".join([*lines, "1 0 D3 0", "1 0 absent 1", "4 0 D3 0"]))
    result = covey.evaluate(collection, "a", baseline="none", qrels=tmp_path / "qrels")
    similarities = load_dense_vectors(collection) @ load_dense_vectors(collection).T
    np.fill_diagonal(similarities, 0)
    neighbour_counts = [
        sum(
            other in members and similarities[position, other] > 0
            for other in np.argsort(-similarities[position], kind="stable")[:5]
        )
        for members in topics.values()
        for position in members
    ]
    assert result["neighbour_test"]["shares"] == approx(
        np.bincount(neighbour_counts, minlength=6) / len(neighbour_counts)
    )
    labels = covey.load_run(collection, "a").labels
    cluster_recalls = [
        sorted(((labels[members] == label).mean() for label in range(6)), reverse=True)
        for members in topics.values()
    ]
    for cutoff in (1, 3, 5):
        assert result["runs"]["a"][f"relevant_in_best_{cutoff}"] == approx(
            np.mean([sum(row[:cutoff]) for row in cluster_recalls])
        )
    (tmp_path / "qrels").write_text("1 0 absent 1\n")
    with pytest.raises(covey.InputError, match="no relevant document"):
        covey.evaluate(collection, "a", qrels=tmp_path / "qrels")


def test_all_table_formats_print_the_same_values(collection, tmp_path):
    covey.cluster(collection, "buckshot", k=4, preset="fast", name="my_run")
    (tmp_path / "qrels").write_text("1 0 D1 1\n1 0 D5 1\n")
    arguments = [
        "evaluate",
        collection.path,
        "a",
        "my_run",
        "--seeds",
        2,
        "--per-cluster",
        "--qrels",
        tmp_path / "qrels",
    ]
    outputs = {
        table_format: CliRunner()
        .invoke(command, [*map(str, arguments), "--format", table_format], catch_exceptions=False)
        .stdout
        for table_format in ("json", "table", "markdown", "latex")
    }
    metrics = json.loads(outputs.pop("json"))["runs"]["my_run"]
    for text in outputs.values():
        assert f"{metrics['internal_cosine']:.4f}" in text and f"{metrics['clusters'][3]['esim']:.4f}" in text
        assert "not comparable: different k" in text and "particular clusterings" in " ".join(text.split())
    assert "| my_run | 4 |" in outputs["markdown"]
    assert "my\\_run & 4 &" in outputs["latex"] and "%" not in outputs["latex"].replace("\\%", "")
