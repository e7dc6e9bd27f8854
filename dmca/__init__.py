"""Distributed multi-network cluster alignment."""

import lazy_loader

# __init__.pyi lists the public names. Each is imported on first use, so that `import dmca` and
# `dmca --help` do not load numpy, dask or numba.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
