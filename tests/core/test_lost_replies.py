"""A write that is sent again never gives two different histories the same revision."""

import pytest

import historystore as hs
from tests.support.stores import KEY, said

WRITES = {"append": {}, "swap": {"metadata": {"title": "Hello"}}}


def once_after(driver, name, action):
    """Make the next call of a driver's method end with `await action(send_again)`."""
    method = getattr(driver, name)

    async def call(*args):
        setattr(driver, name, method)
        await method(*args)
        return await action(lambda: method(*args))

    setattr(driver, name, call)


@pytest.mark.parametrize("method", WRITES)
@pytest.mark.parametrize("key", [None, "request-1"])
@pytest.mark.parametrize("resent_by", ["the store", "the client library"])
def test_a_reader_keeps_nothing_of_a_conversation_that_was_deleted_before_a_retry(
    url, method, key, resent_by
):
    with hs.open(url) as writer, hs.open(url) as reader, hs.open(url) as remover:
        writer.append(KEY, said("secret"))
        seen = []

        async def delete_and_lose_the_reply(send_again):
            seen.append(reader.load(KEY))
            remover.delete(KEY)
            if resent_by == "the store":
                raise hs.OutcomeUnknownError("The reply was lost.")
            return await send_again()

        once_after(writer.driver, method, delete_and_lose_the_reply)
        head = writer.append(KEY, said("new"), idempotency_key=key, **WRITES[method])

        assert seen[0].messages == said("secret", "new")
        history = reader.load(KEY)
        assert (history.messages, history.revision) == (said("new"), head.revision)
        with pytest.raises(hs.ConflictError):
            reader.append(KEY, said("late"), expected=seen[0].revision)


@pytest.mark.parametrize("method", WRITES)
@pytest.mark.parametrize("key", [None, "request-1"])
def test_a_try_that_arrives_just_before_its_retry_gives_the_stored_revision(method, key):
    store = hs.open("memory://")
    store.append(KEY, said("first"))
    send, delayed = getattr(store.driver, method), []

    async def arrive_late(*args):
        if not delayed:
            delayed.append(args)
            raise hs.OutcomeUnknownError("No reply came in time.")
        assert await send(*delayed[0])
        return await send(*args)

    setattr(store.driver, method, arrive_late)
    head = store.append(KEY, said("second"), idempotency_key=key, **WRITES[method])
    history = store.load(KEY)
    assert (history.messages, history.revision) == (said("first", "second"), head.revision)
