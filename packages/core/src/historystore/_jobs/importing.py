"""Put a file's conversations in a store, so that doing it again adds only what is new."""

from __future__ import annotations

import dataclasses
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import ExitStack, closing
from typing import Any, TypeAlias

from msgspec import Struct

from .._base.namespaces import DERIVED
from .._runtime.styles import iterate
from .._shapes.recognition import has_known_shape
from .._storage.engine import Engine
from ..driver import Snapshot
from ..errors import HistoryStoreError, InvalidInputError
from ..importers import Conversation, Rejection, Source, read
from ..importers._parsed import owner_in
from ..importers._sources import rereadable
from ..importers._times import names_a_time
from ..keys import Key, check_id
from ..models import Message
from .bulk import check_function, grouped, run_job
from .import_target import Arrival, Target, arrival_of
from .import_writing import Outcome, is_overdue, look_up, merge, restore

DEFAULT = "default"
"""The tenant and the user where none is given."""

_Item: TypeAlias = tuple[Key, Conversation] | Rejection


class ImportReport(Struct):
    """What an import did, or in a dry run would do.

    `messages` counts those that were written to conversations.
    """

    examined: int = 0
    added: int = 0
    updated: int = 0
    unchanged: int = 0
    messages: int = 0
    failures: list[Rejection] = []
    expired: int = 0
    """Conversations that were left out, since the store's TTL had run out for them."""
    unknown_shape: int = 0
    """Those that were written with a message that windows and `convert` cannot read."""
    undated: int = 0
    """Those that were dated now, since their time cannot be read."""
    misplaced: int = 0
    """Those that name an owner, but are stored already under the default tenant or user."""
    unlisted: int = 0
    """Those of `added` and `updated` that listings leave out, such as a backup's memories."""


_Progress: TypeAlias = Callable[[ImportReport], object] | None
_Counts: TypeAlias = dict[str, int]
"""What one conversation adds to the fields of the report."""


async def import_file(
    engine: Engine,
    source: Source,
    tenant: str | None = None,
    user: str | None = None,
    *,
    prefix: str = "",
    to: str | None = None,
    drop: bool = False,
    allow_expired: bool = False,
    dry_run: bool = False,
    progress: Callable[[ImportReport], object] | None = None,
) -> ImportReport:
    """Import a path or a binary file. A bad entry is reported, and the others go in.

    Without `tenant` or `user`, an entry keeps its own, or else gets "default". `prefix` goes
    before each id, to keep apart files that use the same ids.

    `to` names a shape or a framework to convert the messages for, and `drop` is as in `convert`.
    If the store's `ttl` has run out for any conversation, nothing is imported, unless
    `allow_expired` says to leave those out.
    """
    for role, id in (("tenant", tenant), ("user", user), ("prefix", prefix or None)):
        if id is not None:
            check_id(role, id)
    check_function(engine, "progress", progress)
    target = None if to is None else Target.named(to, engine.schema, drop)
    schema = target.schema if target else engine.schema
    engine = dataclasses.replace(engine, on_unreadable="raise", schema=schema)
    job = _Import(engine, tenant, user, prefix, target, dry_run)
    if not engine.ttl or allow_expired:
        return await job.run(source, progress)
    with ExitStack() as stack:
        rewound = await engine.hot.runtime.call(stack.enter_context, rereadable(source))
        trial = dataclasses.replace(job, dry_run=True, only_overdue=True)
        if (report := await trial.run(rewound(), None)).expired:
            total = report.examined - report.unlisted - len(report.failures)
            raise InvalidInputError(
                f"{report.expired:,} of {total:,} conversations have been idle for "
                "longer than the TTL, so they would expire on arrival. Nothing was imported. To "
                "keep them, import with no TTL. To leave them out, pass allow_expired=True."
            )
        return await job.run(rewound(), progress)


