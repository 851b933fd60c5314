"""The messages and parts of one thread that this process has read or written."""

from __future__ import annotations

import marshal
from collections.abc import Hashable, Sequence
from itertools import compress, count
from operator import attrgetter, eq, itemgetter, not_
from typing import Any

from langchain_core.messages import BaseMessage

import historystore as hs

from ._dicts import is_call
from ._messages import STANDARD, Stored
from ._spans import Grouper

_id, _extra_fields = itemgetter("id"), attrgetter("__pydantic_extra__")
# Python's objects take about this many times the bytes of their serialized form.
_OVERHEAD = 5


class Cache:
    """No message or part is ever removed from it, so Python's threads share it without a lock."""

    def __init__(self) -> None:
        self.messages: dict[int, Stored] = {}
        self.parts: dict[str, Any] = {}
        self.size = 0
        self.grouper = Grouper()
        self._number_by_id: dict[str, int] = {}
        self._fields: dict[int | None, dict[str, Any]] = {}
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
        if id is not None and stored.is_plain:
            self._fields[number], self._number_by_id[id] = stored.json["data"], number

    def add_part(self, name: str, content: Any) -> None:
        self.parts[name] = content
        self.size += _size(content)

    def unchanged(self, messages: Sequence[BaseMessage]) -> list[int | None]:
        """The number of each message that is quickly seen to be stored as it is now.

        Nodes change messages in place, so every field is compared at every step.
        """
        if not STANDARD.issuperset(map(type, messages)) or any(map(_extra_fields, messages)):
            plain = [type(each) in STANDARD and not _extra_fields(each) for each in messages]
            known = iter(self.unchanged(list(compress(messages, plain))))
            return [next(known) if each else None for each in plain]
        fields = list(map(vars, messages))
        numbers = list(map(self._number_by_id.get, map(_id, fields)))
        try:
            same = list(map(eq, fields, map(self._fields.get, numbers)))
        except (TypeError, ValueError):  # a field now holds something like a NumPy array
            return [None] * len(messages)
        for position in compress(count(), map(not_, same)):
            numbers[position] = None
        return numbers

    def copies(self, json: hs.Message) -> list[int]:
        """The numbers under which exactly this is stored, lowest first."""
        return sorted({n for each, n in self._alike.get(_label(json), ()) if each == json})

    def edited_in(self, later: Cache, id: str) -> list[int]:
        """The numbers of the messages with this id that a later cache holds in another form."""
        forms = ((json, n, later.messages.get(n)) for json, n in self._alike.get(id, ()))
        return [number for json, number, now in forms if now and now.json != json]

    def callers(self, call: dict[str, Any]) -> list[int]:
        """The number of a message that made this tool call, if there is one."""
        arguments, number = self._calls.get(call["id"], (None, 0))
        return [number] if arguments == call["args"] else []


def _size(json: Any) -> int:
    return _OVERHEAD * len(marshal.dumps(json))


def _label(json: hs.Message) -> Hashable:
    data = json["data"]
    return data["id"] or hash(repr(data.get("content")))
