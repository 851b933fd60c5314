"""Each framework's hook, under that framework's real runner and beside its stored history."""

import asyncio
import json
import logging
from contextlib import suppress

import agents
import pydantic_ai
import pytest
from agent_framework import Agent
from agents.testing import ModelStep, ScriptedModel, assistant_message
from agents.usage import Usage
from langchain.agents import create_agent
from langchain.agents.middleware import after_model, before_model
from langchain_core.language_models import BaseChatModel, FakeListChatModel
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.memory import InMemorySaver
from openai.types.responses import (
    ResponseFunctionToolCall,
    ResponseOutputMessage,
    ResponseOutputText,
)
from pydantic_ai.conversation import Conversation
from pydantic_ai.conversation_store import ConversationConflict
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart, UserPromptPart
from pydantic_ai.models.function import FunctionModel

import historystore as hs
from historystore_agent_framework import HistoryStoreProvider
from historystore_langgraph import HistoryStoreSaver
from historystore_openai_agents import HistoryStoreSession
from historystore_pydantic_ai import HistoryStoreConversationStore
from historystore_recall import AsyncRecall, Recall
from historystore_recall.agent_framework import RecallProvider
from historystore_recall.hooks import Hook
from historystore_recall.langchain import RecallMiddleware
from historystore_recall.openai_agents import RecallFilter
from historystore_recall.pydantic_ai import RecallCapability
from tests.recall.support import ADA, KEY, OTHER, embed, texts
from tests.recall.test_prompt import Scripted, quoted
from tests.support.stores import said


def clock() -> str:
    """Tell the time."""
    return "noon"


class Chat:
    """Runs turns. `prompts` has the user's texts in each call of the model."""

    def __init__(self, store, recall, **options):
        self.store, self.recall, self.options, self.prompts = store, recall, options, []

    def calls_the_tool(self, prompt):
        """The model calls a tool in its first step of each turn, and says "ok" in its second."""
        self.prompts.append(prompt)
        return len(self.prompts) % 2

    async def stored(self, key):
        return json.dumps([each async for each in self.store.export(*key[:2], everything=False)])


class OpenAIAgents(Chat):
    def agent(chat):
        class Model(agents.Model):
            async def get_response(self, system_instructions, input, *args, **kwargs):
                step = f"id{len(chat.prompts)}"
                text = ResponseOutputText(type="output_text", text="ok", annotations=[])
                output = ResponseOutputMessage(
                    id=step, type="message", role="assistant", status="completed", content=[text]
                )
                if chat.calls_the_tool([x["content"] for x in input if x.get("role") == "user"]):
                    output = ResponseFunctionToolCall(
                        type="function_call", call_id=step, name="clock", arguments="{}"
                    )
                return agents.ModelResponse([output], Usage(), None)

            def stream_response(self, *args, **kwargs):
                raise NotImplementedError

        return agents.Agent("helper", model=Model(), tools=[agents.function_tool(clock)])

    async def say(self, key, text):
        memories = RecallFilter(self.recall, key, **self.options)
        config = agents.RunConfig(call_model_input_filter=memories, tracing_disabled=True)
        session = HistoryStoreSession(self.store, key)
        result = await agents.Runner.run(self.agent(), text, session=session, run_config=config)
        await memories.remember(result)


class PydanticAI(Chat):
    async def say(self, key, text):
        async def model(messages, info):
            parts = (part for message in messages for part in message.parts)
            prompt = [part.content for part in parts if isinstance(part, UserPromptPart)]
            part = ToolCallPart("clock") if self.calls_the_tool(prompt) else TextPart("ok")
            return ModelResponse([part])

        who = {"tenant": key.tenant, "user": key.user}
        memories = RecallCapability(self.recall, **who, **self.options)
        agent = pydantic_ai.Agent(FunctionModel(model), tools=[clock], capabilities=[memories])
        saved = HistoryStoreConversationStore(self.store, **who)
        chat = await saved.load(key.conversation) or Conversation(conversation_id=key.conversation)
        await saved.save(await agent.run(text, conversation=chat))


class LangChain(Chat):
    saver = None

    def agent(chat, **scope):
        class Model(BaseChatModel):
            @property
            def _llm_type(self):
                return "scripted"

            def bind_tools(self, tools, **options):
                return self

            def _generate(self, messages, *args, **kwargs):
                reply, call = AIMessage("ok"), {"name": "clock", "args": {}}
                if chat.calls_the_tool([x.text for x in messages if isinstance(x, HumanMessage)]):
                    reply = AIMessage("", tool_calls=[call | {"id": f"id{len(chat.prompts)}"}])
                return ChatResult(generations=[ChatGeneration(message=reply)])

        chat.saver = chat.saver or InMemorySaver()
        memories = RecallMiddleware(chat.recall, **scope, **chat.options)
        return create_agent(Model(), [clock], middleware=[memories], checkpointer=chat.saver)

    async def say(self, key, text):
        config = {"configurable": {"thread_id": str(key)}}
        await self.agent(key_for=lambda thread: key).ainvoke({"messages": said(text)}, config)

    async def stored(self, key):
        return repr([each.checkpoint for each in self.saver.list(None)])


