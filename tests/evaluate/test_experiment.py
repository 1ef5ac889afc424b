import csv
import json
import re
from unittest.mock import Mock

import pytest
from click.testing import CliRunner

import covey
from covey.cli import covey as command
from covey.evaluate.experiments import findings, trial_runner
from covey.evaluate.experiments.trials import filter_records


def test_experiment_writes_results_and_reuses_cached_trials(collection, tmp_path, monkeypatch):
    monkeypatch.setattr(trial_runner, "_MAX_REPETITIONS", 1)
    settings = {"k": [4, 8, 500], "seeds": 2, "workers": [1, 2], "sample": 80}
    covey.experiment(collection, tmp_path / "out", parts=["hac"], **settings)
    inodes = {path: path.stat().st_ino for path in (tmp_path / "out/trials").iterdir()}
    results = covey.experiment(collection, tmp_path / "out", **settings)
    assert inodes == {path: path.stat().st_ino for path in inodes}
    assert collection.runs == ["a", "b"]

    (trial,) = filter_records(results["trials"], part="buckshot", method="paper", k=8, seed=1)
    direct = covey.cluster(collection, "buckshot", k=8, preset="paper", seed=1, save=False)
    assert trial["internal_cosine"] == pytest.approx(direct.tightness)
    assert len(filter_records(results["trials"], part="single-pass", seed=0)) == 3 * 2 * 2
    assert results["claims"][-1]["verdict"] == "holds"
    assert json.loads((tmp_path / "out/results.json").read_text()) == results
    with open(tmp_path / "out/results.csv") as file:
        assert len(list(csv.DictReader(file))) == len(results["trials"])
    page = (tmp_path / "out/report.html").read_text()
    assert page.count("<img") >= 10 and set(re.findall(r'(?:src|href)="(\w+)', page)) == {"data"}


def test_command_prints_claims_and_report_escapes_collection_name(collection, tmp_path):
    path = collection.path.rename(tmp_path / "<b>old")
    arguments = [
        "experiment",
        str(path),
        "-o",
        str(tmp_path / "out"),
        "--parts",
        "single-pass",
        "--workers",
        "1",
    ]
    assert "higher threshold" in CliRunner().invoke(command, arguments, catch_exceptions=False).stdout
    assert "<b>" not in (tmp_path / "out/report.html").read_text()


def test_unrelated_report_is_not_overwritten(collection, tmp_path):
    (tmp_path / "report.html").write_text("unrelated")
    with pytest.raises(covey.InputError, match="not from an experiment"):
        covey.experiment(collection, tmp_path)


@pytest.mark.parametrize(
    ("gains", "verdict"),
    [((0.1, 0.1), "holds"), ((0.1, 0.0001), "holds in part"), ((-0.1, -0.1), "does not hold")],
)
def test_quality_claim_requires_significant_gain_at_every_k(gains, verdict):
    records = [
        {"part": "buckshot", "method": method, "k": k, "workers": None, "cosines": [0.1, 0.2]}
        | {"internal_cosine": 0.3 + 0.001 * seed + (gain if method == "paper" else 0)}
        for k, gain in zip((32, 64), gains, strict=True)
        for method in ("bisecting", "refined", "paper", "fast", "tight")
        for seed in range(3)
    ]
    assert [
        claim["verdict"] for claim in findings.evaluate_claims(records, findings.compare_methods(records))
    ] == [verdict]


@pytest.mark.parametrize(("exponent", "verdict"), [(1, "holds"), (2, "does not hold")])
def test_complexity_claim_uses_fitted_exponent(exponent, verdict):
    common_fields = {
        "part": "timing",
        "method": "paper",
        "k": 64,
        "workers": 1,
        "oversubscribed": False,
        "threshold": None,
        "labels_checksum": "",
    }
    (claim,) = findings.evaluate_claims(
        [common_fields | {"documents": size, "seconds": size**exponent} for size in (10, 20, 40)], []
    )
    assert claim["verdict"] == verdict and f"{exponent}.00" in claim["evidence"]


@pytest.mark.parametrize(
    ("worker_type", "is_oversubscribed", "verdict"),
    [("rank", True, "holds"), ("rank", False, "does not hold"), ("thread", True, "does not hold")],
)
def test_speedup_claim_uses_compute_only_for_oversubscribed_ranks(worker_type, is_oversubscribed, verdict):
    common_fields = {"part": "timing", "method": "paper", "k": 64, "documents": 500, "threshold": None}
    common_fields |= {"worker_type": worker_type, "labels_checksum": ""}
    records = [
        common_fields | {"workers": 1, "seconds": 8, "compute": 7, "oversubscribed": False},
        common_fields | {"workers": 8, "seconds": 4, "compute": 1, "oversubscribed": is_oversubscribed},
    ]
    claim, _ = findings.evaluate_claims(records, [])
    assert claim["verdict"] == verdict and f"2.00 times as fast on 8 {worker_type}s" in claim["evidence"]
    assert ("more workers than cores" in claim["evidence"]) == is_oversubscribed


def test_more_workers_than_ranks_are_refused(collection, tmp_path):
    comm = Mock(Get_rank=lambda: 0, Get_size=lambda: 1)
    with pytest.raises(covey.InputError, match="includes 2, but the job's rank count is 1"):
        covey.experiment(collection, tmp_path / "out", workers=[1, 2], comm=comm)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("seconds", "verdict"), [(0.01, "inconclusive"), (1, "holds")])
def test_claims_about_time_need_a_long_enough_trial(seconds, verdict):
    common_fields = {"part": "timing", "method": "paper", "documents": 500, "threshold": None}
    common_fields |= {"worker_type": "thread", "oversubscribed": False, "labels_checksum": ""}
    records = [
        common_fields | {"k": k, "workers": workers, "seconds": seconds * k / workers}
        for k in (2, 4)
        for workers in (1, 2)
    ]
    *timed_claims, _ = findings.evaluate_claims(records, [])
    assert [claim["verdict"] for claim in timed_claims] == [verdict] * 2
