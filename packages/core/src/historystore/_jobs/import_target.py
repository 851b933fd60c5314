"""Put a file's conversation in the form in which it is stored: dated, and converted if asked."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from msgspec import Struct

from .._base.clock import to_datetime
from .._shapes.converting import check_target, convert_with_origins
from .._shapes.recognition import recognise
from .._shapes.registry import SHAPES
from .._storage.engine import Engine
from .._storage.slots import SUMMARY_SLOT
from ..errors import InvalidInputError
from ..importers import Conversation
from ..importers._files import digest_of
from ..importers._times import Times, times_of
from ..keys import Key
from ..models import UNSET, Message, Schema, Ttl
from .export_format import unpack

FRAMEWORKS = {
    "openai-agents": "openai-responses",
    "agent-framework": "agent-framework",
    "pydantic-ai": "pydantic-ai",
    "llama-index": "llama-index",
}
"""The shape of each framework whose log is its history. The key names its adapter's schema."""

_MORE_THAN_A_LOG = {
    "langgraph": "its history is its graph's state. Pass the messages to graph.update_state",
    "google-adk": "its events must name your agents, and add up to the session's state. Pass "
    "the messages to your session service's append_event",
    "claude-agent-sdk": "only Claude Code can write the entries that it resumes from",
    "strands": "it restores an agent from a snapshot. Pass the messages to Agent(messages=...)",
}
_STATE_RECORD = "imported/state"


class Target(Struct, frozen=True):
    """What `to=` asks for."""

    shape: str
    schema: Schema | None
    drop: bool

    @classmethod
    def named(cls, to: str, schema: Schema | None, drop: bool) -> Target:
        """`schema` is the store's own."""
        if isinstance(to, str) and to in _MORE_THAN_A_LOG:
            raise InvalidInputError(
                f"{to} cannot continue from messages alone: {_MORE_THAN_A_LOG[to]}."
            )
        if not isinstance(to, str) or (to not in FRAMEWORKS and to not in SHAPES):
            names = [name for name in {**FRAMEWORKS, **SHAPES} if name not in _MORE_THAN_A_LOG]
            raise InvalidInputError(f"Cannot import as {to!r}. Choose one of: {', '.join(names)}.")
        if schema and to in FRAMEWORKS and to not in SHAPES and schema.name != to:
            raise InvalidInputError(
                f"The adapter for {to} would refuse the schema {schema.name!r}."
            )
        shape = check_target(FRAMEWORKS.get(to, to))[1]
        return cls(shape, schema or (Schema(to) if to in FRAMEWORKS else None), drop)

    def has_written(self, document: Mapping[str, Any]) -> bool:
        """Whether an export is this target's own, and so can be restored whole."""
        match document:
            case {"schema": [name, _]} if self.schema:
                return bool(name == self.schema.name)
        return False

    def convert(self, messages: list[Message], start: int) -> tuple[list[Message], list[int]]:
        """Messages that have the shape already stay as they are, with their ids and signatures."""
        shape, indexed = SHAPES[self.shape], enumerate(messages, start)
        if all(recognise(each, None, index)[0] is shape for index, each in indexed):
            return messages, list(range(start, start + len(messages)))
        return convert_with_origins(messages, self.shape, self.drop, start)


class Arrival(Struct):
    """What is to be written for a conversation."""

    messages: list[Message]
    times: Times | None
    metadata: dict[str, Any]
    state: Any
    idempotency_key: str
    """It outlasts edits, so that the same file does not bring back what was undone since."""
    records: dict[str, Any] | None = None
    ttl: Ttl = UNSET
    live_start: int = 0
    origins: list[int] | None = None
    """If it was converted: for each message, the index of the one that it comes from."""

    def count_before(self, index: int) -> int:
        """How many of its messages come from those before `index` in the file."""
        return index if self.origins is None else sum(each < index for each in self.origins)


def arrival_of(engine: Engine, key: Key, found: Conversation, target: Target | None) -> Arrival:
    if found.document:
        arrival = _exported(engine, key, found, found.document)
    else:
        once = f"import {found.digest}"
        arrival = Arrival(found.messages, times_of(found), found.metadata, found.state, once)
    return _converted(arrival, target) if target else arrival


def _exported(engine: Engine, key: Key, found: Conversation, export: Mapping[str, Any]) -> Arrival:
    contents = unpack(engine, export, key)[1]
    head, each = contents.head, list[datetime]()
    for chunk in contents.chunks:
        each += [to_datetime(chunk.time)] * (chunk.end - chunk.start)
    arrival = Arrival(
        found.messages,
        Times(each, to_datetime(head.created_at), to_datetime(head.updated_at)),
        export.get("metadata", {}),
        export.get("state", UNSET),
        f"import {digest_of(found)}",
        ttl=export.get("ttl"),
    )
    match export.get("slots", {}).get(SUMMARY_SLOT):
        case {"starts": [*_, int(start)]} if 0 < start <= head.count:
            arrival.live_start = start
    return arrival


def _converted(arrival: Arrival, target: Target) -> Arrival:
    # The two sides of a start marker are converted apart, so that no message spans it.
    start, times = arrival.live_start, arrival.times
    aside, origins = target.convert(arrival.messages[:start], 0)
    live, later = target.convert(arrival.messages[start:], start)
    origins += later
    arrival.messages, arrival.live_start, arrival.origins = aside + live, len(aside), origins
    arrival.times = times and times._replace(each=[times.each[index] for index in origins])
    arrival.idempotency_key += f" as {target.shape} {target.schema and target.schema.name}"
    if target.schema and target.schema.name in FRAMEWORKS and arrival.state is not UNSET:
        # An adapter would take another program's state for its own.
        arrival.records, arrival.state = {_STATE_RECORD: arrival.state}, UNSET
    return arrival
