"""Exact average-link and single-link HAC in linear memory."""
