import asyncio
import json
import random
import runpy
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest

import historystore as hs
from tests.adapters.runs import KEY, Call, Reply, suite
from tests.support.stores import KEY_A, found_in

TestGeneratedRuns = suite("strands", quick=6)

pytestmark = pytest.mark.filterwarnings(
    "ignore:The conversation_manager", "ignore:context_window_limit"
)

LATEST = "session/chat-1/scopes/agent/default/snapshots/snapshot_latest.json"


def storage_in(store):
    from historystore_strands import HistoryStoreStorage

    return HistoryStoreStorage(store, tenant=KEY.tenant, user=KEY.user)


async def _answer(prompt):
    text = prompt[-1]["content"][0].get("text", "result")
    return (
        Reply("r", calls=[Call(text, "lookup")])
        if "order" in text
        else Reply("r", f"re {len(text)}")
    )


def agent_on(storage, /, *, window=40, pin=None, manager=(), found="Found.", **options):
    """A real agent, and its session manager as `.sessions`. Its model looks every "order" up.

    Over a store, the manager is ours. Over a storage, it is Strands' own.
    """
    from strands import Agent, tool
    from strands.agent.conversation_manager import SlidingWindowConversationManager
    from strands.session import SnapshotSessionManager

    from historystore_strands import HistoryStoreSessionManager
    from tests.adapters.players.strands import ScriptedModel

    @tool
    def lookup(ref: str) -> str:
        """Look an order up."""
        return found

    if isinstance(storage, hs.AsyncStore):
        sessions = HistoryStoreSessionManager(storage, KEY, **dict(manager))
    else:
        sessions = SnapshotSessionManager(KEY.conversation, storage=storage, **dict(manager))
    options.setdefault(
        "conversation_manager", SlidingWindowConversationManager(window, pin_first=pin)
    )
    model = ScriptedModel(SimpleNamespace(reply=_answer))
    agent = Agent(model, tools=[lookup], session_manager=sessions, callback_handler=None, **options)
    agent.sessions = sessions
    return agent


def questions(messages):
    return [
        m["content"][0]["text"]
        for m in messages
        if m["role"] == "user" and "text" in m["content"][0]
    ]


async def logged(store, **options):
    return questions((await store.load(KEY, **options)).messages)


def message(name, text=None):
    return {"role": "user", "content": [{"text": text or name}], "tracking_id": name}


def snapshot(messages, **data):
    return json.dumps({"scope": "agent", "data": {"messages": messages, **data}}).encode()


async def test_every_message_is_kept_at_one_write_a_turn_on_every_backend(url):
    asked = [f"order {number}" for number in range(4)]
    for text in asked:
        async with hs.open_async(url) as store:
            agent = agent_on(storage_in(store), window=8, system_prompt="Be brief.")
            agent.state.set("turns", (agent.state.get("turns") or 0) + 1)
            await agent.invoke_async(text)
    async with hs.open_async(url) as store:
        whole, window = await store.load(KEY), await store.load(KEY, window=hs.Window(turns=50))
        assert (questions(whole.messages), whole.message_count, whole.version) == (asked, 16, 4)
        resumed = agent_on(storage_in(store), window=8)
        assert window.messages == resumed.messages == agent.messages == whole.messages[8:]
        assert (resumed.state.get("turns"), resumed.system_prompt) == (4, "Be brief.")
        await resumed.sessions.delete_session()
        assert await store.head(KEY) is None


@pytest.mark.parametrize("opening", [hs.open, hs.open_async])
def test_sync_calls_work_though_each_has_a_new_loop(opening, tmp_path):
    storage = storage_in(opening(str(tmp_path)))
    for text in "ab":
        agent_on(storage)(text)
    assert questions(agent_on(storage).messages) == ["a", "b"]


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("earlier", [[], ["hi"]])
async def test_a_second_writer_is_refused_and_can_start_again(store, shared, earlier):
    from strands.types.exceptions import StorageError

    storage = storage_in(store)
    for text in earlier:
        await agent_on(storage).invoke_async(text)
    first, second = agent_on(storage), agent_on(storage if shared else storage_in(store))
    await first.invoke_async("first")
    for _ in range(2):
        with pytest.raises(hs.ConflictError, match="Make a new Agent") as refusal:
            await second.invoke_async("second")
    assert isinstance(refusal.value, StorageError)
    await first.invoke_async("more")
    await agent_on(storage).invoke_async("again")
    assert await logged(store) == [*earlier, "first", "more", "again"]


