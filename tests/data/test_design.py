"""Tables of covariates, from each kind of input to the store's design matrix."""

import numpy as np
import pandas as pd
import pytest

from dmca import File, InputError, MultiNetwork
from dmca.cli import main
from dmca.estimators.base import hash_data

RNG = np.random.default_rng(0)
NAMES = [f"p{i}" for i in range(60)]
VALUES = pd.DataFrame(RNG.normal(size=(60, 14)), NAMES, [f"g{j}" for j in range(14)])
BATCH = RNG.integers(3, size=60)
AGE = RNG.integers(20, 80, size=60)
TABLE = pd.DataFrame({"group": np.array(list("abc"))[BATCH], "age": AGE}, NAMES)
EXPECTED = np.column_stack([np.eye(3)[BATCH], (AGE - AGE.mean()) / AGE.std()])


def import_covariates(table, values=VALUES):
    return MultiNetwork({("patient", "gene"): values}, covariates={"patient": table})


def get_design(table, values=VALUES):
    return import_covariates(table, values).store.covariates["patient"][:]


@pytest.mark.parametrize(
    "table",
    [
        TABLE[::-1],
        TABLE[::-1].reset_index(names="patient"),
        TABLE.assign(group=BATCH + 1)[::-1],
        TABLE.assign(group=pd.Categorical(BATCH / 2)),
        TABLE.assign(group=TABLE.group.where(AGE < 50, TABLE.group.str.upper())).astype(str),
        pd.concat([TABLE, TABLE[:5], TABLE[:3].set_axis(["x", "y", "z"])]),
        File(TABLE.assign(name=NAMES[::-1]), drop="name"),
        TABLE.reset_index(drop=True),
        np.column_stack([BATCH, AGE]),
        {"group": BATCH, "age": AGE},
    ],
)
def test_forms_of_a_table_give_one_design(table):
    design = get_design(table)
    assert design.dtype == np.float32
    np.testing.assert_allclose(design[:, 3], EXPECTED[:, 3], atol=1e-6)
    np.testing.assert_array_equal(design[:, :3] @ design[:, :3].T, BATCH[:, None] == BATCH)


def test_numbered_nodes_are_matched_by_position_or_index():
    for table in np.column_stack([BATCH, AGE]), TABLE.reset_index(drop=True).sample(60):
        np.testing.assert_allclose(get_design(table, VALUES.to_numpy()), EXPECTED, atol=1e-6)


def test_unknown_values_are_means_or_a_level():
    table = TABLE.astype({"age": float})[1:].copy()
    table.iloc[0] = np.nan
    data = import_covariates(table)
    means = [*np.bincount(BATCH[2:]) / 58, 0]
    np.testing.assert_allclose(data.store.covariates["patient"][:2], [means] * 2, atol=1e-6)
    assert any("for 1 of the 60 nodes of patient, such as 'p0'" in note for note in data.notes)
    table.iloc[:4] = np.nan
    assert get_design(table)[:5].tolist() == [[1, 0, 0, 0, 0]] * 5


def test_many_codes_are_levels_under_the_name_of_a_batch():
    plates = np.arange(60) % 20 * 7
    assert get_design(pd.Series(plates, NAMES, name="plate")).shape == (60, 20)
    assert get_design(pd.Series(plates, NAMES, name="dose")).shape == (60, 1)
    assert get_design(File(TABLE.assign(age=BATCH), keep="age")).shape == (60, 4)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (TABLE[:40], "no row.*for 20 of the 60 nodes"),
        (TABLE.set_axis([f"q{i}" for i in range(60)]), "names none of the 60 nodes of patient"),
        (pd.DataFrame({"key": 1000 + 7 * np.arange(60), "group": BATCH}), "names none"),
        (BATCH[:-1], "names none of the 60 nodes"),
        (TABLE.assign(barcode=[f"b{i}" for i in range(60)]), "too many values.*drop=barcode"),
        (TABLE.assign(number=np.arange(60) + 101), "identifier.*drop=number.*keep=number"),
        (RNG.normal(size=(60, 59)), "59 covariate columns for 60 nodes"),
        (3, "is a int"),
    ],
)
def test_invalid_table_is_refused(table, message):
    with pytest.raises(InputError, match=message):
        import_covariates(table)


def test_unknown_domain_is_refused():
    with pytest.raises(InputError, match=r"covariates of 'sample'.*\['gene', 'patient'\]"):
        MultiNetwork({("patient", "gene"): VALUES}, covariates={"sample": TABLE})


def test_command_line_stores_covariates(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    VALUES.to_csv("values.csv")
    TABLE[::-1].to_csv("batches.tsv", sep="\t", index_label="patient")
    covariates = ["--covariates", "patient", "batches.tsv"]
    assert not main(["import", "s.zarr", "--link", "patient", "gene", "values.csv", *covariates])
    store = MultiNetwork.open("s.zarr").store
    np.testing.assert_allclose(store.covariates["patient"][:], EXPECTED, atol=1e-6)
    assert store.covariate_columns["patient"][2:] == [("group", "c"), ("age", None)]
    assert hash_data(store) == hash_data(import_covariates(TABLE).store)
    assert hash_data(store) != hash_data(import_covariates(TABLE.group).store)
    assert main(["fit", "s.zarr", "--out", "result", *covariates])
    assert "Give --covariates to dmca import" in capsys.readouterr().err
