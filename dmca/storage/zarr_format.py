"""The layout of a store in zarr, which docs/reference/store-format.md specifies."""

import re
from typing import Any, NamedTuple

from dmca._types import DomainPair, Location, NamedPair, get_network_name, split_range
from dmca.resources.filesystem import require_disk_space, resolve_location
from dmca.resources.scheduler import LocalScheduler
from dmca.storage.arrays import StoredArray, create_group, write_array, write_names
from dmca.storage.container import open_container, write_container
from dmca.storage.matrix import CovariateColumn, RowBlock, Store, TiledMatrix, format_matrix_name
from dmca.storage.names import NodeNames
from dmca.storage.tile_io import TileWriter, open_row_blocks

# The field of TiledMatrix that each key of a matrix's JSON record holds.
_MATRIX_FIELDS = {
    "dense": "dense",
    "dtype": "dtype",
    "n_entries": "n_entries",
    "total": "total",
    "norm": "norm",
    "quantiles": "quantiles",
    "digest": "digest",
}


class MatrixUrls(NamedTuple):
    """The locations of one matrix's arrays."""

    generation_url: str
    matrix_index: int

    @property
    def degrees_group_url(self) -> str:
        return f"{self.generation_url}/degrees-{self.matrix_index}"

    def get_degrees_url(self, axis: int) -> str:
        return f"{self.degrees_group_url}/{axis}"

    def get_observed_counts_url(self, axis: int) -> str:
        return f"{self.generation_url}/observed-{self.matrix_index}-{axis}"

    def get_tiles_url(self, axis: int) -> str:
        return f"{self.generation_url}/matrix-{self.matrix_index}-{axis}"


def open_store(location: Location) -> Store:
    """Open a store. Its tile indexes are read now; tiles, degrees and names on demand."""
    url, content = open_container(location, "store")
    names = {
        record["name"]: NodeNames.from_count(record["size"])
        if record["numbered"]
        else NodeNames.from_array(StoredArray(f"{url}/names-{index}"))
        for index, record in enumerate(content["domains"])
    }
    matrices = [
        _open_matrix(MatrixUrls(url, index), record, names, content["block_sizes"])
        for index, record in enumerate(content["matrices"])
    ]
    adjusted = {
        index: record for index, record in enumerate(content["domains"]) if "covariates" in record
    }
    return Store(
        names=names,
        block_sizes=content["block_sizes"],
        matrices={matrix.domains: matrix for matrix in matrices},
        notes=content["notes"],
        url=url,
        path=resolve_location(location),
        test_statistics=_read_test_statistics(content),
        covariates={
            record["name"]: StoredArray(f"{url}/covariates-{index}")
            for index, record in adjusted.items()
        },
        covariate_columns={
            record["name"]: [CovariateColumn(**column) for column in record["covariates"]]
            for record in adjusted.values()
        },
    )


def save_store(store: Store, location: Location, overwrite: bool = False) -> Store:
    """Copy a store to `location`, and return the copy."""
    tile_bytes = sum(matrix.tile_bytes for matrix in store.matrices.values())
    require_disk_space(resolve_location(location), tile_bytes / 2, "hold the store")
    with (
        write_container(location, "store", overwrite) as (url, content),
        LocalScheduler(shares_memory=True) as scheduler,
    ):
        for index, matrix in enumerate(store.matrices.values()):
            for domain, row_blocks in matrix.row_blocks.items():
                axis = matrix.domains.index(domain)
                writer = TileWriter(
                    MatrixUrls(url, index).get_tiles_url(axis),
                    (matrix.shape[axis], matrix.shape[1 - axis]),
                    store.block_sizes[domain],
                    matrix.dtype,
                    matrix.dense,
                    matrix.n_entries,
                )
                calls = [(_copy_row_block, writer, *block) for block in enumerate(row_blocks)]
                scheduler.map_calls("copy", calls, max_concurrency=2)
                writer.finalize_shape(matrix.tile_index[domain])
        content.update(write_store_metadata(url, store))
    return open_store(location)


