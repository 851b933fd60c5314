"""Recall as a memory service for Google ADK."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from google.adk.events import Event
from google.adk.memory import BaseMemoryService
from google.adk.memory.base_memory_service import SearchMemoryResponse
from google.adk.memory.memory_entry import MemoryEntry
from google.adk.sessions import Session
from google.genai.types import Content, Part

from historystore import ANY, Key, Message
from historystore.adapting import in_order

from .hooks import AnyRecall, Hook, HookOptions, Remember

_BOOKMARK = "recall-google-adk"
_NO_SESSION = "no-session"


class RecallMemoryService(BaseMemoryService):
    """Pass it as `Runner(memory_service=...)`. The app's name is the tenant."""

    def __init__(self, recall: AnyRecall, **options: Unpack[HookOptions]) -> None:
        self._hook, self._store = Hook(recall, **options), recall._engine.store

    async def search_memory(
        self, *, app_name: str, user_id: str, query: str
    ) -> SearchMemoryResponse:
        """One entry that quotes the best memories, since ADK puts entries in a prompt unescaped."""
        quoted = await self._hook.quote(query, tenant=app_name, user=user_id)
        entries = [MemoryEntry(content=Content(parts=[Part(text=quoted)]))] if quoted else []
        return SearchMemoryResponse(memories=entries)

    async def add_session_to_memory(self, session: Session) -> None:
        """Remember the events that are new since this session was last added.

        A side record of its conversation notes how far that got, so that nothing is embedded
        twice, and what was forgotten meanwhile does not come back.
        """
        key = Key(session.app_name, session.user_id, session.id)

        async def add_new_events(remember: Remember) -> None:
            bookmark = await self._store.get_record(key, _BOOKMARK)
            if new := _after(bookmark and bookmark.value, session.events):
                await remember(_dumped(new))
                reached = {"id": new[-1].id, "timestamp": new[-1].timestamp}
                await self._store.put_record(key, _BOOKMARK, reached, expected=ANY)

        async with in_order((_BOOKMARK, key)):
            await self._hook.remember_with(key, add_new_events, saved="already")

    async def add_events_to_memory(
        self,
        *,
        app_name: str,
        user_id: str,
        events: Sequence[Event],
        session_id: str | None = None,
        custom_metadata: Mapping[str, object] | None = None,
    ) -> None:
        key = Key(app_name, user_id, session_id or _NO_SESSION)
        await self._hook.remember(key, lambda: _dumped(events))


def _after(bookmark: Any, events: list[Event]) -> list[Event]:
    ids = [event.id for event in events]
    if bookmark and bookmark["id"] in ids:
        return events[ids.index(bookmark["id"]) + 1 :]
    # A session may hold only its recent events, and a window's summary, whose time is 0.
    return [each for each in events if each.timestamp > (bookmark["timestamp"] if bookmark else 0)]


def _dumped(events: Sequence[Event]) -> list[Message]:
    return [each.model_dump(mode="json", exclude_none=True) for each in events if not each.partial]
