import numpy as np
import pytest

import covey
from covey.evaluate.experiments.findings import compare_methods
from covey.evaluate.experiments.paper_tables import build_score_table
from covey.evaluate.experiments.trials import BUCKSHOT_METHODS
from covey.evaluate.tables import build_evaluation_tables
from covey.formats.table_rendering import render_latex, render_markdown


@pytest.mark.parametrize("key", ["internal_cosine", "nmi"])
def test_table_marks_significant_differences_and_the_best_method(key):
    gains = {"refined": 0.0001, "paper": -0.1, "tight": 0.1}
    trials = [
        {"part": "buckshot", "method": method, "k": k, "seed": seed, "documents": 2000, "cosines": [0.1, 0.2]}
        | dict.fromkeys(["internal_cosine", "nmi"], k / 100 + 0.001 * seed + gains.get(method, 0))
        for k in (32, 64)
        for method in BUCKSHOT_METHODS
        for seed in range(3)
    ]
    table = build_score_table("a_b", trials, compare_methods(trials), BUCKSHOT_METHODS, key)
    assert table.headers == ["k", "Bisecting", "Refined", "Buckshot", "Fast", "Tight"]
    assert r"| 64 | 0.6410 | 0.6411 | 0.5410\*\* | 0.6410 | **0.7410**\*\* |" in render_markdown(table)
    latex = render_latex(table)
    assert r"32 & 0.3210 & 0.3211 & 0.2210\rlap{$^{{*}{*}}$} & 0.3210 & {\fontseries{b}" in latex
    assert r"a\_b (2,000 documents)" in latex


def test_experiment_writes_tables_and_plots(collection, tmp_path):
    covey.experiment(collection, tmp_path / "out", parts=["hac"], k=[4, 8], seeds=2)
    latex, markdown = ((tmp_path / "out" / name).read_text() for name in ("tables.tex", "tables.md"))
    assert (
        latex.count(r"\begin{table}") == markdown.count("| k | Bisecting | HAC, Cathey | HAC, average |") == 3
    )
    assert "--" not in latex
    assert (tmp_path / "out/plots/hac-internal-cosine.pdf").read_bytes().startswith(b"%PDF")


def test_incomparable_pair_has_no_test_statistics(collection):
    runs = [covey.cluster(collection, k=k) for k in (2, 7)]
    tables = build_evaluation_tables(covey.evaluate(collection, runs, baseline="none", seeds=2))
    rows = [table.rows[0] for table in tables if "t" in table.headers]
    assert [row[3:] for row in rows] == [["-", "-", "-", "not comparable: different k"]] * 2


def test_aurec_matches_trapezoidal_area(collection, tmp_path):
    rng = np.random.default_rng(0)
    run = covey.cluster(collection, k=6, within=range(90))
    relevant_sets = [rng.choice(len(collection), size, replace=False) for size in (1, 3, 10, 40)]
    lines = [
        f"{topic} 0 {collection.docnos[p]} 1\n"
        for topic, positions in enumerate(relevant_sets)
        for p in positions
    ]
    (tmp_path / "qrels").write_text("".join(lines))
    areas = []
    for positions in relevant_sets:
        counts = sorted(((run.labels[positions] == label).sum() for label in range(6)), reverse=True)
        areas.append(np.trapezoid(np.cumsum([0, *counts]) / len(positions), dx=1 / 6))
    result = covey.evaluate(collection, run, baseline="none", qrels=tmp_path / "qrels")
    assert result["runs"][run.name]["aurec"] == pytest.approx(np.mean(areas))
    assert any("AUReC" in table.headers for table in build_evaluation_tables(result))
