"""Running and timing trials on threads or on MPI ranks, and caching their results."""

import hashlib
import json
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from covey.cluster.pipeline import cluster
from covey.evaluate.experiments.trials import METHODS, Record, Trial
from covey.evaluate.metrics import compute_class_metrics, compute_internal_metrics, encode_classes
from covey.index.collection import Collection
from covey.index.runs import Run
from covey.runtime.atomic_files import write_atomically
from covey.runtime.console import log_message, show_progress
from covey.runtime.context import ExecutionContext
from covey.runtime.idle_ranks import sleep_until_barrier
from covey.runtime.resource_limits import get_cpu_limits
from covey.version import __version__

# Short timings are noisy, so they are repeated and the minimum is reported.
_SHORT_TRIAL_SECONDS = 5
_MAX_REPETITIONS = 3
_WARM_UP_DOCUMENT_COUNT = 300
_WARM_UP_K = 8


class _TimedRun(NamedTuple):
    run: Run
    seconds: float  # Wall time of the slowest rank.


class _Workers(NamedTuple):
    """The `threads` and `comm` arguments of `covey.cluster` for one trial."""

    threads: int | None
    comm: Any


def _is_oversubscribed(context: ExecutionContext) -> bool:
    """Return whether the threads of the ranks on some host outnumber the cores that they may use. Collective."""
    limits = get_cpu_limits()
    core_count = min([len(limits.affinity), *limits.quotas.values()])
    return context.comm.is_oversubscribed or any(
        context.comm.allgather(context.pool.thread_count > max(core_count, 1))
    )


class TrialRunner:
    """Runs trials on nested random samples of a collection. Rank 0 caches each result in its own file.

    Parameters
    ----------
    collection : Collection
    directory : Path
        The cache of results. Only rank 0 uses it.
    weighting : str
        The term weighting of the methods that do not set their own.
    context : ExecutionContext
        The whole job, on which untimed trials run.
    mpi_comm : mpi4py.MPI.Intracomm or None
        The communicator of `context`.
    """

    def __init__(
        self,
        collection: Collection,
        directory: Path,
        weighting: str,
        context: ExecutionContext,
        mpi_comm: Any,
    ) -> None:
        self.collection = collection
        self.directory = directory
        self.weighting = weighting
        self.context = context
        self.mpi_comm = mpi_comm
        self.permutation = np.random.default_rng(0).permutation(len(collection))
        self.classes = encode_classes(collection.labels)
        self.warmed_up_settings: set[tuple[str, int | None]] = set()

    def _get_result_path(self, trial: Trial) -> Path:
        key = json.dumps([self.collection.checksum, __version__, self.weighting, trial])
        return self.directory / f"{trial.method}-{hashlib.sha256(key.encode()).hexdigest()[:16]}.npz"

    def _time_clustering(self, trial: Trial, workers: _Workers) -> _TimedRun:
        method, method_settings = METHODS[trial.method]
        settings: dict[str, Any] = {"weighting": self.weighting, "seed": trial.seed, **workers._asdict()}
        settings |= method_settings
        settings |= {"k": trial.k} if trial.threshold is None else {"threshold": trial.threshold}
        is_sample = trial.documents < len(self.collection)
        positions = np.sort(self.permutation[: trial.documents]) if is_sample else None
        if workers.comm is not None:
            workers.comm.Barrier()
        start_time = time.perf_counter()
        run = cluster(
            self.collection, method, **settings, within=positions, representation="terms", save=False
        )
        seconds = time.perf_counter() - start_time
        return _TimedRun(run, seconds if workers.comm is None else max(workers.comm.allgather(seconds)))

    def _warm_up_method(self, trial: Trial, workers: _Workers) -> None:
        """Run a small version of `trial` once per method and worker count, to import and compile its code."""
        if (trial.method, trial.workers) not in self.warmed_up_settings:
            k = None if trial.k is None else min(trial.k, _WARM_UP_K)
            document_count = min(trial.documents, _WARM_UP_DOCUMENT_COUNT)
            self._time_clustering(trial._replace(documents=document_count, k=k), workers)
            self.warmed_up_settings.add((trial.method, trial.workers))

    def _run_trial(self, trial: Trial, workers: _Workers) -> None:
        """Run `trial`, and save its result from rank 0. Collective over `workers.comm`."""
        context = ExecutionContext(workers.threads, workers.comm)
        self._warm_up_method(trial, workers)
        attempts = [self._time_clustering(trial, workers)]
        while (
            trial.workers and attempts[-1].seconds < _SHORT_TRIAL_SECONDS and len(attempts) < _MAX_REPETITIONS
        ):
            attempts.append(self._time_clustering(trial, workers))
        run, seconds = min(attempts, key=lambda attempt: attempt.seconds)
        measurements = {
            "seconds": seconds,
            "compute": min(max(rank["compute"] for rank in attempt.run.ranks) for attempt in attempts),
            "sent_bytes": sum(rank["bytes"] for rank in run.ranks),
            "oversubscribed": _is_oversubscribed(context),
        }
        context.comm.run_on_root(lambda: self._save_result(trial, run, measurements))

    def _save_result(self, trial: Trial, run: Run, measurements: Record) -> None:
        record = {
            **trial._asdict(),
            "clusters": run.k,
            **measurements,
            "phases": run.seconds,
            "size_mean": float(run.sizes.mean()),
            "size_sd": float(run.sizes.std()),
            **compute_internal_metrics(run),
            "labels_checksum": hashlib.sha256(run.labels.tobytes()).hexdigest()[:16],
        }
        if self.classes is not None:
            record["nmi"] = compute_class_metrics(run.labels, self.classes).get("nmi")
        # The paired test over documents uses only the cosines of the first seed.
        cosines = run.cosines[run.labels >= 0] if trial.seed == 0 and not trial.workers else np.empty(0)
        with write_atomically(self._get_result_path(trial)) as temp_path:
            np.savez(temp_path, record=json.dumps(record), cosines=cosines)

    def _run_on_first_ranks(self, trial: Trial, rank_count: int) -> None:
        """Run `trial` on the first `rank_count` ranks, with one thread each, while the others sleep."""
        is_member = self.context.comm.rank < rank_count
        trial_comm = self.mpi_comm.Split(int(is_member))
        if is_member:
            self._run_trial(trial, _Workers(1, trial_comm))
        sleep_until_barrier(self.mpi_comm)
        trial_comm.Free()

    def load_result(self, trial: Trial) -> Record:
        with np.load(self._get_result_path(trial)) as archive:
            return json.loads(archive["record"].item()) | {"cosines": archive["cosines"]}

    def run_missing_trials(self, trials: Sequence[Trial]) -> None:
        """Run those of `trials` that have no cached result. Collective."""
        pending_trials = self.context.comm.run_on_root(
            lambda: [trial for trial in trials if not self._get_result_path(trial).exists()]
        )
        log_message(f"{len(trials)} trials, of which {len(trials) - len(pending_trials)} are cached.")
        with show_progress("Trials", len(pending_trials)) as advance_progress:
            for trial in pending_trials:
                if trial.workers and trial.worker_type == "rank":
                    self._run_on_first_ranks(trial, trial.workers)
                else:
                    thread_count = trial.workers or self.context.pool.thread_count
                    self._run_trial(trial, _Workers(thread_count, self.mpi_comm))
                advance_progress(1)
