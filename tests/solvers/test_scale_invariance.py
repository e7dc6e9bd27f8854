import numpy as np
import pytest
from sklearn.base import clone

import dmca
from dmca.datasets import planted

CASE = planted({"paper": 200, "word": 120}, 4, networks=["paper"], noise=0.7)
LINK, NETWORK = CASE.links["paper", "word"].astype(float), CASE.networks["paper"].astype(float)
ESTIMATORS = {
    "fnmtf": dmca.FNMTF(),
    "fnmtf, large link": dmca.FNMTF(4),
    "fnmtf, unequal k": dmca.FNMTF((4, 5)),
    "fnmtf as published": dmca.FNMTF.from_paper(4, alpha=0),
    "mca": dmca.MCA(4),
    "multiplicative": dmca.MCA(4, solver="multiplicative"),
}


def fit_and_predict(estimator, link_unit, network_unit):
    link, network = LINK * link_unit, NETWORK * network_unit
    data = dmca.MultiNetwork(links={("paper", "word"): link}, networks={"paper": network})
    model = clone(estimator).fit(data)
    predicted = model.predict("paper", {"word": link, "paper": network})
    return model.labels_["paper"], predicted, model.confidence_["paper"]


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.slow
def test_results_do_not_depend_on_the_unit_of_the_weights(name, monkeypatch):
    if "large" in name:
        monkeypatch.setattr("dmca.solvers.fnmtf.contraction.MAX_IN_MEMORY_ENTRIES", 1000)
    expected = fit_and_predict(ESTIMATORS[name], 1, 1)
    for units in (1e-30, 1e30), (1e30, 1e-30), (0.37, 0.37):
        actual = fit_and_predict(ESTIMATORS[name], *units)
        np.testing.assert_allclose(actual, expected, atol=1e-3)


@pytest.mark.parametrize("unit", [1e-30, 1e30])
@pytest.mark.slow
def test_published_alpha_has_the_squared_unit_of_the_link(unit):
    expected = fit_and_predict(dmca.FNMTF.from_paper(4, alpha=0.5), 1, 1)
    actual = fit_and_predict(dmca.FNMTF.from_paper(4, alpha=0.5 * unit**2), unit, unit)
    np.testing.assert_allclose(actual, expected, atol=1e-3)
