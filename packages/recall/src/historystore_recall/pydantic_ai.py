"""Recall as a capability for Pydantic AI."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Unpack

from pydantic_ai import AgentRunResult, RunContext
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.messages import (
    ModelMessage,
    ModelMessagesTypeAdapter,
    ModelRequest,
    TextPart,
    UserPromptPart,
)
from pydantic_ai.models import ModelRequestContext

from historystore import InvalidInputError, Key
from historystore.adapting import Scope

from .hooks import AnyRecall, Hook, HookOptions, Saved


class RecallCapability(AbstractCapability[Any]):
    """Quotes a user's memories to the model before their latest prompt, and remembers each run.

    Memories belong to the run's `conversation_id`, under `tenant` and `user`, or under the key
    that `key_for(conversation_id)` returns.
    """

    def __init__(
        self,
        recall: AnyRecall,
        *,
        tenant: str | None = None,
        user: str | None = None,
        key_for: Callable[[str], Key] | None = None,
        **options: Unpack[HookOptions],
    ) -> None:
        super().__init__()
        self._hook, self._scope = Hook(recall, **options), Scope(tenant, user, key_for)

    @classmethod
    def get_serialization_name(cls) -> None:
        """It holds a store, so an agent's spec cannot describe it."""

    async def before_run(self, ctx: RunContext[Any]) -> None:
        await self._hook.begin(self._key(ctx), ctx.run_id)

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        key, messages = self._key(ctx), list(request_context.messages)
        prompts = (
            (index, message, place)
            for index, message in reversed(list(enumerate(messages)))
            if isinstance(message, ModelRequest)
            for place, part in reversed(list(enumerate(message.parts)))
            if isinstance(part, UserPromptPart) and _text(part)
        )
        if (latest := next(prompts, None)) is None:
            return request_context
        index, request, place = latest
        parts, in_view = list(request.parts), {_text(p) for each in messages for p in each.parts}
        query = _text(parts[place])
        if quoted := await self._hook.quote(query, in_view, tenant=key.tenant, user=key.user):
            # The history shares its messages with this request, so the change is made to a copy.
            parts.insert(place, UserPromptPart(quoted))
            messages[index] = replace(request, parts=parts)
        return replace(request_context, messages=messages)

    async def after_run(
        self, ctx: RunContext[Any], *, result: AgentRunResult[Any]
    ) -> AgentRunResult[Any]:
        new = result.new_messages()
        # A UI adapter gives the user's prompt as the end of the history, so it is not in `new`.
        prompt = [] if _is_request(new[:1]) else result.all_messages()[: -len(new)][-1:]
        prompt = prompt if _is_request(prompt) else []

        def said() -> Any:
            return ModelMessagesTypeAdapter.dump_python([*prompt, *new], mode="json")

        saved: Saved = "meanwhile" if prompt else "later"
        await self._hook.remember(self._key(ctx), said, ctx.run_id, saved)
        return result

    def _key(self, ctx: RunContext[Any]) -> Key:
        if ctx.conversation_id is None:
            raise InvalidInputError("Recall needs the run to have a conversation_id.")
        return self._scope.key(ctx.conversation_id)


def _is_request(messages: list[ModelMessage]) -> bool:
    return any(isinstance(each, ModelRequest) for each in messages)


def _text(part: object) -> str:
    if not isinstance(part, UserPromptPart | TextPart):
        return ""
    contents = [part.content] if isinstance(part.content, str) else part.content
    return "\n".join(each for each in contents if isinstance(each, str))
