"""Each dimension of the contract, past the round numbers at which services cap it."""

from __future__ import annotations

import os
import time
from contextlib import AbstractContextManager, suppress
from itertools import pairwise

from msgspec.structs import replace

import historystore as hs
from historystore.documents import DocumentDriver
from historystore.driver import Change, Commit, Query, Token

from ...conversation import HOUR, Conversation, expect_listed, hidden_key
from ...drivers import BareDriver, bare_driver, stored_heads
from ...lab import Lab
from ...rule import driver_rule
from .listings import verify_listings, verify_whole_store
from .tokens import skip_versions

_MIB = 2**20
_METADATA_BYTES = 256 * 1024
_NEARBY_SECONDS = 0.002  # a store that can write this fast has time for 1,000 users as well
_PAGE_CAUSE = "The service caps a page, by count or by bytes, and the driver takes it for the end."


def past_a_thousand(lab: Lab) -> int:
    """Past 1,000 and 1,024, and with more effort past 10,000."""
    return 1_030 if lab.effort == 1 else 10_030


def _item_bytes(driver: BareDriver) -> int | None:
    return driver.limits.item_bytes if isinstance(driver.unwrapped, DocumentDriver) else None


def _as_far_as_items_go(driver: BareDriver) -> AbstractContextManager[None]:
    """A head item names every slot and part, and `DocumentDriver` says so when no more fit."""
    return suppress(*[hs.TooLargeError] if _item_bytes(driver) else [])


def _verify_many_are_listed(lab: Lab, chats: list[Conversation], *limits: int) -> None:
    """Check the listings of the tenant, of the user "many", and of the user who comes last."""
    for limit in limits:
        verify_listings(lab, chats, "many", limit)
    driver, last = bare_driver(lab), chats[-1]
    expect_listed("a scan of the last user", stored_heads(driver.scan, *last.key[:2]), [last])


