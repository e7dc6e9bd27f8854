"""A sample of nodes that represents small clusters as well as large ones."""

from typing import NamedTuple

import numpy as np

from dmca.kernels.random import draw_uniform

type SampleParts = list[tuple[np.ndarray, ...]]  # by block: the labels, and the rows of each array


class StratifiedSampler(NamedTuple):
    """Selects a node with the probability `rates[label]`, and none with the label -1."""

    rates: np.ndarray
    seed: np.uint64

    @classmethod
    def from_sizes(cls, sizes: np.ndarray, count: int, seed: np.uint64) -> StratifiedSampler:
        """Return a sampler that takes about `count` nodes of each cluster."""
        return cls(np.minimum(count / np.maximum(sizes, 1), 1), seed)

    def take_rows(self, nodes: slice, labels: np.ndarray, *arrays: np.ndarray) -> SampleParts:
        """Return a block's part of the sample, as the summary of a pass."""
        draws = draw_uniform(self.seed, nodes.start, nodes.stop, 1)[:, 0]
        indices = np.flatnonzero(draws < np.append(self.rates, 0)[labels])
        return [tuple(array[indices] for array in (labels, *arrays))]


def concatenate_sample(parts: SampleParts) -> list[np.ndarray]:
    """Return the labels of a sample, and then its rows of each array."""
    return [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]
