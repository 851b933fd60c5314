"""The contract between the store and a backend.

A driver keeps four things for each conversation, and changes them together or not at all:

- a head, which counts and identifies;
- commits, each holding a run of messages;
- slots, which are named values (the state, a summary, side records);
- tokens, which prove that a write was applied.

All `bytes` are opaque. Times are microseconds since 1970, and come from the core. The core
also hides what has expired, so a driver may go on returning it until it is swept.

Ids reach a driver unchanged. A conversation id may also hold U+001F and run to 600 bytes, and
so may a slot's name.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Literal, TypeAlias, final

from msgspec import Struct, structs

from .errors import HistoryStoreError
from .keys import Key
from .models import EMPTY, Finding

TOKEN_WINDOW = 256
"""A token must outlast at least this many later versions."""

STATE_SLOT = "state"

Mode: TypeAlias = Literal["blocking", "asyncio", "instant"]


@final
class StoredHead(Struct, frozen=True, gc=False, array_like=True):
    """A conversation's counters. Its three strings are short, printable ASCII."""

    tag: str
    """New on every change of any kind: what `swap` and `delete` compare."""
    revision: str
    """New on every version: what callers compare."""
    lineage: str
    """New whenever stored commits are dropped or rewritten, unless they are only bundled."""
    version: int
    count: int
    """Messages in the log."""
    size: int
    """Their bytes as JSON, before compression."""
    created_at: int
    updated_at: int
    ttl: int | None
    """Microseconds from `updated_at` to expiry."""
    guard: bytes
    """Who may append. Compare it for equality and nothing else."""
    metadata: bytes

    @property
    def expires_at(self) -> int | None:
        return None if self.ttl is None else self.updated_at + self.ttl

    def expired(self, now: int) -> bool:
        return self.ttl is not None and self.updated_at + self.ttl <= now


class Commit(Struct, frozen=True, gc=False, array_like=True):
    """Messages `start` up to `end`, never none. A large write makes several of one version."""

    version: int
    start: int
    end: int
    size: int
    """The head's `size` up to `end`."""
    record: bytes


class Token(Struct, frozen=True, gc=False, array_like=True):
    """Proof of a write, with the head's version and count just after it. It holds no content."""

    id: bytes
    version: int
    count: int
    note: bytes


class Query(Struct, frozen=True, gc=False):
    """What to read beside the head. The default is the head alone."""

    start: int = 0
    stop: int | None = 0
    """The messages wanted are `start` up to `stop`, or to the end if that is None..."""
    last: int | None = None
    """...and among the last so many, if given."""
    slots: Sequence[str] = ()
    token: bytes | None = None
    everything: bool = False
    """Return all slots and all tokens too."""
    held: StoredHead | None = None
    """If the stored tag is this head's, the answer may be just `Snapshot(held)`."""
    for_write: bool = False
    """A write will be decided on the answer, so avoid a stale replica where that is possible."""

    def span(self, count: int) -> tuple[int, int]:
        """The range of messages wanted from a log of `count`. It is empty if start >= stop."""
        start = self.start if self.last is None else max(self.start, count - self.last)
        return start, count if self.stop is None else min(self.stop, count)


@final
class Snapshot(Struct, frozen=True, gc=False):
    """The answer to a query, all from one moment."""

    head: StoredHead
    commits: Sequence[Commit] = ()
    """Those that overlap the span, in order. Their neighbours may come too."""
    slots: Mapping[str, bytes] = {}
    """Those asked for that exist."""
    tokens: Sequence[Token] = ()
    forgotten: int = 0
    """The latest `Append.now` of any write whose token has been dropped, or a later time."""


class Change(Struct, frozen=True, gc=False):
    """One atomic step from a known head to a new one."""

    head: StoredHead
    keep: int
    """Commits that end after this message are removed for good. It is on a commit boundary."""
    commits: Sequence[Commit] = ()
    """These then follow, from `keep` on."""
    slots: Mapping[str, bytes | None] = {}
    """Slots to set, or with None to remove for good. The others stay."""
    tokens: Sequence[Token] = ()
    """Tokens to add, oldest first."""
    reset: bool = False
    """Remove all the old slots and tokens first. `keep` is then 0."""
    frees: bool = False
    """A small step of a removal. A backend that is full should take it, if it has the choice."""


class Append(Struct, frozen=True, gc=False):
    """A plain append, described without knowing the head, so that it takes one round trip."""

    revision: str
    token: bytes
    note: bytes
    guard: bytes
    may_create: bool
    """Whether the append may start the conversation, if there is none."""
    expected: str | None
    now: int
    commits: Sequence[Commit]
    """Counted as if the log were empty. `Driver.append` always gets at least one."""
    ttl: int | None
    """None keeps the stored duration."""
    state: bytes | None

    def onto(self, head: StoredHead | None) -> Change | None:
        """The change that this append makes to `head`, or None if it must be declined.

        This defines `Driver.append`, but for one more check: the token must be new.
        """
        if head is None and self.may_create:
            head = blank_head(self.revision, self.now, self.guard)
        elif head is None or head.guard != self.guard or head.expired(self.now):
            return None
        if self.expected not in (None, head.revision):
            return None
        version, count, size = head.version + 1, head.count, head.size
        commits = [
            Commit(
                version, count + commit.start, count + commit.end, size + commit.size, commit.record
            )
            for commit in self.commits
        ]
        after = structs.replace(
            head,
            tag=self.revision,
            revision=self.revision,
            version=version,
            count=commits[-1].end if commits else count,
            size=commits[-1].size if commits else size,
            updated_at=self.now,
            ttl=self.ttl or head.ttl,
        )
        slots = {} if self.state is None else {STATE_SLOT: self.state}
        return Change(
            after, count, commits, slots, [Token(self.token, version, after.count, self.note)]
        )


