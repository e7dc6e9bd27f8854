"""The graph on which the Leiden algorithm runs, with a vertex for each group of nodes.

Each of the user's networks adds its Newman modularity times α/2. At α = 1, a node's edges in the
network then count as much as its edges in the link.
"""

import numpy as np
from scipy import sparse

from dmca.array.factor import PersistedValue
from dmca.clustering.labels import count_cluster_sizes
from dmca.driver.context import FitContext
from dmca.kernels.block_sums import sum_rows_by_label
from dmca.kernels.leiden import NETWORK_DEGREES, ROW_COUNT, ROW_DEGREE, LeidenGraph
from dmca.solvers.fnmtf.axes import AxisData, GraphWeights, get_degrees
from dmca.solvers.fnmtf.contraction import NodeGroups, contract_matrix

# A network's contracted edges, the degrees of its nodes, its total weight, and α.
type _NetworkTerm = tuple[sparse.csr_array, np.ndarray, float, float]


def build_node_graph(
    context: FitContext, axes: list[AxisData], weights: GraphWeights, vertices: PersistedValue
) -> PersistedValue:
    """Return the `LeidenGraph` of `vertices`, a joint array of each node's vertex or -1.

    The masses include the edges to omitted nodes, so gains in modularity are exact.
    """
    link, persist_call = axes[0].link, context.executor.persist_call
    groups = persist_call(_split_vertices, vertices, link.domains, link.matrix.shape[0])
    network_terms = {
        axis.domain: (
            contract_matrix(context, axis.network, groups),
            get_degrees(axis.network, axis.domain),
            axis.network.matrix.total,
            weights[axis.domain],
        )
        for axis in axes
        if axis.network is not None and axis.domain in weights
    }
    edges = contract_matrix(context, link, groups)
    degrees = [get_degrees(link, domain) for domain in link.domains]
    arguments = groups, edges, degrees, link.matrix.total, network_terms, axes[0].resolution
    return persist_call(_assemble_graph, *arguments)


def build_cluster_graph(block_sums: np.ndarray, resolution: float) -> LeidenGraph:
    """Return the graph with a vertex for each row cluster and then for each column cluster."""
    table, (row_count, column_count) = block_sums / block_sums.sum(), block_sums.shape
    masses = np.zeros((row_count + column_count, NETWORK_DEGREES))
    for axis, axis_masses in enumerate(np.split(masses, [row_count])):
        axis_masses[:, ROW_COUNT + axis] = 1
        axis_masses[:, ROW_DEGREE + axis] = table.sum(axis=1 - axis)
    edges = sparse.csr_array(np.pad(table, [(0, column_count), (row_count, 0)]))
    return scale_expected_weights(_build_symmetric_graph(edges, masses), resolution)


def scale_expected_weights(graph: LeidenGraph, resolution: float) -> LeidenGraph:
    """Return the graph whose expected weights are those of `graph` times `resolution`."""
    masses = graph.masses.copy()
    masses[:, ROW_DEGREE:] *= resolution**0.5
    return graph._replace(masses=masses)


def _split_vertices(vertices: np.ndarray, domains: tuple[str, str], row_count: int) -> NodeGroups:
    count = int(vertices.max()) + 1
    indices = np.split(vertices.astype(np.int32, copy=False), [row_count])
    return NodeGroups(dict(zip(domains, indices, strict=True)), (count, count))


def _assemble_graph(
    groups: NodeGroups,
    link_edges: sparse.csr_array,
    link_degrees: list[np.ndarray],
    link_total: float,
    network_terms: dict[str, _NetworkTerm],
    resolution: float,
) -> LeidenGraph:
    count, edges = groups.shape[0], link_edges / link_total
    masses = np.zeros((count, NETWORK_DEGREES + 2 * bool(network_terms)))

    def sum_by_vertex(values: np.ndarray, vertices: np.ndarray) -> np.ndarray:
        return sum_rows_by_label(values[:, None], vertices, count)[:, 0]

    for axis, (domain, vertices) in enumerate(groups.indices.items()):
        masses[:, ROW_COUNT + axis] = count_cluster_sizes(vertices, count)
        masses[:, ROW_DEGREE + axis] = sum_by_vertex(link_degrees[axis] / link_total, vertices)
        if domain in network_terms:
            network_edges, degrees, total, alpha = network_terms[domain]
            scale = 1 / total
            edges = edges + network_edges * (scale * alpha / 2)
            scaled_degrees = degrees * scale * alpha**0.5
            masses[:, NETWORK_DEGREES + axis] = sum_by_vertex(scaled_degrees, vertices)
    return scale_expected_weights(_build_symmetric_graph(edges, masses), resolution)


def _build_symmetric_graph(edges: sparse.csr_array, masses: np.ndarray) -> LeidenGraph:
    edges = edges - sparse.diags_array(edges.diagonal())
    edges = (edges + edges.T).tocsr()
    offsets, targets = (part.astype(np.int32, copy=False) for part in (edges.indptr, edges.indices))
    return LeidenGraph(offsets, targets, edges.data, masses)
