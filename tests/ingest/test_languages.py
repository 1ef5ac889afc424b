"""Unspaced scripts, language settings, and the analysis of collections made by earlier versions."""

import json
import re
import shutil
import unicodedata
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from samples import read_term_counts
from sklearn.metrics import normalized_mutual_info_score

import covey
from covey.ingest.analysis.analyzer import Analyzer
from covey.ingest.analysis.languages import LANGUAGE_CODES
from covey.ingest.analysis.settings import describe_language_mismatch, resolve_analysis_settings
from covey.ingest.queries import build_query_weights, count_texts

FORMAT_1_DIRECTORY = Path(__file__).parents[1] / "index/format-1"
GERMAN = "Der See und die Not der Fischer ist nicht mit dem Boot auf das Land zu bringen, weil sich ein Sturm erhebt"
TEXTS = {
    "hotel": "这家酒店的服务很好",
    "wine": "他喜欢喝葡萄酒",
    "phone": "新款iPhone手机上市",
    "system": "コンピュータシステムを導入した",
    "game": "ゲームとソフトの歴史",
    "school": "학교에서 책을 읽었다",
    "port": "ท่าเรือกรุงเทพมีเรือหลายลำ",
    "bread": "ขนมปังอบใหม่ทุกเช้า",
}


def split_naively(text):
    """Return the terms of `text`, whose characters are normalized and have no combining marks."""
    terms = []
    for run in re.findall(
        r"[a-z0-9é]+|[ァ-ヺ]+|[一-鿿𠀀-𪛖]+[ぁ-ゖ]*|[ぁ-ゖ]+|[가-힣]+|[ก-ฮ]+", text.lower()
    ):
        if re.match(r"[a-z0-9éァ-ヺ]", run) or len(run) == 1:
            terms.append(run)
        else:
            terms += [run[index : index + 2] for index in range(len(run) - 1)]
    return Counter(terms)


@pytest.mark.parametrize("seed", range(3))
def test_bigrams_match_a_regular_expression(tmp_path, seed, small_batches):
    rng = np.random.default_rng(seed)
    alphabet = list("酒店服务𠮷のはたカメラ학교กขคaB7é ，。“—😀")
    texts = ["".join(rng.choice(alphabet, size)) for size in rng.integers(0, 40, 300)]
    collection = covey.ingest(iter(texts), tmp_path / "c", stoplist="none", stemmer="none", threads=3)
    expected = list(map(split_naively, texts))
    assert read_term_counts(collection) == expected
    assert read_term_counts(collection, count_texts(collection, texts)) == expected


@pytest.mark.parametrize(
    ("text", "terms"),
    [
        ("ท่าเรือ", ["ท่าเรื", "เรือ"]),
        (unicodedata.normalize("NFD", "학교가 ゲーム"), ["학교", "교가", "ゲーム"]),
        ("ｹﾞｰﾑ ＡＢＣ２", ["ゲーム", "abc2"]),
        ("葛\U000e0100城 \u2f08口", ["葛城", "人口"]),
        ("น้ำ 失敗しました りんご", ["น้ำ", "失敗", "敗し", "りん", "んご"]),
        ("カ" * 30, ["カ" * 24, "カ" * 6]),
        ("İzmir IŞIK ılık", ["izmir", "işik", "ilik"]),
    ],
)
def test_characters_keep_their_marks_and_are_normalized(tmp_path, text, terms):
    assert read_term_counts(covey.ingest([("a", text)], tmp_path / "c")) == [Counter(terms)]


def test_words_keep_final_sigma_and_dotless_i(tmp_path):
    collection = covey.ingest([("a", "κόσμος ΚΌΣΜΟΣ ışık")], tmp_path / "c")
    assert sorted(collection.words) == ["ışık", "κόσμος"]


def test_long_unspaced_text_is_not_one_token(tmp_path):
    collection = covey.ingest([("a", "酒店" * 400_000)], tmp_path / "c")
    assert read_term_counts(collection) == [{"酒店": 400_000, "店酒": 399_999}]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("酒店", {"hotel"}),
        ("酒", {"hotel", "wine"}),
        ("iphone手机", {"phone"}),
        ("iphone 酒", {"phone", "hotel", "wine"}),
        ("システム", {"system"}),
        ("ゲームソフト", {"game"}),
        ("학교", {"school"}),
        ("책", {"school"}),
        ("ท่าเรือ", {"port"}),
        ("ลำ", {"port"}),
        ("猫", set()),
    ],
)
def test_query_weights_match_parts_of_runs(tmp_path, query, expected):
    collection = covey.ingest(TEXTS, tmp_path / "c")
    scores = collection.counts() @ build_query_weights(collection, ["", query]).toarray().T
    assert not scores[:, 0].any()
    assert {collection.docnos[position] for position in np.flatnonzero(scores[:, 1])} == expected
    documents = covey.Searcher(collection).rank([query]).documents[0]
    assert {collection.docnos[position] for position in documents if position >= 0} == expected


