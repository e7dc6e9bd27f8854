"""Numba kernels on numpy arrays. They check no bounds, and import neither dask nor zarr."""
