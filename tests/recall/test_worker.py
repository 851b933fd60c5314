import asyncio
import threading
import time
from contextlib import suppress
from itertools import count, product

import pytest

import historystore as hs
from historystore_recall import AsyncRecall, Recall, render
from tests.recall.support import ADA, KEY, OTHER, embed, extract_city, texts
from tests.support.stores import AtStep, Interrupted, Killed, kill, said

MANY = [f"message {number}" for number in range(70)]


def counted(recall):
    return {memory.text: memory.repeats for memory in recall.memories(**ADA)}


def test_each_message_is_remembered_once_with_its_own_time(store, open_recall):
    head = store.append(KEY, said(*MANY))
    store.append(OTHER._replace(tenant="other"), said("not ours"))
    assert open_recall().catch_up("acme", agent="chef") == hs.Report(examined=1, changed=1)
    store.append(KEY, said("message 0", "new"))
    assert [open_recall().catch_up("acme").changed for _ in range(2)] == [1, 0]
    assert counted(open_recall()) == dict.fromkeys([*MANY, "new"], 1) | {"message 0": 2}
    first = open_recall().memories(**ADA)[0]
    assert (first.time, first.agent) == (head.updated_at, "chef")
    assert open_recall().memories(tenant="other", user="ada") == []


def at_every_step(action, messages):
    """Run a worker with `action(store)` at each step in turn, and yield the store after it."""
    for step in count():
        store = hs.open("memory://")
        store.append(KEY, said(*messages))
        hook = AtStep(step, lambda store=store: action(store))
        try:
            Recall(hs.Store(Interrupted(store, hook)), extract=extract_city).catch_up()
        except Killed:
            Recall(store, extract=extract_city).catch_up()
        if not hook.reached:
            return
        yield store


@pytest.mark.parametrize(
    "action",
    [lambda store: kill(), lambda store: Recall(store, extract=extract_city).catch_up()],
    ids=["crash", "second worker"],
)
def test_nothing_is_lost_or_doubled(action):
    for store in at_every_step(action, ["I live in Bengaluru", *MANY]):
        expected = dict.fromkeys(["I live in Bengaluru", "home_city: Bengaluru", *MANY], 1)
        assert counted(Recall(store)) == expected


REMOVALS = {
    "replace": lambda store: store.replace(KEY, said("redacted"), start=1, expected=hs.ANY),
    "delete": lambda store: store.delete(KEY),
    "erase": lambda store: store.erase_user(**ADA),
}


@pytest.mark.parametrize("remove", REMOVALS.values(), ids=REMOVALS)
@pytest.mark.parametrize("earlier", [False, True], ids=["first batch", "later batch"])
def test_what_is_removed_while_it_works_is_never_stored_again(remove, earlier):
    """At no step after the removal, so that a crash cannot leave it either."""
    for step in count():
        store = hs.open("memory://")
        store.append(KEY, said("hello"))
        if earlier:
            Recall(store).catch_up()
        store.append(KEY, said("I live in Bengaluru"))
        removal = AtStep(step, lambda store=store: remove(store))

        def hook(store=store, removal=removal):
            removal()
            if removal.reached and "Bengaluru" in repr(store.derived(**ADA)):
                pytest.fail("The removed text is among the memories.")

        Recall(hs.Store(Interrupted(store, hook)), extract=extract_city).catch_up()
        if not removal.reached:
            break


@pytest.mark.parametrize("remove", REMOVALS.values(), ids=REMOVALS)
def test_a_pass_in_the_midst_of_a_removal_leaves_nothing_of_what_is_removed(remove):
    for step in count():
        store = hs.open("memory://")
        Recall(store).set_fact(**ADA, subject="age", value=30)
        store.append(KEY, said("hello", "I live in Bengaluru"))
        worker = AtStep(step, Recall(store).catch_up)
        remove(hs.Store(Interrupted(store, worker)))
        assert "Bengaluru" not in repr(store.derived(**ADA))
        if not worker.reached:
            break


@pytest.mark.parametrize("remove", REMOVALS.values(), ids=REMOVALS)
def test_nor_does_a_pass_that_takes_over_from_a_crashed_one(remove):
    for step, crash in product(range(8), range(24)):
        store = hs.open("memory://")
        store.append(KEY, said("hello", "I live in Bengaluru"))

        def passes(store=store, crash=crash):
            with suppress(Killed):
                Recall(hs.Store(Interrupted(store, AtStep(crash, kill)))).catch_up()
            Recall(store).catch_up()

        remove(hs.Store(Interrupted(store, AtStep(step, passes))))
        assert "Bengaluru" not in repr(store.derived(**ADA))


def test_a_rewrite_neither_doubles_the_kept_nor_brings_back_the_forgotten(store, recall):
    store.append(KEY, said("secret", *MANY))
    recall.catch_up()
    recall.forget(recall.memories(**ADA)[-1].id, **ADA)
    store.replace(KEY, said("redacted", *MANY), start=0, expected=hs.ANY)
    recall.catch_up()
    assert counted(recall) == dict.fromkeys(["redacted", *MANY[:-1]], 1)


def test_it_skips_what_was_remembered_inline_and_quotations_of_memories(store, recall):
    store.append(KEY, said("tea"))
    recall.remember(KEY, said("tea"))
    store.append(OTHER, render(recall.search("tea", **ADA)))
    recall.catch_up()
    assert counted(recall) == {"tea": 1}


def test_it_does_not_take_what_claudes_program_wrote_for_the_users_words(store, recall):
    def entry(text, **flags):
        return {"type": "user", "uuid": text, "message": said(text)[0], **flags}

    store.append(KEY, [entry("tea", isSidechain=False), entry("Caveat", isMeta=True)])
    store.append(OTHER, [entry("Search the menu", isSidechain=True)])
    recall.catch_up()
    assert counted(recall) == {"tea": 1}


def test_a_failure_is_reported_without_its_text_and_holds_up_nothing_else(store, open_recall):
    def picky(batch):
        if "hunter2" in batch:
            raise RuntimeError("cannot embed hunter2")
        return embed(batch)

    store.append(KEY, said("hunter2"))
    store.append(OTHER, said("fine"))
    [failure] = open_recall(embed=picky).catch_up().failures
    assert (failure.key, "hunter2" in failure.reason) == (KEY, False)
    open_recall().catch_up()
    assert counted(open_recall()) == {"hunter2": 1, "fine": 1}


def test_a_turn_does_not_wait_for_an_embedding():
    store, embedding, released = hs.open("memory://"), threading.Event(), threading.Event()

    def slow(batch):
        embedding.set()
        released.wait()
        return embed(batch)

    recall = Recall(store, embed=slow)
    with recall.follow(interval=0.001):
        store.append(KEY, said("one"))
        embedding.wait()
        store.append(KEY, said("two"))
        released.set()
        while texts(recall.memories(**ADA)) != ["one", "two"]:
            time.sleep(0.005)


async def test_it_follows_in_a_task_until_the_block_ends():
    store = hs.open_async("memory://")
    recall, tasks = AsyncRecall(store, embed=embed), asyncio.all_tasks()
    with recall.follow("acme", interval=0.001):
        [task] = asyncio.all_tasks() - tasks
        await store.with_schema(hs.Schema("chat")).append(KEY, said("one"))
        while not await recall.memories(**ADA):
            await asyncio.sleep(0.005)
    await asyncio.wait([task])
    assert task.cancelled()
