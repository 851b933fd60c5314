"""Whatever a graph does, its history is what `InMemorySaver` would have."""

import asyncio
import operator
from dataclasses import dataclass
from datetime import date
from enum import Enum
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, ToolMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph, add_messages
from langgraph.types import Command, Overwrite, Send, interrupt
from pydantic import BaseModel

import historystore as hs
from tests.adapters.langgraph_saver.graphs import (
    THREAD,
    DeltaState,
    answer,
    chain,
    comparable,
    in_order,
    saver,
    say,
)


class Colour(Enum):
    RED = "red"


@dataclass(frozen=True)
class Order:
    colour: Colour
    due: date


class Quote(BaseModel):
    order: Order
    about: HumanMessage


class Note(AIMessage):
    weight: int = 0


class Rich(BaseModel):
    messages: Annotated[list, add_messages]
    extra: object = None


def ask(state):
    return {"messages": [AIMessage(f"Told {interrupt('Sure?')}")]}


def turns(checkpointer):
    return chain(checkpointer, answer, answer), [say(f"Question {n}") for n in range(4)]


def interrupts(checkpointer):
    return chain(checkpointer, ask, ask), [say("Go"), Command(resume="yes"), Command(resume="no")]


def subgraphs(checkpointer):
    inner = chain(None, answer, chain(None, answer, ask), answer)
    return chain(checkpointer, answer, inner), [say("Go"), Command(resume="yes"), say("Again")]


def subgraph_with_its_own_memory(checkpointer):
    inner = chain(True)

    def delegate(state):
        return {"messages": [f"Helper has {len(inner.invoke(say('Task'))['messages'])}"]}

    return chain(checkpointer, delegate), [say(f"Question {n}") for n in range(4)]


def sends(checkpointer):
    builder = StateGraph(MessagesState)
    builder.add_node("work", lambda job: {"messages": [AIMessage(f"{job['n']} " * 50)]})
    builder.add_node("ask", ask)
    builder.add_conditional_edges(
        START, lambda state: [Send("work", {**state, "n": n}) for n in range(40)]
    )
    builder.add_edge(START, "ask")
    return builder.compile(checkpointer), [say("Go"), Command(resume="yes")]


def removals_and_replacements(checkpointer):
    def tidy(state):
        first, *_, last = state["messages"]
        return {"messages": [RemoveMessage(first.id), AIMessage("Better", id=last.id), "More"]}

    def start_over(state):
        return {"messages": Overwrite(state["messages"][::-1])}

    return chain(checkpointer, answer, tidy, start_over), [say("One"), say("Two")]


def messages_without_ids(checkpointer):
    class State(TypedDict):
        messages: Annotated[list, operator.add]

    return chain(checkpointer, state=State), [{"messages": [HumanMessage("yes")]}] * 3


def values_beyond_json(checkpointer):
    def work(state):
        order = Order(Colour.RED, date(2026, 1, 2))
        artifact = {"raw": b"\0\xff", "by": {1: "one"}, "__serde__": ["null", ""]}
        result = ToolMessage("Done", tool_call_id="1", artifact={"all": artifact}, mine=order.due)
        quote = Quote(order=order, about=state.messages[0])
        return {"messages": [result, Note("Hm", weight=3)], "extra": [quote, {2}, "x" * 9000]}

    return chain(checkpointer, work, state=Rich), [Rich(messages=[HumanMessage("Go")]), say("On")]


def delta_channels(checkpointer):
    graph = chain(checkpointer, answer, ask, state=DeltaState)
    return graph, [each for n in range(4) for each in (say(f"Go {n}"), Command(resume=str(n)))]


def delta_channel_of_numbers(checkpointer):
    class State(TypedDict):
        total: Annotated[int, DeltaChannel(lambda total, new: total + sum(new), int)]

    return chain(checkpointer, lambda _: {"total": 1}, state=State), [{"total": 10}] * 5


def functions(checkpointer):
    @task
    def reply(number):
        return AIMessage(f"Reply {number}", id=str(number))

    @entrypoint(checkpointer=checkpointer)
    def chat(text, *, previous=None):
        said = [*(previous or []), reply(len(previous or [])).result()]
        return [*said, interrupt(text)]

    return chat, ["One", Command(resume="a"), "Two", Command(resume="b")]


