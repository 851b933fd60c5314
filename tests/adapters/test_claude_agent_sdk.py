"""The SDK's own suite and its functions over a store. Its runner needs a live service."""

import asyncio
import json
import runpy
from itertools import count
from pathlib import Path
from uuid import uuid4

import claude_agent_sdk as sdk
import pytest
import time_machine
from claude_agent_sdk.testing import run_session_store_conformance

import historystore as hs
from historystore_claude_agent_sdk import HistoryStoreSessionStore
from tests.support.stores import KEY_A, Interrupted, found_in

ROOT = Path(__file__).parents[2]
WHO = {"tenant": "acme", "user": "ann"}
ID = str(uuid4())
MAIN = {"project_key": sdk.project_key_for_directory("/shop"), "session_id": ID}
SUBAGENT = MAIN | {"subpath": "subagents/agent-1"}


def entries(*texts, after=None):
    """A chain in which the user and the model take turns. Each text is its entry's uuid too."""
    return [
        {
            "type": (role := "assistant" if n % 2 else "user"),
            "uuid": text,
            "parentUuid": texts[n - 1] if n else after,
            "sessionId": ID,
            "message": {"role": role, "content": text},
        }
        for n, text in enumerate(texts)
    ]


async def uuids(sessions, key=MAIN):
    return [entry.get("uuid") for entry in await sessions.load(key)]


async def summaries(sessions):
    return sorted(each.summary for each in await sdk.list_sessions_from_store(sessions, "/shop"))


@pytest.fixture
def sessions(store):
    return HistoryStoreSessionStore(store, **WHO)


async def test_the_sdks_suite_with_its_optional_parts(url):
    users = map(str, count())
    async with hs.open_async(url) as store:
        await run_session_store_conformance(
            lambda: HistoryStoreSessionStore(store, tenant="acme", user=next(users))
        )
    assert int(next(users)) >= 14


async def test_the_sdks_functions_rename_fork_read_and_delete(sessions, store):
    await sessions.append(MAIN, entries("Where is it?", "On its way"))
    await sessions.append(SUBAGENT, entries("Look it up", "Found"))
    assert await summaries(sessions) == ["Where is it?"]
    await sdk.rename_session_via_store(sessions, ID, "Parcel", "/shop")
    fork = await sdk.fork_session_via_store(sessions, ID, "/shop", title="Copy")
    assert await summaries(sessions) == ["Copy", "Parcel"]
    assert await sdk.list_subagents_from_store(sessions, ID, "/shop") == ["1"]
    await sdk.delete_session_via_store(sessions, ID, "/shop")
    messages = await sdk.get_session_messages_from_store(sessions, fork.session_id, "/shop")
    assert [each.message["content"] for each in messages] == ["Where is it?", "On its way"]
    assert len([head async for head in store.scan()]) == 1


async def test_entries_that_are_sent_again_are_stored_once_by_any_process(sessions, store):
    other, tag = HistoryStoreSessionStore(store, **WHO), {"type": "tag", "tag": "x"}
    await sessions.append(MAIN, entries("a", "b", "a"))
    await other.append(MAIN, [*entries("b", "c"), tag])
    await sessions.append(MAIN, [*entries("c", "d"), tag])
    await sessions.append(MAIN, entries("d"))
    assert await uuids(other) == ["a", "b", "c", None, "d", None]
    assert (await store.head(sessions.key(MAIN))).version == 3


async def test_appends_keep_the_order_of_their_calls_and_two_writers_lose_nothing(tmp_path):
    with hs.open(tmp_path) as store:
        tabs = [HistoryStoreSessionStore(store, **WHO) for _ in "12"]
        await asyncio.gather(*(tabs[n % 2].append(MAIN, entries(str(n))) for n in range(10)))
        assert await uuids(tabs[0]) == list("0123456789")


def test_any_event_loop_may_call(url):
    store = hs.open_async(url)
    sessions = HistoryStoreSessionStore(store, **WHO)
    for text in "ab":
        asyncio.run(sessions.append(MAIN, entries(text)))
    assert asyncio.run(uuids(sessions)) == ["a", "b"]
    asyncio.run(store.close())


