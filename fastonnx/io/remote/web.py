"""Sends the requests for a web address, and for a file on the Hugging Face Hub."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

from fastonnx.io.compression import compression_suffix
from fastonnx.io.remote.addresses import Remote
from fastonnx.io.remote.failures import Refused
from fastonnx.io.remote.replies import HttpTransport, Reply
from fastonnx.io.remote.sessions import exact, fsspec, prepare, require_range, session_of

_CREDENTIALS = ("authorization", "cookie")
_ENCODINGS = ("gzip", "deflate", "br", "zstd")


class _Target(NamedTuple):
    """A URL, and the credentials that are for its origin alone."""

    url: Any
    credentials: dict[str, str]

    async def authorise(self, request: Any, send: Any) -> Any:
        if request.url.origin() == self.url.origin():
            request.headers.update(self.credentials)
        return await send(request)


def _credentials(headers: Mapping[str, str]) -> dict[str, str]:
    return {key.title(): headers[key] for key in _CREDENTIALS if key in headers}


async def _read(body: Any, count: int) -> Any:
    try:
        return await body.read(count)
    except Exception:
        # aiohttp reports a lost connection ahead of the bytes that came before the loss.
        if getattr(body, "_buffer", None):
            return body._read_nowait(count)
        raise


class WebFile(HttpTransport):
    """A file at a web address. A redirect is followed once, and again when its target expires."""

    def __init__(self, place: Remote) -> None:
        self._fs, url, extra = self._address(place)
        self._options = dict(self._fs.kwargs)
        configured = self._fs.client_kwargs.get("headers"), self._options.pop("headers", None)
        headers = {k.lower(): v for h in (*configured, extra) for k, v in dict(h or {}).items()}
        self._headers = {k.title(): v for k, v in headers.items() if k not in _CREDENTIALS}
        self._given = _Target(exact(url), _credentials(headers))
        self._redirected: _Target | None = None
        # Servers label a stored .gz as gzip-encoded. Its name has it decompressed later on.
        self._decodes = compression_suffix(place.name) != ".gz"
        super().__init__(place)

    def _address(self, place: Remote) -> tuple[Any, str, Mapping[str, str]]:
        """Return the HTTP file system whose options count, the URL, and further headers."""
        return place.made, place.path, {}

    def require_current(self) -> None:
        self._redirected = None  # its target may serve the old version for ever
        self.require_unchanged()

    def _send(self, method: str, wanted: str | None) -> Reply:
        if target := self._redirected:
            try:
                return self._send_to(target, method, wanted)
            except Exception as error:
                if isinstance(error, Refused) and (method == "HEAD" or error.status == 429):
                    raise
                self._redirected = None
                if not isinstance(error, Refused) or error.status >= 500:
                    raise
        return self._send_to(self._given, method, wanted)

    def _send_to(self, target: _Target, method: str, wanted: str | None) -> Reply:
        loop, session = session_of(self._fs)
        options = {"allow_redirects": True, **self._options}
        if target is not self._given:
            for applied in ("params", "auth", "cookies"):
                options.pop(applied, None)
        middlewares = options.get("middlewares", self._fs.client_kwargs.get("middlewares", ()))
        middlewares = [step for step in middlewares if step not in (prepare, require_range)]
        options.update(
            headers={**self._headers, **({"Range": wanted} if wanted else {})},
            middlewares=(target.authorise, *middlewares, prepare),
            auto_decompress=self._decodes and not wanted,
        )

        send = session.head if method == "HEAD" else session.get
        response = fsspec.asyn.sync(loop, lambda: send(target.url, **options))
        encoding = response.headers.get("Content-Encoding", "").lower()
        reply = Reply(
            loop,
            response.status,
            response.headers,
            partial(_read, response.content),
            response.close,
            encoded=self._decodes and encoding in _ENCODINGS,
        )
        if response.status >= 300:
            reply.close()
            raise Refused(response.status, response.headers)
        if response.history and method == "GET":
            self._redirected = _Target(response.url, _credentials(response.request_info.headers))
        return reply


class HubFile(WebFile):
    """A file of `hf://`. Its download address tells the version, and spends no API quota."""

    marks = ("etag",)  # a hash of the content, whereas the date is that of one server's copy

    def _address(self, place: Remote) -> tuple[Any, str, Mapping[str, str]]:
        from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

        if place.fs.isdir(place.path):
            raise IsADirectoryError
        headers = build_hf_headers(token=place.fs.token)
        return fsspec.filesystem("https"), place.fs.url(place.path), headers
