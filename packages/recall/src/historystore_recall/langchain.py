"""Recall as middleware for LangChain's `create_agent`."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Unpack

from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ModelResponse
from langchain_core.messages import AnyMessage, HumanMessage, convert_to_openai_messages
from langgraph.runtime import Runtime

from historystore import InvalidInputError, Key
from historystore.adapting import Scope, blocking

from .hooks import AnyRecall, Hook, HookOptions, latest_input

_NO_THREAD = "no-thread"


class RecallMiddleware(AgentMiddleware[AgentState[Any], Any]):
    """Quotes a user's memories to the model before their latest message, and remembers each run.

    Memories belong to the run's `thread_id`, under `tenant` and `user`, or under the key that
    `key_for(thread_id)` returns. Runs with no thread share the conversation "no-thread".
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

    def before_agent(self, state: AgentState[Any], runtime: Runtime[Any]) -> None:
        blocking(self.abefore_agent)(state, runtime)

    async def abefore_agent(self, state: AgentState[Any], runtime: Runtime[Any]) -> None:
        await self._hook.begin(self._key(runtime), _run_name(state["messages"]))

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse]
    ) -> ModelResponse:
        return handler(blocking(self._with_memories)(request))

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse]],
    ) -> ModelResponse:
        return await handler(await self._with_memories(request))

    def after_agent(self, state: AgentState[Any], runtime: Runtime[Any]) -> None:
        blocking(self.aafter_agent)(state, runtime)

    async def aafter_agent(self, state: AgentState[Any], runtime: Runtime[Any]) -> None:
        messages = state["messages"]

        def said() -> Any:
            # Blocks keep each text as the thread stores it, which is how a redaction finds it.
            latest = messages[_latest_input(messages).start :]
            return convert_to_openai_messages(latest, text_format="block")

        await self._hook.remember(self._key(runtime), said, _run_name(messages))

    async def _with_memories(self, request: ModelRequest[Any]) -> ModelRequest[Any]:
        key, messages = self._key(request.runtime), list(request.messages)
        # A run that resumes after an interrupt does not pass through `before_agent`.
        await self._hook.begin(key, _run_name(request.state["messages"]))
        if asked := _latest_input(messages):
            query, in_view = messages[asked[-1]].text, {message.text for message in messages}
            if quoted := await self._hook.quote(query, in_view, tenant=key.tenant, user=key.user):
                messages.insert(asked.start, HumanMessage(quoted))
        return request.override(messages=messages)

    def _key(self, runtime: Runtime[Any]) -> Key:
        thread = runtime.execution_info and runtime.execution_info.thread_id
        if thread is None and self._scope.key_for:
            raise InvalidInputError("key_for needs a thread_id in the run's configurable.")
        return self._scope.key(_NO_THREAD if thread is None else str(thread))


def _latest_input(messages: Sequence[AnyMessage]) -> range:
    return latest_input([isinstance(message, HumanMessage) for message in messages])


def _run_name(messages: Sequence[AnyMessage]) -> str | None:
    """The id of the user's latest message."""
    return next((each.id for each in reversed(messages) if isinstance(each, HumanMessage)), None)
