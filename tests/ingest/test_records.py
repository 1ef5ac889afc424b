"""JSON, CSV, Parquet, Python objects and count matrices."""

import csv
import gzip
import json
import sqlite3
from collections import namedtuple

import numpy as np
import pandas as pd
import pytest
from helpers import make_topical_documents
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import make_jsonl, make_sgml, make_table, read_contents, read_term_counts
from scipy import sparse

import covey
from covey.formats.delimited import read_table
from covey.ingest.new_documents import count_sources

DOCUMENTS = make_topical_documents(50)
FRAME = pd.DataFrame(DOCUMENTS)
DocumentTuple = namedtuple("Doc", "doc_id title body label")


def rename_fields(**names):
    return [{names.get(key, key): value for key, value in document.items()} for document in DOCUMENTS]


FILES = {
    "anserini.json": make_jsonl(rename_fields(text="contents")),
    "beir": make_jsonl(rename_fields(id="_id")).replace("\n", "\r\n\r\n"),
    "array.json": json.dumps(DOCUMENTS, indent=1),
    "a.csv": make_table(DOCUMENTS),
    "A.CSV": "sep=;\nMy stories;;;\n\n"
    + make_table(rename_fields(id="Doc ID", text=" TEXT"), delimiter=";")
    + ";;;\n",
    "quoted.csv": make_table(DOCUMENTS, quoting=csv.QUOTE_ALL, lineterminator="\r").replace('","', '", "'),
    "tabs.txt": make_table(DOCUMENTS, delimiter="\t").encode("utf-16"),
    "index.csv.gz": gzip.compress(FRAME.to_csv().encode()),
    "a.parquet": FRAME.to_parquet(),
}


@pytest.fixture(scope="module")
def expected_contents(tmp_path_factory):
    directory = tmp_path_factory.mktemp("expected")
    (directory / "source").write_text(make_sgml(DOCUMENTS))
    return read_contents(covey.ingest(directory / "source", directory / "c"))


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_documents(ingest_files, expected_contents, small_batches, name):
    collection = ingest_files({name: FILES[name], "README.md": "About this data set."})
    assert read_contents(collection) == expected_contents
    assert collection.labels == list(FRAME.label)
    assert list(collection.texts(range(50))) == list(FRAME.text)


def test_python_objects_are_read(tmp_path, expected_contents):
    database = sqlite3.connect(":memory:")
    FRAME.to_sql("stories", database, index=False)
    cursor = (DocumentTuple(*row) for row in database.execute("select * from stories"))
    for documents in (FRAME, FRAME.set_index("id"), FRAME.itertuples(), cursor):
        assert (
            read_contents(covey.ingest(documents, tmp_path / "c", force=True, threads=2)) == expected_contents
        )
    sparse_frame = pd.DataFrame({"id": [1.0, 2.0], "text": ["cat", None], "label": [np.nan, 3]})
    collection = covey.ingest(sparse_frame, tmp_path / "c", force=True)
    assert (collection.docnos, collection.labels, collection.text(1)) == (["1", "2"], ["", "3"], "")
    assert covey.ingest(["a cat", "dog"], tmp_path / "c", force=True).docnos == ["document:1", "document:2"]


TEXT_LISTS = st.lists(st.text(st.sampled_from(list("ab é,;|\"'\t\n<>&\\\0😀"))), min_size=1, max_size=6)


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(TEXT_LISTS)
def test_any_text_round_trips(tmp_path_factory, texts):
    documents = [{"id": str(number), "text": text} for number, text in enumerate(texts)]
    directory = tmp_path_factory.mktemp("round_trip")
    files = {
        "a.jsonl": make_jsonl(documents),
        "a.csv": make_table(documents),
        "a.tsv": make_table(documents, delimiter="\t"),
    }
    for name, content in (files | {"a.sgml": make_sgml(documents)}).items():
        (directory / name).write_text(content)
        collection = covey.ingest(directory / name, directory / "c", force=True)
        stored_texts = list(collection.texts(range(len(collection))))
        assert stored_texts == ([text.strip(" \t\n\0") for text in texts] if name == "a.sgml" else texts)


def test_quoted_cells_span_batches(ingest_files, small_batches):
    documents = [{"id": str(number), "text": 'a "b",\n' * 400 * (number % 3)} for number in range(12)]
    source = make_table(documents)
    assert list(ingest_files({"a.csv": source}).texts(range(12))) == [
        document["text"] for document in documents
    ]
    with pytest.raises(covey.InputError, match=f"a.csv:{source.count(chr(10)) + 1}: "):
        ingest_files({"a.csv": source + "1,2,3\n"})


def test_raw_tsv_keeps_its_quotes(ingest_files):
    lines = ['"Open and never closed', 'closed only"', '"Both" ends "here"', "text"]
    collection = ingest_files({"a.tsv": "".join(f"{number}\t{line}\n" for number, line in enumerate(lines))})
    assert list(collection.texts(range(4))) == lines


