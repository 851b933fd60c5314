"""What has been removed or forgotten does not come back, whatever runs beside or after that."""

import random
from itertools import permutations

import pytest

import historystore as hs
from historystore_recall import Recall
from tests.recall.support import ADA, KEY, OTHER, embed, extract_city, texts
from tests.support.stores import said

SECRET = "I live in Bengaluru"
FORK = KEY._replace(conversation="fork")


def during_embed(store, action, **options):
    """A `Recall` whose first embedding waits until `action` has finished."""
    waiting = [action]

    def slow(batch):
        while waiting:
            waiting.pop()()
        return embed(batch)

    return Recall(store, embed=slow, **options)


def forget(store, text):
    recall = Recall(store)
    for memory in recall.memories(**ADA):
        if memory.text == text:
            recall.forget(memory.id, **ADA)


WHOLE = {
    "erase": lambda store: store.erase_user(**ADA),
    "erase the tenant": lambda store: store.erase_tenant("acme"),
    "delete": lambda store: store.delete(KEY),
    "clear": lambda store: store.replace(KEY, [], start=0, expected=hs.ANY),
}
PARTIAL = {
    "pop": lambda store: store.replace(KEY, [], start=1, expected=hs.ANY),
    "edit": lambda store: store.edit(KEY, 1, *said("redacted"), expected=hs.ANY),
}


@pytest.mark.parametrize("remove", WHOLE.values(), ids=WHOLE)
@pytest.mark.parametrize("appended", [False, True])
@pytest.mark.parametrize("call", ["remember", "set_fact"])
def test_what_waits_for_embed_while_its_source_goes_is_not_stored(remove, appended, call):
    store = hs.open("memory://")
    if appended:
        store.append(KEY, said(SECRET))
    recall = during_embed(store, lambda: remove(store), extract=extract_city)
    if call == "remember":
        assert recall.remember(KEY, said(SECRET)) == []
    else:
        recall.set_fact(**ADA, subject="home", value="Bengaluru", conversation=KEY.conversation)
    assert [entry for entry in store.derived(**ADA).entries if entry] == []
    assert len(recall.remember(KEY, said("said afterwards"))) == 1


def test_nor_is_a_fact_with_no_conversation_once_its_user_is_erased():
    store = hs.open("memory://")
    during_embed(store, lambda: store.erase_user(**ADA)).set_fact(**ADA, subject="pin", value=4711)
    assert store.driver.conversations == {}


@pytest.mark.parametrize("remove", PARTIAL.values(), ids=PARTIAL)
@pytest.mark.parametrize("inline", [True, False], ids=["inline", "worker"])
def test_a_redaction_meanwhile_takes_just_its_own_message_and_facts(remove, inline):
    store = hs.open("memory://")
    store.append(KEY, messages := said("hello", SECRET, "bye"))
    recall = during_embed(store, lambda: remove(store), extract=extract_city)
    recall.remember(KEY, messages) if inline else recall.catch_up()
    assert "Bengaluru" not in repr(store.derived(**ADA))
    assert "hello" in texts(recall.memories(**ADA))


def test_other_writes_meanwhile_take_nothing_away():
    store = hs.open("memory://")
    store.append(KEY, said("hello"))

    def busy():
        store.append(KEY, said("more"))
        store.update(KEY, metadata={"title": "Hi"})
        Recall(store).remember(OTHER, said("other"))
        store.delete(OTHER)

    assert len(during_embed(store, busy).remember(KEY, said("never appended"))) == 1
    assert texts(Recall(store).memories(**ADA)) == ["never appended"]


@pytest.mark.parametrize("inline", [True, False], ids=["inline", "worker"])
def test_a_repeat_that_waits_for_embed_while_the_text_is_forgotten_is_not_stored(inline):
    store = hs.open("memory://")
    Recall(store).remember(OTHER, said(SECRET))
    store.append(KEY, said(SECRET))
    recall = during_embed(store, lambda: forget(store, SECRET), extract=extract_city)
    recall.remember(KEY, said(SECRET)) if inline else recall.catch_up()
    assert recall.memories(**ADA) == []


STEPS = {
    "forget": lambda store: forget(store, SECRET),
    "fork": lambda store: store.fork(KEY, FORK),
    "catch up": lambda store: Recall(store, extract=extract_city).catch_up(),
    "delete": lambda store: store.delete(KEY),
    "rewrite": lambda store: store.replace(
        FORK, store.load(FORK).messages, start=0, expected=hs.ANY
    ),
}


