import numpy as np
import pytest

from covey.kernels.string_table import StringArray, StringTable, encode_lines


def make_string_array(strings):
    return StringArray.from_lines(encode_lines(strings))


@pytest.mark.parametrize("seed", range(3))
def test_ids_match_dictionary_while_table_grows(seed):
    rng = np.random.default_rng(seed)
    table, expected = StringTable(), {}
    for batch_size in (0, 1, 65, 3000, 3000):
        # The lengths span the limit for inline storage, and NUL equals the padding byte.
        strings = [
            "".join("a\0é"[index] for index in rng.integers(3, size=length))
            for length in rng.integers(20, size=batch_size)
        ]
        array = make_string_array(strings)
        assert table.find_ids(array).tolist() == [expected.get(string, -1) for string in strings]
        assert table.add_strings(array).tolist() == [
            expected.setdefault(string, len(expected)) for string in strings
        ]
        assert table.get_strings().tolist() == list(expected)
    assert len(table) > 2048
