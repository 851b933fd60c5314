"""What the hooks and the worker remember when a framework pauses, rewrites or copies a run."""

import json
from uuid import uuid4

import agents
import claude_agent_sdk
import pydantic_ai
import pytest
from agents.testing import ModelStep, ScriptedModel, assistant_message
from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware
from langchain_core.language_models import FakeListChatModel, GenericFakeChatModel
from langchain_core.messages import AIMessage
from openai.types.responses import ResponseFunctionToolCall
from pydantic_ai.conversation import Conversation
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.test import TestModel
from pydantic_ai.ui.vercel_ai import VercelAIAdapter

import historystore as hs
from historystore_claude_agent_sdk import HistoryStoreSessionStore
from historystore_openai_agents import HistoryStoreSession
from historystore_pydantic_ai import HistoryStoreConversationStore
from historystore_recall import AsyncRecall
from historystore_recall.langchain import RecallMiddleware
from historystore_recall.openai_agents import RecallFilter
from historystore_recall.pydantic_ai import RecallCapability
from tests.recall.support import ADA, KEY, texts
from tests.support.stores import said

SECRET = "My card is 4111"
OK = [assistant_message("ok")]


@pytest.fixture
def store():
    return hs.open_async("memory://")


@pytest.fixture
def recall(store):
    return AsyncRecall(store)


async def remembered(recall):
    return texts(await recall.memories(**ADA))


async def forget_the_secret(recall):
    await recall.catch_up()
    [memory] = [each for each in await recall.memories(**ADA) if each.text == SECRET]
    await recall.forget(memory.id, **ADA)


def pay() -> str:
    """Take the payment."""
    return "paid"


def calls(name):
    return [ResponseFunctionToolCall(type="function_call", call_id="1", name=name, arguments="{}")]


def scripted(*steps, **options):
    return agents.Agent("helper", model=ScriptedModel(list(steps)), **options)


async def run(store, memories, agent, given, **options):
    config = agents.RunConfig(call_model_input_filter=memories, tracing_disabled=True, **options)
    session = HistoryStoreSession(store, KEY)
    result = await agents.Runner.run(agent, given, session=session, run_config=config)
    await memories.remember(result)
    return result


@pytest.mark.parametrize("redacted", [False, True])
async def test_an_approved_openai_run_is_remembered_as_it_is_stored(store, recall, redacted):
    agent = scripted(calls("pay"), OK, tools=[agents.function_tool(pay, needs_approval=True)])
    paused = await run(store, RecallFilter(recall, KEY), agent, SECRET)
    if redacted:
        await store.edit(KEY, 0, *said("-"), expected=hs.ANY)
    (state := paused.to_state()).approve(paused.interruptions[0])
    await run(store, RecallFilter(recall, KEY), agent, state)
    assert await remembered(recall) == (["ok"] if redacted else [SECRET, "ok"])


async def test_openai_input_that_a_guardrail_rejected_is_not_remembered_later(store, recall):
    @agents.input_guardrail(run_in_parallel=False)
    async def reject(context, agent, given):
        return agents.GuardrailFunctionOutput(None, tripwire_triggered=True)

    memories = RecallFilter(recall, KEY)
    with pytest.raises(agents.InputGuardrailTripwireTriggered):
        await run(store, memories, scripted(OK, input_guardrails=[reject]), SECRET)
    await run(store, memories, scripted(OK), "Hello")
    assert await remembered(recall) == ["Hello", "ok"]


async def test_a_failed_openai_run_and_a_clear_do_not_cost_the_next_its_memory(store, recall):
    async def fail(call):
        raise RuntimeError("The model is down.")

    memories = RecallFilter(recall, KEY)
    with pytest.raises(RuntimeError):
        await run(store, memories, scripted(ModelStep.respond(fail)), "Hello")
    await HistoryStoreSession(store, KEY).clear_session()
    await run(store, memories, scripted(OK), "Hello")
    assert await remembered(recall) == ["Hello", "ok"]


async def test_an_openai_handoff_that_nests_the_history_loses_no_question(store, recall):
    agent = scripted(calls("transfer_to_helper"), handoffs=[scripted(OK)])
    await run(store, RecallFilter(recall, KEY), agent, "Hello", nest_handoff_history=True)
    assert await remembered(recall) == ["Hello", "ok"]


async def test_a_langchain_summary_within_a_run_does_not_stand_for_its_input(recall, monkeypatch):
    class Model(GenericFakeChatModel):
        def bind_tools(self, tools, **options):
            return self

    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    steps = [AIMessage("", tool_calls=[{"name": "pay", "args": {}, "id": id}]) for id in "ab"]
    summaries = SummarizationMiddleware(
        FakeListChatModel(responses=["A summary"]), trigger=("messages", 3), keep=("messages", 1)
    )
    middleware = [summaries, RecallMiddleware(recall, **ADA)]
    agent = create_agent(Model(messages=iter([*steps, "ok"])), [pay], middleware=middleware)
    state = await agent.ainvoke({"messages": said("I am vegan")})
    assert "vegan" not in repr(state)
    assert await remembered(recall) == ["I am vegan", "ok"]


async def test_a_prompt_from_a_pydantic_ai_ui_is_remembered(recall):
    async def stream(messages, info):
        yield "ok"

    model = FunctionModel(stream_function=stream)
    agent = pydantic_ai.Agent(model, capabilities=[RecallCapability(recall, **ADA)])
    message = {"id": "1", "role": "user", "parts": [{"type": "text", "text": "I am vegan"}]}
    body = json.dumps({"id": "one", "trigger": "submit-message", "messages": [message]})
    async for _ in VercelAIAdapter(
        agent, VercelAIAdapter.build_run_input(body.encode())
    ).run_stream():
        pass
    assert await remembered(recall) == ["I am vegan", "ok"]


@pytest.mark.parametrize("how", ["fork", "branch and return"])
async def test_pydantic_ais_own_copies_bring_back_nothing_forgotten(store, recall, how):
    saved, id = HistoryStoreConversationStore(store, **ADA), KEY.conversation
    agent = pydantic_ai.Agent(TestModel(custom_output_text="ok"))

    async def say(text):
        chat = await saved.load(id) or Conversation(conversation_id=id)
        await saved.save(await agent.run(text, conversation=chat))

    await say("Hello")
    await say(SECRET)
    await forget_the_secret(recall)
    if how == "fork":
        await saved.fork(id, new_conversation_id="fork")
    else:
        await saved.branch(id, at=2, expected_revision=(await saved.read_record(id)).revision)
        await recall.catch_up()
        record = await saved.read_record(id)
        await saved.branch(id, from_entry=record.branches[0], expected_revision=record.revision)
    await recall.catch_up()
    assert SECRET not in await remembered(recall)
    await say(SECRET)
    await recall.catch_up()
    assert SECRET in await remembered(recall)


async def test_the_claude_sdks_fork_brings_back_nothing_forgotten(store, recall, tmp_path):
    sessions, id, folder = HistoryStoreSessionStore(store, **ADA), str(uuid4()), str(tmp_path)
    session = {"project_key": claude_agent_sdk.project_key_for_directory(folder), "session_id": id}
    entry = {"type": "user", "uuid": str(uuid4()), "sessionId": id, "message": said(SECRET)[0]}
    await sessions.append(session, [entry])
    await forget_the_secret(recall)
    await claude_agent_sdk.fork_session_via_store(sessions, id, directory=folder)
    assert (await recall.catch_up()).examined == 2
    assert await remembered(recall) == []
