"""Drivers with a gap between two steps. None of them sleeps in it."""

import asyncio
import threading
import time
from contextlib import contextmanager

from msgspec.structs import replace

from historystore.driver import Appended, Batch, Driver, Query
from historystore.memory import MemoryDriver
from historystore_sqlite import _apply, _find

from .registry import fails
from .sound_drivers import Awaiting, Full, Items, OnService, OnSqlite, SweepsWhatHasLapsed

ATOMIC = "driver.calls-are-atomic"


@fails(ATOMIC)
class ChecksThenDeletes(Full):
    async def delete(self, key, base):
        if unchanged := self._tag(key) == base.tag:
            with self._lock:
                self.conversations.pop(key, None)
        return unchanged


@fails(ATOMIC)
class ChecksThenSwaps(Full):
    async def swap(self, key, base, change):
        if unchanged := self._tag(key) == (base and base.tag):
            with self._lock:
                self._apply(key, change)
        return unchanged


@fails(ATOMIC)
class ChecksThenCreates(ChecksThenSwaps):
    async def swap(self, key, base, change):
        return await (Full if base else ChecksThenSwaps).swap(self, key, base, change)


@fails(ATOMIC)
class ChecksThenAppends(Full):
    async def append(self, key, append):
        answer = await self.read(key, Query(token=append.token))
        if (answer and answer.tokens) or not (change := append.onto(answer and answer.head)):
            return None
        with self._lock:
            self._apply(key, change)
        return Appended(change.head, answer and answer.head.tag)


@fails(ATOMIC)
class ChecksTheTokenFirst(Full):
    async def append(self, key, append):
        if (answer := await self.read(key, Query(token=append.token))) and answer.tokens:
            return None
        with self._lock:
            if stored := self.conversations.get(key):
                stored.tokens.pop(append.token, None)
            return await super().append(key, append)


@fails(ATOMIC)
class ChecksThenStarts(Full):
    async def append_or_start(self, key, append, ttl):
        if key not in self.conversations:
            append = replace(append, may_create=True, ttl=ttl)
        return await self.append(key, append)


@fails(ATOMIC)
class ReadsTheHeadAfterAppending(Full):
    async def append(self, key, append):
        done = await super().append(key, append)
        answer = await self.read(key, Query())
        return replace(done, head=answer.head) if done and answer else done


@fails(ATOMIC)
class ReadsSlotsApart(Full):
    async def read(self, key, query):
        first, second = await super().read(key, query), await super().read(key, query)
        return replace(first, slots=second.slots) if first and second else first


@fails(ATOMIC)
class LooksUpTheTokenFirst(Full):
    async def read(self, key, query):
        first, second = await super().read(key, query), await super().read(key, query)
        apart = first and second and not query.everything
        return replace(second, tokens=first.tokens) if apart else second


@fails("driver.listings-outlast-a-delete")
class ListsKeysThenGetsHeads(Full):
    async def scan(self, tenant, user, cursor, limit):
        listed = await super().scan(tenant, user, cursor, limit)
        heads = [(key, got.head) for key, _ in listed.heads if (got := self.conversations.get(key))]
        return Batch(heads, listed.cursor if len(heads) == limit else None)


@fails("driver.listings-outlast-a-delete")
class DropsDeletedHeadsFromRecent(Full):
    async def recent(self, tenant, user, before, limit):
        listed = await super().recent(tenant, user, before, limit)
        return [(key, got.head) for key, _ in listed if (got := self.conversations.get(key))]


@fails(ATOMIC)
class WritesSlotsAfterTheHead(Full):
    async def swap(self, key, base, change):
        if applied := await super().swap(key, base, replace(change, slots={})):
            with self._lock:
                if stored := self.conversations.get(key):
                    self._apply(key, replace(change, head=stored.head, keep=2**62, **NO_MORE))
        return applied


NO_MORE = {"commits": (), "tokens": (), "reset": False}


