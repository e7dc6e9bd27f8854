"""The nodes of one domain: the union of the names in its inputs, in one order."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dmca.data import name_checks
from dmca.data.name_checks import NodeMasks
from dmca.data.name_table import NameTable, sort_names
from dmca.errors import InputError
from dmca.io.matrices import TEXT
from dmca.storage.names import NodeNames, choose_chunk_size

MAX_NODES = 2**31 - 2**17


class NodeIndex:
    """Assigns node ids to the names of one domain.

    Add the axes of the matrices, then the names of the edge lists, and then call `assign_ids`.
    Until then, names have provisional ids. The *fixed* nodes come first and keep their order: those
    of the first named axis or, without one, of the unnamed axes. All other names follow, sorted by
    their UTF-8 bytes.

    Parameters
    ----------
    domain : str
        The name of the domain.
    reserve_memory : callable
        Called with `domain`, a number of names and a number of text bytes before the index grows.

    Attributes
    ----------
    notes : list of str
        Findings about the names, complete after `assign_ids`.
    """

    def __init__(self, domain: str, reserve_memory: Callable[[str, int, int], None]) -> None:
        self.domain = domain
        self.notes: list[str] = []
        self._reserve_memory = partial(reserve_memory, domain)
        self._fixed_names: pa.Array | None = None
        self._fixed_input = ""
        self._is_order_specified = False
        self._reordered_input: str | None = None
        self._unnamed_sizes: dict[str, int] = {}
        self._masks: dict[str, np.ndarray] = {}  # by input, which provisional ids it contains
        self._node_ids: np.ndarray | None = None  # by provisional id

    @property
    def fixed_count(self) -> int:
        """The number of fixed nodes."""
        if self._fixed_names is None:
            return next(iter(self._unnamed_sizes.values()), 0)
        return len(self._fixed_names)

    @property
    def fixed_input(self) -> str:
        """The display name of the input that defines the fixed nodes, or "" if there are none."""
        return self._fixed_input or next(iter(self._unnamed_sizes), "")

    def read_fixed_names(self, start: int, stop: int) -> pa.Array:
        """Return the names of a range of the fixed nodes."""
        if self._fixed_names is None:
            return pa.array(np.arange(start, stop)).cast(TEXT)
        return self._fixed_names[start:stop]

    def add_axis(
        self, display_name: str, size: int, names: pa.Array | None, is_specified: bool = False
    ) -> np.ndarray | None:
        """Return the provisional ids of an axis's nodes, or None if they are 0 to `size` - 1.

        With `is_specified`, `names` also defines the order of the unnamed axes.
        """
        if size > MAX_NODES:
            raise InputError(
                f"{display_name} has {size:,} nodes of {self.domain}. The limit is {MAX_NODES:,}."
            )
        if names is None:
            self._unnamed_sizes[display_name] = size
            return None
        name_checks.check_distinct_names(names, display_name, self.domain)
        if self._fixed_names is None:
            self._fixed_names, self._fixed_input = names, display_name
            self._is_order_specified = is_specified
        if names.equals(self._fixed_names):
            return None
        self._reordered_input = display_name
        return self.add_names(display_name, names)

    def check_axis_sizes(self) -> None:
        """Raise `InputError` unless the unnamed axes can be matched by position."""
        sizes = {self.fixed_input: self.fixed_count} | self._unnamed_sizes
        for display_name, size in sizes.items():
            if size != self.fixed_count:
                raise InputError(
                    f"{self.fixed_input} has {self.fixed_count:,} nodes of {self.domain}, but "
                    f"{display_name} has {size:,}. A matrix without names is matched by position, "
                    "so the sizes must agree: check whether one is transposed, or give the nodes' "
                    "names."
                )
        if self._unnamed_sizes and self._reordered_input and not self._is_order_specified:
            raise InputError(
                f"{next(iter(self._unnamed_sizes))} has no names, and {self.fixed_input} and "
                f"{self._reordered_input} list the nodes of {self.domain} differently. Give its "
                "order with names=."
            )

    def add_names(self, display_name: str, names: pa.Array) -> np.ndarray:
        """Record that the input `display_name` contains `names`, and return provisional ids."""
        provisional_ids = self._table.add_names(names)
        self.check_node_count(display_name, len(self._table))
        self._get_mask(display_name, len(self._table))[provisional_ids] = True
        return provisional_ids

    def register_input(self, display_name: str) -> None:
        """Record an input whose names are read elsewhere, since messages list inputs in order."""
        self._get_mask(display_name, 0)

    def check_node_count(self, display_name: str, node_count: int) -> None:
        """Raise `InputError` if `node_count` exceeds `MAX_NODES`."""
        if node_count > MAX_NODES:
            raise InputError(
                f"{display_name} takes {self.domain} past the limit of {MAX_NODES:,} nodes."
            )

    def release_names(self) -> tuple[pa.Array, dict[str, np.ndarray]]:
        """Free the hash table, and return its names and the mask of each input over them.

        The fixed input comes first among the masks. Both are empty if no names were added.
        """
        names = self.__dict__.pop("_table", NameTable()).names
        inputs = filter(None, [self.fixed_input, *self._masks])
        masks = {display_name: self._get_mask(display_name, len(names)) for display_name in inputs}
        if self.fixed_input:
            masks[self.fixed_input][: self.fixed_count] = True
        self._masks = {}
        return names, masks

    def assign_ids(self) -> NodeNames:
        """Assign the node ids, and return the names by node id."""
        if self._masks:
            node_names, self._node_ids = self.order_names(*self.release_names())
            return node_names
        if self._fixed_names is None:
            return NodeNames.from_count(self.fixed_count)
        return _wrap_names(self._fixed_names)

    def order_names(
        self, names: pa.Array, masks: dict[str, np.ndarray]
    ) -> tuple[NodeNames, np.ndarray]:
        """Sort and check all of the domain's distinct `names`, which start with the fixed ones.

        `masks` says which of them each input contains. Returns the names by node id, and the node
        id of each of `names`.
        """
        names, node_ids = sort_names(names, self.fixed_count)
        node_names = _wrap_names(names)
        self.check_unnamed_axes(node_names, list(masks))
        is_small = name_checks.should_check_spellings(len(names), node_names.resident_bytes)
        if is_small:
            order = np.argsort(node_ids)
            masks = {key: mask[order] for key, mask in masks.items()}
            names, masks, merged_ids = self._merge_r_aliases(names, masks)
            node_names, node_ids = _wrap_names(names), merged_ids[node_ids]
        chunk = NodeMasks(np.arange(len(names)) if is_small else node_ids, masks)
        self.notes += name_checks.check_overlap(
            self.domain, node_names, list(masks), lambda: [chunk]
        )
        if is_small:
            self.notes += name_checks.describe_near_duplicates(names, self.domain)
        return node_names, node_ids

    def check_unnamed_axes(self, names: NodeNames, inputs: list[str]) -> None:
        """Raise `InputError` if the fixed nodes have default names and `names` has others."""
        if self._fixed_names is None and 0 < self.fixed_count < len(names):
            raise InputError(
                f"{self.fixed_input} has no names, so its nodes of {self.domain} are called 0 to "
                f"{self.fixed_count - 1}, but {' or '.join(inputs[1:])} names others, such as "
                f"{name_checks.format_name_range(names, self.fixed_count)}. Give the matrix's node "
                "names with names=."
            )

    def set_node_ids(self, node_ids: np.ndarray) -> None:
        """Set the node id of each provisional id, in place of `assign_ids`."""
        self._node_ids = node_ids

    def get_node_ids(self, provisional_ids: np.ndarray) -> np.ndarray:
        """Convert provisional ids to node ids."""
        return provisional_ids if self._node_ids is None else self._node_ids.take(provisional_ids)

    @cached_property
    def _table(self) -> NameTable:
        """Created only when two lists of names must be joined."""
        table = NameTable(self._reserve_memory)
        table.add_names(self.read_fixed_names(0, self.fixed_count))
        return table

    def _get_mask(self, display_name: str, length: int) -> np.ndarray:
        mask = self._masks.setdefault(display_name, np.zeros(0, bool))
        if len(mask) < length:
            mask = self._masks[display_name] = np.pad(mask, (0, length + length // 2 - len(mask)))
        return mask[:length]

    def _merge_r_aliases(
        self, names: pa.Array, masks: dict[str, np.ndarray]
    ) -> tuple[pa.Array, dict[str, np.ndarray], np.ndarray]:
        """Merge each name that R rewrote with its original. A fixed node keeps its spelling.

        Returns the remaining names, their masks, and the new index of each of `names`.
        """
        aliases, originals = name_checks.find_r_aliases(names, masks.values())
        if len(aliases):
            pairs = names.take(aliases), names.take(originals)
            self.notes.append(name_checks.describe_r_aliases(*pairs, self.domain))
        is_fixed = aliases < self.fixed_count
        duplicates = np.where(is_fixed, originals, aliases)
        representatives = np.where(is_fixed, aliases, originals)
        is_kept = np.ones(len(names), bool)
        is_kept[duplicates] = False
        merged_ids = np.cumsum(is_kept, dtype=np.int32) - 1
        merged_ids[duplicates] = merged_ids[representatives]
        for mask in masks.values():
            mask[representatives] |= mask[duplicates]
        return names.filter(is_kept), {k: mask[is_kept] for k, mask in masks.items()}, merged_ids


def _wrap_names(names: pa.Array) -> NodeNames:
    chunk_size = choose_chunk_size(pc.binary_length(names).to_numpy())
    return NodeNames(len(names), partial(_read_range, names), chunk_size, names.nbytes)


def _read_range(names: pa.Array, start: int, stop: int) -> np.ndarray:
    return names[start:stop].to_numpy(zero_copy_only=False)
