"""The item store's primitives, on one collection of heads and one of parts."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Mapping, Sequence

from msgspec.structs import replace
from pymongo.errors import DuplicateKeyError

from historystore import Finding, HistoryStoreError, InvalidInputError, Key
from historystore.documents import DocumentDriver, HeadItem, Limits, Manifest
from historystore.driver import Append, Appended, Batch, Change, Query, Snapshot, StoredHead
from historystore.driverkit import FirstUse

from . import checks, failures, layout, updates
from .connection import Connection, Document
from .layout import HEAD_FIELDS, ITEM_FIELDS, SEPARATOR, prefix_of, under

_KIB = 1024
_PAGE = 1000
_END_OF_TIME = 2**63 - 1
_BY_ID = [("_id", 1)]
_HEAD_ALONE = Query()


class MongoDBDriver(DocumentDriver[str]):
    takes_bundles = True
    limits = Limits(
        item_bytes=8192 * _KIB,
        recent_bytes=24 * _KIB,
        tail_bytes=14 * _KIB,
        slot_bytes=64 * _KIB,
        segment_bytes=256 * _KIB,
        loose_segments=32,
    )

    def __init__(self, connection: Connection) -> None:
        super().__init__()
        self.mode, self._connection = connection.mode, connection
        self.timeout = connection.timeout
        self._first_write = FirstUse(asynchronous=self.mode == "asyncio")
        self._likely_ttl: int | None = None

    @property
    def _db(self) -> Connection:
        return self._connection.current()

    def place(self, key: Key) -> str:
        return SEPARATOR.join(key)

    async def _writable(self) -> Connection:
        if not (self._first_write.done or self._connection.mock):
            with self.before_commit():
                await self._first_write.run(lambda: checks.prepare(self._db, insist=False))
        return self._db

    async def read(self, key: Key, query: Query) -> Snapshot | None:
        """Ask for less where the caller wants only the head, or may hold all that it wants."""
        db, place = self._db, self.place(key)
        if query == _HEAD_ALONE:
            found = await db.find_head(place, HEAD_FIELDS)
            return Snapshot(layout.head_of(found)) if found and "tag" in found else None
        if query.everything:
            # Damage leaves the etag as it was, so `verify` must not be answered from memory.
            found = await db.find_head(place, ITEM_FIELDS)
        elif query.held and not (query.for_write or db.mock or self.remembered(place)):
            reply = await db.find_head(place, layout.unless("tag", query.held.tag))
            if reply and reply["item"] is None:
                return Snapshot(query.held)
            found = reply and reply["item"]
        else:
            return await super().read(key, query)
        if found is None:
            return None
        return await self.answer(place, query, self.remember(place, layout.item_of(found)))

    async def push(self, key: Key, append: Append) -> Appended | None:
        return await self.push_or_start(key, append, None)

    async def push_or_start(self, key: Key, append: Append, ttl: int | None) -> Appended | None:
        place = self.place(key)
        if known := self.remembered(place):
            self._note_ttl(known.head)
        arguments = updates.push_of(key, append, ttl, self._likely_ttl, self.limits.slot_bytes)
        if arguments is None or self._db.mock:
            return None
        db = await self._writable()
        try:
            reply = await db.write_head("findAndModify", arguments)
        except DuplicateKeyError:  # how an upsert says that the filter failed
            return None
        if not reply["lastErrorObject"]["n"]:
            return None
        manifest: Manifest | None
        if before := reply["value"]:
            base = layout.head_of(before)
            known_etag = known and known.etag and layout.split_etag(known.etag)[0]
            manifest = known.manifest if known and known_etag == before["etag"] else None
        else:
            base, manifest = None, Manifest(append.revision)
            append = replace(append, may_create=True, ttl=append.ttl or ttl)
        change = append.onto(base)
        assert change is not None
        self._note_ttl(change.head)
        if manifest:  # all of the new document is known, so the next write need not read it
            item = HeadItem(key, change.head, manifest, layout.etag_of(append.revision))
            self.remember(place, layout.with_log(item, [updates.entry_of(append)], append.state))
        return Appended(change.head, base and base.tag)

    async def get_head(self, place: str, known: HeadItem | None, fresh: bool) -> HeadItem | None:
        if known and known.etag and not self._db.mock:
            if (reply := await self._db.find_head(place, layout.changes_since(known.etag))) is None:
                return None
            if (found := reply["item"]) is None:
                return known
        elif (found := await self._db.find_head(place, ITEM_FIELDS)) is None:
            return None
        if known and "partial" in found:
            return layout.caught_up(known, found) or await self.get_head(place, None, fresh)
        return layout.item_of(found)

    def _note_ttl(self, head: StoredHead | None) -> None:
        """`push` can check expiry only against a guess at the duration: the latest one seen."""
        self._likely_ttl = (head and head.ttl) or self._likely_ttl

    async def put_head(self, place: str, item: HeadItem, parts: Mapping[str, bytes]) -> str | None:
        db, etag = await self._writable(), _new_etag()
        self._note_ttl(item.head)
        document = layout.document_of(place, item, etag)
        if item.etag is not None:
            replaced = await db.change_head(_unchanged(place, item.etag), document)
            return layout.etag_of(etag) if replaced else None
        try:
            await db.insert_head(document)
        except DuplicateKeyError:
            return None
        return layout.etag_of(etag)

    async def update_head(
        self, place: str, item: HeadItem, old: HeadItem, change: Change
    ) -> str | None:
        db, etag = await self._writable(), _new_etag()
        if db.mock or not (update := updates.difference(old, item, change, etag)):
            return await self.put_head(place, item, {})
        assert old.etag is not None
        if not await db.change_head(_unchanged(place, old.etag), update):
            return None
        last_logged = change.tokens[0].id if change.tokens else layout.split_etag(old.etag)[1]
        return layout.etag_of(etag, last_logged)

    async def delete_head(self, place: str, etag: str) -> bool:
        db = await self._writable()
        return await db.delete_head(_unchanged(place, etag))

    async def get_parts(self, place: str, ids: Sequence[str]) -> Mapping[str, bytes]:
        found = await self._db.find(self._db.parts, _among(place, ids))
        return {_part_id(document): document["data"] for document in found}

    async def put_parts(self, place: str, parts: Mapping[str, bytes]) -> None:
        db = await self._writable()
        documents = [{"_id": prefix_of(place) + id, "data": data} for id, data in parts.items()]
        await db.call(db.parts.insert_many, documents)

    async def delete_parts(self, place: str, ids: Sequence[str]) -> None:
        db = await self._writable()
        for first in range(0, len(ids), _PAGE):
            await db.call(db.parts.delete_many, _among(place, ids[first : first + _PAGE]))

    async def list_parts(self, place: str) -> list[str]:
        found = await self._db.find(self._db.parts, {"_id": under(prefix_of(place))}, ["_id"])
        return list(map(_part_id, found))

    async def places_to_sweep(self, tenant: str | None, user: str | None) -> AsyncIterator[str]:
        db, prefix = self._db, prefix_of(tenant, user)
        for collection, condition in (db.parts, {}), (db.heads, {"owner": None}):
            after = ""
            while found := await db.find(
                collection,
                {"_id": under(prefix, after), **condition},
                ["_id"],
                sort=_BY_ID,
                limit=_PAGE,
            ):
                ids = (document["_id"].split(SEPARATOR)[:3] for document in found)
                for place in dict.fromkeys(map(SEPARATOR.join, ids)):
                    yield place
                after = layout.beyond(place)

    async def scan(
        self, tenant: str | None, user: str | None, cursor: str | None, limit: int
    ) -> Batch:
        prefix = prefix_of(tenant, user)
        if cursor is not None and not (cursor.startswith(prefix) and cursor.count(SEPARATOR) == 2):
            raise InvalidInputError("after must be the cursor of a page of the same listing.")
        found = await self._db.find(
            self._db.heads,
            {"_id": under(prefix, cursor or "")},
            dict(HEAD_FIELDS),
            sort=_BY_ID,
            limit=limit,
        )
        return Batch(_entries(found), found[-1]["_id"] if len(found) == limit else None)

    async def recent(
        self, tenant: str, user: str, before: tuple[int, str] | None, limit: int
    ) -> list[tuple[Key, StoredHead]]:
        owner = prefix_of(tenant, user)
        return await self._newest(
            {"owner": owner}, before and (before[0], owner + before[1]), limit
        )

    async def recent_in_tenant(
        self, tenant: str, before: tuple[int, str, str] | None, limit: int
    ) -> list[tuple[Key, StoredHead]]:
        # Heads that release 0.1.0 wrote have no field "tenant". The index holds them under null.
        scope = {"tenant": {"$in": [tenant, None]}, "_id": under(prefix_of(tenant))}
        below = before and (before[0], SEPARATOR.join((tenant, *before[1:])))
        return await self._newest(scope, below, limit)

    async def _newest(
        self, scope: Document, below: tuple[int, str] | None, limit: int
    ) -> list[tuple[Key, StoredHead]]:
        """Heads by `(updated_at, _id)` descending. No placeholder has an `updated_at`."""
        condition = scope | {"updated_at": {"$lte": below[0] if below else _END_OF_TIME}}
        if below:
            condition["$nor"] = [{"updated_at": below[0], "_id": {"$gte": below[1]}}]
        found = await self._db.find(
            self._db.heads, condition, dict(HEAD_FIELDS), sort=checks.NEWEST_FIRST, limit=limit
        )
        return _entries(found)

    async def provision(self) -> None:
        if not self._db.mock:
            await checks.prepare(self._db, insist=True)

    async def diagnose(self) -> Sequence[Finding]:
        return await checks.diagnose(self._db)

    def translate(self, error: Exception) -> HistoryStoreError | None:
        return failures.translate(error)

    async def close(self) -> None:
        await self._db.close()


def _new_etag() -> str:
    return os.urandom(9).hex()


def _unchanged(place: str, etag: str) -> Document:
    return {"_id": place, "etag": layout.split_etag(etag)[0]}


def _among(place: str, ids: Sequence[str]) -> Document:
    prefix = prefix_of(place)
    return {"_id": {"$in": [prefix + id for id in ids]}}


def _part_id(document: Document) -> str:
    return str(document["_id"].rpartition(SEPARATOR)[2])


def _entries(documents: Sequence[Document]) -> list[tuple[Key, StoredHead]]:
    return [(layout.key_of(each), layout.head_of(each)) for each in documents if "tag" in each]
