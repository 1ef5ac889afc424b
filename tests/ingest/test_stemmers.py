"""Stemmers against published stems, and their independence of word order and threads."""

import inspect
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from nltk.stem import PorterStemmer, SnowballStemmer

from covey.ingest.analysis.stemmers import _PORTER_ENDINGS, get_stemmer

# Porter, "An algorithm for suffix stripping" (1980): examples that no later step changes.
PORTER_STEMS = (
    "caresses:caress ponies:poni ties:ti caress:caress cats:cat feed:feed plastered:plaster bled:bled "
    "motoring:motor sing:sing sized:size hopping:hop tanned:tan falling:fall hissing:hiss fizzed:fizz "
    "failing:fail filing:file happy:happi sky:sky triplicate:triplic formative:form formalize:formal "
    "hopeful:hope goodness:good revival:reviv allowance:allow inference:infer airliner:airlin "
    "gyroscopic:gyroscop adjustable:adjust defensible:defens irritant:irrit replacement:replac "
    "adoption:adopt communism:commun activate:activ effective:effect bowdlerize:bowdler probate:probat "
    "rate:rate cease:ceas controll:control roll:roll generalizations:gener oscillators:oscil"
)
# The sample vocabulary and exceptional forms of Snowball's English algorithm.
SNOWBALL_STEMS = (
    "consigned:consign consignment:consign consistency:consist consolation:consol conspiracy:conspiraci "
    "knackeries:knackeri kneeling:kneel knightly:knight knitting:knit knives:knive skies:sky dying:die "
    "news:news generously:generous"
)
GERMAN_STEMS = "aufeinander:aufeinand kategorie:kategori katers:kat katzen:katz kaufen:kauf"
# Examples from the description of the Paice/Husk algorithm.
LANCASTER_STEMS = "maximum:maxim presumably:presum multiply:multiply provision:provid owed:ow ear:ear"


@pytest.mark.parametrize(
    ("name", "pairs"),
    [
        ("porter", PORTER_STEMS),
        ("snowball", SNOWBALL_STEMS),
        ("german", GERMAN_STEMS),
        ("lancaster", LANCASTER_STEMS),
    ],
    ids=["porter", "snowball", "german", "lancaster"],
)
def test_stems_match_published_examples(name, pairs):
    expected = dict(pair.split(":") for pair in pairs.split())
    assert dict(zip(expected, get_stemmer(name)(list(expected)), strict=True)) == expected


def test_nltk_private_porter_steps_are_unchanged():
    steps = re.findall(r"self\.(_\w+)\(", inspect.getsource(PorterStemmer.stem))
    assert steps == list(_PORTER_ENDINGS), "nltk changed PorterStemmer's steps: update _PORTER_ENDINGS"


@pytest.mark.parametrize("name", ["porter-nltk", "lancaster", *SnowballStemmer.languages])
def test_stems_are_independent_of_order_and_threads(name):
    rng = np.random.default_rng(0)
    alphabet = {"arabic": "التكمنهويةبسف", "russian": "аеиоуявлмнст"}.get(name, "aeiouydglnrst")
    words = ["".join(rng.choice(list(alphabet), size)) for size in rng.integers(1, 10, 1000)]
    stem = get_stemmer(name)
    expected = stem(words)
    assert stem(words[::-1]) == expected[::-1]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(stem, [words] * 4)) == [expected] * 4
    if name == "arabic":
        assert expected == [SnowballStemmer(name).stem(word) or word for word in words]
