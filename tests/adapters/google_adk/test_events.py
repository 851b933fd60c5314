"""Events that skip part of the validation are the same as those that go through all of it."""

import pytest

import historystore as hs
from tests.support.stores import KEY

PARTS = [
    {},
    {"text": "Hi", "thought": True},
    {"text": "Hi", "thought": 1},
    {"text": "Hi", "thought_signature": "c2ln"},
    {"text": None},
    {"function_call": {"id": "1", "name": "find", "args": {"a": [1]}}},
    {"functionCall": {"name": "find"}},
    {"function_response": {"id": "1", "name": "find", "response": {}}},
    {"function_response": {"name": "find", "scheduling": "SILENT"}},
    {"inline_data": {"mime_type": "image/png", "data": "_-8="}},
]
USAGES = [
    {"prompt_token_count": 3, "total_token_count": 0},
    {"prompt_token_count": 3.0},
    {"prompt_tokens_details": [{"modality": "TEXT", "token_count": 3}]},
]


async def got(adk, store, *fields):
    messages = [{"id": "1", "author": "user", "timestamp": 1.0, **each} for each in fields]
    await store.with_schema(adk.SCHEMA).append(KEY, messages)
    return messages, (await adk.HistoryStoreSessionService(store).get_session(**adk.ids())).events


async def test_each_event_is_what_validation_makes_of_it(adk, store):
    fields = [{"content": {"role": "model", "parts": [part]}} for part in PARTS]
    fields += [{"content": {"parts": PARTS}}, {"content": {}}, {}]
    messages, events = await got(adk, store, *fields, *({"usage_metadata": u} for u in USAGES))
    for message, event in zip(messages, events, strict=True):
        validated = adk.Event.model_validate(message)
        assert event == validated
        assert event.model_dump_json(exclude_unset=True) == validated.model_dump_json(
            exclude_unset=True
        )


@pytest.mark.parametrize(
    "content",
    [{"role": 1}, {"parts": "Hi"}, {"parts": [{"text": 1}]}, {"parts": [{"function_call": []}]}],
)
async def test_what_validation_refuses_is_still_refused(adk, store, content):
    with pytest.raises(hs.UnreadableError, match="Message 1 of"):
        await got(adk, store, {}, {"content": content})
