import asyncio
import socket
from contextlib import nullcontext

import pytest
from distributed.security import Security
from tornado.iostream import IOStream, StreamClosedError

from dmca.resources import cluster
from dmca.resources.tls import protect_connections
from tests.cluster import start_client


def test_a_dead_peer_leaves_other_connections_open():
    security = Security.temporary()
    server = security.get_listen_args("scheduler")["ssl_context"]
    client = security.get_connection_args("worker")["ssl_context"]

    def create_connection():
        server_stream, client_stream = map(IOStream, socket.socketpair())
        return asyncio.gather(
            server_stream.start_tls(True, server), client_stream.start_tls(False, client)
        )

    async def exchange_messages():
        (to_dead, dead), (to_healthy, healthy) = (
            await create_connection(),
            await create_connection(),
        )
        dead.close()
        with pytest.raises(StreamClosedError):
            await to_dead.write(b"ping")
        response = to_healthy.read_bytes(3)
        await healthy.write(b"yes")
        assert await response == b"yes"
        healthy.close()
        to_healthy.close()

    with protect_connections():
        asyncio.run(exchange_messages())


def test_connections_are_protected_while_a_run_waits_for_workers(monkeypatch):
    events = []
    monkeypatch.setattr(
        cluster, "protect_connections", lambda _: events.append("protect") or nullcontext()
    )
    monkeypatch.setattr(
        cluster.ClusterScheduler, "refresh_workers", lambda _: events.append("wait")
    )
    with start_client() as client, cluster.ClusterScheduler(client):
        assert events == ["protect", "wait"]
