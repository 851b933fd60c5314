"""0.1.0 and this release on one store, as in a rolling upgrade."""

from contextlib import suppress
from datetime import UTC, datetime

import pytest

import historystore as hs
from tests import backends
from tests.support import release
from tests.support.stores import KEY, said

pytestmark = pytest.mark.release

SHARED = [name for name in backends.NAMES if name != "memory"]
MANY = {f"note/{number}": number for number in range(40)}

# Each way in which a conversation comes to need format 2.
NEWER = {
    "many records": lambda store: store.append(KEY, [], records=MANY),
    "an anchor": lambda store: store.append(KEY, [], records={"tied": hs.Anchored(1, 1)}),
    "a moved item": lambda store: store.replace(
        KEY, store.page(KEY, limit=9).items[1:], start=0, expected=hs.ANY
    ),
}


@pytest.fixture(scope="module")
def process():
    with release.running() as run:
        yield run


@pytest.fixture(params=SHARED)
def stores(request, harness, process, tmp_path):
    """This release's store, and a function that runs code on 0.1.0's, which is `store` there."""
    url, cold = harness(request.param).fresh_url(), str(tmp_path / "cold")
    with hs.open(url, archive=cold) as store:
        store.append(KEY, said(0, 1, 2), records={"draft": "Dear"})
        process(f"store, key = hs.open({url!r}, archive={cold!r}), hs.Key{tuple(KEY)!r}")
        yield store, process
        process("store.close()")


def everything(store):
    return store.head(KEY), store.page(KEY, limit=99).items, list(store.records(KEY))


def test_what_needs_no_newer_format_stays_open_to_both(stores):
    store, old = stores
    store.append(KEY, said(3), at=datetime(2020, 1, 1, tzinfo=UTC), records={"second": 2})
    store.edit(KEY, 1, said("edited")[0], expected=hs.ANY)
    items = store.page(KEY, limit=9).items
    store.replace(KEY, [], start=2, expected=hs.ANY)
    store.replace(KEY, items[2:], start=2, expected=hs.ANY)
    store.update(KEY, metadata={"title": "T"}, ttl=3600)
    assert old("result = store.load(key).messages") == said(0, "edited", 2, 3)
    assert old("result = store.head(key).metadata, store.get_record(key, 'second').value") == [
        {"title": "T"},
        2,
    ]
    etag = store.head(KEY).etag
    old("with store.turn(key) as held: held.append(key, [{'role': 'user', 'content': 4}])")
    assert [item.message for item in store.changes(KEY, since=etag).items] == said(4)
    old("store.put_record(key, 'third', 3, expected=hs.EMPTY); store.archive(idle=0)")
    old("store.replace(key, [], start=4, expected=hs.ANY)")
    assert store.page(KEY, limit=9).items == items
    assert [record.value for record in store.records(KEY)] == ["Dear", 2, 3]


def test_the_old_release_reads_cuts_and_adds_to_bundled_commits(stores):
    store, old = stores
    for number in range(3, 170):
        store.append(KEY, said(number))
        if number % 40 == 0:
            assert old("result = store.load(key).messages") == said(*range(number + 1))
    assert old("result = store.load(key, last=99).messages") == said(*range(71, 170))
    assert old("result = store.page(key, limit=2, after='99').items[0].message") == said(100)[0]
    old("store.replace(key, [{'role': 'user', 'content': 'cut'}], start=100, expected=hs.ANY)")
    assert store.load(KEY).messages == said(*range(100), "cut")


def test_records_that_the_old_release_wrote_in_number_move_into_pages(stores):
    store, old = stores
    old(f"for name, n in {MANY!r}.items(): store.put_record(key, name, n, expected=hs.EMPTY)")
    before = list(store.records(KEY))
    last = store.put_record(KEY, "z", 0, expected=hs.EMPTY)
    assert (len(before), list(store.records(KEY))) == (41, [*before, last])


@pytest.mark.parametrize("cause", NEWER)
def test_the_old_release_refuses_the_newer_format_and_harms_nothing(stores, cause):
    store, old = stores
    NEWER[cause](store)
    before = everything(store)
    old("with store.turn(key): pass")  # it rewrites the guard
    for call in (
        "store.load(key)",
        "store.append(key, [{'role': 'user', 'content': 'lost'}])",
        "store.replace(key, [], start=0, expected=hs.ANY)",
        "store.put_record(key, 'draft', 'lost', expected=hs.ANY)",
        "store.fork(key, key._replace(conversation='fork'))",
    ):
        with pytest.raises(release.ReleaseError, match=r"UnreadableError.*Upgrade historystore"):
            old(call)
    with suppress(release.ReleaseError):
        old("store.delete_record(key, 'draft')")  # in a page, it is not found
    for job in ("archive(idle=0)", "verify()", "copy_to(hs.open('memory://'))"):
        assert old(f"result = len(store.{job}.failures)") == 1
    old("store.prune()")
    assert everything(store) == before
    assert old("result = store.erase_user(*key[:2]).conversations") == 1
    assert (store.head(KEY), list(store.records(KEY))) == (None, [])


def test_the_old_release_restores_an_export_unless_that_would_lose_something(process):
    def restored(write):
        store = hs.open("memory://")
        store.append(KEY, said(0, 1, 2))
        write(store)
        return process(f"result = hs.open('memory://').restore({next(store.export())!r})")

    assert restored(NEWER["many records"])
    for cause in ("an anchor", "a moved item"):
        with pytest.raises(release.ReleaseError, match="InvalidInputError"):
            restored(NEWER[cause])
