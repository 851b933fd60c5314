"""Compaction appends and moves the start. It erases nothing."""

import pytest

import historystore as hs
from tests.context.dialects import Chat
from tests.context.metering import Metered
from tests.support import release
from tests.support.stores import KEY, KEY_A, Interrupted, found_in, said

chat, OTHER = Chat(), KEY._replace(conversation="other")
OLD, SHORT, NEW = said("a", "b", "c", "d"), said("gist", "d"), said("e")
ITEM = {"type": "compaction", "id": "cmp", "encrypted_content": "ENC" * 20}


def live(store, key=KEY, **options):
    return store.load(key, live=True, **options).messages


def turns(count):
    return [each for n in range(count) for each in (chat.user(f"Q{n}"), *chat.response(f"A{n}"))]


@pytest.fixture
def compacted(store):
    store.compact(KEY, SHORT, expected=store.append(KEY, OLD).revision)
    store.append(KEY, NEW)
    return store


def test_the_originals_stay_and_the_live_history_starts_after_them(compacted):
    for store in compacted, hs.Store(Metered(compacted)):
        assert live(store) == store.load(KEY, window=hs.Window()).messages == SHORT + NEW
        assert (live(store, last=1), live(store, last=5)) == (NEW, SHORT + NEW)
        history = store.load(KEY, window=hs.Window(turns=2))
        assert (history.live_start, history.omitted, history.origins) == (4, 1, [5, 6])
        paged = [item.message for item in store.page(KEY, limit=9)]
        assert store.load(KEY).messages == paged == OLD + SHORT + NEW
        assert store.head(KEY).metadata == {}


def test_without_a_compaction_all_is_live(store):
    assert store.load(KEY, live=True) == store.load(KEY)
    store.append(KEY, turns(200), state=1, expected=hs.ANY)
    assert hs.Store(Metered(store)).load(KEY, live=True) == store.load(KEY)


def test_a_compaction_of_what_has_changed_since_writes_nothing(store):
    revision = store.append(KEY, OLD).revision
    store.append(KEY, NEW)
    with pytest.raises(hs.ConflictError):
        store.compact(KEY, SHORT, expected=revision)
    for options in {"expected": None}, {"start": 8}, {"start": -1}:
        with pytest.raises(hs.InvalidInputError, match=next(iter(options))):
            store.compact(KEY, SHORT, **{"expected": hs.ANY, **options})
    assert live(store) == OLD + NEW


def test_a_repeated_compaction_is_applied_once(store):
    store.append(KEY, OLD)
    heads = [store.compact(KEY, SHORT, expected=hs.ANY, idempotency_key="k") for _ in range(2)]
    assert (heads[0], live(store)) == (heads[1], SHORT)
    with pytest.raises(hs.ConflictError):
        store.append(KEY, SHORT, idempotency_key="k")


def test_no_reader_sees_the_messages_without_the_marker(store):
    store.append(KEY, OLD)
    seen = []
    watched = hs.Store(Interrupted(store, lambda: seen.append(live(store))))
    watched.compact(KEY, SHORT, expected=hs.ANY)
    assert (seen[0], seen[-1]) == (OLD, SHORT)
    assert all(each in (OLD, SHORT) for each in seen)


def test_the_start_can_move_without_new_messages(compacted):
    for start, expected in (6, NEW), (None, []), (0, OLD + SHORT + NEW):
        compacted.compact(KEY, [], start=start, expected=hs.ANY)
        assert live(compacted) == compacted.load(KEY, window=hs.Window()).messages == expected


@pytest.mark.parametrize(
    ("start", "expected"), [(8, said("short")), (7, []), (6, SHORT), (4, []), (3, OLD[:3]), (0, [])]
)
def test_a_replace_takes_the_markers_beyond_it_and_the_one_before_holds(compacted, start, expected):
    compacted.compact(KEY, said("short"), expected=hs.ANY)
    compacted.replace(KEY, [], start=start, expected=hs.ANY)
    compacted.append(KEY, turns(5))
    assert live(compacted) == expected + turns(5)


def test_an_edit_anywhere_keeps_the_marker(compacted):
    for index in range(7):
        compacted.edit(KEY, index, chat.user("edited"), expected=hs.ANY)
        assert compacted.load(KEY, live=True).live_start == 4


@pytest.mark.parametrize(
    ("gone", "expected"), [(1, SHORT + NEW), (3, SHORT + NEW), (4, SHORT[1:] + NEW)]
)
def test_the_marker_moves_with_items_that_are_put_back(compacted, gone, expected):
    items = compacted.page(KEY, limit=9).items
    compacted.replace(KEY, items[:gone] + items[gone + 1 :], start=0, expected=hs.ANY)
    assert live(compacted) == expected


