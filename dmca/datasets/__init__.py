"""Generated data sets with their true clusters and associations. Nothing is downloaded."""

from dmca.datasets.dataset import Dataset
from dmca.datasets.papers import bipartite_modules, toy
from dmca.datasets.planted_model import planted

__all__ = ["Dataset", "bipartite_modules", "planted", "toy"]