class AgentFramework(Chat):
    async def say(self, key, text):
        history, client = HistoryStoreProvider(self.store), Scripted()
        providers = [history, RecallProvider(self.recall, **self.options)]
        session = await history.open_session(key)
        await Agent(client=client, context_providers=providers).run(text, session=session)
        self.prompts.append([each.text for each in client.prompt if each.role == "user"])


@pytest.fixture(params=[OpenAIAgents, PydanticAI, LangChain, AgentFramework])
def framework(request, monkeypatch):
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    return request.param


@pytest.fixture
def store():
    return hs.open_async("memory://")


async def test_the_quotation_reaches_the_model_at_each_step_and_never_the_log(framework, store):
    chat = framework(store, AsyncRecall(store, embed=embed), limit=1)
    await chat.say(KEY, "I live in Poland")
    await chat.say(OTHER, "Hello")
    earlier = len(chat.prompts)
    await chat.say(OTHER, "My country?")
    assert chat.prompts[earlier:]
    for hello, quotation, question in chat.prompts[earlier:]:
        assert (hello, quoted(quotation)) == ("Hello", ["I live in Poland"])
        assert question == "My country?"
    assert "My country?" in await chat.stored(OTHER)
    assert "<memories>" not in await chat.stored(OTHER)
    counts = {each.text: each.repeats for each in await chat.recall.memories(**ADA)}
    assert counts == {"I live in Poland": 1, "Hello": 1, "My country?": 1, "ok": 3}

    await chat.say(KEY._replace(user="bob"), "My country?")
    assert chat.prompts[-1] == ["My country?"]
    await store.delete(KEY)
    assert "I live in Poland" not in texts(await chat.recall.memories(**ADA))


async def test_a_streamed_openai_run_keeps_the_quotation_out_of_the_log(store):
    recall, prompts = AsyncRecall(store, embed=embed), []
    await recall.remember(OTHER, said("I live in Poland"))

    async def respond(call):
        prompts.append([each["content"] for each in call.input])
        return [assistant_message("ok")]

    memories = RecallFilter(recall, KEY)
    config = agents.RunConfig(call_model_input_filter=memories, tracing_disabled=True)
    agent = agents.Agent("helper", model=ScriptedModel([ModelStep.respond(respond)]))
    session = HistoryStoreSession(store, KEY)
    result = agents.Runner.run_streamed(agent, "My country?", session=session, run_config=config)
    async for _ in result.stream_events():
        pass
    await memories.remember(result)
    assert quoted(prompts[0][0]) == ["I live in Poland"]
    question, answer = await session.get_items()
    assert (question["content"], answer["role"]) == ("My country?", "assistant")
    assert set(texts(await recall.memories(**ADA))) == {"I live in Poland", "My country?", "ok"}


@pytest.mark.parametrize("asynchronous", [False, True], ids=["stream", "astream"])
async def test_a_streamed_langchain_run_neither_shows_nor_stores_the_quotation(
    store, asynchronous, monkeypatch
):
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    chat = LangChain(store, AsyncRecall(store, embed=embed))
    await chat.recall.remember(OTHER, said("I live in Poland"))
    agent, config = chat.agent(**ADA), {"configurable": {"thread_id": KEY.conversation}}
    run = {"input": {"messages": said("My country?")}, "stream_mode": ["messages", "values"]}
    if asynchronous:
        streamed = [each async for each in agent.astream(**run, config=config)]
    else:
        streamed = list(agent.stream(**run, config=config))
    assert [quoted(prompt[0]) for prompt in chat.prompts] == [["I live in Poland"]] * 2
    assert "ok" in [each[0].text for mode, each in streamed if mode == "messages"]
    assert "Poland" not in repr(streamed) + await chat.stored(KEY)
    assert set(texts(await chat.recall.memories(**ADA))) == {
        "I live in Poland",
        "My country?",
        "ok",
    }


async def test_what_the_prompt_holds_is_not_quoted_and_a_sync_recall_serves_too(framework, store):
    recall = Recall(hs.Store(store.driver), embed=embed)
    chat = framework(store, recall)
    for text in ("I live in Poland", "My country?"):
        await chat.say(KEY, text)
    assert chat.prompts[-1] == ["I live in Poland", "My country?"]
    assert len(recall.memories(**ADA)) == 3


