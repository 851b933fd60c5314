"""Two runs on one thread never lose a turn in silence."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain_core.messages import AIMessage
from langgraph.types import Command, interrupt

import historystore as hs
from tests.adapters.langgraph_saver.graphs import (
    KEY,
    THREAD,
    DeltaState,
    answer,
    chain,
    in_order,
    logged,
    saver,
    say,
    stored,
    texts,
)


def interrupted_by(action, then=answer):
    def node(state):
        action()
        return then(state)

    return node


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize("earlier_turns", [0, 1])
@pytest.mark.parametrize("same_saver", [False, True])
async def test_of_two_runs_that_start_together_one_is_refused(
    store, same_saver, earlier_turns, durability
):
    first = saver(store)
    savers, both_loaded = [first, first if same_saver else saver(store)], asyncio.Barrier(2)
    for _ in range(earlier_turns):
        await chain(first).ainvoke(say("Before"), THREAD)
    for each in set(savers):

        async def load(config, original=each.aget_tuple):
            found = await original(config)
            await both_loaded.wait()
            return found

        each.aget_tuple = load
    runs = [
        chain(each).ainvoke(say(f"Tab {n}"), THREAD, durability=durability)
        for n, each in enumerate(savers)
    ]
    outcomes = await asyncio.gather(*runs, return_exceptions=True)
    [refused] = [each for each in outcomes if isinstance(each, Exception)]
    [finished] = [each for each in outcomes if each is not refused]
    assert isinstance(refused, hs.ConflictError)
    state = await chain(saver(store)).aget_state(THREAD)
    assert texts(state.values) == texts(finished) == logged(await store.load(KEY))


@pytest.mark.parametrize("durability", ["sync", "exit"])
@pytest.mark.parametrize("then", [answer, lambda _: interrupt("Sure?")], ids=["answers", "pauses"])
@pytest.mark.parametrize("by_id", [False, True])
def test_a_run_that_is_overtaken_is_told(by_id, then, durability):
    store = hs.open("memory://")
    other = chain(saver(store))
    other.invoke(say("Before"), THREAD)
    config = other.get_state(THREAD).config if by_id else THREAD
    slow = chain(saver(store), interrupted_by(lambda: _elsewhere(other, say("Quick")), then))
    with pytest.raises(hs.ConflictError, match="Another run"):
        in_order(slow).invoke(say("Slow"), config, durability=durability)
    assert texts(other.get_state(THREAD).values)[-2] == "Quick"


@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_a_run_that_is_overtaken_adds_nothing_to_the_others_delta_channel(durability):
    store, seen = hs.open("memory://"), []
    other = chain(saver(store), state=DeltaState)
    other.invoke(say("Before"), THREAD)
    overtake = interrupted_by(lambda: seen.append(_elsewhere(other, say("Quick"))))
    with pytest.raises(hs.ConflictError, match="Another run"):
        chain(saver(store), overtake, state=DeltaState).invoke(
            say("Slow"), THREAD, durability=durability
        )
    assert [other.get_state(THREAD).values] == seen
    assert logged(store.load(KEY)) == texts(seen[0])


def test_an_update_that_is_overtaken_is_told():
    store = hs.open("memory://")
    other, slow = chain(saver(store)), saver(store)
    other.invoke(say("Before"), THREAD)

    def load(config, original=slow.get_tuple):
        found = original(config)
        _elsewhere(other, say("Quick"))
        return found

    slow.get_tuple = load
    with pytest.raises(hs.ConflictError, match="Another run"):
        chain(slow).update_state(THREAD, say("Slow"))


def _elsewhere(graph, given, config=THREAD):
    """In a thread of its own, or LangGraph would take it for a subgraph."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(graph.invoke, given, config).result()


@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_a_run_does_not_bring_back_an_erased_user(durability):
    store = hs.open("memory://")
    chain(saver(store)).invoke(say("Before"), THREAD)
    graph = chain(saver(store), interrupted_by(lambda: store.erase_user(KEY.tenant, KEY.user)))
    with pytest.raises(hs.ConflictError, match="deleted"):
        graph.invoke(say("Go"), THREAD, durability=durability)
    assert store.head(KEY) is None


