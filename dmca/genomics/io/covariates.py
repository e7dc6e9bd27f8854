"""The covariates of an eQTL scan."""

from typing import Any

import numpy as np
import pandas as pd

from dmca.io.covariates import read_covariate_table
from dmca.io.raw_tables import open_table


def read_covariates(source: Any, samples: np.ndarray, missing: float | None = None) -> pd.DataFrame:
    """Read the covariates of `samples`.

    Parameters
    ----------
    source : path, File or DataFrame
        A table that names the samples in its header or in a column.
    samples : ndarray of str
        The samples of the genotypes.
    missing : float, optional
        The code of missing genotypes. It also marks missing covariates if it is -9 or less.

    Returns
    -------
    DataFrame
        Samples x covariates, with NaN for missing values and an indicator for each level of a
        categorical covariate.
    """
    table = open_table(source, "the table of covariates")
    columns = [
        values
        if values.dtype.kind == "f"
        else pd.get_dummies(values, values.name, "=", dtype=float).where(values.notna(), axis=0)
        for values in read_covariate_table(table, samples, missing).columns
    ]
    return pd.concat(columns, axis=1).set_axis(samples)
