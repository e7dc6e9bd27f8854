import numpy as np
import pytest
from scipy import sparse

import dmca
from dmca import datasets, metrics
from dmca.errors import InputError

LINK = ("row", "column")


def compute_block_sums(matrix, rows, columns):
    return np.eye(rows.max() + 1)[rows].T @ (matrix @ np.eye(columns.max() + 1)[columns])


@pytest.mark.parametrize("dense", [False, True])
def test_noise_is_the_fraction_of_unstructured_weight(dense):
    data = datasets.planted((2000, 500), 4, noise=0.6, dense=dense)
    link = data.links[LINK].compute() if dense else data.links[LINK]
    block_sums = compute_block_sums(link, *data.labels.values())
    assert np.trace(block_sums) / block_sums.sum() == pytest.approx(0.4 + 0.6 / 4, abs=0.02)


def test_degree_skew_and_imbalance_match_the_parameters():
    data = datasets.planted((3000, 900), 3, degree=200, skew=0.7, imbalance=10)
    degrees, sizes = data.links[LINK].sum(axis=1), np.bincount(data.labels["row"])
    assert degrees.mean() == pytest.approx(200, rel=0.02)
    assert np.log(degrees).std() == pytest.approx(0.7, abs=0.05)
    assert sizes.max() / sizes.min() == pytest.approx(10, rel=0.02)


@pytest.mark.parametrize(("counts", "unaligned"), [((3, 6), 0), ((6, 3), 0), ((4, 4), 1)])
def test_the_associations_are_the_blocks_that_hold_weight(counts, unaligned):
    counts = dict(zip(LINK, counts, strict=True))
    data = datasets.planted((300, 200), counts, noise=0, unaligned=unaligned)
    block_sums = compute_block_sums(data.links[LINK], *data.labels.values())
    assert data.n_clusters == counts
    assert [tuple(pair) for pair in np.argwhere(block_sums)] == data.associations[LINK]
    assert len(np.unique(block_sums > 0, axis=0)) == counts["row"]
    assert np.unique(block_sums > 0, axis=1).shape[1] == counts["column"]


def test_entries_do_not_depend_on_the_row_blocks():
    data = datasets.planted((500, 300), networks=["row"])
    for source in data.link_sources[LINK], data.network_sources["row"]:
        parts = sparse.vstack([source.read_rows(*rows) for rows in [(0, 1), (1, 333), (333, 500)]])
        assert (parts != source.read_rows(0, 500)).nnz == 0


def test_networks_are_symmetric_without_loops_and_follow_the_clusters():
    data = datasets.planted({"a": 200, "b": 100, "c": 80}, networks=["b"], noise={"b": 0})
    network, labels = data.networks["b"], data.labels["b"]
    assert list(data.links) == [("a", "b"), ("b", "c")]
    assert (network != network.T).nnz == 0
    assert not network.diagonal().any()
    assert np.count_nonzero(compute_block_sums(network, labels, labels)) == 4


@pytest.mark.parametrize("generate", [datasets.planted, datasets.toy, datasets.bipartite_modules])
def test_seed_determines_the_data(generate):
    first, repeated, other = (
        next(iter(generate(random_state=s).links.values())) for s in (1, 1, 2)
    )
    assert (first != repeated).nnz == 0
    assert (first != other).nnz > 0


@pytest.mark.parametrize(
    ("sizes", "dense"), [((300, 90), False), ((90, 300), False), ((90, 60), True)]
)
def test_a_store_holds_the_same_matrices(tmp_path, sizes, dense):
    data = datasets.planted(sizes, networks=["row"], dense=dense)
    data.build(tmp_path / "data.zarr")
    opened = dmca.MultiNetwork.open(tmp_path / "data.zarr")
    link = data.links[LINK].compute() if dense else data.links[LINK]
    for pair, matrix in (LINK, link), (("row", "row"), data.networks["row"]):
        degrees = opened.store.matrices[pair].degrees["row"][:]
        np.testing.assert_allclose(degrees, matrix.sum(axis=1), rtol=1e-5)
    expected = metrics.table_modularity(compute_block_sums(link, *data.labels.values()))
    assert metrics.modularity(opened, *data.labels.values()) == pytest.approx(expected, abs=1e-6)


def test_the_toy_has_the_papers_clusters():
    data = datasets.toy()
    names = data.build().names
    assert list(names["snp"][data.labels["snp"] == 1]) == ["12", "13", "14", "16"]
    assert list(names["gene"][data.labels["gene"] == 2]) == list("ijkm")
    block_sums = compute_block_sums(data.links["snp", "gene"], *data.labels.values())
    assert [tuple(pair) for pair in np.argwhere(block_sums > 5)] == data.associations["snp", "gene"]


def test_bipartite_modules_match_the_edge_probabilities():
    data = datasets.bipartite_modules(0.9, 0.3, n_modules=2, module_shape=(100, 80))
    block_sums = compute_block_sums(data.links[LINK], *data.labels.values())
    np.testing.assert_allclose(block_sums / 8000, [[0.9, 0.3], [0.3, 0.9]], atol=0.02)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"networks": ["gene"]}, "No size is given"),
        ({"n_clusters": 500}, "n_clusters=500"),
        ({"n_clusters": {"gene": 2}}, "n_clusters names"),
        ({"noise": 30}, "noise=30 must be a fraction"),
        ({"degree": -1}, "degree=-1"),
        ({"imbalance": 0}, "imbalance=0"),
        ({"links": [("row", "row")]}, "networks="),
    ],
)
def test_invalid_parameter_is_reported(options, message):
    with pytest.raises(InputError, match=message):
        datasets.planted(**options)
