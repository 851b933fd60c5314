"""One request that changes a conversation, and the model's reply to it."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

import historystore as hs
from historystore_chat import AsyncChats

from . import model

_WINDOW = hs.Window(tokens=8000)
_TITLE_LENGTH = 40


def shown(item: hs.Item) -> dict[str, Any]:
    return {"index": item.index, "id": item.id, "message": item.message}


class Exchange:
    """It holds the conversation's turn, so no other tab or worker writes between its steps.

    Each write carries the request's id. A retried request therefore skips what was done already.
    """

    def __init__(self, held: hs.AsyncTurn, key: hs.Key, request_id: str) -> None:
        self._store, self._chats, self._key = held, AsyncChats(held), key
        self._request_id, self._reply_id = f"request {request_id}", f"reply {request_id}"
        self._unsaved: list[str] = []

    async def ask(self, text: str, *, instead_of: int | None = None) -> None:
        """Add the user's message. To edit and resend, name the index of the old one."""
        message = {"role": "user", "content": text}
        if await self._is_retry(message):
            return
        if instead_of is not None:
            await self._set_aside(instead_of, "user")
        title = None if await self._store.head(self._key) else {"title": text[:_TITLE_LENGTH]}
        await self._store.append(
            self._key, [message], metadata=title, idempotency_key=self._request_id
        )

    async def regenerate(self, index: int) -> None:
        if await self._store.committed(self._reply_id):
            return
        await self._set_aside(index, "assistant")
        if (await self._last_message()).get("role") not in ("user", "tool"):
            raise hs.ConflictError(f"There is nothing for a message {index} to reply to.")

    async def decide(self, call_id: str, approved: bool) -> None:
        """Answer the tool call that the conversation ends in. The log alone says that it waits."""
        if await self._is_retry({"tool_call_id": call_id}):
            return
        waiting = (await self._last_message()).get("tool_calls", [])
        if (call := next((each for each in waiting if each["id"] == call_id), None)) is None:
            raise hs.ConflictError("That tool call is not waiting for approval.")
        result = await model.run_tool(call) if approved else "declined"
        message = {"role": "tool", "tool_call_id": call["id"], "content": result}
        await self._store.append(self._key, [message], idempotency_key=self._request_id)

    async def reply(self) -> AsyncIterator[dict[str, Any]]:
        """Yield the reply's text piece by piece, and then the message as it is stored."""
        if (head := await self._store.committed(self._reply_id)) is None:
            history, calls = await self._store.load(self._key, window=_WINDOW), []
            try:
                async for piece in model.generate(history.messages):
                    if isinstance(piece, str):
                        self._unsaved.append(piece)
                        yield {"text": piece}
                    else:
                        calls.append(piece)
                head = await self._save(calls, {"prompt_tokens": history.tokens})
            except Exception:
                # The model or the store failed. Keep nothing, so that a retry gets a whole reply.
                # A user's stop is a cancellation, which is not an Exception.
                self._unsaved = []
                raise
        if item := await self._written_by(head):
            yield shown(item)

    async def keep_partial_reply(self) -> None:
        """Save what the user has seen of a reply that was stopped midway."""
        # A conflict means that the conversation was deleted, or that the whole reply was saved.
        with suppress(hs.ConflictError):
            if self._unsaved:
                await self._save([], {"stopped": True})

    async def _is_retry(self, fields: hs.Message) -> bool:
        """Whether this request has stored its message already. That must have these `fields`."""
        if (head := await self._store.committed(self._request_id)) is None:
            return False
        item = await self._written_by(head)
        if item and not fields.items() <= item.message.items():
            raise hs.ConflictError("This Idempotency-Key was used for another request.")
        is_last = item and await self._item_at(item.index + 1) is None
        if not is_last and not await self._store.committed(self._reply_id):
            # A reply now would answer some later message, and might repeat its tool call.
            raise hs.ConflictError("The conversation has gone on since this request was sent.")
        return True

    async def _save(self, calls: list[model.ToolCall], notes: dict[str, Any]) -> hs.Head:
        message: hs.Message = {"role": "assistant", "content": "".join(self._unsaved)}
        if calls:
            message["tool_calls"] = calls
        head = await self._store.append(self._key, [message], idempotency_key=self._reply_id)
        self._unsaved = []
        if item := await self._written_by(head):
            await self._chats.annotate(self._key, item.id, notes)
        return head

    async def _written_by(self, head: hs.Head) -> hs.Item | None:
        """The last message of the write that returned `head`, if it is still in the log."""
        item = await self._item_at(head.message_count - 1)
        return item if item and item.version == head.version else None

    async def _item_at(self, index: int) -> hs.Item | None:
        page = await self._store.page(self._key, limit=1, order="desc", after=str(index + 1))
        return next((item for item in page if item.index == index), None)

    async def _last_message(self) -> hs.Message:
        return next(iter((await self._store.load(self._key, last=1)).messages), {})

    async def _set_aside(self, index: int, role: str) -> None:
        """Keep the messages from `index` on as a version. A retry may find that done already."""
        if (item := await self._item_at(index)) and item.message["role"] != role:
            raise hs.InvalidInputError(f"Message {index} is not the {role}'s.")
        await self._chats.branch(self._key, at=index, expected=hs.ANY)
