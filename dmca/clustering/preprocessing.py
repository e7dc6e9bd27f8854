"""Unit-free scaling of the weights, and the scaled matrices of a fit with their degrees."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from dmca._types import DomainPair
from dmca.array.factor import Factor
from dmca.array.operator import EntryIndexGetter, MatrixOperator, TiledMatrix, Transform
from dmca.clustering.degrees import compute_degrees
from dmca.clustering.missing import FillMissing, impute_missing_counts
from dmca.driver.context import FitContext
from dmca.kernels.elementwise import apply_log_scaling

type Weights = Mapping[DomainPair, float]  # the non-negative weight of each matrix


@dataclass(frozen=True)
class LogTransform:
    """w → log2(1 + (w − background) / unit)."""

    unit: float
    background: float = 0.0

    def __call__(self, values: np.ndarray, get_indices: EntryIndexGetter) -> np.ndarray:
        scaled = np.empty(values.shape, np.float32)
        inverse_unit = 1 / self.unit  # inside the kernel, LLVM would divide every entry instead
        apply_log_scaling(values.ravel(), inverse_unit, self.background, scaled.ravel())
        return scaled


@dataclass(frozen=True)
class ScaleTransform:
    """w → w / unit."""

    unit: float

    def __call__(self, values: np.ndarray, get_indices: EntryIndexGetter) -> np.ndarray:
        return values / np.float64(self.unit)


@dataclass(frozen=True)
class ScaledGraph:
    """The scaled links and networks of a fit.

    Attributes
    ----------
    operators : dict of (str, str) to MatrixOperator
        Each matrix with its transforms.
    degrees : dict of (str, str) to dict of str to Factor
        The sums of each scaled matrix along each of its domains.
    totals : dict of (str, str) to float
        The sum of each scaled matrix.
    active_counts : dict of str to int
        The number of nodes of each domain that have an edge. The others are not clustered.
    norms : dict of (str, str) to float
        The largest singular value of each degree-scaled matrix, where it has been measured.
    """

    operators: dict[DomainPair, MatrixOperator]
    degrees: dict[DomainPair, dict[str, Factor]]
    totals: dict[DomainPair, float]
    active_counts: dict[str, int]
    norms: dict[DomainPair, float] = field(default_factory=dict)

    @property
    def transforms(self) -> dict[DomainPair, tuple[Transform, ...]]:
        """The transforms of each matrix, without the imputation of its missing cells."""
        return {
            pair: tuple(each for each in operator.transforms if not isinstance(each, FillMissing))
            for pair, operator in self.operators.items()
        }

    @property
    def domains(self) -> list[str]:
        """The domains by increasing size, so that those with row blocks come last."""
        domains = {p for pair in self.operators for p in pair}
        return sorted(domains, key=lambda p: (self.get_node_count(p), p))

    def get_node_count(self, domain: str) -> int:
        """Return the number of nodes of `domain`."""
        pair = self.get_incident_pairs(domain)[0]
        return self.operators[pair].matrix.shape[pair.index(domain)]

    def get_incident_pairs(self, domain: str) -> list[DomainPair]:
        """Return the keys of the links and the network of `domain`."""
        return [pair for pair in self.operators if domain in pair]

    def get_other_domain(self, pair: DomainPair, domain: str) -> str:
        """Return the domain that the matrix `pair` connects `domain` to."""
        return self.operators[pair].get_other_domain(domain)

    def get_degrees(self, domain: str) -> list[Factor]:
        """Return the degrees of `domain` in each incident matrix."""
        return [self.degrees[pair][domain] for pair in self.get_incident_pairs(domain)]

    def get_effective_weights(self, domain: str, weights: Weights) -> dict[DomainPair, float]:
        """Return `normalize_weights` of the matrices that are incident to `domain`."""
        return normalize_weights({pair: weights[pair] for pair in self.get_incident_pairs(domain)})

    def drop_zero_weight_matrices(self, weights: Weights) -> ScaledGraph:
        """Return the graph without the matrices of weight 0.

        A network stays if no matrix of its domain has a positive weight.
        """
        pairs = [
            (p, q)
            for p, q in self.operators
            if weights[p, q] or (p == q and (p, p) in self.get_effective_weights(p, weights))
        ]
        return self.select_matrices(*pairs)

    def select_matrices(self, *pairs: DomainPair) -> ScaledGraph:
        """Return the graph with only the matrices `pairs`."""
        return replace(self, operators={pair: self.operators[pair] for pair in pairs})


def normalize_weights(weights: Weights) -> dict[DomainPair, float]:
    """Return the positive weights, scaled so that the largest is at least 1; if none, all as 1."""
    positive = {pair: weight for pair, weight in weights.items() if weight > 0}
    largest = min(max(positive.values(), default=1.0), 1.0)
    return {pair: w / largest for pair, w in positive.items()} or dict.fromkeys(weights, 1.0)


def build_scaled_graph(context: FitContext, scaling: str = "auto") -> ScaledGraph:
    """Return the graph of all matrices, with log scaling if `scaling` is "auto"."""
    transforms = {
        pair: choose_transforms(matrix, scaling) for pair, matrix in context.store.matrices.items()
    }
    return build_transformed_graph(context, transforms)


def choose_transforms(matrix: TiledMatrix, scaling: str) -> tuple[Transform, ...]:
    """Return the log scaling of `matrix` if `scaling` is "auto", and otherwise no transform."""
    return (fit_log_transform(matrix),) if scaling == "auto" else ()


def estimate_dispersion(W: MatrixOperator) -> float:
    """Return Σw² / Σw of the scaled weights, from their percentiles."""
    values = np.array(W.matrix.quantiles)
    indices = (np.zeros(len(values), int),) * 2  # scaling does not depend on the position
    for transform in W.transforms:
        values = transform(values, lambda: indices).astype(np.float64)
    return float(np.trapezoid(values**2) / max(np.trapezoid(values), 1e-300))


def fit_log_transform(matrix: TiledMatrix) -> LogTransform | ScaleTransform:
    """Return the transform whose unit is the median of the weights above the background.

    The background is the median cell if the density exceeds 0.5, and otherwise 0. A matrix that is
    scaled already gets the identity.
    """
    if matrix.is_scaled:
        return ScaleTransform(1.0)
    quantiles = np.array(matrix.quantiles)
    background = 0.0
    if matrix.density > 0.5:
        median_cell = quantiles[round(100 * (1 - 0.5 / matrix.density))]
        candidates = quantiles[(quantiles <= median_cell) & (quantiles < quantiles[-1])]
        background = float(candidates.max(initial=0.0))
    median = float(np.median(quantiles[quantiles > background]))
    return LogTransform(median - background, background)


def build_transformed_graph(
    context: FitContext, transforms: Mapping[DomainPair, tuple[Transform, ...]]
) -> ScaledGraph:
    """Return the graph of the matrices in `transforms`, with missing counts imputed."""
    operators = {
        pair: impute_missing_counts(context, MatrixOperator(context.store.matrices[pair], each))
        for pair, each in transforms.items()
    }
    return build_operator_graph(context, operators)


def build_operator_graph(
    context: FitContext, operators: dict[DomainPair, MatrixOperator]
) -> ScaledGraph:
    """Return the graph of `operators`, in one pass over each."""
    return ScaledGraph(operators, *context.run_stage("degrees", _measure_graph, context, operators))


def _measure_graph(
    context: FitContext, operators: dict[DomainPair, MatrixOperator]
) -> tuple[dict[DomainPair, dict[str, Factor]], dict[DomainPair, float], dict[str, int]]:
    """Return the degrees, totals and active counts of a `ScaledGraph`."""
    degrees, totals = {}, {}
    for pair, W in operators.items():
        degrees[pair], totals[pair] = compute_degrees(context, W)
    active_counts = {
        p: context.map_blocks(p, _count_active, [degrees[pair][p] for pair in degrees if p in pair])
        for p in dict.fromkeys(p for pair in operators for p in pair)
    }
    return degrees, totals, active_counts


def _count_active(nodes: slice, degrees: list[np.ndarray]) -> int:
    return int(np.count_nonzero(sum(degrees)))
