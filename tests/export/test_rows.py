"""Names, levels and metadata in the exports that have a row per document."""

import csv
import json
import re
import sqlite3
from collections import Counter
from contextlib import closing
from dataclasses import replace
from datetime import date, datetime
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pyarrow.parquet
import pytest
from helpers import make_topical_documents, run_covey
from numpy.testing import assert_array_equal
from python_calamine import CalamineWorkbook

import covey
from covey.export import workbook
from covey.index.runs import save_run

QUOTED_FIELD = '=it\'s "a" [b] {c}, :d'
NOTES = ["=1+1", "<r><t>x</t></r>", "https://example.org/", "{=A1}", "007", "a_x0041_b", "two\nlines"]
FIELDS = ["date", "places", "price", "metadata_metadata_Cluster", "metadata_cluster", QUOTED_FIELD]


def make_documents(count):
    return [
        document
        | {
            "date": f"1987-03-{1 + index % 28:02}",
            "places": ["uk", "new zealand"][: index % 3],
            "price": index - 1.5 if index % 5 else None,
            "Cluster": f"mine{index}",
            "metadata_cluster": "other",
            QUOTED_FIELD: NOTES[index % len(NOTES)],
        }
        for index, document in enumerate(make_topical_documents(count))
    ]


def get_name(level, cluster):
    return f"=theme {level}.{cluster}" if cluster >= 0 else None


