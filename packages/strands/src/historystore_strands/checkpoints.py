"""A checkpoint as a side record that points to messages in the log, so redactions reach it.

The record is the snapshot with `[index, tracking_id]` in place of each message that the log has.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import historystore as hs

from . import snapshots
from .inline_archive import Json
from .snapshots import Stored


def pack(messages: list[hs.Message], rest: Json, stored: Stored) -> Json:
    return {"snapshot": rest, "messages": _pointing(messages, stored, snapshots.same)}


async def unpack(store: hs.AsyncHistoryStore, key: hs.Key, value: Json) -> list[hs.Message]:
    """A checkpoint's messages as they are now. Those that have left the log are left out."""
    entries = value["messages"]
    found = await snapshots.find(store, key, list(filter(_is_pointer, entries)))
    return [
        found[tuple(entry)][1] if _is_pointer(entry) else entry
        for entry in entries
        if not _is_pointer(entry) or tuple(entry) in found
    ]


def holds_copies(value: Json) -> bool:
    return not all(map(_is_pointer, value["messages"]))


async def drop_copies(store: hs.AsyncHistoryStore, key: hs.Key, name: str, stored: Stored) -> None:
    """Point to the messages that have reached the log since the checkpoint was taken."""

    def log_serves(copy: hs.Message, logged: hs.Message) -> bool:
        # A guardrail may have redacted the message in between, and then the copy must go too.
        return snapshots.same(copy, logged) or not snapshots.same_or_truncated(copy, logged)

    if record := await store.get_record(key, name):
        await _rewrite(store, key, record, _pointing(record.value["messages"], stored, log_serves))


async def make_whole(store: hs.AsyncHistoryStore, key: hs.Key, record: hs.Record) -> None:
    """Copy a checkpoint's messages into it, so that it can outlast the log."""
    await _rewrite(store, key, record, await unpack(store, key, record.value))


async def _rewrite(
    store: hs.AsyncHistoryStore, key: hs.Key, record: hs.Record, entries: list[Any]
) -> None:
    if entries != record.value["messages"]:
        value = {**record.value, "messages": entries}
        with suppress(hs.ConflictError):  # someone has just deleted the checkpoint
            await store.put_record(key, record.name, value, expected=record.revision)


def _pointing(
    entries: list[Any], stored: Stored, log_serves: Callable[[hs.Message, hs.Message], bool]
) -> list[Any]:
    def pointer_to(entry: Any) -> Any:
        at = None if _is_pointer(entry) else stored.positions.get(entry.get("tracking_id"))
        if at is None or not log_serves(entry, stored.messages[at]):
            return entry
        return [stored.indexes[at], entry["tracking_id"]]

    return list(map(pointer_to, entries))


def _is_pointer(entry: Any) -> bool:
    return isinstance(entry, list)
