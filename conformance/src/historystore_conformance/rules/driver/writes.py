"""`swap`, `delete` and `append`, one call at a time."""

from __future__ import annotations

from msgspec.structs import replace

import historystore as hs
from historystore.driver import Append, Change, Query, blank_head

from ...checks import blaming, expect, present
from ...conversation import HOUR, Conversation, fresh, now, starting
from ...drivers import BareDriver
from ...lab import Lab
from ...rule import NotApplicable, driver_rule


@driver_rule("A value is dropped, rounded, re-encoded or made by the driver, not stored as given.")
def swap_stores_all(lab: Lab) -> None:
    """`swap` stores a head, commits, slots and tokens exactly, whatever their bytes and names."""
    chat = Conversation(lab, "é" * 256 + "x" * 70)
    chat.verify("of an unknown key")
    change = chat.change(2, 1, ttl=100 * 365 * 24 * HOUR + 1)
    slots = {name: chat.value() for name in ("state", "record/$a.b", "\x1f" + "é" * 299)}
    head = replace(
        change.head, tag="\"t'ag\\", lineage="a.b-c_=".ljust(32, "x"), metadata=chat.value()
    )
    chat.swap(replace(change, head=head, slots=slots))
    chat.verify("after a first swap")
    chat.verify_listed("after a first swap")
    chat.swap(chat.change(1, now=now() - HOUR, note=b"", state=chat.value()))
    chat.verify("after a swap with the clock set back an hour")
    chat.swap(chat.change(*[1] * 9))
    chat.verify("with more than ten commits")
    chat.swap(chat.change())
    chat.verify("after a new version with no commit")
    chat.guard = chat.value()
    others = {"created_at": now() - 2 * HOUR, "guard": chat.guard, "metadata": b"", "ttl": None}
    chat.swap(replace(chat.touch(None, **others), frees=True))
    chat.verify("after a swap of the head alone")
    chat.verify_listed("after a swap of the head alone")
    if not chat.driver.readable:
        chat.swap(chat.touch({"empty": b""}))
        chat.verify("with an empty value in a slot")


@driver_rule("The condition is missing, or is on the version or revision and not the exact tag.")
def swap_compares_tags(lab: Lab) -> None:
    """`swap` and `delete` change nothing unless the stored tag is the base's."""
    chat = Conversation(lab)
    driver, key, creation = chat.driver, chat.key, chat.change(1, state=chat.value())
    expect("a swap from a head that is not there", driver.swap(key, creation.head, creation), False)
    expect("a delete of nothing", driver.delete(key, creation.head), False)
    chat.verify("after refused calls on an unknown key")
    old = chat.swap(creation)
    late, cut, restart = chat.change(1, state=chat.value()), chat.cut(0), chat.restart(1)
    current = chat.swap(chat.touch(tag=f"aB-{fresh()}"))
    expect("a second creation", driver.swap(key, None, creation), False)
    expect("a second creation, as a reset", driver.swap(key, None, restart), False)
    expect("a swap from an old tag of the same revision", driver.swap(key, old, late), False)
    expect("a delete at an old tag", driver.delete(key, old), False)
    for change in (replace(cut, slots={"state": None}, frees=True), restart):
        expect("a removal from an old tag", driver.swap(key, old, change), False)
    for tag in (current.tag.swapcase(), current.tag[:-1], current.tag.replace("-", "_")):
        alike, subject = replace(current, tag=tag), f"{tag!r}, when {current.tag!r} is stored"
        expect(f"a swap from the tag {subject}", driver.swap(key, alike, late), False)
        expect(f"a delete at the tag {subject}", driver.delete(key, alike), False)
    with blaming("A refused call has written or removed something before its check."):
        chat.verify("after refused calls")
    chat.delete()
    expect("a swap from the deleted head", driver.swap(key, current, late), False)
    expect("a reset from the deleted head", driver.swap(key, current, restart), False)
    chat.verify("after a delete")
    chat.swap(chat.change(2))
    expect("the delete, sent again", driver.delete(key, current), False)
    chat.verify("of a new conversation at that key")


