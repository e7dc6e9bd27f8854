"""The objective and the update rules of the MCA paper, on plain arrays.

W_pq is a link, A_p a network and Θ_p its Laplacian; `*`, `/` and sqrt act on entries.

    J = Σ_links ‖W_pq − H_p S_pq H_q'‖² + η_pq ‖S_pq‖₁ + Σ_networks α_p tr(H_p' Θ_p H_p)  (Eq. 3)

    S_pq ← S_pq * sqrt( H_p' W_pq H_q / (H_p'H_p S_pq H_q'H_q + η_pq / 2) )               (Eq. 4)

    H_p ← H_p * sqrt( M / (H_p H_p' M) ),    M = Σ_q W_pq H_q S_pq' + α_p A_p H_p         (Eq. 5)

A signed matrix is W⁺ − W⁻, with both parts non-negative. Eq. 4 then has H_p' W⁻ H_q as a further
term of its denominator, and W⁺ stands for W in the rest of both rules.

`iteration.py` applies these functions to the blocks of the factors.
"""

from dataclasses import dataclass, field
from functools import reduce
from operator import iadd
from typing import NamedTuple

import numpy as np

from dmca._types import DomainPair
from dmca.array.factor import Factor
from dmca.array.operator import MatrixOperator
from dmca.clustering.block_sums import orient_table
from dmca.driver.context import ConvergenceResult
from dmca.kernels.elementwise import apply_multiplicative_update


def update_alignment(
    S: np.ndarray,
    HpWHq: np.ndarray,
    HpHp: np.ndarray,
    HqHq: np.ndarray,
    eta: float,
    negative_table: np.ndarray | float,
) -> np.ndarray:
    """Apply Eq. 4 to S (k_p x k_q), given H_p' W⁺ H_q, both Gram matrices and H_p' W⁻ H_q."""
    numerator = HpWHq
    denominator = HpHp @ S @ HqHq + negative_table + eta / 2
    # S * sqrt(numerator / denominator), in an order that cannot overflow as S approaches zero.
    quotient = np.divide(S, np.sqrt(denominator), np.zeros_like(S), where=denominator > 0)
    return quotient * np.sqrt(numerator)


def update_memberships(
    H: np.ndarray, products: dict[DomainPair, np.ndarray], update: MembershipUpdate, out: np.ndarray
) -> float:
    """Apply Eq. 5 to m rows of H_p, write them to `out` (m x k_p), and return ‖out − H‖².

    `products` holds the same rows of W_pq H_q for each link, and of A_p H_p for the network.
    """
    M = reduce(iadd, (products[pair] @ C for pair, C in update.coefficients.items()))
    denominator = np.matmul(H, update.HtM, out=out)
    # H * sqrt(M / denominator) overwrites `denominator`. Positive entries are clipped to at
    # least `min_value`, so that their products are not subnormal numbers, which are slow.
    min_value = float(np.sqrt(np.finfo(H.dtype).tiny))
    change = apply_multiplicative_update(H.ravel(), M.ravel(), denominator.ravel(), min_value)
    if not update.normalize_rows:
        return change
    out /= out.sum(axis=1, keepdims=True).clip(min_value)
    return float(np.square(out - H).sum(dtype=np.float64))


def prepare_membership_update(
    problem: Problem, S: dict[DomainPair, np.ndarray], tables: dict[DomainPair, np.ndarray], p: str
) -> MembershipUpdate:
    """Return the k x k terms of Eq. 5 for H_p. `tables` holds H_p' W H_q of each matrix.

    H_p' M = Σ_q (H_p' W_pq H_q) S_pq' + α_p H_p' A_p H_p needs no pass over the data.
    """
    coefficients = {
        pair: term.penalty * np.eye(len(tables[pair]))  # α_p I
        if pair == (p, p)
        else orient_table(S[pair], pair, p).T  # S_pq'
        for pair, term in problem.get_incident_terms(p).items()
    }
    HtM = reduce(iadd, (orient_table(tables[m], m, p) @ C for m, C in coefficients.items()))
    # Eq. 5 is invariant to the scale of M, which is quadratic in W and could overflow float32.
    scale = HtM.max() or 1.0
    coefficients = {pair: (C / scale).astype(problem.dtype) for pair, C in coefficients.items()}
    return MembershipUpdate(
        coefficients, (HtM / scale).astype(problem.dtype), problem.normalize_rows
    )


