"""Assertions on coded errors."""

from contextlib import contextmanager

import pytest

import fastonnx


@contextmanager
def raises_code(code, match=None):
    """Expect an OnnxError with this code, whose text matches a pattern if one is given."""
    with pytest.raises(fastonnx.OnnxError, match=match) as caught:
        yield caught
    assert caught.value.code == code, str(caught.value)
