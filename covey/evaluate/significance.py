"""Significance tests. Each result is a JSON-serializable dict, with None for undefined values."""

import math
from collections.abc import Sequence
from statistics import mean, variance
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtr, stdtrit  # scipy.stats takes half a second to import.

type TestResult = dict[str, Any]

# Differences below this fraction of the largest score are floating-point rounding errors.
_RELATIVE_TOLERANCE = 1e-12


def _create_undefined_result(sample_size: int, mean_difference: float | None) -> TestResult:
    """Return the result for a sample that is too small to test."""
    undefined_values = dict.fromkeys(("ci_low", "ci_high", "effect_size", "t", "p"))
    return {"n": sample_size, "mean_difference": mean_difference, **undefined_values}


def _run_t_test(
    *,
    sample_size: int,
    mean_difference: float,
    standard_error: float,
    degrees_of_freedom: float,
    standard_deviation: float,
) -> TestResult:
    """Return the two-sided t-test of `mean_difference` against 0."""
    t_statistic: float | None
    effect_size: float | None
    if standard_error > 0:
        t_statistic = mean_difference / standard_error
        effect_size = mean_difference / standard_deviation
        margin = float(stdtrit(degrees_of_freedom, 0.975)) * standard_error
        p_value = float(2 * stdtr(degrees_of_freedom, -abs(t_statistic)))
    elif mean_difference == 0:
        t_statistic = effect_size = margin = 0.0
        p_value = 1.0
    else:
        t_statistic = effect_size = None  # Both are infinite, which JSON cannot represent.
        margin = p_value = 0.0
    return {
        "n": sample_size,
        "mean_difference": mean_difference,
        "ci_low": mean_difference - margin,
        "ci_high": mean_difference + margin,
        "effect_size": effect_size,
        "t": t_statistic,
        "p": p_value,
    }


def run_paired_t_test(scores: ArrayLike, baseline: ArrayLike) -> TestResult:
    """Run the two-sided paired t-test on `scores` minus `baseline`.

    Parameters
    ----------
    scores, baseline : array-like of shape (pair_count,)
        The paired observations.

    Returns
    -------
    result : dict
        The keys are n, mean_difference, ci_low and ci_high (95%), effect_size (Cohen's d_z), t and p.
        Ignoring rounding errors, identical scores give t=0 and p=1, and any other constant difference
        gives t=None and p=0. With fewer than two pairs, t and p are None.
    """
    score_array = np.asarray(scores, np.float64)
    differences = score_array - np.asarray(baseline, np.float64)
    pair_count = len(differences)
    if pair_count < 2:
        return _create_undefined_result(pair_count, differences.item() if pair_count else None)
    mean_difference = float(differences.mean())
    standard_deviation = float(differences.std(ddof=1))
    tolerance = _RELATIVE_TOLERANCE * max(np.abs(score_array).max(), abs(mean_difference))
    if standard_deviation <= tolerance:
        standard_deviation = 0.0
        if abs(mean_difference) <= tolerance:
            mean_difference = 0.0
    return _run_t_test(
        sample_size=pair_count,
        mean_difference=mean_difference,
        standard_error=standard_deviation / math.sqrt(pair_count),
        degrees_of_freedom=pair_count - 1,
        standard_deviation=standard_deviation,
    )


def run_welch_t_test(scores: ArrayLike, baseline: ArrayLike) -> TestResult:
    """Run Welch's t-test on two independent samples, and return the keys of `run_paired_t_test`.

    A sample of size 1 is treated as a constant, which reduces this to the one-sample t-test. If both
    samples have size 1, t and p are None.
    """
    samples = [np.asarray(sample, np.float64).ravel().tolist() for sample in (scores, baseline)]
    # The statistics module sums exactly, so equal values have a variance and a mean difference of exactly 0.
    mean_difference = mean(samples[0]) - mean(samples[1])
    sample_size = max(map(len, samples))
    if sample_size < 2:
        return _create_undefined_result(sample_size, mean_difference)
    moments = [(len(sample), variance(sample)) for sample in samples if len(sample) > 1]
    squared_error = sum(sample_variance / size for size, sample_variance in moments)
    # The denominator of the Welch-Satterthwaite equation.
    denominator = sum((sample_variance / size) ** 2 / (size - 1) for size, sample_variance in moments)
    return _run_t_test(
        sample_size=sample_size,
        mean_difference=mean_difference,
        standard_error=math.sqrt(squared_error),
        degrees_of_freedom=squared_error**2 / denominator if denominator else 1,
        standard_deviation=math.sqrt(sum(sample_variance for _, sample_variance in moments) / len(moments)),
    )


def compute_holm_p_values(p_values: Sequence[float]) -> list[float]:
    """Return `p_values` adjusted for multiple comparisons, in their original order.

    See Holm (1979), "A simple sequentially rejective multiple test procedure".
    """
    order = np.argsort(p_values, kind="stable")
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1).tolist()


def apply_holm_correction(tests: Sequence[TestResult]) -> None:
    """Set p_holm and mark ("*" if below 0.05, "**" if below 0.01) on each of `tests`, in place.

    Tests that are undefined or not comparable are excluded from the family, and get None and "".
    """
    family = [test for test in tests if test["p"] is not None and test.get("comparable", True)]
    for test in tests:
        test.update(p_holm=None, mark="")
    for test, p_value in zip(family, compute_holm_p_values([test["p"] for test in family]), strict=True):
        test.update(p_holm=p_value, mark="**" if p_value < 0.01 else "*" if p_value < 0.05 else "")
