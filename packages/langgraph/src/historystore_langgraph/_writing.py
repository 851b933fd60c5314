"""Store the requests that are waiting for one thread together, in one atomic write."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TypeAlias

from langgraph.checkpoint.serde.base import SerializerProtocol

import historystore as hs
from historystore.adapting import retry_on_conflict

from ._draft import Draft
from ._requests import Put, PutWrites
from ._thread import Threads

Loop: TypeAlias = asyncio.AbstractEventLoop | None
Outcomes: TypeAlias = dict[Put | PutWrites, Exception | None]


class _Queue:
    """The requests for one thread from one event loop, or from all sync callers.

    A sync graph that is run inside a coroutine blocks its loop, so it must never wait for a write
    on that loop. Separate queues meet at the store, as separate processes do.
    """

    def __init__(self, loop: Loop) -> None:
        self.waiting: list[Put | PutWrites] = []
        self.outcomes: Outcomes = {}
        self._lock = asyncio.Lock() if loop else threading.Lock()

    @asynccontextmanager
    async def locked(self) -> AsyncIterator[None]:
        if isinstance(self._lock, asyncio.Lock):
            async with self._lock:
                await asyncio.sleep(0)  # a step's writes and its checkpoint come in the same tick
                yield
        else:
            with self._lock:
                yield


class Writer:
    def __init__(self, threads: Threads) -> None:
        self._threads, self._lock = threads, threading.Lock()
        self._queues: dict[tuple[hs.Key, Loop], _Queue] = {}

    async def save(
        self, key: hs.Key, request: Put | PutWrites, serde: SerializerProtocol, loop: Loop
    ) -> None:
        if (queue := self._join(key, loop, request)) is None:
            return
        try:
            async with queue.locked():
                if request not in queue.outcomes:
                    await self._flush(key, queue, serde)
                if error := queue.outcomes[request]:
                    raise error
        finally:
            self._leave(key, loop, request)

    def _join(self, key: hs.Key, loop: Loop, request: Put | PutWrites) -> _Queue | None:
        """None for a run's writes that have come before their checkpoint.

        They are of no use without it, so they are stored with it, and never if it is refused.
        """
        with self._lock:
            if run := request.run:
                place = request.namespace, request.checkpoint_id
                if isinstance(request, Put):
                    run.checkpoints.add(place)
                    request.early_writes = run.early_writes.pop(place, [])
                elif place not in run.checkpoints:
                    run.early_writes.setdefault(place, []).append(request)
                    return None
            if (key, loop) not in self._queues:
                self._queues[key, loop] = _Queue(loop)
            self._queues[key, loop].waiting.append(request)
            return self._queues[key, loop]

    def _leave(self, key: hs.Key, loop: Loop, request: Put | PutWrites) -> None:
        with self._lock:
            queue = self._queues[key, loop]
            queue.waiting.remove(request)
            queue.outcomes.pop(request, None)
            if not queue.waiting:
                del self._queues[key, loop]

    async def _flush(self, key: hs.Key, queue: _Queue, serde: SerializerProtocol) -> None:
        """If this caller is cancelled, the next one sends the same requests, which is harmless."""
        with self._lock:
            batch = [each for each in queue.waiting if each not in queue.outcomes]
        held = next((each.run.thread for each in batch if each.run), None)
        trusted = self._threads.cached(key) or held

        async def attempt() -> Outcomes:
            nonlocal trusted
            cached, trusted = trusted, None
            if cached and cached.cut:
                cached = None
            draft = Draft(cached or await self._threads.current(key, held), serde)
            outcomes = await _apply(draft, batch)
            if written := await draft.commit():
                self._threads.keep(written)
            elif cached:
                # Nothing was sent, so the store has not checked the cached thread. A request may
                # have been refused only because that is out of date.
                return await attempt()
            return outcomes

        try:
            outcomes = await retry_on_conflict(attempt)
        except Exception as error:
            outcomes = dict.fromkeys(batch, error)
        with self._lock:
            queue.outcomes |= {each: outcomes[each] for each in queue.waiting if each in outcomes}


async def _apply(draft: Draft, batch: list[Put | PutWrites]) -> Outcomes:
    outcomes: Outcomes = dict.fromkeys(batch)
    for request in batch:
        try:
            await draft.add(request)
        except Exception as error:
            outcomes[request] = error
    return outcomes
