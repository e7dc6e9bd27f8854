"""A reader's everyday jobs in the report."""

import re

import numpy as np
import pandas as pd
import pytest

import dmca
from dmca.report.tsv import format_rows, write_tsv
from tests.browser.page import parse_tsv
from tests.names import SPECIAL_NAMES
from tests.report.unpacking import read_data, unpack_value

MEMBERS, PARTNERS = "[data-section=members]", "[data-section=partners]"
SEARCH = "[data-table=search]"
RESULTS = ["topics", "web", "eqtl", "omics"]


def list_members(model, domain, cluster):
    return sorted(model.to_frame(domain).query("cluster == @cluster").node)


def test_cluster_lists_copies_and_downloads_all_members(page, topics):
    expected = list_members(topics.model, "word", 0)
    page.open_report(topics.path)
    page.follow_link("word cluster 0", "#clusters")
    assert len(expected) > 40
    assert sorted(row["node"] for row in page.read_all_pages(MEMBERS)) == expected
    assert sorted(row[0] for row in parse_tsv(page.copy_table(MEMBERS)[0])[1:]) == expected
    download = dmca.read_tsv(page.download_table(MEMBERS)).set_index("node")
    saved = dmca.read_tsv(topics.path.with_name("clusters.word.tsv")).set_index("node")
    pd.testing.assert_series_equal(download.confidence[expected], saved.confidence[expected])
    page.type_text(f"{MEMBERS} input", "7")
    filtered = [name for name in expected if "7" in name]
    assert sorted(row["node"] for row in page.read_all_pages(MEMBERS)) == filtered


def test_cluster_shows_markers_from_its_partners(page, topics):
    page.open_report(topics.path)
    page.follow_link("paper cluster 0", "#clusters")
    marker = page.read_table("[data-section=markers]")[0]
    assert float(marker["fold"]) > 1
    assert marker["cluster"] in [row["associated with"] for row in page.read_table(PARTNERS)]


def test_cluster_leads_to_its_parent_and_children(page, nested):
    levels, names = nested.model.hierarchy_["row"], nested.model.names_["row"]
    label_level = nested.model.solution_.details["row"].label_level
    assert 0 < label_level < levels.shape[1] - 1
    page.open_report(nested.path)
    page.follow_link("row cluster 0", "#clusters")
    relatives = page.read_table("[data-section=hierarchy]")
    expected = [
        (relation, level, group)
        for relation, level in (("parent", label_level - 1), ("child", label_level + 1))
        for group in np.unique(levels[levels[:, label_level] == 0, level])
    ]
    for row, (relation, level, group) in zip(relatives, expected, strict=True):
        members = names[levels[:, level] == group]
        title = f"row group {group} of level {level}"
        assert (row["relation"], row["group"], row["nodes"]) == (relation, title, str(len(members)))
        page.follow_link(title)
        assert sorted(dmca.read_tsv(page.download_table(MEMBERS)).node) == sorted(members)
        page.follow_link("row cluster 0", "#detail")


def test_omitted_partners_are_counted_and_listed_in_the_cluster_view(page, topics):
    expected = topics.model.associations().query("cluster_b == 0").set_index("cluster_a")
    page.open_report(topics.path)
    assert len(expected) > 4
    page.follow_link(f"and {len(expected) - 3} more", "[data-table=word-clusters] tr:first-child")
    rows = pd.DataFrame(page.read_all_pages(PARTNERS))
    clusters = rows["associated with"].str.removeprefix("paper cluster ").astype(int)
    assert sorted(clusters) == sorted(expected.index)
    np.testing.assert_allclose(rows.fold.astype(float), expected.fold[clusters], rtol=0.01)
    np.testing.assert_allclose(rows["q-value"].astype(float), expected.q_value[clusters], rtol=0.05)


def test_real_valued_cluster_shows_directions_and_corrections(page, omics):
    page.open_report(omics.path)
    assert "corrected for these covariates of patient: batch." in page.get_text("#significance")
    page.follow_link("patient cluster 0", "#clusters")
    rows = {row["direction"]: row for row in page.read_table(PARTNERS)}
    for direction, sign in ("above", 1), ("below", -1):
        assert float(rows[direction]["mean residual"]) == pytest.approx(sign / 2**0.5, abs=0.1)
    marker = page.read_table("[data-section=markers]")[0]
    assert marker["cluster"] == rows["above"]["associated with"]
    assert 1.5 < float(marker["difference"]) < 3


