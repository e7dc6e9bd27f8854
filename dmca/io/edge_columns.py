"""Selection of the endpoint and weight columns of an edge list."""

import re
from dataclasses import dataclass, replace

from dmca.errors import InputError
from dmca.io import vocabulary
from dmca.io.cells import is_numeric, is_text
from dmca.io.header import has_header as detect_header
from dmca.io.preview import TablePreview
from dmca.io.weights import classify_integers

_MAX_LEVELS = 60  # of a column that may group the rows
_MAX_GROUPING_COLUMNS = 4


@dataclass(frozen=True)
class EdgeColumns:
    """The roles of an edge list's columns, by 0-based index."""

    has_header: bool
    nodes: tuple[int, int | str]  # a string in place of a column is the only node at that end
    weight: int | None
    kind: str = "an edge list"
    p_value: int | None = None  # filters the rows by max_p=
    is_log_p: bool = False  # the `p_value` column holds -log10 p
    is_weight_p_value: bool = False  # the weight is -log10 of its column
    row_filter: tuple[int, str] | None = None  # only rows with this text in this column are used
    locus: tuple[int, ...] = ()  # the columns that name a variant whose id is "."
    is_swapped: bool = False
    is_unordered: bool = False  # the two directions are separate records of one edge
    grouping: tuple[int, ...] = ()  # further columns that may separate repeats of a pair

    @property
    def is_known_format(self) -> bool:
        return self.kind != EdgeColumns.kind


def select_columns(preview: TablePreview) -> EdgeColumns:
    """Select the columns by the options, then by their names, then by their positions."""
    label, file = preview.source.display_name, preview.file
    if len(preview.used_columns) < 2:
        raise InputError(
            f"{label} has one column, starting {preview.first_row[0][:60]!r}, and an edge list "
            "needs two. If another character separates them, set delimiter=."
        )
    has_header = detect_header(preview)
    if file.nodes:
        first, second = (find_column(preview, name, has_header, "nodes") for name in file.nodes)
    else:
        first, second = _select_endpoints(preview, has_header)
    if first == second:
        raise InputError(f"{label}: nodes= names one column twice. An edge has two endpoints.")
    others = [j for j in _list_data_columns(preview) if j not in (first, second)]
    if file.weight is None:
        weight = _select_weight(preview, has_header, others)
    else:
        weight = find_weight_column(preview, has_header)
    grouping = [j for j in others if weight not in (None, j) and _is_categorical(preview, j)]
    return EdgeColumns(
        has_header, (first, second), weight, grouping=tuple(grouping[:_MAX_GROUPING_COLUMNS])
    )


def mark_p_values(preview: TablePreview, columns: EdgeColumns) -> EdgeColumns:
    """Mark a weight column that holds p-values according to `p_values=` or to its name."""
    weight, option = columns.weight, preview.file.p_values
    if weight is None:
        preview.file.reject_options(
            ["p_values"], preview.source.display_name, "an edge list without weights"
        )
        return columns
    if weight == columns.p_value:
        if option is False:
            return replace(columns, p_value=None)
        return replace(columns, is_weight_p_value=not columns.is_log_p)
    name = preview.first_row[weight] if columns.has_header else ""
    is_probability = preview.get_numbers(weight).max(initial=0) <= 1
    is_named = is_probability and vocabulary.is_p_value_name(name)
    if (
        option is None
        and is_probability
        and not is_named
        and vocabulary.is_possible_p_value_name(name)
    ):
        raise InputError(
            f"{preview.source.display_name}: the weight column {name!r} could hold p-values or "
            "probabilities. Set p_values=yes to use -log10 p, or p_values=no to use the numbers."
        )
    if option or (option is None and is_named):
        p_value = weight if columns.p_value is None else columns.p_value
        return replace(columns, p_value=p_value, is_weight_p_value=True)
    return columns


def find_weight_column(preview: TablePreview, has_header: bool) -> int | None:
    """Return the column that `weight=` names, or None for weight=none."""
    name = preview.file.weight
    return None if str(name).lower() == "none" else find_column(preview, name, has_header, "weight")


def find_column(preview: TablePreview, name: object, has_header: bool, option: str) -> int:
    """Return the index of the column with this name, or else with this 1-based number."""
    requested, names = str(name).strip(), preview.first_row if has_header else []
    for normalize in (str, lambda cell: cell.casefold().lstrip("#")):
        matches = [j for j, cell in enumerate(names) if normalize(cell) == normalize(requested)]
        if len(matches) == 1:
            return matches[0]
    if requested.isdecimal() and 1 <= int(requested) <= len(preview.first_row):
        return int(requested) - 1
    available = f"Its columns are {names[:40]}" if has_header else "It has no header"
    raise InputError(
        f"{preview.source.display_name} has no single column {requested!r} for {option}=. "
        f"{available}. Give a name, or a number from 1 to {len(preview.first_row)}."
    )


