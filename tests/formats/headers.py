"""Edits the description of a store, model or checkpoint."""

import hashlib
import json
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def edit_header(location):
    """Yield the root attribute `dmca` of a container, and write it back with a valid digest."""
    path = Path(location, "zarr.json")
    metadata = json.loads(path.read_text())
    header = metadata["attributes"]["dmca"]
    yield header
    text = json.dumps(header["content"], sort_keys=True)
    header["digest"] = hashlib.sha256(text.encode()).hexdigest()
    path.write_text(json.dumps(metadata))
