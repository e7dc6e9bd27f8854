"""Coordinates of SNPs and genes on one set of chromosomes, and the distances between them."""

import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dmca.errors import DataWarning, InputError
from dmca.genomics.chromosomes import unify_chromosome_names
from dmca.genomics.io.positions import MAX_COORDINATE, Positions
from dmca.io.identifiers import Synonyms, format_examples, match_names

_MAX_COMPACT_CHROMOSOME_LENGTH = 20_000_000


class Spans(NamedTuple):
    """Inclusive intervals in bases. `chrom` is an index into `Genome.chromosomes`, or -1."""

    chrom: np.ndarray
    start: np.ndarray
    end: np.ndarray

    def take(self, indices: Any) -> Spans:
        return Spans(*(field[indices] for field in self))

    def is_within(self, window: int, other: Spans) -> np.ndarray:
        """Whether each interval is within `window` bases of `other`'s. False if `window` is 0."""
        gap = np.maximum(self.start - other.end, other.start - self.end)
        return (self.chrom == other.chrom) & (self.chrom >= 0) & (gap <= window) & (window > 0)


@dataclass(frozen=True, eq=False)
class Genome:
    """The chromosome names, and the interval of each SNP and each gene."""

    chromosomes: list[str]
    snps: Spans
    genes: Spans

    @property
    def is_known(self) -> bool:
        """Whether there are positions for both SNPs and genes."""
        return bool((self.snps.chrom >= 0).any() and (self.genes.chrom >= 0).any())

    @property
    def default_cis_window(self) -> int:
        """1 Mb, or 100 kb in a compact genome such as yeast's."""
        max_coordinate = max(self.snps.end.max(), self.genes.end.max())
        return 1_000_000 if max_coordinate > _MAX_COMPACT_CHROMOSOME_LENGTH else 100_000

    def list_unshared_chromosomes(self) -> list[str]:
        """Return the chromosomes that have only SNPs or only genes."""
        indices = np.setxor1d(self.snps.chrom, self.genes.chrom)
        return [self.chromosomes[index] for index in indices[indices >= 0]]

    def to_frame(self, spans: Spans) -> pd.DataFrame:
        """Return the columns chrom, position and end, with NA for unknown positions."""
        chrom = pd.Categorical.from_codes(spans.chrom, self.chromosomes, ordered=True)
        frame = pd.DataFrame({"position": spans.start, "end": spans.end}, dtype="Int64")
        frame.loc[spans.chrom < 0] = pd.NA
        frame.insert(0, "chrom", chrom)
        return frame

    def find_nearest_genes(self) -> np.ndarray:
        """Return the index of each SNP's nearest gene on its chromosome, or -1."""
        genes = np.flatnonzero(self.genes.chrom >= 0)
        genes = genes[np.lexsort((self.genes.start[genes], self.genes.chrom[genes]))]
        chrom, start, end = self.genes.take(genes)
        start, end = chrom * MAX_COORDINATE + start, chrom * MAX_COORDINATE + end
        position = self.snps.chrom * MAX_COORDINATE + self.snps.start
        following = np.searchsorted(start, position, "right")
        # Of the genes that start before a SNP, the nearest is the one with the greatest end.
        max_end = np.maximum.accumulate(end)
        preceding = np.searchsorted(max_end, max_end)[np.maximum(following - 1, 0)]
        candidates = np.stack([preceding, np.minimum(following, len(genes) - 1)])
        gaps = np.maximum(start[candidates] - position, position - end[candidates])
        nearest = np.take_along_axis(candidates, gaps.argmin(axis=0)[None], axis=0)[0]
        return np.where(chrom[nearest] == self.snps.chrom, genes[nearest], -1)


def build_genome(
    snps: np.ndarray,
    genes: np.ndarray,
    snp_positions: Positions | None,
    gene_positions: Positions | None,
    id_map: Synonyms = (),
) -> Genome:
    """Look up the positions of the named SNPs and genes. `id_map` applies to the genes."""
    tables = [
        _join_positions("SNPs", snps, snp_positions, ()),
        _join_positions("genes", genes, gene_positions, id_map),
    ]
    # Chromosomes without a node also tell the naming convention.
    mappings = unify_chromosome_names(
        *(() if p is None else p.table.chrom.unique() for p in (snp_positions, gene_positions))
    )
    columns = [table.chrom.map(mapping) for table, mapping in zip(tables, mappings, strict=True)]
    snp_names, gene_names = (set(column.dropna().unique()) for column in columns)
    if snp_names and gene_names and not snp_names & gene_names:
        raise InputError(
            f"The SNPs are on {format_examples(mappings[0])} and the genes on "
            f"{format_examples(mappings[1])}: no chromosome is shared. Use the same chromosome "
            "names in both position files."
        )
    names = sorted(snp_names | gene_names, key=lambda name: (not name.isdigit(), len(name), name))
    spans = [
        Spans(
            pd.Index(names, object).get_indexer(column).astype(np.int64),
            *(table[bound].fillna(0).to_numpy(np.int64) for bound in ("start", "end")),
        )
        for table, column in zip(tables, columns, strict=True)
    ]
    return Genome(names, *spans)


def _join_positions(
    kind: str, names: np.ndarray, positions: Positions | None, id_map: Synonyms
) -> pd.DataFrame:
    """Return a row for each name, NaN if it has no position. Repeated rows merge into one span."""
    if positions is None:
        return pd.DataFrame(np.nan, range(len(names)), ["chrom", "start", "end"])
    table = positions.table
    if not table.node.is_unique:
        first_chromosome = table.groupby("node", sort=False).chrom.transform("first")
        groups = table[table.chrom == first_chromosome].groupby("node", sort=False)
        table = groups.agg({"chrom": "first", "start": "min", "end": "max"}).reset_index()
    indices = match_names(names, table.node.to_numpy(), positions.synonyms, id_map=id_map)
    unmatched = names[indices < 0]
    if len(unmatched) > len(names) / 2:
        message = (
            f"{positions.label} locates {len(names) - len(unmatched)} of the {len(names)} {kind}. "
            f"It has {format_examples(table.node)} and lacks {format_examples(unmatched)}. Use the "
            "same ids, or give an id map."
        )
        if len(unmatched) == len(names):
            raise InputError(message)
        warnings.warn(message, DataWarning, stacklevel=2)
    return table.reset_index(drop=True).reindex(indices)
