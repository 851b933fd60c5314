"""LangChain's messages as the log holds them: `message_to_dict`, with blobs where JSON ends."""

from __future__ import annotations

from typing import Any

from langchain_core import messages as lc
from langgraph.checkpoint.serde.base import SerializerProtocol

import historystore as hs

from ._serde import SCALARS, copy_json, pack, unpack

_BLOB = "__serde__"
# A chunk's class is a subclass of its message's, so the chunks come first.
_CLASSES: dict[str, type[lc.BaseMessage]] = {
    each.model_fields["type"].default: each
    for each in (
        *(lc.AIMessageChunk, lc.HumanMessageChunk, lc.SystemMessageChunk, lc.ToolMessageChunk),
        *(lc.ChatMessageChunk, lc.FunctionMessageChunk),
        *(lc.AIMessage, lc.HumanMessage, lc.SystemMessage, lc.ToolMessage),
        *(lc.ChatMessage, lc.FunctionMessage),
    )
}
_FIELDS = {kind: frozenset(each.model_fields) for kind, each in _CLASSES.items()}
# Pydantic's record of which fields were given. A stored message has them all, so one set serves.
_ALL_SET = {kind: set(fields) for kind, fields in _FIELDS.items()}
STANDARD = frozenset(_CLASSES.values())
_EMPTY: dict[type, Any] = {dict: {}, list: []}
_new, _set = object.__new__, object.__setattr__


def is_message(value: Any) -> bool:
    """Whether it is something that was said. A `RemoveMessage` is only an instruction."""
    return not STANDARD.isdisjoint(type(value).__mro__)


def to_stored(serde: SerializerProtocol, message: lc.BaseMessage) -> hs.Message:
    """Each blob stands where its value did, so an edit that replaces a field leaves no copy."""
    kind = next(kind for kind, each in _CLASSES.items() if each in type(message).__mro__)
    stored: hs.Message = {"type": kind}

    def as_json(value: Any) -> Any:
        if type(value) in SCALARS:
            return value
        if type(value) in (list, tuple):
            return [as_json(each) for each in value]
        if type(value) is dict and all(type(key) is str and key != _BLOB for key in value):
            return {key: as_json(each) for key, each in value.items()}
        stored["blobs"] = True
        return {_BLOB: list(pack(serde, value))}

    stored["data"] = {name: as_json(each) for name, each in message.model_dump().items()}
    if type(message) not in STANDARD:
        # An empty instance names the class, and leaves it to the serializer to allow it.
        stored["class"] = list(pack(serde, type(message).model_construct()))
    if message.id is None:
        stored["without_id"] = True
    return stored


class Stored:
    """A stored message, from which any number of independent objects can be built."""

    __slots__ = ("_containers", "is_plain", "json")

    def __init__(self, number: int, json: hs.Message) -> None:
        if type(json.get("data")) is not dict:  # an edit may give {"role": ..., "content": ...}
            json = lc.message_to_dict(lc.convert_to_messages([json])[0])
        if json["data"].get("id") is None and "without_id" not in json:
            # An edit dropped the id. Left so, LangGraph would make one up at each load.
            json = {**json, "data": {**json["data"], "id": f"edited-{number}"}}
        # Messages are compared at every step. Empty fields that share one object stay in the
        # processor's cache, and `build` hands out only copies of them.
        data = {name: each or _EMPTY.get(type(each), each) for name, each in json["data"].items()}
        self.json, kind = {**json, "data": data}, json["type"]
        self.is_plain = data.keys() == _FIELDS[kind] and "blobs" not in json and "class" not in json
        """Its data is exactly the fields of an object of a standard class."""
        self._containers = tuple(name for name, each in data.items() if type(each) not in SCALARS)

    def build(self, serde: SerializerProtocol) -> lc.BaseMessage:
        # Text is shared and not copied, which also makes it quick to see that it is unchanged.
        kind, data = self.json["type"], self.json["data"].copy()
        for name in self._containers:
            data[name] = copy_json(each) if (each := data[name]) else each.copy()
        if self.is_plain:
            # These are a model's documented attributes. Validating again takes far longer.
            message = _new(_CLASSES[kind])
            _set(message, "__dict__", data)
            _set(message, "__pydantic_extra__", {})
            _set(message, "__pydantic_fields_set__", _ALL_SET[kind])
            _set(message, "__pydantic_private__", None)
            return message
        if "blobs" in self.json:
            data = _with_blobs(serde, data)
        if "class" in self.json and is_message(empty := unpack(serde, self.json["class"])):
            return type(empty)(**data)  # type: ignore[no-any-return]
        return _CLASSES[kind](**{**data, "type": kind})


def _with_blobs(serde: SerializerProtocol, value: Any) -> Any:
    if type(value) is list:
        return [_with_blobs(serde, each) for each in value]
    if type(value) is not dict:
        return value
    if value.keys() == {_BLOB}:
        return unpack(serde, value[_BLOB])
    return {key: _with_blobs(serde, each) for key, each in value.items()}
