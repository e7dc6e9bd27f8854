"""Blockwise regression of every gene on every marker, and storage of the significant pairs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import sparse

from dmca._types import split_range
from dmca.genomics.budget import ScanResources
from dmca.genomics.genome import Spans
from dmca.genomics.markers import Markers
from dmca.genomics.regression import Design
from dmca.genomics.waves import concatenate_blocks, open_executor
from dmca.kernels.elementwise import find_values_above_threshold
from dmca.resources.scratch import ScratchDirectory
from dmca.storage.sources import EntryBatch, EntrySource

PAIR_DTYPE = np.dtype([("marker", "i4"), ("gene", "i4"), ("r", "f8"), ("beta", "f8")])
LINK_DISPLAY_NAME = "the link snp-gene"
_MASKED_PAIR = np.array((-1, -1, 0, 0), PAIR_DTYPE)  # a task's record of a pair in the cis window
_GENE_BLOCK_SIZE = 1024  # so that a product is thresholded while it is in the CPU cache
_FLOAT32_TOLERANCE = 1e-5  # exceeds the rounding error of a float32 product of unit vectors


@dataclass(frozen=True, eq=False)
class Traits:
    """The expression and the covariates: all that a task needs besides its genotypes.

    Attributes
    ----------
    design : Design
    scores : ndarray of shape (genes, samples)
        The unit residuals of expression, as float32.
    residuals : ndarray of shape (genes, samples)
        The unscaled residuals, as float64.
    spans : Spans
        The genes' positions.
    cis_window : int
        Pairs within this many bases are masked.
    """

    design: Design
    scores: np.ndarray
    residuals: np.ndarray
    spans: Spans
    cis_window: int

    @classmethod
    def from_expression(
        cls, expression: np.ndarray, design: Design, spans: Spans, cis_window: int
    ) -> Traits:
        """Project the covariates out of genes x samples."""
        residuals, norms = design.compute_residuals(expression)
        scores = residuals.astype(np.float32)
        residuals *= norms[:, None]
        return cls(design, scores, residuals, spans, cis_window)

    @property
    def gene_count(self) -> int:
        return len(self.scores)

    def choose_block_size(self, p_value: float) -> int:
        """Return the markers per task, which bounds its genotypes and its expected null hits."""
        gene_count, sample_count = self.scores.shape
        return int(np.clip(min(2**18 / (p_value * gene_count), 2**20 / sample_count), 16, 2048))

    def find_hits(self, scores: np.ndarray, spans: Spans, min_r: float) -> tuple[EntryBatch, int]:
        """Threshold R = `scores` `self.scores`', of shape (markers, genes), in float32.

        Return the entries with |r| > `min_r` outside the cis window, and the number inside it.
        """
        hits, capacity = [], len(scores) * min(self.gene_count, _GENE_BLOCK_SIZE)
        products, indices = np.empty(capacity, np.float32), np.empty(capacity, np.int32)
        for block in split_range(self.gene_count, _GENE_BLOCK_SIZE):
            width = block.stop - block.start
            r = products[: len(scores) * width]
            np.matmul(scores, self.scores[block].T, out=r.reshape(-1, width))
            cells = indices[: find_values_above_threshold(r, np.float32(min_r), indices)]
            rows, genes = np.divmod(cells, width)
            hits.append((rows, genes + block.start, r[cells]))
        rows, genes, r = (np.concatenate(field) for field in zip(*hits, strict=True))
        is_cis = spans.take(rows).is_within(self.cis_window, self.spans.take(genes))
        return EntryBatch(rows[~is_cis], genes[~is_cis], r[~is_cis]), int(is_cis.sum())


class LinkedPairs:
    """The pairs of a marker and a gene that pass the threshold, in a scratch file.

    Attributes
    ----------
    shape : tuple of two ints
        The numbers of markers and genes.
    masked_count : int
        The number of pairs that pass the threshold inside the cis window.
    marker_degrees, gene_degrees : ndarray of int
        The number of pairs of each marker and each gene.
    max_r : ndarray of shape (genes,)
        The largest |r| of each gene.
    """

    def __init__(self, shape: tuple[int, int], scratch: ScratchDirectory) -> None:
        self.shape, self.masked_count = shape, 0
        self.marker_degrees, self.gene_degrees = (np.zeros(size, np.int64) for size in shape)
        self.max_r = np.zeros(shape[1])
        self._scratch = scratch  # the directory is deleted with its last reference
        self._path = Path(scratch.allocate_url())
        self._path.touch()

    def __len__(self) -> int:
        return int(self.gene_degrees.sum())

    def append_records(self, records: np.ndarray) -> None:
        """Store the records of `PAIR_DTYPE`, and count the masked ones."""
        is_masked = records["gene"] < 0
        self.masked_count += int(is_masked.sum())
        records = records[~is_masked]
        with self._path.open("ab") as stream:
            records.tofile(stream)
        np.add.at(self.marker_degrees, records["marker"], 1)
        np.add.at(self.gene_degrees, records["gene"], 1)
        np.maximum.at(self.max_r, records["gene"], np.abs(records["r"]))

    def iter_batches(self, batch_size: int = 2**19) -> Iterator[np.ndarray]:
        """Yield at least one batch of records, sorted by marker and then by gene."""
        for start in range(0, max(len(self), 1), batch_size):
            offset = start * PAIR_DTYPE.itemsize
            yield np.fromfile(self._path, PAIR_DTYPE, batch_size, offset=offset)

    def select_correlations(
        self, predicate: Callable[[np.ndarray], np.ndarray]
    ) -> sparse.csr_array:
        """Return markers x genes, with r for the records where `predicate(batch)` is true."""
        records = np.concatenate([batch[predicate(batch)] for batch in self.iter_batches()])
        return sparse.csr_array((records["r"], (records["marker"], records["gene"])), self.shape)

    def to_source(self, markers: Markers) -> EntrySource:
        """Return the link of r², SNPs x genes, with each marker's entries at its first SNP."""
        batches = (
            EntryBatch(
                markers.first_snps[batch["marker"]],
                batch["gene"],
                np.square(batch["r"], dtype=np.float32),
            )
            for batch in self.iter_batches()
        )
        shape = markers.snp_count, self.shape[1]
        return EntrySource(LINK_DISPLAY_NAME, shape, len(self), batches)