def test_chinese_titles_cluster_by_topic(tmp_path, data):
    collection = covey.ingest(data / "labelled/thucnews-titles.jsonl.xz", tmp_path / "c")
    run = covey.cluster(collection, "buckshot", k=10, seed=0, name="run")
    assert normalized_mutual_info_score(collection.labels, run.labels) > 0.48


def test_format_1_collection_keeps_its_analysis(tmp_path):
    shutil.copytree(FORMAT_1_DIRECTORY, tmp_path / "c")
    stored = json.loads((tmp_path / "c/covey-manifest.json").read_text())["analysis"]
    collection = covey.ingest([("new", "酒店服务，İzmir κόσμος")], tmp_path / "c", append=True)
    expected = {"酒店服务": 1, "i\u0307zmir": 1, "κόσμοσ": 1}
    assert collection.analysis == stored
    assert collection.doc("new")["terms"] == expected
    weights = build_query_weights(collection, ["酒店服务 İzmir κόσμος", "酒店 酒 izmir"])
    assert read_term_counts(collection, weights) == [expected, {}]


def test_newer_analysis_version_is_refused():
    with pytest.raises(covey.InputError, match="Upgrade covey"):
        Analyzer(resolve_analysis_settings(None) | {"version": 99})


@pytest.mark.parametrize(
    ("options", "stoplist", "stemmer"),
    [
        ({}, "smart", "porter"),
        ({"language": "English"}, "smart", "porter"),
        ({"language": "german"}, "german", "german"),
        ({"language": "pt-BR"}, "portuguese", "portuguese"),
        ({"language": "polish"}, "polish", "none"),
        ({"stemmer": "German"}, "german", "german"),
        ({"stemmer": "german", "stoplist": "smart"}, "smart", "german"),
        ({"language": "de", "stemmer": "none"}, "german", "none"),
        ({"stoplist": "french"}, "french", "porter"),
    ],
)
def test_language_selects_the_defaults(options, stoplist, stemmer):
    settings = resolve_analysis_settings(None, **options)
    assert (settings["stoplist"], settings["stemmer"]) == (stoplist, stemmer)
    assert resolve_analysis_settings(settings, **options) == settings


def test_every_language_has_stop_words():
    assert all(resolve_analysis_settings(None, language=name)["stop_words"] for name in LANGUAGE_CODES)
    with pytest.raises(covey.InputError, match="language cannot be 'klingon'"):
        resolve_analysis_settings(None, language="klingon")


@pytest.mark.parametrize(
    ("language", "text", "expected"),
    [
        ("greek", "είναι ΕΙΝΑΙ της θάλασσας", ["θάλασσας"]),
        ("russian", "и Москва была война", ["москва", "война"]),
        ("french", "l'usine qu'il dirige", ["usine", "dirige"]),
        ("turkish", "nasıl nasil İçin liman", ["liman"]),
    ],
)
def test_language_stop_words_match_spelling_variants(language, text, expected):
    assert Analyzer(resolve_analysis_settings(None, language=language)).extract_words(text) == expected


def test_extra_stop_words_add_to_the_list(tmp_path):
    (tmp_path / "words").write_text("Reuter # the agency\n新浪网\n")
    expected = {*resolve_analysis_settings(None)["stop_words"], "reuter", "新浪", "浪网"}
    for extra_stop_words in ("Reuter, 新浪网", ["Reuter", "新浪网"], tmp_path / "words", f"{tmp_path}/words"):
        assert (
            set(resolve_analysis_settings(None, extra_stop_words=extra_stop_words)["stop_words"]) == expected
        )
    with pytest.raises(covey.InputError, match=r"missing\.txt: no such file"):
        resolve_analysis_settings(None, extra_stop_words="missing.txt")


def test_append_refuses_other_settings():
    stored = resolve_analysis_settings(None, stoplist="fox", extra_stop_words="reuter")
    assert resolve_analysis_settings(stored, stoplist="fox") == stored
    for name, value in {"language": "german", "extra_stop_words": "dlrs", "stoplist": "smart"}.items():
        with pytest.raises(covey.InputError, match=f"Append without {name}"):
            resolve_analysis_settings(stored, **{name: value})
    version_1 = {"stemmer": "german", "stoplist": "smart", "stop_words": ["the"]}
    assert resolve_analysis_settings(version_1, stemmer="german") == version_1


@pytest.mark.parametrize(
    ("text", "language"),
    [
        (GERMAN, "german"),
        ("Le port de la ville est dans une baie et les navires qui ne sont pas du pays y viennent", "french"),
        ("Він не був на роботі, а вона так само, бо ми всі за містом, але ти тут, і там є вода", "ukrainian"),
        (TEXTS["hotel"], "chinese"),
        (TEXTS["system"], "japanese"),
        ("The harbour of Los Angeles handles ships from Rio de Janeiro and La Paz", None),
        ("the", None),
    ],
)
def test_language_mismatch_names_the_option(tmp_path, text, language):
    message = describe_language_mismatch(covey.ingest([("a", text)], tmp_path / "c"))
    assert f"language={language!r}" in message if language else message is None


def test_matching_stop_list_has_no_message(tmp_path):
    assert (
        describe_language_mismatch(covey.ingest([("a", GERMAN)], tmp_path / "c", stoplist="german")) is None
    )
