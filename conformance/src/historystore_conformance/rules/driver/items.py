"""The primitives of a `DocumentDriver`, and the parts that it must not leave behind."""

from __future__ import annotations

import os
import time
from collections.abc import Collection
from statistics import median
from typing import Any

from msgspec.structs import replace

from historystore.documents import DocumentDriver, HeadItem, Manifest

from ...checks import blaming, expect, present, require, require_separate
from ...conversation import HOUR, Conversation, expect_same, now
from ...drivers import BareDriver
from ...lab import Lab
from ...races.scenes import item_name
from ...rule import NotApplicable, driver_rule
from .ids import alike_conversations
from .listings import FOREIGN_HEADS, verify_listings
from .scale import past_a_thousand

_QUICK_PUT = 0.001  # seconds: a store this fast has time for over 1,000 places
_MANIFEST_CAUSE = "The manifest is not stored whole. Store what `encode_manifest` gives."


class _Place:
    """The items of one conversation."""

    def __init__(self, chat: Conversation) -> None:
        self.chat = chat
        self.driver: BareDriver = self.chat.driver
        if not isinstance(self.driver.unwrapped, DocumentDriver):
            raise NotApplicable("only for a DocumentDriver")
        self.place = self.driver.place(self.chat.key)

    def item(self, known: HeadItem | None = None) -> HeadItem | None:
        item: HeadItem | None = self.driver.get_head(self.place, known, True)
        return item

    def put_placeholder(self, etag: str | None, epoch: str = "") -> str | None:
        item = HeadItem(None, None, Manifest(epoch or item_name()), etag)
        new: str | None = self.driver.put_head(self.place, item, {})
        return new

    def put_parts(self, count: int, size: int = 8) -> dict[str, bytes]:
        """Store parts that nothing names, as a write that was interrupted does."""
        parts = {item_name(): os.urandom(size) for _ in range(count)}
        self.driver.put_parts(self.place, parts)
        return parts

    def named(self) -> set[str]:
        item = self.item()
        return item.manifest.parts() if item and item.manifest else set()

    def require_no_spare(self, subject: str, known: Collection[str]) -> None:
        """`known` are asked for by id too, as a faulty `list_parts` hides its own leftovers."""
        named = self.named()
        spare = set(self.driver.list_parts(self.place)) - named
        if unnamed := [id for id in known if id not in named]:
            spare |= set(self.driver.get_parts(self.place, unnamed))
        require(f"how many unnamed parts are left {subject}", not spare, "0", len(spare))


@driver_rule("A write of the head item has no condition, or its etag starts again after a delete.")
def head_items_are_conditional(lab: Lab) -> None:
    """`put_head` and `delete_head` apply only at the stored etag, which never comes back."""
    here, etags = _Place(Conversation(lab)), list[str]()
    driver, place = here.driver, here.place
    expect("the head item of an unused place", here.item(), None)
    for _ in range(2):
        left = here.item()  # by the first round, if the service cannot delete conditionally
        epoch = item_name()
        first = present("a first put", here.put_placeholder(left.etag if left else None, epoch))
        known = present("the placeholder", here.item())
        expect("its key, head and etag", [known.key, known.head, known.etag], [None, None, first])
        with blaming(_MANIFEST_CAUSE):
            expect("its manifest", known.manifest, Manifest(epoch))
        here.chat.verify("of a placeholder")
        here.chat.verify_listed("beside a placeholder")
        expect("a put that expects no item", here.put_placeholder(None), None)
        second = present("a put at the stored etag", here.put_placeholder(first))
        expect("the etag after a put", present("the item", here.item(known)).etag, second)
        expect("a put at an old etag", here.put_placeholder(first), None)
        if driver.deletes_conditionally:
            expect("a delete at an old etag", driver.delete_head(place, first), False)
            expect("a delete at the stored etag", driver.delete_head(place, second), True)
            expect("a put at the etag of a deleted item", here.put_placeholder(second), None)
        etags += first, second
    require("the etags of four writes", len(set(etags)) == len(etags), "all different", etags)


@driver_rule("A page that is short because its placeholders were left out is taken for the end.")
def listings_pass_over_placeholders(lab: Lab) -> None:
    """Listings are complete however many placeholders lie between the heads."""
    places = [_Place(Conversation(lab, f"chat-{number:02}")) for number in range(16)]
    chats = [each.chat for each in places[3::4]]
    for each in places:
        if each.chat in chats:
            each.chat.swap(each.chat.change(1, ttl=HOUR))
        else:
            each.put_placeholder(None)
    verify_listings(lab, chats, "user", 2)


@driver_rule("Parts are found by a prefix, a pattern or a folded form of their place.", slow=True)
def places_are_exact(lab: Lab) -> None:
    """The parts of keys that look alike are listed apart, and `sweep` finds each of the places."""
    places = list(map(_Place, alike_conversations(lab)))
    parts = [each.put_parts(1) for each in places]
    owners = {id: each.chat.key for each, own in zip(places, parts, strict=True) for id in own}
    for each in places:
        for id in each.driver.list_parts(each.place):
            require_separate(each.chat.key, owners.get(id))
    for tenant in {each.chat.key.tenant for each in places}:
        places[0].driver.sweep(tenant, None, now())
    with blaming("`places_to_sweep` does not give back just what `place` gave for these ids."):
        for each, own in zip(places, parts, strict=True):
            each.require_no_spare(f"at {each.chat.key!a:.200} after a sweep", own)


