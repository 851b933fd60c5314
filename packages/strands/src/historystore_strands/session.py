"""Save an agent's snapshots to one conversation, and refuse those of an agent that is behind."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any

from strands.types.exceptions import StorageError

import historystore as hs
from historystore.adapting import WeightedLru

from . import checkpoints, inline_archive, snapshots
from .inline_archive import Json
from .snapshots import Stored, identity

_AGENTS_REMEMBERED = 256


class StaleAgentError(StorageError, hs.ConflictError):
    """The agent's messages are not the stored ones any more, so nothing was saved."""


class Session:
    """What one storage knows of one conversation.

    Strands does not say which agent is saving. Writes from elsewhere show in the revision. Agents
    that share this storage are told apart by the newest message that each was given or has saved.
    """

    def __init__(self, store: hs.AsyncHistoryStore, key: hs.Key) -> None:
        self._store, self._key = store, key
        self.seen: Stored | None = None
        """The conversation as this storage last read or saved it."""
        self._unconfirmed: Stored | None = None
        """A save that was cancelled or timed out, and so may have been applied."""
        self._agents: WeightedLru[str | None, int] = WeightedLru(_AGENTS_REMEMBERED)
        """How many agents have each message as their newest."""
        self._checkpoints_with_copies: set[str] = set()
        """The records of checkpoints that hold messages which the next save may put in the log."""

    async def read(self) -> bytes | None:
        self.seen = seen = await snapshots.load(self._store, self._key)
        self._count_agent(seen.newest, 1)
        return seen.snapshot()

    async def read_checkpoint(self, record: hs.Record) -> bytes:
        messages = await checkpoints.unpack(self._store, self._key, record.value)
        # An agent is going back to this checkpoint on purpose, so it does not count as behind.
        self._agents.drop(identity(messages[-1]) if messages else None)
        self._note_copies(record.name, record.value)
        return snapshots.encode(messages, record.value["snapshot"])

    async def save_checkpoint(self, name: str, snapshot: bytes) -> None:
        messages, rest = snapshots.parse(snapshot)
        # Strands writes a checkpoint before the save that would be refused, so refuse that too.
        if self.seen and self._is_from_an_agent_behind(self.seen, messages):
            raise self._stale()
        value = checkpoints.pack(messages, rest, self.seen or Stored())
        await self.set_record(name, value)
        self._note_copies(name, value)

    def _note_copies(self, name: str, checkpoint: Json) -> None:
        if checkpoints.holds_copies(checkpoint):
            self._checkpoints_with_copies.add(name)

    def deleted(self) -> None:
        """The agents' counts stay, so that one with the old messages cannot bring them back."""
        self._agents.drop(None)
        self.seen = Stored()

    async def save(self, messages: list[hs.Message], rest: Json) -> None:
        if self.seen is None:
            self.seen = await snapshots.load(self._store, self._key)
            if self.seen.newest not in (None, *map(identity, messages)):
                self.seen = None
                raise self._stale()
        await self._write(lambda seen: self._save(seen, messages, rest))
        for name in list(self._checkpoints_with_copies):
            await checkpoints.drop_copies(self._store, self._key, name, self.seen)
            self._checkpoints_with_copies.discard(name)

    async def set_record(self, name: str, value: Any) -> None:
        """Set it with an append, so that the conversation is listed and has the store's TTL."""

        async def write(seen: Stored) -> None:
            head = await self._store.append(
                self._key, [], records={name: value}, expected=seen.revision
            )
            seen.revision = head.revision

        if self.seen is None:
            await self._store.append(self._key, [], records={name: value})
        else:
            await self._write(write)

    async def _write(self, write: Callable[[Stored], Awaitable[None]]) -> None:
        """Try again after writes that left the agent's part alone, such as a new title."""
        while seen := self.seen:
            revision = seen.revision
            try:
                await write(seen)
                return
            except (StaleAgentError, hs.BusyError, hs.LeaseLostError):
                raise
            except hs.ConflictError as conflict:
                now = await snapshots.load(self._store, self._key)
                if self._unconfirmed and now.holds_the_same(self._unconfirmed):
                    self._saved(seen, now)
                elif now.revision != revision and now.holds_the_same(self.seen or seen):
                    self.seen = now
                else:
                    raise self._stale() from conflict

    async def _save(self, seen: Stored, messages: list[hs.Message], rest: Json) -> None:
        if self._is_from_an_agent_behind(seen, messages):
            if messages:  # Strands trims and saves again, perhaps with only its newest messages
                self._count_agent(identity(messages[-1]), 1)
            raise self._stale()
        kept = snapshots.overlap(seen, messages)
        if not kept and (changed := snapshots.changed(seen, messages)):
            await self._edit(seen, changed)
        new = snapshots.next_after(seen, messages, rest, kept)
        added = messages[len(messages) - (new.count - seen.count) :]
        records = inline_archive.records(seen.archive, new.archive) or None
        options: Json = {"expected": seen.revision, "state": new.state, "records": records}
        if new.has_the_state(seen) and not self._unconfirmed:
            if not added and not records and new.start == seen.start:
                return
            new.state, options["state"] = seen.state, hs.UNSET
        try:
            if new.start == seen.start:
                head = await self._store.append(self._key, added, **options)
            else:
                head = await self._store.compact(self._key, added, start=new.start, **options)
        except hs.ConflictError:
            raise
        except BaseException:
            self._unconfirmed = new
            raise
        new.revision = head.revision
        self._saved(seen, new)

    def _is_from_an_agent_behind(self, seen: Stored, messages: list[hs.Message]) -> bool:
        """Whether the messages go on from where another agent was left, and not from the end."""
        stored, names = seen.positions, map(identity, reversed(messages))
        base = next((name for name in names if name in stored or self._agents.get(name)), None)
        return base != seen.newest and bool(self._agents.get(base))

    async def _edit(self, seen: Stored, changed: dict[int, hs.Message]) -> None:
        """Any change may be a redaction, so the old text leaves the log, in every copy."""
        stop = seen.start if seen.state.get("copies") else 0
        set_aside = await snapshots.read_range(self._store, self._key, 0, stop)
        for at, message in changed.items():
            copies = [
                index
                for index, each in set_aside.items()
                if identity(each) == identity(message) and index not in seen.indexes
            ]
            for index in [*copies, seen.indexes[at]]:
                head = await self._store.edit(self._key, index, message, expected=seen.revision)
                seen.revision = head.revision
            seen.messages[at] = message

    def _saved(self, old: Stored, new: Stored) -> None:
        self.seen, self._unconfirmed = new, None
        self._count_agent(old.newest, -1)
        self._count_agent(new.newest, 1)

    def _count_agent(self, newest: str | None, change: int) -> None:
        self._agents.put(newest, max(0, (self._agents.get(newest) or 0) + change))

    def _stale(self) -> StaleAgentError:
        return StaleAgentError(
            f"Conversation {self._key} was changed or deleted after this agent read it, so the "
            "agent was not saved. Make a new Agent with a new HistoryStoreStorage, and ask again."
        )
