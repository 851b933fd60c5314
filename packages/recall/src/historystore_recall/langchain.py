"""Recall as middleware for LangChain's `create_agent`."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Unpack

from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ModelResponse
from langchain_core.messages import AnyMessage, HumanMessage, convert_to_openai_messages
from langgraph.runtime import Runtime

from historystore import InvalidInputError, Key
from historystore.adapting import Scope, WeightedLru, blocking

from .hooks import AnyRecall, Hook, HookOptions, latest_input

_NO_THREAD = "no-thread"
_THREADS_REMEMBERED = 1024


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
        self._inputs = WeightedLru[Key, list[AnyMessage]](_THREADS_REMEMBERED)
        """The user's input to each run under way, in case a summary takes it out of the state."""

    def before_agent(self, state: AgentState[Any], runtime: Runtime[Any]) -> None:
        blocking(self.abefore_agent)(state, runtime)

    async def abefore_agent(self, state: AgentState[Any], runtime: Runtime[Any]) -> None:
        self._inputs.drop(key := self._key(runtime))  # a run that failed has left its own
        await self._hook.begin(key, _run_name(self._input(key, state["messages"])))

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
        key, messages = self._key(runtime), state["messages"]
        asked = self._input(key, messages)
        self._inputs.drop(key)

        def said() -> Any:
            # Blocks keep each text as the thread stores it, which is how a redaction finds it.
            latest = [*asked, *messages[_latest_input(messages).stop :]]
            return convert_to_openai_messages(latest, text_format="block")

        await self._hook.remember(key, said, _run_name(asked))

    async def _with_memories(self, request: ModelRequest[Any]) -> ModelRequest[Any]:
        key, messages = self._key(request.runtime), list(request.messages)
        self._inputs.put(key, given := self._input(key, request.state["messages"]))
        # A run that resumes after an interrupt does not pass through `before_agent`.
        await self._hook.go_on(key, _run_name(given))
        if asked := _latest_input(messages):
            query, in_view = messages[asked[-1]].text, {message.text for message in messages}
            if quoted := await self._hook.quote(query, in_view, tenant=key.tenant, user=key.user):
                messages.insert(asked.start, HumanMessage(quoted))
        return request.override(messages=messages)

    def _input(self, key: Key, messages: Sequence[AnyMessage]) -> list[AnyMessage]:
        latest = (messages[index] for index in _latest_input(messages))
        return [each for each in latest if not _is_summary(each)] or self._inputs.get(key) or []

    def _key(self, runtime: Runtime[Any]) -> Key:
        thread = runtime.execution_info and runtime.execution_info.thread_id
        if thread is None and self._scope.key_for:
            raise InvalidInputError("key_for needs a thread_id in the run's configurable.")
        return self._scope.key(_NO_THREAD if thread is None else str(thread))


def _latest_input(messages: Sequence[AnyMessage]) -> range:
    return latest_input([isinstance(message, HumanMessage) for message in messages])


def _is_summary(message: AnyMessage) -> bool:
    """`SummarizationMiddleware` writes its summary in the user's role."""
    return bool(message.additional_kwargs.get("lc_source") == "summarization")


def _run_name(asked: Sequence[AnyMessage]) -> str | None:
    return asked[-1].id if asked else None
