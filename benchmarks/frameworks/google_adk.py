from __future__ import annotations

from collections.abc import Sequence
from contextlib import AsyncExitStack
from pathlib import Path

from google.adk.events import Event
from google.adk.sessions import BaseSessionService, DatabaseSessionService, Session

import historystore as hs
from historystore_google_adk import HistoryStoreSessionService

from ..contenders import Conversation, Turn
from . import TENANT, USER, Peers, server

TITLE = "Google ADK"


class GoogleADK(Conversation):
    """As ADK's runner does, it gets the session once, then appends each event on its own."""

    def __init__(self, sessions: BaseSessionService) -> None:
        self._sessions, self._ids = sessions, {"app_name": TENANT, "user_id": USER}
        self._session: Session | None = None

    def convert(self, turn: Turn) -> list[Event]:
        return list(map(Event.model_validate, hs.convert(turn, to="google-adk")))

    async def fill(self, turns: Sequence[Turn]) -> None:
        events = [event for turn in turns for event in self.convert(turn)]
        self._session = await self._sessions.create_session(**self._ids)
        if isinstance(self._sessions, HistoryStoreSessionService):
            await self.append(events)  # one commit for each event, as after real runs
        else:
            await self._sessions.append_events(self._session, events)  # the same rows, sooner

    async def load(self) -> None:
        self._session = await self._sessions.get_session(**self._ids, session_id=self._session.id)

    async def append(self, converted: list[Event]) -> None:
        for event in converted:
            await self._sessions.append_event(self._session, event)


def ours(store: hs.AsyncHistoryStore) -> Conversation:
    return GoogleADK(HistoryStoreSessionService(store))


async def peers(backend: str, url: str, stack: AsyncExitStack) -> Peers:
    if backend == "filesystem":
        database = f"sqlite+aiosqlite:///{Path(url) / 'google-adk.db'}"
    elif backend == "postgres":
        database = server(url).replace("postgresql:", "postgresql+asyncpg:")
    else:
        return {}
    theirs = await stack.enter_async_context(DatabaseSessionService(database))
    return {"DatabaseSessionService": lambda: GoogleADK(theirs)}
