"""The q-values of a model's associations and the stability of its clusters, from held-out cells.

Clusters always look associated on the weights to which they were fitted. So the solver is refitted
without a fraction of the cells, and the pairs that it finds are tested on those cells alone. Each
cluster of the model is matched to the refitted cluster with which it shares the most nodes.

No input of a refit may reveal the held-out cells. Copies of a cell are therefore held out together,
and a network that depends on a link's cells is excluded.
"""

import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dmca._types import DomainPair
from dmca.analysis.holdout import (
    Fold,
    build_test_operator,
    build_training_store,
    compute_train_test_sums,
)
from dmca.analysis.leakage import is_network_dependent
from dmca.analysis.repeats import Repeats, find_repeats
from dmca.analysis.residual_significance import ResidualTest
from dmca.array.factor import Factor
from dmca.clustering.block_sums import (
    BlockSums,
    assign_degree_strata,
    compute_block_sums,
    compute_degree_histogram,
    compute_degree_lift,
)
from dmca.clustering.null_model import compute_p_values, find_enriched_blocks
from dmca.clustering.preprocessing import build_operator_graph
from dmca.driver.context import FitContext
from dmca.errors import DataWarning
from dmca.storage.matrix import Store, TiledMatrix, format_matrix_name

NULL_HYPOTHESIS = (
    "The two clusters share no more weight than the degrees of their nodes explain, or their "
    "block is no denser than the link as a whole."
)
REAL_NULL_HYPOTHESIS = (
    "In a real-valued link, the mean of the block is what its features' means and the covariates "
    "predict."
)
_REFIT_COUNTS = ((20_000, 5), (1_000_000, 3), (np.inf, 1))  # by maximum number of entries
_TEST_ENTRIES_PER_CLUSTER = 100  # sets the held-out fraction, within these bounds:
_MIN_TEST_FRACTION, _MAX_TEST_FRACTION = 0.2, 0.5

type Labels = dict[str, Factor]
type _Tables = dict[DomainPair, np.ndarray]


class Significance(NamedTuple):
    """The result of the association test."""

    q_values: _Tables  # by pair of clusters; NaN for a link of test statistics
    stability: dict[str, np.ndarray]  # each cluster's best Jaccard index, averaged over refits
    method: dict[str, Any]  # a JSON description


def compute_significance(
    context: FitContext,
    labels: Labels,
    directions: _Tables,
    refit: Callable[[FitContext], Labels],
    seed: int,
) -> Significance:
    """Test every pair of clusters in `labels`, for all links that do not hold test statistics.

    `directions` has the sign of each block of the links that were fitted as real-valued.
    `refit` clusters the data of its context, from an initialisation that is independent of the
    links. A q-value is the minimum over the refits times their number (Bonferroni), and is at
    least the in-sample q-value. That is anti-conservative, and keeps a pair from being significant
    only through its matched clusters.
    """
    store, repeats = context.store, find_repeats(context)
    refit_count, test_fraction = _choose_design(store, labels)
    tested_links = [link for link in store.links if link not in store.test_statistics]
    tests = {
        link: (_RealLinkTest if link in directions else _CountLinkTest)(
            context, link, repeats[link]
        )
        for link in tested_links
    }
    in_sample = {
        link: _adjust_p_values({link: test.test_all_cells(labels)})[link][:-1, :-1]
        for link, test in tests.items()
    }
    excluded = _find_dependent_networks(store, tests, labels)
    held_out = {link: np.ones_like(values) for link, values in in_sample.items()}
    stability = {p: np.zeros(factor.width) for p, factor in labels.items()}
    context.announce_stages("refit", refit_count)
    for index in range(refit_count):
        fold = Fold(f"test {seed} {index}", 0.0, test_fraction, repeats)
        operands = context, fold, directions.keys(), excluded, refit
        refitted = context.run_stage("refit", _refit_training_data, *operands)
        matches = {}
        for p, factor in labels.items():
            matches[p], jaccard = _match_clusters(context, factor, refitted[p])
            stability[p] += jaccard / refit_count
        results = {link: test.test_fold(fold, refitted) for link, test in tests.items()}
        adjusted = _adjust_p_values({link: values for link, (values, _) in results.items()})
        for (p, q), values in adjusted.items():
            matched = np.ix_(matches[p], matches[q])
            is_consistent = results[p, q][1][matched] == directions.get((p, q), 1)
            matched_values = np.where(is_consistent, values[matched], 1.0)
            held_out[p, q] = np.minimum(held_out[p, q], refit_count * matched_values)
    q_values = {link: np.full([labels[p].width for p in link], np.nan) for link in store.links}
    q_values |= {link: np.maximum(held_out[link], in_sample[link]) for link in tests}
    messages = [_describe_untestable_link(link) for link in store.test_statistics]
    for message in messages:
        warnings.warn(message, DataWarning, stacklevel=3)
    method = {
        "null_hypothesis": _describe_null_hypothesis(store, directions),
        "refits": refit_count,
        "held_out": test_fraction,
        "notes": list(_describe_dependence(store, tests, repeats, excluded)),
        "warnings": messages,
    }
    return Significance(q_values, stability, {key: value for key, value in method.items() if value})


