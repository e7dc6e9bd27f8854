"""Converts the matrices of a store to values that tests can compare."""

import numpy as np

from dmca import MultiNetwork


def to_dense(data, pair):
    store = data.store
    matrix = store.matrices[pair]
    major_domain, row_blocks = next(iter(matrix.row_blocks.items()))
    dense = np.zeros(matrix.shape)
    oriented = dense.T if pair.index(major_domain) else dense
    for block, row_block in zip(store.get_blocks(major_domain), row_blocks, strict=True):
        for tile in row_block.iter_tiles():
            indices = slice(None) if tile.major is None else (tile.major, tile.minor)
            oriented[block, tile.start : tile.stop][indices] += tile.values
    return dense


def get_named_entries(data, pair):
    dense, rows, columns = to_dense(data, pair), data.names[pair[0]], data.names[pair[1]]
    return {(rows[i], columns[j]): dense[i, j] for i, j in np.argwhere(dense)}


def read_named_entries(matrix, p="paper", q="word"):
    """Import one link or network, and return its weights by pair of node names."""
    data = MultiNetwork(networks={p: matrix}) if p == q else MultiNetwork({(p, q): matrix})
    return get_named_entries(data, (p, q))
