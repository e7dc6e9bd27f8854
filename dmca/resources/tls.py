"""Keeps one dead TLS peer from closing all the other connections of a dask process.

With OpenSSL 3.4 or later, Python leaves a failed write in the thread's error queue, and then blames
it on every healthy socket: https://github.com/python/cpython/issues/148594.
"""

import ssl
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from dmca.resources.runtime import SharedContext


@contextmanager
def _patch_stream_closing() -> Iterator[None]:
    from tornado.iostream import SSLIOStream

    context, close_fd = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), SSLIOStream.close_fd

    def close_and_clear_errors(stream: SSLIOStream) -> None:
        close_fd(stream)
        # A new connection is the one public call that empties the queue without failing.
        context.wrap_bio(ssl.MemoryBIO(), ssl.MemoryBIO(), server_side=True)

    SSLIOStream.close_fd = close_and_clear_errors  # type: ignore[method-assign, assignment]
    try:
        yield
    finally:
        SSLIOStream.close_fd = close_fd  # type: ignore[method-assign]


_workaround = SharedContext(_patch_stream_closing)


def protect_connections(address: str = "tls://") -> AbstractContextManager[None]:
    """Return a context that applies the workaround, if connections to `address` need it."""
    is_tls = address.partition("://")[0] in ("tls", "gateway", "wss")
    return _workaround if is_tls and ssl.OPENSSL_VERSION_INFO >= (3, 4) else nullcontext()


def dask_setup(_: Any) -> None:
    """Apply the workaround for the life of a process, as `--preload dmca.resources.tls`."""
    protect_connections().__enter__()
