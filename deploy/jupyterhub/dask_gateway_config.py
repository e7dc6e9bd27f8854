"""Clusters for the hub's users, from the environment of the dmca kernel."""

import os

c = get_config()  # noqa: F821

c.DaskGateway.address = "127.0.0.1:8011"
c.Proxy.address = "127.0.0.1:8010"
c.Proxy.prefix = "/services/dask-gateway"
c.DaskGateway.authenticator_class = "dask_gateway_server.auth.JupyterHubAuthenticator"

# Processes on this machine, all under the gateway's own account. Do not use LocalBackend, which
# would run each as its user: in version 2026.3 it changes the owner of / and then fails.
c.DaskGateway.backend_class = "dask_gateway_server.backends.local.UnsafeLocalBackend"
c.ClusterConfig.worker_cores = 1
c.ClusterConfig.worker_memory = "2G"
c.ClusterConfig.idle_timeout = 3600

# The gateway gives each cluster TLS credentials, but dask's HTTP routes have no authentication.
c.ClusterConfig.environment = {
    f"DASK_DISTRIBUTED__{role}__HTTP__ROUTES": "[]" for role in ("SCHEDULER", "WORKER")
}

# The gateway's defaults are dask-scheduler and dask-worker, which dask no longer installs.
dask = f"{os.environ['DMCA_ENVIRONMENT']}/bin/dask"
tls_preload = ["--preload", "dmca.resources.tls"]  # one dead peer would close every TLS connection
c.ClusterConfig.scheduler_cmd = [dask, "scheduler", "--no-dashboard", *tls_preload]
c.ClusterConfig.worker_cmd = [dask, "worker", "--no-dashboard", *tls_preload]
