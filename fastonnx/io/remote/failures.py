"""Tells passing failures from lasting ones, and words them without a URL's secrets."""

import errno
import os
import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, TypeVar

from fastonnx._faults import Fault, Site
from fastonnx._text import printable
from fastonnx.diagnostics import Code, OnnxError

_T = TypeVar("_T")

PATIENT_SECONDS = 120
_PAUSES = (0.1, 0.2, 0.4, 0.8, 1.6)
_PASSING_STATUSES = (408, 425, 429, 500, 502, 503, 504)
# By name, since the libraries that raise them are optional.
_NOT_CONNECTED = {"ConnectionRefusedError", "ClientConnectorError", "EndpointConnectionError"}
_BROKEN_OFF = {
    "ConnectionError",
    "TimeoutError",
    "EOFError",
    "ClientConnectionError",
    "ClientPayloadError",
    "HTTPClientError",
    "IncompleteReadError",
    "error_temp",
}

_FAILED = Fault(
    Code.READ_FAILED,
    "the remote file could not be read: {cause}",
    "check the address, your access and the connection, and try again",
)
_REPLACED = Fault(
    Code.SOURCE_CHANGED, "the remote file has changed since it was opened", "load the model again"
)


class Changed(Exception):
    """The file is not the version that was opened."""


class BadAnswer(Exception):
    """The server's answer is not what was asked for."""


class Refused(Exception):
    """An HTTP status that stands for an error."""

    def __init__(self, status: int, headers: Mapping[str, str]) -> None:
        self.status, self.headers = status, headers


class Retries:
    """The further attempts that one request has left."""

    def __init__(self, *, reached: bool = True) -> None:
        """`reached` is False until a server has answered: its address may be a mistake."""
        self._pauses, self._reached = iter(_PAUSES), reached
        self._deadline = time.monotonic() + PATIENT_SECONDS

    def wait_after(self, error: BaseException) -> bool:
        """Wait and return True if another attempt may succeed."""
        error = _underlying(error)
        status, headers = _answer(error)
        kinds = {kind.__name__ for kind in type(error).__mro__}
        if status:
            passing = status in _PASSING_STATUSES
        elif kinds & _NOT_CONNECTED:
            passing = self._reached and "ClientSSLError" not in kinds
        else:
            passing = bool(kinds & _BROKEN_OFF)
        if not passing or (pause := next(self._pauses, None)) is None:
            return False
        pause = max(pause, _asked_pause(headers))
        if time.monotonic() + pause > self._deadline:
            return False
        time.sleep(pause)
        return True

    def call(self, request: Callable[[], _T]) -> _T:
        """Return what `request` gives at its first success, or raise its last error."""
        while True:
            try:
                return request()
            except Exception as error:
                if not self.wait_after(error):
                    raise


def _underlying(error: BaseException) -> BaseException:
    """For HTTP, fsspec calls every failure a missing file."""
    cause = error.__cause__
    while isinstance(cause, FileNotFoundError):
        cause = cause.__cause__
    hidden = cause and type(cause).__module__.startswith(("aiohttp", "asyncio", "fastonnx"))
    return cause if cause and hidden and isinstance(error, FileNotFoundError) else error


def _answer(error: BaseException) -> tuple[int, Mapping[str, str]]:
    """Return the HTTP status and headers behind an error of aiohttp, httpx or botocore."""
    response: Any = getattr(error, "response", None)
    if response is None:
        response = getattr(error.__cause__, "response", error)
    if isinstance(response, dict):
        metadata = response.get("ResponseMetadata", {})
        return metadata.get("HTTPStatusCode", 0), metadata.get("HTTPHeaders", {})
    status = getattr(response, "status", None) or getattr(response, "status_code", None)
    if not isinstance(status, int) or status < 300:
        return 0, {}
    return status, getattr(response, "headers", None) or {}


def _asked_pause(headers: Mapping[str, str]) -> float:
    """Read `Retry-After`, which is seconds or a date, or else the Hub's `RateLimit`."""
    from datetime import UTC
    from email.utils import parsedate_to_datetime

    asked = headers.get("retry-after", "").strip()
    if re.fullmatch(r"[0-9]+(\.[0-9]*)?", asked):
        return float(asked)
    with suppress(ValueError, OverflowError):
        date = parsedate_to_datetime(asked)  # the asctime form names no zone, and is in UTC too
        return date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time()
    spent = re.search(r"\br=0;\s*t=([0-9]+)", headers.get("ratelimit", ""))
    return float(spent[1]) if spent else 0


def is_missing(error: BaseException) -> bool:
    """Return whether an error says that there is no such file."""
    error = _underlying(error)
    return isinstance(error, FileNotFoundError) or _answer(error)[0] in (404, 410)


def failure(error: Exception, name: str, offset: int | None = None) -> Exception:
    """Return what to raise for a file system's error. Raise it `from None`: that has the URL."""
    if isinstance(error, MemoryError | ImportError | OnnxError):
        return error
    if isinstance(error, Changed):
        return _REPLACED.error(Site(name))
    if is_missing(error):
        return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), name)
    if isinstance(error, IsADirectoryError):
        return IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), name)
    cause = printable(without_secrets(_cause(_underlying(error))))
    return _FAILED.error(Site(name, offset=offset), cause=cause)


def _cause(error: BaseException) -> str:
    from http.client import responses

    status, headers = _answer(error)
    if type(error).__name__ == "TooManyRedirects":
        return "the server redirects without end"
    if not status:
        return str(error) or type(error).__name__
    cause = f"the server answered {status} {responses.get(status, '')}".strip()
    if (pause := _asked_pause(headers)) > 0:
        cause += f", and asks for a pause of {pause:,.0f} s"
    return f"{cause}: {error}" if isinstance(error, OSError) and str(error) else cause


def without_secrets(text: str, *, ends_at: str = r"\s") -> str:
    """Drop the passwords and queries of the URLs in a text, each of which runs to `ends_at`."""
    text = re.sub(rf"(?i)(https?://)[^/?#{ends_at}]*@", r"\1", text)
    # In github://owner:repo@revision, what looks like a login is the place.
    text = re.sub(rf"(?<!github)://[^/:{ends_at}]*:[^/{ends_at}]*@", "://", text)
    if ends_at:  # a message may quote a request's target, with no scheme before it
        return re.sub(rf"\?[^{ends_at}]+", "", text)
    # Outside HTTP, `?` may be a wildcard.
    return re.sub(r"(?is)(https?://[^?#]*).*|\?[^/]*=.*", r"\1", text)
