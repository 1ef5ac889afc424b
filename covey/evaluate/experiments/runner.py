"""`covey.experiment`: the experiments of Cathey et al. and of Ruocco and Frieder, on any collection."""

import csv
import io
import json
import os
import platform
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from covey.errors import InputError, format_option
from covey.evaluate.experiments import DEFAULT_SAMPLE_SIZE, DEFAULT_SEED_COUNT, REPORT_FILE_NAME
from covey.evaluate.experiments.findings import compare_methods, evaluate_claims
from covey.evaluate.experiments.trial_runner import TrialRunner
from covey.evaluate.experiments.trials import Record, is_feasible_k, plan_trials
from covey.formats.table_rendering import render_latex, render_markdown
from covey.index.collection import Collection
from covey.options import EXPERIMENT_KS, EXPERIMENT_PARTS, WEIGHTINGS, validate_choice
from covey.runtime.atomic_files import lock_directory, write_atomically
from covey.runtime.console import log_message
from covey.runtime.context import ExecutionContext
from covey.runtime.output_paths import check_output_directory
from covey.version import __version__
lazy from covey.evaluate.experiments.report import build_sections, render_report

_JSON_FILE_NAME = "results.json"
_CSV_FILE_NAME = "results.csv"
_LATEX_FILE_NAME = "tables.tex"
_MARKDOWN_FILE_NAME = "tables.md"
_PLOTS_DIRECTORY_NAME = "plots"
_TRIALS_DIRECTORY_NAME = "trials"


