import asyncio
import dataclasses
import json
import random
import traceback
from datetime import datetime, timedelta, timezone
from decimal import Decimal

import pytest
from pydantic_ai import messages as sdk
from pydantic_ai.conversation import Conversation
from pydantic_ai.conversation_store import ConversationConflict, InMemoryConversationStore
from pydantic_ai.exceptions import UserError
from pydantic_ai.messages import ModelMessagesTypeAdapter, ModelRequest, ModelResponse
from pydantic_ai.usage import RequestUsage

import historystore as hs
from historystore_pydantic_ai import SCHEMA, HistoryStoreConversationStore, _branches, _layout
from historystore_pydantic_ai import _messages as messages
from tests.adapters.chats import KEY, REASONING, REFUND
from tests.adapters.chats.pydantic_ai_chat import Chat, add, asked, over, words, words_of
from tests.adapters.runs import suite
from tests.support.stores import Interrupted, found_in

ID = KEY.conversation

TestGeneratedRuns = suite("pydantic_ai")


@pytest.fixture
def conversations(store):
    return over(store)


def attributes(value):
    """Everything that an object holds, with the types."""
    if dataclasses.is_dataclass(value):
        return type(value), attributes(vars(value))
    if isinstance(value, dict):
        return {name: attributes(each) for name, each in value.items()}
    return list(map(attributes, value)) if isinstance(value, list) else repr(value)


def varied_messages():
    picture = sdk.BinaryContent(b"\x89PNG\xff", media_type="image/png")
    lookalike = json.loads(
        ModelMessagesTypeAdapter.dump_json([ModelRequest([sdk.UserPromptPart([picture])])])
    )[0]["parts"][0]["content"]
    abroad = datetime(2026, 1, 2, tzinfo=timezone(timedelta(hours=2)))
    returned = ["done", 1.5, None, {"a": [1]}, picture, [{"in": picture}], lookalike, b"\xff"]
    requests = [
        sdk.SystemPromptPart("be kind", dynamic_ref="f"),
        sdk.UserPromptPart("a\x00b", timestamp=abroad),
        sdk.UserPromptPart(["look", picture, sdk.ImageUrl("https://example.com/a.png")]),
        *(sdk.ToolReturnPart("t", each, "c1") for each in returned),
        sdk.ToolReturnPart("t", "no", "c1", outcome="denied", metadata={"a": [1]}),
        sdk.ToolSearchReturnPart(content={"discovered_tools": []}, tool_call_id="c2"),
    ]
    responses = [
        sdk.TextPart("ok", id="m", provider_name="p", provider_details={"a": [1]}),
        sdk.ThinkingPart("hm", signature=REASONING),
        *(sdk.ToolCallPart("t", each, "c1") for each in ({"a": [1]}, "{}", None)),
        sdk.ToolSearchCallPart(args={"queries": ["q"]}, tool_call_id="c2"),
        sdk.NativeToolCallPart("search", {}, "c3"),
        sdk.FilePart(picture),
    ]
    usages = [
        RequestUsage(input_tokens=3, audio_seconds=2, details={"a": 1}, cost=Decimal("0.10")),
        RequestUsage(unmeasured_requests=1),
        RequestUsage(tokens_of_another_kind=4),
    ]
    timing = {"request_timestamp": abroad, "duration": timedelta(seconds=1.5)}
    return [
        *(ModelRequest([part], instructions="i", metadata={"a": [1]}) for part in requests),
        *(ModelResponse([part], model_name="m", finish_reason="stop") for part in responses),
        *(ModelResponse([], usage=usage, **timing) for usage in usages),
    ]


