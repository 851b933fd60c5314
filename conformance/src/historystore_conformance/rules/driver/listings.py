"""`scan`, `expired`, `recent` and `recent_in_tenant`."""

from __future__ import annotations

import string
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import cycle, islice

import historystore as hs
from historystore.driver import Query

from ...checks import Violation, blaming, describe, expect, require
from ...conversation import HOUR, Conversation, expect_listed, now
from ...drivers import BareDriver, Entry, bare_driver, stored_heads
from ...lab import Lab
from ...rule import NotApplicable, driver_rule

# These sort differently by code point, by UTF-16, by a collation, and when joined to another id.
_NAMES = ["B", "a", "a b", "é", "\uffff", "😀"]
FOREIGN_HEADS = 500


def _created(lab: Lab, users: Sequence[str], **fields: int) -> list[Conversation]:
    chats = [Conversation(lab, name, user) for name, user in zip(cycle(_NAMES), users)]
    for chat in chats:
        chat.swap(chat.change(1, **fields))
    return chats


def _outsider(lab: Lab, user: str, **fields: int) -> Conversation:
    """A conversation in a tenant whose name begins with the rule's own."""
    chat = Conversation(lab, "outside", user, "@2")
    chat.swap(chat.change(1, **fields))
    return chat


def _ours_among_all(lab: Lab, entries: Iterator[Entry], count: int) -> list[Entry] | None:
    """The rule's own entries in a listing of the whole store, unless too many others are there."""
    with suppress(hs.UnreadableError):  # a shared server may hold what this release cannot read
        everyone = list(islice(entries, count + FOREIGN_HEADS))
        if len(everyone) < count + FOREIGN_HEADS:
            return [entry for entry in everyone if entry[0].tenant.startswith(lab.tenant())]
    return None


def verify_whole_store(lab: Lab, chats: Sequence[Conversation], limit: int) -> None:
    entries = stored_heads(bare_driver(lab).scan, None, None, limit=limit)
    if (ours := _ours_among_all(lab, entries, len(chats))) is not None:
        expect_listed("a scan of the whole store", ours, chats)


@driver_rule("The cursor is an offset or depends on what writes change, or a short page ends it.")
def scan_lists_once(lab: Lab) -> None:
    """`scan` lists each head once, whatever is created, written to or deleted meanwhile."""
    chats, driver, tenant = _created(lab, "uvuvuwwuw"), bare_driver(lab), lab.tenant()
    outsider = _outsider(lab, "u")
    for user, limit in (("u", 2), ("w", 1), (None, 1), (None, len(chats))):
        scope = [chat for chat in chats if user in (None, chat.key.user)]
        entries = stored_heads(driver.scan, tenant, user, limit=limit)
        expect_listed(f"a scan of user {user!r} by {limit}", entries, scope)
    verify_whole_store(lab, [*chats, outsider], 7)
    by_key, seen = {chat.key: chat for chat in chats}, list[hs.Key]()
    for key, _ in stored_heads(driver.scan, tenant, None, limit=2):
        require("a key in a scan under writes", key not in seen, "one not yet listed", key)
        if key in by_key:
            seen.append(key)
            _disturb(lab, len(seen), by_key[key], chats)
    expect("the keys that a scan under writes missed", sorted(by_key.keys() - seen), [])


def _disturb(lab: Lab, step: int, listed: Conversation, chats: list[Conversation]) -> None:
    """Make the writes that move a cursor which is an offset, a time or a row that must exist."""
    if step <= 2:
        listed.delete()
    elif step in (3, 5):
        for chat in (each for each in chats if each.head):
            chat.append(chat.appending(1, now=now() + (step - 4) * HOUR))
    elif step == 7:
        _created(lab, "aaz")


