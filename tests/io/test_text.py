import bz2
import csv
import gzip
import io
import zipfile

import fsspec
import numpy as np
import pytest

from dmca import File, InputError, MultiNetwork
from dmca.io.dispatch import open_table, read_table
from dmca.io.header import detect_header
from tests.stored import read_named_entries, to_dense

EDGES = {("p1", "cell"): 1.5, ("p1", "null"): 1200, ("007", "cell"): 2}
PLAIN = "paper\tword\tweight\np1\tcell\t1.5\np1\tnull\t1200\n007\tcell\t2\n"
BODY = PLAIN.partition("\n")[2]
TABLE = "gene,s1,s2,s3\ng1,1.5,2,0\ng2,0,0,3\n"
CELLS = {("g1", "s1"): 1.5, ("g1", "s2"): 2, ("g2", "s3"): 3}


@pytest.fixture
def write_file(tmp_path):
    def write_content(content, name="edges.txt"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_content


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        BODY,
        "\ufeff" + PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r").rstrip(),
        PLAIN.replace("\t", ", "),
        PLAIN.replace("\t", "|"),
        PLAIN.replace("\t", "   ").replace("\n", " \n "),
        PLAIN.replace("\t", ";").replace("1.5", "1,5").replace("1200", "1.200,0"),
        PLAIN.replace("\n", "\t\n") + "\t\t\t\n\n  \n",
        "Report\t\t\n\t\t\nIds\t\tValues\n" + PLAIN,
        "# made today\n%%x\n" + BODY.replace("1200\n", "1200\n# a remark\tb\tc\n"),
        "# word paper weight\ncell p1 1.5\nnull p1 1200\ncell 007 2\n",
        "#source\ttarget\tweight\n" + BODY,
        "Count,Words,Paper_ID\n1.5,cell,p1\n1.2e3,null,p1\n2,cell,007\n",
        ",a,b,c\n0,p1,cell,1.5\n1,p1,null,1200\n2,007,cell,2\n",
        '"a" "b" "c"\n"1" "p1" "cell" 1.5\n"2" "p1" "null" 1200\n"3" "007" "cell" 2\n',
        'a,b,n,timestamp,note\np1,cell,1.5,9,"x,\ny"\np1,null,1200,8,5" disk\n007,cell,2,7,\n',
        "id,user,item,comment,stars\n1,p1,cell,so,1.5\n2,p1,null,no,1200\n3,007,cell,go,2\n",
        PLAIN.replace("007", "paper\tword\tweight\n007"),
        BODY.replace("1200", "1000\np1\tnull\t200"),
    ],
)
def test_edge_list_dialects(write_file, text):
    assert read_named_entries(write_file(text)) == EDGES


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1.10 1.1\n1.1 1e3\n", {("1.10", "1.1"), ("1.1", "1e3")}),
        ("1.10,1.1,1\n1.1,NA,1\n", {("1.10", "1.1"), ("1.1", "NA")}),
        ("d1\tword\nd2\tcell\n", {("d1", "word"), ("d2", "cell")}),
        ("paper\tlemma\nann\tcell\n", {("ann", "cell")}),
        ("gene1,gene2\ngene1,gene3\n", {("gene1", "gene2"), ("gene1", "gene3")}),
        ("Kunde,Ware\n17,W4\n", {("17", "W4")}),
        ("#python\tann\n#\tbob\n%\tbob\n", {("#python", "ann"), ("#", "bob"), ("%", "bob")}),
        ("a x\nb y\n", {("a", "x"), ("b", "y")}),
        ("u,v\nw,z\n", {("u", "v"), ("w", "z")}),
        ("u,v\nann,bob\n", {("ann", "bob")}),
        ("a b {}\na c {}\n", {("a", "b"), ("a", "c")}),
        ("Lee, Ann\tZoe\u0308\nLee, Ann\tb\n", {("Lee, Ann", "Zoë"), ("Lee, Ann", "b")}),
        ('"Lee; Ann",a b\nBob,"x ""y"""\n', {("Lee; Ann", "a b"), ("Bob", 'x "y"')}),
    ],
)
def test_header_detection_and_verbatim_names(write_file, text, expected):
    assert read_named_entries(write_file(text)) == dict.fromkeys(expected, 1)


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        TABLE.replace("gene", ""),
        TABLE.replace("gene,", "").replace(",", " "),
        TABLE.replace(",", ";").replace("1.5", "1,5"),
        "Title,,,\n" + TABLE + ",,,\n",
        "s3,s2,s1,gene\n0,2,1.5,g1\n3,0,0,g2\n",
        "gene,s1,s2,s3,remark\ng1,1.5,2,0,fine\ng2,0,0,3,\n",
        "gene,s1,s2,s3\ng1,1.5,2,FALSE\ng2,false,0,3\n",
        "#1.2\n2,3\nName,Description,s1,s2,s3\ng1,A,1.5,2,0\ng2,B,0,0,3\n",
        "word,g1,g2\ns1,1.5,0\ns2,2,0\ns3,0,3\n",
    ],
)
def test_table_dialects(write_file, text):
    assert read_named_entries(write_file(text)) == CELLS


