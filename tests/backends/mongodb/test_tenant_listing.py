"""A tenant's conversations, newest first."""

import pytest

import historystore as hs
from historystore.driverkit import run
from historystore_mongodb import checks
from tests.documents.items import said

KEYS = [hs.Key("acme", user, chat) for user in ("ann", "ann b", "é") for chat in ("a", "b", "😀")]


def listed(store, limit):
    entries, before = [], None
    while page := run(store.driver.recent_in_tenant("acme", before, limit)):
        entries += [(head.updated_at, key.user, key.conversation) for key, head in page]
        before = entries[-1]
    return entries


def examined(mongo, command):
    query = {name: command[name] for name in ("find", "filter", "sort", "limit")}
    statistics = mongo.database.command("explain", query)["executionStats"]
    return max(statistics["totalDocsExamined"], statistics["totalKeysExamined"])


@pytest.fixture
def heads(mongo, url):
    return mongo.collections(url)[0]


@pytest.mark.parametrize("limit", [1, 4, 50])
def test_it_is_in_order_with_ties_and_with_heads_that_name_no_tenant(connect, heads, limit):
    store = connect(w=1)
    for key in *KEYS, hs.Key("acme2", "ann", "a"), hs.Key("acm", "ann", "a"):
        store.append(key, [said("hello")])
    heads.update_many({"_id": {"$regex": "a$"}}, {"$unset": {"tenant": ""}})  # as 0.1.0 writes
    heads.update_many({"_id": {"$regex": "[ab]$"}}, {"$set": {"updated_at": 5}})
    heads.insert_one({"_id": "acme\1ann\1held", "etag": "e", "manifest": b"\1\x91\xa1e"})
    entries = listed(store, limit)
    assert entries == sorted(entries, reverse=True)
    assert sorted(hs.Key("acme", *each[1:]) for each in entries) == sorted(KEYS)


@pytest.mark.parametrize("large", [False, True], ids=["a first write", "provision"])
def test_an_existing_collection_gains_the_index_and_a_page_examines_only_itself(
    connect, commands, mongo, heads, monkeypatch, large
):
    writer = connect(w=1)
    for number in range(120):
        writer.append(hs.Key("acme" if number < 60 else "zenith", f"u{number}", "a"), [said("hi")])
    heads.drop_index("recent_in_tenant")
    heads.update_many({}, {"$unset": {"tenant": ""}})
    store = connect()
    entries = listed(store, 25)
    assert len(entries) == 60
    if large:
        monkeypatch.setattr(checks, "_QUICK_TO_INDEX", 100)
    store.append(hs.Key("zenith", "bob", "a"), [said("hi")])
    assert {each.check: each.level for each in store.diagnose()}["index"] == ["ok", "warning"][
        large
    ]
    if large:
        store.provision()
    updates = [each["u"] for command in commands.sent for each in command.get("updates", ())]
    assert {type(each) for each in updates} == {dict}  # some other engines refuse a pipeline
    for before in None, entries[30]:
        commands.sent = []
        assert len(run(store.driver.recent_in_tenant("acme", before, 5))) == 5
        assert examined(mongo, commands.sent[0]) <= 8
