"""A store records which links hold results of tests."""

import json
import pickle

import pytest

import dmca
from dmca.storage.arrays import compute_digest

LINK = ("snp", "gene")


def write_edges(path, header):
    path.write_text(f"{header}\nrs1\tA\t0.01\nrs2\tB\t0.5\n")
    return str(path)


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("SNP\tgene\tp-value", (LINK,)),
        ("variant_id\tphenotype_id\tpval_nominal", (LINK,)),
        ("source\ttarget\t-log10(P)", (LINK,)),
        ("source\ttarget\tweight", ()),
    ],
)
def test_flag_survives_saving_and_pickling(tmp_path, header, expected):
    data = dmca.MultiNetwork({LINK: write_edges(tmp_path / "edges.tsv", header)})
    assert pickle.loads(pickle.dumps(data)).store.test_statistics == expected
    data.save(tmp_path / "store")
    assert dmca.MultiNetwork.open(tmp_path / "store").store.test_statistics == expected


def remove_optional_key(store_path):
    path = store_path / "zarr.json"
    metadata = json.loads(path.read_text())
    root = metadata["attributes"]["dmca"]
    del root["content"]["test_statistics"]
    root["digest"] = compute_digest(root["content"])
    path.write_text(json.dumps(metadata))


def test_flag_is_derived_from_the_note_of_a_scan(tmp_path):
    data = dmca.MultiNetwork({LINK: write_edges(tmp_path / "edges.tsv", "source\ttarget\tweight")})
    data.notes.append("2 pairs of a pattern and a gene have p < 0.001.")
    data.save(tmp_path / "store")
    remove_optional_key(tmp_path / "store")
    assert dmca.MultiNetwork.open(tmp_path / "store").store.test_statistics == (LINK,)


def test_flag_is_derived_from_notes_without_the_optional_key(tmp_path):
    links = {
        LINK: write_edges(tmp_path / "results.tsv", "SNP\tgene\tp-value"),
        ("region", "gene"): write_edges(tmp_path / "edges.tsv", "source\ttarget\tweight"),
    }
    dmca.MultiNetwork(links, store=tmp_path / "store")
    remove_optional_key(tmp_path / "store")
    assert dmca.MultiNetwork.open(tmp_path / "store").store.test_statistics == (LINK,)
