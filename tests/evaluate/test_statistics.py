import numpy as np
import pytest
from pytest import approx
from scipy import stats
from sklearn import metrics

from covey.evaluate.metrics import compute_class_metrics
from covey.evaluate.significance import (
    apply_holm_correction,
    compute_holm_p_values,
    run_paired_t_test,
    run_welch_t_test,
)


def assert_same_test(actual, expected):
    assert (actual["t"], actual["p"]) == approx((expected.statistic, expected.pvalue), rel=1e-9)


@pytest.mark.parametrize("seed", range(10))
def test_t_tests_match_scipy(seed):
    rng = np.random.default_rng(seed)
    scores, baseline = rng.normal([[0.3], [0]], [[1], [2]], (2, rng.integers(3, 50)))
    for actual, expected in (
        (run_paired_t_test(scores, baseline), stats.ttest_rel(scores, baseline)),
        (run_welch_t_test(scores, baseline[1:]), stats.ttest_ind(scores, baseline[1:], equal_var=False)),
    ):
        assert_same_test(actual, expected)
        assert (actual["ci_low"], actual["ci_high"]) == approx(tuple(expected.confidence_interval()))
    assert_same_test(run_welch_t_test(scores, baseline[:1]), stats.ttest_1samp(scores, baseline[0]))
    assert run_paired_t_test(scores, baseline)["effect_size"] == approx(
        stats.ttest_rel(scores, baseline).statistic / np.sqrt(len(scores))
    )


def test_degenerate_samples_give_no_nan():
    assert [run_paired_t_test([1, 2], [1, 2])[key] for key in ("t", "p")] == [0, 1]
    assert [run_paired_t_test([2, 3], [1, 2])[key] for key in ("t", "p")] == [None, 0]
    assert run_paired_t_test([2], [1])["p"] is None
    assert run_paired_t_test([], [])["mean_difference"] is None
    assert run_welch_t_test([2], [1])["p"] is None
    assert run_welch_t_test([0.1] * 3, [0.1] * 3)["p"] == 1
    assert run_welch_t_test([0.1] * 3, [0.1])["p"] == 1


def test_paired_t_test_ignores_rounding_errors():
    equal_scores = run_paired_t_test([0.1 + 0.2] * 5 + [0.3], [0.3] * 6)
    assert (equal_scores["mean_difference"], equal_scores["t"], equal_scores["p"]) == (0, 0, 1)
    constant_gain = run_paired_t_test([0.2, 0.3, 0.8], [0.1, 0.2, 0.7])
    assert (constant_gain["t"], constant_gain["p"]) == (None, 0)


@pytest.mark.parametrize("seed", range(10))
def test_holm_p_values_match_stepwise_procedure(seed):
    p_values = np.random.default_rng(seed).choice([0.001, 0.004, 0.01, 0.02, 0.04, 0.3], 6)
    for level in (0.011, 0.051, 0.21):
        rejected = set()
        for step, index in enumerate(np.argsort(p_values)):
            if p_values[index] > level / (len(p_values) - step):
                break
            rejected.add(index)
        assert set(np.flatnonzero(np.array(compute_holm_p_values(p_values)) <= level)) == rejected


def test_marks_use_corrected_p_values_of_comparable_tests():
    tests = [{"p": 0.003}, {"p": 0.02}, {"p": 0.06}, {"p": 0.0, "comparable": False}, {"p": None}]
    apply_holm_correction(tests)
    assert [test["mark"] for test in tests] == ["**", "*", "", "", ""]
    assert [test["p_holm"] for test in tests] == [approx(0.009), 0.04, 0.06, None, None]


@pytest.mark.parametrize("seed", range(20))
def test_class_metrics_match_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    document_count = rng.integers(1, 40)
    clusters, classes = (
        rng.integers(rng.integers(1, 8), size=document_count),
        rng.integers(rng.integers(1, 5), size=document_count),
    )
    actual = compute_class_metrics([*clusters, -1, 0], [*classes, 0, -1])
    table = metrics.cluster.contingency_matrix(classes, clusters)
    cluster_entropies = stats.entropy(table, base=len(table)) if len(table) > 1 else np.zeros(table.shape[1])
    best_f1 = [
        max(metrics.f1_score(classes == class_id, clusters == k) for k in set(clusters))
        for class_id in np.unique(classes)
    ]
    assert actual == approx(
        {
            "labelled": document_count,
            "nmi": metrics.normalized_mutual_info_score(classes, clusters),
            "ari": metrics.adjusted_rand_score(classes, clusters),
            "purity": table.max(axis=0).sum() / document_count,
            "entropy": cluster_entropies @ table.sum(axis=0) / document_count,
            "f_measure": best_f1 @ table.sum(axis=1) / document_count,
        }
    )
