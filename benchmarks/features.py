"""The calls beyond load and append, at two sizes: `python -m benchmarks.features`.

At the usual size a conversation has 200 messages and 100 annotations, and its user has 100
conversations. The large size has ten times as many of each.
"""

from __future__ import annotations

import argparse
import asyncio
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from itertools import count
from typing import Any
from unittest.mock import patch
from uuid import uuid4

import historystore as hs
from historystore._runtime.connection import Connection
from historystore.driverkit import maybe_await
from historystore_chat import AsyncChats, Chats

from . import arenas, corpus
from .contenders import Turn
from .timing import Trial, duration, race, table

USUAL, LARGE = 200, 2000
_WINDOW = hs.Window(tokens=8000)
_LONG_AGO = datetime(2020, 1, 1, tzinfo=UTC)


def fill(store: hs.Store, source: Iterator[Turn], size: int) -> hs.Key:
    key = hs.Key("bench", uuid4().hex, "chat")
    for number in range(size // 2 - 1):
        pinned = {"pinned": number % 10 == 0}
        store.append(key._replace(conversation=str(number)), next(source), metadata=pinned)
    for turn in corpus.conversation(source, size):
        store.append(key, turn)
    for item in store.page(key, limit=size).items[::2]:
        Chats(store).annotate(key, item.id, {"tokens": item.index})
    return key


def trials(store: Any, setter: hs.Store, key: hs.Key, turn: Turn) -> dict[str, Trial]:
    """What to time on `store`. `setter` is the same store, or else a sync one beside it."""
    chats = (AsyncChats if isinstance(store, hs.AsyncStore) else Chats)(store)
    numbers, items = count(), setter.page(key, limit=LARGE).items
    size, held, scratch = len(items), dict[str, Any](), key._replace(conversation="scratch")

    def restore() -> None:
        if setter.load(key, last=0).message_count < size:
            (version,) = Chats(setter).versions(key, at=size - 2)
            Chats(setter).switch(key, version.id, expected=hs.ANY)

    def set_aside() -> None:
        restore()
        held["version"] = Chats(setter).versions(key, at=size - 2)[0].id
        Chats(setter).branch(key, at=size - 2, expected=hs.ANY)

    def note_etag() -> None:
        held["etag"] = setter.head(key).etag

    def edit(index: int) -> Callable[[], object]:
        return lambda: store.edit(key, index, items[index].message, expected=hs.ANY)

    messages = [item.message for item in items]
    times = [_LONG_AGO.replace(microsecond=index) for index in range(size)]
    return {
        "update": Trial(lambda: store.update(key, metadata={"title": next(numbers)})),
        "changes, none": Trial(lambda: store.changes(key, since=held["etag"]), note_etag),
        "window": Trial(lambda: store.load(key, window=_WINDOW)),
        "get_record": Trial(lambda: store.get_record(key, "draft")),
        "put_record": Trial(lambda: store.put_record(key, "draft", turn, expected=hs.ANY)),
        "edit the last": Trial(edit(size - 1)),
        "edit the first": Trial(edit(0)),
        "annotate": Trial(lambda: chats.annotate(key, items[-4].id, {"rating": next(numbers)})),
        "annotations": Trial(lambda: chats.annotations(key)),
        "versions": Trial(lambda: chats.versions(key, at=size - 2)),
        "branch": Trial(lambda: chats.branch(key, at=size - 2, expected=hs.ANY), restore),
        "switch": Trial(lambda: chats.switch(key, held["version"], expected=hs.ANY), set_aside),
        "list the pinned": Trial(
            lambda: store.conversations(*key[:2], limit=5, where={"pinned": True})
        ),
        "search, no match": Trial(lambda: chats.search(*key[:2], text="in no conversation")),
        "set_ttl": Trial(lambda: store.set_ttl(*key[:2], ttl=86_400 + next(numbers))),
        "append all, with times": Trial(
            lambda: store.append(scratch, messages, at=times), lambda: setter.delete(scratch)
        ),
    }


async def driver_calls(trial: Trial) -> int:
    await trial.seconds()  # another store has written since, which this one has yet to see
    await trial.prepare()
    with patch.object(
        Connection, "try_once", autospec=True, side_effect=Connection.try_once
    ) as spy:
        await maybe_await(trial.call())
    return spy.call_count


async def measure(url: str, source: Iterator[Turn], only: list[str] | None) -> list[list[object]]:
    with hs.open(url) as warm, hs.open(url, cache_bytes=0) as cold:
        async with hs.open_async(url) as asynchronous:
            keys, turn = [fill(warm, source, size) for size in (USUAL, LARGE)], next(source)
            columns = [
                trials(store, warm, key, turn)
                for store in (warm, asynchronous, cold)
                for key in keys
            ]
            rows = []
            for name in only or columns[0]:
                row = {str(number): column[name] for number, column in enumerate(columns)}
                seconds = await race(row, seconds=0.05)
                calls = [await driver_calls(row[number]) for number in "0145"]
                rows.append([name, *map(duration, seconds.values()), "{}/{}, {}/{}".format(*calls)])
            return rows


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", action="append", choices=arenas.NAMES)
    parser.add_argument("--call", action="append", help="time only this row")
    corpus.add_data_option(parser)
    options = parser.parse_args()
    times = [f"{way}{size}" for way in ("sync", "async", "no cache") for size in ("", ", 10x")]
    for backend in options.backend or arenas.NAMES:
        async with arenas.running(backend) as arena:
            rows = await measure(arena.url, corpus.turns(corpus.load(options.data)), options.call)
        header = ["call", *times, "driver calls: usual/10x, and with no cache"]
        print(f"### {backend}\n\n{table(header, rows)}\n", flush=True)


if __name__ == "__main__":
    asyncio.run(main())
