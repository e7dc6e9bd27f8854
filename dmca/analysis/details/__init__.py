"""Embeddings, probabilities and hierarchies, which are derived from any finished solution."""
