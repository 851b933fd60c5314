"""Older commits are joined into bundles, which no reader or writer can tell."""

import random
from datetime import UTC, datetime, timedelta

import pytest
from msgspec.structs import replace

import historystore as hs
from historystore.driver import Query
from historystore.driverkit import run
from tests.support.stores import KEY, KEY_A, AtStep, Interrupted, found_in, said


def spans(store, key=KEY):
    commits = run(store.driver.read(key, Query(0, None))).commits
    return [(commit.start, commit.end) for commit in commits]


def bundles(store, key=KEY):
    return [(start, end) for start, end in spans(store, key) if end - start > 2]


def talk(store, start, stop, **options):
    for number in range(start, stop, 2):
        store.append(KEY, said(number, number + 1), **options)


def cold(store, **options):
    return hs.Store(store.driver, **options)


@pytest.fixture
def store():
    return hs.open("memory://")


def test_a_long_conversation_takes_few_commits_and_reads_the_same(backend, url):
    with hs.open(url) as store:
        talk(store, 0, 94)
        before, etag = store.page(KEY, limit=94).items, store.head(KEY).etag
        talk(store, 94, 160)
        assert bundles(store) == ([(8, 72), (72, 136)] if store.driver.takes_bundles else [])
        reader = cold(store)
        assert reader.load(KEY, last=100).messages == said(*range(60, 160))
        assert reader.load(KEY).messages == said(*range(160))
        assert reader.page(KEY, limit=94).items == before
        assert reader.changes(KEY, since=etag).start == 94
        store.edit(KEY, 100, said("edited")[0], expected=hs.ANY)
        store.replace(KEY, said("cut"), start=101, expected=hs.ANY)
        assert reader.load(KEY).messages == said(*range(100), "edited", "cut")


def test_what_is_cut_from_a_bundle_leaves_storage(backend, url):
    with hs.open(url) as store:
        talk(store, 0, 40)
        store.append(KEY, said("kept-secret", "gone-secret"))
        talk(store, 42, 100)
        store.replace(KEY, [], start=41, expected=hs.ANY)
        raw = list(backend.raw(url))
        assert (found_in(raw, "kept-secret"), found_in(raw, "gone-secret")) == (True, False)