@fails(ATOMIC)
class CleansUpAfterDeleting(Full):
    """The second step takes the commits of a conversation that was created in between."""

    async def delete(self, key, base):
        if deleted := await super().delete(key, base):
            with self._lock:
                if stored := self.conversations.get(key):
                    stored.commits.clear()
        return deleted


@fails(ATOMIC)
class ResetsByDeletingAndCreating(Full):
    async def swap(self, key, base, change):
        if change.reset and base:
            return await self.delete(key, base) and await super().swap(key, None, change)
        return await super().swap(key, base, change)


@fails(ATOMIC)
class LocksEachObjectAlone(Full):
    def __init__(self, service):
        super().__init__(service)
        self._lock = threading.RLock()


@fails(ATOMIC)
class RewritesTheUsersIndex(Full):
    """Keeps one list of conversations for each user, which it reads and writes back."""

    async def swap(self, key, base, change):
        index = self.service.other.get(key[:2], frozenset())
        self.service.other[key[:2]] = index | {key}
        return await super().swap(key, base, change)

    async def append(self, key, append):
        return None

    async def recent(self, tenant, user, before, limit):
        index = self.service.other.get((tenant, user), ())
        return self.newest([e for e in self.heads(tenant, user) if e[0] in index], 2, before, limit)

    async def delete(self, key, base):
        with self._lock:
            if deleted := await super().delete(key, base):
                self.service.other[key[:2]] -= {key}
            return deleted


@fails(ATOMIC)
class SweepsWhatIsStaged(Full):
    """Uploads a large record before its commit, and a sweep takes it for a leftover."""

    async def swap(self, key, base, change):
        staged = self.service.other.setdefault("staged", {})
        staged |= {(change.head.tag, c.start): c for c in change.commits if len(c.record) > 2**16}
        with self._lock:
            commits = [
                c
                for c in change.commits
                if len(c.record) <= 2**16 or (change.head.tag, c.start) in staged
            ]
            return await super().swap(key, base, replace(change, commits=commits))

    async def sweep(self, tenant, user, now):
        self.service.other.get("staged", {}).clear()
        return 0


@fails(ATOMIC)
class AwaitsBetweenCheckAndDelete(Awaiting):
    async def delete(self, key, base):
        if unchanged := self._tag(key) == base.tag:
            await asyncio.sleep(0)
            self.conversations.pop(key, None)
        return unchanged


@fails(ATOMIC)
class ChecksThenPutsTheHead(Items):
    async def put_head(self, place, item, parts):
        if self.etag(place) != item.etag:
            return None
        self.service.heads[place] = stored = replace(item, etag=self.new_etag(item))
        return stored.etag


@fails(ATOMIC)
class ChecksThenDeletesTheHead(Items):
    async def delete_head(self, place, etag):
        if unchanged := self.etag(place) == etag:
            self.service.heads.pop(place, None)
        return unchanged


@fails(ATOMIC)
class ChecksInAnotherTransaction(OnSqlite):
    async def delete(self, key, base):
        with self._transaction() as db:
            chat, head = _find(db, key)
        if unchanged := head is not None and head.tag == base.tag:
            with self._transaction(writing=True) as db:
                db.execute("DELETE FROM heads WHERE chat = ?", [chat])
        return unchanged


@fails(ATOMIC)
class ReadsWithoutATransaction(OnSqlite):
    @contextmanager
    def _transaction(self, *, writing=False):
        with super()._transaction(writing=writing) as db:
            if not writing:
                db.execute("COMMIT")
            yield db
            if not writing:
                db.execute("BEGIN")


@fails("driver.atomic-across-processes")
class LocksEachProcessAlone(OnSqlite):
    lock = threading.Lock()

    async def append(self, key, append):
        return None

    async def delete(self, key, base):
        with self.lock:
            return await super().delete(key, base)

    async def swap(self, key, base, change):
        with self.lock:
            with self._transaction() as db:
                _, head = _find(db, key)
            if unchanged := (head and head.tag) == (base and base.tag):
                with self._transaction(writing=True) as db:
                    _apply(db, key, _find(db, key)[0], change)
            return unchanged


