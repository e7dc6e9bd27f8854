"""Genotypes in PLINK's binary formats (.bed, .pgen) and its text exports (.raw, .traw)."""

import os
import re
import sys
import threading
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dmca.errors import InputError
from dmca.genomics.io.measurements import Measurements, RowReader
from dmca.genomics.io.plink_text import (
    build_sample_names,
    build_variant_table,
    make_names_unique,
    read_bim,
    read_sample_ids,
)
from dmca.genomics.io.positions import Positions, parse_coordinates
from dmca.io.cells import parse_numbers
from dmca.io.dense import stack_row_blocks
from dmca.io.matrices import TEXT
from dmca.io.opening import open_text, translate_parse_errors
from dmca.io.raw_tables import Table
from dmca.resources.extras import import_extra
from dmca.resources.scratch import ScratchDirectory

RAW_COLUMNS = ["FID", "IID", "PAT", "MAT", "SEX", "PHENOTYPE"]
TRAW_COLUMNS = ["CHR", "SNP", "(C)M", "POS", "COUNTED", "ALT"]


def wrap_variants(
    label: str, note: str, variants: pd.DataFrame, samples: np.ndarray, read_rows: Any
) -> Measurements:
    """Combine a variant table with the function that reads its genotypes."""
    positions = Positions(label, "the variant records", variants)
    return Measurements(label, note, variants.node.to_numpy(), samples, read_rows, positions)


def read_bed(prefix: str) -> Measurements:
    """Open a PLINK 1 file set, counting the first allele of the .bim file."""
    path = _find_member(prefix, ".bed")
    open_bed = import_extra("bed_reader", "plink", path).open_bed
    variants = read_bim(_find_member(prefix, ".bim"))
    samples, sample_note = read_sample_ids(_find_member(prefix, ".fam"))
    with translate_parse_errors(
        path, f"the {len(variants)} variants and {len(samples)} samples of a PLINK set"
    ):
        bed = open_bed(Path(path), iid_count=len(samples), sid_count=len(variants), num_threads=1)
        bed.read(np.s_[:, :1])  # checks the file size against the two counts
    note = f"PLINK bed, counting the .bim's first allele; {sample_note}"
    return wrap_variants(path, note, variants, samples, lambda rows: bed.read(np.s_[:, rows]).T)


def read_pgen(prefix: str) -> Measurements:
    """Open a PLINK 2 file set, counting all alternative alleles. Stored dosages take priority."""
    path = _find_member(prefix, ".pgen")
    pgenlib = import_extra("pgenlib", "pgen", path)
    samples, sample_note = read_sample_ids(_find_member(prefix, ".psam", ".fam"))
    pvar_path = _find_member(prefix, ".pvar", ".pvar.zst", ".bim")
    with translate_parse_errors(pvar_path, "PLINK 2 variants"):
        pvar = pgenlib.PvarReader(os.fsencode(pvar_path))
        variants = _list_pvar_variants(pvar)
    with translate_parse_errors(path, "PLINK 2 genotypes"):
        reader = pgenlib.PgenReader(os.fsencode(path), raw_sample_ct=len(samples), pvar=pvar)
    lock = threading.Lock()  # the reader has one file position

    def read_rows(rows: np.ndarray) -> np.ndarray:
        reference = np.empty((len(rows), len(samples)), np.float32)
        with lock, translate_parse_errors(path, "PLINK 2 genotypes"):
            reader.read_dosages_list(rows.astype(np.uint32), reference, allele_idx=0)
        reference[reference < 0] = np.nan
        return np.subtract(2, reference, out=reference)

    note = f"PLINK 2 pgen, counting all alternative alleles; {sample_note}"
    return wrap_variants(path, note, variants, samples, read_rows)


def _list_pvar_variants(pvar: Any) -> pd.DataFrame:
    indices = range(pvar.get_variant_ct())

    def join_alleles(index: int) -> str:
        codes = (pvar.get_allele_code(index, allele) for allele in range(pvar.get_allele_ct(index)))
        return sys.intern(b":".join(codes).decode())

    return build_variant_table(
        [pvar.get_variant_id(index).decode() for index in indices],
        [sys.intern(pvar.get_variant_chrom(index).decode()) for index in indices],
        [pvar.get_variant_pos(index) for index in indices],
        [join_alleles(index) for index in indices],
    )