class _RealLinkTest:
    """The test of a real-valued link. Tables have a last row and column for the label -1."""

    def __init__(self, context: FitContext, link: DomainPair, repeats: Repeats) -> None:
        self._test = ResidualTest(context, link, repeats)

    def is_network_dependent(self, network: TiledMatrix, labels: Factor) -> bool:
        """Return True: a network of co-expression cannot be told from an independent one."""
        return True

    def test_all_cells(self, labels: Labels) -> np.ndarray:
        return self.test_fold(None, labels)[0]

    def test_fold(self, fold: Fold | None, labels: Labels) -> tuple[np.ndarray, np.ndarray]:
        p_values, directions = self._test.test_blocks(labels, fold)
        return np.pad(p_values, (0, 1), constant_values=np.nan), np.pad(directions, (0, 1))


class _CountLinkTest:
    """The test of a link of counts. With covariates, a block must pass the residual test too."""

    def __init__(self, context: FitContext, link: DomainPair, repeats: Repeats) -> None:
        self._context, self._link = context, link
        operator = build_test_operator(context, context.store.matrices[link], repeats)
        self._graph = build_operator_graph(context, {link: operator})
        self._degrees = self._graph.degrees[link]
        self._strata = {p: assign_degree_strata(context, self._degrees[p]) for p in link}
        self._stratum_sums: BlockSums
        has_covariates = any(p in context.store.covariates for p in link)
        self._adjusted_test = _RealLinkTest(context, link, repeats) if has_covariates else None

    def is_network_dependent(self, network: TiledMatrix, labels: Factor) -> bool:
        return is_network_dependent(self._context, network, self._graph, labels)

    def test_all_cells(self, labels: Labels) -> np.ndarray:
        """Return the in-sample p-values. This call must come first."""
        operator = self._graph.operators[self._link]
        self._stratum_sums, sums = compute_block_sums(
            self._context, (operator, self._strata), (operator, labels)
        )
        return self._adjust_for_covariates(self._test_blocks(labels, sums, sums), None, labels)

    def test_fold(self, fold: Fold, labels: Labels) -> tuple[np.ndarray, np.ndarray]:
        """Return the p-values on the cells of `fold`, and the directions, which are 1."""
        operator = self._graph.operators[self._link]
        train, test = compute_train_test_sums(self._context, operator, fold, labels)
        p_values = self._adjust_for_covariates(self._test_blocks(labels, train, test), fold, labels)
        return p_values, np.ones(p_values.shape)

    def _adjust_for_covariates(
        self, p_values: np.ndarray, fold: Fold | None, labels: Labels
    ) -> np.ndarray:
        if self._adjusted_test is None:
            return p_values
        adjusted, directions = self._adjusted_test.test_fold(fold, labels)
        return np.where(directions > 0, np.maximum(p_values, adjusted), np.nan)

    def _test_blocks(self, labels: Labels, train: BlockSums, test: BlockSums) -> np.ndarray:
        """Return the p-values on `test` of the blocks that are enriched in `train`, else NaN."""
        rows, columns = (
            compute_degree_histogram(self._context, labels[p], self._degrees[p], self._strata[p])
            for p in self._link
        )
        lift = compute_degree_lift(self._stratum_sums, rows, columns)
        area = np.outer(*(axis.sizes / (axis.sizes.sum() or 1) for axis in (rows, columns)))
        is_tested = find_enriched_blocks(train.weights, lift, area)
        is_tested[-1] = is_tested[:, -1] = False  # the nodes without a cluster
        block_dispersion = test.squares / np.maximum(test.weights, 1e-6)
        dispersion = np.maximum(block_dispersion, self._stratum_sums.dispersion)
        p_values = np.full(is_tested.shape, np.nan)
        p_values[is_tested] = compute_p_values(test.weights, lift, area, dispersion, is_tested)
        return p_values


type _Tests = Mapping[DomainPair, _RealLinkTest | _CountLinkTest]


