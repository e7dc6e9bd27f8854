"""The permutation test of associations between SNP clusters and gene clusters.

An association's statistic is the evidence for its lead marker from the n most strongly linked genes
of its gene cluster. A permutation's statistic is the maximum of that evidence over all markers and
all sets of n genes. It bounds the statistic of any clustering, so no model has to be refitted.

Without covariates, samples are exchangeable under the null hypothesis and are permuted. With
covariates they are not: the variances of genotype and expression may both depend on the population.
The test then flips the signs of random samples' genotype residuals, which keeps each sample's
variance, the LD and the co-expression (the wild bootstrap; Winkler et al. 2014).
"""

from dataclasses import dataclass
from math import ceil

import numpy as np

from dmca._types import split_range
from dmca.driver.context import FitContext
from dmca.genomics.budget import ScanResources
from dmca.genomics.genome import Spans
from dmca.genomics.loci import MIN_LOCUS_GENES
from dmca.genomics.markers import Markers
from dmca.genomics.pairs import Traits
from dmca.genomics.regression import Design
from dmca.genomics.waves import concatenate_blocks, open_executor
from dmca.kernels.random import derive_seed, draw_uniform
from dmca.storage.sources import EntryBatch

NULL_HYPOTHESIS = "Given the covariates, expression is independent of genotype."
GENE_SET_SIZES = np.array([MIN_LOCUS_GENES, 10, 30, 100, 1000])  # the values of n
EVIDENCE_P_THRESHOLD = 1e-3  # a gene's evidence is its LOD score minus that of this p-value
MIN_PERMUTATIONS = 20
_MAX_DEFAULT_PERMUTATIONS = 200
_PERMUTATIONS_PER_TASK = 10
_DEFAULT_MULTIPLICATIONS = 2e11  # of the default permutations together: a few seconds
_MULTIPLICATIONS_PER_STAGE = 4e12  # between checkpoints: about a minute
_LOD_TAIL_SCALE = 1 / np.log(10)  # of the exponential tail of a null LOD score


def choose_permutation_count(markers: Markers, traits: Traits) -> int:
    """Return the default number of permutations, which is lower for larger studies."""
    count = _DEFAULT_MULTIPLICATIONS / (len(markers) * traits.scores.size)
    return int(np.clip(count, MIN_PERMUTATIONS, _MAX_DEFAULT_PERMUTATIONS))


def compute_evidence(hits: EntryBatch, row_count: int, design: Design) -> np.ndarray:
    """Return rows x GENE_SET_SIZES: the sum of each row's n largest excess LOD scores.

    `hits` has the correlations that pass EVIDENCE_P_THRESHOLD. A row's scores are capped at its
    third largest, so that one or two genes give no evidence.
    """
    threshold = design.compute_lod(design.compute_critical_r(EVIDENCE_P_THRESHOLD))
    excess = design.compute_lod(hits.values) - threshold
    order = np.lexsort((-excess, hits.rows))
    rows, excess = hits.rows[order], excess[order]
    ranks = np.arange(len(rows)) - np.searchsorted(rows, rows)
    caps = np.bincount(rows, excess * (ranks == MIN_LOCUS_GENES - 1), row_count)
    excess = np.clip(excess, 0, caps[rows])
    return np.column_stack(
        [np.bincount(rows, excess * (ranks < size), row_count) for size in GENE_SET_SIZES]
    )


