"""A degree-corrected block model over any graph of domains."""

from collections.abc import Collection, Iterable, Mapping
from itertools import chain, combinations, cycle, pairwise
from typing import Any

import numpy as np

from dmca._types import DomainPair
from dmca.datasets.dataset import ClusterPairs, Dataset
from dmca.datasets.entries import PlantedDomain, SparseEntrySampler, create_dense_entries
from dmca.errors import InputError
from dmca.kernels.random import derive_seed
from dmca.storage.sources import ArraySource, RowBlockSource

_DEFAULT_CLUSTERS, _DEFAULT_DEGREE, _DEFAULT_NOISE = 4, 30.0, 0.5


def planted(
    sizes: Mapping[str, int] | tuple[int, int] = (600, 400),
    n_clusters: int | Mapping[str, int] = _DEFAULT_CLUSTERS,
    *,
    links: Iterable[DomainPair] | None = None,
    networks: Iterable[str] = (),
    degree: float | Mapping[DomainPair | str, float] = _DEFAULT_DEGREE,
    noise: float | Mapping[DomainPair | str, float] = _DEFAULT_NOISE,
    skew: float = 0.5,
    imbalance: float = 1.0,
    unaligned: int | Mapping[str, int] = 0,
    dense: bool = False,
    random_state: int = 0,
) -> Dataset:
    """Generate links and networks with planted clusters, from a degree-corrected block model.

    The nodes are in random order. Memory grows with the number of nodes, not of entries.

    Parameters
    ----------
    sizes : mapping of str to int, or tuple of (int, int), default=(600, 400)
        The number of nodes in each domain. A tuple gives the domains "row" and "column".
    n_clusters : int or mapping of str to int, default=4
        The number of clusters, for all domains or by domain. Between equal numbers, cluster c is
        associated with cluster c. Otherwise each cluster of the domain with more is associated
        with a distinct subset of the other's: single clusters first, then pairs, and so on.
        Subsets repeat once they are exhausted.
    links : iterable of (str, str), optional
        The pairs of domains to link. By default each domain is linked to the next.
    networks : iterable of str, default=()
        The domains that have a network.
    degree : float or mapping, default=30.0
        The mean number of entries drawn for each row, for all matrices, or by link (a pair of
        domains) and network (a domain). Weights count the draws. The edges of a network are
        undirected, so its degrees are twice as large.
    noise : float or mapping, default=0.5
        The fraction of the weight that is independent of the clusters, with keys as in `degree`.
    skew : float, default=0.5
        The standard deviation of the logarithm of the nodes' expected degrees.
    imbalance : float, default=1.0
        The ratio of the sizes of a domain's largest and smallest clusters.
    unaligned : int or mapping of str to int, default=0
        The number of a domain's last clusters whose links contain only noise.
    dense : bool, default=False
        If true, links have a positive weight in every cell, and `degree` does not apply to them.
    random_state : int, default=0
        The seed of the labels and the entries.

    Returns
    -------
    Dataset
        The matrices, which are drawn on demand, and the true labels and associations.

    Raises
    ------
    InputError
        If a parameter is out of range, or names an unknown domain or matrix.

    Examples
    --------
    >>> import dmca
    >>> dmca.datasets.planted({"paper": 60, "word": 40}, 2, networks=["paper"]).associations
    {('paper', 'word'): [(0, 0), (1, 1)]}
    """
    if not isinstance(sizes, Mapping):
        sizes = dict(zip(("row", "column"), sizes, strict=True))
    links, networks = list(pairwise(sizes) if links is None else links), list(networks)
    _check_domains(sizes, links, networks)
    cluster_counts = _expand_parameter("n_clusters", n_clusters, sizes, _DEFAULT_CLUSTERS)
    unaligned_counts = _expand_parameter("unaligned", unaligned, sizes, 0)
    degrees = _expand_parameter("degree", degree, [*links, *networks], _DEFAULT_DEGREE)
    noises = _expand_parameter("noise", noise, [*links, *networks], _DEFAULT_NOISE)
    domains, aligned_counts = {}, {}
    for name, size in sizes.items():
        _check_cluster_count(name, size, cluster_counts[name], unaligned_counts[name])
        seed = derive_seed(random_state, "nodes", name)
        domains[name] = _draw_domain(size, cluster_counts[name], skew, imbalance, seed)
        aligned_counts[name] = cluster_counts[name] - unaligned_counts[name]

    dataset = Dataset({name: domain.labels for name, domain in domains.items()}, {}, {})
    for link in links:
        pairs = _list_cluster_pairs(aligned_counts[link[0]], aligned_counts[link[1]])
        dataset.link_sources[link] = _create_source(
            domains, link, pairs, None if dense else degrees[link], noises[link], random_state
        )
        dataset.associations[link] = pairs if noises[link] < 1 else []
    for name in networks:
        pairs = _list_cluster_pairs(cluster_counts[name], cluster_counts[name])
        dataset.network_sources[name] = _create_source(
            domains, (name, name), pairs, degrees[name], noises[name], random_state
        )
    return dataset