async def test_tabs_that_hold_the_turn_both_succeed(store):
    async def tab(text):
        async with store.turn(KEY) as held:
            await agent_on(storage_in(held)).invoke_async(text)

    await asyncio.gather(tab("a"), tab("b"))
    assert sorted(await logged(store)) == ["a", "b"]


async def test_a_new_title_or_record_is_no_conflict(store):
    agent = agent_on(storage_in(store))
    for text in "ab":
        await store.append(KEY, [], metadata={"title": text}, records={"note": text})
        await agent.invoke_async(text)
    assert await logged(store) == ["a", "b"]


@pytest.mark.parametrize("how", ["erase", "delete_session", "edit"])
async def test_an_agent_does_not_bring_back_what_was_removed(store, how):
    agent = agent_on(storage_in(store), manager={"snapshot_trigger": lambda **_: how != "edit"})
    await agent.invoke_async("private")
    if how == "edit":
        await store.edit(KEY, 0, {**agent.messages[0], "content": [{"text": "-"}]}, expected=hs.ANY)
    else:
        await (
            store.erase_user(KEY.tenant, KEY.user)
            if how == "erase"
            else agent.sessions.delete_session()
        )
    with pytest.raises(hs.ConflictError):
        await agent.invoke_async("more")
    assert "private" not in str(
        [await store.load(KEY), [each async for each in store.records(KEY)]]
    )


@pytest.mark.parametrize("save_on", ["invocation", "message"])
async def test_a_guardrails_redaction_leaves_no_trace_in_the_files(tmp_path, save_on):
    async with hs.open_async(str(tmp_path)) as store:
        agent = agent_on(store, manager={"save_latest_on": save_on})
        for text in ("hi", "my secret", "bye"):
            await agent.invoke_async(text)
        assert await logged(store) == ["hi", "[redacted]", "bye"]
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert b"bye" in stored
    assert b"secret" not in stored


async def test_a_redaction_reaches_the_copies_that_a_summary_left(store):
    storage = storage_in(store)
    await storage.write(LATEST, snapshot([message("a"), message("b", "secret")]))
    await storage.write(LATEST, snapshot([message("summary"), message("b", "secret")]))
    await storage.write(LATEST, snapshot([message("summary"), message("b", "-")]))
    assert await logged(store) == ["a", "-", "summary", "-"]


async def test_a_summary_starts_the_live_history_and_the_originals_stay(store):
    from strands.agent.conversation_manager import SummarizingConversationManager

    def agent():
        manager = SummarizingConversationManager(summary_ratio=0.5, preserve_recent_messages=2)
        return agent_on(storage_in(store), conversation_manager=manager)

    first = agent()
    for text in "abcd":
        await first.invoke_async(text)
    first.conversation_manager.reduce_context(first)
    await first.invoke_async("e")
    assert agent().messages == first.messages == (await store.load(KEY, live=True)).messages
    assert (await logged(store))[:4] == list("abcd")
    assert (await logged(store, live=True))[1:] == list("cde")


@pytest.mark.parametrize("ours", [False, True])
async def test_a_summary_is_stored_only_in_the_log_so_that_an_edit_reaches_it(store, ours):
    from strands.agent.conversation_manager import SummarizingConversationManager

    def agent():
        manager = SummarizingConversationManager(summary_ratio=0.5, preserve_recent_messages=2)
        return agent_on(store if ours else storage_in(store), conversation_manager=manager)

    first = agent()
    for text in "abcd":
        await first.invoke_async(text)
    first.conversation_manager.reduce_context(first)
    first.messages[0]["content"] = [{"text": "secret"}]
    await first.invoke_async("e")
    await first.sessions.save_snapshot(first, is_latest=False)
    assert agent().conversation_manager.get_state() == first.conversation_manager.get_state()

    live = await store.load(KEY, live=True)
    redacted = {**live.messages[0], "content": [{"text": "-"}]}
    await store.edit(KEY, live.live_start, redacted, expected=live.revision)
    assert "secret" not in repr([each async for each in store.export()])
    assert agent().conversation_manager.get_state()["summary_message"] == redacted


