"""The small synthetic networks of the MCA and F-NMTF papers."""

import numpy as np
from scipy import sparse

from dmca.datasets.dataset import Dataset
from dmca.errors import InputError
from dmca.storage.sources import ArraySource

_TOY_NODES = {"snp": [str(number) for number in range(1, 18)], "gene": list("abcdefghijkmnpqrstuv")}
_TOY_CLUSTERS = {"snp": ["1 2 3 4", "12 13 14 16"], "gene": ["a b c d", "p q r s", "i j k m"]}
_TOY_ASSOCIATIONS = [(0, 0), (1, 1)]


def toy(random_state: int = 0) -> Dataset:
    """Generate 17 SNPs and 20 genes with the five clusters of Fig. 1 of the MCA paper.

    SNP clusters 0 and 1 are associated with gene clusters 0 and 1, and gene cluster 2 with none.
    The remaining nodes are weakly connected, and form the last cluster of their domain.

    Parameters
    ----------
    random_state : int, default=0
        The seed of the weights and of the noise edges.

    Returns
    -------
    Dataset
        The link ("snp", "gene") and a network for each domain.

    Examples
    --------
    >>> import dmca
    >>> dmca.datasets.toy().associations
    {('snp', 'gene'): [(0, 0), (1, 1)]}
    """
    rng = np.random.default_rng(random_state)
    labels, networks = {}, {}
    for domain, nodes in _TOY_NODES.items():
        background_cluster = len(_TOY_CLUSTERS[domain])
        labels[domain] = np.full(len(nodes), background_cluster, np.int32)
        for cluster, members in enumerate(_TOY_CLUSTERS[domain]):
            labels[domain][np.isin(nodes, members.split())] = cluster
        is_same_cluster = labels[domain][:, None] == labels[domain]
        is_background = labels[domain] == background_cluster
        weights = _draw_toy_weights(rng, is_strong=is_same_cluster & ~is_background)
        weights += is_same_cluster * is_background * (rng.random(weights.shape) < 0.6) * 0.4
        networks[domain] = _create_source(f"the network {domain}", np.triu(weights, 1))
    is_associated = np.zeros((3, 4), bool)
    is_associated[tuple(np.transpose(_TOY_ASSOCIATIONS))] = True
    link = _draw_toy_weights(rng, is_strong=is_associated[np.ix_(labels["snp"], labels["gene"])])
    return Dataset(
        labels,
        {("snp", "gene"): list(_TOY_ASSOCIATIONS)},
        {("snp", "gene"): _create_source("the link snp-gene", link)},
        dict(networks),
        dict(_TOY_NODES),
    )


def bipartite_modules(
    p_in: float = 0.9,
    p_out: float = 0.1,
    *,
    n_modules: int = 5,
    module_shape: tuple[int, int] = (12, 8),
    random_state: int = 0,
) -> Dataset:
    """Generate the random modular bipartite graph of the F-NMTF paper.

    Parameters
    ----------
    p_in : float, default=0.9
        The probability of an edge between a row and a column of the same module.
    p_out : float, default=0.1
        The probability of an edge between different modules.
    n_modules : int, default=5
        The number of modules.
    module_shape : tuple of (int, int), default=(12, 8)
        The numbers of rows and columns in each module.
    random_state : int, default=0
        The seed of the node order and of the edges.

    Returns
    -------
    Dataset
        The binary link ("row", "column").

    Raises
    ------
    InputError
        If `p_in` or `p_out` is outside [0, 1].

    Examples
    --------
    >>> import dmca
    >>> dmca.datasets.bipartite_modules().links["row", "column"].shape
    (60, 40)
    """
    for name, probability in ("p_in", p_in), ("p_out", p_out):
        if not 0 <= probability <= 1:
            raise InputError(f"{name}={probability} must be a probability, from 0 to 1.")
    rng = np.random.default_rng(random_state)
    rows, columns = (rng.permutation(n_modules * size) // size for size in module_shape)
    probabilities = np.where(rows[:, None] == columns, p_in, p_out)
    link = _create_source("the link row-column", rng.random(probabilities.shape) < probabilities)
    pairs = [(module, module) for module in range(n_modules) if p_in > p_out]
    return Dataset(
        {"row": rows, "column": columns}, {("row", "column"): pairs}, {("row", "column"): link}
    )


def _draw_toy_weights(rng: np.random.Generator, is_strong: np.ndarray) -> np.ndarray:
    """Return large weights where `is_strong`, and sparse small weights elsewhere."""
    noise = rng.uniform(0.05, 0.2, is_strong.shape) * (rng.random(is_strong.shape) < 0.08)
    return np.where(is_strong, rng.uniform(0.6, 1.0, is_strong.shape), noise)


def _create_source(display_name: str, weights: np.ndarray) -> ArraySource:
    return ArraySource(display_name, sparse.csr_array(weights.astype(np.float32)))
