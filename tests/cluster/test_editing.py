"""Renaming, merging and deleting, and the names that `import_run` and `assign` carry."""

import csv
import json
import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import is_same_partition, make_topical_documents, run_covey
from numpy.testing import assert_array_equal

import covey
from covey.index.verification import append_checksum

DOCUMENTS = make_topical_documents(80)
TOPICS = np.arange(80) % 4
DOCNOS = [document["id"] for document in DOCUMENTS]
NAMES = np.array(["Oil", "=Gas", "Hong Kong", "香港"])


@pytest.fixture
def collection(tmp_path):
    return covey.ingest(DOCUMENTS, tmp_path / "collection")


def test_name_is_stored_and_survives_derived_runs(collection):
    run = covey.cluster(collection, k=[2, 4, 8], name="run")
    covey.rename_cluster(collection, run, 3, " Crude\n oil ")
    covey.rename_cluster(collection, "run", 5, "Gas", level=2)
    assert run.cluster_names[3] == "Crude oil"
    stored = covey.load_run(collection, "run")
    assert (stored.level, stored.custom_names) == (1, {1: {3: "Crude oil"}, 2: {5: "Gas"}})
    assert covey.hierarchy(collection, "run", level=2).custom_names == {0: {5: "Gas"}}
    appended = covey.ingest([{"id": "new", "text": "topic1word1"}], collection.path, append=True)
    assert covey.update(appended, "run").custom_names == stored.custom_names
    assert covey.rename_cluster(appended, "run", 3, "").custom_names == {2: {5: "Gas"}}


@pytest.mark.parametrize("seed", range(6))
def test_merge_keeps_nesting_and_names(collection, seed):
    rng = np.random.default_rng(seed)
    level = seed % 3
    run = covey.cluster(collection, k=[3, 4, 9], seed=seed).at_level(level)
    for cluster in range(run.k):
        covey.rename_cluster(collection, run, cluster, f"name {cluster}")
    clusters = rng.choice(run.k, 2, replace=False)
    merged = covey.merge_clusters(collection, run.name, clusters, level=level)
    largest = max(sorted(clusters), key=lambda cluster: run.sizes[cluster])
    expected = np.where(np.isin(run.labels, clusters), largest, run.labels)
    assert is_same_partition(merged.labels, expected) and merged.k == run.k - 1
    assert [merged.custom_names[level][label] for label in merged.labels] == [
        f"name {old}" for old in expected
    ]
    assert_array_equal(merged.level_labels[level + 1 :], run.level_labels[level + 1 :])
    for index, labels in enumerate(merged.level_labels):
        assert np.unique(merged.level_labels[: index + 1], axis=1).shape[1] == labels.max() + 1


def test_invalid_edits_change_nothing(collection):
    covey.cluster(collection, k=4, name="run")
    other_run = covey.cluster(collection, k=3, name="run", save=False)
    for call, message in (
        (lambda: covey.rename_cluster(collection, "run", -1, "x"), "no cluster -1"),
        (lambda: covey.rename_cluster(collection, "run", 0, "x", level=1), "only level 0"),
        (lambda: covey.rename_cluster(collection, other_run, 0, "x"), "has other clusters"),
        (lambda: covey.merge_clusters(collection, "run", [1, 1]), "two or more"),
        (lambda: covey.merge_clusters(collection, "run", [1, 4]), "no cluster 4"),
        (lambda: covey.delete_run(collection, other_run), "has other clusters"),
        (lambda: covey.delete_run(collection, "missing"), "no run is named missing"),
    ):
        with pytest.raises(covey.InputError, match=message):
            call()
    assert collection.runs == ["run"] and covey.load_run(collection, "run").custom_names == {}


