"""Search the raw storage for removed text. The target's `dump` gives the suite that view."""

from __future__ import annotations

import os
import time
from base64 import b64encode, urlsafe_b64encode
from collections.abc import Callable, Iterable, Iterator, Mapping

from msgspec.structs import replace

import historystore as hs
from historystore.driver import Query

from ..checks import expect, present
from ..conversation import Conversation, now
from ..lab import Lab, said
from ..rule import NotApplicable, Promise, rule


def _forms(text: str) -> Iterator[bytes]:
    """The text as it is, in hex, and in base64 at each of the three alignments."""
    plain = text.encode()
    yield from (plain, plain.hex().encode(), plain.hex().upper().encode())
    for start in range(3):
        whole = plain[start : start + (len(plain) - start) // 3 * 3]
        yield from (b64encode(whole), urlsafe_b64encode(whole))


class _Search:
    """Marks stored values with random text, and looks for those marks."""

    def __init__(self, lab: Lab) -> None:
        self._dump = present("the dump", lab.session.target.dump)
        self._marks: dict[str, str] = {}

    def mark(self, what: str) -> str:
        return self._marks.setdefault(what, os.urandom(10).hex())

    def _found(self, kinds: Iterable[str]) -> list[str]:
        raw = [each.encode() if isinstance(each, str) else bytes(each) for each in self._dump()]
        forms = {what: set(_forms(self._marks[what])) for what in kinds}
        return [what for what in forms if any(form in each for form in forms[what] for each in raw)]

    def verify(self, removals: Mapping[str, tuple[Callable[[], object], list[str]]]) -> None:
        """Make each removal in turn, and require the kinds of text beside it to be gone."""
        visible = self._found(self._marks)
        for subject, (remove, gone) in removals.items():
            remove()
            expect(f"what the raw storage still holds after {subject}", self._found(gone), [])
        if not visible:
            raise NotApplicable("the dump shows no stored text, so it cannot show removed text")


@rule(Promise.GONE_IS_GONE, needs="dump", schedule="alone")
def after_driver_calls(lab: Lab) -> None:
    """What `swap`, `delete` or expiry removes is in no raw name or value, be it small or large."""
    if not lab.session.has("driver"):
        raise NotApplicable("only for stores with driver")
    for size in (12, 300_000):
        _remove_through_driver(lab, size)


def _remove_through_driver(lab: Lab, size: int) -> None:
    search, chat, other = _Search(lab), Conversation(lab), Conversation(lab, "other")

    def value(what: str) -> bytes:
        return chat.value(12 if "metadata" in what else size, search.mark(what))

    def fill(each: Conversation, of: str) -> list[str]:
        each.append(each.appending(value(f"{of} commit"), state=value(f"{of} old state")))
        each.swap(each.touch(metadata=value(f"{of} old metadata")))
        each.swap(each.touch({"state": value(f"{of} state")}, metadata=value(f"{of} metadata")))
        kinds = ["commit", "old state", "state", "old metadata", "metadata"]
        if each.driver.takes_bundles:
            lineage = each.swap(each.change(value(f"{of} commit that was bundled"))).lineage
            bundle = each.cut(1, value(f"{of} bundle"))
            each.swap(replace(bundle, head=replace(bundle.head, lineage=lineage)))
            kinds += "commit that was bundled", "bundle"
        return [f"{of} {kind}" for kind in kinds]

    deleted, reset = fill(chat, "the deleted"), fill(other, "the reset")
    lapsing = Conversation(lab, "lapsing")
    lapsed = fill(lapsing, "the lapsed")
    name = search.mark("a slot's name")
    chat.swap(
        replace(chat.change(value("a cut commit")), slots={name: value("a slot's old value")})
    )
    chat.swap(chat.touch({name: value("a removed slot")}))
    slot = ["a slot's name", "a slot's old value", "a removed slot"]
    search.verify(
        {
            "a cut": (lambda: chat.swap(chat.cut(1)), ["a cut commit"]),
            "a slot's removal": (lambda: chat.swap(chat.touch({name: None})), slot),
            "a reset": (lambda: other.swap(other.restart(1)), reset),
            "a delete": (chat.delete, deleted),
            "expiry and a sweep": (lambda: _expire(lapsing), lapsed),
        }
    )
    other.delete()


def _expire(chat: Conversation) -> None:
    """Let the service or `sweep` remove the conversation, and delete it only if neither does."""
    chat.swap(chat.touch(updated_at=now(), ttl=20_000))
    time.sleep(0.03)
    chat.driver.sweep(chat.key.tenant, None, now())
    if answer := chat.driver.read(chat.key, Query(for_write=True)):
        chat.driver.delete(chat.key, answer.head)
    chat.driver.sweep(chat.key.tenant, None, now())


@rule(Promise.GONE_IS_GONE, needs="dump", schedule="alone")
def after_store_calls(lab: Lab) -> None:
    """What a replace, a delete or an erase removes is in no raw name or value."""
    search, store = _Search(lab), lab.store

    def fill(key: hs.Key, of: str) -> list[str]:
        kinds = [f"{of} {kind}" for kind in ("message", "state", "metadata", "side record")]
        message, state, title, record = map(search.mark, kinds)
        store.append(key, said(message), expected=hs.EMPTY, state=state, metadata={"a": title})
        store.put_record(key, "note", record, expected=hs.EMPTY)
        return kinds

    key, erased = lab.key(), lab.key("leaver")
    of_key, of_erased = fill(key, "the deleted"), fill(erased, "the erased")
    store.append(key, said(search.mark("a replaced message")))
    search.verify(
        {
            "a replace": (
                lambda: store.replace(key, [], start=1, expected=hs.ANY),
                ["a replaced message"],
            ),
            "a delete": (lambda: store.delete(key), of_key),
            "an erase": (lambda: store.erase_user(*erased[:2]), of_erased),
        }
    )
