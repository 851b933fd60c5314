"""Correct drivers of several builds. The broken ones each change one thing in one of these."""

import asyncio
import threading
from collections import defaultdict
from functools import partial
from itertools import count
from math import inf

from msgspec.structs import replace

import historystore as hs
from historystore.documents import DocumentDriver, Limits, encode_manifest
from historystore.driver import TOKEN_WINDOW, Batch, Driver
from historystore.memory import MemoryDriver
from historystore_conformance import Target
from historystore_sqlite import SqliteDriver

SOUND = []


def sound(driver):
    SOUND.append(driver)
    return driver


class Service:
    """What the driver objects of one store share."""

    def __init__(self):
        self.conversations, self.lock, self.other = {}, threading.RLock(), {}
        self.heads, self.parts, self.etags = {}, defaultdict(dict), count()

    def dump(self):
        with self.lock:
            for stored in self.conversations.values():
                yield from (stored.head.metadata, *stored.slots.values())
                yield from (commit.record for commit in stored.commits)
            for item in self.heads.values():
                yield encode_manifest(item.manifest) + (item.head.metadata if item.head else b"")
            yield from (data for parts in self.parts.values() for data in parts.values())
            yield from (value for value in self.other.values() if isinstance(value, bytes))


class OnService:
    """Each store has a driver object of its own, as it would over a real server."""

    def __init__(self, service):
        super().__init__()
        self.service, self.conversations, self._lock = service, service.conversations, service.lock

    @classmethod
    def target(cls, folder):
        service, front = Service(), hs.AsyncStore if cls.mode == "asyncio" else hs.Store
        return Target(lambda **options: front(cls(service), **options), ["processes"], service.dump)


def in_scope(key, tenant, user=None):
    return tenant in (None, key.tenant) and user in (None, key.user)


def page_of(entries, cursor, limit):
    """A batch by key, for a cursor that is the last key listed."""
    after = tuple(cursor.split("\n")) if cursor else ()
    heads = sorted(entry for entry in entries if entry[0] > after)[:limit]
    return Batch(heads, "\n".join(heads[-1][0]) if len(heads) == limit else None)


@sound
class Full(OnService, MemoryDriver):
    """Has every optional method, and drops old tokens."""

    def _apply(self, key, change):
        super()._apply(key, change)
        stored = self.conversations[key]
        times = self.service.other.setdefault("times", {})
        times.update({(key, token.id): change.head.updated_at for token in change.tokens})
        for token in list(stored.tokens.values()):
            if not self.is_old(token, change.head):
                break
            del stored.tokens[token.id]
            self.forget(key, times.pop((key, token.id)))

    def is_old(self, token, head):
        return token.version < head.version - TOKEN_WINDOW

    def forget(self, key, time):
        self.service.other["forgotten", key] = max(time, self.forgotten(key))

    def forgotten(self, key):
        return self.service.other.get(("forgotten", key), 0)

    async def read(self, key, query):
        with self._lock:
            answer = await super().read(key, query)
            return answer and replace(answer, forgotten=self.forgotten(key))

    async def append_or_start(self, key, append, ttl):
        with self._lock:
            is_new = key not in self.conversations
            return await self.append(
                key, replace(append, may_create=True, ttl=ttl) if is_new else append
            )

    def heads(self, tenant, user=None):
        with self._lock:
            stored = self.conversations.items()
            return [(key, each.head) for key, each in stored if in_scope(key, tenant, user)]

    def place(self, time, *ids):
        return time, *ids

    def newest(self, heads, first_id, before, limit):
        places = {self.place(head.updated_at, *key[first_id:]): (key, head) for key, head in heads}
        below = [each for each in places if before is None or each < self.place(*before)]
        return [places[each] for each in sorted(below, reverse=True)[:limit]]

    async def recent(self, tenant, user, before, limit):
        return self.newest(self.heads(tenant, user), 2, before, limit)

    async def recent_in_tenant(self, tenant, before, limit):
        return self.newest(self.heads(tenant), 1, before, limit)

    async def expired(self, tenant, now, cursor, limit):
        return page_of([each for each in self.heads(tenant) if each[1].expired(now)], cursor, limit)

    async def provision(self):
        self.service.other["provisioned"] = True

    async def diagnose(self):
        return [hs.Finding("memory", "warning", "Nothing is durable.")]

    async def close(self):
        self.conversations = None


