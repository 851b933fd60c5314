"""What a window reads, and how steady its start is."""

from itertools import chain, islice

import pytest
from msgspec.structs import replace

import historystore as hs
from benchmarks import context, corpus
from historystore._codec.chunks import places, split
from historystore._codec.records import UNSTAMPED
from historystore._shapes.providers import RoleAndContent
from tests.context.dialects import Chat, count
from tests.context.metering import Metered
from tests.support.stores import KEY, AtStep, Interrupted, said

chat, S = Chat(), Chat().system("Rules.")
TURN = [chat.user("Question " * 20), *chat.response("Answer " * 40)]
WINDOWS = [hs.Window(turns=10), hs.Window(tokens=4000), hs.Window(tokens=500, count_tokens=count)]


@pytest.fixture(scope="module")
def transcripts():
    return corpus.load()


def fill(store, turns):
    store.append(KEY, [S])
    for _ in range(turns):
        store.append(KEY, TURN)


@pytest.mark.parametrize("window", WINDOWS)
def test_a_window_reads_the_same_however_long_the_log_is(store, window):
    reads = []
    for turns in 100, 996:  # these end at the same place in a block of bundled messages
        fill(store, turns)
        hs.Store(driver := Metered(store)).load(KEY, window=window)
        reads.append(driver.reads)
        store.delete(KEY)
    assert reads[0] == reads[1]
    assert len(reads[0]) == 2


@pytest.mark.parametrize("window", [*WINDOWS, hs.Window(turns=200), hs.Window()])
def test_a_warm_window_takes_one_round_trip(store, window):
    fill(store, 300)
    reader = hs.Store(driver := Metered(store))
    reader.load(KEY, window=window)
    for writer in store, reader, store:
        writer.append(KEY, TURN)
        driver.reads.clear()
        assert reader.load(KEY, window=window) == store.load(KEY, window=window)
        assert len(driver.reads) == 1
        assert driver.reads[0] <= 2 * len(TURN)


def test_a_huge_older_turn_is_not_read_to_its_start(store):
    step = [*chat.response(None, ["c1"]), *chat.results(["c1"])]
    store.append(KEY, [S, chat.user("Go"), *step * 5000, *TURN])
    history = hs.Store(driver := Metered(store)).load(KEY, window=hs.Window(tokens=2000))
    assert history.messages == [S, *TURN]
    assert sum(driver.reads) < 600


def test_a_warm_window_of_one_huge_turn_counts_only_its_end(store):
    step, counts = [*chat.response(None, ["c1"]), *chat.results(["c1"])], []
    for steps in 100, 1000:
        counted = []
        window = hs.Window(tokens=20, count_tokens=lambda m, seen=counted: seen.append(m) or 1)
        store.replace(KEY, [S, chat.user("Go"), *step * steps], start=0, expected=hs.ANY)
        store.load(KEY, window=window)
        store.append(KEY, step)
        counted.clear()
        assert store.load(KEY, window=window).messages == [S, chat.user("Go"), *step * 9]
        counts.append(len(counted))
    assert counts[0] == counts[1]


def test_mending_parallel_calls_takes_no_search_for_each(window_of):
    compared = []

    class Text(str):
        __hash__ = str.__hash__

        def __eq__(self, other):
            compared.append(other)
            return super().__eq__(other)

    class Watched(RoleAndContent):
        def block(self, block):
            return [replace(part, text=Text(part.text)) for part in super().block(block)]

    ids = [f"c{n}" for n in range(400)]
    log = [chat.user("Go"), *chat.response(None, ids), *chat.results(ids[200:]), chat.user("So?")]
    assert window_of(log, shape=Watched()).messages[1] == chat.response(None, ids[200:])[0]
    assert len(compared) < 5 * len(ids)


def test_a_fork_reads_only_what_it_copies(store):
    fill(store, 100)
    hs.Store(driver := Metered(store)).fork(KEY, fork := KEY._replace(user="other"), at=2)
    assert (driver.reads, store.load(fork).messages) == ([3], [S, TURN[0]])


def test_a_rewrite_between_reads_gives_a_window_of_one_moment(store):
    rewritten = [chat.system("New rules."), *said(*"abc" * 100)]
    for step in range(4):
        store.replace(KEY, [S, *TURN * 200], start=0, expected=hs.ANY)
        hook = AtStep(step, lambda: store.replace(KEY, rewritten, start=0, expected=hs.ANY))
        history = hs.Store(Interrupted(store, hook)).load(KEY, window=hs.Window(turns=1))
        assert hook.reached
        assert history.messages in ([S, *TURN], [rewritten[0], rewritten[-1]])


