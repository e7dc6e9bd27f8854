"""One multiplicative iteration, against the same rule in plain scipy float32.

    python -m benchmarks.multiplicative_speed [--entries 20e6] [-k 32]

An iteration's time is the difference between a long fit and a short one, so that it leaves out
the start. Both sides run from the same factors, and their results are compared.
"""

import argparse
import warnings
from collections.abc import Callable

import numpy as np
from sklearn.exceptions import ConvergenceWarning

import dmca
from benchmarks.harness import format_table, measure_time

LINK, DEGREE, NETWORK_DEGREE = ("row", "column"), 50, 5
ALPHA, ETA, SHORT, LONG, REPEATS, TARGET = 1.0, 0.1, 2, 14, 3, 2


def fit_with_scipy(W, networks: dict, start: dict, steps: int) -> np.ndarray:
    """Eq. 4 and 5 with one product for each side of each matrix, and no objective."""

    def update_factor(H, M, A):
        if A is not None:
            M += ALPHA * (A @ H)
        return H * np.sqrt(M / (H @ (H.T @ M) + 1e-30))

    F, G = start["row"], start["column"]
    S = table = (W.T @ F).T @ G
    for _ in range(steps):
        S = S * np.sqrt(table / ((F.T @ F) @ S @ (G.T @ G) + ETA / 2))
        F = update_factor(F, W @ (G @ S.T), networks.get("row"))
        WF = W.T @ F
        G = update_factor(G, WF @ S, networks.get("column"))
        table = WF.T @ G
    return F


def fit_with_dmca(data: dmca.MultiNetwork, start: dict, steps: int) -> np.ndarray:
    alpha = dict.fromkeys(data.store.networks, ALPHA)
    k = start["row"].shape[1]
    model = dmca.MCA.from_paper(k, alpha=alpha, eta=ETA, init=start, max_iter=steps, tol=0)
    return model.fit(data).memberships_["row"].compute()


def measure_iteration(fit: Callable[[int], np.ndarray]) -> tuple[np.ndarray, float, float]:
    """The result of the long fit, and wall and CPU seconds from the quickest repeats."""
    short, long = ([measure_time(fit, steps) for _ in range(REPEATS)] for steps in (SHORT, LONG))
    fastest = [np.min([run[1:] for run in runs], axis=0) for runs in (short, long)]
    return long[0].value, *((fastest[1] - fastest[0]) / (LONG - SHORT))


def compare_with_scipy(entries: float, k: int, with_networks: bool) -> list:
    rows = round(entries / DEGREE)
    networks = LINK if with_networks else ()
    degrees = {LINK: DEGREE} | dict.fromkeys(networks, NETWORK_DEGREE)
    planted = dmca.datasets.planted((rows, rows // 5), k, networks=networks, degree=degrees)
    rng = np.random.default_rng(0)
    start = {p: rng.random((len(labels), k), np.float32) for p, labels in planted.labels.items()}
    start = {p: H / np.linalg.norm(H, axis=0) for p, H in start.items()}
    data, W = planted.build(), planted.links[LINK]
    expected, *peer = measure_iteration(
        lambda steps: fit_with_scipy(W, planted.networks, start, steps)
    )
    actual, *measured = measure_iteration(lambda steps: fit_with_dmca(data, start, steps))
    total = sum(matrix.n_entries for matrix in data.store.matrices.values())
    error = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
    case = "a network on each side" if with_networks else "one link"
    return [
        case,
        f"{total:,}",
        *measured,
        *peer,
        f"{peer[0] / measured[0]:.1f}x",
        f"{TARGET}x",
        f"{error:.0e}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entries", type=float, default=20e6, help="of the link")
    parser.add_argument("-k", type=int, default=32)
    args = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    warnings.simplefilter("ignore", dmca.DataWarning)
    header = ["case", "entries", "dmca s", "dmca CPU s", "scipy s", "scipy CPU s"]
    rows = [
        compare_with_scipy(args.entries, args.k, with_networks) for with_networks in (False, True)
    ]
    print(format_table([*header, "speed-up", "target", "relative difference"], rows))


if __name__ == "__main__":
    main()
