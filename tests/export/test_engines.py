"""The exports for other search engines: shards, CIFF and the corpus graph."""

import io
import json
import os
import re
import subprocess

import numpy as np
import pytest
from helpers import make_topical_documents, normalize_rows, run_covey
from numpy.testing import assert_allclose, assert_array_equal

import covey
from covey.export import ciff
from covey.export import shards as shard_exports

# The fields of each message in CommonIndexFileFormat.proto, numbered from 1.
CIFF_SCHEMA = {
    "Header": "int32 version, int32 num_postings_lists, int32 num_docs, int32 total_postings_lists, "
    "int32 total_docs, int64 total_terms_in_collection, double average_doclength, string description",
    "Posting": "int32 docid, int32 tf",
    "PostingsList": "string term, int64 df, int64 cf, Posting postings",
    "DocRecord": "int32 docid, string collection_docid, int32 doclength",
}


def read_ciff(path):
    """Return the header, posting lists and documents, after checking that protobuf writes the same bytes."""
    pytest.importorskip("google.protobuf")
    from google.protobuf import descriptor_pb2, message_factory, proto

    schema = descriptor_pb2.FileDescriptorProto(name="ciff.proto", syntax="proto3")
    for message_name, declarations in CIFF_SCHEMA.items():
        fields = schema.message_type.add(name=message_name).field
        for number, (type_name, name) in enumerate(map(str.split, declarations.split(",")), 1):
            if type_name == "Posting":
                fields.add(name=name, number=number, type_name=".Posting", label="LABEL_REPEATED")
            else:
                fields.add(name=name, number=number, type=f"TYPE_{type_name.upper()}")
    classes = message_factory.GetMessages([schema])
    source, copy = io.BytesIO(path.read_bytes()), io.BytesIO()

    def read_message(name):
        message = proto.parse_length_prefixed(classes[name], source)
        proto.serialize_length_prefixed(message, copy)
        return message

    header = read_message("Header")
    posting_lists = [read_message("PostingsList") for _ in range(header.num_postings_lists)]
    documents = [read_message("DocRecord") for _ in range(header.num_docs)]
    assert copy.getvalue() == source.getvalue()
    return header, posting_lists, documents


def export_shard_map(collection, run, path):
    covey.export(collection, run, path, format="shard-map")
    return {
        docno: int(shard) for docno, shard in (line.split("\t") for line in path.read_text().splitlines())
    }


def test_shard_map_covers_every_document(collection, tmp_path):
    run = covey.load_run(collection, "b")
    shards = export_shard_map(collection, "b", tmp_path / "map.tsv")
    assert list(shards) == collection.docnos
    assert list(shards.values()) == [*run.labels[:-1], run.sizes.argmin()]


def test_uncovered_documents_form_one_more_shard(collection, tmp_path):
    run = covey.cluster(collection, k=2, within=range(50))
    assert list(export_shard_map(collection, run, tmp_path / "map").values())[50:] == [2] * 73


def test_shard_files_match_the_map(collection, tmp_path, monkeypatch):
    monkeypatch.setattr(shard_exports, "_BYTES_PER_FLUSH", 2000)
    extra_document = {"id": "é", "text": "one\u2028two\r\nthree\x85"}
    collection = covey.ingest([extra_document], collection.path, append=True)
    covey.export(collection, "b", tmp_path / "shards", format="shards")
    records = [
        (int(path.stem.removeprefix("shard-")), json.loads(line))
        for path in (tmp_path / "shards").glob("*.jsonl")
        for line in path.read_text().splitlines()
    ]
    assert len(records) == len(collection)
    assert {record["id"]: shard for shard, record in records} == export_shard_map(
        collection, "b", tmp_path / "map"
    )
    contents = {record["id"]: record["contents"] for _, record in records}
    assert contents["D3"] == f"Story 3\n{collection.text(3)}"
    assert contents["é"] == collection.text(len(collection) - 1)


@pytest.mark.skipif("ANSERINI_JAR" not in os.environ, reason="ANSERINI_JAR does not name Anserini's fat jar")
def test_anserini_indexes_the_shards(collection, tmp_path):
    covey.export(collection, "b", tmp_path / "shards", format="shards")
    command = ["java", "-cp", os.environ["ANSERINI_JAR"], "io.anserini.index.IndexCollection"]
    options = ["-collection", "JsonCollection", "-input", "shards", "-index", "index"]
    log = subprocess.check_output([*command, *options], cwd=tmp_path, stderr=subprocess.STDOUT, text=True)
    assert re.findall(r"Total (\d+) documents indexed", log) == [str(len(collection))]


def test_directory_export_replaces_only_its_own_files(collection, tmp_path):
    output = tmp_path / "shards"
    run_covey("export", collection.path, "b", "-o", output, "--format", "shards")
    covey.export(collection, "a", output, format="shards")
    assert sorted(path.name for path in output.glob("*.jsonl")) == [
        f"shard-{shard}.jsonl" for shard in range(4)
    ]
    (output / "notes.txt").write_text("user data")
    with pytest.raises(covey.InputError, match=r"notes\.txt: exists"):
        covey.export(collection, "b", output, format="shards")
    covey.export(collection, "b", output, format="shards", force=True)
    assert (output / "notes.txt").read_text() == "user data"
    assert len(list(output.glob("*.jsonl"))) == 12


