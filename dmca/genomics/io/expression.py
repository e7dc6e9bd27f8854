"""Expression from a table, AnnData, or the phenotype BED of GTEx, tensorQTL and QTLtools."""

from typing import Any

import numpy as np

from dmca.genomics.io.measurements import Measurements, RowReader, read_numeric_table
from dmca.genomics.io.positions import build_positions, find_named_columns
from dmca.io.cells import is_numeric
from dmca.io.opening import get_base_name
from dmca.io.raw_tables import Table, get_path, probe_table
from dmca.resources.scratch import ScratchDirectory

_LABEL = "the expression"
_BED_NOTE = "a BED file of phenotypes"


def read_expression(source: Any, scratch: ScratchDirectory) -> list[Measurements]:
    """Open expression values, and return the possible readings, which differ in orientation."""
    if table := probe_table(source, _LABEL):
        first_column = int(table.head[0][0] == "")  # after the row numbers of pandas or R
        columns = find_named_columns(table.head[0][first_column : first_column + 3])
        has_bed_header = [columns.get(role) for role in ("chrom", "start", "end")] == [0, 1, 2]
        if has_bed_header or get_base_name(get_path(source) or "").endswith(
            (".bed", ".bed.parquet")
        ):
            return [_read_phenotype_bed(table, first_column, scratch)]
    return read_numeric_table(source, scratch, _LABEL)


def _read_phenotype_bed(table: Table, first_column: int, scratch: ScratchDirectory) -> Measurements:
    """Read chromosome, start, end and id, then samples. QTLtools adds a group and a strand."""
    header, *rows = table.head
    first_sample = first_column + 4
    columns = [
        index
        for index in range(first_sample, len(header))
        if header[index]
        and (index >= first_sample + 2 or any(is_numeric(row[index]) for row in rows))
    ]
    fields, lines, matrix = table.read_matrix(range(first_column, first_sample), columns, scratch)
    chromosomes, starts, ends, names = fields.T
    positions = build_positions(table, "BED", (names, chromosomes, starts, ends), lines, 0)
    samples = np.array([header[index] for index in columns], object)
    read_rows = RowReader(table.label, matrix, 0, scratch)
    return Measurements(table.label, _BED_NOTE, names, samples, read_rows, positions)
