"""Pruning, copying and listing threads, and what the saver refuses."""

from typing import NotRequired

import pytest
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.graph import MessagesState
from langgraph.types import Command, interrupt

import historystore as hs
from historystore_langgraph import HistoryStoreSaver
from tests.adapters.langgraph_saver.graphs import (
    KEY,
    THREAD,
    DeltaState,
    answer,
    chain,
    comparable,
    saver,
    say,
    stored,
    texts,
)


class WithFile(MessagesState):
    file: NotRequired[object]


@pytest.fixture
def store():
    return hs.open("memory://")


def test_prune_frees_checkpoints_and_their_values_but_no_message(store):
    graph = chain(saver(store), state=WithFile)
    for n in range(6):
        graph.invoke({**say("Go"), "file": f"draft{n} " * 500}, THREAD)
    store.put_record(KEY, "mine", "kept", expected=hs.EMPTY)
    before, log = graph.get_state(THREAD), store.load(KEY).messages
    saver(store).prune([KEY.conversation, "unknown"])
    assert list(graph.get_state_history(THREAD)) == [before]
    assert [n for n in range(6) if f"draft{n}" in stored(store)] == [5]

    # The first saver must not count on a value that it stored before the prune.
    graph.invoke({**say("Go"), "file": "draft0 " * 500}, THREAD)
    assert saver(store).get(THREAD)["channel_values"]["file"] == "draft0 " * 500

    saver(store).prune([KEY.conversation], strategy="delete")
    assert [each.name for each in store.records(KEY)] == ["mine"]
    assert store.load(KEY).messages[:12] == log
    assert store.head(KEY._replace(conversation="unknown")) is None


def test_a_paused_subgraph_resumes_after_a_prune_and_in_a_copy(store):
    inner = chain(None, *[answer] * 9, lambda _: {"messages": [interrupt("Sure?")]})
    graph = chain(saver(store), inner)
    graph.invoke(say("Go"), THREAD)
    graph.checkpointer.prune([KEY.conversation])
    graph.checkpointer.copy_thread(KEY.conversation, "copy")
    for thread in (KEY.conversation, "copy"):
        config = {"configurable": {"thread_id": thread}}
        said = texts(chain(saver(store), inner).invoke(Command(resume=thread), config))
        assert said == ["Go", *(f"Answer {n}" for n in range(1, 10)), thread]
    with pytest.raises(hs.ConflictError):
        graph.checkpointer.copy_thread(KEY.conversation, "copy")


def test_a_copy_has_the_whole_history(store):
    graph = chain(saver(store))
    for _ in range(8):
        graph.invoke(say("Go"), THREAD)
    graph.checkpointer.copy_thread(KEY.conversation, "chat-2")
    copy = comparable(graph.get_state_history({"configurable": {"thread_id": "chat-2"}}))
    original = comparable(graph.get_state_history(THREAD))
    assert copy == [each.replace("chat-1", "chat-2") for each in original]


@pytest.mark.parametrize("turns", [1, 4, 7])
@pytest.mark.parametrize("how", ["prune", "delete_for_runs"])
def test_a_delta_channel_keeps_what_it_is_rebuilt_from(store, how, turns):
    graph = chain(saver(store), state=DeltaState)
    for n in range(turns):
        graph.invoke(say("Go"), {**THREAD, "metadata": {"run_id": f"run-{n}"}})
    graph.update_state(THREAD, say("Updated"))
    before = graph.get_state(THREAD)
    if how == "prune":
        graph.checkpointer.prune([KEY.conversation])
    else:
        graph.checkpointer.delete_for_runs([f"run-{n}" for n in range(turns)])
    assert list(chain(saver(store), state=DeltaState).get_state_history(THREAD)) == [before]
    assert stored(store).count("'header'") <= 9


def test_calls_without_a_thread_stay_within_the_user(store):
    config = {**THREAD, "metadata": {"run_id": "run-1"}}
    mine, theirs = saver(store), HistoryStoreSaver(store, tenant=KEY.tenant, user="other")
    for each in (mine, theirs):
        chain(each).invoke(say("Go"), config)
    notes = KEY._replace(conversation="notes")
    store.with_schema(hs.Schema("notes")).append(notes, [{}], state={"a": 1}, expected=hs.ANY)
    assert list(mine.list(None)) == list(mine.list(THREAD)) != []
    mine.delete_for_runs(["run-1"])
    assert (len(list(mine.list(None))), len(list(theirs.list(None)))) == (0, 3)
    with pytest.raises(hs.UnreadableError):
        mine.get_tuple({"configurable": {"thread_id": "notes"}})


def test_key_for_places_each_thread(store):
    many = HistoryStoreSaver(store, key_for=lambda id: hs.Key("acme", *id.split("/")))
    chain(many).invoke(say("Go"), {"configurable": {"thread_id": "user-7/chat-1"}})
    assert store.head(KEY).message_count == 2
    with pytest.raises(hs.InvalidInputError, match="key_for"):
        list(many.list(None))
    many.delete_thread("user-7/chat-1")
    assert store.head(KEY) is None


@pytest.mark.parametrize(
    "call",
    [
        lambda store: saver(store, serde=EncryptedSerializer(cipher=None)),
        lambda store: saver(store, cache_bytes=-1),
        lambda store: saver(store).prune("chat-1"),
        lambda store: saver(store).prune(["chat-1"], strategy="all"),
        lambda store: saver(store).get_tuple({"configurable": {}}),
    ],
)
def test_bad_arguments_are_refused(store, call):
    with pytest.raises(hs.InvalidInputError):
        call(store)


def test_a_value_that_cannot_be_stored_fails_the_run_and_spares_the_thread(store):
    chain(saver(store)).invoke(say("Go"), THREAD)
    with pytest.raises(TypeError, match="not msgpack serializable"):
        chain(saver(store), lambda _: {"file": object()}, state=WithFile).invoke(say("On"), THREAD)
    assert texts(chain(saver(store)).invoke(say("More"), THREAD))[:3] == ["Go", "Answer 1", "On"]


def test_a_newer_layout_is_refused(store):
    store.append(KEY, [], state={"langgraph": 2}, expected=hs.ANY)
    with pytest.raises(hs.UnreadableError, match="upgrade"):
        saver(store).get_tuple(THREAD)
