"""Reader selection for the inputs that are tables: text, parquet, workbooks and DataFrames."""

from collections.abc import Sequence
from functools import partial

from dmca._types import DomainPair
from dmca.errors import InputError
from dmca.io import columnar, frames, vocabulary
from dmca.io.dense import read_dense
from dmca.io.edge_lists import create_edge_list
from dmca.io.file import File
from dmca.io.formats import match_known_format
from dmca.io.header import use_commented_header
from dmca.io.layout import is_edge_list
from dmca.io.matrices import EdgeList, NamedMatrix
from dmca.io.opening import get_suffix, open_binary, open_text
from dmca.io.preview import TablePreview
from dmca.io.table import TableSource
from dmca.io.text import open_delimited_text
from dmca.io.text_ranges import split_text_file
from dmca.io.workbook import open_workbook
from dmca.resources.scratch import ScratchDirectory

_MAX_KNOWN_FORMAT_COLUMNS = 500
_TEXT_OPTIONS = "delimiter", "quotes", "encoding"
_MATRIX_OPTIONS = "layer", "feature_type", "genome"
_UNTYPED_OPTIONS = (*_TEXT_OPTIONS, "header", "decimal", "skip", "sheet")
_UNSUPPORTED_SUFFIXES = [
    "xlsb",
    "ods",
    "numbers",
    "rds",
    "rdata",
    "mat",
    "pkl",
    "pickle",
    "loom",
    "json",
    "tar",
    "bim",
    "fam",
    "bed",
    "vcf",
]
_BINARY_WORKBOOK_SIGNATURES = b"\xd0\xcf\x11\xe0", b"PK\x03\x04"


def is_table_object(source: object) -> bool:
    """Return whether `source` is a DataFrame, an Arrow table or a parquet dataset."""
    return isinstance(source, columnar.ParquetDataset) or frames.is_frame(source)


def open_source(file: File, label: str, scratch: ScratchDirectory) -> TableSource:
    """Open a path or a table object. `label` names an object in messages."""
    source = file.source
    if isinstance(source, str) and get_suffix(source) in columnar.PARQUET_SUFFIXES:
        source = columnar.ParquetDataset(source, [source], [{}])
    if isinstance(source, columnar.ParquetDataset):
        file.reject_options([*_UNTYPED_OPTIONS, *_MATRIX_OPTIONS], source.display_name, "parquet")
        return columnar.open_parquet(source)
    if not isinstance(source, str):
        if not frames.is_frame(source):
            raise InputError(f"{label} is a {type(source).__name__}. Give a path or a DataFrame.")
        file.reject_options([*_UNTYPED_OPTIONS, *_MATRIX_OPTIONS], label, "a DataFrame")
        return frames.open_frame(source, label)
    suffix = get_suffix(source)
    if suffix in ("xlsx", "xlsm"):
        file.reject_options([*_TEXT_OPTIONS, *_MATRIX_OPTIONS], source, "a workbook")
        return open_workbook(source, file, scratch)
    if suffix in _UNSUPPORTED_SUFFIXES or (suffix == "xls" and not _is_tab_separated(source)):
        raise InputError(
            f"{source}: a .{suffix} file is no link or network that dmca reads. Save the "
            "matrix as CSV, xlsx or parquet."
        )
    file.reject_options(["sheet", *_MATRIX_OPTIONS], source, "text")
    split_file = partial(split_text_file, source, file.encoding)
    return open_delimited_text(partial(open_text, source, file.encoding), source, file, split_file)


def open_preview(
    file: File, domains: DomainPair, label: str, scratch: ScratchDirectory
) -> TablePreview:
    """Open a table and return the preview of its first rows."""
    return use_commented_header(TablePreview(open_source(file, label, scratch), file, domains))


def read_table_input(
    file: File, domains: DomainPair, label: str, scratch: ScratchDirectory
) -> EdgeList | tuple[NamedMatrix, bool]:
    """Return an edge list, or else a matrix and whether its axis names call for its transpose."""
    preview = open_preview(file, domains, label, scratch)
    could_be_known = len(preview.first_row) <= _MAX_KNOWN_FORMAT_COLUMNS
    if (could_be_known and match_known_format(preview, {})) or is_edge_list(preview):
        opener = partial(_open_file_preview, domains, label)
        return create_edge_list(preview.source.display_name, [file], preview, opener, scratch)
    matrix = read_dense(preview, scratch, are_weights=True)
    p, q = map(vocabulary.normalize_name, domains)
    row_axis = preview.first_row[preview.used_columns[0]] if matrix.row_names is not None else ""
    is_swapped = (
        vocabulary.normalize_name(row_axis) == q
        or vocabulary.normalize_name(preview.source.column_axis_name) == p
    )
    return matrix, is_swapped and p != q


def read_edge_lists(
    files: Sequence[File], domains: DomainPair, label: str, scratch: ScratchDirectory
) -> EdgeList:
    """Return the sum of several edge lists."""
    paths = [file.source for file in files if isinstance(file.source, str)]
    display_name = f"{paths[0] if paths else label} and {len(files) - 1:,} more"
    opener = partial(_open_file_preview, domains, label)
    return create_edge_list(display_name, files, opener(files[0], scratch), opener, scratch)


def _open_file_preview(
    domains: DomainPair, label: str, file: File, scratch: ScratchDirectory
) -> TablePreview:
    return open_preview(file, domains, label, scratch)


def _is_tab_separated(path: str) -> bool:
    """Many programs write tab-separated text with the suffix .xls."""
    with open_binary(path) as stream:
        start = stream.read(2**16)
    return b"\t" in start and not start.startswith(_BINARY_WORKBOOK_SIGNATURES)
