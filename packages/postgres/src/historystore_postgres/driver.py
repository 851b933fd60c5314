"""The driver: each call is one statement, which runs one of the functions in migrations/."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

import psycopg
from msgspec import Struct, msgpack, structs
from psycopg import errors

from historystore import EMPTY, Finding, HistoryStoreError, InvalidInputError, Key
from historystore.driver import (
    Append,
    Appended,
    Batch,
    Change,
    Commit,
    Driver,
    Query,
    Snapshot,
    StoredHead,
    Token,
)
from historystore.driverkit import FirstUse

from . import checks, failures
from .database import Database
from .schema import Schema
from .wire import Value

_LARGEST = 2**63 - 1
_WRITES = {"append", "append_or_start", "swap", "delete"}


class _Listed(Struct, array_like=True):
    tenant: str
    user: str
    conversation: str
    id: int
    head: StoredHead


_snapshot = msgpack.Decoder(
    tuple[StoredHead, list[Commit], list[tuple[str, bytes]], list[Token]]
).decode
_appended = msgpack.Decoder(tuple[StoredHead, str | None]).decode
_listing = msgpack.Decoder(list[_Listed]).decode


class PostgresDriver(Driver):
    cheap_slots = takes_bundles = True

    def __init__(self, database: Database, db_schema: str) -> None:
        self.mode = "asyncio" if database.source.asynchronous else "blocking"
        self.database, self.timeout = database, database.timeout
        self.schema = Schema(db_schema)
        self._statement = cache(self.schema.call)
        self._first_use = FirstUse(asynchronous=database.source.asynchronous)

    async def _call(self, function: str, *values: Value) -> bytes | None:
        if not self._first_use.done:
            await self._first_use.run(self.provision)
        statement = self._statement(function, len(values))
        try:
            return await self.database.value(statement, *values, writes=function in _WRITES)
        except psycopg.Error as error:
            if error.sqlstate == failures.SHARED_ID:  # only from a function that takes a key
                raise failures.shared_id(Key.stored(*map(str, values[:3]))) from None
            raise

    async def read(self, key: Key, query: Query) -> Snapshot | None:
        held = query.held
        span = query.start, query.stop, query.last
        extras = list(query.slots), query.token, query.everything
        reply = await self._call("read", *key, held and held.tag, *span, *extras)
        if not reply:
            return Snapshot(held) if held and reply is not None else None
        head, commits, slots, tokens = _snapshot(reply)
        return Snapshot(head, commits, dict(slots), tokens)

    async def append(self, key: Key, append: Append) -> Appended | None:
        return await self._append("append", key, append)

    async def append_or_start(self, key: Key, append: Append, ttl: int) -> Appended | None:
        return await self._append("append_or_start", key, append, EMPTY, ttl)

    async def _append(
        self, function: str, key: Key, append: Append, *more: Value
    ) -> Appended | None:
        commits = append.commits
        try:
            reply = await self._call(
                function,
                *key,
                append.revision,
                append.token,
                append.note,
                append.guard,
                append.may_create and append.expected in (None, EMPTY),
                append.expected,
                append.now,
                append.ttl,
                append.state,
                [commit.end for commit in commits],
                [commit.size for commit in commits],
                [commit.record for commit in commits],
                *more,
            )
        except errors.UniqueViolation:
            return None  # the token is known
        return Appended(*_appended(reply)) if reply else None

    async def swap(self, key: Key, base: StoredHead | None, change: Change) -> bool:
        reply = await self._call(
            "swap",
            *key,
            base and base.tag,
            *structs.astuple(change.head),
            change.keep,
            change.reset,
            *_columns(Commit, change.commits),
            list(change.slots),
            list(change.slots.values()),
            *_columns(Token, change.tokens),
        )
        return reply is not None

    async def delete(self, key: Key, base: StoredHead) -> bool:
        return await self._call("delete", *key, base.tag) is not None

    async def scan(
        self, tenant: str | None, user: str | None, cursor: str | None, limit: int
    ) -> Batch:
        after = ["", "", ""] if cursor is None else _key_in(cursor, tenant, user)
        heads = _heads(await self._list("scan", tenant, user, after, limit))
        return Batch(heads, "\n".join(heads[-1][0]) if len(heads) == limit else None)

    async def recent(
        self, tenant: str, user: str, before: tuple[int, str] | None, limit: int
    ) -> Sequence[tuple[Key, StoredHead]]:
        return _heads(await self._list("recent", tenant, user, *(before or (_LARGEST, "")), limit))

    async def recent_in_tenant(
        self, tenant: str, before: tuple[int, str, str] | None, limit: int
    ) -> Sequence[tuple[Key, StoredHead]]:
        before = before or (_LARGEST, "", "")
        return _heads(await self._list("recent_in_tenant", tenant, *before, limit))

    async def expired(self, tenant: str | None, now: int, cursor: str | None, limit: int) -> Batch:
        after = map(int, cursor.split()) if cursor else (-_LARGEST, 0)
        rows = await self._list("expired", tenant, now, *after, limit)
        cursor = f"{rows[-1].head.expires_at} {rows[-1].id}" if len(rows) == limit else None
        return Batch(_heads(rows), cursor)

    async def _list(self, function: str, *values: Value) -> list[_Listed]:
        return _listing(await self._call(function, *values) or b"")

    async def provision(self) -> None:
        with failures.writes_nothing():
            await self.schema.migrate(self.database)

    async def diagnose(self) -> Sequence[Finding]:
        return await checks.diagnose(self.database, self.schema)

    def translate(self, error: Exception) -> HistoryStoreError | None:
        return failures.translate(error)

    async def close(self) -> None:
        await self.database.source.close()


def _columns(kind: type[Struct], rows: Sequence[Struct]) -> list[list[Any]]:
    return [[getattr(row, field) for row in rows] for field in kind.__struct_fields__]


def _heads(rows: Sequence[_Listed]) -> list[tuple[Key, StoredHead]]:
    return [(Key.stored(row.tenant, row.user, row.conversation), row.head) for row in rows]


def _key_in(cursor: str, tenant: str | None, user: str | None) -> list[str]:
    ids = cursor.split("\n")
    if (
        len(ids) != 3
        or "\0" in cursor
        or tenant not in (None, ids[0])
        or user not in (None, ids[1])
    ):
        raise InvalidInputError("after must be the cursor of a page of the same listing.")
    return ids