def test_only_damage_inside_a_window_matters_to_it(store):
    fill(store, 2)
    for message in [chat.user("Go"), *chat.response(None, ["c1"]), *chat.results(["c1"]), *TURN]:
        store.append(KEY, [message])
    commits = store.driver.conversations[KEY].commits
    commits[4] = replace(commits[4], record=commits[4].record[:-1])
    cold = hs.Store(Metered(store))
    assert cold.load(KEY, window=hs.Window(turns=1)).messages == [S, *TURN]
    with pytest.raises(hs.DamagedError):
        cold.load(KEY, window=hs.Window(turns=2))
    history = hs.Store(Metered(store), on_unreadable="skip").load(KEY, window=hs.Window(turns=2))
    assert history.messages == [S, chat.user("Go"), *TURN]
    assert [(gap.start, gap.stop) for gap in history.gaps] == [(6, 7)]


def test_every_process_sees_the_same_start(url, transcripts):
    window = hs.Window(tokens=3000)
    with hs.open(url) as warm, hs.open(url, cache_bytes=0) as cold:
        warm.append(KEY, [S])
        for turn in islice(corpus.turns(transcripts), 20):
            warm.append(KEY, turn)
            history = warm.load(KEY, window=window)
            assert history == cold.load(KEY, window=window)
        assert history.omitted


def test_a_messages_offset_does_not_depend_on_how_much_of_its_commit_is_read():
    (chunk,) = split([b"{}" * size for size in range(1, 9)], 0, UNSTAMPED, size=100)
    assert places([chunk.cut(3, 6)]) == tuple(each[3:6] for each in places([chunk]))
    assert places([chunk])[1] == list(range(2, 18, 2))


@pytest.mark.parametrize("counter", [None, count])
def test_nine_tenths_of_the_prompt_stay_cacheable(transcripts, counter):
    messages = context.one_conversation(transcripts[:15])
    assert context.play(messages, hs.Window(tokens=16_000, count_tokens=counter)).share > 0.9


def test_a_sliding_window_does_not_keep_the_cache_warm(transcripts):
    messages = context.one_conversation(transcripts[:15])
    assert context.play(messages, hs.Window(tokens=16_000, slack=0)).share < 0.8


def test_the_start_steps_inside_one_huge_turn_too(transcripts):
    tools = (m for m in chain(*transcripts) if m["role"] == "tool" or "tool_calls" in m)
    bill = context.play([S, chat.user("Go"), *islice(tools, 300)], hs.Window(tokens=16_000))
    assert bill.share > 0.9
    assert bill.largest <= 16_000


def test_the_start_never_moves_back_and_leaves_half_of_the_budget_in_use(store, transcripts):
    omitted = 0
    for turn in islice(corpus.turns(transcripts), 150):
        store.append(KEY, turn)
        history = store.load(KEY, window=hs.Window(tokens=8000))
        assert history.omitted >= omitted
        omitted = history.omitted
        assert not omitted or 4000 <= history.tokens <= 8000
    assert omitted


def test_a_finished_turn_is_counted_once(store):
    counted = []
    window = hs.Window(tokens=10**6, count_tokens=lambda message: counted.append(message) or 1)
    fill(store, 100)
    store.load(KEY, window=window)
    store.append(KEY, TURN)
    counted.clear()
    assert store.load(KEY, window=window).tokens == 203
    assert len(counted) < 10
    assert store.load(KEY, window=hs.Window(tokens=10**6, count_tokens=lambda _: 2)).tokens == 406


def test_fetching_the_start_of_a_long_turn_leaves_the_instructions_in_place(store):
    step, window = [*chat.response(None, ["c1"]), *chat.results(["c1"])], hs.Window(tokens=200)
    fill(store, 20)
    for messages in [chat.user("Go")], *[step] * 100:
        store.append(KEY, messages)
    for moment in range(12):
        # A write in the middle of a window keeps what that window fetched out of the cache.
        hook = AtStep(moment, lambda: reader.append(KEY, step))  # noqa: B023
        reader = hs.Store(Interrupted(store, hook))
        for _ in range(2):
            assert reader.load(KEY, window=window).messages[:2] == [S, chat.user("Go")]


def test_a_first_summary_fetches_a_long_log_in_few_pieces(store):
    fill(store, 1500)
    hs.Store(driver := Metered(store), cache_bytes=0).summarize(KEY, lambda _: "Told.", keep=1)
    assert len(driver.reads) < 20
    assert sum(driver.reads) < 3600  # of 3,001, since two pieces may share a bundle
