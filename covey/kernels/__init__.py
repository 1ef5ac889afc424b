"""Numba kernels and in-memory data structures. No module here reads or writes files."""