def _find_member(prefix: str, *suffixes: str) -> str:
    """Return the first existing file among `prefix` + `suffixes`."""
    for suffix in suffixes:
        if os.path.isfile(prefix + suffix):
            return prefix + suffix
    raise InputError(
        f"{prefix}{suffixes[0]}: no such file. A PLINK file set is .bed, .bim and .fam, or .pgen, "
        ".pvar and .psam, in one local directory."
    )


def read_raw_file(path: str, scratch: ScratchDirectory) -> Measurements | None:
    """Read a .raw file of any width line by line. Return None if it is not as PLINK wrote it."""
    ids: list[list[str]] = []
    with open_text(path) as stream:
        header = stream.readline().split()
        if header[:6] != RAW_COLUMNS or len(header) == 6:
            return None

        def read_samples() -> Iterator[np.ndarray]:
            for line_number, line in enumerate(stream, 2):
                if line.strip():
                    fields = pc.ascii_split_whitespace(pa.array([line.strip()], TEXT)).flatten()
                    ids.append(fields[:2].to_pylist())
                    yield _parse_raw_line(fields, header, f"{path}, line {line_number}")[None]
            if not ids:
                raise InputError(f"{path} is empty: it has no rows below its header.")

        matrix = stack_row_blocks(read_samples(), len(header) - 6, scratch)
    return _wrap_raw(path, header[6:], np.array(ids, object), matrix, scratch)


def _parse_raw_line(fields: pa.Array, header: list[str], location: str) -> np.ndarray:
    if len(fields) != len(header):
        raise InputError(f"{location} has {len(fields)} fields, and the header has {len(header)}.")
    values = parse_numbers(
        fields[6:], ".", lambda index: f"{location}, column {header[6 + index]!r}"
    )
    return values.astype(np.float32)


def read_raw_table(table: Table, first_column: int, scratch: ScratchDirectory) -> Measurements:
    """Read the .raw layout, which starts at `first_column`, from any table."""
    header = table.head[0]
    columns = [index for index in range(first_column + 6, len(header)) if header[index]]
    ids, _, matrix = table.read_matrix([first_column, first_column + 1], columns, scratch)
    return _wrap_raw(table.label, [header[index] for index in columns], ids, matrix, scratch)


def _wrap_raw(
    label: str, column_names: list[str], ids: np.ndarray, matrix: Any, scratch: ScratchDirectory
) -> Measurements:
    """Remove the allele from names such as rs1_G, and omit the dominance columns rs1_HET."""
    names = pd.Series(column_names, dtype=object)
    additive = np.flatnonzero(~names.str.endswith("_HET"))
    names = names.iloc[additive].map(lambda name: re.sub(r"(?<=.)_[^_]+$", "", name))
    samples, sample_note = build_sample_names(*ids.T)
    read_columns = RowReader(label, matrix, 1, scratch)
    return Measurements(
        label,
        f"PLINK .raw, counting the allele in each column's name; {sample_note}",
        make_names_unique(names).to_numpy(object),
        samples,
        lambda rows: read_columns(additive[rows]),
    )


def read_traw_table(table: Table, first_column: int, scratch: ScratchDirectory) -> Measurements:
    """Read the variant-major .traw layout, which starts at `first_column`."""
    header, first_sample = table.head[0], first_column + 6
    columns = [index for index in range(first_sample, len(header)) if header[index]]
    fields, lines, matrix = table.read_matrix(range(first_column, first_sample), columns, scratch)
    chromosomes, ids, _, coordinates, counted, other = fields.T
    coordinates = np.nan_to_num(parse_coordinates(table, coordinates, lines)).astype(np.int64)
    variants = build_variant_table(ids, chromosomes, coordinates, counted + ":" + other)
    samples = np.array([header[index] for index in columns], object)
    note = "PLINK .traw, counting the allele in COUNTED"
    read_rows = RowReader(table.label, matrix, 0, scratch)
    return wrap_variants(table.label, note, variants, samples, read_rows)


def list_sample_namings(genotypes: Measurements) -> list[Measurements]:
    """Add a reading by IID if all samples are named 0_IID or IID_IID, as in PLINK's exports."""
    matches = [re.fullmatch(r"0_(.+)|(.+)_\2", name) for name in genotypes.samples]
    individual_ids = [match[1] or match[2] for match in matches if match]
    if len(individual_ids) < len(matches):
        return [genotypes]
    note = f"{genotypes.note}; samples by IID"
    return [genotypes, replace(genotypes, note=note, samples=np.array(individual_ids, object))]
