"""Store notes that took a while to prepare, but not those whose source was removed meanwhile.

The store purges only what is in the log, and a note that waits for `embed`, for `extract` or for
the end of an agent's run is not there yet. So before the wait its conversation gets a bookmark,
which a delete, a clear or an erase takes away. A replace leaves the bookmark but changes the log,
and the writer then looks at the conversation again.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Set
from dataclasses import dataclass
from typing import Literal, TypeAlias

from historystore import EMPTY, Key
from historystore.adapting import retry_on_conflict, rewritten_between
from historystore.derived import fingerprint, strings

from ._catalog import Catalog
from ._engine import Edit, Engine
from ._records import Bookmark, Entry, Note, Notes, without

Saved: TypeAlias = Literal["already", "meanwhile", "later"]
"""When the notes' messages reach their conversation: before the wait ends, during it, or after."""


async def store_prepared(
    engine: Engine,
    tenant: str,
    user: str,
    source: str | None,
    prepare: Callable[[], Awaitable[Notes]],
    plan: Callable[[Catalog, Notes], Edit],
    began: Before | None = None,
) -> Notes:
    """Prepare notes, write what `plan` makes of those that may still be stored, and return them.

    Give `began` if the wait has begun already.
    """
    if began is None and engine.settings.embed is None and engine.settings.extract is None:
        notes = await prepare()  # this waits for nothing
        await engine.update(tenant, user, lambda catalog: plan(catalog, notes))
        return notes
    before = began or await Before.take(engine, tenant, user, source)
    notes = kept = await prepare()
    first_try = engine.cached_at(tenant, user, before.cursor)

    async def attempt() -> None:
        nonlocal first_try
        # The log has seldom changed, so the first try writes without reading it again.
        catalog, first_try = first_try or await engine.catalog(tenant, user), None
        cursor = catalog.cursor
        held = await before.strings_if_rewritten(engine, cursor)

        def plan_the_rest(catalog: Catalog) -> Edit:
            nonlocal kept
            kept = without(notes, lambda note: before.is_removed(catalog, note, held))
            return plan(catalog, kept) if kept else Edit()

        await engine.write(catalog, plan_the_rest, cursor)

    await retry_on_conflict(attempt)
    return kept


@dataclass(frozen=True)
class Before:
    """The log and the source as they were before the wait."""

    cursor: str | None
    length: int
    bookmark: str
    key: Key | None
    etag: str
    count: int
    saved: Saved = "meanwhile"

    @classmethod
    async def take(cls, engine: Engine, tenant: str, user: str, source: str | None) -> Before:
        def add_bookmark(catalog: Catalog) -> Edit:
            return Edit([] if source in catalog.bookmarks else [Entry(Bookmark.first(), source)])

        def position(catalog: Catalog) -> tuple[str | None, int, Bookmark | None]:
            return catalog.cursor, catalog.length, catalog.bookmarks.get(source)

        catalog = await engine.catalog(tenant, user)
        if source not in catalog.bookmarks:
            await engine.update(tenant, user, add_bookmark)
            catalog = await engine.catalog(tenant, user)
        cursor, length, bookmark = await engine.use(catalog, position)
        key = None if source is None else Key(tenant, user, source)
        etag, count = await engine.etag_and_count(key) if key else (EMPTY, 0)
        # With no bookmark, a removal has taken it already, and no id matches "".
        return cls(cursor, length, bookmark.id if bookmark else "", key, etag, count)

    async def strings_if_rewritten(self, engine: Engine, cursor: str | None) -> Set[str] | None:
        """The fingerprints of all that the source holds, if it may have lost a note's message."""
        # Messages that are saved already may have been read long ago, so any rewrite counts.
        ever = self.saved == "already"
        if self.key is None or (cursor == self.cursor and not ever):
            return None
        etag, count = await engine.etag_and_count(self.key)
        if not rewritten_between(EMPTY if ever else self.etag, etag):
            return None
        if self.saved == "later" and count <= self.count:
            return None  # none of the messages had been saved, so the rewrite was of others
        return set(map(fingerprint, strings((await engine.store.load(self.key)).messages)))

    def is_removed(self, catalog: Catalog, note: Entry[Note], held: Set[str] | None) -> bool:
        return (
            self.bookmark not in catalog.positions
            or (held is not None and not held >= set(note.cites))
            or any(position >= self.length for position in catalog.forgettings_of(note))
        )
