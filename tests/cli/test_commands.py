import json
import re
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow
import pytest

import dmca
from dmca.cli import main
from dmca.datasets import planted
from dmca.metrics import nmi
from dmca.resources.scheduler import get_thread_count

TRUTH = planted({"paper": 150, "word": 90}, 3, networks=["paper"], noise=0.3)
INPUTS = ["--link", "paper", "word", "link.csv", "--network", "paper", "network.csv"]


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matrices = {"link": TRUTH.links["paper", "word"], "network": TRUTH.networks["paper"]}
    for name, matrix in matrices.items():
        entries = matrix.tocoo()
        lines = zip(entries.row, entries.col, entries.data, strict=True)
        (tmp_path / f"{name}.csv").write_text("".join(f"{i:03},{j:03},{w}\n" for i, j, w in lines))


def read_clusters(output_directory, domain="paper"):
    return pd.read_csv(f"{output_directory}/clusters.{domain}.tsv", sep="\t", dtype={"node": str})


def test_fit_writes_all_result_files(tmp_path):
    assert main(["fit", *INPUTS, "--out", "out"]) == 0
    table = read_clusters("out")
    assert table["node"].tolist() == [f"{i:03}" for i in range(150)]
    assert nmi(TRUTH.labels["paper"], table["cluster"]) > 0.95
    associations = pd.read_csv("out/associations.tsv", sep="\t")
    assert associations["significant"].tolist() == [True] * 3
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert summary["n_clusters"] == {"paper": 3, "word": 3}
    assert summary["stop_reason"] == "converged"
    assert {path.name for path in (tmp_path / "out").iterdir()} == {
        *summary["files"],
        "summary.json",
    }
    np.testing.assert_array_equal(dmca.load("out/model.zarr").labels_["paper"], table["cluster"])


def test_fit_of_imported_store_equals_fit_of_files(capsys):
    assert main(["import", "data.zarr", *INPUTS]) == 0
    assert main(["info", "data.zarr", "--memory", "1GB"]) == 0
    assert "budget: 1GB" in capsys.readouterr().out
    options = ["-k", "3", "-k", "word=4", "--no-test"]
    assert main(["fit", "data.zarr", *options, "--out", "stored"]) == 0
    assert main(["fit", *INPUTS, *options, "--out", "direct"]) == 0
    pd.testing.assert_frame_equal(read_clusters("stored"), read_clusters("direct"))
    assert read_clusters("stored", "word")["cluster"].nunique() == 4
    assert pd.read_csv("stored/associations.tsv", sep="\t")["q_value"].isna().all()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("arguments", "estimator"),
    [
        ("--solver multiplicative", dmca.MCA(3, solver="multiplicative")),
        ("--paper --seed 1 --max-iter 9", dmca.MCA.from_paper(3, random_state=1, max_iter=9)),
        ("--method fnmtf", dmca.FNMTF(3)),
    ],
    ids=["multiplicative", "paper", "fnmtf"],
)
@pytest.mark.slow_variants
def test_method_options_select_the_estimator(arguments, estimator):
    assert main(["fit", *INPUTS, "-k", "3", "--no-test", "--out", "out", *arguments.split()]) == 0
    expected = estimator.fit(
        dmca.MultiNetwork({("paper", "word"): "link.csv"}, {"paper": "network.csv"})
    )
    model = dmca.load("out/model.zarr")
    assert type(model) is type(expected)
    assert model.history_ == expected.history_
    np.testing.assert_array_equal(read_clusters("out")["cluster"], expected.labels_["paper"])


def test_demo_recovers_the_planted_clusters(capsys):
    assert main(["demo", "--no-test"]) == 0
    output = capsys.readouterr().out
    assert "author: 1,500 nodes in 6 clusters" in output
    scores = re.search(r"perfect\): author (\S+), paper (\S+), word (\S+)", output).groups()
    assert min(map(float, scores)) >= 0.95


