"""Bytes and round trips, counted at the driver."""

import gc
import random
import tracemalloc
from typing import NotRequired

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import MessagesState

import historystore as hs
from historystore.memory import MemoryDriver
from tests.adapters.langgraph_saver.graphs import KEY, THREAD, answer, chain, saver, say, texts


class Counting(MemoryDriver):
    def __init__(self):
        super().__init__()
        self.reset()

    def reset(self):
        self.reads = self.writes = self.bytes_read = 0

    async def read(self, key, query):
        self.reads += 1
        if snapshot := await super().read(key, query):
            self.bytes_read += sum(len(each or b"") for each in snapshot.slots.values())
            self.bytes_read += sum(len(each.record) for each in snapshot.commits)
        return snapshot

    async def append(self, *args):
        self.writes += 1
        return await super().append(*args)

    async def swap(self, *args):
        self.writes += 1
        return await super().swap(*args)


@pytest.fixture
def driver():
    return Counting()


def noise(size, seed):
    return random.Random(seed).randbytes(size // 2).hex()


def json_bytes(store):
    records = [each.value for each in store.records(KEY)]
    return len(repr([store.load(KEY).messages, store.load(KEY).state, records]))


def put(checkpointer, parent, **values):
    return checkpointer.put(parent, {**empty_checkpoint(), "channel_values": values}, {}, {})


async def test_a_step_is_one_round_trip(driver):
    graph = chain(saver(hs.AsyncStore(driver)))
    for _ in range(10):
        await graph.ainvoke(say("Go"), THREAD)
    driver.reset()
    for _ in range(10):
        await graph.ainvoke(say("Go"), THREAD, durability="sync")
    assert driver.writes == 30
    assert driver.reads <= 10 + 10  # a head for each turn, and pages when checkpoints move


@pytest.mark.parametrize(
    "kind", ["plain", pytest.param("edited", marks=pytest.mark.extended), "trimmed"]
)
def test_bytes_grow_with_the_messages(kind):
    store, config, messages, sizes = hs.open("memory://"), THREAD, [], []
    checkpointer = saver(store)
    turns = 1600 if kind == "edited" else 160
    for n in range(turns):
        messages = [
            *messages,
            HumanMessage("Question", id=f"q{n}"),
            AIMessage("Answer", id=f"a{n}"),
        ]
        if kind == "edited" and n:
            messages[-3] = AIMessage("Cleared", id=f"a{n - 1}")
        config = put(
            checkpointer, config, messages=messages[-20:] if kind == "trimmed" else messages
        )
        if n + 1 in (turns // 4, turns):
            sizes.append(json_bytes(store))
    assert sizes[1] < 5 * sizes[0]
    checkpointer.prune([KEY.conversation])
    assert saver(store).get(THREAD)["channel_values"]["messages"][-20:] == messages[-20:]


def test_a_list_comes_back_in_order_however_it_was_changed():
    store, chance, config = hs.open("memory://"), random.Random(1), THREAD
    checkpointer, messages = saver(store), [AIMessage("Said", id=str(n)) for n in range(300)]
    put(checkpointer, config, messages=messages)
    chance.shuffle(messages)
    for n in range(40):
        at = chance.choice([0, chance.randrange(len(messages)), len(messages) - 1])
        messages[at : at + chance.randrange(3)] = [AIMessage("New", id=f"new-{n}")]
        config = put(checkpointer, config, messages=messages)
        if n % 10 == 9:
            checkpointer.prune([KEY.conversation])
            assert saver(store).get(THREAD)["channel_values"]["messages"] == messages
        assert checkpointer.get(THREAD)["channel_values"]["messages"] == messages


def test_a_large_channel_is_stored_once_while_it_stays_the_same():
    class State(MessagesState):
        file: NotRequired[str]

    store, file = hs.open("memory://"), noise(200_000, 1)
    chain(saver(store), lambda _: {"file": file}, state=State).invoke(say("Go"), THREAD)
    for _ in range(5):
        graph = chain(saver(store), chain(None, state=State), state=State)
        assert graph.invoke(say("Go"), THREAD)["file"] == file
    assert json_bytes(store) < 1.3 * len(file)


def test_a_trimmed_thread_reads_only_what_it_kept(driver):
    messages = [HumanMessage(noise(200, n), id=str(n)) for n in range(10_000)]
    checkpointer, config = saver(hs.Store(driver)), THREAD
    for stop in range(100, 10_001, 100):
        config = put(checkpointer, config, messages=messages[stop - 100 : stop])
    put(checkpointer, config, messages=(kept := [messages[0], *messages[-19:]]))
    driver.reset()
    assert saver(hs.Store(driver)).get(THREAD)["channel_values"]["messages"] == kept
    assert driver.reads <= 3
    assert driver.bytes_read < 60_000  # of 1,300,000


@pytest.mark.extended
def test_a_subgraphs_checkpoint_is_read_without_the_others(driver):
    checkpointer = saver(hs.Store(driver))
    configs = [
        {"configurable": {"thread_id": "chat-1", "checkpoint_ns": f"n:{n}"}} for n in range(3000)
    ]
    for n, config in enumerate(configs):
        put(checkpointer, config, messages=[AIMessage(str(n), id=str(n))], notes=noise(1400, n))
    driver.reset()
    assert texts(saver(hs.Store(driver)).get(configs[700])["channel_values"]) == ["700"]
    assert driver.reads <= 7
    # Records come in whole pages: one for its id, and up to two each for its folder and messages.
    assert driver.bytes_read < 5 * 256 * 1024  # of 2,900,000


@pytest.mark.parametrize("namespace", ["", "inner"])
async def test_a_listing_with_a_limit_reads_only_the_newest_checkpoints(namespace, monkeypatch):
    store, configs = hs.open_async("memory://"), []
    checkpointer = saver(store)
    thread = {"configurable": {"thread_id": "chat-1", "checkpoint_ns": namespace}}
    for _ in range(700):
        configs.insert(0, await checkpointer.aput(thread, empty_checkpoint(), {}, {}))
    whole, read = [each async for each in store.records(KEY)], []

    async def records(self, *args, original=hs.AsyncStore.records):
        async for each in original(self, *args):
            read.append(each)
            yield each

    monkeypatch.setattr(hs.AsyncStore, "records", records)
    for before, first in [(None, 0), (configs[600], 601)]:
        read.clear()
        found = saver(store).alist(thread, before=before, limit=20)
        assert [each.config async for each in found] == configs[first : first + 20]
        assert 0 < len(read) < 0.4 * len(whole)


def test_checkpoints_are_found_and_listed_whatever_order_they_came_in():
    store, chance = hs.open("memory://"), random.Random(1)
    ours, theirs = saver(store), InMemorySaver()
    ids = [f"{n:015}" for n in chance.sample(range(30_000), 300)]
    for n, id in enumerate(ids):
        config = {"configurable": {"thread_id": "chat-1", "checkpoint_ns": ""}}
        earlier = {"configurable": config["configurable"] | {"checkpoint_id": ids[n // 2]}}
        checkpoint = {**empty_checkpoint(), "id": id}
        for each in (ours, theirs):
            each.put(config, checkpoint, {"step": n}, {})
            each.put_writes(earlier, [("notes", n)], f"task-{n:03}")
    for each in (ours, saver(store)):
        assert list(each.list(THREAD)) == (expected := list(theirs.list(THREAD)))
        assert [each.get_tuple(one.config) for one in expected[::30]] == expected[::30]
        assert list(each.list(expected[100].config)) == [expected[100]]
        assert list(each.list(THREAD, before=expected[100].config)) == expected[101:]


def test_a_step_of_an_agent_adds_few_bytes_beside_its_messages():
    store = hs.open("memory://")
    graph = chain(saver(store))
    for _ in range(30):
        graph.invoke(say("Go"), THREAD)
    assert len(repr([each.value for each in store.records(KEY)])) < 90 * 200


async def test_a_thread_too_large_for_the_cache_is_read_once_in_a_run(driver):
    graph = chain(saver(hs.AsyncStore(driver), cache_bytes=0), answer, answer, answer)
    await graph.ainvoke(say("Go"), THREAD, durability="sync")
    assert driver.reads <= 3


def reads_of_a_get(driver, checkpointer, config):
    driver.reset()
    checkpointer.get(config)
    return driver.reads


def test_a_thread_too_large_for_the_cache_leaves_the_others_in_it(driver):
    checkpointer = saver(hs.Store(driver), cache_bytes=2**20)
    put(checkpointer, THREAD, messages=[AIMessage("Small", id="1")])
    large = {"configurable": {"thread_id": "large"}}
    put(checkpointer, large, messages=[AIMessage(noise(2**20, 1), id="1")])
    assert reads_of_a_get(driver, checkpointer, THREAD) == 1


def test_a_thread_that_is_pruned_after_each_turn_does_not_fill_the_cache(driver):
    checkpointer, config = saver(hs.Store(driver), cache_bytes=2**20), THREAD
    other = {"configurable": {"thread_id": "other"}}
    put(checkpointer, other, messages=[AIMessage("Small", id="1")])
    for _ in range(10):
        config = put(checkpointer, config, messages=[AIMessage(noise(50_000, 1), id="1")])
        checkpointer.prune([KEY.conversation])
    assert reads_of_a_get(driver, checkpointer, other) == 1


def test_the_cache_is_bounded(tmp_path):
    checkpointer = saver(hs.open(tmp_path, cache_bytes=0), cache_bytes=2**20)
    put(checkpointer, THREAD)
    tracemalloc.start()
    try:
        for n in range(60):
            config = {"configurable": {"thread_id": n}}
            put(checkpointer, config, messages=[AIMessage(noise(100_000, n), id="1")])
            checkpointer.get(config)
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < 2 * 2**20
    finally:
        tracemalloc.stop()
