"""The choices that the command line and the Python calls share. The first of each is the default."""

import re
from collections.abc import Iterable, Sequence
from numbers import Integral, Real

from covey.errors import InputError, format_option
from covey.input_formats import READERS

WEIGHTINGS = ("tfidf", "tf", "bm25", "ltc")
REPRESENTATIONS = (
    "terms",
    "embeddings",
    "hybrid",
)  # The default is "hybrid" for a collection with embeddings.
DEFAULT_EMBEDDING_MODEL = "minishlab/potion-base-8M"
PRESETS = ("tight", "fast", "paper")
LINKAGES = ("average", "cathey", "cohesion", "single", "complete")
HIERARCHY_LINKAGES = ("single", "average")
ENGINES = ("auto", "matrix", "matrix-free")
ORDERS = ("file", "random", "unique-ascending")
FITS = ("first", "best")
BASELINES = ("bisecting", "refined", "sklearn")
MAX_DEFAULT_BASELINE_K = 2048  # Above this k, a baseline is built only if it is requested by name.
TABLE_FORMATS = ("table", "json", "markdown", "latex")
EXPERIMENT_PARTS = ("buckshot", "hac", "timing", "single-pass")
EXPERIMENT_KS = (32, 64, 128, 256, 512)
DATE_ORDERS = ("dmy", "mdy")
COSINE_BOUNDS = (-1, 1)


def validate_choice(option: str, value: str, choices: Sequence[str]) -> str:
    """Return `value` if it is one of `choices`."""
    if value not in choices:
        raise InputError(f"{option} cannot be {value!r}. Choose from {', '.join(choices)}.")
    return value


def validate_positive_integer(option: str, value: object) -> int:
    """Return `value` as an int if it is an integer of 1 or more."""
    if not isinstance(value, Integral) or int(value) < 1:
        raise InputError(f"{option} cannot be {value!r}. Pass an integer, 1 or more.")
    return int(value)


def validate_range(option: str, value: object, bounds: tuple[float, float]) -> float:
    """Return `value` as a float if it is a number in the closed interval `bounds`."""
    minimum, maximum = bounds
    if not isinstance(value, Real) or not minimum <= float(value) <= maximum:
        raise InputError(f"{option} cannot be {value!r}. Pass a number from {minimum} to {maximum}.")
    return float(value)


def validate_cluster_count(k: object, document_count: int, location: str, option: str | None = None) -> int:
    """Return `k` if it is from 1 to `document_count`, the number of nonempty documents in `location`.

    Error messages call the parameter `option`, by default `k` or `-k`.
    """
    option = option or format_option("k")
    cluster_count = validate_positive_integer(option, k)
    if cluster_count > document_count:
        raise InputError(
            f"{location}: cannot make {k} clusters of {document_count} documents with terms. "
            f"Pass a lower {option}."
        )
    return cluster_count


def validate_level_counts(k: object) -> list[int]:
    """Return the cluster count of each level in `k`, a sequence of distinct positive integers, in ascending order."""
    option = format_option("k")
    items = k if isinstance(k, Iterable) and not isinstance(k, str) else [k]
    counts = sorted(validate_positive_integer(option, item) for item in items)
    if not counts or len(set(counts)) < len(counts):
        raise InputError(f"{option} cannot be {k!r}. Pass a different cluster count for each level.")
    return counts


def validate_threshold(threshold: float | None) -> float:
    """Return `threshold` as a float if it is a valid cosine."""
    return validate_range(format_option("threshold"), threshold, COSINE_BOUNDS)


def parse_size(size: int | str) -> int:
    """Return the bytes in a size such as 512M, 1.5GB or 2GiB. Units are powers of 1024."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *([kmgt]?)(?:i?b)?", str(size).strip().lower())
    if not match:
        raise InputError(f"{size!r} is not a size. Write it like 512M or 4G.")
    return int(float(match[1]) * 1024 ** " kmgt".index(match[2] or " "))


INPUT_FORMATS = tuple(reader.name for reader in READERS)
DUPLICATE_POLICIES = ("stop", "first", "rename")
