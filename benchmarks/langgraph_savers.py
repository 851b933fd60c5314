"""Stored bytes and the time of a whole `create_agent` turn, beside LangGraph's own savers.

A turn is four messages: a question, a tool call, its result and the answer. On an edited thread
each turn also clears an earlier result, and on a trimmed one it removes all but 20 messages.

Two floors show how much of a turn a saver can change. The first stores nothing, so its turn is
LangGraph's own work. The second also reads one number for each load, and commits one for each
checkpoint, which is the least that a saver with a database can do.
"""

from __future__ import annotations

import argparse
import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AsyncExitStack
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from statistics import median
from typing import Annotated, Any, NamedTuple
from uuid import uuid4

import psycopg
from langchain.agents import AgentState, create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph.message import _messages_delta_reducer

import historystore as hs
from historystore_langgraph import HistoryStoreSaver

from . import arenas, corpus
from .frameworks import TENANT, USER, server
from .timing import duration, table

_KINDS = ["plain", "edited", "trimmed"]
_TIMED_TURNS, _KEPT = 30, 20

Clock = Callable[[], float]


class Turn(NamedTuple):
    question: str
    result: str
    answer: str


def turns(data: list[corpus.Transcript]) -> Iterator[Turn]:
    for messages in corpus.turns(data):
        results = [each["content"] for each in messages if each["role"] == "tool"]
        if results and messages[-1]["role"] == "assistant":
            yield Turn(messages[0]["content"], results[0], messages[-1]["content"] or "")


class DeltaState(AgentState):
    messages: Annotated[list, DeltaChannel(_messages_delta_reducer)]


class Model(BaseChatModel):
    answer: str = ""

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools: Any, **options: Any) -> Model:
        return self

    def _generate(self, messages: Any, *args: Any, **options: Any) -> ChatResult:
        call = {"id": f"call_{uuid4().hex[:24]}", "name": "lookup", "args": {}}
        asked = messages[-1].type == "human"
        message = AIMessage("", tool_calls=[call]) if asked else AIMessage(self.answer)
        return ChatResult(generations=[ChatGeneration(message=message)])

    async def _agenerate(self, messages: Any, *args: Any, **options: Any) -> ChatResult:
        return self._generate(messages)


class Floor(BaseCheckpointSaver):
    """Hands back the very objects of the last checkpoint."""

    def __init__(self, connection: Any = None) -> None:
        super().__init__()
        self.connection = connection
        self.last: dict[str, CheckpointTuple] = {}

    async def aget_tuple(self, config: Any) -> Any:
        await self._send("SELECT steps FROM floor")
        return self.last.pop(config["configurable"]["thread_id"], None)

    async def aput(self, config: Any, checkpoint: Any, metadata: Any, new_versions: Any) -> Any:
        await self._send("UPDATE floor SET steps = steps + 1")
        id = config["configurable"]["thread_id"]
        config = {"configurable": {"thread_id": id, "checkpoint_id": checkpoint["id"]}}
        self.last = {id: CheckpointTuple(config, checkpoint, metadata, None, [])}
        return config

    async def aput_writes(self, config: Any, writes: Any, task_id: str, task_path: str = ""):
        pass

    async def _send(self, sql: str) -> None:
        if self.connection:
            await self.connection.execute(sql)
            await self.connection.commit()


@dataclass
class Contender:
    saver: Any
    stored_bytes: Callable[[], Awaitable[int]]
    state: Any = None

    def start_thread(self) -> None:
        async def lookup() -> str:
            """Look it up."""
            return self.result

        self.model, self.messages = Model(), []
        self.config = {"configurable": {"thread_id": uuid4().hex}}
        self.agent = create_agent(
            self.model, [lookup], state_schema=self.state, checkpointer=self.saver
        )

    async def take(self, turn: Turn, kind: str, clock: Clock = time.perf_counter) -> float:
        self.result, self.model.answer = turn.result, turn.answer
        given: list[Any] = [HumanMessage(turn.question)]
        if kind == "edited" and len(self.messages) >= 8:
            old = self.messages[-6]
            given.append(ToolMessage("[cleared]", id=old.id, tool_call_id=old.tool_call_id))
        if kind == "trimmed":
            given += [RemoveMessage(each.id) for each in self.messages[: 4 - _KEPT]]
        started = clock()
        self.messages = (await self.agent.ainvoke({"messages": given}, self.config))["messages"]
        return clock() - started


