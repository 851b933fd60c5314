"""Decide which classes a stored value may name, so that stored data chooses no code to run."""

from __future__ import annotations

import dataclasses
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from enum import Enum
from inspect import currentframe, isfunction
from typing import Any, get_args, get_origin, get_type_hints
from uuid import uuid4

from langgraph.pregel import Pregel
from pydantic import BaseModel, SecretBytes, SecretStr

# The methods that Python or Pydantic calls on the way to making an object, or to dropping it.
_HOOKS = (
    *("__new__", "__init__", "__post_init__", "model_post_init", "model_construct"),
    *("__setattr__", "_missing_", "__del__"),
)
_BASES = ("enum.", "pydantic.")
_TRUSTED = (*_BASES, "langchain_core.messages.", "langchain_core.load.")
# Pydantic's own, but they run an import or, in older releases, a model's `model_post_init`.
_CALL_OTHERS = ("import_string", "wrapped_model_post_init")
_HARMLESS_FACTORIES = (list, dict, set, frozenset, tuple, str, uuid4, datetime.now, time.time)


def calling_graph() -> Pregel[Any] | None:
    """The graph that is calling the saver.

    LangGraph tells a saver of a graph's types only if the whole process is in its strict mode.
    """
    frame = currentframe()
    while frame := frame and frame.f_back:
        in_langgraph = str(frame.f_globals.get("__name__")).startswith("langgraph.")
        if in_langgraph and isinstance(graph := frame.f_locals.get("self"), Pregel):
            return graph
    return None


def declared_by(graph: Pregel[Any]) -> tuple[type, ...]:
    """The data classes that its state, its input and its nodes' inputs are annotated with."""
    waiting = [*getattr(getattr(graph, "builder", None), "schemas", ())]
    waiting += [getattr(channel, "UpdateType", None) for channel in graph.channels.values()]
    seen: dict[int, Any] = {}
    while waiting:
        if id(hint := waiting.pop()) not in seen:
            seen[id(hint)] = hint
            waiting += _hints_within(hint)
    # To annotate with `BaseModel` or `Enum` is not to name every such class.
    return tuple(
        hint
        for hint in seen.values()
        if holds_data(hint) and not f"{hint.__module__}.".startswith(_BASES)
    )


def _hints_within(hint: Any) -> Iterable[Any]:
    if not isinstance(hint, type):  # such as `list[Order]`, an alias or a `NewType`
        aliased = getattr(hint, "__value__", None), getattr(hint, "__supertype__", None)
        return [get_origin(hint), *get_args(hint), *aliased]
    if issubclass(hint, BaseModel):
        return [field.annotation for field in hint.model_fields.values()]
    with suppress(AttributeError, NameError, SyntaxError, TypeError):  # it cannot be resolved
        return get_type_hints(hint).values()
    return ()


def data_class(module: str, name: str) -> type | None:
    """The class of that name, if it is of a kind that holds data. Nothing is imported."""
    found = getattr(sys.modules.get(module), "__dict__", {}).get(name)
    return found if holds_data(found) else None


def holds_data(found: Any) -> bool:
    return isinstance(found, type) and (
        issubclass(found, BaseModel | Enum | SecretStr | SecretBytes)
        or dataclasses.is_dataclass(found)
        or (issubclass(found, tuple) and hasattr(found, "_fields"))
    )


def has_code(kind: type) -> bool:
    """Whether making one would run a constructor, validator or default factory of its own."""
    schema = getattr(kind, "__pydantic_core_schema__", {})
    if type(schema) is not dict:  # Pydantic has put off working it out, so there is no telling
        return True
    return not all(map(_is_trusted, [*_hooks(kind), *_called_by(schema)]))


def _hooks(kind: type) -> Iterator[Any]:
    methods = [type(kind).__call__, *(getattr(kind, name, None) for name in _HOOKS)]
    yield from filter(isfunction, (getattr(each, "__func__", each) for each in methods))
    fields = [*getattr(kind, "__private_attributes__", {}).values()]
    fields += dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    yield from filter(callable, (field.default_factory for field in fields))


def _called_by(schema: Any) -> Iterator[Any]:
    """The functions in a Pydantic schema, and the hooks of the classes that are nested in it."""
    if type(schema) in (list, tuple):
        for each in schema:
            yield from _called_by(each)
    elif type(schema) is dict:
        is_node = isinstance(schema.get("type"), str)  # otherwise the keys are names of fields
        for key, each in schema.items():
            if key == "cls" and isinstance(each, type):
                yield from _hooks(each)
            elif key in ("function", "discriminator", "default_factory") and callable(each):
                yield each
            elif not (is_node and key in ("serialization", "metadata", "default")):
                yield from _called_by(each)


def _is_trusted(function: Any) -> bool:
    if function in _HARMLESS_FACTORIES:
        return True
    # Pydantic wraps some methods, and binds arguments to some validators.
    function = getattr(function, "__wrapped__", getattr(function, "func", function))
    module = f"{getattr(function, '__module__', '')}."
    code = getattr(function, "__code__", None)
    if module.startswith("namedtuple_") or (code and code.co_qualname.startswith("__create_fn__")):
        return True  # Python wrote it, for a named tuple or a dataclass
    return module.startswith(_TRUSTED) and getattr(function, "__name__", "") not in _CALL_OTHERS
