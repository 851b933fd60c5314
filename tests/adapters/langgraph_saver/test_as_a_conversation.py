"""A thread is an ordinary conversation, so the store's calls cover its checkpoints too."""

import io
import json
import runpy
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import time_machine
from langchain.agents import create_agent
from langchain_core.language_models import FakeMessagesListChatModel
from langchain_core.load import dumpd
from langchain_core.messages import (
    AIMessage,
    HumanMessage,
    RemoveMessage,
    ToolMessage,
    message_to_dict,
    messages_to_dict,
)
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Send

import historystore as hs
from historystore_langgraph import SCHEMA
from historystore_recall import Recall
from tests.adapters.langgraph_saver.graphs import (
    KEY,
    THREAD,
    DeltaState,
    answer,
    chain,
    comparable,
    in_order,
    logged,
    saver,
    say,
    stored,
    texts,
)
from tests.support.stores import KEY_A, found_in

SECRET = "card 4111-1111"


def talk(store, turns=4, **options):
    graph = chain(saver(store), **options)
    for n in range(turns):
        graph.invoke(say(f"Question {n}"), THREAD)
    return graph


def history(store):
    return list(chain(saver(store)).get_state_history(THREAD))


def edit(store, index, change):
    found = store.load(KEY)
    store.edit(KEY, index, change(found.messages[index]), expected=found.revision)


def with_data(**fields):
    return lambda message: {**message, "data": {**message["data"], **fields}}


@pytest.mark.parametrize("state", [MessagesState, DeltaState])
def test_the_log_is_each_message_once(state):
    store = hs.open("memory://")
    messages = talk(store, state=state).get_state(THREAD).values["messages"]
    assert store.load(KEY).messages == messages_to_dict(messages)
    assert store.page(KEY, limit=1).items[0].stamp.schema == SCHEMA.name == "langgraph"
    assert logged(store.load(KEY, window=hs.Window(turns=1))) == ["Question 3", "Answer 7"]


def test_recall_reads_a_thread(tmp_path):
    with hs.open(tmp_path) as store:
        chain(saver(store)).invoke(say("I live in Poland"), THREAD)
        recall = Recall(store)
        recall.catch_up(KEY.tenant, KEY.user)
        [hit] = recall.search("Poland", tenant=KEY.tenant, user=KEY.user)
    assert (hit.text, hit.source) == ("I live in Poland", KEY)


def test_the_example_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for _ in range(2):
        runpy.run_path(
            str(Path(__file__).parents[3] / "examples/langgraph_chat.py"), None, "__main__"
        )
    assert capsys.readouterr().out.splitlines() == [f"That is question {n}." for n in (1, 2, 3, 4)]


def test_a_removed_message_leaves_the_state_and_stays_in_the_log():
    store = hs.open("memory://")
    graph = talk(store, 1)
    first = graph.get_state(THREAD).values["messages"][0]
    graph.update_state(THREAD, {"messages": [RemoveMessage(first.id)]})
    assert texts(graph.get_state(THREAD).values) == ["Answer 1"]
    assert logged(store.load(KEY)) == ["Question 0", "Answer 1"]


def test_what_only_a_subgraph_said_is_not_in_the_log():
    store, helper = hs.open("memory://"), chain(None, answer, answer)
    graph = chain(saver(store), lambda _: {"messages": helper.invoke(say("Task"))["messages"][-1]})
    graph.invoke(say("Go"), THREAD)
    assert logged(store.load(KEY)) == ["Go", "Answer 2"]


def test_copy_export_and_encryption_keep_the_checkpoints(tmp_path):
    store = hs.open(tmp_path / "store", encryption_keys=KEY_A)
    talk(store)
    raw = [each.read_bytes() for each in tmp_path.rglob("*") if each.is_file()]
    assert not found_in(raw, "Question")
    assert not found_in(raw, "greatest_id")
    copied, imported = hs.open("memory://", encryption_keys=KEY_A), hs.open("memory://")
    store.copy_to(copied)
    store.export_file(exported := io.BytesIO(), KEY.tenant)
    imported.import_file(io.BytesIO(exported.getvalue()))
    assert history(copied) == history(imported) == history(store) != []
    assert len(texts(chain(saver(imported)).invoke(say("On"), THREAD))) == 10


