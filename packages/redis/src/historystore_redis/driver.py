"""The driver: each call on a conversation is one Lua script."""

from __future__ import annotations

import time
from collections.abc import Sequence
from uuid import uuid4

from msgspec import msgpack

from historystore import EMPTY, Finding, HistoryStoreError, Key
from historystore.driver import (
    TOKEN_WINDOW,
    Append,
    Appended,
    Batch,
    Change,
    Commit,
    Driver,
    Query,
    Snapshot,
    StoredHead,
)
from historystore.driverkit import FirstUse

from . import checks, failures, layout, scripts
from .clients import Client
from .eviction import Eviction, refusal, stores_under_ttl
from .index import Index
from .layout import FORGOTTEN, SLOT, TOKEN, pack
from .server import Server, describe, examine

_HAS_TTL = -1  # the append script's answer when the stored TTL is forbidden
_HOUR = 3_600_000_000

_appended = msgpack.Decoder(tuple[StoredHead, str | None]).decode


class RedisDriver(Driver):
    cheap_slots = takes_bundles = True

    def __init__(self, client: Client, prefix: str, eviction: Eviction) -> None:
        self.mode = "asyncio" if client.asynchronous else "blocking"
        self.timeout = client.timeout
        self._client, self._eviction = client, eviction
        self._plain_names = layout.Names(prefix)
        self._server: Server | None = None
        self._first_use = FirstUse(asynchronous=client.asynchronous)

    async def provision(self) -> None:
        self._server = await examine(self._client, self._plain_names, self._eviction)

    async def _examined(self) -> Server:
        while self._server is None:
            await self._first_use.run(self.provision)
        return self._server

    async def _index(self) -> Index:
        return Index(self._client, self._server or await self._examined())

    async def read(self, key: Key, query: Query) -> Snapshot | None:
        server, held = self._server or await self._examined(), query.held
        terms = held and held.tag, query.start, query.stop, query.last, query.everything
        fields = [] if query.everything else [SLOT + name.encode() for name in query.slots]
        if query.token and not query.everything:
            fields += TOKEN + query.token, FORGOTTEN
        reply = await scripts.READ.run(self._client, server.names.of(key)[1:], pack(terms), *fields)
        if reply == 1 and held:
            return Snapshot(held)
        return layout.open_snapshot(*reply) if reply else None

    async def append(self, key: Key, append: Append) -> Appended | None:
        return await self.append_or_start(key, append, None)

    async def append_or_start(self, key: Key, append: Append, ttl: int | None) -> Appended | None:
        server = self._server or await self._examined()
        if server.forbids_ttls and append.ttl:
            raise refusal(server.forbids_ttls)
        ends, sizes, records = [], [], []
        for commit in append.commits:
            ends.append(commit.end)
            sizes.append(commit.size)
            records.append(pack(commit.record))
        terms = append.revision, append.now, append.may_create, append.expected, append.ttl
        reply = await scripts.APPEND.run(
            self._client,
            server.names.of(key),
            pack((*terms, ends, sizes, EMPTY, ttl, server.forbids_ttls is not None)),
            pack(append.guard),
            TOKEN + append.token,
            pack(append.note),
            append.state or b"",
            *records,
        )
        if server.forbids_ttls and reply == _HAS_TTL:
            raise refusal(server.forbids_ttls)
        return Appended(*_appended(reply)) if reply else None

    async def swap(self, key: Key, base: StoredHead | None, change: Change) -> bool:
        server = self._server or await self._examined()
        if server.forbids_ttls and stores_under_ttl(base, change):
            raise refusal(server.forbids_ttls)
        removals, settings, now = [], list[bytes](), time.time_ns() // 1000
        for name, value in change.slots.items():
            if value is None:
                removals.append(SLOT + name.encode())
            else:
                settings += SLOT + name.encode(), value
        for token in change.tokens:
            settings += layout.pack_token(token)
        if oldest_token := _oldest_token_to_keep(change, now):
            settings += FORGOTTEN, b"%d" % now
        expires_at = change.head.expires_at
        lifetime = None if expires_at is None else expires_at - now
        terms = base and base.tag, change.keep, change.reset, change.frees, lifetime, oldest_token
        reply = await scripts.SWAP.run(
            self._client,
            server.names.of(key),
            pack((*terms, len(change.commits), len(removals))),
            *map(pack, (change.head, *change.commits)),
            *removals,
            *settings,
        )
        return bool(reply)

    async def delete(self, key: Key, base: StoredHead) -> bool:
        return bool(await self._delete(key, base.tag.encode()))

    async def _delete(self, key: Key, *tag: bytes) -> int:
        server = self._server or await self._examined()
        return int(await scripts.DELETE.run(self._client, server.names.of(key), *tag))

    async def tidy(self, key: Key) -> None:
        await self._delete(key, b"")
        await (await self._index()).reap(layout.shard_of(key.tenant, key.user))

    async def scan(
        self, tenant: str | None, user: str | None, cursor: str | None, limit: int
    ) -> Batch:
        return await (await self._index()).scan(tenant, user, cursor, limit)

    async def recent(
        self, tenant: str, user: str, before: tuple[int, str] | None, limit: int
    ) -> Sequence[tuple[Key, StoredHead]]:
        return await (await self._index()).recent(tenant, user, before, limit)

    async def sweep(self, tenant: str | None, user: str | None, now: int) -> int:
        index, names, removed = await self._index(), (await self._examined()).names, 0
        if evicting := self._eviction.allowed:  # any key may be gone, so the index may be wrong
            async for name in self._client.keys(names.pattern(names.scope(tenant, user))):
                if key := names.owner(name):
                    removed += await self._delete(key)
        return removed + await index.sweep(tenant, user, every_entry=evicting)

    async def diagnose(self) -> Sequence[Finding]:
        nodes = await describe(self._client)
        findings = [self._eviction.check(nodes)]
        if nodes:
            findings += checks.persistence(nodes), checks.role(nodes)
            findings.append(checks.topology(nodes, cluster=self._client.cluster))
        if not any(each.level == "error" for each in findings):
            findings.append(await self._try_a_write())
        return findings

    async def _try_a_write(self) -> Finding:
        """Append and delete under another prefix, where a TTL clears up after a failure."""
        prefix = self._plain_names.prefix[:190] + ":doctor"
        trial = RedisDriver(self._client, prefix, Eviction(allowed=True, policy=None))
        key, now = Key("doctor", "doctor", uuid4().hex), time.time_ns() // 1000
        commits = [Commit(1, 0, 1, 0, b"")]
        try:
            append = Append("trial", b"trial", b"", b"", True, None, now, commits, _HOUR, None)
            await trial.append(key, append)
            await trial._delete(key, b"trial")
        except Exception as error:
            reason = failures.translate(error) or error
            if not isinstance(reason, HistoryStoreError):
                reason = HistoryStoreError(f"Redis answered with {type(error).__name__}.")
            remedy = "See what the backend's manual says that the server must allow."
            return Finding("writes", "error", f"A trial write failed. {reason}", remedy)
        return Finding("writes", "ok", "A trial write was stored and removed.")

    def translate(self, error: Exception) -> HistoryStoreError | None:
        return failures.translate(error)

    async def close(self) -> None:
        await self._client.close()


def _oldest_token_to_keep(change: Change, now: int) -> int | None:
    """The version before which tokens go, if the change leaves only an archived one's head.

    redis-py may send an append again, which its token stops, but not an hour after the last write.
    """
    head = change.head
    archived = head.count > 0 and change.keep == 0 and not change.commits
    if archived and head.version > TOKEN_WINDOW + 1 and head.updated_at < now - _HOUR:
        return head.version - TOKEN_WINDOW
    return None