@pytest.mark.parametrize(
    ("arguments", "function_name"),
    [
        ("demo", "fit._run_demo"),
        ("fit data.zarr --out out", "fit._run_fit"),
        ("import data.zarr", "store._run_import"),
        ("info data.zarr", "store._run_info"),
        ("eqtl --genotype a --expression b --out out", "genomics._run_eqtl"),
        ("enrich out --domain gene --gene-sets a", "genomics._run_enrich"),
    ],
)
def test_threads_option_applies_only_during_the_command(arguments, function_name, monkeypatch):
    def get_thread_counts():
        return get_thread_count(), pyarrow.cpu_count()

    initial_counts, counts = get_thread_counts(), []
    monkeypatch.setattr(f"dmca.cli.{function_name}", lambda _: counts.append(get_thread_counts()))
    assert main([*arguments.split(), "--threads", "37"]) == 0
    assert counts == [(37, 37)]
    assert get_thread_counts() == initial_counts


def test_threads_option_rejects_zero(capsys):
    with pytest.raises(SystemExit):
        main(["demo", "--threads", "0"])
    assert "--threads: '0' is not a positive integer" in capsys.readouterr().err


def test_allocator_is_configured_only_in_a_dedicated_process(monkeypatch):
    calls, handler = [], signal.getsignal(signal.SIGTERM)
    monkeypatch.setattr("dmca.resources.process.configure_allocator", lambda: calls.append(1))
    assert main(["import", "data.zarr", *INPUTS]) == 0
    assert not calls
    assert signal.getsignal(signal.SIGTERM) is handler
    monkeypatch.setattr("dmca.cli.program._configure_process", lambda *_: calls.append(1))
    monkeypatch.setattr(sys, "argv", ["dmca", "info", "data.zarr"])
    assert main() == 0
    assert len(calls) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--link", "paper", "word", "absent.csv"], "absent.csv"),
        (["--link", "paper", "link.csv"], "two domains and a file"),
        ([], "Give either a STORE"),
        (["nowhere.zarr"], "no dmca store"),
        ([*INPUTS, "-k", "seven"], "-k seven"),
        ([*INPUTS, "-k", "papers=3"], "'papers'"),
        ([*INPUTS, "--memory", "10MB"], "at least"),
    ],
)
def test_invalid_input_gets_a_message_and_creates_no_output(arguments, message, capsys, tmp_path):
    assert main(["fit", *arguments, "--out", "out"]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_parser_does_not_import_numpy():
    code = "import sys, dmca.cli.program as p; p.build_parser(); print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


IMPORT_CHECK = """
import sys
import dask.array
from dmca.cli import main
from dmca.storage.arrays import write_array

main(["demo", "--quiet", "-k", "5"])
write_array("checkpointed-factor", dask.array.ones((4, 2)))
print({"distributed", "matplotlib", "scipy.stats", "sklearn.metrics"} & sys.modules.keys())
"""


@pytest.mark.slow
def test_a_local_fit_imports_no_slow_library_that_it_does_not_need(tmp_path):
    output = subprocess.check_output([sys.executable, "-c", IMPORT_CHECK], text=True, cwd=tmp_path)
    assert output.strip() == "set()"


FORK_CHECK = """
import os, sys
import dmca.cli.store

def print_worker_state(args):
    from dmca.cli.workers import open_cluster
    from dmca.resources.scheduler import get_active_client

    with open_cluster(args):
        states = get_active_client().run(
            lambda: (os.getppid(), "dmca.cli.worker_imports" in sys.modules)
        )
    [(parent_id, is_preloaded)] = set(states.values())
    print(len(states), parent_id != os.getpid(), is_preloaded)

dmca.cli.store._run_info = print_worker_state
sys.exit(dmca.cli.main())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="other systems spawn their workers")
@pytest.mark.slow
def test_workers_are_forked_with_their_libraries_loaded():
    command = [sys.executable, "-c", FORK_CHECK, "info", "data.zarr", "--workers", "2"]
    assert subprocess.check_output(command, text=True).split() == ["2", "True", "True"]
