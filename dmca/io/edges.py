"""Conversion of a table's rows to named edges."""

from collections.abc import Iterable, Iterator
from copy import copy, deepcopy
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dmca.errors import InputError
from dmca.io import names as node_names
from dmca.io import vocabulary, weights
from dmca.io.association_results import fill_variant_ids
from dmca.io.cells import Locator, is_text, parse_numbers
from dmca.io.edge_checks import GroupingCheck, MarginCheck
from dmca.io.edge_columns import EdgeColumns, mark_p_values
from dmca.io.matrices import TEXT, Edges, convert_to_names, strip_version_suffixes
from dmca.io.preview import TablePreview
from dmca.io.table import Batch, PartitionReader


class EdgeReader:
    """Reads the edges of one table once, in batches. `check_totals` must follow the last batch.

    The partitions of a table can be read elsewhere by forks, which are then merged in order.

    Attributes
    ----------
    row_count, edge_count : int
        The numbers of rows that were read and that were used.
    """

    def __init__(self, preview: TablePreview, columns: EdgeColumns) -> None:
        self._source, self._file, self._domains = preview.source, preview.file, preview.domains
        self._columns = columns = mark_p_values(preview, columns)
        if columns.p_value is None:
            self._file.reject_options(["max_p"], self._source.display_name, columns.kind)
        filter_column = columns.row_filter[0] if columns.row_filter else None
        roles = [*columns.nodes, columns.weight, columns.p_value, filter_column]
        roles += [*columns.locus, *columns.grouping]
        self._indices = list(dict.fromkeys(j for j in roles if isinstance(j, int)))
        transpose = self._file.transpose
        self._is_swapped = columns.is_swapped if transpose is None else transpose
        self._accepted_names = set(self._file.keep or ())
        self._integer_columns = self._find_integer_columns(preview)
        dropped_nodes = set(self._file.drop or ()) - set(preview.dropped_columns)
        self._name_filter = node_names.NameFilter(dropped_nodes)
        self._notes: dict[str, str | None] = {}
        grouping_names = [self._get_option_value(j) for j in columns.grouping]
        self._grouping_check = GroupingCheck(self.display_name, grouping_names)
        self._margin_check = MarginCheck(self.display_name)
        self._has_earlier_edges = False  # in rows that another reader reads
        self.row_count = self.edge_count = 0

    @property
    def display_name(self) -> str:
        return self._source.display_name

    @property
    def date_note(self) -> str | None:
        """The note that some of the first names are dates, if they are."""
        return self._notes.get("dates")

    @property
    def reduces_by_maximum(self) -> bool:
        """Whether a repeated pair keeps its strongest test, since a sum of -log10 p is no p-value.

        PLINK 2, for one, writes a test for each allele of a variant.
        """
        return self._columns.p_value is not None

    @property
    def is_sampling_rows(self) -> bool:
        """Whether the check for grouping columns still collects rows."""
        return self._grouping_check.remaining_row_count > 0

    @property
    def has_test_statistics(self) -> bool:
        """Whether the table holds association results, or its weights derive from p-values."""
        name = self._get_weight_name()
        is_named = vocabulary.is_log_p_name(name) or vocabulary.is_p_value_name(name)
        return self._columns.p_value is not None or is_named

    def iter_edges(self) -> Iterator[Edges]:
        """Yield the edges of all rows."""
        batches = self._source.read_batches(self._indices, self._columns.has_header)
        return self._convert_batches(batches)

    def iter_partition_edges(self, partitions: Iterable[PartitionReader]) -> Iterator[Edges]:
        """Yield the edges of the next partitions of a table."""
        return self._convert_batches(
            batch
            for read_batches in partitions
            for batch in read_batches(self._indices, self._columns.has_header, self.row_count + 1)
        )

    def create_fork(self, is_first: bool) -> EdgeReader:
        """Return a picklable reader for later partitions, without the table's data.

        With `is_first`, it applies the checks of the table's first edges. Its errors count rows
        from its own first one, and may concern a name that earlier rows would have accepted.
        """
        fork = copy(self)
        fork._source = replace(self._source, read_batches=None, get_array=None, partitions=None)  # type: ignore[arg-type]
        fork._file = replace(self._file, source=None)
        fork._accepted_names, fork._notes = set(self._accepted_names), {}
        fork._name_filter = deepcopy(self._name_filter)
        fork._grouping_check = self._grouping_check.create_fork()
        fork._margin_check = MarginCheck(self.display_name)
        fork._has_earlier_edges, fork.row_count, fork.edge_count = not is_first, 0, 0
        return fork

    def merge_fork(self, fork: EdgeReader) -> None:
        """Continue as if this reader had read the next rows, which `fork` has read."""
        for topic, note in fork._notes.items():
            if topic not in self._accepted_names & node_names.PLACEHOLDERS:
                self._add_note(topic, note)
        self._accepted_names |= fork._accepted_names
        self._name_filter.merge_fork(fork._name_filter)
        self._grouping_check.merge_fork(fork._grouping_check)
        self._margin_check.merge_fork(fork._margin_check)
        self.row_count += fork.row_count
        self.edge_count += fork.edge_count

    def check_totals(self) -> None:
        """Run the checks that need all rows."""
        self._name_filter.check_all_matched(self.display_name)
        self._margin_check.check_margins()
        are_p_values = self._columns.is_weight_p_value
        self._add_note("repeats", self._grouping_check.check_repeats(are_p_values))

    def describe_schema(self, is_only_file: bool) -> str:
        """Return what was decided. Files that are read together and alike get the same text."""
        columns = self._columns
        endpoints = [
            self._describe_column(endpoint)
            if isinstance(endpoint, int)
            else "the file's name" + f" ({endpoint!r})" * is_only_file
            for endpoint in columns.nodes
        ]
        first, second = endpoints[::-1] if self._is_swapped else endpoints
        parts = [
            f"{self._source.kind}, read as {columns.kind}",
            "the first row is a header" if columns.has_header else "no header",
            f"{self._domains[0]} from {first}, {self._domains[1]} from {second}",
        ]
        if columns.weight is None:
            parts.append("each row counts 1")
        else:
            transform = "-log10 of " * columns.is_weight_p_value
            parts.append(f"weight from {transform}{self._describe_column(columns.weight)}")
        if columns.row_filter:
            column, text = columns.row_filter
            parts.append(f"only rows with {text} in {self._describe_column(column)}")
        if self._file.max_p:
            parts.append(f"only p up to {self._file.max_p:g}")
        return "; ".join([*parts, *filter(None, self._notes.values())])

    def _convert_batches(self, batches: Iterable[Batch]) -> Iterator[Edges]:
        columns = self._columns
        for batch in batches:
            self.row_count += len(batch.lines)
            batch, endpoints, margins = self._read_endpoints(self._select_rows(batch))
            if not len(batch.lines):
                continue
            values = self._read_weights(batch)
            if not self.edge_count and not self._has_earlier_edges:
                self._check_weight_meaning(values)
                self._check_first_names(endpoints)
            self.edge_count += len(values)
            if columns.weight is not None:
                self._margin_check.add_batch(values, margins)
            self._grouping_check.add_batch(
                endpoints, [self._get_cells(batch, j) for j in columns.grouping]
            )
            if columns.is_unordered:
                endpoints = [pc.min_element_wise(*endpoints), pc.max_element_wise(*endpoints)]
            first, second = endpoints[::-1] if self._is_swapped else endpoints
            yield Edges(first, second, values)

    def _select_rows(self, batch: Batch) -> Batch:
        """Remove repeated headers, covariate rows, failed tests and tests above `max_p`."""
        columns = self._columns
        header = [self._source.head[0][j] for j in self._indices]
        can_repeat = (
            columns.has_header and self._source.unit == "line" and any(map(is_text, header))
        )
        if can_repeat and pc.any(is_header := pc.equal(batch.cells[0], header[0])).as_py():
            for cells, name in zip(batch.cells, header, strict=True):
                is_header = pc.and_(is_header, pc.equal(cells, name))
            batch = batch.filter_rows(~is_header.to_numpy(False))
        if columns.row_filter:
            column, text = columns.row_filter
            batch = batch.filter_rows(self._get_cells(batch, column).to_numpy(False) == text)
        if columns.p_value is None:
            return batch
        log_p = self._read_numbers(batch, columns.p_value, is_p_value=not columns.is_log_p)
        return batch.filter_rows(log_p >= -np.log10(self._file.max_p or 1))

    def _read_endpoints(
        self, batch: Batch
    ) -> tuple[Batch, list[pa.Array], list[dict[str, np.ndarray]]]:
        """Return the rows that are used, their endpoints, and the rows of each margin label."""
        endpoints = [self._read_names(batch, endpoint) for endpoint in self._columns.nodes]
        is_dropped = np.logical_or(*map(self._name_filter.find_dropped, endpoints))
        margins: list[dict[str, np.ndarray]] = []
        for column, names in zip(self._columns.nodes, endpoints, strict=True):
            margins.append({})
            for name, indices in node_names.find_special_names(names).items():
                indices = indices[~is_dropped[indices]]
                if not len(indices) or name in self._accepted_names or isinstance(column, str):
                    continue
                if name in node_names.MARGIN_LABELS:
                    margins[-1][name] = indices
                elif self._should_drop_placeholder(name, indices, names, batch, column):
                    is_dropped[indices] = True
        if is_dropped.any():
            return self._read_endpoints(batch.filter_rows(~is_dropped))
        return batch, endpoints, margins

    def _should_drop_placeholder(
        self, name: str, indices: np.ndarray, names: pa.Array, batch: Batch, column: int
    ) -> bool:
        """Drop a placeholder that a known format defines, refuse a hub, and keep an actual name."""
        location = self._make_locator(batch, column)(indices[0])
        if not name:
            row = [cells[indices[0]].as_py() for cells in batch.cells]
            raise InputError(
                f"{location}: a node's name is missing in the row {row}. Fill it in, or set "
                "drop= with an empty value (drop=[''] in Python) to leave out such rows."
            )
        if self._columns.is_known_format and name in (".", "-"):
            self._add_note(name, f"rows with the missing identifier {name!r} are left out")
            return True
        if node_names.resembles_other_names(name, names):
            self._accepted_names.add(name)
        elif node_names.is_hub(len(indices), names):
            raise _make_hub_error(location, name)
        else:
            self._add_note(name, f"{name!r} is read as a name (drop={name} leaves it out)")
        return False

    def _read_names(self, batch: Batch, endpoint: int | str) -> pa.Array:
        label = self._source.display_name
        if isinstance(endpoint, str):
            return convert_to_names(pa.repeat(pa.scalar(endpoint, TEXT), len(batch.lines)), label)
        names = convert_to_names(self._get_cells(batch, endpoint), label)
        if self._columns.locus and endpoint == self._columns.nodes[0]:
            names = fill_variant_ids(
                names, [self._get_cells(batch, j) for j in self._columns.locus]
            )
        self._source.reject_line_breaks(names, self._make_locator(batch, endpoint))
        if self._source.has_header and endpoint not in self._source.numeric_columns:
            names, note = node_names.trim_names(names, self._accepted_names)
            self._add_note("spaces", note)
        if endpoint in self._integer_columns:
            names, note = node_names.normalize_integers(names)
            self._add_note("integers", note)
        return strip_version_suffixes(names) if self._file.versions else names

    def _find_integer_columns(self, preview: TablePreview) -> list[int]:
        """The endpoint columns whose names are integers. In a network, both must be."""
        columns = [j for j in self._columns.nodes if isinstance(j, int)]
        rows = self._source.head[self._columns.has_header :]
        integer_columns = [
            j
            for j in columns
            if node_names.has_only_integers([row[j] for row in rows], self._accepted_names)
        ]
        if self._domains[0] == self._domains[1] and integer_columns != columns:
            return []
        return [j for j in integer_columns if j not in preview.source.numeric_columns]

    def _read_weights(self, batch: Batch) -> np.ndarray:
        column = self._columns.weight
        if column is None:
            return np.ones(len(batch.lines), np.float32)
        values = self._read_numbers(batch, column, self._columns.is_weight_p_value)
        has_gaps = self._file.missing == "unobserved" and self._domains[0] != self._domains[1]
        locate = self._make_locator(batch, column)
        return weights.validate_weights(values, self._file, locate, has_gaps)

    def _read_numbers(self, batch: Batch, column: int, is_p_value: bool) -> np.ndarray:
        cells, locate = self._get_cells(batch, column), self._make_locator(batch, column)
        numbers = parse_numbers(cells, self._source.decimal, locate, bool(self._file.decimal))
        return weights.convert_p_values(numbers, locate) if is_p_value else numbers

    def _check_first_names(self, endpoints: list[pa.Array]) -> None:
        """Look for dates, and for placeholders other than the conventional ones."""
        for column, names in zip(self._columns.nodes, endpoints, strict=True):
            if isinstance(column, str) or column in self._source.numeric_columns:
                continue
            self._add_note("dates", node_names.describe_dates(names))
            if (hub := node_names.find_foreign_hub(names)) and hub not in self._accepted_names:
                raise _make_hub_error(
                    f"{self._source.display_name}, {self._describe_column(column)}", hub
                )

    def _check_weight_meaning(self, values: np.ndarray) -> None:
        """Refuse weights that resemble p-values, times or identifiers, unless they are declared."""
        column, key = self._columns.weight, vocabulary.normalize_name(self._get_weight_name())
        if column is None or self._columns.is_known_format or self._columns.is_weight_p_value:
            return
        evidence = (
            f"{self._source.display_name}: the weights in {self._describe_column(column)}, from "
            f"{values.min():.10g} to {values.max():.10g}, look like"
        )
        sample = values[:: len(values) // 10_000 + 1]
        # Kernel weights also span many orders of magnitude, so under these names that is no sign.
        is_named = key in ("weight", "similarity")
        if self._file.p_values is None and (
            (not is_named and weights.resembles_significant_p_values(sample))
            or weights.resembles_unfiltered_p_values(sample)
            or weights.resembles_thresholded_p_values(sample)
        ):
            raise InputError(
                f"{evidence} p-values, of which the strongest would count least. Set p_values=yes "
                "to use -log10 p, or p_values=no to use the numbers."
            )
        is_declared = self._file.weight is not None or key in vocabulary.WEIGHTS - {"value", "val"}
        if not is_declared and (meaning := weights.classify_integers(values)):
            raise InputError(
                f"{evidence} {meaning}. Set weight=none to count each row once, or "
                f"weight={self._get_option_value(column)} to use them."
            )

    def _add_note(self, topic: str, note: str | None) -> None:
        self._notes[topic] = self._notes.get(topic) or note

    def _get_weight_name(self) -> str:
        column = self._columns.weight
        return (
            self._source.head[0][column] if self._columns.has_header and column is not None else ""
        )

    def _get_option_value(self, column: int) -> str:
        """How an option refers to a column: by its name, or else by its 1-based number."""
        return (self._columns.has_header and self._source.head[0][column]) or str(column + 1)

    def _get_cells(self, batch: Batch, column: int) -> pa.Array:
        return batch.cells[self._indices.index(column)]

    def _describe_column(self, column: int) -> str:
        return self._source.describe_column(column, self._columns.has_header)

    def _make_locator(self, batch: Batch, column: int) -> Locator:
        description = self._describe_column(column)
        return lambda row: f"{self._source.describe_line(batch.lines[row])}, {description}"


def _make_hub_error(location: str, name: str) -> InputError:
    return InputError(
        f"{location}: {name!r} is among the most frequent names and is unlike the others, so it "
        f"may mark a missing name. Set drop={name} to leave out its rows, or keep={name}."
    )
