"""A run as one self-contained HTML page."""

from base64 import b64encode
from collections.abc import Iterable
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from covey.describe.central_documents import select_distinct_headings
from covey.describe.charts import ChartBuilder
from covey.describe.descriptions import describe_clusters
from covey.describe.headings import get_excerpt
from covey.describe.map_data import build_map_data, truncate_text
from covey.export.assets import STATIC_DIRECTORY
from covey.export.request import ExportRequest
from covey.index.collection import Collection
from covey.index.runs import Run
from covey.runtime.atomic_files import write_atomically
from covey.runtime.console import show_progress
from covey.runtime.context import ExecutionContext
from covey.version import __version__

_GENERATOR_TAG = b'<meta name="generator" content="covey report">'
_MAX_THEME_COUNT = 500  # Per level. Smaller themes appear only on the map.
_TOP_TERM_COUNT = 12
_EXAMPLE_COUNT = 5
_EXCERPT_LENGTH = 200
_MAX_TITLE_BYTES = 300


@dataclass
class Theme:
    """A cluster in the outline. `children` are in descending order of size."""

    level: int
    cluster: int
    name: str
    hue: int
    size: int
    terms: list[str]
    examples: list[int]  # Document positions.
    children: list[Theme] = field(default_factory=list)


def _describe_level(
    collection: Collection,
    run: Run,
    level_data: dict[str, Any],
    clusters: list[int],
    context: ExecutionContext,
) -> tuple[list[Theme], dict[int, str]]:
    """Return a theme for each of `clusters` at the level of `run`, and their examples' headings by position."""
    descriptions = describe_clusters(collection, run, words=_TOP_TERM_COUNT, context=context)
    rankings = [descriptions.get_ranked_positions(cluster) for cluster in clusters]
    examples = select_distinct_headings(collection, rankings, run.cosines, _EXAMPLE_COUNT)
    themes = [
        Theme(
            level=run.level,
            cluster=cluster,
            name=level_data["names"][cluster],
            hue=level_data["hues"][cluster],
            size=descriptions.sizes.item(cluster),
            terms=descriptions.get_top_words(cluster),
            examples=[position for position, _ in documents],
        )
        for cluster, documents in zip(clusters, examples, strict=True)
    ]
    return themes, {position: heading for documents in examples for position, heading in documents}


def _build_outline(
    collection: Collection, run: Run, levels: list[dict[str, Any]], context: ExecutionContext
) -> tuple[list[list[Theme]], dict[int, str]]:
    """Return the largest themes of each level, linked to their children, and all examples' headings."""
    level_themes: list[list[Theme]] = []
    headings: dict[int, str] = {}
    with show_progress("Describing themes", len(levels)) as advance:
        for level, level_data in enumerate(levels):
            level_run = run.at_level(level)
            parents = {theme.cluster: theme for theme in level_themes[-1]} if level else {}
            clusters = [
                cluster
                for cluster in np.argsort(-level_run.sizes, kind="stable").tolist()
                if not level or level_data["parents"][cluster] in parents
            ][:_MAX_THEME_COUNT]
            themes, level_headings = _describe_level(collection, level_run, level_data, clusters, context)
            for theme in themes if level else ():
                parents[level_data["parents"][theme.cluster]].children.append(theme)
            level_themes.append(themes)
            headings |= level_headings
            advance(1)
    return level_themes, headings


def _read_examples(collection: Collection, headings: dict[int, str]) -> dict[int, dict[str, str]]:
    """Return the docno, title and excerpt of each document in `headings`, by position."""
    positions = sorted(headings)
    examples = {}
    for position, text in zip(positions, collection.texts(positions), strict=True):
        title = collection.titles[position]
        excerpt = get_excerpt(text.lstrip().removeprefix(title), _EXCERPT_LENGTH)
        examples[position] = {
            "docno": collection.docnos[position],
            "title": truncate_text(headings[position], _MAX_TITLE_BYTES),
            "excerpt": "" if excerpt == headings[position] else excerpt,
        }
    return examples


def _read_assets(names: Iterable[str]) -> str:
    return "\n".join((STATIC_DIRECTORY / name).read_text(encoding="utf-8") for name in names)


def _render_page(**variables: Any) -> str:
    environment = Environment(
        loader=PackageLoader("covey.export"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.policies["json.dumps_kwargs"] = {
        "ensure_ascii": False,
        "separators": (",", ":"),
        "default": vars,
    }
    environment.filters["quantify"] = lambda count, noun: f"{count:,} {noun}{'s' * (count != 1)}"
    script = _read_assets(["charts.js", "map.js", "treemap.js", "report.js"])
    return environment.get_template("report.html").render(
        style=_read_assets(["theme.css", "charts.css", "report.css"]),
        script=script,
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
        version=__version__,
        excerpt_length=_EXCERPT_LENGTH,
        **variables,
    )


def write_page(
    collection: Collection, run: Run, output: Path, context: ExecutionContext, *, title: str, text: bool
) -> None:
    """Write the report of `run` to `output`. With `text`, it has the full text of each document that it shows."""
    map_data = build_map_data(collection, run, context)
    level_themes, headings = _build_outline(collection, run, map_data["levels"], context)
    chart_builder = ChartBuilder(collection, run)
    text_positions = sorted({*map_data["positions"], *headings}) if text else []
    data = {
        "title": title,
        "themes": level_themes[0],
        "examples": _read_examples(collection, headings),
        "texts": dict(zip(text_positions, collection.texts(text_positions), strict=True)),
        "charts": [
            chart_builder.build_level(level, [theme.cluster for theme in themes])
            for level, themes in enumerate(level_themes)
        ],
        "map": map_data,
    }
    page = _render_page(
        data=data,
        summary=run.summary(collection),
        analysis=collection.analysis,
        theme_counts=[len(themes) for themes in level_themes],
    )
    with write_atomically(output) as temp_path:
        # A title that derives from a file name may contain surrogates.
        temp_path.write_text(page, encoding="utf-8", errors="replace")


def export_report(request: ExportRequest) -> list[Path]:
    """Write the report of one run, titled with the name of its collection."""
    (run,) = request.runs
    title = request.collection.path.resolve().name
    write_page(request.collection, run, request.output, request.context, title=title, text=request.text)
    return [request.output]


def is_report(path: Path) -> bool:
    """Return whether the file at `path` was written by `write_page`."""
    with open(path, "rb") as file:
        return _GENERATOR_TAG in file.read(256)
