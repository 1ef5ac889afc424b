from dataclasses import replace
from zlib import crc32

import numpy as np
import pytest
from helpers import make_topical_documents

import covey
from covey.describe import names, text_samples
from covey.describe.names import get_cluster_names


def make_texts(template, count=12):
    """Return texts that share only `template`, whose {} is replaced by a word that occurs once."""
    return [template.format(f"unique{crc32(template.encode())}x{index}") for index in range(count)]


OIL = make_texts("The price of {} is up, and crude oil is down. It was OPEC.")
CITY = make_texts("It was in Hong Kong that {} was sold, and then in New York.")


def split_name(name):
    return set(name.split(", "))


def test_names_are_phrases_as_spelled(import_clusters):
    _, run = import_clusters([OIL, CITY])
    assert split_name(run.cluster_names[0]) == {"crude oil", "OPEC", "price"}
    assert split_name(run.cluster_names[1]) == {"Hong Kong", "New York", "sold"}


def test_top_terms_use_the_clusters_spelling(import_clusters):
    collection, run = import_clusters([["the AIDS; an officer"] * 4, ["the aid; an office"] * 9, CITY])
    words = {cluster["cluster"]: set(cluster["words"]) for cluster in covey.show(collection, run)["clusters"]}
    assert words[0] == {"AIDS", "officer"} and words[1] == {"aid", "office"}


def test_body_decides_case_over_titles(import_clusters):
    titled = [{"title": "WHEAT", "text": "WHEAT." if index else "more wheat"} for index in range(6)]
    assert import_clusters([titled, CITY])[1].cluster_names[0] == "wheat"


def test_single_document_is_named_by_its_top_words(import_clusters):
    _, run = import_clusters([["an OPEC quota, a quota for Iraq"], CITY])
    assert split_name(run.cluster_names[0]) == {"OPEC", "quota", "Iraq"}


def test_names_are_never_only_digits(import_clusters):
    _, run = import_clusters([["1987 42"] * 4, ["2001 coffee"] * 4, CITY])
    assert split_name(run.cluster_names[0]) == {"term 1987", "term 42"}
    assert run.cluster_names[1] == "coffee"


def test_identical_clusters_have_distinct_names(import_clusters):
    _, run = import_clusters([["cocoa"] * 3] * 3 + [CITY])
    assert run.cluster_names[:3] == ["cocoa", "cocoa (2)", "cocoa (3)"]


def test_lines_repeated_across_clusters_are_not_names(import_clusters):
    words = ["cocoa", "sugar", "wheat", "copper"]
    clusters = [[f"{word}\nBlah."] * 3 for word in words] + [
        ["zinc\nBlah."] * 3 + ["tin\nBlah."] * 3,
        CITY * 9,
    ]
    assert split_name(import_clusters(clusters)[1].cluster_names[4]) == {"zinc", "tin"}


def test_unspaced_text_is_named_by_whole_words(import_clusters):
    first = [f"{prefix}澳大利亚{suffix}" for prefix, suffix in zip("甲乙丙丁戊", "子丑寅卯辰", strict=True)]
    second = [f"{prefix}奥巴马{suffix}" for prefix, suffix in zip("金木水火土", "春夏秋冬风", strict=True)]
    assert import_clusters([first, second])[1].cluster_names == ["澳大利亚", "奥巴马"]


def test_capitalized_articles_do_not_start_phrases(import_clusters):
    _, run = import_clusters([["Die Regierung"] * 4, ["Der Winter"] * 4], language="german")
    assert run.cluster_names == ["Regierung", "Winter"]


def test_ignored_terms_are_not_in_names(import_clusters):
    collection, run = import_clusters([OIL, CITY])
    assert "crude" in get_cluster_names(collection, run)[0]
    ignoring_run = replace(run, ignored_terms=(collection.terms.index("crude"),))
    assert split_name(get_cluster_names(collection, ignoring_run)[0]) == {"oil", "OPEC", "price"}


def test_custom_names_override(import_clusters):
    collection, run = import_clusters([OIL, CITY])
    renamed_run = replace(run, custom_names={0: {1: "Cities"}})
    assert get_cluster_names(collection, renamed_run) == [run.cluster_names[0], "Cities"]


