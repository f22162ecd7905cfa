import functools
import http.server
import itertools
import threading

import pytest


@pytest.fixture
def prepared(cli, tmp_path):
    """Run `prepare` into a new folder. Returns that folder, and what the command printed."""
    numbers = itertools.count()

    def call(kind, source, *options, status=0):
        out = tmp_path / f"store{next(numbers)}"
        return out, cli("prepare", kind, "--source", source, "--out", out, *options, status=status)

    return call


@pytest.fixture
def serve():
    """Start a web server on this machine, for a folder. Returns its address."""
    servers = []

    def start(folder, handler=http.server.SimpleHTTPRequestHandler):
        bound = functools.partial(handler, directory=folder)
        servers.append(http.server.ThreadingHTTPServer(("127.0.0.1", 0), bound))
        threading.Thread(target=servers[-1].serve_forever, args=[0.01]).start()
        return f"http://127.0.0.1:{servers[-1].server_port}/"

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()
