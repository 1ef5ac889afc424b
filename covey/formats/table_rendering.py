"""Rendering of tables for a terminal, in Markdown, in LaTeX and in HTML.

Cells are always literal text: they are never parsed as numbers or interpreted as markup.
"""

import html
import re
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

lazy from tabulate import DataRow, TableFormat, tabulate

from covey.runtime.console import sanitize_text

_NOTE_WIDTH = 80
_WIDE_COLUMN_COUNT = 8  # At the usual size and spacing, so many columns overflow a LaTeX article.
# An underscore between two alphanumeric characters is not emphasis, so it needs no escape.
_MARKDOWN_SPECIAL_CHARACTER = re.compile(r"[\\`*|<\[\]]|(?<![^\W_])_|_(?![^\W_])")
_LATEX_ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": "$<$",
        ">": "$>$",
        "±": r"$\pm$",
        # At the start of a row, these two would be read as arguments of the preceding \\.
        "*": "{*}",
        "[": "{[}",
    }
)


@dataclass(frozen=True)
class Score:
    """A cell with a formatted number and its significance mark. Markdown and LaTeX set the best one in bold."""

    text: str
    mark: str = ""
    is_best: bool = False

    def __str__(self) -> str:
        return self.text + self.mark


class Table(NamedTuple):
    """A table of formatted cells.

    Attributes
    ----------
    title : str
        The caption, or "" for none.
    columns : sequence of str
        The column headers. A leading ">" right-aligns the column and is not printed.
    rows : sequence of sequence of object
        One cell per column in each row. Cells are converted with `str`.
    note : str, default=""
        Text to print below the table.
    """

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[object]]
    note: str = ""

    @property
    def headers(self) -> list[str]:
        """The column headers without their alignment prefix."""
        return [column.removeprefix(">") for column in self.columns]

    @property
    def alignments(self) -> list[str]:
        """The alignment of each column: "left" or "right"."""
        return ["right" if column.startswith(">") else "left" for column in self.columns]


def format_cell(cell: object) -> str:
    """Return `cell` as a single line without control characters."""
    text = str(cell)
    return text if text.isprintable() else " ".join(sanitize_text(text).split())


def _escape_markdown(cell: object) -> str:
    if isinstance(cell, Score) and cell.is_best:
        return f"**{_escape_markdown(cell.text)}**{_escape_markdown(cell.mark)}"
    return _MARKDOWN_SPECIAL_CHARACTER.sub(r"\\\g<0>", format_cell(cell))


def _escape_latex(cell: object) -> str:
    if isinstance(cell, Score):
        # The bold series "b" is no wider than the medium one, and the mark has no width, so digits stay aligned.
        text = _escape_latex(cell.text)
        if cell.is_best:
            text = rf"{{\fontseries{{b}}\selectfont {text}}}"
        return text + (rf"\rlap{{$^{{{_escape_latex(cell.mark)}}}$}}" if cell.mark else "")
    return format_cell(cell).translate(_LATEX_ESCAPES)


def _render_unpadded_rows(
    table: Table, escape: Callable[[object], str], delimiters: tuple[str, str, str]
) -> list[str]:
    """Return the header line and the row lines, with `delimiters` before, between and after the cells.

    tabulate's built-in formats are not used because they do not escape all markup characters.
    """
    row_format = DataRow(*delimiters)
    table_format = TableFormat(None, None, None, None, row_format, row_format, 0, None)
    rows = [[escape(cell) for cell in row] for row in (table.headers, *table.rows)]
    return tabulate(rows, tablefmt=table_format, stralign=None, disable_numparse=True).split("\n")


def render_terminal(table: Table, max_cell_width: int | None = None) -> str:
    """Return `table` as plain text, aligned by display width, with a final newline.

    Cells longer than `max_cell_width` characters are wrapped. By default no cell is wrapped, so that
    names and numbers can be copied.
    """
    headers = [format_cell(header) for header in table.headers]
    rows = [[format_cell(cell) for cell in row] for row in table.rows]
    if max_cell_width is not None:
        rows = [[textwrap.fill(cell, max_cell_width) for cell in row] for row in rows]
    # tabulate widens each column to its header plus two spaces. Passing the headers as a data row
    # avoids that, and the rule above the table is then moved below them.
    rule, header_line, *row_lines, _ = tabulate(
        [headers, *rows], tablefmt="simple", colalign=table.alignments, disable_numparse=True
    ).split("\n")
    title_lines = [format_cell(table.title)] if table.title else []
    note_lines = textwrap.wrap(format_cell(table.note), _NOTE_WIDTH, break_on_hyphens=False)
    return "\n".join([*title_lines, header_line, rule, *row_lines, *note_lines]) + "\n"


def render_markdown(table: Table) -> str:
    """Return `table` as a GitHub Flavored Markdown table, with a final newline."""
    header_line, *row_lines = _render_unpadded_rows(table, _escape_markdown, ("| ", " | ", " |"))
    rule = " | ".join("--:" if alignment == "right" else "---" for alignment in table.alignments)
    blocks = [
        f"### {_escape_markdown(table.title)}" if table.title else "",
        "\n".join([header_line, f"| {rule} |", *row_lines]),
        _escape_markdown(table.note),
    ]
    return "\n\n".join(block for block in blocks if block) + "\n"


def render_latex(table: Table) -> str:
    """Return `table` as a LaTeX table environment, which requires the booktabs package."""
    header_line, *row_lines = _render_unpadded_rows(table, _escape_latex, ("", " & ", r" \\"))
    caption = f"{table.title}. {table.note}".strip() if table.title else table.note
    column_spec = "".join("r" if alignment == "right" else "l" for alignment in table.alignments)
    style = r"\small"
    if any(isinstance(cell, Score) for row in table.rows for cell in row):
        style += r"\setlength{\tabcolsep}{9pt}"  # The marks extend into the space between columns.
    elif len(table.columns) >= _WIDE_COLUMN_COUNT:
        style = r"\footnotesize\setlength{\tabcolsep}{3pt}"
    lines = [
        r"\begin{table}",
        rf"\centering{style}",
        rf"\caption{{{_escape_latex(caption)}}}",
        r"\smallskip",
        rf"\begin{{tabular}}{{{column_spec}}}",
        r"\toprule",
        header_line,
        r"\midrule",
        *row_lines,
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def render_html(table: Table) -> str:
    """Return `table` as an HTML fragment for a notebook."""

    def escape(cell: object) -> str:
        # Notebooks typeset text between two dollar signs as mathematics, unless they are in separate elements.
        return html.escape(format_cell(cell)).replace("$", "<span>$</span>")

    def render_row(tag: str, cells: Sequence[object]) -> str:
        elements = [
            f'<{tag} style="text-align:{alignment};white-space:pre-wrap">{escape(cell)}</{tag}>'
            for cell, alignment in zip(cells, table.alignments, strict=True)
        ]
        return f"<tr>{''.join(elements)}</tr>\n"

    title = f"<p><strong>{escape(table.title)}</strong></p>\n" if table.title else ""
    header = render_row("th", table.headers)
    body = "".join(render_row("td", row) for row in table.rows)
    note = f"<p>{escape(table.note)}</p>\n" if table.note else ""
    return f"{title}<table>\n<thead>{header}</thead>\n<tbody>{body}</tbody>\n</table>\n{note}"


RENDERERS: dict[str, Callable[[Table], str]] = {
    "table": render_terminal,
    "markdown": render_markdown,
    "latex": render_latex,
}
