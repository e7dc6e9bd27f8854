"""Detection of the delimiter, the decimal separator and the first line of delimited text."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, takewhile

from dmca.errors import InputError
from dmca.io.cells import is_text
from dmca.io.file import File
from dmca.io.table import PREVIEW_ROWS, merge_column_levels

MAX_COLUMNS = 2**17
# In order of preference. A space stands for any run of spaces and tabs.
DELIMITERS = {"\t": "tab", ";": "semicolon", ",": "comma", "|": "bar", " ": "space"}
# A name may start with # or %, so only these lines are comments whatever else they hold.
COMMENT = r"[#%]+(?: .*)?|```\w*|sep=."
_QUOTED_CELL = re.compile(r'(?<![^\t;,| \n])"(?:[^"]++|"")*+"')
_SAMPLE_CHARACTERS = 2**18
_MAX_SAMPLE_CHARACTERS = 2**24  # to reach `_MIN_SAMPLE_ROWS`
_MIN_SAMPLE_ROWS = 12
_MAX_TITLE_ROWS = 10

NumberedLine = tuple[int, str]  # the 1-based number, and the text without its line end


@dataclass(frozen=True)
class Dialect:
    """How to parse a text file, and its first rows."""

    delimiter: str
    quotes: bool
    decimal: str
    head: list[list[str]]
    first_line: int  # the 1-based line of the first row of `head`
    has_index: bool  # the header lacks a cell above the row names, or has several levels
    comments: list[str]
    title_count: int  # the skipped lines above the table that are not comments
    column_axis_name: str = ""


def detect_dialect(lines: Iterator[NumberedLine], label: str, file: File) -> Dialect:
    """Detect from the first `lines` whatever the options in `file` do not specify."""
    comments, sample = _sample_lines(lines)
    texts = [line for _, line in sample]
    if not any(line.strip(" \t,;") for line in texts):
        raise InputError(f"{label} is empty: it has no rows of data.")
    delimiter = file.delimiter or _detect_delimiter([line for line in texts if line.strip()])
    quotes = file.quotes is not False
    _check_column_limit(sample, delimiter, label)
    records = _parse_records(iter(texts), delimiter, quotes)
    records_by_line = {sample[index][0]: row for index, row in records if any(row)}
    numbers, rows = list(records_by_line), list(records_by_line.values())
    if not rows:
        raise InputError(f"{label} is empty: it has no rows of data.")
    width = _find_modal_width(rows)
    start = len(list(takewhile(lambda row: _is_comment(row, width), rows[:-1])))
    comments += [dict(sample)[number] for number in numbers[:start]]
    numbers, rows = numbers[start:], rows[start:]
    column_axis_name, title_count = "", 0
    if level_count := _count_column_levels(rows, width):
        levels, column_axis_name = [row[1:] for row in rows[:level_count]], rows[level_count - 1][0]
        numbers, rows = numbers[level_count:], rows[level_count:]
        rows[0] = [rows[0][0], *merge_column_levels(levels)]
    elif comments[-1:] == ["#1.2"] and len(rows) > 1:  # GCT, whose next line gives its size
        title_count = 1
    elif file.skip is None:
        title_count = _count_titles(rows, width)
    first_line, (first_row, *body) = numbers[title_count], rows[title_count:]
    body = [row for row in body if len(row) == width]
    is_quoted = dict(sample)[first_line].count('"') >= 2 * len(first_row)
    if (aligned := _align_header(first_row, body, width, is_quoted)) is None:
        location = f"{label}, line {first_line}"
        raise make_field_count_error(location, len(first_row), width, " ".join(first_row))
    decimal = {"point": ".", "comma": ","}.get(file.decimal or "") or _detect_decimal(
        body, delimiter
    )
    has_index = level_count > 0 or (len(first_row) < width and aligned[0] != first_row[0])
    head = [aligned, *body]
    return Dialect(
        delimiter,
        quotes,
        decimal,
        head,
        first_line,
        has_index,
        comments,
        title_count,
        column_axis_name,
    )


def split_line(line: str, delimiter: str, quotes: bool) -> list[str]:
    """Return the trimmed cells of one line."""
    return next(_parse_records(iter([line]), delimiter, quotes))[1]


def make_field_count_error(location: str, count: int, expected: int, text: str) -> InputError:
    """Return the error for the line `text`, which has `count` fields in place of `expected`."""
    return InputError(
        f"{location} has {count} fields where the table has {expected}: {text[:80]!r}. Correct the "
        "line, or put quotes around a name that holds the delimiter. If the layout was misjudged, "
        "set delimiter=, or skip=N for N lines above the table."
    )


def _sample_lines(lines: Iterator[NumberedLine]) -> tuple[list[str], list[NumberedLine]]:
    """The first three and the last of the leading comments, and the first other lines."""
    comments: list[str] = []
    sample: list[NumberedLine] = []
    character_count = 0
    for number, line in lines:
        if re.fullmatch(COMMENT, line) or (not sample and not line.strip()):
            if not sample and line.strip():
                comments[3:] = [line]
            continue
        sample.append((number, line))
        character_count += len(line)
        limit = _SAMPLE_CHARACTERS if len(sample) > _MIN_SAMPLE_ROWS else _MAX_SAMPLE_CHARACTERS
        if len(sample) > PREVIEW_ROWS or character_count > limit:
            break
    return comments, sample


def _check_column_limit(sample: list[NumberedLine], delimiter: str, label: str) -> None:
    """Count the fields before they are split, which takes about 60 bytes for each."""
    for number, line in sample:
        if (
            len(line) >= MAX_COLUMNS
            and _count_fields(_QUOTED_CELL.sub("x", line), delimiter) > MAX_COLUMNS
        ):
            raise InputError(
                f"{label}, line {number} has more than {MAX_COLUMNS:,} columns, which is the limit "
                "for text. Transpose the table, or give it as an edge list."
            )


def _parse_records(
    lines: Iterator[str], delimiter: str, quotes: bool
) -> Iterator[tuple[int, list[str]]]:
    """Yield the index of each record's first line, and its trimmed cells."""
    if delimiter == " ":
        lines = (line.replace("\t", " ").strip(" ") for line in lines)
    reader = csv.reader(
        lines,
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE,
        skipinitialspace=True,
    )
    index = 0
    try:
        for row in reader:
            yield index, [cell.strip() for cell in row]
            index = reader.line_num
    except csv.Error:  # a cell over the size limit: a wrong delimiter, or an unclosed quote
        yield index, ["..."]