async def test_messages_are_stored_and_built_exactly_as_the_sdk_does(store, conversations):
    originals = varied_messages()
    await conversations.save(Conversation(conversation_id=ID, messages=originals))
    text = ModelMessagesTypeAdapter.dump_json(originals)
    assert (await store.load(KEY)).messages == json.loads(text)
    for _ in range(2):
        loaded = (await conversations.load(ID)).messages
        for ours, theirs in zip(loaded, ModelMessagesTypeAdapter.validate_json(text), strict=True):
            assert attributes(ours) == attributes(theirs)
        loaded[0].metadata["a"].append(2)
        loaded[1].parts[0].content = "changed"
        loaded[-3].usage.details["a"] = 2


def test_messages_of_older_releases_are_built_as_the_sdk_does():
    when = {"timestamp": "2025-01-01T00:00:00Z"}
    retry = {"part_kind": "retry-prompt", "content": "again", "tool_name": "t", "tool_call_id": "c"}
    old = [
        {"kind": "request", "parts": [{"part_kind": "user-prompt", "content": "hi", **when}]},
        {"kind": "request", "parts": [retry | when]},
        {"kind": "response", "parts": [], "usage": {"request_tokens": 1}, "vendor_id": "r", **when},
    ]
    expected = ModelMessagesTypeAdapter.validate_json(json.dumps(old))
    assert attributes(list(map(messages._build_message, old))) == attributes(expected)


async def test_a_message_that_the_sdk_cannot_read_is_named_and_not_quoted(store, conversations):
    await add(conversations, ID, "a")
    unknown = {"kind": "request", "parts": [{"part_kind": "secret"}]}
    await store.with_schema(SCHEMA).append(KEY, [unknown])
    for read in (conversations.load, conversations.load_entries):
        with pytest.raises(hs.UnreadableError, match=r"Message 1 .*chat-1.*upgrade") as caught:
            await read(ID)
        assert "secret" not in "".join(traceback.format_exception(caught.value))


async def test_a_common_turn_is_built_without_validation(store, conversations, monkeypatch):
    await Chat(store, KEY).say("refund")
    monkeypatch.delattr(messages, "_validate")
    assert words_of((await conversations.load(ID)).messages) == REFUND


async def random_step(conversations, chance, text):
    """Do one random thing, and return what a caller can then see."""
    name, other = chance.choices("abc", k=2)
    loaded = await conversations.load(name, limit=chance.choice([None, None, 2]))
    record = await conversations.read_record(name)
    step = chance.choice(["add"] * 4 + ["rewrite", "branch", "back", "fork", "title", "delete"])
    if loaded is None or step == "add":
        await add(conversations, name, *[text] * chance.randrange(4))
    elif step == "rewrite":
        loaded.messages[-2:] = asked(text)
        await conversations.save(loaded)
    elif step == "branch":
        await conversations.branch(name, at=chance.randrange(4), expected_revision=loaded.revision)
    elif step == "back" and record.branches:
        tip = chance.choice(record.branches)
        await conversations.branch(name, from_entry=tip, expected_revision=loaded.revision)
    elif step == "fork":
        tip = chance.choice([None, *record.branches])
        await conversations.fork(name, from_entry=tip, new_conversation_id=other)
    elif step == "title":
        await conversations.update(name, title=text, metadata={"n": text})
    elif step == "delete":
        await conversations.delete(name)
    seen = []
    for each in await conversations.list_conversations(limit=chance.choice([None, 0, 1, 2])):
        lines = [await conversations.read_history(tip) for tip in (each.head_id, *each.branches)]
        texts = [words_of([entry.message for entry in line]) for line in lines]
        seen.append((each.conversation_id, each.title, each.metadata, each.forked_from, texts))
    return seen


@pytest.mark.parametrize("seed", range(4))
async def test_random_operations_match_the_sdks_own_store(conversations, seed, monkeypatch):
    monkeypatch.setattr(_layout, "_IDS_IN_STATE", 3)
    if seed % 2:  # as if the messages were huge
        monkeypatch.setattr(_branches, "_BYTES_IN_A_RECORD", 600)
        monkeypatch.setattr(_branches, "_BYTES_IN_A_WRITE", 1200)
    outcomes = []
    for each in (conversations, InMemoryConversationStore()):
        chance, seen = random.Random(seed), []
        for n in range(120):
            try:
                seen.append(await random_step(each, chance, str(n)))
            except UserError as error:
                seen.append(type(error))
        outcomes.append(seen)
    assert outcomes[0] == outcomes[1]


