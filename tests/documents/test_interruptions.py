"""Stop each kind of write at every step: for good, for a moment, or to let something else run."""

from itertools import count

import pytest
from msgspec.structs import replace

import historystore as hs
from tests.documents.items import KEY, TINY, Crash, Items, at_step, fill, open_store, said
from tests.support.stores import found_in

LARGE = [said("large", 20_000), *(said(f"n{number}", 30) for number in range(140))]
STATE, SEALING, OTHER = said("state", 15_000), [said("sealing", 450)], said("other", 450)

# Each: how many turns come first, the write, and the messages and state that it leaves.
WRITES = {
    "create": (0, lambda s: s.append(KEY, LARGE, idempotency_key="k"), lambda old: (LARGE, None)),
    "seal and merge": (
        24,
        lambda s: s.append(KEY, SEALING, idempotency_key="k"),
        lambda old: (old + SEALING, None),
    ),
    "large with state": (
        9,
        lambda s: s.append(KEY, LARGE, state=STATE, expected=hs.ANY, idempotency_key="k"),
        lambda old: (old + LARGE, STATE),
    ),
    "replace": (
        24,
        lambda s: s.replace(KEY, SEALING, start=2, expected=hs.ANY, idempotency_key="k"),
        lambda old: (old[:2] + SEALING, None),
    ),
    "delete": (24, lambda s: s.delete(KEY), lambda old: ([], None)),
}


@pytest.fixture(params=[TINY, replace(TINY, batch_bytes=5_000)], ids=["plain", "batched"])
def limits(request):
    return request.param


@pytest.fixture(params=WRITES)
def trials(request, limits):
    """`trials(action)` yields, for each step, a write that calls `action(items)` just before it."""
    turns, write, effect = WRITES[request.param]

    def each_step(action):
        for number in count():
            items = Items()
            old = fill(open_store(items, limits), turns)
            store = open_store(items, limits, at_step(number, lambda items=items: action(items)))
            yield items, store, write, (old, None), effect(old)
            if len(store.driver.steps) <= number:
                assert number > 2
                return

    return each_step


def contents(items):
    history = open_store(items).load(KEY)
    return history.messages, history.state


def crash(_):
    raise Crash


def test_a_crash_leaves_the_old_history_or_the_new_one_and_a_sweep_clears_up(trials):
    for items, store, write, old, new in trials(crash):
        try:
            write(store)
        except Crash:
            assert contents(items) in (old, new)
        survivor = contents(items)
        open_store(items).prune()
        assert not items.unnamed()
        assert contents(items) == survivor


def test_a_retry_after_a_crash_applies_once_and_finishes_the_removal(trials):
    for items, store, write, old, new in trials(crash):
        try:
            write(store)
        except Crash:
            write(open_store(items))
        assert contents(items) == new
        if len(new[0]) < len(old[0]):
            assert not items.unnamed()


def test_a_passing_failure_is_unseen(trials):
    def fail(_):
        raise hs.OutcomeUnknownError("The reply was lost.")

    for items, store, write, _, new in trials(fail):
        write(store)
        assert contents(items) == new


def test_a_sweep_never_harms_a_write_under_way(trials):
    for items, store, write, _, new in trials(lambda items: open_store(items).prune()):
        write(store)
        assert contents(items) == new
        assert not items.unnamed()


def test_a_rival_append_is_not_lost(trials):
    def rival(items):
        ran.append(open_store(items).append(KEY, [OTHER]))

    ran = []
    for items, store, write, old, new in trials(rival):
        write(store)
        messages = contents(items)[0]
        assert [each for each in messages if each != OTHER] == new[0]
        if len(new[0]) > len(old[0]):
            assert messages.count(OTHER) == len(ran)
        assert not items.unnamed()
        ran.clear()


def test_a_read_under_way_sees_one_moment(trials):
    def read(items):
        seen.append(contents(items))

    seen = []
    for _, store, write, old, new in trials(read):
        write(store)
        assert all(each in (old, new) for each in seen)
        seen.clear()


@pytest.mark.parametrize("name", ["seal and merge", "replace", "delete"])
def test_a_read_starts_again_when_its_parts_are_taken_away(name):
    turns, write, effect = WRITES[name]
    items = Items()
    old = fill(open_store(items), turns)
    reader = open_store(items, before=at_step(1, lambda: write(open_store(items))))
    assert reader.load(KEY).messages == effect(old)[0]
    assert reader.driver.steps[:3] == ["get_head", "get_parts", "get_head"]


