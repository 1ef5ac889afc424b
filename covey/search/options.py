"""The choices and defaults that `covey search` and its Python call share."""

MODELS = ("bm25", "clusters")
DEFAULT_MODEL = "bm25"

GRAPH_METHODS = ("auto", "exact", "approximate")
DEFAULT_GRAPH_METHOD = "auto"
MAX_EXACT_GRAPH_DOCUMENTS = 100_000  # Above this, "auto" is approximate.

DEFAULT_TOP = 1000
DEFAULT_DISPLAYED_TOP = 10  # For a single query that is not written to a run file.

DEFAULT_MEASURES = ("MAP", "nDCG", "P@10", "nDCG@10", "R@100", "R@1000")

# Lucene's defaults for BM25.
DEFAULT_K1 = 1.2
DEFAULT_B = 0.75

# Anserini's defaults for RM3.
DEFAULT_FEEDBACK_DOCUMENTS = 10
DEFAULT_FEEDBACK_TERMS = 10
DEFAULT_FEEDBACK_WEIGHT = 0.5
