"""Compiling the demo's kernels on several cores, since numba compiles on one thread.

While the demo compiles and runs its ingest, two workers run its later stages on a small matrix. The compile
cache lets only one process compile each kernel, and the others load it.
"""

import gc
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
lazy from scipy.sparse import csr_array, random_array

from covey.runtime.context import ExecutionContext
lazy from covey.cluster.duplicates import DEFAULT_THRESHOLD, find_representatives
lazy from covey.cluster.fitting import FitInput
lazy from covey.cluster.methods import get_method
lazy from covey.cluster.refinement import refine_partition
lazy from covey.index.vectors import MatrixVectors
lazy from covey.kernels.knn import build_knn_graph
lazy from covey.runtime.jit import get_cache_directory

_MATRIX_SHAPE = (200, 400)
_DENSITY = 0.05  # Dense rows would compile other kernels than text does.
_CLUSTER_COUNT = 8
_WORKER_NICENESS = 3  # Halves a worker's share, so that on two cores the demo itself has one.


def _create_matrix() -> csr_array:
    return random_array(_MATRIX_SHAPE, density=_DENSITY, format="csr", dtype=np.float32, rng=0)


def _create_inputs() -> FitInput:
    return FitInput(MatrixVectors(_create_matrix()), np.random.default_rng(0), ExecutionContext(1))


def _compile_buckshot() -> None:
    """Compile Buckshot, which starts with HAC."""
    method = get_method("buckshot")
    method.fit(method.parse_parameters({"k": _CLUSTER_COUNT}), _create_inputs())


def _compile_later_stages() -> None:
    """Compile the kernels that follow HAC: those of refinement, deduplication and the map."""
    inputs, method = _create_inputs(), get_method("bisecting")
    labels = method.fit(method.parse_parameters({"k": _CLUSTER_COUNT}), inputs).labels
    refine_partition(inputs.vectors, labels, inputs.rng, inputs.context)
    find_representatives(inputs.vectors, DEFAULT_THRESHOLD, inputs.context)
    rows = inputs.vectors.load_rows(inputs.context)
    build_knn_graph(rows.to_csr(inputs.vectors.term_count), _CLUSTER_COUNT, inputs.context)


def _run_workers() -> None:
    gc.disable()
    os.nice(_WORKER_NICENESS)
    # Import the libraries and the compiler, and compile the first kernel, once for both workers.
    inputs = _create_inputs()
    inputs.vectors.load_rows(inputs.context)
    if os.fork():
        _compile_buckshot()
        os._exit(os.waitstatus_to_exitcode(os.wait()[1]))
    _compile_later_stages()
    os._exit(0)  # Finalizing the interpreter would take time from the demo.


@contextmanager
def precompile_kernels() -> Iterator[None]:
    """Fill the compile cache from worker processes while the context runs, unless it has done so before.

    If a worker fails, each kernel is compiled on first use as usual.
    """
    cache_directory = get_cache_directory(str(Path(__file__).with_name("pipeline.py")))
    if cache_directory is None or cache_directory.exists() or ExecutionContext().pool.thread_count == 1:
        yield
        return
    with subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        process_group=0,
    ) as worker:
        try:
            yield
        finally:
            with suppress(OSError):
                os.killpg(worker.pid, signal.SIGKILL)  # Cache files are written atomically.
    with suppress(OSError):
        cache_directory.mkdir()  # The demo has no kernels of its own, so this only records the filled cache.


if __name__ == "__main__":
    _run_workers()