@pytest.mark.parametrize("edited", [False, True])
def test_a_saver_forgets_the_turns_that_a_restore_undid(edited):
    store, backup = hs.open("memory://"), io.BytesIO()
    graph, undone = talk(store, 1), {"messages": [HumanMessage("Undone", id="sent-twice")]}
    store.export_file(backup, KEY.tenant)
    graph.invoke(undone, THREAD)
    store.delete(KEY)
    store.import_file(io.BytesIO(backup.getvalue()))
    talk(store, 2)
    if edited:
        edit(store, 0, with_data(content="[redacted]"))
    assert texts(graph.get_state(THREAD).values) == logged(store.load(KEY))
    graph.invoke(undone, THREAD)
    assert texts(history(store)[0].values)[-2] == "Undone"


def test_an_archived_thread_runs_on():
    store = hs.open("memory://", archive=hs.open("memory://"))
    graph, before = talk(store), history(store)
    with time_machine.travel(datetime.now(UTC) + timedelta(days=2)):
        store.archive(idle=timedelta(days=1))
        assert store.head(KEY).archived
        assert history(store) == before
        assert len(texts(graph.invoke(say("On"), THREAD))) == 10


def test_checkpoints_expire_with_the_messages_even_if_pruned_meanwhile():
    store = hs.open("memory://", ttl=timedelta(days=2))
    graph, now = talk(store), datetime.now(UTC)
    with time_machine.travel(now + timedelta(days=1)):
        graph.checkpointer.prune([KEY.conversation])
    with time_machine.travel(now + timedelta(days=2, hours=1)):
        assert list(graph.get_state_history(THREAD)) == []
        assert texts(graph.invoke(say("New"), THREAD)) == ["New", "Answer 1"]


def test_an_edit_redacts_every_checkpoint_and_an_erase_takes_all(backend, url):
    def look_up(job):
        result = ToolMessage(SECRET, tool_call_id="1", artifact=SECRET.encode())
        return {"messages": [result]}

    with hs.open(url) as store, hs.open(url) as elsewhere:
        builder = StateGraph(MessagesState)
        builder.add_node("inner", chain(None, answer, answer))
        builder.add_node("tool", chain(None, look_up))
        builder.add_conditional_edges(START, lambda state: Send("inner", state))
        graph = builder.add_edge("inner", "tool").compile(saver(store))
        graph.invoke({"messages": [("user", SECRET)]}, THREAD)
        assert SECRET in repr(list(graph.checkpointer.list(THREAD)))

        edit(elsewhere, 0, with_data(content="[redacted]"))
        edit(elsewhere, 3, with_data(content="[redacted]", artifact=None))
        for each in (graph.checkpointer, saver(store)):
            assert SECRET not in repr(list(each.list(THREAD)))
        assert texts(graph.get_state(THREAD).values)[::3] == ["[redacted]"] * 2
        assert not found_in(backend.raw(url), SECRET)
        assert SECRET not in stored(store)

        elsewhere.erase_user(KEY.tenant, KEY.user)
        assert list(graph.checkpointer.list(THREAD)) == []
        assert not found_in(backend.raw(url), "greatest_id")


@pytest.mark.parametrize(
    "redacted", [message_to_dict(HumanMessage("Gone")), {"role": "user", "content": "Gone"}]
)
@pytest.mark.parametrize("state", [MessagesState, DeltaState])
def test_an_edit_may_give_a_new_message(redacted, state):
    store = hs.open("memory://")
    graph = talk(store, 1, state=state)
    edit(store, 0, lambda _: redacted)
    talk(store, 3, state=state)
    assert "Question 0" not in repr(list(graph.get_state_history(THREAD))[-3:])
    assert texts(graph.get_state(THREAD).values)[0] == "Gone"
    assert store.head(KEY).message_count == 8


