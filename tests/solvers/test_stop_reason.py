import pytest
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

import dmca
from dmca.datasets import planted

NOISE = sparse.random_array((600, 500), density=0.01, rng=0).tocsr().ceil()


def test_an_embedding_at_its_default_limit_has_not_converged(monkeypatch):
    monkeypatch.setattr("dmca.clustering.constants.MAX_RELATIVE_GAIN", -1)  # no sweeps follow
    with pytest.warns(ConvergenceWarning):
        model = dmca.MCA(4, tol=0).fit(NOISE)
    assert (model.n_iter_, model.stop_reason_) == (30, "max_iter")


@pytest.mark.slow
def test_refinement_of_a_small_link_continues_until_it_converges(monkeypatch):
    monkeypatch.setattr("dmca.solvers.fnmtf.leiden._MAX_ITERATIONS", 1)
    with pytest.warns(ConvergenceWarning):
        stopped = dmca.FNMTF(max_iter=1).fit(NOISE)
    converged = dmca.FNMTF().fit(NOISE)
    assert (stopped.stop_reason_, converged.stop_reason_) == ("max_iter", "converged")
    assert converged.modularity_ > stopped.modularity_


@pytest.mark.slow
def test_rounds_of_group_moves_report_their_limit(monkeypatch):
    monkeypatch.setattr("dmca.solvers.fnmtf.contraction.MAX_IN_MEMORY_ENTRIES", 1000)
    link = planted((1000, 1000), 100, degree=3, noise=0.1).links["row", "column"]
    with pytest.warns(ConvergenceWarning):  # with tol=1, the sweeps converge at once
        assert dmca.FNMTF(max_iter=1, tol=1).fit(link).stop_reason_ == "max_iter"
    assert dmca.FNMTF(tol=1).fit(link).stop_reason_ == "converged"
