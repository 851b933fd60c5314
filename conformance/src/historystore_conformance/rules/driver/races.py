"""Each call takes effect in one step, whatever runs beside it."""

from __future__ import annotations

import asyncio
import random
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack
from functools import partial
from itertools import count
from typing import Any

from msgspec.structs import replace

from historystore.driver import Query, Snapshot

from ...checks import Violation, expect
from ...conversation import HOUR, Contents, Conversation, expect_listed, fresh, now
from ...drivers import EVERYTHING, BareDriver, Entry, bare_driver, stored_heads
from ...lab import Lab
from ...races.calls import Call, Failed, attempt, judge
from ...races.exploring import EARLY_VISITS, explore, switching_every
from ...races.pausing import Step, Stepper
from ...races.remote import another_process
from ...races.scenes import NOTHING, SHORT, Arena
from ...rule import NotApplicable, driver_rule
from ...threads import Worker

_CAUSE = "A call is several steps, and another can come between them."
_RACERS = 4
_MOST_STEPS = 40


@driver_rule(_CAUSE, concurrent=True, slow=True)
def calls_are_atomic(lab: Lab) -> None:
    """Paused at any step while another driver object works, each call still acts at one moment."""
    explore(lab, partial(attempt, BareDriver(lab.other)), "on another driver object")


@driver_rule(_CAUSE, concurrent=True, slow=True)
def atomic_across_processes(lab: Lab) -> None:
    """Paused at any step while another process works, each call still acts at one moment."""
    if not lab.session.has("processes"):
        raise NotApplicable("only for stores with processes")
    with another_process(lab) as rival:
        # A lock that is local to a process leaves every gap open, so fewer steps will do.
        explore(lab, rival, "in another process", share_of_budget=0.25)


@driver_rule(
    "A batch is short because a head went between the listing of keys and the reading of heads, "
    "and that passes for the end. Take a scan's cursor from the keys, and fill up `recent`.",
    concurrent=True,
    slow=True,
)
def listings_outlast_a_delete(lab: Lab) -> None:
    """Paused at any step while one conversation is deleted, a listing still gives the others."""
    chats, driver = [Conversation(lab, name) for name in "abc"], bare_driver(lab)
    for chat in chats:
        chat.swap(chat.change(1))
    tenant, user, _ = chats[0].key
    listed = list(stored_heads(driver.scan, tenant, user))
    expect_listed("a scan", listed, chats)
    first, *others = sorted(chats, key=lambda chat: chat.key != listed[0][0])
    for step, found in _beside_a_delete(lab, Call("scan", (tenant, user), limit=2), first):
        rest = [entry for entry in found if entry[0] != first.key]
        expect_listed(f"a scan that was paused at {step} for a delete", rest, others)
    for method, scope in (("recent", (tenant, user)), ("recent_in_tenant", (tenant,))):
        for step, found in _beside_a_delete(lab, Call(method, (*scope, None, 2)), first):
            expect(f"how many heads `{method}` gave, paused at {step} for a delete", len(found), 2)


def _beside_a_delete(lab: Lab, call: Call, chat: Conversation) -> list[tuple[Step, list[Entry]]]:
    """What a listing gives if `chat` is deleted at each of its steps."""
    rival = BareDriver(lab.other)
    if attempt(chat.driver, [call]) == [None]:
        return []  # the driver has no such index

    def prepare() -> None:
        if chat.driver.read(chat.key, Query(for_write=True)) is None:
            chat.contents = Contents()
        chat.swap(chat.change(1))  # which also makes it the newest

    def delete() -> None:
        attempt(rival, [Call("delete", (chat.key, chat.head))])

    outcomes = list(_at_each_step(chat.driver, call, prepare, delete))
    prepare()
    # `calls_are_atomic` judges errors.
    return [(step, found) for step, found in outcomes if isinstance(found, list)]


def _at_each_step(
    driver: BareDriver, call: Call, prepare: Callable[[], None], rival: Callable[[], None]
) -> Iterator[tuple[Step, Any]]:
    """What `call` gives if `rival` runs at each of its steps, the slowest ones first."""
    began = time.monotonic()
    prepare()
    patience = max(0.01, 5 * (time.monotonic() - began))
    rehearsal, started = Stepper(driver), list[Future[None]]()
    rehearsal.run([call])
    durations = rehearsal.durations()

    def pause() -> None:
        started.append(worker.start(rival))
        wait(started, patience)  # the rival may need a lock that the paused call holds

    with Worker() as worker:
        # The later rounds of a loop must not crowd out the lines that follow it.
        steps = sorted(durations, key=lambda step: (step.visit > EARLY_VISITS, -durations[step]))
        for step in steps[:_MOST_STEPS]:
            prepare()
            [result] = Stepper(driver, step, pause).run([call])
            while started:
                started.pop().result()
            yield step, result


