"""The links of new nodes, aligned with the nodes of a fitted model."""

import warnings
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from dmca._types import Location, MemorySize
from dmca.data.indexing import index_nodes
from dmca.data.name_checks import format_name_range
from dmca.errors import DataWarning, InputError
from dmca.io.arrays import read_array
from dmca.io.dispatch import read_matrix
from dmca.io.file import File, MatchedColumnsFile
from dmca.io.matrices import TEXT, NamedMatrix
from dmca.resources.memory import resolve_memory_budget
from dmca.resources.scratch import ScratchDirectory, create_local_scratch
from dmca.storage.names import NodeNames
from dmca.storage.sorting import find_invalid_weight
from dmca.storage.sources import ArraySource, EntryBatch, EntrySource, is_dense


def read_new_nodes(
    domain: str,
    links: Mapping[str, Any],
    known_names: Mapping[str, NodeNames],
    memory: MemorySize = None,
    scratch: Location | None = None,
    real_domains: Collection[str] = (),
) -> tuple[NodeNames, dict[str, ArraySource | EntrySource]]:
    """Read the links from new nodes of `domain` to the nodes of a model.

    Parameters
    ----------
    domain : str
        The domain of the new nodes, which are the rows of each link.
    links : mapping of str to matrix
        The links by the domain of their columns. Columns without names must be the model's nodes
        in order. Named columns that the model lacks are dropped with a warning.
    known_names : mapping of str to NodeNames
        The model's node names by domain.
    memory : int or str, optional
        The memory budget.
    scratch : path, optional
        The directory for temporary files.
    real_domains : collection of str
        The domains whose links may have negative values. In any other table, a missing cell is
        dropped, since a count of 0 adds nothing to a score.

    Returns
    -------
    names : NodeNames
        The names of the new nodes.
    sources : dict of str to ArraySource or EntrySource
        For each domain q in `links`, a matrix of shape (len(names), len(known_names[q])). A table
        of one of `real_domains` stays a dense array, with NaN for the columns that it lacks.
    """
    scratch_directory, new_domain = create_local_scratch(scratch), f"new {domain}"
    matrices = {
        (new_domain, q): read_matrix(_mark_matched_columns(link), (domain, q), scratch_directory)
        for q, link in links.items()
    }
    for pair in matrices.keys() & {(new_domain, q) for q in real_domains}:
        matrices[pair] = replace(matrices[pair], rule=matrices[pair].rule._replace(values="real"))
    specified_names = {
        q: pa.concat_arrays([pa.array(chunk, TEXT) for _, chunk in known_names[q].iter_chunks()])
        for (_, q), matrix in matrices.items()
        if not isinstance(matrix, NamedMatrix) or matrix.column_names is not None
    }
    budget = resolve_memory_budget(memory)
    indexed = index_nodes(matrices, specified_names, budget, scratch_directory, "the model")
    names, sources = indexed.names[new_domain], dict[str, ArraySource | EntrySource]()
    for (_, q), source in indexed.sources.items():
        column_names, known_count = indexed.names[q], len(known_names[q])
        _check_columns(source.display_name, q, column_names, known_count, q in specified_names)
        if isinstance(source, ArraySource):
            if q in real_domains and is_dense(source):
                sources[q] = replace(source, array=np.asarray(source.array[:, :known_count]))
                continue
            source = read_array(source.array, source.display_name).stream_entries()
        if q not in real_domains and matrices[new_domain, q].rule.is_table:
            source = replace(source, batches=map(_drop_missing_cells, source.batches))
        batches = _iter_known_entries(
            source, names, column_names, known_count, q in real_domains, scratch_directory
        )
        shape = len(names), known_count
        sources[q] = replace(source, shape=shape, batches=batches, partitions=())
    return names, sources


def _drop_missing_cells(batch: EntryBatch) -> EntryBatch:
    is_observed = ~np.isnan(batch.values)
    return EntryBatch(*(part[is_observed] for part in batch))


def _mark_matched_columns(link: Any) -> MatchedColumnsFile:
    """Return `link` as a file whose columns are selected by the model's names alone."""
    file = link if isinstance(link, File) else File(link)
    return MatchedColumnsFile(file.source, **file.options)


def _check_columns(
    display_name: str, domain: str, names: NodeNames, known_count: int, are_named: bool
) -> None:
    """Reject a wrong number of unnamed columns, and warn of named ones beyond `known_count`."""
    if not are_named and len(names) != known_count:
        raise InputError(
            f"{display_name} has {len(names):,} columns without names, and the model has "
            f"{known_count:,} nodes of {domain}. Give a column for each, in order, or name them."
        )
    if len(names) > known_count:
        message = (
            f"{display_name} names {len(names) - known_count:,} nodes of {domain} that the model "
            f"does not know, such as {format_name_range(names, known_count)}. They are left out."
        )
        warnings.warn(message, DataWarning, stacklevel=3)


def _iter_known_entries(
    source: EntrySource,
    row_names: NodeNames,
    column_names: NodeNames,
    known_count: int,
    is_signed: bool,
    _scratch: ScratchDirectory,
) -> Iterator[EntryBatch]:
    """Validate the weights, and yield the entries in the first `known_count` columns.

    The reference to `_scratch` keeps the files of `source` from being deleted.
    """
    for rows, columns, values in source.batches:
        if not is_signed and (index := find_invalid_weight(values)) is not None:
            [row_name] = row_names.take_names([rows[index]])
            [column_name] = column_names.take_names([columns[index]])
            raise InputError(
                f"{source.display_name} has the weight {values[index]:g} between {row_name!r} and "
                f"{column_name!r}. Weights must be finite and not negative."
            )
        selected = np.flatnonzero(columns < known_count)
        yield EntryBatch(rows[selected], columns[selected], values[selected])
