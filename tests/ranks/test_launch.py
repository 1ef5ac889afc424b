"""Starting, joining and ending jobs from the command line."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from helpers import build_covey_command, make_topical_documents, run_covey, run_mpi
from numpy.testing import assert_array_equal

import covey
from covey.runtime.atomic_files import lock_directory


@pytest.fixture
def collection(tmp_path):
    return covey.ingest(make_topical_documents(300), tmp_path / "c").path


def find_processes(marker):
    """Return the live processes whose command line contains `marker`, with whether each is a rank."""
    is_rank_by_pid = {}
    for directory in Path("/proc").glob("[0-9]*"):
        try:
            if str(marker).encode() in (line := (directory / "cmdline").read_bytes()):
                is_rank_by_pid[int(directory.name)] = line.split(b"\0")[1] == b"-P"
        except OSError:
            continue
    return is_rank_by_pid


def wait_until(condition, timeout_seconds):
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


def start_interruptible(*arguments):
    """Start a command with the default SIGINT handler, which a test run in the background has ignored."""
    return subprocess.Popen(
        build_covey_command(*arguments),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def test_ranks_starts_a_job_and_mpiexec_joins_one(collection):
    expected = covey.cluster(collection, k=5)
    started = run_covey("cluster", "buckshot", collection, "-k", 5, "--ranks", 2, "--json")
    joined = run_mpi(3, *build_covey_command("cluster", "buckshot", collection, "-k", 5, "--json"))
    for result, ranks in ((started, 2), (joined, 3)):
        summary = json.loads(result.stdout)
        assert [sorted(rank) for rank in summary["ranks"]] == [
            ["bytes", "compute", "messages", "peak_memory", "waiting"]
        ] * ranks
        assert_array_equal(covey.load_run(collection, summary["name"]).labels, expected.labels)
    assert len(covey.Collection(collection).runs) == 3


def test_error_on_every_rank_is_printed_once(collection):
    result = run_covey("cluster", "buckshot", collection, "-k", 301, "--ranks", 3, expect_success=False)
    assert (
        result.stdout == "" and result.stderr.count("\n") == 1 and "cannot make 301 clusters" in result.stderr
    )


def run_on_two_collections(collection, other_collection):
    """Run a job whose second rank receives another collection path, as if on another host."""
    first, second = (
        build_covey_command("cluster", "bisecting", path, "-k", 3) for path in (collection, other_collection)
    )
    return run_mpi(1, *first, ":", "-n", 1, *second, expect_success=False)


def test_error_on_one_rank_ends_the_job(collection, tmp_path):
    result = run_on_two_collections(collection, tmp_path / "missing")
    assert result.stderr.count("covey: ") == 1 and "rank 1 on" in result.stderr and "missing" in result.stderr
    assert not covey.Collection(collection).runs


def test_ranks_that_see_different_collections_are_refused(collection, tmp_path):
    result = run_on_two_collections(
        collection, covey.ingest(make_topical_documents(300, seed=1), tmp_path / "other").path
    )
    assert result.stderr.count("see different data") == 1


@pytest.mark.parametrize("size", ["SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE"])
def test_launcher_from_another_mpi_is_refused(collection, size):
    environment = os.environ | {size: "4"}
    assert (
        "4 separate jobs"
        in run_covey(
            "cluster", "bisecting", collection, "-k", 3, env=environment, expect_success=False
        ).stderr
    )


def test_missing_mpi_library_prints_install_hint(collection):
    # With MPI4PY_LIBMPI set, covey would start a system launcher on PATH, which may refuse to run as root.
    environment = os.environ | {"MPI4PY_LIBMPI": "no-such-library", "PATH": os.path.dirname(sys.executable)}
    result = run_covey(
        "cluster", "bisecting", collection, "-k", 3, "--ranks", 2, env=environment, expect_success=False
    )
    assert "pip install mpich" in result.stderr
    run_covey("cluster", "bisecting", collection, "-k", 3, "--ranks", 1, env=environment)


@pytest.mark.skipif(sys.platform != "linux", reason="looks for processes in /proc")
@pytest.mark.parametrize("signal_target", ["rank", "Ctrl-C", "parent"])
def test_signal_terminates_all_ranks(collection, signal_target):
    # Holding the collection's lock keeps the job from finishing.
    with lock_directory(collection):
        job = start_interruptible("cluster", "buckshot", collection, "-k", 5, "--ranks", 2)
        wait_until(lambda: sum(find_processes(collection).values()) == 2, 60)
        time.sleep(2)
        if signal_target == "rank":
            os.kill(max(pid for pid, rank in find_processes(collection).items() if rank), signal.SIGKILL)
        else:
            job.send_signal(signal.SIGINT if signal_target == "Ctrl-C" else signal.SIGKILL)
        output, errors = job.communicate(timeout=20)
        wait_until(lambda: not find_processes(collection), 20)
    assert job.returncode != 0 and output == ""
    assert len([line for line in errors.split("\n") if line and "Compiling" not in line]) == (
        signal_target != "parent"
    )
    assert covey.verify(collection) == {"documents": 300, "runs": 0}


@pytest.mark.parametrize("append", [False, True])
def test_ctrl_c_leaves_no_partial_output(tmp_path, append):
    source, output = tmp_path / "source.jsonl", tmp_path / "c"
    line = json.dumps({"text": " ".join(f"word{index}" for index in range(200))}) + "\n"
    source.write_text(line * 50_000)
    if append:
        covey.ingest(make_topical_documents(10), output)

    def list_paths():
        return {path for path in tmp_path.rglob("*") if "lock" not in path.name}

    expected = list_paths()
    job = start_interruptible("ingest", source, "-o", output, "--ranks", 2, *["--append"] * append)
    wait_until(lambda: any(path.suffix == ".vectors" for path in list_paths() - expected), 60)
    job.send_signal(signal.SIGINT)
    job.communicate(timeout=30)
    assert job.returncode != 0
    assert list_paths() == expected


@pytest.mark.skipif("MPIEXEC" in os.environ, reason="-pmi-port is an option of MPICH's mpiexec")
def test_mpiexec_with_pmi_port_is_one_job(collection):
    command = build_covey_command("cluster", "bisecting", collection, "-k", 3, "--json")
    assert len(json.loads(run_mpi(2, "-pmi-port", *command).stdout)["ranks"]) == 2
    assert covey.Collection(collection).runs == ["bisecting-3"]


@pytest.mark.parametrize(("options", "expected_rank_count"), [([], 1), (["--ranks", 2], 2)])
def test_shell_in_srun_pty_is_not_a_job(collection, options, expected_rank_count):
    environment = os.environ | {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "0", "SLURM_PTY_PORT": "1"}
    result = run_covey("cluster", "bisecting", collection, "-k", 3, "--json", *options, env=environment)
    assert len(json.loads(result.stdout)["ranks"]) == expected_rank_count


def test_standard_input_reaches_the_job(tmp_path):
    lines = "".join(json.dumps(document) + "\n" for document in make_topical_documents(20_000))
    run_covey("ingest", "-", "-o", tmp_path / "c", "--ranks", 2, input=lines)
    assert len(covey.Collection(tmp_path / "c")) == 20_000
