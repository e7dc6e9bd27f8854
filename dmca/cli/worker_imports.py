"""The preload module of the fork server. Importing it changes the process; do not import it."""

import gc
import os
from importlib import import_module

from dmca.cli.signals import ignore_interrupts

ignore_interrupts()
gc.disable()
# dask sets these for the workers that it spawns; BLAS reads them when it is loaded.
os.environ.update(OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
for module_name in (
    "distributed",
    "scipy.linalg",
    "dmca.cli.workers",
    "dmca.resources.plugins",
    "dmca.solvers.assign.solver",
    "dmca.analysis.significance",
    "dmca.analysis.binning",
    "dmca.report.cluster_table",
    "dmca.report.embedding_sample",
    "dmca.report.node_selection",
    "dmca.report.xlsx",
):
    import_module(module_name)
# The first call of any kernel initialises numba, which takes longer than loading all the others.
kernels = import_module("dmca.kernels.random")
kernels.draw_uniform(kernels.derive_seed(0), 0, 1, 1)
gc.freeze()  # a collection in a worker would copy the pages that it shares with this process
gc.enable()
