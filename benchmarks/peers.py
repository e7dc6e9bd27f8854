"""What users would run instead of dmca. Each gives (row labels, column labels) for one link."""

import random
from collections.abc import Callable

import igraph
import networkit
import numpy as np
from scipy import sparse

Labels = tuple[np.ndarray, np.ndarray]


def prepare_plm(link: sparse.sparray | np.ndarray) -> Callable[[], Labels]:
    """Build the graph, and return a call of NetworKit's parallel Louvain on all cores."""
    link, node_count = sparse.coo_array(link), sum(link.shape)
    upper = sparse.csr_array((link.data, (link.row, link.col + link.shape[0])), (node_count,) * 2)
    graph = networkit.GraphFromCsr(upper.astype(np.float64), directed=False, weighted=True)

    def run_plm() -> Labels:
        labels = np.array(networkit.community.PLM(graph).run().getPartition().getVector())
        return labels[: link.shape[0]], labels[link.shape[0] :]

    return run_plm


def fit_leiden(link: sparse.csr_array, seed: int = 0, n_iterations: int = 2) -> Labels:
    """igraph's Leiden on Newman's modularity, with its own number of clusters."""
    random.seed(seed)  # igraph draws from this module
    entries, n_rows = link.tocoo(), link.shape[0]
    graph = igraph.Graph(sum(link.shape), np.column_stack([entries.row, entries.col + n_rows]))
    partition = graph.community_leiden(
        "modularity", entries.data.tolist(), n_iterations=n_iterations
    )
    labels = np.array(partition.membership)
    return labels[:n_rows], labels[n_rows:]
