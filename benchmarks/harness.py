"""Inputs, timers and result formatting that all benchmarks share."""

import compileall
import math
import os
import subprocess
import sys
import time
import venv
from pathlib import Path

import numpy as np
from scipy import sparse
from synthetic_disks import write_disks

CHECKOUT_DIRECTORY = Path(__file__).resolve().parents[1]
WORK_DIRECTORY = Path(os.environ.get("COVEY_WORK", CHECKOUT_DIRECTORY / "benchmarks/work")).resolve()
RELEASED_COMMIT = "2d17709"
COVEY_COMMAND = [sys.executable, "-m", "covey"]

# A forked child inherits its parent's peak RSS, so a small intermediate process starts the measured one.
_MEASURE_PROCESS_SCRIPT = """
import resource, subprocess, sys, time
start_time = time.perf_counter()
result = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL)
print(time.perf_counter() - start_time, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(result.returncode)
"""


def get_data_path(name=""):
    """Return the path of `name` in the directory of public collections."""
    if "COVEY_DATA" not in os.environ:
        sys.exit("Set COVEY_DATA to the directory of public collections.")
    return Path(os.environ["COVEY_DATA"]).resolve() / name


def ensure_synthetic_disks():
    """Return the directory of the 2 GB synthetic TREC disks 4 and 5, writing them on first use."""
    directory = WORK_DIRECTORY / "disks"
    if not directory.exists():
        write_disks(get_data_path("wikipedia"), directory)
    return directory


def ensure_collection(name, source):
    """Return the path of the collection `name`, ingesting `source` on first use."""
    WORK_DIRECTORY.mkdir(parents=True, exist_ok=True)
    path = WORK_DIRECTORY / name
    if not path.exists():
        run_covey("ingest", source, "-o", path)
    return path


def ensure_released_python():
    """Return the argument list that starts a Python with the released covey, installing it on first use.

    COVEY_RELEASED_PYTHON names an existing interpreter instead. Isolated mode (-I) keeps PYTHONPATH and the
    working directory from shadowing the released package with this checkout.
    """
    if interpreter := os.environ.get("COVEY_RELEASED_PYTHON"):
        return [interpreter, "-I"]
    directory = WORK_DIRECTORY / f"released-{RELEASED_COMMIT}"
    python_command = [str(directory / "bin/python"), "-I"]
    # The marker is written last, so an interrupted installation is repeated.
    marker_path = directory / "installed"
    if not marker_path.exists():
        venv.create(directory, clear=True, with_pip=True)
        requirement = f"git+{CHECKOUT_DIRECTORY.as_uri()}@{RELEASED_COMMIT}"
        subprocess.run([*python_command, "-m", "pip", "install", "--quiet", requirement], check=True)
        marker_path.touch()
    return python_command


def compute_reference_vectors(counts, return_rows=False):
    """Return the vectors that every compared library receives: df >= 2, (1 + ln tf) ln(N / df), unit rows.

    Empty rows are dropped. With `return_rows`, also return the indices of the retained rows.
    """
    counts = sparse.csr_array(counts, dtype=np.float64)
    df = np.bincount(counts.indices, minlength=counts.shape[1])
    vectors = counts[:, np.flatnonzero(df >= 2)]
    vectors.data = (1 + np.log(vectors.data)) * np.log(counts.shape[0] / df[df >= 2])[vectors.indices]
    vectors.eliminate_zeros()
    norms = np.sqrt(vectors.multiply(vectors).sum(axis=1))
    vectors.data /= np.repeat(norms, np.diff(vectors.indptr))
    nonempty_rows = np.flatnonzero(norms)
    vectors = vectors[nonempty_rows].astype(np.float32)
    vectors.sort_indices()
    vectors.indices = vectors.indices.astype(np.int32)
    vectors.indptr = vectors.indptr.astype(np.int32)
    return (vectors, nonempty_rows) if return_rows else vectors


def load_wikipedia_counts(document_count=100_000):
    """Return the term counts of the first `document_count` Wikipedia articles, up to 100,000."""
    return sparse.csr_array(sparse.load_npz(get_data_path("wikipedia-100k-counts.npz")))[:document_count]


def generate_embeddings(row_count):
    """Return unit vectors of 384 dimensions in 200 clusters of Zipf-distributed size, like text embeddings."""
    rng = np.random.default_rng(0)
    spectrum = (np.arange(1, 385) ** -0.3).astype(np.float32)
    X = rng.standard_normal((row_count, 384), np.float32)
    X += (0.3 + 0.7 * rng.standard_normal((200, 384), np.float32))[rng.zipf(1.2, row_count) % 200]
    X *= spectrum
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    return X


def time_call(function, repeats=1):
    """Return the minimum seconds over `repeats` calls of `function`, and its last result."""
    min_seconds = math.inf
    for _ in range(repeats):
        start_time = time.perf_counter()
        result = function()
        min_seconds = min(min_seconds, time.perf_counter() - start_time)
    return min_seconds, result


def run_process(*arguments, **subprocess_options):
    """Run a program, and return its seconds and the peak RSS in bytes of its largest process."""
    result = subprocess.run(
        [sys.executable, "-c", _MEASURE_PROCESS_SCRIPT, *map(str, arguments)],
        capture_output=True,
        text=True,
        **subprocess_options,
    )
    if result.returncode:
        sys.exit(result.stderr)
    seconds, kibibytes = result.stdout.split()
    return float(seconds), int(kibibytes) * 1024


def run_covey(*arguments, **subprocess_options):
    """Run a covey command, and return its seconds and peak RSS in bytes."""
    return run_process(*COVEY_COMMAND, *arguments, **subprocess_options)


def run_released_covey(*arguments, **subprocess_options):
    """Run a command of the released covey, and return its seconds and peak RSS in bytes."""
    return run_process(*ensure_released_python(), "-m", "covey", *arguments, **subprocess_options)


def report_result(label, value, *, minimum=None, maximum=None, note=""):
    """Print one measurement, and whether it meets its `minimum` or `maximum` target."""
    target = ""
    if minimum is not None:
        target = f"at least {minimum:g}: {'met' if value >= minimum else 'MISSED'}"
    if maximum is not None:
        target = f"at most {maximum:g}: {'met' if value <= maximum else 'MISSED'}"
    print(f"{label:<64}{value:>10.4g}  {target:<26}{note}", flush=True)


def run_benchmarks(*functions):
    """Run the functions named on the command line, without their `measure_` prefix, or all of them."""
    functions_by_name = {function.__name__.removeprefix("measure_"): function for function in functions}
    if unknown_names := set(sys.argv[1:]) - set(functions_by_name):
        sys.exit(f"Unknown benchmark {', '.join(unknown_names)}. Choose from {', '.join(functions_by_name)}.")
    # An installed package has bytecode, which PYTHONDONTWRITEBYTECODE would deny to a checkout.
    compileall.compile_dir(CHECKOUT_DIRECTORY / "covey", quiet=1)
    for name in sys.argv[1:] or functions_by_name:
        functions_by_name[name]()
