"""Servers that are not perfect, and requests that have to be."""

import gzip
import itertools
import time
import traceback
from email.utils import formatdate

import fsspec
import pytest

import fastonnx
from fastonnx.cli.main import main
from tests.support.errors import raises_code
from tests.support.models import random_weights
from tests.support.servers import serving

DATA, OTHER = (random_weights([300_000] * 3, seed) for seed in (0, 1))
PACKED = gzip.compress(DATA, 1)
SIGNED = "/cdn/m.onnx?type=a%2Fb&until=00%3A00&list=a::b&key=secret%7e"


@pytest.fixture
def url(server):
    (server.folder / "m.onnx").write_bytes(DATA)
    return f"{server.url}/m.onnx"


def _bytes_at(source):
    return fastonnx.to_bytes(fastonnx.load(source))


def _weight(source):
    return fastonnx.load(source).graph.initializers["w1"]


def _first(count, hook):
    calls = itertools.count()
    return lambda request: next(calls) < count and hook(request)


@pytest.mark.parametrize(
    "answer",
    [
        lambda r, a, z: r.answer_with(DATA, (0, z - a)),
        lambda r, a, z: r.answer_with(DATA, (a + 1, z + 1)),
        lambda r, a, z: r.answer(206, DATA[: z - a]),
        lambda r, a, z: r.answer(200, DATA[: z - a]),
        lambda r, a, z: r.answer(206, DATA[a - 1 : z], Content_Range=f"bytes {a}-{z - 1}/*"),
        lambda r, a, z: r.answer_with(DATA, Content_Encoding="gzip"),
        lambda r, a, z: r.answer(204),
        lambda r, a, z: r.answer(416),
    ],
)
def test_an_answer_that_is_not_the_range_is_refused(server, url, answer):
    weight = _weight(url)
    server.hook = lambda r: r.command == "GET" and answer(r, *r.asked(len(DATA)))
    with raises_code("read-failed"):
        weight.numpy()


@pytest.mark.parametrize(
    "answer",
    [
        lambda r, a, z: r.answer_with(DATA, (a, min(z, a + 50_000))),
        lambda r, a, z: r.answer_with(DATA, (a, min(z + 1000, len(DATA)))),
        lambda r, a, z: r.answer_with(DATA, cut=40_000),
        lambda r, a, z: r.answer(200, DATA),
        lambda r, a, z: r.answer(206, DATA[a:z], Content_Range=f"bytes {a}-{z - 1}/*"),
    ],
    ids=["shorter", "longer", "dropped", "whole", "no size"],
)
def test_an_answer_that_holds_the_start_of_the_range_is_used(server, url, answer):
    model = fastonnx.load(url)
    server.hook = lambda r: r.command == "GET" and answer(r, *r.asked(len(DATA)))
    assert fastonnx.to_bytes(model) == DATA


@pytest.mark.parametrize("marks", [{"ETag": '"1"'}, {}])
def test_a_dropped_pass_without_ranges_goes_on_only_in_a_known_version(server, url, marks):
    cuts = iter([None, None, 500_000])
    server.hook = lambda r: r.answer(200, DATA, cut=next(cuts, None), **marks)
    if marks:
        assert _bytes_at(url) == DATA
    else:
        with raises_code("read-failed", "broke off"):
            _bytes_at(url)


@pytest.mark.parametrize("header", ["ETag", "Last_Modified"])
@pytest.mark.parametrize("methods", [("GET", "HEAD"), ("HEAD",)])
@pytest.mark.parametrize("read", [fastonnx.to_bytes, lambda m: m.graph.initializers["w1"].numpy()])
def test_a_new_version_is_noticed_by_any_mark(server, url, header, methods, read):
    def serve(data, mark):
        server.hook = lambda r: r.answer_with(
            data, **{header: mark} if r.command in methods else {}
        )

    serve(DATA, "1")
    model = fastonnx.load(url)
    serve(OTHER, "2")
    with raises_code("source-changed"):
        read(model)


@pytest.mark.parametrize(
    "after", [DATA + bytes(2), DATA[:1000], None], ids=["more", "less", "gone"]
)
def test_another_size_or_a_deletion_is_noticed_without_marks(server, url, after):
    server.hook = lambda r: r.answer_with(DATA)
    weight = _weight(url)
    server.hook = lambda r: r.answer_with(after) if after else r.answer(404)
    with raises_code("source-changed"):
        weight.numpy()


@pytest.mark.parametrize("read", [fastonnx.scan, lambda url: list(fastonnx.stream(url))])
def test_a_dropped_transfer_does_not_go_on_in_another_version(server, url, read):
    old = _first(2, lambda r: r.answer_with(DATA, cut=20_000, ETag="1"))
    server.hook = lambda r: old(r) or r.answer_with(OTHER, ETag="2")
    with raises_code("source-changed"):
        read(url)


@pytest.mark.parametrize("status", [408, 429, 500, 502, 503, 504, None])
def test_a_passing_failure_is_tried_again(server, url, status):
    def fail(request):
        request.close_connection = True
        return status is None or request.answer(status, Connection="close")

    server.hook = _first(3, fail)
    model = fastonnx.load(url)
    server.hook = _first(3, fail)
    assert fastonnx.to_bytes(model) == DATA


@pytest.mark.parametrize(("status", "requests"), [(403, 1), (503, 6)])
def test_attempts_have_an_end(server, url, status, requests):
    server.status = status
    with raises_code("read-failed", f"answered {status}"):
        fastonnx.scan(url)
    assert len(server.requests) == requests


