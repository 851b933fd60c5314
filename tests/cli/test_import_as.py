"""Converting on the way in. tests/adapters/test_imported.py continues the results."""

import io
from datetime import UTC, datetime

import pytest

import historystore as hs
from tests.cli.samples import CLAUDE, SHAREGPT_TOOLS, chatgpt, file_of, key, lines, said

CALLS = [
    {"id": id, "type": "function", "function": {"name": "f", "arguments": "{}"}} for id in "xy"
]
LOG = [
    {"role": "user", "content": "Hi"},
    {"role": "assistant", "content": ""},
    {"role": "assistant", "content": None, "tool_calls": CALLS},
    {"role": "tool", "tool_call_id": "x", "content": "1"},
    {"role": "tool", "tool_call_id": "y", "content": "2"},
    {"role": "user", "content": "Well?"},
    {"role": "assistant", "content": "Done"},
]
TIMES = [datetime(2024, 3, day, tzinfo=UTC) for day in range(1, 8)]


@pytest.fixture
def store():
    return hs.open("memory://")


def exported(store):
    store.export_file(file := io.BytesIO())
    return io.BytesIO(file.getvalue())


@pytest.mark.parametrize(
    ("to", "shape", "schema", "days"),
    [
        ("openai-agents", "openai-responses", "openai-agents", [1, 3, 3, 4, 4, 6, 7]),
        ("pydantic-ai", "pydantic-ai", "pydantic-ai", [1, 3, 4, 6, 7]),
        ("bedrock", "bedrock", None, [1, 3, 4, 7]),
    ],
)
def test_messages_are_converted_and_stamped_and_keep_their_times(store, to, shape, schema, days):
    log = [each | {"created_at": time.isoformat()} for each, time in zip(LOG, TIMES, strict=True)]
    entry = {"id": "c", "messages": log}
    assert store.import_file(file_of(entry), to=to).added == 1
    items = store.page(key("c"), limit=99).items
    assert [item.message for item in items] == hs.convert(LOG, to=shape)
    assert {item.stamp.schema for item in items} == {schema}
    assert [item.created_at.day for item in items] == days
    assert store.import_file(file_of(entry), to=to).unchanged == 1
    assert store.import_file(file_of(entry | {"messages": log + said("And?")}), to=to).messages == 1


def test_one_adapters_export_keeps_its_details_for_another(store):
    source = hs.open("memory://", schema=hs.Schema("openai-agents"))
    details = {"metadata": {"title": "T"}, "state": {"n": 1}, "ttl": 10**9}
    source.append(key("c", "ann"), LOG, at=TIMES, expected=hs.ANY, **details)
    source.compact(key("c", "ann"), [], start=5, expected=hs.ANY)
    source.add_pointer(key("c", "ann"), "openai", "conv_1")
    assert store.import_file(exported(source), to="pydantic-ai").failures == []
    history = store.load(key("c", "ann"), live=True)
    assert history.messages == hs.convert(LOG[5:], to="pydantic-ai")
    assert (history.metadata, history.state) == ({"title": "T"}, None)
    assert store.get_record(key("c", "ann"), "imported/state").value == {"n": 1}
    before, after = source.head(key("c", "ann")), store.head(key("c", "ann"))
    assert (after.created_at, after.expires_at) == (before.created_at, before.expires_at)
    assert store.pointers(key("c", "ann")) == source.pointers(key("c", "ann"))
    own = hs.open("memory://")
    own.import_file(exported(source), to="openai-agents")
    assert exported(own).read() == exported(source).read()


def test_messages_in_the_targets_shape_stay_exact(store):
    log = [each | {"message_id": "m"} for each in hs.convert(said("hi"), to="agent-framework")]
    store.import_file(file_of({"id": "c", "messages": log}), to="agent-framework")
    assert store.load(key("c")).messages == log


def test_a_fork_names_its_place_among_the_converted_messages(store):
    tree = chatgpt("root-a a-q q-b q-c", "c")
    tree["mapping"]["a"]["message"]["content"]["parts"] = [""]
    store.import_file(file_of(tree), to="gemini")
    assert store.head(key("tree/root")).metadata["parent"]["at"] == 1


def test_an_earlier_plain_import_is_not_taken_for_the_converted_one(store):
    store.import_file(file_of(SHAREGPT_TOOLS))
    (failure,) = store.import_file(file_of(SHAREGPT_TOOLS), to="openai-agents").failures
    assert "prefix=" in failure.reason


def test_what_the_target_cannot_hold_is_named_unless_it_may_be_dropped(cli, refused):
    blocks = [{"type": "text", "text": "Hi"}, {"type": "hologram"}]
    text = lines({"messages": [{"role": "user", "content": blocks}]})
    assert "Pass --drop" in refused("import", "-", "--as", "gemini", input=text)
    assert "Imported 1 " in cli("import", "-", "--as", "gemini", "--drop", input=text).stdout


