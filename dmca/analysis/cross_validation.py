"""Cross-validation on held-out cells of the links."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from dmca._types import DomainPair
from dmca.analysis.holdout import (
    Fold,
    build_test_operator,
    build_training_store,
    compute_train_test_sums,
)
from dmca.analysis.repeats import find_repeats
from dmca.clustering.block_sums import BlockSums, compute_expected_weights
from dmca.clustering.labels import compute_cluster_sizes
from dmca.clustering.residual_sums import (
    compute_block_table,
    compute_cluster_sums,
    compute_noise_level,
)
from dmca.clustering.residuals import build_residual_matrix
from dmca.clustering.types import Settings, Solution
from dmca.driver.context import FitContext

type Solver = Callable[[FitContext, Settings], Solution]


def cross_validate(
    context: FitContext, solve: Solver, candidates: list[Settings], n_folds: int, seed: int
) -> np.ndarray:
    """Return the held-out gain, averaged over the links, with shape (candidates, n_folds).

    The folds are fitted in turn, so that the candidates of one fold share its cached tiles.
    """
    repeats, scores = find_repeats(context), np.empty((len(candidates), n_folds))
    real_links = [link for link, matrix in context.store.links.items() if matrix.values == "real"]
    for fold_index in range(n_folds):
        fold = Fold(f"folds {seed}", fold_index / n_folds, (fold_index + 1) / n_folds, repeats)
        training_context = context.with_store(build_training_store(context, fold, real_links))
        for index, settings in enumerate(candidates):
            solution = solve(training_context, settings)
            scores[index, fold_index] = _score_solution(context, fold, solution)
    return scores


def compute_held_out_gain(train: BlockSums, test: BlockSums, is_aligned: np.ndarray) -> float:
    """Return Σ T_cd log r_cd / Σ T_cd for the test sums T, in nats per unit of weight.

    This is the log-likelihood ratio against the degrees alone. The enrichment r_cd is the smoothed
    ratio of observed to expected weight in `train`: that of the block where `is_aligned`
    (k_p x k_q) is true, and one pooled ratio for all other blocks.
    """
    observed, total, pseudocount = train.weights, train.weights.sum(), train.dispersion
    if not total or not test.weights.any():
        return 0.0
    expected = compute_expected_weights(observed)
    is_pooled = ~np.pad(is_aligned, (0, 1))
    pooled = (observed[is_pooled].sum() + pseudocount) / (expected[is_pooled].sum() + pseudocount)
    enrichment = np.where(is_pooled, pooled, (observed + pseudocount) / (expected + pseudocount))
    enrichment *= total / np.sum(enrichment * expected)
    return float(np.sum(test.weights * np.log(enrichment)) / test.weights.sum())


def _score_solution(context: FitContext, fold: Fold, solution: Solution) -> float:
    gains = [
        (_score_real_link if matrix.values == "real" else _score_counts)(
            context, fold, solution, link
        )
        for link, matrix in context.store.links.items()
    ]
    return float(np.mean(gains))


def _score_counts(context: FitContext, fold: Fold, solution: Solution, link: DomainPair) -> float:
    operator = build_test_operator(context, context.store.matrices[link], fold.repeats[link])
    train, test = compute_train_test_sums(context, operator, fold, solution.labels)
    return compute_held_out_gain(train, test, solution.alignments[link] > 0)


def _score_real_link(
    context: FitContext, fold: Fold, solution: Solution, link: DomainPair
) -> float:
    """Return the Gaussian log-likelihood ratio of the aligned blocks' means, per held-out cell."""
    matrix, labels = build_residual_matrix(context, link, "auto"), solution.labels
    masked = replace(matrix, operator=matrix.operator.with_transforms(fold.create_mask(link)))
    total, train = (
        compute_block_table(
            context,
            each,
            compute_cluster_sums(context, each, labels[each.row_domain]),
            labels[each.column_domain],
        )
        for each in (matrix, masked)
    )
    fraction = fold.high - fold.low
    cell_counts = np.outer(*(compute_cluster_sizes(context, labels[p]) for p in link))
    means = (solution.alignments[link] > 0) * train / np.maximum((1 - fraction) * cell_counts, 1)
    gain = np.sum(means * (total - train) - means**2 * fraction * cell_counts / 2)
    squares = compute_noise_level(context, matrix) ** 2 * np.prod(matrix.operator.matrix.shape)
    return float(gain / (fraction * squares or 1))
