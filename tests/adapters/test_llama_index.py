import asyncio
import copy
import random
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.base.llms.types import ChatMessage, ImageBlock, TextBlock, ThinkingBlock
from llama_index.core.memory import Memory
from llama_index.core.storage.chat_store.base_db import MessageStatus
from llama_index.core.storage.chat_store.sql import SQLAlchemyChatStore
from sqlalchemy.ext.asyncio import create_async_engine

import historystore as hs
from historystore_llama_index import SCHEMA, HistoryStoreChatStore
from tests.adapters.players.llama_index import scripted_model
from tests.adapters.runs import KEY, Call, Reply, suite
from tests.support.stores import KEY_A, found_in

TestGeneratedRuns = suite("llama_index", quick=4)

pytestmark = pytest.mark.filterwarnings("ignore::pydantic.PydanticDeprecationWarning")

ACTIVE, ARCHIVED, ID = MessageStatus.ACTIVE, MessageStatus.ARCHIVED, KEY.conversation


def chats_in(store):
    return HistoryStoreChatStore(store, tenant=KEY.tenant, user=KEY.user)


def memory_in(store, **options):
    return Memory.from_defaults(ID, chat_store=chats_in(store), tokenizer_fn=str.split, **options)


def said(*texts):
    roles = ["user", "assistant"]
    return [ChatMessage(role=roles[at % 2], content=text) for at, text in enumerate(texts)]


async def texts(chats, status=ACTIVE):
    return [message.content for message in await chats.get_messages(ID, status)]


@pytest.mark.parametrize("seed", range(4))
async def test_random_calls_give_what_the_sql_store_gives(store, seed):
    engine, chance = create_async_engine("sqlite+aiosqlite://"), random.Random(seed)
    ours, theirs = chats_in(store), SQLAlchemyChatStore("chats", async_engine=engine)
    try:
        for step in range(50):
            new = said(*(f"{step}.{at}" for at in range(chance.randint(1, 4))))
            status, n = chance.choice([ACTIVE, ARCHIVED, None]), chance.randrange(5)
            kept = (await theirs.get_messages(ID, None))[: n * 2]
            name, *args = chance.choice(
                [("add_messages", new), ("archive_oldest_messages", n)] * 3
                + [("add_message", new[0]), ("delete_oldest_messages", n)]
                + [("delete_messages", status), ("count_messages", status)]
                + [("get_messages", status, chance.choice([None, n]), chance.randrange(3))]
                + [("set_messages", kept + new[:n], status or ACTIVE)]
            )
            assert await getattr(ours, name)(ID, *args) == await getattr(theirs, name)(ID, *args)
            for each in (ARCHIVED, None, ACTIVE)[: chance.randint(2, 3)]:
                assert await texts(ours, each) == await texts(theirs, each), (step, name, each)
            assert await ours.get_keys() == await theirs.get_keys()
    finally:
        await engine.dispose()


async def test_encryption_export_and_erase_cover_archived_and_active_messages(tmp_path):
    async with hs.open_async(tmp_path, encryption_keys=KEY_A) as store:
        chats = chats_in(store)
        await chats.add_messages(ID, said("private-1", "private-2"))
        await chats.archive_oldest_messages(ID, 1)
        assert await texts(chats) == ["private-2"]
        files = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
        assert not found_in(files, "private")
        exported = str([each async for each in store.export(KEY.tenant, KEY.user)])
        assert all(f"private-{number}" in exported for number in "12")
        await store.erase_user(KEY.tenant, KEY.user)
        assert [each async for each in store.export()] == []
        assert await texts(chats, None) == []


async def test_an_agent_with_tools_resumes_on_every_backend(url):
    prompts = []

    async def reply(prompt):
        prompts.append(prompt)
        if prompt[-1]["role"] == "user":
            return Reply("r", calls=[Call(f"call_{len(prompts)}", "lookup")])
        return Reply("r", "It is on its way.")

    def lookup(ref: str) -> str:
        """Look an order up."""
        return "Found."

    agent = FunctionAgent(llm=scripted_model(SimpleNamespace(reply=reply)), tools=[lookup])
    for number in range(3):
        async with hs.open_async(url) as store:
            memory = memory_in(store, token_limit=30, token_flush_size=1)
            await agent.run(f"Where is order {number}?", memory=memory)
    assert "order 1" in str(prompts[-1])
    async with hs.open_async(url) as store:
        active = await chats_in(store).get_messages(ID)
        window = await store.load(KEY, window=hs.Window(turns=50))
        assert 0 < len(active) < window.message_count == 12
        assert window.messages == [message.model_dump(mode="json") for message in active]


@pytest.mark.parametrize("opening", [hs.open, hs.open_async])
def test_sync_calls_work_though_each_has_a_new_loop(opening, tmp_path):
    memory = memory_in(opening(str(tmp_path)))
    for message in said("Hi", "Hello"):
        memory.put(message)
    assert copy.deepcopy(memory.sql_store) is memory.sql_store
    assert asyncio.run(memory.aget()) == memory.get() == said("Hi", "Hello")
    memory.reset()
    assert memory.get_all() == []


async def test_blocks_and_extra_fields_return_as_they_were(store):
    blocks = [
        TextBlock(text="a\0b"),
        ImageBlock(url="https://example.com/a.png"),
        ThinkingBlock(content="Hm"),
    ]
    blocks.append(ImageBlock(image=b"\x89PNG\r\n\x1a\n" + bytes(40), image_mimetype="image/png"))
    message = ChatMessage(role="assistant", blocks=blocks, additional_kwargs={"usage": {"in": 3}})
    await chats_in(store).add_message(ID, message)
    assert await chats_in(store).get_messages(ID) == [message]