@driver_rule(
    "A batch call ignores what the service left unprocessed, or `item_bytes` is too high.",
    slow=True,
)
def parts_are_complete(lab: Lab) -> None:
    """Over 1,000 parts, and items as large as `item_bytes`, are stored, listed and removed."""
    here, neighbour = _Place(Conversation(lab)), _Place(Conversation(lab, "chat2"))
    driver, place, limits = here.driver, here.place, here.driver.limits
    others = neighbour.put_parts(1)
    parts = here.put_parts(past_a_thousand(lab))
    # Together they pass the 16 MB at which services cap a batch.
    size = min(limits.item_bytes, 17 * 2**20)
    parts |= here.put_parts(min(1 + 17 * 2**20 // size, 300), size)
    expect_same("the parts read", driver.get_parts(place, [*parts, *others]), parts)
    listed = dict.fromkeys(driver.list_parts(place))
    expect_same("the parts listed", listed, dict.fromkeys(parts))
    driver.delete_parts(place, [*others, *parts])
    here.require_no_spare("after `delete_parts`", list(parts)[::50])
    expect_same("another place's parts", driver.get_parts(neighbour.place, list(others)), others)
    change = here.chat.change(1)
    manifest = Manifest(item_name(), slots={"a": os.urandom(min(size, 2**23) - 100)})
    etag = driver.put_head(place, HeadItem(here.chat.key, change.head, manifest), {})
    expect("a full head item", here.item(), HeadItem(here.chat.key, change.head, manifest, etag))


@driver_rule("`delete_parts` or `list_parts` misses some, or an override skips the clean-up.")
def removals_leave_no_parts(lab: Lab) -> None:
    """After a cut, a slot's removal, a reset or a delete, every stored part is still named."""
    here = _Place(Conversation(lab))
    chat, limits = here.chat, here.driver.limits
    size = max(limits.recent_bytes, limits.slot_bytes) + 1
    removals = {
        "a cut": lambda: chat.swap(chat.cut(0)),
        "a slot's removal": lambda: chat.swap(chat.touch({"a": None})),
        "a reset": lambda: chat.swap(chat.restart(1)),
        "a delete": chat.delete,
    }
    for subject, remove in removals.items():
        change = chat.change(chat.value(size), chat.value(size), 1)
        chat.swap(replace(change, slots={"a": chat.value(size)}))
        known = here.named() | here.put_parts(1).keys()
        remove()
        here.require_no_spare(f"after {subject}", known)
        chat.verify(f"after {subject}")


@driver_rule(
    "`places_to_sweep` misses places with no head or no part, stops after a page, or pages by an "
    "offset, which the sweep's own deletes move.",
    slow=True,
)
def sweep_finds_spare_parts(lab: Lab) -> None:
    """`sweep` removes the parts and placeholders of interrupted writes from all of its scope."""
    live, reserved, vacant = (_Place(Conversation(lab, name)) for name in ("live", "res", "vac"))
    outside, driver = _Place(Conversation(lab, user="user2")), live.driver
    live.chat.swap(live.chat.change(1))
    reserved.put_placeholder(None)
    vacant.put_placeholder(None)
    others = outside.put_parts(1)
    with blaming("`places_to_sweep` takes a tenant of None for an id, and not for every tenant."):
        found = driver.wait(_is_among_all(driver.unwrapped, outside.place))
        require("the places to sweep in the whole store", found, "each with a part", "one too few")
    # The first place alone fills a page of a listing of parts.
    spare = {live: live.put_parts(past_a_thousand(lab)), reserved: reserved.put_parts(1)}
    timings = list[float]()
    while len(spare) < 112 or (median(timings) < _QUICK_PUT and len(spare) < 1_100):
        each, began = _Place(Conversation(lab, f"chat-{len(spare)}")), time.monotonic()
        spare[each] = each.put_parts(1)
        timings.append(time.monotonic() - began)
    driver.sweep(lab.tenant(), "user", now())
    for each, parts in spare.items():
        left = driver.get_parts(each.place, list(parts)[::50])
        require(f"the spare parts of {each.chat.key} after a sweep", not left, "none", list(left))
    if driver.deletes_conditionally:
        expect("a placeholder with no parts, after a sweep", vacant.item(), None)
    live.chat.verify("after a sweep")
    driver.sweep(lab.tenant(), None, now())
    outside.require_no_spare("after a sweep of the tenant", others)


async def _is_among_all(driver: Any, place: object) -> bool:
    """Only list them, since the rest of the store is not the suite's to sweep."""
    others = set()
    async for each in driver.places_to_sweep(None, None):
        others.add(each)
        if each == place or len(others) > FOREIGN_HEADS:
            return True
    return False