@driver_rule("The cursor is trusted: it replaces the scope, or is parsed without a check.")
def cursors_are_checked(lab: Lab) -> None:
    """A cursor works twice and on any driver object, and a foreign or bad one shows no outsider."""
    chats, driver, tenant = _created(lab, "uuuvvw"), bare_driver(lab), lab.tenant()
    outsider, cursors = _outsider(lab, "u"), []
    for user in (None, "u", "v"):
        first = driver.scan(tenant, user, None, 1)
        scope = [chat for chat in chats if user in (None, chat.key.user)]
        with blaming("The cursor names something that one driver object keeps in memory."):
            for each in (driver, driver, BareDriver(lab.other)) if first.cursor else ():
                rest = stored_heads(each.scan, tenant, user, cursor=first.cursor)
                expect_listed("a scan that uses a cursor again", [*first.heads, *rest], scope)
        cursors += [first.cursor] if first.cursor else []
    for cursor in cursors:
        for ids in ((tenant, "v"), (tenant, "w"), (outsider.key.tenant, None), (tenant[:-1], None)):
            _listed_after(driver, cursor, *ids)
    nonsense = ["!", "~~~~", "-1", "{}", "e30=", "null", "../..", "a\x00b", "😀" * 700]
    counts = [_listed_after(driver, cursor, tenant, None) for cursor in nonsense]
    for cursor in cursors[:1]:
        _listed_after(driver, cursor[: len(cursor) // 2], tenant, None)
    # Any text can be a position in a listing, but not all of these can be before the first head.
    if min(counts) == len(chats):
        raise Violation(
            "cursors that make no sense", "InvalidInputError", "the whole listing again"
        )


def _listed_after(driver: BareDriver, cursor: str, tenant: str, user: str | None) -> int:
    """How many heads follow a cursor that this listing never gave."""
    subject = f"a scan of {(tenant, user)} after the cursor {cursor!a:.80}"
    try:
        keys = [key for key, _ in stored_heads(driver.scan, tenant, user, cursor=cursor)]
    except hs.InvalidInputError:
        return 0
    except Violation:
        raise
    except Exception as error:
        raise Violation(subject, "InvalidInputError", describe(error)) from error
    for key in keys:
        require(subject, key.tenant == tenant and user in (None, key.user), "no other scope", key)
    return len(keys)


@driver_rule("The index of deadlines misses a kind of write, or its cursor is an offset or a time.")
def expired_lists_all(lab: Lab) -> None:
    """`expired` lists each lapsed head of its tenant, while those already listed are deleted."""
    driver, tenant, moment = bare_driver(lab), lab.tenant(), now()
    driver.must_offer("expired")
    chats, lapse = _created(lab, "uvuvuw", ttl=HOUR), {"now": moment, "ttl": 200_000}
    chats[0].append(chats[0].appending(1, **lapse))
    chats[1].swap(chats[1].restart(1, **lapse))
    for chat in chats[2:]:
        chat.swap(chat.touch(updated_at=moment, ttl=lapse["ttl"]))
    chats += _created(lab, "x", **lapse)
    appended, started = Conversation(lab, "appended"), Conversation(lab, "started")
    appended.append(appended.appending(1, **lapse))
    driver.append_or_start(started.key, started.appending(1, may_create=False), lapse["ttl"])
    chats += appended, started
    outsider = _outsider(lab, "u", **lapse)
    time.sleep(1.25)  # a service may count deadlines in whole seconds
    for key, head in stored_heads(driver.expired, tenant, now(), limit=2):
        require("a key from `expired`", key.tenant == tenant, "one in the tenant", key)
        driver.delete(key, head)
    everywhere = _ours_among_all(lab, stored_heads(driver.expired, None, now()), 1)
    if everywhere is not None and outsider.key not in dict(everywhere):
        chats.append(outsider)  # which is in order only if the service has removed it itself
    left = [chat.key for chat in chats if driver.read(chat.key, Query(for_write=True))]
    expect("the lapsed conversations that are stored, and were not listed", left, [])


def recency(key: hs.Key, updated_at: int, *, in_tenant: bool) -> tuple[object, ...]:
    """A head's place in `recent`, or in `recent_in_tenant`."""
    return (updated_at, *key[1 if in_tenant else 2 :])


def verify_recent(
    listing: Callable[..., Sequence[Entry] | None],
    scope: tuple[str, ...],
    chats: Sequence[Conversation],
    limit: int,
) -> bool:
    """Page through one of the two listings by recency. Return False if there is no index."""
    subject, in_tenant, found = f"the newest of {scope} by {limit}", len(scope) == 1, list[Entry]()

    def place(entry: Entry) -> tuple[object, ...]:
        return recency(entry[0], entry[1].updated_at, in_tenant=in_tenant)

    while len(found) <= len(chats):
        if (batch := listing(*scope, place(found[-1]) if found else None, limit)) is None:
            return False
        require(f"a batch of {subject}", len(batch) <= limit, f"at most {limit}", len(batch))
        found += [(key, head) for key, head in batch]
        if len(batch) < limit:
            break
    expect_listed(subject, found, chats)
    places = list(map(place, found))
    expect(f"the order of {subject}", places, sorted(places, reverse=True))
    return True


def verify_listings(lab: Lab, chats: Sequence[Conversation], user: str, limit: int) -> None:
    """Check each listing of the tenant and of `user`. All the heads have a TTL of an hour."""
    driver, tenant = bare_driver(lab), lab.tenant()
    of_user = [chat for chat in chats if chat.key.user == user]
    for whose, scope in ((user, of_user), (None, chats)):
        entries = stored_heads(driver.scan, tenant, whose, limit=limit)
        expect_listed(f"a scan of user {whose!r} by {limit}", entries, scope)
    verify_recent(driver.recent, (tenant, user), of_user, limit)
    verify_recent(driver.recent_in_tenant, (tenant,), chats, limit)
    if driver.offers("expired"):  # the default is the scan above
        lapsed = list(stored_heads(driver.expired, tenant, now() + 2 * HOUR, limit=limit))
        if lapsed:  # a driver that goes by its server's clock lists none of them yet
            expect_listed(f"`expired` by {limit}", lapsed, chats)


def _follows_writes(lab: Lab, method: str, users: Sequence[str]) -> None:
    driver, moment = bare_driver(lab), now()
    driver.must_offer(method)
    chats = _created(lab, users, now=moment)
    scope = (lab.tenant(), users[0]) if method == "recent" else (lab.tenant(),)
    _outsider(lab, users[0])
    if method == "recent":
        _created(lab, [users[0] + "2"])
    if not verify_recent(getattr(driver, method), scope, chats, 2):
        raise NotApplicable(f"the driver's {method} returns None")
    chats[0].append(chats[0].appending(1, now=moment + 1))
    chats[1].swap(chats[1].change(1, now=moment + 2))
    chats[2].swap(chats[2].touch(metadata=chats[2].value()))
    chats[3].swap(chats[3].change(1, now=moment - 1))
    chats[4].delete()
    chats[5].swap(chats[5].restart(1, now=10**15 - 1))  # one digit shorter than today's times
    for limit in (1, 99):
        verify_recent(getattr(driver, method), scope, chats, limit)


_RECENT_CAUSE = "Ties are not broken by code point, `before` is not strict, or the index is stale."


@driver_rule(_RECENT_CAUSE)
def recent_is_ordered(lab: Lab) -> None:
    """`recent` gives a user's current heads, down by time and then by the id's code points."""
    _follows_writes(lab, "recent", "uuuuuu")


@driver_rule(_RECENT_CAUSE)
def recent_in_tenant_is_ordered(lab: Lab) -> None:
    """`recent_in_tenant` gives a tenant's current heads, down by time, user and conversation."""
    users = ["a!", "B", "\uffff", "😀", "é", "a b", "a", "a", "a", "a b"]
    _follows_writes(lab, "recent_in_tenant", users)


@driver_rule("A cursor or `before` holds ids that are not escaped, or are trimmed or cut short.")
def cursors_hold_any_id(lab: Lab) -> None:
    """A listing can go on from any key, whatever its ids hold."""
    marks = f" {string.punctuation}%41\u2028😀"
    ids = [f"{marks} ", f"{marks}  ", *(marks + "é" * 230 + end for end in "ab")]
    chats = [Conversation(lab, name, user) for user in ids[1:3] for name in ids]
    moment = now()
    for chat in chats:
        chat.swap(chat.change(1, now=moment, ttl=HOUR))
    verify_listings(lab, chats, chats[0].key.user, 1)
