"""Tables whose content would be misread: each is read as meant, or refused with an option."""

import datetime
import re

import numpy as np
import openpyxl
import pandas as pd
import pytest

from dmca import DataWarning, File, InputError, MultiNetwork
from tests.stored import get_named_entries, read_named_entries

LINK = "gene", "sample"
TABLE = "gene,s1,s2,s3\nG1,1,0,2\nG2,0,3,1\nG3,4,2,0\n"
CELLS = {("G1", "s1"): 1, ("G1", "s3"): 2, ("G2", "s2"): 3, ("G2", "s3"): 1}
CELLS |= {("G3", "s1"): 4, ("G3", "s2"): 2}


@pytest.fixture
def write_file(tmp_path):
    def write_content(content):
        path = tmp_path / "input.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_content


def insert_columns(position, **columns):
    frame = pd.Series(CELLS).unstack(fill_value=0).rename_axis("gene").reset_index()
    for offset, (name, values) in enumerate(columns.items()):
        frame.insert(position + offset, name, values)
    return frame.to_csv(index=False)


def assert_option_settles(path, option, expected, domains=LINK):
    with pytest.raises(InputError, match=re.escape(option)):
        read_named_entries(path, *domains)
    assert read_named_entries(File.from_words([str(path), option]), *domains) == pytest.approx(
        expected
    )


@pytest.mark.parametrize("name", ["pvalue", "FDR", "p.value", "adj.P.Val", "padj", "Pr(>|t|)"])
def test_named_p_values_become_log_weights(write_file, name):
    path = write_file(f"gene,sample,{name}\na,x,1e-8\nb,x,0.01\nc,x,NA\n")
    data = MultiNetwork({LINK: path})
    assert get_named_entries(data, LINK) == pytest.approx({("a", "x"): 8, ("b", "x"): 2})
    assert data.store.test_statistics == (LINK,) and "-log10 of" in data.notes[0]
    assert read_named_entries(File(path, max_p=1e-3), *LINK) == pytest.approx({("a", "x"): 8})
    assert read_named_entries(File(path, p_values=False, missing="zero"), *LINK)[
        "b", "x"
    ] == pytest.approx(0.01)


@pytest.mark.parametrize("header", ["", "gene,sample,evidence\n", "gene,sample,P\n"])
def test_unnamed_p_values_are_refused(write_file, header):
    path = write_file(f"{header}a,x,1e-12\nb,x,0.01\n")
    assert_option_settles(path, "p_values=yes", {("a", "x"): 12, ("b", "x"): 2})


@pytest.mark.parametrize(
    ("values", "option"),
    [(np.linspace(0, 0.05, 60), "p_values=yes"), (np.arange(500, 620, 2), "weight=none")],
)
def test_distribution_reveals_thresholded_p_values_and_identifiers(values, option):
    frame = pd.DataFrame({"paper": range(60), "word": "x", "extra": values})
    with pytest.raises(InputError, match=option):
        read_named_entries(frame)


def write_weights(write_file, header, values):
    rows = (f"g{index},s{index % 7},{value:.6g}\n" for index, value in enumerate(values))
    return write_file(header + "".join(rows))


@pytest.mark.parametrize("header", ["", "gene,sample,weight\n"])
@pytest.mark.parametrize(
    "values",
    [
        np.geomspace(1e-5, 0.04, 40),
        np.geomspace(1e-30, 1e-4, 40),
        np.r_[np.linspace(0.01, 1, 90), np.full(10, 1e-9)],
    ],
)
def test_p_values_are_refused_under_any_header(write_file, header, values):
    with pytest.raises(InputError, match="p_values=yes"):
        read_named_entries(write_weights(write_file, header, values), *LINK)


def test_kernel_weights_and_normalized_counts_are_accepted(write_file):
    counts = np.random.default_rng(0).lognormal(sigma=1.5, size=2000)
    for values in (np.exp(-(np.linspace(0, 6, 2000) ** 2)), counts / counts.sum() / 10):
        path = write_weights(write_file, "gene,sample,weight\n", values)
        weights = read_named_entries(path, *LINK).values()
        np.testing.assert_allclose(sorted(weights), np.sort(values), rtol=1e-5)


