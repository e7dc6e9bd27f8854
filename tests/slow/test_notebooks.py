"""The notebooks run in a real kernel, and a fit there shows progress and can be interrupted."""

from pathlib import Path

import nbformat
import pytest
from jupyter_client.manager import start_new_kernel
from nbclient import NotebookClient

NOTEBOOKS = sorted(Path(__file__).resolve().parents[2].glob("notebooks/*.ipynb"))
FILE_PARAMETERS = """
LINK, NETWORK = "{0}/link.csv", "{0}/network.csv"
TABLES = {{"gene": "{0}/expression.tsv"}}
FILES = {{"genotype": "{0}/genotype.tsv", "expression": "{0}/expression.tsv"}}
"""


@pytest.mark.parametrize("data", ["generated", "files"])
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook(path, data, input_directory, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells), "Commit it without outputs."
    (parameters,) = (c for c in notebook.cells if "parameters" in c.metadata.get("tags", ()))
    parameters.source += FILE_PARAMETERS.format(input_directory) * (data == "files")
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    nbformat.write(notebook, tmp_path / path.name)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert {"image/png", "text/html"} <= {kind for o in outputs for kind in o.get("data", ())}
    assert not [output.text for output in outputs if "Warning" in output.get("text", "")]


@pytest.fixture
def kernel(tmp_path):
    manager, client = start_new_kernel(cwd=str(tmp_path))

    def run_cell(code, interrupt_at=None):
        """Return the cell's error as text, or None."""
        interrupts = []

        def handle_output(message):
            if (
                interrupt_at
                and not interrupts
                and interrupt_at in message["content"].get("text", "")
            ):
                interrupts.append(manager.interrupt_kernel())

        reply = client.execute_interactive(code, output_hook=handle_output, timeout=120)["content"]
        return None if reply["status"] == "ok" else f"{reply['ename']}: {reply['evalue']}"

    yield run_cell
    client.stop_channels()
    manager.shutdown_kernel()


SETUP_CODE = """
import threading, time, distributed, dmca
if {workers}:
    client = distributed.Client(n_workers=2, threads_per_worker=1, dashboard_address="127.0.0.1:0")
data = dmca.datasets.planted((4000, 300), 6).build("data.zarr")
before = dmca.MCA(6).fit(data).labels_["row"]
"""
ENDLESS_FIT_CODE = (
    "dmca.MCA(6, solver='multiplicative', tol=0, max_iter=10**6, n_init=100).fit(data)"
)
IDLE_CHECK_CODE = """
assert not [thread for thread in threading.enumerate() if thread.name.startswith("dmca")]
for _ in range(300 * {workers}):
    if not client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)):
        break
    time.sleep(0.1)
else:
    assert not {workers}, "tasks are left on the cluster"
"""


@pytest.mark.parametrize("workers", [False, True], ids=["threads", "cluster"])
def test_progress_shows_and_an_interrupt_leaves_everything_usable(kernel, workers):
    assert kernel(SETUP_CODE.format(workers=workers)) is None
    for _ in range(3):
        assert kernel(ENDLESS_FIT_CODE, interrupt_at="(pass ").startswith("KeyboardInterrupt")
        assert kernel(IDLE_CHECK_CODE.format(workers=workers)) is None
    assert kernel("assert (dmca.MCA(6).fit(data).labels_['row'] == before).all()") is None
    if workers:
        assert kernel("assert len(client.nthreads()) == 2; client.close()") is None