@fails("driver.atomic-under-load")
class RacesInsideTheServer(Full):
    """The gap is in a thread that the suite cannot pause, as it would be in a stored procedure."""

    async def delete(self, key, base):
        if unchanged := self._tag(key) == base.tag:
            server = threading.Thread(target=self.remove, args=[key])
            server.start()
            server.join()
        return unchanged

    def remove(self, key):
        with self._lock:
            self.conversations.pop(key, None)


@fails(ATOMIC)
class ChecksTheGuardFirst(Full):
    async def append(self, key, append):
        answer = await self.read(key, Query())
        if answer and answer.head.guard != append.guard:
            return None
        with self._lock:
            stored = self.conversations.get(key)
            return await super().append(
                key, replace(append, guard=stored.head.guard) if stored else append
            )


@fails(ATOMIC)
class ChecksTheRevisionFirst(Full):
    async def append(self, key, append):
        answer = await self.read(key, Query())
        if append.onto(answer and answer.head) is None:
            return None
        return await super().append(key, replace(append, expected=None))


@fails(ATOMIC)
class ReadsALongLogInPages(Full):
    async def read(self, key, query):
        answer = await super().read(key, query)
        if answer and len(answer.commits) > 1000:
            rest = await super().read(key, replace(query, start=answer.commits[1000].start))
            return replace(
                answer, commits=[*answer.commits[:1000], *(rest.commits if rest else ())]
            )
        return answer


@fails(ATOMIC)
class WritesALongLogInBatches(Full):
    async def swap(self, key, base, change):
        if applied := await super().swap(key, base, replace(change, commits=change.commits[:100])):
            with self._lock:
                if change.commits[100:] and self._tag(key) == change.head.tag:
                    self.conversations[key].commits += change.commits[100:]
        return applied


@fails("driver.expiry-spares-a-new-start")
class SweepsLapsedKeysBlindly(SweepsWhatHasLapsed):
    async def remove(self, key, head):
        with self._lock:
            return bool(self.conversations.pop(key, None))


@fails("driver.expiry-spares-a-new-start")
class ReadRemovesWhatHasLapsed(Full):
    async def read(self, key, query):
        answer = await super().read(key, query)
        if answer and answer.head.expired(time.time_ns() // 1000):
            with self._lock:
                self.conversations.pop(key, None)
            return None
        return answer


@fails(ATOMIC)
class ReadsThroughOneCursor(Full):
    async def read(self, key, query):
        self.reply = await super().read(key, query)
        return self.reply


@fails(ATOMIC)
class ScansThroughOneCursor(Full):
    async def scan(self, tenant, user, cursor, limit):
        self.reply = await super().scan(tenant, user, cursor, limit)
        return self.reply


@fails(ATOMIC)
class ChecksThenDeletesAPlaceholder(Items):
    async def delete_head(self, place, etag):
        item = await self.get_head(place, None, True)
        if item and item.etag == etag and not item.head:
            return bool(self.service.heads.pop(place, None))
        return await super().delete_head(place, etag)


@fails(ATOMIC)
class RemovesAFolderThatWasEmpty(Items):
    async def delete_parts(self, place, ids):
        await super().delete_parts(place, ids)
        if not await self.list_parts(place):
            with self._lock:
                self.service.parts.pop(place, None)


@fails("driver.cancelled-calls-are-whole")
class DoesNotRollBackWhenCancelled(OnService, MemoryDriver):
    """A lock hides the gap in `swap` from every rival, but a cancellation still lands in it."""

    mode, append = "asyncio", Driver.append

    def __init__(self, service):
        super().__init__(service)
        self.turn = service.other.setdefault("turn", asyncio.Lock())

    async def read(self, key, query):
        async with self.turn:
            return await super().read(key, query)

    async def delete(self, key, base):
        async with self.turn:
            return await super().delete(key, base)

    async def swap(self, key, base, change):
        async with self.turn:
            if applied := await super().swap(key, base, replace(change, commits=[])):
                await asyncio.sleep(0)
                self.conversations[key].commits += change.commits
            return applied