def test_matrix_of_p_values_is_refused():
    p_values = pd.DataFrame(np.random.default_rng(0).uniform(size=(30, 20))).add_prefix("s")
    p_values.iloc[:5, :5] = 1e-9
    with pytest.raises(InputError, match="p_values=yes"):
        read_named_entries(p_values)
    data = MultiNetwork({LINK: File(p_values, p_values=True)})
    assert get_named_entries(data, LINK)["0", "s0"] == 9 and data.store.test_statistics == (LINK,)


@pytest.mark.parametrize("start", [1082040961, 1082040961123, 2019, 44927, 20200105, 31452104])
def test_times_and_identifiers_are_not_weights(write_file, start):
    path = write_file(f"a x {start}\nb x {start + 2}\n")
    assert_option_settles(path, "weight=none", {("a", "x"): 1, ("b", "x"): 1})
    assert read_named_entries(File(path, weight=3))["a", "x"] == start


@pytest.mark.parametrize("name", ["orderId", "session_id", "created_at", "pub_year"])
def test_named_identifiers_and_times_are_skipped(write_file, name):
    assert read_named_entries(write_file(f"gene,sample,{name}\na,x,7\n"), *LINK) == {("a", "x"): 1}


@pytest.mark.parametrize(
    ("text", "note"),
    [
        (
            insert_columns(1, Chr="1", Start=[5, 9, 70], End=[8, 20, 90], Strand="+", Length=4),
            "Len",
        ),
        (insert_columns(1, effective_length=[1.5, 9, 3]), "effective_length"),
        (insert_columns(4, EntrezID=[7157, 60, 920]), "EntrezID"),
        (insert_columns(0, No=[1, 2, 3]), "row names from column 'gene'"),
        ("gene s1 s2 s3\n1 G1 1 0 2\n2 G2 0 3 1\n3 G3 4 2 0\n", "row names from column 'gene'"),
        (TABLE + "__no_feature,90,80,70\n__too_low_aQual,0,0,0\n", "__no_feature"),
        (TABLE.replace("G1", "N_unmapped,9,9,9\nG1"), "N_unmapped"),
        (",n,n,n\nsample,s1,s2,s3\ngene,,,\n" + TABLE.partition("\n")[2], "column 'gene'"),
    ],
)
def test_annotations_are_left_out_with_a_note(write_file, text, note):
    data = MultiNetwork({LINK: write_file(text)})
    assert get_named_entries(data, LINK) == CELLS and note in data.notes[0]


@pytest.mark.parametrize(
    ("text", "option"),
    [
        (insert_columns(1, Size=[1277, 6882, 1739]), "drop=Size"),
        (insert_columns(1, Total=[3, 4, 6]), "drop=Total"),
        (insert_columns(4, Mean=[1, 1.3333, 2]), "drop=Mean"),
        (TABLE + "Total,5,5,3\n", "drop=Total"),
        (TABLE + "unassigned,900,800,700\n", "drop=unassigned"),
    ],
)
def test_totals_and_unknown_annotations_are_refused(write_file, text, option):
    assert_option_settles(write_file(text), option, CELLS)
    assert len(read_named_entries(File(write_file(text), keep=option[5:]), *LINK)) == len(CELLS) + 3


def test_dominant_column_is_refused_at_any_position():
    counts = pd.DataFrame(np.random.default_rng(0).poisson(3, (8, 4)) + 1, columns=[*"abcd"])
    annotated = counts.assign(kb=np.arange(8) * 300 + 900)[["a", "b", "kb", "c", "d"]]
    with pytest.raises(InputError, match="drop=kb"):
        read_named_entries(annotated)
    assert read_named_entries(File(annotated, drop="kb")) == read_named_entries(counts)


