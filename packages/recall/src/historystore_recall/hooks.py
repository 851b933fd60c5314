"""What the hooks for all frameworks share. Build on it to add recall to another framework."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Hashable, Sequence
from contextlib import asynccontextmanager, nullcontext
from dataclasses import replace
from typing import Any, TypeAlias, TypedDict

from historystore import Duration, InvalidInputError, Key, Messages
from historystore.adapting import WeightedLru, runtime
from historystore.checks import check_count, check_duration
from historystore.driverkit import ASYNCIO

from . import _remembering, _searching
from ._fronts import AsyncRecall, Recall
from ._log import log, reason
from ._models import Hit
from ._pending import Before, Saved
from ._prompt import MAX_TOKENS, render
from ._settings import Labels

__all__ = ["AnyRecall", "Hook", "HookOptions", "Remember", "Saved", "latest_input"]

AnyRecall: TypeAlias = Recall | AsyncRecall
Remember: TypeAlias = Callable[[Messages], Awaitable[object]]

_SPARE_HITS = 10
_RUNS_REMEMBERED = 10_000


class HookOptions(TypedDict, total=False):
    limit: int
    """The most memories to quote."""
    max_tokens: int
    remember: bool
    """Whether to remember each run as it ends. Turn it off if the worker runs."""
    agent: str | None
    application: str | None
    """These two label what is remembered, and narrow what is found."""
    timeout: Duration
    """The longest that an async run waits for a search, and for its messages to be remembered."""


class Hook:
    """Searches and remembers for an agent's runs. A failure is logged, and the run goes on.

    Await its methods, or make their sync form with `historystore.adapting.blocking`. Either works
    with either kind of recall.
    """

    def __init__(
        self,
        recall: AnyRecall,
        *,
        limit: int = 3,
        max_tokens: int = MAX_TOKENS,
        remember: bool = True,
        agent: str | None = None,
        application: str | None = None,
        timeout: Duration = 30,
    ) -> None:
        if not isinstance(recall, AnyRecall):
            raise InvalidInputError("A hook needs Recall(store) or AsyncRecall(store).")
        Labels(None, agent, application).checked()
        self._engine, self._remembers = recall._engine, remember
        self._limit = check_count("limit", limit)
        self._max_tokens = check_count("max_tokens", max_tokens)
        self._labels: dict[str, Any] = {"agent": agent, "application": application}
        self._timeout = check_duration("timeout", timeout) / 1e6
        self._runs = WeightedLru[tuple[Key, Hashable], Before](_RUNS_REMEMBERED)

    async def begin(self, key: Key, run: Hashable) -> None:
        """Note that a run has begun, so that `remember` leaves out what is removed from now on.

        `run` is any name that tells it from the conversation's other runs.
        """
        self._runs.drop((key, run))
        await self.go_on(key, run)

    async def go_on(self, key: Key, run: Hashable) -> None:
        """`begin`, unless this hook has seen the run begin. It may be resumed in a new process."""
        if self._remembers and self._runs.get((key, run)) is None:
            async with self._at_no_cost_to_the_run(f"begin a run of conversation {key}"):
                self._runs.put((key, run), await Before.take(self._engine, *key))

    async def search(
        self, query: str, in_view: Collection[str] = (), *, tenant: str, user: str
    ) -> list[Hit]:
        """The best memories for a query, but for the texts `in_view`, which the prompt has."""
        limit, hits = self._limit + min(len(in_view), _SPARE_HITS), []
        async with self._at_no_cost_to_the_run("search the memories"):
            hits = await _searching.search(
                self._engine, query, tenant=tenant, user=user, limit=limit, **self._labels
            )
        return [hit for hit in hits if hit.text not in in_view][: self._limit]

    async def quote(
        self, query: str, in_view: Collection[str] = (), *, tenant: str, user: str
    ) -> str | None:
        """What `search` finds, as the text of a user message. It must never be stored."""
        hits = await self.search(query, in_view, tenant=tenant, user=user)
        rendered = render(hits, max_tokens=self._max_tokens)
        return rendered[0]["content"] if rendered else None

    async def remember(
        self,
        key: Key,
        said: Callable[[], Messages],
        run: Hashable = None,
        saved: Saved = "meanwhile",
    ) -> None:
        """Remember `said()`. It is a function so that a failure to serialize is only logged too.

        `saved` is when the framework saves a run's messages: "already" by now, "meanwhile" as the
        run goes, or "later". That tells a message that was redacted from one that is yet to come.
        """
        await self.remember_with(key, lambda remember: remember(said()), run, saved)

    async def remember_with(
        self,
        key: Key,
        work: Callable[[Remember], Awaitable[object]],
        run: Hashable = None,
        saved: Saved = "meanwhile",
    ) -> None:
        """Await `work(remember)`, for a hook that has more to do, such as to note how far it got.

        `remember(messages)` raises if it fails. A failure of `work` is only logged.
        """

        async def remember(messages: Messages) -> None:
            began = self._runs.get((key, run)) or await Before.take(self._engine, *key)
            began = replace(began, saved=saved)
            await _remembering.remember_since(self._engine, began, key, messages, **self._labels)

        if self._remembers:
            async with self._at_no_cost_to_the_run(f"remember a run of conversation {key}"):
                await work(remember)

    @asynccontextmanager
    async def _at_no_cost_to_the_run(self, task: str) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(self._timeout) if runtime() is ASYNCIO else nullcontext():
                yield
        except TimeoutError:
            log.warning("Could not %s in time, so the run goes on without that", task)
        except Exception as error:
            log.warning("Could not %s, so the run goes on without that: %s", task, reason(error))


def latest_input(from_user: Sequence[bool]) -> range:
    """The indexes of the user's last unbroken run of messages, given whether each is the user's."""
    start = stop = next((end for end in range(len(from_user), 0, -1) if from_user[end - 1]), 0)
    while start and from_user[start - 1]:
        start -= 1
    return range(start, stop)
