"""Turn Python values into stored ones, and collect the new messages and parts that takes."""

from __future__ import annotations

from collections.abc import Callable
from datetime import datetime
from typing import Any

import msgspec
from langchain_core.messages import BaseMessage
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

import historystore as hs

from ._cache import Cache
from ._dicts import as_message
from ._layout import FIRST_PRIVATE, PARTS, Spans, Value, part_name, private_name
from ._messages import Stored, to_stored
from ._nesting import take_messages
from ._serde import SCALARS, copy_json, is_json, pack
from ._thread import Thread

_LARGE_BYTES = 1500
_NO_MESSAGES = Value()


class Encoder:
    """For one try at one write. The thread's cache learns nothing until `stored` is called."""

    def __init__(self, thread: Thread, serde: SerializerProtocol) -> None:
        self._thread, self._serde, self._new = thread, serde, Cache()
        self.parts = self._new.parts
        self.messages: list[hs.Message] = []
        self.times: list[datetime] = []
        self.records: dict[str, Any] = {}
        self.private = thread.state.private
        self.seen: list[Cache] = []
        """The earlier caches of the run that is writing. If a message was edited since the run
        got it, they recognise its old text, which would otherwise be logged again."""

    def encode(self, value: Any, said_at: datetime | None, *, dicts: bool = False) -> Value:
        """New messages go to the log with that time. With None they stay private to a subgraph.

        With `dicts`, the value has not been through a reducer, so its messages may be dicts still.
        """
        if type(value) in SCALARS:
            return self.plain(value)
        objects = isinstance(self._serde, JsonPlusSerializer)  # `build_object` needs one
        rest, taken = take_messages(value, self._callers, dicts=dicts, objects=objects)
        # A list may mix objects and dicts, and the log takes them in the order that they came.
        messages, fields = [], []
        for path, said, names in taken.messages:
            if names is None:
                messages.append((path, self._spans(said, said_at)))
            else:
                fields.append((path, self._numbers(said, said_at)[0], names))
        places = Value(messages=messages, fields=fields, calls=taken.calls, objects=taken.objects)
        return self.plain(rest, places)

    def encode_input(self, value: Any, said_at: datetime | None) -> Value:
        """A subgraph's input repeats its parent's channels. Stored apart, they share its parts."""
        if type(value) is dict and all(type(key) is str for key in value) and not as_message(value):
            return Value(items={k: self.encode(v, said_at, dicts=True) for k, v in value.items()})
        return self.encode(value, said_at, dicts=True)

    def plain(self, value: Any, places: Value = _NO_MESSAGES) -> Value:
        """Store a value as it is, without looking for messages."""
        # What is cached must not change with the caller's object, so it is a copy.
        json, packed = (
            (copy_json(value), None) if is_json(value) else (None, pack(self._serde, value))
        )
        encoded = Value(json, packed, places.messages, places.fields, places.calls, places.objects)
        return Value(part=self.part(encoded)) if weight(encoded) > _LARGE_BYTES else encoded

    def part(self, content: Any) -> str:
        """Keep it in a side record that is named by its digest, and so is written once."""
        json = msgspec.to_builtins(content)
        name = part_name(json)
        if name not in self._thread.cache.parts:
            self.records[PARTS + name] = self.parts[name] = json
        return name

    def stored(self) -> None:
        cache = self._thread.cache
        for number, message in self._new.messages.items():
            cache.add_message(number, message)
        for name, content in self.parts.items():
            cache.add_part(name, content)

    def _spans(self, messages: list[BaseMessage], said_at: datetime | None) -> Spans:
        spans, parts = self._thread.cache.grouper.group(self._numbers(messages, said_at))
        for name in parts.keys() - self._thread.cache.parts.keys():
            self.part(parts[name])
        return spans

    def _numbers(self, messages: list[BaseMessage], said_at: datetime | None) -> list[int]:
        numbers: list[Any] = self._thread.cache.unchanged(messages)
        # A message that is private to a subgraph must be logged once the root graph holds it.
        limit, used = FIRST_PRIVATE if said_at else 2 * FIRST_PRIVATE, set[int]()
        for at in [at for at, number in enumerate(numbers) if number is None or number >= limit]:
            numbers[at] = self._number(messages[at], said_at, used)
        return numbers

    def _number(self, message: BaseMessage, said_at: datetime | None, used: set[int]) -> int:
        json = to_stored(self._serde, message)
        copies = self._search(lambda cache: cache.copies(json))
        usable = [number for number in copies if number < FIRST_PRIVATE or not said_at]
        if message.id is None:
            # With no ids, the second "yes" in a list can only be told from the first by counting.
            usable = [number for number in usable if number not in used]
        elif not usable:
            usable = self._edited(message.id)
        number = usable[0] if usable else self._add(json, said_at)
        if not usable and said_at:
            # A subgraph said it first. Its checkpoints now follow the log, and so any edit.
            self.records |= {private_name(n): number for n in copies if n >= FIRST_PRIVATE}
        used.add(number)
        return number

    def _edited(self, id: str) -> list[int]:
        """The number of a message that was edited after the run got it, if this is one.

        The run's new form of it still has the text that the edit removed, so the edit wins.
        """
        now = self._thread.cache
        return [n for cache in self.seen for n in cache.edited_in(now, id) if n < FIRST_PRIVATE]

    def _callers(self, call: dict[str, Any]) -> list[int]:
        return self._search(lambda cache: cache.callers(call))

    def _search(self, find: Callable[[Cache], list[int]]) -> list[int]:
        """The numbers that it finds in any cache, lowest first."""
        # A prune may have freed the private messages of an earlier cache, but never the log's.
        earlier = [n for cache in self.seen for n in find(cache) if n < FIRST_PRIVATE]
        return sorted({*find(self._thread.cache), *find(self._new), *earlier})

    def _add(self, json: hs.Message, said_at: datetime | None) -> int:
        if said_at:
            number = self._thread.message_count + len(self.messages)
            self.messages.append(json)
            self.times.append(said_at)
        else:
            number, self.private = FIRST_PRIVATE + self.private, self.private + 1
            self.records[private_name(number)] = json
        self._new.add_message(number, Stored(number, json))
        return number


def weight(stored: Any) -> int:
    """About how many bytes it takes as JSON."""
    try:
        return len(msgspec.json.encode(stored))
    except UnicodeEncodeError:  # a lone surrogate, which the store does keep
        return len(ascii(stored))
