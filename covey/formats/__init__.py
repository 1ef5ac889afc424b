"""File formats and byte streams, independent of any collection."""