def test_community_shows_both_sides_and_is_an_association(page, web):
    page.open_report(web.path)
    assert "3 communities of plant and pollinator" in page.get_text("h1")
    assert len(page.read_table("[data-table=communities]")) == 3
    pairs = [(row["cluster"], row["associated with"]) for row in page.read_table("#associations")]
    assert len(page.find_elements("[data-type=graph] path")) == len(pairs)
    for community in range(3):
        assert (f"plant of community {community}", f"pollinator of community {community}") in pairs
        page.follow_link(f"community {community}")
        for domain in "plant", "pollinator":
            rows = page.read_table(f"[data-table={domain}-cluster-{community}-members]")
            assert sorted(row["node"] for row in rows) == list_members(web.model, domain, community)
        page.follow_link("Communities", "nav")


def test_network_only_gene_shows_its_tier_and_links(page, eqtl):
    genes, snps, peaks = eqtl.study.nodes["gene"], eqtl.study.nodes["snp"], eqtl.study.peaks
    gene = genes[genes.tier == "network-only"].iloc[0]
    page.open_report(eqtl.path)
    page.search_nodes(gene.node)
    assert page.read_table(SEARCH)[0]["tier"] == "network-only"
    page.follow_link(gene.node)
    assert "Its cluster's associations do not describe it" in page.get_text("#detail")
    links = [(row["SNP"], row["chromosome"]) for row in page.read_table("[data-section=links]")]
    expected = snps.iloc[peaks.snp[peaks.gene == gene.name]]
    assert links == list(zip(expected.node, expected.chrom, strict=True))


def test_core_gene_leads_to_its_locus_in_one_step(page, eqtl):
    module = eqtl.study.associations.query("significant").iloc[0]
    gene = eqtl.study.nodes["gene"].query("tier == 'core' and cluster == @module.cluster_b").iloc[0]
    page.open_report(eqtl.path)
    page.search_nodes(gene.node)
    page.follow_link(gene.node)
    for scope in "[data-section=links]", PARTNERS:
        row = page.read_table(scope)[0]
        assert (row["locus"], row["lead SNP"]) == (module.locus, module.lead_snp)
        assert float(row["q-value"]) == pytest.approx(module.q_value, rel=0.05)
    page.follow_link(f"gene cluster {gene.cluster}")
    assert page.read_table("[data-section=terms]")[0]["term"] == module.top_term


def test_file_of_another_result_is_refused(page, truncated, tmp_path):
    frame = truncated.model.to_frame("人")
    files = {
        "it has 12 nodes, and 人 has 30": truncated.model.to_frame("thing"),
        "it has other nodes or other clusters": frame.assign(cluster=1 - frame.cluster),
        "it lacks the columns node and cluster": truncated.model.associations(),
    }
    page.open_report(truncated.path)
    page.follow_link("人 cluster 0")
    for index, (reason, table) in enumerate(files.items()):
        write_tsv(f"{tmp_path}/{index}.tsv", [table])
        page.choose_file(tmp_path / f"{index}.tsv")
        expected = f"{index}.tsv is not this result's clusters.人.tsv: {reason}."
        page.wait_until(lambda expected=expected: page.get_text("[role=alert]") == expected)
    assert len(page.read_table(MEMBERS)) < 15


def test_omitted_members_are_located_and_read_from_the_result_file(page, truncated):
    page.open_report(truncated.path)
    page.search_nodes("a")
    assert "of the 30 nodes of 人" in page.get_text(".notice")
    page.follow_link("Clusters", "nav")
    page.follow_link("人 cluster 1")
    assert "All are in clusters.人.tsv, in the rows whose cluster is 1" in page.get_text(".notice")
    page.choose_file(truncated.path.with_name("clusters.人.tsv"))
    page.wait_until(lambda: not page.find_elements(".notice"))
    expected = list_members(truncated.model, "人", 1)
    assert sorted(dmca.read_tsv(page.download_table(MEMBERS)).node) == expected
    page.search_nodes("=2+2")
    assert [row["node"] for row in page.read_table(SEARCH)] == ["'=2+2"]


