"""Serialize what JSON cannot hold, without letting stored data name a function to call."""

from __future__ import annotations

import os
from base64 import b64decode, b64encode
from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import ormsgpack
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.jsonplus import EXT_PYDANTIC_V2, JsonPlusSerializer
from langgraph.pregel import Pregel

from ._classes import calling_graph, data_class, declared_by, has_code

SCALARS = frozenset({str, int, float, bool, type(None)})


def default_serde() -> SerializerProtocol:
    strict = os.environ.get("LANGGRAPH_STRICT_MSGPACK", "").lower() in ("1", "true", "yes")
    return JsonPlusSerializer(allowed_msgpack_modules=None) if strict else DataSerializer()


class DataSerializer(JsonPlusSerializer):
    """LangGraph's strict serializer, with two more kinds of data class that it builds.

    They are those that a calling graph declares, and those that have no code to run. LangGraph's
    default imports and calls whatever the stored bytes name, such as `os.system`.
    """

    def __init__(self) -> None:
        super().__init__(allowed_msgpack_modules=None)
        self._graphs: WeakKeyDictionary[Pregel[Any], tuple[type, ...] | None] = WeakKeyDictionary()
        self._has_code: WeakKeyDictionary[type, bool] = WeakKeyDictionary()

    def meet_caller(self) -> None:
        if graph := calling_graph():
            self._graphs.setdefault(graph, None)  # few threads need its classes, so they can wait

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        named = classes_named_in(data[1]) if data[0] == "msgpack" else []
        allowed = self.with_msgpack_allowlist([each for each in named if self._allows(*each)])
        return JsonPlusSerializer.loads_typed(allowed, data)

    def _allows(self, module: str, name: str) -> bool:
        if (kind := data_class(module, name)) is None:
            return False
        if kind not in self._has_code:
            self._has_code[kind] = has_code(kind)
        graphs = (each() for each in self._graphs.keyrefs())  # other threads may be adding some
        return not self._has_code[kind] or any(
            issubclass(kind, self._declared(graph)) for graph in graphs if graph
        )

    def _declared(self, graph: Pregel[Any]) -> tuple[type, ...]:
        self._graphs[graph] = declared = self._graphs[graph] or declared_by(graph)
        return declared


def classes_named_in(packed: bytes) -> list[tuple[str, str]]:
    named = []

    def visit(_code: int, content: bytes) -> None:
        match ormsgpack.unpackb(content, ext_hook=visit, option=ormsgpack.OPT_NON_STR_KEYS):
            case [str(module), str(name), *_]:
                named.append((module, name))

    visit(0, packed)
    return named


def build_object(serde: SerializerProtocol, module: str, name: str, fields: Any) -> Any:
    """The object with these fields, or the fields alone if the serializer will not build it."""
    if not isinstance(serde, JsonPlusSerializer):
        return fields
    try:
        kind, content = JsonPlusSerializer.dumps_typed(serde, (module, name, fields))
    except ormsgpack.MsgpackEncodeError:  # such as a huge number, which the log does keep
        return fields
    if kind == "pickle":  # whoever turns on `pickle_fallback` lets stored data name any class
        return (data_class(module, name) or dict)(**fields)
    # This is how it stores a Pydantic model. It builds that from keywords, which suits them all.
    return serde.loads_typed((kind, ormsgpack.packb(ormsgpack.Ext(EXT_PYDANTIC_V2, content))))


def is_json(value: Any, depth: int = 50) -> bool:
    """Whether JSON would return it as the serializer does, to which tuples are lists too."""
    kind = type(value)
    if kind is dict:
        if not all(type(key) is str for key in value):
            return False
        value = value.values()
    elif kind is not list and kind is not tuple:
        return kind in SCALARS
    return depth > 0 and all(type(each) in SCALARS or is_json(each, depth - 1) for each in value)


def copy_json(value: Any) -> Any:
    """A copy that shares nothing that can change, with lists for tuples."""
    if type(value) is dict:
        return {k: each if type(each) in SCALARS else copy_json(each) for k, each in value.items()}
    return value if type(value) in SCALARS else [copy_json(each) for each in value]


def pack(serde: SerializerProtocol, value: Any) -> tuple[str, str]:
    kind, content = serde.dumps_typed(value)
    return kind, b64encode(content).decode()


def unpack(serde: SerializerProtocol, packed: Sequence[str]) -> Any:
    return serde.loads_typed((packed[0], b64decode(packed[1])))
