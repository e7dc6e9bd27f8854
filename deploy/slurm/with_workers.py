"""Run a dmca command on workers that are Slurm jobs.

python with_workers.py --jobs 10 --cores 8 --job-memory 16GB fit data.zarr --out result
"""

import argparse
import os
import sys

import dask
from dask_jobqueue import SLURMCluster

from dmca.cli import main


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0], allow_abbrev=False)
    parser.add_argument("--jobs", type=int, default=4, help="workers (default: 4)")
    parser.add_argument("--cores", type=int, default=8, help="of each (default: 8)")
    parser.add_argument("--job-memory", default="16GB", help="of each (default: 16GB)")
    parser.add_argument("--walltime", default="04:00:00", help="of each (default: 04:00:00)")
    parser.add_argument("--queue", help="the partition")
    parser.add_argument("--interface", help="the network between the nodes, such as ib0")
    parser.add_argument("command", nargs=argparse.REMAINDER, help="what follows the word dmca")
    return parser.parse_args()


def run_on_cluster(args: argparse.Namespace) -> int:
    with (
        # dask's HTTP servers have no authentication, so they get no routes and no dashboard.
        dask.config.set({"distributed.scheduler.http.routes": []}),
        SLURMCluster(
            n_workers=args.jobs,
            cores=args.cores,
            processes=1,  # threads share one cache and one copy of the factors
            memory=args.job_memory,
            walltime=args.walltime,
            queue=args.queue,
            interface=args.interface,
            # Without TLS, anyone who can reach the scheduler can run code as you.
            security=True,
            shared_temp_directory=os.getcwd(),
            scheduler_options={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            worker_extra_args=["--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
            job_script_prologue=[
                *(dask.config.get("jobqueue.slurm.job-script-prologue", None) or []),
                "export DASK_DISTRIBUTED__WORKER__HTTP__ROUTES='[]'",
            ],
        ) as cluster,
        cluster.get_client(),
    ):
        # Replaces workers that reach their time limit.
        cluster.adapt(minimum_jobs=args.jobs, maximum_jobs=args.jobs)
        return main(args.command)


if __name__ == "__main__":
    sys.exit(run_on_cluster(parse_arguments()))
