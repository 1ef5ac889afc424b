"""The rows that one run contributes to each table of an exported database."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, count, repeat
from typing import Any

import numpy as np

from covey.describe.descriptions import ClusterDescriptions, describe_clusters, get_run_positions
from covey.evaluate.metrics import encode_classes, pad_run
from covey.export import schema
from covey.export.bulk_insert import iter_chunks
from covey.export.columns import round_cosines
from covey.index.collection import Collection
from covey.index.runs import Run
from covey.options import BASELINES
from covey.runtime.context import ExecutionContext
lazy from covey.describe.names import get_cluster_names
lazy from covey.evaluate.baselines import find_stored_baseline
lazy from covey.evaluate.evaluation import compare_runs, compute_run_metrics

_TOP_TERM_COUNT = 20
_SUMMARY_TERM_COUNT = 6
_LARGE_CLUSTER_COUNT = 10_000  # Above this, _TOP_TERM_COUNT terms per cluster would dominate the file size.

type Rows = Iterable[Sequence[Any]]


def _build_evaluation_rows(collection: Collection, run: Run, descriptions: ClusterDescriptions) -> Rows:
    """Yield the run's metrics, and its significance tests against the baselines that `evaluate` stored."""
    padded_run = pad_run(collection, run)
    classes = encode_classes(collection.labels)
    for measure, value in compute_run_metrics(padded_run, descriptions, classes).items():
        yield run.name, None, measure, value
    for kind in BASELINES:
        baseline = find_stored_baseline(collection, run, kind)
        if baseline and baseline.name != run.name:
            comparison = compare_runs(padded_run, pad_run(collection, baseline))
            yield run.name, baseline.name, "baseline_internal_cosine", baseline.tightness
            for measure in schema.TEST_MEASURES:
                yield run.name, baseline.name, measure, comparison[measure]


def _build_cluster_rows(
    run: Run, descriptions: ClusterDescriptions, cluster_ids: list[str], names: list[str]
) -> Rows:
    measures = map(round_cosines, (descriptions.tightness, descriptions.isim, descriptions.esim))
    statistics = zip(
        descriptions.sizes.tolist(), *measures, descriptions.central_positions[:, 0].tolist(), strict=True
    )
    for cluster, (cluster_id, values) in enumerate(zip(cluster_ids, statistics, strict=True)):
        words = ", ".join(descriptions.get_top_words(cluster)[:_SUMMARY_TERM_COUNT])
        yield cluster_id, run.name, cluster, names[cluster], *values, words


def _build_term_rows(run: Run, descriptions: ClusterDescriptions, cluster_ids: list[str]) -> Rows:
    words = chain.from_iterable(map(descriptions.get_top_words, range(run.k)))
    stems = descriptions.collection.terms
    term_mask = descriptions.terms >= 0
    indices = np.argwhere(term_mask).tolist()
    terms = descriptions.terms[term_mask].tolist()
    scores = round_cosines(descriptions.term_scores[term_mask])
    for (cluster, rank), word, term, score in zip(indices, words, terms, scores, strict=True):
        yield run.name, cluster, cluster_ids[cluster], rank + 1, word, stems[term], score


def _build_label_rows(run: Run, labels: list[str], cluster_ids: list[str]) -> Rows:
    document_counts = Counter(zip(run.labels.tolist(), labels, strict=False))
    for (cluster, label), document_count in sorted(document_counts.items()):
        if cluster >= 0 and label:
            yield run.name, cluster, cluster_ids[cluster], label, document_count


def _format_cluster_ids(run: Run) -> list[str]:
    return [f"{run.name}:{cluster}" for cluster in range(run.k)]


def iter_membership_columns(run: Run) -> Iterator[dict[str, Sequence[Any]]]:
    """Yield chunks of the columns of `memberships`, without the constant column `run`."""
    all_positions = get_run_positions(run)
    cluster_ids = np.array(
        [*_format_cluster_ids(run), None], object
    )  # Label -1, an empty document, selects None.
    for start, stop in iter_chunks(0, len(all_positions)):
        positions = all_positions[start:stop]
        labels = run.labels[positions]
        leaves: list[int | None] = [None] * len(positions)
        if run.leaves is not None:
            leaves = [None if leaf < 0 else leaf for leaf in run.leaves[positions].tolist()]
        yield {
            "document": positions.tolist(),
            "cluster": labels.tolist(),
            "cluster_id": cluster_ids[labels].tolist(),
            "cosine": round_cosines(run.cosines[positions]),
            "leaf": leaves,
        }


def _build_merge_rows(run: Run) -> Rows:
    if run.linkage is None or run.merge_values is None:
        return ()
    first_children, second_children, leaf_counts = run.linkage[:, [0, 1, 3]].T.astype(np.int64).tolist()
    nodes = count(len(run.linkage) + 1)
    heights = run.linkage[:, 2].tolist()
    similarities = run.merge_values.tolist()
    return zip(
        repeat(run.name),
        nodes,
        first_children,
        second_children,
        heights,
        similarities,
        leaf_counts,
        strict=False,
    )


def build_run_rows(collection: Collection, run: Run, context: ExecutionContext) -> dict[str, Rows]:
    """Return the rows of `run` in each table but `memberships`, with columns in the order of `schema.TABLES`."""
    term_count = _TOP_TERM_COUNT if run.k <= _LARGE_CLUSTER_COUNT else _SUMMARY_TERM_COUNT
    descriptions = describe_clusters(collection, run, words=term_count, context=context)
    summary_values = map(run.summary(collection).get, schema.TABLES["runs"].columns)
    cluster_ids = _format_cluster_ids(run)
    return {
        "runs": [[json.dumps(value) if isinstance(value, dict) else value for value in summary_values]],
        "clusters": _build_cluster_rows(
            run, descriptions, cluster_ids, get_cluster_names(collection, run, context, descriptions)
        ),
        "cluster_terms": _build_term_rows(run, descriptions, cluster_ids),
        "cluster_labels": _build_label_rows(run, collection.labels or [], cluster_ids),
        "merges": _build_merge_rows(run),
        "evaluations": list(_build_evaluation_rows(collection, run, descriptions)),
    }
