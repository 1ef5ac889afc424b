"""From source files to a report in one call."""

import os
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from covey.cluster.pipeline import cluster
from covey.errors import InputError, format_option
from covey.export.report import is_report, write_page
from covey.ingest.pipeline import ingest
from covey.ingest.scheduling import parse_source_paths
from covey.options import validate_level_counts
from covey.runtime.console import log_message
from covey.runtime.context import ExecutionContext
from covey.runtime.output_paths import check_output_file
lazy from covey.embedding.pipeline import add_embeddings

_RUN_NAME = "report"
_DEFAULT_TITLE = "Documents"


def _derive_title(paths: Sequence[Path]) -> str:
    """Return the name of the only source, or of the directory that contains several."""
    if not paths or Path("-") in paths:
        return _DEFAULT_TITLE
    return Path(os.path.commonpath([os.path.abspath(path) for path in paths])).name or _DEFAULT_TITLE


def _check_output(output: Path, source_paths: Sequence[Path], keep: Path | None, force: bool) -> None:
    if output.suffix.lower() not in (".html", ".htm"):
        raise InputError(
            f"{output}: a report is an HTML file. Pass an {format_option('output')} ending in .html."
        )
    if keep is not None and output.resolve().is_relative_to(keep.resolve()):
        raise InputError(
            f"{output}: the path is inside the collection. Pass another {format_option('output')}."
        )
    has_content = output.is_file() and output.stat().st_size > 0
    is_foreign = has_content and not is_report(output)
    if is_foreign and output.resolve() in [path.resolve() for path in source_paths]:
        raise InputError(f"{output}: this is one of the sources. Pass another {format_option('output')}.")
    check_output_file(output, overwrite=force or not is_foreign)


def write_report(
    sources: Any,
    output: str | os.PathLike[str],
    *,
    title: str | None = None,
    text: bool = False,
    k: int | Sequence[int] | None = None,
    where: str | Iterable[str] | None = None,
    ignore_terms: str | Iterable[str] | None = None,
    model: str | os.PathLike[str] | None = None,
    seed: int = 0,
    keep: str | os.PathLike[str] | None = None,
    force: bool = False,
    threads: int | None = None,
    **ingest_options: Any,
) -> Path:
    """Ingest `sources`, cluster them into levels with near-duplicates folded, and write one HTML page.

    Parameters
    ----------
    sources : path, list of paths, data frame, Series, mapping or iterable
        The documents, as for `covey.ingest`. For a run that exists, use `covey.export`.
    output : path
        The .html file. An earlier report is replaced.
    title : str, default=None
        The heading of the page. By default, the name of the source.
    text : bool, default=False
        Include the full text of the documents on the map. By default the page has titles and short excerpts.
    k : int or sequence of int, default=None
        The number of themes, or of those at each level. By default, two to four levels.
    where, ignore_terms : str or iterable of str, default=None
        Conditions on metadata, and words to omit, as for `covey.cluster`.
    model : str or path, default=None
        An embedding model, as for `covey.add_embeddings`. The themes then come from hybrid vectors.
    seed : int, default=0
        The seed of the clusters and of the map.
    keep : path, default=None
        The directory in which to keep the collection, with the run "report". By default it is temporary.
    force : bool, default=False
        Replace a file at `output` that is not a report, and a collection at `keep`.
    threads : int, default=None
        The number of threads, by default one per available core.
    **ingest_options
        Other parameters of `covey.ingest`, such as `text_field` or `language`.

    Returns
    -------
    Path
        The file written.
    """
    output = Path(output)
    context = ExecutionContext(threads)
    source_paths = parse_source_paths(sources) or []
    _check_output(output, source_paths, None if keep is None else Path(keep), force)
    if k is not None:
        validate_level_counts(k)
    if source_paths and output.exists():
        # An earlier report in a source directory is not a document.
        patterns = ingest_options.get("exclude", ())
        ingest_options["exclude"] = [
            *([patterns] if isinstance(patterns, str) else patterns),
            str(output.absolute()),
        ]
    title = title or _derive_title(source_paths)

    with ExitStack() as stack:
        temp_directory = None
        if keep is None:
            keep = temp_directory = Path(
                stack.enter_context(TemporaryDirectory(prefix="covey-")), "collection"
            )
        try:
            log_message("[1/3] Reading the documents.")
            collection = ingest(sources, keep, force=force, threads=threads, **ingest_options)
            if model is not None:
                log_message(f"Embedding the documents with {model}.")
                add_embeddings(collection, model=model)
            log_message(f"[2/3] Clustering {len(collection):,} documents.")
            run = cluster(
                collection,
                k=k,
                deduplicate=True,
                where=where,
                ignore_terms=ignore_terms,
                seed=seed,
                name=_RUN_NAME,
                force=True,
                threads=threads,
            )
        except InputError as error:
            if temp_directory is None:
                raise
            # The temporary path means nothing to the caller.
            raise InputError(str(error).replace(str(temp_directory), title)) from None
        log_message("[3/3] Naming the themes and laying out the map.")
        write_page(collection, run, output, context, title=title, text=bool(text))
    return output
