import numpy as np
import pytest

import covey
from covey.formats.qrels import read_qrels
from covey.formats.run_files import format_run
from covey.formats.topics import read_topics

TOPICS = {
    "unclosed": "<top>\n<head> Tipster\n<num> Number: 051\n<dom> Domain: X\n<title> Topic: oil &amp; gas\n"
    "<desc> Description:\nlong\n</top>\n<top>\n<num> Number: 052\n<title> Topic: a < b prices\n</top>",
    "closed": "<?xml version='1.0'?><xml><TOP><NUM>51</NUM><TITLE>\noil &\ngas\n</TITLE></TOP>"
    "<top><num>52</num><EN-title>a < b <i>prices</i></EN-title></top></xml>",
    "no ends or labels": "<top><num>51<title>\n\noil & gas\n<top><num>\n52\n<title>a < b\nprices",
    "no titles": "<top><num> 51 <desc> Description:\noil & gas</top>"
    "<top><num>52<title><desc>a < b prices</top>",
    "web track": '<topic number="51" type="x"><query>oil &amp; gas</query>'
    '<subtopic number="1">no</subtopic></topic>'
    '<topic number="52"><query>a &lt; b prices</query></topic>',
    "tabs": "51\toil & gas\r\n\r\n52\ta < b prices\r\n",
    "header": "My topics\nQuery\tQID\noil & gas\t51\n\t\na < b prices\t52\n",
    "commas": 'query_id,text\n51,"oil & gas"\n52,a < b prices\n',
    "json": '{"_id": "51", "text": "oil & gas", "metadata": {}}\n\n{"qid": 52, "query": "a < b prices"}\n',
}


def write_file(tmp_path, text, encoding="utf-8"):
    (tmp_path / "file").write_bytes(text.encode(encoding))
    return tmp_path / "file"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("format_name", TOPICS)
def test_topic_formats_and_encodings_are_equivalent(tmp_path, format_name, encoding):
    assert read_topics(write_file(tmp_path, TOPICS[format_name], encoding)) == {
        "51": "oil & gas",
        "52": "a < b prices",
    }


def test_unbalanced_quote_does_not_join_topics(tmp_path):
    assert list(read_topics(write_file(tmp_path, '1\t"open quote\n2\t12" disk\n3\tplain'))) == ["1", "2", "3"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no topics"),
        ("\n<top><title>words</top>", "file:2: a topic needs one id"),
        ("<top><num>1<title>a<num>2<title>b", "file:1: a topic needs one id"),
        ("<top><num>1</top>", "topic 1 has no words"),
        ("051\ta\n51\tb", "file:2: topic 51 is also on line 1"),
        ("1\ta\nno tab here", "file:2: not a topic"),
        ('{"id": 1, "text": "a"}\n{"id": 2,', "file:2: not a JSON object"),
        ('{"id": ' + "[" * 100_000, "file:1: not a JSON object"),
    ],
    ids=lambda value: value[:20],
)
def test_invalid_topics_are_refused(tmp_path, text, message):
    with pytest.raises(covey.InputError, match=message):
        read_topics(write_file(tmp_path, text))


@pytest.mark.parametrize(
    "text",
    [
        "51 0 A 1\n051 0 B -1\n52 0 A 2\n",
        "# note\r\n51\tQ0\tA\t1\r\n\r\n51  Q0 B -1\r\n52 Q0 A 2.0",
        '"query-id"\t"corpus-id"\t"score"\n51\tA\t1\n51\tB\t-1\n52\tA\t2\n',
        'Round 2 of 3\nTopic;Iteration;Document;Relevance\n51;0;"A";1\n;;;\n51;0;B;-1\n52;0;A;2\n',
        "Grade,Doc ID,Query ID,Remarks\n1,A,51,fine\n-1,B,51\n2,A,52,\n",
        "qid Q0 docid rel\n51 Q0 A 1\n51 Q0 B -1\n52 Q0 A 2\n",
        "Query ID\tDocument ID\tRelevance\n51\tA\t1\n51\tB\t-1\n52\tA\t2\n",
        "51, 0, A, 1\n51, 0, B, -1\n52, 0, A, 2\n",
    ],
)
def test_qrels_formats_are_equivalent(tmp_path, text):
    assert read_qrels(write_file(tmp_path, text)) == {"51": {"A": 1, "B": -1}, "52": {"A": 2}}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n", "no judgments"),
        ("1 0 A x\n1 0 B 1", "file:1:"),
        ("1 0 A 1\n1 0 28\n", "file:2:"),
        ("q1 0 doc1 relevant\nq1 0 doc2 1", "file:1:"),
        ("1 0 A 0.5", "file:1:"),
        ("1 0 28\n1 0 29", "grades are missing"),
        ("1 Q0 A 1 2.5 run", "file:1:"),
    ],
)
def test_invalid_qrels_are_refused(tmp_path, text, message):
    with pytest.raises(covey.InputError, match=message):
        read_qrels(write_file(tmp_path, text))


@pytest.mark.parametrize("seed", range(5))
def test_run_matches_python_formatting(seed):
    rng = np.random.default_rng(seed)
    documents = rng.integers(3, size=(2, 1200), dtype=np.int32)
    documents[1, rng.integers(1200) :] = -1
    scores = (10 ** rng.uniform(-8, 6, documents.shape)).astype(np.float32)
    encoded_docnos = ["A-1", "é" * 90, "two%20words"]
    expected = [
        f"{topic} Q0 {encoded_docnos[index]} {rank} {score:.6f} tag\n"
        for topic, row, values in zip(["7", "ü"], documents, scores.tolist(), strict=True)
        for rank, (index, score) in enumerate(zip(row, values, strict=True), 1)
        if index >= 0
    ]
    run = b"".join(format_run(["7", "ü"], documents, scores, ["A-1", "é" * 90, "two words"], "tag"))
    assert run.decode().splitlines(keepends=True) == expected


def test_ir_datasets_fixtures_are_parsed(data):
    directory = data / "format-tests/ir_datasets"
    assert read_topics(directory / "topics.txt") == {"Q100A": "Some title", "102": "Query 2"}
    assert read_topics(directory / "topics.txt", "desc,narr") == {
        "Q100A": "Descriptive text split on multiple lines "
        "Further elaboration of the query intent split on multiple lines",
        "102": "Q2 description Q2 narrative",
    }
    assert read_topics(directory / "dummy/queries.tsv")["3"] == "government spending"
    assert read_qrels(directory / "qrels.txt") == {"Q0": {"D1": 3, "D2": 1, "D3": 3}, "Q1": {"D2": 1}}
    assert sum(map(len, read_qrels(directory / "dummy/qrels").values())) == 55
    with pytest.raises(covey.InputError, match="qrels-bad-line.txt:6:"):
        read_qrels(directory / "qrels-bad-line.txt")


def test_anserini_fixtures_are_ranked(data, tmp_path):
    directory = data / "format-tests/anserini"
    sources = [directory / "sample_docs/trec/collection2" / name for name in ("trec1", "trec2")]
    collection = covey.ingest(sources, tmp_path / "collection", tags="anserini")
    results = covey.search(
        collection,
        topics=directory / "sample_topics/Trec",
        qrels=directory / "sample_qrels/Trec",
        k1=0.9,
        b=0.4,
    )
    assert results.queries == {"1": "simple text"}
    assert [hit["docno"] for hit in results.hits("001")] == ["DOC222", "TREC_DOC_1", "WSJ_1"]
    assert results.evaluation["measures"]["MAP"] == pytest.approx((1 + 2 / 3) / 2)