@pytest.mark.parametrize(
    "then", [chain(None).invoke, lambda _: interrupt("Sure?")], ids=["subgraph", "pause"]
)
@pytest.mark.parametrize("by_saver", [False, True])
@pytest.mark.parametrize("cache_bytes", [0, 2**20])
def test_a_subgraph_or_a_pause_is_told_that_its_thread_was_deleted(cache_bytes, by_saver, then):
    store = hs.open("memory://")
    checkpointer = saver(store, cache_bytes=cache_bytes)

    def delete():
        if by_saver:
            checkpointer.delete_thread(KEY.conversation)
        else:
            store.erase_user(KEY.tenant, KEY.user)

    graph = chain(checkpointer, interrupted_by(delete, then))
    with pytest.raises(hs.ConflictError, match="deleted"):
        graph.invoke(say("Go"), THREAD, durability="sync")
    assert store.head(KEY) is None
    again = chain(checkpointer, chain(None))
    assert texts(again.invoke(say("New"), THREAD)) == ["New", "Answer 1"]


@pytest.mark.parametrize("durability", ["sync", "exit"])
@pytest.mark.parametrize("inner", [None, True], ids=["subgraph", "subgraph with memory"])
@pytest.mark.parametrize("by_id", [False, True])
@pytest.mark.parametrize("thread_id", ["7", 7])
def test_an_old_run_writes_nothing_into_a_new_thread_of_the_same_id(
    thread_id, by_id, inner, durability
):
    store, config = hs.open("memory://"), {"configurable": {"thread_id": thread_id}}
    checkpointer, heads = saver(store, cache_bytes=0), []
    key, other = KEY._replace(conversation="7"), chain(checkpointer)
    other.invoke(say("Before"), config)

    def start_afresh():
        store.erase_user(KEY.tenant, KEY.user)
        _elsewhere(other, say("New"), {"configurable": {"thread_id": "7"}})
        heads.append(store.head(key))

    graph = chain(checkpointer, interrupted_by(start_afresh, chain(inner).invoke))
    at = other.get_state(config).config["configurable"] if by_id else {}
    with pytest.raises(hs.ConflictError):
        graph.invoke(
            say("Old"), {"configurable": {**at, "thread_id": thread_id}}, durability=durability
        )
    assert [store.head(key)] == heads


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize("resuming", [False, True])
async def test_a_refused_run_leaves_no_writes_for_a_delta_channel(resuming, durability):
    def ask(state):
        return {"messages": [AIMessage(interrupt("Sure?"))]} if resuming else answer(state)

    def graph(checkpointer):
        return chain(checkpointer, ask, state=DeltaState)

    store, both_loaded = hs.open("memory://"), asyncio.Barrier(2)
    graph(saver(store)).invoke(say("Before"), THREAD)
    tried = [asyncio.Event(), asyncio.Event()]

    async def run(number):
        """Both send their writes before either sends a checkpoint, and the second's comes first."""
        each = saver(store)

        async def load(config, original=each.aget_tuple):
            found = await original(config)
            await both_loaded.wait()
            return found

        async def put_writes(*args, original=each.aput_writes):
            if number:
                await tried[0].wait()
            try:
                await original(*args)
            finally:
                tried[number].set()

        async def put(*args, original=each.aput):
            if not number:
                await asyncio.wait([runs[1]])
            return await original(*args)

        each.aget_tuple, each.aput_writes, each.aput = load, put_writes, put
        given = Command(resume=f"Tab {number}") if resuming else say(f"Tab {number}")
        return await graph(each).ainvoke(given, THREAD, durability=durability)

    runs = [asyncio.create_task(run(number)) for number in (0, 1)]
    outcomes = await asyncio.gather(*runs, return_exceptions=True)
    [refused] = [n for n in (0, 1) if isinstance(outcomes[n], hs.ConflictError)]
    state = graph(saver(store)).get_state(THREAD).values
    assert texts(state) == texts(outcomes[1 - refused]) == logged(store.load(KEY))
    assert f"Tab {refused}" not in stored(store)


