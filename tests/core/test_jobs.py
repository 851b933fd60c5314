"""copy, export and restore, migrate, verify, and setting aside."""

import json

import pytest
from msgspec.structs import replace

import historystore as hs
from tests.support.stores import KEY, KEY_A, said

V1 = hs.Schema("chat", 1, sdk="sdk 1.0")
V2 = hs.Schema("chat", 2, upgrades={1: lambda message: {**message, "upgraded": True}})
OTHER = KEY._replace(conversation="other")


@pytest.fixture
def source():
    store = hs.open("memory://", ttl=3600)
    store.with_schema(V1).append(KEY, said("a", "b\x00\ud83d"), idempotency_key="first")
    store.with_schema(V2).append(
        KEY, said("c"), state={"n": 2**70}, metadata={"title": "T"}, expected=hs.ANY
    )
    store.put_record(KEY, "note", [1], expected=hs.EMPTY)
    store.append(OTHER, said("d"))
    store.add_pointer(KEY, "openai", "conv_1")
    return store


def everything(store):
    head = replace(store.head(KEY), revision="")
    items = store.page(KEY, limit=9).items
    return head, items, store.load(KEY).state, store.get_record(KEY, "note"), store.pointers(KEY)


def flip(store, key, commit):
    commits = store.driver.conversations[key].commits
    record = commits[commit].record
    commits[commit] = replace(commits[commit], record=record[:-6] + b"?" + record[-5:])


def test_a_copy_to_each_backend_and_back_keeps_everything(source, url):
    with hs.open(url) as target:
        assert source.copy_to(target, dry_run=True).changed == 3
        assert list(target.scan()) == []
        assert source.copy_to(target).changed == 3
        assert source.copy_to(target) == hs.CopyReport(examined=3, unlisted=1)
        back = hs.open("memory://")
        target.copy_to(back)
        assert everything(back) == everything(target) == everything(source)
        assert target.head(KEY).revision == source.head(KEY).revision
        retry = target.with_schema(V1).append(
            KEY, said("a", "b\x00\ud83d"), idempotency_key="first"
        )
        assert retry.version == 1


def test_a_second_copy_catches_up_but_never_overwrites_new_writes(source):
    target = hs.open("memory://")
    source.copy_to(target)
    source.with_schema(V2).append(KEY, said("newer"))
    target.append(OTHER, said("only here"))
    report = source.copy_to(target)
    assert (report.changed, [failure.key for failure in report.failures]) == (1, [OTHER])
    assert target.load(KEY).messages == source.load(KEY).messages
    assert target.load(OTHER).messages == said("d", "only here")


def test_a_copy_does_not_decrypt_by_accident():
    source, target = hs.open("memory://", encryption_keys=KEY_A), hs.open("memory://")
    source.append(KEY, said("secret"))
    assert "plaintext" in source.copy_to(target).failures[0].reason
    assert not target.driver.conversations


def test_an_export_restores_without_loss(source):
    target = hs.open("memory://")
    documents = [json.loads(json.dumps(each)) for each in source.export(everything=True)]
    assert [target.restore(each) for each in documents * 2] == [True] * 3 + [False] * 3
    assert everything(target) == everything(source)


def test_a_migration_changes_stamps_and_nothing_else(source):
    store = source.with_schema(V2)
    before, head = store.load(KEY), store.head(KEY)
    watcher = hs.Store(source.driver)
    watcher.load(KEY)
    assert store.migrate(dry_run=True).changed == store.migrate().changed == 1
    assert store.migrate().changed == 0
    assert (source.with_schema(hs.Schema("chat", 2)).load(KEY), store.head(KEY)) == (before, head)
    assert watcher.load(KEY) == before  # its cache had the old form


def test_a_failed_upgrade_is_reported_and_changes_nothing(source):
    before = source.load(KEY)
    report = source.with_schema(hs.Schema("chat", 2, upgrades={1: lambda m: m["absent"]})).migrate()
    assert "KeyError" in report.failures[0].reason
    assert source.load(KEY) == before


def test_verify_names_damage_that_the_cache_hides(source):
    assert source.verify() == hs.Report(examined=3, unlisted=1)
    flip(source, KEY, 1)
    [failure] = source.verify().failures
    assert (failure.key, failure.reason) == (KEY, "Damaged: version 2: it fails its checksum.")


def test_restart_keeps_all_of_a_damaged_conversation(source):
    flip(source, KEY, 1)
    store = hs.Store(source.driver, on_unreadable="restart")
    assert store.load(KEY).messages == []
    assert store.append(KEY, said("fresh"), expected=store.load(KEY).revision).version == 1
    parts = [store.get_record(KEY, f"set-aside/{number}").value for number in range(1, 6)]
    assert parts[0]["messages"] == said("a", "b\x00\ud83d")
    assert parts[1]["damage"] == "it fails its checksum"
    assert {part["name"] for part in parts[2:]} == {"state", "metadata", "record/note"}


def test_progress_is_reported_as_a_job_goes():
    store, seen = hs.open("memory://"), []
    for number in range(150):
        store.append(KEY._replace(conversation=str(number)), said("hello"))
    store.verify(progress=lambda report: seen.append(report.examined))
    assert seen == [64, 128, 150]
