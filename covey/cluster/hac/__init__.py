"""Hierarchical agglomerative clustering (HAC), and the trees that it builds."""
