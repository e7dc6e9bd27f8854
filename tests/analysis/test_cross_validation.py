import numpy as np
import pytest

import dmca
from dmca.analysis.cross_validation import compute_held_out_gain
from dmca.clustering.block_sums import BlockSums
from dmca.datasets import planted
from dmca.errors import InputError
from tests.cluster import start_client

LINK = ("row", "column")
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def test_the_gain_is_the_log_of_the_enrichment():
    table = np.pad([[3e6, 1e6], [1e6, 3e6]], (0, 1))
    counts = BlockSums(table, table)
    expected = 0.75 * np.log(1.5) + 0.25 * np.log(0.5)
    assert compute_held_out_gain(counts, counts, np.eye(2, dtype=bool)) == pytest.approx(expected)
    assert compute_held_out_gain(counts, counts, np.zeros((2, 2), bool)) == pytest.approx(0)


def test_an_informative_network_and_a_moderate_eta_score_highest():
    case = planted((400, 100), 3, networks=["row"], degree={LINK: 5, "row": 15}, noise=0.4)
    model = dmca.MCA(3)
    table = model.cross_validate(case.build(), alpha=[0, 1], eta=[0, 1e6])
    assert table.loc[0, ["alpha", "eta"]].tolist() == [1, 0]
    assert table.score[0] > table.score[1] + 2 * table.error[0]
    np.testing.assert_allclose(table.query("eta > 0").score, 0, atol=1e-9)
    assert model.alpha == "auto"


@pytest.mark.parametrize(
    ("options", "message"),
    [({"alpha": []}, "no candidates"), ({"eta": [-1]}, "eta=-1"), ({"n_folds": 1}, "n_folds=1")],
)
def test_invalid_candidates_raise_input_error(options, message):
    with pytest.raises(InputError, match=message):
        dmca.MCA(2).cross_validate(np.eye(9), **options)


@pytest.mark.slow
def test_a_cluster_gives_the_same_tables_as_threads():
    data = planted((120, 80), 3).build()

    def compute_tables():
        model = dmca.MCA(3, solver="multiplicative", init="random", max_iter=2, eta=0).fit(data)
        folds = model.cross_validate(data, eta=[0], n_folds=2)
        return model.test_associations(data), *model.contributions(data), folds

    expected = compute_tables()
    with start_client(n_workers=1):
        assert all(
            actual.equals(table) for actual, table in zip(compute_tables(), expected, strict=True)
        )
