"""Operations on the rows of a dense block."""

import numpy as np


def normalize_rows(rows: np.ndarray) -> np.ndarray:
    """Return `rows` as float32 with unit norms. Rows of zeros stay zero."""
    rows = rows.astype(np.promote_types(rows.dtype, np.float32), copy=False)
    norms = np.sqrt(np.einsum("ij,ij->i", rows, rows))
    return np.ascontiguousarray(rows / np.maximum(norms, 1e-30)[:, None], np.float32)


def encode_directions(rows: np.ndarray) -> np.ndarray:
    """Return 127 times the unit rows, as int8. `normalize_rows` decodes them."""
    return np.rint(127 * normalize_rows(rows)).astype(np.int8)


def sum_gram(nodes: slice, rows: np.ndarray) -> np.ndarray:
    """Return X' X, as the summary of a pass over the factor X."""
    return (rows.T @ rows).astype(np.float64)
