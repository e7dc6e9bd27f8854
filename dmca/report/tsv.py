"""Tab-separated tables in which no name can run as a spreadsheet formula."""

from collections.abc import Callable, Iterable

import fsspec
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from dmca._types import Location
from dmca.errors import InputError
from dmca.resources.filesystem import resolve_location

# Text that starts like this is escaped with an apostrophe. Leading apostrophes are part of the
# pattern, which makes the escaping reversible.
FORMULA_PATTERN = r"'*(?:[\t\r]| *[=+\-@＝＋－＠])"
_SIGNED_NUMBER_PATTERN = r"^[+\-][0-9]+(\.[0-9]+)?$"
# Spreadsheets may also split unquoted text at commas and semicolons.
_QUOTING_PATTERN = r'["\t\r\n]|[,;] *[=+\-@]'
_TEXT_COLUMNS = (
    *("node", "domain", "domain_a", "domain_b", "chrom", "tier", "locus", "lead_snp"),
    *("top_term", "term", "name", "genes", "source", "snp", "gene"),
)


def write_tsv(url: str, frames: Iterable[pd.DataFrame]) -> None:
    """Write the concatenation of `frames`, which have the same columns."""
    write_chunks(url, (format_rows(frame, header=index == 0) for index, frame in enumerate(frames)))


def write_chunks(url: str, chunks: Iterable[bytes]) -> None:
    """Write the concatenation of `chunks`, with one of them in memory at a time."""
    with fsspec.open(url, "wb", expand=False) as stream:
        for chunk in chunks:
            stream.write(chunk)


def format_rows(frame: pd.DataFrame, header: bool) -> bytes:
    """Return the rows of `frame` as UTF-8 lines, after a line of column names if `header`."""
    cells = [format_column(to_arrow_array(frame[column]), _format_cells) for column in frame]
    cells[-1] = pc.binary_join_element_wise(cells[-1], "", "\n")
    lines = concatenate_strings(pc.binary_join_element_wise(*cells, "\t"))
    return ("\t".join(frame.columns) + "\n").encode() + lines if header else lines


def read_tsv(location: Location) -> pd.DataFrame:
    """Read a table that dmca wrote, with every name exactly as it was in the input.

    Parameters
    ----------
    location : str or path-like
        A local path or an fsspec URL, such as "result/clusters.paper.tsv".

    Returns
    -------
    pandas.DataFrame
        The table. Names are strings, without the apostrophe that escapes a formula.

    Raises
    ------
    InputError
        If the file is missing or is not a tab-separated table.

    Examples
    --------
    >>> import fsspec, dmca
    >>> _ = fsspec.filesystem("memory").pipe_file("a.tsv", b"node\\n007\\n'=A1\\n")
    >>> dmca.read_tsv("memory://a.tsv").node.tolist()
    ['007', '=A1']
    """
    types = dict.fromkeys(_TEXT_COLUMNS, pa.string()) | {"q_value": pa.float64()}
    options = {
        "parse_options": pyarrow.csv.ParseOptions(delimiter="\t", newlines_in_values=True),
        "convert_options": pyarrow.csv.ConvertOptions(column_types=types, null_values=[""]),
    }
    try:
        with fsspec.open(resolve_location(location), "rb", expand=False) as stream:
            table = pyarrow.csv.read_csv(stream, **options)
    except (FileNotFoundError, IsADirectoryError, pa.ArrowInvalid) as error:
        raise InputError(
            f"{location} cannot be read ({error}). Give a .tsv file from a result directory."
        ) from error
    escaped = f"^'({FORMULA_PATTERN})"
    columns = [
        pc.replace_substring_regex(column, escaped, r"\1") if is_text(column) else column
        for column in table.columns
    ]
    return pa.table(columns, table.column_names).to_pandas()


def to_arrow_array(values: pd.Series) -> pa.Array:
    """Return `values` as one contiguous array, with categories decoded."""
    column = pa.array(values)
    column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def format_column(column: pa.Array, format_cells: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """Return `format_cells(column)`. Numbers mostly repeat, so each is formatted only once."""
    if not (pa.types.is_integer(column.type) or pa.types.is_floating(column.type)):
        return format_cells(column)
    encoded = column.dictionary_encode(null_encoding="encode")
    return format_cells(encoded.dictionary).take(encoded.indices)


def is_text(column: pa.Array) -> bool:
    return pa.types.is_string(column.type) or pa.types.is_large_string(column.type)


def concatenate_strings(strings: pa.Array) -> bytes:
    """Return the UTF-8 concatenation of `strings`, which has no nulls."""
    single_list = pa.ListArray.from_arrays([0, len(strings)], strings)
    return pc.binary_join(single_list, "")[0].as_buffer().to_pybytes()


def _format_cells(column: pa.Array) -> pa.Array:
    text = pc.cast(column, pa.string()).fill_null("")
    special = f"^{FORMULA_PATTERN}|{_QUOTING_PATTERN}"
    if not is_text(column) or not pc.any(pc.match_substring_regex(text, special)).as_py():
        return text
    escaped = pc.replace_substring_regex(text, f"^({FORMULA_PATTERN})", r"'\1")
    text = pc.if_else(pc.match_substring_regex(text, _SIGNED_NUMBER_PATTERN), text, escaped)
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(text, _QUOTING_PATTERN), quoted, text)
