"""Opens a saved model."""

from dmca._types import Location
from dmca.errors import InputError
from dmca.estimators.base import Model
from dmca.estimators.fnmtf import FNMTF
from dmca.estimators.mca import MCA
from dmca.estimators.persistence import read_model
from dmca.version import __version__

_ESTIMATORS = {estimator._method: estimator for estimator in (MCA, FNMTF)}


def load(location: Location, *, scratch: Location | None = None) -> Model:
    """Open a model that any release of dmca saved. No pickle is involved.

    The model stays usable if `location` is then rewritten or deleted.

    Parameters
    ----------
    location : str or path-like
        A local path or an fsspec URL.
    scratch : str or path-like, optional
        The directory that receives a private copy of large arrays, and the model's `scratch`
        parameter. The default is the system's temporary directory.

    Returns
    -------
    MCA or FNMTF
        The fitted model.

    Raises
    ------
    InputError
        If `location` holds no model, or one that needs a later release.
    DamageError
        If a part of the model is missing or altered.

    Examples
    --------
    >>> import dmca
    >>> dmca.MCA(2).fit(dmca.datasets.planted((60, 40), 2).build()).save("saved.zarr")
    >>> dmca.load("saved.zarr").n_clusters_
    {'row': 2, 'column': 2}
    """
    method, parameters, result = read_model(location, scratch)
    estimator = _ESTIMATORS.get(method)
    if estimator is None or parameters.keys() - estimator().get_params().keys():
        raise InputError(
            f"{location} holds a model of the method {method!r} with the parameters "
            f"{', '.join(parameters)}, which dmca {__version__} does not have. Upgrade dmca."
        )
    model = estimator(**parameters, scratch=scratch)
    model._fit_result = result
    return model
