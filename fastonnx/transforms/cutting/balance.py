"""Divides a row of steps into stages of similar weight, with narrow borders.

Border `i` lies before step `i`, so a stage is the steps from one border up to the next.
"""

from bisect import bisect_left, bisect_right
from heapq import heapify, heappop, heappush
from itertools import accumulate, pairwise
from math import inf

_SLACK = 1.25
"""How much heavier than need be a stage may get for the sake of a narrower border."""
_EVENNESS = 4
"""Moving 35% of a stage's weight to its neighbour costs as much as a border twice as wide."""
_CHOICES = 32  # for each border


class Row:
    """Steps with weights.

    Args:
        widths: Of each border, the two ends included.
        reach: For each step, the last border at which a stage that starts there may end.
    """

    def __init__(self, weights: list[int], widths: list[int], reach: list[int]) -> None:
        # Each step counts 1 more, so that steps with no weight are spread evenly too.
        self._sums = [0, *accumulate(weight + 1 for weight in weights)]
        self._widths, self._reach, self._last = widths, reach, len(weights)

    def fewest_stages(self) -> int:
        """Return how many stages `reach` allows at the least."""
        return len(self._filled(inf, self._last)) - 1

    def borders(self, count: int, *, even: bool) -> list[int]:
        """Return the borders of `count` stages, the two ends included.

        Without `even`, a stage may be as heavy as `reach` allows.
        """
        low, cap = self._sums[-1] / count / 1000, float(self._sums[-1])
        while cap > low * 1.002:
            middle = (low * cap) ** 0.5
            fits = self._filled(middle, count)[-1] == self._last
            low, cap = (low, middle) if fits else (middle, cap)
        plan = self._split(self._filled(cap, count), count)
        return self._narrowest(plan, cap, cap * _SLACK if even else inf)

    def _end(self, start: int, cap: float) -> int:
        """Return where a stage is full. A step that fills one alone may be joined by light ones."""
        sums = self._sums
        if start == self._last:
            return start
        end = bisect_right(sums, sums[start] + cap) - 1
        if end < self._last and sums[end] - sums[start] <= cap / 8:
            end = bisect_right(sums, sums[start] + sums[end + 1] - sums[end] + cap / 8) - 1
        return min(max(end, start + 1), self._reach[start])

    def _filled(self, cap: float, count: int) -> list[int]:
        """Return the borders of up to `count` stages that are each filled in turn."""
        plan = [0]
        while plan[-1] < self._last and len(plan) <= count:
            plan.append(self._end(plan[-1], cap))
        return plan

    def _split(self, plan: list[int], count: int) -> list[int]:
        """Split stages until there are enough, first the one whose lighter half is heaviest."""
        sums = self._sums

        def halving(start: int, end: int) -> tuple[int, int, int, int]:
            above = bisect_left(sums, (sums[start] + sums[end]) // 2, start + 1, end - 1)
            lighter, middle = max(
                (min(sums[at] - sums[start], sums[end] - sums[at]), at) for at in (above - 1, above)
            )
            return -lighter, start, middle, end

        stages = [halving(start, end) for start, end in pairwise(plan) if end - start > 1]
        heapify(stages)
        while len(plan) <= count:
            _, start, middle, end = heappop(stages)
            plan.append(middle)
            for first, last in (start, middle), (middle, end):
                if last - first > 1:
                    heappush(stages, halving(first, last))
        return sorted(plan)

    def _narrowest(self, plan: list[int], cap: float, most: float) -> list[int]:
        """Move the borders to where the least crosses, as far as evenness allows."""
        sums, widths = self._sums, self._widths

        def end(start: int) -> int:
            return max(self._end(start, cap), self._end(start, most))

        highs, lows = [0], [self._last]
        for border, following in pairwise(plan[1:]):
            highs.append(max(border, min(end(highs[-1]), following - 1)))
        for border, former in pairwise(plan[-2::-1]):
            first = bisect_left(range(border), lows[-1], former + 1, key=end)
            lows.append(first)
        choices = [*map(self._choices, plan[1:-1], lows[:0:-1], highs[1:]), [self._last]]
        usual = max(sum(min(widths[at] for at in each) for each in choices) / len(choices), 1)
        planned = set(pairwise(plan))
        costs, trails = {0: 0.0}, []
        for places in choices:
            starts = [(start, cost, end(start)) for start, cost in costs.items()]
            costs, trail = {}, {}
            for at in places:
                ways = [
                    (cost + _EVENNESS * ((sums[at] - sums[start]) / cap) ** 2, start)
                    for start, cost, last in starts
                    if start < at <= last or (start, at) in planned
                ]
                if ways:
                    cost, trail[at] = min(ways)
                    costs[at] = cost + widths[at] / usual
            trails.append(trail)
        borders = [self._last]
        for trail in reversed(trails):
            borders.append(trail[borders[-1]])
        return borders[::-1]

    def _choices(self, planned: int, low: int, high: int) -> list[int]:
        """Return a planned border, and the narrowest in each of some equal shares of a range."""
        sums, widths = self._sums, self._widths
        best: dict[int, int] = {}
        for at in range(low, high + 1):
            share = (sums[at] - sums[low]) * _CHOICES // (sums[high] - sums[low] + 1)
            if share not in best or widths[at] < widths[best[share]]:
                best[share] = at
        return sorted({planned, *best.values()})
