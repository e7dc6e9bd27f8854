import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pandas as pd
import pytest

from tests.stored import read_named_entries

EDGES = pd.DataFrame({"source": ["a", "b"], "target": ["x", "y"]})


@pytest.fixture
def base_url(tmp_path):
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_url_query_does_not_hide_the_suffix(tmp_path, base_url):
    for name in ("a.csv", "a.csv.gz"):
        EDGES.to_csv(tmp_path / name, index=False)
    EDGES.to_parquet(tmp_path / "a.parquet")
    for name in ("a.csv", "a.csv.gz", "a.parquet"):
        assert read_named_entries(f"{base_url}/{name}?signature=a/b.c*") == {
            ("a", "x"): 1,
            ("b", "y"): 1,
        }
