"""Sizes reads by the measured delay and rate of whatever serves them."""

from math import inf

MIN_READ = 1 << 16
_MAX_READ = 1 << 23
# Below this delay, or before this much has gone on waiting, bytes are saved rather than time.
_SLOW_SECONDS, _PATIENCE_SECONDS = 0.004, 0.075


class Link:
    """What is known of the way to a file. Threads may share one: a lost sample does no harm."""

    def __init__(self) -> None:
        self._delay, self._waits = inf, 0
        self._bytes, self._seconds = 0, 0.0

    def note_wait(self, seconds: float) -> None:
        """Note how long an answer took to begin. Noise only adds, so the shortest counts."""
        self._delay, self._waits = min(self._delay, seconds), self._waits + 1

    def note_transfer(self, count: int, seconds: float) -> None:
        """Note how long bytes took to arrive once their answer had begun."""
        self._bytes, self._seconds = self._bytes + count, self._seconds + seconds

    def note_read(self, count: int, seconds: float) -> None:
        """Note a read whose wait and transfer could not be timed apart."""
        self.note_wait(seconds)
        self.note_transfer(count, seconds - self._delay)

    @property
    def reach(self) -> int:
        """The longest gap that is quicker to read through than to jump. 0 on a fast link."""
        if self._waits < 2 or self._delay < max(_SLOW_SECONDS, _PATIENCE_SECONDS / self._waits):
            return 0
        # A few bytes may come in one burst, and then say little about the rate.
        return int(self._bytes * self._delay / max(self._seconds, self._delay / 8))

    def read_size(self, run: int) -> int:
        """Return how much to ask for after `run` bytes with no gap beyond `reach`."""
        return min(max(run, self.reach // 2, MIN_READ), _MAX_READ)
