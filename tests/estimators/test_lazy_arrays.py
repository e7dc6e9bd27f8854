import copy
import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest

from dmca.estimators.result import LazyArrays

ARRAYS = {"row": np.array([0, 1, 1]), "column": np.array([1, 0, -1])}
OPERATIONS = {
    "repr": repr,
    "str": str,
    "dict": dict,
    "unpack": lambda arrays: {**arrays},
    "union": lambda arrays: arrays | {},
    "reflected union": lambda arrays: {} | arrays,
    "copy": lambda arrays: arrays.copy(),
    "deepcopy": copy.deepcopy,
    "pickle": lambda arrays: (type(loaded := pickle.loads(pickle.dumps(arrays))), loaded),
    "items": lambda arrays: list(arrays.items()),
    "values": lambda arrays: list(arrays.values()),
    "get": lambda arrays: [arrays.get("row"), arrays.get("other", 1)],
    "pop": lambda arrays: [
        arrays.pop("row"),
        arrays.pop("other", 1),
        arrays.popitem(),
        len(arrays),
    ],
    "popitem": lambda arrays: arrays.popitem(),
    "equal": lambda arrays: [arrays == ARRAYS, arrays == {}],
    "unequal": lambda arrays: [arrays != ARRAYS, arrays != {}],
    "frame": lambda arrays: pd.DataFrame(arrays).to_numpy(),
}


@pytest.mark.parametrize("operation", OPERATIONS.values(), ids=OPERATIONS)
def test_lazy_arrays_behave_as_a_dict(operation):
    arrays = LazyArrays({domain: partial(ARRAYS.get, domain) for domain in ARRAYS})
    np.testing.assert_equal(operation(arrays), operation(dict(ARRAYS)))
