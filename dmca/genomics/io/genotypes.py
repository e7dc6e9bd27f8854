"""Selection of the genotype reader from a file's suffix or a table's layout."""

import os
from typing import Any

from dmca.errors import InputError
from dmca.genomics.io import plink, vcf
from dmca.genomics.io.genotype_codes import read_coded_table
from dmca.genomics.io.measurements import Measurements, read_numeric_table
from dmca.io.raw_tables import Table, get_path, get_suffix, probe_table
from dmca.resources.scratch import ScratchDirectory

_LABEL = "the genotypes"
_CONVERSION_COMMANDS = {
    "ped": "plink2 --pedmap PREFIX --make-pgen",
    "bgen": "plink2 --bgen FILE ref-first --make-pgen",
}


def read_genotypes(source: Any, scratch: ScratchDirectory) -> list[Measurements]:
    """Open genotypes in any supported format.

    Parameters
    ----------
    source : path, File, DataFrame or AnnData
        A table, VCF, BCF, VCF Zarr, or a member or the prefix of a PLINK file set.
    scratch : Scratch
        Receives the decoded genotypes of a VCF file or a large table. It must outlive the result.

    Returns
    -------
    list of Measurements
        The possible readings, which differ in orientation or in sample names.
    """
    path = get_path(source)
    if path and (genotypes := _read_variant_file(path.rstrip("/"), scratch)):
        return plink.list_sample_namings(genotypes)
    table = probe_table(source, _LABEL)
    readings = _read_special_layout(table, scratch) if table else None
    return readings or read_numeric_table(source, scratch, _LABEL)


def _read_variant_file(path: str, scratch: ScratchDirectory) -> Measurements | None:
    suffix = get_suffix(path)
    if suffix in _CONVERSION_COMMANDS:
        raise InputError(f"{path}: convert it first, with {_CONVERSION_COMMANDS[suffix]}.")
    if suffix in ("vcf", "bcf"):
        return vcf.read_vcf(path, scratch)
    if suffix == "vcz" or os.path.isdir(f"{path}/call_genotype"):
        return vcf.read_vcf_zarr(path)
    if suffix == "raw":
        return plink.read_raw_file(path, scratch)
    prefix = os.path.splitext(path.removesuffix(".zst"))[0]
    if suffix in ("bed", "bim", "fam"):
        return plink.read_bed(prefix)
    if suffix in ("pgen", "pvar", "psam") or path.endswith(".pvar.zst"):
        return plink.read_pgen(prefix)
    if not os.path.exists(path) and os.path.exists(f"{path}.bed"):
        return plink.read_bed(path)
    if not os.path.exists(path) and os.path.exists(f"{path}.pgen"):
        return plink.read_pgen(path)
    return None


def _read_special_layout(table: Table, scratch: ScratchDirectory) -> list[Measurements] | None:
    """Read PLINK's text layouts or genotype codes. Return None for a plain numeric table."""
    first_column = int(table.head[0][0] == "")  # after the row numbers of pandas or R
    names = [name.upper().lstrip("#") for name in table.head[0][first_column : first_column + 6]]
    if names == plink.RAW_COLUMNS:
        return [plink.read_raw_table(table, first_column, scratch)]
    if names[:2] + names[3:] == plink.TRAW_COLUMNS[:2] + plink.TRAW_COLUMNS[3:]:  # R renames (C)M
        return plink.list_sample_namings(plink.read_traw_table(table, first_column, scratch))
    return read_coded_table(table, scratch)
