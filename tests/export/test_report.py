import json
import tempfile
from importlib import import_module

import numpy as np
import pyarrow.parquet
import pytest
from bs4 import BeautifulSoup
from helpers import make_topical_documents, run_covey

import covey


def read_data(path):
    return json.loads(BeautifulSoup(path.read_text(), "html.parser").find(id="data").string)


def test_outline_matches_the_run(collection, tmp_path):
    covey.cluster(collection, k=[2, 6], name="levels")
    covey.rename_cluster(collection, "levels", 1, "Renamed", level=0)
    run = covey.load_run(collection, "levels")
    path = tmp_path / "report.html"
    run_covey("export", collection.path, "levels", "-o", path)
    themes = read_data(path)["themes"]
    assert {theme["cluster"]: theme["name"] for theme in themes}[1] == "Renamed"
    assert sum(len(theme["children"]) for theme in themes) == 6
    for theme in themes:
        assert theme["size"] == sum(child["size"] for child in theme["children"])
        for child in theme["children"]:
            assert child["size"] == (run.level_labels[1] == child["cluster"]).sum()
            assert set(map(tuple, run.level_labels[:, child["examples"]].T)) == {
                (theme["cluster"], child["cluster"])
            }


def test_only_the_largest_themes_are_described(collection, tmp_path, monkeypatch):
    monkeypatch.setattr(import_module("covey.export.report"), "_MAX_THEME_COUNT", 5)
    (path,) = covey.export(collection, "b", tmp_path / "report.html")
    assert len(read_data(path)["themes"]) == 5 and "5 largest of 12 themes" in path.read_text()


def test_parquet_has_the_coordinates_of_the_report(collection, tmp_path):
    map_data = read_data(*covey.export(collection, "a", tmp_path / "report.html"))["map"]
    table = pyarrow.parquet.read_table(*covey.export(collection, "a", tmp_path / "rows.parquet")).to_pydict()
    for axis in "xy":
        *values, empty_value = table[f"map_{axis}"]
        assert empty_value is None and np.corrcoef(values, map_data[axis])[0, 1] > 0.9999


def test_full_text_and_unique_metadata_are_omitted_by_default(tmp_path):
    documents = [
        document
        | {"text": f"{document['text']} {'of the ' * 40} it is so", "email": f"{document['id']}@example.org"}
        for document in make_topical_documents(40)
    ]
    page = covey.write_report(documents, tmp_path / "report.html").read_text()
    assert "it is so" not in page and "example.org" not in page and str(tmp_path) not in page
    texts = read_data(covey.write_report(documents, tmp_path / "report.html", text=True))["texts"]
    assert len(texts) == 40 and all(text.endswith("it is so") for text in texts.values())


def test_command_passes_options_and_skips_its_earlier_report(tmp_path):
    for document in make_topical_documents(30):
        (tmp_path / f"{document['id']}.txt").write_text(document["text"])
    output = covey.write_report(tmp_path, tmp_path / "report.html")
    assert read_data(output)["title"] == tmp_path.name
    run_covey(
        "report", ".", "-k", "2,5", "--exclude", "D0.txt", "--title", "Notes", "--keep", "kept", cwd=tmp_path
    )
    data = read_data(output)
    assert (data["title"], data["map"]["document_count"]) == ("Notes", 29)
    settings = covey.load_run(tmp_path / "kept", "report").settings
    assert settings["k"] == [2, 5] and settings["deduplicate"]


def test_temporary_collection_is_removed_and_not_named_in_errors(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    output = covey.write_report(make_topical_documents(9), tmp_path / "report.html")
    with pytest.raises(covey.InputError, match=r"^Documents"):
        covey.write_report(make_topical_documents(9), output, k=10)
    assert list(tmp_path.iterdir()) == [output] and read_data(output)["map"]["document_count"] == 9


def test_other_files_are_not_replaced(collection, tmp_path):
    output = tmp_path / "page.html"
    output.write_text("<p>My own page</p>")
    with pytest.raises(covey.InputError, match="force"):
        covey.export(collection, "a", output)
    with pytest.raises(covey.InputError, match="force"):
        covey.write_report(make_topical_documents(9), output)
    with pytest.raises(covey.InputError, match="one of the sources"):
        covey.write_report(output, output, force=True)
    with pytest.raises(covey.InputError, match=r"ending in \.html"):
        covey.write_report(output, tmp_path / "report.pdf")
    assert output.read_text() == "<p>My own page</p>"
    assert read_data(covey.write_report(make_topical_documents(9), output, force=True))["themes"]
