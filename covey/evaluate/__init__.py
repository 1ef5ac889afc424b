"""Cluster metrics, baselines and significance tests."""
