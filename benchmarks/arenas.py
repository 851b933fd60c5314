"""For each backend: one server, and on it our stores, the peers and the floor."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractContextManager, AsyncExitStack, asynccontextmanager
from copy import copy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from uuid import uuid4

import historystore as hs
from historystore.documents import DocumentDriver
from tests import backends
from tests.backends.postgres import harness as postgres

from . import floors
from .contenders import (
    FlushedFileProvider,
    FrameworkProvider,
    LangChainHistory,
    OpenAISession,
    Ours,
    Start,
)

os.environ.update(OPENAI_AGENTS_DISABLE_TRACING="1", DO_NOT_TRACK="1", LANGSMITH_TRACING="false")


@dataclass
class Arena:
    url: str
    stack: AsyncExitStack
    floor: Start = field(init=False)
    peers: dict[str, Start] = field(default_factory=dict)
    stored_bytes: Callable[[], Awaitable[int]] = field(init=False)
    """What the server holds in all, indexes included."""

    @property
    def server(self) -> str:
        """The URL without our own options."""
        return urlsplit(self.url)._replace(query="").geturl()

    async def ours(self, *, asynchronous: bool = True, **options: Any) -> Callable[[], Ours]:
        driver = hs.open_driver(self.url, asynchronous=asynchronous)
        kind = hs.AsyncStore if asynchronous else hs.Store

        def reopen() -> hs.Store | hs.AsyncStore:
            # A file driver remembers where each log ended. The others keep their connections.
            fresh = hs.open_driver(self.url) if driver.readable else driver
            if isinstance(fresh, DocumentDriver):
                DocumentDriver.__init__(fresh := copy(fresh))  # which forgets its head items
            return kind(fresh, **options)

        store = kind(driver, **options)
        if isinstance(store, hs.AsyncStore):
            await self.stack.enter_async_context(store)
        else:
            self.stack.enter_context(store)
        return lambda: Ours(store, reopen)


async def _filesystem(arena: Arena) -> None:
    from agent_framework import FileHistoryProvider
    from agents import SQLiteSession
    from agents.extensions.memory import AsyncSQLiteSession

    folder = Path(f"{arena.url}-others")
    folder.mkdir()
    provider = FileHistoryProvider(folder / "provider")

    def aiosqlite() -> OpenAISession:
        session = AsyncSQLiteSession(uuid4().hex, folder / "async.db")
        arena.stack.push_async_callback(session.close)
        return OpenAISession(session)

    def sqlite() -> OpenAISession:
        session = SQLiteSession(uuid4().hex, folder / "sync.db")
        arena.stack.callback(session.close)
        return OpenAISession(session)

    arena.floor = lambda: floors.FileFloor(folder)
    arena.peers = {
        "SQLiteSession": sqlite,
        "AsyncSQLiteSession": aiosqlite,
        "FileHistoryProvider": lambda: FlushedFileProvider(provider),
    }


async def _redis(arena: Arena) -> None:
    from agent_framework_redis import RedisHistoryProvider
    from agents.extensions.memory import RedisSession
    from redis.asyncio import Redis

    client, texts = [
        await arena.stack.enter_async_context(Redis.from_url(arena.server, decode_responses=each))
        for each in (False, True)
    ]
    provider = RedisHistoryProvider(redis_client=texts, application_id="bench")

    async def stored_bytes() -> int:
        return sum([await client.memory_usage(key, 0) async for key in client.scan_iter()])

    arena.floor, arena.stored_bytes = lambda: floors.RedisFloor(client), stored_bytes
    arena.peers = {
        "RedisSession": lambda: OpenAISession(RedisSession(uuid4().hex, redis_client=client)),
        "RedisHistoryProvider": lambda: FrameworkProvider(provider),
    }


async def _postgres(arena: Arena) -> None:
    from agents.extensions.memory import SQLAlchemySession
    from langchain_postgres import PostgresChatMessageHistory
    from psycopg import AsyncConnection
    from sqlalchemy.ext.asyncio import create_async_engine

    async def connect() -> AsyncConnection[Any]:
        connection = await AsyncConnection.connect(arena.server, autocommit=True)
        arena.stack.push_async_callback(connection.close)
        return connection

    def langchain() -> LangChainHistory:
        # It takes one connection, so conversations that run at once share a few, as a pool would.
        connections.append(connections.pop(0))
        history = PostgresChatMessageHistory("chat", str(uuid4()), async_connection=connections[0])
        return LangChainHistory(history)

    async def stored_bytes() -> int:
        query = "SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables"
        await bare.execute("VACUUM FULL")
        return int((await (await bare.execute(query)).fetchall())[0][0])

    bare, connections = await connect(), [await connect() for _ in range(10)]
    await bare.execute(floors.PostgresFloor.TABLE)
    await PostgresChatMessageHistory.acreate_tables(bare, "chat")
    engine = create_async_engine(arena.server.replace("postgresql:", "postgresql+asyncpg:"))
    arena.stack.push_async_callback(engine.dispose)
    await SQLAlchemySession("first", engine=engine, create_tables=True).get_items()
    arena.floor, arena.stored_bytes = lambda: floors.PostgresFloor(bare), stored_bytes
    arena.peers = {
        "SQLAlchemySession": lambda: OpenAISession(SQLAlchemySession(uuid4().hex, engine=engine)),
        "PostgresChatMessageHistory": langchain,
    }


async def _mongodb(arena: Arena) -> None:
    from agents.extensions.memory import MongoDBSession
    from pymongo import AsyncMongoClient

    # These are the write concerns that a store takes on a replica set and on a standalone.
    concern = {"w": "majority"} if "replicaSet" in arena.url else {"w": 1, "journal": True}
    client: AsyncMongoClient[Any] = AsyncMongoClient(arena.server, **concern)
    await arena.stack.enter_async_context(client)
    await client.bench.floor.create_index("name")
    arena.floor = lambda: floors.MongoFloor(client.bench.floor)
    arena.peers = {
        "MongoDBSession": lambda: OpenAISession(MongoDBSession(uuid4().hex, client=client))
    }


_SET_UPS = {"filesystem": _filesystem, "redis": _redis, "postgres": _postgres, "mongodb": _mongodb}
NAMES = list(_SET_UPS)


def server(name: str) -> AbstractContextManager[Any]:
    """Start a backend's server, and yield its harness."""
    # The tests' Postgres never flushes. Here every server has its own default durability.
    return postgres.server() if name == "postgres" else backends.running(name)


@asynccontextmanager
async def at(name: str, url: str) -> AsyncIterator[Arena]:
    """The contenders on a server that is running already."""
    async with AsyncExitStack() as stack:
        arena = Arena(url, stack)
        await _SET_UPS[name](arena)
        yield arena


@asynccontextmanager
async def running(name: str) -> AsyncIterator[Arena]:
    with server(name) as harness:
        async with at(name, harness.fresh_url()) as arena:
            yield arena
