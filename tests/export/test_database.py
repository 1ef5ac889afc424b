import multiprocessing
import os
import re
import resource
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from helpers import make_topical_documents
from numpy.testing import assert_array_equal
from pytest import approx

import covey
from covey.export import bulk_insert, database, schema


def execute_sql(path, sql, *values):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(sql, values).fetchall()


def read_tables(path):
    assert execute_sql(path, "pragma integrity_check") == [("ok",)] and not execute_sql(
        path, "pragma foreign_key_check"
    )
    return {table: sorted(execute_sql(path, f"select * from {table}"), key=repr) for table in schema.TABLES}


def test_database_matches_stored_runs(collection, tmp_path):
    path = tmp_path / "c.db"
    evaluation = covey.evaluate(collection, "b")
    covey.export(collection, ["b", "tree", "above"], path)
    assert all(read_tables(path).values())
    run = covey.load_run(collection, "b")
    rows = execute_sql(path, "select docno, cluster from document_clusters where run = 'b'")
    assert dict(rows) == dict(zip(collection.docnos, run.labels.tolist(), strict=True))
    measures = dict(
        execute_sql(path, "select measure, value from evaluations where run = 'b' and baseline is null")
    )
    assert measures == approx({key: evaluation["runs"]["b"][key] for key in measures}) and "nmi" in measures
    assert execute_sql(path, "select t from comparisons where run = 'b'") == [
        (approx(evaluation["comparisons"][0]["t"], rel=1e-4),)
    ]
    count_sql = (
        "select run, cluster, label, count(*) from document_clusters where label is not null group by 1, 2, 3"
    )
    assert set(execute_sql(path, "select run, cluster, label, documents from cluster_labels")) == set(
        execute_sql(path, count_sql)
    )
    words = execute_sql(path, "select word from cluster_terms where cluster_id = 'b:3' order by rank")
    assert [word for (word,) in words] == covey.show(collection, "b", 3)["clusters"][0]["words"]
    for name in ("tree", "above"):
        merges = execute_sql(
            path,
            "select first_child, second_child, height, leaves from merges where run = ? order by node",
            name,
        )
        assert_array_equal(merges, covey.load_run(collection, name).linkage)


@pytest.mark.parametrize("text", [False, True])
def test_content_is_independent_of_chunks_and_threads(tmp_path, monkeypatch, text):
    documents = [
        document | {"desk": f"it's {index % 3}" if index > 20 else None, "label": "x" if index % 5 else ""}
        for index, document in enumerate(make_topical_documents(45))
    ]
    collection = covey.ingest([*documents, {"id": "é", "text": "the"}], tmp_path / "c")
    run = covey.cluster(collection, "hac", k=3, within=range(2, 46), save=False)
    run.name = "o'k?"
    covey.export(collection, run, tmp_path / "whole.db", text=text, threads=1)
    monkeypatch.setattr(bulk_insert, "_CHUNK_ROW_COUNT", 7)
    monkeypatch.setattr(bulk_insert, "_MAX_PARAMETER_COUNT", 16)
    (path,) = covey.export(collection, run, tmp_path / "chunked.db", text=text, threads=2)
    assert read_tables(path) == read_tables(tmp_path / "whole.db")
    desks, labels = collection.read_metadata()["desk"], [label or None for label in collection.labels]
    expected = zip(collection.docnos, collection.titles, labels, desks, run.labels.tolist(), strict=True)
    sql = "select docno, title, label, desk, cluster from document_clusters where run = ?"
    assert set(execute_sql(path, sql, run.name)) == set(list(expected)[2:])


def test_exporting_again_replaces_only_that_run(collection, tmp_path):
    path = tmp_path / "c.db"
    execute_sql(path, "create table notes as select 'mine' as note")
    covey.export(collection, ["a", "tree"], path)
    execute_sql(path, "update documents set title = 'edited' where id = 0")
    covey.cluster(collection, "buckshot", k=2, preset="fast", name="tree", force=True)
    covey.export(collection, "tree", path)
    covey.export(collection, ["a", "tree"], tmp_path / "fresh.db")
    execute_sql(tmp_path / "fresh.db", "update documents set title = 'edited' where id = 0")
    assert read_tables(path) == read_tables(tmp_path / "fresh.db")
    assert execute_sql(path, "select * from notes") == [("mine",)]


