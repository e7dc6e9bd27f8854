"""Scores for clusters and for associations. The label -1 marks a node that is in no cluster."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from dmca._types import split_range
from dmca.errors import InputError
from dmca.storage.matrix import Store, Tile, TiledMatrix

__all__ = ["cam", "composition", "kl_between_clusters", "modularity", "nmi", "table_modularity"]

_CHUNK_SIZE = 2**20  # labels


class _ContingencyTable(NamedTuple):
    classes: np.ndarray
    clusters: np.ndarray
    counts: sparse.csr_array  # classes x clusters


def nmi(
    truth: ArrayLike, labels: ArrayLike, *, average: Literal["arithmetic", "max"] = "arithmetic"
) -> float:
    """Compute the normalised mutual information of two labellings.

    Parameters
    ----------
    truth : array-like of shape (n_nodes,)
        The true class of each node.
    labels : array-like of shape (n_nodes,)
        The cluster of each node. The label -1 counts as one more cluster.
    average : {"arithmetic", "max"}, default="arithmetic"
        Divide the mutual information by the mean of the two entropies, as scikit-learn does, or by
        the larger one, as Eq. 21 of the MCA paper does.

    Returns
    -------
    float
        From 0 for independent labellings to 1 for the same partition.

    Raises
    ------
    InputError
        If the arrays are empty, differ in shape or contain NaN, or if `average` is unknown.

    Notes
    -----
    The value equals that of `sklearn.metrics.normalized_mutual_info_score`. That function was
    measured at two to four times the CPU time, and at six times the memory for 6 million labels.

    Examples
    --------
    >>> from dmca.metrics import nmi
    >>> round(nmi(["a", "a", "b", "b"], [0, 1, 2, 3]), 3)
    0.667
    """
    if average not in ("arithmetic", "max"):
        raise InputError(f'average must be "arithmetic" or "max", got {average!r}.')
    counts = _build_contingency_table(truth, labels).counts
    if counts.shape == (1, 1):
        return 1.0
    entropies = [_compute_entropy(counts.sum(axis=axis)) for axis in (0, 1)]
    information = sum(entropies) - _compute_entropy(counts.data)
    return float(np.clip(information / (max if average == "max" else np.mean)(entropies), 0, 1))


def cam(
    truth: Sequence[ArrayLike],
    true_pairs: Iterable[tuple[int, int]],
    labels: Sequence[ArrayLike],
    found_pairs: Iterable[tuple[int, int]],
) -> float:
    """Compute the clustering association metric, Eq. 23 of the MCA paper.

    Each true pair scores the largest Jaccard index between its nodes and those of a predicted pair,
    and CAM is the mean score. Additional false pairs do not lower it.

    Parameters
    ----------
    truth : sequence of two array-likes
        The true labels of a link's two domains.
    true_pairs : iterable of (int, int)
        The true associations, each a class of the first domain and a class of the second.
    labels : sequence of two array-likes
        The predicted labels of the two domains.
    found_pairs : iterable of (int, int)
        The predicted associations, as pairs of clusters.

    Returns
    -------
    float
        From 0 to 1. It is 0 if `found_pairs` is empty.

    Raises
    ------
    InputError
        If `truth` and `labels` are not two matching arrays each, or if `true_pairs` is empty.

    Examples
    --------
    >>> from dmca.metrics import cam
    >>> labels = [0, 0, 1, 1], [0, 1]
    >>> cam(labels, [(0, 0), (1, 1)], labels, [(0, 0)])
    0.5
    """
    if len(truth) != 2 or len(labels) != 2:
        raise InputError(
            "truth and labels must each hold two arrays, one for each domain, "
            f"got {len(truth)} and {len(labels)}."
        )
    true, predicted = np.array(list(true_pairs)), np.array(list(found_pairs))
    if not len(true):
        raise InputError("true_pairs is empty. CAM is a mean over at least one true pair.")
    if not len(predicted):
        return 0.0
    intersections, size_sums = np.zeros((2, len(true), len(predicted)))
    for axis in 0, 1:
        classes, clusters, counts = _build_contingency_table(truth[axis], labels[axis])
        in_true, in_predicted = true[:, [axis]] == classes, predicted[:, [axis]] == clusters
        intersections += in_true @ counts @ in_predicted.T
        size_sums += np.add.outer(in_true @ counts.sum(axis=1), in_predicted @ counts.sum(axis=0))
    return float((intersections / np.maximum(size_sums - intersections, 1)).max(axis=1).mean())


def composition(truth: ArrayLike, labels: ArrayLike) -> np.ndarray:
    """Compute the fraction of each true class in each cluster.

    Parameters
    ----------
    truth : array-like of shape (n_nodes,)
        The true class of each node.
    labels : array-like of int of shape (n_nodes,)
        The cluster of each node. Nodes with the label -1 are ignored.

    Returns
    -------
    numpy.ndarray of shape (n_clusters, n_classes)
        Row c is for cluster c, and the classes are sorted. The maximum of a row is the cluster's
        purity. The row of an empty cluster is zero.

    Raises
    ------
    InputError
        If the arrays are empty or differ in shape, or if `labels` are not integers from -1.

    Examples
    --------
    >>> from dmca.metrics import composition
    >>> composition(["a", "a", "b"], [0, 1, 1]).tolist()
    [[1.0, 0.0], [0.5, 0.5]]
    """
    classes, clusters, counts = _build_contingency_table(truth, _validate_labels(labels, "labels"))
    table = np.zeros((clusters[-1] + 1, len(classes)))
    table[clusters[clusters >= 0]] = counts.T.toarray()[clusters >= 0]
    return table / np.maximum(table.sum(axis=1, keepdims=True), 1)


def kl_between_clusters(truth: ArrayLike, labels: ArrayLike, *, bounded: bool = True) -> np.ndarray:
    """Compute the divergence, in bits, between the class distributions of every two clusters.

    Parameters
    ----------
    truth : array-like of shape (n_nodes,)
        The true class of each node.
    labels : array-like of int of shape (n_nodes,)
        The cluster of each node. Nodes with the label -1 are ignored.
    bounded : bool, default=True
        If true, compute the Jensen-Shannon divergence, which has the MCA paper's scale from 0 (the
        same distribution) to 1 (no class in common). If false, compute KL(row || column), which is
        infinite where the column's cluster lacks a class of the row's.

    Returns
    -------
    numpy.ndarray of shape (n_clusters, n_clusters)
        The divergences. The row and the column of an empty cluster are NaN.

    Raises
    ------
    InputError
        If the arrays are empty or differ in shape, or if `labels` are not integers from -1.

    Examples
    --------
    >>> from dmca.metrics import kl_between_clusters
    >>> kl_between_clusters(["a", "b"], [0, 1]).tolist()
    [[0.0, 1.0], [1.0, 0.0]]
    """
    from scipy.special import rel_entr

    fractions = composition(truth, labels)
    fractions[~fractions.any(axis=1)] = np.nan
    nats = [
        rel_entr(row, (row + fractions) / 2 if bounded else fractions).sum(axis=1)
        for row in fractions
    ]
    bits = np.array(nats) / np.log(2)
    return (bits + bits.T) / 2 if bounded else bits


def modularity(matrix: Any, row_labels: ArrayLike, column_labels: ArrayLike) -> float:
    """Compute Barber's modularity of a link.

    Q = Σ_t (e_t / w − R_t C_t / w²), where module t holds the rows and columns with the label t,
    e_t is the weight inside it, R_t and C_t are its row and column sums, and w is the total weight.

    Parameters
    ----------
    matrix : matrix, path or MultiNetwork
        Any input of `fit` with exactly one link. It is read one tile at a time.
    row_labels : array-like of int of shape (n_rows,)
        The module of each row, or -1 for none.
    column_labels : array-like of int of shape (n_columns,)
        The module of each column, or -1 for none.

    Returns
    -------
    float
        The modularity Q, which is below 1.

    Raises
    ------
    InputError
        If there is not exactly one link, it has negative or missing values, or the labels
        do not match its shape.

    Examples
    --------
    >>> import numpy as np
    >>> from dmca.metrics import modularity
    >>> modularity(np.eye(2), [0, 1], [0, 1])
    0.5
    """
    from dmca.data.multinetwork import convert_to_multinetwork

    store = convert_to_multinetwork(matrix).store
    if len(store.links) != 1:
        raise InputError(f"matrix must hold exactly one link, got {len(store.links)}.")
    (link,) = store.links.values()
    if link.has_negative or link.has_missing:
        raise InputError(
            "Modularity is undefined for a link with negative values or missing cells."
        )
    row_labels = _validate_labels(row_labels, "row_labels")
    column_labels = _validate_labels(column_labels, "column_labels")
    if link.shape != (len(row_labels), len(column_labels)):
        raise InputError(
            f"matrix has shape {link.shape}, but there are {len(row_labels)} row labels and "
            f"{len(column_labels)} column labels. Pass one label for each row and each column."
        )
    labels = dict(zip(link.domains, (row_labels, column_labels), strict=True))
    row_sums, column_sums = (np.bincount(labels[p] + 1, link.degrees[p][:])[1:] for p in labels)
    intra_weight = _compute_intra_weight(store, link, labels)
    return _compute_modularity(intra_weight, row_sums, column_sums, link.total)


def table_modularity(table: ArrayLike) -> float:
    """Compute Barber's modularity from the weights between clusters.

    Parameters
    ----------
    table : array-like of shape (n_row_clusters, n_column_clusters)
        The weight between each row cluster and each column cluster. Its diagonal holds the modules.

    Returns
    -------
    float
        The modularity, as `modularity` defines it.

    Examples
    --------
    >>> from dmca.metrics import table_modularity
    >>> table_modularity([[3, 1], [1, 3]])
    0.25
    """
    table = np.asarray(table, np.float64)
    return _compute_modularity(np.trace(table), table.sum(axis=1), table.sum(axis=0), table.sum())


def _compute_modularity(
    intra_weight: float, row_sums: np.ndarray, column_sums: np.ndarray, total: float
) -> float:
    count = min(len(row_sums), len(column_sums))
    return float(intra_weight / total - row_sums[:count] @ column_sums[:count] / total**2)


def _compute_intra_weight(store: Store, link: TiledMatrix, labels: dict[str, np.ndarray]) -> float:
    """Return the trace of H' W H without that table, as there can be a module for every node."""
    major, minor = link.domains if link.domains[0] in link.row_blocks else link.domains[::-1]
    return sum(
        _sum_intra_entries(tile, labels[major][nodes], labels[minor][tile.start : tile.stop])
        for nodes, row_block in zip(store.get_blocks(major), link.row_blocks[major], strict=True)
        for tile in row_block.iter_tiles()
    )


