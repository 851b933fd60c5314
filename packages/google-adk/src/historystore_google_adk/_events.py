"""Stored messages as ADK's events, which is most of the time that getting a session takes.

google-genai validates each of its models in Python, and that is three quarters of an event's cost.
So where a model has only fields that validation would leave as they are, it is filled in directly.
All else is validated as usual.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from google.adk.events import Event
from google.genai import types
from pydantic import BaseModel, TypeAdapter

from historystore import History, Key, Message
from historystore.adapting import build_messages

_EVENTS = TypeAdapter(list[Event])


def build_events(key: Key, history: History, messages: list[Message]) -> list[Event]:
    """`messages` were picked from `history`, which knows the index of one that is no event."""
    try:
        return _EVENTS.validate_python(map(_with_models, messages))
    except ValueError:
        build_messages(key, history, Event.model_validate, "google-adk")
        raise


def _with_models(message: Message) -> Message:
    if content := _content(message.get("content")):
        message = {**message, "content": content}
    if usage := _usage(message.get("usage_metadata")):
        message = {**message, "usage_metadata": usage}
    return message


def _filler(model: type[BaseModel], **plain: type | Callable[[Any], Any]) -> Callable[[Any], Any]:
    """A function that makes a `model` from its JSON, or returns None if that needs validating.

    `plain` has the fields that need none: each one's type, or the function that makes its value.
    """
    blank = model()

    def fill(fields: Any) -> Any:
        if type(fields) is not dict:
            return None
        made = {}
        for name, value in fields.items():
            if (kind := plain.get(name)) is not type(value):
                value = None if kind is None or isinstance(kind, type) else kind(value)
                if value is None:
                    return None
            made[name] = value
        return blank.model_copy(update=made)

    return fill


def _parts(parts: Any) -> list[types.Part] | None:
    if type(parts) is not list:
        return None
    return [_part(part) or types.Part.model_validate(part) for part in parts]


_part = _filler(
    types.Part,
    text=str,
    thought=bool,
    function_call=_filler(types.FunctionCall, id=str, name=str, args=dict),
    function_response=_filler(types.FunctionResponse, id=str, name=str, response=dict),
)
_content = _filler(types.Content, role=str, parts=_parts)
_usage = _filler(
    types.GenerateContentResponseUsageMetadata,
    prompt_token_count=int,
    cached_content_token_count=int,
    candidates_token_count=int,
    thoughts_token_count=int,
    total_token_count=int,
)
