"""prune, archive and set_ttl."""

from __future__ import annotations

from functools import partial

from msgspec.structs import replace

from .._base.arguments import check_duration
from .._base.clock import now
from .._calls.listing import is_listed
from .._calls.removal import guard_if_readable
from .._calls.updating import update_head
from .._derived.log import is_log
from .._derived.purging import finish_purges
from .._storage import archive as tiering
from .._storage.engine import Engine
from .._storage.guard import decode_guard
from ..driver import Query, StoredHead
from ..errors import HistoryStoreError, InvalidInputError
from ..keys import Key, check_id
from ..models import Duration, Progress, Report, TtlReport
from .bulk import Entry, count, for_each, grouped, key_and_size, listed, live, run_job


async def prune(
    engine: Engine,
    tenant: str | None = None,
    *,
    dry_run: bool = False,
    progress: Progress | None = None,
) -> Report:
    """Remove what has expired, and what interrupted calls left behind."""
    report, (tenant, _) = Report(), engine.scope(tenant, None)
    for tier in engine.each_tier():
        hot = tier.hot
        expired = hot.heads(hot.driver.expired, tenant, now())
        await for_each(tier, expired, partial(_remove_expired, tier, dry_run), report, progress)
        if not dry_run:
            report.changed += await hot.call(hot.driver.sweep, tenant, None, now())
    unfinished = (
        (key, head)
        async for key, head in live(engine, tenant, None)
        if is_log(key) or (engine.cold and _has_stale_copy(head))
    )
    return await for_each(engine, unfinished, partial(_finish, engine, dry_run), report, progress)


async def _remove_expired(engine: Engine, dry_run: bool, key: Key, head: StoredHead) -> bool:
    if not head.expired(now()):
        return False
    engine.cache.drop(key)
    if dry_run:
        return True
    if engine.cold and _has_stale_copy(head):
        # The copy may have a later deadline, and once the head is gone nothing leads to it.
        await tiering.discard_copy(engine, key)
        current = await engine.hot.read(key, Query(for_write=True))
        if current is None or not (head := current.head).expired(now()):
            return current is None
    return await engine.hot.call(engine.hot.driver.delete, key, head)


def _has_stale_copy(head: StoredHead) -> bool:
    guard = guard_if_readable(head)
    return guard.copy not in (None, head.tag) and not guard.moved


async def _finish(engine: Engine, dry_run: bool, key: Key, head: StoredHead) -> bool:
    """Finish the purges of a derived log, or remove a conversation's stale copy."""
    if is_log(key):
        return await finish_purges(engine, key, dry_run)
    if not dry_run:
        await tiering.discard_copy(engine, key, abandoned=guard_if_readable(head).copy)
    return True


async def archive(
    engine: Engine,
    tenant: str | None = None,
    user: str | None = None,
    *,
    idle: Duration,
    dry_run: bool = False,
    progress: Progress | None = None,
) -> Report:
    """Move the conversations that have had no write for `idle` to the store's archive."""
    if engine.cold is None:
        raise InvalidInputError("There is nowhere to archive to. Open the store with archive=.")
    cutoff = now() - check_duration("idle", idle, zero=True)

    async def work(key: Key, head: StoredHead) -> bool:
        if is_listed(engine, key, head) and head.updated_at <= cutoff and tiering.can_move(head):
            return dry_run or await tiering.move(engine, key, head.revision)
        if _has_stale_copy(head):
            await _finish(engine, dry_run, key, head)
        return False

    entries = (
        (key, head)
        async for key, head in live(engine, tenant, user)
        if is_listed(engine, key, head) or _has_stale_copy(head)
    )
    return await for_each(engine, entries, work, Report(), progress)


async def set_ttl(
    engine: Engine,
    tenant: str,
    user: str | None = None,
    *,
    ttl: Duration | None,
    dry_run: bool = False,
    progress: Progress | None = None,
) -> TtlReport:
    """Give each conversation of a scope this TTL, or with None take its TTL away.

    A TTL counts from the last write, so those that have been idle for longer expire at once.
    """
    duration, report = None if ttl is None else check_duration("ttl", ttl), TtlReport()

    async def work(entry: Entry) -> StoredHead | None:
        key, head = entry
        if head.ttl == duration:
            return None
        if not dry_run:
            return await update_head(engine, key, None, duration or 0, may_expire=True)
        guard = decode_guard(head.guard)
        guard.check_keys(key, engine.codec.keyring)
        if guard.moved:
            engine.require_cold(key)
        return replace(head, ttl=duration)

    def record(entry: Entry, outcome: StoredHead | HistoryStoreError | None) -> None:
        count(engine, report, entry, outcome)
        if isinstance(outcome, StoredHead) and outcome.expired(now()):
            report.expired += 1

    entries = listed(engine, check_id("tenant", tenant), user)
    await run_job(engine, grouped(entries, key_and_size), work, record, report, progress)
    return report
