"""The values that a store takes and returns."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, Final, Generic, Literal, TypeAlias, TypeVar

from msgspec import Struct, structs

from .errors import InvalidInputError
from .keys import Key, check_id

T = TypeVar("T")


class Marker(enum.Enum):
    """Arguments that are not values."""

    ANY = "any"
    UNSET = "unset"
    REMOVE = "remove"

    def __repr__(self) -> str:
        return f"hs.{self.name}"


ANY: Final = Marker.ANY
"""As `expected`: overwrite whatever is there."""
UNSET: Final = Marker.UNSET
"""The default of `state` and `ttl`: keep what is stored."""
REMOVE: Final = Marker.REMOVE
"""As a value in `metadata` or `records`: take that key out."""
EMPTY: Final = "empty"
"""The revision of what does not exist. As `expected`, it means "must not exist yet"."""

Message: TypeAlias = dict[str, Any]
Messages: TypeAlias = Sequence[Mapping[str, Any]]
Expected: TypeAlias = str | Literal[Marker.ANY]
Progress: TypeAlias = Callable[["Report"], object]
Duration: TypeAlias = float | timedelta
Ttl: TypeAlias = Duration | Literal[Marker.UNSET] | None
Order: TypeAlias = Literal["asc", "desc"]
OnUnreadable: TypeAlias = Literal["raise", "skip", "restart"]


@dataclass(frozen=True)
class Schema:
    """The shape of an application's messages.

    `upgrades[n]` turns one message of version `n` into version `n + 1`. Messages that were
    written with no schema count as version 0, so `upgrades[0]` adopts them.
    """

    name: str
    version: int = 1
    sdk: str | None = None
    upgrades: Mapping[int, Callable[[Message], Message]] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        check_id("schema name", self.name)
        if self.sdk is not None:
            check_id("schema's sdk", self.sdk)
        if type(self.version) is not int or not 1 <= self.version < 2**31:
            raise InvalidInputError("A schema's version must be a whole number from 1 up.")
        if not isinstance(self.upgrades, Mapping) or not all(
            type(old) is int and 0 <= old < self.version and callable(upgrade)
            for old, upgrade in self.upgrades.items()
        ):
            raise InvalidInputError(
                f"upgrades must map versions below {self.version} to functions."
            )


class Stamp(Struct, frozen=True, gc=False):
    """What wrote a commit. Without a schema, `schema` is None and `version` is 0."""

    format: int
    schema: str | None
    version: int
    sdk: str | None


class _WithEtag(Struct, frozen=True):
    def __eq__(self, other: object) -> bool:
        """The etag only sums up the other fields, and a restored copy has one of its own."""
        if type(other) is not type(self):
            return NotImplemented
        return structs.asdict(self) | {"etag": ""} == structs.asdict(other) | {"etag": ""}


class Head(_WithEtag, frozen=True):
    """A conversation without its messages."""

    key: Key
    version: int
    revision: str
    message_count: int
    metadata: dict[str, Any]
    created_at: datetime
    updated_at: datetime
    expires_at: datetime | None = None
    archived: bool = False
    etag: str = ""
    """Changes with the messages, state, metadata or TTL. `store.changes` takes it."""


class Gap(Struct, frozen=True):
    """Something that `on_unreadable="skip"` left out: messages `start` up to `stop`.

    For unreadable state or metadata the range is empty, and `reason` names which.
    """

    version: int
    start: int
    stop: int
    reason: str


class Altered(Struct, frozen=True):
    """The origin of a message in a window that the log does not hold in that form."""

    how: Literal["added", "merged", "clipped", "trimmed"]
    """Made up, as a summary is; several in one; shortened; or less some of its parts."""
    indexes: tuple[int, ...]
    """The log's messages that it was made from."""


class History(_WithEtag, frozen=True):
    """A conversation at one moment.

    `message_count` counts the whole log, however few messages were asked for. The fields from
    `omitted` on describe a window.
    """

    messages: list[Message]
    version: int
    revision: str
    state: Any
    metadata: dict[str, Any]
    message_count: int = 0
    gaps: tuple[Gap, ...] = ()
    omitted: int = 0
    """Messages of the live history that are not here."""
    turn_cut: bool = False
    """The newest turn did not fit, so its older steps are left out."""
    summarized: int = 0
    """Messages that a summary stands in for."""
    tokens: int | None = None
    """What a token window counted."""
    over_budget: bool = False
    """Even the least that makes a valid prompt is more than the window's `tokens`."""
    etag: str = EMPTY
    """As `Head.etag`."""
    live_start: int = 0
    """The index at which `compact` has put the start. Only windows and `live=True` look it up."""
    origins: list[int | Altered] = []
    """For each message of a window, its index if it is just as the log has it."""


