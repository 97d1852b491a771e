"""A replaced file stays as private as it was, and a read-only one stays as it is."""

import os
import struct
from pathlib import Path

import pytest

import fastonnx
from tests.support.commands import run
from tests.support.saving import as_onnx_reads, names_in, ours, weighted

OLD, NEW = weighted(1), weighted(2)
OUTPUTS = pytest.mark.parametrize(
    ("name", "command"),
    [
        ("out.onnx", "convert m.onnx out.onnx --external"),
        ("out.onnx.gz", "convert m.onnx out.onnx.gz"),
        ("out.json", "convert m.onnx out.json"),
        ("w.npz", "weights split m.onnx s.onnx w.npz"),
        ("s.onnx", "weights split m.onnx s.onnx w.npz"),
        ("out.dot", "draw m.onnx -o out.dot"),
        ("out.html", "report m.onnx -o out.html"),
        ("parts/part-0.onnx", "partition m.onnx parts --stages 1 --force"),
        ("parts/manifest.json", "partition m.onnx parts --stages 1 --force"),
    ],
)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = os.umask(0o022)
    fastonnx.save(ours(OLD), "m.onnx", external_data=True)
    yield
    os.umask(before)


def mode_of(path):
    return os.stat(path).st_mode & 0o777


@OUTPUTS
def test_a_replaced_file_keeps_its_mode(name, command):
    run(*command.split())
    os.chmod(name, 0o660)
    run(*command.split())
    assert mode_of(name) == 0o660


@OUTPUTS
def test_a_read_only_file_stops_a_command_before_it_changes_anything(name, command):
    run(*command.split())
    os.chmod(name, 0o444)
    before = {path: path.stat().st_ino for path in Path().rglob("*")}
    assert "read-only" in run(*command.split(), status=2).err
    assert {path: path.stat().st_ino for path in Path().rglob("*")} == before


@pytest.mark.parametrize("private", ["m.onnx", "m.onnx.data"])
def test_new_data_files_are_as_private_as_the_old_model_or_its_data(private):
    os.chmod(private, 0o600)
    files = fastonnx.save(ours(NEW), "m.onnx", max_shard_bytes=1)
    assert [mode_of(file) for file in files[1:]] == [0o600] * 3


def test_weights_that_are_split_off_a_private_model_are_private():
    os.chmod("m.onnx", 0o600)
    run("weights", "split", "m.onnx", "m.onnx", "w.npz")
    assert mode_of("w.npz") == 0o600


@pytest.mark.parametrize("has_links", [True, False])
def test_no_temporary_file_is_ever_wider_than_the_old_one(monkeypatch, has_links):
    for name in names_in("."):
        os.chmod(name, 0o600)
    modes, real_open = [], os.open

    def noting_open(path, flags, *rest):
        fd = real_open(path, flags, *rest)
        modes.extend([mode_of(fd)] if flags & os.O_CREAT else [])
        return fd

    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(os, "open", noting_open)
    if not has_links:
        monkeypatch.setattr(os, "link", refuse)
    files = fastonnx.save(ours(NEW), "m.onnx", external_data=True)
    assert modes == [0o600] * (3 if has_links else 4)
    assert list(map(mode_of, files)) == [0o600] * 2


@pytest.mark.parametrize("options", [{"external_data": True}, {"external_data": False}])
def test_a_read_only_data_file_is_neither_replaced_nor_removed(options):
    data = Path("m.onnx.data")
    data.chmod(0o444)
    before = data.read_bytes()
    fastonnx.save(ours(NEW), "m.onnx", **options)
    assert data.read_bytes() == before
    assert as_onnx_reads("m.onnx") == NEW


def test_a_link_to_a_read_only_file_is_replaced_by_one_as_private():
    os.chmod("m.onnx", 0o400)
    os.symlink("m.onnx", "link.onnx")
    fastonnx.save(ours(NEW), "link.onnx")
    assert (mode_of("link.onnx"), as_onnx_reads("m.onnx")) == (0o600, OLD)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file to any group")
@pytest.mark.parametrize("may_change", [True, False])
def test_the_group_is_kept_or_else_loses_its_rights(monkeypatch, may_change):
    os.chown("m.onnx", 1234, 5678)
    os.chmod("m.onnx", 0o640)
    if not may_change:
        monkeypatch.setattr(os, "fchown", lambda *_: None)
    status = fastonnx.save(ours(NEW), "m.onnx")[0].stat()
    expected = (1234, 5678, 0o640) if may_change else (0, os.getegid(), 0o600)
    assert (status.st_uid, status.st_gid, status.st_mode & 0o777) == expected


@pytest.mark.skipif(not hasattr(os, "setxattr"), reason="access control lists are Linux's")
def test_an_access_control_list_is_kept():
    # The owner and one other user may read. The mode then shows the mask as the group's bits.
    entries = [(1, 6, -1), (2, 4, os.geteuid()), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    os.setxattr("m.onnx", "system.posix_acl_access", acl)
    fastonnx.save(ours(NEW), "m.onnx")
    assert os.getxattr("m.onnx", "system.posix_acl_access") == acl
