"""Search by reading conversations, newest first. There is no index to keep in step or to erase."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from inspect import isawaitable

import historystore as hs
from historystore.adapting import runtime
from historystore.checks import check_count
from historystore.driverkit import BLOCKING, Steps, map_if_waiting

from ._phrases import fold, snippet

_FIRST_PAGE, _LARGEST_PAGE = 256, 4096  # some backends read all of the scope's heads for each page
_FIRST_GROUP, _LARGEST_GROUP = 8, 128
_WAIT_WORTH_THREADS = 0.0005  # seconds for one read; below it, threads only contend for the GIL


@dataclass(frozen=True)
class Match:
    """A conversation that holds the text, and the first place where it does."""

    head: hs.Head
    index: int | None
    """The message's index, or None if it is the title that matches."""
    snippet: str

    @property
    def key(self) -> hs.Key:
        return self.head.key


async def search(
    store: hs.AsyncHistoryStore,
    tenant: str,
    user: str | None = None,
    *,
    text: str,
    limit: int = 20,
    shape: hs.Shape | None = None,
    progress: Callable[[hs.Report], object] | None = None,
) -> list[Match]:
    """Find the conversations whose title or words contain `text`, newest first.

    The words are the user's and the assistant's. `shape` reads messages of your own.
    """
    if not isinstance(text, str) or not text.strip():
        raise hs.InvalidInputError("text must be the words to search for.")
    if progress is not None and not callable(progress):
        raise hs.InvalidInputError("progress must be a function, or None.")
    limit, store = check_count("limit", limit, 1), store.with_schema(None)
    look, matches, report = (
        partial(_match, store, fold(text), shape),
        dict[hs.Key, Match](),
        hs.Report(),
    )

    async def examine(heads: Sequence[hs.Head]) -> None:
        matches.update((match.key, match) for match in await _each(look, heads) if match)
        report.examined += len(heads)
        if progress and isawaitable(result := progress(report)):
            await result

    newest: datetime | None = None
    async for group in _groups(store, tenant, user):
        newest = newest or group[0].updated_at
        await examine(group)
        if len(matches) >= limit:
            break
    if newest and report.examined >= _FIRST_PAGE:
        # A write moves a conversation to the front, where the later pages did not find it.
        async for group in _groups(store, tenant, user):
            await examine([head for head in group if head.updated_at > newest])
            if group[-1].updated_at <= newest:
                break
    return sorted(matches.values(), key=lambda match: match.head.updated_at, reverse=True)[:limit]


async def _each(
    look: Callable[[hs.Head], Steps[Match | None]], heads: Sequence[hs.Head]
) -> list[Match | None]:
    """Look at conversations side by side, unless that would take threads and hide no wait."""
    if runtime() is BLOCKING:
        return await map_if_waiting(BLOCKING, look, heads, seconds=_WAIT_WORTH_THREADS)
    return await runtime().map(look, heads)


async def _groups(
    store: hs.AsyncHistoryStore, tenant: str, user: str | None
) -> AsyncIterator[list[hs.Head]]:
    """Heads, newest first, in groups that grow, so that a common word costs few reads."""
    cursor, page_size, group_size = None, _FIRST_PAGE, _FIRST_GROUP
    while True:
        page = await store.conversations(
            tenant, user, limit=page_size, after=cursor, order="newest"
        )
        heads = page.items
        while heads:
            yield heads[:group_size]
            heads, group_size = heads[group_size:], min(2 * group_size, _LARGEST_GROUP)
        if (cursor := page.cursor) is None:
            return
        page_size = min(4 * page_size, _LARGEST_PAGE)


async def _match(
    store: hs.AsyncHistoryStore, phrase: str, shape: hs.Shape | None, head: hs.Head
) -> Match | None:
    title = head.metadata.get("title")
    if isinstance(title, str) and (found := snippet(title, phrase)):
        return Match(head, None, found)
    history = await store.load(head.key)
    for index, message in enumerate(history.messages):
        if found := snippet(_words(message, shape), phrase):
            for gap in history.gaps:
                index += gap.stop - gap.start if gap.start <= index else 0
            return Match(head, index, found)
    return None


def _words(message: hs.Message, shape: hs.Shape | None) -> str:
    try:
        reading = hs.read_message(message, shape)
    except hs.UnknownShapeError:
        fields = message.get("content"), message.get("text")
        return "\n".join(each for each in fields if isinstance(each, str))
    return reading.text if reading.role in ("user", "assistant") else ""
