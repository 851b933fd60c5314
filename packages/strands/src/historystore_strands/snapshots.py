"""A snapshot as a conversation: reading one back, and what to write to get to the next."""

from __future__ import annotations

import json
import re
from bisect import bisect_left
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from uuid import NAMESPACE_OID, uuid5

import pydantic_core
from strands import Agent
from strands.types.session import encode_bytes_values

import historystore as hs
from historystore.adapting import build_messages

from . import inline_archive, summary
from .inline_archive import Json

_MOST_PINNED = 64
_MOST_MESSAGES = 10**9
_TRUNCATED_TEXT = re.compile(r"\.{3}\n\n\.{3} \[truncated: \d+ chars removed] \.{3}\n\n\.{3}")
_NO_SNAPSHOT = {"scope": "agent", "schema_version": "1.0", "created_at": "", "data": {}}


@dataclass
class Stored:
    """An agent's messages, with their places in the log, at one revision."""

    revision: str = hs.EMPTY
    messages: list[hs.Message] = field(default_factory=list)
    indexes: list[int] = field(default_factory=list)
    start: int = 0
    """The start marker. Messages with a lower index are pinned: the agent kept them in a trim."""
    count: int = 0
    state: Json = field(default_factory=dict)
    archive: Json = field(default_factory=dict)

    @property
    def newest(self) -> str | None:
        return identity(self.messages[-1]) if self.messages else None

    @cached_property
    def positions(self) -> dict[str, int]:
        """Where each message is in `messages`, by its identity."""
        return {identity(message): at for at, message in enumerate(self.messages)}

    def snapshot(self) -> bytes | None:
        if not self.count and not self.state:
            return None
        rest = inline_archive.join(self.state.get("snapshot", _NO_SNAPSHOT), self.archive)
        return encode(self.messages, rest)

    def has_the_state(self, other: Stored) -> bool:
        """Whether the states differ in no more than the time at which the snapshot was taken."""
        return _to_json(_timeless(self.state)) == _to_json(_timeless(other.state))

    def holds_the_same(self, other: Stored) -> bool:
        return same(
            [self.count, self.state, self.messages], [other.count, other.state, other.messages]
        )


def _timeless(state: Json) -> Json:
    return state and {**state, "snapshot": {**state.get("snapshot", {}), "created_at": ""}}


def parse(snapshot: bytes) -> tuple[list[hs.Message], Json]:
    """A snapshot's messages, and the rest of it."""
    try:
        rest = pydantic_core.from_json(snapshot)
        return list(map(_checked, rest["data"].pop("messages"))), summary.without_text(rest)
    except (AttributeError, LookupError, TypeError, ValueError):
        raise hs.InvalidInputError(
            "An agent's snapshot must be JSON with a list of messages at data.messages."
        ) from None


def capture(agent: Agent, old: Stored) -> tuple[list[hs.Message], Json]:
    """What `parse` would make of the agent's snapshot. Unchanged messages are `old`'s own."""

    def as_json(value: object) -> Any:
        try:
            return json.loads(json.dumps(encode_bytes_values(value), ensure_ascii=False).encode())
        except UnicodeEncodeError:
            # Once stored, it would make each later checkpoint fail, since Strands encodes those.
            raise hs.InvalidInputError(
                "Strands cannot save text with a lone surrogate, such as half an emoji."
            ) from None

    def as_stored(message: Any) -> hs.Message:
        at = old.positions.get(message.get("tracking_id"))
        if at is not None and message == old.messages[at]:
            return old.messages[at]
        return _checked(as_json(message))

    rest = agent.take_snapshot(preset="session", include=["system_prompt"], exclude=["messages"])
    return list(map(as_stored, agent.messages)), summary.without_text(as_json(rest.to_dict()))


def encode(messages: list[hs.Message], rest: Json) -> bytes:
    rest = summary.with_text(rest, messages)
    return _to_json({**rest, "data": {"messages": messages, **rest["data"]}})


def _to_json(value: object) -> bytes:
    try:
        return pydantic_core.to_json(value)
    except pydantic_core.PydanticSerializationError:  # a lone surrogate from another writer
        return json.dumps(value).encode()


def identity(message: hs.Message) -> str:
    return message.get("tracking_id") or _to_json(message).decode()


def same(one: object, other: object) -> bool:
    return one == other or _to_json(one) == _to_json(other)  # NaN is not equal to itself


async def load(store: hs.AsyncHistoryStore, key: hs.Key) -> Stored:
    history = await store.load(key, live=True)
    start, count, state = history.live_start, history.message_count, history.state or {}
    skipped = {index for gap in history.gaps for index in range(gap.start, gap.stop)}
    indexes = [index for index in range(start, count) if index not in skipped]
    live = zip(indexes, build_messages(key, history, _checked, "bedrock"), strict=True)
    pinned = await find(store, key, state.get("pinned", []), start)
    placed = [*pinned.values(), *live]
    messages = [_with_id(key, index, message) for index, message in placed]
    archive = await inline_archive.load(store, key, state.get("snapshot", _NO_SNAPSHOT))
    indexes = [index for index, _ in placed]
    return Stored(history.revision, messages, indexes, start, count, state, archive)


def _with_id(key: hs.Key, index: int, message: hs.Message) -> hs.Message:
    """Strands gives a random id to a message with none, which would then look like a new one."""
    if message.get("tracking_id"):
        return message
    return {**message, "tracking_id": _id_at(key, index)}