@driver_rule("A removal misses commits, slots or tokens, or takes some that should stay.")
def swap_removes(lab: Lab) -> None:
    """`swap` drops the commits after `keep`, the slots set to None, and on a reset all the rest."""
    chat = Conversation(lab)
    slots = {name: chat.value() for name in ("a", "ab", "state")}
    chat.swap(replace(chat.change(2, 1, 3), slots=slots))
    chat.swap(replace(chat.cut(2), slots={"a": None, "never set": None}))
    chat.verify("after a cut")
    chat.swap(chat.change(2, 3))
    chat.verify("after a cut and new commits")
    chat.swap(chat.cut(2, 2, 3))
    chat.verify("after commits were replaced by others of the same ranges")
    chat.swap(chat.cut(0, 1))
    chat.verify("after a cut of every commit")
    chat.swap(replace(chat.touch({"state": None}), frees=True))
    chat.verify("after the removal of a slot alone")
    chat.swap(chat.restart(1, state=chat.value()))
    chat.verify("after a reset")
    chat.swap(chat.change(9))
    chat.verify("after a reset and a new commit")


@driver_rule("The driver drops or forgets commits only when the `lineage` changes.")
def swap_takes_bundles(lab: Lab) -> None:
    """With `takes_bundles`, `swap` puts other commits in place of the newest under one lineage."""
    chat = Conversation(lab)
    if not chat.driver.takes_bundles:
        raise NotApplicable("the driver takes no bundles")
    lineage = chat.swap(chat.change(2, 1, 3, 1, 2)).lineage
    chat.verify("before commits were joined")
    joining = chat.cut(2, 5, 2, 1)
    chat.swap(replace(joining, head=replace(joining.head, lineage=lineage)))
    chat.verify("after commits were joined")
    chat.verify("from the middle of joined commits", Query(4, 5))


@driver_rule("`delete` removes the head, and leaves commits, slots or tokens that then come back.")
def delete_removes_all(lab: Lab) -> None:
    """Nothing of a deleted conversation is listed, or returns with a new one at its key."""
    chat = Conversation(lab)
    first = chat.appending(1, 2, 3, state=chat.value(), ttl=HOUR)
    for create in (chat.append, lambda append: chat.swap(present("it", append.onto(None)))):
        chat.append(first)
        chat.swap(chat.touch({"record/a": chat.value()}, metadata=chat.value()))
        chat.delete()
        chat.verify("after a delete")
        chat.verify_listed("after a delete")
        create(chat.appending(9))
        chat.verify("of a new conversation at that key")
        chat.delete()


@driver_rule("A head at version 0, or with no commits, is taken for no conversation.")
def heads_need_no_messages(lab: Lab) -> None:
    """A head with no messages and no version is stored, listed and deleted like any other."""
    chat = Conversation(lab)
    blank = blank_head(fresh(), now(), chat.guard)
    chat.swap(Change(blank, 0, slots={"record/a": chat.value()}))
    chat.verify("with only a slot")
    chat.verify_listed("with only a slot")
    again = chat.driver.swap(chat.key, None, chat.restart(1))
    expect("a creation over a head with no messages", again, False)
    chat.append(chat.appending(1, expected=hs.EMPTY))
    chat.verify("after a first append")
    chat.swap(chat.cut(0))
    chat.verify("after a cut of every commit")
    chat.delete()
    chat.verify("after a delete")


@driver_rule("The driver trusts what it remembers, or an etag outlasts an append or a delete.")
def objects_agree(lab: Lab) -> None:
    """A second driver object sees each change at once, and cannot write from what it saw before."""
    chat = Conversation(lab)
    ours, theirs = chat.driver, BareDriver(lab.other)
    for rival in ("touched", "appended to", "rewritten", "re-created"):
        for call in ("swap", "delete", "append", "read"):
            seen, late = chat.swap(chat.change(1)), chat.change(1)
            chat.verify("before another object's write")
            chat.driver = theirs
            if rival == "re-created":
                chat.delete()
                chat.swap(chat.change(1))
            elif rival == "appended to":
                chat.append(chat.appending(1))
            else:
                chat.swap(chat.cut(0, 1) if rival == "rewritten" else chat.touch())
            chat.driver, subject = ours, f"that another object has {rival}"
            if call == "swap":
                expect(f"a swap of a head {subject}", ours.swap(chat.key, seen, late), False)
            elif call == "delete":
                expect(f"a delete of a head {subject}", ours.delete(chat.key, seen), False)
            elif call == "append":
                chat.append(chat.appending(1))
            chat.verify(f"of a conversation {subject}")
            chat.delete()


