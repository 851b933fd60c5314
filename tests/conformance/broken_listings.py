"""Drivers whose listings or cursors each have one mistake."""

import time
from itertools import count

import historystore as hs
from historystore.driver import Batch

from .registry import fails
from .sound_drivers import Full, Items, in_scope, page_of


@fails("driver.scan-lists-once")
class ScansByTime(Full):
    async def scan(self, tenant, user, cursor, limit):
        heads = sorted((head.updated_at, key, head) for key, head in self.heads(tenant, user))
        heads = [each for each in heads if each[0] > int(cursor or 0)][:limit]
        return Batch([e[1:] for e in heads], str(heads[-1][0]) if len(heads) == limit else None)


@fails("driver.cursors-are-checked")
class TakesTheScopeFromTheCursor(Full):
    async def scan(self, tenant, user, cursor, limit):
        tenant = cursor.split("\0")[0] if cursor and tenant else tenant
        return await super().scan(tenant, user, cursor, limit)


@fails("driver.cursors-are-checked")
class RestartsAtABadCursor(Full):
    async def scan(self, tenant, user, cursor, limit):
        is_key = cursor and cursor.count("\0") == 2
        return await super().scan(tenant, user, cursor if is_key else None, limit)


@fails("driver.cursors-are-checked")
class UnpacksCursorsUnchecked(Full):
    async def scan(self, tenant, user, cursor, limit):
        if cursor is not None:
            _, _, _ = cursor.split("\0")
        return await super().scan(tenant, user, cursor, limit)


@fails("driver.cursors-are-checked")
class KeepsCursorsInMemory(Full):
    numbers = count()

    async def scan(self, tenant, user, cursor, limit):
        places = vars(self).setdefault("places", {})
        if cursor is not None and cursor not in places:
            raise hs.InvalidInputError("There is no such cursor.")
        batch = await super().scan(tenant, user, places.get(cursor), limit)
        places[name := str(next(self.numbers))] = batch.cursor
        return Batch(batch.heads, batch.cursor and name)


@fails("driver.expired-lists-all")
class PagesExpiredByOffset(Full):
    async def expired(self, tenant, now, cursor, limit):
        heads, end = (await super().expired(tenant, now, None, 999)).heads, int(cursor or 0) + limit
        return Batch(heads[end - limit : end], str(end) if heads[end:] else None)


@fails("driver.recent-is-ordered")
class BreaksNoTies(Full):
    async def recent(self, tenant, user, before, limit):
        return await super().recent(tenant, user, before and (before[0], ""), limit)


@fails("driver.recent-in-tenant-is-ordered")
class SortsByJoinedIds(Full):
    def place(self, time, *ids):
        return time, "/".join(ids)


@fails("driver.lapsed-is-whole-or-gone")
class ScanHidesLapsedHeads(Full):
    async def scan(self, *arguments):
        batch, now = await super().scan(*arguments), time.time_ns() // 1000
        return Batch([entry for entry in batch.heads if not entry[1].expired(now)], batch.cursor)


@fails("driver.expired-lists-all")
class ListsExpiredOnlyByTenant(Full):
    async def expired(self, tenant, now, cursor, limit):
        return await super().expired(tenant or "", now, cursor, limit)


@fails("driver.cursors-hold-any-id")
class JoinsACursorWithBars(Full):
    async def scan(self, tenant, user, cursor, limit):
        if cursor and cursor.count("|") != 2:
            raise hs.InvalidInputError("That is not a cursor.")
        batch = await super().scan(tenant, user, cursor and cursor.replace("|", "\0"), limit)
        return Batch(batch.heads, batch.cursor and batch.cursor.replace("\0", "|"))


@fails("driver.cursors-hold-any-id")
class TrimsACursor(Full):
    async def scan(self, tenant, user, cursor, limit):
        return await super().scan(tenant, user, cursor and cursor.strip(), limit)


@fails("driver.expired-lists-all")
class StartsWithoutIndexingTheDeadline(Full):
    async def append_or_start(self, key, append, ttl):
        with self._lock:
            self.service.other["not indexed", key] = key not in self.conversations
            return await super().append_or_start(key, append, ttl)

    async def expired(self, tenant, now, cursor, limit):
        batch = await super().expired(tenant, now, cursor, limit)
        indexed = [e for e in batch.heads if not self.service.other.get(("not indexed", e[0]))]
        return Batch(indexed, batch.cursor)


@fails("driver.listings-pass-over-placeholders")
class EndsAScanAtAPlaceholder(Items):
    async def scan(self, tenant, user, cursor, limit):
        with self._lock:
            items = [e for e in self.service.heads.items() if in_scope(e[0], tenant, user)]
        page = page_of(items, cursor, limit)
        heads = [(key, item.head) for key, item in page.heads if item.head]
        return Batch(heads, page.cursor if len(heads) == limit else None)