async def test_pinned_messages_are_stored_once_and_found_after_they_move(store):
    for text in "abcdef":
        agent = agent_on(storage_in(store), window=4, pin=2)
        await agent.invoke_async(text)
    assert await logged(store) == list("abcdef")
    assert questions(agent.messages) == list("aef")
    items = list(await store.page(KEY, limit=99))
    await store.replace(KEY, items[1:], start=0, expected=hs.ANY)
    assert agent_on(storage_in(store)).messages == agent.messages[1:]


async def test_our_manager_keeps_a_turn_that_is_longer_than_the_window(store):
    agent = agent_on(store, window=3)
    await agent.invoke_async("order 1")
    assert (await store.load(KEY)).message_count == 4 > len(agent.messages)


async def test_a_tool_result_that_overflows_the_model_stays_whole_in_the_log(store):
    from strands.types.exceptions import ContextWindowOverflowException

    async def overflow(prompt):
        if len(str(prompt)) > 2000:
            raise ContextWindowOverflowException("Too long.")
        return await _answer(prompt)

    found = "row " * 1000
    agent = agent_on(store, found=found)
    agent.model.script.reply = overflow
    await agent.invoke_async("order 1")
    assert found not in str(agent.messages)
    assert found in str((await store.load(KEY)).messages)
    assert agent_on(storage_in(store)).messages == agent.messages


async def test_a_truncation_keeps_an_image_and_does_not_shield_a_redaction(store):
    def result(*content):
        block = {"toolResult": {"toolUseId": "1", "content": list(content)}}
        return snapshot([{**message("a"), "content": [block]}])

    storage, cut = storage_in(store), {"text": "[image: png, 3 bytes]"}
    image = {"image": {"format": "png", "source": {"bytes": "pixels"}}}
    await storage.write(LATEST, result(image, image, {"text": "secret"}))
    await storage.write(LATEST, result(cut, image, {"text": "secret"}))
    assert str((await store.load(KEY)).messages).count("pixels") == 3
    await storage.write(LATEST, result(cut, cut, {"text": "-"}))
    assert "secret" not in str((await store.load(KEY)).messages)


@pytest.mark.parametrize("shared", [False, True])
async def test_saving_each_message_refuses_a_second_writer_before_its_model_runs(store, shared):
    storage, options = storage_in(store), {"window": 2, "manager": {"save_latest_on": "message"}}
    await agent_on(storage, **options).invoke_async("hi")
    first = agent_on(storage, **options)
    second = agent_on(storage if shared else store, **options)
    await first.invoke_async("first")
    second.model.script = None
    with pytest.raises(hs.ConflictError):
        await second.invoke_async("second")
    assert await logged(store) == ["hi", "first"]


async def test_encryption_export_and_erase_cover_all_that_is_stored(tmp_path):
    async with hs.open_async(tmp_path, encryption_keys=KEY_A) as store:
        storage, manager = storage_in(store), {"snapshot_trigger": lambda **_: True}
        agent = agent_on(storage, window=2, manager=manager, system_prompt="private-1")
        agent.state.set("note", "private-2")
        for text in ("private-3", "private-4"):
            await agent.invoke_async(text)
        await storage.write("memory/likes.md", b"private-5")
        files = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
        assert not found_in(files, "private")
        exported = json.dumps([each async for each in store.export(KEY.tenant, KEY.user)])
        assert all(f"private-{number}" in exported for number in "12345")
        assert "immutable_history" in exported
        await store.erase_user(KEY.tenant, KEY.user)
        assert [each async for each in store.export()] == []


async def test_a_checkpoint_is_restored_and_the_abandoned_turn_stays_in_the_log(store):
    storage, manager = storage_in(store), {"snapshot_trigger": lambda **_: True}
    for text in "ab":
        await agent_on(storage, manager=manager).invoke_async(text)
    agent = agent_on(storage)
    older, _ = await agent.sessions.list_snapshot_ids(agent)
    assert await agent.sessions.restore_snapshot(agent, snapshot_id=older)
    await agent.invoke_async("c")
    assert questions(agent_on(storage).messages) == await logged(store, live=True) == ["a", "c"]
    assert "b" in await logged(store)


