"""Requests and bytes per operation on Cosmos DB and S3, which bill by them.

The servers are the tests' stand-ins, so nothing here is timed.
"""

from __future__ import annotations

import argparse
import asyncio
import os
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from copy import copy
from functools import partial
from typing import NamedTuple

import boto3
from agent_framework_azure_cosmos import CosmosHistoryProvider
from azure.cosmos.aio import CosmosClient
from botocore.awsrequest import AWSRequest

from historystore._runtime.styles import maybe_await
from historystore_cosmos import AsyncCosmosHistoryStore
from historystore_s3 import S3HistoryStore
from tests.backends.cosmos import harness as cosmos
from tests.backends.cosmos.fake.account import KEY, Account
from tests.backends.s3.servers import moto

from . import corpus
from .contenders import TAIL, FrameworkProvider, Ours, Start, Turn

SIZES = (20, 200, 2000)
OPERATIONS = ("append", f"last {TAIL}", "load, cold", "load, warm", "agent turn")


class Exchange(NamedTuple):
    """The sizes of one request's body and its reply's."""

    sent: int
    received: int


class Subject(NamedTuple):
    start: Start
    drain: Callable[[], list[Exchange]]
    """Returns the exchanges since the last call."""
    most_appends: int = 1000
    """Ours now and then do more, so many are counted. The peer's are all alike, and slow."""


def _drain_fake(account: Account) -> list[Exchange]:
    requests, account.traffic = account.traffic or [], []
    return [Exchange(len(each.data), each.reply_bytes) for each in requests]


@asynccontextmanager
async def ours_on_cosmos() -> AsyncIterator[Subject]:
    with cosmos.fake() as harness:
        async with CosmosClient(harness.account.endpoint, KEY) as client:
            container = cosmos.container_in(client, harness.fresh_url())
            reopen = partial(AsyncCosmosHistoryStore, container)
            yield Subject(lambda: Ours(reopen(), reopen), partial(_drain_fake, harness.account))


@asynccontextmanager
async def peer_on_cosmos() -> AsyncIterator[Subject]:
    with cosmos.fake() as harness:
        async with CosmosClient(harness.account.endpoint, KEY) as client:
            harness.account.token_kb = 1  # the peer sets no limit, and fails on a long one
            await client.create_database("peer")
            provider = CosmosHistoryProvider(
                cosmos_client=client, database_name="peer", container_name="history"
            )
            drain = partial(_drain_fake, harness.account)
            yield Subject(lambda: FrameworkProvider(provider), drain, most_appends=3)


@asynccontextmanager
async def ours_on_s3() -> AsyncIterator[Subject]:
    exchanges: list[Exchange] = []

    def sending(request: AWSRequest, **_: object) -> None:
        request.context["sent"] = int(request.prepare().headers.get("Content-Length", 0))

    def answered(response_dict: dict, context: dict, **_: object) -> None:
        received = int(response_dict["headers"].get("Content-Length", 0))
        exchanges.append(Exchange(context["sent"], received))

    def drain() -> list[Exchange]:
        return [exchanges.pop() for _ in range(len(exchanges))]

    with moto() as port:
        client = boto3.client(
            "s3",
            "us-east-1",
            endpoint_url=f"http://127.0.0.1:{port}",
            aws_access_key_id="test",
            aws_secret_access_key="test",
        )
        client.create_bucket(Bucket="bench")
        client.meta.events.register("request-created", sending)
        client.meta.events.register("response-received", answered)
        reopen = partial(S3HistoryStore, client, "bench")
        yield Subject(lambda: Ours(reopen(), reopen), drain)


SUBJECTS = {
    "historystore-cosmos": ours_on_cosmos,
    "agent-framework-azure-cosmos": peer_on_cosmos,
    "historystore-s3": ours_on_s3,
}


async def sample(
    subject: Subject, history: Sequence[Turn], following: Turn
) -> list[tuple[str, list[Exchange]]]:
    """Each call's operation and exchanges, on a new conversation that comes to hold `history`."""
    append, tail, cold, warm, turn = OPERATIONS
    calls, writer = [], subject.start()

    async def count(operation: str, call: Callable[[], object]) -> None:
        subject.drain()
        await maybe_await(call())
        calls.append((operation, subject.drain()))

    counted = min(len(history) // 4 + 1, subject.most_appends)
    await writer.fill(history[:-counted])
    for each in history[-counted:]:
        await count(append, partial(writer.append, writer.convert(each)))
    reader = copy(writer)
    reader.forget()
    await count(tail, reader.tail)
    reader.forget()
    await count(cold, reader.load)
    await count(warm, reader.load)
    await count(turn, partial(writer.take_turn, writer.convert(following)))
    return calls


async def measure(name: str, transcripts: Sequence[corpus.Transcript], samples: int) -> dict:
    """The table's cells for one subject, by operation and size."""
    calls, source = defaultdict(list), corpus.turns(transcripts)
    async with SUBJECTS[name]() as subject:
        for size in SIZES * samples:
            history = corpus.conversation(source, size)
            for operation, exchanges in await sample(subject, history, next(source)):
                calls[operation, size].append(exchanges)
    return {cell: _means(each) for cell, each in calls.items()}


def _means(calls: Sequence[list[Exchange]]) -> str:
    exchanges = [exchange for call in calls for exchange in call]
    sent, received = (sum(sizes) / len(calls) / 1000 for sizes in zip(*exchanges, strict=True))
    return f"{len(exchanges) / len(calls):.1f} / {sent:,.1f} / {received:,.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=6, help="conversations of each size")
    corpus.add_data_option(parser)
    options = parser.parse_args()
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    transcripts = corpus.load(options.data)
    columns = [asyncio.run(measure(name, transcripts, options.samples)) for name in SUBJECTS]
    print("Each cell is requests / kB sent / kB received.\n")
    print("| Operation | Messages |", " | ".join(SUBJECTS), "|")
    print("|---|--:|" + "--:|" * len(SUBJECTS))
    for operation in OPERATIONS:
        for size in SIZES:
            cells = " | ".join(column[operation, size] for column in columns)
            print(f"| {operation} | {size:,} | {cells} |")


if __name__ == "__main__":
    main()
