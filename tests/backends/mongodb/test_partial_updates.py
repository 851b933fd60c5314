"""A write that sends only what differs must read back like one that sends the whole document."""

import random
from itertools import count

import pytest

import historystore as hs
from historystore.documents import decode_manifest
from historystore_mongodb import MongoDBHistoryStore
from tests.documents.items import KEY, said
from tests.support import release


def write_at_random(chance, store, step):
    new = [said(f"{step}.{n}", chance.choice([0, 300, 3_000])) for n in range(chance.randrange(3))]
    options = {"metadata": {"step": step}, "idempotency_key": f"k{step}", "expected": hs.ANY}
    if chance.random() < 0.3:
        options["state"] = said("state", chance.choice([10, 10, 100_000]))
    match chance.randrange(10):
        case 0:
            store.update(KEY, metadata={"title": step}, ttl=chance.choice([None, 600]))
        case 1:
            store.put_record(KEY, "note", {"step": step}, expected=hs.ANY)
        case 2:
            store.append(KEY, [said(step)])
        case _:
            with store.turn(KEY) as held:
                held.append(KEY, new, **options)
            return options["idempotency_key"]
    return None


@pytest.mark.parametrize("seed", range(3))
def test_a_new_store_reads_what_the_writers_remember(connect, mongo, url, seed):
    newcomers = (MongoDBHistoryStore(mongo.client, prefix=mongo.prefix(url)) for _ in count())
    chance, writers, reader = random.Random(seed), [connect(w=1), connect(w=1)], connect(w=1)
    writers[0].append(KEY, [said("first")])
    versions = {}
    for step in range(70):
        writer = writers[chance.random() < 0.3]
        if key := write_at_random(chance, writer, step):
            versions[key] = writer.head(KEY).version
        seen, remembered = reader.load(KEY), writer.load(KEY)
        assert seen == remembered == next(newcomers).load(KEY)
    fresh = connect(w=1)
    assert fresh.load(KEY) == writer.load(KEY)
    with fresh.turn(KEY) as held:
        assert {key: held.committed(key).version for key in versions} == versions


@pytest.mark.parametrize("undone_by", ["a delete", "a failover"])
def test_a_remembered_write_is_not_taken_for_a_later_one_with_the_same_key(
    connect, mongo, url, undone_by
):
    store, other, heads = connect(), connect(), mongo.collections(url)[0]
    other.append(KEY, [{"text": "first"}])
    before = heads.find_one()
    store.load(KEY)
    store.append(KEY, [{"text": "undone"}], idempotency_key="k")
    if undone_by == "a delete":
        other.delete(KEY)
        other.append(KEY, [{"text": "first"}])
    else:
        heads.replace_one({}, before)
    other.append(KEY, [{"text": "stands"}], idempotency_key="k")
    store.put_record(KEY, "note", 1, expected=hs.ANY)  # which rewrites the whole document
    assert connect().load(KEY).messages == [{"text": "first"}, {"text": "stands"}]


@pytest.mark.parametrize("field", ["manifest", "log"])
def test_verify_finds_damage_to_a_head_document_that_the_store_remembers(
    connect, mongo, url, field
):
    store, heads = connect(), mongo.collections(url)[0]
    store.append(KEY, [{"text": "manifest"}], metadata={"title": "Refund"})
    store.append(KEY, [{"text": "log"}])
    assert not store.verify().failures
    stored = heads.find_one()[field]
    damaged = [stored[0][:-1]] if field == "log" else stored.replace(b"manifest", b"manifold")
    heads.update_one({}, {"$set": {field: damaged}})
    assert store.verify().failures


def test_a_damaged_head_document_is_read_again_once_it_is_restored(connect, mongo, url):
    store, heads = connect(), mongo.collections(url)[0]
    connect().append(KEY, [{"text": "first"}])
    backup = heads.find_one()
    heads.update_one({}, {"$set": {"manifest": b"\x01"}})
    with pytest.raises(hs.UnreadableError, match="Restore it from a backup"):
        store.load(KEY)
    heads.replace_one({}, backup)
    assert store.load(KEY).messages == [{"text": "first"}]


def test_damaged_tokens_hide_no_message(connect, mongo, url):
    store, heads = connect(), mongo.collections(url)[0]
    store.append(KEY, [{"text": "first"}], metadata={"title": "Refund"})
    store.append(KEY, [{"text": "second"}])
    stored = heads.find_one()["manifest"]
    packed = decode_manifest(stored).tokens[-1].packed
    heads.update_one({}, {"$set": {"manifest": stored.replace(packed, bytes(len(packed)))}})
    assert connect().load(KEY).messages == [{"text": "first"}, {"text": "second"}]


@pytest.mark.release
def test_the_first_release_cuts_into_a_bundle_that_its_cache_does_not_show(connect, url):
    store, messages = connect(w=1), [said(step) for step in range(100)]
    with release.running() as old:
        old(f"store, key = hs.open({url!r}), hs.Key(*{tuple(KEY)!r})")
        for step, message in enumerate(messages):
            store.append(KEY, [message])
            if step in (80, 99):
                assert old("result = store.load(key).messages") == messages[: step + 1]
        old("store.replace(key, [{'text': 'old'}], start=20, expected=hs.ANY)")
    assert store.load(KEY).messages == [*messages[:20], {"text": "old"}]
    assert not store.verify().failures


@pytest.mark.release
def test_the_first_release_reads_it_and_writes_after_it(connect, url):
    store = connect()
    with release.running() as old:
        old(f"store, key = hs.open({url!r}), hs.Key(*{tuple(KEY)!r})")
        for step in range(12):
            with store.turn(KEY) as held:
                options = {"metadata": {"step": step}, "state": {"step": step}, "expected": hs.ANY}
                held.append(KEY, [said(step, 2_000)], idempotency_key=f"k{step}", **options)
            mine = store.load(KEY)
            theirs = old(
                "seen = store.load(key); result = seen.messages, seen.state, seen.metadata"
            )
            assert theirs == [mine.messages, mine.state, mine.metadata]
            if step % 5 == 4:
                old("store.append(key, [{'text': 'old'}], metadata={'by': 'old'})")
            elif step % 5 == 1:  # this one only adds to the log
                old("store.append(key, [{'text': 'old'}])")
    assert len(connect().load(KEY).messages) == 17
    for step in range(90):  # enough for a bundle
        store.append(KEY, [said(step)])
    with release.running() as old:
        old(f"store, key = hs.open({url!r}), hs.Key(*{tuple(KEY)!r})")
        old("store.append(key, [{'text': 'old'}], metadata={'by': 'old'})")
        assert old("result = store.load(key).messages") == store.load(KEY).messages
    assert [head.key for head in store.conversations("acme", order="newest", limit=5).items] == [
        KEY
    ]
