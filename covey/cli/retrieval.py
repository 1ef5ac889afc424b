"""The retrieval commands: search and browse."""

import sys
from collections import Counter
from pathlib import Path
from typing import Any

import click

from covey.cli import shared
from covey.formats.trec_text import DEFAULT_TOPIC_FIELD
from covey.runtime.console import log_message, sanitize_text
from covey.search import options
lazy from covey.browse.server import browse
lazy from covey.search.retrieval import search

_PATH_TYPE = click.Path(path_type=Path)
_LISTED_SHARD_COUNT = 5


def _print_evaluation(summary: dict[str, Any]) -> None:
    comparison = summary["against_bm25"]
    columns = ["Measure", f">{summary['tag'].removeprefix('covey-')}"]
    rows = [[name, f"{value:.4f}"] for name, value in summary["measures"].items()]
    if comparison:
        columns += [f">{summary['baseline']}", ">Gain", ">t", ">p (paired, two-sided)"]
        for row in rows:
            fields = zip(comparison[row[0]].values(), (".4f", "+.1%", ".2f", ".2g"), strict=True)
            row += ["-" if value is None else format(value, spec) for value, spec in fields]
    shared.print_table(columns, rows)
    _print_topic_counts(summary)


def _print_curve(summary: dict[str, Any]) -> None:
    curve = summary["curve"]
    rows = [
        [
            point["top_clusters"],
            f"{point['postings_share']:.1%}",
            *(f"{value:.4f}" for value in point["measures"].values()),
        ]
        for point in curve
    ]
    if comparison := summary.get("against_bm25"):
        rows.append(
            [
                f"all ({summary['baseline']})",
                "100.0%",
                *(f"{values['bm25']:.4f}" for values in comparison.values()),
            ]
        )
    shared.print_table([">Clusters", ">Postings read", *(f">{name}" for name in curve[0]["measures"])], rows)
    if comparison:
        _print_topic_counts(summary)


def _format_selection(summary: dict[str, Any]) -> str:
    """Return the postings read, and the shards of a single query or the shards that most topics selected."""
    counts = Counter(shard for shards in summary["shards"].values() for shard in shards)
    if summary["topics"] == 1:
        shards = f"Clusters searched, best first: {', '.join(map(str, counts))}"
    else:
        most_common = ", ".join(
            f"{shard} ({count:,})" for shard, count in counts.most_common(_LISTED_SHARD_COUNT)
        )
        shards = f"Clusters searched by the most topics: {most_common}. --json lists those of each topic."
    return (
        f"Postings read: {summary['postings_share']:.1%} of those that an exhaustive search reads\n{shards}"
    )


def _print_topic_counts(summary: dict[str, Any]) -> None:
    shared.print_text(
        f"Topics averaged: {summary['topics_averaged']:,} ({summary['topics_not_judged']:,} more have no "
        f"judgments; {summary['judged_topics_not_asked']:,} judged topics were not searched)\n"
        f"Judged documents missing from the collection: {summary['judged_documents_missing']:,}"
    )


