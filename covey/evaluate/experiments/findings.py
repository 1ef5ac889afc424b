"""Analysis of trial records: significance tests against the baselines, and verdicts on the papers' claims."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from covey.evaluate.experiments.trials import (
    SINGLE_PASS_METHODS,
    THRESHOLDS,
    Record,
    filter_by_maximum,
    filter_by_most_workers,
    filter_records,
    format_workers,
    get_distinct_values,
    select_timing_sweep,
)
from covey.evaluate.significance import TestResult, apply_holm_correction, run_paired_t_test, run_welch_t_test

# (part, method, baseline)
_COMPARED_METHODS = (
    ("buckshot", "refined", "bisecting"),
    ("buckshot", "paper", "bisecting"),
    ("buckshot", "fast", "bisecting"),
    ("buckshot", "tight", "bisecting"),
    ("buckshot", "tight", "refined"),
    ("hac", "hac-cathey", "bisecting"),
    ("hac", "hac-average", "bisecting"),
)
_EXPONENT_TOLERANCE = 0.25  # By how much a fitted exponent may exceed the claimed one.
_MIN_LINEAR_EFFICIENCY = 0.75  # The minimum speed-up per worker that counts as nearly linear.
_MIN_HAC_EFFICIENCY = 0.5  # The paper's parallel HAC scores every pair twice.
_MIN_TIMED_SECONDS = 0.25  # Shorter trials mostly measure fixed costs and noise.


class Finding(NamedTuple):
    """A claim, whether it holds in each tested case, and a summary of the measurements."""

    claim: str
    outcomes: Sequence[bool]
    evidence: str
    seconds: float = np.inf  # For a claim about time, that of the slowest trial.


class _Range(NamedTuple):
    minimum: float
    maximum: float


def compare_methods(records: Sequence[Record]) -> list[Record]:
    """Test each method against its baseline at each k, both over documents and across seeds."""
    comparisons = []
    for part, method, baseline in _COMPARED_METHODS:
        for k in get_distinct_values(filter_records(records, part=part), "k"):
            method_trials = filter_records(records, part=part, method=method, k=k)
            baseline_trials = filter_records(records, part=part, method=baseline, k=k)
            comparisons.append(
                {
                    "part": part,
                    "method": method,
                    "baseline": baseline,
                    "k": k,
                    "documents": run_paired_t_test(
                        method_trials[0]["cosines"], baseline_trials[0]["cosines"]
                    ),
                    "seeds": run_welch_t_test(
                        [trial["internal_cosine"] for trial in method_trials],
                        [trial["internal_cosine"] for trial in baseline_trials],
                    ),
                }
            )
    for part in get_distinct_values(comparisons, "part"):
        family = filter_records(comparisons, part=part)
        apply_holm_correction([comparison["documents"] for comparison in family])
        apply_holm_correction([comparison["seeds"] for comparison in family])
    return comparisons


def select_test(comparison: Record) -> TestResult:
    """Return the test across seeds if it is defined, and otherwise the test over documents."""
    return comparison["documents" if comparison["seeds"]["p"] is None else "seeds"]


def _check_significant_gain(claim: str, comparisons: Sequence[Record]) -> Finding:
    """Check for a significant positive difference: across seeds if defined, otherwise over documents."""
    outcomes = []
    evidence = []
    for comparison in comparisons:
        test = select_test(comparison)
        outcomes.append(test["mean_difference"] > 0 and bool(test["mark"]))
        evidence.append(f"{test['mean_difference']:+.4f}{test['mark']} at k={comparison['k']}")
    return Finding(claim, outcomes, ", ".join(evidence))


def _check_quality_claims(comparisons: Sequence[Record]) -> Iterator[Finding]:
    yield _check_significant_gain(
        "Buckshot (paper preset) is tighter than bisecting k-means at every k",
        filter_records(comparisons, method="paper"),
    )
    for linkage in ("cathey", "average"):
        linkage_comparisons = filter_records(comparisons, method=f"hac-{linkage}")
        yield _check_significant_gain(
            f"HAC ({linkage} linkage) is tighter than bisecting k-means above k=64",
            [comparison for comparison in linkage_comparisons if comparison["k"] > 64],
        )
        differences = [comparison["seeds"]["mean_difference"] for comparison in linkage_comparisons]
        yield Finding(
            f"HAC ({linkage} linkage) gains on bisecting k-means as k grows",
            [current > previous for previous, current in pairwise(differences)],
            f"the difference goes {', '.join(f'{difference:+.4f}' for difference in differences)}",
        )


def _check_complexity_claims(records: Sequence[Record]) -> Iterator[Finding]:
    """Fit a power law to each timing sweep, and compare its exponent with the claimed one."""
    for claim, method, variable, claimed_exponent in (
        ("Buckshot's time grows no faster than k", "paper", "k", 1),
        ("Buckshot's time grows no faster than the collection", "paper", "documents", 1),
        ("HAC's time grows no faster than the square of the collection", "hac-cathey", "documents", 2),
    ):
        timings = select_timing_sweep(records, method, variable)
        if len(get_distinct_values(timings, variable)) > 1:
            timings = filter_by_most_workers(timings)
            log_sizes, log_seconds = np.log([[trial[variable], trial["seconds"]] for trial in timings]).T
            exponent = np.polyfit(log_sizes, log_seconds, 1)[0]
            yield Finding(
                claim,
                [exponent <= claimed_exponent + _EXPONENT_TOLERANCE],
                f"time follows {variable} to the power {exponent:.2f}",
                seconds=max(trial["seconds"] for trial in timings),
            )


def _check_speedup_claims(records: Sequence[Record]) -> Iterator[Finding]:
    for claim, method, min_efficiency in (
        ("Buckshot is nearly p times as fast on p workers", "paper", _MIN_LINEAR_EFFICIENCY),
        ("HAC is at least p/2 times as fast on p workers", "hac-cathey", _MIN_HAC_EFFICIENCY),
    ):
        timings = select_timing_sweep(records, method, "k")
        if len(get_distinct_values(timings, "workers")) > 1:
            # The records are in ascending order of worker count.
            first, *_, last = filter_by_maximum(timings, "k")
            speedup = first["seconds"] / last["seconds"]
            evidence = f"{speedup:.2f} times as fast on {format_workers(last)} as on {first['workers']}"
            if last["oversubscribed"]:
                evidence += ", with more workers than cores"
            if last["worker_type"] == "rank":
                compute_speedup = first["compute"] / last["compute"]
                evidence += f"; {compute_speedup:.2f} by the busiest rank's compute"
                if last["oversubscribed"]:
                    # Wall time then measures the cores, and not the division of the work.
                    speedup = compute_speedup
                    evidence += ", which decides the verdict and omits the time of messages"
            outcome = speedup >= min_efficiency * last["workers"] / first["workers"]
            yield Finding(claim, [outcome], evidence, seconds=max(first["seconds"], last["seconds"]))


def _get_ranges_by_threshold(trials: Sequence[Record], order: str, key: str) -> list[_Range]:
    """Return the range of the field `key` across seeds, for each of `THRESHOLDS`."""
    ranges = []
    for threshold in THRESHOLDS:
        values = get_distinct_values(filter_records(trials, method=order, threshold=threshold), key)
        ranges.append(_Range(values[0], values[-1]))
    return ranges


def _check_single_pass_claims(records: Sequence[Record]) -> Iterator[Finding]:
    trials = filter_records(records, part="single-pass")
    if not trials:
        return
    count_ranges = {
        order: _get_ranges_by_threshold(trials, order, "clusters") for order in SINGLE_PASS_METHODS
    }
    random_counts = "; ".join(f"{minimum:,} to {maximum:,}" for minimum, maximum in count_ranges["random"])
    yield Finding(
        "Single-pass makes more clusters at a higher threshold",
        [
            current.minimum > previous.maximum
            for ranges in count_ranges.values()
            for previous, current in pairwise(ranges)
        ],
        f"{random_counts} clusters in random order",
    )
    for adjective, key, is_higher_better in (("larger", "size_mean", True), ("more even", "size_sd", False)):
        outcomes = []
        evidence = []
        # Unique-ascending order is deterministic, so each of its ranges is a single value.
        for threshold, (value, _), (minimum, maximum) in zip(
            THRESHOLDS,
            _get_ranges_by_threshold(trials, "unique-ascending", key),
            _get_ranges_by_threshold(trials, "random", key),
            strict=True,
        ):
            outcomes.append(value > maximum if is_higher_better else value < minimum)
            evidence.append(f"{value:.2f} against {minimum:.2f} to {maximum:.2f} at {threshold}")
        yield Finding(
            f"Unique-ascending order makes {adjective} clusters than random order",
            outcomes,
            f"{key.replace('_', ' ')} {'; '.join(evidence)}",
        )


def _check_determinism_claim(records: Sequence[Record]) -> Finding:
    checksums_by_setting: dict[tuple[object, ...], list[str]] = {}
    for trial in records:
        if trial["workers"]:
            setting = tuple(trial[key] for key in ("method", "documents", "k", "threshold"))
            checksums_by_setting.setdefault(setting, []).append(trial["labels_checksum"])
    outcomes = [len(set(checksums)) == 1 for checksums in checksums_by_setting.values() if len(checksums) > 1]
    return Finding(
        "Any number of workers gives the same clusters",
        outcomes,
        f"identical labels in {sum(outcomes)} of {len(outcomes)} settings",
    )


def _format_finding(finding: Finding) -> dict[str, str]:
    claim, outcomes, evidence, seconds = finding
    verdict = "holds" if all(outcomes) else "holds in part" if any(outcomes) else "does not hold"
    if seconds < _MIN_TIMED_SECONDS:
        verdict = "inconclusive"
        evidence += f", but the slowest trial took only {seconds:.2f} s"
    return {"claim": claim, "verdict": verdict, "evidence": evidence}


def evaluate_claims(records: Sequence[Record], comparisons: Sequence[Record]) -> list[dict[str, str]]:
    """Return the claim, verdict and evidence for each of the papers' claims that `records` test."""
    findings = [
        *_check_quality_claims(comparisons),
        *_check_complexity_claims(records),
        *_check_speedup_claims(records),
        *_check_single_pass_claims(records),
        _check_determinism_claim(records),
    ]
    return [_format_finding(finding) for finding in findings if finding.outcomes]
