"""Compilation, threads, MPI ranks, resource limits, atomic files and console output."""