@pytest.fixture
def zone_behind_utc():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "EST5")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    "asked",
    [
        lambda: {"Retry_After": "30"},
        lambda: {"Retry_After": formatdate(time.time() + 30.5, usegmt=True)},
        lambda: {"Retry_After": time.asctime(time.gmtime(time.time() + 30.5))},
        lambda: {"RateLimit": '"resolvers";r=0;t=30'},
    ],
)
@pytest.mark.usefixtures("zone_behind_utc")
def test_the_pause_that_a_server_asks_for_is_kept(server, url, asked, monkeypatch):
    pauses = []
    monkeypatch.setattr(time, "sleep", pauses.append)
    server.hook = _first(1, lambda r: r.answer(429, **asked()))
    assert _bytes_at(url) == DATA
    assert 25 < max(pauses) < 31


def test_a_pause_of_an_hour_is_reported_at_once(server, url):
    server.hook = lambda r: r.answer(429, Retry_After=3600)
    with raises_code("read-failed", "pause of 3,600 s"):
        fastonnx.scan(url)


@pytest.mark.parametrize("name", ["m.onnx", "m.onnx.gz"])
def test_a_file_stored_with_a_content_encoding_is_decoded_once(server, name):
    server.hook = lambda r: r.answer_with(PACKED, Content_Encoding="gzip")
    assert _bytes_at(f"{server.url}/{name}") == DATA


@pytest.mark.parametrize("chain", ["", "simplecache::", "blockcache::"])
def test_no_request_accepts_an_encoding(server, url, chain):
    server.hook = lambda r: r.headers["Accept-Encoding"] != "identity" and r.answer(406)
    assert _bytes_at(chain + url) == DATA


@pytest.mark.parametrize("target", [SIGNED, "/go"])
def test_a_signed_url_is_sent_byte_for_byte(server, target):
    def hook(r):
        if r.path == "/go":
            return r.answer(302, Location=SIGNED)
        return r.answer_with(DATA) if (r.command, r.path) == ("GET", SIGNED) else r.answer(403)

    server.hook = hook
    assert _bytes_at(server.url + target) == DATA
    assert _bytes_at(fsspec.open(server.url + "/go")) == DATA


@pytest.mark.parametrize("target", ["/my 5% model.onnx", "/my%205%25%20model.onnx", "/go"])
def test_what_cannot_be_sent_as_typed_is_escaped(server, target):
    (server.folder / "my 5% model.onnx").write_bytes(DATA)
    server.hook = lambda r: r.path == "/go" and r.answer(302, Location="/my 5% model.onnx")
    assert _bytes_at(server.url.replace("http", "HTTP") + target) == DATA


@pytest.mark.parametrize("where", ["request", "session"])
def test_a_redirect_is_followed_again_only_when_it_expires_and_gets_no_token(server, where):
    ticket, tokens = "/1", set()

    def deliver(r):
        tokens.add(r.headers["Authorization"])
        return r.answer_with(DATA, ETag="1") if r.path == ticket else r.answer(403)

    def redirect(r):
        known = r.headers["Authorization"] == "Bearer dummy"
        return r.answer(302, Location=cdn.url + ticket) if known else r.answer(401)

    options = {"headers": {"Authorization": "Bearer dummy"}}
    options = options if where == "request" else {"client_kwargs": options}
    with serving(server.folder, hook=deliver) as cdn:
        server.hook = redirect
        model = fastonnx.load(fsspec.open(f"{server.url}/m.onnx", **options))
        assert len(server.requests) == 1
        ticket = "/2"
        assert fastonnx.to_bytes(model) == DATA
    assert (len(server.requests), tokens) == (2, {None})


@pytest.mark.parametrize("chain", ["", "filecache::"])
def test_the_environments_proxy_is_used(server, url, monkeypatch, chain):
    server.status = 403
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    with serving(server.folder) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        assert _bytes_at(chain + url) == DATA
    assert server.requests == []


@pytest.mark.parametrize("chain", ["", "simplecache::"])
@pytest.mark.parametrize("protocol", ["http", "https"])
def test_fsspecs_configuration_is_used(server, url, monkeypatch, protocol, chain):
    monkeypatch.setitem(fsspec.config.conf, protocol, {"client_kwargs": {"headers": {"Key": "1"}}})
    server.hook = lambda r: r.headers["Key"] != "1" and r.answer(401)
    assert _bytes_at(chain + url) == DATA


@pytest.mark.parametrize("chain", ["", "simplecache::", "zip://m.onnx::"])
@pytest.mark.parametrize(
    "hook",
    [
        lambda r: r.answer(404),
        lambda r: r.answer(403),
        lambda r: r.answer(302, Location="/again?key=secret"),
        lambda r: r.answer(302, Location="unknown://host/m.onnx?key=secret"),
        lambda r: r.wfile.write(b"no HTTP\r\n\r\n"),
        lambda r: r.answer(200, b"<html>"),
    ],
)
def test_no_traceback_shows_a_password_or_a_query(server, hook, chain):
    server.hook = hook
    source = chain + server.url.replace("://", "://user:secret@") + "/m.onnx?key=secret"
    with pytest.raises((fastonnx.OnnxError, FileNotFoundError)) as caught:
        fastonnx.scan(source)
    assert "secret" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("name", ["m.onnx", "gone.onnx", "bad.onnx"])
@pytest.mark.parametrize("command", ["scan", "scan --json", "check", "check --json", "info"])
def test_no_command_shows_a_secret(server, url, capsys, command, name):
    (server.folder / "bad.onnx").write_bytes(DATA[:100])
    source = server.url.replace("://", "://user:secret@") + f"/{name}?key=secret"
    main([*command.split(), source])
    shown = "".join(capsys.readouterr())
    assert shown
    assert "secret" not in shown