def test_margins_in_any_language_and_layout():
    counts = pd.DataFrame(np.random.default_rng(0).poisson(3, (6, 5)) + 1, [*"abcdef"], [*"vwxyz"])
    expected = counts.stack().to_dict()
    counts["Gesamt"] = counts.sum(axis=1)
    counts.loc["Gesamt"] = counts.sum()
    edges = counts.rename(index={"Gesamt": "All"}, columns={"Gesamt": "All"}).stack()
    for source, label in ((counts, "Gesamt"), (counts.iloc[:, :5], "Gesamt"), (edges, "All")):
        with pytest.raises(InputError, match=f"totals.*drop={label}"):
            read_named_entries(source)
        assert read_named_entries(File(source, drop=[label])) == expected


def test_words_that_resemble_annotations_stay_in_a_table_of_word_counts(write_file):
    path = write_file("paper,length,of,the,start,total\np1,1,0,2,0,1\np2,0,3,1,1,0\n")
    assert len(MultiNetwork({("paper", "word"): path}).names["word"]) == 5


@pytest.mark.parametrize("text", [TABLE, "gene,sample\na,x\n"])
def test_misspelled_drop_is_refused(write_file, text):
    with pytest.raises(InputError, match="'Lenght'"):
        read_named_entries(File(write_file(text), drop="Lenght"), *LINK)


@pytest.mark.parametrize("placeholder", [".", "-", "?", "NA", "nan", "\\N", "-1"])
def test_placeholder_hub_is_refused(write_file, placeholder):
    edges = [(f"rs{i}", "g1") for i in range(4)]
    rows = [*edges, *((placeholder, f"g{i}") for i in range(3))]
    path = write_file("".join(f"{row}\t{column}\n" for row, column in rows))
    assert_option_settles(path, f"drop={placeholder}", dict.fromkeys(edges, 1))
    assert read_named_entries(File(path, keep=[placeholder])) == dict.fromkeys(rows, 1)


@pytest.mark.parametrize("names", [[".", ",", "the"], ["NA", "US", "DE", "FR"], ["nan", *"xyz"]])
def test_names_that_resemble_the_others_are_no_placeholders(write_file, names):
    rows = [(f"d{i}", name) for i in range(3) for name in names]
    assert read_named_entries(write_file("".join(f"{a}\t{b}\n" for a, b in rows))) == dict.fromkeys(
        rows, 1
    )


@pytest.mark.parametrize("hub", ["unknown", "---"])
def test_hub_of_a_foreign_form_is_refused(write_file, hub):
    edges = [(f"u{i}", f"i{i}") for i in range(12)]
    path = write_file("".join(f"{a},{b}\n{a},{hub}\n" for a, b in edges))
    assert_option_settles(path, f"drop={hub}", dict.fromkeys(edges, 1))


def test_spaces_around_names_in_a_frame_are_removed_as_in_a_file():
    frame = pd.DataFrame({"paper": ["a", "a "], "word": ["x", " x"]})
    assert read_named_entries(frame) == {("a", "x"): 2}
    assert len(read_named_entries(File(frame, keep=["a "]))) == 2


def test_known_formats_leave_out_their_missing_identifiers(write_file):
    path = write_file("CHR_A SNP_A SNP_B R2\n1 . rs2 0.9\n2 . rs7 0.8\n2 rs6 rs7 0.5\n")
    assert read_named_entries(path) == {("rs6", "rs7"): 0.5}


def test_rows_without_a_name_can_be_dropped():
    frame = pd.DataFrame({"paper": ["a", "b"], "word": ["x", None]})
    assert read_named_entries(File(frame, drop=[""])) == {("a", "x"): 1}


def test_integers_in_floating_point_spellings_are_one_node(write_file):
    path = write_file("source,target\n1,2.0\n2,1e+05\n100000,3.0\n")
    assert MultiNetwork(networks={"user": path}).names["user"].tolist() == ["1", "100000", "2", "3"]
    assert MultiNetwork(networks={"user": File(path, keep="2.0")}).sizes["user"] == 6


def test_column_names_that_r_rewrote_match_the_row_names(write_file):
    path = write_file('"","HLA.A","X7SK"\n"HLA-A",0,1\n"7SK",1,0\n')
    assert read_named_entries(path, "gene", "gene") == {("HLA-A", "7SK"): 1, ("7SK", "HLA-A"): 1}


