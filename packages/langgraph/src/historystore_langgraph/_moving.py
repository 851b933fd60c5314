"""LangGraph's own savers, as sources to move in from. See docs/moving-in.md.

Each checkpoint is read through the saver that wrote it, and put into ours. Those savers can list
checkpoints only with all their contents, so ids come from their tables.
"""

from __future__ import annotations

import asyncio
import dataclasses
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import ExitStack, asynccontextmanager
from functools import partial
from itertools import groupby
from pkgutil import resolve_name
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from pydantic import BaseModel

import historystore as hs
from historystore.adapting import as_async
from historystore.moving import (
    Conversation,
    Source,
    SourceId,
    digest,
    read_only_sqlite,
    sqlite_path,
    staged,
)

from . import SCHEMA, HistoryStoreSaver
from ._classes import holds_data
from ._dicts import as_message
from ._serde import SCALARS, classes_named_in
from ._tuples import config_of

_IDS_AT_ONCE = 500


@asynccontextmanager
async def open_source(location: str, *, serde: str | None = None) -> AsyncIterator[Source]:
    """`serde` is the `module:name` of the serializer that the old saver was given, if any."""
    serializer = resolve_name(serde) if serde else _WholeValues()
    with ExitStack() as stack:
        if path := sqlite_path(location):
            from langgraph.checkpoint.sqlite import SqliteSaver

            file = stack.enter_context(read_only_sqlite(path))
            saver = SqliteSaver(file, serde=serializer)
            saver.is_setup = True  # or it would try to change the journal's mode and the tables
            threads = _Threads(saver, file, "?", "writes")
            vars(saver)["_has_task_path"] = threads.has_task_paths
            yield threads
        else:
            from langgraph.checkpoint.postgres import PostgresSaver
            from psycopg import connect

            server: Any = stack.enter_context(connect(location, prepare_threshold=None))
            server.read_only = True
            yield _Threads(
                PostgresSaver(server, serde=serializer), server, "%s", "checkpoint_writes"
            )


class _WholeValues(JsonPlusSerializer):
    """LangGraph's default, which would silently make a dict of what it finds no class for."""

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        for module, name in set(classes_named_in(data[1]) if data[0] == "msgpack" else ()):
            try:
                resolve_name(f"{module}:{name}")
            except (ImportError, AttributeError) as error:
                raise hs.UnreadableError(
                    f"Its state holds a {module}.{name}, which cannot be imported. Put your "
                    "application on PYTHONPATH, or call move_in from it."
                ) from error
        return super().loads_typed(data)