def test_tables_with_numeric_or_absent_names(write_file):
    assert read_named_entries(write_file("id,a,b,c\n17,1,0,0\n4,0,0,2\n")) == {
        ("17", "a"): 1,
        ("4", "c"): 2,
    }
    assert read_named_entries(write_file("gene,1,2,3\na,5,0,0\nb,0,0,2\n")) == {
        ("a", "1"): 5,
        ("b", "3"): 2,
    }
    assert read_named_entries(write_file(",0,1,2\n0,5,0,0\n1,0,0,2\n")) == {
        ("0", "0"): 5,
        ("1", "2"): 2,
    }
    assert read_named_entries(write_file("0 0 4\n0 0 0\n4 0 0\n")) == {("0", "2"): 4, ("2", "0"): 4}
    banner = "%%MatrixMarket matrix coordinate real general"
    assert read_named_entries(write_file(f"{banner}\n2 2 1\n1 2 5\n")) == {("0", "1"): 5}
    assert read_named_entries(write_file("0.5 0 0 0\n0 0 0 2\n")) == {
        ("0", "0"): 0.5,
        ("1", "3"): 2,
    }


@pytest.mark.parametrize(
    ("text", "arguments", "expected"),
    [
        ("user,item\nann,tea\n", ["header=no"], {("user", "item"): 1, ("ann", "tea"): 1}),
        ("ann,tea\nbob,tea\n", ["header=yes"], {("bob", "tea"): 1}),
        ("a,b,beta,t\nx,y,-2,3\n", ["weight=beta", "signs=drop"], {("x", "y"): 2}),
        ("a,b,beta,t\nx,y,-2,3\n", ["weight=none", "nodes=b,a"], {("y", "x"): 1}),
        ("1 2 3 881\n4 2 5 882\n", ["weight=3"], {("1", "2"): 3, ("4", "2"): 5}),
        ("1 0 0\n0 2 0\n", ["format=table"], {("0", "0"): 1, ("1", "1"): 2}),
        ("a,b,\na,c,2\n", ["missing=zero", "transpose=yes"], {("c", "a"): 2}),
        ("a\tb\t1,200\n", ["decimal=point"], {("a", "b"): 1200}),
        ("a\tb\t1,250\n", ["decimal=comma"], {("a", "b"): 1.25}),
        ('a\t"\nb\t"\n', ["quotes=no"], {("a", '"'): 1, ("b", '"'): 1}),
        ("rows 1\na:ENSG01.5\n", ["skip=1", "delimiter=:", "versions=drop"], {("a", "ENSG01"): 1}),
        ("é\tb\n".encode("utf-16"), ["encoding=utf-16"], {("é", "b"): 1}),
    ],
)
def test_options_override_detection(write_file, text, arguments, expected):
    assert read_named_entries(File.from_words([str(write_file(text)), *arguments])) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("paper,word\n", "is empty"),
        ("a\nb\n", "one column"),
        (PLAIN + "\nx\ty\t-1\n", "-1 between 'x' and 'y'.*missing=-1.*values=real"),
        (PLAIN + "x\ty\tinf\n", "line 5.*infinite"),
        ("x\ty\tNA\n" + BODY, "line 1, column 3.*missing=zero.*dmca.File"),
        (PLAIN + "x\ty\tabout 3\n", "line 5.*'about 3' is not a number"),
        (PLAIN + "x\ty\t1,200\n", "line 5.*decimal="),
        (PLAIN + "x\ty\n", "line 5 has 2 fields"),
        ("x\ty\n" + BODY, "line 1 has 2 fields"),
        (PLAIN + "Total\t\t1203.5\n", "line 5.*name is missing"),
        (PLAIN + 'x\t"\t1\ny\t"\t2\n', "line 5.*quotes=no"),
        (PLAIN + 'x\ty\t"1\n', "line 5.*quotes=no"),
        ('a,b,n,note\nx,y,1,"open\nx,z,2,no\nx,w,3,"q" r\n', "line 2.*quotes=no"),
        ("a,b,beta,t\nx,y,1,2\n", "'beta', column 't'.*weight=beta"),
        ("day,who,what\nmon,ann,tea\ntue,bob,jam\n", "nodes="),
        ("A pp B\nA pp C\nB pp C\n", "nodes="),
        ("1 2 3 881\n4 2 5 882\n", "edge list or a table"),
        ("gene,control,treated\na,1,5\nb,2,7\n", "edge list or a table"),
        ("a b {'weight': 3}\n", "plain column"),
        ("é\tb\n".encode("utf-16-le"), "encoding=utf-16"),
        (gzip.compress(PLAIN.encode()), "suffix"),
        (TABLE + "Total,1.5,2,3\n", "totals"),
        ("gene,a,b,c,All\ng1,1.5,2,0,3.5\ng2,0,0,3,3\n", "totals"),
        (TABLE + "g3,1,inf,1\n", "line 4, column 's2'.*infinite"),
        (TABLE.replace("s3", "s1"), "'s1' twice"),
    ],
)
def test_invalid_text_is_rejected_with_its_location(write_file, text, message):
    with pytest.raises(InputError, match=rf"edges\.txt.*{message}"):
        read_named_entries(write_file(text))


