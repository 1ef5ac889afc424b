import math
import os
import pty
import subprocess
import sys

import pytest

import covey
from covey.evaluate.cluster_hypothesis import read_relevant_sets
from covey.formats.qrels import read_qrels
from covey.formats.topics import read_topics

DOCNOS = ['"Heroes"', "Heroes", '"Low"_(album)', "two words", "a,b,c", "plain", "756", "x\x1b[2Jy"]


@pytest.fixture(scope="module")
def unusual_ids(tmp_path_factory):
    """Document i is the only match of the query 'word{i}'."""
    records = [{"id": docno, "title": "Crème", "text": f"word{index}"} for index, docno in enumerate(DOCNOS)]
    return covey.ingest(records, tmp_path_factory.mktemp("ids") / "collection")


@pytest.fixture
def write_file(tmp_path):
    def write_text(text, name="file"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return write_text


def run_python(*arguments, env=None, stdout=subprocess.PIPE):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(
        command, env=os.environ | (env or {}), stdout=stdout, check=True, timeout=200
    ).stdout


@pytest.mark.parametrize(
    "text",
    [
        "7:oil, gas\n8:coal, tar\n",
        "# two topics\n7 : oil,\tgas\n8: coal, tar\n",
        "id:query\n7:oil, gas\n8:coal, tar\n",
        "7 oil, gas\n8   coal, tar\n",
        'id\tquery\n7\t"oil,\ngas"\n8\tcoal, tar\n',
        "7. oil, gas\n8) coal, tar\n",
        "7\toil,\u2028gas\n8\tcoal,\x85\x0ctar\n",
        "#text\tid\noil, gas\t7\n#disabled\t9\ncoal, tar\t8\n",
        ".I 007\n.T\noil,\n.A\nSmith\n.W\ngas\n.B\n1970\n.I 008\n.W coal,\ntar\n.I 0\n",
        '<topics><topic number="7">oil, gas</topic><!-- <topic number="9">no</topic> -->\n'
        '<topic number="8"><![CDATA[coal, tar]]></topic></topics>',
        '{"id": 7, "title": " ", "text": "oil, gas"}\n{"id": "", "qid": 8, "question": "coal, tar"}',
        'id,title,query\n7,,"oil, gas"\n8,"coal, tar",\n',
    ],
)
def test_topic_formats_are_equivalent(write_file, text):
    assert read_topics(write_file(text)) == {"7": "oil, gas", "8": "coal, tar"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("urn:a,oil\nurn:b,gas\n", {"urn:a": "oil", "urn:b": "gas"}),
        ("q1:a\tthe <top> tag\n", {"q1:a": "the <top> tag"}),
        ("20001:4:oil\n", {"20001": "oil"}),
        ("1:3:10 to Yuma\n", {"1": "3:10 to Yuma"}),
        ("#1\toil\n", {"#1": "oil"}),
    ],
)
def test_delimiters_inside_ids_and_queries(write_file, text, expected):
    assert read_topics(write_file(text)) == expected


def test_queries_without_ids_are_rejected(write_file):
    with pytest.raises(covey.InputError, match="file:1: not a topic"):
        read_topics(write_file("oil prices\ngas leaks\n"))


def test_question_is_the_description_of_a_query(write_file):
    path = write_file(
        '<topic number="1"><query>a</query><question>b</question><narrative>c</narrative></topic>'
    )
    assert [read_topics(path, field)["1"] for field in ("title", "desc", "narr")] == ["a", "b", "c"]


@pytest.mark.parametrize(
    "text",
    [
        "  1   28\t0\t0.000000\n  1   35\t0\t0.000000\n  2   28\t0\t0.000000\n",
        "1 0028 0 0\n1 0035 0 0\n2 0028 0 0\n",
        "1 0 28 1E+00\n1 0 35 1.000e0\n2 0 28 +1\n",
        "1 28 0 1\n1 35 0 1\n2 28 0 1\n",
        "#query document relevance judgments\n1 0 28 1\n#1 0 99 1\n1 0 35 1\n2 0 28 1\n",
        "#docid qid rel\n28 1 1\n35 1 1\n28 2 1\n",
        "1\t0 28\t1\n1\t0 35\t1\n2\t0 28\t1\n",
    ],
)
def test_qrels_column_orders_are_equivalent(write_file, text):
    assert read_qrels(write_file(text)) == {"1": {"28": 1, "35": 1}, "2": {"28": 1}}


