"""Recall as a `call_model_input_filter` for the OpenAI Agents SDK."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Unpack

from agents import ItemHelpers, ToolApprovalItem
from agents.result import RunResultBase
from agents.run import CallModelData, ModelInputData

from historystore import InvalidInputError, Key
from historystore.adapting import blocking

from .hooks import AnyRecall, Hook, HookOptions, latest_input


class RecallFilter:
    """Quotes a user's memories to the model, just before the user's latest message.

    Pass it as `RunConfig(call_model_input_filter=...)`, and give the run's result to `remember`.
    """

    def __init__(self, recall: AnyRecall, key: Key, **options: Unpack[HookOptions]) -> None:
        if not isinstance(key, Key):
            raise InvalidInputError("The key must be hs.Key(tenant, user, conversation).")
        self._hook, self._key = Hook(recall, **options), key
        self._question: list[Any] = []
        """The user's latest message that a model was sent. A handoff may rewrite it away."""

    async def __call__(self, data: CallModelData[Any]) -> ModelInputData:
        items, key = list(data.model_data.input), self._key
        asked = _latest_input(items)
        # The SDK gives a filter no id for the run, whose first prompt ends in the user's message.
        await (self._hook.begin if asked.stop == len(items) else self._hook.go_on)(key, None)
        if asked:
            self._question = [items[asked[-1]]]
            query, in_view = _text(items[asked[-1]]), set(map(_text, items))
            if quoted := await self._hook.quote(query, in_view, tenant=key.tenant, user=key.user):
                items.insert(asked.start, {"role": "user", "content": quoted})
        return ModelInputData(items, data.model_data.instructions)

    async def remember(self, result: RunResultBase) -> None:
        """Remember a finished run. One that waits for an approval is left until it has resumed.

        The SDK's `on_agent_end` would be too early: a guardrail may still reject the run then.
        """

        def said() -> list[Any]:
            # The input has the session's history too, where earlier questions may have no answer.
            inputs = ItemHelpers.input_to_new_input_list(result.input)
            question = [inputs[index] for index in _latest_input(inputs)[-1:]] or self._question
            items = (each for each in result.new_items if not isinstance(each, ToolApprovalItem))
            return [*question, *(item.to_input_item() for item in items)]

        if not getattr(result, "interruptions", None):
            await self._hook.remember(self._key, said, saved="already")

    remember_sync = blocking(remember)


def _latest_input(items: list[Any]) -> range:
    return latest_input(
        [isinstance(each, Mapping) and each.get("role") == "user" for each in items]
    )


def _text(item: Any) -> str:
    match item:
        case {"role": _, "content": str(text)}:
            return text
        case {"role": _, "content": list(parts)}:
            return "\n".join(part["text"] for part in parts if "text" in part)
    return ""