def _find_modal_width(rows: list[list[str]]) -> int:
    """The most common number of cells; of equally common ones, the largest."""
    return Counter(sorted(map(len, rows), reverse=True)).most_common(1)[0][0]


def _count_fields(line: str, delimiter: str) -> int:
    """The number of fields, without splitting more than `MAX_COLUMNS` of them."""
    return len(line.split(None, MAX_COLUMNS)) if delimiter == " " else line.count(delimiter) + 1


def _detect_delimiter(lines: list[str]) -> str:
    """The first of `DELIMITERS` that most lines hold, whatever titles and invalid rows hold."""
    lines = [line for line in lines if not line.startswith(("#", "%"))] or lines
    lines = _QUOTED_CELL.sub("x", "\n".join(lines)).split("\n")
    widths = {
        delimiter: [_count_fields(line, delimiter) for line in lines] for delimiter in DELIMITERS
    }
    is_any_consistent = any(min(counts) == max(counts) > 1 for counts in widths.values())
    fractions = {
        delimiter: sum(count > 1 for count in counts) / len(lines)
        for delimiter, counts in widths.items()
    }
    for delimiter, fraction in fractions.items():
        # One that the first line lacks is part of the names, if another splits all lines alike.
        if fraction > 0.5 and (delimiter in lines[0] or delimiter == "\t" or not is_any_consistent):
            return delimiter
    return max(fractions, key=fractions.__getitem__)


def _is_comment(row: list[str], width: int) -> bool:
    """Whether a row is a comment without a space after its marker, as its width shows."""
    return row[0].startswith(("#", "%")) and (len(row) != width or not any(row[1:]))


def _count_column_levels(rows: list[list[str]], width: int) -> int:
    """The number of header rows of a pandas pivot table, which a row with the index name follows.

    The top level repeats its labels, or leaves merged cells empty. Other tables give 0.
    """
    for count in (2, 3):
        if (
            len(rows) < count + 2
            or width < 3
            or any(len(row) != width for row in rows[: count + 1])
        ):
            continue
        top, bottom, index_row = rows[0], rows[count - 1], rows[count]
        is_grouped = is_text(top[1]) and len(set(filter(None, top[1:]))) < width - 1
        if is_grouped and all(bottom[1:]) and not any(index_row[1:]):
            return count
    return 0


def _count_titles(rows: list[list[str]], width: int) -> int:
    """The number of one-cell lines above the table, and of emptier text rows above its header."""
    if width == 1:
        return 0
    leading = rows[: min(_MAX_TITLE_ROWS, len(rows) - 1)]
    count = len(list(takewhile(lambda row: row[0] and not any(row[1:]), leading)))
    text_rows = list(takewhile(lambda row: all(map(is_text, filter(None, row))), rows[count:]))
    if not text_rows or len(text_rows) > len(leading) - count:
        return count
    filled_counts = [sum(map(bool, row)) for row in text_rows]
    return count + filled_counts.index(max(filled_counts))


def _align_header(
    first_row: list[str], body: list[list[str]], width: int, is_quoted: bool
) -> list[str] | None:
    """The first row at the table's width, or None if it is an invalid row.

    A header may lack the cell above an empty last column or, as R's write.table omits it, above
    the distinct row names.
    """
    if len(first_row) >= width:
        return None if any(first_row[width:]) else first_row[:width]
    if len(first_row) < width - 1:
        return None
    if not any(row[-1] for row in body):
        return [*first_row, ""]
    row_names = [row[0] for row in body]
    if len(set(row_names)) < len(row_names):
        return None
    are_row_numbers = all(map(str.isdecimal, row_names))
    is_above_numbers = not any(map(is_text, body[0][1:]))
    is_header = all(map(is_text, first_row)) and (are_row_numbers or is_above_numbers)
    is_quoted_header = is_quoted and (are_row_numbers or is_above_numbers)
    return ["", *first_row] if width > 4 or is_header or is_quoted_header else None


def _detect_decimal(body: list[list[str]], delimiter: str) -> str:
    """A comma only if some number can be read in no other way; 1,234 is no evidence."""
    cells = " " + " ".join(chain.from_iterable(body)) + " "
    if "," not in cells:
        return "."
    with_comma = re.findall(r"(?<= )[-+]?\d+,\d+(?:[eE][-+]?\d+)?(?= )", cells)
    if all(re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", cell) for cell in with_comma):
        return "."
    has_points = delimiter != ";" and re.search(r" [-+]?\d+\.(\d{1,2}|\d{4,}) ", cells)
    return "." if has_points else ","
