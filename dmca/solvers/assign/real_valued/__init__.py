"""The default solver for real-valued matrices and covariates; see docs/methods/real-valued.md."""
