"""Remember what is appended, apart from the turn that appends it.

Each batch of memories is written in one step with a bookmark of how far the conversation has been
read. So a crash neither loses nor doubles one, and neither does a second worker.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from msgspec.structs import replace

from historystore import UNSET, Duration, Failure, Head, Item, Key, Report, UnavailableError
from historystore.adapting import retry_on_conflict
from historystore.checks import check_duration
from historystore.driverkit import Runtime

from . import _facts as facts
from ._catalog import Catalog
from ._copies import Copies
from ._engine import Edit, Engine
from ._log import log, reason
from ._records import Bookmark, Entry, Note, Notes, new_id, without
from ._remembering import blank_note, note_of
from ._settings import Labels

_BATCH = 64


async def catch_up(
    engine: Engine,
    tenant: str | None = None,
    user: str | None = None,
    *,
    agent: str | None = None,
    application: str | None = None,
) -> Report:
    """Remember all that has been appended in a scope and not yet seen, under these labels."""
    return await Worker(engine, tenant, user, Labels(None, agent, application)).run()


@dataclass
class _Batch:
    notes: Notes = field(default_factory=list)
    earliest: dict[str, float] = field(default_factory=dict)
    """By a note's id, the earliest that it may have been said. A copy is older than it says."""

    def is_forgotten(self, catalog: Catalog, entry: Entry[Note]) -> bool:
        """Whether the note was forgotten after it was said, in this conversation or another."""
        note = entry.record
        said = min(self.earliest.get(id, note.time) for id in (note.id, *note.drawn_from))
        return any(time >= said for time in catalog.forgettings_of(entry).values())