@click.command(
    "search",
    epilog='\b\nExamples:\n  covey search news "oil prices"\n'
    "  covey search news --topics topics.txt --model clusters -o run.txt --qrels qrels.txt",
)
@shared.collection
@click.argument("words", metavar="[QUERY]", nargs=-1)
@click.option("--topics", type=_PATH_TYPE, help="TREC or SMART topics, JSON Lines, or lines of id and query.")
@click.option("--fields", default=DEFAULT_TOPIC_FIELD, help="Topic fields to use, from title,desc,narr.")
@shared.make_output_option("Write a TREC run here.")
@shared.force
@click.option("--qrels", type=_PATH_TYPE, help="Judgments: report measures and a t-test against BM25.")
@click.option(
    "--measures",
    metavar="NAMES",
    multiple=True,
    help=f"Measures of ir-measures, such as RR@10,Bpref.  [default: {', '.join(options.DEFAULT_MEASURES)}]",
    callback=lambda _context, _parameter, names: names or None,
)
@click.option(
    "--ignore-identical-ids", is_flag=True, help="Drop a hit whose id is its topic's, as BEIR does."
)
@click.option(
    "--top",
    type=int,
    help=f"Documents per query.  [default: {options.DEFAULT_DISPLAYED_TOP} shown, {options.DEFAULT_TOP} in a run]",
)
@click.option(
    "--model",
    type=click.Choice(options.MODELS),
    default=options.DEFAULT_MODEL,
    help="clusters expands each document with its nearest neighbours.",
)
@click.option(
    "--graph",
    type=click.Choice(options.GRAPH_METHODS),
    default=options.DEFAULT_GRAPH_METHOD,
    help=f"How neighbours are found. auto is exact for up to {options.MAX_EXACT_GRAPH_DOCUMENTS:,} documents.",
)
@click.option("--k1", default=options.DEFAULT_K1, help="BM25's term frequency saturation.")
@click.option("--b", default=options.DEFAULT_B, help="BM25's length normalisation.")
@click.option("--feedback", "--rm3", is_flag=True, help="Search again with RM3's expanded query.")
@click.option(
    "--feedback-documents", default=options.DEFAULT_FEEDBACK_DOCUMENTS, help="Documents that RM3 reads."
)
@click.option("--feedback-terms", default=options.DEFAULT_FEEDBACK_TERMS, help="Terms that RM3 adds.")
@click.option(
    "--feedback-weight", default=options.DEFAULT_FEEDBACK_WEIGHT, help="Their weight in the expanded query."
)
@click.option("--run", metavar="RUN", help="Search selectively, with this run's clusters as shards.")
@click.option(
    "--top-clusters",
    metavar="N[,N...]",
    help="Clusters of RUN to search for each query. Several values give a curve.",
)
@click.option("--plot", type=_PATH_TYPE, help="Draw that curve in this PDF, SVG or PNG file.")
@click.option(
    "--where",
    metavar="CONDITION",
    multiple=True,
    help="Only documents with this metadata, such as places=usa or date=1987-03. Repeatable.",
    callback=lambda _context, _parameter, conditions: tuple(map(shared.decode_argument, conditions)),
)
@shared.threads
@shared.as_json
def run_search(collection: Path, words: tuple[str, ...], as_json: bool, **parameters: Any) -> None:
    """Rank documents for a query, or for a file of topics.

    Topics produce a TREC run, which is printed unless there is -o, --qrels, --json or a curve.
    """
    results = search(collection, shared.decode_argument(" ".join(words)) if words else None, **parameters)
    summary = results.summary()
    if as_json:
        shared.print_json(summary | ({"hits": results.hits()} if words else {}))
        return
    if results.curve:
        _print_curve(summary)
        return
    if parameters["qrels"]:
        _print_evaluation(summary)
    elif parameters["output"]:
        log_message(f"Wrote the run of {summary['topics']:,} topic(s) to {parameters['output']}.")
    elif not words and sys.stdout.isatty():
        sys.stdout.writelines(sanitize_text(lines.decode()) for lines in results.format_trec_run())
    elif not words:
        sys.stdout.buffer.writelines(results.format_trec_run())
    elif hits := results.hits():
        rows = ([hit["rank"], f"{hit['score']:.4f}", hit["docno"], hit["title"]] for hit in hits)
        shared.print_table([">Rank", ">Score", "Document", "Title"], rows)
    if parameters["run"]:
        print_line = shared.print_text if parameters["qrels"] or parameters["output"] else log_message
        for line in _format_selection(summary).splitlines():
            print_line(line)


@click.command("browse", epilog="Example: covey browse news")
@shared.collection
@click.option(
    "--port", type=click.IntRange(0, 65535), help="Port on 127.0.0.1.  [default: 8765, or a free one]"
)
@click.option("--open/--no-open", default=True, help="Open the page in a web browser.")
@shared.threads
def run_browse(collection: Path, **parameters: Any) -> None:
    """Explore clusters in a local web page, by Scatter/Gather."""
    browse(collection, **parameters)


COMMANDS: list[click.Command] = [run_search, run_browse]
