"""What a real server does that could lose or double a turn."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from urllib.parse import urlsplit

import pytest
import time_machine
from pymongo import AsyncMongoClient

import historystore as hs
from historystore._storage.tokens import token_for
from historystore.driver import TOKEN_WINDOW
from historystore_mongodb import AsyncMongoDBHistoryStore, connection, layout
from tests.documents.closing import close_during_appends
from tests.documents.items import KEY, fill, said
from tests.support.programs import wait_until
from tests.support.proxy import Proxy


@pytest.fixture
def proxied(url):
    """A proxy, and a store behind it."""
    port = urlsplit(url).port
    with Proxy(port) as proxy:
        through = url.replace(f":{port}", f":{proxy.port}") + "&directConnection=true"
        with hs.open(through) as store:
            yield proxy, store


@contextmanager
def failing(mongo, command, times, **how):
    """Make the server misbehave on the next so many of a command."""
    data = {"failCommands": [command], **how}
    admin = mongo.client.admin
    admin.command("configureFailPoint", "failCommand", mode={"times": times}, data=data)
    try:
        yield
    finally:
        admin.command("configureFailPoint", "failCommand", mode="off")


@pytest.mark.parametrize(
    ("command", "size"), [(b"findAndModify", 0), (b"insert", 50_000), (b"update", 50_000)]
)
def test_an_append_whose_reply_is_lost_is_stored_once(proxied, command, size):
    proxy, store = proxied
    messages = fill(store, 1)
    proxy.drop_next_reply(command)
    assert store.append(KEY, [message := said("once", size)]).version == 2
    assert proxy.faults == 1
    assert store.load(KEY).messages == [*messages, message]


@pytest.mark.parametrize("after", [0, 8])
def test_closing_during_calls_leaves_no_socket_open(proxied, after):
    proxy, store = proxied
    close_during_appends(store, after)
    wait_until(lambda: not proxy._open, "the sockets to close", seconds=20)


def test_an_append_that_no_majority_confirmed_counts_only_once_a_majority_read_shows_it(
    mongo, connect, commands
):
    store, error = (
        connect(w="majority"),
        {"code": 64, "errmsg": "waiting for replication timed out"},
    )
    fill(store, 1)
    with failing(mongo, "findAndModify", 1, writeConcernError=error):
        assert commands.during(lambda: fill(store, 1)) == ["findAndModify", "find"]
    assert commands.sent[1]["readConcern"] == {"level": "majority"}
    assert store.head(KEY).version == 2


@pytest.mark.parametrize("size", [0, 50_000])
def test_a_standalone_is_asked_to_wait_for_its_journal(connect, commands, size):
    store = connect()
    fill(store, 1, size)
    store.delete(KEY)
    writes = {"findAndModify", "insert", "update", "delete"}
    concerns = [each["writeConcern"] for each in commands.sent if next(iter(each)) in writes]
    assert concerns
    assert all(concern == {"w": 1, "j": True} for concern in concerns)


def test_a_server_that_stops_answering_does_not_hang_a_client_without_timeouts(
    mongo, connect, monkeypatch, caplog
):
    store = connect()
    messages = fill(store, 1)
    monkeypatch.setattr(connection, "PATIENCE_SECONDS", 0.5)
    with failing(mongo, "find", 1, blockConnection=True, blockTimeMS=1_000):
        assert store.load(KEY).messages == messages
    assert "Trying again" in caplog.text


async def test_nor_an_async_one(mongo, url, monkeypatch, caplog):
    async with AsyncMongoClient(mongo.url) as client:
        store = AsyncMongoDBHistoryStore(client, prefix=mongo.prefix(url))
        await store.append(KEY, [said("hello")])
        monkeypatch.setattr(connection, "PATIENCE_SECONDS", 0.5)
        with failing(mongo, "find", 1, blockConnection=True, blockTimeMS=1_000):
            assert (await store.load(KEY)).version == 1
    assert "TimeoutError" in caplog.text


def test_what_bson_cannot_hold_comes_back_exactly(connect):
    deep = {}
    for _ in range(190):
        deep = {"a": deep}
    messages = [{"a\0b": 2**70, "$set": {"x.y": 1}}, deep, said("past 16 MiB", 17 * 2**20)]
    key = hs.Key("$tenant", "{'$ne': 1}", "a.b")
    connect().append(key, messages, metadata={"a\0b": "$tag"})
    history = connect().load(key)
    assert (history.messages, history.metadata) == (messages, {"a\0b": "$tag"})


def test_an_expired_conversation_is_hidden_at_once_and_takes_no_append(connect, mongo, url):
    store = connect(ttl=60)
    fill(store, 3, size=20_000)
    with time_machine.travel(datetime.now(UTC) + timedelta(seconds=61)):
        assert store.load(KEY).messages == []
        assert store.conversations("acme", "ann", limit=5).items == []
        assert store.append(KEY, [said("afresh")]).version == 1
    with time_machine.travel(datetime.now(UTC) + timedelta(seconds=200)):
        store.prune()
    assert not list(mongo.raw(url))


def test_a_state_in_parts_is_not_left_behind_by_a_small_one(connect, mongo, url):
    store = connect()
    for size in 10, 100_000, 10:
        store.append(KEY, [said("hello")], state=(state := said("state", size)), expected=hs.ANY)
        assert connect().load(KEY).state == state
    assert mongo.collections(url)[1].count_documents({}) == 0


def test_a_sweep_finds_the_leftovers_of_its_scope_only(connect, mongo, url):
    heads, parts = mongo.collections(url)
    for user in "ann", "anna":
        parts.insert_one({"_id": f"acme\1{user}\1lost\1{'0' * 20}", "data": b"content"})
        heads.insert_one({"_id": f"acme\1{user}\1held", "etag": "e", "manifest": b"\1\x91\xa1e"})
    store = connect()
    assert not list(store.scan())
    store.erase_user("acme", "ann")
    assert [each["_id"].split("\1")[1] for each in (*heads.find(), *parts.find())] == ["anna"] * 2
    assert store.prune().changed == 2
    assert not list(mongo.raw(url))


@pytest.mark.parametrize("which", [0, 1], ids=["heads", "parts"])
def test_a_collection_in_which_ids_would_collide_is_refused(connect, mongo, url, which):
    name = mongo.collections(url)[which].name
    mongo.database.create_collection(name, collation={"locale": "en", "strength": 2})
    with pytest.raises(hs.ConfigurationError, match="collation"):
        connect().append(KEY, [said("hello")])
    assert [each.check for each in connect().diagnose() if each.level == "error"] == ["collation"]


def test_the_index_is_missed_by_diagnose_until_provision_creates_it(connect):
    def level():
        return next(each.level for each in connect().diagnose() if each.check == "index")

    assert level() == "warning"
    connect().provision()
    assert level() == "ok"


def test_a_user_who_may_not_create_indexes_can_still_write(connect, mongo):
    with failing(mongo, "createIndexes", 2, errorCode=13):
        assert connect().append(KEY, [said("hello")]).version == 1
        with pytest.raises(hs.ConfigurationError, match="readWrite"):
            connect().provision()


@pytest.mark.parametrize("size", [0, 50_000], ids=["in the log", "in the manifest"])
def test_the_server_knows_an_idempotency_key(connect, size):
    connect().append(KEY, [said("once")], idempotency_key="k")
    fill(connect(), 1, size)
    assert connect().append(KEY, [said("once")], idempotency_key="k").version == 1
    assert connect().head(KEY).version == 2


def test_the_filter_hides_no_token_and_raises_few_false_alarms(connect, mongo, url):
    store, heads = connect(w=1), mongo.collections(url)[0]
    for number in range(TOKEN_WINDOW):
        store.append(KEY, [said("x")], idempotency_key=f"k{number}")
    store.append(KEY, [], metadata={"title": "This moves every token into the manifest"})

    def taken_for_new(names):
        filters = (
            {"seen": {"$bitsAnyClear": layout.filter_bits(token_for(each))}} for each in names
        )
        return sum(map(heads.count_documents, filters))

    assert taken_for_new(f"k{number}" for number in range(TOKEN_WINDOW)) == 0
    assert taken_for_new(f"new{number}" for number in range(200)) >= 198


def test_a_false_alarm_of_the_filter_costs_only_trips(connect, commands, mongo, url):
    store = connect()
    messages = fill(store, 1)
    mongo.collections(url)[0].update_one({}, {"$set": {"seen": b"\xff" * 1024}})
    trips = commands.during(lambda: messages.extend(fill(store, 1)))
    assert trips == ["findAndModify", "update"]
    assert connect().load(KEY).messages == messages


def test_small_and_large_appends_all_land_while_sweeps_run(url):
    def write(size):
        with hs.open(url) as store:
            return fill(store, 3 if size > 1_000 else 80, size)

    with hs.open(url) as store, ThreadPoolExecutor() as pool:
        writers = [pool.submit(write, size) for size in (600, 700, 800, 400_000)]
        while not all(writer.done() for writer in writers):
            store.prune()
            time.sleep(0.02)
        stored = store.load(KEY).messages
        assert store.prune().changed == 0
    assert len(stored) == 243
    for written in (writer.result() for writer in writers):
        assert [message for message in stored if message in written] == written