SCENARIOS = [
    turns,
    interrupts,
    subgraphs,
    subgraph_with_its_own_memory,
    sends,
    removals_and_replacements,
    messages_without_ids,
    values_beyond_json,
    delta_channels,
    delta_channel_of_numbers,
    functions,
]


def play(scenario, new_saver, durability, asynchronous=False):
    """Each input goes to a new saver, as if to another process."""
    for given in scenario(None)[1]:
        graph = scenario(new_saver())[0]
        if asynchronous:
            asyncio.run(graph.ainvoke(given, THREAD, durability=durability))
        else:
            graph.invoke(given, THREAD, durability=durability)
    graph = scenario(new_saver())[0]
    nested = graph.get_state(THREAD, subgraphs=True).tasks
    inner = [each.state._replace(tasks=()) for each in nested if each.state]
    return comparable([*graph.get_state_history(THREAD), *inner])


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_the_history_is_the_same(scenario, durability):
    theirs, store = InMemorySaver(), hs.open("memory://")
    expected = play(scenario, lambda: theirs, durability)
    assert play(scenario, lambda: saver(store), durability) == expected


@pytest.mark.parametrize("cache_bytes", [0, 2**20])
@pytest.mark.parametrize("asynchronous", [False, True], ids=["sync graph", "async graph"])
@pytest.mark.parametrize("open_store", [hs.open, hs.open_async])
def test_either_kind_of_graph_runs_on_either_kind_of_store(open_store, asynchronous, cache_bytes):
    theirs, ours = InMemorySaver(), saver(open_store("memory://"), cache_bytes=cache_bytes)
    expected = play(subgraphs, lambda: theirs, "async")
    assert play(subgraphs, lambda: ours, "async", asynchronous) == expected


def test_on_every_backend(url):
    theirs = InMemorySaver()
    with hs.open(url) as store:
        found = play(subgraphs, lambda: saver(store), "async")
    assert found == play(subgraphs, lambda: theirs, "async")


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize("state", [MessagesState, DeltaState])
def test_time_travel(state, durability):
    def travel(checkpointer):
        inner = chain(None, answer, answer) if state is MessagesState else answer
        graph = chain(checkpointer, answer, inner, state=state)
        for n in range(3):
            graph.invoke(say(f"Question {n}"), THREAD)
        past = [each.config for each in graph.get_state_history(THREAD)]
        graph.invoke(None, past[5], durability=durability)
        graph.invoke(say("Instead"), past[8], durability=durability)
        edited = graph.update_state(past[6], say("Edited"))
        graph.invoke(None, edited, durability=durability)
        graph.update_state(past[9], None, as_node="__copy__")
        graph.update_state(THREAD, None, as_node="__copy__")
        graph.update_state(past[4], say("Given"), as_node="__input__")
        graph.invoke(say("Last"), THREAD, durability=durability)
        return comparable(graph.get_state_history(THREAD))

    assert travel(saver(hs.open("memory://"))) == travel(InMemorySaver())


@pytest.mark.parametrize("durability", ["sync", "async"])
def test_a_subgraphs_state_can_be_updated_and_travelled_in(durability):
    def travel(checkpointer):
        graph = chain(checkpointer, answer, chain(None, answer, answer, ask))
        graph.invoke(say("Go"), THREAD, durability=durability)
        inner = graph.get_state(THREAD, subgraphs=True).tasks[0].state
        graph.invoke(None, inner.parent_config, durability=durability)
        inner = graph.get_state(THREAD, subgraphs=True).tasks[0].state
        graph.update_state(inner.config, say("Inside"))
        graph.invoke(Command(resume="yes"), THREAD, durability=durability)
        return comparable(graph.get_state_history(THREAD))

    assert travel(saver(hs.open("memory://"))) == travel(InMemorySaver())


def test_a_message_that_is_changed_in_place_is_stored_again():
    def change(state):
        first, second = state["messages"]
        first.additional_kwargs.setdefault("seen", []).append(1)
        second.rating = 5
        return answer(state)

    def run(checkpointer):
        graph = in_order(chain(checkpointer, answer, change))
        graph.invoke(say("Go"), THREAD, durability="sync")
        graph.get_state(THREAD).values["messages"][0].additional_kwargs["seen"].append("later")
        return comparable(graph.get_state_history(THREAD))

    history = run(saver(hs.open("memory://")))
    assert history == run(InMemorySaver())
    assert ["rating=5" in snapshot for snapshot in history] == [True, False, False, False]
