"""Crash safety and concurrency: writers that are killed, run out of disk space, or race."""

import fcntl
import itertools
import os
import resource
import shutil
import signal
import sqlite3
import stat
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
from helpers import make_topical_documents
from samples import read_contents, read_stored_bytes

import covey

DOCUMENTS = make_topical_documents(60)
JOBS = {
    "ingest": lambda directory: covey.ingest(DOCUMENTS, directory / "new", force=True),
    "force": lambda directory: covey.ingest(DOCUMENTS[20:], directory / "c", force=True),
    "append": lambda directory: covey.ingest(DOCUMENTS[40:], directory / "c", append=True),
    "cluster": lambda directory: covey.cluster(directory / "c", "buckshot", k=3, name="r", force=True),
    "csv": lambda directory: covey.export(directory / "c", ["s"], directory / "r.csv"),
    "sqlite": lambda directory: covey.export(directory / "c", ["s"], directory / "r.db"),
}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    directory = tmp_path_factory.mktemp("original")
    collection = covey.ingest(DOCUMENTS[:40], directory / "c")
    for name, k in (("r", 2), ("s", 4)):
        covey.cluster(collection, "buckshot", k=k, name=name)
    for name in ("r.csv", "r.db"):
        covey.export(collection, ["r"], directory / name)
    return directory


def read_state(directory):
    """Verify the collections, and return all user-visible content of `directory`."""
    state = {"csv": (directory / "r.csv").read_text()}
    with closing(sqlite3.connect(directory / "r.db")) as database:
        state["sqlite"] = database.execute("select count(*) from memberships").fetchall()
    for name in ("c", "new"):
        if (directory / name).exists():
            covey.verify(collection := covey.Collection(directory / name))
            state[name] = (
                read_contents(collection),
                [covey.load_run(collection, run).k for run in collection.runs],
            )
    return state


def list_paths(directory):
    return {path.relative_to(directory) for path in directory.rglob("*")}


def run_in_child(job, prepare=lambda: None, kill_after=None):
    """Return 0 if `job` finished in a forked child, 1 if it raised an error for the user, or minus its signal."""
    if not (child_pid := os.fork()):
        status = 2
        try:
            prepare()
            job()
            status = 0
        except OSError, covey.CoveyError:
            status = 1
        finally:
            os._exit(status)
    if kill_after is not None:
        time.sleep(kill_after)
        os.kill(child_pid, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1])


@pytest.fixture(params=JOBS)
def run_with_fault(request, original, tmp_path):
    """Return a function that runs a job with a fault injected, verifies the files, and returns its status."""
    job, directory = JOBS[request.param], tmp_path / "folder"
    job(completed_directory := shutil.copytree(original, tmp_path / "done"))
    initial_state, final_state = read_state(original), read_state(completed_directory)

    def run_job(**fault):
        shutil.copytree(original, directory)
        status = run_in_child(lambda: job(directory), **fault)
        assert (
            read_state(directory)
            in {0: [final_state], 1: [initial_state], -signal.SIGKILL: [initial_state, final_state]}[status]
        )
        job(directory)
        assert (read_state(directory), list_paths(directory)) == (
            final_state,
            list_paths(completed_directory),
        )
        shutil.rmtree(directory)
        return status

    return run_job


def test_kill_before_each_file_system_change(run_with_fault):
    def kill_at_step(step):
        steps = itertools.count()

        def audit_hook(event, arguments):
            is_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
            if (
                is_write or event in ("os.rename", "os.remove", "os.mkdir", "os.rmdir", "sqlite3.connect")
            ) and next(steps) == step:
                os.kill(os.getpid(), signal.SIGKILL)

        return lambda: sys.addaudithook(audit_hook)

    assert next(step for step in itertools.count() if run_with_fault(prepare=kill_at_step(step)) == 0) > 0


def test_killed_at_random_times(run_with_fault):
    delays = [0, *np.random.default_rng(0).exponential(0.015, 8)]
    assert {run_with_fault(kill_after=delay) for delay in delays} <= {0, -signal.SIGKILL}


def test_out_of_space(run_with_fault):
    def limit_file_size(size):
        return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

    statuses = [run_with_fault(prepare=limit_file_size(size)) for size in (0, 300, 5000, 50_000, 10**7)]
    assert (statuses[0], statuses[-1]) == (1, 0)


def test_force_replaces_only_a_collection(original, tmp_path):
    directory = shutil.copytree(original, tmp_path / "folder")
    initial_bytes = read_stored_bytes(directory)
    for output, options, problem in [
        (directory / "c", {}, "already there"),
        (directory / "c", {"append": True, "force": True}, "only one"),
        (directory, {"force": True}, "not a covey collection"),
        (directory, {"append": True}, "not a covey collection"),
        (directory / "r.csv", {"force": True}, "not a covey collection"),
    ]:
        with pytest.raises(covey.InputError, match=problem):
            covey.ingest(DOCUMENTS, output, **options)
    with pytest.raises(covey.InputError, match="no documents"):
        covey.ingest([], directory / "c", force=True)
    assert read_stored_bytes(directory) == initial_bytes
    (directory / "c/notes.txt").write_text("mine")
    assert covey.ingest(DOCUMENTS[:40], directory / "c", force=True).runs == []
    assert (directory / "c/notes.txt").read_text() == "mine"


