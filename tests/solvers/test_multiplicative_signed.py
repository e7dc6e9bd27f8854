"""The multiplicative solver on signed values, missing cells and covariates."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import dmca
from dmca.metrics import nmi

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
LINK, STEPS, ALPHA, ETA = ("sample", "gene"), 6, 0.7, 0.3
SAMPLES, GENES = np.arange(90) % 3, np.arange(60) % 3


def run_dense_reference(W, A, F, G):
    """Eq. 4 with F' W⁻ G in its denominator, Eq. 5 on W⁺ and A⁺, and Eq. 3 after each step."""
    positive, negative, A = W.clip(0), (-W).clip(0), A.clip(0)
    S, objectives = F.T @ positive @ G, []
    for _ in range(STEPS):
        denominator = F.T @ F @ S @ G.T @ G + F.T @ negative @ G + ETA / 2
        S = S * np.sqrt(F.T @ positive @ G / denominator)
        M = positive @ G @ S.T
        F = F * np.sqrt(M / (F @ F.T @ M))
        M = positive.T @ F @ S + ALPHA * A @ G
        G = G * np.sqrt(M / (G @ G.T @ M))
        smoothness = np.trace(G.T @ (np.diag(A.sum(axis=1)) - A) @ G)
        objectives.append(np.sum((W - F @ S @ G.T) ** 2) + ETA * S.sum() + ALPHA * smoothness)
    return F, G, S, objectives


def draw_table(seed=0):
    """Return log-expression: a mean for each gene, with one module raised in each cluster."""
    rng = np.random.default_rng(seed)
    means = np.random.default_rng(9).normal(0, 2, len(GENES))
    return means + 1.5 * (SAMPLES[:, None] == GENES) + rng.normal(size=(len(SAMPLES), len(GENES)))


def add_gaps(table):
    """Return `table` without a fifth of the genes for 30% of the samples."""
    table = table.copy()
    table[:27, :12] = np.nan
    return table


@pytest.mark.parametrize("is_sparse", [False, True])
def test_published_rules_equal_the_dense_reference_on_signed_matrices(tiling, is_sparse):
    rng = np.random.default_rng(0)
    W = rng.normal(size=(40, 23)) * (rng.random((40, 23)) < (0.5 if is_sparse else 1))
    A = np.triu(rng.normal(size=(23, 23)), 1)
    A, F, G = A + A.T, rng.random((40, 4)), rng.random((23, 3))
    form = sparse.csr_array if is_sparse else np.asarray
    model = dmca.MCA.from_paper(
        "auto", alpha=ALPHA, eta=ETA, init={"sample": F, "gene": G}, max_iter=STEPS, tol=0
    ).fit(dmca.MultiNetwork({LINK: form(W)}, {"gene": form(A)}))
    actual = *model.memberships_.values(), model.alignments_[LINK]
    *expected, objectives = run_dense_reference(W, A, F, G)
    for array, expected_array in zip(actual, expected, strict=True):
        np.testing.assert_allclose(array, expected_array, 1e-10, 1e-14)
    np.testing.assert_allclose([each["objective"] for each in model.history_], objectives, 1e-6)


def test_centered_table_with_gaps_is_clustered_predicted_and_tested(tmp_path):
    data = dmca.MultiNetwork({LINK: add_gaps(draw_table())})
    dmca.MCA(3, solver="multiplicative", max_iter=30).fit(data).save(tmp_path / "model")
    model = dmca.load(tmp_path / "model")
    assert nmi(SAMPLES, model.labels_["sample"]) > 0.9
    assert nmi(GENES, model.labels_["gene"]) > 0.9
    predicted = model.predict("sample", {"gene": add_gaps(draw_table(1))})
    assert np.mean(predicted == model.labels_["sample"]) > 0.95
    predicted = model.predict("gene", {"sample": add_gaps(draw_table()).T})
    assert np.mean(predicted == model.labels_["gene"]) > 0.95
    table = model.test_associations(data)
    assert table[["significant", "direction"]].to_numpy().tolist() == [[True, 1]] * 3


@pytest.mark.parametrize("offset", [-0.5, 2])
def test_published_rules_do_not_cluster_by_gaps(offset):
    noise = np.random.default_rng(0).uniform(-1, 1, (90, 60))
    table = add_gaps(offset + 2 * (SAMPLES[:, None] == GENES) + noise)
    model = dmca.MCA.from_paper(3, init="spectral", max_iter=30).fit(
        dmca.MultiNetwork({LINK: table})
    )
    assert nmi(SAMPLES, model.labels_["sample"]) > 0.95
    confidence = model.confidence_["sample"]
    assert confidence[:27].mean() == pytest.approx(confidence[27:].mean(), abs=0.15)


def test_published_rules_predict_signed_rows():
    table = np.random.default_rng(0).normal(size=(90, 60)) + 3 * (SAMPLES[:, None] == GENES) - 1
    model = dmca.MCA.from_paper(3, init="spectral", max_iter=30).fit(table)
    np.testing.assert_array_equal(model.predict("row", {"column": table}), model.labels_["row"])


def test_covariates_are_removed_from_a_dense_table():
    batches = np.arange(90) // 45
    effects = np.random.default_rng(2).normal(0, 3, (2, 60))[batches]
    links, model = {LINK: draw_table() + effects}, dmca.MCA(3, solver="multiplicative", max_iter=30)
    assert nmi(SAMPLES, model.fit(dmca.MultiNetwork(links)).labels_["sample"]) < 0.7
    covariates = {"sample": pd.DataFrame({"batch": np.array(["a", "b"])[batches]})}
    labels = model.fit(dmca.MultiNetwork(links, covariates=covariates)).labels_["sample"]
    assert nmi(SAMPLES, labels) > 0.9
    assert np.mean(model.predict("sample", {"gene": draw_table(1) + effects}) == labels) > 0.9


@pytest.mark.parametrize(
    ("link", "scaling"), [(draw_table(), "none"), (sparse.csr_array(draw_table() > 2), "auto")]
)
def test_covariates_that_cannot_be_applied_are_refused(link, scaling):
    covariates = {"sample": pd.DataFrame({"age": np.linspace(20.5, 70, 90)})}
    data = dmca.MultiNetwork({LINK: link}, covariates=covariates)
    with pytest.raises(dmca.InputError, match=r"cannot adjust the link sample-gene.*assign"):
        dmca.MCA(3, solver="multiplicative", scaling=scaling).fit(data)
