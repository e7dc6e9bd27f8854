"""Genomic positions of SNPs and genes, from tables, PLINK's .bim and .map, BED, GFF3 and GTF."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dmca.errors import InputError
from dmca.genomics.io.plink_text import read_bim
from dmca.io.cells import MISSING_VALUES
from dmca.io.opening import open_text
from dmca.io.raw_tables import Table, get_path, get_suffix, open_table, wrap_rows

COLUMNS = ["node", "chrom", "start", "end"]
MAX_COORDINATE = 2**40  # longer than any chromosome
# The accepted names of each column, in lower case without punctuation, in order of priority.
_COLUMN_NAMES = {
    "node": "node id geneid snpid snp rsid variantid phenotypeid genestableid ensemblgeneid gene "
    "marker markername variant probe probeid name genename symbol",
    "chrom": "chrom chr chromosome chromosomename chromosomescaffoldname seqname seqnames contig "
    "xchrom xchr",
    "start": "position pos bp positionbp posbp basepair start chromstart genestart genestartbp "
    "startposition left s1 txstart tss",
    "end": "end chromend geneend geneendbp endposition right s2 stop txend",
}
_POSITION_IN_NAME = r"^(?:chr)?(\d{1,2}|[XYM]|MT|XY|[IVX]+)[:_](\d{1,12})(?:[:_.].*)?$"
_GFF_ID_ATTRIBUTES = ("gene_id", "locus_tag", "ID", "Name", "gene_name", "gene", "Alias")


@dataclass(frozen=True, eq=False)
class Positions:
    """Named intervals.

    Attributes
    ----------
    label, note : str
        The name of the source, and how it was read.
    table : DataFrame
        The columns node, chrom, start and end. Coordinates are 1-based and inclusive.
    synonyms : sequence of sequences of str
        Groups of ids for one gene.
    """

    label: str
    note: str
    table: pd.DataFrame
    synonyms: Sequence[Sequence[str]] = ()


class _Layout(NamedTuple):
    """Column indices. Without a `node` column, an interval is named chrom:start-end."""

    node: int | None
    chrom: int
    start: int
    end: int
    note: str
    origin: int = 1  # the start coordinate of a chromosome's first base


def read_positions(source: Any) -> Positions:
    """Read a file or a DataFrame. Rows without a chromosome or a position are skipped."""
    path, suffix = get_path(source) or "", get_suffix(source)
    if suffix in ("gff", "gff3", "gtf"):
        return _read_gff(path)
    if suffix == "bim":
        return Positions(path, "PLINK .bim", read_bim(path).query("start >= 0"))
    if suffix in ("bed", "map"):
        table = _open_fixed_columns(path)
    else:
        table = open_table(source, "the table of positions")
    if len(table.head) == 1 and "start" in find_named_columns(table.head[0]):
        raise InputError(f"{table.label} is empty: it has no rows below its header.")
    layout = _detect_layout(table, suffix)
    indices = list(dict.fromkeys(index for index in layout[:4] if index is not None))
    cells, lines = table.read_text(indices, table.has_header)
    columns = [None if index is None else cells[:, indices.index(index)] for index in layout[:4]]
    return build_positions(table, layout.note, columns, lines, layout.origin)


def parse_positions_in_names(names: np.ndarray) -> Positions | None:
    """Return the positions in names such as chr1:358 or 1_13550_G_A_b38, if all have one."""
    parts = pd.Series(names).str.extract(_POSITION_IN_NAME, flags=re.IGNORECASE)
    if parts[0].isna().any():
        return None
    coordinates = parts[1].astype(int)
    columns = dict(zip(COLUMNS, (names, parts[0], coordinates, coordinates), strict=True))
    return Positions("the SNPs' names", "chromosome and position", pd.DataFrame(columns))


def find_named_columns(header: Sequence[str]) -> dict[str, int]:
    """Return the index of each of `COLUMNS` that `header` names."""
    names = [_normalize_column_name(name) for name in header]
    matches = {
        role: [names.index(name) for name in accepted.split() if name in names]
        for role, accepted in _COLUMN_NAMES.items()
    }
    return {role: indices[0] for role, indices in matches.items() if indices}


def build_positions(
    table: Table, note: str, columns: Sequence[Any], lines: np.ndarray, origin: int
) -> Positions:
    """Convert the text columns name (or None), chromosome, start and end of `table`."""
    names, chromosomes, start_cells, end_cells = columns
    has_chromosome = (
        ~pd.Series(chromosomes, dtype=object).str.lower().isin(MISSING_VALUES).to_numpy()
    )
    cells = np.column_stack([start_cells, end_cells])
    cells[~has_chromosome] = ""
    coordinates = parse_coordinates(table, cells.ravel(), lines.repeat(2)).reshape(-1, 2)
    rows = np.flatnonzero(~np.isnan(coordinates[:, 0]))
    if not len(rows):
        raise InputError(f"{table.label} has no row with both a chromosome and a position.")
    end = np.fmax(*coordinates[rows].T).astype(np.int64)
    start = np.minimum(np.fmin(*coordinates[rows].T).astype(np.int64) + 1 - origin, end)
    chromosomes = chromosomes[rows]
    if names is None:
        names = [f"{c}:{s}-{e}" for c, s, e in zip(chromosomes, start, end, strict=True)]
    else:
        names = names[rows]
    frame = pd.DataFrame(dict(zip(COLUMNS, (names, chromosomes, start, end), strict=True)))
    return Positions(table.label, note, frame)


def parse_coordinates(table: Table, cells: np.ndarray, lines: np.ndarray) -> np.ndarray:
    """Convert text to non-negative integers, as float64 with NaN for missing values.

    An integer needs no decimal mark, so the table may not reveal its mark. The other mark is used
    if the table's fails, as for 1.200.300, and 12.000 is refused as ambiguous.
    """

    def locate_cell(index: int) -> str:
        return table.source.describe_line(lines[index])

    marks = [table.source.decimal] if table.file.decimal else [table.source.decimal, ".", ","]
    readings, errors = [], []
    for mark in dict.fromkeys(marks):
        try:
            readings.append(table.with_decimal_mark(mark).parse_numbers(cells, locate_cell))
        except InputError as error:
            errors.append(error)
    if not readings:
        raise errors[0]
    values = readings[0]
    if len(ambiguous := np.flatnonzero(readings[-1] > values)):
        raise InputError(
            f"{locate_cell(ambiguous[0])}: {cells[ambiguous[0]]!r} may have a thousands mark or be "
            "in megabases. Give integers in bases, or decimal=point or decimal=comma."
        )
    is_invalid = (values < 0) | (values >= MAX_COORDINATE) | (np.floor(values) < values)
    if len(invalid := np.flatnonzero(is_invalid)):
        raise InputError(
            f"{locate_cell(invalid[0])}: {cells[invalid[0]][:60]!r} is not a position. Give "
            "integers in bases."
        )
    return values


def _normalize_column_name(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())


def _open_fixed_columns(path: str) -> Table:
    """Read the first four fields of a BED or .map file, without comments and track lines."""
    rows, lines = [], []
    with open_text(path) as stream:
        for line_number, line in enumerate(stream, 1):
            if line.strip() and not line.startswith(("#", "track ", "browser ")):
                fields = line.strip().split("\t" if "\t" in line else None, 4)[:4]
                rows.append([field.strip() for field in fields])
                lines.append(line_number)
    if not rows or len(rows[0]) < 3:
        raise InputError(f"{path} has no positions: its lines need at least three fields.")
    width = len(rows[0])
    return wrap_rows(path, [(row + [""] * width)[:width] for row in rows], lines)


def _detect_layout(table: Table, suffix: str) -> _Layout:
    """Find the columns from the suffix, from the header, or else from their order."""
    first_row, width = table.head[0], len(table.head[0])
    if suffix == "bed":
        return _Layout(3 if width > 3 else None, 0, 1, 2, "BED", origin=0)
    if suffix == "map" and not table.has_header:
        return _Layout(1, 0, width - 1, width - 1, "PLINK .map")
    header = first_row if table.has_header else []
    named = find_named_columns(header)
    if "chrom" in named and "start" in named:
        chrom, start = named["chrom"], named["start"]
        end = named.get("end", start)
        unused = (index for index in range(width) if index not in (chrom, start, end))
        node = named.get("node", next(unused, None))
        used = dict.fromkeys(index for index in (node, chrom, start, end) if index is not None)
        note = f"a table with the columns {', '.join(repr(header[index]) for index in used)}"
        origin = int(_normalize_column_name(header[start]) != "chromstart")
        return _Layout(node, chrom, start, end, note, origin)
    rows = table.head[table.has_header :]
    columns = [index for index in range(width) if any(row[index] for row in table.head)]
    if len(columns) in (3, 4, 5):
        name_count, chromosome_count = (len({row[i] for row in rows}) for i in columns[:2])
        has_other_unit = any(re.search(r"(cm|mb|mbp|kb)\W*$", name, re.I) for name in header[2:])
        named.pop("node", None)
        is_ordered = all(columns[COLUMNS.index(role) :][:1] == [i] for role, i in named.items())
        if name_count >= chromosome_count and is_ordered and not has_other_unit:
            has_end = len(columns) > 3 and table.head[-1][columns[3]] not in ("+", "-")
            note = f"a table of name, chromosome and {'start and end' if has_end else 'position'}"
            return _Layout(columns[0], columns[1], columns[2], columns[2 + has_end], note)
    raise InputError(
        f"{table.label}: cannot identify the columns from {first_row[:8]}. Name them node, chrom "
        "and position (or start and end, in bases), or use the suffix .bed, .bim, .gff or .gtf."
    )


def _read_gff(path: str) -> Positions:
    """Read the genes of a GFF or GTF file, or else the span of each gene's exons."""
    genes = list(_read_features(path, r"gene|\w+_gene|pseudogene"))
    genes = genes or list(_read_features(path, "exon"))
    if not genes:
        raise InputError(f"{path} has no gene or exon with an id, so it gives no positions.")
    table = pd.DataFrame([(ids[0], *interval) for ids, *interval in genes], columns=COLUMNS)
    spans = table.groupby(["node", "chrom"], sort=False).agg({"start": "min", "end": "max"})
    synonyms = list(dict.fromkeys(ids for ids, *_ in genes))
    return Positions(path, "GFF or GTF genes", spans.reset_index(), synonyms)


def _read_features(path: str, type_pattern: str) -> Iterator[tuple[tuple[str, ...], str, int, int]]:
    """Yield the ids, chromosome, start and end of each feature whose type matches."""
    from gffutils.feature import feature_from_line

    line_pattern = re.compile(rf"[^#\t][^\t]*\t[^\t]*\t({type_pattern})\t")
    with open_text(path) as stream:
        for line_number, line in enumerate(stream, 1):
            if not line_pattern.match(line):
                continue
            try:
                feature = feature_from_line(line)
                start, end = int(feature.start), int(feature.end)
                if not 0 <= min(start, end) <= max(start, end) < MAX_COORDINATE:
                    raise ValueError(f"the interval is {start} to {end}")
            except (ValueError, TypeError, IndexError) as error:
                raise InputError(f"{path}, line {line_number}: not GFF or GTF ({error}).") from None
            ids = [name for key in _GFF_ID_ATTRIBUTES for name in feature.attributes.get(key, ())]
            if ids:
                yield tuple(dict.fromkeys(ids)), feature.seqid, start, end
