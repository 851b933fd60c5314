"""Append to one transcript: each entry once, and the session's summary in the same step."""

from __future__ import annotations

import json
from typing import Any

from claude_agent_sdk import SessionKey, SessionSummaryEntry, fold_session_summary

from historystore import REMOVE, AsyncHistoryStore, Head, History, Key
from historystore.adapting import Continuation, in_order, retry_on_conflict

_SUMMARY = "excerpt:claude-agent-sdk"
"""It quotes prompts. The prefix makes the store remove it in any edit or replace."""
_MOST_SUMMARY_BYTES = 16_384


class Transcript:
    """What this process knows of a stored transcript, so that an append needs no read."""

    def __init__(self, store: AsyncHistoryStore, key: Key, session: SessionKey) -> None:
        self._store, self._key, self._session = store, key, session
        self._writer = Continuation(store, key)
        self._revision: str | None = None
        """None until the transcript has been read, and again after a write has failed."""
        self._version = 0
        self._uuids: set[str] = set()
        self._summary: SessionSummaryEntry | None = None

    def saw(self, history: History) -> None:
        self._writer.saw(history)
        entries: list[Any] = history.messages
        self._uuids = set(filter(None, map(_uuid, entries)))
        self._summary = fold_session_summary(None, self._session, entries)
        self._revision, self._version = history.revision, history.version

    async def append(self, entries: list[Any]) -> None:
        async with in_order(self._key):
            await retry_on_conflict(lambda: self._try_to_append(entries))

    async def _try_to_append(self, entries: list[Any]) -> None:
        # With nothing to write, no conflict would tell us that the transcript has been changed.
        if self._revision is None or not self._new(entries):
            self.saw(await self._store.load(self._key))
        if not (new := self._new(entries)):
            return
        summary = fold_session_summary(self._summary, self._session, new)
        metadata = (
            None if self._session.get("subpath") else _as_metadata(summary, self._version + 1)
        )
        expected, self._revision = self._revision, None
        head = await self._writer.append(new, expected, metadata=metadata)
        self._uuids.update(filter(None, map(_uuid, new)))
        self._summary, self._revision, self._version = summary, head.revision, head.version

    def _new(self, entries: list[Any]) -> list[Any]:
        new, in_batch = [], set()
        for entry in entries:
            if not (uuid := _uuid(entry)) or (uuid not in self._uuids and uuid not in in_batch):
                new.append(entry)
                in_batch.add(uuid)
        return new


def summary_data(head: Head) -> dict[str, Any] | None:
    """A session's summary, unless something else has written to the transcript since."""
    stored = head.metadata.get(_SUMMARY)
    return stored["data"] if stored and stored["version"] == head.version else None


def _as_metadata(summary: SessionSummaryEntry, version: int) -> dict[str, Any]:
    """A summary that is too large for a listing is left out, and the SDK reads the transcript."""
    fits = len(json.dumps(summary["data"])) <= _MOST_SUMMARY_BYTES
    return {_SUMMARY: {"version": version, "data": summary["data"]} if fits else REMOVE}


def _uuid(entry: Any) -> str | None:
    return uuid if isinstance(uuid := entry.get("uuid"), str) else None
