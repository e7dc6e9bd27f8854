import re

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from openpyxl.utils.escape import unescape

import dmca
from dmca.report.tsv import write_tsv
from dmca.report.xlsx import write_workbook
from tests.names import SPECIAL_NAMES


def make_frame(names):
    return pd.DataFrame({"node": names, "cluster": np.arange(len(names)) - 1})


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.text("'=+-@\"\t\r\n ,;1.a＝\\", max_size=4), min_size=1))
@example(SPECIAL_NAMES)
def test_names_are_read_back_exactly(tmp_path_factory, names):
    path = tmp_path_factory.getbasetemp() / "names.tsv"
    write_tsv(str(path), [make_frame(names[:1]), make_frame(names[1:])])
    assert dmca.read_tsv(path).node.tolist() == names


def test_only_formulas_are_escaped(tmp_path):
    write_tsv(f"{tmp_path}/t.tsv", [make_frame(SPECIAL_NAMES)])
    cells = pd.read_csv(tmp_path / "t.tsv", sep="\t", dtype=str, keep_default_na=False).node
    changed = {name: cell for name, cell in zip(SPECIAL_NAMES, cells, strict=True) if name != cell}
    formulas = ["'-5", "=1+1", "'=2+2", "+cmd", "@SUM(A1)", "-a"]
    assert changed == {name: f"'{name}" for name in formulas}
    assert re.search('^"a,=3', (tmp_path / "t.tsv").read_text(), re.MULTILINE)


def test_error_names_the_missing_file(tmp_path):
    with pytest.raises(dmca.InputError, match=r"absent\.tsv"):
        dmca.read_tsv(tmp_path / "absent.tsv")


def test_the_workbook_holds_names_as_text_and_numbers_as_numbers(tmp_path):
    other = pd.DataFrame(
        {
            "q_value": [1e-30, np.nan, np.inf],
            "significant": pd.array([True, False, None], "boolean"),
            "chrom": pd.Categorical(["1", None, "X"]),
        }
    )
    sheets = {
        "x" * 40: [make_frame(SPECIAL_NAMES[:4]), make_frame(SPECIAL_NAMES[4:])],
        "x" * 41: [other],
    }
    write_workbook(f"{tmp_path}/t.xlsx", sheets | {"empty": [make_frame([])]})
    names, numbers, empty = openpyxl.load_workbook(tmp_path / "t.xlsx")
    assert [unescape(cell.value) for cell in names["A"][1:]] == SPECIAL_NAMES
    assert {(cell.data_type, cell.number_format) for cell in names["A"]} == {("s", "@")}
    assert list(numbers.values)[1:] == [(1e-30, True, "1"), (None, False, None), (None, None, "X")]
    assert list(empty.values) == [("node", "cluster")]
    assert len(names.title) <= 31