def find_pairs(
    resources: ScanResources, traits: Traits, markers: Markers, p_threshold: float
) -> LinkedPairs:
    """Return the pairs with a p-value below `p_threshold` outside the cis window."""
    pairs = LinkedPairs((len(markers), traits.gene_count), resources.scratch)
    min_r = traits.design.compute_critical_r(p_threshold)
    blocks = split_range(len(markers), traits.choose_block_size(p_threshold))
    with open_executor(resources, "link") as executor:
        shared_traits = executor.share_data(traits)
        for wave in executor.split_into_waves(blocks, "link"):
            genotypes, spans = markers.read_blocks(wave)
            indices = concatenate_blocks(np.r_[block] for block in wave)
            records = executor.map_row_blocks(
                _find_block_pairs, genotypes, spans, indices, shared_traits, min_r, dtype=PAIR_DTYPE
            )
            for chunk in executor.compute_chunks(records):
                pairs.append_records(chunk)
    return pairs


def _find_block_pairs(
    genotypes: np.ndarray, spans: np.ndarray, indices: np.ndarray, traits: Traits, min_r: float
) -> np.ndarray:
    """Search in float32, and compute r = g'y / |y| and beta = g'y / |x| of the hits in float64.

    Here x and y are the residuals of genotype and expression, and g = x / |x|.
    """
    scores = traits.design.compute_scores(genotypes)
    hits, masked_count = traits.find_hits(
        scores, Spans(*spans.T), max(min_r - _FLOAT32_TOLERANCE, 0)
    )
    rows, row_of_hit = np.unique(hits.rows, return_inverse=True)
    scores, norms = traits.design.compute_residuals(genotypes[rows].astype(np.float64))
    records = np.empty(len(row_of_hit), PAIR_DTYPE)
    records["marker"], records["gene"] = indices[hits.rows], hits.columns
    for block in split_range(traits.gene_count, _GENE_BLOCK_SIZE):
        selected = np.flatnonzero((hits.columns >= block.start) & (hits.columns < block.stop))
        block_rows, row_inverse = np.unique(row_of_hit[selected], return_inverse=True)
        genes, gene_inverse = np.unique(hits.columns[selected], return_inverse=True)
        residuals = traits.residuals[genes]
        products = (scores[block_rows] @ residuals.T)[row_inverse, gene_inverse]
        records["r"][selected] = products / np.linalg.norm(residuals, axis=1)[gene_inverse]
        records["beta"][selected] = products / norms[row_of_hit[selected]]
    records = records[np.argsort(hits.rows, kind="stable")]
    return np.append(records[np.abs(records["r"]) > min_r], _MASKED_PAIR.repeat(masked_count))
