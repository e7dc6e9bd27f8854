"""The description of one pass: what it reads and multiplies, and the memory that a task needs."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from math import ceil, log2, prod
from typing import Any, NamedTuple

import numpy as np

from dmca._types import MB, split_range
from dmca.array.factor import Factor, FactorArray, OutputSpec, PersistedValue
from dmca.array.operator import MatrixOperator, Product, TileOperand
from dmca.array.task import BlockOperand, RowProduct, TileIterator, TransposeProduct, ValueOperand
from dmca.array.tile_reader import MAX_LOADED_BYTES, OperatorSpec
from dmca.storage.arrays import StoredArray
from dmca.storage.matrix import TiledMatrix
from dmca.storage.partition import DENSE_CELLS_PER_ENTRY, choose_tile_width

# These three fix the groups of blocks that share a partial sum of W' H, and so the rounding.
_MIN_ENTRIES_PER_SUM_ROW = 32  # fewer entries would cost less than zeroing and adding the sum
_MAX_GROUP_ENTRIES = 2**22  # a group is the smallest task, so this bounds the critical path
_MAX_PENDING_SUM_BYTES = 96 * MB  # for smaller groups; each level of the tree holds one sum

_TEMPORARY_COPIES = 3  # a block function's temporaries, as a multiple of its operands and outputs
_MAX_TILE_WIDTH = 2**16


class PassInput(NamedTuple):
    """An array that tasks read. If `is_broadcast`, each reads all rows and not only its blocks'."""

    array: FactorArray
    is_broadcast: bool


