"""Round trips, bytes and time over a network: `python -m benchmarks.network`.

A proxy before each server adds 1 ms to every round trip, and counts what passes. A worker is a
store object with its own cache and connections, as one process behind a load balancer has.
"""

from __future__ import annotations

import argparse
import asyncio
import multiprocessing
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import cycle, islice, pairwise
from statistics import median
from threading import Barrier
from urllib.parse import urlsplit
from uuid import uuid4

import historystore as hs
from tests.backends.mongodb.servers import replica_set
from tests.support.proxy import Proxy

from . import arenas, corpus
from .contenders import Conversation, Turn
from .speed import SIZES, Growing
from .timing import Trial, duration, race, table

ROUND_TRIP_SECONDS = 0.001
REQUESTS, SMALL_WRITES = 40, 10
WAITERS, PROCESSES = 50, 4
HOLD_SECONDS, CONTEST_SECONDS = 0.005, 2


class Network(Proxy):
    """A round trip begins whenever a client sends after its server has, on one connection."""

    def __init__(self, upstream: int) -> None:
        super().__init__(upstream)
        self.round_trips = self.bytes = 0
        self._waiting: set[socket.socket] = set()

    def _pump(self, source: socket.socket, target: socket.socket, passes: object) -> None:
        from_client = source.getsockname()[1] == self.port

        def count_and_delay(data: bytes) -> bool:
            self.bytes += len(data)
            if not from_client:
                self._waiting.discard(target)
            elif source not in self._waiting:
                self._waiting.add(source)
                self.round_trips += 1
                time.sleep(ROUND_TRIP_SECONDS)
            return True

        super()._pump(source, target, count_and_delay)

    async def cost(self, trial: Trial, calls: int) -> str:
        """One call's mean round trips, its mean kB both ways, and its median time."""
        round_trips, moved, seconds = 0, 0, []
        for _ in range(calls):
            await trial.prepare()
            round_trips, moved = round_trips - self.round_trips, moved - self.bytes
            seconds.append(await Trial(trial.call).seconds())
            round_trips, moved = round_trips + self.round_trips, moved + self.bytes
        return (
            f"{round_trips / calls:.1f} / {moved / calls / 1000:.1f} / {duration(median(seconds))}"
        )


class Shared(Conversation):
    """One conversation whose calls go to each of the workers in turn."""

    def __init__(self, workers: Sequence[hs.AsyncStore]) -> None:
        self._workers, self._rota = workers, cycle(workers)
        self._key = hs.Key("bench", uuid4().hex, "chat")

    async def fill(self, turns: Sequence[Turn]) -> None:
        for turn in turns:
            await self._workers[-1].append(self._key, turn)
        for worker in self._workers:
            await worker.load(self._key)

    async def take_turn(self, converted: Turn) -> None:
        worker = next(self._rota)
        await worker.load(self._key)
        await worker.append(self._key, converted)

    async def request(self, turn: Turn) -> None:
        """The request that docs/context.md recommends, with metadata."""
        key, request_id = self._key, uuid4().hex
        async with next(self._rota).turn(key) as held:
            if await held.committed(request_id):
                raise RuntimeError("A new request was taken for a repeat")
            history = await held.load(key, window=hs.Window(tokens=16_000))
            await held.append(
                key,
                turn,
                expected=history.revision,
                idempotency_key=request_id,
                metadata={"last_request": request_id},
            )

    async def write_metadata(self) -> None:
        await next(self._rota).update(self._key, metadata={"title": uuid4().hex})

    async def write_state(self) -> None:
        await next(self._rota).append(self._key, [], state={"step": uuid4().hex}, expected=hs.ANY)

    async def write_record(self) -> None:
        await next(self._rota).put_record(self._key, "note", uuid4().hex, expected=hs.ANY)


async def costs(network: Network, growing: Growing) -> dict[str, str]:
    request = Trial(lambda: growing.conversation.request(growing.next_turn), growing.prepare)
    cells = {"recommended request": await network.cost(request, REQUESTS)}
    for name in "metadata", "state", "record":
        write = getattr(growing.conversation, f"write_{name}")
        await write()  # a conversation's first side record costs more than the later ones
        cells[f"write of {name}"] = await network.cost(Trial(write), SMALL_WRITES)
    cells["agent turn"] = await network.cost(growing.taking_turns(), SMALL_WRITES)
    return cells


async def hand_over(store: hs.AsyncStore) -> str:
    """The time from the end of one holder's block to the start of the next one's."""
    key, held_at = hs.Key("bench", uuid4().hex, "chat"), {}
    await store.append(key, [{"role": "user", "content": "Hello"}])

    async def wait_and_hold(place: int) -> None:
        async with store.turn(key):
            began = time.perf_counter()
            await asyncio.sleep(HOLD_SECONDS)
            held_at[place] = began, time.perf_counter()

    await asyncio.gather(*map(wait_and_hold, range(WAITERS)))
    gaps = [after[0] - before[1] for before, after in pairwise(held_at.values())]
    order = "in order" if list(held_at) == sorted(held_at) else "out of order"
    return f"median {duration(median(gaps))}, longest {duration(max(gaps))}, {order}"


