"""The one path that every new version takes: append, replace, edit and fork all end here."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress

from msgspec.structs import replace

from .._base.ids import RANDOM_BYTES, as_text
from .._codec.chunks import Chunk, seal
from .._runtime.connection import Attempts
from ..driver import STATE_SLOT, Append, Change, Commit, Query, StoredHead, blank_head
from ..errors import DamagedError, HistoryStoreError, UnavailableError
from ..models import EMPTY
from . import archive, bundling, tokens
from .cache import View, edge_of
from .drafts import Draft
from .engine import Engine
from .guard import VACANT, decode_guard
from .moment import Changed, Moment
from .planning import admit, plan


async def commit(engine: Engine, draft: Draft) -> StoredHead:
    """Apply a draft exactly once, and return the head that it made.

    The first try trusts what this store last saw, and takes one round trip. If that does not
    succeed, each further try reads the head, and is in one of three states:

    - already applied: an earlier try, or an earlier call with the same key, got through;
    - appendable: a plain append under the guard as it is, which cannot lose to other writers;
    - needs a swap: anything else, which starts again if another writer comes between.

    An append that is due to bundle older commits is a swap too, while the cached head is current.
    """
    write = _Write(engine, draft)
    try:
        head = await write.try_without_reading()
        while head is None:
            base, moment = await write.read()
            head = await write.already_applied(moment) or await write.apply(base, moment)
    except UnavailableError as error:
        raise write.attempts.final(error) from error
    return head


class _Write:
    """The tries of one draft. Each method that writes returns None if it must be tried again."""

    __slots__ = (
        "_append",
        "_bundling",
        "_declined_guard",
        "_draft",
        "_earlier_tries",
        "_engine",
        "_lost",
        "attempts",
    )

    def __init__(self, engine: Engine, draft: Draft) -> None:
        self._engine, self._draft = engine, draft
        self._append = _as_append(engine, draft)
        self._bundling = bundling.due(engine, draft.key, draft.count if draft.start is None else 0)
        self._declined_guard: bytes | None = None
        self._earlier_tries: dict[str, Append] = {}
        """By their revisions. One of them may still reach the backend."""
        self._lost = tokens.LostReplies()
        self.attempts = Attempts(engine.hot)

    async def try_without_reading(self) -> StoredHead | None:
        engine, draft = self._engine, self._draft
        if draft.is_plain_append and not self._bundling:
            known = engine.cache.get(draft.key)
            guard = self._likely_guard(known)
            return None if guard is None else await self._send_append(guard, exists=bool(known))
        if draft.start is not None or not (
            moment := Moment.cached(engine, draft.key, self._query())
        ):
            return None
        assert moment.snapshot is not None
        head = moment.snapshot.head
        if draft.ttl and decode_guard(head.guard).copy:
            return None  # the copy in the archive may have to go first
        # Only a read shows whether a caller's idempotency key has been used.
        if draft.identity and not engine.knows_unused(
            draft.key, draft.identity.token, head.revision
        ):
            return None
        planned = None
        # What is cached may be out of date, so only a read can refuse a write.
        with suppress(HistoryStoreError, Changed):
            append = self._under(admit(engine, draft, head))
            planned = await plan(moment, draft, append, head, self._to_bundle(head))
        return planned and await self._send_swap(head, moment, *planned)

    async def read(self) -> tuple[StoredHead | None, Moment]:
        """The head to compare against, which may have expired, and the live conversation."""
        key, query = self._draft.key, self._query()
        base, snapshot = await self._engine.read_for_write(key, query)
        return base, Moment(self._engine, key, query, snapshot)

    async def already_applied(self, moment: Moment) -> StoredHead | None:
        if (snapshot := moment.snapshot) is None:
            return None
        draft, hot = self._draft, self._engine.hot
        append = self._earlier_tries.get(snapshot.head.revision, self._append)
        if (head := tokens.replay(draft.key, snapshot, append, draft.identity)) is None:
            self._lost.check_not_forgotten(draft.key, snapshot, draft.time)
        elif draft.start is not None or draft.companions:
            # The try that was applied may have been cut short before the messages or slots that
            # it dropped were out of storage.
            self.attempts.sent = True
            await hot.call(hot.driver.tidy, draft.key)
        return head

    async def apply(self, base: StoredHead | None, moment: Moment) -> StoredHead | None:
        draft, snapshot = self._draft, moment.snapshot
        self._take_new_revision()
        head = snapshot.head if snapshot else blank_head(self._append.revision, draft.time, VACANT)
        guard = admit(self._engine, draft, head)
        if draft.ttl:
            await archive.before_new_ttl(self._engine, draft.key, head, draft.ttl)
        again = self._to_bundle(head)
        if draft.is_plain_append and not again and guard == head.guard != self._declined_guard:
            return await self._send_append(guard, exists=True)
        with suppress(Changed):
            change, chunks = await plan(moment, draft, self._under(guard), head, again)
            if base and not snapshot:
                change = replace(change, reset=True)  # clear the expired conversation's slots
            if applied := await self._send_swap(base, moment, change, chunks):
                return applied
        await self.attempts.lost()
        return None

    def _take_new_revision(self) -> None:
        """An earlier try may have been applied, read, and then deleted with its conversation.

        If this try had the same revision, that reader would take its cached messages for current.
        """
        append, random = self._append, os.urandom(RANDOM_BYTES)
        _, note = tokens.issue(random, self._draft.time, self._draft.identity)
        self._earlier_tries[append.revision] = append
        self._append = replace(append, revision=as_text(random), note=note)

    def _to_bundle(self, head: StoredHead) -> Sequence[Chunk]:
        return self._bundling.chunks if self._bundling and self._bundling.tag == head.tag else ()

    async def _send_append(self, guard: bytes, *, exists: bool) -> StoredHead | None:
        # A client library may send the call again after a delete. That must not start the
        # conversation afresh under the revision that the deleted one had.
        draft, append = self._draft, self._under(guard) if exists else self._append
        driver, send = self._engine.hot.driver, self.attempts.send
        if draft.first_ttl and not (exists or append.ttl or append.expected):
            done = await send(driver.append_or_start, draft.key, append, draft.first_ttl)
        else:
            done = await send(driver.append, draft.key, append)
        if done is None:
            self._lost.append |= self.attempts.interrupted
            self._declined_guard = None if self.attempts.interrupted else guard
            return None
        head, last = done.head, draft.chunks[-1]
        count, size = head.count - last.end, head.size - last.size
        chunks = [chunk.moved(head.version, count, size) for chunk in draft.chunks]
        slots = {} if append.state is None else {STATE_SLOT: append.state}
        return self._remember(done.previous_tag, head, slots, chunks, append.commits)

    async def _send_swap(
        self, base: StoredHead | None, moment: Moment, change: Change, chunks: Sequence[Chunk]
    ) -> StoredHead | None:
        self._append = replace(self._append, now=change.head.updated_at)  # for `already_applied`
        swap = self._engine.hot.driver.swap
        try:
            swapped = await self.attempts.send(swap, self._draft.key, base, change)
        except DamagedError:
            if not self._bundling:
                raise
            # The driver could not cut into damaged commits. The append alone need not touch them.
            self._bundling = None
            return None
        if swapped:
            slots = moment.slots_after(change)
            return self._remember(base and base.tag, change.head, slots, chunks, change.commits)
        if self.attempts.interrupted and self._lost.swap_of_version is None:
            self._lost.swap_of_version = change.head.version
        return None

    def _remember(
        self,
        previous_tag: str | None,
        head: StoredHead,
        slots: Mapping[str, bytes | None],
        chunks: Sequence[Chunk],
        commits: Sequence[Commit],
    ) -> StoredHead:
        if previous_tag is None:
            slots = {STATE_SLOT: None, **slots}
        edge = edge_of(commits[-1]) if chunks else b""
        self._engine.cache.advance(self._draft.key, previous_tag, head, slots, chunks, edge)
        return head

    def _likely_guard(self, known: View | None) -> bytes | None:
        """The guard that the conversation probably has, if this write may go ahead under it."""
        engine = self._engine
        guard = known.head.guard if known else engine.usual_guard
        if guard == engine.usual_guard and not engine.leases:
            return guard
        with suppress(HistoryStoreError):
            if known and not decode_guard(guard).copy:
                return guard if admit(engine, self._draft, known.head) == guard else None
        return None

    def _under(self, guard: bytes) -> Append:
        return replace(self._append, guard=guard, may_create=False)

    def _query(self) -> Query:
        draft = self._draft
        slots = list({slot: None for companion in draft.companions for slot in companion.slots})
        start = draft.start or 0  # a cut needs the commit that holds the message before it
        return Query(max(0, start - 1), start, None, slots, self._append.token, for_write=True)


def _as_append(engine: Engine, draft: Draft) -> Append:
    key, random, state = draft.key, os.urandom(RANDOM_BYTES), draft.state
    token, note = tokens.issue(random, draft.time, draft.identity)
    if state is not None:
        state = engine.codec.seal(key, STATE_SLOT, state, draft.time, draft.stamp)
    # `plan` seals the chunks whose records depend on their place in the log: those that a replace
    # puts back, which may have moved, and those that may join a bundle.
    needs_place = not draft.is_plain_append and (
        any(chunk.born for chunk in draft.chunks) or bundling.would_bundle(engine, draft.chunks)
    )
    commits = [] if needs_place else seal(engine.codec, key, draft.chunks)
    # A driver applies an append's TTL to an existing conversation too, but the store's default is
    # for new ones only. So it goes with the append only if the caller expects no conversation.
    # Otherwise the append may not start one, which would then have no TTL.
    ttl = draft.ttl or (draft.first_ttl if draft.expected == EMPTY else None)
    may_create = ttl is not None or draft.first_ttl is None
    return Append(
        as_text(random),
        token,
        note,
        engine.usual_guard,
        may_create,
        draft.expected,
        draft.time,
        commits,
        ttl,
        state,
    )
