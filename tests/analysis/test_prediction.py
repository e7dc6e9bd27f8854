import dask.array as da
import numpy as np
import pandas as pd
import pytest
from dask import config
from scipy import sparse
from sklearn.base import clone

import dmca
from dmca.datasets import planted
from dmca.errors import DataWarning, InputError
from dmca.metrics import nmi

CASE = planted({"paper": 500, "word": 200}, 4, networks=["paper"], noise=0.3)
LINK, NETWORK = CASE.links["paper", "word"], CASE.networks["paper"]
WORDS = [f"w{number}" for number in range(200)]
DATA = {"links": {("paper", "word"): LINK[:400]}, "names": {"word": WORDS}}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("predict") / "model.zarr"
    dmca.MCA(4).fit(dmca.MultiNetwork(**DATA, networks={"paper": NETWORK[:400, :400]})).save(path)
    return dmca.load(path)


def compute_planted_nmi(model, predicted):
    return nmi(CASE.labels["paper"], np.append(model.labels_["paper"], predicted))


@pytest.mark.parametrize("domains", [["word"], ["paper"], ["word", "paper"]])
def test_new_nodes_join_their_planted_clusters(model, domains):
    rows = {"word": LINK[400:], "paper": NETWORK[400:, :400]}
    assert compute_planted_nmi(model, model.predict("paper", {q: rows[q] for q in domains})) > 0.97


@pytest.mark.parametrize("other", [dmca.FNMTF(4), dmca.MCA(4, solver="multiplicative")])
def test_every_method_predicts_both_sides(other):
    other.fit(dmca.MultiNetwork(**DATA))
    assert compute_planted_nmi(other, other.predict("paper", {"word": LINK[400:].toarray()})) > 0.95
    assert np.mean(other.predict("word", {"paper": LINK[:400].T}) == other.labels_["word"]) > 0.95


def test_named_inputs_are_aligned_by_name(model, tmp_path):
    table = pd.DataFrame(LINK[400:].toarray(), [f"p{n}" for n in range(100)], WORDS)
    expected = pd.Series(model.predict("paper", {"word": LINK[400:]}), table.index)
    with pytest.warns(DataWarning, match="unknown_word"):
        predicted = model.predict(
            "paper", {"word": table.iloc[::-1, ::-1].assign(unknown_word=table["w0"])}
        )
    assert predicted.to_dict() == expected.to_dict()
    edges = table.stack().rename_axis(["paper", "word"]).rename("weight")
    edges[edges > 0].to_csv(tmp_path / "new.csv")
    assert model.predict("paper", {"word": tmp_path / "new.csv"}).to_dict() == expected.to_dict()


def test_nodes_without_edges_get_no_cluster(model):
    nothing = sparse.csr_array((2, 200))
    assert model.predict("paper", {"word": nothing}).tolist() == [-1, -1]
    predicted = model.predict("paper", {"word": sparse.vstack([nothing, LINK[:1]])})
    assert predicted.tolist() == [-1, -1, model.labels_["paper"][0]]


@pytest.mark.parametrize(
    ("domain", "links", "message"),
    [
        ("author", {"word": LINK}, "no domain 'author'"),
        ("word", {"word": LINK}, "no matrix between 'word' and 'word'"),
        ("paper", LINK, "links by domain"),
        ("paper", {"word": LINK[:, :150]}, "150"),
        ("paper", {"word": -LINK}, "not negative"),
    ],
)
def test_invalid_input_raises_input_error(model, domain, links, message):
    with pytest.raises(InputError, match=message):
        model.predict(domain, links)


def generate_documents(document_count=500, word_count=6000, topic_count=8):
    """Return bursty word counts of unequal length, which no block model describes."""
    rng = np.random.default_rng(0)
    background = 1 / np.arange(10, word_count + 10)
    frequencies = np.tile(background / background.sum(), (topic_count, 1))
    for row in frequencies:
        row[rng.choice(word_count, 100, replace=False)] += 0.001
    topics, documents = rng.integers(0, topic_count, document_count), []
    for topic in topics:
        length, concentration = (40_000, 4000) if rng.random() < 0.06 else (300, 200)
        weights = rng.gamma(frequencies[topic] * concentration)
        documents.append(rng.multinomial(length, weights / weights.sum()))
    return sparse.csr_array(np.array(documents, float)), topics


