import gzip

import igraph
import networkx as nx
import numpy as np
import pytest

from dmca import MCA, File, InputError, MultiNetwork
from tests.stored import get_named_entries, read_named_entries

DOMAINS = "person", "club"
MEMBERSHIPS = {
    ("Ann", "Chess"): 1,
    ("Ann", "Choir"): 2,
    ("Bo B", "Choir"): 1e-05,
    ("Bo B", "Golf"): 4,
}
VERTICES = '1 "Ann" 0.1 0.2\n2 "Bo B"\n3 Chess\n4 "Choir" ic Red\n5 "Golf"\n'
EDGES = "1 3\n1 4 2 c Blue\n2 4 1e-05\n2\t5  4\n"


def symmetrize(weights):
    return weights | {edge[::-1]: weight for edge, weight in weights.items()}


def create_networkx(marks=(0, 1), attribute="bipartite"):
    """Return a graph whose first node is a club, and whose two sets are interleaved."""
    graph = nx.Graph()
    for (person, club), weight in MEMBERSHIPS.items():
        graph.add_nodes_from([(club, {attribute: marks[1]}), (person, {attribute: marks[0]})])
        graph.add_edge(club, person, weight=weight)
    return graph


def create_igraph():
    graph = igraph.Graph.TupleList([(*e, w) for e, w in MEMBERSHIPS.items()], weights=True)
    graph.vs["type"] = [name not in ("Ann", "Bo B") for name in graph.vs["name"]]
    return graph


WRITERS = {
    "networkx.graphml": lambda path: nx.write_graphml(create_networkx(), path),
    "networkx.graphml.gz": lambda path: nx.write_graphml(create_networkx(), path),
    "networkx.gml": lambda path: nx.write_gml(create_networkx(), path),
    "networkx.gexf": lambda path: nx.write_gexf(create_networkx(), path),
    "igraph.graphml": lambda path: create_igraph().write_graphml(path),
    "igraph.gml": lambda path: create_igraph().write_gml(path),
    "igraph.net": lambda path: create_igraph().write_pajek(path),
}


@pytest.mark.parametrize("create", [create_networkx, create_igraph])
def test_bipartite_graph_is_a_link_or_a_network(create):
    assert read_named_entries(create(), *DOMAINS) == MEMBERSHIPS
    assert read_named_entries(create(), "node", "node") == symmetrize(MEMBERSHIPS)
    assert read_named_entries(File(create(), weight="none"), *DOMAINS) == dict.fromkeys(
        MEMBERSHIPS, 1
    )


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", WRITERS)
def test_graph_files_of_networkx_and_igraph(tmp_path, name):
    WRITERS[name](str(tmp_path / name))
    assert read_named_entries(tmp_path / name, *DOMAINS) == MEMBERSHIPS
    assert get_named_entries(MultiNetwork(tmp_path / name), ("row", "column")) == MEMBERSHIPS


def test_attribute_that_names_the_domains_orients_the_link():
    graph = create_networkx(marks=DOMAINS, attribute="kind")
    assert read_named_entries(graph, *DOMAINS) == MEMBERSHIPS
    assert read_named_entries(graph, "club", "person") == {
        e[::-1]: w for e, w in MEMBERSHIPS.items()
    }


def test_unmarked_graph_is_a_link_only_if_its_arcs_separate_the_nodes():
    directed = nx.DiGraph([(*edge, {"weight": w}) for edge, w in MEMBERSHIPS.items()])
    for source in (directed, directed.edges, directed.edges(data=True), directed.edges("Ann")):
        assert read_named_entries(source, *DOMAINS).keys() <= MEMBERSHIPS.keys()
    assert read_named_entries(nx.MultiDiGraph(directed).edges, *DOMAINS) == MEMBERSHIPS
    assert read_named_entries(directed.edges(data="weight"), *DOMAINS) == MEMBERSHIPS
    invalid = create_networkx()
    invalid.add_edge("Ann", "Bo B")
    for source in (directed.to_undirected(), invalid, create_networkx().edges):
        with pytest.raises(InputError, match="not marked as bipartite"):
            read_named_entries(source, *DOMAINS)


def test_parallel_edges_add_up_and_isolated_nodes_remain():
    graph = nx.MultiGraph([("a", "b"), ("b", "a", {"weight": 2}), ("b", "b")])
    graph.add_node("isolated")
    data = MultiNetwork(graph)
    assert data.names["node"].tolist() == ["a", "b", "isolated"]
    assert get_named_entries(data, ("node", "node")) == {
        ("a", "b"): 3,
        ("b", "a"): 3,
        ("b", "b"): 1,
    }
    arcs = igraph.Graph([(0, 1), (1, 0)], directed=True, edge_attrs={"weight": [2, 5]})
    assert read_named_entries(arcs, "node", "node") == symmetrize({("0", "1"): 5})


def test_weight_options():
    graph = nx.Graph([("a", "b", {"r": -0.5, "kind": "ppi"})])
    assert "['r']" in MultiNetwork(graph).notes[0]
    assert read_named_entries(File(graph, weight="r", signs="drop"), "p", "p") == symmetrize(
        {("a", "b"): 0.5}
    )
    assert read_named_entries(File(graph, weight="r"), "p", "p") == symmetrize({("a", "b"): -0.5})
    for weight, message in (("kind", "numbers"), ("x", "no edge attr")):
        with pytest.raises(InputError, match=message):
            read_named_entries(File(graph, weight=weight), "p", "p")


