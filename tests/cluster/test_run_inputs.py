"""A run depends on exactly its inputs: its collection, its weights, its leaves and its random state."""

import pickle
import shutil
from contextlib import nullcontext

import numpy as np
import pytest
from helpers import is_same_partition, make_topical_documents, normalize_rows, sum_by_label
from numpy.testing import assert_array_equal
from sklearn.base import clone

import covey
from covey.cluster.hac import checkpoints
from covey.cluster.hac.matrix_free import average_linkage
from covey.cluster.pipeline import create_run_from_labels
from covey.index import runs
from covey.index.runs import resolve_run, save_run

DOCUMENTS = make_topical_documents(120)
RUN_CONSUMERS = {
    "cut": lambda collection, run: covey.cut(collection, run, 2),
    "hierarchy": covey.hierarchy,
    "update": covey.update,
    "assign": lambda collection, run: covey.assign(collection, run, ["common1"]),
    "save": lambda collection, run: save_run(collection, run, "copy"),
    "summary": lambda collection, run: run.summary(collection),
    "show": covey.show,
    "evaluate": covey.evaluate,
    "export": lambda collection, run: covey.export(collection, run, collection.path.with_suffix(".csv")),
    "search": lambda collection, run: covey.search(collection, "common1", run=run, top_clusters=1),
}


@pytest.mark.parametrize("consumer", RUN_CONSUMERS)
def test_run_of_another_collection_is_refused(tmp_path, consumer):
    collection = covey.ingest(DOCUMENTS, tmp_path / "a")
    run = covey.cluster(collection, "hac", k=3, name="tree")
    other_collection = covey.ingest(DOCUMENTS[::-1], tmp_path / "b")
    for candidate in (run, covey.load_run(collection, "tree"), pickle.loads(pickle.dumps(run))):
        with pytest.raises(covey.InputError, match="different collection"):
            RUN_CONSUMERS[consumer](other_collection, candidate)


def test_run_is_valid_for_copies_and_appends_but_not_for_forks(tmp_path):
    original = covey.ingest(DOCUMENTS[:80], tmp_path / "a")
    run = pickle.loads(pickle.dumps(covey.cluster(original, k=3)))
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    appended = covey.ingest(DOCUMENTS[80:100], tmp_path / "a", append=True)
    fork = covey.ingest(DOCUMENTS[100:], tmp_path / "b", append=True)
    updated = covey.update(appended, run)
    assert len(updated.labels) == len(covey.update(fork, run).labels) == 100
    for collection, candidate in ((fork, updated), (original, updated), (original, updated.name)):
        with pytest.raises(covey.InputError, match=updated.name):
            resolve_run(collection, candidate)


@pytest.mark.parametrize("name", [None, "buckshot-3"])
def test_writer_that_loses_a_race_keeps_the_other_run(tmp_path, monkeypatch, name):
    collection, append_checksum = covey.ingest(DOCUMENTS, tmp_path / "c"), runs.append_checksum

    def append_checksum_after_competing_save(path):
        monkeypatch.setattr(runs, "append_checksum", append_checksum)
        covey.cluster(collection, k=2, name="buckshot-3")
        append_checksum(path)

    monkeypatch.setattr(runs, "lock_directory", nullcontext)
    monkeypatch.setattr(runs, "append_checksum", append_checksum_after_competing_save)
    with pytest.raises(covey.InputError, match="already named") if name else nullcontext():
        assert covey.cluster(collection, k=3, name=name).name == "buckshot-3-2"
    assert covey.load_run(collection, "buckshot-3").k == 2


@pytest.mark.parametrize("linkage", ["single", "average"])
@pytest.mark.parametrize("seed", range(3))
def test_cut_moves_each_small_leaf_whole_to_nearest_centroid(tmp_path, linkage, seed):
    rng = np.random.default_rng(seed)
    leaves = np.repeat(np.arange(5), [100, 100, 6, 6, 6])
    texts = [
        " ".join([*(f"t{leaf}w{word}" for word in rng.integers(8, size=12)), f"t{index % 2}w0"])
        + (" bridge bridge" if leaf < 2 else "")
        for index, leaf in enumerate(leaves)
    ]
    collection = covey.ingest(texts, tmp_path / "c")
    tree = covey.hierarchy(
        collection,
        create_run_from_labels(collection, leaves, method="imported", settings={}),
        linkage=linkage,
    )
    centroids = normalize_rows(sum_by_label(collection.vectors().toarray(), leaves))
    expected = (centroids @ centroids[:2].T).argmax(axis=1)[leaves]
    assert is_same_partition(covey.cut(collection, tree, 2, min_size=50).labels, expected)


@pytest.mark.parametrize("changed", [{"weighted_over": 500}, {"weighting": "ltc"}, {"within": range(3900)}])
def test_checkpoint_of_other_inputs_is_not_resumed(tmp_path, monkeypatch, capsys, changed):
    collection = covey.ingest(make_topical_documents(4000), tmp_path / "c")
    options, run_epoch = {"k": 4, "engine": "matrix-free"}, average_linkage._run_epoch

    def interrupt_after_checkpoint(*arguments):
        if any(collection.runs_directory.glob("*.checkpoint")):
            raise KeyboardInterrupt
        return run_epoch(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(checkpoints, "_SAVE_INTERVAL_SECONDS", 0)
        patch.setattr(average_linkage, "_run_epoch", interrupt_after_checkpoint)
        covey.cluster(collection, "hac", **options)
    expected = covey.cluster(collection, "hac", save=False, **options, **changed)
    assert_array_equal(covey.cluster(collection, "hac", **options, **changed).linkage, expected.linkage)
    assert "Resuming" not in capsys.readouterr().err


@pytest.mark.parametrize("estimator_type", [covey.Buckshot, covey.BisectingSphericalKMeans, covey.SinglePass])
def test_clone_copies_random_state_and_shares_communicator(estimator_type):
    estimator = estimator_type(random_state=np.random.RandomState(5), comm=object())
    cloned = clone(estimator)
    assert cloned.comm is estimator.comm
    expected = np.random.RandomState(5).rand()
    assert cloned.random_state.rand() == estimator.random_state.rand() == expected
