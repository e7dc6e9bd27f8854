"""The sums of a matrix along both of its domains."""

import numpy as np

from dmca.array.factor import Factor, OutputSpec
from dmca.array.operator import MatrixOperator
from dmca.driver.context import FitContext


def compute_degrees(context: FitContext, W: MatrixOperator) -> tuple[dict[str, Factor], float]:
    """Return W 1 and W' 1 by domain, and 1' W 1, from one read of W."""
    major, minor = W.get_stored_orientation()
    outputs = [OutputSpec(), OutputSpec(operators=[W] if minor != major else [], keep=False)]
    major_degrees, major_ones, total = context.map_blocks(
        major, _sum_degrees, W @ create_ones(context, minor), outputs=outputs
    )
    degrees = {major: major_degrees}
    if minor != major:
        degrees[minor] = context.multiply(minor, W @ major_ones)
    return degrees, total


def create_ones(context: FitContext, domain: str) -> Factor:
    """Return the vector with a 1 for each node of `domain`."""
    return context.map_blocks(domain, _create_ones_block, outputs=[OutputSpec()])[0]


def _create_ones_block(nodes: slice) -> tuple[np.ndarray, None]:
    return np.ones(nodes.stop - nodes.start, np.float32), None


def _sum_degrees(nodes: slice, degrees: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    return degrees, np.ones_like(degrees), float(degrees.sum(dtype=np.float64))
