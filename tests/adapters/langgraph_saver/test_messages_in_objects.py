"""An object that holds messages comes back as it was, though they are stored apart from it."""

import dataclasses
import pickle
from fractions import Fraction
from typing import Annotated, Any, NamedTuple, TypedDict

import pydantic
import pytest
from langchain_core.messages import AnyMessage, HumanMessage, SystemMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.graph import add_messages
from langgraph.types import Send

import historystore as hs
from tests.adapters.langgraph_saver.graphs import KEY, THREAD, chain, logged, saver, stored

SECRET = "My card is 4111"


class InTuple(pydantic.BaseModel):
    messages: tuple[AnyMessage, ...]


class Root(pydantic.RootModel[list[AnyMessage]]):
    pass


class Single(pydantic.BaseModel):
    message: HumanMessage


class Order(pydantic.BaseModel):
    number: int


class NotEmpty(pydantic.BaseModel):
    messages: Annotated[list[AnyMessage], add_messages] = pydantic.Field(min_length=1)
    order: Order


class Prompted(pydantic.BaseModel):
    messages: list[AnyMessage]

    @pydantic.field_validator("messages")
    @classmethod
    def start_with_a_prompt(cls, messages):
        has_one = messages and messages[0].type == "system"
        return messages if has_one else [SystemMessage("Be brief", id="prompt"), *messages]


class Computed(pydantic.BaseModel):
    messages: list[AnyMessage]

    @pydantic.computed_field
    def last(self) -> str:
        return self.messages[-1].content


@dataclasses.dataclass
class Checked:
    message: HumanMessage

    def __post_init__(self):
        assert self.message.content


class Pair(NamedTuple):
    checked: list[Checked]
    anything: Any = None


class State(TypedDict):
    held: InTuple | Root | Single | NotEmpty | Prompted | Computed | Pair


HOLDERS = {
    "tuple": lambda message: InTuple(messages=[message]),
    "root model": lambda message: Root([message]),
    "single message": lambda message: Single(message=message),
    "constraint": lambda message: NotEmpty(messages=[message], order=Order(number=1)),
    "validator": lambda message: Prompted(messages=[message]),
    "computed field": lambda message: Computed(messages=[message]),
    "nested": lambda message: [1, Pair([Checked(message)])],
    "sent": lambda message: [Send("node0", Checked(message))],
}


def said(text=SECRET):
    return HumanMessage(text, id="1")


def keep(store, value, **options):
    chain(saver(store, **options), lambda _: {"held": value}, state=State).invoke({}, THREAD)


def kept(store, **options):
    return chain(saver(store, **options), state=State).get_state(THREAD).values["held"]


def redact(store):
    history = store.load(KEY)
    message = history.messages[index := logged(history).index(SECRET)]
    message["data"]["content"] = "Gone"
    store.edit(KEY, index, message, expected=history.revision)


@pytest.mark.parametrize("holder", HOLDERS.values(), ids=HOLDERS)
def test_an_object_is_built_with_its_messages_in_place_and_follows_an_edit(holder):
    keep(store := hs.open("memory://"), holder(said()))
    assert kept(store) == holder(said())
    redact(store)
    assert kept(store) == holder(said("Gone"))
    assert SECRET not in stored(store)


def test_a_run_that_was_given_a_model_can_be_replayed():
    graph = chain(saver(hs.open("memory://")), lambda _: {}, state=NotEmpty)
    first = graph.invoke(HOLDERS["constraint"](said()), THREAD)
    *_, start = graph.get_state_history(THREAD)
    assert graph.invoke(None, start.config) == first


def test_the_serializer_still_decides_which_classes_are_built():
    keep(store := hs.open("memory://"), Checked(said()))
    assert saver(store).get(THREAD)["channel_values"]["held"] == {"message": said()}
    strict = JsonPlusSerializer(allowed_msgpack_modules=None)
    assert kept(store, serde=strict) == {"message": said()}


def test_an_object_that_needs_pickle_follows_an_edit_too():
    store, serde = hs.open("memory://"), JsonPlusSerializer(pickle_fallback=True)
    keep(store, Pair([Checked(said())], Fraction(1, 3)), serde=serde)
    redact(store)
    assert kept(store, serde=serde) == Pair([Checked(said("Gone"))], Fraction(1, 3))


def test_another_kind_of_serializer_gets_objects_whole():
    class Pickler:
        def dumps_typed(self, value):
            return "pickle", pickle.dumps(value)

        def loads_typed(self, data):
            return pickle.loads(data[1])

    keep(store := hs.open("memory://"), Single(message=said()), serde=Pickler())
    assert kept(store, serde=Pickler()) == Single(message=said())


def test_a_message_that_the_serializer_refuses_leaves_the_thread_readable():
    message = HumanMessage("Hi", id="1", additional_kwargs={"number": 2**70})
    keep(store := hs.open("memory://"), Root([message]))
    assert kept(store) == {"root": [message]}
