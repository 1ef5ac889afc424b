"""The options of every method that select documents and terms: where, deduplicate and ignore_terms."""

import numpy as np
import pytest
from helpers import make_topical_documents
from numpy.testing import assert_allclose, assert_array_equal

import covey

METHOD_OPTIONS = [
    {"method": "buckshot", "k": 5},
    {"method": "buckshot", "k": [2, 5, 9]},
    {"method": "bisecting", "k": 5},
    {"method": "hac", "k": 5},
    {"method": "hac", "k": 5, "refine": True},
    {"method": "single-pass", "threshold": 0.3},
]


def make_documents(count, seed=0):
    return [
        {"id": f"{seed}-{index}", "text": document["text"], "country": ["Japan", "Peru", "Chad"][index % 3]}
        for index, document in enumerate(make_topical_documents(count, seed=seed))
    ]


@pytest.mark.parametrize("weighting", ["tfidf", "tf"])
@pytest.mark.parametrize("options", METHOD_OPTIONS)
def test_ignored_terms_act_as_if_absent(tmp_path, options, weighting):
    def add_boilerplate(documents):
        return [
            item | {"text": item["text"] + " Reports blah" * (index % 3 * 9)}
            for index, item in enumerate(documents)
        ]

    documents, new_documents = make_documents(90), make_documents(12, seed=1)
    documents[4]["text"] = ""
    results = []
    for name, transform, ignore_terms in (
        ("clean", list, None),
        ("noisy", add_boilerplate, "reporting, BLAH"),
    ):
        collection = covey.ingest(transform(documents), tmp_path / name)
        run = covey.cluster(collection, **options, weighting=weighting, ignore_terms=ignore_terms, name="run")
        subset_run = covey.cluster(collection, k=1, within="run:0", weighting=weighting)
        scores = covey.evaluate(collection, "run", seeds=2)["runs"]
        assignments = covey.assign(collection, "run", transform(new_documents))
        appended = covey.ingest(transform(new_documents), collection.path, append=True)
        results.append(
            [
                run.level_labels,
                run.cosines,
                subset_run.cosines,
                [metrics["seeds"]["internal_cosine"][-1] for metrics in scores.values()],
                [item[1:] for item in assignments],
                covey.update(appended, "run").cosines,
                covey.hierarchy(appended, "run").merge_values,
            ]
        )
    for expected, actual in zip(*results, strict=True):
        assert_allclose(actual, expected, atol=1e-5)


def test_baseline_with_other_terms_is_not_reused(tmp_path):
    collection = covey.ingest(make_documents(60), tmp_path / "collection")
    for ignore_terms in (None, ["topic0word1"]):
        run = covey.cluster(collection, k=3, ignore_terms=ignore_terms)
        _, baseline_name = covey.evaluate(collection, run, baseline="sklearn")["runs"]
        assert covey.load_run(collection, baseline_name).ignored_terms == run.ignored_terms
    assert [collection.words[term] for term in run.ignored_terms] == ["topic0word1"]


@pytest.mark.parametrize("options", METHOD_OPTIONS)
def test_copies_follow_their_representatives(tmp_path, options):
    documents = make_documents(60)
    documents[9]["text"] = ""
    sources = np.append(np.arange(60), np.arange(40) % 3)
    collection = covey.ingest(
        [documents[source] | {"id": index} for index, source in enumerate(sources)], tmp_path / "collection"
    )
    X = collection.vectors().toarray()
    assert np.triu(X[:60] @ X[:60].T, 1).max() < 0.9
    run = covey.cluster(collection, **options, deduplicate=True)
    expected = covey.cluster(collection, **options, within=np.delete(np.arange(60), 9))
    assert_array_equal(run.level_labels, np.where(sources == 9, -1, expected.level_labels[:, sources]))
    assert run.statistics["duplicates"] == 40
    if run.leaves is not None:
        labels = covey.cut(collection, run, 7).labels
        assert_array_equal(labels, labels[sources])


@pytest.mark.parametrize("options", METHOD_OPTIONS)
def test_where_selects_documents_for_the_run_and_its_update(tmp_path, options):
    collection = covey.ingest(make_documents(90), tmp_path / "collection")
    run = covey.cluster(collection, **options, where="country=Japan", name="run")
    assert_array_equal(
        run.level_labels, covey.cluster(collection, **options, within=range(0, 90, 3)).level_labels
    )
    appended = covey.ingest(make_documents(9, seed=1), collection.path, append=True)
    updated = covey.update(appended, "run")
    assert_array_equal(updated.labels >= 0, np.arange(99) % 3 == 0)
    appended = covey.ingest(make_documents(3, seed=2)[1:], collection.path, append=True)
    assert covey.update(appended, updated).labels[99:].tolist() == [-2, -2]
    with pytest.raises(covey.InputError, match="document"):
        covey.cluster(collection, **options, where=["country=Japan", "country!=Japan"])
