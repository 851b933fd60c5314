"""`cache_bytes` bounds the memory that the cache really takes."""

import gc
import tracemalloc

import pytest

import historystore as hs
from tests.support.stores import KEY, Interrupted, said

CAPACITY = 100_000


@pytest.mark.parametrize(
    ("conversations", "appends", "batch", "text"),
    [(6, 1, 150, "k"), (6, 80, 1, "k"), (70, 1, 2, "k"), (6, 30, 1, "long " * 130)],
    ids=["tiny messages", "tiny commits", "tiny conversations", "usual messages"],
)
@pytest.mark.parametrize("windows", [False, True])
def test_the_heap_stays_near_cache_bytes(conversations, appends, batch, text, windows):
    driver = hs.open_driver("memory://")
    tracemalloc.start()
    try:
        store = hs.Store(driver, cache_bytes=CAPACITY)
        for number in range(conversations):
            key = hs.Key("acme", "ann", f"chat-{number}")
            for _ in range(appends):
                store.append(key, [{"role": "user", "content": text}] * batch)
            for window in (hs.Window(turns=1000), hs.Window(tokens=10**6)) if windows else ():
                store.load(key, window=window)
        gc.collect()
        full = tracemalloc.get_traced_memory()[0]
        del store
        gc.collect()
        cached = full - tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert CAPACITY / 20 < cached < CAPACITY * 1.15


def test_a_write_is_not_tried_on_a_cached_head_that_is_known_to_be_old():
    store, steps = hs.open("memory://"), []
    workers = [hs.Store(Interrupted(store, lambda: steps.append(1))) for _ in range(2)]
    for number in range(6):
        workers[number % 2].append(KEY, said(number))
    steps.clear()
    for number in range(6):
        workers[number % 2].update(KEY, metadata={"title": number})
    assert len(steps) // 2 == 6 * 2  # a read and a swap, with no refused swap before them
