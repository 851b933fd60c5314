"""Take a whole conversation out of a store, and put one in: for copies, exports and restores."""

from __future__ import annotations

from collections.abc import Callable

from msgspec.structs import replace

from .._base.clock import now
from .._base.ids import fresh_id, origin, resealed_lineage
from .._runtime.connection import Attempts
from .._runtime.styles import Steps
from .._storage.contents import EVERYTHING, Contents
from .._storage.engine import Engine
from ..driver import Query, StoredHead
from ..errors import ConflictError, UnreadableError
from ..keys import Key

_COPY_TAG = "copy:"


def is_untouched_copy(head: StoredHead) -> bool:
    """Any write gives a head a new tag, so only a copy that nothing has written to has this one."""
    return head.tag.startswith(_COPY_TAG)


async def fetch(engine: Engine, key: Key) -> Contents | None:
    """A whole conversation, or None if the key has neither one nor side records."""
    snapshot = await engine.read(key, EVERYTHING)
    if snapshot is None or (snapshot.head.version == 0 and not snapshot.slots):
        return None
    return Contents.open(engine.codec, key, snapshot)


async def place(engine: Engine, key: Key, contents: Contents, dry_run: bool = False) -> bool:
    """Store a whole conversation and verify it. Return False if it was there already."""

    async def source() -> Contents:
        return contents

    return await place_latest(engine, key, source, dry_run)


async def place_latest(
    engine: Engine,
    key: Key,
    source: Callable[[], Steps[Contents | None]],
    dry_run: bool,
    *,
    over_any_copy: bool = False,
) -> bool:
    """`place` for contents that may change. It replaces an untouched, earlier copy of them."""
    hot, attempts = engine.hot, Attempts(engine.hot)
    while True:
        # The target is read before the source. If another job places a newer copy in between,
        # the swap below fails, and does not put older contents back.
        snapshot = await hot.read(key, Query(for_write=True))
        base = snapshot and snapshot.head
        if (contents := await source()) is None:
            return False
        if base and not base.expired(now()) and (present := await fetch(engine, key)):
            if present.same_as(contents):
                return False
            if not (is_untouched_copy(base) and (over_any_copy or _precedes(base, contents.head))):
                raise ConflictError(
                    f"The target has another conversation at {key}, or has been written to since "
                    "it was copied. Delete it there to have it replaced."
                )
        if dry_run:
            return True
        head = replace(contents.head, lineage=resealed_lineage(contents.head.lineage))
        placed = replace(contents.detached(), head=head)
        change = placed.sealed(engine, key, _COPY_TAG + fresh_id())
        if await hot.swap(key, base, change):
            break
        await attempts.lost()
    engine.cache.drop(key)
    stored = await hot.read(key, EVERYTHING)
    untouched = stored and stored.head.tag == change.head.tag
    if stored and untouched and not Contents.open(engine.codec, key, stored).same_as(contents):
        raise UnreadableError(f"The copy of conversation {key} differs from its source.")
    return True


def _precedes(stored: StoredHead, source: StoredHead) -> bool:
    return origin(stored.lineage) == origin(source.lineage) and stored.version <= source.version