@pytest.mark.parametrize("is_table", [False, True])
def test_names_that_r_rewrote_in_another_input_are_joined(is_table):
    link = pd.DataFrame({"x": [1, 2, 3]}, ["HLA.A", "X7SK", "MYC"])
    network = pd.DataFrame({"source": ["HLA-A", "7SK"], "target": ["7SK", "MYC"]})
    data = MultiNetwork({LINK: link if is_table else link.stack()}, {"gene": network})
    first, second = ("HLA.A", "X7SK") if is_table else ("HLA-A", "7SK")
    assert get_named_entries(data, LINK) == {(first, "x"): 1, (second, "x"): 2, ("MYC", "x"): 3}
    assert (first, second) in get_named_entries(
        data, ("gene", "gene")
    ) and "R rewrote" in data.notes[-1]


def test_dates_among_names_give_a_warning(write_file, tmp_path):
    workbook = openpyxl.Workbook()
    for row in (["gene", "s1", "s2"], ["ACTB", 1, 0], [datetime.datetime(2020, 3, 1), 2, 1]):
        workbook.active.append(row)
    workbook.save(tmp_path / "genes.xlsx")
    for path in (tmp_path / "genes.xlsx", write_file("ACTB,x\n2-Sep,x\n")):
        with pytest.warns(DataWarning, match="dates"):
            read_named_entries(path, *LINK)


def test_column_that_separates_repeated_pairs_is_refused(write_file, monkeypatch):
    monkeypatch.setattr("dmca.io.text.BLOCK_CHARACTERS", 500)
    pairs = [(f"g{i}", f"s{i % 7}") for i in range(300)]
    rows = [f"{a},{b},2,{level}\n" for level in ("liver", "lung") for a, b in pairs]
    path = write_file("gene,sample,count,tissue\n" + "".join(rows))
    assert_option_settles(path, "drop=tissue", dict.fromkeys(pairs, 4))
    by_year = write_file("gene,sample,count,year\na,x,1,2020\na,x,2,2021\nb,x,1,2021\n")
    data = MultiNetwork({LINK: by_year})
    assert get_named_entries(data, LINK)["a", "x"] == 3 and "summed over 'year'" in data.notes[0]


@pytest.mark.parametrize("header", ["gene,sample,0", "kunde,ware,0", "0,1,2"])
def test_default_headers_of_pandas_are_no_edges(write_file, header):
    data = MultiNetwork({LINK: write_file(f"{header}\nann,tea,1\nann,jam,2\nbob,jam,5\n")})
    assert data.sizes == {"gene": 2, "sample": 2}


def test_default_header_above_integers_is_refused(write_file):
    path = write_file("0,1,2\n10,101,1\n10,102,3\n")
    assert_option_settles(path, "header=yes", {("10", "101"): 1, ("10", "102"): 3})
    assert read_named_entries(write_file("0,1,2\n0,2,1\n1,2,3\n"))["0", "1"] == 2
    assert ("0", "1") in read_named_entries(write_file(",0,1\n0,0,0\n1,0,1\n2,1,0\n3,2,0\n"))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8"])
def test_encodings_of_excel(write_file, encoding):
    text = "plant\tvisitor\tcount\r\nCéleri\tMüller’s bee\t17\r\n"
    assert read_named_entries(write_file(text.encode(encoding))) == {("Céleri", "Müller’s bee"): 17}


def test_a_first_accent_after_a_megabyte_names_the_option(write_file):
    text = "Common daisy\tHoney bee\t1\n" * 60_000 + "Céleri\tMüller’s bee\t17\n"
    expected = {("Common daisy", "Honey bee"): 60_000, ("Céleri", "Müller’s bee"): 17}
    assert_option_settles(write_file(text.encode("cp1252")), "encoding=cp1252", expected)


def test_text_with_the_suffix_xls(tmp_path):
    (tmp_path / "edges.xls").write_text("a\tx\t2\n")
    assert read_named_entries(tmp_path / "edges.xls") == {("a", "x"): 2}
    (tmp_path / "edges.xls").write_bytes(b"\xd0\xcf\x11\xe0\xa1\xb1")
    with pytest.raises(InputError, match="Save the matrix as"):
        read_named_entries(tmp_path / "edges.xls")
