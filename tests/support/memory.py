"""Measures this process's memory, on Linux."""

import threading
import time
from pathlib import Path


def anonymous_bytes():
    """Return the resident memory that no file backs."""
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["RssAnon"].split()[0]) * 1024


def watch_peak():
    """Sample `anonymous_bytes` from now on, and return a function that gives the most so far."""
    peak = 0

    def watch():
        nonlocal peak
        while True:
            peak = max(peak, anonymous_bytes())
            time.sleep(0.005)

    threading.Thread(target=watch, daemon=True).start()
    return lambda: peak
