import json
import os
import shutil
import subprocess
import sys
from itertools import cycle
from pathlib import Path
from signal import SIGINT, SIGKILL, SIGTERM
from typing import NamedTuple

import numpy as np
import pytest
from sklearn.base import clone

import dmca
from tests.cluster import start_client
from tests.fault_tolerance import signal_injector
from tests.fault_tolerance.cases import (
    THOROUGH,
    assert_same_fit,
    interrupt_fit,
    read_result,
    thorough_only,
    write_edges,
    write_store,
)

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

PHASES = {
    "import": SIGTERM,
    "fit": SIGKILL,
    "test": SIGTERM,
    "export": SIGINT,
    "publishing": SIGKILL,
}
STOPS_PER_PHASE = int(os.environ.get("DMCA_STOPS", 8 if THOROUGH else 1))


class RunRecord(NamedTuple):
    status: int
    errors: str
    events: list[str]


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("stops")


@pytest.fixture(scope="module")
def inputs(directory):
    return write_edges(directory)


@pytest.fixture(scope="module")
def fit_arguments(inputs):
    return ["fit", *inputs, "-k", "4", "--quiet", "--out"]


@pytest.fixture(scope="module")
def run_forked(fit_arguments, directory):
    """Runs commands in forks of one process, which first writes "earlier" with another seed."""
    with subprocess.Popen(
        [
            sys.executable,
            signal_injector.__file__,
            *fit_arguments,
            directory / "earlier",
            "--seed",
            "1",
        ],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | {"TMPDIR": str(directory)},
    ) as process:

        def send_request(*arguments, stop_at=None, signal=SIGKILL):
            request = [str(word) for word in arguments], stop_at, signal
            print(json.dumps(request), file=process.stdin, flush=True)
            return RunRecord(*json.loads(process.stdout.readline()))

        assert send_request("info", directory / "earlier").status == 2
        yield send_request


class Job:
    """A command that replaces an earlier result, and its events when it is not interrupted."""

    def __init__(self, run_forked, arguments, earlier, output_directory):
        self._run_forked, self._arguments, self._earlier, self.output_directory = (
            run_forked,
            arguments,
            earlier,
            output_directory,
        )
        shutil.copytree(earlier, output_directory)
        status, errors, self.events = run_forked(*arguments, output_directory, "--overwrite")
        assert status == 0, errors
        self._old, self._new = read_result(earlier), read_result(output_directory)
        assert self._old != self._new
        self.pass_count = self.events.count("pass")

    def get_phase_events(self, phase):
        def find_event(text, start=0):
            return next(n for n in range(start, len(self.events)) if text in self.events[n])

        if phase in ("fit", "test"):
            saves = [n for n, event in enumerate(self.events) if "checkpoint/fit" in event]
            fitted = max(n for n in saves if n < find_event("/draft"))
            return (
                range(find_event("pass"), fitted)
                if phase == "fit"
                else range(fitted, find_event("/draft"))
            )
        if phase == "import":
            return range(find_event("pass"))
        complete = find_event("replaces.json")
        return (
            range(find_event("/draft"), complete)
            if phase == "export"
            else range(complete, len(self.events))
        )

    def stop_and_resume(self, output_directory, stop_at, signal):
        """Return the number of passes that ran twice."""
        shutil.copytree(self._earlier, output_directory)
        stopped = self._run_forked(
            *self._arguments, output_directory, "--overwrite", stop_at=stop_at, signal=signal
        )
        assert stopped.status in (0, -signal) or "Give --resume" in stopped.errors, stopped.errors
        assert "Traceback" not in stopped.errors
        if (output_directory / "summary.json").exists():
            assert read_result(output_directory) in (self._old, self._new)
        else:  # only while complete new files are moved in
            assert list(output_directory.glob(".dmca-work/*/draft/summary.json"))
        resumed = self._run_forked(
            *self._arguments, output_directory, "--resume", "--memory", "900MB"
        )
        if "the result of other data or parameters" in resumed.errors:  # nothing was saved yet
            resumed = self._run_forked(*self._arguments, output_directory, "--overwrite")
        assert resumed.status == 0, resumed.errors
        assert read_result(output_directory) == self._new
        assert sorted(os.listdir(output_directory)) == sorted(os.listdir(self.output_directory))
        return (stopped.events + resumed.events).count("pass") - self.pass_count


@pytest.fixture(scope="module")
def full_job(run_forked, fit_arguments, directory):
    return Job(run_forked, fit_arguments, directory / "earlier", directory / "full")


@pytest.fixture(scope="module")
def short_job(run_forked, fit_arguments, directory):
    arguments = [*fit_arguments[:-1], "--no-test", "--paper", "--max-iter", 2, "--out"]
    return Job(run_forked, arguments, directory / "earlier", directory / "short")


