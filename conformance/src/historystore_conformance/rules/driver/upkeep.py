"""The optional methods that must leave conversations as they are, and lapsed conversations."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import historystore as hs
from historystore.driver import Change, blank_head

from ...checks import Violation, expect, require
from ...conversation import HOUR, Contents, Conversation, fresh, now
from ...drivers import EVERYTHING, BareDriver, bare_driver, stored_heads
from ...lab import Lab
from ...rule import driver_rule


@contextmanager
def _harmless(lab: Lab, *methods: str) -> Iterator[list[Conversation]]:
    """Require the block to change no live conversation, be it old, empty or soon to lapse."""
    bare_driver(lab).must_offer(*methods)
    lapsing, old, empty = chats = [Conversation(lab, name) for name in ("lapsing", "old", "empty")]
    lapsing.swap(lapsing.change(2, 1, state=lapsing.value(), ttl=HOUR))
    old.swap(old.change(1, old.value(100_000), now=now() - 400 * 24 * HOUR))
    old.swap(old.touch({"record/a": old.value(100_000)}))
    empty.swap(Change(blank_head(fresh(), now(), empty.guard), 0, slots={"a": empty.value()}))
    yield chats
    subject = f"after {', '.join(methods)}"
    for chat in chats:
        chat.verify(subject)
    old.verify_listed(subject, lapsing, empty)


@driver_rule("Upkeep takes live data for a leftover, or the count that it returns is not one.")
def upkeep_harms_nothing(lab: Lab) -> None:
    """`sweep`, `tidy` and `catch_up` leave live conversations as they are."""
    driver, tenant = bare_driver(lab), lab.tenant()
    with _harmless(lab, "sweep", "tidy", "catch_up") as chats:
        for user in (None, "user", "nobody"):
            driver.catch_up(tenant, user)
            count = driver.sweep(tenant, user, now())
            require("what `sweep` returns", type(count) is int and count >= 0, "a count", count)
        for key in (lab.key(), *(chat.key for chat in chats)):
            driver.tidy(key)


@driver_rule("`provision` fails on what exists already, or drops it and creates it anew.")
def provision_can_repeat(lab: Lab) -> None:
    """`provision` on a store that is in use succeeds, and changes nothing."""
    with _harmless(lab, "provision"):
        BareDriver(lab.other).provision()


@driver_rule("`diagnose` returns something other than findings, or its probe touches real data.")
def diagnose_gives_findings(lab: Lab) -> None:
    """`diagnose` returns findings, and changes nothing."""
    with _harmless(lab, "diagnose"):
        for each in bare_driver(lab).diagnose():
            fits = isinstance(each, hs.Finding) and each.level in ("ok", "warning", "error")
            require("an item from `diagnose`", fits, "a Finding: ok, warning or error", each)


@driver_rule("`close` releases what other driver objects share, or fails when it is called again.")
def close_is_its_own(lab: Lab) -> None:
    """Closing a driver, even twice, leaves the data and other driver objects in working order."""
    with _harmless(lab, "close") as chats:
        closing = BareDriver(lab.open())
        closing.read(chats[0].key, EVERYTHING)
        closing.close()  # its store closes it again when the rule ends


@driver_rule("`translate` has a catch-all that promises too much, or assumes an error's fields.")
def translate_claims_only_what_it_knows(lab: Lab) -> None:
    """`translate` takes any error, and never says of a strange one that nothing was written."""
    driver = bare_driver(lab)
    driver.must_offer("translate")

    class StrangeError(Exception):
        pass

    for error in (OSError(), TimeoutError(), KeyError(1), ValueError("text"), RuntimeError()):
        known = driver.translate(error)
        fits = known is None or isinstance(known, hs.HistoryStoreError)
        require(f"the translation of {error!r}", fits, "a HistoryStoreError or None", known)
    known = driver.translate(StrangeError())
    fits = known is None or isinstance(known, hs.OutcomeUnknownError)
    require("the translation of an unknown error", fits, "None or OutcomeUnknownError", known)


@driver_rule("The service expires parts of a conversation apart, or hides a head that it keeps.")
def lapsed_is_whole_or_gone(lab: Lab) -> None:
    """A lapsed conversation is returned whole or not at all, and its key can be used again."""
    chat = Conversation(lab)
    chat.swap(chat.change(1, 2, state=chat.value()))
    chat.swap(chat.change(1, ttl=20_000))
    time.sleep(0.03)
    for _ in range(2):  # the service may remove it between the read and the swap
        listed = [key for key, _ in stored_heads(chat.driver.scan, *chat.key[:2])]
        if (answer := chat.driver.read(chat.key, EVERYTHING)) is None:
            chat.contents = Contents()
        else:  # an erase finds conversations by a scan, lapsed or not
            expect("a scan, while a lapsed conversation is stored", listed, [chat.key])
        chat.contents.verify("of a lapsed conversation", answer)
        if chat.driver.swap(chat.key, chat.head, change := chat.restart(9)):
            chat.contents = chat.contents.after(change)
            return chat.verify("of a new conversation at that key")
    raise Violation("a swap from what `read` gave for a lapsed conversation", "True", "False")


@driver_rule(
    "The service or `sweep` goes by a copy of the deadline, which a kind of write leaves as it "
    "was, or which is held in 32 bits."
)
def old_deadlines_are_void(lab: Lab) -> None:
    """After any write that lifts or puts off a deadline, nothing is removed at the old one."""
    year = 365 * 24 * HOUR
    renewals: dict[str, Callable[[Conversation], object]] = {
        "lifted by a swap": lambda chat: chat.swap(chat.touch(ttl=None)),
        "lifted by a reset": lambda chat: chat.swap(chat.restart(1)),
        "lifted by a delete": _create_again,
        "put off by an append": lambda chat: chat.append(chat.appending(1, ttl=HOUR)),
        # In seconds, these pass 2**31 and 2**32.
        "put off by 30 years": lambda chat: chat.swap(chat.touch(ttl=30 * year)),
        "put off by 100 years": lambda chat: chat.swap(chat.change(1, ttl=100 * year)),
    }
    chats = {name: Conversation(lab, name) for name in renewals}
    for name, chat in chats.items():
        with lab.within(1):
            chat.swap(chat.change(1, state=chat.value(), ttl=int(lab.unit * 1e6)))
            renewals[name](chat)
    time.sleep(lab.unit + 1.05)  # a service may count deadlines in whole seconds
    chat.driver.sweep(lab.tenant(), None, now())
    for name, each in chats.items():
        each.verify(f"past a deadline that was {name}")
    chat.verify_listed("past the old deadlines", *chats.values())


def _create_again(chat: Conversation) -> None:
    chat.delete()
    chat.swap(chat.change(1))
