"""One agent turn, a load and a save, through each adapter and its framework's own stores."""

from __future__ import annotations

import argparse
import asyncio
import gc
import math
import os
import warnings
from collections.abc import Iterator
from contextlib import AsyncExitStack
from functools import partial
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from statistics import mean
from typing import Any

import historystore as hs
from historystore._runtime.styles import maybe_await

from . import arenas, corpus, frameworks
from .contenders import Turn
from .frameworks import Start
from .timing import Trial, duration, race, table

_BACKENDS = ["filesystem", "redis", "postgres", "mongodb"]
_MOST_GROWTH = 1.1
_IO_COUNTERS = Path("/proc/self/io")


def trial(start: Start, source: Iterator[Turn], size: int, part: str) -> Trial:
    """Turns on a conversation of `size` messages, which starts over once it is a tenth longer.

    Only `part` of each turn is timed: its load, its save, or the whole turn.
    """
    past = corpus.conversation(source, size)
    conversation, count, converted = start(), 0, None

    async def prepare() -> None:
        nonlocal conversation, count, converted
        if not 0 < count <= size * _MOST_GROWTH:
            conversation, count = start(), size
            await conversation.fill(past)
        turn = next(source)
        converted, count = conversation.convert(turn), count + len(turn)
        if part == "load":
            await maybe_await(conversation.append(converted))
        elif part == "save":
            await maybe_await(conversation.load())

    calls = {
        "turn": lambda: conversation.take_turn(converted),
        "load": lambda: conversation.load(),
        "save": lambda: conversation.append(converted),
    }
    return Trial(calls[part], prepare)


class Counted(Trial):
    """A trial that notes the bytes that each call writes, by Linux's count for this process."""

    def __init__(self, trial: Trial) -> None:
        super().__init__(trial.call, trial.before)
        self._at_start = 0
        self._written: list[int] = []

    async def prepare(self) -> None:
        await super().prepare()
        self._at_start = _written_so_far()

    async def seconds(self) -> float:
        taken = await super().seconds()
        self._written.append(_written_so_far() - self._at_start)
        return taken

    def written(self) -> str:
        return f"{mean(self._written) / 1000:,.1f} kB" if _IO_COUNTERS.exists() else ""


def _written_so_far() -> int:
    if not _IO_COUNTERS.exists():
        return 0
    return int(_IO_COUNTERS.read_text().partition("wchar:")[2].split()[0])


async def measure(
    framework: Any,
    backend: str,
    harness: Any,
    data: list[corpus.Transcript],
    options: argparse.Namespace,
) -> list[list[object]]:
    rows = []
    async with AsyncExitStack() as stack:
        url, peers_url = harness.fresh_url(), harness.fresh_url()
        warm = await stack.enter_async_context(hs.open_async(url))
        cold = await stack.enter_async_context(hs.open_async(url, cache_bytes=0))
        if backend == "filesystem":
            Path(peers_url).mkdir(parents=True)
        peers = await framework.peers(backend, peers_url, stack)
        ours = {"warm": partial(framework.ours, warm), "cold": partial(framework.ours, cold)}
        # A full collection walks the SDKs' imported modules for 200 ms, and would strike whichever
        # contender happened to be running. Each still pays for collecting its own objects.
        gc.collect()
        gc.freeze()
        for size in options.messages if peers else ():
            trials = {
                who: Counted(trial(start, corpus.turns(data), size, options.part))
                for who, start in (peers | ours).items()
            }
            # With no deadline, every contender takes the very same turns.
            times = await race(trials, seconds=math.inf, most_calls=options.turns)
            for peer in peers:
                row = [framework.TITLE, backend, f"{size:,}", peer, duration(times[peer])]
                for who in ours:
                    row += [duration(times[who]), f"{times[peer] / times[who]:.1f}x"]
                for who in (peer, "warm"):
                    row.append(trials[who].written() if backend == "filesystem" else "")
                rows.append(row)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", action="append", choices=[*_BACKENDS, "s3"], help="repeatable")
    names = [module.name for module in iter_modules(frameworks.__path__)]
    parser.add_argument("--framework", action="append", choices=names, help="repeatable")
    parser.add_argument("--messages", type=int, nargs="+", default=[200, 2000])
    parser.add_argument("--part", choices=["turn", "load", "save"], default="turn", help="to time")
    parser.add_argument("--turns", type=int, default=35, help="timed for each contender")
    corpus.add_data_option(parser)
    options = parser.parse_args()
    warnings.filterwarnings("ignore", ".*is experimental|The conversation_manager")
    if "HISTORYSTORE_TEST_S3_URL" not in os.environ:  # moto, on loopback, takes any credentials
        os.environ.update(
            AWS_ACCESS_KEY_ID="test", AWS_SECRET_ACCESS_KEY="test", AWS_DEFAULT_REGION="us-east-1"
        )
    data, rows = corpus.load(options.data), []
    chosen = []
    for name in options.framework or names:
        try:
            chosen.append(import_module(f"{frameworks.__name__}.{name}"))
        except ModuleNotFoundError as missing:  # some SDKs cannot be installed side by side
            if options.framework:
                raise
            print(f"Leaving out {name}, since {missing.name} is not installed.")
    for backend in options.backend or _BACKENDS:
        with arenas.server(backend) as harness:
            for framework in chosen:
                rows += asyncio.run(measure(framework, backend, harness, data, options))
    header = [
        "Framework",
        "Backend",
        "Messages",
        "Peer",
        f"Peer's {options.part}",
        "Ours",
        "Speed-up",
        "Ours, no cache",
        "Speed-up",
        "Peer writes",
        "Ours writes",
    ]
    print(table(header, sorted(rows, key=lambda row: row[0])))


if __name__ == "__main__":
    main()
