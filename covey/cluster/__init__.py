"""Clustering methods, their registry, and their scikit-learn estimators."""
