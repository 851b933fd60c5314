"""What is stored, how much work it takes, and what damage to it does."""

import random

import pytest
from msgspec.structs import replace

import historystore as hs
from historystore.documents import Limits, decode_manifest
from historystore.driver import TOKEN_WINDOW, Query
from historystore.driverkit import run
from tests.documents.items import KEY, TINY, Items, fill, open_store, said


def manifest(items):
    return decode_manifest(items.heads[KEY][2])


def rewrite_manifest(items, edit):
    key, head, stored, etag = items.heads[KEY]
    items.heads[KEY] = key, head, edit(stored), etag


@pytest.mark.parametrize("seed", range(6))
def test_any_run_of_writes_reads_back_and_leaves_nothing_over(seed):
    chance, items, messages, state = random.Random(seed), Items(), [], None
    limits = replace(TINY, batch_bytes=chance.choice([0, 3_000]))
    stores = [open_store(items, limits, cache_bytes=0) for _ in range(2)]
    for step in range(120):
        store = chance.choice(stores)
        size = chance.choice([0, 40, 40, 300, 14_000])
        new = [said(f"{step}.{n}", size) for n in range(chance.randrange(4))]
        if chance.random() < 0.15:
            start = chance.randint(0, len(messages))
            store.replace(KEY, new, start=start, expected=hs.ANY)
            del messages[start:]
        elif chance.random() < 0.2:
            store.append(KEY, new, state=(state := said("state", size)), expected=hs.ANY)
        else:
            store.append(KEY, new)
        messages += new
        last = chance.randrange(1, 30)
        history = chance.choice(stores).load(KEY, last=last)
        assert (history.messages, history.state) == (messages[-last:], state)
        assert not items.unnamed()
    assert stores[0].load(KEY).messages == messages


def test_an_append_is_one_request_and_so_is_a_tail():
    items = Items()
    store = open_store(items, replace(TINY, recent_bytes=6_000, tail_bytes=2_000))
    fill(store, 400)
    assert store.driver.steps.count("get_head") == 1
    assert store.driver.steps.count("put_part") < 40
    reader = open_store(items)
    assert len(reader.load(KEY, last=5).messages) == 5
    assert reader.driver.steps == ["get_head"]


def test_the_last_commit_stays_in_the_head_item_even_if_it_outweighs_the_tail():
    items = Items()
    fill(open_store(items), 3)
    fill(open_store(items), 1, size=300)
    (last,) = manifest(items).recent
    assert TINY.tail_bytes < len(last.record) < TINY.recent_bytes


@pytest.mark.parametrize("writers", [1, 2])
def test_merging_keeps_segments_few_and_those_at_the_ends_small(writers):
    items = Items()
    limits = replace(TINY, segment_bytes=1_000_000, loose_segments=5)
    stores = [open_store(items, limits) for _ in range(writers)]
    for number in range(600):
        fill(stores[number % writers], 1)
    weights = [segment.weight for segment in manifest(items).segments]
    assert len(weights) == limits.loose_segments
    assert max(weights[0], weights[-1]) < sum(weights) / 20


def test_merging_is_rare_where_many_segments_may_be_loose():
    limits = replace(TINY, segment_bytes=1_000_000, loose_segments=16)
    store = open_store(Items(), limits)
    fill(store, 400)
    merges, seals = map(store.driver.steps.count, ("get_parts", "put_part"))
    assert 0 < merges < seals / 5


def test_bundling_lists_no_parts_and_leaves_none_over():
    store = open_store(items := Items())
    store.driver.takes_bundles = True
    messages = fill(store, 100)
    assert "list_parts" not in store.driver.steps
    assert not items.unnamed()
    assert len(run(store.driver.read(KEY, Query(0, None))).commits) == 100 - 63
    assert open_store(items).load(KEY).messages == messages


def test_a_lost_part_that_is_due_for_bundling_stops_no_append():
    store = open_store(items := Items())
    store.driver.takes_bundles = True
    fill(store, 90, size=20)
    (split,) = (each for each in manifest(items).segments if each.start < 8 < each.end)
    del items.parts[KEY][split.parts[0]]
    later = fill(store, 20)
    assert open_store(items).load(KEY, last=20).messages == later


def test_a_large_write_has_small_segments_at_its_ends_too():
    items, messages = Items(), [said(f"m{number}") for number in range(20_000)]
    open_store(items, replace(TINY, segment_bytes=1_000_000)).append(KEY, messages)
    weights = [segment.weight for segment in manifest(items).segments]
    assert max(weights[0], weights[-1]) < sum(weights) / 20


