"""The primitives of an item store, on one container. A conversation is a logical partition."""

from __future__ import annotations

from collections.abc import AsyncGenerator, AsyncIterator, Collection, Mapping, Sequence
from contextlib import aclosing
from functools import partial

from historystore import Finding, HistoryStoreError, Key
from historystore.documents import DocumentDriver, HeadItem, Limits
from historystore.driver import Batch

from . import failures, items, paging, provisioning
from .calls import NO_ITEM, Calls, Operation
from .connection import Connection
from .items import HEAD_ID, KEY_FIELDS, Item

_PAGE = 1000
_GUESSES = 256
_DELETES = 25  # a batch may hold 100, but must end within five seconds
_KEYS = ", ".join(f"c.{name}" for name in KEY_FIELDS)


class CosmosDriver(DocumentDriver[Key]):
    # Each append pays for the whole head item, so that is kept small. A full head item and a
    # batch's parts must fit a request of 2 MB together, in base64.
    limits = Limits(
        item_bytes=1_000_000,
        batch_bytes=300_000,
        recent_bytes=8_000,
        tail_bytes=4_000,
        slot_bytes=8_000,
        segment_bytes=256_000,
        loose_segments=16,
    )

    def __init__(self, connection: Connection) -> None:
        super().__init__()
        self.mode = "asyncio" if connection.asynchronous else "blocking"
        self.timeout = connection.timeout
        self._connection, self._calls = connection, Calls(connection)

    def place(self, key: Key) -> Key:
        return key

    async def get_head(self, place: Key, known: HeadItem | None, fresh: bool) -> HeadItem | None:
        if fresh:
            item = await self._calls.read_latest(place, HEAD_ID)
        else:
            item = await self._calls.read(place, HEAD_ID, known.etag if known else None)
        if item is None:
            return None
        return items.head_of(item) if item else known

    async def put_head(self, place: Key, item: HeadItem, parts: Mapping[str, bytes]) -> str | None:
        head = items.head_item(place, item)
        commit: Operation = ("create", (head,))
        if item.etag:
            commit = ("replace", (HEAD_ID, head), {"if_match_etag": item.etag})
        uploads = [("upsert", (items.part_item(place, *part),)) for part in parts.items()]
        results = await self._calls.write(place, [commit, *uploads])
        return results[0]["eTag"] if results else None

    async def delete_head(self, place: Key, etag: str) -> bool:
        removal = "delete", (HEAD_ID,), {"if_match_etag": etag}
        return await self._calls.write(place, [removal]) is not None

    async def get_parts(self, place: Key, ids: Sequence[str]) -> Mapping[str, bytes]:
        found: dict[str, Item | None]
        if len(ids) == 1:  # a point read costs less than a query
            found = {ids[0]: await self._calls.read(place, ids[0])}
        else:
            rows = self._select("c.id, c.data", place, "ARRAY_CONTAINS(@ids, c.id)", ids=ids)
            found = {row["id"]: row async for row in rows}
        for id in ids:  # a replica's lag must not pass for damage
            found[id] = found.get(id) or await self._calls.read_latest(place, id)
        return {id: items.data_of(item) for id, item in found.items() if item}

    async def put_parts(self, place: Key, parts: Mapping[str, bytes]) -> None:
        for part in parts.items():  # in turn, as one large part takes a partition's whole second
            await self._calls.upsert(items.part_item(place, *part))

    async def delete_parts(self, place: Key, ids: Sequence[str]) -> None:
        for first in range(0, len(ids), _DELETES):
            await self._calls.delete(place, ids[first : first + _DELETES])

    async def list_parts(self, place: Key) -> Collection[str]:
        return {row["id"] async for row in self._select("c.id", place, 'c.kind = "part"')}

    async def places_to_sweep(self, tenant: str | None, user: str | None) -> AsyncIterator[Key]:
        seen = set()
        async for row in self._select(_KEYS, _prefix(tenant, user), 'c.kind != "head"'):
            if (key := items.key_of(row)) not in seen:
                seen.add(key)
                yield key

    async def scan(
        self, tenant: str | None, user: str | None, cursor: str | None, limit: int
    ) -> Batch:
        return await self._heads(_prefix(tenant, user), cursor, limit)

    async def expired(self, tenant: str | None, now: int, cursor: str | None, limit: int) -> Batch:
        lapsed = f"c.expires <= {now // 10**6}"
        return await self._heads(_prefix(tenant, None), cursor, limit, lapsed)

    async def _heads(
        self, prefix: Sequence[str], cursor: str | None, limit: int, *conditions: str
    ) -> Batch:
        within = "c.position >= @first", "c.position <= @last"
        fields = f"c.position, c.header, {_KEYS}"
        window = partial(self._select, fields, prefix, *within, *conditions)
        rows, cursor = await paging.page(window, cursor, limit)
        return Batch([items.header_of(row) for row in rows], cursor)

    async def _select(
        self,
        fields: str,
        prefix: Sequence[str],
        *conditions: str,
        page: int = _PAGE,
        partitions: Sequence[object] = (),
        **values: object,
    ) -> AsyncGenerator[Item, None]:
        """Query the items under a prefix of the key, which may be empty or all of it."""
        scope = dict(zip(KEY_FIELDS, prefix, strict=False))
        # Routing alone is no wall: a partition holds other tenants too.
        where = " AND ".join([*(f"c.{name} = @{name}" for name in scope), *conditions])
        text = f"SELECT {fields} FROM c" + (f" WHERE {where}" if where else "")
        routes: list[dict[str, object]] = [{"partition_key": list(prefix)}]
        if partitions or not prefix:
            routes = [{"feed_range": each} for each in partitions or await self._calls.partitions()]
        for route in routes:
            async for row in self._calls.query(text, scope | values, page, **route):
                yield row

    async def catch_up(self, tenant: str, user: str | None) -> None:
        """Any answer from a partition's primary makes this session's later reads as fresh."""
        # The SDK keeps its map of the partitions until a request fails, which may be too late.
        partitions = await self._calls.partitions(refresh=True)
        if await self._calls.in_one_partition(_prefix(tenant, user), partitions):
            await self._calls.read_latest(Key.stored(tenant, user or "-", "-"), NO_ITEM)
            return
        for partition in partitions:
            if key := await self._key_in(partition, tenant, user):
                await self._calls.read_latest(key, NO_ITEM)

    async def _key_in(self, partition: object, tenant: str, user: str | None) -> Key | None:
        """Any key that leads to a partition: a stored one, or if none shows, one made up."""
        async with aclosing(self._select(_KEYS, [], page=1, partitions=[partition])) as rows:
            if row := await anext(rows, None):
                return items.key_of(row)
        for name in map(str, range(_GUESSES)):  # these are hashed here, with no request
            key = Key.stored(tenant, user or name, name)
            if await self._calls.in_one_partition(list(key), [partition]):
                return key
        return None

    async def provision(self) -> None:
        await provisioning.provision(self._connection)

    async def diagnose(self) -> Sequence[Finding]:
        return await provisioning.inspect(self._connection, thorough=True)

    def translate(self, error: Exception) -> HistoryStoreError | None:
        return failures.translate(error)

    async def close(self) -> None:
        await self._connection.close()


def _prefix(tenant: str | None, user: str | None) -> list[str]:
    return [name for name in (tenant, user) if name is not None]
