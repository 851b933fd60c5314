"""The loop that every bulk job runs: take items a group at a time, do them, and report."""

from __future__ import annotations

import inspect
from collections.abc import AsyncIterator, Callable
from typing import Any, TypeAlias, TypeVar

from .._base.arguments import check_callback
from .._base.clock import now
from .._calls.listing import is_listed
from .._runtime.overlapping import map_if_waiting
from .._runtime.styles import BLOCKING, Steps, maybe_await
from .._storage.engine import Engine
from ..driver import StoredHead
from ..errors import (
    ConflictError,
    HistoryStoreError,
    InvalidInputError,
    TooLargeError,
    UnreadableError,
)
from ..keys import Key, reveal
from ..models import Failure, Progress, Report

T = TypeVar("T")
R = TypeVar("R")
Counts = TypeVar("Counts", bound=Report)

Entry: TypeAlias = tuple[Key, StoredHead]
Entries: TypeAlias = AsyncIterator[Entry]

_GROUP_ITEMS, _GROUP_BYTES = 64, 8 * 2**20
_WAIT_WORTH_OVERLAPPING = 100e-6


def is_outage(error: HistoryStoreError) -> bool:
    """Whether an error is the backend's, which each remaining conversation would wait for too."""
    return not isinstance(
        error, ConflictError | InvalidInputError | TooLargeError | UnreadableError
    )


def check_function(engine: Engine, name: str, function: object) -> None:
    """Refuse a callback that the job could not call, before the job changes anything."""
    check_callback(name, function)
    if engine.hot.runtime is BLOCKING and inspect.iscoroutinefunction(function):
        raise InvalidInputError(f"A sync store cannot await {name}. Pass a sync function.")


async def live(engine: Engine, tenant: str | None, user: str | None) -> Entries:
    """All that has not expired, in every namespace."""
    async for key, head in engine.hot.heads(engine.hot.driver.scan, *engine.scope(tenant, user)):
        if not head.expired(now()):
            yield key, head


def listed(engine: Engine, tenant: str | None, user: str | None) -> Entries:
    """Only the conversations that listings show."""
    return (entry async for entry in live(engine, tenant, user) if is_listed(engine, *entry))


def key_and_size(entry: Entry) -> tuple[Key, int]:
    return entry[0], entry[1].size


async def grouped(
    items: AsyncIterator[T], measure: Callable[[T], tuple[Key | None, int]]
) -> AsyncIterator[list[T]]:
    """Groups whose items can be done side by side: of bounded size, and with no key twice."""
    group, keys, total = list[T](), set[Key | None](), 0
    async for item in items:
        key, size = measure(item)
        if len(group) == _GROUP_ITEMS or total >= _GROUP_BYTES or (key and key in keys):
            yield group
            group, keys, total = [], set(), 0
        group.append(item)
        keys.add(key)
        total += size
    if group:
        yield group


async def run_job(
    engine: Engine,
    groups: AsyncIterator[list[T]],
    work: Callable[[T], Steps[R]],
    record: Callable[[T, R | HistoryStoreError], None],
    report: Any,
    progress: Callable[[Any], object] | None,
    after_group: Callable[[], Steps[None]] | None = None,
) -> None:
    """Do `work` on each item, and then `record` its result or its error in the report.

    `work` may run in several threads, and `record` runs in order. An error of the backend's is
    raised once all that was done before it is recorded.
    """
    check_function(engine, "progress", progress)
    outages: list[HistoryStoreError] = []

    async def attempt(item: T) -> tuple[T, R | HistoryStoreError] | None:
        if outages:
            return None
        try:
            return item, await work(item)
        except HistoryStoreError as error:
            if is_outage(error):
                outages.append(error)
            return item, error

    async for group in groups:
        results = await map_if_waiting(
            engine.hot.runtime, attempt, group, seconds=_WAIT_WORTH_OVERLAPPING
        )
        for done in filter(None, results):
            record(*done)
        if outages:
            raise outages[0]
        if after_group:
            await after_group()
        if progress:
            await maybe_await(progress(report))


async def for_each(
    engine: Engine,
    entries: Entries,
    work: Callable[[Key, StoredHead], Steps[bool]],
    report: Counts,
    progress: Progress | None,
) -> Counts:
    """`run_job` over conversations, for a `work` that returns whether it changed something."""

    def record(entry: Entry, outcome: bool | HistoryStoreError) -> None:
        count(engine, report, entry, outcome)

    groups = grouped(entries, key_and_size)
    await run_job(engine, groups, lambda entry: work(*entry), record, report, progress)
    return report


def count(engine: Engine, report: Report, entry: Entry, outcome: object) -> None:
    """Add one log to a report: its error, or whether it was changed."""
    key, head = entry
    report.examined += 1
    report.unlisted += head.version == 0 or reveal(key)[0] != engine.namespace
    if isinstance(outcome, HistoryStoreError):
        report.failures.append(Failure(reveal(key)[1], str(outcome)))
    elif outcome:
        report.changed += 1