def test_tokens_outlast_their_window_and_not_much_more():
    items = Items()
    store = open_store(items, replace(TINY, item_bytes=50_000))
    for number in range(2 * TOKEN_WINDOW):
        store.append(KEY, [said("x")], idempotency_key=f"k{number}")
        oldest = max(0, number - TOKEN_WINDOW)
        assert store.append(KEY, [said("x")], idempotency_key=f"k{oldest}").version == oldest + 1
    assert sum(len(run.open()) for run in manifest(items).tokens) <= TOKEN_WINDOW + 33


def test_only_a_copy_for_the_archive_stays_whole():
    limits, archived, copied = replace(TINY, copy_bytes=10_000), Items(), Items()
    hot = hs.open("memory://", archive=open_store(archived, limits))
    fill(hot, 30)
    hot.copy_to(open_store(copied, limits))
    hot.archive(idle=0)
    assert len(archived.raw()) == 1 < len(copied.raw())


def test_a_head_item_that_cannot_list_its_records_is_refused_whole():
    items = Items()
    store = open_store(items)
    for number in range(11):
        store.put_record(KEY, f"{number}".ljust(512, "x"), said("value", 400), expected=hs.EMPTY)
    before = items.raw()
    with pytest.raises(hs.TooLargeError, match="side records"):
        store.put_record(KEY, "y" * 512, said("value", 400), expected=hs.EMPTY)
    assert items.raw() == before
    assert len(fill(store, 30)) == store.head(KEY).message_count


@pytest.mark.parametrize("harm", [dict.pop, lambda parts, id: parts.update({id: b"\xc1"})])
def test_a_lost_or_malformed_part_costs_only_its_messages(harm):
    items = Items()
    messages = fill(open_store(items), 30)
    lost = manifest(items).segments[1]
    harm(items.parts[KEY], lost.parts[0])
    with pytest.raises(hs.DamagedError):
        open_store(items).load(KEY)
    with pytest.raises(hs.DamagedError):
        open_store(items).replace(KEY, [], start=lost.start + 1, expected=hs.ANY)
    messages += fill(open_store(items), 30)  # which would merge it
    del messages[lost.start : lost.end]
    assert open_store(items, on_unreadable="skip").load(KEY).messages == messages


def test_a_lost_part_of_the_state_is_damage():
    items = Items()
    open_store(items).append(KEY, [], state=said("state", 20_000), expected=hs.EMPTY)
    items.parts[KEY].popitem()
    with pytest.raises(hs.DamagedError):
        open_store(items).load(KEY)


def test_a_malformed_manifest_is_kept_by_a_sweep_and_can_be_deleted():
    items = Items()
    fill(open_store(items), 30)
    rewrite_manifest(items, lambda stored: stored[:-9])
    before, store = items.raw(), open_store(items)
    for call in store.load, lambda key: store.append(key, [said("more")]):
        with pytest.raises(hs.UnreadableError, match="damaged"):
            call(KEY)
    store.prune()
    assert items.raw() == before
    assert store.delete(KEY)
    assert items.raw() == []


def test_a_newer_layout_is_refused():
    items = Items()
    fill(open_store(items), 1)
    rewrite_manifest(items, lambda stored: b"\x02" + stored[1:])
    with pytest.raises(hs.UnreadableError, match="layout 2"):
        open_store(items, on_unreadable="restart").load(KEY)


@pytest.mark.parametrize(
    ("step", "error"), [("put_part", hs.UnavailableError), ("put_head", hs.OutcomeUnknownError)]
)
def test_only_a_failure_at_the_commit_point_leaves_a_write_in_doubt(step, error, monkeypatch):
    monkeypatch.setattr("historystore._runtime.connection._FAILURE_PAUSES", (0,))

    def fail(name):
        if name == step:
            raise hs.OutcomeUnknownError("The reply was lost.")

    items = Items()
    fill(open_store(items), 1)
    with pytest.raises(error):
        open_store(items, before=fail).append(KEY, [said("large", 1_000)])


def test_a_removal_that_cannot_be_finished_is_not_reported_as_done_or_as_nothing():
    def refuse(step):
        if step == "delete_part":
            raise hs.ConfigurationError("Denied.")

    items = Items()
    fill(open_store(items), 30)
    with pytest.raises(hs.OutcomeUnknownError):
        open_store(items, before=refuse).replace(KEY, [], start=0, expected=hs.ANY)


@pytest.mark.parametrize("item_bytes", [64_000, 400_000, 16_000_000])
def test_the_item_size_alone_gives_limits_that_work(item_bytes):
    store = open_store(Items(), Limits(item_bytes=item_bytes), cache_bytes=0)
    messages = [*fill(store, 300, size=300), said("large", 500_000)]
    store.append(KEY, messages[-1:], state=(state := said("state", 100_000)), expected=hs.ANY)
    assert store.driver.steps.count("put_part") < 100  # most appends write the head item alone
    history = store.load(KEY)
    assert (history.messages, history.state) == (messages, state)
