import gc
import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import zarr
from scipy import sparse

from dmca import BudgetError, DataWarning, InputError, MultiNetwork
from dmca.data.multinetwork import convert_to_multinetwork
from dmca.data.name_table import NameTable
from dmca.data.new_nodes import read_new_nodes
from dmca.storage.names import NodeNames
from tests.stored import get_named_entries, read_named_entries, to_dense

PAIR = "paper", "word"
X = np.random.default_rng(0).poisson(0.8, (12, 9))


def create_edges(*rows):
    return pd.DataFrame(rows, columns=["source", "target", "weight"][: len(rows[0])])


@pytest.mark.parametrize(
    "convert",
    [
        np.asarray,
        np.ndarray.tolist,
        sparse.csc_array,
        sparse.lil_matrix,
        pd.DataFrame,
        lambda x: zarr.array(x, chunks=(5, 4)),
        lambda x: da.from_array(x, (5, 4)),
        lambda x: da.from_array(x, (5, 4)).map_blocks(sparse.csr_array),
    ],
)
def test_matrix_axes_keep_their_order_and_precede_further_nodes(convert):
    unnamed = convert_to_multinetwork(convert(X))
    np.testing.assert_array_equal(to_dense(unnamed, ("row", "column")), X)
    assert unnamed.names["row"].tolist() == [str(i) for i in range(12)]
    papers = list("lkjihgfedcba")
    data = MultiNetwork(
        {PAIR: convert(X)}, {"paper": create_edges(("z", "a"), ("y", "b"))}, {"paper": papers}
    )
    assert data.names["paper"].tolist() == [*papers, "y", "z"]
    np.testing.assert_array_equal(to_dense(data, PAIR), np.vstack([X, np.zeros((2, 9))]))


def test_edge_lists_are_joined_by_name_and_sorted_as_text():
    link = create_edges(("10", "null", 1), ("9", "NA", 2), ("007", "NA", 0), ("9", "NA", 3))
    data = MultiNetwork({PAIR: link}, {"paper": create_edges(("9", "7"), ("10", "9"))})
    assert data.names["paper"].tolist() == ["007", "10", "7", "9"]
    assert get_named_entries(data, PAIR) == {("10", "null"): 1, ("9", "NA"): 5}


def test_network_is_symmetrised_by_maximum():
    expected = {("a", "b"): 3, ("b", "a"): 3}
    assert read_named_entries(create_edges(("a", "b", 3)), "p", "p") == expected
    assert read_named_entries(create_edges(("a", "b", 3), ("b", "a", 2)), "p", "p") == expected
    assert (
        read_named_entries(pd.DataFrame([[3, 0], [0, 2]], ["a", "b"], ["b", "a"]), "p", "p")
        == expected
    )


@pytest.mark.parametrize("seed", range(4))
def test_shuffled_inputs_agree_with_a_dense_reference(monkeypatch, tiling, seed):
    monkeypatch.setattr("dmca.data.indexing._MAX_BUFFERED_EDGES", 70)
    monkeypatch.setattr("dmca.io.columnar.BATCH_SIZE", 1)
    rng = np.random.default_rng(seed)
    names = {p: [f"{p}{i}" for i in range(rng.integers(14, 25))] for p in "abc"}
    expected, links = {}, {}
    for p, q in ("ab", "cb", "ac"):
        frame = pd.DataFrame(rng.poisson(1, (len(names[p]), len(names[q]))), names[p], names[q])
        frame = frame.sample(frac=0.9, random_state=rng).sample(frac=1, axis=1, random_state=rng)
        expected[p, q] = {edge: weight for edge, weight in frame.stack().items() if weight}
        links[p, q] = frame.stack() if rng.random() < 0.5 else frame
    data = MultiNetwork(links)
    assert {pair: get_named_entries(data, pair) for pair in links} == expected