def _keep_taking_turns(url: str, key: hs.Key, ready: Barrier) -> list[float]:
    """Run in a process of its own. Returns how long it waited for each turn."""
    waits = []
    with hs.open(url) as store:
        store.head(key)
        ready.wait(60)
        stop = time.perf_counter() + CONTEST_SECONDS
        while (asked := time.perf_counter()) < stop:
            with store.turn(key):
                waits.append(time.perf_counter() - asked)
                time.sleep(HOLD_SECONDS)
    return waits


def contest(url: str) -> str:
    """Each process asks for the turn again as soon as it has given it up."""
    key, spawn = hs.Key("bench", uuid4().hex, "chat"), multiprocessing.get_context("spawn")
    with spawn.Manager() as manager, ProcessPoolExecutor(PROCESSES, spawn) as pool:
        ready = manager.Barrier(PROCESSES)
        running = [pool.submit(_keep_taking_turns, url, key, ready) for _ in range(PROCESSES)]
        waits = [each.result() for each in running]
    shares = ", ".join(str(len(each)) for each in waits)
    return f"longest wait {duration(max(map(max, waits)))}; they had {shares} turns"


async def measure(
    arena: arenas.Arena, network: Network, source: Iterator[Turn], sizes: list[int]
) -> str:
    workers = [(await arena.ours())().store for _ in range(2)]
    teams: dict[str, Callable[[], Conversation]] = {
        "one worker": partial(Shared, workers[:1]),
        "two workers": partial(Shared, workers),
    }
    cost_rows, ratio_rows = [], []
    for size in sizes:
        history, following = corpus.conversation(source, size), list(islice(source, 50))
        growing = {
            name: Growing(start, history, following)
            for name, start in (teams | arena.peers).items()
        }
        one, two = [await costs(network, growing[name]) for name in teams]
        cost_rows += [[operation, f"{size:,}", one[operation], two[operation]] for operation in one]
        seconds = await race(
            {name: each.taking_turns() for name, each in growing.items()}, seconds=0.2
        )
        peer = min(arena.peers, key=seconds.__getitem__)
        ratios = [f"{seconds[peer] / seconds[name]:.1f}x" for name in teams]
        ratio_rows.append([f"{size:,}", f"{duration(seconds[peer])} ({peer})", *ratios])
    cost_rows.sort(key=lambda row: list(one).index(row[0]))
    paragraphs = [
        "Each cell is round trips / kB both ways / time.",
        table(["operation", "messages", *teams], cost_rows),
        "The speed of an agent turn, over the fastest peer's:",
        table(["messages", "fastest peer", *teams], ratio_rows),
        f"Handing a turn to one of {WAITERS} waiters in a process: {await hand_over(workers[0])}.",
        f"{PROCESSES} processes that all want one conversation: {contest(arena.url)}.",
    ]
    return "\n\n".join(paragraphs)


async def over_the_network(backend: str, source: Iterator[Turn], sizes: list[int]) -> str:
    with arenas.server(backend) as harness:
        port = urlsplit(url := harness.fresh_url()).port
        with Network(port) as network:
            async with arenas.at(backend, url.replace(f":{port}", f":{network.port}")) as arena:
                return await measure(arena, network, source, sizes)


async def majority_appends(source: Iterator[Turn], sizes: list[int]) -> str:
    """With no proxy, since a client finds the members of a replica set by their own addresses."""
    rows = []
    with replica_set() as deployment:
        async with arenas.at("mongodb", deployment.url()) as arena:
            starts = {"ours": await arena.ours(), **arena.peers, "floor": arena.floor}
            for size in sizes:
                history, following = corpus.conversation(source, size), list(islice(source, 50))
                trials = {
                    name: Growing(start, history, following).appending()
                    for name, start in starts.items()
                }
                ours, peer, floor = (await race(trials, most_calls=140)).values()
                rows.append(
                    [f"{size:,}", *map(duration, (ours, peer, floor)), f"{peer / ours:.1f}x"]
                )
    lead = "An append to MongoDB at `w=majority`, with three members on loopback:"
    return f"{lead}\n\n{table(['messages', *starts, 'ratio'], rows)}"


async def main() -> None:
    parts = {name: partial(over_the_network, name) for name in ("redis", "postgres", "mongodb")}
    parts["replica-set"] = majority_appends
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", action="append", choices=list(parts))
    parser.add_argument("--size", action="append", type=int)
    corpus.add_data_option(parser)
    options = parser.parse_args()
    for name in options.backend or parts:
        report = await parts[name](corpus.turns(corpus.load(options.data)), options.size or SIZES)
        print(f"### {name}\n\n{report}\n", flush=True)


if __name__ == "__main__":
    asyncio.run(main())