@pytest.mark.parametrize(
    ("to", "reason"),
    [("langgraph", "graph's state"), ("google-adk", "session's state"), ("gpt", "openai-agents")],
)
def test_a_target_that_cannot_work_is_refused_with_the_reason(refused, to, reason):
    assert reason in refused("import", "-", "--as", to, input=lines(SHAREGPT_TOOLS))


@pytest.mark.parametrize("odd", [{"role": "user", "content": [{"type": "hologram"}]}, {"x": 1}])
@pytest.mark.parametrize("to", ["gemini", "openai-chat"])
def test_an_errors_index_counts_from_the_start_of_a_compacted_log(store, odd, to):
    source = hs.open("memory://")
    source.append(key("c"), said("a", "b", "c"))
    source.compact(key("c"), [*hs.convert(said("gist"), to="gemini"), odd], expected=hs.ANY)
    (failure,) = store.import_file(exported(source), to=to).failures
    assert failure.reason.startswith("Message 4 has")


def from_chatgpt(**fields):
    """Three messages, of which the second has these fields."""
    tree = chatgpt("root-a a-q q-b", "b", id="c")
    tree["mapping"]["q"]["message"].update(fields)
    return tree


def from_claude(**fields):
    senders = {"a": "assistant", "q": "human", "b": "assistant"}
    messages = [{"sender": sender, "text": f"text {id}"} for id, sender in senders.items()]
    messages[1].update(fields)
    return {"uuid": "c", "chat_messages": messages}


def with_part(kind):
    part = {"content_type": kind, "asset_pointer": "file-service://file-1"}
    return from_chatgpt(content={"content_type": "multimodal_text", "parts": [part, "text q"]})


@pytest.mark.parametrize(
    ("entry", "part"),
    [
        (with_part("image_asset_pointer"), "media (image/*)"),
        (with_part("audio_asset_pointer"), "media (audio/*)"),
        (from_chatgpt(metadata={"attachments": [{"name": "a.pdf"}]}), "media (application/pdf)"),
        (from_chatgpt(content={"content_type": "hologram", "depth": 3}), "other (hologram)"),
        (from_claude(files=[{"file_name": "a.png"}]), "media (image/png)"),
        (from_claude(files_v2=[{"file_name": "a.png"}]), "media (image/png)"),
        (from_claude(attachments=[{"file_name": "a.pdf"}]), "media (application/pdf)"),
        (from_claude(content=[{"type": "tool_use", "name": "artifacts"}]), "other (tool_use)"),
    ],
)
def test_what_a_chat_export_has_beside_its_text_is_not_dropped_unasked(store, entry, part):
    plain = hs.open("memory://")
    plain.import_file(file_of(entry))
    reason = f"Message 1 has a part that anthropic cannot hold: {part}."
    for file in file_of(entry), exported(plain):
        (failure,) = store.import_file(file, to="anthropic").failures
        assert failure.reason.startswith(reason)
    with pytest.raises(hs.InvalidInputError, match="Message 1 has a part"):
        hs.convert(plain.load(key("c")).messages, to="anthropic")
    assert store.import_file(file_of(entry), to="anthropic", drop=True).added == 1
    assert hs.read_message(store.load(key("c")).messages[-1]).text == "text b"


@pytest.mark.parametrize(
    "entry",
    [
        CLAUDE,
        from_claude(
            attachments=[{"file_name": "a.txt", "extracted_content": "A list"}],
            files=[{"file_name": "a.txt"}],
            content=[{"type": "text", "text": ""}, {"type": "token_budget"}],
        ),
        from_claude(files=7, attachments=[None], content="text"),
        from_chatgpt(content={"content_type": "model_editable_context", "model_set_context": ""}),
        from_chatgpt(content={"content_type": "code", "language": "python", "text": ""}),
        from_chatgpt(content={"parts": [{"content_type": "audio_transcription", "text": "Hi"}]}),
        from_chatgpt(content=None, metadata={"attachments": 7, "user_context_message_data": 7}),
    ],
)
def test_a_chat_export_that_loses_nothing_needs_no_drop(store, entry):
    assert store.import_file(file_of(entry), to="anthropic").failures == []


ABOUT = {"about_user_message": "A beekeeper", "about_model_message": "Be brief"}
CONTEXT = {"user_profile": "A beekeeper", "user_instructions": "Be brief"}


@pytest.mark.parametrize(
    "content", [{"content_type": "user_editable_context", **CONTEXT}, {"parts": [""]}]
)
def test_chatgpts_custom_instructions_become_a_system_prompt(store, content):
    entry = from_chatgpt(content=content, metadata={"user_context_message_data": ABOUT})
    store.import_file(file_of(entry), to="openai-chat")
    prompt = store.load(key("c")).messages[1]
    assert prompt == {"role": "system", "content": "A beekeeper\n\nBe brief"}
