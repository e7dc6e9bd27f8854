"""Browsers and results, each of which all tests share."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import dmca
from dmca.report.results import build_tables
from dmca.report.tsv import write_tsv
from tests.browser.page import ReportPage, start_browser
from tests.names import make_special_name_data


@pytest.fixture(
    scope="session", params=["chromium", pytest.param("firefox", marks=pytest.mark.slow)]
)
def browser(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("downloads")
    with start_browser(request.param, directory) as driver:
        yield ReportPage(driver, directory)


@pytest.fixture
def page(browser):
    """The shared browser. An uncaught error of the page's script fails the test."""
    yield browser
    assert not browser.run_script("return window.errors")


def write_result(directory, model, data, study=None):
    dmca.write_report(directory / "report.html", study or model, data)
    for name, frames in build_tables(model, data.store).items():
        write_tsv(f"{directory}/{name}", frames)
    return SimpleNamespace(path=directory / "report.html", model=model, data=data, study=study)


@pytest.fixture(scope="session")
def topics(tmp_path_factory):
    """Nodes with numeric names, and word clusters that have many partners each."""
    sizes, counts = {"paper": 900, "word": 200}, {"paper": 18, "word": 3}
    data = dmca.datasets.planted(sizes, counts, networks=["paper"], noise=0.2).build()
    model = dmca.MCA(counts).fit(data)
    model.test_associations(data)
    return write_result(tmp_path_factory.mktemp("topics"), model, data)


@pytest.fixture(scope="session")
def nested(tmp_path_factory):
    """A binary tree of three levels, whose middle level is fitted."""
    leaves = np.arange(8)
    rates = sum(
        rate * (leaves[:, None] >> h == leaves >> h) for h, rate in enumerate([2, 2, 2, 0.2])
    )
    counts = np.random.default_rng(0).poisson(np.kron(rates, np.ones((80, 12))))
    data = dmca.MultiNetwork({("row", "column"): counts})
    return write_result(tmp_path_factory.mktemp("nested"), dmca.MCA(4).fit(data), data)


@pytest.fixture(scope="session")
def omics(tmp_path_factory):
    """Real values with missing cells and batches. Each module is raised in one of two groups."""
    rng = np.random.default_rng(0)
    X = np.kron([[1, -1], [-1, 1]], np.ones((30, 20))) + rng.normal(size=(60, 40))
    X[rng.random(X.shape) < 0.05] = np.nan
    covariates = {"patient": pd.DataFrame({"batch": ["a", "b"] * 30})}
    data = dmca.MultiNetwork({("patient", "gene"): X}, covariates=covariates)
    model = dmca.MCA().fit(data)
    model.test_associations(data)
    return write_result(tmp_path_factory.mktemp("omics"), model, data)


@pytest.fixture(scope="session")
def special(tmp_path_factory):
    data = make_special_name_data()
    return write_result(tmp_path_factory.mktemp("special"), dmca.MCA(2).fit(data), data)


@pytest.fixture(scope="session")
def truncated(tmp_path_factory, special):
    """A page that holds only the top members."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("dmca.report.node_selection._MAX_SELECTED_NODES", 2)
        return write_result(tmp_path_factory.mktemp("truncated"), special.model, special.data)


@pytest.fixture(scope="session")
def web(tmp_path_factory):
    """Three communities. The third has few visits, and the first two share some."""
    visits = np.kron([[9, 2, 0], [0, 7, 0], [0, 0, 1]], np.ones((3, 4)))
    names = {
        "plant": [f"Planta species{index}" for index in range(9)],
        "pollinator": [f"Insectum species{index}" for index in range(12)],
    }
    data = dmca.MultiNetwork({("plant", "pollinator"): visits}, names=names)
    return write_result(tmp_path_factory.mktemp("web"), dmca.FNMTF().fit(data), data)


@pytest.fixture(scope="session")
def eqtl(tmp_path_factory):
    cross = dmca.genomics.simulate(120, 200, 400, 3)
    names = "snp_positions", "gene_positions", "covariates"
    options = {name: getattr(cross, name) for name in names}
    sets = {f"{name} of a long name " * 3: genes for name, genes in cross.gene_sets.items()}
    study = dmca.genomics.eqtl(
        cross.genotype, cross.expression, gene_sets=sets, shuffles=20, p_threshold=1e-3, **options
    )
    return write_result(tmp_path_factory.mktemp("eqtl"), study.model, study.data, study)
