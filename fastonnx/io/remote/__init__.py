"""Reads files through fsspec: by ranges where the server has them, and else in one pass."""

from fastonnx.io.remote.addresses import Remote, is_url, public_name, resolved
from fastonnx.io.remote.file import Download, RemoteFile

__all__ = ["Download", "Remote", "RemoteFile", "is_url", "public_name", "resolved"]
