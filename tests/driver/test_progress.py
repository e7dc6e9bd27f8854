import io
import re
import sys
import threading
import time

import pandas as pd
import pytest

from dmca.cli import main
from dmca.datasets import planted
from dmca.driver.context import FitContext, IterationStats
from dmca.io.opening import open_binary
from dmca.resources import progress
from dmca.resources.cluster import create_scheduler
from dmca.resources.scheduler import limit_threads
from tests.cluster import start_client


@pytest.fixture(params=["terminal", "notebook", "log file"])
def destination(request, monkeypatch):
    for name in "_INTERACTIVE_INTERVAL", "_EARLY_LOG_INTERVAL":
        monkeypatch.setattr(progress, name, 0.01)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    if request.param == "notebook":
        monkeypatch.setitem(sys.modules, "ipykernel", None)
    return request.param


def replace_stderr(monkeypatch, is_terminal=False):
    stream = io.StringIO(newline="")
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    return stream


def wait_for_text(stream, text):
    deadline = time.monotonic() + 30
    while text not in stream.getvalue():
        assert time.monotonic() < deadline, stream.getvalue()
        time.sleep(0.005)


@pytest.mark.parametrize(("tol", "percentages"), [(0, [0, 10, 20]), (1e-3, [0, 10, 33])])
def test_progress_shows_stage_fraction_and_time(destination, monkeypatch, tol, percentages):
    stream = replace_stderr(monkeypatch, destination == "terminal")

    def run_step(state, iteration):
        wait_for_text(stream, f"refit 1 of 2 > sweeps: {percentages[iteration]}%")
        if iteration == 2:
            raise KeyboardInterrupt
        return state, IterationStats(0.1**iteration)

    store = planted((9, 9), 2).build().store
    with pytest.raises(KeyboardInterrupt), FitContext(store, progress=True) as context:
        context.announce_stages("refit", 2)
        context.run_stage("refit", context.iterate, "sweeps", run_step, 0, max_iter=10, tol=tol)
    assert "dmca-progress" not in [thread.name for thread in threading.enumerate()]
    line = r"\[0:00:\d\d\] [^\r\n]+"
    expected = rf"({line}\n)+" if destination == "log file" else rf"({line}\r)+ +\r"
    assert re.fullmatch(expected, stream.getvalue())


def test_stages_of_a_command_share_their_start_time(destination, monkeypatch):
    stream, monotonic = replace_stderr(monkeypatch, destination == "terminal"), time.monotonic
    with progress.share_start_time():
        monkeypatch.setattr(time, "monotonic", lambda: monotonic() + 20)
        with (
            progress.ProgressDisplay("hidden", is_enabled=False),
            progress.ProgressDisplay("export"),
        ):
            wait_for_text(stream, "] export")
    assert "[0:00:0" not in stream.getvalue() and "hidden" not in stream.getvalue()


@pytest.fixture
def step_lines(monkeypatch):
    """The line that the display would show at the end of each step."""
    lines = []

    class RecordingDisplay(progress.ProgressDisplay):
        def __init__(display, *arguments):
            super().__init__(*arguments)

            class Steps(list):
                def remove(self, step):
                    lines.append(display._format_line(sys.maxsize).partition("] ")[2])
                    super().remove(step)

            display._steps = Steps()

    for module in "dmca.data.multinetwork", "dmca.driver.context":
        monkeypatch.setattr(f"{module}.ProgressDisplay", RecordingDisplay)
    return lines


@pytest.mark.parametrize("file_name", ["edges.csv", "edges.csv.gz"])
def test_import_and_export_show_the_fraction_of_each_step(step_lines, tmp_path, file_name):
    entries = planted((60, 40), 2).links["row", "column"].tocoo()
    edges = pd.DataFrame({"user": entries.row, "film": entries.col, "weight": entries.data})
    edges.to_csv(path := tmp_path / file_name, index=False)
    arguments = ["--link", "user", "film", str(path), "--out", str(tmp_path / "result")]
    assert main(["fit", "-k", "2", "--no-test", *arguments]) == 0
    steps = [f"reading {file_name}", "sorting user-film", "tiling user-film"]
    assert {f"import ({step}: 100%)" for step in steps} <= set(step_lines)
    assert {"export (clusters.user.tsv: 100%)", "export (tables.xlsx: 100%)"} <= set(step_lines)
    assert any(re.fullmatch(r"report \(pass \d+: 100%\)", line) for line in step_lines)


def test_reading_shows_the_position_in_the_file(tmp_path):
    (path := tmp_path / "edges.csv").write_bytes(bytes(10**6))
    with progress.ProgressDisplay("import") as display, open_binary(path) as stream:
        for percentage in 25, 50, 75, 100:
            stream.read(250_000)
            assert display._format_step() == f"reading edges.csv: {percentage}%"


def wait_for_file(path):
    deadline = time.monotonic() + 30
    while not path.exists():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@pytest.mark.parametrize("has_cluster", [False, True])
def test_a_graph_shows_the_fraction_of_finished_tasks(has_cluster, monkeypatch, tmp_path):
    monkeypatch.setattr(progress, "_EARLY_LOG_INTERVAL", 0.01)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)

    class ReleasingStream(io.StringIO):
        def write(self, text):
            if "scan (tasks: 75%)" in text:
                (tmp_path / "release").touch()
            return super().write(text)

    monkeypatch.setattr(sys, "stderr", ReleasingStream())
    calls = [(int,), (int,), (int,), (wait_for_file, tmp_path / "release")]
    options = {"n_workers": 1, "threads_per_worker": 4, "processes": False}
    with (
        start_client(**options) if has_cluster else limit_threads(4),
        create_scheduler() as scheduler,
        progress.ProgressDisplay("scan"),
    ):
        assert scheduler.map_calls("test", calls, 4) == [0, 0, 0, None]
