"""Tests of the cluster hypothesis: documents that are relevant to the same topic tend to be similar."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from covey.errors import InputError, format_option
from covey.formats.qrels import read_qrels
from covey.index.collection import Collection
from covey.index.runs import Run, VectorSpec, open_run_vectors
from covey.kernels.knn import build_knn_graph
from covey.runtime.console import log_message
from covey.runtime.context import ExecutionContext

NEIGHBOUR_COUNT = 5  # As in Voorhees (1985), "The cluster hypothesis revisited".
CLUSTER_CUTOFFS = (1, 3, 5)

type RelevantSets = list[NDArray[np.int64]]  # For each topic, the positions of its relevant documents.


def read_relevant_sets(collection: Collection, qrels: str | Path) -> RelevantSets:
    """Read the positions of the documents with a grade above 0, omitting topics that have none."""
    position_by_docno = {docno: position for position, docno in enumerate(collection.docnos)}
    relevant_sets = []
    missing_count = 0
    for grades in read_qrels(qrels, collection.docnos).values():
        docnos = [docno for docno, grade in grades.items() if grade > 0]
        positions = [position_by_docno[docno] for docno in docnos if docno in position_by_docno]
        missing_count += len(docnos) - len(positions)
        if positions:
            relevant_sets.append(np.array(positions, np.int64))
    if not relevant_sets:
        raise InputError(
            f"{qrels}: no relevant document is in {collection.path}. "
            f"Pass the judgments for this collection as {format_option('qrels')}."
        )
    if missing_count:
        log_message(
            f"{qrels}: skipped {missing_count:,} relevant judgments of documents that are not in the collection."
        )
    return relevant_sets


def run_neighbour_test(
    collection: Collection,
    vector_spec: VectorSpec,
    relevant_sets: RelevantSets,
    context: ExecutionContext,
) -> dict[str, Any]:
    """Run Voorhees' test: count the nearest neighbours of each relevant document that share its topic.

    In the result, `shares[j]` is the fraction of (topic, relevant document) pairs with exactly j
    relevant neighbours, and `by_chance` is the expected mean if neighbours were drawn at random.
    """
    vectors = open_run_vectors(collection, vector_spec).load_rows(context).to_csr(collection.term_count)
    query_positions = np.unique(np.concatenate(relevant_sets))
    neighbours, cosines = build_knn_graph(vectors, NEIGHBOUR_COUNT, context, subset=query_positions)
    neighbours = np.where(cosines > 0, neighbours, -1)
    relevant_neighbour_counts = np.concatenate(
        [
            np.isin(neighbours[np.searchsorted(query_positions, positions)], positions).sum(axis=1)
            for positions in relevant_sets
        ]
    )
    pair_count = len(relevant_neighbour_counts)
    mean_other_relevant = (
        sum(len(positions) * (len(positions) - 1) for positions in relevant_sets) / pair_count
    )
    histogram = np.bincount(relevant_neighbour_counts, minlength=NEIGHBOUR_COUNT + 1)
    return {
        "topics": len(relevant_sets),
        "relevant": pair_count,
        "neighbours": NEIGHBOUR_COUNT,
        "shares": (histogram / pair_count).tolist(),
        "mean": float(relevant_neighbour_counts.mean()),
        "by_chance": mean_other_relevant * NEIGHBOUR_COUNT / max(len(collection) - 1, NEIGHBOUR_COUNT),
    }


def compute_aurec(run: Run, relevant_sets: RelevantSets) -> float:
    """Return the mean area under the curve of recall against the fraction of clusters searched.

    Clusters are ranked by their number of relevant documents, and the area is trapezoidal. An even spread
    gives 0.5, and concentration in one cluster 1 - 1 / 2k. Unclustered relevant documents count as misses.
    See Kim and Callan (2018), "Measuring the Effectiveness of Selective Search Index Partitions without
    Supervision".
    """
    k = run.k
    areas = []
    for positions in relevant_sets:
        labels = run.labels[positions]
        counts = np.sort(np.unique(labels[labels >= 0], return_counts=True)[1])[::-1]
        # The documents of the cluster at rank r count for half of that step, and for every later step.
        areas.append(counts @ (k - 0.5 - np.arange(len(counts))) / (k * len(positions)))
    return float(np.mean(areas))


def compute_best_cluster_recall(run: Run, relevant_sets: RelevantSets) -> dict[str, float]:
    """Return the mean recall of each topic's best clusters, for each of `CLUSTER_CUTOFFS`.

    Clusters are ranked by their number of relevant documents. Unclustered relevant documents count as
    misses. A single giant cluster has perfect recall, so the fraction of all documents in the selected
    clusters is also returned, and so is "aurec", which summarizes all cutoffs.
    """
    sizes = run.sizes
    recall_sums = np.zeros(len(CLUSTER_CUTOFFS))
    size_fraction_sums = np.zeros(len(CLUSTER_CUTOFFS))
    for positions in relevant_sets:
        labels = run.labels[positions]
        clusters, relevant_counts = np.unique(labels[labels >= 0], return_counts=True)
        ranking = np.lexsort((sizes[clusters], -relevant_counts))
        for index, cutoff in enumerate(CLUSTER_CUTOFFS):
            recall_sums[index] += relevant_counts[ranking[:cutoff]].sum() / len(positions)
            size_fraction_sums[index] += sizes[clusters[ranking[:cutoff]]].sum() / sizes.sum()
    return {
        f"{prefix}_in_best_{cutoff}": total / len(relevant_sets)
        for prefix, totals in (("relevant", recall_sums), ("documents", size_fraction_sums))
        for cutoff, total in zip(CLUSTER_CUTOFFS, totals.tolist(), strict=True)
    } | {"aurec": compute_aurec(run, relevant_sets)}
