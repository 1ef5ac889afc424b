import csv
import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import load_npz

import covey
from covey.formats.memberships import escape_cell


def read_csv(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_csv_has_every_document_and_imports_back(collection, tmp_path):
    run = covey.load_run(collection, "a")
    covey.export(collection, "a", tmp_path / "a.CSV")
    rows = read_csv(tmp_path / "a.CSV")
    assert list(rows[0]) == ["docno", "cluster", "cosine"]
    assert rows[-1] == {"docno": "blank", "cluster": "-1", "cosine": "0.0"}
    assert_allclose([float(row["cosine"]) for row in rows], run.cosines, atol=1e-7)
    assert_array_equal(covey.import_run(collection, tmp_path / "a.CSV").labels, run.labels)


def test_no_csv_cell_is_a_formula(collection, tmp_path):
    covey.export(collection, ["a", "b"], tmp_path / "a.csv", text=True)
    rows = read_csv(tmp_path / "a.csv")
    assert [row["run"] for row in rows] == ["a"] * 123 + ["b"] * 123
    assert (rows[120]["docno"], rows[120]["title"]) == ("'=cmd|x", '\'@SUM(1,"2")')
    assert rows[121]["text"] == f"'{collection.text(121)}"
    assert [escape_cell(cell) for cell in (" =1", "\tx", "-a", "a-b", -1)] == [
        "' =1",
        "'\tx",
        "'-a",
        "a-b",
        -1,
    ]


def test_jsonl_is_unescaped_and_omits_uncovered_documents(collection, tmp_path):
    run = covey.cluster(collection, "buckshot", k=2, preset="fast", within=np.arange(100, 123), name="part")
    covey.export(collection, "part", tmp_path / "a.jsonl", text=True)
    rows = [json.loads(line) for line in (tmp_path / "a.jsonl").read_text().splitlines()]
    assert [row["docno"] for row in rows] == collection.docnos[100:]
    assert [row["cluster"] for row in rows] == run.labels[100:].tolist()
    assert (rows[21]["text"], rows[20]["label"]) == (collection.text(121), "two words")


@pytest.mark.parametrize(
    ("runs", "requested_weighting", "weighting"),
    [([], None, "tfidf"), ("b", None, "bm25"), ("b", "tf", "tf")],
)
def test_vectors_round_trip(collection, tmp_path, runs, requested_weighting, weighting):
    expected = collection.vectors(weighting).toarray()
    covey.export(collection, runs, tmp_path / "v.npz", weighting=requested_weighting)
    assert_array_equal(load_npz(tmp_path / "v.npz").toarray(), expected)
    covey.export(collection, runs, tmp_path / "v.mat", weighting=requested_weighting)
    header, *lines = (tmp_path / "v.mat").read_text().splitlines()
    assert header == "{} {} {}".format(*expected.shape, np.count_nonzero(expected))
    actual = np.zeros((len(lines), expected.shape[1]))
    for row, cells in enumerate(map(str.split, lines)):
        actual[row, [int(column) - 1 for column in cells[::2]]] = list(map(float, cells[1::2]))
    assert_allclose(actual, expected, atol=1e-7)
    assert (tmp_path / "v.mat.rlabel").read_text().split() == collection.docnos
    assert (tmp_path / "v.mat.clabel").read_text().split() == collection.terms
    assert (tmp_path / "v.mat.rclass").read_text().split()[-4:] == [
        "topic3",
        "two_words",
        "unlabelled",
        "unlabelled",
    ]


def test_exported_counts_ingest_again(collection, tmp_path):
    covey.export(collection, [], tmp_path / "v.mat", weighting="tf")
    reingested = covey.ingest([tmp_path / "v.mat"], tmp_path / "again")
    assert reingested.docnos == collection.docnos
    assert_array_equal(reingested.lengths, collection.lengths)


@pytest.mark.parametrize(
    ("runs", "output", "options", "message"),
    [
        ("a", "a.docx", {}, "names no format"),
        ("a", "missing/a.db", {}, "directory that exists"),
        ("a", "collection/a.npz", {}, "inside the collection"),
        ("a", "a.nwk", {}, "has no tree"),
        ("tree", "a.nwk", {"text": True}, "text is only for"),
        ("tree", "a.svg", {"branches": 1}, "Pass 2 to"),
        (["tree", "above"], "a.npy", {}, "holds one run"),
        ([], "a.csv", {}, "no run to export"),
        ("c", "a.csv", {}, "no run is named c"),
    ],
)
def test_bad_requests_write_nothing(collection, tmp_path, runs, output, options, message):
    with pytest.raises(covey.InputError, match=message):
        covey.export(collection, runs, tmp_path / output, **options)
    assert list(tmp_path.iterdir()) == [collection.path]


@pytest.mark.parametrize(
    ("suffix", "sidecar"),
    [(".csv", ""), (".jsonl", ""), (".mat", ""), (".npz", ""), (".mat", ".rclass"), (".npz", ".rlabel")],
)
def test_possible_source_file_requires_force(collection, tmp_path, suffix, sidecar):
    output = tmp_path / f"posts{suffix}"
    user_content = b"docno,cluster,cosine,my notes\r\n"
    source = tmp_path / f"posts{suffix}{sidecar}"
    source.write_bytes(user_content)
    with pytest.raises(covey.InputError, match="force=True"):
        covey.export(collection, "a", output)
    assert source.read_bytes() == user_content
    covey.export(collection, "a", output, force=True)
    assert source.read_bytes() != user_content


@pytest.mark.parametrize("suffix", [".csv", ".jsonl"])
def test_earlier_table_export_is_replaced(collection, tmp_path, suffix):
    output = tmp_path / f"again{suffix}"
    first_content = covey.export(collection, "a", output)[0].read_bytes()
    assert covey.export(collection, ["a", "b"], output, text=True)[0].read_bytes() != first_content
    assert covey.export(collection, "a", output)[0].read_bytes() == first_content
