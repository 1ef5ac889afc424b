"""HAC on a stored similarity matrix, for every linkage."""
