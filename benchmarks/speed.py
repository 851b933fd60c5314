"""Every operation at three sizes, beside the peers and the floor: `python -m benchmarks.speed`."""

from __future__ import annotations

import argparse
import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from historystore._runtime.styles import maybe_await

from . import arenas, corpus
from .contenders import Conversation, Start, Turn
from .timing import Trial, duration, race, table

SIZES = [20, 200, 2000]
OURS, SYNC, FLOOR = "ours", "ours, sync", "floor"
OPERATIONS = ["append", "last 20, cold", "last 20, warm", "load, cold", "load, warm", "agent turn"]
UNCACHED = {"append", "last 20, cold", "load, cold"}


@dataclass
class Cell:
    operation: str
    size: int
    seconds: dict[str, float]

    @property
    def peer(self) -> str:
        return min(self.seconds.keys() - {OURS, SYNC, FLOOR}, key=self.seconds.__getitem__)

    @property
    def ratio(self) -> float:
        return self.seconds[self.peer] / self.seconds[OURS]

    @property
    def over_floor(self) -> float:
        return self.seconds[OURS] / self.seconds[FLOOR]


class Growing:
    """A conversation to write to, begun again off the clock before it outgrows its size."""

    def __init__(self, start: Start, history: Sequence[Turn], following: Sequence[Turn]) -> None:
        self._start, self._history, self._following = start, history, cycle(following)
        self._room = 0

    async def prepare(self) -> None:
        if self._room <= 0:
            self.conversation = await filled(self._start, self._history)
            self._room = max(10, sum(map(len, self._history)) // 4)
        turn = next(self._following)
        self._room -= len(turn)
        self.next_turn: Any = self.conversation.convert(turn)

    def appending(self) -> Trial:
        return Trial(lambda: self.conversation.append(self.next_turn), self.prepare)

    def taking_turns(self) -> Trial:
        return Trial(lambda: self.conversation.take_turn(self.next_turn), self.prepare)


async def filled(start: Start, history: Sequence[Turn]) -> Conversation:
    conversation = start()
    await conversation.fill(history)
    return conversation


async def trials(
    start: Start, history: Sequence[Turn], following: Sequence[Turn]
) -> dict[str, Trial]:
    """One contender's trial for each operation."""
    still = await filled(start, history)
    loaded = await maybe_await(still.load())
    if len(getattr(loaded, "messages", loaded)) != sum(map(len, history)):
        raise RuntimeError(f"{type(still).__name__} did not return what it was given")
    each = [
        Growing(start, history, following).appending(),
        Trial(still.tail, still.forget),
        Trial(still.tail),
        Trial(still.load, still.forget),
        Trial(still.load),
        Growing(start, history, following).taking_turns(),
    ]
    return dict(zip(OPERATIONS, each, strict=True))


async def measure(
    backend: str, transcripts: list[corpus.Transcript], sizes: list[int]
) -> list[Cell]:
    cells, source = [], corpus.turns(transcripts)
    async with arenas.running(backend) as arena:
        starts = {OURS: await arena.ours(), SYNC: await arena.ours(asynchronous=False)}
        for size in sizes:
            history, following = corpus.conversation(source, size), list(islice(source, 50))
            by_name = {
                name: await trials(start, history, following)
                for name, start in {**starts, **arena.peers, FLOOR: arena.floor}.items()
            }
            for operation in OPERATIONS:
                seconds = await race({name: each[operation] for name, each in by_name.items()})
                cells.append(Cell(operation, size, seconds))
    return sorted(cells, key=lambda cell: OPERATIONS.index(cell.operation))


def report(backend: str, cells: list[Cell]) -> str:
    header = ["operation", "messages", OURS, SYNC, "fastest peer", "ratio", "over the floor"]
    rows = [
        [
            cell.operation,
            f"{cell.size:,}",
            duration(cell.seconds[OURS]),
            duration(cell.seconds[SYNC]),
            f"{duration(cell.seconds[cell.peer])} ({cell.peer})",
            f"{cell.ratio:.1f}x",
            f"{cell.over_floor:.1f}x",
        ]
        for cell in cells
    ]
    return f"### {backend}\n\n{table(header, rows)}\n"


def summary(results: dict[str, list[Cell]]) -> str:
    def mean(cells: list[Cell], who: str) -> str:
        return (
            f"{geometric_mean(cell.seconds[cell.peer] / cell.seconds[who] for cell in cells):.1f}x"
        )

    header = ["backend", OURS, SYNC, "the floor"]
    header += [f"cold reads and appends: {each}" for each in header[1:]]
    rows = []
    for backend, cells in results.items():
        uncached = [cell for cell in cells if cell.operation in UNCACHED]
        means = (mean(some, who) for some in (cells, uncached) for who in (OURS, SYNC, FLOOR))
        rows.append([backend, *means])
    return f"Geometric means of the speed over the fastest peer's:\n\n{table(header, rows)}"


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", action="append", choices=arenas.NAMES)
    parser.add_argument("--size", action="append", type=int)
    parser.add_argument("--chart", type=Path, help="draw the ratios into this SVG file")
    corpus.add_data_option(parser)
    options, results = parser.parse_args(), {}
    for backend in options.backend or arenas.NAMES:
        results[backend] = await measure(backend, corpus.load(options.data), options.size or SIZES)
        print(report(backend, results[backend]), flush=True)
    print(summary(results))
    if options.chart:
        from .chart import draw

        draw(
            {name: [(c.operation, c.ratio) for c in each] for name, each in results.items()},
            options.chart,
        )


if __name__ == "__main__":
    asyncio.run(main())
