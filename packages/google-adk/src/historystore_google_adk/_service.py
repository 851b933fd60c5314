"""ADK's `BaseSessionService` over a store."""

from __future__ import annotations

import asyncio
from datetime import UTC, datetime
from typing import Any

from google.adk.errors import StaleSessionError
from google.adk.errors.already_exists_error import AlreadyExistsError
from google.adk.errors.session_not_found_error import SessionNotFoundError
from google.adk.events import Event
from google.adk.platform.time import get_time
from google.adk.platform.uuid import new_uuid
from google.adk.sessions import BaseSessionService, Session, State
from google.adk.sessions.base_session_service import GetSessionConfig, ListSessionsResponse

from historystore import EMPTY, ConflictError, Head, History, Key, Message
from historystore.adapting import (
    AnyStore,
    in_order,
    retry_on_conflict,
    runtime,
    stamped,
)

from ._events import build_events
from ._layout import (
    LISTED_STATE,
    SCHEMA,
    Stored,
    Values,
    delta_of,
    dump_event,
    dump_values,
    own_values,
)
from ._shared import SharedStates, is_time_to_outlive
from ._window import WindowConfig, load_window

# Where ADK's own services keep the revision that a `Session` object was read at. Its buffering
# wrapper copies this attribute. If ADK renames it, it becomes an ordinary attribute of ours.
_REVISION = "_storage_update_marker"


