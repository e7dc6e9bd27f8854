import anndata
import numpy as np
import pytest

import dmca


@pytest.fixture
def adata():
    cells = anndata.AnnData(np.kron(np.eye(2), np.ones((6, 4))))
    cells.obs_names, cells.var_names = [f"c{i}" for i in range(12)], [f"g{i}" for i in range(8)]
    cells.X[11] = 0
    return cells


def test_html_views_show_the_result_and_escape_names():
    data = dmca.MultiNetwork({("a", "b"): np.eye(2)}, names={"a": ["<script>", "$x$"]})
    assert "&lt;script&gt;, $x$" in data._repr_html_() and "link a-b" in data._repr_html_()
    model = dmca.MCA(2)
    assert "n_clusters" in model._repr_mimebundle_()["text/html"]
    view = model.fit(data)._repr_mimebundle_()["text/html"]
    assert "a: 2 nodes in 2 clusters" in view and "strength" in view


def test_annotate_matches_obs_and_var_by_name(adata):
    model = dmca.MCA(2).fit(dmca.MultiNetwork({("gene", "cell"): adata.to_df().T}))
    shuffled = adata[::-1, [5, 0, 3]].copy()
    model.annotate(shuffled)
    for frame, domain in (shuffled.obs, "cell"), (shuffled.var, "gene"):
        expected = model.to_frame(domain).set_index("node").loc[frame.index]
        assert frame.dmca_cluster.cat.codes.tolist() == expected.cluster.tolist()
        np.testing.assert_array_equal(frame.dmca_confidence, expected.confidence)
    assert shuffled.obs.dmca_cluster.isna().tolist() == [True] + [False] * 11


def test_annotate_matches_unnamed_nodes_by_position(adata):
    model = dmca.MCA(2).fit(adata.X)
    model.annotate(adata, key="k2")
    assert adata.obs.k2_cluster.cat.codes.tolist() == model.labels_["row"].tolist()
    assert adata.var.k2_cluster.cat.codes.tolist() == model.labels_["column"].tolist()
    with pytest.raises(dmca.InputError, match="Fit the AnnData itself"):
        model.annotate(adata[:5, :3].copy())


def test_annotate_reports_unknown_names(adata):
    model = dmca.MCA(2).fit(adata[:10].copy())
    with pytest.warns(dmca.DataWarning, match="2 of the 12 obs_names, such as 'c10'"):
        model.annotate(adata, obs="row")
    assert adata.obs.dmca_cluster.isna().sum() == 2 and adata.var.empty
    with pytest.raises(dmca.InputError, match="No name in var_names"):
        model.annotate(adata, var="row")


def test_annotate_finds_the_domain_of_a_model_without_links(adata):
    network = np.kron(np.eye(2), np.ones((6, 6)))
    data = dmca.MultiNetwork(networks={"cell": network}, names={"cell": list(adata.obs_names)})
    model = dmca.MCA(2).fit(data)
    model.annotate(adata)
    assert adata.obs.dmca_cluster.cat.codes.tolist() == model.labels_["cell"].tolist()
    assert model.contributions(data).edges.empty
