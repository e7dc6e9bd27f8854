"""SNP filtering by call rate and allele frequency, and merging of duplicate SNPs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import dask.array as da
import numpy as np
import pandas as pd

from dmca._types import split_range
from dmca.errors import InputError
from dmca.genomics.budget import ScanResources
from dmca.genomics.cohort import Cohort
from dmca.genomics.genome import Spans
from dmca.genomics.regression import center_rows
from dmca.genomics.waves import concatenate_blocks, open_executor

MIN_CALL_RATE = 0.5
_PLOIDIES = (4, 6, 8)
_BLOCK_CELLS = 2**20
_SNP_STATISTICS = np.dtype(
    [("mean", "f4"), ("low", "f4"), ("high", "f4"), ("call_rate", "f8"), ("digest", "u8")]
)


@dataclass(frozen=True, eq=False)
class Markers:
    """The tested markers in genome order. A marker is a chromosome's SNPs with equal genotypes.

    Attributes
    ----------
    first_snps : ndarray of shape (markers,)
        The index of each marker's first SNP, which represents it in the link and the network.
    spans : Spans
        The interval from each marker's first SNP to its last.
    marker_of_snp : ndarray of shape (SNPs,)
        The index of each SNP's marker, or -1 if the SNP was filtered out.
    dropped_counts : dict of str to int
        The number of filtered SNPs by reason.
    read_snps : callable
        Maps SNP indices to their genotypes.
    """

    first_snps: np.ndarray
    spans: Spans
    marker_of_snp: np.ndarray
    dropped_counts: dict[str, int]
    read_snps: Callable[[np.ndarray], np.ndarray]

    def __len__(self) -> int:
        return len(self.first_snps)

    @property
    def snp_count(self) -> int:
        return len(self.marker_of_snp)

    def get_representatives(self) -> np.ndarray:
        """Return the first SNP of each SNP's marker. A filtered SNP represents itself."""
        is_dropped = self.marker_of_snp < 0
        return np.where(is_dropped, np.arange(self.snp_count), self.first_snps[self.marker_of_snp])

    def read_genotypes(self, markers: np.ndarray | slice) -> np.ndarray:
        """Return markers x samples as float32, with NaN for missing calls."""
        return self.read_snps(self.first_snps[markers])

    def read_blocks(self, blocks: Sequence[np.ndarray | slice]) -> tuple[da.Array, da.Array]:
        """Return dask arrays with a chunk for each block: genotypes, and the fields of `spans`."""
        return (
            concatenate_blocks(map(self.read_genotypes, blocks)),
            concatenate_blocks(np.column_stack(self.spans.take(block)) for block in blocks),
        )


def select_markers(
    resources: ScanResources, cohort: Cohort, snps: Spans, min_maf: float
) -> Markers:
    """Read the genotypes once, filter the SNPs, and merge duplicates."""
    table = _compute_snp_statistics(resources, cohort).assign(chrom=snps.chrom, position=snps.start)
    low_code, high_code = _infer_homozygote_codes(table, cohort)
    frequency = (table["mean"] - low_code) / max(high_code - low_code, 1)
    is_called = table.call_rate >= MIN_CALL_RATE
    is_rare = (np.minimum(frequency, 1 - frequency) < min_maf - 1e-6) | (table.low == table.high)
    selected = table[is_called & ~is_rare].sort_values(["chrom", "position"], kind="stable")
    if selected.empty:
        raise InputError(
            f"{cohort.genotype.label}: no SNP has a minor allele frequency of {min_maf:g} and a "
            "call in half the samples. Lower --maf, or check the file."
        )
    duplicates = selected.reset_index(names="snp").groupby(["chrom", "digest"], sort=False)
    marker_of_snp = np.full(len(table), -1)
    marker_of_snp[selected.index] = duplicates.ngroup()
    first_snps = duplicates.snp.first().to_numpy()
    last_snps = duplicates.snp.last().to_numpy()
    spans = Spans(snps.chrom[first_snps], snps.start[first_snps], snps.start[last_snps])
    dropped_counts = {
        "mostly_missing": int((~is_called).sum()),
        "rare": int((is_called & is_rare).sum()),
    }
    return Markers(first_snps, spans, marker_of_snp, dropped_counts, cohort.read_genotypes)


def _compute_snp_statistics(resources: ScanResources, cohort: Cohort) -> pd.DataFrame:
    """Return the columns of `_SNP_STATISTICS` for each SNP."""
    sample_count = len(cohort.samples)
    blocks = split_range(len(cohort.genotype.names), max(_BLOCK_CELLS // sample_count, 1))
    multipliers = np.random.default_rng(0).integers(2**64, size=sample_count, dtype="u8") | 1
    chunks = []
    with open_executor(resources, "filter") as executor:
        shared_multipliers = executor.share_data(multipliers)
        for wave in executor.split_into_waves(blocks, "SNP filter"):
            genotypes = concatenate_blocks(cohort.read_genotypes(np.r_[block]) for block in wave)
            statistics = executor.map_row_blocks(
                _summarize_block, genotypes, shared_multipliers, dtype=_SNP_STATISTICS
            )
            chunks += executor.compute_chunks(statistics)
    return pd.DataFrame(np.concatenate(chunks))


def _summarize_block(genotypes: np.ndarray, hash_multipliers: np.ndarray) -> np.ndarray:
    statistics = np.empty(len(genotypes), _SNP_STATISTICS)
    _, statistics["mean"], call_counts = center_rows(genotypes)
    statistics["low"] = np.fmin.reduce(genotypes, axis=1)
    statistics["high"] = np.fmax.reduce(genotypes, axis=1)
    statistics["call_rate"] = call_counts / genotypes.shape[1]
    # The mantissa of an integer ends in zero bits, which would weaken a multiplicative hash.
    bits = genotypes.view(np.uint32)
    bits = bits ^ (bits >> np.uint32(23))
    statistics["digest"] = np.einsum("ij,j->i", bits, hash_multipliers, dtype=np.uint64)
    return statistics


def _infer_homozygote_codes(table: pd.DataFrame, cohort: Cohort) -> tuple[float, float]:
    """Return the codes of the two homozygotes: 0 and 2, 1 and 2, -1 and 1, or 0 and the ploidy."""
    low_code, high_code = np.round([table.low.min(), table.high.max()])
    if high_code - low_code > 2 and not (low_code == 0 and high_code in _PLOIDIES):
        snp = table.low.idxmin() if low_code < 0 else table.high.idxmax()
        value = table.low[snp] if low_code < 0 else table.high[snp]
        raise InputError(
            f"{cohort.genotype.label}: the values range from {table.low.min():g} to "
            f"{table.high.max():g}, but genotypes are allele counts such as 0, 1 and 2. If "
            f"{value:g} (at {cohort.genotype.names[snp]!r}) marks a missing call, give "
            f"--missing={value:g}."
        )
    return low_code, high_code
