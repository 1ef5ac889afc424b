"""The trials of an experiment: their definition, their plan, and queries over their result records."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

type Record = dict[str, Any]

THRESHOLDS = (0.2, 0.5, 0.8)
# Maps the method name of a trial to the method and settings that are passed to `covey.cluster`.
METHODS: dict[str, tuple[str, dict[str, Any]]] = {
    "bisecting": ("bisecting", {}),
    "refined": ("bisecting", {"refine": True}),
    "paper": ("buckshot", {"preset": "paper"}),
    "fast": ("buckshot", {"preset": "fast"}),
    "tight": ("buckshot", {"preset": "tight"}),
    "hac-cathey": ("hac", {"linkage": "cathey", "min_size": 1}),
    "hac-average": ("hac", {"linkage": "average", "min_size": 1}),
    "random": ("single-pass", {"order": "random", "weighting": "tf"}),
    "unique-ascending": ("single-pass", {"order": "unique-ascending", "weighting": "tf"}),
}
BUCKSHOT_METHODS = ("bisecting", "refined", "paper", "fast", "tight")
HAC_METHODS = ("hac-cathey", "hac-average")
SINGLE_PASS_METHODS = ("random", "unique-ascending")


class Trial(NamedTuple):
    """The parameters of one clustering.

    Timing trials set `workers`, and `worker_type` to "thread" or "rank". The others use the whole job.
    """

    part: str
    method: str
    documents: int
    k: int | None = None
    threshold: float | None = None
    seed: int = 0
    workers: int | None = None
    worker_type: str | None = None


def is_feasible_k(k: int, document_count: int) -> bool:
    """Return whether `k` clusters would have a mean size of at least 2."""
    return 2 * k <= document_count


def _plan_timing_trials(
    k_values: Sequence[int], worker_count: int, document_count: int, sample_size: int
) -> Iterator[Trial]:
    """Yield a sweep over k for Buckshot, and sweeps over the document count for Buckshot and HAC."""
    for k in k_values:
        if is_feasible_k(k, document_count):
            yield Trial("timing", "paper", document_count, k, workers=worker_count)
    for method, max_size, max_k in (
        ("paper", document_count, 64),
        ("hac-cathey", sample_size, 128),
        ("hac-average", sample_size, 128),
    ):
        # The limit of max_size // 8 keeps k feasible for the smallest size, which is a quarter of max_size.
        fixed_k = max((k for k in k_values if k <= min(max_k, max_size // 8)), default=k_values[0])
        for quarter_count in range(1, 5):
            size = max_size * quarter_count // 4
            if is_feasible_k(fixed_k, size):
                yield Trial("timing", method, size, fixed_k, workers=worker_count)


def plan_trials(
    *,
    parts: Sequence[str],
    k_values: Sequence[int],
    seed_count: int,
    worker_counts: Sequence[int],
    worker_type: str,
    document_count: int,
    sample_size: int,
) -> list[Trial]:
    """Return the distinct trials of `parts`. HAC and single-pass use only `sample_size` documents."""
    trials = []
    if "buckshot" in parts:
        trials += [
            Trial("buckshot", method, document_count, k, seed=seed)
            for seed in range(seed_count)
            for k in k_values
            if is_feasible_k(k, document_count)
            for method in BUCKSHOT_METHODS
        ]
    if "hac" in parts:
        for k in k_values:
            if is_feasible_k(k, sample_size):
                trials += [Trial("hac", method, sample_size, k) for method in HAC_METHODS]
                trials += [Trial("hac", "bisecting", sample_size, k, seed=seed) for seed in range(seed_count)]
    if "single-pass" in parts:
        # Seed 0 is covered by the timed trials below.
        trials += [
            Trial("single-pass", "random", sample_size, threshold=threshold, seed=seed)
            for seed in range(1, seed_count)
            for threshold in THRESHOLDS
        ]
    for worker_count in worker_counts:
        if "timing" in parts:
            trials += _plan_timing_trials(k_values, worker_count, document_count, sample_size)
        if "single-pass" in parts:
            trials += [
                Trial("single-pass", method, sample_size, threshold=threshold, workers=worker_count)
                for method in SINGLE_PASS_METHODS
                for threshold in THRESHOLDS
            ]
    return [
        trial._replace(worker_type=worker_type) if trial.workers else trial for trial in dict.fromkeys(trials)
    ]


def filter_records(records: Iterable[Record], **conditions: Any) -> list[Record]:
    """Return the records whose fields equal all of `conditions`."""
    return [record for record in records if all(record[key] == value for key, value in conditions.items())]


def get_distinct_values(records: Iterable[Record], key: str) -> list[Any]:
    """Return the distinct values of the field `key`, in ascending order."""
    return sorted({record[key] for record in records})


def filter_by_maximum(records: Sequence[Record], key: str) -> list[Record]:
    """Return the records in which the field `key` has its maximum value."""
    return filter_records(records, **{key: max(record[key] for record in records)})


def filter_by_most_workers(records: Sequence[Record]) -> list[Record]:
    """Return the timings on the highest worker count that had a core for each worker, if any had."""
    return filter_by_maximum(filter_records(records, oversubscribed=False) or records, "workers")


def format_workers(record: Record) -> str:
    """Return the workers of a timing, such as "1 thread" or "8 ranks"."""
    return f"{record['workers']} {record['worker_type']}{'' if record['workers'] == 1 else 's'}"


def select_timing_sweep(records: Iterable[Record], method: str, variable: str) -> list[Record]:
    """Return the timings of `method` that sweep `variable`, "k" or "documents", with the other one fixed."""
    timings = filter_records(records, part="timing", method=method)
    if not timings:
        return []
    if variable == "k":
        return filter_by_maximum(timings, "documents")
    return filter_records(timings, k=min(timings, key=lambda record: record["documents"])["k"])