def test_search_sorts_and_reaches_all_results_and_survives_back(page, topics):
    expected = sorted(int(name) for p in topics.model.names_.values() for name in p if "77" in name)
    page.open_report(topics.path)
    page.search_nodes("7")
    page.click_text(f"{SEARCH} th button", "node")
    page.click_text(f"{SEARCH} th button", "node")
    assert page.read_table(SEARCH)[0]["node"] == "897"
    page.search_nodes("77")
    assert not page.find_elements("[aria-sort]")
    assert page.read_table(SEARCH)[0]["node"] == "77"
    page.click_text(f"{SEARCH} th button", "node")
    assert [int(row["node"]) for row in page.read_all_pages(SEARCH)] == expected
    page.follow_link("877")
    page.driver.back()
    page.wait_for_view("found for “77”")
    assert page.find_elements("#query")[0].get_property("value") == "77"
    assert "877" in [row["node"] for row in page.read_table(SEARCH)]


def test_associations_sort_as_numbers_in_both_directions(page, topics):
    expected = np.sort(topics.model.associations().q_value)
    page.open_report(topics.path)
    for order in expected, expected[::-1]:
        page.click_text("#associations th button", "q-value")
        shown = [float(row["q-value"]) for row in page.read_all_pages("#associations")]
        np.testing.assert_allclose(shown, order, rtol=0.05)


@pytest.mark.parametrize("result", RESULTS)
def test_plots_and_menu_stay_legible_in_a_narrow_window(page, result, request):
    path = request.getfixturevalue(result).path
    page.open_report(path)
    for width in 683, 400:
        page.set_viewport(width)
        page.wait_until(lambda: page.run_script("return document.body.scrollWidth <= innerWidth"))
        labels = page.list_boxes("svg text:not([transform])")
        assert len(labels) > 10
        assert min(box["height"] for box in labels) >= 12
        for box in labels + page.list_boxes("nav *"):
            assert 0 <= box["left"] < box["right"] <= width


def test_terms_fit_and_the_menu_hides_no_heading(page, eqtl):
    page.open_report(eqtl.path)
    assert "of a long name" in page.read_table("#associations")[0]["top enriched term"]
    assert not any(page.find_elements(".scroll", "element.scrollWidth > element.clientWidth"))
    for scope, link, headings in [
        ("nav", "Associations", "#associations h2"),
        ("nav", "Clusters", "#clusters h2"),
        ("main", "gene cluster 1", "#detail h1, #detail th"),
    ]:
        page.follow_link(link, scope)
        menu, *boxes = page.list_boxes(f"nav, {headings}")
        assert menu["bottom"] <= min(box["top"] for box in boxes) < 200


def test_study_makes_true_statements_about_its_run(page, eqtl):
    page.open_report(eqtl.path)
    linked_count = np.count_nonzero(eqtl.data.store.links["snp", "gene"].degrees["snp"])
    assert f"the {linked_count} of 200 nodes that have an entry" in page.get_text(".axis-title")
    details = page.get_text("#run dl")
    assert "spectral" not in details
    assert f"the number of clusters of snp, {eqtl.model.n_clusters_['snp']}" in details
    assert "the initial clusters, which are the loci" in details
    significance = page.get_text("#significance")
    assert "at most 0.05" in significance and "20 shuffles" in significance
    assert f"The covariates are {eqtl.study.record['covariates'][0]}" in significance


def test_numeric_names_are_set_apart_from_cluster_numbers(page, topics):
    page.open_report(topics.path)
    assert all(text.isdecimal() for text in page.list_texts("#largest .name"))
    assert page.get_text("#largest").count("(with ") == 6
    row = page.read_table("#associations")[0]
    assert row["associated with"] in {f"word cluster {cluster}" for cluster in range(3)}


@pytest.mark.parametrize("result", RESULTS)
def test_every_column_is_explained(page, result, request):
    page.open_report(request.getfixturevalue(result).path)
    for link_selector in None, "#clusters td a", f"{MEMBERS} td a":
        if link_selector:
            page.follow_link(page.list_texts(link_selector)[0], link_selector.removesuffix(" a"))
        page.find_elements("summary", "element.click()")
        assert page.list_texts("details dt") == page.list_texts("th") != []
        assert all(text.endswith(".") for text in page.list_texts("details dd"))


