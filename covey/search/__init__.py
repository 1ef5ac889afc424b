"""BM25, document expansion and selective search."""
