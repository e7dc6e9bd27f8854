import pytest

from dmca.genomics import eqtl, simulate


@pytest.fixture(scope="session")
def cross():
    return simulate(150, 300, 400, n_modules=4)


@pytest.fixture(scope="session")
def inputs(cross):
    names = ("genotype", "expression", "covariates", "snp_positions", "gene_positions")
    return {name: getattr(cross, name) for name in names}


@pytest.fixture(scope="session")
def study(cross, inputs):
    return eqtl(**inputs, gene_sets=cross.gene_sets, shuffles=20)
