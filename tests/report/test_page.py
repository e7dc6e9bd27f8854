"""The content of report.html. tests/browser operates the page."""

import subprocess
import sys
from html.parser import HTMLParser
from importlib.resources import files

import numpy as np
import pandas as pd
import pytest

import dmca
from dmca.array.factor import Factor
from dmca.driver.context import FitContext
from dmca.estimators.summary import format_headline
from dmca.report import enrichment, html
from dmca.report.embedding_sample import sample_embedding
from dmca.report.node_selection import select_markers, select_nodes
from tests.names import SPECIAL_NAMES, make_special_name_data
from tests.report.unpacking import read_data, read_terms, unpack_value


class ParsedPage(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.texts.append(data)

    def get_values(self, attribute):
        return [attributes[attribute] for _, attributes in self.tags if attribute in attributes]


def render_report(model, data, directory):
    dmca.write_report(directory / "report.html", model, data)
    return (directory / "report.html").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """A model with special characters in its names, and its report."""
    data = make_special_name_data()
    model = dmca.MCA(2).fit(data)
    return model, render_report(model, data, tmp_path_factory.mktemp("report"))


def test_page_is_self_contained_and_escapes_names(report):
    model, text = report
    parsed = ParsedPage(text)
    assert [tag for tag, _ in parsed.tags].count("script") == 3
    assert not parsed.get_values("src")
    assert {url for url in parsed.get_values("href") if url[0] != "#"} == {"data:,"}
    assert {"<script>alert(1)</script>", "{{ 7*7 }}", "&amp;"} <= set(parsed.texts)
    nodes = unpack_value(read_data(text)["domains"][0]["nodes"])["columns"]
    assert (nodes["node"], nodes["cluster"]) == (SPECIAL_NAMES, model.labels_["人"].tolist())


@pytest.mark.slow
def test_report_does_not_import_matplotlib():
    code = "import sys, dmca.cli.command; sys.exit('matplotlib' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_terms_are_replaced_in_a_written_page(report, caplog):
    row = {"domain": "人", "cluster": 1, "p_value": 1e-9, "q_value": 0.01}
    text = report[1]
    for rows in [row | {"term": "old"}], [row | {"term": r"</script>\1"}, row | {"q_value": 0.5}]:
        text = enrichment.insert_terms(text, pd.DataFrame(rows))
    assert read_terms(text) == [r"</script>\1"]
    assert enrichment.insert_terms("<html>", pd.DataFrame(rows)) == "<html>"
    assert "earlier release" in caplog.text


def test_each_section_respects_its_size_limit(tmp_path, monkeypatch):
    template_bytes = sum(
        len(f.read_bytes()) for f in (files("dmca.report") / "templates").iterdir()
    )
    limits = html._MAX_SECTION_BYTES
    assert sum(limits.values()) + enrichment._MAX_TERM_BYTES + template_bytes < 4_900_000
    monkeypatch.setattr(html, "_MAX_SECTION_BYTES", dict.fromkeys(limits, 4000))
    rng = np.random.default_rng(0)
    names = {"row": [rng.bytes(200).hex() for _ in range(600)]}
    data = dmca.MultiNetwork(dmca.datasets.planted(n_clusters=20).links, names=names)
    text = render_report(dmca.MCA(20).fit(data), data, tmp_path)
    assert len(text.encode()) < len(limits) * 4000 + template_bytes
    assert "entries are only in the files clusters.*.tsv" in text
    page_data = read_data(text)
    assert not page_data["hasAllFigures"]
    for name, total in ("nodes", 600), ("clusters", 20):
        table = unpack_value(page_data["domains"][0][name])
        assert 0 < len(table["columns"]["cluster"]) < table["total"] == total


def test_top_members_precede_the_nodes_of_highest_degree(monkeypatch):
    monkeypatch.setattr("dmca.storage.partition.MAX_BLOCK_SIZE", 64)
    monkeypatch.setattr("dmca.report.node_selection._MAX_SELECTED_NODES", 100)
    data = dmca.datasets.planted().build()
    model = dmca.MCA(4).fit(data)
    nodes = model.to_frame("row")
    with FitContext(data.store) as context:
        labels = model.solution_.labels
        selections = select_nodes(context, labels, labels, model.solution_.confidence)
    top_members, table, sizes = selections["row"]
    np.testing.assert_array_equal(sizes, model.cluster_sizes_["row"])
    for cluster, names in enumerate(top_members):
        best = nodes.confidence[nodes.cluster == cluster].nlargest(5)
        np.testing.assert_allclose(nodes.set_index("node").confidence[names], best, atol=1e-4)
    assert table.node[:4].tolist() == [names[0] for names in top_members]
    expected = nodes.iloc[table.index].rename(columns={"cluster": "leaf"})
    pd.testing.assert_frame_equal(table, expected[table.columns], check_dtype=False, atol=1e-4)
    degrees = data.store.matrices["row", "column"].degrees["row"]
    assert set(table.index[20:]) <= set(np.argsort(-degrees, kind="stable")[:50]) <= {*table.index}


@pytest.mark.slow_variants
def test_markers_match_a_dense_reference(tiling):
    truth = dmca.datasets.planted((60, 40), 3, networks=["row"], noise=0.3)
    data = truth.build()
    model = dmca.MCA(3).fit(data)
    with FitContext(data.store) as context:
        markers = select_markers(context, model.solution_.labels, model.cluster_sizes_)
    link, network = truth.links["row", "column"].toarray(), truth.networks["row"].toarray()
    for p, q, W in ("row", "column", link), ("column", "row", link.T), ("row", "row", network):
        observed = W[model.labels_[p] == 1].sum(axis=0)
        expected = W.sum(axis=0) * observed.sum() / W.sum()
        folds = np.maximum(observed / np.maximum(expected, 1e-9), 1)
        scores = np.where(folds > 1, observed * np.log(folds) - observed + expected, 0)
        rows = markers[(markers.domain == p) & (markers.node_domain == q) & (markers.cluster == 1)]
        nodes = rows.node.astype(int)
        np.testing.assert_allclose(scores[nodes], np.sort(scores[scores > 0])[::-1][:15], rtol=1e-4)
        np.testing.assert_allclose(rows.fold, folds[nodes], rtol=1e-3)
        np.testing.assert_allclose(rows.fraction, observed[nodes] / W.sum(axis=0)[nodes], atol=1e-3)


@pytest.mark.parametrize("missing_fraction", [0, 0.2])
@pytest.mark.slow_variants
def test_markers_of_real_values_match_a_dense_reference(tiling, missing_fraction):
    rng = np.random.default_rng(0)
    X, sample_labels = rng.normal(1000, 1, (30, 40)).astype("f4"), np.arange(30) % 3
    X[rng.random(X.shape) < missing_fraction], X[:, 0] = np.nan, 7.1
    labels = {"row": Factor("row", sample_labels, 3), "column": Factor("column", np.zeros(40), 1)}
    with FitContext(dmca.MultiNetwork({("row", "column"): X}).store) as context:
        markers = select_markers(context, labels, {"row": np.full(3, 10), "column": np.array([40])})
    inside, outside = (
        X[mask, 1:].astype(float) for mask in (sample_labels == 1, sample_labels != 1)
    )
    differences = np.nanmean(inside, axis=0) - np.nanmean(outside, axis=0)
    inverse_counts = sum(1 / np.isfinite(part).sum(axis=0) for part in (inside, outside))
    scores = differences / np.nanstd(X[:, 1:].astype(float), axis=0) / np.sqrt(inverse_counts)
    best = np.argsort(-scores)[: min(15, np.sum(scores > 0))]
    assert set(markers.domain) == {"row"}
    assert markers.query("cluster == 1").node.astype(int).tolist() == (best + 1).tolist()
    np.testing.assert_allclose(
        markers.query("cluster == 1").difference, differences[best], rtol=1e-3
    )


def test_mean_residuals_match_a_dense_reference(tmp_path):
    rng = np.random.default_rng(0)
    X = 30 * np.kron([[1, -1], [-1, 1]], np.ones((30, 20))) + rng.normal(5, 20, (60, 40))
    X[rng.random(X.shape) < 0.3] = np.nan
    data = dmca.MultiNetwork({("row", "column"): X})
    model = dmca.MCA(2).fit(data)
    page_data = read_data(render_report(model, data, tmp_path))
    table = pd.DataFrame(unpack_value(page_data["tables"]["associations"])["columns"])
    R = X - np.nanmean(X, axis=0)
    assert len(table) == 4
    for row in table.itertuples():
        block = R[model.labels_["row"] == row.cluster_a][
            :, model.labels_["column"] == row.cluster_b
        ]
        assert row.mean_residual == pytest.approx(np.nanmean(block) / np.nanstd(R), rel=0.01)


def test_embedding_sample_is_bounded_and_keeps_a_rare_cluster(monkeypatch):
    monkeypatch.setattr("dmca.report.embedding_sample._SAMPLE_SIZE", 50)
    labels = np.repeat([0, 1, -1], [570, 10, 20])
    points = np.random.default_rng(0).normal(50 * np.eye(3)[labels]).astype(np.int8)
    with FitContext(dmca.datasets.planted().build().store) as context:
        operands = Factor("row", points), Factor("row", labels, 2), np.array([570, 10])
        sample = sample_embedding(context, *operands)
    assert 30 < np.sum(sample.labels == 0) < 70 and np.sum(sample.labels != 0) == 10
    assert (sample.labels[sample.neighbors] == sample.labels[:, None]).all()


def test_headline_reports_absent_untested_and_insignificant_associations():
    noise = dmca.datasets.planted((200, 150), noise=1.0).build()
    assert "no associations" in format_headline(dmca.MCA().fit(noise))
    forced = dmca.MCA(3).fit(noise)
    assert "no test was made" in format_headline(forced)
    forced.test_associations(noise)
    assert format_headline(forced).startswith("No association is significant")


def test_missing_or_mismatched_data_is_rejected(report, tmp_path):
    for data, message in (None, "model, data"), (np.eye(3), "not the data"):
        with pytest.raises(dmca.InputError, match=message):
            dmca.write_report(tmp_path / "report.html", report[0], data)


def test_report_supports_a_network_without_links(tmp_path):
    data = dmca.MultiNetwork(networks={"p": np.kron(np.eye(2), np.ones((6, 6)))})
    text = render_report(dmca.MCA(2).fit(data), data, tmp_path)
    assert "No pair of clusters is associated" in text
    assert "The network of p" in [
        unpack_value(each)["title"] for each in read_data(text)["figures"]
    ]
