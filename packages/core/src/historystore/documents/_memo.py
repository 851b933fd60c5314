"""The head items last seen. They are only guesses: an etag checks every use."""

from __future__ import annotations

from collections.abc import Hashable
from time import monotonic

from .._base.lru import WeightedLru
from ._layout import HeadItem

_CAPACITY = 32 * 2**20
_ITEM_OVERHEAD = 1024
_ENTRY_OVERHEAD = 160
_RECENT_SECONDS = 5


class Memo:
    def __init__(self) -> None:
        self._items = WeightedLru[Hashable, tuple[HeadItem, float]](_CAPACITY)
        self.drop = self._items.drop

    def get(self, place: Hashable) -> HeadItem | None:
        found = self._items.get(place)
        return found[0] if found else None

    def is_recent(self, place: Hashable) -> bool:
        """Whether the service has confirmed this place's item in the last few seconds."""
        found = self._items.get(place)
        return found is not None and monotonic() - found[1] < _RECENT_SECONDS

    def put(self, place: Hashable, item: HeadItem) -> HeadItem:
        self._items.put(place, (item, monotonic()), _weigh(item))
        return item


def _weigh(item: HeadItem) -> int:
    if item.head is None or (manifest := item.manifest) is None:
        return _ITEM_OVERHEAD
    values = [commit.record for commit in manifest.recent]
    values += [run.packed for run in manifest.tokens]
    size = sum(map(len, values)) + sum(map(len, manifest.slots.values())) + len(item.head.metadata)
    entries = len(values) + len(manifest.slots) + len(manifest.segments)
    return _ITEM_OVERHEAD + size + _ENTRY_OVERHEAD * entries
