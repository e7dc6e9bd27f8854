"""Small jobs, where the start of the process counts: the import, the help, the demo and cora.

python -m benchmarks.start_up DATA [--repeats 9]
"""

import argparse
import compileall
import os
import sys
import tempfile
from functools import partial
from pathlib import Path
from subprocess import DEVNULL, check_call

import numpy as np

import dmca
from benchmarks.harness import DMCA, format_table, measure_time


def run_demo(output_directory: str, is_first: bool) -> None:
    """With `is_first`, numba's cache is empty, as after an install. Python's bytecode is not."""
    command = [*DMCA, "demo", "--out", output_directory, "--overwrite", "--quiet"]
    with tempfile.TemporaryDirectory() as cache_directory:
        check_call(
            command, env=os.environ | {"NUMBA_CACHE_DIR": cache_directory} if is_first else None
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory that holds cora")
    parser.add_argument("--repeats", type=int, default=9)
    args = parser.parse_args()
    compileall.compile_dir(Path(dmca.__file__).parent, quiet=1)  # as pip does
    link = args.data / "cora/link.paper.word.tsv.gz"
    network = args.data / "cora/network.paper.tsv.gz"
    data = dmca.MultiNetwork({("paper", "word"): link}, {"paper": network})
    process = partial(partial, check_call, stdout=DEVNULL)
    with tempfile.TemporaryDirectory() as out:
        fit = [*DMCA, "fit", "--link", "paper", "word", link, "--network", "paper", network]
        fit += ["-k", "7", "--out", out, "--overwrite", "--quiet"]
        jobs = [
            ("python -c 'import dmca'", process([sys.executable, "-c", "import dmca"]), 0.3),
            ("dmca --help", process([*DMCA, "--help"]), 0.3),
            ("the first dmca demo", partial(run_demo, out, is_first=True), 8),
            ("dmca demo", partial(run_demo, out, is_first=False), None),
            ("MCA(7).fit", partial(dmca.MCA(7, progress=False).fit, data), 0.5),
            ("dmca fit --no-test", process([*fit, "--no-test"]), 4),
            ("dmca fit", process(fit), None),
        ]
        rows = []
        for name, job, target in jobs:
            job()  # compiles the kernels
            seconds = [measure_time(job).seconds for _ in range(args.repeats)]
            rows.append([name, *np.quantile(seconds, [0, 0.5, 1]), target])
    print(format_table(["seconds", "minimum", "median", "maximum", "target"], rows))


if __name__ == "__main__":
    main()
