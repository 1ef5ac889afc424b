"""`evaluate`, `experiment` and `export` as MPI jobs."""

import json
import shutil
import sqlite3
from contextlib import closing

from helpers import build_covey_command, run_covey, run_mpi

import covey
from covey.evaluate.experiments.trials import filter_records


def run_two_commands(first_arguments, second_arguments, **options):
    """Run a job whose two ranks receive different arguments."""
    first, second = build_covey_command(*first_arguments), build_covey_command(*second_arguments)
    return run_mpi(1, *first, ":", "-n", 1, *second, **options)


def test_three_ranks_evaluate_like_one_process(collection, tmp_path):
    covey.cluster(collection, k=5, weighting="bm25", within=range(120), name="part")
    copy_path = shutil.copytree(collection.path, tmp_path / "copy")
    (tmp_path / "qrels").write_text("".join(f"1 0 D{index} 1\n" for index in range(0, 40, 4)))
    expected = covey.evaluate(collection, ["b", "part"], seeds=2, qrels=tmp_path / "qrels")
    options = ["--seeds", 2, "--qrels", tmp_path / "qrels", "--json", "--ranks", 3]
    result = run_covey("evaluate", copy_path, "b", "part", *options)
    assert json.loads(result.stdout) == expected
    assert result.stderr.count("Building") == 3 and covey.Collection(copy_path).runs == collection.runs
    assert len(covey.load_run(copy_path, "baseline-refined-5").ranks) == 3


def test_only_rank_0_needs_the_runs(collection, tmp_path):
    copy_path = shutil.copytree(collection.path, tmp_path / "copy", ignore=shutil.ignore_patterns("*.npz"))
    result = run_two_commands(*(["evaluate", path, "a", "--json"] for path in (collection.path, copy_path)))
    assert json.loads(result.stdout) == covey.evaluate(collection, "a")
    assert covey.Collection(copy_path).runs == []


def test_missing_run_fails_once(collection):
    result = run_covey("evaluate", collection.path, "missing", "--ranks", 2, expect_success=False)
    assert result.stdout == "" and result.stderr.count("\n") == 1 and "no run is named" in result.stderr


def test_ranks_with_different_runs_are_refused(collection):
    result = run_two_commands(*(["evaluate", collection.path, name] for name in "ab"), expect_success=False)
    assert result.stderr.count("different arguments") == 1


def test_each_distinct_export_is_written_once(collection, tmp_path):
    first, second = (
        build_covey_command("export", collection.path, name, "-o", tmp_path / f"{name}.db") for name in "ab"
    )
    assert run_mpi(2, *first, ":", "-n", 1, *second).stderr.count("a.db") == 1
    for name in "ab":
        with closing(sqlite3.connect(tmp_path / f"{name}.db")) as connection:
            assert connection.execute("select name from runs").fetchall() == [(name,)]


def test_experiment_times_subsets_of_the_ranks(collection, tmp_path):
    options = ["--parts", "timing,hac", "-k", 20, "--seeds", 1, "--sample", 40, "--json"]
    command = build_covey_command("experiment", collection.path, "-o", tmp_path / "out", *options)
    results = json.loads(run_mpi(2, *command).stdout)
    assert json.loads((tmp_path / "out/results.json").read_text()) == results
    one_rank, two_ranks = filter_records(results["trials"], method="paper", documents=len(collection))
    assert [(trial["workers"], trial["worker_type"]) for trial in (one_rank, two_ranks)] == [
        (1, "rank"),
        (2, "rank"),
    ]
    assert one_rank["sent_bytes"] == 0 < two_ranks["sent_bytes"]
    assert results["claims"][-1]["verdict"] == "holds"
    speedup = one_rank["compute"] / two_ranks["compute"]
    assert f"| 20 | {one_rank['compute']:.3f} | {speedup:.2f} |" in (tmp_path / "out/tables.md").read_text()
