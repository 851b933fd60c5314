"""Recall as a `ContextProvider` for Microsoft Agent Framework."""

from __future__ import annotations

from secrets import token_hex
from typing import Any, Literal, Unpack

from agent_framework import (
    AgentSession,
    ContextProvider,
    FunctionTool,
    Message,
    SessionContext,
    SupportsAgentRun,
    tool,
)

from historystore import InvalidInputError, Key

from .hooks import AnyRecall, Hook, HookOptions

_HISTORY_SOURCE = "historystore"  # where `HistoryStoreProvider.open_session` puts the scope


class RecallProvider(ContextProvider):
    """Gives an agent one user's memories, and remembers each run.

    With `mode="before_run"` each run starts with a search for its input. With `mode="tool"` the
    model searches when it sees fit. Leave out `tenant` or `user` to take it from sessions that
    `HistoryStoreProvider.open_session` made.
    """

    def __init__(
        self,
        recall: AnyRecall,
        *,
        tenant: str | None = None,
        user: str | None = None,
        mode: Literal["before_run", "tool"] = "before_run",
        source_id: str = "historystore-recall",
        **options: Unpack[HookOptions],
    ) -> None:
        if mode not in ("before_run", "tool"):
            raise InvalidInputError('mode must be "before_run" or "tool".')
        super().__init__(source_id)
        self.mode, self._hook = mode, Hook(recall, **options)
        self._fixed = {"tenant": tenant, "user": user}

    async def before_run(
        self,
        *,
        agent: SupportsAgentRun,
        session: AgentSession,
        context: SessionContext,
        state: dict[str, Any],
    ) -> None:
        scope = self._scope(session)
        context.metadata[self.source_id] = run = token_hex(6)
        await self._hook.begin(Key(**scope, conversation=session.session_id), run)
        if self.mode == "tool":
            context.extend_tools(self.source_id, [self._tool(scope)])
        elif query := _question(context.input_messages):
            in_view = {message.text for message in context.get_messages(include_input=True)}
            if quotation := await self._hook.quote(query, in_view, **scope):
                context.extend_messages(self, [Message("user", [quotation])])

    async def after_run(
        self,
        *,
        agent: SupportsAgentRun,
        session: AgentSession,
        context: SessionContext,
        state: dict[str, Any],
    ) -> None:
        key = Key(**self._scope(session), conversation=session.session_id)
        said = [*context.input_messages, *(context.response.messages if context.response else ())]
        run = context.metadata.get(self.source_id)
        await self._hook.remember(key, lambda: [each.to_dict() for each in said], run, "later")

    def _scope(self, session: AgentSession) -> dict[str, str]:
        of_session, scope = session.state.get(_HISTORY_SOURCE) or {}, {}
        for role, fixed in self._fixed.items():
            named = {fixed, of_session.get(role)} - {None}
            if len(named) != 1:
                raise InvalidInputError(
                    f"The session belongs to another {role} than the provider."
                    if named
                    else f"There is no {role}. Pass {role}= to RecallProvider, or run with a "
                    "session from HistoryStoreProvider.open_session(key)."
                )
            scope[role] = str(named.pop())
        return scope

    def _tool(self, scope: dict[str, str]) -> FunctionTool:
        # The model gives the query and nothing else, so it cannot choose whose memories it reads.
        async def search_memories(query: str) -> str:
            """Search what the user has said in earlier conversations, and facts about them."""
            return await self._hook.quote(query, (), **scope) or "No memories match."

        return tool(search_memories)


def _question(inputs: list[Message]) -> str | None:
    """What the user last said, unless the run resumes a tool call, which nothing may interrupt."""
    resuming = ("function_result", "function_approval_response")
    if not inputs or any(content.type in resuming for content in inputs[0].contents):
        return None
    return next((each.text for each in reversed(inputs) if each.role == "user"), None)
