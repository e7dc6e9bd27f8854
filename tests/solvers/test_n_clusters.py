import json

import numpy as np
import pytest
from scipy import sparse

import dmca
from benchmarks.inference import compute_jaccard_index, create_network_case, create_rare_case
from dmca.datasets import planted
from dmca.metrics import nmi


@pytest.mark.parametrize(
    "counts", [{"row": 2, "column": 2}, {"row": 4, "column": 7}, {"row": 30, "column": 30}]
)
@pytest.mark.slow_variants
def test_planted_counts_are_recovered_with_unequal_sizes_and_skewed_degrees(counts):
    max_count = max(*counts.values(), 10)
    case = planted(
        (80 * max_count, 50 * max_count), counts, noise=0.3, skew=0.8, imbalance=3, degree=40
    )
    model = dmca.MCA().fit(case.build())
    assert model.n_clusters_ == counts
    assert nmi(case.labels["row"], model.labels_["row"]) > 0.9
    diagnostics = json.loads(json.dumps(model.chosen_["n_clusters"]))["column"]
    assert (diagnostics["chosen"], diagnostics["rule"]) == (counts["column"], "step")
    assert len(diagnostics["k"]) == len(diagnostics["score"]) > counts["column"]
    assert diagnostics["score"][counts["column"] - 1] > 0.95 * max(diagnostics["score"])


def test_a_specified_count_is_kept_beside_selected_counts():
    case = planted({"a": 600, "b": 400, "c": 300}, {"a": 3, "b": 5, "c": 5}, networks=["b"])
    model = dmca.MCA({"c": 2}).fit(case.build())
    assert model.n_clusters_ == {"a": 3, "b": 5, "c": 2}
    assert set(model.chosen_["n_clusters"]) == {"a", "b"}


@pytest.mark.parametrize("kind", ["counts", "saturated", "dense", "constant"])
@pytest.mark.slow_variants
def test_noise_gives_one_cluster_and_a_note(kind):
    rng = np.random.default_rng(0)
    means = np.outer(rng.lognormal(0, 1, 500), rng.lognormal(0, 1, 300)) / 20
    matrix = {
        "counts": sparse.csr_array(rng.poisson(means * rng.gamma(0.5, 2, means.shape))),
        "saturated": sparse.csr_array(rng.random(means.shape) < 2 * means),
        "dense": means * rng.exponential(1, means.shape),
        "constant": np.ones(means.shape),
    }[kind]
    model = dmca.MCA().fit(matrix)
    assert model.n_clusters_ == {"row": 1, "column": 1}
    assert "No structure was found in 'row', so it has one cluster." in model.notes_
    assert model.test_associations(matrix).empty


def test_a_domain_linked_at_random_gets_one_cluster():
    case = planted({"a": 600, "b": 400, "c": 300}, 4, noise={("a", "b"): 0.3, ("b", "c"): 1.0})
    assert dmca.MCA().fit(case.build()).n_clusters_ == {"a": 4, "b": 4, "c": 1}


def create_continuum():
    rng = np.random.default_rng(0)
    gaps = np.abs(rng.random((800, 1)) - rng.random(600))
    return sparse.csr_array(rng.poisson(0.8 * np.exp(-gaps / 0.04)))


def test_a_continuum_gets_its_communities_and_a_note():
    model = dmca.MCA().fit(create_continuum())
    diagnostics = model.chosen_["n_clusters"]["row"]
    assert diagnostics["rule"] == "communities"
    assert 3 <= diagnostics["chosen"] < np.argmax(diagnostics["score"])
    assert any("one choice among" in note for note in model.notes_)


def test_weak_clusters_are_counted_by_the_eigengap():
    model = dmca.MCA().fit(planted((2000, 1000), 2, noise=0.7).build())
    assert model.n_clusters_ == {"row": 2, "column": 2}
    assert model.chosen_["n_clusters"]["row"]["rule"] == "gap"


@pytest.mark.parametrize("seed", range(3))
def test_one_small_network_gets_its_planted_count(seed):
    data = dmca.MultiNetwork(networks={"node": create_network_case(seed)})
    assert dmca.MCA().fit(data).n_clusters_ == {"node": 4}


@pytest.mark.parametrize("k", ["auto", 5])
@pytest.mark.parametrize("case", [(100_000, 50, 0), (200_000, 100, 3)])
@pytest.mark.slow
def test_a_rare_cluster_survives_the_sample(k, case):
    link, truth = create_rare_case(*case)
    assert compute_jaccard_index(truth == 4, dmca.MCA(k).fit(link).labels_["row"]) > 0.8


@pytest.mark.parametrize("is_distinct", [False, True])
@pytest.mark.slow_variants
def test_a_larger_resolution_gives_more_clusters(is_distinct):
    link = planted(n_clusters=6).links["row", "column"] if is_distinct else create_continuum()
    counts = [dmca.MCA(resolution=each).fit(link).n_clusters_["row"] for each in (0.25, 1, 4)]
    assert counts[0] < counts[1] < counts[2]


def test_units_do_not_change_the_choice():
    matrix = planted(n_clusters=5).links["row", "column"]
    assert [dmca.MCA().fit(matrix * unit).n_clusters_["row"] for unit in (1e-6, 1e6)] == [5, 5]


@pytest.mark.parametrize("matrix", [np.ones((1, 1)), np.ones((1, 5)), np.eye(2), np.eye(40)])
@pytest.mark.slow_variants
def test_degenerate_matrices_get_a_number(matrix):
    model = dmca.MCA().fit(matrix)
    assert 1 <= model.n_clusters_["row"] <= len(matrix)
    assert not model.test_associations(matrix).significant.any()
