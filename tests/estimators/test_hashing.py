from dataclasses import make_dataclass
from types import MappingProxyType

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from dmca.array.factor import Factor
from dmca.estimators.parameters import hash_value
from dmca.storage.names import NodeNames

Record = make_dataclass("Record", ["values"])
CONVERTERS = {
    "array": np.array,
    "list": np.ndarray.tolist,
    "dask": da.from_array,
    "sparse": lambda values: sparse.csr_array(values[None]),
    "objects": lambda values: values.astype(str).astype(object),
    "series": pd.Series,
    "index": lambda values: pd.Series(0, values),
    "categorical": lambda values: pd.Series(values.astype(str), dtype="category"),
    "frame": lambda values: pd.DataFrame({"name": "x", "value": values}),
    "nested": lambda values: {"row": [Record(pd.Series(values))]},
    "factor": lambda values: Factor("row", values, 3000),
    "names": lambda values: NodeNames.from_array(values.astype(str).tolist()),
}


@pytest.mark.parametrize("convert", CONVERTERS.values(), ids=CONVERTERS)
def test_hash_depends_on_every_element_and_not_on_identity(convert):
    values = np.arange(2000)
    changed = np.where(values == 1000, 7, values)  # the repr of either omits this element
    assert hash_value(convert(values)) == hash_value(convert(values.copy()))
    assert hash_value(convert(values)) != hash_value(convert(changed))


def test_hash_ignores_key_order_and_scalar_types_but_not_structure():
    assert hash_value({"a": 1, "b": 0.5}) == hash_value(
        MappingProxyType({"b": np.float32(0.5), "a": np.int8(1)})
    )
    values = [None, "None", 1, "1", ["a", "b"], ["ab"], np.zeros((2, 3)), np.zeros((3, 2))]
    assert len(set(map(hash_value, values))) == len(values)