class _Threads:
    schema = SCHEMA

    def __init__(
        self, theirs: BaseCheckpointSaver[Any], connection: Any, marker: str, writes: str
    ) -> None:
        self._theirs, self._connection = theirs, connection
        self._marker, self._writes = marker, writes
        self._types: set[type] = set()
        """Those of the values that were read. No graph is here to declare them to our saver."""
        columns = connection.execute(f"SELECT * FROM {writes} LIMIT 0").description
        self.has_task_paths = any(column[0] == "task_path" for column in columns)

    async def ids(self) -> AsyncIterator[SourceId]:
        query = "SELECT DISTINCT thread_id FROM checkpoints WHERE thread_id > ? ORDER BY 1 LIMIT ?"
        after = ""
        while rows := await asyncio.to_thread(self._rows, query, after, _IDS_AT_ONCE):
            after = rows[-1][0]
            for (id,) in rows:
                yield SourceId(id)

    async def read(self, id: SourceId, key_for: Callable[[SourceId], hs.Key]) -> list[Conversation]:
        key = key_for(id)
        with hs.open("memory://") as scratch:
            expected = await asyncio.to_thread(self._replay, str(id), _ours(scratch, key), key)
            if not expected:
                return []
            found = await staged(as_async(scratch), key, expected)
        # With this version, which no conversation has, the saver checks the log against the state.
        found.state, found.exact_times = found.state | {"version": 0}, True
        return [found]

    async def read_back(self, store: hs.AsyncHistoryStore, conversation: Conversation) -> Any:
        key = conversation.key
        classes = [
            (each.__module__, each.__name__) for each in self._types.copy() if holds_data(each)
        ]
        ours = _ours(store, key).with_allowlist(classes)
        saved = ours.alist({"configurable": {"thread_id": key.conversation}})
        return dict([_summed_up(each, set()) async for each in saved])

    def _replay(self, id: str, ours: HistoryStoreSaver, key: hs.Key) -> dict[str, str]:
        """Put each checkpoint into our saver, and return a digest of each."""
        expected, paths = [], self._task_paths(id)
        for saved in self._oldest_first(id):
            expected.append(_summed_up(saved, self._types))
            config = config_of(key.conversation, _namespace(saved), _parent(saved) or "")
            versions = saved.checkpoint["channel_versions"]
            config = ours.put(config, saved.checkpoint, saved.metadata, versions)
            for task, writes in groupby(saved.pending_writes or (), lambda write: write[0]):
                ours.put_writes(config, [each[1:] for each in writes], task, paths.get(task, ""))
        return dict(expected)

    def _oldest_first(self, id: str) -> Iterator[CheckpointTuple]:
        """One at a time, since each holds the whole state."""
        query = "SELECT checkpoint_ns, checkpoint_id FROM checkpoints WHERE thread_id = ?"
        for namespace, checkpoint in sorted(self._rows(query, id), key=lambda row: row[::-1]):
            if saved := self._theirs.get_tuple(config_of(id, namespace, checkpoint)):
                yield saved

    def _task_paths(self, id: str) -> dict[str, str]:
        """They decide the order of a checkpoint's writes, but savers do not return them."""
        query = f"SELECT task_id, max(task_path) FROM {self._writes} WHERE thread_id = ? GROUP BY 1"
        return dict(self._rows(query, id)) if self.has_task_paths else {}

    def _rows(self, query: str, *values: object) -> list[Any]:
        self._connection.rollback()  # a long transaction would hold back Postgres's vacuum
        return list(self._connection.execute(query.replace("?", self._marker), values))


def _ours(store: hs.HistoryStore | hs.AsyncHistoryStore, key: hs.Key) -> HistoryStoreSaver:
    return HistoryStoreSaver(store, tenant=key.tenant, user=key.user)


def _namespace(saved: CheckpointTuple) -> str:
    return str(saved.config["configurable"]["checkpoint_ns"])


def _parent(saved: CheckpointTuple) -> str | None:
    return saved.parent_config["configurable"]["checkpoint_id"] if saved.parent_config else None


def _summed_up(saved: CheckpointTuple, types: set[type]) -> tuple[str, str]:
    """A checkpoint's name, and a digest of all that a saver returns for it."""
    content = saved.checkpoint, saved.metadata, _parent(saved), saved.pending_writes or []
    return f"{_namespace(saved)}/{saved.checkpoint['id']}", digest(_plain(content, types))


def _plain(value: Any, types: set[type]) -> Any:
    """JSON that is the same for equal values, in any process. It adds their types to `types`."""
    if type(value) in SCALARS:
        return value
    types.add(type(value))
    plain = partial(_plain, types=types)
    if type(value) is dict and (message := as_message(value)):
        # Our saver keeps what such a dict means, which it may spell differently.
        return [sorted(value), plain(list(message.model_dump().values()))]
    if isinstance(value, Mapping):
        return {key if type(key) is str else repr(key): plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    if isinstance(value, set | frozenset):
        return sorted(map(digest, map(plain, value)))
    if isinstance(value, BaseModel):
        return [type(value).__name__, plain(value.__dict__), plain(value.model_extra or {})]
    if dataclasses.is_dataclass(value):
        fields = [getattr(value, field.name) for field in dataclasses.fields(value)]
        return [type(value).__name__, plain(fields)]
    return repr(value)
