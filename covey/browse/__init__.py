"""The local web application: Scatter/Gather over a collection's clusters."""