def _id_at(key: hs.Key, index: int) -> str:
    return str(uuid5(NAMESPACE_OID, f"{key} {index}"))


def overlap(old: Stored, messages: list[hs.Message]) -> int:
    """How many of `old`'s messages remain, if the agent has only trimmed its oldest and added.

    Otherwise it is 0. Nearly every save is of that kind, so this tests for it in one comparison.
    """
    first = old.positions.get(identity(messages[0])) if messages else None
    kept = [] if first is None else old.messages[first:]
    if not kept or messages[: len(kept)] != kept:
        return 0
    return len(kept) if old.positions.keys().isdisjoint(map(identity, messages[len(kept) :])) else 0


def changed(old: Stored, messages: list[hs.Message]) -> dict[int, hs.Message]:
    """The new form of each message that the agent has changed, by its position in `old`.

    One that was only truncated is left out, so that its whole text stays in the log.
    """
    forms: dict[str, list[hs.Message]] = {}
    for message in messages:
        forms.setdefault(identity(message), []).append(message)
    return {
        at: new[-1]
        for at, message in enumerate(old.messages)
        if (new := forms.get(identity(message)))
        and not any(same_or_truncated(message, each) for each in new)
    }


def same_or_truncated(old: Any, new: Any) -> bool:
    """When a prompt overflows, Strands cuts the middle from a tool's texts and drops its images."""
    if same(old, new):
        return True
    match old, new:
        case {"image": _}, {"text": str(text)}:
            return text.startswith("[image: ")
        case dict(), dict():
            return old.keys() == new.keys() and all(same_or_truncated(old[k], new[k]) for k in old)
        case list(), list():
            return len(old) == len(new) and all(map(same_or_truncated, old, new))
        case str(), str() if cut := _TRUNCATED_TEXT.search(new):
            return bool(old.startswith(new[: cut.start()]) and old.endswith(new[cut.end() :]))
    return False


def next_after(old: Stored, messages: list[hs.Message], rest: Json, kept: int) -> Stored:
    """Place a snapshot's messages in the log. Those from index `old.count` on are to be added.

    `kept` is their `overlap` with `old`.
    """
    places = old.indexes[-kept:] if kept else _places(old, messages)
    if len(places) - _unbroken(places, old.count) > _MOST_PINNED:
        places = []
    # The flag tells a later redaction to look for copies among the messages that are set aside.
    copies = old.state.get("copies", False) or (not places and old.count > 0 and bool(messages))
    count = old.count + len(messages) - len(places)
    indexes = [*places, *range(old.count, count)]
    live = _unbroken(indexes, count)
    pinned, start = len(indexes) - live, count - live
    rest, archive = inline_archive.split(rest)
    state: Json = {"snapshot": rest}
    if pinned:
        state["pinned"] = [[indexes[at], identity(messages[at])] for at in range(pinned)]
    if copies:
        state["copies"] = True
    return Stored(old.revision, messages, indexes, start, count, state, archive)


def _places(old: Stored, messages: list[hs.Message]) -> list[int]:
    """The log's indexes for the first messages, if the agent has only trimmed and added.

    After a summary, a truncation, an undo or a restore there are none, so all are appended.
    """
    places: list[int] = []
    for message in messages:
        at = old.positions.get(identity(message))
        if at is None or not same(message, old.messages[at]):
            break
        if places and old.indexes[at] <= places[-1]:
            break
        places.append(old.indexes[at])
    return places if places and places[-1] == old.indexes[-1] else []


def _unbroken(indexes: list[int], count: int) -> int:
    """How many of these rising indexes run without a break up to the end of a log of `count`."""
    size = len(indexes)
    return size - bisect_left(range(size), count - size, key=lambda at: indexes[at] - at)


async def find(
    store: hs.AsyncHistoryStore, key: hs.Key, pointers: list[list[Any]], stop: int = _MOST_MESSAGES
) -> dict[tuple[Any, ...], tuple[int, hs.Message]]:
    """For each `[index, tracking_id]` still before `stop`, its present index and its message."""
    found: dict[int, hs.Message] = {}
    for at, (index, _) in enumerate(pointers):
        if index not in found:
            until = min(stop, index + max(_MOST_PINNED, len(pointers) - at))
            found |= await read_range(store, key, index, until)
    # An edit that leaves out the tracking_id gives the message the id of its place.
    names = {index: identity(message) for index, message in found.items()}
    if all(names.get(at) == name or names.get(at) == _id_at(key, at) for at, name in pointers):
        return {(index, name): (index, found[index]) for index, name in pointers}
    # Someone has removed messages or moved the marker, so only the ids still hold.
    found = await read_range(store, key, 0, stop)
    placed = {identity(message): (index, message) for index, message in found.items()}
    return {(index, name): placed[name] for index, name in pointers if name in placed}


async def read_range(
    store: hs.AsyncHistoryStore, key: hs.Key, start: int, stop: int
) -> dict[int, hs.Message]:
    if start >= stop:
        return {}
    after = str(start - 1) if start else None
    page = await store.page(key, limit=stop - start, after=after, before=str(stop))
    return {item.index: _with_id(key, item.index, item.message) for item in page}


def _checked(message: hs.Message) -> hs.Message:
    if "role" not in message or not isinstance(message["content"], list):
        raise ValueError("A message has a role and a list of content blocks.")
    return message
