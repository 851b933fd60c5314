"""Store a whole conversation afresh while it may be in use, for `migrate` and `reencrypt`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from .._base.ids import fresh_id, resealed_lineage
from .._codec.chunks import Chunk
from .._runtime.connection import pause_after_conflict
from .._storage import archive
from .._storage.contents import EVERYTHING, Contents
from .._storage.engine import Engine
from ..driver import Change, Commit, Query, StoredHead
from ..errors import ConflictError
from ..keys import Key

# When to give up on a conversation that keeps changing: after so many tries, or once the tries
# have read and sent the spare bytes and so many times its size.
_MOST_TRIES = 30
_SPARE_BYTES, _MOST_TRANSFERS = 4 * 2**20, 5

_FEW_COMMITS = 64
"""Sealing more takes long enough for a writer to come between, which would waste the upload."""


class Rewrite(NamedTuple):
    is_needed: Callable[[Contents], bool]
    apply: Callable[[Key, Contents], Contents] = lambda key, contents: contents
    """It may be given only the newest chunks. It need not keep their running sizes right."""


async def reseal(engine: Engine, key: Key, rewrite: Rewrite, dry_run: bool) -> bool:
    """Rewrite a conversation under the first key. Its revision, deadline and tier stay.

    After losing to an append, it reads and seals only what is new.
    """
    sealed, lineage, transferred = list[Commit](), "", 0
    for tries in range(_MOST_TRIES):
        start = sealed[-1].end if sealed else 0
        if (snapshot := await engine.read(key, replace(EVERYTHING, start=start))) is None:
            return False
        head = snapshot.head
        if sealed and (head.lineage != lineage or head.count < start):
            sealed = []  # some of those messages have been dropped or rewritten since
            continue
        contents, lineage = Contents.open(engine.codec, key, snapshot, start), head.lineage
        if not sealed and not rewrite.is_needed(contents):
            return False
        contents = rewrite.apply(key, contents)
        if dry_run:
            return True
        archive.require_reach(engine, key, contents.guard)
        change = _after(sealed, engine, key, contents)
        sealed = list(change.commits)
        transferred += sum(len(commit.record) for commit in snapshot.commits)
        size = sum(len(commit.record) for commit in sealed)
        if len(contents.chunks) <= _FEW_COMMITS or await _is_unchanged(engine, key, head):
            if await engine.hot.swap(key, head, change):
                await _tidy_archive(engine, key, contents)
                return True
            transferred += size
        if transferred > _SPARE_BYTES + _MOST_TRANSFERS * size:
            break
        await pause_after_conflict(engine.hot.runtime, min(tries, 6))
    raise ConflictError(
        f"Conversation {key} keeps changing, so it was not rewritten. Run the job again."
    )


def _after(sealed: Sequence[Commit], engine: Engine, key: Key, rest: Contents) -> Change:
    """The change that stores the commits that are `sealed` already, and then the `rest`."""
    size, chunks = sealed[-1].size if sealed else 0, list[Chunk]()
    for chunk in rest.chunks:
        size += len(chunk.body)
        chunks.append(replace(chunk, size=size))
    head = replace(rest.head, lineage=resealed_lineage(rest.head.lineage))
    rest = replace(rest, head=head, guard=replace(rest.guard, moved=False), chunks=chunks)
    change = rest.sealed(engine, key, fresh_id())
    return replace(change, head=replace(change.head, size=size), commits=[*sealed, *change.commits])


async def _is_unchanged(engine: Engine, key: Key, head: StoredHead) -> bool:
    current = await engine.hot.read(key, Query(for_write=True))
    return current is not None and current.head.tag == head.tag


async def _tidy_archive(engine: Engine, key: Key, rewritten: Contents) -> None:
    """Remove the copy in its old form, and archive the conversation again if it was archived."""
    engine.cache.drop(key)
    if rewritten.guard.copy:
        await archive.discard_copy(engine, key)
    if rewritten.guard.moved:
        await archive.move(engine, key, rewritten.head.revision)