class HistoryStoreSessionService(BaseSessionService):
    """Keeps each session as the conversation `Key(app_name, user_id, session_id)`."""

    def __init__(self, store: AnyStore) -> None:
        self._store = stamped(store, SCHEMA)
        self._shared = SharedStates(self._store)

    async def create_session(
        self,
        *,
        app_name: str,
        user_id: str,
        state: dict[str, Any] | None = None,
        session_id: str | None = None,
    ) -> Session:
        key, values = Key(app_name, user_id, session_id or new_uuid()), dump_values(state or {})
        head = await self._start(key, [], values, created := get_time())
        values = own_values(values) | await self._shared.values(key)
        return _session(key, head.revision, values, created)

    async def import_session(self, session: Session) -> Head:
        """Store a session from another service in one step, with each event at its own time.

        `session.state` is taken as it is, shared keys included. If the session exists already,
        it raises `AlreadyExistsError`.
        """
        events = [event for event in session.events if not event.partial]
        times = [event.timestamp for event in events] or [session.last_update_time or get_time()]
        at = [min(datetime.fromtimestamp(time, UTC), datetime.now(UTC)) for time in times]
        messages, values = list(map(dump_event, events)), dump_values(session.state)
        return await self._start(
            _key_of(session), messages, values, times[0], at=at if events else at[0]
        )

    async def get_session(
        self,
        *,
        app_name: str,
        user_id: str,
        session_id: str,
        config: GetSessionConfig | None = None,
    ) -> Session | None:
        key, config = Key(app_name, user_id, session_id), config or GetSessionConfig()
        found, read = await asyncio.gather(self._load(key, config), self._shared.read(key))
        if found is None:
            return None
        session, stored = found
        session.state |= await self._shared.values_after(key, stored.pending, read)
        return session

    async def list_sessions(
        self, *, app_name: str, user_id: str | None = None
    ) -> ListSessionsResponse:
        heads = [head async for head in self._store.scan(app_name, user_id)]
        heads.sort(key=lambda head: (head.updated_at, head.key))
        states = await runtime().map(self._listed_values, heads)
        listed = [
            (h, values) for h, values in zip(heads, states, strict=True) if values is not None
        ]
        keys = {head.key.user: head.key for head, _ in listed}
        found = await runtime().map(self._shared.values, list(keys.values()))
        shared = dict(zip(keys, found, strict=True))
        sessions = [
            _session(h.key, h.revision, values | shared[h.key.user], h.updated_at.timestamp())
            for h, values in listed
        ]
        return ListSessionsResponse(sessions=sessions)

    async def delete_session(self, *, app_name: str, user_id: str, session_id: str) -> None:
        key = Key(app_name, user_id, session_id)
        # Shared state outlasts the session, so finish a change that a crash has left pending.
        await self._shared.apply(key, Stored.of(await self._store.load(key, last=0)).pending)
        await self._store.delete(key)

    async def get_user_state(self, *, app_name: str, user_id: str) -> dict[str, Any]:
        return await self._shared.of_user(app_name, user_id)

    async def append_event(self, session: Session, event: Event) -> Event:
        return (await self.append_events(session, [event]))[0]

    async def append_events(self, session: Session, events: list[Event]) -> list[Event]:
        whole = [event for event in events if not event.partial]
        if not whole:
            return list(events)
        async with in_order(id(session)):
            head, pending = await self._append(session, whole)
            previous_write, session.last_update_time = session.last_update_time, whole[-1].timestamp
            setattr(session, _REVISION, head.revision)
            for event in whole:
                await super().append_event(session, event)
            await self._shared.apply(head.key, pending)
            if State.USER_PREFIX in pending or is_time_to_outlive(head, previous_write):
                await self._shared.outlive(head)
        return list(events)

    async def _start(
        self, key: Key, messages: list[Message], values: Values, created: float, **options: Any
    ) -> Head:
        stored = Stored(own_values(values), created, await self._shared.prepare(key, values))
        options |= stored.as_options()
        try:
            head = await self._store.append(key, messages, expected=EMPTY, **options)
        except ConflictError as error:
            raise AlreadyExistsError(f"Session {key} already exists.") from error
        await self._shared.apply(key, stored.pending)
        await self._shared.outlive(head)
        return head

    async def _append(self, session: Session, events: list[Event]) -> tuple[Head, dict[str, Any]]:
        """Store events with the session's own state. Return the head, and what they share."""
        key, revision = _key_of(session), getattr(session, _REVISION, None)
        messages, delta = list(map(dump_event, events)), delta_of(events)
        options, pending = {}, {}
        try:
            if delta or revision is None:
                history = await self._store.load(key, last=1)
                if not _is_current(session, history):
                    raise ConflictError(f"Conversation {key} is not as the session has it.")
                revision, stored = history.revision, Stored.of(history)
                # This write replaces the pending change, whose writer may have died.
                await self._shared.apply(key, stored.pending)
                pending = await self._shared.prepare(key, delta)
                values = stored.values | own_values(delta)
                options = Stored(values, stored.created, pending).as_options()
            return await self._store.append(key, messages, expected=revision, **options), pending
        except ConflictError as error:
            if await self._store.head(key) is None:
                raise SessionNotFoundError(f"Session {key} not found.") from error
            raise StaleSessionError(
                f"Session {key} has changed since it was read. Get it again, then append."
            ) from error

    async def _load(self, key: Key, config: GetSessionConfig) -> tuple[Session, Stored] | None:
        """The session with only its own state, and what is stored beside its events.

        It returns no history, since asyncio holds a task's result until the caller next waits.
        """
        last, after = config.num_recent_events, config.after_timestamp
        if isinstance(config, WindowConfig):
            window = config.window
            history, messages = await retry_on_conflict(
                lambda: load_window(self._store, key, window)
            )
        else:
            # Even when no event is wanted, the newest gives the session its time.
            tail = None if last is None or after is not None else max(last, 1)
            history = await self._store.load(key, last=tail, live=True)
            messages = history.messages
        if history.revision == EMPTY:
            return None
        if after is not None:
            messages = [each for each in messages if each.get("timestamp", after) >= after]
        if last is not None:
            messages = messages[-last:] if last else []
        events, stored = build_events(key, history, messages), Stored.of(history)
        time = stored.last_update_time(history)
        return _session(key, history.revision, stored.values, time, events), stored

    async def _listed_values(self, head: Head) -> Values | None:
        """A listed session's own state, or None if the conversation is not ADK's."""
        if isinstance(copy := head.metadata.get(LISTED_STATE), dict):
            return copy
        if copy is None:  # such as a conversation that was converted from another framework
            first = await self._store.with_schema(None).page(head.key, limit=1)
            if not any(item.stamp.schema == SCHEMA.name for item in first):
                return None
        return Stored.of(await self._store.load(head.key, last=0)).values


def _key_of(session: Session) -> Key:
    return Key(session.app_name, session.user_id, session.id)


def _session(
    key: Key, revision: str, values: Values, time: float, events: list[Event] | None = None
) -> Session:
    app, user, id = key
    session = Session(app_name=app, user_id=user, id=id, state=values, last_update_time=time)
    session.events = events or []  # as an argument, each would be validated again
    setattr(session, _REVISION, revision)
    return session


def _is_current(session: Session, history: History) -> bool:
    """Whether nothing was stored after `session` was read. One made from JSON has no revision."""
    if (revision := getattr(session, _REVISION, None)) is not None:
        return bool(revision == history.revision)
    if history.revision == EMPTY:
        return False
    has_newest = [e.id for e in session.events[-1:]] == [m.get("id") for m in history.messages]
    return has_newest or Stored.of(history).last_update_time(history) <= session.last_update_time