@pytest.mark.parametrize("save_on", ["invocation", "message"])
@pytest.mark.parametrize("by", ["a guardrail", "edit", "replace"])
async def test_a_redaction_reaches_checkpoints(store, by, save_on):
    from strands.hooks import BeforeModelCallEvent

    agent, taken = agent_on(store, window=2, manager={"save_latest_on": save_on}), []

    async def take_a_checkpoint(_):
        taken.append(await agent.sessions.save_snapshot(agent, is_latest=False))

    agent.hooks.add_callback(BeforeModelCallEvent, take_a_checkpoint)
    for text in ("hi", "hunter2 is secret" if by == "a guardrail" else "hunter2", "bye"):
        await agent.invoke_async(text)
    if by == "edit":
        redacted = {"role": "user", "content": [{"text": "[redacted]"}]}
        await store.edit(KEY, 2, redacted, expected=hs.ANY)
    elif by == "replace":
        await store.replace(
            KEY, (await store.page(KEY, limit=9)).items[4:], start=2, expected=hs.ANY
        )
    assert "hunter2" not in json.dumps([each async for each in store.export()])
    agent = agent_on(storage_in(store))
    await agent.sessions.restore_snapshot(agent, snapshot_id=taken[2])
    assert questions(agent.messages) == (["bye"] if by == "replace" else ["[redacted]", "bye"])


async def test_a_checkpoint_outlasts_a_truncation_and_the_latest_snapshot(store):
    storage, path = storage_in(store), LATEST.replace("snapshot_latest", "immutable_history/1")
    taken = snapshot([message("a"), message("b", "start middle end"), message("never saved")])
    cut = "start...\n\n... [truncated: 8 chars removed] ...\n\n...end"
    await storage.write(LATEST, snapshot([message("a")]))
    await storage.write(path, taken)
    await storage.write(LATEST, snapshot([message("a"), message("b", cut)]))
    assert json.loads(await storage.read(path)) == json.loads(taken)
    await storage.delete(LATEST)
    assert json.loads(await storage.read(path)) == json.loads(taken)


@pytest.mark.parametrize("agent_id", ["default", "helper"])
async def test_our_manager_saves_what_strands_own_would(store, agent_id, monkeypatch):
    from strands.session import SnapshotSessionManager
    from strands.storage import InMemoryStorage

    agent = agent_on(store, window=6, system_prompt="Be brief.", agent_id=agent_id)
    agent.state.set("seen", [1.5, "é"])
    image = {"image": {"format": "png", "source": {"bytes": b"\xff"}}}
    with monkeypatch.context() as patch:
        patch.setattr(SnapshotSessionManager, "save_snapshot", None)  # the costly way
        for prompt in ("order 1", [{"text": "See"}, image], "hi"):
            await agent.invoke_async(prompt)
        agent.messages[-1]["content"].append({"json": {1: (2, 3)}})
        await agent.sessions.save_snapshot(agent, is_latest=True)
    theirs, path = InMemoryStorage(), LATEST.replace("default", agent_id)
    await SnapshotSessionManager("chat-1", storage=theirs).save_snapshot(agent, is_latest=True)
    saved, expected = [json.loads(await each.read(path)) for each in (storage_in(store), theirs)]
    assert saved | {"created_at": ""} == expected | {"created_at": ""}


async def test_half_an_emoji_is_refused_as_strands_does_and_the_session_goes_on(store):
    from strands.types.exceptions import StorageError

    await agent_on(store).invoke_async("hi")
    with pytest.raises(StorageError, match="lone surrogate"):
        await agent_on(store).invoke_async("cut \ud83d")
    await (agent := agent_on(store)).invoke_async("again")
    assert questions(agent.messages) == ["hi", "again"]


async def test_half_an_emoji_that_another_writer_stored_does_not_close_the_session(store):
    await agent_on(store).invoke_async("hi")
    await store.edit(KEY, 0, {"role": "user", "content": [{"text": "\ud83d"}]}, expected=hs.ANY)
    await (agent := agent_on(store)).invoke_async("again")
    assert questions(agent.messages) == ["\ud83d", "again"]
    agent.messages[0]["content"] = [{"text": "mended"}]
    await agent.invoke_async("more")
    assert questions((await store.load(KEY)).messages) == ["mended", "again", "more"]