@pytest.mark.parametrize("has_run", [True, False])
def test_ciff_holds_the_counts_in_cluster_order(tmp_path, monkeypatch, has_run):
    monkeypatch.setattr(ciff, "_POSTINGS_PER_CHUNK", 1000)
    extra_documents = [{"id": "é", "text": "common1 " * 70_000 + "éclair"}, {"id": "blank", "text": "the"}]
    collection = covey.ingest(make_topical_documents(400) + extra_documents, tmp_path / "collection")
    runs = [covey.cluster(collection, k=[4, 9])] if has_run else []
    index_path, ranges_path = covey.export(collection, runs, tmp_path / "index.ciff")
    header, posting_lists, documents = read_ciff(index_path)

    positions = [collection.position(document.collection_docid) for document in documents]
    expected_counts = collection.counts().toarray()[positions]
    counts = np.zeros_like(expected_counts)
    for posting_list in posting_lists:
        gaps, frequencies = np.array([(posting.docid, posting.tf) for posting in posting_list.postings]).T
        counts[gaps.cumsum(), collection.terms.index(posting_list.term)] = frequencies
        assert (posting_list.df, posting_list.cf) == (len(gaps), frequencies.sum())
    assert_array_equal(counts, expected_counts)
    assert [entry.term for entry in posting_lists] == sorted(collection.terms, key=str.encode)
    assert [(document.docid, document.doclength) for document in documents] == list(
        enumerate(counts.sum(axis=1))
    )
    assert (header.total_docs, header.total_terms_in_collection) == (402, counts.sum())
    assert header.average_doclength == counts.sum() / 402

    shards = (
        export_shard_map(collection, runs, tmp_path / "map")
        if has_run
        else dict.fromkeys(collection.docnos, 0)
    )
    ranges = np.loadtxt(ranges_path, int, skiprows=1, ndmin=2)
    assert shards == {
        document.collection_docid: shard
        for shard, start, stop in ranges
        for document in documents[start:stop]
    }


def test_ciff_keeps_an_unrelated_ranges_file(collection, tmp_path):
    (tmp_path / "index.ciff.ranges.tsv").write_text("user data")
    with pytest.raises(covey.InputError, match="exists already"):
        covey.export(collection, "a", tmp_path / "index.ciff")
    assert not (tmp_path / "index.ciff").exists()


@pytest.fixture
def adaptive(tmp_path, monkeypatch):
    """The package pyterrier_adaptive, which the extra of that name installs."""
    monkeypatch.setenv("PYTERRIER_HOME", str(tmp_path))
    monkeypatch.setenv("IR_DATASETS_HOME", str(tmp_path))
    return pytest.importorskip("pyterrier_adaptive")


def test_pyterrier_adaptive_loads_the_corpus_graph(collection, tmp_path, adaptive):
    covey.export(collection, [], tmp_path / "graph", format="corpus-graph")
    graph = adaptive.NpTopKCorpusGraph.load(str(tmp_path / "graph"))
    vectors = normalize_rows(collection.vectors("ltc").toarray())
    cosines = vectors @ vectors.T
    np.fill_diagonal(cosines, 0)
    for position, docno in enumerate(collection.docnos):
        docnos, weights = graph.neighbours(docno, weights=True)
        assert_allclose(weights, np.sort(cosines[position])[::-1][: len(weights)], atol=1e-3)
        assert_allclose(weights, cosines[position, [collection.position(name) for name in docnos]], atol=1e-3)
    assert set(graph.neighbours("blank")) == {"blank"}


def test_adaptive_reranking_finds_a_neighbour_without_the_query_term(tmp_path, adaptive):
    import pandas as pd
    import pyterrier as pt
    from ir_measures import R

    texts = {"hit": "vixen den cubs", "neighbour": "den cubs", "other": "owl nest", "last": "owl eggs"}
    collection = covey.ingest([{"id": docno, "text": text} for docno, text in texts.items()], tmp_path / "c")
    covey.export(collection, [], tmp_path / "graph", format="corpus-graph")
    graph = pt.Artifact.load(str(tmp_path / "graph")).to_limit_k(1)
    retriever = covey.Searcher(collection, "bm25").to_pyterrier()
    scorer = pt.apply.doc_score(lambda row: len(texts[row["docno"]]))
    table = pt.Experiment(
        [retriever, retriever >> adaptive.GAR(scorer, graph, num_results=2, batch_size=1)],
        pd.DataFrame({"qid": ["1"], "query": ["vixen"]}),
        pd.DataFrame({"qid": "1", "docno": ["hit", "neighbour"], "label": 1}),
        [R @ 10],
        validate="ignore",  # GAR does not declare its output columns.
    )
    assert table["R@10"].tolist() == [0.5, 1]


@pytest.mark.parametrize(("name", "options"), [("index.ciff", {}), ("map.tsv", {"format": "shard-map"})])
def test_only_an_earlier_export_is_replaced(collection, tmp_path, name, options):
    for run in ("a", "b"):
        covey.export(collection, run, tmp_path / name, **options)
    (tmp_path / name).write_text("D0\t7\n")
    with pytest.raises(covey.InputError, match="may hold your own data"):
        covey.export(collection, "a", tmp_path / name, **options)
