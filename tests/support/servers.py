"""Real servers on the loopback interface."""

import hashlib
import json
import re
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import fsspec
import pytest


class FileServer(ThreadingHTTPServer):
    """Serves a folder over HTTP/1.1, and notes what it is asked.

    Attributes:
        ranges: Whether it serves them.
        sizes: Whether it sends Content-Length.
        status: If set, the answer to every request.
        withheld: Bytes that it leaves off the end of each body that is longer than that.
        admits: Whether Content-Length then tells the true, shorter length.
        delay: Seconds before each answer.
        rate: If set, the bytes a second that all connections share.
        hook: Called with each request's handler. It returns True if it has answered.
        requests: The method, target and range of each request.
    """

    request_queue_size = 64

    def __init__(self, folder, *, ranges=True, sizes=True, delay=0, rate=None, hook=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.ranges, self.sizes = folder, ranges, sizes
        self.status, self.withheld, self.admits = None, 0, False
        self.delay, self.rate, self.hook = delay, rate, hook
        self._link, self._free_at = threading.Lock(), 0
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.reset()

    def reset(self):
        self.requests, self.connections, self.bytes_sent = [], set(), 0

    def transmit(self, connection, file, start, count):
        """Send a part of a file, as fast as the link allows."""
        step = 1 << 16 if self.rate else count
        ready = time.perf_counter()
        for offset in range(start, start + count, step):
            length = min(step, start + count - offset)
            with self._link:
                self.bytes_sent += length
                if self.rate:  # a thread that wakes a little late may catch up
                    begins = max(self._free_at, ready, time.perf_counter() - 0.005)
                    ready = self._free_at = begins + length / self.rate
            time.sleep(max(ready - time.perf_counter(), 0))
            connection.sendfile(file, offset, length)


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
        time.sleep(server.delay)
        if server.hook and server.hook(self):
            return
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
            with path.open("rb") as file:
                server.transmit(self.connection, file, start, sent)

    do_HEAD = do_GET

    def asked(self, size):
        """Return the start and end of the range that is asked for, if one is."""
        asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")
        return asked and (min(int(asked[1]), size), min(int(asked[2]) + 1, size))

    def answer(self, status, body=b"", *, cut=None, **headers):
        """Answer for a hook, and hang up after `cut` bytes. `_` in a header's name is `-`."""
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body[:cut])
            self.close_connection = cut is not None and cut < len(body)
        return True

    def answer_with(self, data, span=None, **options):
        """Answer with a file's bytes: those of `span`, or else those that are asked for."""
        if not (span := span or self.asked(len(data))):
            return self.answer(200, data, **options)
        told = f"bytes {span[0]}-{span[1] - 1}/{len(data)}"
        return self.answer(206, data[slice(*span)], **{"Content_Range": told, **options})

    def _begin(self, size):
        if not (self.asked(size) and self.server.ranges):
            self.send_response(200)
            return 0, size
        start, end = self.asked(size)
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


def hub(files):
    """Return a hook that is enough of the Hugging Face Hub for its client to read `org/repo`."""

    def hook(request):
        path = unquote(urlsplit(request.path).path)
        if path.startswith("/api/"):
            listing = [
                {"type": "file", "path": name, "size": len(data), "oid": "0" * 40}
                for name, data in files.items()
            ]
            found = listing if "/tree/" in path else {"id": "org/repo"}
            return request.answer(200, json.dumps(found).encode())
        if (data := files.get(path.removeprefix("/org/repo/resolve/main/"))) is None:
            return request.answer(404)
        return request.answer_with(data, ETag=f'"{hashlib.sha256(data).hexdigest()}"')

    return hook


@contextmanager
def ftp_server(folder):
    """Run an FTP server, and give its URL, which has a password."""
    from pyftpdlib.authorizers import DummyAuthorizer
    from pyftpdlib.handlers import FTPHandler
    from pyftpdlib.ioloop import IOLoop
    from pyftpdlib.servers import FTPServer

    handler = type("Handler", (FTPHandler,), {"authorizer": DummyAuthorizer()})
    handler.authorizer.add_user("user", "secret", str(folder))
    server, stop = FTPServer(("127.0.0.1", 0), handler, IOLoop()), threading.Event()

    def run():
        while not stop.is_set():
            server.ioloop.loop(0.01, blocking=False)
        server.close_all()

    thread = threading.Thread(target=run)
    thread.start()
    try:
        yield f"ftp://user:secret@127.0.0.1:{server.address[1]}"
    finally:
        stop.set()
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


@contextmanager
def s3_bucket(name):
    """Give a file system with one empty bucket, at which `s3://` URLs then point."""
    with s3_server() as options, pytest.MonkeyPatch.context() as patch:
        patch.setitem(fsspec.config.conf, "s3", options)
        fs = fsspec.filesystem("s3", **options)
        fs.mkdir(name)
        yield fs
