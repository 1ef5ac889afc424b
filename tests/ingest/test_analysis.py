import re
import subprocess
import sys
import unicodedata
from collections import Counter

import numpy as np
import pytest
import RAKE
from nltk.stem import LancasterStemmer, PorterStemmer, SnowballStemmer
from samples import read_term_counts

import covey
from covey.ingest.analysis.stemmers import get_stemmer
from covey.ingest.new_documents import count_sources
from covey.ingest.queries import count_texts
from covey.kernels.string_table import StringArray, StringTable, encode_lines

PORTER = PorterStemmer(PorterStemmer.ORIGINAL_ALGORITHM)
SUFFIXES = (
    "sses ies ss s eed ed ing y ational tional enci anci izer abli alli entli eli ousli ization ation ator "
    "alism iveness fulness ousness aliti iviti biliti icate ative alize iciti ical ful ness al ance ence er "
    "ic able ible ant ement ment ent sion tion ou ism ate iti ous ive ize e ll at bl iz kk logi"
)


def make_random_words(rng, word_count):
    roots = ["".join(rng.choice(list("abcdeilostyy1"), size)) for size in rng.integers(0, 9, word_count)]
    return [root + "".join(rng.choice(SUFFIXES.split(), rng.integers(not root, 3))) for root in roots]


def test_porter_matches_nltk_original_algorithm():
    words = make_random_words(np.random.default_rng(0), 30_000)
    assert get_stemmer("porter")(words) == [PORTER.stem(word) or word for word in words]


@pytest.mark.parametrize(
    ("name", "oracle"),
    [
        ("lancaster", LancasterStemmer()),
        ("porter-nltk", PorterStemmer()),
        ("snowball", SnowballStemmer("english")),
        ("german", SnowballStemmer("german")),
    ],
)
def test_other_stemmers_match_nltk(name, oracle):
    words = ["generously", "dying", "skies", "katzen"]
    assert get_stemmer(name)(words) == [oracle.stem(word) for word in words]


def test_ingest_starts_without_the_slow_imports(tmp_path):
    script = (
        "import sys, covey; covey.ingest(['running dogs'], sys.argv[1]);"
        "assert not {'nltk', 'sklearn', 'scipy.sparse'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "c"], check=True)


@pytest.mark.parametrize("seed", range(3))
def test_counts_match_a_naive_analysis(tmp_path, seed, small_batches):
    rng, stop_words = np.random.default_rng(seed), set(RAKE.SmartStopList())
    vocabulary = [*make_random_words(rng, 3000), "The", "and", "ÉCOLE", "Москва", "x" * 40, "1994"]
    separators = [" ", "-", ", ", "\n", "\u00a0", "—", "_", "\0"]
    texts = [
        "".join(rng.choice(vocabulary) + rng.choice(separators) for _ in range(size))
        for size in rng.integers(0, 50, 80)
    ]
    words = [
        [word for word in re.findall(r"[^\W_]+", text.lower()) if word not in stop_words] for text in texts
    ]
    expected = [Counter(PORTER.stem(word) or word for word in row) for row in words]
    collection = covey.ingest(iter(texts), tmp_path / "c", threads=3)
    assert read_term_counts(collection) == expected
    assert read_term_counts(collection, count_texts(collection, texts)) == expected
    assert read_term_counts(collection, count_sources(collection, iter(texts))[1]) == expected
    assert collection.lengths.tolist() == list(map(len, words))
    assert list(collection.texts(range(80))) == texts


@pytest.mark.parametrize(
    ("text", "terms"),
    [
        ("I didn't, she'll, we’ll and they mustn’t", {}),
        ("John's John’s 'John' “John”", {"john": 4}),
        ("O'Brien", {"brien": 1}),
        ("café " + unicodedata.normalize("NFD", "CAFÉ"), {"café": 2}),
        ("ΟΔΌΣ οδός МОСКВА москва", {"οδόσ": 2, "москва": 2}),
        ("ﬁnance fi\u00adnance Java™", {"financ": 2, "java": 1}),
        ("long-term 747", {"long": 1, "term": 1, "747": 1}),
        ("हिन्दी", {"हिन्दी": 1}),
        ("y" * 5000 + "s", {"y" * 5000 + "s": 1}),
    ],
)
def test_unicode_and_apostrophes_are_normalized(tmp_path, text, terms):
    assert read_term_counts(covey.ingest([("a", text)], tmp_path / "c")) == [terms]


def test_term_stores_most_frequent_word(tmp_path):
    collection = covey.ingest([("a", "Running runs running ponies")], tmp_path / "c")
    assert dict(zip(collection.terms, collection.words, strict=True)) == {"run": "running", "poni": "ponies"}


def test_stop_lists_are_stored_and_used_for_queries(tmp_path):
    (tmp_path / "stops").write_bytes("# mine\r\nCats | pets\r\nÉté\r\n".encode("utf-16"))
    collection = covey.ingest(
        [("a", "the cats été dogs")], tmp_path / "c", stoplist=tmp_path / "stops", stemmer="none"
    )
    (tmp_path / "stops").unlink()
    assert read_term_counts(collection) == [{"the": 1, "dogs": 1}]
    assert read_term_counts(collection, count_texts(collection, ["The cats unheard", ""])) == [{"the": 1}, {}]
    with pytest.raises(covey.InputError, match="without stoplist and stemmer"):
        covey.ingest([("b", "x y")], tmp_path / "c", append=True, stemmer="porter")


def test_default_stop_list_is_smart(tmp_path, data):
    stored = covey.ingest([("a", "b")], tmp_path / "c").analysis["stop_words"]
    assert set(stored) == set((data / "stoplist/smart.txt").read_text().split())


def test_string_table_ids_match_dict():
    rng = np.random.default_rng(1)
    strings = [
        "prefix__"[: rng.integers(9)] + "a" * size + str(rng.integers(300))
        for size in rng.integers(0, 30, 40_000)
    ]
    vocabulary, expected = StringTable(), {}
    ids = vocabulary.add_strings(StringArray.from_lines(encode_lines(["", *strings])))
    assert ids.tolist() == [expected.setdefault(string, len(expected)) for string in ["", *strings]]
    assert vocabulary.get_strings().tolist() == list(expected)
    assert vocabulary.find_ids(StringArray.from_lines(encode_lines(["absent", strings[0]]))).tolist() == [
        -1,
        1,
    ]
