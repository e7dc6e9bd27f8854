"""Selection of the features of a single-cell matrix by type and reference genome."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dmca._types import DomainPair
from dmca.errors import InputError
from dmca.io import vocabulary
from dmca.io.file import File
from dmca.io.matrices import NamedMatrix
from dmca.storage.sources import EntryBatch, EntrySource

_DEFAULT_TYPE = "Gene Expression"


def select_features(
    matrix: NamedMatrix,
    feature_types: Sequence[str] | None,
    genomes: Sequence[str] | None,
    file: File,
    domains: DomainPair,
) -> NamedMatrix:
    """Keep the columns of `matrix` that `file.feature_type` and `file.genome` select.

    Parameters
    ----------
    matrix : NamedMatrix
        Cells x features.
    feature_types, genomes : sequence of str, or None
        The type and the genome of each feature, or None if the input does not record them.
        A feature whose genome is "", such as an antibody, belongs to every genome.
    file : File
        The user's options. Without `feature_type`, the type that one of `domains` names is kept,
        or else gene expression. Without `genome`, all genomes are kept.
    domains : (str, str)
        The domains of the link.
    """
    types, genome_names = (
        np.full(matrix.shape[1], "") if values is None else np.asarray(values, str)
        for values in (feature_types, genomes)
    )
    if not len(types) == len(genome_names) == matrix.shape[1]:
        raise InputError(
            f"{matrix.display_name} is damaged: its feature annotations differ in length."
        )
    present_types = np.unique(types).tolist()
    if file.feature_type is not None:
        selected = match_values(
            "feature_type", file.feature_type, present_types, matrix.display_name
        )
    else:
        selected = _choose_default_types(present_types, domains, matrix.display_name)
    mask, note = np.isin(types, selected), matrix.note
    if len(present_types) > 1:
        note += f"; feature types {_format_counts(types[mask])}"
    if not mask.all():
        note += f"; left out {_format_counts(types[~mask])}, which feature_type= selects"
    present_genomes = [name for name in np.unique(genome_names).tolist() if name]
    if file.genome is not None:
        selected = match_values("genome", file.genome, present_genomes, matrix.display_name)
        mask &= np.isin(genome_names, [*selected, ""])
        note += f"; genome={','.join(selected) or 'all'}"
    elif len(present_genomes) > 1:
        note += f"; all of the genomes {present_genomes}, among which genome= selects"
    return _take_columns(replace(matrix, note=note), mask)


def match_values(option: str, requested: Any, present: list[str], display_name: str) -> list[str]:
    """Return the values in `present` that `requested` names, ignoring case and punctuation.

    `requested` is "all", a list, or names separated by commas. One word of a value, such as
    "antibody", names it too.
    """
    names = requested.split(",") if isinstance(requested, str) else np.ravel(requested).tolist()
    if [str(name).lower() for name in names] == ["all"]:
        return present
    if not any(present):
        raise InputError(f"{display_name} records no {option}. Remove {option}={requested}.")
    selected = []
    for name in names:
        if len(matches := _find_matches(str(name), present)) != 1:
            raise InputError(
                f"{display_name}: {option}={name} does not identify one of {present}. Select one "
                "or several of these, or all."
            )
        selected += matches
    return list(dict.fromkeys(selected))


def _find_matches(name: str, values: list[str]) -> list[str]:
    key = vocabulary.normalize_name(name)
    return [value for value in values if vocabulary.normalize_name(value) == key] or [
        value
        for value in values
        if key in map(vocabulary.normalize_name, re.split(r"[\s_]+", value))
    ]


def _choose_default_types(present: list[str], domains: DomainPair, display_name: str) -> list[str]:
    if len(present) <= 1:
        return present
    for name in (*domains, _DEFAULT_TYPE):
        if len(matches := _find_matches(name, present)) == 1:
            return matches
    raise InputError(
        f"{display_name} has the feature types {present}. Select one with feature_type=, or all."
    )


def _format_counts(values: np.ndarray) -> str:
    names, counts = np.unique(values, return_counts=True)
    return ", ".join(f"{name} ({count:,})" for name, count in zip(names, counts, strict=True))


def _take_columns(matrix: NamedMatrix, mask: np.ndarray) -> NamedMatrix:
    if mask.all() or not matrix.shape[0]:
        return matrix
    assert matrix.column_names is not None
    source, new_indices = matrix.stream_entries(), np.cumsum(mask) - 1

    def filter_batches(batches: Iterable[EntryBatch]) -> Iterator[EntryBatch]:
        for rows, columns, values in batches:
            if (keep := mask[columns]).any():
                yield EntryBatch(rows[keep], new_indices[columns[keep]], values[keep])

    shape = matrix.shape[0], int(mask.sum())
    entry_count = min(source.n_entries, shape[0] * shape[1])
    array = EntrySource(source.display_name, shape, entry_count, filter_batches(source.batches))
    return replace(matrix, array=array, column_names=matrix.column_names.filter(mask))
