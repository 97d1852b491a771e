import pytest

from fastonnx.io.remote import public_name


@pytest.mark.parametrize(
    ("source", "shown"),
    [
        ("https://token@host/m.onnx#key", "https://host/m.onnx"),
        ("HTTP://user:p@ss@host:81/a@b.onnx?key=a b", "HTTP://host:81/a@b.onnx"),
        ("http://[::1]:81/m.onnx?mail=a@b", "http://[::1]:81/m.onnx"),
        ("zip://m.onnx::ftp://user:pass@host/z.zip", "zip://m.onnx::ftp://host/z.zip"),
        ("az://zoo/m.onnx?sv=1&sig=a/b", "az://zoo/m.onnx"),
        ("s3://zoo/m?.onnx", None),
        ("hf://org/repo@v1/m.onnx", None),
        ("github://org:repo@v1/m.onnx", None),
        ("folder/m.onnx?a=b", None),
    ],
)
def test_a_name_loses_its_secrets_and_nothing_else(source, shown):
    assert public_name(source) == (shown or source)
