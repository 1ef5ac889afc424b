import numpy as np
import pytest

from covey.describe import tokens


def test_words_keep_inner_punctuation():
    expected = ["U.S.", "AT&T\u2019s", "C++", ",", "ASP.NET", "in", "São", "Paulo", "."]
    assert tokens.split_tokens("U.S. AT&T\u2019s C++, ASP.NET in São Paulo.") == expected


@pytest.mark.parametrize("seed", range(5))
def test_latin_pattern_matches_the_general_one(seed):
    rng = np.random.default_rng(seed)
    fragments = [*tokens._LATIN_CHARACTERS, *["a", "B.", "NET", ".", "'", "-", "++", "#", " ", "\n"] * 60]
    text = "".join(fragments[index] for index in rng.integers(len(fragments), size=5000))
    # A combining mark makes the second text take the general pattern.
    assert [*tokens.split_tokens(text), "e\u0301"] == tokens.split_tokens(f"{text} e\u0301")
