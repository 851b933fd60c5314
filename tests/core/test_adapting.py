"""The adapter kit: either kind of store, for either kind of caller."""

import asyncio
import inspect
import threading
from contextlib import asynccontextmanager

import pytest

import historystore as hs
from historystore import adapting
from historystore.adapting import Scope, as_async, as_sync, blocking, operation, runtime
from tests.support.stores import KEY, said


@pytest.fixture(params=[hs.open, hs.open_async])
def store(request, tmp_path):
    opened = request.param(tmp_path)
    yield opened
    as_sync(opened).close()


async def tour(store):
    store = adapting.stamped(store, hs.Schema("tour"))
    keys = [KEY._replace(conversation=f"c{n}") for n in range(5)]
    await runtime().map(lambda key: store.append(key, said("a", "b")), keys)
    assert sorted([head.key async for head in store.scan()]) == keys
    async with store.turn(keys[0]) as handle:
        await as_async(handle).append(keys[0], said("c"), idempotency_key="once")
        assert (await handle.committed("once")).message_count == 3
        with pytest.raises(hs.BusyError):
            async with store.turn(keys[0], timeout=0):
                pass
    with pytest.raises(hs.LeaseLostError):
        await adapting.pop(handle, keys[0])
    assert [await adapting.pop(store, keys[0])] == said("c")
    await adapting.clear(store, keys[0], state=1)
    history = await store.load(keys[0])
    assert (history.messages, history.state) == ([], 1)
    await adapting.clear(store, KEY)
    assert await adapting.pop(store, KEY) is await store.head(KEY) is None
    return (await store.page(keys[1], limit=1)).items[0].stamp.schema


def test_an_async_caller(store):
    assert asyncio.run(tour(store)) == "tour"


def test_a_sync_caller(store):
    assert blocking(tour)(store) == "tour"


async def test_a_sync_caller_inside_a_running_loop(store):
    assert blocking(tour)(store) == "tour"
    assert await as_async(store).head(KEY) is None


def test_as_sync_has_iterators_views_and_turns(store):
    store = as_sync(store)
    with store.namespace("notes").turn(KEY) as handle:
        handle.append(KEY, said("a"))
        assert as_sync(handle).load(KEY).messages == said("a")
    assert [head.key for head in store.namespace("notes").scan()] == [KEY]
    assert list(store.scan()) == []
    assert isinstance(store, hs.HistoryStore)
    assert isinstance(as_async(store), hs.AsyncHistoryStore)


async def test_a_sync_store_runs_off_the_loop_and_async_callbacks_on_it():
    store, threads = as_async(hs.open("memory://")), []

    async def on_the_loop(pointer):
        threads.append(threading.current_thread())

    for forget in (on_the_loop, lambda _: threads.append(threading.current_thread())):
        await store.add_pointer(KEY, "openai", "resp_1")
        await store.erase_user(*KEY[:2], forget=forget)
    assert [each is threading.current_thread() for each in threads] == [True, False]


def test_a_callback_can_make_a_sync_call():
    store, seen = as_sync(hs.open_async("memory://")), []
    store.append(KEY, said("a"))
    store.verify(progress=lambda _: seen.append(store.head(KEY).message_count))
    assert seen == [1]


async def test_a_turn_granted_after_its_caller_gave_up_is_released(store):
    store = as_async(store)
    async with store.turn(KEY):
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0.02), store.turn(KEY, lease=600):
                pass
    await asyncio.sleep(0.2)
    async with store.turn(KEY, timeout=20) as handle:
        assert (await handle.append(KEY, said("a"))).message_count == 1


async def test_waiters_leave_the_holder_a_thread():
    store = as_async(hs.open("memory://"))

    async def take_a_turn():
        async with store.turn(KEY) as handle:
            await handle.append(KEY, said("a"))

    await asyncio.gather(*(take_a_turn() for _ in range(40)))
    assert (await store.head(KEY)).message_count == 40