async def test_a_save_that_changes_nothing_is_not_written(store):
    agent = agent_on(store)
    await agent.invoke_async("hi")
    assert (await store.head(KEY)).version == 2
    for value in (1, True):  # which Python takes for equal
        agent.state.set("paid", value)
        await agent.sessions.save_snapshot(agent, is_latest=True)
        assert agent_on(store).state.get("paid") is value


async def test_converted_messages_are_continued_and_not_copied(store):
    from historystore_strands import SCHEMA

    past = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "Yes?"}]
    await store.with_schema(SCHEMA).append(KEY, hs.convert(past, to="bedrock"))
    for text in "bc":
        await agent_on(storage_in(store)).invoke_async(text)
    assert await logged(store) == list("abc")


async def test_images_return_as_bytes_and_the_store_can_read_them(store):
    image = {"image": {"format": "png", "source": {"bytes": bytes(range(256))}}}
    await agent_on(storage_in(store)).invoke_async([{"text": "See"}, image])
    assert agent_on(storage_in(store)).messages[0]["content"][1] == image
    assert len((await store.page(KEY, limit=9, kind="media")).items) == 1


async def test_all_that_a_session_stores_has_the_ttl_and_goes_with_it():
    async with hs.open_async("memory://", ttl=timedelta(days=1)) as store:
        storage, manager = storage_in(store), {"snapshot_trigger": lambda **_: True}
        options = {"conversation_manager": None, "context_manager": "auto", "storage": storage}
        for name in ("default", "helper"):
            agent = agent_on(storage, manager=manager, agent_id=name, **options)
            await agent.invoke_async("order 1")
        await storage.write("memory/likes.md", b"Likes tea")
        heads = [head async for head in store.scan(KEY.tenant)]
        assert {head.key.conversation for head in heads} == {"chat-1", "chat-1/helper", "/files"}
        assert all(head.expires_at for head in heads)
        assert await storage.list("context/chat-1/")
        await agent.sessions.delete_session()
        assert [head.key.conversation async for head in store.scan(KEY.tenant)] == ["/files"]
        await store.erase_user(KEY.tenant, KEY.user)
        assert await storage.list("") == []


async def test_an_archive_inside_the_snapshot_is_written_once_and_redacted(store):
    options = {"conversation_manager": None, "context_manager": "auto"}
    for text in ("order 1", "my secret", "bye"):
        agent = agent_on(store, **options)
        await agent.invoke_async(text)
        if text == "order 1":
            first = [record async for record in store.records(KEY)]
    records = [record async for record in store.records(KEY)]
    assert first
    assert all(record in records for record in first)
    assert "secret" not in str(records)
    assert "order 1" not in str((await store.load(KEY)).state)
    resumed = agent_on(storage_in(store), **options).context_manager.archive
    assert await resumed.take_snapshot() == await agent.context_manager.archive.take_snapshot()
    await storage_in(store).write("session/chat-1/other", b"")
    await storage_in(store).delete(LATEST)
    assert [record.name async for record in store.records(KEY)] == ["strands/session/chat-1/other"]


async def test_a_graphs_snapshot_is_kept_with_its_session(store):
    from strands import Agent
    from strands.multiagent import GraphBuilder
    from strands.session import SnapshotSessionManager

    from tests.adapters.players.strands import ScriptedModel

    storage, builder = storage_in(store), GraphBuilder()
    builder.add_node(
        Agent(ScriptedModel(SimpleNamespace(reply=_answer)), callback_handler=None), "a"
    )
    builder.set_max_node_executions(2)
    builder.set_session_manager(SnapshotSessionManager("chat-1", storage=storage))
    await builder.build().invoke_async("hi")
    [path] = await storage.list("session/chat-1/")
    assert json.loads(await storage_in(store).read(path))["data"]["state"]["status"] == "completed"


