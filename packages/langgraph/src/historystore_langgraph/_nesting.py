"""Take the messages out of a value, wherever they are nested, and put them back."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from copy import copy
from itertools import groupby
from typing import Any

from langchain_core.messages import BaseMessage, RemoveMessage
from langgraph.types import Send
from pydantic import BaseModel

from ._dicts import as_message, blanks, is_call
from ._layout import Path
from ._messages import STANDARD, is_message
from ._serde import SCALARS


@dataclasses.dataclass
class Taken:
    """What was taken out of a value, in the order that it came."""

    messages: list[tuple[Path, list[BaseMessage], list[str] | None]]
    """Neighbours in a list are taken together, and their path ends in the first one's position.
    A message in the form of a dict stays in place, and only the keys listed last are blanked."""
    calls: list[tuple[Path, int]]

    def __len__(self) -> int:
        return len(self.messages) + len(self.calls)


def take_messages(
    value: Any, callers: Callable[[dict[str, Any]], list[int]], *, dicts: bool
) -> tuple[Any, Taken]:
    """The value without its messages, and those. The original is left as it is.

    `callers` gives the numbers of the stored messages that made a tool call.
    """
    taken = Taken([], [])

    def without(value: Any, path: Path, validated: bool) -> Any:
        if type(value) in SCALARS or type(value) is RemoveMessage:
            return value
        if is_message(value):
            if validated:  # a Pydantic model would refuse None in the message's place
                return value
            taken.messages.append((path, [value], None))
            return None
        if type(value) in (list, tuple):
            return without_in_list(value, path, validated)
        if dicts and type(value) is dict and (message := as_message(value)):
            blank = blanks(value, message)
            taken.messages.append((path, [message], list(blank)))
            return value | blank
        if type(value) is dict and is_call(value) and not validated and (made := callers(value)):
            taken.calls.append((path, made[0]))
            return value | {"args": {}}
        before, validated = len(taken), validated or isinstance(value, BaseModel)
        rest = {key: without(each, [*path, key], validated) for key, each in _children(value)}
        return _changed(value, rest) if len(taken) > before else value

    def without_in_list(items: Any, path: Path, validated: bool) -> Any:
        kinds = set(map(type, items))
        if kinds <= SCALARS:
            return items
        rest, position = [], 0
        for said, group in [(True, items)] if kinds <= STANDARD else groupby(items, is_message):
            neighbours = list(group)
            if said:
                taken.messages.append(([*path, position], neighbours, None))
            else:
                numbered = enumerate(neighbours, position)
                rest += [without(each, [*path, at], validated) for at, each in numbered]
            position += len(neighbours)
        return rest

    return without(value, [], False), taken


def put_back(value: Any, path: Path, messages: list[BaseMessage]) -> Any:
    """Undo one taking. Earlier ones must have been undone, since they shift positions."""

    def insert(holder: Any) -> Any:
        if type(holder) is not list or not isinstance(at := path[-1], int):
            return _changed(holder, {path[-1]: messages[0]})
        holder[at:at] = messages
        return holder

    return updated(value, path[:-1], insert) if path else messages[0]


def updated(value: Any, path: Path, change: Callable[[Any], Any]) -> Any:
    if not path:
        return change(value)
    step, *rest = path
    if type(value) is list and isinstance(step, int):
        value[step] = updated(value[step], rest, change)
        return value
    return _changed(value, {step: updated(dict(_children(value))[step], rest, change)})


def _children(value: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(value, dict):
        return [(key, each) for key, each in value.items() if type(key) in (str, int)]
    if isinstance(value, Send):
        return [("arg", value.arg)]
    if isinstance(value, BaseModel):
        unsaved = [name for name, field in type(value).model_fields.items() if field.exclude]
        return [(key, each) for key, each in value if key not in unsaved]
    if isinstance(value, tuple):
        return zip(getattr(value, "_fields", ()), value, strict=False)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    return ()


def _changed(value: Any, children: Mapping[Any, Any]) -> Any:
    if isinstance(value, dict):
        return {**value, **children}
    if isinstance(value, BaseModel):
        return value.model_copy(update=children)
    if isinstance(value, tuple):
        return value._replace(**children)  # type: ignore[attr-defined]
    changed = copy(value)
    for name, child in children.items():
        object.__setattr__(changed, name, child)  # a dataclass may be frozen
    return changed
