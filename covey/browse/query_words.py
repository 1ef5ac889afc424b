"""The words of a query that cannot match any document, and the reason for each."""

import numpy as np

from covey.index.collection import Collection
from covey.ingest.analysis.analyzer import Analyzer, normalize_words
from covey.ingest.queries import build_query_weights


def find_dropped_words(collection: Collection, query: str) -> dict[str, str]:
    """Return the reason why each whitespace-separated word of `query` that has no term was dropped."""
    words = list(dict.fromkeys(query.split()))
    if not words:
        return {}
    analyzer = Analyzer(collection.analysis)
    reasons = {}
    for index in np.flatnonzero(np.diff(build_query_weights(collection, words).indptr) == 0).tolist():
        parts = normalize_words([words[index]], analyzer.version)
        if not parts:
            reason = "has no letters or digits"
        elif any(map(analyzer.extract_words, parts)):
            reason = "is not in this collection"
        elif len(parts) == 1:
            reason = "is a stop word"
        else:
            reason = "consists of the stop words " + " and ".join(f"“{part}”" for part in parts)
        reasons[words[index]] = reason
    return reasons
