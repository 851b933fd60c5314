from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import parse_qs, urlsplit
from uuid import uuid4

import boto3
from strands import Agent
from strands.agent.conversation_manager import SlidingWindowConversationManager
from strands.session import SnapshotSessionManager
from strands.storage import InMemoryStorage, LocalFileStorage, S3Storage

import historystore as hs
from historystore_strands import SCHEMA, HistoryStoreSessionManager
from tests.adapters.players.strands import ScriptedModel

from ..contenders import Conversation, Turn
from . import TENANT, USER, Peers

TITLE = "Strands, default window of 40"


class Strands(Conversation):
    """All that a session adds to a turn under `save_latest_on="message"`, which is our default.

    A new session manager restores the agent, saves it after each message, and saves it once more
    after the trim. The time includes the manager's copying and encoding of each snapshot.
    """

    def __init__(
        self, make_sessions: Callable[[str], Any], make_trimmer: Callable[[], Any]
    ) -> None:
        self.id, self._make_sessions = uuid4().hex, make_sessions
        self._agent = Agent(ScriptedModel(), conversation_manager=make_trimmer())
        self._sessions = make_sessions(self.id)

    def convert(self, turn: Turn) -> list[Any]:
        return [{**each, "tracking_id": str(uuid4())} for each in hs.convert(turn, to="bedrock")]

    async def fill(self, turns: Sequence[Turn]) -> None:
        self._agent.messages = [message for turn in turns for message in self.convert(turn)]
        await self.append([])

    async def load(self) -> None:
        self._sessions = self._make_sessions(self.id)
        await self._sessions.restore_snapshot(self._agent)

    async def append(self, converted: list[Any]) -> None:
        for message in converted:
            self._agent.messages.append(message)
            await self._sessions.save_snapshot(self._agent, is_latest=True)
        self._agent.conversation_manager.apply_management(self._agent)
        await self._sessions.save_snapshot(self._agent, is_latest=True)


class Ours(Strands):
    def __init__(self, store: hs.AsyncHistoryStore, make_trimmer: Callable[[], Any]) -> None:
        super().__init__(
            lambda id: HistoryStoreSessionManager(store, hs.Key(TENANT, USER, id)), make_trimmer
        )
        self._store = store.with_schema(SCHEMA)

    async def fill(self, turns: Sequence[Turn]) -> None:
        """Leave one commit for each message in the log, as an agent's saves would have."""
        for turn in turns:
            for message in self.convert(turn):
                await self._store.append(hs.Key(TENANT, USER, self.id), [message])
        await self.take_turn([])


class Flushing(InMemoryStorage):
    """The least that a durable storage can do: flush one short line to a file for each save."""

    def __init__(self, file: BinaryIO) -> None:
        super().__init__()
        self._file = file

    async def write(self, key: str, data: bytes) -> None:
        await super().write(key, data)
        self._file.write(data[-400:])
        os.fsync(self._file)


def ours(
    store: hs.AsyncHistoryStore, make_trimmer: Callable[[], Any] = SlidingWindowConversationManager
) -> Conversation:
    return Ours(store, make_trimmer)


async def peers(
    backend: str,
    url: str,
    stack: AsyncExitStack,
    make_trimmer: Callable[[], Any] = SlidingWindowConversationManager,
) -> Peers:
    def over(storage: Any) -> Callable[[], Conversation]:
        return lambda: Strands(partial(SnapshotSessionManager, storage=storage), make_trimmer)

    if backend == "s3":
        return {"S3Storage": over(_s3_storage(url))}
    if backend != "filesystem":
        return {}
    Path(url).chmod(0o700)
    file = stack.enter_context(Path(url, "floor").open("ab", buffering=0))  # noqa: SIM115
    return {
        "LocalFileStorage (never flushes)": over(LocalFileStorage(url)),
        "InMemoryStorage": over(InMemoryStorage()),
        "InMemoryStorage, and a flush for each save": over(Flushing(file)),
    }


def _s3_storage(url: str) -> S3Storage:
    parts = urlsplit(url)
    options = {name: values[0] for name, values in parse_qs(parts.query).items()}
    session = boto3.Session(region_name=options.get("region"))
    # S3Storage takes no endpoint, and would otherwise go to Amazon's.
    session.client = partial(session.client, endpoint_url=options.get("endpoint_url"))
    return S3Storage(parts.netloc, prefix=parts.path, boto_session=session)
