"""Table sources over the worksheets of an Excel workbook."""

import csv
import io
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

from dmca.errors import InputError
from dmca.io.file import File
from dmca.io.opening import open_binary, open_text, translate_parse_errors
from dmca.io.table import PREVIEW_ROWS, TableSource
from dmca.io.text import open_delimited_text
from dmca.resources.extras import import_extra
from dmca.resources.scratch import ScratchDirectory

_MAX_PADDING_CELLS = 10**8  # empty cells that make the rows equally long


def open_workbook(path: str, file: File, scratch: ScratchDirectory) -> TableSource:
    """Copy a worksheet to text in `scratch`, so that the rules for titles and headers apply."""
    openpyxl = import_extra("openpyxl", "excel", path)
    with open_binary(path) as stream, translate_parse_errors(path, "an Excel workbook"):
        workbook = openpyxl.load_workbook(io.BytesIO(stream.read()), read_only=True, data_only=True)
        title = _select_worksheet(workbook, path, file.sheet)
        workbook[title].reset_dimensions()  # some programs record a wrong size
        rows = [_trim_row(row) for row in workbook[title].values]
    width = max(map(len, rows), default=0)
    if sum(width - len(row) for row in rows if row) > _MAX_PADDING_CELLS:
        number = 1 + list(map(len, rows)).index(width)
        raise InputError(
            f"{path}, row {number} has a value in column {width:,}, far outside the table. Remove "
            "it, or save the table as CSV."
        )
    text_path = scratch.allocate_url()
    with open(text_path, "w", encoding="utf-8", newline="") as text:
        padded_rows = (row and row + [""] * (width - len(row)) for row in rows)
        csv.writer(text, "excel-tab").writerows(padded_rows)
    # The scratch directory must exist for as long as the source does.
    opener = partial(lambda _: open_text(text_path, "utf-8"), scratch)
    source = open_delimited_text(opener, path, replace(file, delimiter="\t"))
    kind = source.kind.replace("tab-separated text", f"worksheet {title!r}")
    return replace(source, kind=kind, unit="row")


def _trim_row(row: Sequence[Any]) -> list[Any]:
    """Drop trailing empty cells, which a worksheet stores if they are formatted."""
    cells = list(row)
    while cells and cells[-1] is None:
        cells.pop()
    return cells


def _select_worksheet(workbook: Any, path: str, requested: str | None) -> str:
    """The requested worksheet, or the only one with two columns or more."""
    if requested in workbook.sheetnames:
        return str(requested)
    titles = []
    for worksheet in workbook.worksheets:
        worksheet.reset_dimensions()
        rows = islice(worksheet.values, PREVIEW_ROWS)
        if any(sum(cell is not None for cell in row) > 1 for row in rows):
            titles.append(worksheet.title)
    if not titles:
        raise InputError(f"{path} is empty: no worksheet has a table of two columns or more.")
    if requested is None and len(titles) == 1:
        return titles[0]
    raise InputError(f"{path} has tables in the worksheets {titles}. Choose one with sheet=.")
