"""From source files to documents to term counts."""