@pytest.mark.parametrize("options", [{}, {"metadata": {"title": "T"}}])
def test_bundling_takes_no_round_trip_of_its_own(store, options):
    steps = []
    writer = hs.Store(Interrupted(store, lambda: steps.append(1)))
    talk(writer, 0, 2, **options)
    steps.clear()
    talk(writer, 2, 200, **options)
    assert (len(steps) // 2, len(bundles(store))) == (99, 2)


def test_workers_that_alternate_keep_their_caches(store):
    steps = []
    workers = [hs.Store(Interrupted(store, lambda: steps.append(1))) for _ in range(2)]
    for turn in range(100):
        assert workers[turn % 2].load(KEY).messages == said(*range(2 * turn))
        workers[turn % 2].append(KEY, said(2 * turn, 2 * turn + 1))
    assert (len(steps) // 2, len(bundles(store))) == (200, 2)


def test_a_stale_cache_costs_one_failed_try_and_no_more(store):
    steps = []
    writer = hs.Store(Interrupted(store, lambda: steps.append(1)))
    talk(writer, 0, 94)
    talk(store, 94, 98)
    steps.clear()
    talk(writer, 98, 118)
    assert len(steps) // 2 == 10 + 2
    assert cold(store).load(KEY).messages == said(*range(118))


def test_an_append_with_an_idempotency_key_bundles_and_is_applied_once(store):
    talk(store, 0, 94)
    heads = [store.append(KEY, said(94, 95), idempotency_key="k") for _ in range(2)]
    assert heads[0] == heads[1]
    assert (bundles(store), cold(store).load(KEY).messages) == ([(8, 72)], said(*range(96)))


@pytest.mark.parametrize("step", range(2))
@pytest.mark.parametrize("rival", ["append", "cut", "delete"])
def test_a_write_that_comes_between_is_not_undone(store, step, rival):
    rivals = {
        "append": (lambda: store.append(KEY, said("rival")), [*range(94), "rival"]),
        "cut": (lambda: store.replace(KEY, [], start=30, expected=hs.ANY), range(30)),
        "delete": (lambda: store.delete(KEY), []),
    }
    action, left = rivals[rival]
    driver = Interrupted(store, lambda: None)
    writer = hs.Store(driver)
    talk(writer, 0, 94)
    driver.hook = AtStep(step, action)
    writer.append(KEY, said("a", "b"))
    later = [*range(94), "a", "b", "rival"] if rival == "append" else left
    assert cold(store).load(KEY).messages == said(*([*left, "a", "b"] if step == 0 else later))


def test_an_import_with_a_time_for_each_message_arrives_in_bundles(store):
    times = [datetime(2020, 1, 1, tzinfo=UTC) + timedelta(minutes=n) for n in range(200)]
    store.append(KEY, said(*range(200)), at=times)
    assert bundles(store) == [(8, 72), (72, 136)]
    assert [item.created_at for item in cold(store).page(KEY, limit=200).items] == times


def test_jobs_that_store_a_conversation_afresh_bundle_it(store):
    talk(cold(store, cache_bytes=0), 0, 100)
    assert bundles(store) == []
    target = hs.open("memory://")
    store.copy_to(target)
    cold(store, encryption_keys=KEY_A).reencrypt()
    assert bundles(store) == bundles(target) == [(8, 72)]


def test_an_archive_that_is_opened_as_a_store_can_be_written_to():
    archive = hs.open("memory://")
    store = hs.open("memory://", archive=archive)
    talk(store, 0, 90)
    store.archive(idle=0)
    writer = cold(archive)
    writer.load(KEY)
    talk(writer, 90, 200)
    assert cold(archive).load(KEY).messages == said(*range(200))


def test_large_messages_stay_as_they_are(store):
    for _ in range(50):
        store.append(KEY, said("long " * 1000, "more " * 1000))
    assert bundles(store) == []


def test_a_damaged_bundle_costs_only_its_own_messages(store):
    talk(store, 0, 100)
    commits = store.driver.conversations[KEY].commits
    commits[4] = replace(commits[4], record=commits[4].record[:-1] + b"?!")
    history = cold(store, on_unreadable="skip").load(KEY)
    assert history.messages == said(*range(8), *range(72, 100))
    assert [(gap.start, gap.stop) for gap in history.gaps] == [(8, 72)]


@pytest.mark.parametrize("seed", range(6))
def test_workers_with_stale_caches_agree_with_a_list(seed):
    chance, archive = random.Random(seed), hs.open("memory://")
    store = hs.open("memory://", archive=archive)
    workers = [cold(store, archive=archive) for _ in range(3)]
    model, most_bundles = [], 0
    for step in range(500):
        worker, index = chance.choice(workers), chance.randrange(len(model) + 1)
        new = said(*(f"{step}.{n}" for n in range(chance.choice([1, 1, 2, 3, 4, 30]))))
        if chance.random() < 0.7:
            last = chance.choice([None, 20, 150])
            assert worker.load(KEY, last=last).messages == model[-(last or 0) :]
        match chance.choices(["append", "cut", "edit", "archive"], [90, 4, 2, 1])[0]:
            case "append":
                worker.append(KEY, new, idempotency_key=chance.choice([None, str(step)]))
                model += new
            case "cut":
                index = max(index, len(model) - 150)
                worker.replace(KEY, new, start=index, expected=hs.ANY)
                model[index:] = new
            case "edit" if index < len(model):
                worker.edit(KEY, index, new[0], expected=hs.ANY)
                model[index] = new[0]
            case "archive":
                worker.archive(idle=0)
        most_bundles = max(most_bundles, sum(end - start > 30 for start, end in spans(store)))
    assert cold(store, archive=archive).load(KEY).messages == model
    assert most_bundles > 3