async def test_entries_keep_their_ids_and_can_be_read_cold(store, conversations):
    conversation, saved = Conversation(conversation_id=ID), []
    for n in range(40):
        conversation.messages += asked(*[str(n)] * 5)
        saved += await conversations.save(conversation)
    assert await over(store).load_entries(ID) == saved
    assert await over(store).load_entries(ID, limit=3) == saved[-3:]
    assert await over(store).read_entry(saved[7].id) == saved[7]
    assert len(json.dumps((await store.load(KEY)).state)) < 4000
    theirs = HistoryStoreConversationStore(store, tenant=KEY.tenant, user="other")
    with pytest.raises(LookupError):
        await theirs.read_entry(saved[7].id)


async def test_a_stale_save_conflicts_and_writes_nothing(store, conversations):
    await add(conversations, ID, "a")
    stale = await conversations.load(ID)
    stale.messages += asked("stale")
    await add(conversations, ID, "b")
    for each in (stale, Conversation(conversation_id=ID, messages=asked("new"))):
        with pytest.raises(ConversationConflict):
            await conversations.save(each)
    assert words((await store.load(KEY)).messages) == ["a", "b"]


async def test_of_racing_saves_one_wins_and_a_new_title_disturbs_none(tmp_path):
    async with hs.open_async(tmp_path) as store:
        conversations = over(store)
        await add(conversations, ID, "a")
        tabs = [await conversations.load(ID) for _ in range(4)]
        for tab in tabs:
            tab.messages += asked("b")
        _, *results = await asyncio.gather(
            conversations.update(ID, title="Order"),
            *map(conversations.save, tabs),
            return_exceptions=True,
        )
        assert sum(isinstance(each, ConversationConflict) for each in results) == 3
        assert words_of((await conversations.load(ID)).messages) == ["a", "b"]
        assert (await conversations.read_record(ID)).title == "Order"


async def test_a_title_set_during_a_save_is_kept(store, conversations):
    loaded = await add(conversations, ID, "a")
    record = await conversations.read_record(ID)
    await asyncio.create_task(over(store).update(ID, title="Order", expected_title=None))
    await conversations.write_record(
        dataclasses.replace(record, revision="next"), expected_revision=loaded.revision
    )
    assert (await conversations.read_record(ID)).title == "Order"
    assert (await store.head(KEY)).metadata == {"title": "Order"}


async def test_a_scope_hides_conversations_and_other_frameworks_are_not_listed(
    store, conversations
):
    await store.with_schema(hs.Schema("other")).append(KEY, [], state=[1], expected=hs.EMPTY)
    names = [f"chat {n}" for n in range(20)]
    for name in names:
        await add(conversations, name, "a", scope="first" if name == names[0] else "rest")
    listed = await conversations.list_conversations()
    assert [each.conversation_id for each in listed] == names[::-1]
    assert await conversations.list_conversations(scope="first", limit=1) == listed[-1:]
    assert await conversations.load(names[0], scope="rest") is None


async def test_a_delete_removes_every_branch_and_a_fork_survives_it(url, backend):
    async with hs.open_async(url) as store:
        conversations = over(store)
        loaded = await add(conversations, ID, "shared", "left-behind")
        await conversations.branch(ID, at=1, expected_revision=loaded.revision)
        await add(conversations, ID, "current-line")
        await conversations.fork(ID, at=1, new_conversation_id="fork")
        assert found_in(backend.raw(url), "left-behind")
        await conversations.delete(ID)
        assert await conversations.load(ID) is None
        assert not found_in(backend.raw(url), "left-behind")
        assert not found_in(backend.raw(url), "current-line")
        assert words_of((await add(conversations, "fork", "more")).messages) == ["shared", "more"]


