"""Draws the entries of one planted matrix, independently of how it is split into blocks.

The expected weight of entry (i, j) is proportional to theta_i theta_j B[z_i, z_j], where theta is a
node's propensity, z its cluster, and B the k x k' matrix of relative block densities.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from dmca.kernels.random import build_alias_tables, derive_seed, draw_from_alias_tables

_DENSE_CHUNK_SIZE = 2048


@dataclass(frozen=True)
class PlantedDomain:
    """The cluster z and the propensity theta of each node. The propensities have mean 1."""

    labels: np.ndarray
    propensities: np.ndarray

    @property
    def cluster_fractions(self) -> np.ndarray:
        """Each cluster's fraction of the total propensity."""
        return np.bincount(self.labels, self.propensities) / len(self.labels)


class SparseEntrySampler:
    """Draws Poisson counts with a mean of `degree` entries for each row.

    Each entry of a row draws a column cluster, and then a node of that cluster. Entries are
    numbered across rows, and a range of rows advances the random streams to its first entry.

    Parameters
    ----------
    rows, columns : PlantedDomain
        The same object for a network, whose diagonal is then zero.
    density : numpy.ndarray
        The relative block densities B.
    degree : float
        The mean number of draws for each row.
    seed : numpy.uint64
        The seed of this matrix.
    """

    def __init__(
        self,
        rows: PlantedDomain,
        columns: PlantedDomain,
        density: np.ndarray,
        degree: float,
        seed: np.uint64,
    ) -> None:
        rates = density * columns.cluster_fractions
        row_means = rows.propensities * (degree * rates.sum(axis=1))[rows.labels]
        self._row_offsets = np.append(0, np.random.default_rng(seed).poisson(row_means).cumsum())
        self._seed, self._row_labels, self._is_network = seed, rows.labels, rows is columns
        self._column_cluster_count = np.int32(rates.shape[1])
        rate_offsets = np.arange(0, rates.size + 1, self._column_cluster_count)
        self._block_tables = build_alias_tables(rates.ravel(), rate_offsets)
        self._columns_by_cluster = np.argsort(columns.labels, kind="stable").astype(np.int32)
        self._member_tables = build_alias_tables(
            columns.propensities[self._columns_by_cluster].astype(np.float64),
            np.append(0, np.bincount(columns.labels).cumsum()),
        )

    @property
    def draw_count(self) -> int:
        """The number of entries in the matrix before duplicates are added."""
        return int(self._row_offsets[-1])

    def draw_rows(self, start: int, stop: int) -> sparse.csr_array:
        """Return the rows `start` to `stop` in canonical CSR form."""
        offsets = self._row_offsets[start : stop + 1] - self._row_offsets[start]
        counts = np.diff(offsets)
        row_clusters = np.repeat(self._row_labels[start:stop], counts)
        uniforms = partial(self._draw_uniforms, start, stop)
        blocks = draw_from_alias_tables(self._block_tables, row_clusters, uniforms("block"))
        column_clusters = blocks - row_clusters * self._column_cluster_count
        members = draw_from_alias_tables(self._member_tables, column_clusters, uniforms("member"))
        columns = self._columns_by_cluster[members]
        values = np.ones(len(columns), np.float32)
        if self._is_network:
            values[columns == np.repeat(np.arange(start, stop), counts)] = 0
        offsets = offsets.astype(sparse.get_index_dtype(maxval=offsets[-1]))
        shape = stop - start, len(self._columns_by_cluster)
        block = sparse.csr_array((values, columns, offsets), shape)
        block = block.tocsc().tocsr()  # two counting sorts are faster than sorting each row
        block.sum_duplicates()
        block.eliminate_zeros()
        return block

    def _draw_uniforms(self, start: int, stop: int, stream_name: str) -> np.ndarray:
        """Return one number in [0, 1) for each entry of the rows `start` to `stop`."""
        first, last = int(self._row_offsets[start]), int(self._row_offsets[stop])
        bit_generator = np.random.PCG64(derive_seed(self._seed, stream_name)).advance(first)
        return np.random.Generator(bit_generator).random(last - first)


def create_dense_entries(
    rows: PlantedDomain, columns: PlantedDomain, density: np.ndarray, seed: np.uint64
) -> Any:
    """Return a lazy dask array of exponential weights with means theta_i theta_j B[z_i, z_j]."""
    import dask.array as da

    operands: list[Any] = []
    for domain, axis in (rows, "i"), (columns, "j"):
        for vector in domain.labels, domain.propensities, np.arange(len(domain.labels)):
            operands += [da.from_array(vector, _DENSE_CHUNK_SIZE), axis]
    draw_chunk = partial(_draw_dense_chunk, density.astype(np.float32), seed)
    meta = np.empty((0, 0), np.float32)
    return da.blockwise(draw_chunk, "ij", *operands, meta=meta, align_arrays=False)


def _draw_dense_chunk(density: np.ndarray, seed: np.uint64, *vectors: np.ndarray) -> np.ndarray:
    row_labels, row_propensities, rows, column_labels, column_propensities, columns = vectors
    weights = (density.take(column_labels, axis=1) * column_propensities)[row_labels]
    weights *= row_propensities[:, None]
    rng = np.random.default_rng(derive_seed(seed, rows[0], columns[0]))
    weights *= rng.standard_exponential(weights.shape, np.float32)
    return weights
