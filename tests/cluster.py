"""Dask clusters for tests, which listen on loopback only."""

import logging

from distributed import Client, LocalCluster

# The workers are threads of this process, so patches apply to them.
CLUSTER_OPTIONS = {
    "n_workers": 2,
    "threads_per_worker": 1,
    "processes": False,
    "memory_limit": "4GB",
    "protocol": "tcp",
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "scheduler_kwargs": {"dashboard": False},
    "silence_logs": logging.CRITICAL,
}


def start_cluster(**options):
    return LocalCluster(**CLUSTER_OPTIONS | options)


def start_client(**options):
    """Return a client of a new cluster, which is closed with it."""
    return Client(**CLUSTER_OPTIONS | options)
