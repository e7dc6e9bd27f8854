import os
import subprocess
import sys
from inspect import signature

import numpy as np
import pytest

from dmca.kernels import precompile
from dmca.kernels.tiling import compute_word_checksum

CHILD = """
import argparse, multiprocessing, pathlib, sys
import numpy as np
from dmca.cli import precompiler
from dmca.kernels import precompile, tiling

precompile.SIGNATURES_PATH = pathlib.Path(sys.argv[1])
precompiler.get_process_cpu_count = lambda: 2
for memory, expected_count in ("1GB", 0), (None, 1), (None, 0):
    with precompiler.run_precompiler(argparse.Namespace(memory=memory, threads=None, workers=None)):
        assert len(children := multiprocessing.active_children()) == expected_count
        for child in children:
            child.join()
tiling.compute_word_checksum(np.zeros(1, np.uint16))
assert not tiling.compute_word_checksum.stats.cache_misses
"""


def test_each_listed_signature_matches_a_kernel():
    signatures = list(precompile.iter_signatures())
    assert len(signatures) > 10
    for kernel, argument_types in signatures:
        signature(kernel.py_func).bind(*argument_types)
    compute_word_checksum(np.zeros(1, np.uint16))
    assert any(
        (compute_word_checksum, each) in signatures for each in compute_word_checksum.signatures
    )


@pytest.mark.skipif(sys.platform != "linux", reason="the process is forked")
def test_the_first_command_fills_the_cache_in_a_child_process(tmp_path):
    (path := tmp_path / "signatures.txt").write_text("tiling:compute_word_checksum (uint16[::1],)")
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    subprocess.run([sys.executable, "-c", CHILD, path], env=environment, check=True)
