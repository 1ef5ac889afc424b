"""The commands that create runs. Those of `covey cluster` are generated from the method registry."""

import sys
from collections.abc import Callable
from dataclasses import MISSING, fields
from pathlib import Path
from typing import Any

import click

import covey
from covey import options
from covey.cli import shared
from covey.cli.collections import add_reader_options, sources_argument
from covey.cluster import methods
from covey.runtime.console import sanitize_text
lazy from covey.formats.memberships import write_memberships

Command = Callable[..., None]


def _build_option(
    name: str, spec: methods.ParameterSpec, default: Any = None
) -> Callable[[Command], Command]:
    """Return the option for the parameter `name`. It is required if `default` is MISSING."""
    value_type: click.ParamType[Any]
    if spec.value_type is int:
        value_type = click.IntRange(1)
    elif spec.value_type is float:
        value_type = click.FloatRange(*spec.bounds)
    else:
        value_type = click.Choice(spec.choices)
    flag = "-k" if name == "k" else f"--{name.replace('_', '-')}"
    settings: dict[str, Any] = {"required": True} if default is MISSING else {"default": default}
    return click.option(flag, name, type=value_type, metavar=spec.metavar, help=spec.help, **settings)


def _add_run_options(command: Command) -> Command:
    """Add the options of every command that creates a run."""
    memory = click.option(
        "--memory", metavar="SIZE", help="Memory for each rank, such as 4G.  [default: half]"
    )
    return shared.name(shared.force(memory(shared.as_json(shared.add_parallel_options(command)))))


def _add_method_options(command: Command) -> Command:
    """Add the options of every clustering method."""
    refine = click.option(
        "--refine", is_flag=True, help="Then tighten the clusters, as the tight preset does."
    )
    within = click.option("--within", metavar="RUN:3,7", help="Cluster only these clusters of a run.")
    level = click.option("--level", type=click.IntRange(0), metavar="L", help="Level of the run in --within.")
    where = click.option(
        "--where",
        metavar="FIELD=VALUE",
        multiple=True,
        callback=lambda _context, _option, conditions: list(map(shared.decode_argument, conditions)),
        help="Cluster only the documents whose metadata matches. Also !=, <, <=, > and >=. Repeatable.",
    )
    deduplicate = click.option(
        "--deduplicate",
        is_flag=True,
        help="Cluster one of each group of near-duplicates; its copies follow it.",
    )
    ignore_terms = click.option(
        "--ignore-terms",
        metavar="A,B",
        multiple=True,
        callback=lambda _context, _option, word_lists: shared.decode_argument(",".join(word_lists)),
        help="Omit these words from this run's vectors.",
    )
    command = within(level(where(deduplicate(ignore_terms(_add_run_options(command))))))
    return shared.collection(shared.seed(shared.representation(shared.weighting(refine(command)))))


_level_counts_option = click.option(
    "-k",
    metavar="K[,K...]",
    callback=shared.create_list_parser(click.IntRange(1)),
    help="Number of clusters, or of each nested level, as in 8,40,200.  [default: two to four levels]",
)


def _run_and_print_summary(
    create_run: Callable[..., Any], *arguments: Any, collection: Path, as_json: bool, **settings: Any
) -> None:
    """Call `create_run` on the collection, and print the new run's summary as text or JSON."""
    open_collection = covey.Collection(collection)
    summary = create_run(open_collection, *arguments, **settings).summary(open_collection)
    if as_json:
        return shared.print_json(summary)
    statistics, seconds = summary["statistics"], summary["seconds"]
    lines = [
        f"Run {summary['name']}: {summary['k']:,} clusters of {summary['clustered']:,} documents"
        f" ({summary['empty']:,} empty, {summary['not_covered']:,} not covered)",
        f"Tightness {summary['tightness']:.4f}",
        f"Sizes: mean {summary['size_mean']:,.1f}, standard deviation {summary['size_sd']:,.1f}",
    ]
    if len(summary["levels"]) > 1:
        counts = ", ".join(f"{k:,} at level {level}" for level, k in enumerate(summary["levels"]))
        lines.insert(
            1, f"Clusters: {counts}. The default level is {summary['level']}; --level selects another."
        )
    if summary["representation"] != "terms":
        lines.append(f"Representation: {summary['representation']}")
    if "duplicates" in statistics:
        lines.append(f"Near-duplicates that follow their representative: {statistics['duplicates']:,}")
    if "min_size" in statistics:
        requested_size = summary["settings"]["min_size"] or statistics["min_size"]
        note = (
            f" (the tree has no such cut at {requested_size:,})"
            if requested_size > statistics["min_size"]
            else ""
        )
        lines.append(f"Cut with --min-size {statistics['min_size']}{note}")
    if "engine" in statistics:
        alpha = f", {statistics['alpha']:.2f} neighbour updates a merge" if "alpha" in statistics else ""
        lines.append(f"Engine: {statistics['engine']}{alpha}")
    lines.append("Seconds: " + ", ".join(f"{phase} {time:.2f}" for phase, time in seconds.items()))
    shared.print_text("\n".join(lines))


def _format_example(method: methods.Method) -> str:
    return f"Example: covey cluster {method.name} robust {method.example}"


