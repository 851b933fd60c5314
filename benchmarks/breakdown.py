"""Where the time of the slowest cells goes: `python -m benchmarks.breakdown`."""

from __future__ import annotations

import argparse
import asyncio
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice
from statistics import median
from typing import Any
from unittest.mock import patch

from historystore._codec import jsontext
from historystore._runtime import connection
from historystore._storage import views, writing

from . import arenas, corpus
from .speed import Growing, filled
from .timing import Trial, duration, table

PHASES = ["driver and server", "checksums and zstd", "JSON"]
DRIVER, RECORDS, JSON = PHASES
_CALLS = 200


@contextmanager
def stopwatches(spent: Counter[str]) -> Iterator[None]:
    """Add to `spent` the nanoseconds of each phase."""

    def timed(phase: str, function: Callable[..., Any]) -> Callable[..., Any]:
        async def finish(pending: Any, started: int) -> Any:
            result = await pending
            spent[phase] += time.perf_counter_ns() - started
            return result

        def call(*args: Any) -> Any:
            started = time.perf_counter_ns()
            result = function(*args)
            if asyncio.iscoroutine(result):
                return finish(result, started)
            spent[phase] += time.perf_counter_ns() - started
            return result

        return call

    with ExitStack() as patches:
        for phase, owner, name in (
            (DRIVER, connection.Connection, "read"),
            (DRIVER, connection.Attempts, "send"),
            (RECORDS, views, "unseal"),
            (RECORDS, writing, "seal"),
            (JSON, jsontext, "decode_objects"),
            (JSON, jsontext.Encoder, "messages"),
        ):
            patches.enter_context(patch.object(owner, name, timed(phase, getattr(owner, name))))
        yield


async def shares(trial: Trial) -> list[str]:
    """The median time of a call, and the median share of it in each phase."""
    spent, samples = Counter[str](), []
    with stopwatches(spent):
        for _ in range(_CALLS):
            await trial.prepare()
            spent.clear()
            seconds = await Trial(trial.call).seconds()
            parts = [spent[phase] / 1e9 / seconds for phase in PHASES]
            samples.append([seconds, *parts, 1 - sum(parts)])
    seconds, *parts = map(median, zip(*samples, strict=True))
    return [duration(seconds), *(f"{part:.0%}" for part in parts)]


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", action="append", choices=arenas.NAMES)
    corpus.add_data_option(parser)
    options, rows = parser.parse_args(), []
    for backend in options.backend or arenas.NAMES:
        source = corpus.turns(corpus.load(options.data))
        history, following = corpus.conversation(source, 2000), list(islice(source, 50))
        async with arenas.running(backend) as arena:
            start = await arena.ours()
            still = await filled(start, history)
            for name, trial in {
                "append": Growing(start, history, following).appending(),
                "last 20, cold": Trial(still.tail, still.forget),
                "load 2,000, cold": Trial(still.load, still.forget),
            }.items():
                rows.append([backend, name, *await shares(trial)])
    print(table(["backend", "operation", "time", *PHASES, "the rest"], rows))


if __name__ == "__main__":
    asyncio.run(main())
