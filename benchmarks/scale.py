"""What happens as conversations, users and messages grow: `python -m benchmarks.scale`."""

from __future__ import annotations

import argparse
import asyncio
import os
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from statistics import median, quantiles
from typing import TypeAlias

import historystore as hs

from . import arenas, corpus
from .arenas import Arena
from .contenders import Conversation, Ours, Start, Turn
from .speed import OURS, Growing, filled
from .timing import Trial, duration, race, table

Measure: TypeAlias = Callable[[Arena, Iterator[Turn]], Awaitable[list[str]]]

_AT_ONCE, _TURNS_EACH, _ROUNDS = 64, 8, 3


async def crowd(arena: Arena, source: Iterator[Turn]) -> list[str]:
    """64 conversations of 200 messages take turns at once."""
    histories = [corpus.conversation(source, 200) for _ in range(_AT_ONCE)]
    following = list(islice(source, _TURNS_EACH))
    starts = {OURS: await arena.ours(), **arena.peers}
    crowds = {name: [await filled(each, one) for one in histories] for name, each in starts.items()}
    rounds: dict[str, list[tuple[float, float]]] = {name: [] for name in starts}
    for _ in range(_ROUNDS):
        for name, conversations in crowds.items():
            rounds[name].append(await _all_at_once(conversations, following))
    results = {
        name: [median(each) for each in zip(*found, strict=True)] for name, found in rounds.items()
    }
    (rate, p99), peer = results.pop(OURS), max(results.values())
    best_p99 = min(each[1] for each in results.values())
    return [
        f"{rate:,.0f}",
        f"{peer[0]:,.0f}",
        f"{rate / peer[0]:.1f}x",
        duration(p99),
        duration(best_p99),
    ]


async def _all_at_once(crowd: Sequence[Conversation], turns: Sequence[Turn]) -> tuple[float, float]:
    """Turns a second, and the 99th percentile of one turn's time."""

    async def talk(conversation: Conversation, converted: list[object]) -> list[float]:
        return [await Trial(partial(conversation.take_turn, each)).seconds() for each in converted]

    talks = [talk(each, [each.convert(turn) for turn in turns]) for each in crowd]
    started = time.perf_counter()
    times = [seconds for each in await asyncio.gather(*talks) for seconds in each]
    return len(times) / (time.perf_counter() - started), quantiles(times, n=100)[-1]


async def length(arena: Arena, source: Iterator[Turn]) -> list[str]:
    """The time at 20,000 messages over the time at 200, with the same recent turns."""
    start, recent = await arena.ours(), corpus.conversation(source, 200)
    following, window = list(islice(source, 50)), hs.Window(turns=10)
    histories = {"short": recent, "long": [*corpus.conversation(source, 19_800), *recent]}
    trials: dict[str, list[Trial]] = {}
    for name, history in histories.items():
        await (still := start()).fill(history)
        windowed = partial(_window, still, window)
        trials[name] = [
            Growing(start, history, following).appending(),
            Trial(still.tail, still.forget),
            Trial(still.tail),
            Trial(windowed, still.forget),
            Trial(windowed),
        ]
    pairs = zip(trials["short"], trials["long"], strict=True)
    return [await _growth(short, long) for short, long in pairs]


def _window(conversation: Ours, window: hs.Window) -> object:
    return conversation.store.load(conversation.key, window=window)


async def _growth(small: Trial, large: Trial) -> str:
    seconds = await race({"small": small, "large": large})
    return f"{seconds['large'] / seconds['small']:.2f}x"


async def listing(arena: Arena, source: Iterator[Turn]) -> list[str]:
    """The first page of 20 from a user's 10,000 conversations, over the same from 100."""
    async with hs.open_async(arena.url) as store:
        for user, count in (("few", 100), ("many", 10_000)):
            for number in range(count):
                await store.append(hs.Key("bench", user, str(number)), next(source))
        few, many = (
            Trial(partial(store.conversations, "bench", user, limit=20)) for user in ("few", "many")
        )
        return [duration((await race({OURS: many}))[OURS]), await _growth(few, many)]


async def encryption(arena: Arena, source: Iterator[Turn]) -> list[str]:
    """The time with encryption over the time without, at 200 messages."""
    history, following = corpus.conversation(source, 200), list(islice(source, 50))
    starts = await arena.ours(), await arena.ours(encryption_keys={"key": os.urandom(32)})
    trials = [await _write_and_read(start, history, following) for start in starts]
    return [await _growth(*pair) for pair in zip(*trials, strict=True)]