def compute_objective(problem: Problem, state: MultiplicativeState) -> float:
    """Evaluate Eq. 3 from k x k tables, with each link counted once.

    ‖W − H_p S H_q'‖² = ‖W‖² + Σ S * (H_p'H_p S H_q'H_q − 2 H_p' W H_q), and Θ = D − A.
    """
    total = 0.0
    for (p, q), term in problem.terms.items():
        if p == q:
            total += term.penalty * (state.degree_traces[p] - np.trace(state.tables[p, p]))
        else:
            S = state.S[p, q]
            fitted = state.grams[p] @ S @ state.grams[q]
            residual = fitted - 2 * state.get_signed_table((p, q))
            total += term.squared_norm + np.sum(S * (residual + term.penalty))
    return float(total)


class MembershipUpdate(NamedTuple):
    """The part of Eq. 5 that all rows of H_p share, up to a common factor."""

    coefficients: dict[DomainPair, np.ndarray]  # S_pq' for a link, α_p I for the network
    HtM: np.ndarray  # H_p' M
    normalize_rows: bool


class ObjectiveTerm(NamedTuple):
    """The term of one link or network in Eq. 3."""

    operator: MatrixOperator  # W⁺
    penalty: float  # α for a network, η for a link
    scales: dict[str, Factor]  # by domain, the diagonal that multiplies W; empty for raw weights
    squared_norm: float  # ‖W‖² of a link
    degrees: Factor | None  # D of a network's Laplacian; None for D = I
    negative: MatrixOperator | None = None  # W⁻ of a signed link


@dataclass(frozen=True)
class Problem:
    """The terms of Eq. 3, and the floating-point type of the factors."""

    terms: dict[DomainPair, ObjectiveTerm]
    dtype: str
    normalize_rows: bool  # whether each row of H is scaled to the sum 1 after Eq. 5

    @property
    def domains(self) -> list[str]:
        """The domains in update order, which is their order of first appearance in the links."""
        pairs = sorted(self.terms, key=lambda pair: pair[0] == pair[1])
        return list(dict.fromkeys(domain for pair in pairs for domain in pair))

    def get_incident_terms(self, domain: str) -> dict[DomainPair, ObjectiveTerm]:
        return {pair: term for pair, term in self.terms.items() if domain in pair}


class Factorization(NamedTuple):
    """The result of one restart."""

    H: dict[str, Factor]
    S: dict[DomainPair, np.ndarray]
    tables: dict[DomainPair, np.ndarray]  # H_p' W⁺ H_q
    signed_tables: dict[DomainPair, np.ndarray]  # H_p' W H_q of each link
    convergence: ConvergenceResult

    @property
    def objective(self) -> float:
        return self.convergence.history[-1]["objective"]


@dataclass(frozen=True)
class MultiplicativeState:
    """The factors between two iterations, with the products that the next one reuses."""

    H: dict[str, Factor]
    S: dict[DomainPair, np.ndarray]
    grams: dict[str, np.ndarray]  # H' H
    tables: dict[DomainPair, np.ndarray]  # H_p' W⁺ H_q for a link, H' A⁺ H for a network
    degree_traces: dict[str, float]  # tr(H' D H) for a network
    # By domain p and matrix: W H_q, or H_q if the pass over p computes that product itself.
    cached_products: dict[str, dict[DomainPair, Factor]]
    negative_tables: dict[DomainPair, np.ndarray] = field(default_factory=dict)  # H_p' W⁻ H_q

    def get_signed_table(self, link: DomainPair) -> np.ndarray:
        """Return H_p' (W⁺ − W⁻) H_q."""
        return self.tables[link] - self.negative_tables.get(link, 0)