@pytest.mark.parametrize("text", [(True, False), (False, True), (True, True)])
def test_text_is_searchable_whenever_it_was_added(collection, tmp_path, text):
    path = tmp_path / "c.db"
    covey.export(collection, "a", path, text=text[0])
    appended_collection = covey.ingest([{"id": "late", "text": "a zebra ran"}], collection.path, append=True)
    covey.export(appended_collection, "a", path, text=text[1])
    assert execute_sql(path, "select rowid from documents_fts where documents_fts match 'zebra'") == [
        (121,),
        (123,),
    ]
    assert [text for (text,) in execute_sql(path, "select text from documents")] == list(
        appended_collection.texts(range(124))
    )
    execute_sql(path, "insert into documents_fts (documents_fts, rank) values ('integrity-check', 1)")


def ingest_and_cluster(documents, path):
    collection = covey.ingest(documents, path, force=True)
    for name, k in (("a", 2), ("b", 3)):
        covey.cluster(collection, "buckshot", k=k, preset="fast", name=name)
    return collection


@pytest.mark.parametrize(("old_label", "new_label"), [("x{}", "y{}"), ("", "y{}"), ("x{}", "")])
def test_new_labels_reach_every_run_and_keep_edits(tmp_path, old_label, new_label):
    for label, class_count, runs in ((old_label, 2, ["a", "b"]), (new_label, 3, ["a"])):
        documents = [
            document | {"label": label.format(index % class_count)}
            for index, document in enumerate(make_topical_documents(30))
        ]
        collection = ingest_and_cluster(documents, tmp_path / "c")
        covey.export(collection, runs, tmp_path / "c.db")
        if class_count == 2:
            execute_sql(tmp_path / "c.db", "update documents set title = 'edited' where id = 0")
    covey.export(collection, ["a", "b"], tmp_path / "fresh.db")
    execute_sql(tmp_path / "fresh.db", "update documents set title = 'edited' where id = 0")
    actual, expected = read_tables(tmp_path / "c.db"), read_tables(tmp_path / "fresh.db")
    for table in ("documents", "cluster_labels", "evaluations"):
        assert actual[table] == expected[table]


def test_new_text_of_equal_length_is_indexed_or_refused(tmp_path):
    documents = make_topical_documents(30)
    path = tmp_path / "c.db"
    collection = ingest_and_cluster(
        [{"id": "x", "title": "pier", "text": "zebra"}, *documents], tmp_path / "c"
    )
    covey.export(collection, ["a", "b"], path, text=True)
    collection = ingest_and_cluster(
        [{"id": "x", "title": "dock", "text": "okapi"}, *documents], tmp_path / "c"
    )
    with pytest.raises(covey.InputError, match="run b clustered text"):
        covey.export(collection, "a", path)
    covey.export(collection, ["a", "b"], path)
    search = "select title, text from documents_fts where documents_fts match ?"
    assert (execute_sql(path, search, "zebra"), execute_sql(path, search, "okapi")) == (
        [],
        [("dock", "okapi")],
    )


def test_database_without_checksums_needs_force_only_if_it_differs(collection, tmp_path):
    path = tmp_path / "c.db"
    for _ in range(2):
        covey.export(collection, "a", path, text=True)
        execute_sql(path, "drop table _covey_checksums")
    expected = read_tables(path)
    execute_sql(path, "update documents set label = 'edited' where id = 0")
    with pytest.raises(covey.InputError, match="documents.label differs"):
        covey.export(collection, "a", path)
    covey.export(collection, "a", path, force=True)
    assert read_tables(path) == expected


def test_concurrent_first_exports_keep_both_runs(collection, tmp_path, monkeypatch):
    def export_other_run(connection):
        monkeypatch.undo()
        schema.create_indexes(connection)
        covey.export(collection, "b", tmp_path / "c.db")

    monkeypatch.setattr(schema, "create_indexes", export_other_run)
    covey.export(collection, "a", tmp_path / "c.db")
    assert execute_sql(tmp_path / "c.db", "select name from runs order by name") == [("a",), ("b",)]