def _format_csv(records: Sequence[Record]) -> str:
    """Return `records` as CSV, with one seconds_PHASE column per phase."""
    rows = [
        {key: value for key, value in record.items() if key != "phases"}
        | {f"seconds_{phase}": seconds for phase, seconds in record["phases"].items()}
        for record in records
    ]
    field_names = list(dict.fromkeys(key for row in rows for key in row))
    buffer = io.StringIO()
    writer = csv.DictWriter(buffer, field_names, lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return buffer.getvalue()


def _build_results(collection: Collection, weighting: str, records: list[Record]) -> dict[str, Any]:
    """Return the content of results.json. The per-document cosines are removed from `records`."""
    comparisons = compare_methods(records)
    for record in records:
        del record["cosines"]
    return {
        "collection": {
            "name": collection.path.resolve().name,
            "documents": len(collection),
            "checksum": collection.checksum,
        },
        "weighting": weighting,
        "version": __version__,
        "machine": f"{platform.machine()}, {os.cpu_count()} cores",
        "claims": evaluate_claims(records, comparisons),
        "comparisons": comparisons,
        "trials": records,
    }


def _write_results(results: dict[str, Any], output_directory: Path) -> None:
    sections = build_sections(results)
    tables = [table for section in sections for table in section.paper_tables]
    contents = {
        _JSON_FILE_NAME: json.dumps(results, indent=1),
        _CSV_FILE_NAME: _format_csv(results["trials"]),
        REPORT_FILE_NAME: render_report(results, sections),
        _LATEX_FILE_NAME: "\n".join([r"% Requires \usepackage{booktabs}.", *map(render_latex, tables)]),
        _MARKDOWN_FILE_NAME: "\n".join(map(render_markdown, tables)),
    }
    for file_name, content in contents.items():
        with write_atomically(output_directory / file_name) as temp_path:
            temp_path.write_text(content, encoding="utf-8")
    plots_directory = output_directory / _PLOTS_DIRECTORY_NAME
    plots_directory.mkdir(exist_ok=True)
    for section in sections:
        for plot in section.plots:
            with write_atomically(plots_directory / f"{plot.name.replace('_', '-')}.pdf") as temp_path:
                temp_path.write_bytes(plot.pdf)


def _get_default_worker_counts(max_count: int) -> list[int]:
    return [max_count, *(2**exponent for exponent in range(max_count.bit_length()))]


def _create_trials_directory(output: Path) -> Path:
    """Create the cache of trials in `output`, unless the results would replace unrelated files there."""
    file_names = (
        _JSON_FILE_NAME,
        _CSV_FILE_NAME,
        REPORT_FILE_NAME,
        _LATEX_FILE_NAME,
        _MARKDOWN_FILE_NAME,
        _PLOTS_DIRECTORY_NAME,
    )
    check_output_directory(output, file_names, marker=_TRIALS_DIRECTORY_NAME, creator="an experiment")
    trials_directory = output / _TRIALS_DIRECTORY_NAME
    trials_directory.mkdir(parents=True, exist_ok=True)
    return trials_directory


def experiment(
    collection: Collection | str | Path,
    output: str | Path,
    *,
    parts: Iterable[str] = EXPERIMENT_PARTS,
    k: Iterable[int] = EXPERIMENT_KS,
    seeds: int = DEFAULT_SEED_COUNT,
    workers: Iterable[int] | None = None,
    documents: int | None = None,
    sample: int = DEFAULT_SAMPLE_SIZE,
    weighting: str = WEIGHTINGS[0],
    threads: int | None = None,
    comm: Any = None,
) -> dict[str, Any]:
    """Reproduce the papers' experiments, and write their results, a report, and tables and plots for a paper.

    The files are results.json, results.csv, report.html, tables.tex, tables.md and plots/*.pdf.

    Parameters
    ----------
    collection : Collection, str or Path
        The collection or its path.
    output : str or Path
        The output directory. Trials that are cached in it are not run again.
    parts : iterable of str, default=("buckshot", "hac", "timing", "single-pass")
        The experiments to run.
    k : iterable of int, default=(32, 64, 128, 256, 512)
        The numbers of clusters. Values above half the number of documents are skipped.
    seeds : int, default=5
        The number of seeds for each randomized method.
    workers : iterable of int, default=None
        The worker counts to time: ranks of `comm` with one thread each, or threads if `comm` is None.
        If None, the rank count or `threads`, and the powers of two below it.
    documents : int, default=None
        The size of the random subset of the collection to use. If None, all documents are used.
    sample : int, default=20000
        The maximum number of those documents for HAC and single-pass.
    weighting : str, default="tfidf"
        The term weighting. Single-pass always uses "tf", as its paper does.
    threads : int, default=None
        The threads of each rank in the trials that are not timed. By default, its usable cores.
    comm : mpi4py.MPI.Intracomm, default=None
        If passed, the call is collective. Rank 0 writes the files, and every rank receives the results.

    Returns
    -------
    results : dict
        The content of results.json.
    """
    context = ExecutionContext(threads, comm)
    collection = Collection.open(collection)
    context.comm.check_ranks_match(collection.checksum, str(collection.path))
    output = Path(output)
    parts = [validate_choice("parts", part, EXPERIMENT_PARTS) for part in parts]
    validate_choice("weighting", weighting, WEIGHTINGS)
    k_values = sorted(set(k))
    max_worker_count = context.pool.thread_count if comm is None else context.comm.size
    worker_counts = sorted(set(workers or _get_default_worker_counts(max_worker_count)))
    if comm is not None and max(worker_counts, default=0) > max_worker_count:
        raise InputError(
            f"{format_option('workers')} includes {worker_counts[-1]}, but the job's rank count is "
            f"{max_worker_count}. Start more ranks, or time fewer workers."
        )
    document_count = min(len(collection), documents or len(collection))
    for name, minimum in {
        "k": min(k_values, default=0),
        "seeds": seeds,
        "workers": min(worker_counts, default=0),
        "documents": document_count,
        "sample": sample,
    }.items():
        if minimum < 1:
            raise InputError(f"{format_option(name)} must be at least 1, got {minimum}.")
    trials = plan_trials(
        parts=parts,
        k_values=k_values,
        seed_count=seeds,
        worker_counts=worker_counts,
        worker_type="thread" if comm is None else "rank",
        document_count=document_count,
        sample_size=min(document_count, sample),
    )
    if not trials:
        raise InputError(
            f"{collection.path}: {document_count:,} documents are too few for k={k_values[0]}. "
            f"Pass a smaller {format_option('k')}."
        )
    if skipped_values := [str(value) for value in k_values if not is_feasible_k(value, document_count)]:
        log_message(f"Skipping k = {', '.join(skipped_values)}: there are only {document_count:,} documents.")

    trials_directory = context.comm.run_on_root(lambda: _create_trials_directory(output))
    runner = TrialRunner(collection, trials_directory, weighting, context, comm)

    def publish_results() -> dict[str, Any]:
        results = _build_results(collection, weighting, [runner.load_result(trial) for trial in trials])
        _write_results(results, output)
        return results

    with ExitStack() as stack:
        context.comm.run_on_root(lambda: stack.enter_context(lock_directory(trials_directory)))
        runner.run_missing_trials(trials)
        return context.comm.run_on_root(publish_results)