DOCUMENTS, TOPICS = generate_documents()
ESTIMATORS = {
    "embedding": dmca.MCA(8),
    "sweeps": dmca.MCA(8, init="random"),
    "multiplicative": dmca.MCA(8, solver="multiplicative"),
    "modularity": dmca.FNMTF(8),
    "steps": dmca.FNMTF((8, 9), alpha=0),
    "published steps": dmca.FNMTF.from_paper(8),
}


def to_dask(matrix, chunks=(170, 2500)):
    return da.from_array(matrix, chunks, asarray=False)


def assert_lazy_labels_equal(model, domain, links):
    labels = model.predict(domain, {q: to_dask(link) for q, link in links.items()})
    np.testing.assert_array_equal(labels.compute(), model.predict(domain, links), strict=True)


def compute_agreement(model, domain, links):
    return np.mean(model.predict(domain, links) == model.labels_[domain])


@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.slow_variants
def test_a_loaded_model_predicts_the_labels_of_its_training_nodes(name, tmp_path):
    clone(ESTIMATORS[name]).fit(DOCUMENTS).save(tmp_path / "model.zarr")
    model = dmca.load(tmp_path / "model.zarr")
    assert compute_agreement(model, "row", {"column": DOCUMENTS}) >= 0.98
    # The multiplicative updates stop before the rows of rare words reach their fixed point.
    minimum = 0.95 if name == "multiplicative" else 0.98
    assert compute_agreement(model, "column", {"row": DOCUMENTS.T}) >= minimum
    assert np.mean(model.confidence_["row"] > 0) >= 0.98
    assert_lazy_labels_equal(model, "row", {"column": DOCUMENTS})


def test_a_few_long_documents_do_not_hide_the_topics():
    model = dmca.MCA().fit(DOCUMENTS[:400])
    assert nmi(TOPICS[:400], model.labels_["row"]) > 0.85


def test_the_embedding_classifies_held_out_documents():
    model = dmca.MCA(8).fit(DOCUMENTS[:400])
    assert not model.chosen_["swept"]
    assert nmi(TOPICS, model.predict("row", {"column": DOCUMENTS})) > 0.95


def test_messages_that_the_embedding_did_not_keep_are_recomputed(monkeypatch):
    monkeypatch.setattr("dmca.clustering.constants.MAX_RELATIVE_GAIN", -1)
    link = planted((70_000, 60), 3, degree=3, noise=0.5).links["row", "column"]
    data = dmca.MultiNetwork(links={("row", "column"): link})
    assert "column" not in data.store.links["row", "column"].row_blocks
    model = dmca.MCA(3).fit(data)
    assert compute_agreement(model, "column", {"row": link.T}) == 1
    assert compute_agreement(model, "row", {"column": link}) > 0.999


def test_a_domain_whose_link_has_no_weight_is_predicted_by_its_embedding():
    noise = sparse.random_array((500, 300), density=0.02, rng=0).tocsr()
    links = {("paper", "word"): LINK, ("paper", "tag"): noise}
    model = dmca.MCA(4).fit(dmca.MultiNetwork(links=links, networks={"paper": NETWORK}))
    assert model.chosen_["swept"]
    assert model.solution_.weights["paper", "tag"] == 0
    assert compute_agreement(model, "tag", {"paper": noise.T}) == 1
    assert np.mean(model.predict("paper", {"tag": noise}) >= 0) > 0.99


@pytest.mark.parametrize("refine", [True, False])
def test_fnmtf_predicts_with_the_network_term(refine):
    case = planted({"paper": 400, "word": 200}, 4, networks=["paper"], degree=4, noise=0.5)
    model = dmca.FNMTF(4, alpha={"paper": 1.0, "word": 0.0}, refine=refine).fit(case.build())
    links = {"word": case.links["paper", "word"], "paper": case.networks["paper"]}
    assert compute_agreement(model, "paper", links) >= (0.99 if refine else 0.95)
    assert compute_agreement(model, "paper", {"word": links["word"]}) < 0.95


