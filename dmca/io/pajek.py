"""Pajek networks, one-mode and two-mode, and Infomap's dialect of the format.

networkx cannot read two-mode files, adjacency lists or a second section of edges, and igraph cannot
read Infomap's sections, so the format is parsed here.
"""

import re
from array import array

import numpy as np

from dmca.errors import InputError
from dmca.io.file import File
from dmca.io.graphs import Graph, GraphEdges, rename_nodes
from dmca.io.matrices import convert_to_names
from dmca.io.opening import open_text
from dmca.io.text import read_numbered_lines

PAJEK_START = re.compile(r"(?:\s*+[%#].*+)*+\s*\*(?:vertices|network)\b", re.IGNORECASE)
MAX_VERTICES = 10_000_000
_VERTEX = re.compile(r'(\d+)(?:\s+(?:"(.*?)"(?=\s|$)|([^\s"]\S*)).*)?')
_DIRECTED_SECTIONS = "arcs", "arcslist", "matrix", "links"
_EDGE_SECTIONS = (*_DIRECTED_SECTIONS, "edges", "edgeslist", "bipartite")
_PROJECT_SECTIONS = "partition", "vector", "permutation", "cluster", "hierarchy"


def read_pajek(file: File) -> Graph:
    """Load the network in `file.source`. Nodes are named by label, or else by number."""
    path, parser = file.source, _PajekParser()
    if str(file.weight).lower() != "none":
        file.reject_options(["weight"], path, "a Pajek network with one weight per edge")
    with open_text(path, file.encoding) as stream:
        for number, line in read_numbered_lines(stream, path):
            try:
                parser.parse_line(line.strip())
            except ValueError as error:
                raise InputError(f"{path}, line {number}: {error}, in {line[:60]!r}.") from None
    try:
        parser.check_matrix_complete()
    except ValueError as error:
        raise InputError(f"{path}: {error}. It may be truncated.") from None
    return parser.build_graph(path, has_weights=file.weight is None)


