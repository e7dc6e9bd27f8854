"""Named variables over named samples: the common result of the genotype and expression readers."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from dmca._types import split_range
from dmca.genomics.io.positions import Positions
from dmca.io.dispatch import read_table
from dmca.resources.filesystem import require_disk_space
from dmca.resources.scratch import ScratchDirectory

_BLOCK_CELLS = 2**22


@dataclass(frozen=True, eq=False)
class Measurements:
    """A matrix of SNPs or genes by samples that is read on demand.

    Attributes
    ----------
    label : str
        The name of the source in messages.
    note : str
        How the source was read.
    names, samples : ndarray of str
        The names of the variables and of the samples.
    read_rows : callable
        Maps ascending variable indices to a new array, variables x samples, with NaN for missing
        values.
    positions : Positions or None
        The genomic positions, if the source contains them.
    """

    label: str
    note: str
    names: np.ndarray
    samples: np.ndarray
    read_rows: Callable[[np.ndarray], np.ndarray]
    positions: Positions | None = None


def read_numeric_table(source: Any, scratch: ScratchDirectory, label: str) -> list[Measurements]:
    """Read a matrix, and return it in both orientations."""
    table = read_table(source, scratch, label)
    names = table.get_names(0), table.get_names(1)
    return list_orientations(table.display_name, table.note, table.array, names, scratch)


def list_orientations(
    label: str,
    note: str,
    matrix: Any,
    names: tuple[np.ndarray, np.ndarray],
    scratch: ScratchDirectory,
) -> list[Measurements]:
    """Return `matrix` with samples in its columns, and with samples in its rows."""
    return [
        Measurements(
            label,
            f"{note}; a sample in each {sample_axis}".lstrip("; "),
            names[axis],
            names[1 - axis],
            RowReader(label, matrix, axis, scratch),
        )
        for axis, sample_axis in enumerate(("column", "row"))
    ]


@dataclass(eq=False)
class RowReader:
    """Random access to the rows (`axis` 0) or columns (`axis` 1) of a dense or sparse matrix."""

    label: str
    matrix: Any
    axis: int
    scratch: ScratchDirectory

    def __call__(self, indices: np.ndarray) -> np.ndarray:
        if isinstance(self.matrix, np.ndarray) or sparse.issparse(self.matrix):
            array = self.matrix.T if self.axis else self.matrix
        else:
            shape = self.matrix.shape[:: -1 if self.axis else 1]
            array = np.memmap(self._flat_copy_path, self.matrix.dtype, "r", shape=shape)
        rows = array[indices]
        return rows.toarray() if sparse.issparse(rows) else np.asarray(rows)

    @cached_property
    def _flat_copy_path(self) -> str:
        """A row-major copy. A chunked array would decode most chunks for a few scattered rows."""
        matrix, path = self.matrix, self.scratch.allocate_url()
        require_disk_space(path, matrix.size * matrix.dtype.itemsize, f"hold {self.label}")
        block_size = _BLOCK_CELLS // matrix.shape[1 - self.axis] + 1
        with open(path, "wb") as stream:
            for block in split_range(matrix.shape[self.axis], block_size):
                rows = np.asarray(matrix[:, block]).T if self.axis else np.asarray(matrix[block])
                np.ascontiguousarray(rows).tofile(stream)
        return path