def _check_domains(sizes: Mapping[str, int], links: list[DomainPair], networks: list[str]) -> None:
    if unknown := set(chain(*links, networks)) - set(sizes):
        raise InputError(f"No size is given for {sorted(unknown)}; the domains are {list(sizes)}.")
    if loops := [first for first, second in links if first == second]:
        raise InputError(f"links joins {loops} to itself; give networks={loops} for that.")


def _check_cluster_count(domain: str, size: int, cluster_count: int, unaligned_count: int) -> None:
    if not 0 <= unaligned_count < cluster_count <= size:
        raise InputError(
            f"{domain!r} has {size} nodes, n_clusters={cluster_count} and "
            f"unaligned={unaligned_count}; they must satisfy 0 <= unaligned < n_clusters <= nodes."
        )


def _expand_parameter(name: str, value: Any, keys: Collection[Any], default: float) -> dict:
    """Return a parameter's value for each key, given one value or a mapping of some keys."""
    if not isinstance(value, Mapping):
        return dict.fromkeys(keys, value)
    if unknown := [key for key in value if key not in keys]:
        raise InputError(f"{name} names {unknown}, but its keys must be among {list(keys)}.")
    return {key: value.get(key, default) for key in keys}


def _draw_domain(
    size: int, cluster_count: int, skew: float, imbalance: float, seed: np.uint64
) -> PlantedDomain:
    """Draw labels with geometrically decreasing cluster sizes, and log-normal propensities."""
    if skew < 0 or imbalance < 1:
        raise InputError(f"skew={skew} must be at least 0, and imbalance={imbalance} at least 1.")
    rng = np.random.default_rng(seed)
    cumulative = np.geomspace(imbalance, 1, cluster_count).cumsum()
    boundaries = np.round(cumulative / cumulative[-1] * (size - cluster_count)).astype(int)
    cluster_sizes = 1 + np.diff(boundaries, prepend=0)
    labels = rng.permutation(np.repeat(np.arange(cluster_count, dtype=np.int32), cluster_sizes))
    propensities = rng.lognormal(0, skew, size)
    return PlantedDomain(labels, (propensities / propensities.mean()).astype(np.float32))


def _create_source(
    domains: Mapping[str, PlantedDomain],
    pair: DomainPair,
    cluster_pairs: ClusterPairs,
    degree: float | None,
    noise: float,
    random_state: int,
) -> ArraySource | RowBlockSource:
    """Return the generator of one matrix, which is dense if `degree` is None."""
    if not 0 <= noise <= 1:
        raise InputError(f"noise={noise} must be a fraction, from 0 to 1.")
    if degree is not None and not degree > 0:
        raise InputError(f"degree={degree} must be positive: it is the mean of a row's entries.")
    rows, columns = domains[pair[0]], domains[pair[1]]
    name = f"the network {pair[0]}" if rows is columns else f"the link {pair[0]}-{pair[1]}"
    seed = derive_seed(random_state, name)  # so a change of the name would change the data
    density = _compute_density(
        rows.cluster_fractions, columns.cluster_fractions, cluster_pairs, noise
    )
    if degree is None:
        return ArraySource(name, create_dense_entries(rows, columns, density, seed))
    sampler = SparseEntrySampler(rows, columns, density, degree, seed)
    shape = len(rows.labels), len(columns.labels)
    return RowBlockSource(name, shape, sampler.draw_count, sampler.draw_rows)


def _list_cluster_pairs(row_count: int, column_count: int) -> ClusterPairs:
    """Return the associated pairs of `row_count` and `column_count` clusters."""
    if row_count > column_count:
        return sorted((row, column) for column, row in _list_cluster_pairs(column_count, row_count))
    # The set of all clusters is excluded, since it is indistinguishable from no association.
    subset_sizes = range(1, max(row_count, 2))
    subsets = cycle(chain.from_iterable(combinations(range(row_count), n) for n in subset_sizes))
    return sorted((row, column) for column in range(column_count) for row in next(subsets))


def _compute_density(
    row_fractions: np.ndarray, column_fractions: np.ndarray, pairs: ClusterPairs, noise: float
) -> np.ndarray:
    """Return the k x k' block densities B = noise + (1 - noise) S / (r' S c), so that r' B c = 1.

    r and c are the clusters' fractions of the propensity, and S is non-zero at `pairs`.
    """
    if len(row_fractions) < len(column_fractions):
        transposed_pairs = [(column, row) for row, column in pairs]
        return _compute_density(column_fractions, row_fractions, transposed_pairs, noise).T
    signal = np.zeros((len(row_fractions), len(column_fractions)))
    signal[tuple(np.transpose(pairs))] = 1
    # Each aligned row cluster gets the same weight, whatever its number of associations.
    np.divide(signal, (signal @ column_fractions)[:, None], out=signal, where=signal > 0)
    return noise + (1 - noise) * signal / (row_fractions @ signal @ column_fractions)