@driver_rule(_PAGE_CAUSE, slow=True)
def many_conversations(lab: Lab) -> None:
    """Listings are complete with over 1,000 conversations of a user, and many users and tenants."""
    count, tenant, timings = past_a_thousand(lab), lab.tenant(), list[float]()

    def created(*ids: str) -> Conversation:
        chat, began = Conversation(lab), time.monotonic()
        chat.key = hidden_key(*ids)
        head = chat.swap(chat.change(1, ttl=HOUR))
        timings.append(time.monotonic() - began)
        lab.callback(chat.driver.delete, chat.key, head)  # an erase would rely on the scan
        return chat

    chats = [created(tenant, "many", f"chat-{number}") for number in range(count)]
    users = count if min(timings) < _NEARBY_SECONDS else count // 8
    chats += [created(tenant, f"user-{number}", "chat") for number in range(users)]
    _verify_many_are_listed(lab, chats, 500, 3 * count)
    chats += [created(f"{tenant}-{number}", "user", "chat") for number in range(count // 10)]
    verify_whole_store(lab, chats, 500)


@driver_rule(_PAGE_CAUSE + " Or a column is too narrow for the head's values.", slow=True)
def large_heads(lab: Lab) -> None:
    """Metadata can be 256 KiB and a guard 1 kB, and listings of 5 MB of such heads are complete."""
    chats = [Conversation(lab, f"chat-{number}", "many") for number in range(20)]
    chats.append(Conversation(lab, "chat", "user"))
    room = (_item_bytes(chats[0].driver) or _MIB) - 16 * 1024
    size = min(_METADATA_BYTES + 100, max(0, room))  # with the core's envelope
    for chat in chats:
        chat.guard = chat.value(1_100)
        change = chat.change(1, ttl=HOUR)
        metadata = chat.value(size)
        chat.swap(replace(change, head=replace(change.head, metadata=metadata)))
    chat.append(chat.appending(1))
    chat.verify("with large metadata")
    _verify_many_are_listed(lab, chats, 500)


@driver_rule("A read, a write or a removal stops at the service's cap on rows.", slow=True)
def many_commits(lab: Lab) -> None:
    """A log of over 10,000 commits is written, read in any part, cut and deleted whole."""
    chat = Conversation(lab)
    chat.append(chat.appending(*[1] * 1_030))
    for count in (1_070, 8_000):
        change = chat.change(*[1] * count)
        commits = [replace(each, version=each.start) for each in change.commits]
        head = replace(change.head, version=commits[-1].version)
        chat.swap(replace(change, head=head, commits=commits, tokens=()))
    chat.verify("of a long log")
    for query in (
        Query(0, None, 3),
        Query(0, None, 1_500),
        Query(990, 2_100),
        Query(9_990, 10_010),
    ):
        chat.verify(f"for messages {query.span(10_100)} of a long log", query)
    chat.swap(chat.cut(1_200, 20_000))  # one long commit, within which any leftover would lie
    chat.verify("after a cut of thousands of commits")
    chat.delete()
    chat.swap(chat.change(30_000))
    chat.verify("of a new conversation at the key of a long one")


@driver_rule("A read, a write or a removal of slots stops at the service's cap.", slow=True)
def many_slots(lab: Lab) -> None:
    """Over 1,000 slots are set, read by name or all at once, and removed."""
    chat, names = Conversation(lab), [f"record/{number}" for number in range(past_a_thousand(lab))]
    with _as_far_as_items_go(chat.driver):
        for removal in ("slots", "reset", "delete"):
            chat.swap(replace(chat.change(1), slots={name: chat.value() for name in names}))
            if removal == "slots":
                chat.verify("with many slots")
                chat.verify("for many names", Query(slots=names))
                chat.verify("for the last name", Query(slots=[max(names)]))
                chat.swap(chat.touch(dict.fromkeys(names[1:])))
            elif removal == "reset":
                chat.swap(chat.restart(1))
            else:
                chat.delete()
                chat.swap(chat.change(1))
            chat.verify(f"after many slots went by {removal}")


@driver_rule("A read, a write or a removal of tokens stops at the service's cap.", slow=True)
def many_tokens(lab: Lab) -> None:
    """Of over 1,000 tokens the newest are found, and none outlasts a reset or a delete."""
    chat = Conversation(lab)
    chat.swap(chat.change(1))
    for removal in ("reset", "delete"):
        skip_versions(chat, past_a_thousand(lab))
        chat.verify("with many tokens")
        chat.verify("for the newest token", Query(token=chat.contents.tokens[-1].id))
        if removal == "delete":
            chat.delete()
        chat.swap(chat.restart(1))
        chat.verify(f"after many tokens went by {removal}")


@driver_rule("A column, an item or a reply is cut short at the service's cap on bytes.", slow=True)
def large_values(lab: Lab) -> None:
    """A commit and a slot can each be over 32 MiB, and with more effort 64 MiB."""
    chat = Conversation(lab)
    large = chat.value((33 if lab.effort == 1 else 64) * _MIB)
    chat.swap(chat.change(1, large, 1))
    chat.verify("with a large commit")
    with _as_far_as_items_go(chat.driver):
        slots = {"a": chat.value(), "b": large, "c": chat.value()}
        chat.swap(replace(chat.restart(1), slots=slots))
        chat.verify("with a large slot")
    if chat.driver.offers("append"):
        chat.delete()
        large = chat.value(17 * _MIB)
        chat.append(chat.appending(large, 1, state=large))
        chat.verify("after a large append")


@driver_rule("A counter is held in too few bits or a float, or padded to too few digits.")
def large_counters(lab: Lab) -> None:
    """Counters are exact and in order up to 2**31, sizes far past it, and none ever wraps round."""
    chat = Conversation(lab)
    bounds = [*(10**power for power in range(1, 10)), 2**15, 2**16, 2**24, 2**31 - 10]
    chat.swap(_ending_at(chat, sorted(bound + step for bound in bounds for step in (-1, 1))))
    chat.verify("with large counters")
    chat.append(chat.appending(1, 2))
    chat.verify("after an append onto large counters")
    for query in (Query(0, None, 4), Query(2**24, 2**24 + 2), Query(10**6 - 2, 10**6 + 2)):
        chat.verify(f"for start={query.start}, stop={query.stop}, last={query.last}", query)
    chat.swap(chat.cut(10**9 + 1, 1))
    chat.verify("after a cut at a large index")
    # No conversation gets to 2**31 messages, so a driver may raise an error, but not garble them.
    with suppress(Exception):
        if chat.driver.swap(
            chat.key, chat.head, change := _ending_at(chat, [2**31 + 1, 2**32 + 1])
        ):
            chat.contents = chat.contents.after(change)
    chat.verify("after a swap with counters past 32 bits")


def _ending_at(chat: Conversation, ends: list[int]) -> Change:
    """A change that adds commits with these ends, and with versions and sizes as large."""
    change = chat.change(1)
    commits = [
        Commit(end, start, end, 301 * end, chat.value())
        for start, end in pairwise([change.keep, *ends])
    ]
    last = commits[-1]
    head = replace(change.head, version=last.version, count=last.end, size=last.size)
    token = Token(os.urandom(12), last.version, last.end, b"")
    return replace(change, head=head, commits=commits, tokens=[token])