@pytest.mark.parametrize(
    ("text", "index"),
    [
        ('1 0 "Heroes" 1', 0),
        ('query-id\tcorpus-id\tscore\n1\t"Heroes"\t1', 0),
        ('1,0,"""Heroes""",1', 0),
        ('1,0,"Heroes",1', 1),
        ('1 0 "Low"_(album) 1', 2),
        ("1 0 two%20words 1", 3),
        ("1\t0\ttwo words\t1", 3),
        ("1\ttwo words\t1", 3),
        ("1 0 a,b,c 1", 4),
        ('"1" "0" "plain" "1"', 5),
        ("01 0756 0 0", 6),
    ],
)
def test_search_and_evaluate_resolve_the_same_document(unusual_ids, write_file, text, index):
    path = write_file(text)
    results = covey.search(unusual_ids, topics={1: f"word{index}"}, qrels=path)
    assert results.evaluation["measures"]["MAP"] == 1
    assert [topic.tolist() for topic in read_relevant_sets(unusual_ids, path)] == [[index]]


def test_negative_grades_are_not_relevant(unusual_ids, write_file):
    qrels = write_file("1 0 plain -2\n2 0 plain -1\n2 0 756 1\n")
    results = covey.search(unusual_ids, topics={1: "word5", 2: "word5 word5 word6"}, qrels=qrels)
    expected = {"MAP": 0.5 / 2, "nDCG": 1 / math.log2(3) / 2, "P@10": 0.1 / 2}
    expected |= {"nDCG@10": expected["nDCG"], "R@100": 0.5, "R@1000": 0.5}
    assert results.evaluation["measures"] == pytest.approx(expected)


def test_cranfield_topics_are_matched_by_position(unusual_ids, write_file):
    topics = {topic: f"word{5 + position % 2}" for position, topic in enumerate([1, *range(142, 366)], 1)}
    qrels = write_file("".join(f"{position} {DOCNOS[5 + position % 2]} 2\n" for position in range(1, 226)))
    report = covey.search(unusual_ids, topics=topics, qrels=qrels).evaluation
    assert (report["topics_averaged"], report["measures"]["MAP"]) == (225, 1)


def test_run_has_control_characters_in_a_pipe_but_not_on_a_terminal(unusual_ids, write_file):
    arguments = "-m", "covey", "search", unusual_ids.path, "--topics", write_file("1\x1b[31m\tword7\n")
    assert run_python(*arguments).startswith(b"1\x1b[31m Q0 x\x1b[2Jy 1 ")
    controller, terminal = pty.openpty()
    with open(controller, "rb", buffering=0) as reader, open(terminal, "wb") as writer:
        run_python(*arguments, stdout=writer)
        output = reader.read(4096)
    assert b" Q0 " in output and b"\x1b" not in output


def test_non_ascii_query_and_title_under_an_ascii_locale(unusual_ids):
    env = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert "Crème" in run_python("-m", "covey", "search", unusual_ids.path, "crème", env=env).decode()


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
@pytest.mark.parametrize("command", ["search", "evaluate"])
def test_threads_option_bounds_the_thread_count(collection, write_file, command):
    run = covey.cluster(collection, "buckshot", k=4, preset="fast").name
    options = {
        "search": [
            "--topics",
            write_file("1 common1\n2 common2\n", "topics"),
            "--model",
            "clusters",
            "--rm3",
        ],
        "evaluate": [run, "--baseline", "sklearn", "--seeds", 2],
    }[command]
    script = (
        "import os; from covey.cli import covey; covey(standalone_mode=False); "
        "print(len(os.listdir('/proc/self/task')) - 1)"
    )
    qrels = write_file("1 0 D1 1\n1 0 D5 1\n")
    output = run_python("-c", script, command, collection.path, *options, "--qrels", qrels, "--threads", 1)
    assert int(output.split()[-1]) <= 1
