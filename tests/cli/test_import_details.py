"""What an import takes from an entry besides its messages: owners, times and tools."""

import json
import os
from datetime import UTC, datetime, timedelta

import pytest

import historystore as hs
from historystore.importers import read
from tests.cli import samples
from tests.cli.samples import OWNED, chatgpt, file_of, key, lines, said

THEN = datetime(2024, 3, 1, 10, tzinfo=UTC)
ANNS = key("c", "ann", "acme")


@pytest.fixture
def store():
    return hs.open("memory://")


def keys(store):
    return sorted(tuple(head.key) for head in store.scan())


def minutes(store, key):
    head = store.head(key)
    times = [item.created_at for item in store.page(key, limit=99).items]
    return [
        (each - THEN) / timedelta(minutes=1) for each in (head.created_at, *times, head.updated_at)
    ]


@pytest.mark.parametrize(
    "owner",
    [
        {"tenant": "acme", "user": "7"},
        {"tenant_id": "acme", "user_id": 7, "user": None},
        {"tenantId": "acme", "userId": 7.0},
        {"tenant": "acme", "user": {"id": 7, "name": "Ann"}},
        {"metadata": {"tenant": "acme", "user_id": "7"}},
    ],
)
def test_an_entry_goes_to_its_own_owner_where_an_erase_finds_it(store, owner):
    store.import_file(file_of({"id": "c", "messages": said("hi"), **owner}))
    assert keys(store) == [("acme", "7", "c")]
    assert store.erase_user("acme", "7").conversations == 1


def test_the_arguments_override_the_entrys_owner(store):
    store.import_file(file_of(OWNED), "other")
    store.import_file(file_of(OWNED), user="bob")
    assert keys(store) == [("acme", "bob", "c"), ("other", "ann", "c")]


def test_a_bad_owner_is_reported_and_not_replaced_by_the_default(store):
    assert len(store.import_file(file_of(OWNED | {"user": "a\x00"})).failures) == 1
    assert keys(store) == []


def test_what_is_under_the_default_owner_is_not_doubled_or_taken_for_anothers(store):
    store.import_file(file_of(OWNED), "default", "default")
    report = store.import_file(file_of(OWNED, OWNED | {"user": "bob"}))
    assert (report.unchanged, report.misplaced, report.added) == (1, 1, 1)
    assert keys(store) == [("acme", "bob", "c"), ("default", "default", "c")]


@pytest.mark.parametrize(
    "time",
    [
        "2024-03-01T10:00:00Z",
        "2024-03-01 11:00:00+01:00",
        "2024-03-01 10:00:00",
        "2024-03-01 10:00:00 UTC",
        {"$date": "2024-03-01T10:00:00.000Z"},
        "1709287200",
        *(1709287200 * unit for unit in (1.0, 10**3, 10**6, 10**9)),
    ],
)
def test_a_time_is_read_however_it_is_written(store, time):
    store.import_file(file_of(OWNED | {"created_at": time}))
    assert minutes(store, ANNS) == [0, 0, 0, 0]


@pytest.mark.parametrize("time", ["01/02/2024", "2999-01-01", 3, True, float("nan"), [1], 10**400])
def test_a_time_that_cannot_be_read_is_counted_and_not_guessed(store, time):
    assert store.import_file(file_of(OWNED | {"created_at": time})).undated == 1
    assert datetime.now(UTC) - store.head(ANNS).updated_at < timedelta(hours=1)


def test_each_message_has_its_own_time_or_that_of_the_one_before(store):
    log = said("a", "b", "c")
    log[1]["timestamp"] = "2024-03-01T10:02:00Z"
    later = {"updated_at": "2024-03-01T10:05:00Z"}
    store.import_file(file_of(OWNED | later | {"messages": log}, OWNED | later | {"user": "bob"}))
    assert minutes(store, ANNS) == [0, 0, 2, 2, 5]
    assert minutes(store, key("c", "bob", "acme")) == [0, 0, 5, 5]


def test_a_chatgpt_export_is_listed_by_its_own_times(store):
    newer, older = (
        chatgpt("root-q q-a", "a", id=id, update_time=time)
        for id, time in (("newer", 1720000000), ("older", 1710000000))
    )
    store.import_file(file_of(newer, older))
    heads = store.conversations("default", "default", limit=9).items
    assert [head.key.conversation for head in heads] == ["newer", "older"]
    assert store.page(key("older"), limit=1).items[0].created_at.timestamp() == 1700000000.5


@pytest.mark.parametrize("piped", [False, True])
def test_what_would_expire_on_arrival_is_refused_with_its_count_before_any_write(piped):
    store = hs.open("memory://", ttl=3600)
    entries = {"id": "new", "messages": said("hi")}, OWNED, OWNED | {"user": "bob"}

    def source():
        if not piped:
            return file_of(*entries)
        reader, writer = os.pipe()
        os.write(writer, lines(*entries).encode())
        os.close(writer)
        return open(reader, "rb")

    with source() as file, pytest.raises(hs.InvalidInputError, match="2 of 3 conversations"):
        store.import_file(file)
    assert keys(store) == []
    with source() as file:
        report = store.import_file(file, allow_expired=True)
    assert (report.added, report.expired, report.failures) == (1, 2, [])
    entries = [{"id": "newer", "messages": said("hi")}]
    with source() as file:
        assert store.import_file(file).added == 1