def make_run(collection):
    """Return a run of two levels with custom names, whose default level is 1."""
    run = covey.cluster(collection, k=4, preset="fast", save=False, name="r")
    labels = np.stack([run.labels // 2, run.labels])
    names = {
        level: {cluster: get_name(level, cluster) for cluster in range(2 + 2 * level)} for level in (0, 1)
    }
    cosines = np.stack([run.cosines / 2, run.cosines])
    return replace(run, level=1, nested_labels=labels, nested_cosines=cosines, custom_names=names)


@pytest.fixture(scope="module")
def collection(tmp_path_factory):
    documents = [*make_documents(40), {"id": "blank", "text": "the"}]
    return covey.ingest(documents, tmp_path_factory.mktemp("rows") / "collection")


@pytest.fixture(scope="module")
def run(collection):
    return make_run(collection)


def execute_query(path, sql):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.row_factory = sqlite3.Row
        return list(map(dict, connection.execute(sql)))


def read_sheet(path, name):
    header, *rows = (
        CalamineWorkbook.from_path(path).get_sheet_by_name(name, load_merged_cells=False).to_python()
    )
    return [dict(zip(header, row, strict=True)) for row in rows]


def read_rows(path):
    match path.suffix:
        case ".csv":
            with open(path, newline="", encoding="utf-8") as file:
                rows = list(csv.DictReader(file))
            assert not any(cell.startswith("=") for row in rows for cell in [*row, *row.values()])
            return [{key.lstrip("'"): cell.lstrip("'") for key, cell in row.items()} for row in rows]
        case ".jsonl":
            return list(map(json.loads, path.read_text().splitlines()))
        case ".parquet":
            return pyarrow.parquet.read_table(path).to_pylist()
        case ".xlsx":
            return read_sheet(path, "Documents")
    return execute_query(path, "select * from document_clusters")


@pytest.mark.parametrize("level", [None, 0])
@pytest.mark.parametrize(
    ("suffix", "expected_values"),
    [
        (".csv", ["1987-03-03", "uk; new zealand", "0.5"]),
        (".jsonl", ["1987-03-03", ["uk", "new zealand"], 0.5]),
        (".db", ["1987-03-03", '["uk","new zealand"]', 0.5]),
        (".xlsx", [date(1987, 3, 3), "uk; new zealand", 0.5]),
        (".parquet", [date(1987, 3, 3), ["uk", "new zealand"], 0.5]),
    ],
)
def test_rows_have_name_and_metadata(collection, run, tmp_path, suffix, expected_values, level):
    for _ in range(2):  # The second export must recognise the first.
        (path,) = covey.export(collection, run, tmp_path / f"r{suffix}", level=level, metadata=True)
    rows = read_rows(path)
    level = 1 if level is None else level
    labels = run.level_labels[level].tolist()
    assert [(row["docno"], int(row["cluster"]), row["cluster_name"] or None) for row in rows] == [
        (docno, label, get_name(level, label)) for docno, label in zip(collection.docnos, labels, strict=True)
    ]
    assert [float(row["cosine"]) for row in rows] == pytest.approx(run.nested_cosines[level], abs=1e-6)
    assert [rows[2][field] for field in FIELDS[:5]] == [*expected_values, "mine2", "other"]
    assert [row[QUOTED_FIELD] for row in rows[: len(NOTES)]] == NOTES
    assert {rows[-1][field] for field in FIELDS} <= {None, ""}


def test_csv_has_metadata_only_on_request_and_imports_back(collection, run, tmp_path):
    (path,) = covey.export(collection, run, tmp_path / "r.csv", metadata=True, text=True)
    assert_array_equal(covey.import_run(collection, path).labels, run.labels)
    covey.export(collection, run, path)
    assert list(read_rows(path)[0]) == ["docno", "cluster", "cosine"]


@pytest.mark.parametrize("suffix", [".xlsx", ".parquet"])
def test_every_level_has_columns(collection, run, tmp_path, suffix):
    rows = read_rows(covey.export(collection, run, tmp_path / f"r{suffix}", text=True)[0])
    assert rows[3]["text"] == collection.text(3)
    for level, labels in enumerate(run.level_labels.tolist()):
        actual = [(row[f"level_{level}_cluster"], row[f"level_{level}_name"] or None) for row in rows]
        assert actual == [(label, get_name(level, label)) for label in labels]


def test_themes_sheet_is_an_outline_without_formulas(collection, run, tmp_path):
    (path,) = covey.export(collection, run, tmp_path / "r.xlsx")
    themes = read_sheet(path, "Themes")
    assert [theme["level"] for theme in themes] == [0, 1, 1, 0, 1, 1]
    for theme in themes:
        level, cluster = int(theme["level"]), int(theme["cluster"])
        assert theme["cluster_name"] == get_name(level, cluster)
        assert theme["documents"] == Counter(run.level_labels[level].tolist())[cluster]
        assert theme["share"] == pytest.approx(theme["documents"] / 40)
        if level:
            assert theme["parent_name"] == get_name(0, cluster // 2)
    assert themes[4]["parent_name"] == themes[5]["parent_name"] == themes[3]["cluster_name"]
    with ZipFile(path) as archive:
        for number in (1, 2):
            xml = archive.read(f"xl/worksheets/sheet{number}.xml")
            assert not re.search(rb"<f[ >]|hyperlink", xml)


def test_workbook_keeps_values_outside_excel_ranges(tmp_path, capsys):
    documents = make_topical_documents(8)
    documents[0] |= {"text": "😀 zebra " * 9000, "date": "1851-05-01 10:30:00"}
    documents[1] |= {"text": "zebra \x1b \uffff", "date": "2001-05-01 10:30:00"}
    collection = covey.ingest(documents, tmp_path / "c")
    run = covey.cluster(collection, k=2, preset="fast")
    rows = read_rows(covey.export(collection, run, tmp_path / "r.xlsx", text=True)[0])
    assert [row["date"] for row in rows[:2]] == ["1851-05-01T10:30:00", datetime(2001, 5, 1, 10, 30)]
    assert collection.text(0).startswith(rows[0]["text"])
    assert 32_766 <= len(rows[0]["text"].encode("utf-16-le")) / 2 <= 32_767
    assert "truncated" in capsys.readouterr().err


def test_workbook_above_row_limit_is_refused(collection, run, tmp_path, monkeypatch):
    monkeypatch.setattr(workbook, "MAX_ROWS", 41)
    with pytest.raises(covey.InputError, match="needs 42 rows, and Excel allows 41"):
        covey.export(collection, run, tmp_path / "r.xlsx")
    assert not list(tmp_path.iterdir())
    monkeypatch.setattr(workbook, "MAX_ROWS", 42)
    assert len(read_rows(covey.export(collection, run, tmp_path / "r.xlsx")[0])) == 41


@pytest.mark.parametrize("suffix", [".xlsx", ".parquet", ".csv", ".jsonl"])
@pytest.mark.parametrize("is_damaged", [False, True])
def test_edited_export_requires_force(collection, run, tmp_path, suffix, is_damaged):
    (path,) = covey.export(collection, run, tmp_path / f"r{suffix}", metadata=True)
    frame = pd.DataFrame(read_rows(path)).assign(note="mine")
    if is_damaged:
        path.write_bytes(b"\xff" + path.read_bytes()[:200])
    elif suffix == ".xlsx":
        frame.to_excel(path, engine="xlsxwriter")
    elif suffix == ".parquet":
        table = pyarrow.parquet.read_table(path)
        pyarrow.parquet.write_table(table.append_column("note", table["docno"]), path)
    elif suffix == ".csv":
        frame.to_csv(path, index=False, lineterminator="\r\n")
    else:
        frame.to_json(path, orient="records", lines=True)
    with pytest.raises(covey.InputError, match="force=True"):
        covey.export(collection, run, path)


@pytest.mark.parametrize("suffix", [".csv", ".db", ".xlsx", ".parquet"])
def test_command_writes_the_same_rows(collection, run, tmp_path, suffix):
    save_run(collection, run, "r", force=True)
    path = tmp_path / f"command{suffix}"
    run_covey("export", collection.path, "r", "-o", path, "--metadata", "--level", 0)
    (expected_path,) = covey.export(collection, run, tmp_path / f"r{suffix}", metadata=True, level=0)
    assert read_rows(path) == read_rows(expected_path)


def test_missing_level_is_refused(collection, run, tmp_path):
    with pytest.raises(covey.InputError, match="no level 2"):
        covey.export(collection, run, tmp_path / "r.csv", level=2)


def test_database_follows_appends_and_keeps_edits(tmp_path):
    documents = make_documents(40)
    path = tmp_path / "r.db"
    collection = covey.ingest(documents[:30], tmp_path / "c")
    covey.export(collection, make_run(collection), path)
    execute_query(path, "alter table document_metadata add column checked")
    execute_query(path, "update document_metadata set date = 'edited', checked = 1 where document = 0")
    execute_query(path, "create view mine as select docno from document_clusters")
    appended = [document | {"price": "007", "desk": "metals"} for document in documents[30:]]
    collection = covey.ingest(appended, collection.path, append=True)
    covey.export(collection, make_run(collection), path)
    rows = execute_query(
        path, "select date, price, desk, checked from document_metadata where document in (0, 1, 39)"
    )
    assert [list(row.values()) for row in rows] == [
        ["edited", None, None, 1],
        ["1987-03-02", "-0.5", None, None],
        ["1987-03-12", "007", "metals", None],
    ]
    assert read_rows(path)[-1]["desk"] == "metals"

    collection = covey.ingest(make_topical_documents(40), collection.path, force=True)
    covey.export(collection, make_run(collection), path)
    assert execute_query(path, "select * from document_metadata limit 1") == [{"document": 0, "checked": 1}]
    assert len(execute_query(path, "select * from mine")) == 40


def test_database_of_released_version_gains_columns(collection, run, tmp_path):
    path = tmp_path / "r.db"
    covey.export(collection, replace(run, name="old"), path)
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(
            """drop view document_clusters; drop view cluster_overview;
        drop table document_metadata; drop table _covey_checksums;
        update clusters set name = 'six words';
        alter table clusters drop column words; alter table runs drop column level;
        create view cluster_overview as select 'edited' as mine;
        CREATE VIEW "document_clusters" AS\x20
        select m.run, d.docno, d.title, d.label, m.cluster, c.name as words, m.cosine
        from memberships m join documents d on d.id = m.document
        left join clusters c on c.id = m.cluster_id"""
        )
    covey.export(collection, run, path)
    assert execute_query(path, "select name, level from runs order by name") == [
        {"name": "old", "level": 0},
        {"name": "r", "level": 1},
    ]
    old, new = execute_query(path, "select * from document_clusters where docno = 'D1' order by run")
    assert (old["words"], old["date"]) == ("six words", "1987-03-02")
    assert (new["cluster_name"], new["words"].count(",")) == (get_name(1, run.labels[1]), 5)
    assert execute_query(path, "select * from cluster_overview") == [{"mine": "edited"}]


def test_database_spells_terms_as_their_cluster_does(tmp_path):
    texts = ["AIDS virus clinic"] * 4 + ["aid donors loan"] * 8
    collection = covey.ingest([{"id": f"D{i}", "text": text} for i, text in enumerate(texts)], tmp_path / "c")
    (path,) = covey.export(
        collection, covey.cluster(collection, "hac", k=2, weighting="tf"), tmp_path / "r.db"
    )
    rows = execute_query(path, "select word from cluster_terms where term = 'aid' order by word")
    assert [row["word"] for row in rows] == ["AIDS", "aid"]


def test_user_table_named_like_metadata_is_not_modified(collection, run, tmp_path):
    execute_query(path := tmp_path / "r.db", "create table document_metadata as select 1 as document")
    with pytest.raises(covey.InputError, match="not one of covey's"):
        covey.export(collection, run, path)
    assert execute_query(path, "select name from sqlite_master") == [{"name": "document_metadata"}]


def test_dendrogram_shows_cluster_names(collection, tmp_path):
    run = covey.cluster(collection, "hac", k=4, save=False)
    run.custom_names = {0: {2: "Zebra <crossings>"}}
    (path,) = covey.export(collection, run, tmp_path / "r.svg", branches=4, min_size=1)
    assert path.read_text().count("Zebra &lt;crossings&gt;: ") == 1