@sound
class Bare(OnService, MemoryDriver):
    """Has only the four required methods, and gives more than it is asked for, in short pages."""

    append = Driver.append

    async def read(self, key, query):
        with self._lock:
            if (answer := await super().read(key, query)) is None:
                return None
            start, stop = query.span(answer.head.count)
            wider = replace(query, start=max(0, start - 2), stop=max(0, stop) + 2, last=None)
            return await super().read(key, replace(wider, everything=True))

    async def scan(self, tenant, user, cursor, limit):
        if cursor is None:
            return Batch([], "start")
        return await super().scan(
            tenant, user, None if cursor == "start" else cursor, min(limit, 37)
        )


@sound
class SweepsWhatHasLapsed(Full):
    def deadline(self, key, head):
        return head.expires_at

    async def sweep(self, tenant, user, now):
        heads = self.heads(tenant, user)
        due = [(key, head) for key, head in heads if (self.deadline(key, head) or inf) <= now]
        return sum([await self.remove(key, head) for key, head in due])

    async def remove(self, key, head):
        return await self.delete(key, head)


@sound
class CallsEveryErrorUnknown(Full):
    def translate(self, error):
        return hs.OutcomeUnknownError(str(error))


@sound
class RefusesWhenBusy(Full):
    """As a service with optimistic transactions does."""

    async def delete(self, key, base):
        if not self._lock.acquire(timeout=0.001):
            raise hs.UnavailableError("The row is locked.")
        try:
            return await super().delete(key, base)
        finally:
            self._lock.release()


@sound
class Awaiting(OnService, MemoryDriver):
    """Each call is one step on the event loop, after a wait that stands for the network."""

    mode = "asyncio"

    async def read(self, key, query):
        await asyncio.sleep(0)
        return await super().read(key, query)

    async def swap(self, key, base, change):
        await asyncio.sleep(0)
        return await super().swap(key, base, change)


@sound
class Items(OnService, DocumentDriver):
    limits = Limits(item_bytes=400_000)

    def place(self, key):
        return key

    def etag(self, place):
        return getattr(self.service.heads.get(place), "etag", None)

    def new_etag(self, item):
        return f"e{next(self.service.etags)}"

    async def get_head(self, place, known, fresh):
        return self.service.heads.get(place)

    async def put_head(self, place, item, parts):
        with self._lock:
            if self.etag(place) != item.etag:
                return None
            self.service.heads[place] = replace(item, etag=self.new_etag(item))
            return self.etag(place)

    async def delete_head(self, place, etag):
        with self._lock:
            return self.etag(place) == etag and bool(self.service.heads.pop(place))

    async def get_parts(self, place, ids):
        with self._lock:
            return {
                id: self.service.parts[place][id] for id in {*ids} & {*self.service.parts[place]}
            }

    async def put_parts(self, place, parts):
        with self._lock:
            self.service.parts[place] |= parts

    async def delete_parts(self, place, ids):
        with self._lock:
            for id in ids:
                self.service.parts[place].pop(id, None)

    async def list_parts(self, place):
        with self._lock:
            return list(self.service.parts[place])

    def places(self):
        return [*self.service.parts, *self.service.heads]

    async def places_to_sweep(self, tenant, user):
        with self._lock:
            places = [each for each in dict.fromkeys(self.places()) if in_scope(each, tenant, user)]
        for place in places:
            yield place

    async def scan(self, tenant, user, cursor, limit):
        with self._lock:
            items = [item for item in self.service.heads.values() if item.head]
        heads = [(item.key, item.head) for item in items if in_scope(item.key, tenant, user)]
        return page_of(heads, cursor, limit)


@sound
class SmallItems(Items):
    limits = Limits(item_bytes=56_000)


@sound
class LeavesPlaceholders(Items):
    deletes_conditionally = False


@sound
class SendsPartsWithTheHead(Items):
    """Keeps as little as it can in the head item."""

    limits = Limits(item_bytes=300_000, recent_bytes=1, slot_bytes=1, batch_bytes=100_000)

    async def put_head(self, place, item, parts):
        with self._lock:
            if etag := await super().put_head(place, item, {}):
                await self.put_parts(place, parts)
            return etag


class OnSqlite(SqliteDriver):
    """The example backend, whose file other processes can share."""

    @classmethod
    def open(cls, path, **options):
        return hs.Store(cls(path), **options)

    @classmethod
    def target(cls, folder):
        path = folder / "chats.db"
        return Target(partial(cls.open, path), dump=lambda: [path.read_bytes()])