@pytest.mark.parametrize(
    "arguments",
    [["heder=no"], ["header=maybe"], ["nodes=a"], ["weight=beta"], ["layer=raw"], ["max_p=0.1"]],
)
def test_invalid_option_is_rejected(write_file, arguments):
    with pytest.raises(InputError, match=arguments[0].split("=")[0]):
        read_named_entries(File.from_words([str(write_file(PLAIN)), *arguments]))


def test_notes_describe_the_detected_layout(write_file):
    data = MultiNetwork({("paper", "word"): write_file(BODY + "p1\tCell\t1\n")})
    assert (
        "no header; paper from column 1, word from column 2; weight from column 3" in data.notes[0]
    )
    assert "'Cell', 'cell'" in data.notes[1]


def test_compressed_and_truncated_files(write_file, tmp_path):
    assert read_named_entries(write_file(gzip.compress(PLAIN.encode()), "a [1].TSV.GZ")) == EDGES
    assert read_named_entries(write_file(bz2.compress(PLAIN.encode()), "a.bz2")) == EDGES
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.tsv", PLAIN)
    assert read_named_entries(tmp_path / "a.zip") == EDGES
    with zipfile.ZipFile(tmp_path / "a.zip", "a") as archive:
        archive.writestr("b.tsv", "e\tf\n")
    with pytest.raises(InputError, match="2 files"):
        read_named_entries(tmp_path / "a.zip")
    assert read_named_entries(f"zip://b.tsv::{tmp_path}/a.zip") == {("e", "f"): 1}
    with pytest.raises(InputError, match="cut short"):
        read_named_entries(write_file(gzip.compress(PLAIN.encode())[:-9], "cut.gz"))
    with pytest.raises(InputError, match="no such file"):
        read_named_entries(tmp_path / "absent.tsv")


def test_multiple_edge_lists_are_summed(write_file, tmp_path):
    parts = [write_file(PLAIN, "part-1.tsv"), write_file(BODY, "part-2.tsv")]
    doubled = {edge: 2 * weight for edge, weight in EDGES.items()}
    assert read_named_entries(parts) == read_named_entries(tmp_path / "part-*.tsv") == doubled


def test_line_length_and_column_limits(write_file, monkeypatch):
    monkeypatch.setattr("dmca.io.text.MAX_LINE_LENGTH", 100)
    monkeypatch.setattr("dmca.io.dialect.MAX_COLUMNS", 20)
    with pytest.raises(InputError, match="over 100 characters"):
        read_named_entries(write_file("a" * 101))
    with pytest.raises(InputError, match="more than 20 columns"):
        read_named_entries(write_file("1," * 20 + "1"))