def test_field_options_select_columns(ingest_files):
    files = {"a.csv": "key,name,summary,story,kind\n7,Cats,purr,hunt,pet\n"}
    with pytest.raises(covey.InputError, match="a.csv:1: .*key, name, summary, story, kind.*text_field"):
        ingest_files(files)
    with pytest.raises(covey.InputError, match="no field is named nope"):
        ingest_files(files, text_field="story", id_field="nope")
    collection = ingest_files(
        files, id_field="KEY", title_field="name", text_field="summary,story", label_field="kind"
    )
    assert (read_contents(collection), collection.labels) == (
        [("7", "Cats", {"cat": 1, "purr": 1, "hunt": 1})],
        ["pet"],
    )
    assert ingest_files(files, text_field="story").docnos == ["a.csv:2"]
    assert read_contents(ingest_files({"a.csv": "pet,7,purr\n"}, id_field="2", text_field="3")) == [
        ("7", "", {"purr": 1})
    ]
    with pytest.raises(covey.InputError, match="unclear which field holds the text.*id, text, body"):
        ingest_files({"a.jsonl": '{"id": 1, "text": "a", "body": "b"}'})


@pytest.mark.parametrize(
    ("name", "malformed_line", "problem"),
    [
        ("a.jsonl", '{"id": "b", "text": ', "not JSON"),
        ("a.jsonl", '{"text": "x"}', "no field id"),
        ("a.jsonl", '{"id": null, "text": "x"}', "id is empty"),
        ("a.jsonl", '{"id": "b"}', "no field text"),
        ("a.jsonl", '{"id": "b", "text": {}}', "an object"),
        ("a.jsonl", "[1]", "not a record"),
        ("a.jsonl", "[" * 100_000, "nested"),
        ("a.csv", "b,x,y", "3 cells instead of 2"),
        ("a.csv", "b", "1 cells instead of 2"),
        ("a.csv", ",x", "id is empty"),
        ("a.csv", 'b,"x', "quoted cell"),
    ],
    ids=range(11),
)
def test_malformed_record_is_refused_or_reported(ingest_files, name, malformed_line, problem):
    first, last = (
        ("id,text\na,cat\n", "c,dog\n")
        if name == "a.csv"
        else ('{"id": "a", "text": "cat"}\n\n', '{"id": "c", "text": "dog \\ud83d", "n": NaN}')
    )
    with pytest.raises(covey.InputError, match=f"{name}:3: .*{problem}"):
        ingest_files({name: f"{first}{malformed_line}\n{last}"})
    collection = ingest_files({name: f"{first}{malformed_line}\n{last}"}, skip_bad=True)
    assert (collection.docnos, len(collection.info()["skipped_records"])) == (["a", "c"], 1)


def test_read_table_handles_excel_csv(tmp_path):
    (tmp_path / "t").write_bytes('sep=;\r\nid;name\r\n\r\n1; "é;\r\nb"\r\n2;c,d\r\n'.encode("cp1252"))
    assert list(read_table(tmp_path / "t")) == [(2, ["id", "name"]), (4, ["1", "é;\nb"]), (6, ["2", "c,d"])]


def test_cluto_and_npz_matrices_are_read(ingest_files, tmp_path):
    counts = np.array([[2, 0, 1], [0, 0, 0], [0, 5, 0]])
    labels = {"m.mat.rclass": "x\ny\nx\n", "m.mat.rlabel": "a\r\nb\r\nc", "m.clabel": "cat\ndog\nfox\n"}
    for matrix in ("3 3 3\n3 1 1 2.0\n\n2 5\n\n", "3 3\n2 0 1\n0 0 0\n0 5 0"):
        collection = ingest_files({"m.mat.gz": gzip.compress(matrix.encode())} | labels, first_file_only=True)
        assert collection.counts().toarray().tolist() == counts.tolist()
        assert (collection.docnos, collection.labels, collection.terms) == (
            list("abc"),
            list("xyx"),
            ["cat", "dog", "fox"],
        )
    sparse.save_npz(tmp_path / "m.npz", sparse.coo_array(counts))
    assert covey.ingest(tmp_path / "m.npz", tmp_path / "c").counts().toarray().tolist() == counts.tolist()
    (tmp_path / "m.npz.clabel").write_text("fox\nhen\ncat\n")
    assert read_term_counts(collection, count_sources(collection, tmp_path / "m.npz")[1]) == [
        {"fox": 2, "cat": 1},
        {},
        {},
    ]
    appended_collection = covey.ingest(tmp_path / "m.npz", collection.path, append=True)
    assert read_term_counts(appended_collection)[3:] == [{"fox": 2, "cat": 1}, {}, {"hen": 5}]


@pytest.mark.parametrize(
    ("files", "problem"),
    [
        ({"m.mat": "hello"}, "m.mat:1: this is not a CLUTO header"),
        ({"m.mat": "1 2 1\n3 1"}, "m.mat:2: this row is malformed"),
        ({"m.mat": "1 2 1\n1 0.5"}, "m.mat:2: 0.5 is not a count"),
        ({"m.mat": "3 2 1\n1 1"}, "says 3 rows"),
        ({"m.mat": "1 2 2\n1 1"}, "says 2 counts"),
        ({"m.mat": "1 99999999999 1\n1 1"}, "50,000,000"),
        ({"m.mat": "1 2 1\n1 1", "m.mat.rclass": "a\nb\n"}, "has 2 names"),
        ({"m.npz": "hello"}, "not a sparse matrix"),
    ],
)
def test_malformed_matrix_is_refused(ingest_files, files, problem):
    with pytest.raises(covey.InputError, match=problem):
        ingest_files(files, first_file_only=True)