@driver_rule("`append` leaves out a check or a field of `Append.onto`.")
def append_or_decline(lab: Lab) -> None:
    """`append` does just what `Append.onto` says, once for each token, or nothing."""
    chat, taken = Conversation(lab), []
    chat.driver.must_offer("append")

    def declined(subject: str, append: Append) -> None:
        expect(f"an append {subject}", chat.driver.append(chat.key, append), None)
        chat.verify(f"after an append {subject}")

    def applied(subject: str, append: Append) -> Append:
        taken.append(chat.append(append))
        chat.verify(f"after an append {subject}")
        chat.verify_listed(f"after an append {subject}")
        return append

    declined("that may not create", chat.appending(1, may_create=False))
    declined("that expects a revision of nothing", chat.appending(1, expected="made-up"))
    first = applied("that creates", chat.appending(2, 1, expected=hs.EMPTY))
    applied("with a TTL and state", chat.appending(2, 1, ttl=HOUR, state=chat.value()))
    swapped = chat.change(1)
    chat.swap(swapped)
    head = chat.swap(chat.touch({"record/a": chat.value()}, metadata=chat.value()))
    declined("that expects the tag, not the revision", chat.appending(1, expected=head.tag))
    applied("that expects the revision", chat.appending(1, expected=head.revision, note=b""))
    applied("with new state and a new TTL", chat.appending(1, state=chat.value(), ttl=2 * HOUR))
    last = applied("from a slow clock", chat.appending(1, now=now() - HOUR // 2, may_create=False))
    declined("that is sent again", last)
    declined("with an earlier append's token", chat.appending(1, token=first.token))
    declined("with a swap's token", chat.appending(1, token=swapped.tokens[0].id))
    declined("under another guard", chat.appending(1, guard=chat.value(), state=chat.value()))
    declined("that expects no conversation", chat.appending(1, expected=hs.EMPTY))
    declined("that expects an old revision", chat.appending(1, expected=head.revision))
    declined("at the deadline", chat.appending(1, now=last.now + 2 * HOUR))
    declined(
        "with a TTL, after the deadline", chat.appending(1, now=now() + 3 * HOUR, ttl=9 * HOUR)
    )
    chat.delete()
    applied("that creates with a TTL and state", chat.appending(1, ttl=HOUR, state=chat.value()))
    if not any(taken):
        raise NotApplicable("the driver declines every append")


@driver_rule(
    "The TTL for a new conversation reaches an existing one, or a check of `append` is lost."
)
def start_gives_only_new_ones_the_ttl(lab: Lab) -> None:
    """`append_or_start` appends as `append` does, and gives its TTL only to what it creates."""
    chat, taken = Conversation(lab), False
    chat.driver.must_offer("append_or_start")
    for ttl in (None, 2 * HOUR):
        for subject in ("that creates", "to a conversation"):
            append = chat.appending(2, may_create=False, state=chat.value())
            change = present("its change", starting(append, HOUR, chat.head).onto(chat.head))
            if done := chat.driver.append_or_start(chat.key, append, HOUR):
                chat.note_appended(done, change)
                taken = True
                chat.verify(f"after `append_or_start` {subject}")
                for again in (append, chat.appending(1, may_create=False, guard=chat.value())):
                    done = chat.driver.append_or_start(chat.key, again, HOUR)
                    expect("`append_or_start` with a known token or another guard", done, None)
            else:
                chat.swap(change)
            chat.swap(chat.touch(ttl=ttl))
        chat.delete()
    if not taken:
        raise NotApplicable("the driver declines every append")
