"""Runs dask-gateway as a service of the hub. Load it from jupyterhub_config.py."""

import os
import sys
from pathlib import Path

c = get_config()  # noqa: F821

c.JupyterHub.services.append(
    {
        "name": "dask-gateway",
        "url": "http://127.0.0.1:8010",
        "display": False,
        "user": os.environ.get("DMCA_GATEWAY_USER", "dask-gateway"),  # users' code runs as this
        "command": [
            *(sys.executable, "-m", "dask_gateway_server"),
            *("--config", str(Path(__file__).with_name("dask_gateway_config.py"))),
        ],
        "environment": {"DMCA_ENVIRONMENT": os.environ.get("DMCA_ENVIRONMENT", "/opt/dmca")},
    }
)

# Every user may start clusters, also from a kernel, which has its server's token.
access = "access:services!service=dask-gateway"
c.JupyterHub.load_roles.append({"name": "user", "scopes": ["self", access]})
c.Spawner.server_token_scopes = ["users:activity!user", "access:servers!server", access]