@pytest.mark.parametrize(
    "given",
    [
        SECRET,
        ("user", SECRET),
        {"role": "user", "content": SECRET},
        {"type": "human", "content": [{"type": "text", "text": SECRET}]},
        HumanMessage(SECRET),
    ],
)
@pytest.mark.parametrize("how", ["input", "inputs", "node", "update"])
def test_an_edit_reaches_a_message_in_whatever_form_it_came(given, how):
    store = hs.open("memory://")
    graph = chain(saver(store), lambda _: {"messages": [given] if how == "node" else []})
    if how == "update":
        graph.invoke({"messages": []}, THREAD)
        graph.update_state(THREAD, {"messages": [given]})
    else:
        graph.invoke({"messages": {"input": given, "inputs": [given], "node": []}[how]}, THREAD)
    edit(store, 0, with_data(content="[redacted]"))
    assert SECRET not in repr([*graph.checkpointer.list(THREAD), store.load(KEY)])


def call(arguments):
    function = {"name": "pay", "arguments": arguments}
    return {"id": "call-1", "type": "function", "function": function}


AI, TOOL = {"role": "assistant", "content": None}, {"role": "tool", "tool_call_id": "call-1"}
DICTS = {
    "extra key": {"role": "user", "content": "Hi", "note": SECRET},
    "both kinds of extra key": {**AI, "note": SECRET, "additional_kwargs": {"more": SECRET}},
    "developer": {"role": "developer", "content": "", "additional_kwargs": {"more": SECRET}},
    "compact arguments": {**AI, "tool_calls": [call(f'{{"card":"{SECRET}","of":"Zoë"}}')]},
    "spaced arguments": {**AI, "tool_calls": [call(json.dumps({"card": SECRET, "of": "Zoë"}))]},
    "parsed arguments": {**AI, "tool_calls": [call({"card": SECRET})]},
    "call with no type": {**AI, "tool_calls": [{"id": "1", "name": "f", "args": {"a": SECRET}}]},
    "invalid call": {
        **AI,
        "invalid_tool_calls": [
            {"type": "invalid_tool_call", "id": "1", "name": "f", "args": SECRET, "error": None}
        ],
    },
    "bytes": {**TOOL, "content": "", "artifact": SECRET.encode()},
    "result as a dict": {**TOOL, "content": {"card": SECRET}},
    "serialized": dumpd(HumanMessage(SECRET, id="1")),
}


@pytest.mark.parametrize("given", DICTS.values(), ids=DICTS)
def test_an_edit_reaches_all_of_a_message_given_as_a_dict(given):
    store, theirs = hs.open("memory://"), chain(InMemorySaver())
    for graph in (theirs, chain(saver(store))):
        graph.invoke({"messages": [given]}, THREAD)
    assert comparable(history(store)) == comparable(theirs.get_state_history(THREAD))
    edit(store, 0, lambda old: {"role": "assistant", "content": "Gone", "id": old["data"]["id"]})
    assert SECRET not in repr([*saver(store).list(THREAD), store.load(KEY), stored(store)])


