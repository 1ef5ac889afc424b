import pytest

from covey.formats.table_rendering import RENDERERS, Table, render_latex, render_markdown, render_terminal


def test_terminal_columns_are_aligned_by_display_width():
    table = Table("Title", ["name", ">n"], [["東京都", 1], ["e\u0301", 200]], "Note.")
    expected = ["Title", "name      n", "------  ---", "東京都    1", "e\u0301       200", "Note."]
    assert render_terminal(table).splitlines() == expected


def test_terminal_cells_wrap_at_max_cell_width():
    table = Table("", ["text", ">n"], [["one two three", 1]])
    expected = ["text     n", "-------  -", "one two  1", "three"]
    assert render_terminal(table, max_cell_width=7).splitlines() == expected


@pytest.mark.parametrize("table_format", RENDERERS)
def test_cells_are_not_parsed_as_numbers(table_format):
    cells = ["007", "1e5", "1.50", "1,000", "True", "nan"]
    text = RENDERERS[table_format](Table("", [">value"], [[cell] for cell in cells]))
    assert all(cell in text for cell in cells)


@pytest.mark.parametrize("table_format", RENDERERS)
def test_control_characters_are_replaced_by_spaces(table_format):
    render = RENDERERS[table_format]
    table = Table("t\x07u", ["a\x1bb", "c"], [["x\r\ny\tz", "\u202e"], ["\x01", "v"]], "n\x9bo")
    assert render(table) == render(Table("t u", ["a b", "c"], [["x y z", ""], ["", "v"]], "n o"))


def test_table_without_rows_has_only_headers():
    assert render_terminal(Table("", ["a", ">b"], [])) == "a  b\n-  -\n"


def test_markdown_escapes_markup():
    table = Table("T", ["name", ">n"], [["a|b <i> *c* my_run _d", 1]], "Note.")
    expected = [
        "### T",
        "",
        "| name | n |",
        "| --- | --: |",
        r"| a\|b \<i> \*c\* my_run \_d | 1 |",
        "",
        "Note.",
    ]
    assert render_markdown(table).splitlines() == expected


def test_latex_escapes_markup():
    lines = render_latex(Table("95%", ["name", ">n"], [[r"[a] & \b_c", 1]])).splitlines()
    assert r"{[}a] \& \textbackslash{}b\_c & 1 \\" in lines
    assert r"\caption{95\%.}" in lines and r"\begin{tabular}{lr}" in lines
