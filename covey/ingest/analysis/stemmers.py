"""nltk's stemmers, as functions from a list of words to their stems."""

import builtins
from collections.abc import Callable
from functools import cache
from importlib.machinery import SourceFileLoader
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

lazy from nltk.stem.snowball import ArabicStemmer, SnowballStemmer

from covey.ingest.analysis.languages import DEFAULT_LANGUAGE
from covey.options import validate_choice

DEFAULT_STEMMER = "porter"
_MAX_WORD_LENGTH = 64  # Longer strings are not stemmed, since some stemmers recurse per character.

# Each suffix that a step of Porter's algorithm removes or replaces ends with one of that step's endings.
_PORTER_ENDINGS = {
    "_step1a": ("s",),
    "_step1b": ("ed", "ing"),
    "_step1c": ("y",),
    "_step2": ("ional", "nci", "izer", "li", "ation", "ator", "alism", "ness", "iti"),
    "_step3": ("icate", "ative", "alize", "iciti", "ical", "ful", "ness"),
    "_step4": ("al", "nce", "er", "ic", "ble", "nt", "ion", "ou", "ism", "ate", "iti", "ous", "ive", "ize"),
    "_step5a": ("e",),
    "_step5b": ("ll",),
}


@cache
def _import_nltk_module(name: str) -> ModuleType:
    """Return a private copy of a module of nltk, without running the `__init__` of its packages.

    Those import all of nltk, with scipy.stats and scikit-learn, which takes over a second. The
    copy is not entered in `sys.modules`, so a program's own `import nltk` is not affected.
    """

    def import_dependency(
        module_name: str,
        global_scope: Any = None,
        local_scope: Any = None,
        from_list: Any = (),
        level: int = 0,
    ) -> Any:
        if module_name.partition(".")[0] != "nltk":
            return builtins.__import__(module_name, global_scope, local_scope, from_list, level)
        return _import_nltk_module(module_name)

    spec: Any = find_spec("nltk")
    path = Path(spec.origin).parent.joinpath(*name.split(".")[1:])
    module = ModuleType(name)
    if path.is_dir():
        module.__dict__["__getattr__"] = lambda child: _import_nltk_module(f"{name}.{child}")
    else:
        module.__dict__["__builtins__"] = vars(builtins) | {"__import__": import_dependency}
        SourceFileLoader(name, f"{path}.py").exec_module(module)
    return module


def _stem_porter(words: list[str]) -> list[str]:
    """Stem `words` as nltk does in its ORIGINAL_ALGORITHM mode, but call only the steps that can match.

    See Porter (1980), "An algorithm for suffix stripping". Most words match no rule of a given step,
    so one `endswith` test replaces most calls. The steps are private nltk methods; a test fails if
    their names or order change.
    """
    porter = _import_nltk_module("nltk.stem.porter").PorterStemmer("ORIGINAL_ALGORITHM")
    all_endings = sum(_PORTER_ENDINGS.values(), ())
    candidate_indices = [
        index
        for index, word in enumerate(words)
        if word.endswith(all_endings) and len(word) <= _MAX_WORD_LENGTH
    ]
    candidates = [words[index] for index in candidate_indices]
    for name, endings in _PORTER_ENDINGS.items():
        step = getattr(porter, name)
        candidates = [step(word) if word.endswith(endings) else word for word in candidates]
    stems = list(words)
    for index, stem in zip(candidate_indices, candidates, strict=True):
        stems[index] = stem or words[index]
    return stems


def _stem_arabic(word: str) -> str:
    """Stem `word` with a new instance, since nltk's Arabic stemmer keeps flags from previous words."""
    return ArabicStemmer().stem(word)


def get_language_stemmer_name(language: str) -> str:
    """Return the default stemmer of `language`, which is "none" if nltk has no Snowball stemmer for it."""
    if language == DEFAULT_LANGUAGE:
        return DEFAULT_STEMMER
    return language if language in SnowballStemmer.languages else "none"


@cache
def get_stemmer(name: str) -> Callable[[list[str]], list[str]]:
    """Return the function from words to stems for `name`. A word whose stem is empty is unchanged."""
    if name == "none":
        return list
    if name == "porter":
        return _stem_porter
    if name == "porter-nltk":
        stem = _import_nltk_module("nltk.stem.porter").PorterStemmer().stem
    elif name == "lancaster":
        lancaster = _import_nltk_module("nltk.stem.lancaster").LancasterStemmer()
        # Otherwise the first `stem` call builds the rule table, which other threads can see half-built.
        lancaster.parseRules()
        stem = lancaster.stem
    elif name == "arabic":
        stem = _stem_arabic
    else:
        languages = [language for language in SnowballStemmer.languages if language != "porter"]
        validate_choice(
            "stemmer", name, ["porter", "porter-nltk", "lancaster", "snowball", "none", *languages]
        )
        stem = SnowballStemmer("english" if name == "snowball" else name).stem
    return lambda words: [stem(word) or word if len(word) <= _MAX_WORD_LENGTH else word for word in words]
