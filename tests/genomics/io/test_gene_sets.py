"""Gene sets in GMT, GAF and OBO files."""

import pytest

from dmca import DataWarning, InputError
from dmca.genomics.io.gene_sets import read_gene_sets


def test_annotations_propagate_along_is_a_and_part_of_only(tmp_path):
    terms = {
        "1": "name: root",
        "2": "is_a: GO:1 ! root\nalt_id: GO:9",
        "3": "relationship: part_of GO:2",
        "4": "relationship: regulates GO:2",
        "5": "is_obsolete: true\nreplaced_by: GO:6",
        "6": "is_obsolete: true\nreplaced_by: GO:4",
        "7": "is_obsolete: true",
    }
    stanzas = (f"[Term]\nid: GO:{number}\n{rest}\n\n" for number, rest in terms.items())
    (tmp_path / "go.obo").write_text("format-version: 1.2\nontology: go\n\n" + "".join(stanzas))
    rows = [("A", "", 3), ("B", "", 4), ("C", "NOT|enables", 2), ("D", "enables", 9)]
    rows.append(("E", "", 5))
    line = "DB\tP{0}\t{0}\t{1}\tGO:{2}\tref\tIDA\t\tP\t\tY{0}\tprotein\ttaxon:1\t2020\tDB\n"
    (tmp_path / "x.gaf").write_text("!gaf-version: 2.2\n" + "".join(line.format(*r) for r in rows))
    sets = read_gene_sets(tmp_path / "x.gaf", tmp_path / "go.obo")
    assert sets.members == {
        "GO:1": {"A", "D"},
        "GO:2": {"A", "D"},
        "GO:3": {"A"},
        "GO:4": {"B", "E"},
    }
    assert sets.names["GO:1"] == "root" and ("A", "PA", "YA") in sets.synonyms
    with pytest.warns(DataWarning, match="lacks 2 of the 2 terms"):
        read_gene_sets({"hypoxia": ["A"], "GO:7": ["B"]}, tmp_path / "go.obo")
    with pytest.raises(InputError, match="neither GMT nor GAF"):
        read_gene_sets(tmp_path / "go.obo")


def read_fields(path):
    lines = path.read_text().splitlines()
    return [line.split("\t") for line in lines if "\t" in line and line[0] not in "#!"]


def test_real_gene_sets(shared):
    for path in (shared / "formats/gmt").glob("*.gmt"):
        expected = {row[0]: set(row[2:]) - {""} for row in read_fields(path)}
        assert read_gene_sets(path).members == expected
    for path in (shared / "formats/gaf").glob("*.gaf"):
        kept = [row for row in read_fields(path) if "NOT" not in row[3] and row[6] != "ND"]
        direct = read_gene_sets(path).members
        assert {(t, gene) for t in direct for gene in direct[t]} == {(r[4], r[2]) for r in kept}
    files = shared / "formats/gaf/goa_human.gaf", shared / "formats/obo/goslim_generic.obo"
    with pytest.warns(DataWarning, match="lacks"):
        sets = read_gene_sets(*files)
    assert sets.members["GO:0005575"] >= sets.members["GO:0005886"] >= {"IGKV3-7"}
    assert sets.names["GO:0005886"] == "plasma membrane"