def test_unrelated_database_is_not_modified(collection, tmp_path):
    other = covey.ingest(make_topical_documents(123, seed=9), tmp_path / "other")
    covey.export(other, covey.cluster(other, "buckshot", k=2, preset="fast"), tmp_path / "other.db")
    execute_sql(tmp_path / "clash.db", "create table Runs (miles)")
    (tmp_path / "text.db").write_text("not a database, and precious " * 10)
    for name, message in (
        ("other", "not those of"),
        ("clash", "not one of covey's"),
        ("text", "not a database"),
    ):
        previous_content = (tmp_path / f"{name}.db").read_bytes()
        with pytest.raises(covey.CoveyError, match=message):
            covey.export(collection, "a", tmp_path / f"{name}.db")
        assert (tmp_path / f"{name}.db").read_bytes() == previous_content


def run_in_subprocess(target):
    child = multiprocessing.get_context("fork").Process(target=target)
    child.start()
    child.join()
    return child.exitcode


@pytest.mark.parametrize("is_new_file", [True, False])
@pytest.mark.parametrize("step", [1, 3, 6, 9])
def test_sigkill_leaves_database_unchanged(collection, tmp_path, is_new_file, step):
    path = tmp_path / "c.db"
    covey.export(collection, "a", tmp_path / "warm.db" if is_new_file else path)
    previous_content = None if is_new_file else read_tables(path)

    def export_until_killed():
        insert = database._insert_rows
        steps = iter(range(step))

        def insert_rows_then_kill(connection, *arguments):
            connection.execute("pragma cache_size = 1")  # So that changed pages reach the file.
            insert(connection, *arguments)
            if next(steps, None) is None:
                os.kill(os.getpid(), signal.SIGKILL)

        database._insert_rows = insert_rows_then_kill
        covey.export(collection, ["a", "tree"], path, text=True)

    assert run_in_subprocess(export_until_killed) == -signal.SIGKILL
    assert not path.exists() if is_new_file else read_tables(path) == previous_content
    covey.export(collection, ["a", "tree"], path, text=True)
    assert len(read_tables(path)["runs"]) == 2
    assert {item.name for item in tmp_path.iterdir()} <= {"collection", "c.db", "warm.db"}


@pytest.mark.parametrize(
    "suffix", [".db", ".csv", ".jsonl", ".xlsx", ".parquet", ".npy", ".nwk", ".svg", ".png", ".npz", ".mat"]
)
def test_full_disk_leaves_output_unchanged(collection, tmp_path, suffix):
    output_directory = tmp_path / "out"
    output_directory.mkdir()
    covey.export(collection, "above", output_directory / f"c{suffix}")
    previous_content = {path: path.read_bytes() for path in output_directory.iterdir()}

    def export_with_size_limit():
        limit = len(previous_content[output_directory / "c.db"]) + 4096 if suffix == ".db" else 1000
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
        try:
            output = output_directory / f"c{suffix}"
            covey.export(collection, "tree", output, text=suffix == ".db", force=suffix in (".npz", ".mat"))
        except covey.InputError:
            raise  # The export was refused before it wrote anything.
        except OSError, covey.CoveyError:
            os._exit(7)

    assert run_in_subprocess(export_with_size_limit) == 7
    assert {path: path.read_bytes() for path in output_directory.iterdir()} == previous_content


def test_documented_queries_return_rows(collection, tmp_path):
    for name in ("a", "b"):
        covey.evaluate(collection, name)
    covey.export(collection, ["a", "b", "tree"], tmp_path / "c.db", text=True)
    manual = (Path(__file__).parents[2] / "docs/exports.md").read_text()
    queries = re.findall(r"```sql\n(.*?)```", manual, re.DOTALL)
    assert len(queries) >= 5
    with closing(sqlite3.connect(tmp_path / "c.db")) as connection:
        values = {"run": "a", "other": "b", "tree": "tree", "cluster": 1, "words": "zebra", "node": 130}
        results = [connection.execute(sql, values).fetchall() for sql in queries]
    assert all(results)
    linkage = covey.load_run(collection, "tree").linkage
    assert len(results[-1]) == np.asarray(linkage)[130 - len(linkage) - 1, 3]
    for table, table_schema in schema.TABLES.items():
        (row,) = re.findall(rf"^\| `{table}` .*", manual, re.MULTILINE)
        assert all(f"`{column}`" in row for column in table_schema.columns), table