class _PajekParser:
    """Accumulates the lines of one network. Its methods raise ValueError for an invalid line."""

    def __init__(self) -> None:
        self._section = ""
        self._vertex_count: int | None = None
        self._first_id = 1  # Infomap also numbers from 0
        self._first_mode_count = 0  # 0 for a one-mode network
        self._labels: dict[int, str] = {}
        self._matrix_row = 0
        self._sources, self._targets = array("i"), array("i")
        self._weights, self._is_directed = array("d"), array("b")

    def parse_line(self, line: str) -> None:
        if not line or line[0] in "%#":
            return
        if line[0] == "*":
            self._start_section(*line[1:].lower().split() or [""])
        elif self._section == "vertices":
            self._parse_vertex(line)
        elif self._section == "matrix":
            self._parse_matrix_row(line.split())
        elif self._section in ("arcslist", "edgeslist"):
            source, *targets = (self._parse_index(field.lstrip("-")) for field in line.split())
            for target in targets:
                self._add_edge(source, target, 1.0)
        elif self._section in _EDGE_SECTIONS:
            self._parse_edge(line.split())
        elif self._section not in _PROJECT_SECTIONS:
            raise ValueError("expected *Vertices")

    def check_matrix_complete(self) -> None:
        row_count = self._first_mode_count or self._vertex_count
        if self._section == "matrix" and self._matrix_row != row_count:
            raise ValueError(f"*Matrix has {self._matrix_row} rows, expected {row_count}")

    def build_graph(self, path: str, has_weights: bool) -> Graph:
        count = self._vertex_count or 0
        ids = np.arange(self._first_id, self._first_id + count)
        weights = np.asarray(self._weights) if has_weights else np.ones(len(self._weights))
        edges = GraphEdges(
            np.asarray(self._sources),
            np.asarray(self._targets),
            weights,
            np.asarray(self._is_directed, bool),
        )
        graph = Graph(path, "Pajek", count, edges, convert_to_names(ids, path))
        if self._first_mode_count:
            graph.node_attributes["bipartite"] = (
                np.arange(count) >= self._first_mode_count
            ).tolist()
        if self._labels:
            graph.node_attributes["label"] = [self._labels.get(i) or str(i) for i in ids.tolist()]
        return rename_nodes(graph, ["label"])

    def _start_section(self, name: str, *arguments: str) -> None:
        self.check_matrix_complete()
        if name == "vertices" and self._section in _PROJECT_SECTIONS:
            return  # the length of a partition or vector in a project file
        if name in ("network", "vertices") and self._vertex_count is not None:
            raise ValueError("a second network starts. Save one network per file")
        if name == "vertices":
            self._vertex_count = _parse_count(arguments, 0, MAX_VERTICES, "number of vertices")
            if arguments[1:] and arguments[1][0] not in "%#":
                self._first_mode_count = _parse_count(
                    arguments, 1, self._vertex_count, "size of the first mode"
                )
        elif name not in ("network", *_EDGE_SECTIONS, *_PROJECT_SECTIONS):
            raise ValueError("expected *Vertices, *Edges, *Arcs, *Edgeslist, *Arcslist or *Matrix")
        elif name in _EDGE_SECTIONS and self._vertex_count is None:
            raise ValueError("expected *Vertices before the edges")
        elif name == "bipartite":  # its argument is the first id of the second mode
            self._first_mode_count = self._parse_index("".join(arguments[:1]))
        self._section, self._matrix_row = name, 0

    def _parse_vertex(self, line: str) -> None:
        if not (match := _VERTEX.fullmatch(line)):
            raise ValueError('expected a vertex number and an optional "label"')
        if int(match[1]) == 0 and not self._labels:
            self._first_id = 0
        vertex_id = self._parse_index(match[1]) + self._first_id
        if vertex_id in self._labels:
            raise ValueError(f"vertex {vertex_id} is listed twice")
        self._labels[vertex_id] = (match[2] or match[3] or "").strip()

    def _parse_edge(self, fields: list[str]) -> None:
        if len(fields) < 2:
            raise ValueError("expected two vertex numbers and an optional weight")
        # A drawing attribute such as "c Blue", or a time interval such as "[1-3]", is no weight.
        has_weight = len(fields) > 2 and not (
            fields[2][0] in "[%#" or (fields[2][0].isalpha() and len(fields) > 3)
        )
        weight = float(fields[2]) if has_weight else 1.0
        self._add_edge(self._parse_index(fields[0]), self._parse_index(fields[1]), weight)

    def _parse_matrix_row(self, fields: list[str]) -> None:
        count, offset = self._vertex_count or 0, self._first_mode_count
        if len(fields) != count - offset or self._matrix_row >= (offset or count):
            raise ValueError(f"expected a matrix of {offset or count} x {count - offset} numbers")
        for column, weight in enumerate(map(float, fields), offset):
            if weight:
                self._add_edge(self._matrix_row, column, weight)
        self._matrix_row += 1

    def _parse_index(self, field: str) -> int:
        last_id = self._first_id + (self._vertex_count or 0) - 1
        if not field.isdecimal() or not self._first_id <= int(field) <= last_id:
            raise ValueError(f"expected a vertex number from {self._first_id} to {last_id}")
        return int(field) - self._first_id

    def _add_edge(self, source: int, target: int, weight: float) -> None:
        self._sources.append(source)
        self._targets.append(target)
        self._weights.append(weight)
        self._is_directed.append(self._section in _DIRECTED_SECTIONS)


def _parse_count(arguments: tuple[str, ...], index: int, maximum: int, name: str) -> int:
    field = arguments[index] if index < len(arguments) else ""
    if not field.isdecimal() or int(field) > maximum:
        raise ValueError(f"the {name} must be an integer up to {maximum:,}")
    return int(field)