def test_small_overlap_warns_and_no_overlap_raises():
    link = create_edges(*[(f"YAL{i}", "w") for i in range(10)])
    network = create_edges(*[(f"TFC{i}", "TFC0") for i in range(10)])
    with pytest.raises(InputError, match=r"shares no names of paper.*'TFC0'.*'YAL0'"):
        MultiNetwork({PAIR: link}, {"paper": network})
    network.loc[1, "source"] = "YAL1"
    with pytest.warns(DataWarning, match=r"only 1 of 10 names.*'TFC0'.*'YAL0'"):
        MultiNetwork({PAIR: link}, {"paper": network})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "nothing to cluster"),
        ((X,), "Give a dict"),
        (({"paper": X},), "two domains"),
        (({("a", "a"): X},), "as a network"),
        (({PAIR: X, PAIR[::-1]: X.T},), "two links"),
        (({("../a", "b"): X},), "cannot name a domain"),
        (({("a", "b"): X, ("A", "c"): X},), "letter case"),
        (({("a", f"b{i}"): X for i in range(64)},), "limit is 64"),
        (({PAIR: X[0]},), "two-dimensional"),
        (({PAIR: X.astype(str)},), "real numbers"),
        (({PAIR: X[:0]},), "empty"),
        (({PAIR: sparse.coo_array((2**31, 2))},), "limit is 2,147"),
        (
            ({PAIR: np.where(X, np.inf, 0)}, None, {"word": list("abcdefghi")}),
            "weight inf between '0' and 'a'",
        ),
        (({PAIR: X}, {"paper": X}), "must be square"),
        (({PAIR: X}, {"paper": np.eye(9)}), "12 nodes of paper, but the network of paper has 9"),
        (({PAIR: X}, {"paper": create_edges((1, 12))}), "0 to 11.*'12'.*names="),
        (({PAIR: X}, None, {"word": ["a"]}), "1 nodes of word, but .* has 9"),
        (({PAIR: X}, None, {"word": list("abcdefgha")}), "'a' twice"),
        (({PAIR: X}, None, {"word": set("abcdefghi")}), "Give a list"),
        (({PAIR: X}, None, {"words": []}), "the domains are"),
    ],
)
def test_invalid_arguments_raise_input_error(arguments, message):
    with pytest.raises(InputError, match=message):
        MultiNetwork(*arguments)


def test_save_open_and_pickle_preserve_the_data(tmp_path, monkeypatch):
    monkeypatch.setattr("dmca.storage.build._SMALL_STORE_BYTES", 0)
    data = MultiNetwork(
        {PAIR: create_edges(("a", "x", 2), ("b", "y", 1))}, scratch=tmp_path / "scratch"
    )
    assert data.store.url and "link paper-word: 2 entries" in repr(data)
    expected, pickled, notes = get_named_entries(data, PAIR), pickle.dumps(data), data.notes
    data.save(tmp_path / "a.zarr")
    del data
    gc.collect()
    assert not list((tmp_path / "scratch").iterdir())
    opened = convert_to_multinetwork(tmp_path / "a.zarr")
    with pytest.raises(InputError, match="overwrite"):
        opened.save(tmp_path / "a.zarr")
    opened.save(tmp_path / "a.zarr", overwrite=True)
    for copy in (opened, pickle.loads(pickled), pickle.loads(pickle.dumps(opened))):
        assert get_named_entries(copy, PAIR) == expected and copy.notes == notes


def test_names_beyond_the_budget_raise_budget_error(monkeypatch):
    monkeypatch.setattr("dmca.data.name_table._BYTES_PER_NAME", 10**9)
    with pytest.raises(BudgetError, match="nodes of paper"):
        MultiNetwork({PAIR: create_edges(("a", "x"))}, memory="1GB")


def test_name_table_assigns_ids_by_first_appearance():
    rng, table, expected = np.random.default_rng(0), NameTable(), {}
    for size in (1, 5, 200_000, 70_000):  # enough names for hashes to collide
        names = ["é" * (n % 3) + str(n) * (n > 0) for n in rng.integers(10**6, size=size).tolist()]
        ids = table.add_names(pa.array(["sliced", *names], pa.large_string())[1:])
        assert ids.tolist() == [expected.setdefault(name, len(expected)) for name in names]
    assert table.names.to_pylist() == list(expected)


def test_new_nodes_are_aligned_with_known_nodes():
    def densify_source(source):
        return sum(
            sparse.coo_array((w, (i, j)), source.shape).toarray() for i, j, w in source.batches
        )

    known = {"word": NodeNames.from_array(["y", "x"]), "paper": NodeNames.from_count(3)}
    links = {"word": create_edges(("q", "x", 2), ("p", "new", 1)), "paper": create_edges(("p", 2))}
    with pytest.warns(DataWarning, match="'new'"):
        names, sources = read_new_nodes("paper", links, known)
    assert names.read_all().tolist() == ["p", "q"]
    assert densify_source(sources["word"]).tolist() == [[0, 0], [0, 2]]
    assert densify_source(sources["paper"]).tolist() == [[0, 0, 1], [0, 0, 0]]
    np.testing.assert_array_equal(
        densify_source(read_new_nodes("paper", {"word": X[:, :2]}, known)[1]["word"]), X[:, :2]
    )
    with pytest.raises(InputError, match="9 columns"):
        read_new_nodes("paper", {"word": X}, known)
