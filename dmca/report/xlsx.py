"""Tables as an xlsx workbook, whose text cells keep names such as 007 and SEPT2 unconverted.

The XML is built by column with Arrow; a library call per cell would take longer than the fit.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from html import escape
from zipfile import ZIP_DEFLATED, ZipFile

import fsspec
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dmca._types import split_range
from dmca.report.tsv import concatenate_strings, format_column, is_text, to_arrow_array

MAX_SHEET_ROWS = 2**20 - 1  # of a sheet, below its header
_BATCH_ROWS = 2**14
_SCHEMAS = "http://schemas.openxmlformats.org"
_NAMESPACE = f'xmlns="{_SCHEMAS}/spreadsheetml/2006/main"'
_RELATIONSHIPS = f"{_SCHEMAS}/officeDocument/2006/relationships"
_MIME_PREFIX = "application/vnd.openxmlformats-"
# The second style is Text, so that editing a name does not turn it into a date either.
_STYLES = (
    f"<styleSheet {_NAMESPACE}>"
    "<fonts><font><sz val='11'/><name val='Calibri'/></font></fonts>"
    "<fills><fill><patternFill patternType='none'/></fill></fills><borders><border/></borders>"
    "<cellStyleXfs><xf/></cellStyleXfs>"
    "<cellXfs><xf/><xf numFmtId='49' applyNumberFormat='1'/></cellXfs>"
    "<cellStyles><cellStyle name='Normal' xfId='0' builtinId='0'/></cellStyles></styleSheet>"
)
# These characters are escaped as in _x0001_, and so is the underscore of text in that form.
_INVALID_IN_XML = "[\x00-\x08\x0b-\x1f\ufffe\uffff]"
_ESCAPED_CHARACTER = re.compile(f"{_INVALID_IN_XML}|_(?=x[0-9A-Fa-f]{{4}}_)")


def write_workbook(url: str, sheets: Mapping[str, Iterable[pd.DataFrame]]) -> None:
    """Write a sheet for each item of `sheets`, with the concatenation of its frames."""
    with (
        fsspec.open(url, "wb", expand=False) as stream,
        ZipFile(stream, "w", ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        parts: dict[str, Iterable[bytes]] = {
            name: [xml.encode()] for name, xml in _build_package_parts(sheets).items()
        }
        parts |= {
            f"xl/sheet{n}.xml": _iter_sheet_xml(frames)
            for n, frames in enumerate(sheets.values(), 1)
        }
        for name, chunks in parts.items():
            with archive.open(name, "w") as part:
                for chunk in chunks:
                    part.write(chunk)


def _build_package_parts(names: Iterable[str]) -> dict[str, str]:
    """Return the XML of every part but the sheets. A sheet's title has at most 31 characters."""
    titles = [name if len(name) <= 31 else f"{name[:26]}~{n}" for n, name in enumerate(names, 1)]
    parts = {f"sheet{n}.xml": "worksheet" for n in range(1, len(titles) + 1)}
    parts["styles.xml"] = "styles"
    types = "".join(
        f'<Override PartName="/xl/{name}" '
        f'ContentType="{_MIME_PREFIX}officedocument.spreadsheetml.{part_type}+xml"/>'
        for name, part_type in (parts | {"workbook.xml": "sheet.main"}).items()
    )
    sheet_elements = "".join(
        f'<sheet name="{escape(title)}" sheetId="{n}" r:id="rId{n}"/>'
        for n, title in enumerate(titles, 1)
    )
    return {
        "[Content_Types].xml": f'<Types xmlns="{_SCHEMAS}/package/2006/content-types"><Default '
        f'Extension="rels" ContentType="{_MIME_PREFIX}package.relationships+xml"/>'
        f"{types}</Types>",
        "_rels/.rels": _format_relationships({"xl/workbook.xml": "officeDocument"}),
        "xl/workbook.xml": f'<workbook {_NAMESPACE} xmlns:r="{_RELATIONSHIPS}">'
        f"<sheets>{sheet_elements}</sheets></workbook>",
        "xl/_rels/workbook.xml.rels": _format_relationships(parts),
        "xl/styles.xml": _STYLES,
    }


def _format_relationships(parts: Mapping[str, str]) -> str:
    elements = "".join(
        f'<Relationship Id="rId{n}" Type="{_RELATIONSHIPS}/{part_type}" Target="{name}"/>'
        for n, (name, part_type) in enumerate(parts.items(), 1)
    )
    namespace = f"{_SCHEMAS}/package/2006/relationships"
    return f'<Relationships xmlns="{namespace}">{elements}</Relationships>'


def _iter_sheet_xml(frames: Iterable[pd.DataFrame]) -> Iterator[bytes]:
    column_widths = '<cols><col min="1" max="26" width="14"/></cols>'
    yield f"<worksheet {_NAMESPACE}>{column_widths}<sheetData>".encode()
    for index, frame in enumerate(frames):
        if index == 0:
            yield _format_rows([pa.array([name]) for name in frame])
        for rows in split_range(len(frame), _BATCH_ROWS):
            yield _format_rows([to_arrow_array(frame[name].iloc[rows]) for name in frame])
    yield b"</sheetData></worksheet>"


def _format_rows(columns: list[pa.Array]) -> bytes:
    cells = (format_column(column, _format_cells) for column in columns)
    rows = pc.binary_join_element_wise("<row>", *cells, "</row>", "")
    return concatenate_strings(rows)


def _format_cells(column: pa.Array) -> pa.Array:
    start, end = "<c><v>", "</v></c>"
    if is_text(column):
        start, end = '<c s="1" t="inlineStr"><is><t xml:space="preserve">', "</t></is></c>"
        column = _escape_text(column)
    elif pa.types.is_boolean(column.type):
        start, column = '<c t="b"><v>', pc.cast(column, pa.int8())
    elif pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_finite(column), column, None)
    text = pc.cast(column, pa.string())
    return pc.binary_join_element_wise(start, text, end, "").fill_null("<c/>")


def _escape_text(text: pa.Array) -> pa.Array:
    if not pc.any(pc.match_substring_regex(text, f"[&<>]|_x|{_INVALID_IN_XML}")).as_py():
        return text
    cells = (
        cell and _ESCAPED_CHARACTER.sub(_format_escape, escape(cell, quote=False))
        for cell in text.to_pylist()
    )
    return pa.array(cells, pa.string())


def _format_escape(match: re.Match[str]) -> str:
    return f"_x{ord(match[0]):04X}_"
