"""The cluster that `--workers` starts admits only its owner."""

import json
from argparse import Namespace
from http.client import HTTPConnection

import psutil
import pytest
from distributed import Client
from distributed.security import Security

from dmca.cli.workers import open_cluster


@pytest.fixture(scope="module")
def client():
    with open_cluster(Namespace(memory="2GB", scheduler=None, workers=1)):
        yield Client.current()


@pytest.fixture(scope="module")
def addresses(client):
    """The addresses of the scheduler, the nanny and the worker."""
    nanny = client.cluster.workers[0]
    return client.scheduler.address, nanny.address, nanny.worker_address


def test_the_owner_can_submit_tasks(client):
    assert client.submit(abs, -1).result() == 1


@pytest.mark.parametrize("protocol", ["tcp", "tls"])
def test_connection_without_the_key_is_rejected(client, addresses, protocol):
    from distributed.comm import connect

    options = Security.temporary().get_connection_args("client") if protocol == "tls" else {}
    for address in addresses:
        assert address.startswith("tls://127.0.0.1:")
        with pytest.raises((OSError, RuntimeError)):
            client.sync(connect, address.replace("tls", protocol), timeout=0.3, **options)


def test_all_sockets_are_on_loopback_and_the_key_is_in_no_arguments(client):
    process = psutil.Process(client.cluster.workers[0].pid)
    connections = [*process.net_connections(), *psutil.Process().net_connections()]
    sockets = [each for each in connections if each.status == "LISTEN"]
    assert {each.laddr.ip for each in sockets} == {"127.0.0.1"}
    assert "PRIVATE KEY" not in str([process.cmdline(), process.environ()])


def test_the_http_servers_have_no_routes(client):
    ports = client.run(lambda dask_worker: dask_worker.http_server.port).values()
    assert client.cluster.scheduler.http_server.address == "127.0.0.1"
    for port in (client.cluster.scheduler.http_server.port, *ports):
        connection = HTTPConnection("127.0.0.1", port)
        connection.request("GET", "/sitemap.json")
        assert json.load(connection.getresponse()) == {"paths": ["/sitemap.json"]}
        connection.close()
