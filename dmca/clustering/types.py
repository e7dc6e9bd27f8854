"""The parameters and the result of a solver."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dmca._types import DomainPair
from dmca.array.factor import Factor
from dmca.array.operator import Transform

TOP_CLUSTER_COUNT = 4  # the clusters whose probability is stored for each node
_CLASSIFIER_FIELDS = ("classifiers", "subgraph_detectors", "subgraph_classifiers")  # of a Solution


@dataclass(frozen=True)
class Settings:
    """Validated parameters, by domain, network and link. The solver chooses those that are None."""

    n_clusters: dict[str, int | None]
    alpha: dict[str, float | None]
    eta: dict[DomainPair, float | None]
    scaling: str = "auto"
    # "spectral", "random", or for every domain a one-hot or a dense non-negative factor
    init: str | dict[str, Factor] = "spectral"
    n_init: int | None = None
    max_iter: int | None = None
    tol: float | None = None
    seed: int = 0
    resolution: float = 1.0  # where k is automatic, a larger value gives more clusters
    # By domain and name, the weights of named networks. `alpha` is then the weight of their sum.
    network_alpha: dict[str, dict[str, float | None]] = field(default_factory=dict)
    needs_details: bool = True  # if not, a solver may omit `confidence` and `details`

    @property
    def stopping_options(self) -> dict[str, Any]:
        """Those of `max_iter` and `tol` that are specified, as keyword arguments."""
        options = {"max_iter": self.max_iter, "tol": self.tol}
        return {name: value for name, value in options.items() if value is not None}


@dataclass(frozen=True)
class LinearTerm:
    """(W @ features) @ coefficients, for the scaled matrix W of `pair`.

    Unless `mean_degree` is None, each row is divided by sqrt(its degree in W + `mean_degree`).

    A real-valued W has a `centering`, and the last column of `features` is then 1 / its length.
    With "columns", `features` is [F, diag(μ) F, ·] for the column means μ, a missing cell counts
    as its μ, and `offset` = μ' F is subtracted. With "rows", `features` is [F, ·] with centred
    columns, and a missing cell counts as the mean of its row. `coefficients` multiply W F.

    If terms have a `share`, their sum is divided by the sum of the shares, each times the observed
    fraction of the row.
    """

    pair: DomainPair
    features: Factor  # of the other domain of `pair`
    coefficients: np.ndarray
    mean_degree: float | None = None
    centering: str | None = None
    offset: np.ndarray | None = None
    share: float | None = None


@dataclass(frozen=True)
class Classifier:
    """The rule that assigned the labels of one domain. With Y the sum of `terms`, the scores are

    - for the kind "linear", Y + intercepts;
    - for "embedding", (Y / ‖Y‖) @ matrix + intercepts;
    - for "smoothed", the same for Y₁ / ‖Y₁‖ + Y₂, where Y₁ and Y₂ are the halves of Y;
    - for "quadratic", Y² @ matrix + intercepts, with Y squared by element;
    - for "multiplicative", the fixed point of h ← h sqrt(Y / (h @ matrix)).
    """

    kind: str
    terms: list[LinearTerm]
    matrix: np.ndarray | None
    intercepts: np.ndarray
    clusters: np.ndarray  # the cluster number of each score


@dataclass(frozen=True)
class ClusterDetails:
    """One domain's embedding, probabilities and hierarchy; see docs/reference/model-format.md."""

    embedding: Factor  # int8
    top_clusters: Factor  # int16; the label, and the most probable other clusters
    top_probabilities: Factor  # float16
    leaves: Factor  # one-hot; each node's group in the finest level
    levels: np.ndarray  # leaves x levels; each leaf's group, from the coarsest level to the finest
    label_level: int  # the level whose groups are the clusters

    def map_factors(self, function: Callable[[Factor], Factor]) -> ClusterDetails:
        """Return a copy with `function` applied to every factor."""
        factors = self.embedding, self.top_clusters, self.top_probabilities, self.leaves
        embedding, clusters, probabilities, leaves = map(function, factors)
        return ClusterDetails(
            embedding, clusters, probabilities, leaves, self.levels, self.label_level
        )

    def read_levels(self) -> np.ndarray:
        """Return each node's group in each level, which is -1 for a node in no cluster."""
        return np.pad(self.levels, [(0, 1), (0, 0)], constant_values=-1)[self.leaves.to_numpy()]


@dataclass(frozen=True)
class Solution:
    """The result of a solver. Factors are keyed by domain, and tables by matrix."""

    labels: dict[str, Factor]  # one-hot
    confidence: dict[str, Factor]  # float32, from 0 to 1
    transforms: dict[DomainPair, tuple[Transform, ...]]  # how each matrix was scaled
    tables: dict[DomainPair, np.ndarray]  # the scaled weight between clusters, for every matrix
    alignments: dict[DomainPair, np.ndarray]  # S, for every link
    n_iter: int
    history: list[dict[str, Any]]  # stage, iteration, change, objective
    stop_reason: str  # "converged" or "max_iter"
    memberships: dict[str, Factor] | None = None  # H, where it is not one-hot
    weights: dict[DomainPair, float] = field(
        default_factory=dict
    )  # of each matrix; alpha for a network
    chosen: dict[str, Any] = field(default_factory=dict)  # selected parameters, as JSON values
    notes: list[str] = field(default_factory=list)  # diagnostics for the user
    warnings: list[str] = field(default_factory=list)  # each is raised as a DataWarning
    # By domain. Without an entry, the rule is that of the sweeps, which `tables` determine.
    classifiers: dict[str, Classifier] = field(default_factory=dict)
    # If the search excluded isolated subgraphs: the rule that labels their nodes 1, and the rule
    # that assigns those nodes. The field names are keys of the model format.
    subgraph_detectors: dict[str, Classifier] = field(default_factory=dict)
    subgraph_classifiers: dict[str, Classifier] = field(default_factory=dict)
    # The rows that were clustered, for the domains that the solver has embedded.
    embeddings: dict[str, Factor] = field(default_factory=dict)
    # The estimator replaces `embeddings` with these, or completes those of the solver. A model of
    # format 1 has none.
    details: dict[str, ClusterDetails] = field(default_factory=dict)
    # By domain and name, the transforms that make a named network a term of the domain's network.
    network_terms: dict[str, Mapping[str, tuple[Transform, ...]]] = field(default_factory=dict)
    # The sign of each block of the matrices that were fitted as real-valued, whose `tables` are
    # sums of residuals.
    directions: dict[DomainPair, np.ndarray] = field(default_factory=dict)

    def map_features(self, function: Callable[[Factor], Factor]) -> Solution:
        """Return a copy with `function` applied to the features of every classifier term."""

        def map_terms(classifier: Classifier) -> Classifier:
            terms = [replace(term, features=function(term.features)) for term in classifier.terms]
            return replace(classifier, terms=terms)

        changes: dict[str, Any] = {
            name: {p: map_terms(classifier) for p, classifier in getattr(self, name).items()}
            for name in _CLASSIFIER_FIELDS
        }
        return replace(self, **changes)
