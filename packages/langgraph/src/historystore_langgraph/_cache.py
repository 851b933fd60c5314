"""The messages and parts of one thread that this process has read or written."""

from __future__ import annotations

import marshal
from collections.abc import Hashable, Sequence
from itertools import compress, count
from operator import attrgetter, eq, not_
from typing import Any

from langchain_core.messages import BaseMessage

import historystore as hs

from ._dicts import is_call
from ._messages import Stored

_id = attrgetter("id")
_fields = attrgetter("__class__", "__dict__", "__pydantic_extra__")
# Python's objects take about this many times the bytes of their serialized form.
_OVERHEAD = 5


class Cache:
    """Nothing is ever removed from it, so Python's threads share it without a lock."""

    def __init__(self) -> None:
        self.messages: dict[int, Stored] = {}
        self.parts: dict[str, Any] = {}
        self.size = 0
        self._number_by_id: dict[str, int] = {}
        self._fields: dict[int | None, tuple[Any, ...]] = {}
        self._alike: dict[Hashable, list[tuple[hs.Message, int]]] = {}
        self._calls: dict[str, tuple[Any, int]] = {}

    def add_message(self, number: int, stored: Stored) -> None:
        if self.messages.setdefault(number, stored) is not stored:
            return
        self._alike.setdefault(_label(stored.json), []).append((stored.json, number))
        self.size += _size(stored.json)
        for call in stored.json["data"].get("tool_calls") or ():
            if type(call) is dict and is_call(call):
                self._calls[call["id"]] = call["args"], number
        id = stored.json["data"]["id"]
        if id is not None and stored.fields:
            self._fields[number], self._number_by_id[id] = stored.fields, number

    def add_part(self, name: str, content: Any) -> None:
        self.parts[name] = content
        self.size += _size(content)

    def unchanged(self, messages: Sequence[BaseMessage]) -> list[int | None]:
        """The number of each message that is quickly seen to be stored as it is now.

        Nodes change messages in place, so every field is compared at every step.
        """
        numbers = list(map(self._number_by_id.get, map(_id, messages)))
        try:
            same = list(map(eq, map(_fields, messages), map(self._fields.get, numbers)))
        except (TypeError, ValueError):  # a field now holds something like a NumPy array
            return [None] * len(messages)
        for position in compress(count(), map(not_, same)):
            numbers[position] = None
        return numbers

    def copies(self, json: hs.Message) -> list[int]:
        """The numbers under which exactly this is stored, lowest first."""
        return sorted({n for each, n in self._alike.get(_label(json), ()) if each == json})

    def callers(self, call: dict[str, Any]) -> list[int]:
        """The number of a message that made this tool call, if there is one."""
        arguments, number = self._calls.get(call["id"], (None, 0))
        return [number] if arguments == call["args"] else []


def _size(json: Any) -> int:
    return _OVERHEAD * len(marshal.dumps(json))


def _label(json: hs.Message) -> Hashable:
    data = json["data"]
    return data["id"] or hash(repr(data.get("content")))
