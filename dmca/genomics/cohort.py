"""The samples that have genotypes, expression and covariates, matched by name."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd
from scipy import special

from dmca._types import split_range
from dmca.errors import DataWarning, InputError
from dmca.genomics.io.measurements import Measurements
from dmca.genomics.regression import Design
from dmca.io.identifiers import format_examples, match_names

MIN_DEGREES_OF_FREEDOM = 8
NORMALIZATIONS = ("auto", "none", "log-cpm", "rank")


@dataclass(frozen=True, eq=False)
class Cohort:
    """The matched samples and their data.

    Attributes
    ----------
    samples : ndarray of str
        Sorted by name, so that results do not depend on the order in the files.
    genotype, expression : Measurements
        The two sources, with all their samples.
    columns : tuple of two ndarrays
        The index of each sample in `genotype` and in `expression`.
    covariates : DataFrame
        Samples x covariates, without missing values.
    unmatched : dict of str to list of str
        The excluded samples by reason.
    missing : float or None
        The code of a missing genotype, in addition to NaN.
    """

    samples: np.ndarray
    genotype: Measurements
    expression: Measurements
    columns: tuple[np.ndarray, np.ndarray]
    covariates: pd.DataFrame
    unmatched: dict[str, list[str]]
    missing: float | None

    @property
    def design(self) -> Design:
        return Design.from_covariates(self.covariates.to_numpy(np.float64))

    def read_genotypes(self, snps: np.ndarray) -> np.ndarray:
        """Return SNPs x samples as float32, for SNP indices in any order."""
        ascending, inverse = np.unique(snps, return_inverse=True)
        rows = self.genotype.read_rows(ascending).astype(np.float32, copy=False)
        rows = rows.take(self.columns[0], axis=1)
        if not np.array_equal(ascending, snps):
            rows = rows[inverse]
        if self.missing is not None:
            rows[rows == self.missing] = np.nan
        return rows

    def read_expression(self, normalize: str) -> tuple[np.ndarray, str]:
        """Return genes x samples, and the one of `NORMALIZATIONS` that was applied."""
        genes = self.expression.names
        values = np.empty((len(genes), len(self.samples)))
        for block in split_range(len(genes), 4096):
            values[block] = self.expression.read_rows(np.r_[block])[:, self.columns[1]]
        if normalize == "auto":
            normalize = "log-cpm" if _are_counts(values) else "none"
        is_invalid = np.isinf(values) | (values < 0 if normalize == "log-cpm" else False)
        if is_invalid.any():
            gene, sample = np.argwhere(is_invalid)[0]
            raise InputError(
                f"{self.expression.label}: {genes[gene]!r} is {values[gene, sample]:g} in "
                f"{self.samples[sample]!r}. Give finite numbers or NA, and counts for log-cpm."
            )
        if normalize == "log-cpm":
            values = np.log2(1 + values * (1e6 / np.maximum(np.nansum(values, axis=0), 1)))
        elif normalize == "rank":
            ranks = pd.DataFrame(values).rank(axis=1)
            values = special.ndtri(ranks.div(ranks.count(axis=1) + 1, axis=0).to_numpy())
        return values, normalize


def _are_counts(values: np.ndarray) -> bool:
    """Whether all values are non-negative integers or NaN, and some exceed 100."""
    are_integers = not any(np.any(row != np.abs(np.rint(row)), where=row == row) for row in values)
    return are_integers and bool(np.fmax.reduce(values, axis=None) > 100)


def select_readings(
    genotypes: Sequence[Measurements], expressions: Sequence[Measurements]
) -> tuple[Measurements, Measurements]:
    """Return the readings of the two sources that share the largest fraction of their samples."""
    best, best_fraction = (genotypes[0], expressions[0]), 0.0
    for genotype, expression in product(genotypes, expressions):
        is_matched = match_names(expression.samples, pd.unique(genotype.samples)) >= 0
        fraction = is_matched.sum() / max(len(is_matched), len(genotype.samples))
        if fraction > best_fraction:
            best, best_fraction = (genotype, expression), fraction
        if best_fraction > 0.5:
            break
    if not best_fraction:
        first, second = (f"{table.label} ({format_examples(table.samples)})" for table in best)
        raise InputError(
            f"No sample is named alike in {first} and in {second}. Samples are matched by name."
        )
    for table in best:
        for names in map(pd.Index, (table.samples, table.names)):
            if names.has_duplicates:
                raise InputError(
                    f"{table.label} repeats {format_examples(names[names.duplicated()])}. Give "
                    "every sample, SNP and gene a unique name."
                )
    return best


def match_samples(
    genotype: Measurements,
    expression: Measurements,
    covariates: pd.DataFrame | None,
    missing: float | None,
) -> Cohort:
    """Keep the samples with complete data. `covariates` has a row for each genotyped sample."""
    order = np.argsort(genotype.samples)
    samples = genotype.samples[order]
    covariates = pd.DataFrame(index=samples) if covariates is None else covariates.iloc[order]
    indices = match_names(samples, expression.samples)
    has_expression, has_covariates = indices >= 0, covariates.notna().all(axis=1).to_numpy()
    used = has_expression & has_covariates
    unmatched = {
        "no expression": samples[~has_expression].tolist(),
        "no genotypes": sorted(np.delete(expression.samples, indices[has_expression])),
        "a missing covariate": samples[has_expression & ~has_covariates].tolist(),
    }
    unmatched = {reason: names for reason, names in unmatched.items() if names}
    exclusions = "; ".join(
        f"{len(names)} with {reason} ({format_examples(names)})"
        for reason, names in unmatched.items()
    )
    suffix = f" Left out: {exclusions}." if exclusions else ""
    columns = order[used], indices[used]
    cohort = Cohort(
        samples[used], genotype, expression, columns, covariates[used], unmatched, missing
    )
    if used.sum() < 2 or cohort.design.degrees_of_freedom < MIN_DEGREES_OF_FREEDOM:
        raise InputError(
            f"{used.sum()} samples are too few: a study needs {MIN_DEGREES_OF_FREEDOM + 2} more "
            f"than its {covariates.shape[1]} covariates.{suffix}"
        )
    if exclusions:
        warnings.warn(f"{used.sum()} samples are used.{suffix}", DataWarning, stacklevel=2)
    return cohort