class Appended(Struct, frozen=True, gc=False):
    """The head after an append, and its tag just before (None for a new conversation)."""

    head: StoredHead
    previous_tag: str | None


class Batch(Struct, frozen=True):
    """Part of a listing. It may be short or empty; only a cursor of None ends the listing."""

    heads: Sequence[tuple[Key, StoredHead]]
    cursor: str | None


def blank_head(lineage: str, now: int, guard: bytes) -> StoredHead:
    """The head of a conversation just before its first write."""
    return StoredHead(lineage, EMPTY, lineage, 0, 0, 0, now, now, None, guard, b"")


class Driver(ABC):
    """Moves opaque bytes atomically. Four methods are required; the rest have defaults.

    Those that may wait are `async def`, suspending or not. Any call may be sent twice, by
    the core or by a client library, and must then do no more than it says here.
    """

    mode: Mode = "blocking"
    """How the methods wait. "blocking" ones serve a sync store directly and an async store from
    a thread; "asyncio" ones serve an async store; "instant" ones never wait, and serve both."""

    readable = False
    """Whether records, slots, metadata and guards must be JSON objects on one line."""

    timeout: float | None = None
    """The seconds for which the client waits for an answer. No call's deadline is shorter."""

    cheap_slots = False
    """Whether a call costs the same however many slots the conversation has. If so, a user's
    derived log keeps a slot for each source, which other tables can then depend on."""

    takes_bundles = False
    """Whether a `swap` that drops the newest few dozen commits costs about what an append does.
    If so, the core now and then stores older commits again as one, which loads faster and takes
    less room. The `lineage` stays as it is. A `readable` driver gets none."""

    @abstractmethod
    async def read(self, key: Key, query: Query) -> Snapshot | None:
        """Answer `query`, or return None if there is no such conversation."""

    @abstractmethod
    async def swap(self, key: Key, base: StoredHead | None, change: Change) -> bool:
        """Apply `change` if the stored tag is still `base`'s, or for None if nothing is stored."""

    @abstractmethod
    async def delete(self, key: Key, base: StoredHead) -> bool:
        """Remove all of the conversation if the stored tag is still `base`'s."""

    @abstractmethod
    async def scan(
        self, tenant: str | None, user: str | None, cursor: str | None, limit: int
    ) -> Batch:
        """List up to `limit` heads of the whole store, a tenant or a user.

        Whatever exists from the first call to the last is listed exactly once, whatever is
        written or deleted meanwhile. Callers hold cursors, so one must never lead out of the scope,
        and one that makes no sense is an `InvalidInputError`.
        """

    async def append(self, key: Key, append: Append) -> Appended | None:
        """Apply `append.onto(head)` in one step unless its token is known, or return None.

        Declining is always safe: the core then reads, decides and calls `swap`. A driver whose
        client library may re-send this call must keep tokens for as long as that can happen,
        however many versions go by. One that drops tokens sooner than a lost reply can take to
        be noticed must report `Snapshot.forgotten`.
        """
        return None

    async def append_or_start(self, key: Key, append: Append, ttl: int) -> Appended | None:
        """As `append`, but if there is no conversation, start one that has this `ttl`.

        A store with a default TTL calls it, with an append that expects no revision and may not
        create. Where this declines, a new conversation takes two more round trips.
        """
        return await self.append(key, append)

    def read_at_once(self, key: Key, query: Query) -> Snapshot | None:
        """`read` if it needs no waiting, to spare a thread hop. None leaves it to `read`."""
        return None

    async def recent(
        self, tenant: str, user: str, before: tuple[int, str] | None, limit: int
    ) -> Sequence[tuple[Key, StoredHead]] | None:
        """List a user's heads by `(updated_at, conversation)` descending, from below `before`.

        Ids compare by code point. Fewer than `limit` means that there are no more. Return None
        if there is no index for it: the core then sorts a scan.
        """
        return None

    async def recent_in_tenant(
        self, tenant: str, before: tuple[int, str, str] | None, limit: int
    ) -> Sequence[tuple[Key, StoredHead]] | None:
        """As `recent`, for all of a tenant's users, by `(updated_at, user, conversation)`."""
        return None

    async def catch_up(self, tenant: str, user: str | None) -> None:  # noqa: B027 (optional)
        """Before an erase: keep the next scan of a scope off replicas that lack earlier writes."""

    async def sweep(self, tenant: str | None, user: str | None, now: int) -> int:
        """Remove what interrupted calls left behind in a scope, and return how many things went.

        No write that is under way may lose data by it. The core sweeps after an erase too.
        """
        return 0

    async def tidy(self, key: Key) -> None:  # noqa: B027 (optional)
        """Finish an interrupted removal of one conversation's content, as a retry requires."""

    async def expired(self, tenant: str | None, now: int, cursor: str | None, limit: int) -> Batch:
        """List at least the heads that have expired, as `scan` does. The core deletes them."""
        return await self.scan(tenant, None, cursor, limit)

    async def provision(self) -> None:  # noqa: B027 (optional)
        """Create the tables, container or bucket that the store needs, if they are missing."""

    async def diagnose(self) -> Sequence[Finding]:
        """Check the backend's set-up against what the promises need.

        The core then tries a read, unless one of the checks is named "connectivity".
        """
        return ()

    def translate(self, error: Exception) -> HistoryStoreError | None:
        """Classify an error that one of these methods let through, quoting no secret or content.

        `UnavailableError` means that nothing was written, and `OutcomeUnknownError` that
        something may have been: the core retries both. It does not retry `ConfigurationError`,
        or an error left unclassified.
        """
        return None

    async def close(self) -> None:  # noqa: B027 (optional)
        """Release what the driver opened itself, and never a client that the user owns."""