def test_commands(collection, tmp_path):
    covey.import_run(collection, TOPICS, name="run")
    source = tmp_path / "new.jsonl"
    source.write_text('{"id": "a", "text": "topic1word1 topic1word2"}\n{"id": "b", "text": "common1"}\n')

    def assign(*flags):
        return list(
            csv.reader(run_covey("assign", collection.path, "run", source, *flags).stdout.splitlines())
        )

    assert assign()[0] == ["docno", "cluster", "cosine"]
    run_covey("rename", collection.path, "run", 1, "=Gas")
    rows = assign("--min-cosine", 0.2)
    assert [[row[1], row[3]] for row in rows] == [["cluster", "name"], ["1", "'=Gas"], ["-1", ""]]
    assert 0 < float(rows[2][2]) < 0.2
    run_covey("merge", collection.path, "run", "0,2", "--name", "merged")
    (collection.runs_directory / "run.npz").write_bytes(b"damaged")
    run_covey("delete", collection.path, "run")
    assert collection.runs == ["merged"]
    assert_array_equal(covey.load_run(collection, "merged").labels, np.array([0, 1, 0, 2])[TOPICS])


def test_assignment_is_a_triple_with_a_name(collection):
    run = covey.import_run(collection, NAMES[TOPICS])
    assignments = pickle.loads(pickle.dumps(covey.assign(collection, run, DOCUMENTS[:4])))
    assert [item.name for item in assignments] == NAMES.tolist()
    assert assignments[0] == ("D0", run.labels[0], pytest.approx(run.cosines[0], abs=1e-5))


@pytest.mark.parametrize(
    ("data", "has_names"),
    [
        (TOPICS, False),
        (TOPICS.astype(float).tolist(), False),
        (pd.Series(TOPICS, DOCNOS)[::-1], False),
        (dict(zip(DOCNOS, NAMES[TOPICS], strict=True)), True),
        (pd.DataFrame({"ID": DOCNOS, "Cluster": TOPICS, "Cluster name": NAMES[TOPICS]})[::-1], True),
        (pd.DataFrame({"Document": "some text", "Topic": TOPICS, "Name": NAMES[TOPICS]}), True),
        (pd.DataFrame({"docno": DOCNOS, "cluster": TOPICS, "name": DOCNOS}), False),
    ],
)
def test_import_of_objects_and_their_files(collection, tmp_path, data, has_names):
    runs = [covey.import_run(collection, data)]
    if isinstance(data, pd.DataFrame) and "Document" not in data:
        data.replace("=Gas", "'=Gas").to_csv(tmp_path / "clusters.csv", index=False)
        runs.append(covey.import_run(collection, tmp_path / "clusters.csv"))
    for run in runs:
        assert is_same_partition(run.labels, TOPICS)
        expected = {0: dict(zip(run.labels[:4].tolist(), NAMES, strict=True))} if has_names else {}
        assert covey.load_run(collection, run.name).custom_names == expected


def test_import_of_missing_and_invalid_values(collection):
    values = [None, np.nan, -1, *TOPICS[3:]]
    for data in (values, pd.Series(values, dtype="Int64"), [pd.NA, *values[1:]]):
        assert covey.import_run(collection, data).labels[:5].tolist() == [-2, -2, -2, 3, 0]
    for data, message in (
        (TOPICS[1:], "79 clusters for 80 documents"),
        (np.zeros((80, 2)), "shape"),
        ({"D0": 1, "unknown": 2}, "no document is named 'unknown'"),
        (pd.DataFrame({"a": TOPICS, "b": TOPICS}), "no column 'cluster'"),
    ):
        with pytest.raises(covey.InputError, match=message):
            covey.import_run(collection, data)


def test_run_without_levels_or_names_in_its_file_loads(collection):
    record = {"name": "old", "method": "import", "settings": {}, "seed": None, "weighting": "tfidf"}
    record |= {"weighted_over": 80, "statistics": {}, "seconds": {}, "ranks": [], "version": "0.1.0"}
    path = collection.runs_directory / "old.npz"
    encoded_record = np.frombuffer(json.dumps(record).encode(), np.uint8)
    np.savez(path, record=encoded_record, labels=TOPICS.astype(np.int32), cosines=np.ones(80, np.float32))
    append_checksum(path)
    run = covey.rename_cluster(collection, "old", 0, "Oil")
    assert (run.level_labels.tolist(), run.ignored_terms, run.cluster_names[0]) == (
        [TOPICS.tolist()],
        (),
        "Oil",
    )