def test_large_table_is_spilled_to_scratch(write_file, monkeypatch):
    monkeypatch.setattr("dmca.io.dense.MAX_IN_MEMORY_CELLS", 50)
    monkeypatch.setattr("dmca.io.dense.BATCH_SIZE", 16)
    monkeypatch.setattr("dmca.io.text.BLOCK_CHARACTERS", 300)
    values = np.random.default_rng(0).normal(size=(30, 4))
    values[7, 2] = np.nan
    lines = (",".join([f"g{i}", *map(str, row)]) for i, row in enumerate(values))
    table = read_table(write_file("gene,a,b,c,d\n" + "\n".join(lines).replace("nan", "NA")))
    assert not isinstance(table.array, np.ndarray)
    assert table.array.chunks[1] == 4  # wider chunks would be padded, in memory too
    np.testing.assert_array_equal(table.read_rows(0, 30), values)
    assert table.get_names(0)[29] == "g29" and table.get_names(1).tolist() == list("abcd")


def test_low_density_table_is_stored_as_sparse(write_file, monkeypatch):
    monkeypatch.setattr("dmca.io.dense.MAX_IN_MEMORY_CELLS", 50)
    monkeypatch.setattr("dmca.io.dense.BATCH_SIZE", 32)
    values = np.eye(20, k=1, dtype=int)
    data = MultiNetwork(
        {("a", "b"): write_file("\n".join(" ".join(map(str, row)) for row in values))}
    )
    assert not data.store.matrices["a", "b"].dense
    np.testing.assert_array_equal(to_dense(data, ("a", "b")), values)


def test_url_query_is_omitted_from_notes():
    fsspec.filesystem("memory").pipe("edges?signature=secret", PLAIN.encode())
    data = MultiNetwork({("paper", "word"): "memory://edges?signature=secret"})
    assert data.notes[0].startswith("memory://edges: tab-separated")


def test_batches_have_line_numbers(write_file):
    table = open_table(write_file("Title\n#chr;start\n\n1; 2,5\n"))
    (batch,) = table.read_batches([1], False)
    assert (batch.cells[0].to_pylist(), batch.lines.tolist()) == (["start", "2,5"], [2, 4])
    assert table.decimal == "," and detect_header(table)


@pytest.mark.parametrize("seed", range(40))
def test_csv_writer_round_trip(write_file, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr("dmca.io.text.BLOCK_CHARACTERS", int(rng.integers(1, 400)))
    monkeypatch.setattr("dmca.io.text.MAX_ARROW_COLUMNS", rng.choice([3, 4]))
    delimiter = str(rng.choice(list("\t,;|")))

    def draw_name():
        return "n" + "".join(rng.choice(list("ab01é酣\"'#%,;|. \t\\"), rng.integers(4))) + "z"

    rows = [
        (draw_name(), draw_name(), int(rng.integers(1, 9)), f"{draw_name()}\n" * (seed % 3))
        for _ in range(30)
    ]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, quoting=seed % 2)
    writer.writerows([("paper", "word", "weight", "remark"), *rows])
    expected = {}
    for paper, word, weight, _ in rows:
        expected[paper, word] = expected.get((paper, word), 0) + weight
    assert read_named_entries(write_file(text.getvalue())) == expected


@pytest.mark.parametrize(
    "text",
    [
        *(PLAIN, BODY, TABLE, "% bip\n1 2\n1 3\n", "CHR SNP BP P\n1 a 5 0.1\n"),
        ",n,n\nitem,1,2\nuser,,\n7,1,0\n8,2,3\n",
        "0,1,2\n0,2.0,1\n1,NA,3\n",
        "a,b,padj,kind\nu,v,0.1,x\nu,w,1e-9,y\n",
        "No,gene,Length,s1,s2\n1,a,90,1,2\n2,b,80,0,3\n3,__c,70,1,5\n",
    ],
)
@pytest.mark.slow_variants
def test_mutated_text_is_read_or_rejected(write_file, text):
    rng = np.random.default_rng(0)
    replacements = [*'\t\n\r ,;|"#%.-e0\0é', "", "NA", "1e999", "\n\n", "# ", "sep=,"]
    success_count = 0
    for _ in range(80):
        characters = list(text)
        for index in rng.integers(len(characters), size=rng.integers(1, 6)):
            characters[index : index + rng.integers(4)] = [
                replacements[rng.integers(len(replacements))]
            ]
        try:
            weights = read_named_entries(write_file("".join(characters)))
        except InputError:
            continue
        success_count += 1
        assert all(not np.isinf(weight) and all(edge) for edge, weight in weights.items())
    assert success_count