def test_a_sharegpt_tool_turn_becomes_a_call_and_its_result(store):
    store.import_file(file_of(samples.SHAREGPT_TOOLS | {"id": "s"}))
    question, call, result, _ = store.load(key("s"), window=hs.Window(turns=1)).messages
    (made,) = call["tool_calls"]
    assert question["content"] == "Is it raining?"
    assert made["function"] == {"name": "sky", "arguments": '{"city": "Oslo"}'}
    assert result == {"role": "tool", "tool_call_id": made["id"], "content": "dry"}


@pytest.mark.parametrize(
    ("turns", "expected"),
    [
        ([("function_call", [{"name": "a"}, {"name": "b"}]), ("observation", [1, 2])], "a=1 b=2"),
        ([("function_call", [{"name": "a"}, {"name": "b"}]), ("observation", 1)], "a=1 b="),
        (
            [("tool_call", {"name": "a"}), ("tool_call", {"name": "b"}), ("tool", 1), ("tool", 2)],
            "a=1 b=2",
        ),
        ([("function_call", "look()"), ("Observation", 1)], "unknown=1"),
        ([("gpt", "<tool_call>"), ("tool", 1)], "unknown=1"),
    ],
)
def test_every_sharegpt_result_answers_a_call(store, turns, expected):
    turns = [{"from": speaker, "value": json.dumps(value)} for speaker, value in turns]
    store.import_file(file_of({"id": "s", "conversations": turns}))
    log = store.load(key("s")).messages
    results = {each["tool_call_id"]: each["content"] for each in log if each["role"] == "tool"}
    calls = [call for each in log for call in each.get("tool_calls", ())]
    assert " ".join(f"{c['function']['name']}={results[c['id']]}" for c in calls) == expected


def test_claudes_export_has_its_owner_title_times_and_branches(store):
    assert store.import_file(file_of(samples.CLAUDE)).added == 2
    trunk, fork = key("c1", "ann"), key("c1/q", "ann")
    assert [each["content"] for each in store.load(trunk).messages] == ["A list\n\ntext q", "Go"]
    assert store.load(fork).messages[1]["content"] == "text a"
    assert store.head(trunk).metadata["title"] == "Trip"
    assert (minutes(store, trunk), minutes(store, fork)) == ([0, 1, 3, 9], [0, 1, 2, 2])


def test_an_older_claude_export_names_no_parents(store):
    log = [{"sender": "human", "text": "a"}, {"sender": "assistant", "text": "b"}]
    store.import_file(file_of({"uuid": "c", "chat_messages": log}))
    assert hs.convert(store.load(key("c")).messages, to="openai-chat") == said("a", "b")


def test_an_unknown_shape_is_stored_and_counted(cli):
    nested = [{"author": "ann", "body": "hi", "children": [{"author": "bot", "body": "hello"}]}]
    result = cli("import", "-", input=lines({"id": "n", "messages": nested}, OWNED))
    assert "1 conversation had messages of an unknown shape" in result.stderr
    with hs.open("./history") as store:
        assert store.load(key("n")).messages == nested


def test_the_command_refuses_what_would_expire_unless_that_is_meant(cli, refused):
    arguments, text = ("import", "-", "--ttl", "30d"), lines(OWNED)
    assert "pass --allow-expired" in refused(*arguments, input=text)
    assert "1 left out" in cli(*arguments, "--allow-expired", input=text).stdout


def with_reasoning(edges, current):
    """A ChatGPT conversation in which the nodes b and c are the model's reasoning."""
    entry = chatgpt(edges, current)
    thoughts = {"content_type": "thoughts", "thoughts": [{"summary": "Hm", "content": "Add them"}]}
    recap = {"content_type": "reasoning_recap", "content": "Thought for 2s"}
    for node, content in (("b", thoughts), ("c", recap)):
        entry["mapping"][node]["message"]["content"] = content
    return entry


def test_chatgpts_reasoning_is_kept_but_is_not_something_that_it_said(store):
    store.import_file(file_of(with_reasoning("root-q q-b b-c c-d", "d")))
    messages = store.load(key("tree")).messages
    assert messages[1]["chatgpt"]["content"]["thoughts"][0]["content"] == "Add them"
    converted = hs.convert(messages, to="openai-chat")
    assert [message["content"] for message in converted] == ["text q", "text d"]

    regenerated = store.import_file(file_of(with_reasoning("root-q q-b b-c c-d q-e", "e")))
    assert regenerated.failures == []
    assert store.load(key("tree")).messages[-1]["content"] == "text e"


def test_a_chatgpt_conversation_stored_with_its_reasoning_as_text_still_takes_new_messages(store):
    [earlier] = read(file_of(with_reasoning("root-q q-b b-c c-d", "d")))
    texts = ["text q", "Add them", "Thought for 2s", "text d"]
    as_stored = [
        each | {"content": text} for each, text in zip(earlier.messages, texts, strict=True)
    ]
    store.append(key("tree"), as_stored)
    report = store.import_file(file_of(with_reasoning("root-q q-b b-c c-d d-r", "r")))
    assert (report.updated, report.messages, report.failures) == (1, 1, [])