def test_fit_takes_a_graph():
    graph = nx.disjoint_union(nx.complete_graph(8), nx.complete_graph(8))
    graph.add_edge(0, 8)
    labels = MCA(2, progress=False).fit(graph).labels_["node"]
    assert (labels == labels[0]).tolist() == [True] * 8 + [False] * 8
    assert MultiNetwork(nx.davis_southern_women_graph()).sizes == {"row": 18, "column": 14}


def test_gml_with_repeated_edges_and_labels(tmp_path):
    path = tmp_path / "a.gml"
    path.write_text(
        'Creator "graph [ 1e5"\ngraph\n[\n node [ id 7 label "é" ]\n node [ id 9 label "é" ]\n'
        " edge [ source 7 target 9 value 2e1 ]\n edge [ source 9 target 7 value 1.5e1 ]\n]\n"
    )
    assert read_named_entries(path, "p", "p") == symmetrize({("7", "9"): 35})
    assert "label is not unique" in MultiNetwork(path).notes[0]


def test_graph_file_limits(tmp_path, monkeypatch):
    path = tmp_path / "a.graphml"
    path.write_text("<graphml><graph></graph><graph></graph></graphml>")
    with pytest.raises(InputError, match="several or nested"):
        read_named_entries(path)
    monkeypatch.setattr("dmca.io.graph_files.MAX_GRAPH_BYTES", 2**21)
    (tmp_path / "a.gml.gz").write_bytes(gzip.compress(b" " * 2**22))
    with pytest.raises(InputError, match="larger than 2 MiB"):
        read_named_entries(tmp_path / "a.gml.gz")


@pytest.mark.parametrize(
    "text",
    [
        f"*Vertices 5 2\n{VERTICES}*Edges\n{EDGES}",
        f'% title\r\n*Network clubs\r\n*vertices 5 2\n{VERTICES}*Arcs\n\n*Edges :1 "in"\n{EDGES}',
        f"# Infomap\n*Vertices 5\n{VERTICES}*Bipartite 3\n{EDGES}",
        f"*Vertices 5 2\n{VERTICES}*Matrix\n1 2 0\n0 1e-05 4\n",
        f"*Vertices 5 2\n{VERTICES}*Edgeslist\n1 3 4 4\n*Arcs\n4 2 1e-05\n2 5 4\n",
        f"*Vertices 5 2\n{VERTICES}*Edges\n{EDGES}*Partition age\n*Vertices 5\n1\n2\n1\n1\n2\n",
    ],
)
def test_pajek_two_mode_sections(tmp_path, text):
    (tmp_path / "a.txt").write_text(text, encoding="utf-8-sig")
    assert read_named_entries(tmp_path / "a.txt", *DOMAINS) == MEMBERSHIPS


def test_pajek_numbers_nodes_without_labels_and_keeps_edge_lists_named_net(tmp_path):
    path = tmp_path / "a.net"
    path.write_text("*Vertices 3\n*Arcs\n1 2 3\n2 1 5\n*Edges\n2 3\n")
    assert read_named_entries(path, "p", "p") == symmetrize({("1", "2"): 5, ("2", "3"): 1})
    path.write_text("*Vertices 2\n0 a\n1 b\n*Links\n0 1 2\n")
    assert read_named_entries(path, "p", "p") == symmetrize({("a", "b"): 2})
    path.write_text("p1 w1\np2 w1\n")
    assert read_named_entries(path) == {("p1", "w1"): 1, ("p2", "w1"): 1}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("*Vertices 2\n*Edges\n1 3\n", "line 3: .* from 1 to 2"),
        ("*Vertices 2\n*Edges\n1 2 1,5\n", "line 3: .*1,5"),
        ("*Vertices 2\n*Edges\n1 2 nan\n", "weight nan"),
        ("*Vertices 2\n*Matrix\n0 1\n", "1 rows, expected 2"),
        ("*Vertices 2\n*Edges\n1 2\n*Network second\n", "second network"),
        ("*Vertices 2000000000\n*Edges\n1 2\n", "up to 10,000,000"),
        ("*Vertices 2\n1 a\n2 b\n", "no edges"),
    ],
)
def test_invalid_pajek(tmp_path, text, message):
    (tmp_path / "a.net").write_text(text)
    with pytest.raises(InputError, match=message):
        read_named_entries(tmp_path / "a.net", "p", "p")


def test_corrupted_pajek_raises_only_input_errors(tmp_path):
    path, rng = tmp_path / "a.net", np.random.default_rng(0)
    original = np.frombuffer(f"*Vertices 5 2\n{VERTICES}*Edges\n{EDGES}".encode(), np.uint8)
    for _ in range(40):
        content = original.copy()
        content[rng.integers(9, len(content), size=2)] = rng.choice(list(b'0 9-*"\n\xff'), 2)
        path.write_bytes(content)
        try:
            assert all(0 < weight < np.inf for weight in read_named_entries(path).values())
        except InputError as error:
            assert "a.net" in str(error)
