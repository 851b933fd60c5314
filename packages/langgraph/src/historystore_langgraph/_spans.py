"""Write a list of messages' numbers briefly, as ranges."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from operator import sub
from typing import TypeAlias

from ._layout import Span, Spans, part_name

Parts: TypeAlias = dict[str, Spans]

# The most that a part holds. A name takes far more room in a checkpoint than a span does.
_SPANS_PER_PART, _NAMES_PER_PART = 32, 6


def spans_of(numbers: Sequence[int], *, gap: int = 0) -> list[Span]:
    """The numbers as ranges, which may take in up to `gap` missing numbers at a time."""
    steps = enumerate(map(sub, numbers[1:], numbers), 1)
    breaks = [at for at, step in steps if step != 1 and not 0 < step <= 1 + gap]
    bounds = [0, *breaks, len(numbers)] if numbers else []
    return [(numbers[first], numbers[end - 1] + 1) for first, end in pairwise(bounds)]


class Grouper:
    """Keeps the spans of a much edited thread out of its checkpoints.

    Each changed message splits a span, so there can be many. They go into parts, and the parts'
    names into further parts. Each one's own hash decides whether it starts a part, so the next
    checkpoint shares all the parts but those around its change.
    """

    def __init__(self) -> None:
        self._last: tuple[list[int], Spans, Parts] = [], [], {}
        """The numbers that went into parts last time, and those parts. Most lists start so."""

    def group(self, numbers: list[int]) -> tuple[Spans, Parts]:
        """A short list that stands for the numbers, and the parts that it needs."""
        done, names, parts = self._last
        if numbers[: len(done)] != done:
            done, names, parts = [], [], {}
        spans, parts = spans_of(numbers[len(done) :]), dict(parts)
        rest: Spans = [*spans]
        if len(spans) > _SPANS_PER_PART:
            # Edits come at even distances, so the starts must be scrambled.
            hashes = [start * start * 2654435761 >> 16 for start, _ in spans]
            more, rest = _gather(rest, hashes, _SPANS_PER_PART, parts)
            left = sum(stop - start for start, stop in spans[-len(rest) :])
            names = names + more
            self._last = numbers[:-left], names, dict(parts)
        while names:
            hashes = [int(str(name), 16) for name in names]
            names, more = _gather(names, hashes, _NAMES_PER_PART, parts)
            rest = more + rest
        return rest, parts


def _gather(level: Spans, hashes: list[int], most: int, parts: Parts) -> tuple[Spans, Spans]:
    """Add to `parts`. Returns their names, and what is left after the last: never nothing."""
    names: Spans = []
    first = 0
    for at, each in enumerate(hashes):
        if at - first == most or (each % (2 * most) == 0 and at - first > 1):
            names.append(name := part_name(level[first:at]))
            parts[name], first = level[first:at], at
    return names, level[first:]
