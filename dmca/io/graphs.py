"""networkx and igraph graphs, as a network or, if they are bipartite, as a link."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from scipy import sparse

from dmca._types import DomainPair
from dmca.errors import InputError
from dmca.io import vocabulary
from dmca.io.arrays import is_instance_of
from dmca.io.file import File
from dmca.io.matrices import EDGE_RULE, NamedMatrix, convert_to_names
from dmca.io.weights import convert_values
from dmca.storage.buckets import merge_directions

_WEIGHT_ATTRIBUTES = "weight", "value"  # "value" is usual in GML


class GraphEdges(NamedTuple):
    """Parallel arrays with one element per edge."""

    sources: np.ndarray  # node indices
    targets: np.ndarray
    weights: np.ndarray
    is_directed: np.ndarray | bool


@dataclass(frozen=True)
class Graph:
    """A graph of any origin."""

    display_name: str
    description: str  # for the note
    node_count: int
    edges: GraphEdges
    node_names: pa.Array | None
    node_attributes: dict[str, Sequence[Any]] = field(default_factory=dict)


def is_graph(value: Any) -> bool:
    """Return whether `convert_graph` accepts `value`."""
    return (
        isinstance(value, Graph)
        or is_instance_of(value, "igraph", "Graph")
        or is_instance_of(value, "networkx", "Graph")
        or (is_instance_of(value, "networkx") and "Edge" in type(value).__name__)
    )


def convert_graph(source: Any, weight: str | int | None, display_name: str) -> Graph:
    """Convert an igraph graph, a networkx graph or its edge view; `weight` names an attribute."""
    if isinstance(source, Graph):
        return source
    if is_instance_of(source, "igraph"):
        return _convert_igraph(source, weight, display_name)
    if not is_instance_of(source, "networkx", "Graph"):
        source = _convert_edge_view(source)
    nodes = list(source)
    indices = {node: index for index, node in enumerate(nodes)}
    edges = list(source.edges(data=True))
    sources, targets = (
        np.fromiter((indices[edge[end]] for edge in edges), np.int64, len(edges)) for end in (0, 1)
    )
    defaults = source.graph.get("edge_default", {})  # of GraphML and GEXF
    weights, weight_note = _read_weights(
        list(dict.fromkeys([*(key for *_, data in edges for key in data), *defaults])),
        lambda key: [data.get(key, defaults.get(key)) for *_, data in edges],
        len(edges),
        weight,
        display_name,
    )
    node_data = [source.nodes[node] for node in nodes]
    node_defaults = source.graph.get("node_default", {})
    return Graph(
        display_name,
        f"a graph, {weight_note}",
        len(nodes),
        GraphEdges(sources, targets, weights, source.is_directed()),
        convert_to_names([str(node) for node in nodes], display_name),
        {
            key: [data.get(key, node_defaults.get(key)) for data in node_data]
            for key in dict.fromkeys(key for data in node_data for key in data)
        },
    )


def _convert_edge_view(view: Any) -> Any:
    """Return the edges of `G.edges` or `G.edges(data=...)` as a directed graph."""
    import networkx as nx

    graph = nx.MultiDiGraph()
    for source, target, *rest in view.data() if hasattr(view, "data") else view:
        data = rest[-1] if rest else {}
        graph.add_edges_from(
            [(source, target, data if isinstance(data, dict) else {"weight": data})]
        )
    return graph


def _convert_igraph(graph: Any, weight: str | int | None, display_name: str) -> Graph:
    sources, targets = np.array(graph.get_edgelist(), np.int64).reshape(-1, 2).T
    weights, weight_note = _read_weights(
        graph.edge_attributes(), graph.es.get_attribute_values, len(sources), weight, display_name
    )
    attributes = {key: graph.vs[key] for key in graph.vertex_attributes()}
    names = attributes.get("name", attributes.get("_nx_name"))
    return Graph(
        display_name,
        f"a graph, {weight_note}",
        graph.vcount(),
        GraphEdges(sources, targets, weights, graph.is_directed()),
        None if names is None else convert_to_names(names, display_name),
        attributes,
    )


def _read_weights(
    attributes: list[Any],
    get_values: Callable[[Any], list[Any]],
    edge_count: int,
    weight: str | int | None,
    display_name: str,
) -> tuple[np.ndarray, str]:
    """Return each edge's weight, and a description of its origin.

    `weight` is an edge attribute or "none". By default the attribute is "weight" or "value", in any
    letter case. An edge without the attribute has the weight 1, as in networkx.
    """
    if str(weight).lower() == "none" and weight is not None:
        return np.ones(edge_count), "weight 1 for each edge"
    if weight is None:
        matches = (
            key for name in _WEIGHT_ATTRIBUTES for key in attributes if str(key).lower() == name
        )
        weight = next(matches, None)
    if weight is None:
        numeric = [key for key in attributes if any(isinstance(v, Real) for v in get_values(key))]
        hint = f" (weight= selects one of the attributes {numeric})" if numeric else ""
        return np.ones(edge_count), f"weight 1 for each edge{hint}"
    if weight not in attributes:
        raise InputError(
            f"{display_name} has no edge attribute {weight!r}. With weight=, choose from "
            f"{attributes} or none."
        )
    values = get_values(weight)
    try:
        weights = np.array([1.0 if value is None else float(value) for value in values])
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(
            f"{display_name}: the edge attribute {weight!r} must hold numbers ({error}). Select "
            "another with weight=, or weight=none."
        ) from None
    absent_count = sum(value is None for value in values)
    absent_note = f" (1 for the {absent_count:,} edges without it)" if absent_count else ""
    return weights, f"weights from the attribute {weight!r}{absent_note}"


def find_bipartition(graph: Graph, domains: DomainPair | None = None) -> np.ndarray | None:
    """Return a mask of the nodes in the second set, or None if `graph` is not marked as bipartite.

    The mark is a node attribute with two values that differ across every edge: one whose values
    name `domains`, networkx's `bipartite`, or igraph's Boolean `type`.
    """
    keys = [vocabulary.normalize_name(domain) for domain in domains or ()]
    masks: list[np.ndarray] = []
    for name, values in graph.node_attributes.items():
        if not all(isinstance(value, str | Real | np.bool_) for value in values):
            continue
        if len(levels := sorted(set(values), key=str)) != 2:
            continue
        level_keys = [vocabulary.normalize_name(str(level)) for level in levels]
        mask = np.array([value == levels[1] for value in values])
        if set(level_keys) == set(keys):
            masks.insert(0, mask if level_keys == keys else ~mask)
        elif name == "bipartite" or (name == "type" and levels == [0, 1]):
            masks.append(mask)
    sources, targets = graph.edges[:2]
    return next((mask for mask in masks if (mask[sources] != mask[targets]).all()), None)


def read_graph(graph: Graph, file: File, domains: DomainPair) -> NamedMatrix:
    """Return the adjacency matrix if `domains` are equal, and otherwise the biadjacency matrix.

    Parallel edges add up. Of the two directions of a directed edge, the stronger counts.
    """
    edge_count = len(graph.edges.weights)
    if not edge_count:
        raise InputError(f"{graph.display_name} is empty: it has no edges.")
    adjacency = _build_adjacency(graph, _apply_weight_options(graph, file))
    note = f"{graph.description}; {graph.node_count:,} nodes and {edge_count:,} edges"
    names = graph.node_names
    if domains[0] == domains[1]:
        return NamedMatrix(graph.display_name, adjacency, names, names, note)
    is_column = find_bipartition(graph, domains)
    if is_column is None:
        is_column = _split_by_direction(graph, domains)
    rows, columns = np.flatnonzero(~is_column), np.flatnonzero(is_column)
    biadjacency = merge_directions(adjacency[rows][:, columns], adjacency[columns][:, rows].T)
    row_names, column_names = (None if names is None else names.take(i) for i in (rows, columns))
    note += f"; bipartite, {len(rows):,} x {len(columns):,}"
    return NamedMatrix(
        graph.display_name, biadjacency, row_names, column_names, note, rule=EDGE_RULE
    )


def _apply_weight_options(graph: Graph, file: File) -> np.ndarray:
    """Return the weights after `missing` and `signs`, checked before parallel edges add up."""
    sources, targets, weights, _ = graph.edges
    weights = convert_values(weights, file, has_gaps=False)
    if len(invalid := np.flatnonzero(~np.isfinite(weights))):
        edge, names = invalid[0], graph.node_names
        source, target = (
            int(node) if names is None else names[node].as_py()
            for node in (sources[edge], targets[edge])
        )
        raise InputError(
            f"{graph.display_name}: the edge from {source!r} to {target!r} has the weight "
            f"{weights[edge]:g}, and weights must be finite. Correct it, or specify "
            "missing=zero or weight=none."
        )
    return weights


def _build_adjacency(graph: Graph, weights: np.ndarray) -> Any:
    """Return the CSR adjacency matrix, in which an undirected edge has both directions."""
    sources, targets, _, is_directed = graph.edges
    mirrored = np.logical_not(is_directed) & (sources != targets)
    rows = np.concatenate([sources, targets[mirrored]])
    columns = np.concatenate([targets, sources[mirrored]])
    values = np.concatenate([weights, weights[mirrored]])
    return sparse.csr_array((values, (rows, columns)), (graph.node_count,) * 2)


def _split_by_direction(graph: Graph, domains: DomainPair) -> np.ndarray:
    """Return a mask of the targets, if each node is either a source or a target of arcs."""
    sources, targets, _, is_directed = graph.edges
    is_source, is_target = np.zeros((2, graph.node_count), bool)
    is_source[sources] = is_target[targets] = True
    if not np.all(is_directed) or (is_source == is_target).any():
        raise InputError(
            f"{graph.display_name} is not marked as bipartite, or has an edge within one of its "
            f"two sets, so its nodes cannot be divided into {domains[0]} and {domains[1]}. Give "
            "every node the attribute 'bipartite' (0 or 1; in igraph 'type'; in Pajek '*Vertices "
            "N N1'), or give the graph as a network."
        )
    return is_target


def rename_nodes(graph: Graph, attributes: Sequence[str]) -> Graph:
    """Name the nodes by the first of `attributes` whose values are present and distinct.

    In a bipartite graph, they need to be distinct only within each set.
    """
    is_column = find_bipartition(graph)
    sets = [False] * graph.node_count if is_column is None else is_column.tolist()
    for attribute in attributes:
        values = graph.node_attributes.get(attribute)
        if values is None or any(value in (None, "") for value in values):
            continue
        names = convert_to_names(values, graph.display_name)
        if len(set(zip(names.to_pylist(), sets, strict=True))) == graph.node_count:
            description = f"{graph.description}, nodes by {attribute}"
            return replace(graph, node_names=names, description=description)
    reason = next((f" ({a} is not unique)" for a in attributes if a in graph.node_attributes), "")
    return replace(graph, description=f"{graph.description}, nodes by id{reason}")
