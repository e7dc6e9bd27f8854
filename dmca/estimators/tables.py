"""Converts a solution to the arrays and DataFrames that a fitted model returns."""

from typing import Any, NamedTuple

import dask.array as da
import numpy as np
import pandas as pd

from dmca._types import DomainPair
from dmca.analysis.contributions import find_top_contributors
from dmca.array.factor import Factor
from dmca.clustering.block_sums import compute_expected_weights
from dmca.clustering.types import Solution
from dmca.driver.context import FitContext
from dmca.storage.names import NodeNames

_KEY_COLUMNS = ["domain_a", "cluster_a", "domain_b", "cluster_b"]  # identify an association
_TEST_COLUMNS = ["q_value", "significant"]


class Alignments(dict[DomainPair, np.ndarray]):
    """The matrix S of each link (p, q). The key (q, p) returns its transpose."""

    def __missing__(self, link: DomainPair) -> np.ndarray:
        if link[::-1] not in self:
            raise KeyError(f"There is no link {link}. There are: {', '.join(map(str, self))}.")
        return self[link[1], link[0]].T


class Contributions(NamedTuple):
    """Two tables, each of which starts with the four columns that identify an association."""

    nodes: pd.DataFrame  # domain, node, weight, excess
    edges: pd.DataFrame  # node_a, node_b, weight, excess


def build_one_hot_memberships(labels: Factor, cluster_sizes: np.ndarray) -> da.Array:
    """Return the n x k matrix H[i, c] = [labels[i] = c] / sqrt(cluster_sizes[c]), so H'H = I."""
    cluster_count = len(cluster_sizes)
    # The label -1 selects the last row, which is zero.
    rows = np.vstack([np.diag(np.maximum(cluster_sizes, 1) ** -0.5), np.zeros(cluster_count)])
    array = labels.to_dask()
    chunks = (array.chunks[0], (cluster_count,))
    return array.map_blocks(rows.take, axis=0, new_axis=1, chunks=chunks, meta=rows[:0])


def build_association_table(solution: Solution, tests: dict[str, Any]) -> pd.DataFrame:
    """Return a row for each positive entry of S, in descending order within each link.

    `tests` is empty, or holds "q_value" and "significant", each a k_p x k_q array by link.
    """
    frames, test_columns = [], _TEST_COLUMNS if tests else []
    for (p, q), S in solution.alignments.items():
        B = solution.tables[p, q]
        rows, columns = np.nonzero(S > 0)
        order = np.argsort(-S[rows, columns], kind="stable")
        pairs = rows, columns = rows[order], columns[order]
        frame: dict[str, Any] = dict(zip(_KEY_COLUMNS, (p, rows, q, columns), strict=True))
        frame["strength"] = S[pairs]
        if (p, q) in solution.directions:  # a sum of residuals has the expectation 0
            frame |= {"fold": np.nan, "direction": solution.directions[p, q][pairs].astype(int)}
        else:
            expected = compute_expected_weights(B)[pairs]
            frame |= {"fold": B[pairs] / np.where(expected > 0, expected, np.inf), "direction": 1}
        frame |= {name: tests[name][p, q][pairs] for name in test_columns}
        frames.append(pd.DataFrame(frame))
    if not frames:  # the data have only networks
        return pd.DataFrame(columns=[*_KEY_COLUMNS, "strength", "fold", "direction", *test_columns])
    return pd.concat(frames, ignore_index=True)


def build_contribution_tables(
    context: FitContext, solution: Solution, associations: pd.DataFrame, top: int
) -> Contributions:
    """Return the `top` nodes of each domain and the `top` edges of each row of `associations`."""
    names, node_frames, edge_frames = context.store.names, [], []
    for p, q in solution.alignments:
        keys = associations[_KEY_COLUMNS].query("domain_a == @p and domain_b == @q")
        pairs = keys[["cluster_a", "cluster_b"]].to_numpy(int)
        nodes, edges = find_top_contributors(context, solution, (p, q), pairs, top)
        node_frames += [
            _build_frame(keys.assign(domain=domain), records, {"node": names[domain]})
            for domain, records in nodes.items()
        ]
        edge_frames.append(_build_frame(keys, edges, {"node_a": names[p], "node_b": names[q]}))
    if not edge_frames:  # the data have only networks
        return Contributions(
            pd.DataFrame(columns=[*_KEY_COLUMNS, "domain", "node", "weight", "excess"]),
            pd.DataFrame(columns=[*_KEY_COLUMNS, "node_a", "node_b", "weight", "excess"]),
        )
    return Contributions(
        pd.concat(node_frames, ignore_index=True), pd.concat(edge_frames, ignore_index=True)
    )


def _build_frame(
    keys: pd.DataFrame, records: np.ndarray, names: dict[str, NodeNames]
) -> pd.DataFrame:
    """Return the records whose excess is positive, each after its association's row of `keys`.

    `records[association, rank]` holds the excess, the weight and a node index per key of `names`.
    """
    associations, ranks = np.nonzero(records[..., 0] > 0)
    excess, weight, *node_indices = records[associations, ranks].T
    name_columns = {
        column: names[column].take_names(indices)
        for column, indices in zip(names, node_indices, strict=True)
    }
    return keys.iloc[associations].assign(**name_columns, weight=weight, excess=excess)
