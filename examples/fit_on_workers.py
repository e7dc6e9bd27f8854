"""Fit a store on dask workers, with a checkpoint from which an interrupted fit resumes.

Usage: python fit_on_workers.py [STORE [SCHEDULER_ADDRESS]]
"""

import sys

import dask
from distributed import Client

import dmca

# Without TLS, any user of this machine could run code on the workers. HTTP has no authentication.
LOCAL_OPTIONS = {
    "n_workers": 2,
    "threads_per_worker": 1,
    "security": True,
    "dashboard_address": "127.0.0.1:0",
    "scheduler_kwargs": {"dashboard": False},
}
dask.config.set({f"distributed.{role}.http.routes": [] for role in ("scheduler", "worker")})

if __name__ == "__main__":  # workers on this machine import this file
    if len(sys.argv) > 1:
        data = dmca.MultiNetwork.open(sys.argv[1])
    else:
        data = dmca.datasets.planted((50_000, 5_000), 8).build("data.zarr", overwrite=True)
    with Client(sys.argv[2]) if len(sys.argv) > 2 else Client(**LOCAL_OPTIONS):
        model = dmca.MCA(memory="2GB", scratch=".", checkpoint="checkpoint").fit(data)
    print(model.n_clusters_, model.usage_)
    model.save("model.zarr", overwrite=True)
