"""Strands' `Storage`: agents' snapshots as conversations, and all else as side records."""

from __future__ import annotations

import builtins
from base64 import b64decode, b64encode
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from strands import Agent
from strands.storage.search import KeywordSearchStrategy
from strands.storage.storage import StorageSearchResult
from strands.types.exceptions import StorageError

import historystore as hs
from historystore.adapting import AnyStore, Scope, WeightedLru, clear, runtime, sdk_schema, stamped

from . import checkpoints, inline_archive, paths, snapshots
from .session import Session

SCHEMA = sdk_schema("strands", "strands-agents")

_RECORDS = "strands/"
_SESSIONS_REMEMBERED = 256


class HistoryStoreStorage:
    """A Strands `Storage` for one user's sessions and files. It holds no connection.

    `HistoryStoreSessionManager` makes one. With a manager of Strands' own, make one for each
    `Agent`, and pass `save_latest_on="message"`, or the agent may trim what was never saved.
    """

    def __init__(self, store: AnyStore, *, tenant: str, user: str) -> None:
        self._store, self._scope = stamped(store, SCHEMA), Scope(tenant, user)
        self._tenant, self._user = tenant, user
        self._sessions: WeightedLru[hs.Key, Session] = WeightedLru(_SESSIONS_REMEMBERED)

    async def write(self, key: str, data: bytes) -> None:
        """Store bytes. Of an agent's latest snapshot, only the new messages are written."""
        with _as_storage_error():
            session = self._session(self._conversation(key))
            if paths.is_latest(key):
                await session.save(*snapshots.parse(data))
            elif paths.is_checkpoint(key):
                await session.save_checkpoint(_RECORDS + key, data)
            else:
                await session.set_record(_RECORDS + key, _encode(data))

    async def read(self, key: str) -> bytes | None:
        """The stored bytes, or None. An agent's snapshot returns as equal JSON."""
        with _as_storage_error():
            conversation = self._conversation(key)
            if paths.is_latest(key):
                return await self._session(conversation).read()
            if (record := await self._store.get_record(conversation, _RECORDS + key)) is None:
                return None
            if paths.is_checkpoint(key):
                return await self._session(conversation).read_checkpoint(record)
            return _decode(record.value)

    async def delete(self, key: str) -> None:
        """Remove a key. A conversation goes with the last of its keys."""
        with _as_storage_error():
            conversation = self._conversation(key)
            if paths.is_latest(key):
                history = _RECORDS + paths.checkpoints_of(conversation.conversation)
                async for record in self._store.records(conversation, history):
                    await checkpoints.make_whole(self._store, conversation, record)
                await clear(self._store, conversation, state=None)
                await inline_archive.remove(self._store, conversation)
                self._session(conversation).deleted()
            else:
                await self._store.delete_record(conversation, _RECORDS + key)
            left = await self._store.load(conversation, last=0)
            if left.version and not await self._paths_in(conversation, "", left):
                with suppress(hs.ConflictError):  # someone has just stored another key in it
                    await self._store.delete(conversation, expected=left.revision)

    async def list(self, query: str = "") -> builtins.list[str]:
        """The keys that start with `query`, sorted."""

        async def paths_in(conversation: hs.Key) -> builtins.list[str]:
            try:
                history = await self._store.load(conversation, last=0)
            except (hs.ArchivedError, hs.DamagedError):
                raise
            except hs.UnreadableError:
                await self._store.head(conversation)  # raises if the encryption key is wrong
                return []  # it is another framework's
            return await self._paths_in(conversation, query, history)

        with _as_storage_error():
            if only := paths.only_conversation_under(query):
                conversations = [self._scope.key(only)]
            else:
                conversations = [
                    head.key
                    async for head in self._store.scan(self._tenant, self._user)
                    if paths.may_hold(head.key.conversation, query)
                ]
            found = await runtime().map(paths_in, conversations)
            return sorted(path for each in found for path in each)

    async def search(self, query: str) -> builtins.list[StorageSearchResult]:
        """Strands' keyword search, which reads every key."""
        # This storage would take each read of a snapshot for an agent that is being restored.
        reader = HistoryStoreStorage(self._store, tenant=self._tenant, user=self._user)
        return await KeywordSearchStrategy().search(reader, query)

    async def _save_agent(self, path: str, agent: Agent) -> bool:
        """Save an agent, and encode only what has changed. False if it was not read from `path`."""
        with _as_storage_error():
            session = self._session(self._conversation(path))
            if session.seen is None:
                return False
            await session.save(*snapshots.capture(agent, session.seen))
            return True

    def _conversation(self, path: str) -> hs.Key:
        if not path:
            raise hs.InvalidInputError("A storage key must not be empty.")
        return self._scope.key(paths.conversation_of(path))

    def _session(self, conversation: hs.Key) -> Session:
        with self._sessions.lock:
            session = self._sessions.get(conversation) or Session(self._store, conversation)
            self._sessions.put(conversation, session)
        return session

    async def _paths_in(
        self, conversation: hs.Key, prefix: str, history: hs.History
    ) -> builtins.list[str]:
        records = self._store.records(conversation, _RECORDS + prefix)
        found = [record.name.removeprefix(_RECORDS) async for record in records]
        latest = paths.latest_of(conversation.conversation)
        if (history.message_count or history.state) and latest.startswith(prefix):
            found.append(latest)
        return found


@contextmanager
def _as_storage_error() -> Iterator[None]:
    """Strands' subsystems catch `StorageError`. The store's own error is its `__cause__`."""
    try:
        yield
    except StorageError:
        raise
    except hs.HistoryStoreError as error:
        raise StorageError(str(error)) from error


def _encode(data: bytes) -> dict[str, str]:
    try:
        return {"text": data.decode()}
    except UnicodeDecodeError:
        return {"base64": b64encode(data).decode()}


def _decode(value: dict[str, str]) -> bytes:
    return value["text"].encode() if "text" in value else b64decode(value["base64"])
