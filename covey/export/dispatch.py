"""The table of export formats, and the checks that all of them share.

To add a format, write a module with a function from `ExportRequest` to the paths written, and add
an entry to `FORMATS`.
"""

import csv
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from covey.describe.descriptions import resolve_runs
from covey.errors import InputError, format_option
from covey.export import tables, trees, vectors
from covey.export.request import ExportRequest
from covey.index.collection import Collection
from covey.index.runs import Run
from covey.options import validate_choice
from covey.runtime.context import ExecutionContext
from covey.runtime.output_paths import check_output_file, format_overwrite_hint
lazy from covey.export.ciff import export_ciff, is_ciff_export
lazy from covey.export.corpus_graph import export_corpus_graph
lazy from covey.export.database import write_database
lazy from covey.export.dendrogram import is_dendrogram_export, write_dendrogram
lazy from covey.export.parquet import is_parquet_export, write_parquet
lazy from covey.export.report import export_report, is_report
lazy from covey.export.shards import export_shard_map, export_shards, is_shard_map_export
lazy from covey.export.workbook import is_workbook_export, write_workbook


@dataclass(frozen=True, kw_only=True)
class ExportFormat:
    """How one file format is written, and which requests it accepts.

    Attributes
    ----------
    suffixes : tuple of str, default=()
        The lower-case file suffixes that select the format.
    name : str or None, default=None
        The value of the parameter `format` that selects it, whatever the suffix.
    write : callable
        Writes the request, and returns the paths written.
    is_export : callable or None, default=None
        Returns whether an existing file, the output or a sidecar, is an earlier export and so may
        be replaced. With None, replacing any nonempty file requires `force`.
    get_sidecar_paths : callable, default=no paths
        Returns the other files that may be written beside an output path.
    options : tuple of str, default=()
        The format-specific parameters of `export` that apply.
    requires_run : bool, default=True
    allows_multiple_runs : bool, default=False
    updates_existing : bool, default=False
        Whether `write` updates an existing file, and itself protects the user's data in it.
    writes_directory : bool, default=False
        Whether the output is a directory. `write` then itself protects one that exists.
    """

    suffixes: tuple[str, ...] = ()
    name: str | None = None
    write: Callable[[ExportRequest], list[Path]]
    is_export: Callable[[Path, ExportRequest], bool] | None = None
    get_sidecar_paths: Callable[[Path], list[Path]] = lambda output: []
    options: tuple[str, ...] = ()
    requires_run: bool = True
    allows_multiple_runs: bool = False
    updates_existing: bool = False
    writes_directory: bool = False


_TABLE_OPTIONS = ("text", "metadata", "level")

# The lambdas defer the lazy imports, so that each format's library loads only when used.
FORMATS = (
    ExportFormat(
        suffixes=(".db", ".sqlite", ".sqlite3"),
        write=lambda request: write_database(request),
        options=_TABLE_OPTIONS,
        allows_multiple_runs=True,
        updates_existing=True,
    ),
    ExportFormat(
        suffixes=(".csv",),
        write=tables.write_csv,
        is_export=tables.is_csv_export,
        options=_TABLE_OPTIONS,
        allows_multiple_runs=True,
    ),
    ExportFormat(
        suffixes=(".jsonl",),
        write=tables.write_jsonl,
        is_export=tables.is_jsonl_export,
        options=_TABLE_OPTIONS,
        allows_multiple_runs=True,
    ),
    ExportFormat(
        suffixes=(".xlsx",),
        write=lambda request: write_workbook(request),
        is_export=lambda path, request: is_workbook_export(path, request),
        options=_TABLE_OPTIONS,
    ),
    ExportFormat(
        suffixes=(".parquet",),
        write=lambda request: write_parquet(request),
        is_export=lambda path, request: is_parquet_export(path, request),
        options=_TABLE_OPTIONS,
    ),
    ExportFormat(
        suffixes=(".html", ".htm"),
        write=lambda request: export_report(request),
        is_export=lambda path, request: is_report(path),
        options=("text",),
    ),
    ExportFormat(
        suffixes=(".npy",),
        write=trees.write_linkage,
        is_export=trees.is_linkage_export,
        get_sidecar_paths=lambda output: [trees.get_leaf_table_path(output)],
    ),
    ExportFormat(suffixes=(".nwk", ".newick"), write=trees.write_newick, is_export=trees.is_newick_export),
    ExportFormat(
        suffixes=(".svg", ".png"),
        write=lambda request: write_dendrogram(request),
        is_export=lambda path, request: is_dendrogram_export(path, request),
        options=("branches", "min_size"),
    ),
    # No is_export: exported vectors and label files are indistinguishable from sources for ingest.
    ExportFormat(
        suffixes=(".npz", ".mat"),
        write=vectors.write_vectors,
        get_sidecar_paths=vectors.get_label_paths,
        options=("weighting",),
        requires_run=False,
    ),
    ExportFormat(
        suffixes=(".ciff",),
        write=lambda request: export_ciff(request),
        is_export=lambda path, request: is_ciff_export(path, request),
        options=("level",),
        requires_run=False,
    ),
    ExportFormat(
        name="shards", write=lambda request: export_shards(request), options=("level",), writes_directory=True
    ),
    ExportFormat(
        name="shard-map",
        write=lambda request: export_shard_map(request),
        is_export=lambda path, request: is_shard_map_export(path, request),
        options=("level",),
    ),
    ExportFormat(
        name="corpus-graph",
        write=lambda request: export_corpus_graph(request),
        requires_run=False,
        writes_directory=True,
    ),
)