def test_children_differ_from_parents(import_clusters):
    collection, run = import_clusters([OIL[:6], OIL[6:], CITY])
    nested_labels = np.array([run.labels // 2, run.labels])
    run = replace(run, level=1, nested_labels=nested_labels, nested_cosines=np.array([run.cosines] * 2))
    all_names = get_cluster_names(collection, run.at_level(0)) + get_cluster_names(collection, run)
    assert len({frozenset(split_name(name)) for name in all_names}) == 5


def test_unsampled_clusters_are_named_by_top_terms(import_clusters, monkeypatch):
    monkeypatch.setattr(text_samples, "_MAX_CLUSTERS", 1)
    _, run = import_clusters([OIL, ["Hong Kong"] * 2])
    assert "crude oil" in run.cluster_names[0]
    assert split_name(run.cluster_names[1]) == {"hong", "kong"}


def test_sample_of_long_documents_is_bounded(import_clusters):
    collection, run = import_clusters([["crude oil, " * 50_000] * 2, CITY])
    sample = text_samples.read_text_sample(collection, run)
    assert sum(map(len, sample.passages)) < 100_000
    assert run.cluster_names[0] == "crude oil"


def test_collection_without_text_is_named_by_top_terms(tmp_path):
    (tmp_path / "m.mat").write_text("4 3 6\n1 1 2 1\n1 1 2 1\n3 1\n3 1\n")
    (tmp_path / "m.mat.clabel").write_text("cocoa\nsugar\nzinc\n")
    collection = covey.ingest(tmp_path / "m.mat", tmp_path / "c")
    run = covey.cluster(collection, "buckshot", k=2)
    assert split_name(run.cluster_names[run.labels[0]]) == {"cocoa", "sugar"}
    assert covey.show(collection, run, int(run.labels[3]))["clusters"][0]["words"] == ["zinc"]


def test_cache_is_used_and_rebuilt_when_damaged_or_outdated(import_clusters, monkeypatch):
    collection, run = import_clusters([OIL, CITY])
    expected = get_cluster_names(collection, run)
    with monkeypatch.context() as patch:
        patch.setattr(names, "describe_clusters", None)
        assert get_cluster_names(collection, run) == expected
    (path,) = (collection.path / "cache").glob("names-*")
    path.write_bytes(path.read_bytes().replace(b"OPEC", b"XXXX"))
    assert get_cluster_names(collection, run) == expected
    assert get_cluster_names(collection, replace(run, labels=1 - run.labels)) == expected[::-1]


@pytest.mark.parametrize("seed", range(4))
def test_names_are_distinct_and_quote_their_cluster(tmp_path, seed):
    documents = make_topical_documents(60, seed=seed)
    collection = covey.ingest(documents, tmp_path / "c")
    run = covey.cluster(collection, "buckshot", k=4 + 12 * seed, preset="fast", seed=seed)
    assert len(set(run.cluster_names)) == run.k
    for cluster, name in enumerate(run.cluster_names):
        text = " ".join(collection.texts(np.flatnonzero(run.labels == cluster)))
        assert all(phrase in text for phrase in split_name(name.split(" (")[0]))


def test_uppercase_titles_take_the_case_of_other_text(import_clusters):
    titled = [{"title": "OPEC OUTPUT", "text": text} for text in make_texts("{}")]
    _, run = import_clusters([titled, [*CITY, "the output of an OPEC member"]])
    assert run.cluster_names[0] == "OPEC output"


def test_phrase_does_not_span_a_title_that_follows_punctuation(import_clusters):
    collection, run = import_clusters([[{"title": "wheat", "text": "******\nwheat\nBlah"}] * 4, CITY])
    assert text_samples.read_text_sample(collection, run).passages[:2] == ["wheat", "Blah"]


def test_phrases_come_from_the_titles_of_records(import_clusters):
    _, run = import_clusters([[{"title": "Hong Kong", "text": ""}] * 4, OIL])
    assert run.cluster_names[0] == "Hong Kong"


def test_initial_starts_a_name(import_clusters):
    assert import_clusters([make_texts("{}, at K Mart"), CITY])[1].cluster_names[0] == "K Mart"


def test_words_precede_abbreviations(import_clusters):
    _, run = import_clusters([make_texts("{}, shr, shr, profit"), CITY])
    assert run.cluster_names[0] == "profit, shr"


def test_siblings_start_with_different_phrases(import_clusters):
    clusters = [["file server, " * 9 + word] * 4 for word in ("laptop", "tablet", "desk")]
    _, run = import_clusters([*clusters, CITY * 20])
    assert len({name.split(", ")[0] for name in run.cluster_names}) == 4


def test_mixed_cluster_is_named_after_both_subjects(import_clusters):
    billing = ["refund for duplicate invoice payment, credit card, tax number"] * 7
    _, run = import_clusters([billing + ["password reset"] * 3, CITY])
    assert {"refund for duplicate invoice payment", "password reset"} <= split_name(run.cluster_names[0])


def test_unspaced_words_may_share_a_character(import_clusters):
    _, run = import_clusters([["男子"] * 4 + ["妻子"] * 4, ["地震"] * 4])
    assert split_name(run.cluster_names[0]) == {"男子", "妻子"}
