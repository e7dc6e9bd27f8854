"""The default solver of MCA, which searches one-hot factors directly."""
