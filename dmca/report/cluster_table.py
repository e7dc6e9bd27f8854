"""The table of a domain's nodes, read by range, and the tasks that write it on workers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from dmca._types import split_range
from dmca.array.factor import FactorArray
from dmca.clustering.labels import map_labels
from dmca.report.tsv import format_rows, write_chunks
from dmca.resources.filesystem import read_file, write_file
from dmca.resources.progress import track_items
from dmca.resources.scheduler import Scheduler
from dmca.storage.arrays import StoredArray
from dmca.storage.names import NodeNames

CONFIDENCE_DECIMALS = 4


@dataclass(frozen=True)
class ClusterTable:
    """An iterable of frames with the columns `node`, `cluster`, `confidence` and `level_0`, ..."""

    names: NodeNames
    labels: FactorArray
    confidence: FactorArray
    leaves: FactorArray
    levels: np.ndarray  # as in `ClusterDetails`

    @property
    def row_ranges(self) -> Sequence[slice]:
        """The ranges of nodes in which the names are stored."""
        return split_range(len(self.names), self.names.chunk_size)

    def is_readable_on(self, scheduler: Scheduler) -> bool:
        """Return whether the scheduler's tasks can read the columns that are not in memory."""
        arrays = self.labels, self.confidence, self.leaves
        paths = [array.source_path for array in arrays if isinstance(array, StoredArray)]
        if self.names.source_path is not None:
            paths.append(self.names.source_path)
        elif not self.names.is_in_memory:
            return False
        return all(map(scheduler.can_read_path, paths))

    def read_frame(self, nodes: slice) -> pd.DataFrame:
        columns = {
            "node": self.names.read_range(nodes.start, nodes.stop),
            "cluster": self.labels[nodes],
            "confidence": self.confidence[nodes].round(CONFIDENCE_DECIMALS),
        }
        return pd.DataFrame(columns | build_level_columns(self.leaves[nodes], self.levels))

    def __iter__(self) -> Iterator[pd.DataFrame]:
        return track_items(map(self.read_frame, self.row_ranges), len(self.names), len)


def build_level_columns(leaves: np.ndarray, levels: np.ndarray) -> dict[str, np.ndarray]:
    """Return the columns of the hierarchy for nodes with the given `leaves`, by name."""
    return {f"level_{index}": map_labels(leaves, level) for index, level in enumerate(levels.T)}


def write_part(url: str, table: ClusterTable, nodes: slice) -> None:
    """Write the TSV lines of `nodes` to `url`, with the header if they are the first."""
    write_file(url, format_rows(table.read_frame(nodes), header=nodes.start == 0))


def concatenate_parts(url: str, part_urls: Sequence[str]) -> None:
    write_chunks(url, map(read_file, part_urls))
