"""Small graphs, and a way to compare the histories of two threads."""

import re
from base64 import b64decode
from typing import Annotated, TypedDict

from langchain_core.messages import AIMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.graph import START, MessagesState, StateGraph, add_messages

import historystore as hs
from historystore_langgraph import HistoryStoreSaver
from historystore_langgraph._packing import unpack

KEY = hs.Key("acme", "user-7", "chat-1")
THREAD = {"configurable": {"thread_id": KEY.conversation}}

_RANDOM_ID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{32}")


def _add_all(messages, writes):
    return add_messages(messages, [each for write in writes for each in write])


class DeltaState(TypedDict):
    messages: Annotated[list, DeltaChannel(_add_all, snapshot_frequency=5)]


def saver(store, **options):
    return HistoryStoreSaver(store, tenant=KEY.tenant, user=KEY.user, **options)


def answer(state):
    return {"messages": [AIMessage(f"Answer {len(state['messages'])}")]}


def chain(checkpointer, *nodes, state=MessagesState):
    """A graph that runs the nodes in order."""
    builder, previous = StateGraph(state), START
    for number, node in enumerate(nodes or [answer]):
        builder.add_node(name := f"node{number}", node)
        builder.add_edge(previous, previous := name)
    return builder.compile(checkpointer=checkpointer)


def in_order(graph):
    """With `durability="sync"`, each node starts only once all before it is stored.

    LangGraph waits for a checkpoint but not for a node's writes. One worker sends those first.
    """
    return graph.with_config(max_concurrency=1)


def say(text):
    return {"messages": [{"role": "user", "content": text}]}


def texts(state):
    return [message.content for message in state["messages"]]


def logged(history):
    return [message["data"]["content"] for message in history.messages]


def stored(store):
    """The thread's state and side records as text, with what is compressed or serialized opened."""
    state, records = store.load(KEY).state, {each.name: each.value for each in store.records(KEY)}
    batches = [unpack(records[name]) for name in records if name.startswith("checkpoints/")]
    text = repr([state, records, unpack(state["recent"]), batches])
    return text + repr([b64decode(each) for each in re.findall(r"'msgpack', '(.*?)'", text)])


def comparable(snapshots):
    """The snapshots as text, without times, and with random ids numbered as they appear."""
    numbers = {}
    lines = [
        repr(each._replace(created_at=None, values=_sorted(each.values), metadata=_metadata(each)))
        for each in snapshots
    ]
    return [
        _RANDOM_ID.sub(lambda id: f"#{numbers.setdefault(id[0], len(numbers))}", line)
        for line in lines
    ]


def _sorted(values):
    return sorted(values.items()) if isinstance(values, dict) else values


def _metadata(snapshot):
    return _sorted({name: _sorted(value) for name, value in snapshot.metadata.items()})