def test_a_swept_model_predicts_from_its_tables(model):
    assert not model.solution_.classifiers
    assert (
        compute_agreement(model, "paper", {"word": LINK[:400], "paper": NETWORK[:400, :400]}) > 0.99
    )


def test_nodes_in_isolated_subgraphs_are_predicted_by_the_propagation_rule(monkeypatch, tmp_path):
    monkeypatch.setattr("dmca.clustering.constants.MAX_RELATIVE_GAIN", -1)
    core = planted((3000, 1500), 4, degree=10, noise=0.3).links["row", "column"]
    link = sparse.block_diag([core, *[np.ones((4, 4))] * 100], format="lil")
    rng = np.random.default_rng(0)
    link[np.repeat(np.arange(3000, 3400, 4), 2), rng.integers(0, 1500, 200)] = 1
    link = link.tocsr()
    dmca.MCA(4).fit(link).save(tmp_path / "model.zarr")
    model = dmca.load(tmp_path / "model.zarr")
    assert model.solution_.subgraph_detectors
    predicted = model.predict("row", {"column": link})
    np.testing.assert_array_equal(predicted[:3000], model.labels_["row"][:3000])
    np.testing.assert_array_equal(predicted[3000::4], model.labels_["row"][3000::4])
    assert_lazy_labels_equal(model, "row", {"column": link[2800:]})


def fail_computation(*args, **kwargs):
    raise AssertionError("predict computed a dask array")


@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize("network_chunks", [None, (45, 150)])
def test_dask_input_gives_lazy_labels(model, dense, network_chunks):
    link, network = LINK[400:].tolil(), NETWORK[400:, :400].tolil()
    link[:30] = network[:10] = 0
    link, network = (matrix.toarray() if dense else matrix.tocsr() for matrix in (link, network))
    expected = model.predict("paper", {"word": link, "paper": network})
    network = to_dask(network, network_chunks) if network_chunks else network
    with config.set(scheduler=fail_computation):
        labels = model.predict("paper", {"word": to_dask(link, (30, 70)), "paper": network})
    assert labels.shape == (100,)
    np.testing.assert_array_equal(labels.compute(), expected, strict=True)
    assert expected[:10].tolist() == [-1] * 10


def test_dask_input_may_have_unknown_or_empty_chunks(model):
    rows = to_dask(LINK.toarray(), (200, 200))[da.arange(500, chunks=200) >= 400]
    expected = model.predict("paper", {"word": LINK[400:]})
    np.testing.assert_array_equal(model.predict("paper", {"word": rows}).compute(), expected)


def test_invalid_dask_input_raises_input_error(model):
    with pytest.raises(InputError, match=r"shape \(500, 150\).*200 nodes of word"):
        model.predict("paper", {"word": to_dask(LINK[:, :150])})
    with pytest.raises(InputError, match="row counts"):
        model.predict("paper", {"word": to_dask(LINK), "paper": NETWORK[:5, :400]})
    weights = np.ones((300, 200))
    weights[250, 7] = -2
    with pytest.raises(InputError, match="weight -2 in row 250 and column 7"):
        model.predict("paper", {"word": to_dask(weights)}).compute()


@pytest.mark.parametrize("column", ["depth", "total", "x9"])
@pytest.mark.parametrize("as_file", [False, True])
def test_an_unknown_column_of_unusual_values_is_dropped(model, tmp_path, column, as_file):
    table = pd.DataFrame(LINK[400:].toarray(), [f"p{n}" for n in range(100)], WORDS)
    table[column] = table.sum(axis=1) if column == "total" else np.linspace(1e5, 1e6, 100)
    table.to_csv(tmp_path / "new.csv")
    with pytest.warns(DataWarning, match=column):
        predicted = model.predict("paper", {"word": tmp_path / "new.csv" if as_file else table})
    np.testing.assert_array_equal(predicted, model.predict("paper", {"word": LINK[400:]}))
