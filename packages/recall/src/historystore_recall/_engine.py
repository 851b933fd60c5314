"""What every operation works with: the store, the settings and the users' catalogs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from historystore import EMPTY, InvalidInputError, Key
from historystore.adapting import AnyStore, retry_on_conflict, rewritten_between, runtime, stamped
from historystore.derived import DerivedLog
from historystore.driverkit import WeightedLru

from ._catalog import Catalog
from ._model_input import batches, clipped
from ._records import Entry, Note, Record
from ._settings import Settings
from ._vectors import Floats, dimensions_of, normalised, numbers, pack

T = TypeVar("T")

_EMPTY_CATALOG_WEIGHT = 10


@dataclass
class Edit:
    """One atomic write to a user's log."""

    added: list[Entry[Record]] = field(default_factory=list)
    changed: dict[str, Entry[Record] | None] = field(default_factory=dict)
    """What takes the place of records, by id."""


class Engine:
    def __init__(self, store: AnyStore, settings: Settings) -> None:
        self.store, self.settings = stamped(store, None), settings
        self._capacity = max(1, settings.cache_size)
        self._catalogs: WeightedLru[tuple[str, str], Catalog] = WeightedLru(self._capacity)

    async def catalog(self, tenant: str, user: str) -> Catalog:
        """A user's memories as they are now. A cached catalog is checked against the store."""
        scope = Key(tenant, user, "-")[:2]
        while True:
            catalog = self._catalogs.get(scope)
            after = catalog.cursor if catalog else None
            log = await self.store.derived(*scope, after=after, patch=True)
            if catalog is None or log.cursor != after:
                if catalog is None or log.start == 0:
                    vectors = self.settings.index.open(*scope, log.lineage)
                    catalog, after = Catalog(*scope, vectors), None
                if not await self.use(catalog, self._advance, after, log):
                    continue
            # The latest user's catalog stays even if it is larger than the cache.
            weight = min(len(catalog.positions) + _EMPTY_CATALOG_WEIGHT, self._capacity)
            self._catalogs.put(scope, catalog, weight)
            return catalog

    def cached_at(self, tenant: str, user: str, cursor: str | None) -> Catalog | None:
        """The cached catalog, if it is still at `cursor`. The store may have moved on."""
        catalog = self._catalogs.get((tenant, user))
        return catalog if catalog and catalog.cursor == cursor else None

    def _advance(self, catalog: Catalog, after: str | None, log: DerivedLog) -> bool:
        """Bring a catalog up to `log`. False means that the log must be read again."""
        if catalog.cursor == after:  # otherwise another thread has advanced it meanwhile
            if catalog.can_follow(log):
                catalog.follow(log)
            else:
                self._catalogs.drop((catalog.tenant, catalog.user))
        return catalog.cursor == log.cursor

    async def use(self, catalog: Catalog, work: Callable[..., T], *args: Any) -> T:
        """Do `work(catalog, *args)` under the catalog's lock, and off the event loop."""

        def locked() -> T:
            with catalog.lock:
                return work(catalog, *args)

        return await runtime().call(locked)

    async def update(self, tenant: str, user: str, plan: Callable[[Catalog], Edit]) -> Edit:
        """Plan an edit and write it, again and again until no other writer comes between."""

        async def attempt() -> Edit:
            return await self.write(await self.catalog(tenant, user), plan)

        return await retry_on_conflict(attempt)

    async def write(
        self, catalog: Catalog, plan: Callable[[Catalog], Edit], expected: str | None = None
    ) -> Edit:
        """Plan an edit and write it, if the log is at `expected`, or else where the catalog is."""

        def encoded(catalog: Catalog) -> tuple[Edit, list[Any], dict[str, Any]]:
            edit = plan(catalog)
            for entry in edit.added:
                if isinstance(note := entry.record, Note) and note.vector:
                    catalog.check_model(dimensions_of(note.vector), note.model)
            changes = {
                catalog.positions[id]: entry and entry.stored()
                for id, entry in edit.changed.items()
            }
            added = [entry.stored() for entry in edit.added]
            return edit, added, {"changes": changes, "expected": expected or catalog.cursor}

        edit, added, options = await self.use(catalog, encoded)
        await self.store.derive(catalog.tenant, catalog.user, added, **options)
        return edit

    async def etag_and_count(self, key: Key) -> tuple[str, int]:
        head = await self.store.head(key)
        return (head.etag, head.message_count) if head else (EMPTY, 0)

    async def is_rewritten(self, key: Key, since: str) -> bool:
        """Whether any of a conversation's messages were dropped or changed since that etag."""
        etag, _ = await self.etag_and_count(key)
        return rewritten_between(since, etag)

    async def embed(self, texts: Sequence[str]) -> Floats | None:
        """Unit vectors for some texts, or None if there is nothing to embed them with."""
        if self.settings.embed is None or not texts:
            return None
        inputs, results = list(map(clipped, texts)), []
        for batch in batches(inputs):
            result = await runtime().call(self.settings.embed, inputs[batch])
            results.append(normalised(numbers(result, "vector", len(inputs[batch]), "embed")))
        if len({vectors.shape[1] for vectors in results}) > 1:
            raise InvalidInputError("embed must return vectors that all have the same length.")
        return np.concatenate(results)

    async def embedded(self, notes: Sequence[Entry[Note]]) -> list[Entry[Note]]:
        """The same notes, with their vectors."""
        texts = list(dict.fromkeys(entry.record.text for entry in notes))
        if (vectors := await self.embed(texts)) is None:
            return list(notes)
        packed, model = dict(zip(texts, map(pack, vectors), strict=True)), self.settings.model
        return [entry.edited(vector=packed[entry.record.text], model=model) for entry in notes]
