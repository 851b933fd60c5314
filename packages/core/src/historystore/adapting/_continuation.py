"""Keep a run from writing back a conversation that was deleted while its model was at work."""

from __future__ import annotations

from itertools import count
from typing import Any

from .._storage.etags import same_conversation
from ..keys import Key
from ..models import EMPTY, Head, History, Messages
from ..protocol import AsyncHistoryStore
from ._conversations import RemovedError, append_as_json, retry_on_conflict
from ._stores import within_callers_turn


class Continuation:
    """One run's appends to the conversation that it read.

    Other writers may come between. But once that conversation has been deleted, erased or has
    expired, `append` and `saw` raise `ConflictError`, even if a new one has taken its key.
    `remedy` tells the caller what starts a new run.
    """

    def __init__(
        self, store: AsyncHistoryStore, key: Key, *, remedy: str = "read it again first"
    ) -> None:
        self._store, self._key, self._remedy = store, key, remedy
        self._etag = self._revision = EMPTY

    def saw(self, read: History | Head | None) -> None:
        """Note what `load` or `head` has just returned to the run."""
        etag = read.etag if read else EMPTY
        if self._etag != EMPTY and not same_conversation(self._etag, etag):
            raise RemovedError(
                f"Conversation {self._key} was deleted, erased or expired after this run read it, "
                f"so the run's messages were not saved. To start it anew, {self._remedy}."
            )
        self._etag, self._revision = etag, read.revision if read else EMPTY

    async def append(self, messages: Messages, expected: str | None = None, **options: Any) -> Head:
        """As `append_as_json`. With no other writer it is one call of the store's."""
        if self._etag == EMPTY:
            # There was nothing to delete, so only the end of a turn can tell of an erase.
            store = within_callers_turn(self._store, self._key)
            head = await append_as_json(store, self._key, messages, expected, **options)
        elif expected is not None:
            head = await append_as_json(self._store, self._key, messages, expected, **options)
        else:
            head = await self._append_to_the_same(messages, options)
        self._etag, self._revision = head.etag, head.revision
        return head

    async def _append_to_the_same(self, messages: Messages, options: dict[str, Any]) -> Head:
        tries = count()

        async def attempt() -> Head:
            if next(tries):
                self.saw(await self._store.head(self._key))
            return await append_as_json(self._store, self._key, messages, self._revision, **options)

        return await retry_on_conflict(attempt)
