import os
from pathlib import Path

import pytest

REFERENCE_DIRECTORY = Path(__file__).resolve().parents[2] / "shared"

# For the whole process, finalisers included: with no credentials, nothing can reach the real S3.
for name in [name for name in os.environ if name.startswith("AWS_")]:
    del os.environ[name]
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["AWS_CONFIG_FILE"] = os.environ["AWS_SHARED_CREDENTIALS_FILE"] = os.devnull


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(config, items):
    """Expand `slow_variants`, and leave the slow tests out of a run that names no tests."""
    seen_functions = set()
    for item in items:
        if item.get_closest_marker("slow_variants"):
            if item.function in seen_functions:
                item.add_marker("slow")
            seen_functions.add(item.function)
    if config.args_source == pytest.Config.ArgsSource.TESTPATHS and not config.option.markexpr:
        config.option.markexpr = "not slow"


@pytest.fixture(scope="session")
def shared():
    """The reference data beside the checkout; tests that need it skip when it is absent."""
    if not REFERENCE_DIRECTORY.is_dir():
        pytest.skip("no reference data beside the checkout")
    return REFERENCE_DIRECTORY


@pytest.fixture(params=["one tile", "small tiles", "row blocks on both axes"])
def tiling(request, monkeypatch):
    """Tile small matrices as large ones are tiled."""
    if request.param != "one tile":
        monkeypatch.setattr("dmca.storage.partition.MAX_BLOCK_SIZE", 7)
        monkeypatch.setattr("dmca.storage.partition.MAX_TILE_WIDTH", {False: 16, True: 11})
    if request.param == "row blocks on both axes":
        monkeypatch.setattr("dmca.storage.partition.MAX_SMALL_DOMAIN_SIZE", 1)