async def _write_and_read(start: Start, history: list[Turn], following: list[Turn]) -> list[Trial]:
    still = await filled(start, history)
    appending = Growing(start, history, following).appending()
    return [appending, Trial(still.load, still.forget), Trial(still.load)]


async def megabytes(arena: Arena, source: Iterator[Turn]) -> list[str]:
    """Our speed over the fastest peer's, with four messages of 1 MB."""

    def large() -> Turn:
        text = "\n".join(each["content"] or "" for turn in islice(source, 3000) for each in turn)
        return [{"role": "user", "content": text[: 10**6]}]

    history, starts = [large() for _ in range(4)], {OURS: await arena.ours(), **arena.peers}
    trials = [await _write_and_read(start, history, [large()]) for start in starts.values()]
    ratios = []
    for operation in zip(*trials, strict=True):
        seconds = await race(dict(zip(starts, operation, strict=True)), most_calls=14)
        ours = seconds.pop(OURS)
        ratios.append(f"{min(seconds.values()) / ours:.1f}x")
    return ratios


async def space(arena: Arena, source: Iterator[Turn]) -> list[str]:
    """Bytes on the server for 100 conversations of 26 messages, and for 5 of 2,000."""
    starts, cells = {OURS: await arena.ours(), **arena.peers}, []
    for count, size in (100, 26), (5, 2000):
        histories, used = [corpus.conversation(source, size) for _ in range(count)], {}
        for name, start in starts.items():
            await filled(start, histories[0][:5])  # so that empty tables are not counted
            before = await arena.stored_bytes()
            for history in histories:
                await filled(start, history)
            used[name] = await arena.stored_bytes() - before
        ours, peer = used.pop(OURS), min(used.values())
        cells += [f"{ours:,}", f"{peer:,}", f"{ours / peer:.2f}"]
    return cells


async def bundling(arena: Arena, source: Iterator[Turn]) -> list[str]:
    """The time with bundles over the time without: for all the appends of 2,000 messages, of which
    a median would hide those that bundle, and for a cold load of them."""
    history, conversations = corpus.conversation(source, 2000), dict[bool, Ours]()
    for bundles in False, True:
        conversations[bundles] = (await arena.ours())()
        conversations[bundles].store.driver.takes_bundles &= bundles
    spent = dict.fromkeys(conversations, 0.0)
    for turn in history:
        for bundles, conversation in conversations.items():
            spent[bundles] += await Trial(partial(conversation.append, turn)).seconds()
    loads = [Trial(each.load, each.forget) for each in conversations.values()]
    return [f"{spent[True] / spent[False]:.2f}x", await _growth(*loads)]


_OPERATIONS = ["append", "load, cold", "load, warm"]
MEASURES: dict[Measure, list[str]] = {
    crowd: ["turns a second", "best peer", "ratio", "p99", "best peer's p99"],
    length: ["append", "last 20, cold", "last 20, warm", "window, cold", "window, warm"],
    listing: ["time", "ratio"],
    encryption: _OPERATIONS,
    megabytes: _OPERATIONS,
    space: [f"{each}, {size}" for size in ("26", "2,000") for each in ("ours", "peer", "ratio")],
    bundling: ["appends", "load, cold"],
}
_ONLY_ON = {space: ("redis", "postgres"), bundling: ("redis", "postgres", "mongodb")}


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", action="append", choices=arenas.NAMES)
    parser.add_argument("--measure", action="append", choices=[each.__name__ for each in MEASURES])
    corpus.add_data_option(parser)
    options = parser.parse_args()
    for measure, header in MEASURES.items():
        if options.measure and measure.__name__ not in options.measure:
            continue
        rows = []
        for backend in options.backend or arenas.NAMES:
            if backend in _ONLY_ON.get(measure, arenas.NAMES):
                async with arenas.running(backend) as arena:
                    source = corpus.turns(corpus.load(options.data))
                    rows.append([backend, *await measure(arena, source)])
        print(f"{measure.__doc__}\n\n{table(['backend', *header], rows)}\n", flush=True)


if __name__ == "__main__":
    asyncio.run(main())
