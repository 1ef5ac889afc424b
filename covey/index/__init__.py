"""The collection on disk: its manifest, segments, term weighting and stored runs."""
