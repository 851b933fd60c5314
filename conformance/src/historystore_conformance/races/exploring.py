"""Go through the scenes, pausing at one step after another, within a budget of time."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from statistics import fmean
from typing import Any

from ..checks import Violation
from ..lab import Lab
from ..threads import Worker
from .calls import attempt
from .pausing import Step, Stepper
from .remote import Caller
from .scenes import WRITERS, Arena, Scene

BUDGET = 8.0
"""Seconds for the steps that are not round trips. Each race counts as the fastest of its kind, so
a busy machine takes longer, but tries as many steps."""

EARLY_VISITS = 3
"""The rounds of a loop that are worth a pause each. Later ones seldom show anything new."""

_LONGEST = 120.0  # seconds by the clock, which only a distant server comes to
_ROUND_TRIP = 200e-6  # seconds: a step that takes this long probably reaches the storage
_MOST_ROUND_TRIPS = 8
_SHARED_STATE = "Calls on one driver object may share a connection, a cursor or a buffer."


@contextmanager
def switching_every(seconds: float) -> Iterator[None]:
    """Set how long a thread may keep the interpreter while another waits for it."""
    usual = sys.getswitchinterval()
    sys.setswitchinterval(seconds)
    try:
        yield
    finally:
        sys.setswitchinterval(usual)


@dataclass
class _Pause:
    """A step of a scene's call, and what is known so far about pausing before it."""

    scene: Scene
    step: Step
    rank: int
    """0 for the scene's slowest step. Slow steps are the ones that reach the storage."""
    is_round_trip: bool
    ended: dict[str, bool] = field(default_factory=dict)
    """For each rival tried, whether it ended within the pause."""

    @property
    def holds_no_lock(self) -> bool:
        return any(self.ended.get(rival) for rival in WRITERS)


def explore(lab: Lab, rival: Caller, where: str, share_of_budget: float = 1) -> None:
    """Try the likeliest races first: every round trip, and then other steps while time lasts."""
    # With a long interval, a rival that has started runs on until it ends or really has to wait.
    with Worker() as worker, switching_every(0.05):
        explorer = _Explorer(Arena(lab), worker, rival, where)
        pauses = [pause for scene in explorer.arena.scenes() for pause in explorer.rehearse(scene)]
        pauses.sort(key=lambda pause: pause.rank)
        deadline = time.monotonic() + _LONGEST * lab.effort
        for pause in pauses:
            if pause.is_round_trip and time.monotonic() < deadline:
                explorer.try_rivals(pause, pause.scene.rivals)
        budget = explorer.spent() + BUDGET * share_of_budget * lab.effort

        def in_time() -> bool:
            return explorer.spent() < budget and time.monotonic() < deadline

        for pause in filter(lambda _: in_time(), pauses):
            explorer.try_rivals(pause, pause.scene.likeliest_rivals)
        pauses.sort(key=lambda pause: not pause.holds_no_lock)
        for pause in filter(lambda _: in_time(), pauses):
            explorer.try_rivals(pause, pause.scene.rivals)


class _Explorer:
    def __init__(self, arena: Arena, worker: Worker, rival: Caller, where: str) -> None:
        self.arena, self._worker, self._rival, self._where = arena, worker, rival, where
        self._timings: dict[str, list[float]] = {}
        self._races: dict[object, tuple[int, float]] = {}
        """For each kind of race, how many there have been and the time of the fastest."""

    def spent(self) -> float:
        return sum(count * fastest for count, fastest in self._races.values())

    def rehearse(self, scene: Scene) -> list[_Pause]:
        """Run the scene's calls alone, to learn their steps and how long they take."""
        arena, runs = self.arena, []
        for rival in [each for each in scene.rivals if each not in self._timings] * 2:
            arena.prepare(scene.start)
            calls, began = arena.calls(rival, is_rival=True), time.monotonic()
            results = self._worker.start(partial(self._rival, calls)).result()
            self._timings.setdefault(rival, []).append(time.monotonic() - began)
            arena.judge(f"{rival!r} {self._where}", calls, results)
        for _ in range(2):
            arena.prepare(scene.start)
            stepper, calls = Stepper(arena.driver), arena.calls(scene.paused)
            arena.judge(f"{scene.paused!r} alone", calls, stepper.run(calls))
            runs.append(stepper.durations())
        # The shorter of two timings leaves out the moments when the machine was busy.
        durations = {step: min(took, runs[0].get(step, took)) for step, took in runs[1].items()}
        pauses = []
        for rank, step in enumerate(sorted(durations, key=lambda step: -durations[step])):
            is_round_trip = durations[step] > _ROUND_TRIP and rank < _MOST_ROUND_TRIPS
            if is_round_trip or step.visit <= EARLY_VISITS:
                pauses.append(_Pause(scene, step, rank, is_round_trip))
        return pauses

    def try_rivals(self, pause: _Pause, rivals: Sequence[str]) -> None:
        new = [rival for rival in rivals if rival not in pause.ended]
        for rival in new:
            pause.ended[rival] = self._race(pause, rival, patience=3)
        # A rival that did not end in its pause was waiting for a lock, or was only slow.
        for rival in new:
            if pause.holds_no_lock and not pause.ended[rival]:
                self._race(pause, rival, patience=30)

    def _race(self, pause: _Pause, rival: str, patience: int) -> bool:
        """Pause for up to `patience` times what the rival usually takes. Return if it ended."""
        arena, scene, timings = self.arena, pause.scene, self._timings[rival]
        prepared_at = time.monotonic()
        arena.prepare(scene.start)
        ours, theirs = arena.calls(scene.paused), arena.calls(rival, is_rival=True)
        caller, where = self._rival, self._where
        if rival == "neighbour here":
            caller, where = partial(attempt, arena.driver), "on the same driver object"
        started, ended = list[Future[list[Any]]](), False

        def run_rival() -> None:
            nonlocal ended
            began = time.monotonic()
            # A rival that never waits keeps the interpreter to its end, however busy the machine.
            usual = min(timings) if arena.driver.mode == "instant" else fmean(timings[-8:])
            # A longer pause could make a rival that waits for a lock give up with an error.
            seconds = min(patience * usual, 1 + 2 * min(timings))
            started.append(self._worker.start(partial(caller, theirs)))
            if ended := bool(wait(started, seconds).done):
                timings.append(time.monotonic() - began)

        results = Stepper(arena.driver, pause.step, run_rival).run(ours)
        if started:  # the call may have taken another path, and not come to the step
            ours, results = ours + theirs, results + started[0].result()
        subject = f"a race of {scene.paused!r}, paused at {pause.step}, with {rival!r} {where}"
        try:
            arena.judge(subject, ours, results)
        except Violation as violation:
            if rival == "neighbour here":
                violation.cause = f"{_SHARED_STATE} Otherwise: {violation.cause}"
            raise
        kind = scene.start, scene.paused, rival, ended or patience
        count, fastest = self._races.get(kind, (0, _LONGEST))
        self._races[kind] = count + 1, min(fastest, time.monotonic() - prepared_at)
        return ended