def test_open_reader_survives_replacement(tmp_path):
    expected = read_contents(covey.ingest(DOCUMENTS[:9], tmp_path / "c"))
    reader = covey.Collection(tmp_path / "c")
    covey.ingest(DOCUMENTS[9:], tmp_path / "c", force=True)
    assert (read_contents(reader), reader.text(0)) == (expected, DOCUMENTS[0]["text"])


def test_concurrent_writers_are_serialized_or_refused(tmp_path):
    def try_create(part):
        try:
            return covey.ingest(DOCUMENTS[part::6], tmp_path / "c")
        except covey.InputError as error:
            assert "already there" in str(error)

    interval = sys.getswitchinterval()
    with ThreadPoolExecutor(6) as pool:
        assert sum(collection is not None for collection in pool.map(try_create, range(6))) == 1
        appends = [
            pool.submit(covey.ingest, DOCUMENTS[part::6], tmp_path / "c", append=True) for part in range(6)
        ]
        while not all(append.done() for append in appends):
            assert covey.verify(tmp_path / "c")["documents"] % 10 == 0
        assert max(len(append.result()) for append in appends) == 60
    assert sorted(read_contents(covey.Collection(tmp_path / "c"))) == sorted(
        read_contents(covey.ingest(DOCUMENTS, tmp_path / "d"))
    )
    assert sys.getswitchinterval() == pytest.approx(interval)


def try_append(path, documents):
    """Return the ids that the append acknowledged."""
    try:
        covey.ingest(documents, path, append=True)
    except covey.InputError as error:
        assert "another writer" in str(error)
        return []
    return [document["id"] for document in documents]


@pytest.mark.parametrize("same_documents", [False, True])
def test_unlocked_append_interrupted_by_another_at_each_step(tmp_path, monkeypatch, same_documents):
    monkeypatch.setattr(fcntl, "flock", lambda *arguments: None)
    outcomes = set()

    def run_race(step):
        path, steps, competing_ids = tmp_path / str(step), itertools.count(), []
        initial_ids = covey.ingest(DOCUMENTS[:10], path).docnos

        def intercept(function):
            def call(*arguments, **options):
                if next(steps) == step:
                    competing_ids.extend(
                        try_append(path, DOCUMENTS[10:20] if same_documents else DOCUMENTS[20:30])
                    )
                return function(*arguments, **options)

            return call

        with monkeypatch.context() as patch:
            for name in ("replace", "mkdir", "rmdir"):
                patch.setattr(os, name, intercept(getattr(os, name)))
            own_ids = try_append(path, DOCUMENTS[10:20])
        assert set(covey.Collection(path).docnos) == {*initial_ids, *own_ids, *competing_ids}
        covey.verify(path)
        assert len(os.listdir(path)) == 2 + 3 * len(covey.Collection(path).segments)
        outcomes.add((bool(own_ids), bool(competing_ids)))
        return bool(competing_ids)

    assert next(step for step in itertools.count() if not run_race(step)) > 5
    assert outcomes == {(True, True), (False, True), (True, False)}


def test_unlocked_concurrent_appends_lose_nothing_acknowledged(tmp_path, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", lambda *arguments: None)
    initial_ids = covey.ingest(DOCUMENTS[:10], tmp_path / "c").docnos
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda document: try_append(tmp_path / "c", [document]), DOCUMENTS[10:])
        acknowledged_ids = list(itertools.chain.from_iterable(results))
    assert acknowledged_ids
    assert sorted(covey.Collection(tmp_path / "c").docnos) == sorted(initial_ids + acknowledged_ids)
    covey.verify(tmp_path / "c")


@pytest.mark.parametrize("job", ["force", "append", "cluster"])
def test_private_collection_stays_private(original, tmp_path, job):
    directory = shutil.copytree(original, tmp_path / "copy")
    for path in (directory / "c").rglob("*"):
        path.chmod(0o700 if path.is_dir() else 0o600)
    JOBS[job](directory)
    assert {stat.S_IMODE(path.stat().st_mode) for path in (directory / "c").rglob("*")} == {0o600, 0o700}


def test_reading_writes_nothing(original):
    def refuse_writes():
        def audit_hook(event, arguments):
            is_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
            if (is_write or event == "os.mkdir") and str(original) in str(arguments[0]):
                raise PermissionError

        sys.addaudithook(audit_hook)

    def read_collection():
        collection = covey.Collection(original / "c")
        covey.info(collection), covey.doc(collection, "D1"), covey.verify(collection), collection.vectors()
        covey.count_sources(collection, DOCUMENTS)

    assert run_in_child(read_collection, refuse_writes) == 0