@pytest.mark.parametrize("room", [0, 2**20])
async def test_a_branch_that_races_a_delete_leaves_no_message(harness, monkeypatch, room):
    url = harness("memory").fresh_url()
    async with hs.open_async(url) as store:
        loaded = await add(over(store), ID, "left-behind")

        async def after_a_delete(*arguments):
            await store.delete(KEY)
            await _branches.switch(*arguments)

        monkeypatch.setattr(_branches, "_BYTES_IN_A_WRITE", room)
        monkeypatch.setattr("historystore_pydantic_ai._primitives.switch", after_a_delete)
        with pytest.raises(ConversationConflict):
            await over(store).branch(ID, at=0, expected_revision=loaded.revision)
        assert not found_in(harness("memory").raw(url), "left-behind")


async def test_a_pending_approval_survives_a_restart(tmp_path):
    async with hs.open_async(tmp_path) as store:
        await Chat(store, KEY, approval=True).say("refund")
    async with hs.open_async(tmp_path) as store:
        chat = Chat(store, KEY, approval=True)
        loaded = await chat.conversations.load(ID)
        results = loaded.deferred_tool_requests.build_results(approve_all=True)
        result = await chat.agent.run(conversation=loaded, deferred_tool_results=results)
        await chat.conversations.save(result)
        loaded = await chat.conversations.load(ID)
    assert (chat.refunds, words_of(loaded.messages)) == (1, REFUND)
    assert (loaded.deferred_tool_requests, loaded.usage.requests) == (None, 2)


async def test_a_log_that_the_store_itself_edited_or_forked_carries_on(store, conversations):
    stale = await add(conversations, ID, "a", "b", "secret")
    await store.replace(KEY, [], start=2, expected=hs.ANY)
    await store.fork(KEY, KEY._replace(conversation="fork"))
    with pytest.raises(ConversationConflict):
        await conversations.save(stale)
    for name in (ID, "fork"):
        loaded = await add(conversations, name, "c")
        assert words_of(loaded.messages) == ["a", "b", "c"]
        branched = await conversations.branch(name, at=1, expected_revision=loaded.revision)
        assert words_of(branched.messages) == ["a"]


async def test_turns_spare_two_tabs_the_conflict(store, conversations):
    async def tab(text):
        async with conversations.turn(ID) as held:
            loaded = await held.load(ID) or Conversation(conversation_id=ID)
            await asyncio.sleep(0.01)
            loaded.messages += asked(text)
            await held.save(loaded)

    await asyncio.gather(tab("a"), tab("b"))
    assert sorted(words((await store.load(KEY)).messages)) == ["a", "b"]


@pytest.mark.parametrize("user", [None, ""])
def test_a_missing_user_is_refused_since_it_would_list_the_whole_tenant(store, user):
    with pytest.raises(hs.InvalidInputError, match="user"):
        HistoryStoreConversationStore(store, tenant="acme", user=user)


async def test_a_fork_that_the_store_itself_made_is_listed(store, conversations):
    await Chat(store, KEY).say("hello")
    head = await store.fork(KEY, conversations.key("copy"))
    fork, source = await conversations.list_conversations()
    assert (fork.conversation_id, source.conversation_id) == ("copy", KEY.conversation)
    assert fork.updated_at == head.updated_at


async def test_a_turn_is_one_read_and_one_write_and_a_stale_one_still_conflicts():
    calls, plain = [], hs.open("memory://")
    await add(over(plain), ID, "a")
    conversations = over(hs.AsyncStore(Interrupted(plain, lambda: calls.append(0.5))))
    await add(conversations, ID, "b")
    assert sum(calls) == 2

    stale = await conversations.load(ID)
    await add(over(plain), ID, "c")
    stale.messages += asked("late")
    with pytest.raises(ConversationConflict):
        await conversations.save(stale)
    assert words_of((await conversations.load(ID)).messages) == ["a", "b", "c"]
