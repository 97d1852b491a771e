"""Opens pages in a stock Firefox, off the network, over WebDriver BiDi.

Playwright needs its own build of Firefox, or commands that the ESR release lacks.
"""

import json
import subprocess
import time
from contextlib import contextmanager
from itertools import count

from websockets.sync.client import connect

from tests.support.programs import require

# Under remote control Firefox turns off updates and telemetry. These stop the rest.
_PREFERENCES = {
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "dom.push.connection.enabled": False,
    "browser.region.network.url": "",
    "browser.newtabpage.enabled": False,
    "browser.startup.page": 0,
    "datareporting.policy.dataSubmissionEnabled": False,
    "dom.ipc.processPrelaunch.enabled": False,
}
_KEYS = {"Tab": "\ue004", "Enter": "\ue007", "Escape": "\ue00c", "ArrowDown": "\ue015"}
_MOST_SECONDS = 120


class Tab:
    """Firefox's one tab. `logged` collects its console messages and uncaught errors."""

    def __init__(self, socket):
        self._socket, self._ids, self.logged = socket, count(), []
        self.send("session.new", capabilities={})
        self.send("session.subscribe", events=["log.entryAdded"])
        self.context = self.send("browsingContext.getTree")["contexts"][0]["context"]
        size = {"width": 1280, "height": 720}
        self.send("browsingContext.setViewport", context=self.context, viewport=size)

    def send(self, method, **params):
        """Run a command, and return its result."""
        id_ = next(self._ids)
        self._socket.send(json.dumps({"id": id_, "method": method, "params": params}))
        while (message := json.loads(self._socket.recv(_MOST_SECONDS))).get("id") != id_:
            self.logged.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]

    def open(self, path, fragment=""):
        """Load a file anew."""
        for url in "about:blank", path.as_uri() + (fragment and f"#{fragment}"):
            self.send("browsingContext.navigate", context=self.context, url=url, wait="complete")

    def evaluate(self, expression):
        """Return the value of an expression or a promise, which must fit JSON."""
        outcome = self.send(
            "script.evaluate",
            expression=f"(async () => JSON.stringify(await ({expression}) ?? null))()",
            target={"context": self.context},
            awaitPromise=True,
        )
        assert outcome["type"] == "success", outcome["exceptionDetails"]["text"]
        return json.loads(outcome["result"]["value"])

    def texts(self, selector):
        """Return the text of each element that matches."""
        return self.evaluate(
            f"[...document.querySelectorAll({selector!r})].map(e => e.textContent)"
        )

    def click(self, selector, text=""):
        """Click with the mouse on the first element that matches and holds a text."""
        x, y = self.evaluate(f"""(() => {{
            const all = [...document.querySelectorAll({selector!r})];
            const target = all.find((item) => item.textContent.includes({text!r}));
            target.scrollIntoView({{ block: "center", inline: "center" }});
            const {{ x, y, width, height }} = target.getBoundingClientRect();
            return [x + width / 2, y + height / 2].map(Math.round);
        }})()""")
        presses = [{"type": step, "button": 0} for step in ("pointerDown", "pointerUp")]
        self._perform("pointer", [{"type": "pointerMove", "x": x, "y": y}, *presses])

    def press(self, *keys):
        """Press keys, each a character or a name such as `Enter`."""
        steps = ("keyDown", "keyUp")
        self._perform("key", [{"type": s, "value": _KEYS.get(k, k)} for k in keys for s in steps])

    def _perform(self, device, actions):
        sources = [{"type": device, "id": device, "actions": actions}]
        self.send("input.performActions", context=self.context, actions=sources)


@contextmanager
def firefox(profile):
    """Give the tab of a headless Firefox, whose profile goes into an empty folder."""
    lines = (f'user_pref("{name}", {json.dumps(value)});\n' for name, value in _PREFERENCES.items())
    (profile / "user.js").write_text("".join(lines))
    command = [require("firefox-esr"), "--headless", "--no-remote", "--profile", profile]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(
        [*command, "--remote-debugging-port=0", "about:blank"], **quiet
    ) as process:
        try:
            with connect(_address(profile, process), proxy=None, max_size=None) as socket:
                yield Tab(socket)
        finally:
            process.terminate()


def _address(profile, process):
    """Wait until Firefox has written down the port that it listens on."""
    note, deadline = profile / "WebDriverBiDiServer.json", time.monotonic() + _MOST_SECONDS
    while not (note.exists() and note.read_text().rstrip().endswith("}")):
        assert process.poll() is None, "Firefox has ended"
        assert time.monotonic() < deadline, "Firefox does not listen"
        time.sleep(0.05)
    return "ws://{ws_host}:{ws_port}/session".format(**json.loads(note.read_text()))
