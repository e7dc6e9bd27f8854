"""PLINK's variant and sample files, and its rules for naming variants and samples."""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from dmca.errors import InputError
from dmca.io.association_results import MISSING_VARIANT_ID
from dmca.io.opening import open_text


def build_variant_table(ids: Any, chromosomes: Any, coordinates: Any, alleles: Any) -> pd.DataFrame:
    """Return the columns node, chrom, start and end, with a unique name for each variant.

    A variant whose id is missing or repeated is named chrom:position:ref:alt. `alleles` contains
    each variant's "ref:alt".
    """
    names = pd.Series(ids, dtype=object)
    unnamed = np.flatnonzero(names.isin([MISSING_VARIANT_ID, ""]) | names.duplicated(keep=False))
    names.iloc[unnamed] = [f"{chromosomes[i]}:{coordinates[i]}:{alleles[i]}" for i in unnamed]
    coordinates = np.asarray(coordinates, np.int64)
    columns = {"node": make_names_unique(names), "chrom": np.asarray(chromosomes, object)}
    return pd.DataFrame(columns | {"start": coordinates, "end": coordinates})


def make_names_unique(names: pd.Series) -> pd.Series:
    """Append .2, .3 and so on to the second and later occurrences of a name."""
    if names.is_unique:
        return names
    occurrence = names.groupby(names).cumcount() + 1
    return names.mask(occurrence > 1, names + "." + occurrence.astype(str).astype(object))


def build_sample_names(family_ids: Any, individual_ids: Any) -> tuple[np.ndarray, str]:
    """Return the IIDs, or FID_IID if an IID is repeated, and a note on the choice."""
    individual_ids = np.asarray(individual_ids, object)
    if pd.Index(individual_ids).is_unique:
        return individual_ids, "samples by IID"
    return np.asarray(family_ids, object) + "_" + individual_ids, "samples by FID_IID"


def read_bim(path: str) -> pd.DataFrame:
    """Read a .bim file, with or without its centimorgan column, as a variant table."""
    ids, chromosomes, coordinates, alleles = [], [], [], []
    for line_number, fields in _read_fields(path):
        if fields[0].startswith("#"):
            continue
        if len(fields) not in (5, 6):
            raise InputError(
                f"{path}, line {line_number} has {len(fields)} fields. A .bim file has chromosome, "
                "id, centimorgans, position and two alleles."
            )
        try:
            coordinates.append(np.int32(float(fields[-3])))
        except ValueError, OverflowError:
            raise InputError(
                f"{path}, line {line_number}: {fields[-3][:60]!r} is not a position. Give an "
                "integer below 2^31."
            ) from None
        ids.append(fields[1])
        chromosomes.append(sys.intern(fields[0]))
        alleles.append(sys.intern(f"{fields[-1]}:{fields[-2]}"))
    if not ids:
        raise InputError(f"{path} is empty: it lists no variants.")
    return build_variant_table(ids, chromosomes, coordinates, alleles)


def read_sample_ids(path: str) -> tuple[np.ndarray, str]:
    """Read a .fam or .psam file. Return the sample names and a note on how they were formed."""
    has_family_ids, family_ids = True, []
    individual_ids: list[str] = []
    for line_number, fields in _read_fields(path):
        if not individual_ids and fields[0].startswith("#"):
            has_family_ids = fields[0] != "#IID"
            continue
        if len(fields) <= has_family_ids:
            raise InputError(f"{path}, line {line_number} has one field. It needs FID and IID.")
        family_ids.append(fields[0] if has_family_ids else "0")
        individual_ids.append(fields[has_family_ids])
    if not individual_ids:
        raise InputError(f"{path} is empty: it lists no samples.")
    return build_sample_names(family_ids, individual_ids)


def _read_fields(path: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the number and fields of each non-empty line. Six tab-separated fields keep spaces."""
    with open_text(path) as stream:
        for line_number, line in enumerate(stream, 1):
            if line := line.strip():
                yield line_number, line.split("\t" if line.count("\t") == 5 else None)
