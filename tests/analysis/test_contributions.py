import numpy as np
import pytest
from scipy import sparse

import dmca


@pytest.mark.parametrize("shape", [(30, 24), (24, 30)])
@pytest.mark.parametrize("to_format", [np.asarray, sparse.csr_array])
def test_top_contributors_match_a_dense_ranking(tiling, shape, to_format):
    rng = np.random.default_rng(0)
    init = {"row": np.arange(shape[0]) % 3, "column": np.arange(shape[1]) % 3}
    is_aligned = init["row"][:, None] == init["column"]
    W = rng.uniform(1, 9, shape) * (rng.random(shape) < np.where(is_aligned, 0.9, 0.1))
    W[0] = 0
    model = dmca.MCA(3, scaling="none", init=init).fit(to_format(W))
    nodes, edges = model.contributions(to_format(W), top=4)
    excess = W - np.outer(W.sum(axis=1), W.sum(axis=0)) / W.sum()
    assert len(model.associations()) == 3
    for c, d in model.associations()[["cluster_a", "cluster_b"]].to_numpy():
        block = excess * np.outer(model.labels_["row"] == c, model.labels_["column"] == d)
        for domain, sums in ("row", block.sum(axis=1)), ("column", block.sum(axis=0)):
            rows = nodes[(nodes.cluster_a == c) & (nodes.cluster_b == d) & (nodes.domain == domain)]
            assert rows.node.astype(int).tolist() == np.argsort(-sums)[:4].tolist()
            np.testing.assert_allclose(rows.excess, np.sort(sums)[::-1][:4], rtol=1e-4)
        rows = edges[(edges.cluster_a == c) & (edges.cluster_b == d)]
        cells = np.unravel_index(np.argsort(-block, axis=None)[:4], shape)
        np.testing.assert_array_equal(rows[["node_a", "node_b"]].astype(int).T, cells)
        np.testing.assert_allclose(rows.weight, W[cells], rtol=1e-6)


def test_without_associations_the_tables_are_empty():
    matrix = np.ones((6, 5))
    nodes, edges = dmca.MCA(1).fit(matrix).contributions(matrix)
    assert nodes.empty
    assert edges.empty
    assert {"cluster_a", "node", "excess"} <= set(nodes)
