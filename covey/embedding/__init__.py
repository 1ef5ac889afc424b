"""Adding embeddings to a collection: models, and vectors that users already have."""
