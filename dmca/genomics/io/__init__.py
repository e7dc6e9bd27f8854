"""Readers of genotypes, expression, covariates, positions and gene sets."""