def test_a_write_that_overtakes_a_sweep_keeps_its_parts():
    """The sweep has listed the parts, and read a head item that does not name them yet."""
    items = Items()
    old = fill(open_store(items), 3)
    before = dict(items.heads)
    open_store(items).append(KEY, LARGE)
    after, items.heads = items.heads, before

    def commit(step):
        if step == "put_head":
            items.heads = after

    open_store(items, before=commit).prune()
    assert contents(items)[0] == old + LARGE


def test_a_stale_absence_does_not_make_a_sweep_remove_live_parts():
    items = Items()
    open_store(items).append(KEY, LARGE)
    live, items.heads = items.heads, {}

    def catch_up(step):
        if step == "put_head":
            items.heads = live

    open_store(items, before=catch_up).prune()
    assert contents(items)[0] == LARGE


def test_a_large_append_that_loses_races_sends_its_parts_once():
    items, rivals = Items(), [said(f"rival{number}") for number in range(3)]
    old, waiting = fill(open_store(items), 1), list(rivals)

    def overtake(step):
        if step == "put_head" and waiting:
            open_store(items).append(KEY, [waiting.pop(0)])

    store, alone = open_store(items, before=overtake), open_store(Items())
    store.append(KEY, LARGE)
    alone.append(KEY, LARGE)
    assert contents(items)[0] == old + rivals + LARGE
    # Each try seals the head item's own commits anew.
    assert store.driver.steps.count("put_part") == alone.driver.steps.count("put_part") + 4


def test_a_lost_reply_is_not_doubled_once_its_token_is_gone():
    items = Items()
    fill(open_store(items), 1)

    def lose_reply(step):
        if step == "answer":
            fill(open_store(items), 300, size=0)
            raise hs.OutcomeUnknownError("The reply was lost.")

    with pytest.raises(hs.OutcomeUnknownError, match="changed too much"):
        open_store(items, before=lose_reply).append(KEY, [OTHER])
    assert contents(items)[0].count(OTHER) == 1


def test_a_removed_record_leaves_no_part_after_a_passing_failure():
    items = Items()
    open_store(items).put_record(KEY, "notes", STATE, expected=hs.EMPTY)

    def lose_reply(step):
        if step == "answer" and store.driver.steps.count(step) == 1:
            raise hs.OutcomeUnknownError("The reply was lost.")

    store = open_store(items, before=lose_reply)
    assert store.delete_record(KEY, "notes")
    assert not items.parts[KEY]


def test_an_erase_reaches_the_parts_of_a_first_write_that_crashed():
    items = Items()
    with pytest.raises(Crash):
        open_store(items, before=at_step(5, lambda: crash(items))).append(KEY, LARGE)
    assert items.parts[KEY]
    open_store(items).erase_user(KEY.tenant, KEY.user)
    assert items.raw() == []


def test_a_replace_removes_the_copy_that_a_crashed_write_left_of_its_messages():
    def crash_at_commit(step):
        if step == "put_head":
            raise Crash

    items = Items()
    open_store(items).append(KEY, [{"text": "marker"}])
    with pytest.raises(Crash):
        open_store(items, before=crash_at_commit).append(KEY, LARGE)
    assert sum(b"marker" in value for value in items.raw()) == 2
    open_store(items).replace(KEY, [], start=0, expected=hs.ANY)
    assert not any(b"marker" in value for value in items.raw())


@pytest.mark.parametrize("removal", ["delete", "replace"])
def test_a_writer_that_has_been_away_does_not_store_again_what_was_removed(removal, monkeypatch):
    items, clock, stored = Items(), [0.0], []
    monkeypatch.setattr("historystore.documents._memo.monotonic", lambda: clock[0])
    writer = open_store(items, before=lambda _: stored.extend(items.raw()))
    writer.append(KEY, [{"text": "secret"}])
    if removal == "delete":
        open_store(items).delete(KEY)
    else:
        open_store(items).replace(KEY, [], start=0, expected=hs.ANY)
    clock[0] += 60
    stored.clear()
    for message in (sealing := [said("sealing", 450), said("sealing", 450)]):
        writer.append(KEY, [message])
    assert contents(items) == (sealing, None)
    assert "put_part" in writer.driver.steps
    assert not found_in(stored, "secret")
