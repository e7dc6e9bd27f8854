"""Counter-based random numbers, and weighted sampling by Walker's alias method.

A random number is a hash of a seed and two indices, so it depends on neither tiling nor scheduler.
"""

import hashlib

import numpy as np

from dmca.kernels.jit import compile_kernel, inline_kernel

type AliasTables = tuple[np.ndarray, np.ndarray, np.ndarray]


def derive_seed(*parts: object) -> np.uint64:
    """Return the seed of an independent stream, such as `derive_seed(seed, "start", domain)`."""
    text = "\0".join(str(part) for part in parts)
    return np.uint64(int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest()))


@inline_kernel
def _hash_to_uniform(seed: np.uint64, first: int, second: int) -> float:
    """Return the SplitMix64 finalizer of a seed and two indices, scaled to (0, 1)."""
    z = seed + np.uint64(first) * np.uint64(0x9E3779B97F4A7C15)
    z += np.uint64(second) * np.uint64(0xD1B54A32D192ED03)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    z ^= z >> np.uint64(31)
    return (np.float64(z >> np.uint64(41)) + 0.5) / 2.0**23


def draw_uniform(seed: np.uint64, start: int, stop: int, width: int) -> np.ndarray:
    """Return `width` float32 values in (0, 1) for each node index in `range(start, stop)`."""
    out = np.empty((stop - start, width), np.float32)
    _fill_uniform_rows(seed, start, out)
    return out


@compile_kernel
def _fill_uniform_rows(seed: np.uint64, start: int, out: np.ndarray) -> None:
    for row in range(out.shape[0]):
        for column in range(out.shape[1]):
            out[row, column] = _hash_to_uniform(seed, start + row, column)


def draw_uniform_for_pairs(seed: np.uint64, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return one float32 value in (0, 1) for each ordered pair of indices (first[i], second[i])."""
    out = np.empty(len(first), np.float32)
    _fill_uniform_pairs(seed, first, second, out)
    return out


@compile_kernel
def _fill_uniform_pairs(
    seed: np.uint64, first: np.ndarray, second: np.ndarray, out: np.ndarray
) -> None:
    for pair in range(len(first)):
        out[pair] = _hash_to_uniform(seed, first[pair], second[pair])


def build_alias_tables(weights: np.ndarray, offsets: np.ndarray) -> AliasTables:
    """Return (offsets, probabilities, aliases) for each `weights[offsets[d]:offsets[d + 1]]`.

    A draw from distribution d picks an index i of its range uniformly. It returns i with
    probability `probabilities[i]`, and otherwise `aliases[i]`.
    """
    probabilities = np.ones(len(weights), np.float32)
    aliases = np.arange(len(weights), dtype=np.int32)
    stacks = np.empty((2, len(weights)), np.int32)
    _pair_aliases(weights.astype(np.float64), offsets, stacks[0], stacks[1], probabilities, aliases)
    return offsets, probabilities, aliases


@compile_kernel
def _pair_aliases(
    scaled: np.ndarray,
    offsets: np.ndarray,
    underfull: np.ndarray,
    overfull: np.ndarray,
    probabilities: np.ndarray,
    aliases: np.ndarray,
) -> None:
    """Scale each distribution to a mean of 1, and fill each index below 1 from one above 1."""
    for distribution in range(len(offsets) - 1):
        start, stop, total = offsets[distribution], offsets[distribution + 1], 0.0
        for index in range(start, stop):
            total += scaled[index]
        underfull_count = overfull_count = 0
        for index in range(start, stop):
            scaled[index] /= total / (stop - start)
            if scaled[index] < 1:
                underfull[underfull_count] = index
                underfull_count += 1
            else:  # includes the NaN of a distribution without weight
                overfull[overfull_count] = index
                overfull_count += 1
        while underfull_count > 0 and overfull_count > 0:
            index, alias = underfull[underfull_count - 1], overfull[overfull_count - 1]
            probabilities[index], aliases[index] = scaled[index], alias
            scaled[alias] -= 1 - scaled[index]
            if scaled[alias] < 1:
                underfull[underfull_count - 1] = alias
                overfull_count -= 1
            else:
                underfull_count -= 1


def draw_from_alias_tables(
    tables: AliasTables, distributions: np.ndarray, uniforms: np.ndarray
) -> np.ndarray:
    """Return an index from each of `distributions`, using the float64 `uniforms` in [0, 1)."""
    indices = np.empty(len(distributions), np.int32)
    _draw_aliases(*tables, distributions, uniforms, indices)
    return indices


@compile_kernel
def _draw_aliases(
    offsets: np.ndarray,
    probabilities: np.ndarray,
    aliases: np.ndarray,
    distributions: np.ndarray,
    uniforms: np.ndarray,
    out: np.ndarray,
) -> None:
    for draw in range(len(distributions)):
        distribution = distributions[draw]
        position = uniforms[draw] * (offsets[distribution + 1] - offsets[distribution])
        offset = np.int64(position)
        index = offsets[distribution] + offset
        is_alias = position - offset >= probabilities[index]
        out[draw] = index + is_alias * (aliases[index] - index)
