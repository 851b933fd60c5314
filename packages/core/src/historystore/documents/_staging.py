"""Turn a change into the next manifest, and the parts that it needs."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Generic

from .._base.clock import now
from ..driver import Change, Commit
from ..errors import DamagedError, TooLargeError
from . import _sealing as sealing
from . import _tokens as tokens
from ._items import ItemStore, Place
from ._layout import (
    HeadItem,
    Manifest,
    Parts,
    Segment,
    encode,
    manifest_of,
    parts_of,
    shifted,
    weigh,
)

_BATCH_PARTS = 32


def fresh_name() -> str:
    return os.urandom(10).hex()


def _changes_head_alone(item: HeadItem, change: Change) -> bool:
    if change.reset or change.commits or change.slots or change.tokens:
        return False
    head = item.head
    return head is not None and (change.keep, change.head.version) == (head.count, head.version)


class Stage(Generic[Place]):
    """The parts of one write. They serve all its tries under one epoch."""

    def __init__(self, store: ItemStore[Place], place: Place) -> None:
        self._store, self._place, self._limits = store, place, store.limits
        self._epoch = ""
        self._named: dict[bytes | tuple[Commit, ...], Parts] = {}
        self._unsent: dict[str, bytes] = {}
        self.sent: set[str] = set()

    async def plan(self, item: HeadItem, change: Change, *, merge: bool) -> Manifest:
        """The manifest once `change` is applied to `item`."""
        # A rename or a lease is never the write that seals, so it takes one request.
        manifest = (
            manifest_of(item)
            if _changes_head_alone(item, change)
            else await self._next_manifest(item, change, merge)
        )
        # Slots get half at most, so that they can never crowd out an append.
        slots, whole = len(encode(manifest.slots)), len(encode(manifest))
        if max(2 * slots, whole + len(change.head.metadata)) >= self._limits.item_bytes:
            raise TooLargeError(
                "The conversation has more side records or segments than one item of this "
                "backend can list. Delete some records, or start a new conversation."
            )
        return manifest

    async def _next_manifest(self, item: HeadItem, change: Change, merge: bool) -> Manifest:
        old, limits = manifest_of(item), sealing.limits_for(change, self._limits)
        epoch = old.epoch if item.etag else fresh_name()
        if epoch != self._epoch:  # a sweep may have taken what was sent
            self._epoch, self._named, self._unsent = epoch, {}, {}
        if change.reset:
            old = Manifest(epoch)
        segments, kept = await self._cut(old, change.keep)
        runs, recent = sealing.divide(kept, change.commits, limits)
        if runs and merge:
            segments = await self._merged(segments, len(runs))
        slots = {
            name: value
            for name, value in {**old.slots, **change.slots}.items()
            if value is not None
        }
        for name, value in sealing.slots_to_spill(slots, limits.slot_bytes):
            slots[name] = self._name(value)
        # An import's `updated_at` lies in the past, but `forgotten` must cover when it was sent.
        proofs = tokens.with_tokens_added(
            old.tokens, change.tokens, max(change.head.updated_at, now())
        )
        proofs, forgotten = tokens.trimmed(proofs, change.head.version, old.forgotten)
        segments += map(self._seal, runs)
        return Manifest(epoch, segments, recent, slots, proofs, forgotten)

    async def _cut(self, old: Manifest, keep: int) -> tuple[list[Segment], list[Commit]]:
        """The whole segments up to message `keep`, and the commits from there to it."""
        segments = [segment for segment in old.segments if segment.end <= keep]
        commits: list[Commit] | None = old.recent
        if split := [each for each in old.segments if each.start < keep < each.end]:
            commits = await self._open(split)
        if commits is None:
            raise DamagedError(
                f"Messages {split[0].start} to {split[0].end - 1} are damaged or missing. "
                "Replace from before them or from after them."
            )
        return segments, [commit for commit in commits if commit.end <= keep]

    async def _merged(self, segments: list[Segment], coming: int) -> list[Segment]:
        for _ in range(coming + 1):  # one more, to catch up on any that contention put off
            run = sealing.run_to_merge(segments, coming, self._limits)
            if run is None or (commits := await self._open(segments[run])) is None:
                break
            segments[run] = [self._seal(commits)]
        return segments

    async def _open(self, segments: Sequence[Segment]) -> list[Commit] | None:
        stored = [part for part in parts_of(segments) if part not in self._unsent]
        found = await self._store.get_parts(self._place, stored) if stored else {}
        commits: list[Commit] = []
        for segment in segments:
            if not (opened := segment.open({**found, **self._unsent})):
                return None
            commits += opened
        return commits

    def _seal(self, commits: Sequence[Commit]) -> Segment:
        first = commits[0]
        parts = self._name(tuple(shifted(commits, -first.version, -first.start, -first.size)))
        return Segment(
            first.version, first.start, commits[-1].end, first.size, weigh(commits), parts
        )

    def _name(self, content: bytes | tuple[Commit, ...]) -> Parts:
        """Split `content` into parts, unless an earlier try has."""
        if content not in self._named:
            data, step = (
                content if isinstance(content, bytes) else encode(content),
                self._limits.item_bytes,
            )
            parts = {fresh_name(): data[at : at + step] for at in range(0, len(data), step)}
            self._unsent |= parts
            self._named[content] = tuple(parts)
        return self._named[content]

    def outstanding(self, manifest: Manifest) -> dict[str, bytes]:
        """The parts that `manifest` names, and that are not stored yet."""
        named = manifest.parts() if self._unsent else ()
        return {part: data for part, data in self._unsent.items() if part in named}

    def fit_batch(self, parts: dict[str, bytes]) -> bool:
        size = sum(map(len, parts.values()))
        return len(parts) <= _BATCH_PARTS and size <= self._limits.batch_bytes

    async def send(self, parts: dict[str, bytes]) -> None:
        with self._store.before_commit():
            await self._store.put_parts(self._place, parts)
        self.sent.update(parts)
        self._unsent = {part: data for part, data in self._unsent.items() if part not in parts}
