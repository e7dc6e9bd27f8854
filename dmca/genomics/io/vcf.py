"""Genotypes in VCF, BCF and VCF Zarr, as dosages of all alternative alleles."""

import os
import sys
from contextlib import closing
from typing import Any

import numpy as np

from dmca.errors import InputError
from dmca.genomics.io.measurements import Measurements
from dmca.genomics.io.plink import wrap_variants
from dmca.genomics.io.plink_text import build_variant_table
from dmca.io.association_results import MISSING_VARIANT_ID
from dmca.io.opening import translate_parse_errors
from dmca.resources.extras import import_extra
from dmca.resources.filesystem import require_disk_space
from dmca.resources.scratch import ScratchDirectory

_MISSING_ALLELE, _PADDING_ALLELE = -1, -2  # padding completes a call of lower ploidy
_DOSAGE_SCALE = 2**14  # scratch stores dosages as uint16, at the resolution of PLINK 2
_MISSING_DOSAGE = 2**16 - 1
_DISK_CHECK_INTERVAL = 1024  # variants
_HTSLIB_LOG_ERRORS = 1


def count_alternative_alleles(calls: np.ndarray) -> np.ndarray:
    """Convert allele indices, ... x ploidy, to float32 dosages from 0 to 2.

    A call with any missing allele becomes NaN. A haploid call counts as a homozygote.
    """
    alternative, ploidy = np.zeros((2, *calls.shape[:-1]), np.float32)
    for alleles in np.moveaxis(calls, -1, 0):
        alternative += alleles > 0
        alternative[alleles == _MISSING_ALLELE] = np.nan
        ploidy += alleles != _PADDING_ALLELE
    with np.errstate(invalid="ignore"):
        return 2 * alternative / ploidy


def read_vcf(path: str, scratch: ScratchDirectory) -> Measurements:
    """Decode a VCF or BCF file once, record by record, into a scratch file of dosages."""
    cyvcf2 = import_extra("cyvcf2", "vcf", path)
    if not os.path.isfile(path):
        raise InputError(f"{path}: no such file. VCF and BCF are read from a local path.")
    cyvcf2.cyvcf2.set_htslib_log_level(_HTSLIB_LOG_ERRORS)
    dosage_path = scratch.allocate_url()
    ids, chromosomes, coordinates, alleles = [], [], [], []
    with (
        open(dosage_path, "wb") as stream,
        translate_parse_errors(path, "VCF or BCF"),
        closing(cyvcf2.VCF(path)) as records,
    ):
        samples = np.array(records.samples, object)
        if not len(samples):
            raise InputError(f"{path} has no sample columns. Give a VCF file with genotypes.")
        for index, record in enumerate(records):
            if index % _DISK_CHECK_INTERVAL == 0:
                require_disk_space(
                    dosage_path, 2 * len(samples) * _DISK_CHECK_INTERVAL, f"hold {path}"
                )
            stream.write(_encode_dosages(record, path))
            ids.append(record.ID or MISSING_VARIANT_ID)
            chromosomes.append(sys.intern(record.CHROM))
            coordinates.append(record.POS)
            alleles.append(sys.intern(":".join([record.REF, *record.ALT])))
    if not ids:
        raise InputError(f"{path} is empty: it has no variant records.")
    shape = len(ids), len(samples)

    def read_rows(rows: np.ndarray) -> np.ndarray:
        encoded = np.asarray(np.memmap(dosage_path, np.uint16, "r", shape=shape)[rows])
        dosages = encoded * np.float32(1 / _DOSAGE_SCALE)
        dosages[encoded == _MISSING_DOSAGE] = np.nan
        return dosages

    variants = build_variant_table(ids, chromosomes, coordinates, alleles)
    note = "VCF, counting all alternative alleles in GT, or in DS if a record has no GT"
    return wrap_variants(path, note, variants, samples, read_rows)


def _encode_dosages(record: Any, path: str) -> bytes:
    fields = record.FORMAT
    if "GT" in fields:
        dosages = count_alternative_alleles(record.genotype.array()[:, :-1])  # last is the phase
    elif "DS" in fields and (by_allele := record.format("DS")).dtype.kind == "f":
        dosages = by_allele.sum(axis=1)
        if np.any((dosages < 0) | (dosages > 2.01)):
            raise InputError(f"{path}: DS at {record.CHROM}:{record.POS} is outside 0 to 2.")
    else:
        raise InputError(
            f"{path}: the record at {record.CHROM}:{record.POS} has the fields {fields}. It needs "
            "GT, or DS with Type=Float in the header."
        )
    return np.fmin(np.rint(dosages * _DOSAGE_SCALE), _MISSING_DOSAGE).astype(np.uint16).tobytes()


def read_vcf_zarr(path: str) -> Measurements:
    """Open a VCF Zarr store, as bio2zarr writes it."""
    import zarr

    with translate_parse_errors(path, "VCF Zarr"):
        group: Any = zarr.open_group(path, mode="r")
        calls, coordinates = group["call_genotype"], group["variant_position"][:]
        chromosomes = _read_strings(group["contig_id"])[group["variant_contig"][:]]
        ids = np.full(len(coordinates), MISSING_VARIANT_ID)
        if "variant_id" in group:
            ids = _read_strings(group["variant_id"])
        alleles = [":".join(filter(None, row)) for row in _read_strings(group["variant_allele"])]
        variants = build_variant_table(ids, chromosomes, coordinates, alleles)
        samples = _read_strings(group["sample_id"])

    def read_rows(rows: np.ndarray) -> np.ndarray:
        return count_alternative_alleles(calls.oindex[rows])

    note = "VCF Zarr, counting all alternative alleles"
    return wrap_variants(path, note, variants, samples, read_rows)


def _read_strings(array: Any) -> np.ndarray:
    values = array[:]
    return (values.astype(str) if values.dtype.kind == "S" else values).astype(object)
