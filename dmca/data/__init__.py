"""MultiNetwork, and import from readers into a store."""
