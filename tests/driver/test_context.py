import pytest

from dmca.datasets import planted
from dmca.driver.context import FitContext, IterationStats


def halve_state(state, iteration):
    return state / 2, IterationStats(state / 2, objective=iteration)


@pytest.mark.parametrize(
    ("max_iter", "reason", "n_iter"), [(9, "converged", 3), (2, "max_iter", 2)]
)
def test_iterate_reports_the_stop_reason(max_iter, reason, n_iter):
    with FitContext(planted((9, 9), 2).build().store) as context:
        state, result = context.iterate("halving", halve_state, 8.0, max_iter=max_iter, tol=1)
    assert (state, result.stop_reason, result.n_iter) == (8 / 2**n_iter, reason, n_iter)
    assert result.history[1] == {"stage": "halving", "iteration": 1, "change": 2, "objective": 1}