def _build_method_command(method: methods.Method) -> click.Command:
    """Return the command `covey cluster METHOD`, with one option per parameter."""

    def run_method(**settings: Any) -> None:
        _run_and_print_summary(covey.cluster, method.name, **settings)

    command = _add_method_options(run_method)
    for parameter in reversed(fields(method.parameters_type)):
        if parameter.name == "k" and method.supports_levels:
            command = _level_counts_option(command)
        else:
            command = _build_option(parameter.name, parameter.metadata["spec"], parameter.default)(command)
    return click.command(method.name, help=method.help, epilog=_format_example(method))(command)


def build_cluster_group() -> click.Group:
    """Return `covey cluster`, with one subcommand per registered method."""
    return click.Group(
        "cluster",
        [_build_method_command(method) for method in methods.METHODS.values()],
        help="Cluster a collection into a new run.",
        epilog=_format_example(methods.get_method("buckshot")),
    )


_CUT_THRESHOLD = methods.ParameterSpec(
    "Keep the merges with at least this cosine, instead of -k.", float, metavar="C"
)
_MIN_COSINE = methods.ParameterSpec(
    "Give cluster -1 to a document whose highest cosine is below this.", float, metavar="C"
)
_HIERARCHY_LINKAGE = methods.ParameterSpec(
    "average weights each cluster by its size.", choices=options.HIERARCHY_LINKAGES
)


@click.command(epilog="Example: covey cut robust tree -k 32 --name tree-32")
@shared.collection
@shared.run
@_build_option("k", methods.CLUSTER_COUNT)
@_build_option("threshold", _CUT_THRESHOLD)
@_build_option("min_size", methods.MIN_SIZE)
@_add_run_options
def cut(run: str, **settings: Any) -> None:
    """Cut a run's tree into a new flat run."""
    _run_and_print_summary(covey.cut, run, **settings)


@click.command(epilog="Example: covey hierarchy robust single-pass-0.5 --name tree")
@shared.collection
@shared.run
@_build_option("linkage", _HIERARCHY_LINKAGE, options.HIERARCHY_LINKAGES[0])
@shared.level
@_add_run_options
def hierarchy(run: str, **settings: Any) -> None:
    """Build a tree over the clusters of a run."""
    _run_and_print_summary(covey.hierarchy, run, **settings)


@click.command(epilog="Example: covey update robust b128 --name b128-may")
@shared.collection
@shared.run
@shared.level
@_add_run_options
def update(run: str, **settings: Any) -> None:
    """Extend a run over appended documents."""
    _run_and_print_summary(covey.update, run, **settings)


@click.command(epilog="Example: covey assign robust b128 new.jsonl > assigned.csv")
@shared.collection
@shared.run
@sources_argument
@shared.level
@_build_option("min_cosine", _MIN_COSINE)
@click.option(
    "--names/--no-names",
    default=None,
    help="Add a column of cluster names.  [default: if the level has a renamed or imported name]",
)
@click.option(
    "--embeddings",
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="Vectors of the new documents, as for 'covey embed --from'.  [default: from the recorded model]",
)
@add_reader_options
@shared.threads
def assign(
    collection: Path,
    run: str,
    sources: tuple[str, ...],
    level: int | None,
    names: bool | None,
    **settings: Any,
) -> None:
    """Assign new documents to a run's clusters, as CSV. Nothing changes."""
    open_collection = covey.Collection(collection)
    source = covey.load_run(open_collection, run).at_level(level)
    name_columns = ["name"] if (source.level in source.custom_names if names is None else names) else []
    rows = [
        (
            sanitize_text(item.docno),
            item.cluster,
            item.cosine,
            *(sanitize_text(item.name) for _ in name_columns),
        )
        for item in covey.assign(open_collection, source, list(sources), **settings)
    ]
    write_memberships(sys.stdout, rows, name_columns, line_terminator="\n")


@click.command(epilog="Example: covey rename robust b128 7 'Crude oil'")
@shared.collection
@shared.run
@click.argument("cluster", type=int)
@click.argument("name")
@shared.level
def rename(collection: Path, run: str, cluster: int, name: str, level: int | None) -> None:
    """Name a cluster. An empty NAME restores the automatic name."""
    renamed_run = covey.rename_cluster(collection, run, cluster, shared.decode_argument(name), level=level)
    new_name = renamed_run.custom_names.get(renamed_run.level, {}).get(cluster)
    outcome = f"is named {new_name}" if new_name else "has its automatic name"
    location = f" at level {renamed_run.level}" if renamed_run.level_count > 1 else ""
    shared.print_text(f"Cluster {cluster} of {run}{location} {outcome}.")


@click.command(epilog="Example: covey merge robust b128 3,7 --name b127")
@shared.collection
@shared.run
@click.argument("clusters", callback=shared.create_list_parser(click.INT))
@shared.level
@_add_run_options
def merge(run: str, clusters: list[int], **settings: Any) -> None:
    """Merge clusters of a run, such as 3,7, in a new run."""
    _run_and_print_summary(covey.merge_clusters, run, clusters, **settings)


@click.command(epilog="Example: covey delete robust b128")
@shared.collection
@shared.run
def delete(collection: Path, run: str) -> None:
    """Delete a run. The documents and other runs are unchanged."""
    covey.delete_run(collection, run)
    shared.print_text(f"Deleted run {run}.")


COMMANDS: list[click.Command] = [build_cluster_group(), cut, hierarchy, update, assign, rename, merge, delete]