async def test_other_keys_behave_as_in_strands_own_storage(store):
    from strands.storage import InMemoryStorage, Storage

    ours, theirs, chance = storage_in(store), InMemoryStorage(), random.Random(0)
    assert isinstance(ours, Storage)
    other = hs.Key(KEY.tenant, KEY.user, "other")
    await store.with_schema(hs.Schema("other")).append(other, [{"role": "user", "content": "Hi"}])
    keys = ["a", "a/b.md", "sess", "session/s", "session/s/x", "session/s2/x", "context/s/ü"]
    keys += ["context/s/scopes/agent/b/1", "session/s/scopes/agent/default/y"]
    for _ in range(80):
        key, data = chance.choice(keys), chance.choice([b"", b"green tea", b"\xff\0"])
        gone = chance.choice(keys)
        for storage in (ours, theirs):
            await storage.write(key, data)
            await storage.delete(gone)
        prefix = chance.choice(keys)[: chance.randrange(28)]
        assert await ours.list(prefix) == await theirs.list(prefix), prefix
        assert await ours.read(key) == await theirs.read(key)
    assert await ours.search("tea") == await theirs.search("tea") != []


@pytest.mark.parametrize("seed", range(5))
async def test_any_change_to_the_messages_reads_back_and_loses_none(store, seed):
    storage, chance, messages, names = storage_in(store), random.Random(seed), [], set()
    for step in range(60):
        at, stop = sorted(chance.randint(0, len(messages)) for _ in range(2))
        new = [message(f"{step}.{each}") for each in range(chance.randrange(4))]
        changed = [{**each, "content": [{"text": str(step)}]} for each in messages[at:stop]]
        middle = chance.choice([[], new, changed, messages[at:stop][:2] * 2, None, None, None])
        if middle is None:
            messages = [*messages[chance.choice([0, at]) :], *new]
        else:
            messages = [*messages[:at], *middle, *messages[stop:]]
        await storage.write(LATEST, snapshot(messages, step=step))
        if chance.random() < 0.3:
            storage = storage_in(store)
            await storage.read(LATEST)
        read = json.loads(await storage_in(store).read(LATEST))
        assert read == json.loads(snapshot(messages, step=step)), step
        names |= {each["tracking_id"] for each in messages}
    assert {each["tracking_id"] for each in (await store.load(KEY)).messages} == names


async def test_a_save_whose_outcome_was_unknown_is_not_taken_for_another_writer(store, monkeypatch):
    from strands.types.exceptions import StorageError

    append = type(store).append

    async def lose_the_answer(*args, **options):
        await append(*args, **options)
        raise hs.OutcomeUnknownError("No answer.")

    storage = storage_in(store)
    await storage.read(LATEST)
    with monkeypatch.context() as patch:
        patch.setattr(type(store), "append", lose_the_answer)
        with pytest.raises(StorageError, match="No answer"):
            await storage.write(LATEST, snapshot([message("a")], score=float("nan")))
    await storage.write(LATEST, snapshot([message("a"), message("b")]))
    assert await logged(store) == ["a", "b"]

    with monkeypatch.context() as patch:
        patch.setattr(type(store), "append", lose_the_answer)
        with pytest.raises(StorageError, match="No answer"):
            await storage.write(LATEST, snapshot([message(each) for each in "abc"]))
    await storage.write(LATEST, snapshot([message("a"), message("b")]))
    assert await logged(store, live=True) == ["a", "b"]


@pytest.mark.parametrize(
    "data", [b"", b"[]", b'{"data": {}}', snapshot(["text"]), snapshot([message("z")])]
)
async def test_what_is_no_snapshot_of_this_conversation_is_refused(store, data):
    from strands.types.exceptions import StorageError

    await storage_in(store).write(LATEST, snapshot([message("a")]))
    with pytest.raises(StorageError):
        await storage_in(store).write(LATEST, data)
    assert await logged(store, live=True) == ["a"]


async def test_the_bytes_stored_grow_linearly(tmp_path):
    sizes, messages = [], []
    async with hs.open_async(str(tmp_path)) as store:
        storage = storage_in(store)
        for turn in range(100, 160):
            messages += [message(f"{turn}.{at}", "words " * 50) for at in range(2)]
            await storage.write(LATEST, snapshot(messages))
            sizes.append(sum(path.stat().st_size for path in tmp_path.rglob("*.jsonl")))
    assert 0 < sizes[59] - sizes[39] < 1.1 * (sizes[20] - sizes[0])


def test_the_example_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for _ in range(2):
        runpy.run_path(
            str(Path(__file__).parents[2] / "examples/strands_chat.py"), run_name="__main__"
        )
    assert capsys.readouterr().out.splitlines() == [f"That is question {n}." for n in (1, 2, 3, 4)]
