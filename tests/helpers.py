"""Small inputs, and a way to run the command line as a user does."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np


def build_covey_command(*arguments):
    return [sys.executable, "-m", "covey", *map(str, arguments)]


def run_covey(*arguments, expect_success=True, **subprocess_options):
    """Run a command, check that it succeeded (or failed with one line), and return the process."""
    process = subprocess.run(
        build_covey_command(*arguments), capture_output=True, text=True, timeout=300, **subprocess_options
    )
    assert (process.returncode == 0) == expect_success, process.stderr
    assert "Traceback" not in process.stderr, process.stderr
    return process


def run_mpi(rank_count, *arguments, expect_success=True):
    """Run a program under the MPICH wheel's mpiexec, or under the one named by MPIEXEC."""
    launcher = os.environ.get("MPIEXEC", str(Path(sys.executable).with_name("mpiexec"))).split()
    process = subprocess.run(
        [*launcher, "-n", str(rank_count), *map(str, arguments)],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert (process.returncode == 0) == expect_success, process.stderr
    return process


def make_topical_documents(n, topics=4, seed=0):
    """Return documents (id, title, text, label) whose words are mostly those of their topic."""
    rng = np.random.default_rng(seed)
    documents = []
    for index in range(n):
        topic = index % topics
        words = [f"topic{topic}word{rank}" for rank in rng.zipf(1.4, rng.integers(10, 40)) % 60]
        words += [f"common{rank}" for rank in rng.zipf(1.3, 15) % 300]
        documents.append(
            {
                "id": f"D{index}",
                "title": f"Story {index}",
                "text": " ".join(words),
                "label": f"topic{topic}",
            }
        )
    return documents


def make_edge_case_rows(kind, n, seed):
    """Return a dense float64 array of one of the `EDGE_CASE_KINDS` of input that break clustering programs."""
    rng = np.random.default_rng(seed)
    if kind == "signed":
        return rng.normal(size=(n, 12)) + rng.normal(size=(4, 12))[rng.integers(4, size=n)]
    if kind == "ties":
        rows = (rng.random((n, 14)) < 0.2).astype(float)
        rows[np.arange(n), rng.integers(14, size=n)] = 1
        return rows
    rows = rng.random((n, 150)) * (rng.random((n, 150)) < 2 / np.arange(3, 153))
    rows[np.arange(n), rng.integers(150, size=n)] += 0.5
    rows[:, 0] += rng.random(n) * 0.01
    if kind == "duplicates":
        rows[n // 3 :] = rows[rng.integers(3, size=n - n // 3)]
    elif kind == "near copies":
        rows[n // 4 :] = rows[rng.integers(2, size=n - n // 4)]
        rows = np.hstack([rows, np.diag(rng.choice([0.1, 0.2], n))])
    elif kind == "near ties":
        rows[n // 2 :] = rows[rng.integers(3, size=n - n // 2)] * (1 + 3e-4 * rng.random((n - n // 2, 150)))
    elif kind == "islands":
        rows = np.hstack([rows, np.eye(n)[:, ::5]])
        rows[::5, :150] = 0
    elif kind == "empty":
        rows[::7] = 0
    return rows[rng.permutation(n)]


EDGE_CASE_KINDS = ["sparse", "signed", "ties", "duplicates", "near copies", "near ties", "islands", "empty"]


def normalize_rows(rows):
    rows = np.asarray(rows, float)
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-300)


def sum_by_label(rows, labels):
    return np.array([rows[labels == label].sum(axis=0) for label in range(labels.max() + 1)])


def is_same_partition(labels, other_labels):
    return len(set(zip(labels, other_labels, strict=True))) == len(set(labels)) == len(set(other_labels))