def _join_selectors(formats: Iterable[ExportFormat]) -> str:
    """Return the suffixes, or else the values of `format`, that select `formats`."""
    return ", ".join(", ".join(entry.suffixes) or format_option("format", entry.name) for entry in formats)


def _find_format(request: ExportRequest, name: str | None) -> ExportFormat:
    if name is not None:
        formats_by_name = {entry.name: entry for entry in FORMATS if entry.name}
        return formats_by_name[validate_choice(format_option("format"), name, list(formats_by_name))]
    for export_format in FORMATS:
        if request.suffix in export_format.suffixes:
            return export_format
    raise InputError(f"{request.output}: the suffix names no format. Use one of {_join_selectors(FORMATS)}.")


def _validate_request(request: ExportRequest, export_format: ExportFormat) -> None:
    output = request.output
    if not export_format.writes_directory:
        check_output_file(output, overwrite=True)
    if output.resolve().is_relative_to(request.collection.path.resolve()):
        raise InputError(f"{output}: the path is inside the collection. Export to another directory.")
    for option in dict.fromkeys(option for entry in FORMATS for option in entry.options):
        value = getattr(request, option)
        if value is not None and value is not False and option not in export_format.options:
            suffixes = _join_selectors(entry for entry in FORMATS if option in entry.options)
            raise InputError(f"{output}: {format_option(option)} is only for {suffixes}. Omit it.")
    if export_format.requires_run and not request.runs:
        run_names = ", ".join(request.collection.runs) or "none yet"
        raise InputError(f"{output}: no run to export. Pass one of: {run_names}.")
    if len(request.runs) > 1 and not export_format.allows_multiple_runs:
        kind = export_format.name or request.suffix
        raise InputError(f"{output}: a {kind} file holds one run. Export each run to its own file.")


def _is_replaceable(path: Path, request: ExportRequest, export_format: ExportFormat) -> bool:
    if not path.is_file() or not path.stat().st_size:
        return True
    try:
        return export_format.is_export is not None and export_format.is_export(path, request)
    except ValueError, csv.Error:
        return False


def _check_overwrite(request: ExportRequest, export_format: ExportFormat) -> None:
    """Raise `InputError` if the export would replace a nonempty file that is not an earlier export."""
    for path in [request.output, *export_format.get_sidecar_paths(request.output)]:
        if not _is_replaceable(path, request, export_format):
            raise InputError(f"{path}: exists, and may hold your own data. {format_overwrite_hint()}")


def export(
    collection: Collection | str | Path,
    runs: str | Run | Iterable[str | Run],
    output: str | Path,
    *,
    format: str | None = None,
    text: bool = False,
    metadata: bool = False,
    level: int | None = None,
    weighting: str | None = None,
    branches: int | None = None,
    min_size: int | None = None,
    force: bool = False,
    threads: int | None = None,
) -> list[Path]:
    """Write runs in the format that `format` or the suffix of `output` selects. A failure changes no file.

    Parameters
    ----------
    collection : Collection, str or Path
    runs : str, Run, or iterable of them
        SQLite, CSV and JSON Lines accept several runs. Vectors, CIFF and a corpus graph need none.
    output : str or Path
        - .db, .sqlite, .sqlite3: SQLite. In an existing database only these runs' rows are replaced.
        - .csv: each document's cluster and cosine.
        - .jsonl: those, with the cluster's name and the document's title, label and metadata.
        - .parquet: those, with the cluster and its name at every level, and map coordinates.
        - .xlsx: the same without coordinates, and a sheet of the clusters of every level.
        - .html: a self-contained report, with a treemap, trends and a map.
        - .npy, .nwk, .newick: the run's tree, as a SciPy linkage array or as Newick.
        - .svg, .png: a dendrogram of the top levels of the run's tree.
        - .npz, .mat: the document vectors, for SciPy or CLUTO.
        - .ciff: the inverted index, in the Common Index File Format.
    format : {"shards", "shard-map", "corpus-graph"}, optional
        A format that no suffix selects.
    text : bool, default=False
        Include the documents' text in SQLite, a table or a report.
    metadata : bool, default=False
        Add the cluster's name and the title, label and metadata to CSV. SQLite and other tables always have them.
    level : int, optional
        The level of the clusters in SQLite or a table, from 0, the coarsest. By default each run's default level.
    weighting : str, optional
        The term weighting of exported vectors. By default that of the run, or else "tfidf".
    branches : int, optional
        The maximum number of branches in a dendrogram, by default 30.
    min_size : int, optional
        The minimum number of documents in a dendrogram's branch. By default derived from the tree.
    force : bool, default=False
        Replace vectors, their label files, or any file that is not an earlier export.
    threads : int, optional
        The number of threads, by default one per available core.

    Returns
    -------
    list of Path
        The files written: `output`, then its sidecar files.
    """
    collection = Collection.open(collection)
    request = ExportRequest(
        collection=collection,
        context=ExecutionContext(threads),
        runs=[run.at_level(level) for run in resolve_runs(collection, runs)],
        output=Path(output),
        text=bool(text),
        metadata=bool(metadata),
        level=level,
        weighting=weighting,
        branches=branches,
        min_size=min_size,
        force=force,
    )
    export_format = _find_format(request, format)
    _validate_request(request, export_format)
    if not (force or export_format.updates_existing or export_format.writes_directory):
        _check_overwrite(request, export_format)
    return export_format.write(request)
