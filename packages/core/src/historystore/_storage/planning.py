"""Decide whether a draft may be written to a head, and work out the change. Nothing is sent."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from .._base.ids import as_bytes, last_cut, next_lineage
from .._codec.chunks import Chunk
from .._codec.records import NEWEST_FORMAT
from ..driver import Append, Change, StoredHead
from ..errors import ConflictError, InvalidInputError
from ..keys import Key
from ..models import EMPTY
from . import metadata, tokens
from .bundling import seal_in_blocks
from .damage import damaged_commit
from .drafts import Draft
from .engine import Engine
from .guard import decode_guard, encode_guard
from .moment import Moment
from .record_pages import INDEX


def admit(engine: Engine, draft: Draft, head: StoredHead) -> bytes:
    """Check the write against the conversation, and return the guard that follows it."""
    key = draft.key
    guard = engine.check_readable(key, head)
    engine.check_lease(key, guard)
    if draft.state is not None or any(chunk.born is None for chunk in draft.chunks):
        guard = guard.claimed(key, draft.stamp, engine.schema)
    for stamp in {chunk.stamp for chunk in draft.chunks if chunk.born}:
        guard = guard.reclaimed(key, stamp, engine.schema)
    if draft.expected not in (None, head.revision):
        if draft.expected == EMPTY:
            raise ConflictError(f"Conversation {key} exists already. Load it, and try again.")
        raise changed_since(key, head.version)
    return encode_guard(guard.sealed_with(engine.codec.keyring))


def changed_since(key: Key, version: int) -> ConflictError:
    return ConflictError(
        f"Conversation {key} has changed since the expected revision, and is now at version "
        f"{version}. Load it again, and retry."
    )


def stored_or_first_ttl(head: StoredHead, first_ttl: int | None) -> int | None:
    """The duration for a write that names none. Only a new conversation takes the store's."""
    if decode_guard(head.guard).vacant:
        return first_ttl  # a vacant head's TTL only makes it expire with its turn's lease
    # A conversation that restarted after damage is at version 0 again, but is not new.
    is_new = head.version == 0 and not last_cut(head.lineage)
    return (first_ttl if is_new else None) or head.ttl


async def plan(
    moment: Moment, draft: Draft, append: Append, head: StoredHead, again: Sequence[Chunk]
) -> tuple[Change, list[Chunk]]:
    """The change that an admitted draft makes to `head`, and its chunks in their places.

    An append stores the chunks in `again`, which end the log, once more before its own.
    """
    codec, key = moment.engine.codec, draft.key
    ttl = stored_or_first_ttl(head, draft.first_ttl) if draft.ttl is None else draft.ttl or None
    created_at, updated_at = _times(draft, head, ttl)
    head = replace(head, ttl=ttl, created_at=created_at, guard=append.guard)
    if draft.start is not None and draft.start < head.count and head.metadata:
        kept = metadata.without_excerpts(codec, key, head.metadata, draft.time)
        head = replace(head, metadata=kept)
    if draft.metadata:
        edited = metadata.merged(codec, key, head.metadata, draft.metadata, draft.time)
        head = replace(head, metadata=edited)
    last: Chunk | None = None
    if draft.start is not None:
        head, last, again = await _cut(moment, head, draft.start, draft.cut_id)
    chunks = _placed(draft, head, last.version if last else 0)
    bodies: dict[str, bytes | None] = {}
    for companion in draft.companions:
        bodies |= await companion.prepare(moment, draft)

    # The token's note is what a retry answers from, so it has the time that the head gets.
    _, note = tokens.issue(as_bytes(append.revision), updated_at, draft.identity)
    change = replace(append, now=updated_at, note=note, ttl=None).onto(replace(head, ttl=None))
    assert change is not None
    commits, after = change.commits, replace(change.head, ttl=ttl)
    if again or (chunks and not commits):
        commits = seal_in_blocks(moment.engine, key, [*again, *chunks])
        after = replace(after, count=commits[-1].end, size=commits[-1].size)
    change = Change(
        with_format(after, bodies, chunks),
        again[0].start if again else change.keep,
        commits,
        {**moment.engine.seal_slots(key, bodies, draft.time), **change.slots},
        [replace(token, count=after.count) for token in change.tokens],
        frees=draft.frees,
    )
    return change, chunks


def with_format(
    head: StoredHead, slots: Mapping[str, object], chunks: Sequence[Chunk] = ()
) -> StoredHead:
    """Mark the head if these slots or chunks would be misread by a release that knows format 1."""
    if INDEX not in slots and not any(chunk.born for chunk in chunks):
        return head
    guard = replace(decode_guard(head.guard), format=NEWEST_FORMAT)
    return replace(head, guard=encode_guard(guard.fenced_if_packed(slots)))


def _times(draft: Draft, head: StoredHead, ttl: int | None) -> tuple[int, int]:
    """The conversation's `created_at` and `updated_at` after the write."""
    first, last = draft.said_at or (draft.time, draft.time)
    if head.version:
        first, last = head.created_at, max(last, head.updated_at) if draft.said_at else last
    if ttl and draft.said_at and last + ttl <= draft.time:
        raise InvalidInputError(
            f"Conversation {draft.key} would have expired already, since its TTL counts from the "
            "time in at=. Pass a longer ttl, or ttl=None."
        )
    return first, last


async def _cut(
    moment: Moment, head: StoredHead, start: int, cut_id: str | None
) -> tuple[StoredHead, Chunk | None, list[Chunk]]:
    """The head of the first `start` messages, their last chunk, and those of their chunks that
    must be written again because the cut splits their commit."""
    if start > head.count:
        raise InvalidInputError(
            f"start is {start}, but conversation {moment.key} has {head.count} messages."
        )
    head = replace(head, lineage=next_lineage(head.lineage, cut_id), count=start, size=0)
    if start == 0:
        return head, None, []
    chunks = await moment.chunks(start - 1, start)
    kept = [chunk.cut(0, start) for chunk in chunks if chunk.start < start]
    if kept[-1].damage and kept[-1].end > start:
        raise damaged_commit(moment.key, kept[-1], kept[-1].damage)
    return replace(head, size=kept[-1].size), kept[-1], kept if chunks[-1].end > start else []


def _placed(draft: Draft, head: StoredHead, previous_version: int) -> list[Chunk]:
    """The draft's chunks after the messages of `head`.

    A chunk that returns to where it was born takes its old version, so that its ids follow from
    its place as they did before. That works only while versions rise along the log.
    """
    placed = []
    for chunk in draft.chunks:
        chunk = chunk.moved(head.version + 1, head.count, head.size)
        if chunk.born:
            version, index = chunk.born
            if version > head.version:
                raise InvalidInputError(f"An item was not read from conversation {draft.key}.")
            if index == chunk.start and version >= previous_version:
                chunk = replace(chunk, version=version, born=None)
        placed.append(chunk)
        previous_version = chunk.version
    return placed