def write_store_metadata(url: str, store: Store) -> dict[str, Any]:
    """Write all arrays but the tiles to the generation `url`, and return `content`."""
    domains: list[dict[str, Any]] = []
    for index, (domain, names) in enumerate(store.names.items()):
        if not names.has_default_names:
            write_names(f"{url}/names-{index}", names)
        domains.append({"name": domain, "size": len(names), "numbered": names.has_default_names})
        if domain in store.covariates:
            design, block_size = store.covariates[domain], store.block_sizes[domain]
            write_array(f"{url}/covariates-{index}", design, chunk_rows=block_size)
            domains[-1]["covariates"] = [each._asdict() for each in store.covariate_columns[domain]]
    matrices = [
        _write_matrix_metadata(MatrixUrls(url, index), matrix, store.block_sizes)
        for index, matrix in enumerate(store.matrices.values())
    ]
    needs_format_2 = (
        store.covariates
        or store.named_networks
        or any(each.has_negative or each.has_missing for each in store.matrices.values())
    )
    return {
        "format": 2 if needs_format_2 else 1,  # format 1 also opens in dmca 0.1.0
        "domains": domains,
        "block_sizes": store.block_sizes,
        "matrices": matrices,
        "notes": store.notes,
        "test_statistics": [list(link) for link in store.test_statistics],
    }


def _write_matrix_metadata(
    urls: MatrixUrls, matrix: TiledMatrix, block_sizes: dict[str, int]
) -> dict[str, Any]:
    """Write the tile indexes and any degrees that tiling has not written; return the record."""
    axes = [matrix.domains.index(domain) for domain in matrix.tile_index]
    for axis, tile_index in zip(axes, matrix.tile_index.values(), strict=True):
        write_array(f"{urls.get_tiles_url(axis)}/index", tile_index)
    create_group(urls.degrees_group_url)
    for domain, degrees in matrix.degrees.items():
        url = urls.get_degrees_url(matrix.domains.index(domain))
        if not (isinstance(degrees, StoredArray) and degrees.url == url):
            write_array(url, degrees, chunk_rows=block_sizes[domain])
    for domain, counts in matrix.observed_counts.items():
        url = urls.get_observed_counts_url(matrix.domains.index(domain))
        write_array(url, counts, chunk_rows=block_sizes[domain])
    fields = {key: getattr(matrix, field) for key, field in _MATRIX_FIELDS.items()}
    fields |= {"values": matrix.values, "has_missing": matrix.has_missing}
    if matrix.self_loop_count is not None:
        fields["self_loop_count"] = matrix.self_loop_count
    if name := get_network_name(matrix.domains):
        fields["name"] = name
    return {"domains": list(matrix.domains), "axes": axes} | fields


def _open_matrix(
    urls: MatrixUrls,
    record: dict[str, Any],
    names: dict[str, NodeNames],
    block_sizes: dict[str, int],
) -> TiledMatrix:
    domains: DomainPair = tuple(record["domains"])
    domains = NamedPair(domains, record["name"]) if "name" in record else domains
    tile_index, row_blocks = {}, {}
    for axis in record["axes"]:
        domain, url = domains[axis], urls.get_tiles_url(axis)
        tile_index[domain] = StoredArray(f"{url}/index")[:]
        blocks = split_range(len(names[domain]), block_sizes[domain])
        row_blocks[domain] = open_row_blocks(
            url, format_matrix_name(domains), blocks, tile_index[domain], record["dense"]
        )
    return TiledMatrix(
        domains=domains,
        shape=(len(names[domains[0]]), len(names[domains[1]])),
        row_blocks=row_blocks,
        tile_index=tile_index,
        degrees={each: StoredArray(urls.get_degrees_url(domains.index(each))) for each in domains},
        self_loop_count=record.get("self_loop_count"),
        values=record.get("values", "counts"),
        observed_counts={
            domain: StoredArray(urls.get_observed_counts_url(axis))
            for axis, domain in enumerate(domains if record.get("has_missing") else ())
        },
        **{field: record[key] for key, field in _MATRIX_FIELDS.items()},
    )


def _read_test_statistics(content: dict[str, Any]) -> tuple[DomainPair, ...]:
    """Return the links of test statistics: from the optional key, or else from the notes."""
    if "test_statistics" in content:
        return tuple((first, second) for first, second in content["test_statistics"])
    notes = str(content["notes"])
    if " pairs of a pattern and a gene have p < " in notes:  # the link of an eQTL scan
        return (("snp", "gene"),)
    pattern = "read as [^;]* results; [^;]*; {} from [^;]*, {} from "
    return tuple(
        (first, second)
        for first, second in (record["domains"] for record in content["matrices"])
        if first != second and re.search(pattern.format(re.escape(first), re.escape(second)), notes)
    )


def _copy_row_block(writer: TileWriter, block_index: int, row_block: RowBlock) -> None:
    writer.write_block(block_index, row_block.iter_tiles())
