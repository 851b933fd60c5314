"""Decide what leaves the head item, and which segments to merge."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from ..driver import Change, Commit
from ._items import Limits
from ._layout import Parts, Segment, weigh

# A segment is at most this many times the weight of what follows it, so that a read of the tail
# fetches no more than a multiple of what it wants.
_GROWTH = 4


def limits_for(change: Change, limits: Limits) -> Limits:
    # Only a copy for the archive has no tokens. It takes no appends, so its size is no burden.
    if limits.copy_bytes and change.reset and not change.tokens:
        return replace(limits, recent_bytes=limits.copy_bytes, slot_bytes=limits.copy_bytes)
    return limits


def divide(
    old: Sequence[Commit], new: Sequence[Commit], limits: Limits
) -> tuple[list[Sequence[Commit]], list[Commit]]:
    """Return the runs to seal, oldest first, and the commits that stay in the head item."""
    commits = [*old, *new]
    if weigh(commits) <= limits.recent_bytes:
        return [], commits
    room = min(max(limits.tail_bytes, weigh(commits[-1:])), limits.recent_bytes)
    first = _reach_back(commits, len(commits), room)
    # A large write is sealed apart from the old commits, so its runs are the same on every try.
    apart = min(first, len(old)) if weigh(new) > limits.recent_bytes else 0
    runs = [*_runs(commits[apart:first], limits), *_runs(commits[:apart], limits)]
    return runs[::-1], commits[first:]


def _runs(commits: Sequence[Commit], limits: Limits) -> Iterator[Sequence[Commit]]:
    """Newest first, and growing."""
    stop, following = len(commits), limits.recent_bytes
    while stop:
        room = min(_GROWTH * following, limits.segment_bytes)
        first = min(_reach_back(commits, stop, room), stop - 1)
        if first == 0 == commits[0].start and weigh(commits[:stop]) > limits.recent_bytes:
            first = min(1, stop - 1)  # the first segment stays small: every window reads it
        yield commits[first:stop]
        stop, following = first, following + weigh(commits[first:stop])


def _reach_back(commits: Sequence[Commit], stop: int, room: int) -> int:
    """Where the longest run starts that ends at `stop` and fits in `room`."""
    while stop and (room := room - weigh(commits[stop - 1 : stop])) >= 0:
        stop -= 1
    return stop


def run_to_merge(segments: Sequence[Segment], coming: int, limits: Limits) -> slice | None:
    """The neighbours to merge into one before `coming` more segments are added, if any.

    A merge writes its segments again, so this picks the run that writes the fewest bytes for each
    segment that it saves. A run that is too heavy for what follows it is the last resort. The
    first segment is left alone.
    """
    loose = sum(2 * segment.weight < limits.segment_bytes for segment in segments)
    if loose + coming <= limits.loose_segments:
        return None
    choices, following = [], limits.recent_bytes
    for last in reversed(range(2, len(segments))):
        weight = segments[last].weight
        for first in reversed(range(1, last)):
            if (weight := weight + segments[first].weight) > limits.segment_bytes:
                break
            excess = max(weight / following, _GROWTH)
            choices.append((excess, weight / (last - first), first, last + 1))
        following += segments[last].weight
    return slice(*min(choices)[2:]) if choices else None


def slots_to_spill(slots: Mapping[str, bytes | Parts], room: int) -> Iterator[tuple[str, bytes]]:
    """The largest slots, until the rest fit in `room`."""
    inline = [(name, value) for name, value in slots.items() if isinstance(value, bytes)]
    for name, value in sorted(inline, key=lambda slot: len(slot[1])):
        if (room := room - len(value)) < 0:
            yield name, value
