"""Principal components of genotypes and of expression, for use as covariates.

Ancestry and relatedness affect the whole genome, so their components replicate between two
unlinked halves of it. A component that tags one chromosome, as all do in a cross, does not.
"""

import numpy as np
from scipy import linalg

from dmca._types import split_range
from dmca.errors import InputError
from dmca.genomics.budget import ScanResources
from dmca.genomics.cohort import MIN_DEGREES_OF_FREEDOM
from dmca.genomics.markers import Markers
from dmca.genomics.regression import Design

MAX_KINSHIP_MARKERS = 2**15
MAX_LINKAGE_MARKERS = 2**12
MIN_LINKAGE_R2 = 0.25
MIN_HALF_FRACTION = 0.2  # of the markers, for a split between chromosomes
Z_THRESHOLD = 1.5  # a component adds its z-score minus this to the evidence of replication
MIN_EVIDENCE = 3.0
_BLOCK_CELLS = 2**20
_BYTES_PER_SAMPLE_PAIR = 56  # seven float64 matrices of samples x samples
_RANK_TOLERANCE = 1e-6  # relative to the largest eigenvalue; the products are in float32


def compute_genotype_pcs(
    resources: ScanResources, markers: Markers, design: Design, pc_count: int | None
) -> np.ndarray:
    """Compute the leading eigenvectors of the kinship matrix, given the covariates.

    Parameters
    ----------
    resources : ScanResources
        Holds the memory budget.
    markers : Markers
        At most MAX_KINSHIP_MARKERS of them are read, evenly spaced in genome order.
    design : Design
        The covariates, which are projected out of the genotypes first.
    pc_count : int or None
        The number of components, or None for as many as replicate.

    Returns
    -------
    ndarray of shape (samples, components)
    """
    sample_count = len(design.basis)
    if pc_count == 0:
        return np.empty((sample_count, 0))
    _check_pc_count("genotype_pcs", pc_count or 0, design)
    linkage_bytes = 4 * sample_count * min(len(markers), MAX_LINKAGE_MARKERS)
    resources.require_memory(
        max(_BYTES_PER_SAMPLE_PAIR * sample_count**2, linkage_bytes),
        f"compute the kinship of {sample_count} samples (genotype_pcs=0 skips it)",
    )
    indices = _thin_indices(np.arange(len(markers)), MAX_KINSHIP_MARKERS)
    if pc_count is not None:
        return _compute_eigenvectors(_compute_kinship(markers, indices, design), pc_count)
    halves = _split_genome(markers, indices, design)
    first, second = (_compute_kinship(markers, half, design) for half in halves)
    pc_count = count_replicating_pcs(first, second, design)
    if pc_count == 0:
        return np.empty((sample_count, 0))
    first += second
    first += _compute_kinship(markers, np.setdiff1d(indices, np.concatenate(halves)), design)
    return _compute_eigenvectors(first, pc_count)


def compute_expression_pcs(
    resources: ScanResources, expression: np.ndarray, design: Design, pc_count: int
) -> np.ndarray:
    """Compute the leading principal components of standardised expression residuals.

    Parameters
    ----------
    resources : ScanResources
        Holds the memory budget.
    expression : ndarray of shape (genes, samples)
    design : Design
        The covariates, which are projected out first.
    pc_count : int

    Returns
    -------
    ndarray of shape (samples, components)
    """
    sample_count = len(design.basis)
    if pc_count == 0:
        return np.empty((sample_count, 0))
    _check_pc_count("expression_pcs", pc_count, design)
    resources.require_memory(
        _BYTES_PER_SAMPLE_PAIR * sample_count**2,
        f"compute the expression components of {sample_count} samples",
    )
    scores = design.compute_scores(expression)
    return _compute_eigenvectors(scores.T @ scores, pc_count)


def count_replicating_pcs(first: np.ndarray, second: np.ndarray, design: Design) -> int:
    """Count the leading components that replicate between two kinship matrices.

    Parameters
    ----------
    first, second : ndarray of shape (samples, samples)
        Kinship matrices of unlinked markers, with `design` projected out.
    design : Design

    Returns
    -------
    int
        The length of the leading run with the greatest sum of z - Z_THRESHOLD, where z is the
        mean over both directions, or 0 if that sum is below MIN_EVIDENCE.
    """
    if not (first.any() and second.any()):
        return 0
    forward = _compute_z_scores(first, second, design)
    backward = _compute_z_scores(second, first, design)
    length = min(len(forward), len(backward))
    evidence = np.cumsum((forward[:length] + backward[:length]) / 2 - Z_THRESHOLD)
    return int(evidence.argmax()) + 1 if length and evidence.max() >= MIN_EVIDENCE else 0


