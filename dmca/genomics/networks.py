"""The networks of linkage disequilibrium and of co-expression, and the paper's dense matrices."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain

import dask.array as da
import numpy as np

from dmca._types import split_range
from dmca.genomics.budget import ScanResources
from dmca.genomics.genome import Spans
from dmca.genomics.markers import Markers
from dmca.genomics.pairs import LINK_DISPLAY_NAME, Traits
from dmca.genomics.regression import Design
from dmca.genomics.waves import concatenate_blocks, open_executor
from dmca.kernels.top_k import insert_dense_neighbors
from dmca.storage.sources import ArraySource, EntryBatch, EntrySource

MIN_LD_R2 = 0.2
LD_NEIGHBOR_COUNT = 30
GENE_NEIGHBOR_COUNT = 10
_LD_WINDOW = 256  # markers in a block, and to each side of it
_BLOCK_CELLS = 2**21
_EDGE_DTYPE = np.dtype([("row", "i8"), ("column", "i8"), ("weight", "f4")])
_COEXPRESSION_DISPLAY_NAME = "the co-expression network"


def build_ld_network(
    resources: ScanResources, design: Design, markers: Markers, selected: np.ndarray
) -> EntrySource | None:
    """Return r² between each `selected` marker and its strongest neighbours on its chromosome."""

    def iter_edges() -> Iterator[np.ndarray]:
        with open_executor(resources, "ld") as executor:
            shared_design = executor.share_data(design)
            for wave in executor.split_into_waves(
                split_range(len(selected), _LD_WINDOW), "LD network"
            ):
                windows = [
                    np.arange(
                        max(block.start - _LD_WINDOW, 0),
                        min(block.stop + _LD_WINDOW, len(selected)),
                    )
                    for block in wave
                ]
                genotypes, spans = markers.read_blocks([selected[window] for window in windows])
                snps = concatenate_blocks(markers.first_snps[selected[rows]] for rows in windows)
                is_in_block = concatenate_blocks(
                    (window >= block.start) & (window < block.stop)
                    for window, block in zip(windows, wave, strict=True)
                )
                arguments = genotypes, spans, snps, is_in_block, shared_design
                edges = executor.map_row_blocks(_find_ld_edges, *arguments, dtype=_EDGE_DTYPE)
                yield from executor.compute_chunks(edges)

    entry_count = len(selected) * LD_NEIGHBOR_COUNT
    return _create_sparse_source("the LD network", markers.snp_count, entry_count, iter_edges())


def build_coexpression_network(
    resources: ScanResources, traits: Traits, selected: np.ndarray
) -> EntrySource | None:
    """Return Pearson's r between each `selected` gene and its most positively correlated ones."""

    def iter_edges() -> Iterator[np.ndarray]:
        blocks = split_range(len(selected), max(_BLOCK_CELLS // len(selected), 1))
        with open_executor(resources, "coexpression") as executor:
            shared = executor.share_data(traits.scores[selected]), executor.share_data(selected)
            for wave in executor.split_into_waves(blocks, "co-expression network"):
                rows = concatenate_blocks(np.r_[block] for block in wave)
                edges = executor.map_row_blocks(
                    _find_coexpression_edges, rows, *shared, dtype=_EDGE_DTYPE
                )
                yield from executor.compute_chunks(edges)

    entry_count = len(selected) * GENE_NEIGHBOR_COUNT
    return _create_sparse_source(
        _COEXPRESSION_DISPLAY_NAME, traits.gene_count, entry_count, iter_edges()
    )


def build_dense_link(traits: Traits, markers: Markers) -> ArraySource:
    """Return r² of every marker with every gene outside the cis window, as in the MCA paper."""

    def compute_rows(snps: slice) -> np.ndarray:
        indices = markers.marker_of_snp[snps]
        rows = np.flatnonzero((indices >= 0) & (markers.first_snps[indices] == np.r_[snps]))
        r2 = np.zeros((len(indices), traits.gene_count), np.float32)
        if len(rows):
            scores = traits.design.compute_scores(markers.read_genotypes(indices[rows]))
            spans = markers.spans.take(indices[rows, None])
            is_cis = spans.is_within(traits.cis_window, traits.spans)
            r2[rows] = (scores @ traits.scores.T) ** 2 * ~is_cis
        return r2

    shape = markers.snp_count, traits.gene_count
    return _create_dense_source(LINK_DISPLAY_NAME, compute_rows, shape)


def build_pearson_network(traits: Traits) -> ArraySource:
    """Return |r| between all genes, as in the MCA paper."""

    def compute_rows(genes: slice) -> np.ndarray:
        r = np.abs(traits.scores[genes] @ traits.scores.T)
        np.fill_diagonal(r[:, genes], 0)
        return r

    shape = traits.gene_count, traits.gene_count
    return _create_dense_source(_COEXPRESSION_DISPLAY_NAME, compute_rows, shape)


def _find_ld_edges(
    genotypes: np.ndarray,
    spans: np.ndarray,
    snps: np.ndarray,
    is_in_block: np.ndarray,
    design: Design,
) -> np.ndarray:
    """Return the edges from a block's markers to those of its window."""
    rows = _to_slice(np.flatnonzero(is_in_block))
    scores, chrom = design.compute_scores(genotypes), Spans(*spans.T).chrom
    r2 = np.square(scores[rows] @ scores.T)
    r2[(r2 <= MIN_LD_R2) | (chrom[rows, None] != chrom)] = 0
    return _select_top_edges(r2, rows, snps, LD_NEIGHBOR_COUNT)


def _find_coexpression_edges(
    indices: np.ndarray, scores: np.ndarray, genes: np.ndarray
) -> np.ndarray:
    rows = _to_slice(indices)
    return _select_top_edges(scores[rows] @ scores.T, rows, genes, GENE_NEIGHBOR_COUNT)


def _to_slice(consecutive_indices: np.ndarray) -> slice:
    return slice(int(consecutive_indices[0]), int(consecutive_indices[-1]) + 1)


def _select_top_edges(weights: np.ndarray, rows: slice, nodes: np.ndarray, k: int) -> np.ndarray:
    """Return each row's k largest positive `weights`, `nodes[rows]` x `nodes`, without loops."""
    columns = np.full((len(weights), k), -1, np.int32)
    top_weights = np.zeros(columns.shape, np.float32)
    insert_dense_neighbors(
        weights, np.arange(len(weights)), rows.start, np.arange(len(nodes)), (columns, top_weights)
    )
    is_edge = columns >= 0
    edges = np.empty(np.count_nonzero(is_edge), _EDGE_DTYPE)
    edges["row"], edges["column"] = nodes[rows][np.nonzero(is_edge)[0]], nodes[columns[is_edge]]
    edges["weight"] = top_weights[is_edge]
    return edges


def _create_sparse_source(
    display_name: str, node_count: int, entry_count: int, chunks: Iterable[np.ndarray]
) -> EntrySource | None:
    """Return the network of the records in `chunks`, or None if there are none."""
    batches = (
        EntryBatch(*(edges[field].copy() for field in ("row", "column", "weight")))
        for edges in chunks
        if len(edges)
    )
    if (first := next(batches, None)) is None:
        return None
    shape = node_count, node_count
    return EntrySource(display_name, shape, entry_count, chain([first], batches))


def _create_dense_source(
    display_name: str, compute_rows: Callable[[slice], np.ndarray], shape: tuple[int, int]
) -> ArraySource:
    blocks = split_range(shape[0], max(_BLOCK_CELLS // shape[1], 1))
    chunks = tuple(block.stop - block.start for block in blocks), (shape[1],)
    compute_chunk = partial(_compute_chunk, compute_rows, blocks)
    array = da.map_blocks(compute_chunk, chunks=chunks, meta=np.empty((0, 0), np.float32))
    return ArraySource(display_name, array)


def _compute_chunk(
    compute_rows: Callable[[slice], np.ndarray], blocks: list[slice], block_id: tuple[int, int]
) -> np.ndarray:
    return compute_rows(blocks[block_id[0]])
