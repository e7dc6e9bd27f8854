"""Reader selection for the inputs that are not tables: arrays, AnnData, 10x and graphs."""

from dataclasses import replace

from dmca._types import DomainPair
from dmca.errors import InputError
from dmca.io import anndata as annotated
from dmca.io import cell_ranger, graphs, matrix_market, numpy_files, vocabulary
from dmca.io.arrays import is_instance_of, read_array, read_xarray
from dmca.io.edge_records import check_dense_layout
from dmca.io.file import File
from dmca.io.graph_files import GRAPH_FORMATS, read_graph_file
from dmca.io.hierarchical import open_root
from dmca.io.matrices import NamedMatrix
from dmca.io.opening import get_filesystem, get_suffix, is_directory, open_binary
from dmca.io.pajek import PAJEK_START, read_pajek
from dmca.resources.scratch import ScratchDirectory

_SIGNATURE_BYTES = 2**16
_FORMATS_BY_SUFFIX = {
    **dict.fromkeys(("h5", "hdf5", "h5ad", "h5mu"), "HDF5"),
    **dict.fromkeys(("mtx", "mm"), "Matrix Market"),
    "npy": "npy",
    "npz": "npz",
    **GRAPH_FORMATS,
}
_GRAPH_FILE_FORMATS = (*GRAPH_FORMATS.values(), "Pajek")
_TABLE_OPTIONS = (
    *("delimiter", "quotes", "encoding", "decimal", "skip", "sheet"),
    *("header", "nodes", "weight", "max_p"),
    *("drop", "keep", "p_values"),
)
_FEATURE_OPTIONS = "feature_type", "genome"


def read_matrix_input(
    file: File, domains: DomainPair, display_name: str, scratch: ScratchDirectory
) -> tuple[NamedMatrix, bool] | None:
    """Read a path, or any object that is not a DataFrame.

    Returns
    -------
    (NamedMatrix, bool) or None
        The matrix as it is stored, and whether the names of `domains` call for its transpose.
        None if `file.source` is the path of a table.

    Raises
    ------
    InputError
        If the object is of an unknown type, or an option does not apply to the input.
    """
    source = file.source
    if isinstance(source, str):
        return _read_path(file, domains, scratch)
    if graphs.is_graph(source):
        _check_options(file, display_name, "a graph", "weight")
        graph = graphs.convert_graph(source, file.weight, display_name)
        return graphs.read_graph(graph, file, domains), False
    if is_instance_of(source, "anndata", "AnnData") or is_instance_of(source, "mudata", "MuData"):
        _check_options(file, display_name, "AnnData", "layer", *_FEATURE_OPTIONS)
        matrix = annotated.read_anndata(file, domains, display_name, scratch)
        return matrix, _has_cells_last(domains)
    if any(is_instance_of(source, "xarray", name) for name in ("DataArray", "Dataset")):
        _check_options(file, display_name, "an xarray", "layer")
        matrix, transpose = read_xarray(file, domains, display_name)
    else:
        matrix, transpose = read_array(source, display_name, scratch), False
        _check_options(file, display_name, "a matrix")
    if matrix.row_names is None or file.format:
        check_dense_layout(matrix.array, file, display_name)
    return matrix, transpose


def detect_format(path: str) -> str | None:
    """Return the format of `path` from its suffix or first bytes, or None for a table."""
    if is_directory(path):
        filesystem, inner_path = get_filesystem(path)
        markers = "zarr.json", ".zarray", ".zgroup"
        return (
            "zarr" if any(filesystem.exists(f"{inner_path}/{name}") for name in markers) else None
        )
    if format_name := _FORMATS_BY_SUFFIX.get(get_suffix(path)):
        return format_name
    with open_binary(path) as stream:
        # Both signatures are ASCII, so dropping other bytes matches them in any encoding.
        start = stream.read(_SIGNATURE_BYTES).replace(b"\0", b"").decode("ascii", "ignore")
    if matrix_market.BANNER.match(start):
        return "Matrix Market"
    return "Pajek" if PAJEK_START.match(start) else None


def load_graph(file: File, format_name: str | None) -> graphs.Graph | None:
    """Load the file `file.source`, or return None if `format_name` is not a graph format."""
    if format_name is None or format_name not in _GRAPH_FILE_FORMATS:
        return None
    _check_options(file, file.source, f"a {format_name} graph", "encoding", "weight")
    return read_pajek(file) if format_name == "Pajek" else read_graph_file(file, format_name)


def _read_path(
    file: File, domains: DomainPair, scratch: ScratchDirectory
) -> tuple[NamedMatrix, bool] | None:
    path = file.source
    format_name = detect_format(path)
    if format_name in ("zarr", "HDF5"):
        return _read_hierarchical(file, domains, scratch)
    if graph := load_graph(file, format_name):
        return graphs.read_graph(graph, file, domains), False
    if files := cell_ranger.find_cell_ranger_files(path):
        _check_options(file, path, "a 10x matrix", *_FEATURE_OPTIONS)
        return cell_ranger.read_cell_ranger_files(files, file, domains), _has_cells_last(domains)
    if format_name is None:
        if is_directory(path):
            raise _create_directory_error(path)
        file.reject_options(_FEATURE_OPTIONS, path, "a table")
        return None
    _check_options(file, path, "a matrix")
    if format_name == "Matrix Market":
        return matrix_market.read_matrix_market(path), False
    if format_name == "npz":
        return numpy_files.read_npz(path), False
    matrix = numpy_files.read_npy(path, scratch)
    check_dense_layout(matrix.array, file, path)
    return matrix, False


def _read_hierarchical(
    file: File, domains: DomainPair, scratch: ScratchDirectory
) -> tuple[NamedMatrix, bool]:
    path = file.source
    with open_root(path) as root:
        if "dmca" in root.attrs:
            raise InputError(
                f"{path} was written by dmca. Give a store on its own, not as a matrix."
            )
        if hasattr(root, "shape"):
            _check_options(file, path, "a matrix")
            matrix = replace(read_array(root, path), note="a zarr array without names")
            check_dense_layout(matrix.array, file, path)
            return matrix, False
        if "obs" in root:
            _check_options(file, path, "AnnData", "layer", *_FEATURE_OPTIONS)
            matrix = annotated.read_anndata_group(root, file, domains, scratch)
        else:
            _check_options(file, path, "a 10x matrix", *_FEATURE_OPTIONS)
            matrix = cell_ranger.read_cell_ranger_hdf5(root, file, domains)
    return matrix, _has_cells_last(domains)


def _create_directory_error(path: str) -> InputError:
    filesystem, inner_path = get_filesystem(path)
    entries = sorted(filesystem.ls(inner_path, detail=False))[:5]
    names = [entry.rstrip("/").rpartition("/")[2] for entry in entries]
    return InputError(
        f"{path} is a directory, but not zarr, parquet or 10x (matrix.mtx, barcodes.tsv and "
        f"features.tsv). It holds {names}. Name a file or directory in it, or several edge lists "
        f"as in '{path}/*.tsv'."
    )


def _has_cells_last(domains: DomainPair) -> bool:
    return vocabulary.are_swapped(domains, vocabulary.CELLS, vocabulary.GENES)


def _check_options(file: File, display_name: str, kind: str, *applicable: str) -> None:
    """Reject the options of other formats, except those in `applicable`."""
    options = (*_TABLE_OPTIONS, *_FEATURE_OPTIONS, "layer")
    file.reject_options(
        [option for option in options if option not in applicable], display_name, kind
    )