@driver_rule(
    "The driver finds that a conversation has lapsed, and removes it in a later step. Make that "
    "removal conditional on the tag.",
    concurrent=True,
    slow=True,
)
def expiry_spares_a_new_start(lab: Lab) -> None:
    """No call that has come upon a lapsed conversation removes a new one that takes its key."""
    chat, rival = Conversation(lab), BareDriver(lab.other)
    key, (tenant, user, _) = chat.key, chat.key

    def start(driver: BareDriver, **fields: int) -> None:
        """As the core does. The model is left empty if the write does not surely apply."""
        chat.contents, head = Contents(), Query(for_write=True)
        [found] = attempt(driver, [Call("read", (key, head))])
        base = found.head if isinstance(found, Snapshot) else None
        change = replace(chat.restart(1, state=chat.value(), **fields), reset=base is not None)
        if attempt(driver, [Call("swap", (key, base, change))]) == [True]:
            chat.contents = Contents().after(change)

    def lapse() -> None:
        start(chat.driver, now=now() - 2 * HOUR, ttl=HOUR)
        chat.contents = Contents()

    for call in (
        Call("sweep", (tenant, user, now())),
        Call("expired", (tenant, now())),
        Call("scan", (tenant, user)),
        Call("read", (key, EVERYTHING)),
    ):
        if chat.driver.offers(call.method):
            for step, _ in _at_each_step(chat.driver, call, lapse, partial(start, rival)):
                if chat.head:
                    chat.verify(f"of a new start, made while `{call.method}` was paused at {step}")


@driver_rule(
    "A write is several steps, and is undone only on an `Exception`. `CancelledError` is not one.",
    slow=True,
)
def cancelled_calls_are_whole(lab: Lab) -> None:
    """Cancelled wherever it suspends, a write is all or nothing, and can be sent again."""
    driver = bare_driver(lab)
    if driver.mode != "asyncio":
        raise NotApplicable("only a driver whose mode is asyncio can be cancelled in mid-call")

    def cancel() -> None:
        raise asyncio.CancelledError

    def trial(action: str, step: Step | None) -> Stepper:
        # A cancelled write may still be on its way, so each has a conversation of its own.
        arena, stepper = Arena(lab, f"chat-{fresh()}"), Stepper(driver, step, cancel)
        arena.prepare(SHORT)
        chat, calls = arena.chat, arena.calls(action)
        stepper.run(calls)
        before, subject = chat.contents, f"{action!r}, cancelled at {step}"
        try:
            for _ in range(2):
                doubtful = [(call, Failed("cancelled", True, True)) for call in calls]
                judge(subject, chat.key, before, doubtful, driver.read(chat.key, EVERYTHING))
                attempt(driver, calls)
        except Violation as violation:
            violation.cause = ""  # the rule's own fits better than that of a race
            raise
        return stepper

    for action in ("swap", "rewrite", "reset", "append", "delete"):
        for step in list(trial(action, None).durations())[:_MOST_STEPS]:
            trial(action, step)


class _FreeRace(ExitStack):
    """Starts calls together and lets them run, which also finds races inside the server."""

    def __init__(self, lab: Lab) -> None:
        super().__init__()
        self.arena, self._effort = Arena(lab), lab.effort
        self._drivers = [bare_driver(lab), BareDriver(lab.other)] * (_RACERS // 2)
        self._workers = [self.enter_context(Worker()) for _ in range(_RACERS)]
        self.enter_context(switching_every(1e-6))

    def rounds(self, seconds: float) -> Iterator[int]:
        """Count for so much processor time, which a busy machine does not cut short."""
        seconds *= self._effort
        used_up, too_long = time.process_time() + seconds, time.monotonic() + 10 * seconds
        for number in count():
            if number >= 4 and (time.process_time() > used_up or time.monotonic() > too_long):
                return
            yield number

    def run(self, exists: bool, actions: Sequence[str]) -> list[Any]:
        self.arena.prepare(SHORT if exists else NOTHING)
        sides = [self.arena.calls(action, is_rival=True) for action in actions]
        gate = threading.Barrier(_RACERS)

        def race(driver: BareDriver, calls: list[Call]) -> list[Any]:
            gate.wait()
            return attempt(driver, calls)

        racers = zip(self._workers, self._drivers, sides, strict=True)
        futures = [worker.start(partial(race, driver, calls)) for worker, driver, calls in racers]
        results = [result for future in futures for result in future.result()]
        calls = [call for side in sides for call in side]
        self.arena.judge(f"a race of {', '.join(map(repr, actions))}", calls, results)
        return results


@driver_rule(_CAUSE, concurrent=True)
def swap_is_atomic(lab: Lab) -> None:
    """Of racing swaps from one base, exactly one applies, and nothing of the others is stored."""
    with _FreeRace(lab) as race:
        for number in race.rounds(0.05):
            exists = number % 2 == 1
            results = race.run(exists, ["swap" if exists else "create"] * _RACERS)
            if not any(isinstance(result, Failed) for result in results):
                expect("how many racing swaps applied", results.count(True), 1)


@driver_rule(_CAUSE, concurrent=True, slow=True)
def atomic_under_load(lab: Lab) -> None:
    """Whichever four calls start together, some order of them explains the outcome."""
    reads = ["read", "read tail", "list", "clean", "append", "resend", "resend"]
    actions = {
        True: [*reads, "swap", "touch", "rewrite", "reset", "delete", "recreate"],
        False: [*reads, "create", "create"],
    }
    choose = random.Random(0).choices
    with _FreeRace(lab) as race:
        for number in race.rounds(1):
            exists = number % 4 != 0
            race.run(exists, choose(actions[exists], k=_RACERS))