@dataclasses.dataclass(frozen=True)
class _Import:
    engine: Engine
    tenant: str | None
    user: str | None
    prefix: str
    target: Target | None
    dry_run: bool
    only_overdue: bool = False

    async def run(self, source: Source, progress: _Progress) -> ImportReport:
        report = ImportReport()

        def record(item: _Item, result: _Counts | HistoryStoreError) -> None:
            report.examined += 1
            if isinstance(item, Rejection):
                report.failures.append(item)
            elif isinstance(result, HistoryStoreError):
                report.failures.append(Rejection(item[1].place, str(result)))
            else:
                for name, count in result.items():
                    setattr(report, name, getattr(report, name) + count)

        with closing(read(source)) as found:
            groups = _groups(self.engine, map(self._locate, found))
            await run_job(self.engine, groups, self._work, record, report, progress)
        return report

    def _locate(self, found: Conversation | Rejection) -> _Item:
        if isinstance(found, Rejection):
            return found
        try:
            return self._key(found.id, *found.owner), found
        except InvalidInputError as error:
            return Rejection(found.place, str(error))

    def _key(self, id: str, tenant: str | None = None, user: str | None = None) -> Key:
        return Key(self.tenant or tenant or DEFAULT, self.user or user or DEFAULT, self.prefix + id)

    async def _work(self, item: _Item) -> _Counts:
        if isinstance(item, Rejection):
            return {}
        engine, (key, found) = self.engine, item
        if self._is_restored(found):
            return await self._restore(key, found)
        arrival = arrival_of(engine, key, found, self.target)
        if self.only_overdue and not is_overdue(engine, arrival):
            return {}
        snapshot = await look_up(engine, key, arrival)
        if snapshot is None and (earlier := await self._under_default(key, found, arrival)):
            key, snapshot = earlier
        if found.parent:
            parent = {**key._asdict(), "conversation": self.prefix + found.parent[0]}
            parent |= {"revision": None, "at": arrival.count_before(found.parent[1])}
            arrival.metadata = {**arrival.metadata, "parent": parent}
        outcome = await merge(engine, key, snapshot, found, arrival, self.dry_run)
        return _counts(outcome) | {
            "unknown_shape": _has_unknown_shape(outcome.written),
            "undated": outcome.kind == "added" and not arrival.times and names_a_time(found),
            "misplaced": key != item[0],
        }

    async def _restore(self, key: Key, found: Conversation) -> _Counts:
        unlisted = _is_unlisted(found.document or {})
        if self.only_overdue:
            return {"unlisted": unlisted}
        outcome = await restore(self.engine, key, found, self.dry_run)
        if unlisted:
            return {outcome.kind: 1, "unlisted": outcome.kind != "unchanged"}
        return _counts(outcome)

    def _is_restored(self, found: Conversation) -> bool:
        """Whether it is a line of our own export that has nothing to convert."""
        if (export := found.document) is None or self.target is None:
            return export is not None
        if export.get("namespace") == DERIVED:
            raise InvalidInputError(
                "Memories cite messages by their place, which converting changes. Recall's worker "
                "draws them again, so export with --conversations-only."
            )
        return _is_unlisted(export) or self.target.has_written(export)

    async def _under_default(
        self, key: Key, found: Conversation, arrival: Arrival
    ) -> tuple[Key, Snapshot] | None:
        """Find the conversation where 0.1.0 put it, which kept an owner only as metadata."""
        if found.document or self.target or found.owner == (None, None):
            return None
        former = self._key(found.id)
        if former == key or not (snapshot := await look_up(self.engine, former, arrival)):
            return None
        metadata = self.engine.describe(self.engine.address(former), snapshot.head).metadata
        return (former, snapshot) if owner_in(metadata) == found.owner else None


def _is_unlisted(export: Mapping[str, Any]) -> bool:
    return export.get("namespace") is not None or not export.get("version")


def _counts(outcome: Outcome) -> _Counts:
    return {outcome.kind: 1, "messages": len(outcome.written)}


def _has_unknown_shape(messages: list[Message]) -> bool:
    """Read one message of each layout, since reading all would slow an import by a tenth."""
    samples = {(f"{each.get('role')} {each.get('type')}", *each): each for each in messages}
    return not all(map(has_known_shape, samples.values()))


async def _groups(engine: Engine, items: Iterator[_Item]) -> AsyncIterator[list[_Item]]:
    """Read a group at a time, off the event loop, since reading a file blocks."""

    async def each() -> AsyncIterator[_Item]:
        for item in items:
            yield item

    def measure(item: _Item) -> tuple[Key | None, int]:
        if isinstance(item, Rejection):
            return None, 0
        return item[0], item[1].size

    groups = iterate(grouped(each(), measure))
    while group := await engine.hot.runtime.call(lambda: next(groups, None)):
        yield group