def _sum_intra_entries(tile: Tile, major_labels: np.ndarray, minor_labels: np.ndarray) -> float:
    if tile.major is None:
        major_labels = major_labels[:, None]
    else:
        major_labels, minor_labels = major_labels[tile.major], minor_labels[tile.minor]
    is_intra = (major_labels == minor_labels) & (major_labels >= 0)
    return np.sum(tile.values, where=is_intra, dtype=np.float64)


def _build_contingency_table(truth: ArrayLike, labels: ArrayLike) -> _ContingencyTable:
    """Count the pairs of labels in chunks, which bounds the temporary memory."""
    truth, labels = np.asarray(truth), np.asarray(labels)
    if truth.ndim != 1 or truth.shape != labels.shape or not truth.size:
        raise InputError(
            f"truth has shape {truth.shape} and labels has shape {labels.shape}. "
            "Pass one label for each node, in the same order in both."
        )
    classes, clusters = _find_unique_labels(truth, "truth"), _find_unique_labels(labels, "labels")
    counts = sparse.csr_array((len(classes), len(clusters)))
    for nodes in split_range(len(truth), _CHUNK_SIZE):
        indices = classes.searchsorted(truth[nodes]), clusters.searchsorted(labels[nodes])
        counts = counts + sparse.csr_array((np.ones(len(indices[0])), indices), counts.shape)
    return _ContingencyTable(classes, clusters, counts)


def _find_unique_labels(labels: np.ndarray, parameter_name: str) -> np.ndarray:
    if np.any(labels != labels):
        raise InputError(f"{parameter_name} contains NaN. Remove the nodes that have no label.")
    return np.unique(labels)


def _validate_labels(labels: ArrayLike, parameter_name: str) -> np.ndarray:
    labels = np.asarray(labels)
    if labels.ndim != 1 or labels.dtype.kind not in "iu":
        raise InputError(
            f"{parameter_name} must have one integer for each node, "
            f"got shape {labels.shape} and dtype {labels.dtype}."
        )
    if (minimum := labels.min(initial=0)) < -1:
        raise InputError(f"{parameter_name} must be at least -1 (no cluster), got {minimum}.")
    return labels.astype(np.int32, copy=False)


def _compute_entropy(counts: np.ndarray) -> float:
    fractions = counts / counts.sum()
    return -fractions @ np.log(fractions)
