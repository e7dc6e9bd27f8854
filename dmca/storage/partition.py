"""The sizes of blocks and tiles. They depend on the data alone, never on the memory budget."""

from math import ceil

from dmca._types import DomainPair

MAX_SMALL_DOMAIN_SIZE = 2**18  # up to this many nodes, a task can hold partial sums for all
MAX_BLOCK_SIZE = 2**15
MAX_TILE_WIDTH = {False: 2**16, True: 2**12}  # by whether the matrix is dense
ROW_BLOCK_ENTRIES = 2**21
DENSE_CELLS_PER_ENTRY = 4  # a dense cell costs about a quarter of a sparse entry
_MIN_PARALLEL_ENTRIES = 400_000  # below this, a further thread costs more than it saves
_PARALLEL_BLOCK_COUNT = 32  # blocks grow to ROW_BLOCK_ENTRIES only once there are this many


def choose_major_axes(domains: DomainPair, shape: tuple[int, int]) -> list[int]:
    """Return the axes along which a matrix is stored: the longer one, or both if both are long."""
    if domains[0] == domains[1]:
        return [0]
    if min(shape) > MAX_SMALL_DOMAIN_SIZE:
        return [0, 1]
    return [0] if shape[0] >= shape[1] else [1]


def choose_block_size(node_count: int, entry_count: float) -> int:
    """Return the nodes per block for a domain whose row blocks hold `entry_count` in total."""
    block_count = max(
        ceil(node_count / MAX_BLOCK_SIZE),
        ceil(entry_count / ROW_BLOCK_ENTRIES),
        min(ceil(entry_count / _MIN_PARALLEL_ENTRIES), _PARALLEL_BLOCK_COUNT),
        1,
    )
    if block_count > 1:
        block_count += block_count % 2
    return ceil(node_count / block_count)


def choose_tile_width(node_count: int, dense: bool) -> int:
    """Return the minor nodes per tile: offsets fit in 16 bits, and dense tiles in megabytes."""
    return ceil(node_count / ceil(node_count / MAX_TILE_WIDTH[dense]))