class Worker:
    def __init__(
        self, engine: Engine, tenant: str | None, user: str | None, labels: Labels
    ) -> None:
        self._engine, self._scope, self._labels = engine, (tenant, user), labels.checked()
        self._done: dict[Key, str] = {}
        """The revisions that the last pass finished. This only saves reads."""
        self._stopped = False

    @contextmanager
    def repeating(self, background: Runtime, interval: Duration) -> Iterator[None]:
        async def one_pass() -> bool:
            try:
                for each in (await self.run()).failures:
                    log.warning("Could not remember conversation %s: %s", each.key, each.reason)
            except Exception as error:
                log.warning("Could not catch up, and will try again: %s", reason(error))
            return True

        cancel = background.repeat(one_pass, check_duration("interval", interval) / 1e6)
        try:
            yield
        finally:
            self._stopped = True
            cancel()

    async def run(self) -> Report:
        report, done = Report(), {}
        catalog: Catalog | None = None
        async for head in self._engine.store.scan(*self._scope):
            if self._stopped:
                break
            key = head.key
            report.examined += 1
            try:
                if head.message_count and self._done.get(key) != head.revision:
                    if catalog is None or (catalog.tenant, catalog.user) != key[:2]:
                        catalog = await self._engine.catalog(*key[:2])
                    if not _is_at_end(catalog.bookmarks.get(key.conversation), head):
                        report.changed += await self._work_through(head)
                done[key] = head.revision
            except UnavailableError:
                raise
            except Exception as error:  # one conversation's trouble must not hold up the rest
                report.failures.append(Failure(key, reason(error)))
        self._done = done
        return report

    async def _work_through(self, listed: Head) -> bool:
        """Remember a conversation's new messages, and return whether there were any."""
        engine, key, first = self._engine, listed.key, Bookmark.first()
        head: Head | None = listed
        changed = False
        while head and head.message_count and not self._stopped:
            catalog = await engine.catalog(*key[:2])
            mark = catalog.bookmarks.get(key.conversation)
            if _is_at_end(mark, head):
                break
            if mark is None or (mark.index < 0 and first.id not in catalog.positions):
                await self._begin(key, first)
                head = await engine.store.head(key)
                continue
            batch, reached = await self._next_batch(catalog, head, mark)
            if await self._store_batch(head, mark, batch, reached):
                changed |= bool(batch.notes)
            else:
                head = await engine.store.head(key)
        return changed

    async def _begin(self, key: Key, first: Bookmark) -> None:
        """Put a bookmark before the first message. Once that returns, every removal will purge.

        Another writer's bookmark there does not serve: that writer may have crashed before making
        the removals that were under way look at the log again.
        """

        def plan(catalog: Catalog) -> Edit:
            mark = catalog.bookmarks.get(key.conversation)
            return Edit([] if mark and mark.index >= 0 else [Entry(first, key.conversation)])

        await self._engine.update(*key[:2], plan)

    async def _next_batch(
        self, catalog: Catalog, head: Head, mark: Bookmark
    ) -> tuple[_Batch, Bookmark]:
        """The notes that follow a bookmark, and the bookmark that follows them."""
        start, reread_until = mark.index + 1, mark.reread_until
        if start and mark.etag != head.etag and not await self._has_only_grown(head.key, mark):
            start, reread_until = 0, head.message_count
        batch, reached = _Batch(), replace(mark, id=new_id(), etag=head.etag)
        copies = await Copies.find(self._engine.store, head, reread_until)
        while start < head.message_count and len(batch.notes) < _BATCH:
            limit = min(_BATCH, head.message_count - start)
            after = str(start - 1) if start else None
            page = await self._engine.store.page(head.key, limit=limit, after=after)
            if not page.items:  # they were dropped since `head`, or are skipped as unreadable
                return batch, replace(reached, index=head.message_count - 1)
            await self._engine.use(catalog, self._add_notes, head, page.items, copies, batch)
            last, start = page.items[-1], page.items[-1].index + 1
            time = last.created_at.timestamp()
            reached = Bookmark(new_id(), last.index, last.version, time, reread_until, head.etag)
        return batch, reached

    async def _has_only_grown(self, key: Key, mark: Bookmark) -> bool:
        return bool(mark.etag) and not await self._engine.is_rewritten(key, mark.etag)

    def _add_notes(
        self, catalog: Catalog, head: Head, items: list[Item], copies: Copies, batch: _Batch
    ) -> None:
        """Add notes for the messages that have not been remembered, inline or before a rewrite."""
        settings = self._engine.settings
        labels = self._labels._replace(conversation=head.key.conversation)
        for item in items:
            blank = blank_note(settings, labels, item.created_at, UNSET)
            if note := note_of(settings, blank, item.message):
                batch.earliest[note.record.id] = copies.earliest_time(item)
                said = -math.inf if copies.may_be_remembered(item) else note.record.time
                remembered = any(time >= said for time in catalog.times_remembered(note))
                if not remembered and not batch.is_forgotten(catalog, note):
                    batch.notes.append(note)

    async def _store_batch(
        self, head: Head, mark: Bookmark, batch: _Batch, reached: Bookmark
    ) -> bool:
        """False if another worker was quicker, or the conversation was rewritten since `head`."""
        engine, key = self._engine, head.key
        notes = await engine.embedded([*batch.notes, *await facts.extract(engine, batch.notes)])

        def plan(catalog: Catalog) -> Edit:
            if catalog.bookmarks.get(key.conversation) != mark:
                return Edit()
            kept = without(notes, lambda note: batch.is_forgotten(catalog, note))
            return Edit([*facts.superseding(catalog, kept), Entry(reached, key.conversation)])

        async def attempt() -> bool:
            catalog = await engine.catalog(*key[:2])
            # A removal after the check below changes the log. So the write either loses to it,
            # or comes before its purge.
            cursor = catalog.cursor
            if await engine.is_rewritten(key, head.etag):
                return False
            return bool((await engine.write(catalog, plan, cursor)).added)

        return await retry_on_conflict(attempt)


def _is_at_end(mark: Bookmark | None, head: Head) -> bool:
    return mark is not None and mark.etag == head.etag and mark.index + 1 >= head.message_count