async def test_an_append_after_a_resume_is_one_call_and_summaries_read_no_transcript():
    calls, plain = [], hs.open("memory://")
    await HistoryStoreSessionStore(plain, **WHO).append(MAIN, entries("a"))
    counted = hs.AsyncStore(Interrupted(plain, lambda: calls.append(0.5)))
    await (sessions := HistoryStoreSessionStore(counted, **WHO)).load(MAIN)
    calls.clear()
    await sessions.append(MAIN, entries("b"))
    assert await summaries(sessions) == ["a"]
    assert sum(calls) == 1


async def test_a_redaction_reaches_the_summary_and_is_not_sent_back(sessions, store):
    [secret] = entries("a")
    await sessions.append(MAIN, [secret | {"message": {"role": "user", "content": "hunter2"}}])
    await store.edit(sessions.key(MAIN), 0, secret, expected=hs.ANY)
    assert await summaries(sessions) == ["a"]
    assert "hunter2" not in json.dumps([each async for each in store.export()])
    await sessions.append(MAIN, [secret | {"again": "hunter2"}, *entries("b")])
    assert "hunter2" not in json.dumps([each async for each in store.export()])


async def test_a_summary_too_large_for_the_metadata_costs_nothing(sessions):
    await sessions.append(MAIN, entries("a"))
    await sessions.append(MAIN, [{"type": "custom-title", "customTitle": "x" * 300_000}])
    assert await sessions.list_session_summaries(MAIN["project_key"]) == []
    assert len(await sessions.load(MAIN)) == 2


async def test_a_running_session_does_not_bring_back_an_erased_transcript(sessions, store):
    await sessions.append(MAIN, entries("a"))
    await store.erase_user(**WHO)
    for _ in range(3):
        with pytest.raises(hs.ConflictError, match="erased"):
            await sessions.append(MAIN, entries("b"))
    assert await sessions.load(MAIN) is None
    await sessions.append(MAIN, entries("a"))
    assert await uuids(sessions) == ["a"]


async def test_keys_that_join_to_the_same_text_stay_apart(sessions, store):
    pairs = [("a/b", "c"), ("a", "b/c"), ("a%2Fb", "c"), ("a", "b%2Fc"), ("a", "b")]
    keys = [{"project_key": project, "session_id": session} for project, session in pairs]
    for n, key in enumerate([*keys, keys[-1] | {"subpath": "c"}]):
        await sessions.append(key, entries(str(n)))
    await sessions.delete(keys.pop())
    assert [await uuids(sessions, key) for key in keys] == [["0"], ["1"], ["2"], ["3"]]
    assert sorted(x["session_id"] for x in await sessions.list_sessions("a")) == ["b%2Fc", "b/c"]
    assert await HistoryStoreSessionStore(store, tenant="acme", user="bob").list_sessions("a") == []
    with pytest.raises(hs.InvalidInputError, match="subpath"):
        await sessions.delete(keys[0] | {"subpath": ""})


async def test_transcripts_are_ordinary_conversations(tmp_path):
    with time_machine.travel("2030-01-01") as clock:
        async with hs.open_async(tmp_path, encryption_keys=KEY_A, ttl=3600) as store:
            sessions = HistoryStoreSessionStore(store, **WHO)
            for key in (MAIN, SUBAGENT):
                await sessions.append(key, entries("secret", "b", "c", "d"))
                window = await store.load(sessions.key(key), window=hs.Window(turns=1))
                assert [hs.read_message(each).text for each in window.messages] == ["c", "d"]
            files = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
            assert not found_in(files, "secret")
            assert (await store.erase_user(**WHO, dry_run=True)).messages == 8
            clock.shift(3700)
            assert [each async for each in store.export()] == []


def test_the_example_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for _ in range(2):
        runpy.run_path(str(ROOT / "examples/claude_agent_sdk_sessions.py"), run_name="__main__")
    assert capsys.readouterr().out.count("Late parcel: Where is my order?") == 1 + 2
