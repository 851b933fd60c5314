"""Write a list of messages' numbers briefly, as ranges."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from operator import sub
from typing import TypeAlias

from ._layout import Span, Spans, part_name

Group: TypeAlias = tuple[Span | str, ...]

# The most that a part holds. A name takes far more room in a checkpoint than a span does.
_SPANS_PER_PART, _NAMES_PER_PART = 32, 6

_name_of = lru_cache(1024)(part_name)


def spans_of(numbers: Sequence[int], *, gap: int = 0) -> list[Span]:
    """The numbers as ranges, which may take in up to `gap` missing numbers at a time."""
    steps = enumerate(map(sub, numbers[1:], numbers), 1)
    breaks = [at for at, step in steps if step != 1 and not 0 < step <= 1 + gap]
    bounds = [0, *breaks, len(numbers)] if numbers else []
    return [(numbers[first], numbers[end - 1] + 1) for first, end in pairwise(bounds)]


def grouped(spans: list[Span]) -> tuple[Spans, dict[str, Group]]:
    """A short list that stands for the spans, and the parts that it needs, by name.

    Each changed message splits a span, so a much edited thread has many in every checkpoint. They
    go into parts, and the parts' names into further parts. Each one's own hash decides whether it
    starts a part, so the next checkpoint shares all the parts but those around its change.
    """
    parts: dict[str, Group] = {}

    def gather(level: Spans, hashes: list[int], most: int) -> tuple[Spans, Spans]:
        """The names of the parts that it fills, and what is left over after the last."""
        names: Spans = []
        first = 0
        for at, each in enumerate(hashes):
            if at - first == most or (each % (2 * most) == 0 and at - first > 1):
                names.append(name := _name_of(group := tuple(level[first:at])))
                parts[name], first = group, at
        return names, level[first:]

    if len(spans) <= _SPANS_PER_PART:
        return [*spans], parts
    # Edits come at even distances, so the starts must be scrambled.
    hashes = [start * start * 2654435761 >> 16 for start, _ in spans]
    names, rest = gather([*spans], hashes, _SPANS_PER_PART)
    while names:
        names, more = gather(names, [int(str(name), 16) for name in names], _NAMES_PER_PART)
        rest = more + rest
    return rest, parts
