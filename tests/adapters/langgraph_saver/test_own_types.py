"""Typed state comes back as it was, and stored data chooses no code to run."""

import dataclasses
import os
from datetime import date
from enum import Enum
from typing import Annotated, NamedTuple, NotRequired
from uuid import UUID, uuid4

import ormsgpack
import pydantic
import pytest
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.graph import MessagesState
from langgraph.types import Command, interrupt

import historystore as hs
from tests.adapters.langgraph_saver.graphs import THREAD, chain, saver, say

ran = []


def note(value=None):
    ran.append(value)
    return value


class Colour(Enum):
    RED = "red"


class Point(NamedTuple):
    x: int


@dataclasses.dataclass(frozen=True)
class Order:
    number: int


class Quote(pydantic.BaseModel):
    order: Order
    colour: Colour
    due: date | None = None
    id: UUID = pydantic.Field(default_factory=uuid4)
    notes: list[str] = pydantic.Field(default_factory=list)
    _seen: int = 0


@dataclasses.dataclass
class PostInit:
    number: int

    def __post_init__(self):
        note()


@dataclasses.dataclass
class Inherits(PostInit):
    pass


class Validated(pydantic.BaseModel):
    number: Annotated[int, pydantic.AfterValidator(note)]


class Nests(pydantic.BaseModel):
    metadata: list[PostInit]


class OwnInit(pydantic.BaseModel):
    def __init__(self, **fields):
        super().__init__(**note(fields))


class AfterInit(pydantic.BaseModel):
    _seen: int = 0

    def model_post_init(self, context):
        note()


class Imports(pydantic.BaseModel):
    name: pydantic.ImportString


@dataclasses.dataclass
class Factory:
    token: str = dataclasses.field(default_factory=note)


class ModelFactory(pydantic.BaseModel):
    token: str = pydantic.Field(default_factory=lambda: note())


class PrivateFactory(pydantic.BaseModel):
    _token: str = pydantic.PrivateAttr(default_factory=lambda: note())


class Lenient(Enum):
    ONE = 1

    @classmethod
    def _missing_(cls, value):
        note()


class State(MessagesState):
    checked: NotRequired[dict[str, list[Validated | PostInit]]]
    anything: NotRequired[object]


@pytest.fixture
def store():
    return hs.open("memory://")


def put(checkpointer, value):
    checkpointer.put(THREAD, {**empty_checkpoint(), "channel_values": {"a": value}}, {}, {})


def plant(store, code, *call):
    class Forger(JsonPlusSerializer):
        def dumps_typed(self, value):
            return "msgpack", ormsgpack.packb(ormsgpack.Ext(code, ormsgpack.packb(call)))

    put(saver(store, serde=Forger()), object())
    ran.clear()


def test_stored_data_cannot_name_a_function_to_call(store, tmp_path):
    plant(store, 0, "os", "mkdir", str(made := tmp_path / "made"))
    assert saver(store).get(THREAD)["channel_values"] == {"a": str(made)}
    assert not os.path.exists(made)
    saver(store, serde=JsonPlusSerializer(allowed_msgpack_modules=True)).get(THREAD)
    assert os.path.exists(made)


@pytest.mark.parametrize(
    ("kind", "code", "data"),
    [
        (PostInit, 2, {"number": 1}),
        (Inherits, 2, {"number": 1}),
        (Validated, 5, {"number": 1}),
        (Nests, 5, {"metadata": [{"number": 1}]}),
        (OwnInit, 5, {}),
        (AfterInit, 5, {}),
        (Imports, 5, {"name": "json"}),
        (Factory, 2, {}),
        (ModelFactory, 5, {}),
        (PrivateFactory, 5, {}),
        (Lenient, 0, 2),
    ],
)
def test_stored_data_cannot_name_a_class_with_code_that_the_graph_does_not_declare(
    store, kind, code, data
):
    plant(store, code, __name__, kind.__name__, data)
    graph = chain(saver(store))
    list(graph.get_state_history(THREAD, limit=0))  # the saver now knows the graph
    assert graph.checkpointer.get(THREAD)["channel_values"] == {"a": data}
    assert ran == []


@pytest.mark.parametrize("open_store", [hs.open, hs.open_async])
@pytest.mark.parametrize("how", ["get_state", "aget_state", "history", "ahistory", "resume"])
async def test_declared_classes_and_those_without_code_come_back(open_store, how):
    store = open_store("memory://")
    given = {
        "checked": {"all": [Validated(number=1), PostInit(2), Inherits(3)]},
        "anything": [Quote(order=Order(1), colour=Colour.RED), Order(2), Point(3), Colour.RED],
    }

    def graph():
        return chain(saver(store), lambda _: say(interrupt("Sure?")), state=State)

    await graph().ainvoke(say("Go") | given, THREAD)
    if how == "resume":
        found = await graph().ainvoke(Command(resume="Yes"), THREAD)
    elif how == "ahistory":
        [found, *_] = [each.values async for each in graph().aget_state_history(THREAD)]
    elif how == "history":
        found = next(graph().get_state_history(THREAD)).values
    elif how == "aget_state":
        found = (await graph().aget_state(THREAD)).values
    else:
        found = graph().get_state(THREAD).values
    assert {name: found[name] for name in given} == given


def test_declared_classes_come_back_through_layers_of_wrappers(store):
    given = {"checked": {"all": [Validated(number=1)]}}
    chain(saver(store), state=State).invoke(say("Go") | given, THREAD)
    traced = saver(store)
    for _ in range(10):
        traced.get_tuple = lambda config, inner=traced.get_tuple: inner(config)
    assert chain(traced, state=State).get_state(THREAD).values["checked"] == given["checked"]


def test_a_class_with_code_can_be_listed(store):
    put(saver(store), PostInit(1))
    listed = saver(store).with_allowlist([(__name__, "PostInit")])
    assert listed.get(THREAD)["channel_values"] == {"a": PostInit(1)}


def test_strict_mode_builds_only_listed_classes(store, monkeypatch):
    put(saver(store), Order(1))
    assert saver(store).get(THREAD)["channel_values"] == {"a": Order(1)}
    monkeypatch.setenv("LANGGRAPH_STRICT_MSGPACK", "true")
    assert saver(store).get(THREAD)["channel_values"] == {"a": {"number": 1}}
    listed = saver(store).with_allowlist([(__name__, "Order")])
    assert listed.get(THREAD)["channel_values"] == {"a": Order(1)}