def test_plots_explain_their_scores_and_marks(page, topics, tmp_path):
    page.open_report(topics.path)
    key_colors = page.find_elements(".legend .dot", "getComputedStyle(element).backgroundColor")
    assert {*page.find_elements("circle", "getComputedStyle(element).fill")} == {key_colors[0]}
    dmca.write_report(tmp_path / "report.html", dmca.MCA().fit(topics.data), topics.data)
    page.open_report(tmp_path / "report.html")
    assert "How many clusters of paper?" in page.get_text("#run figcaption")
    for title in page.list_texts("#run .axis-title"):
        for term, definition in ("nats", "A nat is"), ("silhouette", "The silhouette, from"):
            assert term not in title or definition in page.get_text("#run figcaption")


def test_embedding_separates_the_clusters_and_links_to_them(page, topics):
    page.open_report(topics.path)
    assert len(page.find_elements("[data-type=embedding] canvas")) == 2
    figure = unpack_value(read_data(topics.path.read_text(encoding="utf-8"))["figures"][1])
    points = np.transpose(page.run_script("return window.computeLayout(arguments[0])", figure))
    labels = np.array(figure["labels"])
    distances = np.linalg.norm(points[:, None] - points, axis=2)
    assert (labels[distances.argsort()[:, 1]] == labels).mean() > 0.9
    page.click_text("[data-type=embedding] text", "2")
    page.wait_for_view("paper cluster 2")


def test_names_stay_text_in_the_page_the_clipboard_and_downloads(page, special):
    page.open_report(special.path)
    for cluster in 0, 1:
        page.follow_link("Clusters", "nav")
        page.follow_link(f"人 cluster {cluster}")
        names = [row["node"] for row in page.read_table(MEMBERS)]
        assert sorted(names) == list_members(special.model, "人", cluster)
        expected = parse_tsv(format_rows(pd.DataFrame({"node": names}), header=True).decode())
        text, html = page.copy_table(MEMBERS)
        assert [row[:1] for row in parse_tsv(text)] == expected
        assert "<img" not in html and "<script" not in html and ">=1+1" not in html
        assert html.count("mso-number-format") >= len(names)
        assert page.download_table(MEMBERS).read_text(encoding="utf-8") == text
    for name in SPECIAL_NAMES[16:20]:
        page.search_nodes(name)
        page.follow_link(name)
        assert page.list_texts("h1") == [name]
    assert page.run_script("return document.scripts.length + document.images.length") == 3


def fit_network_alone():
    data = dmca.MultiNetwork(networks={"p": np.kron(np.eye(2), np.ones((6, 6)))})
    return dmca.MCA(2).fit(data), data


def fit_named_networks():
    truth = dmca.datasets.planted((60, 40), 2, networks=["row"])
    networks = {"row": dict.fromkeys("ab", truth.networks["row"])}
    data = dmca.MultiNetwork(truth.links, networks)
    return dmca.MCA(2).fit(data), data


def fit_one_cell():
    return dmca.MCA().fit(np.ones((1, 1))), np.ones((1, 1))


def fit_unequal_communities():
    data = dmca.datasets.planted((60, 40), 3).build()
    return dmca.FNMTF({"row": 3, "column": 2}).fit(data), data


def fit_many_clusters():
    data = dmca.datasets.planted((600, 400), 50, noise=0.1).build()
    return dmca.MCA(50).fit(data), data


def fit_study_without_annotations():
    cross = dmca.genomics.simulate(60, 60, 60, 1)
    return (dmca.genomics.eqtl(cross.genotype, cross.expression, test=False),)


@pytest.mark.parametrize(
    "fit_result",
    [
        *(fit_network_alone, fit_named_networks, fit_one_cell, fit_unequal_communities),
        *(fit_many_clusters, fit_study_without_annotations),
    ],
)
def test_unusual_result_has_all_views(page, fit_result, tmp_path):
    dmca.write_report(tmp_path / "report.html", *fit_result())
    page.open_report(tmp_path / "report.html")
    assert len(page.find_elements("figure svg")) == len(page.find_elements("figure")) > 1
    for scope in "#clusters td", f"{MEMBERS} td", None:
        assert not page.find_elements("[role=alert]")
        assert not re.search(
            "NaN|undefined|Infinity", page.find_elements("main", "element.innerHTML")[0]
        )
        if scope:
            page.follow_link(page.list_texts(f"{scope} a")[0], scope)
    assert "A member of" in page.get_text("#detail")
