"""How long tokens last, and what a driver must say once it has dropped some."""

from __future__ import annotations

import os

from msgspec.structs import replace

import historystore as hs
from historystore.driver import TOKEN_WINDOW, Append, Query, Token

from ...checks import expect, present, require
from ...conversation import HOUR, Conversation, now
from ...drivers import EVERYTHING, BareDriver
from ...lab import Lab
from ...rule import NotApplicable, driver_rule


@driver_rule(
    "Tokens are dropped too soon: by one version, by a cut, or by counting all changes. Or a read "
    "or a write of many tokens stops at the service's cap."
)
def tokens_outlast_the_window(lab: Lab) -> None:
    """A token is still found, and still stops an append, after 256 later versions."""
    chat = Conversation(lab)
    first = chat.appending(1, now=now() - 30 * 24 * HOUR)
    chat.append(first)
    skip_versions(chat, TOKEN_WINDOW - 4)
    for _ in range(3):
        chat.swap(chat.touch({"record/a": chat.value()}))
    chat.swap(chat.cut(0, 1))
    chat.swap(chat.change())
    for _ in range(2):
        chat.append(chat.appending(1))
    subject = f"{TOKEN_WINDOW} versions later"
    chat.verify(f"for a token, {subject}", Query(token=first.token, for_write=True))
    chat.verify(subject)
    again = chat.driver.append(chat.key, replace(first, now=now()))
    expect(f"the first append, sent again {subject}", again, None)
    other = Conversation(lab, "other")
    other.append(other.appending(1, token=first.token))
    other.verify("of another conversation with that token")
    other.delete()
    chat.verify("after the other conversation's delete", Query(token=first.token))


def skip_versions(chat: Conversation, count: int) -> None:
    """Add many versions and their tokens in one swap, as a copy from another store does."""
    head = present("the head", chat.head)
    versions = range(head.version + 1, head.version + count + 1)
    tokens = [Token(os.urandom(9), version, head.count, b"") for version in versions]
    change = chat.touch(version=versions[-1], updated_at=now())
    chat.swap(replace(change, head=replace(change.head, revision=change.head.tag), tokens=tokens))


@driver_rule(
    "Tokens are dropped without raising `Snapshot.forgotten` to the latest of their times, so an "
    "append whose reply is lost can be stored twice.",
    slow=True,
)
def dropped_tokens_are_reported(lab: Lab) -> None:
    """Once an append's token is dropped, `Snapshot.forgotten` is no earlier than that append."""
    chat = Conversation(lab)
    chat.driver.must_offer("append")
    if _loses_no_reply(chat.driver):
        raise NotApplicable("the driver's translate says that a timeout wrote nothing")
    appends = list[Append]()

    def write(count: int, ahead: int = 0) -> None:
        for _ in range(count):
            if chat.append(append := chat.appending(1, now=now() + ahead)):
                appends.append(append)

    write(2)
    write(1, ahead=HOUR // 60)  # from a fast clock, so the latest time is not the last one dropped
    write(TOKEN_WINDOW + 50)
    if not appends:
        raise NotApplicable("the driver declines every append")
    _verify_forgotten(chat, appends)
    write(1, ahead=HOUR // 30)  # later still, so that the swap which drops it must report it too
    skip_versions(chat, 4 * TOKEN_WINDOW)
    _verify_forgotten(chat, appends)
    chat.swap(chat.touch({"record/a": chat.value()}))
    _verify_forgotten(chat, appends)
    write(3)
    chat.swap(chat.cut(1, 1))
    chat.driver.tidy(chat.key)
    chat.driver.sweep(*chat.key[:2], now())
    chat.driver = BareDriver(lab.other)
    _verify_forgotten(chat, appends)


def _loses_no_reply(driver: BareDriver) -> bool:
    """True of a local file, say: a failure is known at once, so no append is ever in doubt."""
    errors = TimeoutError(), ConnectionResetError()
    return all(isinstance(driver.translate(each), hs.UnavailableError) for each in errors)


def _verify_forgotten(chat: Conversation, appends: list[Append]) -> None:
    everything = present("the answer", chat.driver.read(chat.key, EVERYTHING))
    chat.contents.verify("after many appends", everything)
    kept = {bytes(token.id) for token in everything.tokens}
    dropped = [append for append in appends if append.token not in kept]
    for append in (appends[0], max(dropped or appends, key=lambda each: each.now)):
        query = Query(token=append.token, for_write=True)
        answer = present("the answer", chat.driver.read(chat.key, query))
        if append.token not in [token.id for token in answer.tokens]:
            subject, least = "`forgotten` beside a dropped token", f"{append.now} or later"
            require(subject, answer.forgotten >= append.now, least, answer.forgotten)