class Upgrade(Struct, frozen=True):
    """How a schema upgraded an item's message, which `replace` needs in order to put it back."""

    stored: Message
    stamp: Stamp
    """Of the upgraded message."""
    checksum: int
    """Of the upgraded message, to tell whether the caller has changed it."""


class Item(Struct, frozen=True):
    """A message with its place in the log."""

    message: Message
    index: int
    version: int
    created_at: datetime
    stamp: Stamp
    id: str = ""
    """Names the message within its conversation, for as long as it stays."""
    upgrade: Upgrade | None = None


class Changes(Struct, frozen=True):
    """What is new since an etag. Cut your copy of the messages at `start`, and add `items`."""

    head: Head | None
    """None if there is no conversation any more."""
    start: int
    items: list[Item]
    state: Any
    gaps: tuple[Gap, ...] = ()

    @property
    def etag(self) -> str:
        return self.head.etag if self.head else EMPTY


class Page(Struct, Generic[T], frozen=True):
    """Part of a listing. Pass `cursor` as `after` for the next part; it is None at the end."""

    items: list[T]
    cursor: str | None
    gaps: tuple[Gap, ...] = ()

    def __iter__(self) -> Iterator[T]:
        return iter(self.items)


class Record(Struct, frozen=True):
    """A side record: one JSON value beside a conversation, with a revision of its own."""

    value: Any
    revision: str
    name: str = ""
    anchor: int | None = None
    """The index of the message that it depends on, if any. -1 is the conversation's start."""

    def __eq__(self, other: object) -> bool:
        """A revision belongs to one write of one record, so the name and the anchor add nothing."""
        if not isinstance(other, Record):
            return NotImplemented
        return (self.value, self.revision) == (other.value, other.revision)

    def __hash__(self) -> int:
        return hash(self.revision)


class Anchored(Struct, frozen=True):
    """As a value in `records`: a record that goes when the message at `index` does.

    The index counts in the log after the write. -1 is the start, which a replace from 0 drops.
    """

    value: Any
    index: int


class Pointer(Struct, frozen=True):
    """The id under which a model provider keeps its own copy of a conversation."""

    key: Key
    provider: str
    id: str


class Failure(Struct, frozen=True):
    """A conversation that a bulk job could not finish, and why."""

    key: Key
    reason: str


class Receipt(Struct):
    """What an erase removed. `pending` lists the provider-side copies that still exist."""

    conversations: int = 0
    messages: int = 0
    pointers: int = 0
    pending: list[Pointer] = []
    failures: list[Failure] = []
    memories: int = 0
    """Without the keys to read them, this also counts the bookkeeping stored among them."""
    namespaced: int = 0
    """Conversations in namespaces, which `conversations` and `messages` leave out."""
    records_only: int = 0
    """Keys that had side records and no conversation."""


class Report(Struct):
    """What a bulk job did, or in a dry run would do."""

    examined: int = 0
    changed: int = 0
    failures: list[Failure] = []
    unlisted: int = 0
    """How many of those examined are logs that listings leave out, such as a user's memories."""


class ExportReport(Report):
    """What an export holds. `changed` is its number of lines, and the rest count as a receipt's."""

    conversations: int = 0
    messages: int = 0
    memories: int = 0
    pointers: int = 0
    namespaced: int = 0
    records_only: int = 0


class Surplus(Struct, frozen=True):
    """Something that the target of a copy held and the source did not."""

    key: Key
    namespace: str | None = None
    removed: bool = False
    """A mirror removed it, or in a dry run would."""


class CopyReport(Report):
    """What a copy did, and what it found in the target alone."""

    only_in_target: list[Surplus] = []


class TtlReport(Report):
    """What `set_ttl` did. Of those `changed`, so many had been idle for longer and `expired`."""

    expired: int = 0


class Finding(Struct, frozen=True):
    """The result of one check on a backend's set-up."""

    check: str
    level: Literal["ok", "warning", "error"]
    detail: str
    remedy: str | None = None
