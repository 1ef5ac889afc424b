import json
from typing import NamedTuple

import ir_measures
import numpy as np
import pytest
from click.testing import CliRunner

import covey
from covey.cli import covey as command_line
from covey.errors import InputError

TOPICS = {str(topic): f"topic{topic % 4}word{topic + 3} common2" for topic in (1, 2, 3, 4)}
QRELS = {
    topic: {f"D{index}": index % 3 - 1 + index % 2 for index in range(int(topic), 300, 3)} for topic in TOPICS
}
MEASURES = {
    "MAP": ir_measures.AP,
    "nDCG": ir_measures.nDCG,
    "P@10": ir_measures.P @ 10,
    "nDCG@10": ir_measures.nDCG @ 10,
    "R@100": ir_measures.R @ 100,
    "R@1000": ir_measures.R @ 1000,
    "RR@10": ir_measures.RR @ 10,
    "P(rel=1,judged_only=True)@5": ir_measures.P(judged_only=True) @ 5,
    "Bpref": ir_measures.Bpref,
    "NumRet": ir_measures.NumRet,
    "Judged@10": ir_measures.Judged @ 10,
}


@pytest.fixture(scope="module")
def run(collection):
    return covey.cluster(collection, "buckshot", k=8, preset="fast", name="eight")


def get_hits(results, topic):
    return [(hit["docno"], hit["score"]) for hit in results.hits(topic)]


def test_hits_are_those_of_the_reported_shards(collection, run):
    results = covey.search(collection, topics=TOPICS, run=run, top_clusters=2)
    exhaustive = covey.search(collection, topics=TOPICS)
    assert results.summary()["shards"] == results.shards and not exhaustive.shards
    for topic, shards in results.shards.items():
        expected = [
            hit for hit in get_hits(exhaustive, topic) if run.labels[collection.position(hit[0])] in shards
        ]
        assert len(shards) == 2 and get_hits(results, topic) == expected


def test_curve_matches_separate_searches(collection, run, tmp_path):
    settings = {"topics": TOPICS, "qrels": QRELS, "run": run}
    curve = covey.search(collection, top_clusters=[8, 1, 2], plot=tmp_path / "curve.pdf", **settings).curve
    assert [point["top_clusters"] for point in curve] == [1, 2, 8]
    for point in curve:
        expected = covey.search(collection, top_clusters=point["top_clusters"], **settings).summary()
        assert (point["measures"], point["postings_share"]) == (
            expected["measures"],
            expected["postings_share"],
        )
    assert (tmp_path / "curve.pdf").read_bytes().startswith(b"%PDF")


