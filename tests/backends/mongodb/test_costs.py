"""Round trips, and the bytes in them."""

import os
from collections import Counter

import bson
import pytest

import historystore as hs
from tests.documents.items import KEY, said


def turn():
    return [said("question", 100), said("answer", 200)]


def test_an_append_is_one_command_even_from_a_store_that_has_never_seen_the_conversation(
    connect, commands
):
    first, second = connect(ttl=60), connect(ttl=60)
    for store in first, second:
        store.append(KEY._replace(conversation="other"), turn())
    assert commands.during(lambda: first.append(KEY, turn())) == ["findAndModify"]
    assert first.head(KEY).expires_at
    revision = first.head(KEY).revision
    everything = {"expected": revision, "state": {"step": 1}, "idempotency_key": "k"}
    assert commands.during(lambda: second.append(KEY, turn(), **everything)) == ["findAndModify"]


def test_a_kept_duration_costs_an_extra_trip_only_once(connect, commands):
    connect(ttl=60).append(KEY, turn())
    store = connect()
    store.append(KEY, turn())
    assert commands.during(lambda: store.append(KEY, turn())) == ["findAndModify"]
    assert store.head(KEY).expires_at


def test_few_appends_do_more_and_the_head_stays_small(connect, commands, mongo, url):
    store = connect(w=1)
    trips = Counter(len(commands.during(lambda: store.append(KEY, turn()))) for _ in range(300))
    assert trips[1] > 0.94 * 300
    assert len(bson.encode(mongo.collections(url)[0].find_one())) < 50_000
    reader = connect()
    assert commands.during(lambda: reader.load(KEY, last=30)) == ["find"]
    assert commands.during(lambda: reader.load(KEY)) == ["find", "find"]


def test_a_warm_load_is_one_nearly_empty_trip_and_one_after_a_rival_is_one_trip(connect, commands):
    store = connect()
    store.append(KEY, turn() * 50)
    assert commands.during(lambda: store.load(KEY)) == ["find"]
    assert len(bson.encode(commands.replies[0]["cursor"])) < 150
    connect().append(KEY, turn())
    assert commands.during(lambda: store.load(KEY)) == ["find"]
    assert len(store.load(KEY).messages) == 102


def test_a_tail_moves_the_same_bytes_at_twenty_thousand_messages_as_at_two_hundred(
    connect, commands
):
    def tail_bytes(key, count):
        connect().append(key, [said(f"m{number}", 100) for number in range(count)])
        assert commands.during(lambda: connect().load(key, last=20)) == ["find"]
        return len(bson.encode(commands.replies[0]))

    assert tail_bytes(KEY, 20_000) < 1.3 * tail_bytes(KEY._replace(conversation="short"), 200)


@pytest.mark.parametrize("page", [1, 2])
def test_a_page_of_a_users_conversations_examines_only_itself(connect, commands, mongo, page):
    store, cursor = connect(w=1), None
    for number in range(100):
        store.append(hs.Key("acme", "ann", f"chat-{number}"), [said("hello")])
    if page == 2:
        cursor = store.conversations("acme", "ann", limit=40).cursor
    listing = commands.during(lambda: store.conversations("acme", "ann", limit=5, after=cursor))
    assert listing == ["find"]
    query = {name: commands.sent[0][name] for name in ("find", "filter", "sort", "limit")}
    assert mongo.database.command("explain", query)["executionStats"]["totalDocsExamined"] <= 7


@pytest.mark.parametrize(("workers", "metadata"), [(1, True), (1, False), (2, True), (2, False)])
def test_a_request_under_a_turn_moves_little_more_than_its_messages(
    connect, commands, workers, metadata
):
    def request(number):
        name, new = f"request {number}", [{"role": "user", "content": os.urandom(600).hex()}]
        with stores[number % workers].turn(KEY) as held:
            assert not held.committed(name)
            seen = held.load(KEY, window=hs.Window(tokens=16_000))
            assert seen.messages[-1:] == messages[-1:]
            options = {"metadata": {"last": name}} if metadata else {}
            held.append(KEY, new, expected=seen.revision, idempotency_key=name, **options)
        messages.extend(new)

    stores, messages = [connect(w=1) for _ in range(workers)], []
    list(map(request, range(35)))
    trips = len(commands.during(lambda: list(map(request, range(35, 70))))) / 35
    moved = sum(len(bson.encode(each)) for each in (*commands.sent, *commands.replies)) / 35
    assert trips < 4.3 + workers
    assert moved < 15_000
    other = connect()
    assert other.load(KEY).messages == messages
    with other.turn(KEY) as held:
        assert [held.committed(f"request {n}").version for n in range(70)] == [*range(1, 71)]


def test_a_rename_is_one_small_command_after_any_append_or_load(connect, commands):
    def rename(store, number):
        assert commands.during(lambda: store.update(KEY, metadata={"n": number})) == ["update"]
        assert len(bson.encode(commands.sent[0])) < 600

    writer = connect(w=1)
    for number in range(30):
        writer.append(KEY, [said("long", 1_500)])
        rename(writer, number)
    reader = connect(w=1)
    reader.append(KEY._replace(user="bob"), turn())  # a first write checks the collections
    reader.load(KEY, last=1)
    rename(reader, -1)


def test_tiny_appends_that_fill_the_log_get_a_new_one_at_once(connect, commands):
    store = connect(w=1)
    store.append(KEY, [said("first")])
    trips = [len(commands.during(lambda: store.append(KEY, [said("x")]))) for _ in range(130)]
    assert trips.count(1) >= 126
