"""Tiled matrices, their construction from sources, and the zarr format."""
