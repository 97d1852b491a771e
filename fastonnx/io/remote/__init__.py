"""Reads files through fsspec: by ranges where the server has them, and else in one pass.

Only `addresses` is imported with the package. The rest waits until a source is remote.
"""

from fastonnx.io.remote.addresses import Remote, is_url, public_name, resolved

__all__ = ["Remote", "is_url", "public_name", "resolved"]