@dataclass
class BlockPass:
    """One pass over the `blocks` of `domain`, built up operand by operand."""

    domain: str
    blocks: list[slice]
    inputs: list[PassInput] = field(default_factory=list)
    outputs: list[OutputSpec] = field(default_factory=list)
    row_products: list[RowProduct] = field(default_factory=list)
    transpose_products: list[TransposeProduct] = field(default_factory=list)
    operators: dict[OperatorSpec, MatrixOperator] = field(default_factory=dict)
    constant_bytes: int = 0  # of numpy operands, which every task receives whole
    column_ranges: Sequence[slice | None] = (None,)  # of the task grid; None for whole rows

    def add_operand(self, operand: Any) -> Any:
        """Return the placeholder that tasks resolve to their block's part of `operand`."""
        if isinstance(operand, Factor):
            return BlockOperand(self._add_input(operand, self.domain, is_broadcast=False))
        if isinstance(operand, PersistedValue):
            self.inputs.append(PassInput(operand.array, is_broadcast=True))
            return ValueOperand(len(self.inputs) - 1)
        if isinstance(operand, TileOperand):
            other = operand.operator.get_other_domain(self.domain)
            indices = tuple(self._add_input(each, other, True) for each in operand.column_factors)
            return TileIterator(self._add_operator(operand.operator), indices)
        if isinstance(operand, Product):
            return self._add_product(operand.operator, operand.factor)
        if isinstance(operand, np.ndarray):
            self.constant_bytes += operand.nbytes
        return operand

    def add_output(self, output: OutputSpec, min_task_count: float = 1) -> None:
        """Add an output H, and fuse each W' H that leaves the pass `min_task_count` tasks.

        Any other product is computed by a later pass, which needs H to be kept.
        """
        row_shape = output.row_shape if output.clusters is None else (output.clusters,)
        fused = [
            operator
            for operator in output.operators
            if not operator.has_row_blocks(operator.get_other_domain(self.domain))
            and 2 ** self._get_group_depth(operator, row_shape) >= min_task_count
        ]
        for operator in fused:
            self._add_transpose(operator, len(self.outputs), output.clusters, row_shape)
        keep = output.keep or len(fused) < len(output.operators)
        self.outputs.append(replace(output, operators=(), keep=keep))

    def add_transpose_product(self, product: Product) -> None:
        """Add W' H for a factor H of this domain that already exists."""
        factor = product.factor
        source = self.add_operand(factor)
        row_shape = () if factor.is_vector else (factor.width,)
        self._add_transpose(product.operator, source, factor.clusters, row_shape)

    def split_columns(self, range_count: int) -> None:
        """Split a pass that only computes one W' H into up to `range_count` ranges of tiles."""
        [product] = self.transpose_products
        tile_width = self._get_tile_width(product)
        size = tile_width * ceil(ceil(product.row_count / tile_width) / range_count)
        if size < product.row_count:
            self.column_ranges = split_range(product.row_count, size)

    @property
    def matrices(self) -> dict[str, TiledMatrix]:
        return {operator.matrix.key: operator.matrix for operator in self.operators.values()}

    @property
    def work(self) -> float:
        """The cost in sparse entries, of which each element of a row product counts as one."""
        element_count = self.blocks[-1].stop * sum(each.width for each in self.row_products)
        return element_count + sum(map(_estimate_work, self.matrices.values()))

    @property
    def max_depth(self) -> int:
        """The depth in the tree of blocks below which the pass cannot be split into tasks."""
        return min([self._tree_depth, *(product.depth for product in self.transpose_products)])

    @property
    def streams_factors(self) -> bool:
        """Whether some W H reads H from storage, a range of rows at a time."""
        arrays = (self.inputs[product.input_index].array for product in self.row_products)
        return any(isinstance(array, StoredArray) for array in arrays)

    @property
    def broadcast_bytes(self) -> int:
        """The size of the in-memory arrays that every task reads whole."""
        arrays = [array for array, is_broadcast in self.inputs if is_broadcast]
        in_memory = (array for array in arrays if not isinstance(array, StoredArray))
        return self.constant_bytes + sum(int(array.nbytes) for array in in_memory)

    @property
    def data_bytes(self) -> int:
        """The size of all inputs and outputs, without the tiles."""
        input_bytes = sum(prod(array.shape) * array.dtype.itemsize for array, _ in self.inputs)
        output_bytes = self.blocks[-1].stop * sum(output.row_bytes for output in self.outputs)
        return self.constant_bytes + input_bytes + output_bytes

    @property
    def prepared_block_bytes(self) -> int:
        """The memory of a block's tiles and products, while it waits for the block function."""
        tile_bytes = sum(map(self._get_tile_bytes, self.operators))
        return self.blocks[0].stop * self._product_row_bytes + tile_bytes + 1

    @property
    def task_bytes(self) -> int:
        """An estimate of the peak memory of one task that processes a block at a time."""
        columns = self.column_ranges[0]
        return self._block_bytes + sum(
            _estimate_sum_bytes(product, product.row_count if columns is None else columns.stop)
            for product in self.transpose_products
        )

    @property
    def min_task_bytes(self) -> int:
        """The value of `task_bytes` if each W' H gets its own pass, split by columns."""
        sum_bytes = (
            _estimate_sum_bytes(product, self._get_tile_width(product))
            for product in self.transpose_products
        )
        return min(self._block_bytes + max(sum_bytes, default=0), self.task_bytes)

    @property
    def _tree_depth(self) -> int:
        return (len(self.blocks) - 1).bit_length()

    @property
    def _block_bytes(self) -> int:
        row_bytes = self._product_row_bytes + sum(output.row_bytes for output in self.outputs)
        streamed_row_bytes = 0
        for array, is_broadcast in self.inputs:
            array_row_bytes = prod(array.shape[1:]) * array.dtype.itemsize
            if not is_broadcast:
                row_bytes += array_row_bytes
            elif isinstance(array, StoredArray):
                streamed_row_bytes += array_row_bytes
        temporary_bytes = max(
            _TEMPORARY_COPIES * self.blocks[0].stop * row_bytes,
            max(map(self._get_transform_bytes, self.operators), default=0),
            3 * _MAX_TILE_WIDTH * streamed_row_bytes,
        )
        return MB + self.prepared_block_bytes + temporary_bytes

    @property
    def _product_row_bytes(self) -> int:
        return sum(product.width * product.operator.itemsize for product in self.row_products)

    def _get_tile_width(self, product: TransposeProduct) -> int:
        return choose_tile_width(product.row_count, self.operators[product.operator].matrix.dense)

    def _get_tile_bytes(self, spec: OperatorSpec) -> int:
        entry_count = self.operators[spec].matrix.max_block_entries[self.domain]
        return min(entry_count * spec.entry_bytes, MAX_LOADED_BYTES)

    def _get_transform_bytes(self, spec: OperatorSpec) -> int:
        """Return the temporary memory of reading a row block. Dense tiles are read one by one."""
        matrix, byte_count = self.operators[spec].matrix, 2 * self._get_tile_bytes(spec)
        if not matrix.dense:
            return byte_count
        width = choose_tile_width(matrix.shape[1 - matrix.domains.index(self.domain)], dense=True)
        return min(byte_count, 4 * self.blocks[0].stop * width * spec.itemsize)

    def _add_product(self, operator: MatrixOperator, factor: Factor) -> BlockOperand | RowProduct:
        if not operator.has_row_blocks(self.domain):  # an earlier pass has computed it
            return self.add_operand(factor.products[operator.key])
        index = self._add_input(factor, operator.get_other_domain(self.domain), is_broadcast=True)
        spec, is_one_hot = self._add_operator(operator), factor.clusters is not None
        self.row_products.append(
            RowProduct(spec, index, factor.width, is_one_hot, factor.is_vector)
        )
        return self.row_products[-1]

    def _add_transpose(
        self,
        operator: MatrixOperator,
        source: int | BlockOperand,
        clusters: int | None,
        row_shape: tuple[int, ...],
    ) -> None:
        spec, depth = self._add_operator(operator), self._get_group_depth(operator, row_shape)
        row_count = min(operator.matrix.shape)
        product = TransposeProduct(spec, source, clusters is not None, row_count, row_shape, depth)
        self.transpose_products.append(product)

    def _get_group_depth(self, operator: MatrixOperator, row_shape: tuple[int, ...]) -> int:
        """Return the depth of the subtrees that share a partial sum; the data alone decide it."""
        row_count, work = min(operator.matrix.shape), _estimate_work(operator.matrix)
        sum_bytes = 4 * row_count * prod(row_shape)
        memory_depth = max(
            _MAX_PENDING_SUM_BYTES // sum_bytes, ceil(log2(1 + work / _MAX_GROUP_ENTRIES))
        )
        work_depth = int(log2(max(work / (_MIN_ENTRIES_PER_SUM_ROW * row_count), 1)))
        return min(max(min(memory_depth, work_depth), 1), self._tree_depth)

    def _add_input(self, factor: Factor, domain: str, is_broadcast: bool) -> int:
        if factor.domain != domain or factor.array is None:
            raise ValueError(f"A pass over {self.domain} needs a kept factor of {domain} here.")
        self.inputs.append(PassInput(factor.array, is_broadcast))
        return len(self.inputs) - 1

    def _add_operator(self, operator: MatrixOperator) -> OperatorSpec:
        matrix = operator.matrix
        if not operator.has_row_blocks(self.domain):
            raise ValueError(f"{matrix.display_name} has no row blocks along {self.domain}.")
        entry_bytes = np.dtype(operator.dtype).itemsize + (0 if matrix.dense else 4)
        transforms = matrix.transforms + operator.transforms
        spec = OperatorSpec(
            matrix.key,
            matrix.domains[0],
            operator.dtype,
            transforms,
            entry_bytes,
            operator.is_cached,
        )
        self.operators[spec] = operator
        return spec


def _estimate_sum_bytes(product: TransposeProduct, range_size: int) -> int:
    """Return the memory of the partial sums of `range_size` rows, and of the finished ranges."""
    pending_rows = (2 + product.depth / 2) * range_size
    return int((pending_rows + product.row_count - range_size) * product.row_bytes)


def _estimate_work(matrix: TiledMatrix) -> float:
    return prod(matrix.shape) / DENSE_CELLS_PER_ENTRY if matrix.dense else matrix.n_entries
