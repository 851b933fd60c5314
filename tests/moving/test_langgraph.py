"""Threads that LangGraph's own savers wrote, with tools, a subgraph, a fork and an interrupt."""

import sys
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from types import ModuleType
from typing import Annotated, TypedDict
from uuid import uuid4

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.channels import DeltaChannel
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, interrupt

import historystore as hs
from historystore._codec import jsontext
from historystore.moving import move_in
from historystore_langgraph import HistoryStoreSaver
from tests.moving.support import BY_ID, contents

KEY = hs.Key("acme", "ann", "a")
THREAD = {"configurable": {"thread_id": "ann:a"}}


@contextmanager
def sqlite(tmp_path, harness):
    from langgraph.checkpoint.sqlite import SqliteSaver

    with SqliteSaver.from_conn_string(str(tmp_path / "old.db")) as saver:
        yield saver, tmp_path / "old.db"


@contextmanager
def postgres(tmp_path, harness):
    from langgraph.checkpoint.postgres import PostgresSaver

    server, schema = harness("postgres"), f"old_{uuid4().hex[:8]}"
    with server.connect() as connection:
        connection.execute(f"CREATE SCHEMA {schema}")
    url = f"{server.url}{'&' if '?' in server.url else '?'}options=-csearch_path%3D{schema}"
    with PostgresSaver.from_conn_string(url) as saver:
        saver.setup()
        yield saver, url


def refund(order: str) -> str:
    """Refund an order."""
    return f"Refunded {order}: {interrupt('Approve?') if order == 'large' else 'ok'}"


class State(MessagesState):
    cart: object


def graph(saver, prompts):
    def model(state):
        prompts.append([each.model_dump(exclude={"id"}) for each in state["messages"]])
        if (last := state["messages"][-1]).type == "tool":
            return {"messages": [AIMessage("Done")]}
        call = {"name": "refund", "args": {"order": last.content}, "id": f"call-{last.content}"}
        return {"messages": [AIMessage("", tool_calls=[call])]}

    agent = StateGraph(State).add_node(model).add_node(ToolNode([refund]))
    agent.add_edge(START, "model").add_conditional_edges("model", tools_condition)
    outer = StateGraph(State).add_node("agent", agent.add_edge("tools", "model").compile())
    return outer.add_edge(START, "agent").compile(saver)


@pytest.mark.parametrize("old", [sqlite, postgres])
def test_checkpoints_and_forks_come_along(store, tmp_path, harness, old):
    their_prompts, our_prompts = [], []
    ours = graph(HistoryStoreSaver(store, key_for=BY_ID), our_prompts)
    with old(tmp_path, harness) as (saver, source):
        theirs = graph(saver, their_prompts)
        theirs.invoke({"messages": ["one"], "cart": {"a", "b"}}, THREAD)
        after_one = theirs.get_state(THREAD).config
        theirs.invoke({"messages": ["two"]}, THREAD)
        before, report = contents(tmp_path), move_in(store, "langgraph", source, BY_ID)
        assert (report.failures, report.messages, contents(tmp_path)) == ([], 8, before)
        *_, first = theirs.get_state_history(THREAD)
        assert store.head(KEY).created_at == datetime.fromisoformat(first.created_at)
        assert move_in(store, "langgraph", source, BY_ID).unchanged == 1

        theirs.invoke({"messages": ["large"]}, after_one)  # a fork, which waits for approval
        report = move_in(store, "langgraph", source, BY_ID)
        assert (report.failures, report.updated, report.messages) == ([], 1, 1)
        assert list(ours.get_state_history(THREAD)) == list(theirs.get_state_history(THREAD))
        their_prompts.clear()
        for each in (ours, theirs):
            each.invoke(Command(resume="yes"), THREAD)
            each.invoke({"messages": ["next"]}, THREAD)
            each.invoke({"messages": ["back"]}, after_one)
        assert our_prompts == their_prompts
        assert our_prompts[0][-1]["content"] == "Refunded large: yes"


def test_a_message_that_was_given_as_a_dict_moves_however_it_was_spelled(store, tmp_path):
    call = {"id": "1", "function": {"name": "refund", "arguments": '{ "order" : "small" }'}}
    asked = {"role": "assistant", "content": None, "tool_calls": [call]}
    with sqlite(tmp_path, None) as (saver, source):
        builder = StateGraph(State).add_node("ask", lambda _: {"messages": [asked]})
        builder.add_edge(START, "ask").compile(saver).invoke({"messages": ["one"]}, THREAD)
    assert move_in(store, "langgraph", source, BY_ID).failures == []


def test_a_state_whose_class_is_not_importable_is_named(store, tmp_path, monkeypatch):
    cart = dataclass(type("Cart", (), {"__annotations__": {"items": int}}))
    cart.__module__, shop = "shop", ModuleType("shop")
    with sqlite(tmp_path, None) as (saver, source):
        graph(saver, []).invoke({"messages": ["one"], "cart": cart(3)}, THREAD)
    [problem] = move_in(store, "langgraph", source, BY_ID).failures
    assert ("shop.Cart" in problem.reason, store.head(KEY)) == (True, None)

    shop.Cart = cart
    monkeypatch.setitem(sys.modules, "shop", shop)
    assert move_in(store, "langgraph", source, BY_ID).failures == []
    ours = graph(HistoryStoreSaver(store, key_for=BY_ID), [])
    assert ours.get_state(THREAD).values["cart"] == cart(3)


@dataclass
class Basket:
    items: int

    def __post_init__(self):
        assert self.items > 0


def test_a_state_whose_class_checks_its_fields_moves(store, tmp_path):
    with sqlite(tmp_path, None) as (saver, source):
        graph(saver, []).invoke({"messages": ["one"], "cart": Basket(3)}, THREAD)
    assert move_in(store, "langgraph", source, BY_ID).failures == []
    assert move_in(store, "langgraph", source, BY_ID).unchanged == 1
    ours = HistoryStoreSaver(store, key_for=BY_ID).with_allowlist([(__name__, "Basket")])
    assert graph(ours, []).get_state(THREAD).values["cart"] == Basket(3)


def test_a_large_thread_with_a_delta_channel_moves_in_several_writes(store, tmp_path, monkeypatch):
    def extend(messages, writes):
        return [*messages, *(each for write in writes for each in write)]

    def echo(saver):
        builder = StateGraph(
            TypedDict("Deltas", {"messages": Annotated[list, DeltaChannel(extend)]})
        )
        builder.add_node(
            "echo", lambda state: {"messages": [AIMessage(len(state["messages"]) * "a")]}
        )
        return builder.add_edge(START, "echo").compile(saver)

    with sqlite(tmp_path, None) as (saver, source):
        theirs, ours = echo(saver), echo(HistoryStoreSaver(store, key_for=BY_ID))
        for number in range(20):
            theirs.invoke({"messages": [HumanMessage(f"{number}", id=f"{number}")]}, THREAD)
        with monkeypatch.context() as small:
            small.setattr(jsontext, "MAX_WRITE_BYTES", 8_000)
            assert move_in(store, "langgraph", source, BY_ID).failures == []
        assert store.head(KEY).version > 1
        last = {"messages": [HumanMessage("last", id="last")]}
        texts = [
            [m.content for m in each.invoke(last, THREAD)["messages"]] for each in (ours, theirs)
        ]
        assert (texts[0], len(texts[0])) == (texts[1], 42)
