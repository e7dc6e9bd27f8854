import subprocess
import sys

import pandas as pd
import pytest

import dmca


@pytest.fixture(scope="session")
def input_directory(tmp_path_factory):
    """A directory of input files in the formats that users have."""
    import anndata

    directory = tmp_path_factory.mktemp("inputs")
    truth = dmca.datasets.planted((300, 120), 3, networks=["row"])
    link, network = truth.links["row", "column"], truth.networks["row"]
    for name, matrix, prefixes in (
        ("link", link, ("r", "c")),
        ("network", network, ("r", "r")),
        ("new", link[:5], ("new", "c")),
    ):
        entries = matrix.tocoo()
        source, target = (
            [f"{prefix}{i}" for i in indices]
            for prefix, indices in zip(prefixes, entries.coords, strict=True)
        )
        edges = pd.DataFrame({"source": source, "target": target, "weight": entries.data})
        edges.to_csv(directory / f"{name}.csv", index=False)
    anndata.AnnData(link).write_h5ad(directory / "counts.h5ad")
    truth.build(directory / "data.zarr")
    dmca.genomics.simulate(120, 200, 300, 3).save(directory)
    return directory


@pytest.fixture
def run_python(tmp_path):
    """A function that runs a script in an empty directory and returns its standard output."""

    def run_script(*arguments):
        command = [sys.executable, *map(str, arguments)]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    return run_script
