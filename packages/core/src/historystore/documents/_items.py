"""The primitives that a document or object store provides."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import AsyncIterator, Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Generic, TypeVar

from msgspec import Struct
from msgspec.structs import force_setattr

from .._runtime.styles import ASYNCIO, BLOCKING, Runtime
from ..driver import Append, Appended, Change, Driver
from ..errors import HistoryStoreError, OutcomeUnknownError, UnavailableError
from ..keys import Key
from ._layout import HeadItem

Place = TypeVar("Place", bound=Hashable)

_KIB = 1024
_DERIVED = -1


class Limits(Struct, frozen=True, kw_only=True):
    """Sizes in bytes. Give `item_bytes` alone: the others follow from it, and only tune costs.

    They may change between releases, since nothing stored depends on them.
    """

    item_bytes: int
    """The most that a part holds, or a head item's metadata and manifest together.

    Take the service's item size, less 8 kB for ids and the head's other fields, and less what
    your own encoding adds (a quarter, for base64). A service that allows 400 KiB gets 400_000.
    """
    recent_bytes: int = _DERIVED
    """Once the commits in a head item weigh more than this, the older ones are sealed.

    Every append rewrites the head item, so less makes appends cheaper, and sealing more frequent.
    """
    tail_bytes: int = _DERIVED
    """The weight of the newest commits that sealing leaves. More lets a tail be one request."""
    slot_bytes: int = _DERIVED
    """The slots in a head item, together. Past this the largest become parts."""
    segment_bytes: int = _DERIVED
    """No segment is made larger, unless it is a single commit."""
    loose_segments: int = 16
    """When more segments than this are under half that size, neighbours are merged."""
    copy_bytes: int = 0
    """Takes the place of `recent_bytes` and `slot_bytes` in a copy for the archive."""
    batch_bytes: int = 0
    """Up to this much of new parts, and 32 at most, go to `put_head` instead of `put_parts`."""

    def __post_init__(self) -> None:
        def derive(name: str, size: int) -> None:
            if getattr(self, name) == _DERIVED:
                force_setattr(self, name, size)

        derive("recent_bytes", min(32 * _KIB, self.item_bytes // 8))
        derive("tail_bytes", self.recent_bytes // 2)
        derive("slot_bytes", min(64 * _KIB, self.item_bytes // 8))
        derive("segment_bytes", min(1024 * _KIB, self.item_bytes))


class ItemStore(Driver, Generic[Place]):
    """A conversation is one head item and any number of immutable parts, all at one place.

    Only writes of the head item need be conditional. Reads may be stale: no data is lost by that.
    A subclass also implements `scan` and `translate`, and whatever else of `Driver` it can.
    """

    limits: Limits

    @property
    def runtime(self) -> Runtime:
        """Sleeps, and parallel requests, in the style of this driver's `mode`."""
        return ASYNCIO if self.mode == "asyncio" else BLOCKING

    @property
    def deletes_conditionally(self) -> bool:
        """Override with False if the service cannot make a delete conditional.

        `delete_head` is then never called. A delete overwrites the head item with a placeholder,
        which holds no ids or content, and which nothing removes.
        """
        return True

    @contextmanager
    def before_commit(self) -> Iterator[None]:
        """Mark steps that cannot change a history, so that no failure leaves a write in doubt."""
        try:
            yield
        except Exception as error:
            if isinstance(known := self._classify(error), OutcomeUnknownError):
                raise UnavailableError(str(known)) from error
            raise

    @contextmanager
    def after_commit(self) -> Iterator[None]:
        """Mark steps whose failure must not pass for one that wrote nothing."""
        try:
            yield
        except Exception as error:
            reason = self._classify(error) or type(error).__name__
            raise OutcomeUnknownError(f"Removed content is still in storage. {reason}") from error

    def _classify(self, error: Exception) -> HistoryStoreError | None:
        return error if isinstance(error, HistoryStoreError) else self.translate(error)

    @abstractmethod
    def place(self, key: Key) -> Place:
        """Where a conversation's items are, such as a partition key. It need not be reversible."""

    @abstractmethod
    async def get_head(self, place: Place, known: HeadItem | None, fresh: bool) -> HeadItem | None:
        """Read the head item, with its etag, or return None if there is none.

        If the etag is still that of `known`, the answer may be `known` itself. `fresh` asks to
        avoid a stale replica, where that is possible.
        """

    @abstractmethod
    async def put_head(
        self, place: Place, item: HeadItem, parts: Mapping[str, bytes]
    ) -> str | None:
        """Store `item` if the stored etag is `item.etag`, or for None if nothing is stored.

        Return the new etag, or None if the write was refused. A refusal of a request that the
        client library re-sent proves nothing: raise `OutcomeUnknownError` for that.

        `parts` are created in the same transaction. There are none unless `batch_bytes` is set.
        """

    async def update_head(
        self, place: Place, item: HeadItem, old: HeadItem, change: Change
    ) -> str | None:
        """Optional: `put_head` in a swap, for a service that can be sent only what differs.

        `item` is `old` with `change` applied, and has its etag. All its parts are stored already.
        """
        return await self.put_head(place, item, {})

    @abstractmethod
    async def delete_head(self, place: Place, etag: str) -> bool:
        """Remove the head item if it has this etag."""

    @abstractmethod
    async def get_parts(self, place: Place, ids: Sequence[str]) -> Mapping[str, bytes]:
        """Read those of the parts that exist, in as few round trips as possible."""

    @abstractmethod
    async def put_parts(self, place: Place, parts: Mapping[str, bytes]) -> None:
        """Store parts, which must never expire. Ids are 20 hex digits, and are never reused."""

    @abstractmethod
    async def delete_parts(self, place: Place, ids: Sequence[str]) -> None:
        """Remove those of the parts that exist."""

    @abstractmethod
    async def list_parts(self, place: Place) -> Collection[str]:
        """The ids of all the parts at a place."""

    @abstractmethod
    def places_to_sweep(self, tenant: str | None, user: str | None) -> AsyncIterator[Place]:
        """Each place in a scope that has a part or a placeholder, best only once.

        Items at the places that it has yielded are deleted while it runs.
        """

    async def push(self, key: Key, append: Append) -> Appended | None:
        """Optional: `Driver.append` done by the server, on a head item that was not read first.

        It changes the etag, and `get_head` shows its effect in the manifest.
        """
        return None

    async def push_or_start(self, key: Key, append: Append, ttl: int) -> Appended | None:
        """Optional: as `push`, but if there is no head item, create one that has this `ttl`."""
        return await self.push(key, append)
