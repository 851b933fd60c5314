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
    objects: list[tuple[Path, str, str]]
    """The module and class of each object that became a dict of its fields, innermost first."""

    def __len__(self) -> int:
        return len(self.messages) + len(self.calls)


def take_messages(
    value: Any, callers: Callable[[dict[str, Any]], list[int]], *, dicts: bool, objects: bool
) -> tuple[Any, Taken]:
    """The value without its messages, and those. The original is left as it is.

    `callers` gives the numbers of the stored messages that made a tool call. With `dicts`, messages
    are taken in that form too. With `objects`, they are also taken out of the user's own classes.
    """
    taken = Taken([], [], [])

    def without(value: Any, path: Path) -> Any:
        if type(value) in SCALARS or type(value) is RemoveMessage:
            return value
        if is_message(value):
            taken.messages.append((path, [value], None))
            return None
        if type(value) in (list, tuple):
            return without_in_list(value, path)
        if dicts and type(value) is dict and (message := as_message(value)):
            blank = blanks(value, message)
            taken.messages.append((path, [message], list(blank)))
            return value | blank
        if type(value) is dict and is_call(value) and (made := callers(value)):
            taken.calls.append((path, made[0]))
            return value | {"args": {}}
        kind = type(value)
        is_users = not isinstance(value, dict) and not kind.__module__.startswith("langgraph.")
        if is_users and not objects:
            return value
        changed = {}
        for key, child in _children(value):
            before, rest = len(taken), without(child, [*path, key])
            if len(taken) > before:
                changed[key] = rest
        if changed and is_users:
            # Its validators must not see it without its messages, so it is built after they return.
            taken.objects.append((path, kind.__module__, kind.__name__))
            return _fields(value, changed)
        return _changed(value, changed) if changed else value

    def without_in_list(items: Any, path: Path) -> Any:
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
                rest += [without(each, [*path, at]) for at, each in numbered]
            position += len(neighbours)
        return rest

    return without(value, []), taken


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


def _fields(value: Any, changed: dict[str, Any]) -> dict[str, Any]:
    """An object's fields as LangGraph would store them, but for the changed ones."""
    same = {name: each for name, each in _children(value) if name not in changed}
    if same and isinstance(value, BaseModel):
        same = value.model_dump(include=set(same))
    return same | changed


def _changed(value: Any, children: Mapping[Any, Any]) -> Any:
    if isinstance(value, dict):
        return {**value, **children}
    if isinstance(value, tuple):
        return value._replace(**children)  # type: ignore[attr-defined]
    changed = copy(value)
    for name, child in children.items():
        object.__setattr__(changed, name, child)  # a dataclass may be frozen
    return changed
