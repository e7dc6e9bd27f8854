import pytest
from sklearn.utils.estimator_checks import estimator_checks_generator

import dmca

INAPPLICABLE_CHECKS = {
    # The columns are nodes of a domain, and not features.
    "check_n_features_in",
    "check_n_features_in_after_fitting",
    # dmca refuses these inputs with messages of its own, which name the matrix.
    "check_complex_data",
    "check_dtype_object",
    "check_estimators_empty_data_messages",
    "check_estimators_nan_inf",
    "check_positive_only_tag_during_fit",
    # dmca has no array API support.
    "check_array_api_input",
}


class WithoutPredict:
    """Hides `predict(domain, links)`, which the checks would call as `predict(X)`."""

    @property
    def predict(self):
        raise AttributeError("predict")


class MCA(WithoutPredict, dmca.MCA):
    pass


class FNMTF(WithoutPredict, dmca.FNMTF):
    pass


CHECKS = [
    pytest.param(estimator, check, id=f"{type(estimator).__name__}-{check.func.__name__}")
    for template in (MCA(2, n_init=1), FNMTF.from_paper(2, alpha=0, max_iter=2))
    for estimator, check in estimator_checks_generator(template)
    if check.func.__name__ not in INAPPLICABLE_CHECKS
]


@pytest.mark.filterwarnings("ignore::dmca.DataWarning")
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(("estimator", "check"), CHECKS)
@pytest.mark.slow_variants
def test_estimator_passes_sklearn_check(estimator, check):
    check(estimator)