async def test_changing_a_message_that_was_read_changes_no_later_read(store):
    chats = chats_in(store)
    await chats.add_messages(ID, said("Hi"))
    for _ in range(3):
        [message] = await chats.get_messages(ID)
        assert message == said("Hi")[0]
        message.blocks[0].text = "Changed"
        message.blocks.append(TextBlock(text="More"))
        message.additional_kwargs["seen"] = True


async def test_two_tabs_that_archive_the_same_turn_archive_it_once(store):
    tabs = [chats_in(store), chats_in(store)]
    await tabs[0].add_messages(ID, said(*"abcdef"))
    for tab in tabs:
        await tab.get_messages(ID)
    await asyncio.gather(*(tab.archive_oldest_messages(ID, 2) for tab in tabs))
    await tabs[1].archive_oldest_messages(ID, 2)
    assert await texts(tabs[0]) == ["e", "f"]


async def test_tabs_that_add_at_once_lose_nothing(store):
    async def tab(name):
        memory = memory_in(store, token_limit=6, token_flush_size=1)
        for message in said(*(f"{name}{at}" for at in range(8))):
            await memory.aput(message)

    await asyncio.gather(*map(tab, "abc"))
    assert sorted(await texts(chats_in(store), None)) == [
        f"{n}{at}" for n in "abc" for at in range(8)
    ]


@pytest.mark.parametrize("archived", range(5))
@pytest.mark.parametrize("index", range(5))
async def test_deleting_one_message_keeps_the_others_ids_and_status(store, archived, index):
    chats = chats_in(store)
    await chats.add_messages(ID, said(*"abcd"))
    await chats.archive_oldest_messages(ID, archived)
    ids, gone = [item.id for item in await store.page(KEY, limit=9)], "abcd"[index : index + 1]
    deleted = await chats.delete_message(ID, index)
    assert (deleted.content if deleted else "") == gone
    assert "".join(await texts(chats, ARCHIVED)) == "abcd"[:archived].replace(gone, "")
    assert [item.id for item in await store.page(KEY, limit=9)] == ids[:index] + ids[index + 1 :]


async def test_messages_added_as_archived_go_before_the_active_ones(store):
    chats = chats_in(store)
    for text, status in zip("abcd", [ARCHIVED, ACTIVE, ARCHIVED, ACTIVE], strict=True):
        await chats.add_messages(ID, said(text), status)
    assert (await texts(chats, ARCHIVED), await texts(chats)) == (["a", "c"], ["b", "d"])


async def test_setting_a_longer_history_writes_only_what_is_new(store):
    chats = chats_in(store)
    for end in (2, 4, 4):
        await chats.set_messages(ID, said(*"abcd"[:end]))
    assert [item.version for item in await store.page(KEY, limit=9)] == [1, 1, 2, 2]


async def test_an_answer_does_not_bring_back_an_erased_user(store):
    memory, [question, answer] = memory_in(store), said("Hi", "Hello")
    await memory.aput(question)
    await store.erase_user(KEY.tenant, KEY.user)
    await memory.aget()
    for _ in range(2):  # as when two runs are under way
        with pytest.raises(hs.ConflictError, match=r"erased.*add a message from the user"):
            await memory.aput(answer)
        await memory.aget()
    assert await store.head(KEY) is None
    await memory.aput(question)
    await memory.aput(answer)
    await store.delete(KEY)
    await memory.aput(answer)  # a greeting, with no run under way
    assert await memory.aget() == [answer]


async def test_other_frameworks_and_users_are_left_alone(store):
    chats, other = chats_in(store), hs.Key(KEY.tenant, KEY.user, "other")
    await chats.add_messages(ID, said("Hi"))
    await store.with_schema(hs.Schema("other")).append(other, [{"role": "user", "content": "Hi"}])
    await HistoryStoreChatStore(store, tenant=KEY.tenant, user="bo").add_messages("b", said("Hi"))
    assert await chats.get_keys() == [ID]
    with pytest.raises(hs.UnreadableError):
        await chats.get_messages("other")


async def test_a_message_in_another_shape_is_named_with_its_remedy(store):
    await chats_in(store).add_messages(ID, said("Hi"))
    await store.with_schema(SCHEMA).append(KEY, [{"type": "function_call", "call_id": "1"}])
    for status in (ACTIVE, None):
        with pytest.raises(hs.UnreadableError, match=r"Message 1 .*hs\.convert"):
            await chats_in(store).get_messages(ID, status)


async def test_bad_arguments_are_refused(store):
    with pytest.raises(hs.InvalidInputError, match="user"):
        HistoryStoreChatStore(store, tenant="acme", user="")
    chats = chats_in(store)
    for call in (chats.delete_message, chats.delete_oldest_messages, chats.archive_oldest_messages):
        with pytest.raises(hs.InvalidInputError):
            await call(ID, -1)


def test_the_example_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for _ in range(2):
        runpy.run_path(
            str(Path(__file__).parents[2] / "examples/llama_index_chat.py"), run_name="__main__"
        )
    assert capsys.readouterr().out.splitlines() == [f"That is question {n}." for n in (1, 2, 3, 4)]