async def test_an_iterator_yields_what_came_before_its_failure():
    class Failing(hs.Store):
        def scan(self):
            yield from range(4)
            raise hs.UnavailableError

    items = as_async(Failing(hs.open_driver("memory://"))).scan()
    assert [await anext(items) for _ in range(4)] == [0, 1, 2, 3]
    with pytest.raises(hs.UnavailableError):
        await anext(items)


@pytest.mark.parametrize(
    ("error", "tries"), [(hs.ConflictError, 3), (hs.BusyError, 1), (hs.LeaseLostError, 1)]
)
async def test_retries_are_bounded(error, tries):
    calls = []

    async def attempt():
        calls.append(1)
        raise error

    with pytest.raises(error):
        await adapting.retry_on_conflict(attempt, tries=3)
    assert len(calls) == tries


async def test_racing_pops_each_get_another_message(store):
    store = as_async(store)
    await store.append(KEY, said(*"abcdefgh"))
    popped = await asyncio.gather(*(adapting.pop(store, KEY) for _ in range(8)))
    assert sorted(each["content"] for each in popped) == list("abcdefgh")


def test_scope():
    assert Scope("acme", "ann").key("chat") == KEY
    assert Scope(key_for=lambda id: hs.Key(*id.split("/"))).key("acme/ann/chat") == KEY
    for bad in (
        Scope,
        lambda: Scope("acme"),
        lambda: Scope("acme", "ann", str),
        lambda: Scope(key_for="key"),
        lambda: Scope(key_for=str).key("chat"),
        lambda: as_async("memory://"),
    ):
        with pytest.raises(hs.InvalidInputError):
            bad()


async def count(store, key):
    """Count."""
    return (await store.load(key)).message_count


class Body:
    def __init__(self, store):
        self._store = as_async(store)

    count = operation(count, on="_store")

    @operation
    async def keys(self):
        async for head in self._store.scan():
            yield head.key

    @operation
    @asynccontextmanager
    async def noting_errors(self):
        try:
            yield KEY
        except KeyError:
            await self._store.append(KEY, said("failed"))


class Sync(Body, adapting.SyncFront): ...


class Async(Body, adapting.AsyncFront): ...


async def test_two_classes_from_one_body(store):
    sync, asynchronous = Sync(store), Async(store)
    with sync.noting_errors() as key:
        raise KeyError
    async with asynchronous.noting_errors():
        raise KeyError
    assert sync.count(key) == await asynchronous.count(key) == 2
    assert list(sync.keys()) == [each async for each in asynchronous.keys()] == [KEY]  # noqa: SIM118
    assert [inspect.iscoroutinefunction(each.count) for each in (Sync, Async)] == [False, True]
    assert Sync.count.__doc__ == "Count."


def test_two_etags_tell_whether_messages_were_changed_between_them():
    store, etags = hs.open("memory://"), [hs.EMPTY]

    def rewritten_by(head):
        etags.append(head.etag if head else hs.EMPTY)
        return adapting.rewritten_between(*etags[-2:])

    assert not rewritten_by(None)
    assert not rewritten_by(store.append(KEY, said("a", "b")))
    assert not rewritten_by(store.compact(KEY, said("gist"), expected=hs.ANY))
    assert not rewritten_by(store.update(KEY, metadata={"title": "x"}))
    assert adapting.rewritten_between(etags[-1], etags[2])  # as after a backend's rollback
    assert rewritten_by(store.edit(KEY, 0, *said("c"), expected=hs.ANY))
    assert not rewritten_by(store.append(KEY, said("d")))
    assert adapting.rewritten_between(hs.EMPTY, etags[-1])
    assert rewritten_by(store.replace(KEY, said("e", "f"), start=3, expected=hs.ANY))
    store.delete(KEY)
    assert adapting.rewritten_between(etags[-1], hs.EMPTY)
    assert rewritten_by(store.append(KEY, said(*"ghijkl")))