@pytest.mark.parametrize(
    ("phase", "signal"),
    [
        pytest.param(phase, signal, marks=() if signal == default_signal else thorough_only)
        for phase, default_signal in PHASES.items()
        for signal in (SIGKILL, SIGTERM, SIGINT)
    ],
)
@pytest.mark.slow
def test_interrupted_run_resumes_to_the_same_files(request, tmp_path, phase, signal):
    job = request.getfixturevalue("full_job" if phase in ("fit", "test") else "short_job")
    for event in select_evenly(job.get_phase_events(phase), STOPS_PER_PHASE):
        repeated_passes = job.stop_and_resume(tmp_path / str(event), event, signal)
        assert repeated_passes <= signal_injector.PASSES_PER_SAVE + job.pass_count // 4


@thorough_only
def test_signals_at_random_times(full_job, tmp_path):
    seconds = json.loads((full_job.output_directory / "summary.json").read_text())["seconds"]
    delays = np.random.default_rng(0).uniform(0.05, seconds, 3 * STOPS_PER_PHASE)
    for number, (delay, signal) in enumerate(zip(delays, cycle((SIGTERM, SIGINT, SIGKILL)))):
        full_job.stop_and_resume(tmp_path / str(number), delay, signal)


def select_evenly(events, count):
    return sorted({events[(2 * n + 1) * len(events) // (2 * count)] for n in range(count)})


@pytest.mark.slow
def test_interrupted_import_is_not_a_valid_store(run_forked, inputs, tmp_path):
    complete = run_forked("import", tmp_path / "complete.zarr", *inputs)
    digest = dmca.MultiNetwork.open(tmp_path / "complete.zarr").store.matrices["row", "row"].digest
    start = next(n for n, event in enumerate(complete.events) if "generation" in event)
    published = max(n for n, event in enumerate(complete.events) if "os.rename" in event)
    for event in (*select_evenly(range(start, published), STOPS_PER_PHASE), published):
        path = tmp_path / f"{event}.zarr"
        assert run_forked("import", path, *inputs, stop_at=event).status == -SIGKILL
        with pytest.raises(dmca.InputError, match=r"incomplete|no dmca store"):
            dmca.MCA(4).fit(path)
        assert run_forked("import", path, *inputs).status == 0
        assert len(list(path.glob("generation-*"))) == 1
        assert dmca.MultiNetwork.open(path).store.matrices["row", "row"].digest == digest


@pytest.mark.slow
def test_killed_import_preserves_the_previous_store(run_forked, inputs, tmp_path):
    path = tmp_path / "data.zarr"
    assert run_forked("import", path, *inputs[:4]).status == 0
    shutil.copytree(path, tmp_path / "trial.zarr")
    events = run_forked("import", tmp_path / "trial.zarr", *inputs, "--overwrite").events
    published = max(n for n, event in enumerate(events) if "os.rename" in event)
    assert run_forked("import", path, *inputs, "--overwrite", stop_at=published).status == -SIGKILL
    assert not dmca.MultiNetwork.open(path).store.networks


@pytest.mark.parametrize(
    "model",
    [
        dmca.MCA.from_paper(4, max_iter=4),
        pytest.param(dmca.MCA(4, solver="multiplicative", max_iter=8), marks=thorough_only),
        pytest.param(dmca.MCA(n_init=2), marks=thorough_only),
        pytest.param(dmca.FNMTF(), marks=thorough_only),
        pytest.param(dmca.FNMTF.from_paper(4), marks=thorough_only),
    ],
)
def test_a_fit_resumes_with_other_workers_and_another_budget(model, store, tmp_path, monkeypatch):
    expected = clone(model).fit(store)
    pass_count = expected.usage_["passes"]
    for interrupted_pass in select_evenly(range(pass_count // 2, pass_count), 3 if THOROUGH else 1):
        model.set_params(checkpoint=tmp_path / str(interrupted_pass), memory="4GB")
        interrupt_fit(model, store, interrupted_pass)
        with (
            start_client(n_workers=3),
            monkeypatch.context() as patch,
        ):
            patch.setattr("dmca.array.spilling.LARGE_FACTOR_BYTES", 0)
            model.set_params(memory="1GB").fit(store)
        assert_same_fit(model, expected)
        # On the cluster, each W' H that threads fuse into another pass has a pass of its own.
        assert model.usage_["passes"] <= 2 * (pass_count - interrupted_pass) + pass_count // 4


def test_checkpoint_of_another_run_is_rejected(store, tmp_path):
    model = dmca.MCA.from_paper(4, max_iter=4, checkpoint=tmp_path)
    interrupt_fit(model, store, 5)
    saved = Path(tmp_path, "fit/zarr.json").read_text()
    other = write_store(None, dmca.datasets.planted((400, 240), networks=["row"], random_state=1))
    with pytest.raises(dmca.InputError, match="differs in: data"):
        model.fit(other)
    for name, value, word in ("n_clusters", 5, None), ("random_state", 1, "seed"), ("eta", 9, None):
        with pytest.raises(dmca.InputError, match=f"differs in: {word or name}"):
            clone(model).set_params(**{name: value}).fit(store)
    assert Path(tmp_path, "fit/zarr.json").read_text() == saved
