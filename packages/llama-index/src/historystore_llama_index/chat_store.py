"""LlamaIndex's `AsyncDBChatStore`, which its `Memory` keeps messages in."""

from __future__ import annotations

from typing import Any, Self

from llama_index.core.base.llms.types import ChatMessage, MessageRole
from llama_index.core.bridge.pydantic import PrivateAttr
from llama_index.core.storage.chat_store.base_db import AsyncDBChatStore, MessageStatus

import historystore as hs
from historystore.adapting import (
    AnyStore,
    Continuation,
    Scope,
    WeightedLru,
    build_messages,
    clear,
    runtime,
    sdk_schema,
    stamped,
)
from historystore.checks import check_count

from .log import Log

SCHEMA = sdk_schema("llama-index", "llama-index-core")

_SHAPE = "llama-index"
_ACTIVE = MessageStatus.ACTIVE
_SESSIONS_REMEMBERED = 1024


class HistoryStoreChatStore(AsyncDBChatStore):
    """One user's conversations, for `Memory.from_defaults(session_id, chat_store=)`.

    A session is one conversation. Its archived messages are those before the start marker.
    """

    _store: hs.AsyncHistoryStore = PrivateAttr()
    _scope: Scope = PrivateAttr()
    _runs: WeightedLru[str, Continuation] = PrivateAttr()
    """For each session whose user has spoken and awaits the answer."""
    _starts: WeightedLru[str, tuple[int, int]] = PrivateAttr()
    """The version of each session when its active messages were last read, and their start."""

    def __init__(self, store: AnyStore, *, tenant: str, user: str) -> None:
        super().__init__()
        self._store, self._scope = stamped(store, SCHEMA), Scope(tenant, user)
        self._runs = WeightedLru(_SESSIONS_REMEMBERED)
        self._starts = WeightedLru(_SESSIONS_REMEMBERED)

    def __deepcopy__(self, memo: dict[int, Any] | None = None) -> Self:
        return self  # a copy of a `Memory` shares the store's connections

    @classmethod
    def class_name(cls) -> str:
        return "HistoryStoreChatStore"

    async def get_messages(
        self,
        key: str,
        status: MessageStatus | None = _ACTIVE,
        limit: int | None = None,
        offset: int | None = None,
    ) -> list[ChatMessage]:
        """The messages with this status, oldest first. With None, all of them."""
        log, first = self._log(key), check_count("offset", offset or 0)
        if status == _ACTIVE and limit is None and not first:
            history = await log.store.load(log.key, live=True)
            self._starts.put(key, (history.version, history.live_start))
            return build_messages(log.key, history, _build, _SHAPE)
        last = None if limit is None else first + check_count("limit", limit)
        return _built(log, await log.items(_having(status, await log.bounds())[first:last]))

    async def count_messages(self, key: str, status: MessageStatus | None = _ACTIVE) -> int:
        """Count the messages with this status, without reading them."""
        return len(_having(status, await self._log(key).bounds()))

    async def add_message(
        self, key: str, message: ChatMessage, status: MessageStatus = _ACTIVE
    ) -> None:
        """Add one message."""
        await self.add_messages(key, [message], status)

    async def add_messages(
        self, key: str, messages: list[ChatMessage], status: MessageStatus = _ACTIVE
    ) -> None:
        """Add messages, all or none. An answer to a deleted question is a `ConflictError`."""
        log, dumped = self._log(key), _dump(messages)
        if not messages:
            return
        if MessageStatus(status) != _ACTIVE:
            self._starts.drop(key)
            await log.add_archived(dumped)
            return
        run = self._runs.get(key)
        if run is None or messages[0].role == MessageRole.USER:
            run = Continuation(log.store, log.key, remedy="add a message from the user")
        await run.append(dumped)
        if _is_answer(dumped[-1]):
            self._runs.drop(key)
        else:
            self._runs.put(key, run)

    async def set_messages(
        self, key: str, messages: list[ChatMessage], status: MessageStatus = _ACTIVE
    ) -> None:
        """Replace all of a session's messages, archived ones too."""
        log, archived = self._log(key), MessageStatus(status) != _ACTIVE
        await log.set(_dump(messages))
        self._forget(key)
        if archived:
            await log.archive(lambda bounds: _having(_ACTIVE, bounds)[: len(messages)])

    async def delete_message(self, key: str, idx: int) -> ChatMessage | None:
        """Remove and return the message at `idx` in `get_messages(key, status=None)`, if any."""
        log, index = self._log(key), check_count("idx", idx)
        removed = await log.remove(lambda bounds: _having(None, bounds)[index : index + 1])
        self._starts.drop(key)
        return next(iter(_built(log, removed)), None)

    async def delete_messages(self, key: str, status: MessageStatus | None = None) -> None:
        """Remove the messages with this status. The conversation's metadata stays."""
        log = self._log(key)
        if status is None:
            await clear(log.store, log.key)
        else:
            await log.remove(lambda bounds: _having(status, bounds))
        self._forget(key)

    async def delete_oldest_messages(self, key: str, n: int) -> list[ChatMessage]:
        """Remove and return the oldest `n` active messages."""
        log, n = self._log(key), check_count("n", n)
        return _built(log, await log.remove(lambda bounds: _having(_ACTIVE, bounds)[:n]))

    async def archive_oldest_messages(self, key: str, n: int) -> list[ChatMessage]:
        """Archive and return the oldest `n` active messages.

        Those that someone else has archived since this object last read them count towards `n`.
        """
        log, n = self._log(key), check_count("n", n)
        version, start = self._starts.get(key) or (0, 0)

        def oldest(bounds: hs.History) -> range:
            # Two tabs can both decide to archive the same turn. If both counted from the current
            # marker, the second would cut the next turn, perhaps between a call and its result.
            done = max(0, bounds.live_start - start) if 0 < version < bounds.version else 0
            return _having(_ACTIVE, bounds)[: max(0, n - done)]

        items, head = await log.archive(oldest)
        if version:
            self._starts.put(key, (version, items[-1].index + 1 if items else start + n))
        if head and (run := self._runs.get(key)):
            run.saw(head)
        return _built(log, items)

    async def get_keys(self) -> list[str]:
        """The ids of this user's sessions that have messages."""
        any_schema = self._store.with_schema(None)

        async def is_ours(key: hs.Key) -> bool:
            first = await any_schema.page(key, limit=1)
            return any(item.stamp.schema == SCHEMA.name for item in first)

        keys = [head.key async for head in any_schema.scan(self._scope.tenant, self._scope.user)]
        ours = await runtime().map(is_ours, keys)
        return [key.conversation for key, wanted in zip(keys, ours, strict=True) if wanted]

    def _log(self, key: str) -> Log:
        return Log(self._store, self._scope.key(key))

    def _forget(self, key: str) -> None:
        self._runs.drop(key)
        self._starts.drop(key)


def _having(status: MessageStatus | None, bounds: hs.History) -> range:
    """The indexes of the messages with this status."""
    if status is None:
        return range(bounds.message_count)
    if MessageStatus(status) == _ACTIVE:
        return range(bounds.live_start, bounds.message_count)
    return range(bounds.live_start)


def _is_answer(message: hs.Message) -> bool:
    reading = hs.SHAPES[_SHAPE].read(message)
    return reading is not None and reading.has("assistant") and not reading.has("tool_call")


def _dump(messages: list[ChatMessage]) -> list[hs.Message]:
    return [message.model_dump(mode="json") for message in messages]


def _build(message: hs.Message) -> ChatMessage:
    if "blocks" not in message:
        # ChatMessage ignores keys that it does not know, so it would read this as an empty message.
        raise ValueError("A ChatMessage has blocks.")
    return ChatMessage(**message)


def _built(log: Log, items: list[hs.Item]) -> list[ChatMessage]:
    end = items[-1].index + 1 if items else 0
    history = hs.History([item.message for item in items], 0, hs.EMPTY, None, {}, end)
    return build_messages(log.key, history, _build, _SHAPE)
