"""Dicts that repeat what a message says: a message given as a dict, or one of its tool calls.

Such a dict is stored blank, and is filled in from the message when it is read. So an edit of the
message leaves no copy of the old text in a checkpoint.
"""

from __future__ import annotations

from ast import literal_eval
from contextlib import suppress
from json import dumps
from typing import Any

from langchain_core.messages import BaseMessage, convert_to_messages

from ._messages import is_message

_NOT_SAID = ("role", "type", "id")
# The ways in which `arguments` may be spelled. Stored data has positions in this list.
_SPELLINGS: list[dict[str, Any]] = [
    {"ensure_ascii": escaped, **spacing}
    for spacing in ({"separators": (",", ":")}, {}, {"indent": 2})
    for escaped in (False, True)
]


def as_message(value: dict[Any, Any]) -> BaseMessage | None:
    """What `add_messages` makes of a dict, if it is one that LangGraph has given an id."""
    if type(value.get("id")) is not str or "content" not in value:
        return None
    try:
        [message] = convert_to_messages([value])
    except (KeyError, TypeError, ValueError, NotImplementedError):
        return None
    return message if is_message(message) else None


def blanks(given: dict[str, Any], message: BaseMessage) -> dict[str, Any]:
    """A blank for each key that `filled` can get back from the message."""
    found: dict[str, Any] = {}
    for name, value in given.items():
        if name == "tool_calls" and _said(given, message, name):
            found[name] = list(map(_blank_call, value, _said(given, message, name)))
        elif name not in _NOT_SAID:
            blank = type(value)() if type(value) in (str, list, dict) else None
            back = _filled_in(blank, _said(given, message, name))
            if back is value or (type(back) is type(value) and back == value):
                found[name] = blank
    return found


def filled(given: dict[str, Any], message: BaseMessage, names: list[str]) -> dict[str, Any]:
    said: dict[str, Any] = {}
    for name in names:
        blank, value = given[name], _said(given, message, name)
        if name == "tool_calls" and blank:  # an edit may have added calls, or removed some
            said[name] = list(map(_filled_call, blank + blank[-1:] * len(value or ()), value or ()))
        else:
            said[name] = _filled_in(blank, value)
    return given | said


def is_call(value: dict[Any, Any]) -> bool:
    """Whether it is a tool call with arguments. An agent sends each to its tools in a `Send`."""
    return type(value.get("id")) is str and type(value.get("args")) is dict and bool(value["args"])


def with_arguments(call: dict[str, Any], message: BaseMessage) -> dict[str, Any]:
    calls = getattr(message, "tool_calls", ())
    return call | {"args": next((each["args"] for each in calls if each["id"] == call["id"]), {})}


def _said(given: dict[str, Any], message: BaseMessage, name: str) -> Any:
    """LangChain moves a dict's unknown keys into `additional_kwargs`, and adds one of its own."""
    if name == "additional_kwargs":
        moved = {"__openai_role__", *given} - type(message).model_fields.keys()
        return {key: each for key, each in message.additional_kwargs.items() if key not in moved}
    return dict(message).get(name, message.additional_kwargs.get(name))


def _filled_in(blank: Any, said: Any) -> Any:
    if type(said) is str and type(blank) is dict:  # LangChain took `str` of a tool's result
        with suppress(SyntaxError, TypeError, ValueError, RecursionError, MemoryError):
            return literal_eval(said)
    is_empty = said is None or (type(said) in (str, list, dict) and not said)
    return blank if is_empty else said


def _blank_call(given: dict[str, Any], call: dict[str, Any]) -> dict[str, Any]:
    """In OpenAI's form, `arguments` becomes the position of its spelling, or None for a dict."""
    if "function" not in given:
        return given | {"args": {}}
    text, spelling = given["function"]["arguments"], None
    if isinstance(text, str):
        spelled = [dumps(call["args"], **each) for each in _SPELLINGS]
        spelling = spelled.index(text) if text in spelled else 0
    return given | {"function": given["function"] | {"arguments": spelling}}


def _filled_call(blank: dict[str, Any], call: dict[str, Any]) -> dict[str, Any]:
    if "function" not in blank:
        return blank | {name: call[name] for name in blank.keys() & {"name", "args", "id"}}
    spelling = blank["function"]["arguments"]
    arguments = call["args"] if spelling is None else dumps(call["args"], **_SPELLINGS[spelling])
    function = blank["function"] | {"name": call["name"], "arguments": arguments}
    return blank | {"id": call["id"], "function": function}
