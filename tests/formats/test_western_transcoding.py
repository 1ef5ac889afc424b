import numpy as np
import pytest

from covey.formats.encodings import convert_to_utf8


@pytest.mark.parametrize("seed", range(10))
def test_windows_1252_matches_the_codec(seed):
    rng = np.random.default_rng(seed)
    words = rng.choice(
        ["the", "harbour", "of", "and", "tides", "café", "“so”", "€5", "naïve"],
        400,
        p=[0.19] * 5 + [0.0125] * 4,
    )
    text = f"é {' '.join(words)} …"
    assert convert_to_utf8(text.encode("cp1252"), None) == (text.encode(), "windows-1252")