def test_curve_without_judgments_reports_overlap(collection, run):
    arguments = ["search", str(collection.path), "common2", "--run", run.name, "--top-clusters", "1,8"]
    curve = json.loads(CliRunner().invoke(command_line, [*arguments, "--json"]).stdout)["curve"]
    selective, exhaustive = (
        {hit["docno"] for hit in covey.search(collection, "common2", **settings).hits()}
        for settings in ({"run": run, "top_clusters": 1}, {})
    )
    assert [point["measures"]["Overlap@10"] for point in curve] == [len(selective & exhaustive) / 10, 1]
    assert "100.0%" in CliRunner().invoke(command_line, arguments).stdout


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"top_clusters": "1,x"}, "cannot be '1,x'"),
        ({"top_clusters": []}, "cannot be ''"),
        ({"top_clusters": [0, 1]}, "cannot be 0"),
        ({"top_clusters": [1, 2], "output": "run.txt"}, "holds one run"),
        ({"plot": "curve.pdf"}, "several values"),
        ({"top_clusters": [1, 2], "plot": "curve.txt"}, "not a plot format"),
        ({"measures": "AP"}, "require judgments"),
        *(
            ({"qrels": QRELS, "measures": name}, "Cannot compute")
            for name in ("Nope", "P@0", "P", "P@", "AP(x=1)")
        ),
        ({"qrels": [{"qid": 1, "docno": "D1", "label": "high"}]}, "qrels:1"),
        ({"qrels": {"1": ["D1"]}}, "must have the form"),
        ({"topics": ["oil"]}, "topics:1"),
        ({"topics": 7}, "cannot read"),
    ],
)
def test_bad_settings_are_refused(collection, run, tmp_path, monkeypatch, settings, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        covey.search(collection, **{"topics": TOPICS, "run": run, "top_clusters": 1} | settings)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("parameters", ["judged_only=True", "rel=2,judged_only=True", "gains={0:0,1:1,2:9}"])
def test_a_measure_is_independent_of_the_others(collection, parameters):
    def evaluate_measures(measures):
        return covey.search(collection, topics=TOPICS, qrels=QRELS, measures=measures).evaluation["measures"]

    # ir-measures orders measures by hash, so with many others, one of those nearly always comes first.
    others = [f"{'nDCG' if 'gains' in parameters else 'P'}({parameters})@{cutoff}" for cutoff in range(1, 40)]
    for name in ("NumRet", "nDCG@50"):
        assert evaluate_measures([name, *others])[name] == evaluate_measures(name)[name]


@pytest.mark.parametrize(
    "measures", [None, ["RR@10,P(rel=1,judged_only=True)@5 Bpref", ir_measures.NumRet, "Judged@10"]]
)
def test_measures_match_the_run_file(collection, tmp_path, measures):
    results = covey.search(collection, topics=TOPICS, qrels=QRELS, measures=measures, output=tmp_path / "run")
    values = results.evaluation["measures"]
    assert len(values) == 5 if measures else {"nDCG@10", "R@100", "R@1000"} < set(values)
    for name, value in values.items():
        measure = MEASURES[name]
        assert value == pytest.approx(
            measure.calc_aggregate(QRELS, ir_measures.read_trec_run(str(tmp_path / "run")))
        )


@pytest.mark.parametrize("top", [3, 1000])
def test_identical_ids_are_dropped(collection, top):
    topics = {"D5": collection.text(5), "absent": collection.text(5)}
    all_hits = get_hits(covey.search(collection, topics=topics), "D5")
    results = covey.search(collection, topics=topics, top=top, ignore_identical_ids=True)
    assert all_hits[0][0] == "D5"
    assert get_hits(results, "D5") == all_hits[1 : top + 1]
    assert get_hits(results, "absent") == all_hits[:top]


def test_fields_of_named_tuples_form_the_query(collection):
    class Topic(NamedTuple):
        query_id: str
        title: str
        description: str

    results = covey.search(collection, topics=iter([Topic("7", "common1", "common2")]), fields="title,desc")
    assert results.queries == {"7": "common1 common2"}


def test_ir_datasets_objects_match_files(collection, tmp_path, monkeypatch):
    monkeypatch.setenv("IR_DATASETS_HOME", str(tmp_path))
    ir_datasets = pytest.importorskip("ir_datasets")
    topics, qrels = tmp_path / "topics.tsv", tmp_path / "qrels"
    topics.write_text("".join(f"{topic}\t{text}\n" for topic, text in TOPICS.items()))
    qrels.write_text(
        "".join(f"{topic} 0 {docno} {grade}\n" for topic in QRELS for docno, grade in QRELS[topic].items())
    )
    dataset = ir_datasets.create_dataset(queries_tsv=str(topics), qrels_trec=str(qrels))
    expected = covey.search(collection, topics=topics, qrels=qrels).summary()
    assert covey.search(collection, topics=dataset, qrels=dataset).summary() == expected
    assert (
        covey.search(collection, topics=dataset.queries_iter(), qrels=dataset.qrels_iter()).summary()
        == expected
    )


def test_pyterrier_experiment_matches_search(collection, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTERRIER_HOME", str(tmp_path))
    pt, pd = pytest.importorskip("pyterrier"), pytest.importorskip("pandas")
    topics = pd.DataFrame([*TOPICS.items(), ("9", "unheard")], columns=["qid", "query"])
    qrels = pd.DataFrame(
        [(topic, *judgment) for topic in QRELS for judgment in QRELS[topic].items()],
        columns=["qid", "docno", "label"],
    )
    models = ["bm25", "clusters"]
    retrievers = [covey.Searcher(collection, model).to_pyterrier() for model in models]
    table = pt.Experiment(retrievers, topics, qrels, [ir_measures.AP], names=models, validate="error")
    expected = [covey.search(collection, topics=topics, qrels=qrels, model=model) for model in models]
    assert table["AP"].tolist() == pytest.approx(
        [results.evaluation["measures"]["MAP"] for results in expected], abs=1e-4
    )
    frame = (retrievers[0] % 3).search(TOPICS["1"])
    assert list(zip(frame["docno"], frame["score"], strict=True)) == get_hits(expected[0], "1")[:3]
    assert np.array_equal(frame["rank"], [0, 1, 2])
