"""`covey.search`: from a query or topics to ranked documents, a TREC run and its measures."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from covey.describe.headings import get_heading
from covey.errors import InputError, format_option
from covey.formats.qrels import Qrels, read_qrels
from covey.formats.run_files import format_run
from covey.formats.topics import read_topics
from covey.formats.trec_text import DEFAULT_TOPIC_FIELD, normalize_topic_id
from covey.index.collection import Collection
from covey.index.runs import Run
from covey.runtime.atomic_files import write_atomically
from covey.runtime.console import log_message
from covey.runtime.output_paths import check_output_file
from covey.search import options
from covey.search.curve import build_curve, check_plot_output, parse_top_clusters, write_curve_plot
from covey.search.searcher import Ranking, Searcher
lazy from covey.search.measures import evaluate_rankings, parse_measures

# These identify cran.qry, whose topic ids have gaps.
_CRANFIELD_TOPIC_COUNT = 225
_CRANFIELD_LAST_TOPIC = "365"


@dataclass
class Results:
    """The result of `covey.search`.

    Attributes
    ----------
    collection : Collection
        The collection that was searched.
    tag : str
        The last column of the TREC run, such as "covey-bm25-rm3".
    queries : dict of str to str
        The text of each topic id.
    ranking : Ranking
        One row per item of `queries`.
    evaluation : dict or None
        The effectiveness measures, if `qrels` was passed.
    curve : list of dict or None
        If `top_clusters` had several values, the "top_clusters", "postings_read", "postings_share" and
        "measures" of each, ascending. The other attributes then describe the largest.
    """

    collection: Collection = field(repr=False)
    tag: str
    queries: dict[str, str] = field(repr=False)
    ranking: Ranking = field(repr=False)
    evaluation: dict[str, Any] | None = None
    curve: list[dict[str, Any]] | None = field(default=None, repr=False)

    def hits(self, topic: str | None = None) -> list[dict[str, Any]]:
        """Return the rank, docno, score and title of each hit of `topic`, by default the first topic.

        The title of an untitled document is the start of its text.
        """
        topic_ids = list(map(normalize_topic_id, self.queries))
        topic_id = topic_ids[0] if topic is None else normalize_topic_id(str(topic))
        if topic_id not in topic_ids:
            raise InputError(f"No topic is named {topic}. Pass one of the keys of `queries`.")
        row = topic_ids.index(topic_id)
        docnos = self.collection.docnos
        hits = zip(self.ranking.documents[row].tolist(), self.ranking.scores[row].tolist(), strict=True)
        return [
            {
                "rank": rank,
                "docno": docnos[index],
                "score": score,
                "title": get_heading(self.collection, index),
            }
            for rank, (index, score) in enumerate(hits, 1)
            if index >= 0
        ]

    @property
    def shards(self) -> dict[str, list[int]]:
        """The clusters that each topic selected, best first. Empty unless the search is selective."""
        shards = self.ranking.shards
        return dict(zip(self.queries, shards.tolist(), strict=True)) if shards.size else {}

    def format_trec_run(self) -> Iterator[bytes]:
        """Yield the lines of the TREC run, one chunk per topic."""
        ranking = self.ranking
        return format_run(
            list(self.queries), ranking.documents, ranking.scores, self.collection.docnos, self.tag
        )

    def summary(self) -> dict[str, Any]:
        """Return the topic counts, the postings read, and any measures, shards and curve, as JSON values."""
        ranking = self.ranking
        return {
            "tag": self.tag,
            "topics": len(self.queries),
            "topics_without_results": int((ranking.documents[:, 0] < 0).sum()),
            "postings_read": ranking.postings_read,
            "postings_share": ranking.postings_share,
            **(self.evaluation or {}),
            **({"shards": self.shards} if self.shards else {}),
            **({"curve": self.curve} if self.curve else {}),
        }


def _validate_topics(topics: Mapping[Any, Any]) -> dict[str, str]:
    """Return `topics` with string ids and texts, if the ids are valid in a run file."""
    queries = {str(topic): str(text) for topic, text in topics.items()}
    has_duplicate_id = len(set(map(normalize_topic_id, queries))) < len(topics)
    if not queries or has_duplicate_id or any(topic.split() != [topic] for topic in queries):
        raise InputError("topics must have at least one item, each with a unique id without whitespace.")
    return queries


def _align_topic_ids(queries: dict[str, str], qrels: Qrels, qrels_path: str | Path) -> dict[str, str]:
    """Return `queries` keyed by the ids as `qrels` spells them, so that other evaluators match them too."""
    qrels_ids = {normalize_topic_id(topic): topic for topic in qrels}
    positions = [str(position) for position in range(1, len(queries) + 1)]
    if (
        len(queries) == _CRANFIELD_TOPIC_COUNT
        and normalize_topic_id(next(reversed(queries))) == _CRANFIELD_LAST_TOPIC
        and set(qrels_ids) == set(positions)
    ):
        log_message(
            f"{qrels_path}: Cranfield's judgments identify topics by position, "
            "so the topics are renumbered from 1."
        )
        queries = dict(zip(positions, queries.values(), strict=True))
    if not any(normalize_topic_id(topic) in qrels_ids for topic in queries):
        raise InputError(
            f"{qrels_path}: judges topics such as {next(iter(qrels))}, but none of the requested topics, "
            f"such as {next(iter(queries))}. Pass the judgments of these topics."
        )
    return {qrels_ids.get(normalize_topic_id(topic), topic): text for topic, text in queries.items()}


def _format_tag(model: str, *, feedback: bool, is_selective: bool = False) -> str:
    return model + ("-rm3" if feedback else "") + ("-selective" if is_selective else "")


def _warn_of_unmatched_topics(results: Results, *, is_single_query: bool, is_filtered: bool) -> None:
    first_hits = zip(results.queries, results.ranking.documents[:, 0], strict=True)
    if topics := [topic for topic, document in first_hits if document < 0]:
        subject = "the query" if is_single_query else f"{len(topics)} of the topics, such as {topics[0]}"
        scope = f"the documents that satisfy {format_option('where')}" if is_filtered else "the collection"
        log_message(f"Nothing matches {subject}: every word is a stop word, or is not in {scope}.")


def search(
    collection: Collection | str | Path,
    query: str | None = None,
    *,
    topics: str | Path | Mapping[Any, str] | Iterable[Any] | None = None,
    fields: str | Sequence[str] = DEFAULT_TOPIC_FIELD,
    output: str | Path | None = None,
    force: bool = False,
    qrels: str | Path | Iterable[Any] | None = None,
    measures: Any = None,
    ignore_identical_ids: bool = False,
    top: int | None = None,
    model: str = options.DEFAULT_MODEL,
    k1: float = options.DEFAULT_K1,
    b: float = options.DEFAULT_B,
    feedback: bool = False,
    feedback_documents: int = options.DEFAULT_FEEDBACK_DOCUMENTS,
    feedback_terms: int = options.DEFAULT_FEEDBACK_TERMS,
    feedback_weight: float = options.DEFAULT_FEEDBACK_WEIGHT,
    run: Run | str | None = None,
    top_clusters: int | str | Sequence[int] | None = None,
    plot: str | Path | None = None,
    graph: str = options.DEFAULT_GRAPH_METHOD,
    where: str | Sequence[str] | None = (),
    threads: int | None = None,
) -> Results:
    """Rank documents for one query or for a set of topics.

    Parameters
    ----------
    collection : Collection, str or Path
        The collection to search.
    query : str, default=None
        The text of a single query. Pass either this or `topics`.
    topics : str, Path, mapping or iterable, default=None
        A topics file, a mapping from topic ids to query texts, an ir_datasets dataset or its queries,
        or a PyTerrier data frame.
    fields : str or sequence of str, default="title"
        The fields of a topics file that form the query, from "title", "desc" and "narr".
    output : str or Path, default=None
        The file to write the TREC run to.
    force : bool, default=False
        Whether `output` and `plot` may replace an existing file.
    qrels : str, Path, mapping or iterable, default=None
        Relevance judgments: a file, {topic: {docno: grade}}, an ir_datasets dataset or its qrels, or a
        PyTerrier data frame. `Results.evaluation` is computed from them. Its paired t-test is against
        exhaustive BM25, which uses feedback too unless feedback is the only difference.
    measures : str, ir_measures.Measure or sequence of them, default=None
        Measures of ir-measures, such as "RR@10". By default, MAP, nDCG, P@10, nDCG@10, R@100 and R@1000.
    ignore_identical_ids : bool, default=False
        Whether to drop a hit whose id is its topic's, as BEIR does.
    top_clusters : int or sequence of int, default=None
        Clusters of `run` to search for each query. Several values give `Results.curve`.
    plot : str or Path, default=None
        A PDF, SVG or PNG file for the curve of effectiveness against postings read.
    top : int, default=None
        Documents per query. By default, 10 for a `query` without `output`, and otherwise 1,000.
    where : str or sequence of str, default=()
        Conditions on metadata that every hit satisfies, such as "places=usa" or "date>=1987-03".
    model, k1, b, feedback, feedback_documents, feedback_terms, feedback_weight, run, graph, threads
        See `Searcher`.

    Returns
    -------
    Results
    """
    collection = Collection.open(collection)
    if (query is None) == (topics is None):
        raise InputError(f"Pass either a query or {format_option('topics')}.")
    if topics is None or isinstance(topics, Mapping):
        queries = _validate_topics({1: query} if topics is None else topics)
    else:
        queries = read_topics(topics, fields)
    for name, is_passed in (("qrels", qrels is not None), ("ignore_identical_ids", ignore_identical_ids)):
        if is_passed and topics is None:
            raise InputError(
                f"{format_option(name)} requires topic ids. Pass {format_option('topics')} instead of a query."
            )
    excluded_docnos = list(queries) if ignore_identical_ids else None
    if qrels is not None:
        parsed_measures = parse_measures(options.DEFAULT_MEASURES if measures is None else measures)
        judgments = read_qrels(qrels, collection.docnos)
        queries = _align_topic_ids(queries, judgments, qrels if isinstance(qrels, str | Path) else "qrels")
    elif measures is not None:
        raise InputError(f"Measures require judgments. Pass {format_option('qrels')}.")
    cluster_counts = parse_top_clusters(top_clusters)
    has_curve = len(cluster_counts) > 1
    if has_curve and output is not None:
        raise InputError(
            f"{format_option('output')} holds one run. Omit it, or pass one value as {format_option('top_clusters')}."
        )
    if plot is not None:
        check_plot_output(Path(plot), has_curve=has_curve, overwrite=force)
    if output is not None:
        check_output_file(Path(output), overwrite=force)
    if top is None:
        top = options.DEFAULT_DISPLAYED_TOP if topics is None and output is None else options.DEFAULT_TOP

    create_searcher = partial(
        Searcher,
        collection,
        k1=k1,
        b=b,
        feedback_documents=feedback_documents,
        feedback_terms=feedback_terms,
        feedback_weight=feedback_weight,
        graph=graph,
        where=where,
        threads=threads,
    )

    def rank_topics(model: str, **settings: Any) -> Ranking:
        return create_searcher(model, **settings).rank(
            list(queries.values()), top, excluded_docnos=excluded_docnos
        )

    cluster_settings: Sequence[int | None] = cluster_counts or (None,)
    rankings = [
        rank_topics(model, feedback=feedback, run=run, top_clusters=cluster_count)
        for cluster_count in cluster_settings
    ]
    tag = _format_tag(model, feedback=feedback, is_selective=run is not None)
    results = Results(collection, f"covey-{tag}", queries, rankings[-1])
    _warn_of_unmatched_topics(results, is_single_query=topics is None, is_filtered=bool(where))
    if output is not None:
        with write_atomically(Path(output)) as temp_path, open(temp_path, "wb") as file:
            file.writelines(results.format_trec_run())
    evaluations = None
    if qrels is not None:
        uses_clusters = model != "bm25" or run is not None
        baseline = baseline_tag = None
        if uses_clusters or feedback:
            baseline_feedback = feedback and uses_clusters
            baseline = rank_topics("bm25", feedback=baseline_feedback)
            baseline_tag = _format_tag("bm25", feedback=baseline_feedback)
        evaluations = evaluate_rankings(
            rankings, baseline, list(queries), collection.docnos, judgments, parsed_measures
        )
        results.evaluation = evaluations[-1] | {"baseline": baseline_tag}
    if has_curve:
        exhaustive_ranking = None if evaluations else rank_topics(model, feedback=feedback)
        results.curve = build_curve(cluster_counts, rankings, evaluations, exhaustive_ranking)
        if plot is not None:
            write_curve_plot(results.curve, Path(plot))
    return results
