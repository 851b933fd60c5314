"""Swaps whose head was last updated long ago, or that change nothing but its time to live."""

import time

import pytest
from msgspec.structs import replace

import historystore as hs
from historystore.driver import TOKEN_WINDOW, Change, Query, Token
from historystore.driverkit import run
from tests.documents.items import KEY, Items, ItemsDriver, fill, open_store, said

DAY = 86_400 * 10**6


def swap_head(store, tokens=(), **fields):
    head = run(store.driver.read(KEY, Query(for_write=True))).head
    after = replace(head, tag=f"t{time.monotonic_ns()}", **fields)
    assert run(store.driver.swap(KEY, head, Change(after, head.count, tokens=tokens)))


def test_forgotten_covers_when_a_backdated_write_was_made():
    store = open_store(Items())
    fill(store, 1)
    swap_head(store, [Token(b"%d" % number, 1, 1, b"") for number in range(31)])
    sent = time.time_ns() // 1000
    swap_head(store, [Token(b"backdated", 2, 1, b"")], version=2, updated_at=DAY)
    swap_head(store, version=3 + TOKEN_WINDOW)
    snapshot = run(store.driver.read(KEY, Query(token=b"backdated")))
    assert not snapshot.tokens
    assert snapshot.forgotten >= sent


@pytest.mark.parametrize("name", ["cosmos", "mongodb", "s3"])
def test_expiry_follows_the_stored_time_and_duration_alone(harness, name):
    url, long_ago = harness(name).fresh_url(), time.time_ns() // 1000 - 10 * DAY
    with hs.open(url, ttl=60) as store, hs.open(url) as other:
        messages = fill(store, 2)
        for ttl in 11 * DAY, None:
            swap_head(store, updated_at=long_ago, ttl=ttl)
            assert other.prune().changed == 0
            assert other.load(KEY).messages == messages
        swap_head(store, ttl=9 * DAY)
        assert other.head(KEY) is None
        assert fill(other, 1) == other.load(KEY).messages
        swap_head(store, updated_at=long_ago, ttl=9 * DAY)
        assert other.prune().changed == 1
        assert not list(harness(name).raw(url))


def test_a_default_ttl_starts_a_conversation_in_two_steps_and_changes_no_other():
    driver = ItemsDriver(items := Items())
    store = hs.Store(driver, ttl=60)
    head = store.append(KEY, [said("first")])
    assert driver.steps == ["get_head", "put_head", "answer"]
    assert (head.expires_at - head.updated_at).total_seconds() == 60
    open_store(items).delete(KEY)
    open_store(items).append(KEY, [said("kept for ever")])
    assert store.append(KEY, [said("second")]).expires_at is None
