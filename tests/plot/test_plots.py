import io
import warnings
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from matplotlib.figure import Figure

import dmca
from dmca import plot
from dmca.analysis.binning import order_clusters
from dmca.clustering.preprocessing import fit_log_transform
from dmca.plot.graph import _split_into_trails
from dmca.plot.style import get_text_properties
from tests.names import SPECIAL_NAMES, make_special_name_data


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.fixture(scope="module")
def fitted():
    data = dmca.datasets.planted({"a": 300, "b": 200, "c": 100}, {"a": 5, "b": 3, "c": 3}).build()
    model = dmca.MCA().fit(data)
    model.test_associations(data)
    return model, data


def fit_from_labels(data, labels):
    return dmca.MCA(init=labels, max_iter=1).fit(data)


@pytest.mark.filterwarnings("ignore:The data hold", "ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("density", [0.08, 0.4], ids=["sparse", "dense"])
@pytest.mark.slow_variants
def test_link_image_equals_sorted_and_binned_dense_matrix(tiling, density, ax, monkeypatch):
    monkeypatch.setattr("dmca.analysis.binning._MIN_BINS", 9)
    rng = np.random.default_rng(0)
    matrix = (rng.random((30, 23)) < density) * rng.integers(1, 9, (30, 23))
    matrix[4] = 0
    data = dmca.MultiNetwork({("p", "q"): matrix})
    model = fit_from_labels(data, {"p": rng.integers(3, size=30), "q": rng.integers(2, size=23)})
    model.solution_.labels["p"].array[7] = -1
    orders = order_clusters(model.n_clusters_, model.alignments_)
    sums, cells = (
        fit_log_transform(data.store.matrices["p", "q"])(matrix, None),
        np.ones(matrix.shape),
    )
    for axis, p in enumerate("pq"):
        ranks = np.append(np.argsort(orders[p]), 99)[model.solution_.labels[p].array]
        nodes = [node for node in np.argsort(ranks, kind="stable") if matrix.take(node, axis).any()]
        starts = np.searchsorted(np.arange(len(nodes)) * 9 // len(nodes), np.arange(9))
        sums, cells = (np.add.reduceat(x.take(nodes, axis), starts, axis) for x in (sums, cells))
    assert plot.link(model, data, ("q", "p"), ax=ax) is ax
    expected = sums / cells / (sums.sum() / cells.sum())
    np.testing.assert_allclose(ax.images[0].get_array().T, expected, rtol=1e-5)


def get_tick_labels(axis):
    return [label.get_text() for label in axis.get_ticklabels()]


def test_alignment_matches_tick_labels_and_marks_significant_pairs(fitted, ax):
    model, _ = fitted
    plot.alignment(model, ("b", "a"), ax=ax)
    rows, columns = (np.array(get_tick_labels(axis), int) for axis in (ax.yaxis, ax.xaxis))
    S = ax.images[0].get_array()
    np.testing.assert_array_equal(S, model.alignments_["b", "a"][np.ix_(rows, columns)])
    assert (np.diff(S.argmax(axis=0)) >= 0).all()
    dots = {(columns[int(x)], rows[int(y)]) for x, y in ax.lines[0].get_xydata()}
    table = model.associations().query("domain_a == 'a' and significant")
    assert dots == set(zip(table.cluster_a, table.cluster_b, strict=True)) != set()


def test_graph_has_one_edge_per_association(fitted, ax):
    model, _ = fitted
    plot.associations(model, ax=ax)
    domains = get_tick_labels(ax.xaxis)
    discs = {tuple(np.round(text.get_position(), 6)): int(text.get_text()) for text in ax.texts}
    lines = [line for each in ax.collections for line in getattr(each, "get_segments", list)()]
    ends = [[tuple(end) for end in line[[0, -1]].round(6)] for line in lines]
    drawn = {tuple(x for end in pair for x in (domains[int(end[0])], discs[end])) for pair in ends}
    assert drawn == set(model.associations().iloc[:, :4].itertuples(index=False, name=None))


@pytest.mark.parametrize("links", ["ab ac ad", "ab bc ca", "ab cd", "ab ac ad bc bd cd"])
def test_trails_cover_each_link_once(links):
    trails = _split_into_trails([tuple(link) for link in links.split()])
    steps = [sorted(step) for trail in trails for step in pairwise(trail)]
    assert sorted(steps) == sorted(map(sorted, links.split()))


def test_labels_do_not_overlap_and_only_the_largest_of_many_clusters_show(ax):
    sizes = np.repeat([3, 2], [100, 30])
    labels = np.repeat(np.arange(130), sizes)
    data = dmca.MultiNetwork({("p", "q"): (labels[:, None] == labels) * 1.0})
    plot.alignment(fit_from_labels(data, {"p": labels, "q": labels}), ax=ax)
    assert ax.images[0].get_array().shape == (100, 100)
    assert "largest 100 of 130" in ax.get_xlabel()
    for side, axis in enumerate((ax.xaxis, ax.yaxis)):
        pixels = ax.transData.transform(np.outer(axis.get_ticklocs(), [1, 1]))[:, side]
        assert len(pixels) > 20 and np.abs(np.diff(pixels)).min() * 72 / ax.figure.dpi >= 8


@pytest.mark.filterwarnings("ignore:Glyph")
@pytest.mark.slow
def test_names_are_drawn_as_text(ax):
    data = make_special_name_data()
    ax.figure.set_size_inches(6, 6)
    plot.link(dmca.MCA(2).fit(data), data, ax=ax).figure.savefig(io.BytesIO(), dpi=30)
    assert {name for name in SPECIAL_NAMES if name.isprintable()} <= set(get_tick_labels(ax.yaxis))


def test_missing_glyphs_use_a_fallback_font(ax):
    with warnings.catch_warnings(action="error"):
        ax.text(0, 0, "⌖", **get_text_properties("⌖")).get_window_extent()


@pytest.mark.slow
def test_evidence_and_convergence_plot_scores_and_history(fitted):
    model, data = fitted
    first, second, third = Figure().subplots(3)
    scores, chosen = plot.evidence(model, "a", ax=first).lines
    assert scores.get_ydata().tolist() == model.chosen_["n_clusters"]["a"]["score"]
    assert chosen.get_xdata()[0] == model.n_clusters_["a"]
    other = dmca.MCA(3, solver="multiplicative").fit(data)
    changes = np.concatenate(
        [line.get_ydata() for line in plot.convergence(other, ax=second).lines]
    )
    assert changes.tolist() == [entry["change"] for entry in other.history_]
    assert "No other number" in plot.evidence(other, ax=third).texts[0].get_text()


def test_mismatched_data_and_unknown_domains_are_rejected(fitted, ax):
    model, data = fitted
    with pytest.raises(dmca.InputError, match="fitted to"):
        plot.link(model, np.eye(3), ax=ax)
    with pytest.raises(dmca.InputError, match=r"There are: .*'b', 'c'"):
        plot.link(model, data, ("a", "c"), ax=ax)
    with pytest.raises(dmca.InputError, match="no domain 'z'"):
        plot.evidence(model, "z", ax=ax)


def test_eqtl_plots_show_every_peak_and_statistic_even_without_positions():
    cross = dmca.genomics.simulate(120, 200, 300, 3)
    positions = {"snp_positions": cross.snp_positions, "gene_positions": cross.gene_positions}
    study = dmca.genomics.eqtl(cross.genotype, cross.expression, shuffles=20, **positions)
    nodes = {p: table.assign(chrom=np.nan, position=np.nan) for p, table in study.nodes.items()}
    for each in study, replace(study, nodes=nodes):
        scatter, counts = Figure().subplots(2)
        lines = plot.eqtl_map(each, ax=scatter).lines
        assert sum(np.isfinite(line.get_xdata()).sum() for line in lines) == len(study.peaks)
        bands = [line.get_xdata() for line in lines if line.get_label().startswith("SNP cluster")]
        assert len(bands) >= 3 and max(map(np.ptp, bands)) < scatter.get_xlim()[1] / 5
        histogram = plot.eqtl_hotspots(each, ax=counts).patches[0]
        assert histogram.get_data().values.sum() == len(study.peaks)
    null, *real = plot.eqtl_null(study, ax=Figure().subplots()).lines
    np.testing.assert_array_equal(null.get_xdata(), study.null_statistics)
    assert sum(len(line.get_xdata()) for line in real) == len(study.associations)
