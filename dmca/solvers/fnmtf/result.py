"""The block sums, alignment, classifiers and confidence of the final labels."""

from collections.abc import Iterator
from operator import itemgetter

import numpy as np

from dmca.array.factor import Factor, OutputSpec
from dmca.array.operator import MatrixOperator, Tile
from dmca.clustering.alignment import compute_alignment
from dmca.clustering.block_sums import orient_table
from dmca.clustering.classification import compute_confidence
from dmca.clustering.labels import compute_cluster_sizes
from dmca.clustering.types import Classifier, Solution
from dmca.driver.context import ConvergenceResult, FitContext
from dmca.kernels.block_sums import add_intra_cluster_weights
from dmca.solvers.fnmtf.axes import AxisData, FNMTFParams, GraphWeights, get_degrees
from dmca.solvers.fnmtf.classifiers import build_loss_classifier, build_modularity_classifier
from dmca.solvers.fnmtf.contraction import get_tile_entries
from dmca.solvers.fnmtf.matching import sum_weights


def build_solution(
    context: FitContext,
    axes: list[AxisData],
    labels: dict[str, Factor],
    convergence: ConvergenceResult,
    alphas: GraphWeights,
    params: FNMTFParams,
) -> Solution:
    """Return the solution, in the unit of the stored weights, from one pass over each matrix."""
    (matrix,) = context.store.links.values()
    link = MatrixOperator(matrix, dtype=axes[0].link.dtype)
    sizes = {p: compute_cluster_sizes(context, labels[p]) for p in link.domains}
    network_sums = {
        (p, p): sum_weights(context, MatrixOperator(network), [labels[p]])
        for p, network in context.store.networks.items()
    }
    if params.refine:
        link_sums, confidence = _compute_modularity_confidence(context, link, labels)
        tables = {link.domains: link_sums, **network_sums}
        classifiers = {
            a.domain: build_modularity_classifier(a, labels, tables, alphas) for a in axes
        }
    else:
        link_sums = sum_weights(context, link, list(labels.values()))
        tables = {link.domains: link_sums, **network_sums}
        arguments = labels, link_sums, sizes if params.published else None
        classifiers = {a.domain: build_loss_classifier(context, a, *arguments) for a in axes}
        confidence = {
            p: _compute_loss_confidence(context, link, labels[p], classifiers[p]) for p in labels
        }
    return Solution(
        labels=labels,
        confidence=confidence,
        transforms=dict.fromkeys(tables, ()),
        tables=tables,
        alignments={link.domains: _align_communities(link_sums, *sizes.values(), params=params)},
        n_iter=convergence.n_iter,
        history=convergence.history,
        stop_reason=convergence.stop_reason,
        weights={(p, p): alphas[p] for p in context.store.networks} | {link.domains: 1.0},
        chosen={"alpha": alphas},
        classifiers=classifiers,
    )


def _align_communities(
    block_sums: np.ndarray, row_sizes: np.ndarray, column_sizes: np.ndarray, *, params: FNMTFParams
) -> np.ndarray:
    """Return S, which is positive for every community with an edge unless it is the only one.

    The default alignment drops blocks that are sparser than the link, which a community of nodes
    with low degrees may be.
    """
    if params.published:
        S = block_sums / np.outer(row_sizes, column_sizes)
    else:
        S = compute_alignment(block_sums, row_sizes, column_sizes)
    if min(S.shape) == 1:
        return S
    strengths = compute_alignment(block_sums, row_sizes, column_sizes, eta=0.0)
    return np.where(np.eye(len(S), S.shape[1], dtype=bool) & (S == 0), strengths, S)


def _compute_modularity_confidence(
    context: FitContext, link: MatrixOperator, labels: dict[str, Factor]
) -> tuple[np.ndarray, dict[str, Factor]]:
    """Return F' X G and each node's confidence, from one pass over the link.

    The confidence is a node's weight within its community minus the expected one, over its degree.
    The median weight is added to the degree, so that a single edge does not make a node certain.
    """
    major, minor = link.get_stored_orientation()
    shape, outputs = (labels[major].width, labels[minor].width), [OutputSpec("float32")]
    operands = link.select_tiles(labels[minor]), labels[major], shape, context.sizes[minor]
    major_weights, summary = context.map_blocks(
        major, _sum_community_weights_block, *operands, outputs=outputs, persist_summary=True
    )
    minor_weights, _ = context.map_blocks(minor, _select_weights_block, summary, outputs=outputs)
    block_sums = context.executor.call_function(itemgetter(0), summary)
    block_sums = block_sums if major == link.domains[0] else block_sums.T
    weights, confidence = {major: major_weights, minor: minor_weights}, {}
    for p in link.domains:
        fractions = orient_table(block_sums, link.domains, p).sum(axis=0) / block_sums.sum()
        arguments = weights[p], get_degrees(link, p), labels[p], fractions, link.matrix.median
        confidence[p], _ = context.map_blocks(
            p, _compute_confidence_block, *arguments, outputs=outputs
        )
    return block_sums, confidence


def _sum_community_weights_block(
    nodes: slice,
    tiles: Iterator[tuple[Tile, np.ndarray]],
    labels: np.ndarray,
    shape: tuple[int, int],
    minor_size: int,
) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]:
    """Return the nodes' weights within their communities, the block sums and the minor nodes'."""
    block_sums, major_weights = np.zeros(shape), np.zeros(len(labels), np.float32)
    minor_weights = np.zeros(minor_size, np.float32)
    for tile, minor_labels in tiles:
        tile_labels = labels.copy(), minor_labels.copy()  # writable, for one kernel signature
        weights = major_weights, minor_weights[tile.start : tile.stop]
        add_intra_cluster_weights(get_tile_entries(tile), tile_labels, block_sums, weights)
    return major_weights, (block_sums, minor_weights)


def _select_weights_block(
    nodes: slice, summary: tuple[np.ndarray, np.ndarray]
) -> tuple[np.ndarray, None]:
    return summary[1][nodes], None


def _compute_confidence_block(
    nodes: slice,
    weights: np.ndarray,
    degrees: np.ndarray,
    labels: np.ndarray,
    fractions: np.ndarray,
    median: float,
) -> tuple[np.ndarray, None]:
    return ((weights - degrees * fractions[labels]) / (degrees + median)).clip(0, 1), None


def _compute_loss_confidence(
    context: FitContext, link: MatrixOperator, labels: Factor, classifier: Classifier
) -> Factor:
    """Return the confidence from the margin of step 3, with degrees in units of the median."""
    p = labels.domain
    operators = {t.pair: MatrixOperator(context.store.matrices[t.pair]) for t in classifier.terms}
    degrees = {pair: get_degrees(operator, p) for pair, operator in operators.items()}
    operands = degrees[link.domains], link.matrix.median
    counts, _ = context.map_blocks(p, _divide_block, *operands, outputs=[OutputSpec("float64")])
    return compute_confidence(context, labels, classifier, operators, degrees, [counts])


def _divide_block(nodes: slice, values: np.ndarray, divisor: float) -> tuple[np.ndarray, None]:
    return values / divisor, None
