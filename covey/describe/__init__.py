"""What a cluster is about: its name, top terms, central documents and metadata groups."""
