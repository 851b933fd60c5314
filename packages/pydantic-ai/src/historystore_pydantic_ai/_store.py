"""A `ConversationStore` for one user's conversations: loading a view, and saving from one."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from copy import copy
from dataclasses import replace
from itertools import takewhile
from typing import Any, Self

from pydantic_ai import AgentRunResult
from pydantic_ai.conversation import Conversation
from pydantic_ai.conversation_store import ConversationConflict, ConversationEntry
from pydantic_ai.exceptions import UserError
from pydantic_ai.messages import ModelMessage, repair_messages

import historystore as hs
from historystore.adapting import AnyStore

from . import _ui
from ._layout import Stored
from ._messages import build_messages
from ._primitives import Primitives, assumed
from ._sdk_private import is_only_extended, mark_result_saved, mark_stored
from ._views import build_view, move_notes, note_of, stood_for


class HistoryStoreConversationStore(Primitives):
    """Keeps one user's conversations. It is cheap to make, so make one for each request.

    With a `window`, a `load` that has no limit returns whole recent turns instead of everything.
    """

    def __init__(
        self, store: AnyStore, *, tenant: str, user: str, window: hs.Window | None = None
    ) -> None:
        super().__init__(store, tenant=tenant, user=user)
        self.window = window
        self._loaded: Stored | None = None

    @asynccontextmanager
    async def turn(self, conversation_id: str, *, timeout: float = 30) -> AsyncIterator[Self]:
        """Wait to be the conversation's one holder, and yield the store to load and save with."""
        async with self._store.turn(self.key(conversation_id), timeout=timeout) as handle:
            held = copy(self)
            held._store = handle
            yield held

    async def load(
        self, conversation_id: str, *, limit: int | None = None, scope: str | None = None
    ) -> Conversation | None:
        """Load a conversation in one read, or return None if there is none in that scope."""
        if limit is not None and limit < 0:
            raise UserError("`limit` must not be negative.")
        key, window = self.key(conversation_id), self.window if limit is None else None
        history = await self._store.load(key, last=limit, window=window, live=True)
        if limit is None:
            history, messages = await self._with_what_the_run_needs(key, history)
        else:
            messages = build_messages(key, history)
        stored = Stored.of(key, history)
        if not stored.record or scope not in (None, stored.record.get("scope")):
            return None
        record, self._loaded = stored.sdk_record(), stored
        conversation = Conversation(
            messages=messages,
            usage=record.usage,
            conversation_id=conversation_id,
            deferred_tool_requests=record.deferred_tool_requests,
            revision=record.revision,
        )
        mark_stored(conversation, messages)
        return conversation

    async def save(
        self, conversation: Conversation | AgentRunResult[Any], *, scope: str | None = None
    ) -> list[ConversationEntry]:
        """Save what is new or edited. Nothing that a window cut or added is stored."""
        held = conversation if isinstance(conversation, Conversation) else conversation.conversation
        if not await self._may_differ_by_a_view(held):
            token = assumed.set(self._take_loaded(held))
            try:
                return await super().save(conversation, scope=scope)
            finally:
                assumed.reset(token)
        whole, messages = replace(held, new_message_index=None), list(held.messages)
        key, index = self.key(held.conversation_id), held.new_message_index
        history = await self._store.load(key)
        if Stored.of(key, history).record.get("revision") != whole.revision:
            raise ConversationConflict(held.conversation_id)
        log = build_messages(key, history)
        pieces = [stood_for(message, log) for message in messages]
        hidden = await self._hidden_front(key, messages, log)
        whole.messages = [*hidden, *(each for piece in pieces for each in piece)]
        loaded = len(hidden) + sum(map(len, pieces[:index]))
        extended = index is not None and _as_sent(whole.messages[:loaded]) == _as_sent(log)
        if extended:
            whole.messages, whole.new_message_index = whole.messages[loaded:], 0
        entries = await super().save(whole, scope=scope)
        if not extended:
            move_notes(messages, pieces, len(hidden))
        if held is conversation:
            held.revision = whole.revision
            mark_stored(held, messages)
        else:
            mark_result_saved(conversation, whole.revision)
        return entries

    def _take_loaded(self, held: Conversation) -> Stored | None:
        """What `load` read, if a save can add to that without reading it again.

        Not if it has branches: a `replace` can remove one and leave the SDK's revision as it is.
        """
        loaded, self._loaded = self._loaded, None
        if loaded is None or loaded.record.get("branches") or loaded.may_have_lost_branches:
            return None
        is_its_source = loaded.record.get("revision") == held.revision
        return loaded if is_its_source and is_only_extended(held) else None

    async def _may_differ_by_a_view(self, held: Conversation) -> bool:
        """Whether the SDK would compare a view with the log, and take it for an edit."""
        if held.revision is None:
            return False
        if any(each.metadata and note_of(each) for each in held.messages):
            return not is_only_extended(held)
        # The caller may have removed every message that had a note. With an index the SDK compares
        # only the log's tail, which is safe. With none it would take the rest for the whole log.
        if held.new_message_index is not None:
            return False
        key = self.key(held.conversation_id)
        return bool(self.window or (await self._store.load(key, last=0, live=True)).live_start)

    async def _with_what_the_run_needs(
        self, key: hs.Key, view: hs.History
    ) -> tuple[hs.History, list[ModelMessage]]:
        """The view and its messages, or more if it hides what is about to be answered or edited."""
        messages = build_view(key, view)
        if not (view.origins or view.live_start) or not any(map(note_of, messages)):
            return view, messages
        # A UI adapter drops the message that it resubmits. If that message has a note, the hidden
        # history that it stands for would go with it, so it counts as hidden too.
        plain = (each.metadata for each in messages if not note_of(each))
        if (label := _ui.submitted_label()) and not _ui.is_among(label, plain):
            whole = await self._store.load(key)
            if _ui.is_among(label, (each.get("metadata") for each in whole.messages)):
                return whole, build_messages(key, whole)
        if view.origins and _hides_a_waiting_call(Stored.of(key, view), messages):
            view = await self._store.load(key, live=True)
            messages = build_view(key, view)
        return view, messages

    async def _hidden_front(
        self, key: hs.Key, messages: list[ModelMessage], log: list[ModelMessage]
    ) -> list[ModelMessage]:
        """What came before the view, if the caller has removed the message that stood for it."""
        first_note = next(filter(None, map(note_of, messages)), None)
        starts_the_log = first_note["start"] == 0 if first_note else messages[:1] == log[:1]
        if starts_the_log:
            return []
        view = await self._store.load(key, window=self.window, live=True)
        note = note_of(build_view(key, view)[0]) if view.origins else None
        front = log[: max(note["stop"] - 1, 0) if note else view.live_start]
        # A message that a browser has edited keeps its id, and takes the place of the original.
        label = (messages[0].metadata if messages else None) or {}
        return list(takewhile(lambda each: not _ui.is_among(label, [each.metadata]), front))


def _as_sent(messages: list[ModelMessage]) -> list[ModelMessage]:
    """As a run cleans its history, for one thing by merging requests that are neighbours."""
    return repair_messages(messages, repair_last_response=False)


def _hides_a_waiting_call(stored: Stored, messages: list[ModelMessage]) -> bool:
    """A window drops a call that the user has spoken after, though it may still be approved."""
    if not stored.record.get("deferred_tool_requests"):
        return False
    waiting = stored.sdk_record().deferred_tool_requests
    shown = {getattr(part, "tool_call_id", None) for each in messages for part in each.parts}
    calls = [*waiting.calls, *waiting.approvals] if waiting else []
    return any(call.tool_call_id not in shown for call in calls)
