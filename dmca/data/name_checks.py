"""Checks of a domain's names: duplicates, aliases and the overlap between its inputs."""

import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dmca._types import split_range
from dmca.errors import DataWarning, InputError
from dmca.io.names import convert_to_r_names
from dmca.storage.names import NodeNames

_EXAMPLE_COUNT = 3
_MIN_SHARED_FRACTION = 1 / 3
_MAX_SPELLING_CHECK_NODES = 200_000
_MAX_SPELLING_CHECK_BYTES = 2**24
_NAMES_PER_COMPARISON = 2**13  # bounds the copy of the text


class NodeMasks(NamedTuple):
    """Some of a domain's nodes, and for each input by display name, which of them it contains."""

    node_ids: np.ndarray
    masks: dict[str, np.ndarray]


def format_example_names(names: Iterable[str]) -> str:
    """Return `names`, quoted and truncated, for a message."""
    return ", ".join(repr(name[:60]) for name in names)


def format_name_range(names: NodeNames, start: int) -> str:
    """Return the first few names from the node id `start`, for a message."""
    return format_example_names(names.read_range(start, min(start + _EXAMPLE_COUNT, len(names))))


def check_distinct_names(names: pa.Array, display_name: str, domain: str) -> None:
    """Raise `InputError` if a name on a matrix axis is null or repeated."""
    if names.null_count:
        index = pc.index(names.is_null(), True).as_py()
        raise InputError(f"{display_name}: node {index + 1} of {domain} has no name. Give it one.")
    if (indices := _find_first_duplicate(names)) is not None:
        name = format_example_names([names[indices[0]].as_py()])
        raise InputError(
            f"{display_name} has the name {name} twice among its nodes of {domain}, at positions "
            f"{indices[0] + 1} and {indices[1] + 1}. Rename or merge them. If it is a list of "
            "edges, set format=edges."
        )


def should_check_spellings(name_count: int, text_bytes: int) -> bool:
    """Return whether a domain is small enough to be searched for aliases and near-duplicates."""
    return name_count <= _MAX_SPELLING_CHECK_NODES and text_bytes <= _MAX_SPELLING_CHECK_BYTES


def describe_near_duplicates(names: pa.Array, domain: str) -> list[str]:
    """Return a note if two names differ only in letter case, character width or a final period."""
    normalized = pc.utf8_rtrim(pc.utf8_lower(pc.utf8_normalize(names, "NFKC")), ".")
    if (indices := _find_first_duplicate(normalized)) is None:
        return []
    return [
        f"Some names of {domain} differ only in letter case, width or a final period, such as "
        f"{format_example_names(names.take(indices).to_pylist())}. They are separate nodes."
    ]


