"""Start a JupyterHub with dask-gateway, and fit in the dmca kernel as a user would."""

import json
import os
import secrets
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path

import requests
import websocket

HOST, USER, TOKEN = "127.0.0.1:8000", "root", secrets.token_hex()
HEADERS = {"Authorization": f"token {TOKEN}"}
CONFIG = f"""
c.JupyterHub.bind_url = "http://{HOST}"
c.JupyterHub.hub_bind_url = "http://127.0.0.1:8081"
c.ConfigurableHTTPProxy.api_url = "http://127.0.0.1:8001"
c.JupyterHub.authenticator_class = "dummy"
c.Authenticator.allow_all = True
c.JupyterHub.spawner_class = "simple"
c.SimpleLocalProcessSpawner.home_dir_template = "{Path.cwd()}/home"
c.Spawner.args = ["--allow-root"]
c.Spawner.http_timeout = 300
c.JupyterHub.services.append({{"name": "check", "api_token": "{TOKEN}"}})
scopes = ["admin:users", "admin:servers", "access:servers"]
c.JupyterHub.load_roles.append({{"name": "check", "services": ["check"], "scopes": scopes}})
load_subconfig("{os.environ["CHECKOUT"]}/deploy/jupyterhub/gateway_service.py")
"""
ON_THREADS = """
import dmca
data = dmca.datasets.planted((100_000, 10_000), 8, degree=15).build("data.zarr")
expected = dmca.MCA(8).fit(data).labels_
"""
CLUSTERS = {
    "a local cluster": """
from distributed import LocalCluster
cluster = LocalCluster(
    n_workers=2,
    threads_per_worker=1,
    security=True,
    dashboard_address="127.0.0.1:0",
    scheduler_kwargs={"dashboard": False},
)
""",
    "dask-gateway": """
from dask_gateway import GatewayCluster
cluster = GatewayCluster()
cluster.scale(2)
""",
}
ON_CLUSTER = """
import json
from urllib.request import urlopen
with cluster.get_client() as client:
    client.wait_for_workers(2)
    labels = dmca.MCA(8).fit(data).labels_
    assert min(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) > 0
    assert all(address.startswith("tls://") for address in client.nthreads())
    servers = client.run(
        lambda dask_worker: (dask_worker.http_server.address, dask_worker.http_server.port)
    )
    scheduler = client.run_on_scheduler(
        lambda dask_scheduler: (dask_scheduler.http_server.address, dask_scheduler.http_server.port)
    )
    for host, port in (scheduler, *servers.values()):
        assert host == "127.0.0.1", host
        paths = json.load(urlopen(f"http://{host}:{port}/sitemap.json"))["paths"]
        assert paths == ["/sitemap.json"], paths
assert all((labels[domain] == expected[domain]).all() for domain in expected)
"""


def send_request(method, path, **options):
    response = requests.request(method, f"http://{HOST}{path}", headers=HEADERS, **options)
    response.raise_for_status()
    return response


def wait_until(condition):
    deadline = time.monotonic() + 300
    while time.monotonic() < deadline:
        with suppress(requests.RequestException):
            if condition():
                return
        time.sleep(0.5)
    raise TimeoutError("The hub did not respond within 300 seconds.")


def execute_cell(channel, code):
    """Run `code` in the kernel, and return its standard output."""
    header = {"msg_id": uuid.uuid4().hex, "msg_type": "execute_request", "version": "5.3"}
    request = {"header": header, "parent_header": {}, "metadata": {}, "channel": "shell"}
    channel.send(json.dumps(request | {"content": {"code": code, "silent": False}}))
    output = ""
    while True:
        message = json.loads(channel.recv())
        if message["parent_header"].get("msg_id") != header["msg_id"]:
            continue
        content = message["content"]
        if message["msg_type"] == "error":
            raise RuntimeError("\n".join(content["traceback"]))
        if content.get("name") == "stdout":
            output += content["text"]
        if content.get("execution_state") == "idle":
            return output.strip()


def check_clusters():
    wait_until(lambda: send_request("GET", "/services/dask-gateway/api/health"))
    send_request("POST", f"/hub/api/users/{USER}")
    send_request("POST", f"/hub/api/users/{USER}/server")
    wait_until(lambda: send_request("GET", f"/hub/api/users/{USER}").json()["server"])
    kernel = send_request("POST", f"/user/{USER}/api/kernels", json={"name": "dmca"}).json()["id"]
    channel = websocket.create_connection(
        f"ws://{HOST}/user/{USER}/api/kernels/{kernel}/channels", header=HEADERS, timeout=900
    )
    execute_cell(channel, ON_THREADS)
    for name, start in CLUSTERS.items():
        execute_cell(channel, start)
        execute_cell(channel, ON_CLUSTER)
        print(f"On {name}: the labels of threads, TLS, and no HTTP routes.")
        execute_cell(channel, "cluster.close()")


if __name__ == "__main__":
    Path("jupyterhub_config.py").write_text(CONFIG)
    path = f"{sys.prefix}/bin:{sys.prefix}/node_modules/.bin:{os.environ['PATH']}"
    with open("hub.log", "w") as log:
        environment = os.environ | {"PATH": path, "DMCA_GATEWAY_USER": USER}
        hub = subprocess.Popen(["jupyterhub"], stdout=log, stderr=log, env=environment)
    try:
        check_clusters()
    except BaseException:
        print(Path("hub.log").read_text()[-6000:])
        raise
    finally:
        hub.terminate()