def _compute_z_scores(training: np.ndarray, held_out: np.ndarray, design: Design) -> np.ndarray:
    """Standardise v'Kv for the eigenvectors v of `training`, with K from `held_out`.

    Differences in heterozygosity replicate too, but are not kinship, so K loses the part that
    independent samples with its diagonal would give. Under random signs of v's entries, v'Kv then
    has mean 0 and variance 2 sum_ij (v_i v_j K_ij)².
    """
    vectors = _compute_eigenvectors(training, design.degrees_of_freedom - MIN_DEGREES_OF_FREEDOM)
    basis = design.basis
    residual_fractions = np.maximum(1 - np.square(basis).sum(axis=1), _RANK_TOLERANCE)
    kinship = np.diag(-held_out.diagonal() / residual_fractions)
    kinship -= basis @ (basis.T @ kinship)
    kinship -= (kinship @ basis) @ basis.T
    kinship += held_out
    quadratic_forms = np.einsum("ij,ij->j", vectors, kinship @ vectors)
    kinship **= 2
    vectors **= 2
    return quadratic_forms / np.sqrt(2 * np.einsum("ij,ij->j", vectors, kinship @ vectors))


def _compute_eigenvectors(gram: np.ndarray, max_count: int) -> np.ndarray:
    """Return the leading eigenvectors as columns, without those of the null space."""
    values, vectors = linalg.eigh(gram, driver="evd")
    rank = np.count_nonzero(values > _RANK_TOLERANCE * values[-1])
    return vectors[:, ::-1][:, : min(rank, max_count)].copy()


def _compute_kinship(markers: Markers, indices: np.ndarray, design: Design) -> np.ndarray:
    """Sum the outer products of the markers' standardised residuals, block by block."""
    sample_count = len(design.basis)
    kinship = np.zeros((sample_count, sample_count))
    for block in split_range(len(indices), max(_BLOCK_CELLS // sample_count, 1)):
        scores = design.compute_scores(markers.read_genotypes(indices[block]))
        kinship += scores.T @ scores
    return kinship


def _split_genome(
    markers: Markers, indices: np.ndarray, design: Design
) -> tuple[np.ndarray, np.ndarray]:
    """Split markers between chromosomes or, if that is too uneven, between linkage groups."""
    mapped = indices[markers.spans.chrom[indices] >= 0]
    halves = _split_between_groups(mapped, markers.spans.chrom[mapped])
    if min(map(len, halves)) >= MIN_HALF_FRACTION * len(indices):
        return halves
    indices = _thin_indices(indices, MAX_LINKAGE_MARKERS)
    return _split_between_groups(indices, _find_linkage_groups(markers, indices, design))


def _split_between_groups(indices: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Split at the boundary between group numbers that is nearest to the median marker."""
    cumulative_sizes = np.cumsum(np.bincount(groups, minlength=1))
    in_first_half = groups <= np.abs(cumulative_sizes - len(indices) / 2).argmin()
    return indices[in_first_half], indices[~in_first_half]


def _find_linkage_groups(markers: Markers, indices: np.ndarray, design: Design) -> np.ndarray:
    """Label each marker with the first marker that a chain of strong LD connects it to."""
    marker_count, sample_count = len(indices), len(design.basis)
    blocks = split_range(marker_count, max(_BLOCK_CELLS // max(marker_count, sample_count), 1))
    scores = np.empty((marker_count, sample_count), np.float32)
    for block in blocks:
        scores[block] = design.compute_scores(markers.read_genotypes(indices[block]))
    min_correlation = max(MIN_LINKAGE_R2**0.5, design.compute_critical_r(1 / marker_count**2))
    groups = np.arange(marker_count)
    for block in blocks:
        linked = np.abs(scores[block] @ scores[: block.stop].T) > min_correlation
        for row in linked[linked.sum(axis=1) > 1]:
            neighbours = groups[: block.stop][row]
            merged = np.zeros(marker_count, bool)
            merged[neighbours] = True
            groups[merged[groups]] = neighbours.min()
    return groups


def _thin_indices(indices: np.ndarray, max_count: int) -> np.ndarray:
    count = min(len(indices), max_count)
    return indices[np.arange(count) * len(indices) // count]


def _check_pc_count(parameter: str, pc_count: int, design: Design) -> None:
    max_count = design.degrees_of_freedom - MIN_DEGREES_OF_FREEDOM
    if pc_count > max_count:
        raise InputError(
            f"{parameter}={pc_count} leaves fewer than {MIN_DEGREES_OF_FREEDOM} degrees of "
            f"freedom with {len(design.basis)} samples. Give at most {max_count}."
        )
