"""Changes to a head document that do not send all of it. Appends go to its `log`."""

from __future__ import annotations

import time
from collections.abc import Sequence

from msgspec import msgpack
from msgspec.structs import asdict

from historystore import EMPTY, Key
from historystore.documents import HeadItem, manifest_of, weigh
from historystore.driver import STATE_SLOT, Append, Change, Commit, StoredHead

from .connection import Document
from .layout import HEAD_FIELDS, SEPARATOR, Entry, filter_bits, prefix_of

# Every append makes the server copy the document, so the log is kept short in bytes and entries.
_LOG_BYTES = 20 * 1024
_LEAST_WEIGHT = 512
_HEAD_AND_ETAG = HEAD_FIELDS | {"etag": True}

_encode = msgpack.Encoder().encode


def _weigh(commits: Sequence[Commit]) -> int:
    return max(weigh(commits), _LEAST_WEIGHT)


def entry_of(append: Append) -> Entry:
    return Entry(append.token, append.note, append.now, list(append.commits))


def push_of(
    key: Key, append: Append, first_ttl: int | None, likely_ttl: int | None, slot_bytes: int
) -> Document | None:
    """The arguments of `findAndModify` for an append, or None if it is too large for the log.

    With `first_ttl`, the append may start a conversation, which then has that TTL.
    """
    weight = _weigh(append.commits)
    if weight > _LOG_BYTES or len(append.state or b"") > slot_bytes:
        return None
    last, revision = append.commits[-1], append.revision
    query: Document = {
        "_id": SEPARATOR.join(key),
        "guard": append.guard,
        "logged": {"$lte": _LOG_BYTES - weight},
        "forgotten": {"$lt": append.now},
        "seen": {"$bitsAnyClear": filter_bits(append.token)},
        "fresh": {"$ne": append.token},
        **_unexpired(append.now, append.ttl or likely_ttl or first_ttl),
    }
    fields: Document = {"tag": revision, "revision": revision, "etag": revision}
    fields |= {"updated_at": append.now, "tenant": key.tenant}
    if append.expected is not None:
        query["revision"] = append.expected
    if append.ttl:
        fields["ttl"] = append.ttl
    if append.state is not None:
        query["state"], fields["state"] = {"$ne": True}, append.state
    update = {
        "$set": fields,
        "$inc": {"version": 1, "count": last.end, "size": last.size, "logged": weight},
        "$push": {"log": _encode(entry_of(append)), "fresh": append.token},
    }
    if upsert := bool(append.may_create or first_ttl) and append.expected in (None, EMPTY):
        update["$setOnInsert"] = {
            "owner": prefix_of(key.tenant, key.user),
            "lineage": revision,
            "created_at": append.now,
            "metadata": b"",
            "forgotten": 0,
            "seen": b"",
            **({"ttl": first_ttl} if first_ttl else {}),
        }
    return {"query": query, "update": update, "upsert": upsert, "fields": _HEAD_AND_ETAG}


def _unexpired(now: int, ttl: int | None) -> Document:
    """An upsert's filter cannot add two fields, so this passes only a `ttl` near the guess."""
    if ttl is None:
        return {"ttl": None}
    return {"$or": [{"ttl": None}, {"ttl": {"$gte": ttl}, "updated_at": {"$gt": now - ttl}}]}


def difference(old: HeadItem, new: HeadItem, change: Change, etag: str) -> Document | None:
    """The update operators that turn `old` into `new`, or None if the manifest must be rewritten.

    They can change the head's fields and the state, and add one append to the log.
    """
    before, after, base, head = manifest_of(old), manifest_of(new), old.head, change.head
    if base is None or change.reset or change.keep != base.count or head.lineage != base.lineage:
        return None
    # A new run of tokens also forces a rewrite, which keeps a log of tiny appends short.
    if (after.segments, len(after.tokens)) != (before.segments, len(before.tokens)):
        return None
    was = asdict(base)
    fields = {name: value for name, value in asdict(head).items() if value != was[name]}
    if after.slots != before.slots:
        state = after.slots.get(STATE_SLOT)
        if not isinstance(state, bytes) or after.slots != before.slots | {STATE_SLOT: state}:
            return None
        if isinstance(before.slots.get(STATE_SLOT), tuple):  # the manifest names its parts
            return None
        fields["state"] = state
    update: Document = {"$set": fields | {"etag": etag}}
    if not change.commits and not change.tokens:
        # The log's entries are placed by counting back from these.
        return None if fields.keys() & {"version", "count", "size"} else update
    if after.forgotten != before.forgotten or not _is_one_append(base, change):
        return None
    (token,) = change.tokens
    commits = [
        Commit(
            1, each.start - base.count, each.end - base.count, each.size - base.size, each.record
        )
        for each in change.commits
    ]
    entry = Entry(token.id, token.note, max(head.updated_at, time.time_ns() // 1000), commits)
    return update | {
        "$inc": {"logged": _weigh(commits)},
        "$push": {"log": _encode(entry), "fresh": token.id},
    }


def _is_one_append(base: StoredHead, change: Change) -> bool:
    """Whether an entry of the log, which stores no version or count, would read back as this."""
    head, commits = change.head, change.commits
    return (
        {each.version for each in commits} == {head.version} == {base.version + 1}
        and (commits[-1].end, commits[-1].size) == (head.count, head.size)
        and [(each.version, each.count) for each in change.tokens] == [(head.version, head.count)]
    )
