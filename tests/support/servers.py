"""Real servers on the loopback interface."""

import re
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class FileServer(ThreadingHTTPServer):
    """Serves a folder over HTTP/1.1, and notes what it is asked.

    Attributes:
        ranges: Whether it serves them.
        sizes: Whether it sends Content-Length.
        status: If set, the answer to every request.
        withheld: Bytes that it leaves off the end of each body that is longer than that.
        admits: Whether Content-Length then tells the true, shorter length.
        requests: The method, target and range of each request.
    """

    def __init__(self, folder, *, ranges=True, sizes=True):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.ranges, self.sizes = folder, ranges, sizes
        self.status, self.withheld, self.admits = None, 0, False
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.reset()

    def reset(self):
        self.requests, self.connections, self.bytes_sent = [], set(), 0


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):  # a client may stop listening
            super().handle()

    def log_message(self, *args):
        pass

    def do_GET(self):
        server = self.server
        server.requests.append((self.command, self.path, self.headers["Range"]))
        server.connections.add(self.client_address)
        path = server.folder / unquote(urlsplit(self.path).path).lstrip("/")
        if server.status or not path.is_file():
            self.send_error(server.status or 404)
            return
        status = path.stat()
        start, end = self._begin(status.st_size)
        sent = end - start
        if self.command == "GET" and sent > server.withheld:
            sent -= server.withheld
        declared = sent if server.admits else end - start
        self.send_header("ETag", f'"{status.st_mtime_ns}"')
        if server.sizes:
            self.send_header("Content-Length", declared)
        if not server.sizes or sent < declared:
            self.send_header("Connection", "close")
        self.end_headers()
        if self.command == "GET" and sent:
            server.bytes_sent += sent
            with path.open("rb") as file:
                self.connection.sendfile(file, start, sent)

    do_HEAD = do_GET

    def _begin(self, size):
        asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")
        if not (asked and self.server.ranges):
            self.send_response(200)
            return 0, size
        start, end = min(int(asked[1]), size), min(int(asked[2]) + 1, size)
        self.send_response(206)
        self.send_header("Content-Range", f"bytes {start}-{end - 1}/{size}")
        return start, end


@contextmanager
def serving(folder, **options):
    """Run a `FileServer`."""
    with FileServer(folder, **options) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()


@contextmanager
def s3_server():
    """Run moto's S3 server, and give the options with which s3fs reaches it and nothing else."""
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        yield {
            "endpoint_url": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
            "key": "dummy",
            "secret": "dummy",
            "client_kwargs": {"region_name": "eu-west-1"},
        }
    finally:
        server.stop()
