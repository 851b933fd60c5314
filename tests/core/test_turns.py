"""Who gets a turn next, and how many round trips it takes."""

import asyncio
import threading

import pytest
import time_machine

import historystore as hs
from historystore._calls import turns
from historystore._storage.guard import decode_guard
from tests.support.stores import KEY, Interrupted, said


def another_worker(store, hook=lambda: None):
    return type(store)(Interrupted(store, hook))


def guard(store):
    return decode_guard(store.driver.conversations[KEY].head.guard)


@pytest.fixture
def no_polling(monkeypatch):
    monkeypatch.setattr(turns, "_FIRST_POLL", 600)
    monkeypatch.setattr(turns, "_LONGEST_POLL", 600)


async def test_waiters_are_woken_in_order(no_polling):
    store, served = hs.open_async("memory://"), []

    async def take_a_turn(number):
        async with store.turn(KEY, timeout=600):
            served.append(number)
            await asyncio.sleep(0)

    async with asyncio.timeout(30):
        await asyncio.gather(*map(take_a_turn, range(50)))
    assert served == list(range(50))
    assert store.driver.conversations == {}


def test_a_waiter_on_another_loop_is_woken(no_polling):
    asked = threading.Semaphore(0)
    store = another_worker(hs.open_async("memory://"), asked.release)

    async def wait_and_write():
        async with store.turn(KEY, timeout=600) as held:
            await held.append(KEY, said("second"))

    async def hold():
        async with store.turn(KEY) as held:
            await held.append(KEY, said("first"))
            while asked.acquire(blocking=False):
                pass
            waiter.start()
            asked.acquire(), asked.acquire()

    waiter = threading.Thread(target=lambda: asyncio.run(wait_and_write()), daemon=True)
    asyncio.run(hold())
    waiter.join(30)
    assert asyncio.run(store.load(KEY)).messages == said("first", "second")


class Hog:
    """Hands a turn from one of a store's tasks to the next, so that it is hardly ever seen free."""

    def __init__(self, store):
        self.store, self.steps = store, asyncio.Queue()
        self.tasks = [asyncio.create_task(self._run()) for _ in range(3)]

    async def _run(self):
        while True:
            async with self.store.turn(KEY):
                await self.steps.get()

    async def until_reserved(self):
        while not guard(self.store).waiter:
            self.steps.put_nowait(None)
            await asyncio.sleep(0.12)


@pytest.fixture
async def reserved():
    """A busy store, and another worker's task that has been passed over and is to be next."""
    store = hs.open_async("memory://")
    await store.append(KEY, said("a"))
    hog, worker, passed_over = Hog(store), another_worker(store), asyncio.Event()
    await asyncio.sleep(0.01)

    async def outsider():
        while True:  # by luck it may find the turn free, in the instant between two holders
            async with worker.turn(KEY) as held:
                if passed_over.is_set():
                    return await held.append(KEY, said("b"))
            await asyncio.sleep(0.01)

    task = asyncio.create_task(outsider())
    await asyncio.sleep(0.01)
    async with asyncio.timeout(30):
        await hog.until_reserved()
    passed_over.set()
    yield hog, task
    for each in hog.tasks:
        each.cancel()
    await asyncio.wait(hog.tasks)


async def test_another_worker_is_not_starved(reserved):
    hog, outsider = reserved
    hog.steps.put_nowait(None)
    await outsider
    assert (await hog.store.load(KEY)).messages == said("a", "b")


async def test_a_cancelled_waiter_gives_up_its_place(reserved):
    hog, outsider = reserved
    outsider.cancel()
    await asyncio.wait([outsider])
    assert guard(hog.store).waiter is None


async def test_a_dead_waiter_is_passed_over(reserved):
    hog, _ = reserved
    waiter = guard(hog.store).waiter
    with time_machine.travel(waiter.until / 1e6 + 0.001, tick=False):
        hog.steps.put_nowait(None)
        await asyncio.sleep(0)
        await asyncio.sleep(0)
        assert guard(hog.store).holder is None


@pytest.mark.parametrize(("workers", "round_trips"), [(1, 5), (2, 6)])
def test_the_round_trips_of_a_request(workers, round_trips):
    shared, hooks = hs.open("memory://"), []
    stores = [another_worker(shared, lambda: hooks.append(1)) for _ in range(workers)]
    for number in range(8):
        hooks.clear()
        with stores[number % workers].turn(KEY) as held:
            assert held.committed(f"request {number}") is None
            history = held.load(KEY, window=hs.Window(turns=2))
            held.append(
                KEY,
                said("a"),
                expected=history.revision,
                idempotency_key=f"request {number}",
                metadata={"turns": number},
            )
    assert len(hooks) / 2 == round_trips
