import json

import ir_measures
import pytest
from click.testing import CliRunner
from scipy.stats import ttest_rel

import covey
from covey.cli import covey as command_line


def run_search(*arguments):
    result = CliRunner().invoke(command_line, ["search", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


@pytest.fixture
def evaluation_options(tmp_path):
    """Topic 5 has no hits, 6 is not judged, and 9 is not searched."""
    topics = [
        f"<top><num>00{topic}<title>topic{topic % 4}word{topic + 3} common2</top>"
        for topic in (1, 2, 3, 4, 6)
    ]
    (tmp_path / "topics").write_text("\n".join([*topics, "<top><num>005<title>the unheard</top>"]))
    lines = [
        f"{topic} 0 D{index} {1 + index % 3}"
        for topic in (1, 2, 3, 4, 5)
        for index in range(topic % 4, 300, 4)
    ]
    (tmp_path / "searched_qrels").write_text("\n".join([*lines, "1 0 missing 1"]))
    (tmp_path / "qrels").write_text("\n".join([*lines, "1 0 missing 1", "9 0 D1 1"]))
    return "--topics", tmp_path / "topics", "--qrels", tmp_path / "qrels"


def test_measures_and_t_test_match_run_files(collection, evaluation_options, tmp_path):
    measures = {"MAP": ir_measures.AP, "nDCG": ir_measures.nDCG, "P@10": ir_measures.P @ 10}
    values = {}
    for model in ("bm25", "clusters"):
        report = json.loads(
            run_search(
                collection.path, *evaluation_options, "--model", model, "-o", tmp_path / model, "--json"
            ).stdout
        )
        for name, measure in measures.items():
            qrels, run = (
                ir_measures.read_trec_qrels(str(tmp_path / "searched_qrels")),
                ir_measures.read_trec_run(str(tmp_path / model)),
            )
            values[model, name] = [
                metric.value
                for metric in sorted(
                    ir_measures.iter_calc([measure], qrels, run), key=lambda metric: metric.query_id
                )
            ]
            assert report["measures"][name] == pytest.approx(sum(values[model, name]) / 5)
    expected = ttest_rel(values["clusters", "MAP"], values["bm25", "MAP"])
    assert report["against_bm25"]["MAP"]["p"] == pytest.approx(expected.pvalue)
    assert report["against_bm25"]["MAP"]["t"] == pytest.approx(expected.statistic)
    counts = (
        "topics_averaged",
        "topics_not_judged",
        "judged_topics_not_asked",
        "judged_documents_missing",
        "topics_without_results",
    )
    assert [report[count] for count in counts] == [5, 1, 1, 1, 1]


def test_evaluation_report_is_printed(collection, evaluation_options):
    run = covey.cluster(collection, "buckshot", k=4, preset="fast").name
    result = run_search(collection.path, *evaluation_options, "--feedback", "--run", run, "--top-clusters", 1)
    for expected_text in (
        "MAP",
        "nDCG",
        "P@10",
        "bm25-rm3-selective",
        "paired",
        "averaged: 5",
        "collection: 1",
        "Postings read",
    ):
        assert expected_text in result.stdout
    assert "Nothing matches 1 of the topics" in result.stderr


def test_query_is_analysed_as_the_documents_were(collection):
    assert "alone" in run_search(collection.path, "The", "ZEBRAS!").stdout
    assert len(json.loads(run_search(collection.path, "common1", "--json").stdout)["hits"]) == 10
    result = run_search(collection.path, "the")
    assert result.stdout == "" and "Nothing matches" in result.stderr


def test_run_uses_topic_ids_of_qrels(collection, tmp_path):
    (tmp_path / "topics").write_text("<top><num>051<title>zebra")
    assert run_search(collection.path, "--topics", tmp_path / "topics").stdout.split()[:4] == [
        "51",
        "Q0",
        "alone",
        "1",
    ]
    (tmp_path / "qrels").write_text("051 0 alone 1")
    results = covey.search(collection, topics=tmp_path / "topics", qrels=tmp_path / "qrels", model="clusters")
    assert next(results.format_trec_run()).startswith(b"051 Q0 alone 1 ")
    assert results.evaluation["against_bm25"]["MAP"] == {"bm25": 1, "gain": 0, "t": None, "p": None}


def test_overwrite_requires_force(collection, tmp_path):
    (tmp_path / "run").write_text("original")
    with pytest.raises(covey.InputError, match="force=True"):
        covey.search(collection, "zebra", output=tmp_path / "run")
    assert (tmp_path / "run").read_text() == "original"
    covey.search(collection, "zebra", output=tmp_path / "run", force=True)
    assert (tmp_path / "run").read_text().startswith("1 Q0 alone 1 ")


def test_output_symlink_is_preserved(collection, tmp_path):
    (tmp_path / "file").write_text("original")
    (tmp_path / "link").symlink_to("file")
    covey.search(collection, "zebra", output=tmp_path / "link", force=True)
    assert (tmp_path / "link").is_symlink() and " Q0 " in (tmp_path / "file").read_text()


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({}, "either a query or"),
        ({"query": "a", "topics": {1: "a"}}, "either a query or"),
        ({"topics": {"01": "a", "1": "b"}}, "unique id"),
        ({"query": "a", "top_clusters": 2}, "together"),
        ({"query": "a", "run": "absent", "top_clusters": 2}, "no run is named"),
        ({"query": "a", "b": float("nan")}, "b cannot be"),
        ({"query": "a", "top": 0}, "top cannot be"),
        ({"query": "a", "model": "lm"}, "Choose from"),
    ],
)
def test_invalid_options_are_refused(collection, parameters, message):
    with pytest.raises(covey.InputError, match=message):
        covey.search(collection, **parameters)


def test_judgments_of_other_topics_are_refused(collection, evaluation_options):
    with pytest.raises(covey.InputError, match="none of the requested"):
        covey.search(collection, topics={"x": "zebra"}, qrels=evaluation_options[-1])


def test_clusters_beat_bm25_on_cranfield(data, tmp_path):
    directory = data / "retrieval/cranfield"
    cranfield = covey.ingest(directory / "docs.sgml", tmp_path / "cranfield")
    report = covey.search(
        cranfield, topics=directory / "topics.txt", qrels=directory / "qrels.txt", model="clusters"
    ).evaluation
    assert report["topics_averaged"] == 225
    assert report["against_bm25"]["MAP"]["bm25"] > 0.3 and report["against_bm25"]["MAP"]["gain"] > 0.12
