import numpy as np
import pytest

from dmca.array.factor import Factor
from dmca.clustering.block_model import build_partition
from dmca.clustering.block_sums import compute_block_sums
from dmca.clustering.preprocessing import build_scaled_graph
from dmca.datasets import planted
from dmca.driver.context import FitContext

LINK = ("row", "column")


@pytest.mark.usefixtures("tiling")
@pytest.mark.parametrize("shape", [(40, 30), (30, 40)])
def test_sums_of_entries_and_of_products_equal_the_dense_table(shape):
    data = planted(shape, 3, degree=10)
    labels = {p: np.arange(n) % 4 - 1 for p, n in zip(LINK, shape, strict=True)}
    factors = {p: Factor(p, labels[p], 3) for p in LINK}
    with FitContext(data.build().store) as context:
        graph = build_scaled_graph(context, "none")
        (sums,) = compute_block_sums(context, (graph.operators[LINK], factors))
        table = build_partition(context, graph, factors).tables[LINK]
    W, (H_p, H_q) = data.links[LINK].toarray(), (np.eye(4)[labels[p]] for p in LINK)
    np.testing.assert_allclose(sums.weights, H_p.T @ W @ H_q)
    np.testing.assert_allclose(sums.squares, H_p.T @ W**2 @ H_q)
    np.testing.assert_allclose(table, sums.weights[:-1, :-1])
