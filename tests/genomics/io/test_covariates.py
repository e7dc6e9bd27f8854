"""Covariate tables in the layouts of PLINK, tensorQTL and spreadsheets."""

import numpy as np
import pandas as pd
import pytest

from dmca import File, InputError
from dmca.genomics import scan
from dmca.genomics.io.covariates import read_covariates

SAMPLES = np.array(["1", "2", "3", "4"], object)


def read_text(tmp_path, text, samples=SAMPLES, missing=None):
    (path := tmp_path / "covariates.txt").write_text(text.replace("|", "\n") + "\n")
    return read_covariates(path, samples, missing)


@pytest.mark.parametrize(
    "format_table",
    [
        lambda t: t[["age", "batch"]].T.to_csv(sep="\t"),
        lambda t: t.reset_index().iloc[:, ::-1].assign(empty="").to_csv(index=False),
        lambda t: t.reset_index().to_csv(),
        lambda t: "".join(f"family {s} {batch} {age}\n" for s, batch, age in t.itertuples()),
        lambda t: t.assign(age=t.age / 10).to_csv(sep=";", decimal=","),
    ],
)
def test_layouts_give_the_same_pairs(cross, inputs, study, tmp_path, format_table):
    (path := tmp_path / "covariates.txt").write_text(format_table(cross.covariates))
    pd.testing.assert_frame_equal(scan(**inputs | {"covariates": path}).pairs(), study.scan.pairs())


@pytest.mark.parametrize(
    "text",
    [
        "FID IID age run|0 1 30 2|0 2 40 4|0 3 50 1|0 4 60 3",
        "#IID SID age run|1 0 30 2|2 0 40 4|3 0 50 1|4 0 60 3",
        "0 1 30 2|0 2 40 4|0 3 50 1|0 4 60 3",
        "f 9 20 5|f 1 30 2|g 2 40 4|g 3 50 1|h 4 60 3",
        "1 1 30 2|2 2 40 4|3 3 50 1|4 4 60 3",
        "mouse,age,run|1,30,2|2,40,4|3,50,1|4,60,3",
        ",age,run,Sample ID|1,60,3,4|2,30,2,1|3,40,4,2|4,50,1,3",
        "id,1,2,3,4|age,30,40,50,60|run,2,4,1,3",
    ],
)
def test_a_numeric_covariate_is_not_taken_for_the_sample_id(tmp_path, text):
    assert read_text(tmp_path, text).to_numpy().T.tolist() == [[30, 40, 50, 60], [2, 4, 1, 3]]


def test_drop_skips_a_column():
    frame = pd.DataFrame({"id": SAMPLES, "name": list("wxyz"), "age": [30, 40, 50, 60]})
    with pytest.raises(InputError, match="drop=name"):
        read_covariates(frame, SAMPLES)
    assert read_covariates(File(frame, drop=["name"]), SAMPLES).columns.tolist() == ["age"]
    with pytest.raises(InputError, match="drop=nane"):
        read_covariates(File(frame, drop=["nane"]), SAMPLES)


def test_an_integer_index_names_the_samples():
    frame = pd.DataFrame({"age": [60, 30, 40, 50], "run": [3, 2, 4, 1]}, [4, 1, 2, 3])
    assert read_covariates(frame, SAMPLES).age.tolist() == [30, 40, 50, 60]


@pytest.mark.parametrize("header", ["FID IID age|", ""])
def test_fid_and_iid_together_identify_a_sample(tmp_path, header):
    samples = np.array(["f_1", "f_2", "g_1"], object)
    table = read_text(tmp_path, f"{header}g 1 50|f 1 30|f 2 40", samples)
    assert table.to_numpy().tolist() == [[30], [40], [50]]


@pytest.mark.parametrize(
    ("text", "missing", "is_missing"),
    [
        ("FID IID x|0 1 -9|0 2 -1|0 3 1|0 4 2", None, True),
        ("0 1 -9.0|0 2 -1|0 3 1|0 4 2", None, True),
        ("id x|1 -9|2 7|3 8|4 9", None, True),
        ("id x|1 -9|2 -1|3 8|4 9", None, False),
        ("id x|1 -9|2 -1|3 8|4 9", -9, True),
        ("id x|1 0|2 1|3 0|4 1", 0, False),
        ("id x|1 -|2 7|3 8|4 9", None, True),
        ("IID x|1 NONE|2 a|3 b|4 a", None, True),
        ("id x|1 NA|2 a|3 b|4 a", None, True),
        ("id x|1 none|2 drug|3 none|4 drug", None, False),
        ("id x|1 -|2 +|3 -|4 +", None, False),
    ],
)
def test_missing_value_codes(tmp_path, text, missing, is_missing):
    table = read_text(tmp_path, text, missing=missing)
    assert table.isna().any(axis=1).tolist() == [is_missing, False, False, False]


def test_levels_are_case_insensitive(tmp_path):
    table = read_text(tmp_path, "id sex|1 Male|2 male.|3 Female|4 Male")
    assert table.to_dict("list") == {"sex=Female": [0, 0, 1, 0], "sex=Male": [1, 1, 0, 1]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id age|1 30|2 40|3 50|4 6O", "'age' contains '6O'"),
        ("id age|1 30|2 40|3 50|4 inf", "infinite"),
        (",age,mouse|1,60,4|2,30,1|3,40,2|4,50,3", "both match the sample names"),
        ("id age|a 30|b 40", "none of the samples"),
    ],
)
def test_invalid_covariates_are_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_text(tmp_path, text)