def test_arguments_in_an_unusual_spelling_keep_their_meaning_and_follow_an_edit():
    store = hs.open("memory://")
    given = {**AI, "tool_calls": [call(f'{{ "card" : "{SECRET}" }}')]}
    chain(saver(store)).invoke({"messages": [given]}, THREAD)

    def calls():
        return history(store)[-1].tasks[0].result["messages"][0]["tool_calls"]

    assert calls() == [call(f'{{"card":"{SECRET}"}}')]
    edit(store, 0, with_data(tool_calls=[{"id": "call-1", "name": "pay", "args": {"card": 0}}]))
    assert calls() == [call('{"card":0}')]


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_an_edit_reaches_the_arguments_that_an_agent_sent_to_its_tools(durability):
    def pay(card: str):
        """Pay."""
        return f"Paid with {len(card)} characters"

    class Model(FakeMessagesListChatModel):
        def bind_tools(self, tools, **options):
            return self

    store, asked = hs.open("memory://"), {"id": "1", "name": "pay", "args": {"card": SECRET}}
    model = Model(responses=[AIMessage("", tool_calls=[asked]), AIMessage("Done")])
    for given in (say("Pay"), None):
        agent = create_agent(model, [pay], checkpointer=saver(store), interrupt_before=["tools"])
        state = agent.invoke(given, THREAD, durability=durability)
    assert texts(state)[2] == "Paid with 14 characters"
    edit(store, 1, with_data(tool_calls=[{**asked, "args": {"card": "[redacted]"}}]))
    assert SECRET not in repr([*saver(store).list(THREAD), store.load(KEY), stored(store)])


def test_an_edit_reaches_subgraphs_that_ran_with_nothing_cached():
    store = hs.open("memory://")
    graph = chain(saver(store, cache_bytes=0), chain(None, lambda _: say(SECRET)))
    graph.invoke(say(SECRET), THREAD, durability="sync")
    for index in (0, 1):
        edit(store, index, with_data(content="[redacted]"))
    assert SECRET not in repr([*graph.checkpointer.list(THREAD), store.load(KEY)])


@pytest.mark.parametrize("durability", ["sync", "exit"])
@pytest.mark.parametrize("pruned", [False, True])
@pytest.mark.parametrize("cache_bytes", [0, 2**20])
@pytest.mark.parametrize("then", [answer, chain(None)], ids=["node", "subgraph"])
def test_a_run_under_way_does_not_undo_an_edit(then, cache_bytes, pruned, durability):
    store = hs.open("memory://")
    chain(saver(store)).invoke(say(SECRET), THREAD)

    def redact(state):
        edit(store, 0, with_data(content="[redacted]"))
        graph.checkpointer.prune([KEY.conversation] * pruned)
        graph.checkpointer.get_tuple(THREAD)
        return answer(state)

    graph = in_order(chain(saver(store, cache_bytes=cache_bytes), redact, then))
    graph.invoke(say("On"), THREAD, durability=durability)
    assert logged(store.load(KEY)) == texts(graph.get_state(THREAD).values)
    assert SECRET not in repr([store.load(KEY), stored(store)])


@pytest.mark.parametrize("state", [MessagesState, DeltaState])
@pytest.mark.parametrize("durability", ["sync", "exit"])
@pytest.mark.parametrize("cache_bytes", [0, 2**20])
def test_an_edit_wins_over_a_change_that_a_run_makes_to_its_older_copy(
    cache_bytes, durability, state
):
    store = hs.open("memory://")
    question = {"messages": [HumanMessage(SECRET, id="q")]}
    chain(saver(store), state=state).invoke(question, THREAD)

    def redact_and_change(values):
        edit(store, 0, with_data(content="[redacted]"))
        return {"messages": [each.model_copy(update={"name": "x"}) for each in values["messages"]]}

    checkpointer = saver(store, cache_bytes=cache_bytes)
    graph = in_order(chain(checkpointer, redact_and_change, answer, state=state))
    graph.invoke({"messages": [HumanMessage("On", id="on")]}, THREAD, durability=durability)
    first, *rest = graph.get_state(THREAD).values["messages"]
    assert (first.content, [each.name for each in rest]) == ("[redacted]", ["x", "x", None])
    assert SECRET not in repr([store.load(KEY), stored(store)])


def test_a_saver_reads_a_backup_that_was_scrubbed_and_restored_at_the_same_version():
    store, backup = hs.open("memory://"), io.BytesIO()
    (graph := chain(saver(store))).invoke(say(SECRET), THREAD)
    store.export_file(backup, KEY.tenant)
    store.delete(KEY)
    store.import_file(io.BytesIO(backup.getvalue().replace(SECRET.encode(), b"[redacted]")))
    assert texts(graph.get_state(THREAD).values)[0] == "[redacted]"