def _list_data_columns(preview: TablePreview) -> list[int]:
    """The used columns without an unnamed index."""
    return preview.used_columns[preview.has_unnamed_index and len(preview.used_columns) > 2 :]


def _get_keys(preview: TablePreview, has_header: bool) -> list[str]:
    return preview.keys if has_header else [""] * len(preview.first_row)


def _select_endpoints(preview: TablePreview, has_header: bool) -> tuple[int, int]:
    if has_header and preview.named_endpoints:
        return preview.named_endpoints
    keys, text = _get_keys(preview, has_header), set(preview.text_columns)
    domains = [vocabulary.normalize_name(domain) for domain in preview.domains]
    weight = None if preview.file.weight is None else find_weight_column(preview, has_header)
    candidates = [
        j
        for j in _list_data_columns(preview)
        if j != weight and (keys[j] in domains or keys[j] not in vocabulary.WEIGHTS)
    ]
    if len(candidates) < 2:
        raise InputError(
            f"{preview.source.display_name} has the columns {preview.first_row[:40]}, and an edge "
            "list needs two that name nodes. Add the missing one, choose them with nodes=, or set "
            "format=table if it is a matrix."
        )
    # In "id, user, item, comment" the names are conclusive.
    relevant = [j for j in candidates if keys[j] not in vocabulary.ROW_IDS | vocabulary.TIMES]
    named = [
        j
        for j in relevant
        if has_header and vocabulary.is_node_name(preview.first_row[j], preview.domains)
    ]
    first, second, *others = named if named == relevant[:2] and len(named) == 2 else candidates

    def is_varying(column: int) -> bool:
        return len(set(preview.columns[column])) > 1

    if any(
        j == second + 1 or not {first, second} <= text or keys[j] in domains
        for j in others
        if j in text and (is_varying(j) or (is_varying(first) and not is_varying(second)))
    ):
        raise InputError(
            f"{preview.source.display_name}: it is not clear which two columns name the nodes. "
            f"Its first row is {preview.first_row[:40]}. Choose them by name or number, as in "
            "nodes=1,2, or set format=table if it is a matrix."
        )
    is_swapped = domains[0] != domains[1] and (
        keys[first] == domains[1] or keys[second] == domains[0]
    )
    return (second, first) if is_swapped else (first, second)


def _select_weight(preview: TablePreview, has_header: bool, others: list[int]) -> int | None:
    """The column called weight, or the only numeric one that holds no identifiers or times."""
    keys = _get_keys(preview, has_header)
    if len(named := [j for j in others if keys[j] == "weight"]) == 1:
        return named[0]
    names = preview.first_row if has_header else keys
    candidates = [
        j
        for j in others
        if not (vocabulary.is_identifier_name(names[j]) or vocabulary.is_time_name(names[j]))
        and (keys[j] in vocabulary.WEIGHTS or _is_mostly_numeric(preview, j, has_header))
    ]
    if len(candidates) > 1:
        without_times = [
            j for j in candidates if classify_integers(preview.get_numbers(j)) != "Unix times"
        ]
        if len(without_times) == 1 and keys[without_times[0]] in vocabulary.WEIGHTS:
            return without_times[0]
        columns = ", ".join(preview.source.describe_column(j, has_header) for j in candidates[:20])
        example = names[candidates[0]] or candidates[0] + 1
        raise InputError(
            f"{preview.source.display_name} has several columns that could be the weight: "
            f"{columns}. Choose one, as in weight={example}, or set weight=none. If it is a "
            "matrix, set format=table."
        )
    return candidates[0] if candidates else None


def _is_mostly_numeric(preview: TablePreview, column: int, has_header: bool) -> bool:
    cells = preview.columns[column] + (() if has_header else (preview.first_row[column],))
    if any(re.match(r"\{.*weight", cell) for cell in cells):
        raise InputError(
            f"{preview.source.display_name} has its weights inside {cells[0]!r}. Write them as a "
            "plain column (write_weighted_edgelist in NetworkX), or set weight=none."
        )
    return 2 * sum(map(is_numeric, cells)) >= max(sum(map(is_text, cells)), 1)


def _is_categorical(preview: TablePreview, column: int) -> bool:
    cells = preview.columns[column]
    has_few_levels = len(set(cells)) <= min(_MAX_LEVELS, max(len(cells) / 2, 3))
    return has_few_levels and not preview.has_fractions(column)
