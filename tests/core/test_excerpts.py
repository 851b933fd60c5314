"""Metadata that quotes messages leaves with any write that drops or changes one."""

import pytest
from msgspec.structs import replace

import historystore as hs
from historystore.memory import MemoryDriver
from tests.support.stores import KEY, said

METADATA = {"title": "Trip", "excerpt:first": "hunter2", "excerpt:last": "bye"}


@pytest.fixture
def chat():
    store = hs.open("memory://")
    store.append(KEY, said("hunter2", "bye"), metadata=METADATA)
    return store


def test_an_edit_removes_excerpts_and_no_other_metadata(chat):
    assert chat.edit(KEY, 0, said("-")[0], expected=hs.ANY).metadata == {"title": "Trip"}


def test_a_replace_can_set_one_anew(chat):
    head = chat.replace(KEY, said("hi"), start=0, expected=hs.ANY, metadata={"excerpt:last": "hi"})
    assert head.metadata == {"title": "Trip", "excerpt:last": "hi"}


def test_writes_that_drop_nothing_keep_them(chat):
    chat.replace(KEY, said("more"), start=2, expected=hs.ANY)
    chat.compact(KEY, said("summary"), expected=hs.ANY)
    assert chat.append(KEY, said("again")).metadata == METADATA


def test_damaged_metadata_does_not_stand_in_the_way_of_a_redaction(chat):
    class Damaging(MemoryDriver):
        async def read(self, key, query):
            found = await super().read(key, query)
            return found and replace(found, head=replace(found.head, metadata=b"damaged"))

    (driver := Damaging()).conversations = chat.driver.conversations
    store = hs.Store(driver, on_unreadable="skip")
    store.edit(KEY, 0, said("-")[0], expected=hs.ANY)
    assert store.load(KEY).messages == said("-", "bye")
