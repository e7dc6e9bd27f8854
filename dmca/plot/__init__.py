"""Plots of a fitted model or an eQTL study. Each draws on a matplotlib `ax` and returns it."""

import lazy_loader

# The report imports `selection` and `genome`, which must not load matplotlib.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
