"""The weighted sum of a domain's named networks, which the solvers see as its one network."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from dmca._types import get_network_name
from dmca.clustering.missing import ZeroMissing
from dmca.clustering.preprocessing import ScaleTransform, build_transformed_graph
from dmca.clustering.signs import PositivePart
from dmca.clustering.types import Solution
from dmca.driver.context import FitContext
from dmca.errors import InputError
from dmca.storage.matrix import Store, Transform
from dmca.storage.matrix_sum import sum_matrices

type Terms = Mapping[str, tuple[Transform, ...]]  # by name, what turns a network into its term


def expand_named_networks(
    solution: Solution, domain: str, links: Mapping[str, Any]
) -> tuple[dict[str, Any], Terms]:
    """Return the argument `links` of `predict` with a key for each named network, and their terms.

    Such a key is no domain's name. A network that the model does not use gets the coefficient 0.
    """
    if domain not in links or domain not in solution.network_terms:
        return dict(links), {}
    expanded, names = dict(links), list(solution.chosen["networks"][domain])
    networks = expanded.pop(domain)
    if not isinstance(networks, Mapping) or not networks or not set(networks) <= set(names):
        raise InputError(
            f"{domain} has the named networks {', '.join(map(repr, names))}. Give "
            f"links[{domain!r}] as a dict of some of them, such as {{{names[0]!r}: rows}}."
        )
    terms: dict[str, tuple[Transform, ...]] = {}
    for name, rows in networks.items():
        expanded[key := f"{domain} ({name})"] = rows
        transforms = solution.network_terms[domain].get(name, (ScaleTransform(np.inf),))
        terms[key] = (ZeroMissing(), PositivePart(), *transforms)
    return expanded, terms


def build_sum_store(context: FitContext, p: str, terms: Terms) -> Store:
    """Return a store whose only matrix is the sum of the `terms` of `p`. It takes one pass."""
    networks = context.store.named_networks[p]
    matrix = sum_matrices((p, p), [networks[name] for name in terms], list(terms.values()))
    store = replace(context.store, matrices={(p, p): matrix})
    graph = build_transformed_graph(context.with_store(store), {(p, p): ()})
    matrix = replace(matrix, degrees={p: graph.degrees[p, p][p].array}, total=graph.totals[p, p])
    return replace(store, matrices={(p, p): matrix})


def sum_networks(context: FitContext, terms: Mapping[str, Terms]) -> FitContext:
    """Return a context that has the sum of each domain's `terms` in place of its named networks."""
    store = context.store
    matrices = {pair: each for pair, each in store.matrices.items() if not get_network_name(pair)}
    for p, domain_terms in terms.items():
        matrices |= build_sum_store(context, p, domain_terms).matrices
    return context.with_store(replace(store, matrices=matrices))
