import json
from dataclasses import replace

import numpy as np
import pytest
from bs4 import BeautifulSoup
from click.testing import CliRunner
from wcwidth import wcswidth

import covey
from covey.cli import covey as command
from covey.describe import descriptions
from covey.index.runs import save_run

CLUSTERS = [["cocoa beans"] * 5, ["sugar beans"] * 4, ["zinc mine"] * 3]


def run_show(collection, *arguments, columns=80):
    arguments = ["show", str(collection.path), "r", *arguments]
    result = CliRunner().invoke(command, arguments, env={"COLUMNS": str(columns)}, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture
def nested_collection(import_clusters):
    collection, run = import_clusters(CLUSTERS)
    nested_run = replace(
        run,
        level=1,
        nested_labels=np.array([run.labels // 2, run.labels]),
        nested_cosines=np.array([run.cosines] * 2),
        custom_names={0: {0: "Food", 1: "Metal"}, 1: {0: "Cocoa", 1: "Sugar", 2: "Zinc"}},
    )
    save_run(collection, nested_run, "r", force=True)
    return collection


def test_central_documents_are_distinct_excerpts(import_clusters):
    texts = ["cocoa beans"] * 500 + ["cocoa beans from Ghana", "Cocoa beans", "cocoa  in\nGhana"]
    collection, run = import_clusters([texts, ["zinc"] * 500])
    first, second = covey.show(collection, run)["clusters"]
    assert [document["title"] for document in first["central"]] == [
        "cocoa beans",
        "cocoa beans from Ghana",
        "cocoa in Ghana",
    ]
    assert [document["title"] for document in second["central"]] == ["zinc"]


def test_outline_nests_levels(nested_collection):
    rows = [line.split(maxsplit=3) for line in run_show(nested_collection).splitlines()[-6:-1]]
    assert rows == [
        ["0", "0", "9", "Food"],
        ["1", "0", "5", "├─ Cocoa"],
        ["1", "1", "4", "└─ Sugar"],
        ["0", "1", "3", "Metal"],
        ["1", "2", "3", "└─ Zinc"],
    ]
    limited_text = run_show(nested_collection, "--limit", "3")
    assert "Metal" in limited_text and "Cocoa" not in limited_text
    clusters = json.loads(run_show(nested_collection, "--json"))["clusters"]
    assert [(cluster["name"], cluster["parent"]) for cluster in clusters] == [
        ("Cocoa", 0),
        ("Sugar", 0),
        ("Zinc", 1),
    ]


def test_level_selects_clusters(nested_collection):
    result = json.loads(run_show(nested_collection, "--level", "0", "--json"))
    assert [(cluster["name"], cluster["size"]) for cluster in result["clusters"]] == [
        ("Food", 9),
        ("Metal", 3),
    ]
    with pytest.raises(covey.InputError, match="no cluster 2 at level 0"):
        covey.show(nested_collection, "r", 2, level=0)


@pytest.mark.parametrize("columns", [80, 120])
@pytest.mark.parametrize("arguments", [[], ["0"], ["--group-by", "date:day"]])
def test_output_fits_terminal(import_clusters, columns, arguments):
    wide = [{"title": "澳大利亚总理访问" * 20, "text": "澳大利亚", "date": "1987-03-01"}] * 20
    long = [
        {"text": f"international telecommunications {'x' * 200}", "date": f"1987-04-{day}"}
        for day in range(10, 30)
    ]
    collection, _ = import_clusters([wide, long])
    lines = run_show(collection, *arguments, columns=columns).splitlines()
    assert max(map(wcswidth, lines)) == columns


def test_notebook_html_keeps_text_as_text(import_clusters):
    title = "<script>alert(1)</script> $5 & $6"
    collection, run = import_clusters([[{"title": title, "text": "cocoa"}] * 2, ["zinc"] * 2])
    run.custom_names = {0: {1: "<b>Metal</b>"}}
    for value in (run, covey.show(collection, run)):
        page = BeautifulSoup(value._repr_html_(), "html.parser")
        assert {title, "<b>Metal</b>"} <= {cell.text for cell in page.select("td")}
        assert not page.select("script, b")


def test_frames(nested_collection):
    frame = covey.load_run(nested_collection, "r").to_frame()
    assert frame["name"].tolist() == ["Cocoa"] * 5 + ["Sugar"] * 4 + ["Zinc"] * 3
    assert frame["name_0"].tolist() == ["Food"] * 9 + ["Metal"] * 3
    result = covey.show(nested_collection, "r")
    assert isinstance(result, dict) and result.to_frame()["size"].tolist() == [5, 4, 3]
    assert covey.show(nested_collection, "r", 2).to_frame()["docno"].tolist() == ["D9", "D10", "D11"]


def test_outline_stops_at_the_default_level(nested_collection):
    run = covey.load_run(nested_collection, "r").at_level(0)
    save_run(nested_collection, run, "r", force=True)
    for text in (run_show(nested_collection), covey.show(nested_collection, "r")._repr_html_()):
        assert "Metal" in text and "Cocoa" not in text
    assert "Cocoa" in run_show(nested_collection, "--limit", "5")


def test_limit_does_not_hide_findings(import_clusters):
    steady = [{"text": "cocoa", "date": f"1987-0{month}-01"} for month in (3, 4)] * 100
    collection, _ = import_clusters([steady, [{"text": "zinc", "date": "1987-04-01"}] * 40])
    limited_text, full_text = (
        run_show(collection, "--group-by", "date:month", *arguments).partition("Trends")[2]
        for arguments in (["--limit", "1"], [])
    )
    assert limited_text == full_text and "rising" in limited_text and "zinc" in limited_text


def test_top_terms_omit_fragments_of_numbers(import_clusters):
    collection, run = import_clusters([["Boeing 747, 0.00 and 12,000 in 1987"] * 3, ["zinc"] * 2])
    assert set(covey.show(collection, run)["clusters"][0]["words"]) == {"Boeing", "747", "1987"}


def test_spellings_are_cached_with_the_names(import_clusters, monkeypatch):
    collection, run = import_clusters([["the AIDS"] * 4, ["the aid"] * 9])
    assert len(run.cluster_names) == 2
    monkeypatch.setattr(descriptions, "read_text_sample", None)
    for arguments in ([], [1]):
        assert covey.show(collection, run, *arguments)["clusters"][0]["words"] == ["aid"]


def test_missing_label_is_null_in_json_lines(import_clusters, tmp_path):
    collection, _ = import_clusters([[{"text": "cocoa", "label": "food"}], ["zinc"]])
    covey.export(collection, "r", output=tmp_path / "out.jsonl")
    lines = (tmp_path / "out.jsonl").read_text().splitlines()
    assert [json.loads(line)["label"] for line in lines] == ["food", None]


def test_header_lists_filters_and_ignored_terms(import_clusters):
    collection, _ = import_clusters([[{"text": f"{texts[0]} blah", "team": "a"}] * 3 for texts in CLUSTERS])
    options = {"where": ["team=a"], "ignore_terms": ["blah"], "deduplicate": True}
    covey.cluster(collection, "buckshot", k=2, name="r", force=True, **options)
    text = run_show(collection)
    assert "\nwhere       team=a\nignored     blah\n" in text
    assert "deduplicate" in text and "True" not in text


def test_header_of_duplicates_counts_groups_and_copies(import_clusters):
    collection, _ = import_clusters([*CLUSTERS, ["tin"]])
    covey.find_duplicates(collection, name="r", force=True)
    text = run_show(collection)
    assert "3 groups with 9 copies, the largest has 5 documents" in text and "±" not in text