def test_it_stays_forgotten_in_any_order_of_calls():
    for order in permutations(STEPS):
        at = order.index
        if at("fork") > min(at("delete"), at("rewrite")) or at("forget") > at("delete"):
            continue
        store = hs.open("memory://")
        Recall(store, extract=extract_city).remember(KEY, said(SECRET))
        store.append(KEY, said(SECRET, "tea"))
        for step in [*order, "catch up"]:
            STEPS[step](store)
        assert texts(Recall(store).memories(**ADA, superseded=True)) == ["tea"], order


@pytest.mark.parametrize("how", ["fact", "correction", "all"])
def test_a_fork_brings_back_no_forgotten_fact_and_no_corrected_text(how):
    store = hs.open("memory://")
    recall = Recall(store, extract=extract_city)
    store.append(KEY, said(SECRET))
    recall.catch_up()
    message, fact = recall.memories(**ADA)
    if how == "all":
        recall.forget_all(**ADA)
    elif how == "fact":
        recall.forget(fact.id, **ADA)
    else:
        recall.correct(message.id, "I moved", **ADA)
    before = texts(recall.memories(**ADA))
    store.fork(KEY, FORK)
    recall.catch_up()
    assert texts(recall.memories(**ADA)) == before


def test_what_is_said_again_after_it_was_forgotten_is_remembered():
    store = hs.open("memory://")
    recall = Recall(store, embed=embed)
    for say in (recall.remember, recall.remember, store.append):
        say(KEY, said(SECRET))
        recall.catch_up()
        assert texts(recall.memories(**ADA)) == [SECRET]
        forget(store, SECRET)


@pytest.mark.parametrize("compactions", [1, 2])
def test_a_compaction_that_repeats_old_messages_brings_nothing_back(compactions):
    store = hs.open("memory://")
    recall = Recall(store)
    store.append(KEY, said("tea", SECRET))
    recall.catch_up()
    forget(store, SECRET)
    for _ in range(compactions):
        store.compact(KEY, said("gist", SECRET), expected=hs.ANY)
    recall.catch_up()
    assert texts(recall.memories(**ADA)) == ["tea", "gist"]

    store.compact(KEY, said("tea"), expected=hs.ANY)
    store.append(KEY, said(SECRET))
    recall.catch_up()
    repeats = {each.text: each.repeats for each in recall.memories(**ADA)}
    assert (repeats["tea"], repeats[SECRET]) == (1, 1)


def test_an_edit_and_kept_items_change_just_their_own_memories():
    store = hs.open("memory://")
    recall = Recall(store)
    store.append(KEY, said("a", "b", "c", "d"))
    recall.catch_up()
    ids = {memory.text: memory.id for memory in recall.memories(**ADA)}
    store.edit(KEY, 1, *said("B"), expected=hs.ANY)
    store.replace(KEY, store.page(KEY, limit=9).items[1:], start=0, expected=hs.ANY)
    assert [memory.id for memory in recall.memories(**ADA)] == [ids["c"], ids["d"]]
    recall.catch_up()
    assert {each.text: each.repeats for each in recall.memories(**ADA)} == dict.fromkeys("Bcd", 1)


def scores(recall, query):
    return {hit.id: hit.score for hit in recall.search(query, **ADA, limit=100)}


@pytest.mark.parametrize("seed", range(3))
def test_a_process_that_follows_removals_answers_like_one_that_starts_afresh(seed):
    rng, store = random.Random(seed), hs.open("memory://")
    writer = Recall(store, embed=embed, extract=extract_city)
    reader = Recall(store, embed=embed)
    lines = [f"I {verb} {what}" for verb in ("like", "live in", "saw") for what in "ABCDEFGHJK"]
    for _ in range(120):
        key, dice = KEY._replace(conversation=str(rng.randrange(45))), rng.random()
        if dice < 0.65:
            store.append(key, messages := said(*rng.sample(lines, 2)))
            writer.remember(key, messages)
        elif dice < 0.8:
            store.delete(key)
        elif dice < 0.92 and store.head(key):
            store.edit(key, 0, *said("x"), expected=hs.ANY)
        elif known := writer.memories(**ADA):
            writer.forget(rng.choice(known).id, **ADA)
        if rng.random() < 0.3:
            fresh, query = Recall(store, embed=embed), rng.choice(lines)
            assert reader.memories(**ADA) == fresh.memories(**ADA)
            assert scores(reader, query) == pytest.approx(scores(fresh, query), rel=1e-4)