@pytest.mark.parametrize("failure", ["raises", "hangs"])
async def test_a_failure_of_recall_never_costs_a_turn(framework, store, failure, caplog):
    async def broken(batch):
        if failure == "hangs":
            await asyncio.Event().wait()
        raise RuntimeError(f"cannot embed {batch}")

    await AsyncRecall(store, embed=embed).remember(OTHER, said("tea"))
    timeout = 0.05 if failure == "hangs" else 60
    chat = framework(store, AsyncRecall(store, embed=broken), timeout=timeout)
    with caplog.at_level(logging.WARNING, "historystore.recall"):
        await chat.say(KEY, "hunter2")
    assert "hunter2" in await chat.stored(KEY)
    assert "Could not search" in caplog.text
    assert "Could not remember" in caplog.text
    assert "hunter2" not in caplog.text


@pytest.mark.parametrize("earlier", [0, 1])
@pytest.mark.parametrize("removal", ["delete", "erase"])
async def test_a_run_is_not_remembered_if_its_conversation_is_removed_meanwhile(
    framework, store, removal, earlier, monkeypatch
):
    chat, other, quote = framework(store, AsyncRecall(store)), hs.Store(store.driver), Hook.quote

    async def quote_and_remove(*args, **options):  # the last thing before the model's call
        quotation = await quote(*args, **options)
        other.delete(KEY) if removal == "delete" else other.erase_user(**ADA)
        return quotation

    for _ in range(earlier):
        await chat.say(KEY, "Hello")
    with monkeypatch.context() as patch, suppress(hs.ConflictError, ConversationConflict):
        patch.setattr(Hook, "quote", quote_and_remove)
        await chat.say(KEY, "hunter2")
    assert await chat.recall.memories(**ADA) == []
    await chat.say(KEY, "Again")
    assert texts(await chat.recall.memories(**ADA)) == ["Again", "ok"]


async def test_a_redaction_of_an_earlier_turn_costs_a_run_no_memory(framework, store, monkeypatch):
    chat, other, quote = framework(store, AsyncRecall(store)), hs.Store(store.driver), Hook.quote

    async def quote_and_redact(*args, **options):
        for index, message in enumerate(other.load(KEY).messages):
            if "hunter2" in (text := json.dumps(message)):
                other.edit(KEY, index, json.loads(text.replace("hunter2", "-")), expected=hs.ANY)
        return await quote(*args, **options)

    await chat.say(KEY, "hunter2")
    monkeypatch.setattr(Hook, "quote", quote_and_redact)
    with suppress(ConversationConflict):
        await chat.say(KEY, "I am vegan")
    assert "I am vegan" in texts(await chat.recall.memories(**ADA))


@pytest.mark.parametrize("earlier", [0, 1])
@pytest.mark.parametrize("when", [before_model, after_model])
def test_a_message_that_is_redacted_during_its_run_is_not_remembered(when, earlier, monkeypatch):
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    store = hs.open("memory://")
    recall = Recall(store)

    @when
    def moderate(state, runtime):
        for index, message in enumerate(store.load(KEY).messages):
            if message["data"]["content"] == "hunter2":
                message["data"]["content"] = "[redacted]"
                store.edit(KEY, index, message, expected=hs.ANY)

    agent = create_agent(
        FakeListChatModel(responses=["ok"]),
        middleware=[moderate, RecallMiddleware(recall, **ADA)],
        checkpointer=HistoryStoreSaver(store, **ADA),
    )
    config = {"configurable": {"thread_id": KEY.conversation}}
    for text in ["Hello"] * earlier + ["hunter2", "Again"]:
        agent.invoke({"messages": said(text)}, config, durability="sync")
    assert set(texts(recall.memories(**ADA))) - {"Hello"} == {"Again", "ok"}


async def test_remembering_can_be_left_to_the_worker(framework, store):
    chat = framework(store, AsyncRecall(store), remember=False)
    await chat.say(KEY, "I live in Poland")
    assert await chat.recall.memories(**ADA) == []


@pytest.mark.parametrize("asynchronous", [False, True], ids=["Recall", "AsyncRecall"])
def test_langchain_runs_sync_and_with_no_checkpointer(store, asynchronous, monkeypatch):
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    chat = LangChain(store, AsyncRecall(store) if asynchronous else Recall(hs.open("memory://")))
    agent = chat.agent(**ADA).copy({"checkpointer": None})
    for text in ("My dog is called Rex", "What is my dog called?"):
        agent.invoke({"messages": said(text)})
    assert quoted(chat.prompts[-1][0])[0] == "My dog is called Rex"


@pytest.mark.parametrize("options", [{"limit": -1}, {"timeout": 0}, {"agent": ""}, {"user": None}])
def test_bad_options_are_refused_before_any_run(store, options):
    with pytest.raises(hs.InvalidInputError):
        RecallMiddleware(AsyncRecall(store), **ADA | options)
