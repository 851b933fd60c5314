"""Exports are whole, and exports and erases say how much of each kind they cover."""

import io

import pytest

import historystore as hs
from historystore_recall import Recall
from tests.support.stores import KEY, KEY_A, said

LONE = KEY._replace(conversation="lone")
WHO = {"tenant": "acme", "user": "ann"}
HELD = {"conversations": 1, "messages": 3, "memories": 2, "namespaced": 1, "records_only": 1}


def filled(store):
    store.append(KEY, said("I keep bees", "I live in Oslo", "Forget this"))
    recall = Recall(store)
    recall.catch_up()
    [unwanted] = recall.search("forget", **WHO)
    recall.forget(unwanted.id, **WHO)
    store.namespace("audit").append(KEY, [{"event": "login"}])
    store.put_record(LONE, "draft", "Dear", expected=hs.EMPTY)
    store.add_pointer(KEY, "openai", "conv_1")
    return store


def test_a_default_export_restores_everything(url):
    with filled(hs.open(url)) as store:
        report = store.export_file(file := io.BytesIO())
        assert report == hs.ExportReport(examined=5, changed=5, unlisted=4, pointers=1, **HELD)
        assert len(list(store.export())) == 5
    twin = hs.open("memory://")
    assert twin.import_file(io.BytesIO(file.getvalue())).failures == []
    assert {each.text for each in Recall(twin).memories(**WHO)} == {"I keep bees", "I live in Oslo"}
    assert twin.namespace("audit").load(KEY).messages == [{"event": "login"}]
    assert twin.get_record(LONE, "draft").value == "Dear"
    assert twin.pointers(KEY) == [hs.Pointer(KEY, "openai", "conv_1")]


def test_a_narrow_export_has_only_the_listed_conversations():
    store = filled(hs.open("memory://"))
    assert [each["conversation"] for each in store.export(everything=False)] == ["chat"]
    report = store.export_file(io.BytesIO(), everything=False)
    assert report == hs.ExportReport(examined=1, changed=1, conversations=1, messages=3)


def test_memories_are_not_imported_under_other_ids():
    filled(hs.open("memory://")).export_file(file := io.BytesIO())
    twin = hs.open("memory://")
    [failure] = twin.import_file(io.BytesIO(file.getvalue()), prefix="b-").failures
    assert "Memories" in failure.reason
    assert [each for each in twin.export() if each["namespace"] == "derived"] == []


def test_a_receipt_counts_each_kind(url):
    with filled(hs.open(url)) as store:
        expected = hs.Receipt(pending=store.pointers(KEY), **HELD)
        with store.turn(KEY._replace(conversation="only a lease")):
            assert store.erase_user("acme", "ann", dry_run=True) == expected
        assert store.erase_user("acme", "ann") == expected


def test_memories_are_erased_and_counted_without_their_key():
    store = hs.open("memory://", encryption_keys=KEY_A)
    Recall(store).remember(KEY, said("I keep bees"))
    assert hs.Store(store.driver).erase_user("acme", "ann").memories >= 1
    assert not store.driver.conversations


JOBS = {
    "archive": lambda store, **given: store.archive(idle=0, **given),
    "copy_to": lambda store, **given: store.copy_to(type(store)(store.driver), **given),
    "erase_tenant": lambda store, **given: store.erase_tenant("acme", **given),
    "erase_user": lambda store, **given: store.erase_user("acme", "ann", **given),
    "export_file": lambda store, **given: store.export_file(io.BytesIO(), **given),
    "import_file": lambda store, **given: store.import_file(io.BytesIO(b"[[]]"), **given),
    "migrate": lambda store, **given: store.migrate(**given),
    "prune": lambda store, **given: store.prune(**given),
    "reencrypt": lambda store, **given: store.reencrypt(**given),
    "set_ttl": lambda store, **given: store.set_ttl("acme", ttl=60, **given),
    "verify": lambda store, **given: store.verify(**given),
}


@pytest.mark.parametrize("job", JOBS)
async def test_an_async_progress_function_is_awaited_or_refused(job):
    options = {"archive": "memory://", "encryption_keys": KEY_A, "schema": hs.Schema("chat")}
    store, seen = hs.open("memory://", **options), []
    store.append(KEY, said("hello"))

    async def progress(report):
        seen.append(report.examined)

    with pytest.raises(hs.InvalidInputError, match="cannot await progress"):
        JOBS[job](store, progress=progress)
    assert store.load(KEY).messages == said("hello")
    await JOBS[job](hs.AsyncStore(store.driver, **options), progress=progress)
    assert seen[-1] == 1


@pytest.mark.parametrize("file", [None, io.StringIO()], ids=["no file", "a text file"])
def test_an_export_refuses_what_is_not_a_binary_file(file):
    with pytest.raises(hs.InvalidInputError, match='"wb"'):
        filled(hs.open("memory://")).export_file(file)
