"""The storage primitives on which the SDK builds `save`, `branch`, `fork` and the rest."""

from __future__ import annotations

from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import replace

from pydantic_ai.conversation_store import (
    ConversationConflict,
    ConversationDetails,
    ConversationEntry,
    ConversationRecord,
    ConversationStore,
)

import historystore as hs
from historystore.adapting import AnyStore, Scope, retry_on_conflict, stamped
from historystore.checks import check_id

from ._branches import switch
from ._layout import SCHEMA, Stored, dump_record, extend
from ._listing import newest_records
from ._messages import build_messages, dump_messages
from ._tree import Tree, with_true_branches
from ._views import without_note

_RENAMES = "pydantic-ai-renames"

# The SDK reads a record, and then asks for its entries without naming their conversation.
_last_read: ContextVar[tuple[object, Stored] | None] = ContextVar("last_read", default=None)
# During a save, what `load` read. `read_record` answers from it with no round trip, which is safe
# because the save's write is refused if the conversation has changed since.
assumed: ContextVar[Stored | None] = ContextVar("assumed", default=None)


class Primitives(ConversationStore):
    def __init__(self, store: AnyStore, *, tenant: str, user: str) -> None:
        self.tenant, self.user = check_id("tenant", tenant), check_id("user", user)
        self._scope, self._store = Scope(tenant, user), stamped(store, SCHEMA)

    def key(self, conversation_id: str) -> hs.Key:
        """Where a conversation is stored."""
        return self._scope.key(conversation_id)

    async def read_record(self, conversation_id: str) -> ConversationRecord | None:
        stored = assumed.get()
        if stored is None or stored.key != self.key(conversation_id):
            stored = await self._stored(conversation_id)
        _last_read.set((self, stored))
        return stored.sdk_record() if stored.record else None

    async def read_records(
        self, *, scope: str | None = None, limit: int | None = None
    ) -> Sequence[ConversationRecord]:
        return await newest_records(self._store, self.tenant, self.user, scope, limit)

    async def read_entry(self, entry_id: str) -> ConversationEntry:
        return (await self.read_history(entry_id, limit=1))[0]

    async def read_history(
        self, head_id: str | None, *, limit: int | None = None
    ) -> list[ConversationEntry]:
        if head_id is None or limit == 0:
            return []
        tree = await self._tree_with(head_id)
        path = tree.path(head_id)
        ids = path[-(limit or 0) :]
        branch = hs.History([tree.messages[each] for each in ids], 0, "", None, {}, len(path))
        messages = build_messages(tree.stored.key, branch)
        return [
            ConversationEntry(id=each, parent_id=tree.parents[each], message=message)
            for each, message in zip(ids, messages, strict=True)
        ]

    async def write_record(
        self,
        record: ConversationRecord,
        *,
        new_entries: Sequence[ConversationEntry] = (),
        expected_revision: str | None,
    ) -> None:
        messages = dump_messages([without_note(entry.message) for entry in new_entries])
        added = {entry.id: message for entry, message in zip(new_entries, messages, strict=True)}
        parents = [entry.parent_id for entry in new_entries]
        known = self._last_read()

        async def write() -> None:
            nonlocal known
            hint, known = known, None  # if it is stale, the write conflicts and the retry reads
            stored = await self._expected(record.conversation_id, expected_revision, hint)
            if [*parents, record.head_id] == [stored.record.get("head_id"), *added]:
                await extend(self._store, stored, record, added)
                return
            try:
                tree = await Tree.read(self._store, stored.key, branches=True)
                if tree.stored.record.get("revision") != expected_revision:
                    raise ConversationConflict(record.conversation_id)
                tree.parents.update(zip(added, parents, strict=True))
                tree.messages |= added
                copied = await self._copy_missing(tree, [*parents, record.head_id])
                await switch(self._store, tree, record, [*copied, *added])
            except KeyError:  # an entry is nowhere, or has just been deleted
                raise ConversationConflict(record.conversation_id) from None

        await retry_on_conflict(write)

    async def write_details(
        self,
        conversation_id: str,
        details: ConversationDetails,
        *,
        expected_revision: str,
        expected: ConversationDetails | None = None,
    ) -> ConversationRecord:
        # `update` takes no condition, so renames take turns: a generated title must not replace
        # one that the user sets just then. That turn is in a namespace of its own, so that a rename
        # and a run that holds the conversation's turn never wait for each other.
        async with self._store.namespace(_RENAMES).turn(self.key(conversation_id)):
            stored = await self._expected(conversation_id, expected_revision)
            record = stored.sdk_record()
            if any(getattr(record, name) != value for name, value in (expected or {}).items()):
                raise ConversationConflict(conversation_id)
            dumped = dump_record(replace(record, **details))
            edits = stored.metadata_for({name: dumped[name] for name in details})
            if not await self._store.update(stored.key, metadata=edits):
                raise ConversationConflict(conversation_id)
        return replace(record, **details)

    async def delete_record(self, conversation_id: str, *, expected_revision: str) -> None:
        """Remove a conversation with the messages of all its branches. Forks have their own."""

        async def delete() -> None:
            stored = await self._expected(conversation_id, expected_revision)
            await self._store.delete(stored.key, expected=stored.history.revision)

        await retry_on_conflict(delete)

    async def _stored(self, conversation_id: str) -> Stored:
        key = self.key(conversation_id)
        stored = Stored.of(key, await self._store.load(key, last=0))
        return await with_true_branches(self._store, stored)

    def _last_read(self) -> Stored | None:
        last = _last_read.get()
        return last[1] if last and last[0] is self else None

    async def _expected(
        self, conversation_id: str, revision: str | None, hint: Stored | None = None
    ) -> Stored:
        """The conversation, which must be at the SDK's `revision`. A fitting hint saves a read."""
        same = hint and hint.key.conversation == conversation_id
        if hint and same and hint.record.get("revision") == revision:
            return hint
        stored = await self._stored(conversation_id)
        if stored.record.get("revision") != revision:
            raise ConversationConflict(conversation_id)
        return stored

    async def _copy_missing(self, tree: Tree, needed: list[str | None]) -> list[str]:
        """Copy the entries that a fork shares with its source, and return their ids."""
        copied: list[str] = []
        for entry_id in needed:
            if entry_id is not None and entry_id not in tree.messages:
                source = await self._tree_with(entry_id)
                tree.copy_from(source, ids := source.path(entry_id))
                copied += ids
        return copied

    async def _tree_with(self, entry_id: str) -> Tree:
        """Find an entry: in the conversation that was just read, or else in any of the user's."""
        if last := self._last_read():
            on_a_branch = entry_id != last.record.get("head_id")
            tree = await Tree.read(self._store, last.key, branches=on_a_branch)
            if tree.has_path(entry_id):
                return tree
        for record in await self.read_records():
            tree = await Tree.read(self._store, self.key(record.conversation_id), branches=True)
            if tree.has_path(entry_id):
                return tree
        raise KeyError(entry_id)