async def on_postgres(url: str, stack: AsyncExitStack) -> tuple[Any, Callable[[], Awaitable[int]]]:
    saver = await stack.enter_async_context(AsyncPostgresSaver.from_conn_string(server(url)))
    await saver.setup()
    connecting = psycopg.AsyncConnection.connect(server(url), autocommit=True)
    connection = await stack.enter_async_context(await connecting)

    async def stored_bytes() -> int:
        """Every column of every table as Postgres holds it, compressed. Indexes are left out."""
        sums = await connection.execute(
            "SELECT format('SELECT sum(pg_column_size(%I)) FROM %I.%I',"
            " column_name, table_schema, table_name) FROM information_schema.columns"
            " WHERE table_schema NOT IN ('pg_catalog', 'information_schema')"
        )
        found = await connection.execute(" UNION ALL ".join([sql async for (sql,) in sums]))
        return sum([size or 0 async for (size,) in found])

    return saver, stored_bytes


async def on_files(url: str, stack: AsyncExitStack) -> tuple[Any, Callable[[], Awaitable[int]]]:
    database = f"{url}.sqlite"
    Path(url).mkdir(parents=True, exist_ok=True)
    saver = await stack.enter_async_context(AsyncSqliteSaver.from_conn_string(database))
    await saver.setup()

    async def stored_bytes() -> int:
        await saver.conn.execute_fetchall("PRAGMA wal_checkpoint(TRUNCATE)")
        files = [Path(database), *(each for each in Path(url).rglob("*") if each.is_file())]
        return sum(each.stat().st_size for each in files)

    return saver, stored_bytes


async def compare(
    contenders: dict[str, Contender], source: Iterator[Turn], kind: str, size: int, clock: Clock
) -> list[object]:
    """Grow a thread to `size` messages and time its next turns, on as many threads as it takes."""
    stored: dict[str, int] = {}
    times: dict[str, list[float]] = {name: [] for name in contenders}
    while len(times["ours"]) < _TIMED_TURNS:
        past = list(islice(source, size // 4))
        for name, contender in contenders.items():
            contender.start_thread()
            before = await contender.stored_bytes()
            for turn in past:
                await contender.take(turn, kind)
            stored[name] = await contender.stored_bytes() - before
        for turn in islice(source, min(_TIMED_TURNS, max(2, size // 20))):
            for name, contender in contenders.items():
                times[name].append(await contender.take(turn, kind, clock))
    ours, peers = median(times["ours"]), ["default", "delta"]
    return [
        f"{stored['ours'] / 1000:,.0f} kB",
        *(f"{stored[name] / stored['ours']:.1f}x" for name in peers),
        duration(ours),
        *(f"{median(times[name]) / ours:.2f}x" for name in [*peers, "floor", "commits"]),
    ]


async def measure(backend: str, url: str, options: argparse.Namespace) -> None:
    data = corpus.load(options.data)
    async with AsyncExitStack() as stack:
        peer, stored_bytes = await (on_postgres if backend == "postgres" else on_files)(url, stack)
        store = await stack.enter_async_context(hs.open_async(url))
        await store.head(hs.Key(TENANT, USER, "connect"))
        await peer.conn.execute("CREATE TABLE floor AS SELECT 0 AS steps")
        contenders = {
            "ours": Contender(HistoryStoreSaver(store, tenant=TENANT, user=USER), stored_bytes),
            "default": Contender(peer, stored_bytes),
            "delta": Contender(peer, stored_bytes, DeltaState),
            "floor": Contender(Floor(), stored_bytes),
            "commits": Contender(Floor(peer.conn), stored_bytes),
        }
        rows = [
            [kind, f"{size:,}", *await compare(contenders, turns(data), kind, size, options.clock)]
            for kind in options.thread or _KINDS
            for size in options.messages
        ]
    sizes = ["We store", "Default stores", "DeltaChannel stores"]
    times = ["Our turn", "Default's turn", "DeltaChannel's turn", "Floor", "Floor with commits"]
    print(f"\nOn {backend}, beside {type(peer).__name__}:\n")
    print(table(["Thread", "Messages", *sizes, *times], rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    names = ["postgres", "filesystem"]
    parser.add_argument("--backend", action="append", choices=names, help="repeatable")
    parser.add_argument("--thread", action="append", choices=_KINDS, help="repeatable")
    parser.add_argument("--messages", type=int, nargs="+", default=[20, 200, 1000])
    parser.add_argument(
        "--cpu",
        dest="clock",
        action="store_const",
        const=time.process_time,
        default=time.perf_counter,
        help="count this process's CPU time, which leaves out the server's, on a busy machine",
    )
    corpus.add_data_option(parser)
    options = parser.parse_args()
    for backend in options.backend or names:
        with arenas.server(backend) as harness:
            asyncio.run(measure(backend, harness.fresh_url(), options))


if __name__ == "__main__":
    main()
