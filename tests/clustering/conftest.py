import numpy as np
import pytest

import dmca
from dmca.driver.context import FitContext


@pytest.fixture
def context(monkeypatch):
    """A context whose domain "row" has 100 nodes in several blocks."""
    monkeypatch.setattr("dmca.storage.partition.MAX_BLOCK_SIZE", 16)
    with FitContext(dmca.MultiNetwork({("row", "column"): np.eye(100, 5)}).store) as context:
        assert len(context.executor.blocks["row"]) > 1
        yield context