def _choose_design(store: Store, labels: Labels) -> tuple[int, float]:
    """Return the number of refits, and the fraction of the cells that each holds out."""
    entry_count = sum(matrix.n_entries for matrix in store.matrices.values())
    refit_count = next(count for limit, count in _REFIT_COUNTS if entry_count <= limit)
    fractions = [
        _TEST_ENTRIES_PER_CLUSTER * max(labels[p].width for p in link) / matrix.n_entries
        for link, matrix in store.links.items()
    ]
    return refit_count, round(min(max([_MIN_TEST_FRACTION, *fractions]), _MAX_TEST_FRACTION), 2)


def _find_dependent_networks(
    store: Store, tests: _Tests, labels: Labels
) -> dict[DomainPair, DomainPair]:
    """Return, by the key of a network, a tested link on whose cells that network depends."""
    return {
        pair: link
        for link, test in tests.items()
        for pair, matrix in store.matrices.items()
        if (p := pair[0]) == pair[1] and p in link and labels[p].width > 1
        if test.is_network_dependent(matrix, labels[p])
    }


def _refit_training_data(
    context: FitContext,
    fold: Fold,
    real_links: Collection[DomainPair],
    excluded: dict[DomainPair, DomainPair],
    refit: Callable[[FitContext], Labels],
) -> Labels:
    """Call `refit` without the cells of `fold` and the `excluded` networks."""
    store = build_training_store(context, fold, real_links)
    matrices = {pair: matrix for pair, matrix in store.matrices.items() if pair not in excluded}
    return refit(context.with_store(replace(store, matrices=matrices)))


def _adjust_p_values(p_values: _Tables) -> _Tables:
    """Apply the Benjamini-Hochberg adjustment over all links together. NaN becomes 1."""
    flat = np.concatenate([np.empty(0), *(values.ravel() for values in p_values.values())])
    # scipy.stats has this too, but its import takes a tenth of a small command.
    adjusted, order = np.ones_like(flat), np.argsort(flat)[: np.count_nonzero(~np.isnan(flat))]
    scaled = flat[order] * (len(order) / np.arange(1, len(order) + 1))
    adjusted[order] = np.minimum.accumulate(scaled[::-1])[::-1]
    parts = np.split(adjusted, np.cumsum([values.size for values in p_values.values()], dtype=int))
    return {
        link: part.reshape(values.shape)
        for (link, values), part in zip(p_values.items(), parts[:-1], strict=True)
    }


def _match_clusters(
    context: FitContext, labels: Factor, refitted: Factor
) -> tuple[np.ndarray, np.ndarray]:
    """Return each cluster's refitted cluster of largest overlap, and its best Jaccard index."""
    shape = labels.width, refitted.width
    overlaps = context.map_blocks(labels.domain, _count_overlaps, labels, refitted, shape)
    unions = overlaps.sum(axis=1, keepdims=True) + overlaps.sum(axis=0) - overlaps
    matches = np.where(overlaps.any(axis=1), overlaps.argmax(axis=1), -1)
    return matches, (overlaps / np.maximum(unions, 1)).max(axis=1)


def _count_overlaps(
    nodes: slice, labels: np.ndarray, refitted: np.ndarray, shape: tuple[int, int]
) -> np.ndarray:
    is_labelled = (labels >= 0) & (refitted >= 0)
    cells = np.ravel_multi_index((labels[is_labelled], refitted[is_labelled]), shape)
    return np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape)


def _describe_null_hypothesis(store: Store, directions: _Tables) -> str:
    kinds = {link in directions for link in store.links} or {False}
    return " ".join(
        REAL_NULL_HYPOTHESIS if is_real else NULL_HYPOTHESIS for is_real in sorted(kinds)
    )


def _describe_untestable_link(link: DomainPair) -> str:
    return (
        f"The link {link[0]}-{link[1]} holds test statistics, so its associations have effect "
        "sizes but no q-values: statistics over shared samples are correlated, and form blocks "
        "even in noise. For a valid test, give genotypes and expression to dmca eqtl, which "
        "permutes the samples."
    )


def _describe_dependence(
    store: Store,
    tests: _Tests,
    repeats: dict[DomainPair, Repeats],
    excluded: dict[DomainPair, DomainPair],
) -> Iterator[str]:
    for link in tests:
        for p, count in zip(link, repeats[link].copy_counts, strict=True):
            if count:
                yield (
                    f"In {format_matrix_name(link)}, {count:,} of the {store.sizes[p]:,} nodes of "
                    f"{p} repeat another node. The association test counts repeated nodes once."
                )
    for pair, link in excluded.items():
        name = format_matrix_name(link)
        reason = (
            f"It may have been computed from {name}, which is real-valued."
            if isinstance(tests[link], _RealLinkTest)
            else f"Its neighbours are more alike in {name} than their clusters explain, as if it "
            "were computed from it."
        )
        yield f"The association test leaves out {format_matrix_name(pair)}. {reason}"