@pytest.mark.parametrize("durability", ["sync", "exit"])
@pytest.mark.parametrize("resuming", [False, True])
def test_a_run_overtaken_between_its_writes_and_its_checkpoint_adds_nothing_to_the_state(
    resuming, durability
):
    def ask(state):
        return {"messages": [AIMessage(interrupt("Sure?"))]} if resuming else answer(state)

    def given(text):
        return Command(resume=text) if resuming else say(text)

    store, seen = hs.open("memory://"), []
    other, slow = chain(saver(store), ask, state=DeltaState), saver(store)
    other.invoke(say("Before"), THREAD)

    def put(*args, original=slow.put):
        seen.append(_elsewhere(other, given("Quick")))
        return original(*args)

    slow.put = put
    graph = in_order(chain(slow, ask, state=DeltaState))
    with pytest.raises(hs.ConflictError, match="Another run"):
        graph.invoke(given("Slow"), THREAD, durability=durability)
    assert [other.get_state(THREAD).values] == seen


def test_a_run_that_the_saver_cannot_follow_works_and_is_warned():
    wrapped = saver(hs.open("memory://"))
    wrapped.get_tuple = lambda config, inner=wrapped.get_tuple: inner(
        {**config, "configurable": dict(config["configurable"])}
    )
    graph = chain(wrapped, chain(None, lambda _: say(interrupt("Sure?"))))
    for given in say("Go"), Command(resume="Yes"):
        with pytest.warns(RuntimeWarning, match="two runs at once"):
            state = graph.invoke(given, THREAD)
    assert texts(state) == ["Go", "Yes"]


def test_reading_a_thread_leaves_the_callers_config_as_it_was():
    graph, config = chain(saver(hs.open("memory://"))), {**THREAD, "recursion_limit": 9}
    graph.invoke(say("Go"), config)
    graph.update_state(config, say("On"))
    assert graph.get_state(config).config["configurable"].keys() == {
        "thread_id",
        "checkpoint_ns",
        "checkpoint_id",
    }
    assert config["configurable"] == {"thread_id": KEY.conversation}


def test_runs_that_hold_the_turn_wait_for_each_other(tmp_path):
    start = threading.Barrier(3)

    def process(number):
        with hs.open(tmp_path) as store:
            graph = chain(None)
            start.wait()
            for n in range(4):
                with store.turn(KEY, timeout=200) as turn:
                    graph.copy({"checkpointer": saver(turn)}).invoke(say(f"{number}.{n}"), THREAD)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(process, range(3)))
    with hs.open(tmp_path) as store:
        said = texts(chain(saver(store)).get_state(THREAD).values)
        assert len(said) == 24
        assert said == logged(store.load(KEY))


async def test_the_turn_can_be_held_around_a_graph_that_was_built_before(store):
    graph = chain(saver(store))

    async def run(text):
        async with store.turn(KEY, timeout=200):
            await graph.ainvoke(say(text), THREAD)

    await asyncio.gather(*map(run, "abc"))
    assert len(texts((await graph.aget_state(THREAD)).values)) == 6


async def test_a_sync_subgraph_in_an_async_node_does_not_wait_for_the_loop_that_it_blocks(store):
    inner = chain(None)

    async def node(state):
        return inner.invoke(state)

    assert len(texts(await chain(saver(store), node).ainvoke(say("Go"), THREAD))) == 2


def test_a_machine_whose_clock_is_behind_still_moves_the_thread_on(monkeypatch):
    graph = chain(saver(hs.open("memory://")))
    graph.invoke(say("One"), THREAD)
    monkeypatch.setattr("langgraph.checkpoint.base.id._last_v6_timestamp", None)
    with monkeypatch.context() as patch:
        now = time.time_ns
        patch.setattr(
            "langgraph.checkpoint.base.id.time",
            type("Slow", (), {"time_ns": lambda: now() - 10**11}),
        )
        graph.invoke(say("Two"), THREAD)
    assert texts(graph.get_state(THREAD).values)[2] == "Two"
