"""How a session's events and state are stored. docs/frameworks/internals.md specifies it."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from typing import Any, Self, TypeAlias

from google.adk.events import Event, EventActions
from google.adk.sessions import State
from pydantic_core import PydanticSerializationError, to_jsonable_python

from historystore import History, Message
from historystore.adapting import sdk_schema

SCHEMA = sdk_schema("google-adk", "google-adk")

SHARED_PREFIXES = (State.APP_PREFIX, State.USER_PREFIX)
LISTED_STATE = "google-adk-state"
"""The metadata's copy of a small session state, which saves a listing one read for each session."""
_MOST_LISTED_BYTES = 2048

Values: TypeAlias = dict[str, Any]


@dataclass
class Stored:
    """The conversation's `state`."""

    values: Values = field(default_factory=dict)
    """The session's own state, without the keys that it shares."""
    created: float = 0.0
    pending: dict[str, Any] = field(default_factory=dict)
    """The latest change to shared state, by prefix. It may have been applied already."""

    @classmethod
    def of(cls, history: History) -> Self:
        return cls(**history.state or {})

    def as_options(self) -> dict[str, Any]:
        """The arguments with which `append` stores this."""
        is_small = len(json.dumps(self.values)) <= _MOST_LISTED_BYTES
        return {"state": asdict(self), "metadata": {LISTED_STATE: is_small and self.values}}

    def last_update_time(self, history: History) -> float:
        newest = history.messages[-1] if history.messages else {}
        return float(newest.get("timestamp", self.created))


def dump_event(event: Event) -> Message:
    """An event as JSON, without the `temp:` state, which is never stored."""
    delta = event.actions.state_delta
    temporary = {name for name in delta if name.startswith(State.TEMP_PREFIX)}
    exclude = {"actions": {"state_delta": temporary}} if temporary else None
    return event.model_dump(mode="json", exclude_none=True, exclude=exclude)


def dump_values(values: Values) -> Values:
    """State as JSON, converted as ADK's own services convert it, and without `temp:` keys."""
    lasting = (name for name in values if not name.startswith(State.TEMP_PREFIX))
    return {name: _dump_value(values[name]) for name in lasting}


def _dump_value(value: Any) -> Any:
    try:
        return to_jsonable_python(value)
    except (PydanticSerializationError, UnicodeDecodeError):  # an event can hold any value
        return EventActions(state_delta={"": value}).model_dump(mode="json")["state_delta"][""]


def delta_of(events: list[Event]) -> Values:
    """What these events change in the state, together."""
    deltas = (event.actions.state_delta for event in events)
    return dump_values({name: value for delta in deltas for name, value in delta.items()})


def own_values(values: Values) -> Values:
    return {name: value for name, value in values.items() if not name.startswith(SHARED_PREFIXES)}
