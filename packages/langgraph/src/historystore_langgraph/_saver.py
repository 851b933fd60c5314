"""LangGraph's checkpointer interface."""

from __future__ import annotations

import asyncio
import builtins
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
    get_checkpoint_id,
    get_checkpoint_metadata,
)
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

import historystore as hs
from historystore.adapting import AnyStore, Scope, blocking, retry_on_conflict, stamped
from historystore.checks import check_count

from . import _upkeep as upkeep
from ._layout import ROOT, SCHEMA, Saved
from ._reading import Reader
from ._requests import Put, PutWrites
from ._runs import Run, run_of, start_or_join, warn_if_lost
from ._serde import DataSerializer, default_serde
from ._thread import Thread, Threads
from ._tuples import as_tuple, config_of, delta_history, is_visible
from ._writing import Loop, Writer

T = TypeVar("T")


class HistoryStoreSaver(BaseCheckpointSaver[Any]):
    """Keeps each thread as one conversation, for sync and async graphs over either kind of store.

    Threads belong to `tenant` and `user`, or `key_for(thread_id)` gives each one's `hs.Key`.
    `cache_bytes` bounds the memory for the threads that were used last.
    """

    def __init__(
        self,
        store: AnyStore,
        *,
        tenant: str | None = None,
        user: str | None = None,
        key_for: Callable[[str], hs.Key] | None = None,
        serde: SerializerProtocol | None = None,
        cache_bytes: int = 64 * 2**20,
    ) -> None:
        if isinstance(serde, EncryptedSerializer):
            raise hs.InvalidInputError(
                "Messages do not pass through serde, so it cannot encrypt them. "
                "Open the store with encryption_keys= instead."
            )
        super().__init__(serde=serde or default_serde())
        self._scope, self._store = Scope(tenant, user, key_for), stamped(store, SCHEMA)
        self._threads = Threads(self._store, check_count("cache_bytes", cache_bytes))
        self._writer = Writer(self._threads)

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        self._meet_caller()
        return await self._get_tuple(config)

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        self._meet_caller()
        return blocking(self._get_tuple)(config)

    def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        """Newest first in each thread. With no thread, it goes through all of the user's."""
        self._meet_caller()
        return self._list(config or {}, filter, before, limit)

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        self._meet_caller()
        return blocking(self._list)(config or {}, filter, before, limit)

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        key = self._key(_thread_id(config))
        read = partial(delta_history, channels, _namespace(config), get_checkpoint_id(config))
        return await self._read(key, read, run_of(config, key))

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return await self._put(
            config, checkpoint, metadata, new_versions, asyncio.get_running_loop()
        )

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return blocking(self._put)(config, checkpoint, metadata, new_versions, None)

    async def aput_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        await self._put_writes(config, writes, task_id, task_path, asyncio.get_running_loop())

    def put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        blocking(self._put_writes)(config, writes, task_id, task_path, None)

    async def adelete_thread(self, thread_id: str) -> None:
        """Delete the whole conversation, with its messages."""
        await self._store.delete(key := self._key(thread_id))
        self._threads.forget(key)

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        """Remove all checkpoints ("delete"), or all but each namespace's latest. The log stays."""
        if strategy not in ("keep_latest", "delete"):
            raise hs.InvalidInputError('strategy must be "keep_latest" or "delete".')
        choose = upkeep.latest_of_each if strategy == "keep_latest" else upkeep.none
        await self._remove(_ids("thread_ids", thread_ids), choose)

    async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
        """Remove these runs' checkpoints from all of the user's threads. The logs stay."""
        if runs := set(_ids("run_ids", run_ids)):
            await self._remove(await self._thread_ids(), partial(upkeep.of_other_runs, runs))

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        """The target must not exist."""

        async def read(thread: Thread, _: Reader) -> tuple[Thread, dict[str, Any]]:
            return thread, await upkeep.read_records(thread)

        thread, records = await self._read(self._key(source_thread_id), read)
        if thread.version:
            await upkeep.copy(thread, records, self._key(target_thread_id))

    def get_next_version(self, current: Any, channel: None) -> Any:
        """Whole numbers, unless the thread came from a saver whose versions are text."""
        if isinstance(current, str):
            return f"{int(current.partition('.')[0]) + 1:032}"
        return (current or 0) + 1

    if not TYPE_CHECKING:  # type checkers take these signatures from the base class
        get_delta_channel_history = blocking(aget_delta_channel_history)
        delete_thread = blocking(adelete_thread)
        prune = blocking(aprune)
        delete_for_runs = blocking(adelete_for_runs)
        copy_thread = blocking(acopy_thread)

    def _key(self, thread_id: object) -> hs.Key:
        return self._scope.key(str(thread_id))  # LangGraph takes numbers and UUIDs too

    def _meet_caller(self) -> None:
        """Let the serializer find the calling graph, while that is still on this call stack."""
        if isinstance(self.serde, DataSerializer):
            self.serde.meet_caller()

    async def _get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        key, namespace = self._key(_thread_id(config)), _namespace(config)
        run = start_or_join(config, key, namespace)

        async def read(thread: Thread, reader: Reader) -> CheckpointTuple | None:
            saved = await thread.find(namespace, get_checkpoint_id(config))
            if saved is None or not is_visible(saved):
                return None
            if run:
                run.checkpoints.add(saved.place)
            return await as_tuple(reader, _thread_id(config), saved)

        return await self._read(key, read, run)

    async def _list(
        self,
        config: RunnableConfig,
        filter: dict[str, Any] | None,
        before: RunnableConfig | None,
        limit: int | None,
    ) -> AsyncIterator[CheckpointTuple]:
        if limit is not None and limit <= 0:
            return
        given = config.get("configurable", {})
        id, namespace = given.get("checkpoint_id"), given.get("checkpoint_ns")
        below = get_checkpoint_id(before) if before else None
        if id and not (below and below <= id):
            below = id + "\0"  # the least text that comes after it
        for thread_id in [given["thread_id"]] if "thread_id" in given else await self._thread_ids():
            key = self._key(thread_id)
            # In time travel, a subgraph loads its checkpoint from a listing.
            run = start_or_join(config, key, namespace) if namespace else None
            thread = await self._current(key, run)
            reader = Reader(thread, self.serde)
            try:
                async for saved in thread.checkpoints(namespace, before=below):
                    if id and saved.id != id:
                        break
                    if is_visible(saved) and await _matches(reader, saved, filter):
                        if run:
                            run.checkpoints.add(saved.place)
                            run.loaded(thread)
                        yield await as_tuple(reader, thread_id, saved)
                        if (limit := limit and limit - 1) == 0:
                            return
            finally:
                self._threads.weigh_again(thread)

    async def _current(self, key: hs.Key, run: Run | None) -> Thread:
        thread = await self._threads.current(key, run.thread if run else None)
        thread.check_not_cut()
        return thread

    async def _read(
        self, key: hs.Key, read: Callable[[Thread, Reader], Awaitable[T]], run: Run | None = None
    ) -> T:
        async def attempt() -> T:
            thread = await self._current(key, run)
            try:
                found = await read(thread, Reader(thread, self.serde))
            finally:
                self._threads.weigh_again(thread)
            if run:
                run.loaded(thread)
            return found

        return await retry_on_conflict(attempt)

    async def _put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
        loop: Loop,
    ) -> RunnableConfig:
        thread_id, namespace, id = _thread_id(config), _namespace(config), checkpoint["id"]
        parent, metadata = get_checkpoint_id(config), get_checkpoint_metadata(config, metadata)
        run = run_of(config, key := self._key(thread_id))
        if run is None and namespace == ROOT:
            warn_if_lost(config)
        put = Put(namespace, id, run, parent or None, checkpoint, metadata, new_versions)
        await self._writer.save(key, put, self.serde, loop)
        return config_of(thread_id, namespace, id)

    async def _put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str,
        loop: Loop,
    ) -> None:
        key, id = self._key(_thread_id(config)), config["configurable"]["checkpoint_id"]
        put = PutWrites(_namespace(config), id, run_of(config, key), [*writes], task_id, task_path)
        await self._writer.save(key, put, self.serde, loop)

    async def _remove(self, thread_ids: Sequence[str], choose: upkeep.Choose) -> None:
        async def attempt(key: hs.Key) -> None:
            await upkeep.remove(await self._threads.current(key), self.serde, choose)

        for thread_id in thread_ids:
            await retry_on_conflict(partial(attempt, self._key(thread_id)))

    async def _thread_ids(self) -> builtins.list[str]:
        """The user's conversations that are threads. Others may be another framework's."""
        if self._scope.key_for:
            raise hs.InvalidInputError(
                "A saver with key_for= cannot list threads. Use one with tenant= and user=."
            )
        unstamped, ids = self._store.with_schema(None), []
        async for head in unstamped.scan(self._scope.tenant, self._scope.user):
            state = (await unstamped.load(head.key, last=0)).state
            if isinstance(state, dict) and "langgraph" in state:
                ids.append(head.key.conversation)
        return ids


def _thread_id(config: RunnableConfig) -> Any:
    if (thread_id := config.get("configurable", {}).get("thread_id")) is None:
        raise hs.InvalidInputError('Name a thread: {"configurable": {"thread_id": ...}}.')
    return thread_id


def _namespace(config: RunnableConfig) -> str:
    return config.get("configurable", {}).get("checkpoint_ns") or ROOT


def _ids(name: str, ids: Sequence[object]) -> list[str]:
    if isinstance(ids, str):
        raise hs.InvalidInputError(f"{name} must be a list of ids, and not one id.")
    return [str(id) for id in ids]


async def _matches(reader: Reader, saved: Saved, filter: dict[str, Any] | None) -> bool:
    metadata = await reader.value(saved.metadata) if filter else {}
    return all(metadata.get(name) == value for name, value in (filter or {}).items())