def test_an_edit_that_leaves_out_a_needed_field_is_named_with_its_remedy():
    store = hs.open("memory://")
    (graph := chain(saver(store))).invoke(say("Hi"), THREAD)
    store.edit(KEY, 1, {"role": "tool", "content": "[redacted]"}, expected=hs.ANY)
    with pytest.raises(hs.UnreadableError, match=r"tool_call_id.*store\.edit\(key, 1, "):
        graph.get_state(THREAD)
    store.edit(KEY, 1, message_to_dict(ToolMessage("-", tool_call_id="1")), expected=hs.ANY)
    assert texts(graph.get_state(THREAD).values) == ["Hi", "-"]


def test_an_update_under_way_does_not_undo_an_edit():
    store = hs.open("memory://")
    chain(saver(store)).invoke(say(SECRET), THREAD)
    slow = saver(store, cache_bytes=0)

    def load(config, original=slow.get_tuple):
        found = original(config)
        edit(store, 0, with_data(content="[redacted]"))
        return found

    slow.get_tuple = load
    chain(slow).update_state(THREAD, say("On"))
    assert logged(store.load(KEY)) == ["[redacted]", "Answer 1", "On"]


def test_an_edit_is_noticed_after_another_process_has_run():
    store = hs.open("memory://")
    graph = talk(store, 1)
    edit(store, 0, with_data(content="[redacted]"))
    talk(store, 1)
    assert texts(graph.get_state(THREAD).values)[0] == "[redacted]"


def test_a_rename_or_a_message_from_outside_does_not_disturb_the_thread():
    store = hs.open("memory://")
    graph = talk(store, 1)
    store.update(KEY, metadata={"title": "Orders"})
    store.with_schema(SCHEMA).append(KEY, [message_to_dict(AIMessage("Aside"))])
    assert texts(graph.invoke(say("On"), THREAD)) == ["Question 0", "Answer 1", "On", "Answer 3"]
    assert texts(history(store)[0].values) == ["Question 0", "Answer 1", "On", "Answer 3"]


@pytest.mark.parametrize("added", [0, 1])
def test_a_log_that_was_cut_is_refused_and_not_misread(added):
    store = hs.open("memory://")
    graph = talk(store, 2)
    _, *rest = store.page(KEY, limit=10)
    new = [message_to_dict(AIMessage("New"))] * added
    store.with_schema(SCHEMA).replace(KEY, [*rest, *new], start=0, expected=hs.ANY)
    for each in (graph, chain(saver(store))):
        with pytest.raises(hs.UnreadableError, match="removed from its log"):
            each.invoke(say("On"), THREAD)
    graph.checkpointer.prune([KEY.conversation], strategy="delete")
    assert texts(graph.invoke(say("On"), THREAD)) == ["On", "Answer 1"]


def test_checkpoints_from_another_saver_keep_their_times_and_versions():
    old, store, then = InMemorySaver(), hs.open("memory://"), datetime(2025, 3, 1, tzinfo=UTC)
    with time_machine.travel(then, tick=False):
        for text in ("One", "Two"):
            chain(old).invoke(say(text), THREAD)
        chain(old).invoke(say("Instead"), list(old.list(THREAD))[3].config)
    for each in reversed(list(old.list(THREAD))):
        new, versions = saver(store), each.checkpoint["channel_versions"]
        config = new.put(each.parent_config or THREAD, each.checkpoint, each.metadata, versions)
        for task in {task for task, _, _ in each.pending_writes}:
            new.put_writes(config, [w[1:] for w in each.pending_writes if w[0] == task], task)
    assert list(saver(store).list(THREAD)) == list(old.list(THREAD))
    assert {item.created_at for item in store.page(KEY, limit=10)} == {then}
    assert store.head(KEY).updated_at == then
    assert texts(chain(saver(store)).invoke(say("On"), THREAD))[2::2] == ["Instead", "On"]