@pytest.mark.parametrize(("at", "expected"), [(None, SHORT + NEW), (5, SHORT[:1]), (4, OLD)])
def test_a_fork_has_the_markers_of_what_it_copies(compacted, at, expected):
    compacted.fork(KEY, OTHER, at=at)
    assert live(compacted, OTHER) == expected


def test_the_marker_survives_export_and_copy(compacted):
    with hs.open("memory://") as restored, hs.open("memory://", encryption_keys=KEY_A) as copy:
        restored.restore(next(compacted.export(everything=True)))
        compacted.copy_to(copy)
        assert live(restored) == live(copy) == SHORT + NEW


def test_the_marker_goes_with_the_conversation(compacted):
    compacted.delete(KEY)
    compacted.append(KEY, turns(5))
    assert live(compacted) == turns(5)


def test_summaries_begin_at_the_marker_and_leave_it_in_place(harness):
    memory, given = harness("memory"), []
    with hs.open(url := memory.fresh_url()) as store:
        store.append(KEY, OLD)
        store.summarize(KEY, lambda _: "RETIRED", keep=1)
        store.compact(KEY, SHORT + NEW, expected=hs.ANY)
        assert not found_in(memory.raw(url), "RETIRED")
        summary = store.summarize(KEY, lambda messages: given.append(messages) or "Told.", keep=1)
        assert given == [SHORT]
        assert store.load(KEY, window=hs.Window()).messages == [chat.user(summary.text), *NEW]
        assert live(store) == SHORT + NEW
        store.replace(KEY, [], start=5, expected=hs.ANY)
        assert store.load(KEY, window=hs.Window()).messages == SHORT[:1]


def test_a_summary_that_a_compaction_overtakes_is_not_saved(store):
    def summarizer(_):
        store.compact(KEY, [], start=1, expected=hs.ANY)
        return "Stale."

    store.append(KEY, OLD)
    assert store.summarize(KEY, summarizer, keep=1) is None
    assert store.load(KEY, window=hs.Window()).messages == OLD[1:]


@pytest.mark.parametrize("options", [{"live": True}, {"window": hs.Window(tokens=500)}])
@pytest.mark.parametrize("later", [2, 300])
def test_reading_costs_the_same_however_much_is_set_aside(store, options, later):
    reads = []
    for count in 100, 996:  # these end at the same place in a block of bundled messages
        store.replace(KEY, [], start=0, expected=hs.ANY)
        for _ in range(count):
            store.append(KEY, turns(1))
        store.compact(KEY, [chat.system("Rules."), *said("gist")], expected=hs.ANY)
        for _ in range(later):
            store.append(KEY, turns(1))
        reader = hs.Store(driver := Metered(store))
        assert reader.load(KEY, **options).messages[0] == chat.system("Rules.")
        reads.append(driver.reads[:])
        driver.reads.clear()
        reader.load(KEY, **options)
        assert len(driver.reads) == 1
    assert reads[0] == reads[1]


@pytest.mark.parametrize("write", ["append", "compact"])
@pytest.mark.parametrize("limits", [{"turns": 2}, {"tokens": 80, "slack": 0}])
def test_the_providers_compaction_item_is_pinned(store, write, limits):
    questions = said(*"abcdefghijklmnopqrstuvwxyz")
    if write == "compact":
        store.append(KEY, OLD)
        questions *= 9
    getattr(store, write)(KEY, [*questions, ITEM], expected=hs.ANY)
    for _ in range(8):
        history = store.load(KEY, window=hs.Window(**limits))
        assert history.messages.count(ITEM) == 1
        assert history.tokens in (None, sum(map(hs.estimate_tokens, history.messages)))
        store.append(KEY, turns(1))
    assert history.messages[0] == ITEM
    assert store.load(KEY, window=hs.Window()).messages == live(store)
    summary = store.summarize(KEY, lambda _: "Told.", keep=1)
    assert store.load(KEY, window=hs.Window()).messages == [
        ITEM,
        chat.user(summary.text),
        *turns(1),
    ]


@pytest.mark.release
def test_the_first_release_starts_its_windows_at_the_marker_and_never_strands_it(tmp_path):
    with hs.open(tmp_path) as store, release.running() as old:
        store.append(KEY, OLD)
        store.compact(KEY, SHORT, expected=hs.ANY)
        old(f"store, key = hs.open({str(tmp_path)!r}), hs.Key(*{tuple(KEY)!r})")
        old(f"store.append(key, {NEW!r})")
        assert old("result = store.load(key, window=hs.Window()).messages")[1:] == SHORT + NEW
        assert live(store) == SHORT + NEW
        old(f"store.replace(key, {turns(5)!r}, start=1, expected=hs.ANY)")
        assert live(store) == OLD[:1] + turns(5)
