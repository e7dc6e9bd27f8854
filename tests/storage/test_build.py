import dask.array as da
import numpy as np
import pytest
import zarr
from scipy import sparse

from dmca import InputError
from dmca.storage.build import build_store
from dmca.storage.matrix import Tile
from dmca.storage.names import NodeNames
from dmca.storage.sources import ArraySource, EntryBatch, EntrySource, RowBlockSource
from dmca.storage.tile_io import TileWriter, compute_tile_checksum, open_row_blocks
from dmca.storage.zarr_format import save_store

LINK, NETWORK = ("a", "b"), ("a", "a")


def create_entry_source(matrix):
    """The entries are shuffled, and each occurs twice with half of its weight."""
    entries = sparse.coo_array(matrix)
    order = np.random.default_rng(0).permutation(entries.nnz)
    batch = EntryBatch(entries.row[order], entries.col[order], entries.data[order] / 2)
    return EntrySource("m", matrix.shape, entries.nnz, [batch, batch])


def create_row_block_source(matrix):
    return RowBlockSource(
        "m", matrix.shape, matrix.size, lambda start, stop: sparse.csr_array(matrix[start:stop])
    )


SOURCE_FACTORIES = {
    "numpy": lambda matrix: ArraySource("m", matrix),
    "coo": lambda matrix: ArraySource("m", sparse.coo_array(matrix)),
    "csc": lambda matrix: ArraySource("m", sparse.csc_matrix(matrix)),
    "dask": lambda matrix: ArraySource("m", da.from_array(matrix, chunks=(9, 5))),
    "zarr": lambda matrix: ArraySource("m", zarr.array(matrix, chunks=(20, 4))),
    "entries": create_entry_source,
    "row blocks": create_row_block_source,
}


def read_dense(store, pair, major_domain):
    matrix, axis = store.matrices[pair], pair.index(major_domain)
    dense = np.zeros(matrix.shape[:: -1 if axis else 1])
    row_blocks = matrix.row_blocks[major_domain]
    for nodes, row_block in zip(store.get_blocks(major_domain), row_blocks, strict=True):
        for tile in row_block.iter_tiles():
            index = ... if tile.major is None else (tile.major, tile.minor)
            dense[nodes, tile.start : tile.stop][index] = tile.values
    return dense.T if axis else dense


def draw_counts(shape, seed=0):
    return np.random.default_rng(seed).poisson(0.6, shape).astype(float)


def build_test_store(link, network=None, source_type="numpy", **options):
    create_source = SOURCE_FACTORIES[source_type]
    names = dict(zip(LINK, map(NodeNames.from_count, link.shape), strict=True))
    networks = {} if network is None else {"a": create_source(network)}
    return build_store(names, {LINK: create_source(link)}, networks, **options)


@pytest.mark.parametrize("source_type", SOURCE_FACTORIES)
def test_every_source_type_gives_the_same_matrix(tiling, source_type, tmp_path):
    link, network = draw_counts((15, 23)), draw_counts((15, 15), 1)
    store = build_test_store(link, network, source_type, target=tmp_path / "store")
    for pair, expected in {LINK: link, NETWORK: np.maximum(network, network.T)}.items():
        matrix = store.matrices[pair]
        for domain in matrix.row_blocks:
            np.testing.assert_array_equal(read_dense(store, pair, domain), expected)
        np.testing.assert_array_equal(matrix.degrees[pair[0]][:], expected.sum(axis=1))
        np.testing.assert_array_equal(matrix.degrees[pair[1]][:], expected.sum(axis=0))
        assert (matrix.n_entries, matrix.total) == (np.count_nonzero(expected), expected.sum())
        assert matrix.norm == pytest.approx(np.linalg.norm(expected))
        assert matrix.median == np.median(expected[expected > 0])


@pytest.mark.parametrize("source_type", ["numpy", "coo"])
def test_copy_preserves_values_and_digest(source_type, tmp_path):
    link = draw_counts((15, 9)) / 3
    store = build_test_store(link, source_type=source_type)
    copy = save_store(store, tmp_path / "copy")
    np.testing.assert_array_equal(read_dense(copy, LINK, "a"), link)
    assert copy.matrices[LINK].digest == store.matrices[LINK].digest
    link[3, 4] += 1
    modified = build_test_store(link, source_type=source_type)
    assert modified.matrices[LINK].digest != store.matrices[LINK].digest


def test_plain_zarr_reads_the_arrays(tmp_path):
    link = draw_counts((15, 9))
    build_test_store(link, source_type="coo", target=tmp_path)
    root = zarr.open_group(tmp_path, mode="r")
    generation = root[root.attrs["dmca"]["generation"]]
    tiles = generation["matrix-0-0"]
    entries = sparse.coo_array((tiles["values"][0], (tiles["near"][0], tiles["far"][0])))
    np.testing.assert_array_equal(entries.toarray(), link)
    np.testing.assert_array_equal(generation["degrees-0"]["0"][:], link.sum(axis=1))


def test_large_row_block_is_sorted_in_pieces_through_scratch(monkeypatch, tmp_path):
    monkeypatch.setattr("dmca.storage.buckets._MAX_BUFFERED_ENTRIES", 40)
    monkeypatch.setattr("dmca.storage.buckets.MAX_SORT_ENTRIES", 40)
    monkeypatch.setattr("dmca.storage.sorting.MAX_SORT_ENTRIES", 40)
    link, network = draw_counts((30, 12)), draw_counts((30, 30), 1)
    store = build_test_store(link, network, "entries", scratch=tmp_path)
    np.testing.assert_array_equal(read_dense(store, LINK, "a"), link)
    np.testing.assert_array_equal(read_dense(store, NETWORK, "a"), np.maximum(network, network.T))
    assert not list(tmp_path.iterdir())


def test_entry_offsets_may_exceed_32_bits(tmp_path):
    tile = Tile(0, 9, np.float32([1, 2, 3]), np.uint16([0, 1, 1]), np.uint16([8, 0, 4]))
    writer, offset = TileWriter(str(tmp_path), (2, 9), 2, "float32", False, 3), 2**32 + 5
    writer._write_entries(0, offset, [tile])
    tile_index = np.array([[0, 0, 9, offset, offset + 3, compute_tile_checksum(tile)]])
    writer.finalize_shape(tile_index)
    (row_block,) = open_row_blocks(str(tmp_path), "m", [slice(0, 2)], tile_index, dense=False)
    assert row_block.n_entries == 3
    np.testing.assert_array_equal(next(row_block.iter_tiles()).minor, tile.minor)


@pytest.mark.parametrize("source_type", SOURCE_FACTORIES)
@pytest.mark.parametrize("weight", [-2.0, -np.inf, np.inf])
def test_invalid_weight_is_reported_with_its_nodes(source_type, weight, tmp_path):
    link = draw_counts((9, 15))
    link[7, 11] = weight
    with pytest.raises(InputError, match=r"weight (-[12]|-?inf) between '7' and '11'"):
        build_test_store(link, source_type=source_type, target=tmp_path / "store")


def test_empty_matrix_is_rejected():
    with pytest.raises(InputError, match="m is empty"):
        build_test_store(np.zeros((4, 3)))