def find_r_aliases(names: pa.Array, masks: Collection[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Pair names such as "HLA.A" with the only name, such as "HLA-A", from which R derives them.

    Parameters
    ----------
    names : pyarrow.Array
        The distinct names of a domain.
    masks : collection of ndarray of bool
        For each input, which of `names` it contains. An alias counts only if every input that
        contains it consists of valid R names.

    Returns
    -------
    aliases, originals : ndarray of int
        Indices into `names`.
    """
    if len(masks) < 2 or not pc.any(pc.match_substring_regex(names, r"^X|\.")).as_py():
        return np.zeros(0, int), np.zeros(0, int)
    converted = convert_to_r_names(names)
    is_changed = pc.not_equal(converted, names).to_numpy(False)
    originals = np.flatnonzero(is_changed)
    aliases = pc.index_in(converted.take(originals), names).fill_null(-1).to_numpy()
    is_alias = np.bincount(aliases[aliases >= 0], minlength=len(names)) == 1
    for mask in masks:
        if (mask & is_changed).any():
            is_alias &= ~mask
    is_pair = (aliases >= 0) & is_alias[aliases]
    return aliases[is_pair], originals[is_pair]


def describe_r_aliases(aliases: pa.Array, originals: pa.Array, domain: str) -> str:
    """Return the note that each of `aliases` is merged with its name in `originals`."""
    return (
        f"{len(aliases):,} names of {domain} that R rewrote, such as "
        f"{format_example_names(aliases[:_EXAMPLE_COUNT].to_pylist())}, are joined with "
        f"{format_example_names(originals[:_EXAMPLE_COUNT].to_pylist())}."
    )


def check_overlap(
    domain: str,
    names: NodeNames,
    inputs: Sequence[str],
    read_masks: Callable[[], Iterable[NodeMasks]],
) -> list[str]:
    """Join the inputs one by one, the largest overlap first, and warn of each small overlap.

    Parameters
    ----------
    domain : str
        The name of the domain.
    names : NodeNames
        The domain's names by node id.
    inputs : sequence of str
        The display names of the inputs. The join starts from the first.
    read_masks : callable
        Returns chunks that cover each node once.

    Returns
    -------
    list of str
        The text of each warning.

    Raises
    ------
    InputError
        If an input shares no name with the others.
    """
    joined, remaining, messages = list(inputs[:1]), list(inputs[1:]), []
    while remaining:
        joined_count, sizes, shared_counts = 0, Counter[str](), Counter[str]()
        for _, masks in read_masks():
            is_joined = _combine_masks(masks, joined)
            joined_count += int(np.count_nonzero(is_joined))
            for candidate in remaining:
                sizes[candidate] += int(np.count_nonzero(masks[candidate]))
                shared_counts[candidate] += int(np.count_nonzero(masks[candidate] & is_joined))
        best = max(remaining, key=shared_counts.__getitem__)
        shared_count, max_count = shared_counts[best], min(sizes[best], joined_count)
        if shared_count < _MIN_SHARED_FRACTION * max_count:
            quantity = f"only {shared_count:,} of {max_count:,}" if shared_count else "no"
            message = (
                f"{best} shares {quantity} names of {domain} with {' or '.join(joined)}. It has "
                f"{_format_difference(names, read_masks(), [best], joined)}, and the other has "
                f"{_format_difference(names, read_masks(), joined, [best])}. Check that both use "
                "the same kind of id, and that the domains are given in the order of the columns. "
                f"A table with the nodes of {domain} in its header may need transpose=yes."
            )
            if not shared_count:
                raise InputError(message)
            warnings.warn(message, DataWarning, stacklevel=2)
            messages.append(message)
        remaining.remove(best)
        joined.append(best)
    return messages


def _combine_masks(masks: dict[str, np.ndarray], inputs: list[str]) -> np.ndarray:
    is_contained = masks[inputs[0]].copy()
    for display_name in inputs[1:]:
        is_contained |= masks[display_name]
    return is_contained


def _format_difference(
    names: NodeNames, chunks: Iterable[NodeMasks], included: list[str], excluded: list[str]
) -> str:
    """Format the first nodes that occur in an input of `included` and in none of `excluded`."""
    examples = np.zeros(0, np.int64)
    for node_ids, masks in chunks:
        is_selected = _combine_masks(masks, included) & ~_combine_masks(masks, excluded)
        examples = np.sort(np.append(examples, node_ids[is_selected]))[:_EXAMPLE_COUNT]
    return format_example_names(names.take_names(examples))


def _find_first_duplicate(names: pa.Array) -> np.ndarray | None:
    """Return two indices of the smallest name that is repeated, or None."""
    order = pc.sort_indices(names).to_numpy()
    for chunk in split_range(len(order), _NAMES_PER_COMPARISON):
        indices = order[chunk.start : chunk.stop + 1]
        sorted_names = names.take(indices)
        is_repeat = pc.equal(sorted_names[1:], sorted_names[:-1])
        if len(repeats := pc.indices_nonzero(is_repeat).to_numpy()):
            return indices[repeats[0] : repeats[0] + 2]
    return None
