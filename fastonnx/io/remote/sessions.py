"""Sets up aiohttp as fsspec's configuration says, with defaults that suit large, signed files."""

import atexit
import os
import re
from collections.abc import Mapping
from functools import cache
from typing import Any
from urllib.parse import quote
from urllib.request import getproxies

from fastonnx._extras import require
from fastonnx.io.remote.failures import PATIENT_SECONDS, BadAnswer

aiohttp = require("aiohttp", "remote")
fsspec = require("fsspec", "remote")
yarl = require("yarl", "remote")


def exact(url: str) -> Any:
    """Parse a URL, and escape only what cannot be sent. A signature covers the very bytes."""
    target = re.sub(r"\A[^/]*//[^/?#]*", "", url)
    origin = url.removesuffix(target)
    target = re.sub(
        r"[^!-~]+|%(?![0-9A-Fa-f]{2})",
        lambda match: quote(match[0], errors="surrogateescape"),
        target,
    )
    return yarl.URL(str(yarl.URL(origin)) + target, encoded=True)


def _has_proxy() -> bool:
    return bool(getproxies().keys() & {"http", "https"})


def _client_options(configured: dict[str, Any], proxied: bool) -> dict[str, Any]:
    return {
        # aiohttp's default ends any transfer after five minutes, however well it is going.
        "timeout": aiohttp.ClientTimeout(sock_connect=PATIENT_SECONDS, sock_read=PATIENT_SECONDS),
        "trust_env": proxied,  # only if needed: it adds two thread switches to each request
        "requote_redirect_url": False,
        **configured,
    }


async def prepare(request: Any, send: Any) -> Any:
    """Middleware that asks for a file's own bytes, and escapes what a redirect left raw."""
    request.headers["Accept-Encoding"] = "identity"
    request.url = exact(str(request.url))
    return await send(request)


async def require_range(request: Any, send: Any) -> Any:
    """Middleware for the requests that fsspec sends itself, as it trusts any 206."""
    response = await send(request)
    asked = re.fullmatch(r"bytes=(\d+)-(\d+)", request.headers.get("Range", ""))
    if asked and response.status == 206:
        span, size = content_range(response.headers)
        end = int(asked[2]) + 1
        if span != (int(asked[1]), min(end, size or end)):
            response.close()
            sent = response.headers.get("Content-Range", "no range")
            raise BadAnswer(f"the server answered {asked[0]} with {sent}")
    return response


def chained_options() -> dict[str, Any]:
    """Return the options of an HTTP file system that lies below a cache or an archive."""
    conf = fsspec.config.apply_config(fsspec.get_filesystem_class("http"), {})
    client = _client_options(conf.get("client_kwargs", {}), _has_proxy())
    client["middlewares"] = (*client.get("middlewares", ()), prepare, require_range)
    return {"client_kwargs": client, "encoded": True}


def session_of(fs: Any) -> tuple[Any, Any]:
    """Return this process's event loop, and its session for an HTTP file system.

    The session lacks the configured headers, which each request has to bring.
    """
    return _session(fs, _has_proxy(), os.getpid())


@cache
def _session(fs: Any, proxied: bool, pid: int) -> tuple[Any, Any]:
    loop = fsspec.asyn.get_loop()
    options = _client_options(fs.client_kwargs, proxied)
    options.pop("headers", None)
    session = fsspec.asyn.sync(loop, lambda: fs.get_client(loop=loop, **options))
    atexit.register(fs.close_session, loop, session)
    return loop, session


def content_range(headers: Mapping[str, str]) -> tuple[tuple[int, int] | None, int | None]:
    """Return the span that a reply holds, and the size of its file, where it tells them."""
    text = headers.get("content-range", "").strip()
    match = re.fullmatch(r"(?i)bytes[ =]+(?:(\d+)-(\d+)|[^/]*)/(?:(\d+)|\*)", text)
    if not match:
        return None, None
    span = (int(match[1]), int(match[2]) + 1) if match[1] else None
    return span, int(match[3]) if match[3] else None