@dataclass(frozen=True, eq=False)
class NullDistribution:
    """The maximum evidence of each permutation, of shape (permutations, GENE_SET_SIZES)."""

    maxima: np.ndarray

    def compute_statistics(self, evidence: np.ndarray) -> np.ndarray:
        """Return the maximum over n of (log(1 + evidence) - location) / scale, for each row.

        The location and scale are the moment estimates of a Gumbel law for log(1 + `maxima`).
        """
        log_maxima = np.log1p(self.maxima)
        scale = log_maxima.std(axis=0, ddof=1) * np.sqrt(6) / np.pi
        location = log_maxima.mean(axis=0) - np.euler_gamma * scale
        scale *= 1 + 1 / np.sqrt(len(log_maxima))  # adds a standard error of the estimate
        scale = np.maximum(scale, _LOD_TAIL_SCALE / np.exp(location))  # all maxima may be 0
        return ((np.log1p(evidence) - location) / scale).max(axis=1)

    def compute_p_values(self, evidence: np.ndarray) -> np.ndarray:
        """Return family-wise p-values, with a Bonferroni correction for the values of n."""
        tail = -np.expm1(-np.exp(-self.compute_statistics(evidence)))
        return np.minimum(len(GENE_SET_SIZES) * tail, 1)


def sample_null_distribution(
    context: FitContext,
    resources: ScanResources,
    traits: Traits,
    markers: Markers,
    permutation_count: int,
    seed: int,
) -> NullDistribution:
    """Run the permutations in stages, each of which `context` may save as a checkpoint."""
    sample_count = traits.scores.shape[1]
    draws = draw_uniform(derive_seed(seed, "shuffle samples"), 0, permutation_count, sample_count)
    stage_size = ceil(_MULTIPLICATIONS_PER_STAGE / (len(markers) * traits.scores.size))
    maxima = []
    for stage in split_range(permutation_count, stage_size):
        title = f"shuffles {stage.start + 1}-{stage.stop} of {permutation_count}"
        arguments = resources, traits, markers, draws[stage], title
        maxima.append(context.run_stage("shuffles", _compute_maxima, *arguments))
    return NullDistribution(np.vstack(maxima))


def _compute_maxima(
    resources: ScanResources, traits: Traits, markers: Markers, draws: np.ndarray, title: str
) -> np.ndarray:
    """Return the maximum evidence over all markers, for each row of uniform `draws`.

    The blockwise indices are m (markers), s (samples), f (span fields), p (permutations) and n.
    """
    blocks = split_range(len(markers), traits.choose_block_size(EVIDENCE_P_THRESHOLD))
    draw_array = concatenate_blocks(
        draws[rows] for rows in split_range(len(draws), _PERMUTATIONS_PER_TASK)
    )
    maxima = np.zeros((len(draws), len(GENE_SET_SIZES)))
    with open_executor(resources, "shuffles") as executor:
        shared_traits = executor.share_data(traits)
        for wave in executor.split_into_waves(blocks, title):
            genotypes, spans = markers.read_blocks(wave)
            block_maxima = executor.apply_blockwise(
                _compute_block_maxima,
                "mpn",
                *(genotypes, "ms", spans, "mf", draw_array, "ps", shared_traits, None),
                adjust_chunks={"m": 1},
                new_axes={"n": len(GENE_SET_SIZES)},
                meta=np.empty((0, 0, 0)),
            )
            chunks = np.concatenate(executor.compute_chunks(block_maxima), axis=1)
            maxima = np.maximum(maxima, chunks.reshape(block_maxima.shape).max(axis=0))
    return maxima


def _compute_block_maxima(
    genotypes: np.ndarray, spans: np.ndarray, draws: np.ndarray, traits: Traits
) -> np.ndarray:
    """Permute the genotype residuals, project the covariates out again, and find the maxima."""
    design = traits.design
    residuals = design.compute_scores(genotypes)
    min_r, maxima = design.compute_critical_r(EVIDENCE_P_THRESHOLD), []
    for draw in draws:
        if design.has_covariates:
            permuted = residuals * np.copysign(1, draw - 0.5)
        else:
            permuted = residuals[:, draw.argsort(kind="stable")]
        hits, _ = traits.find_hits(design.compute_scores(permuted), Spans(*spans.T), min_r)
        maxima.append(compute_evidence(hits, len(residuals), design).max(axis=0))
    return np.array([maxima])
