"""Messages keep their ids and times: edits, items that are put back, and imports."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

import historystore as hs

from ..checks import expect, present, refused, require
from ..lab import Lab, said
from ..rule import Promise, rule


def items_of(store: hs.HistoryStore, key: hs.Key) -> list[hs.Item]:
    return store.page(key, limit=1000).items


def _identities(items: Iterable[hs.Item]) -> list[object]:
    return [(item.id, item.created_at, item.stamp) for item in items]


@rule(Promise.PROTOCOL, needs="editing")
def ids_are_never_reused(lab: Lab) -> None:
    """A message keeps its id while it stays, and one that takes its place gets another."""
    key = lab.conversation(said(1, 1), said(1))
    old = [item.id for item in items_of(lab.store, key)]
    lab.store.replace(key, said(1, 1), start=1, expected=hs.ANY)
    new = [item.id for item in items_of(lab.other, key)]
    expect("the id of the message that stayed", new[0], old[0])
    require("the ids", len({*old, *new}) == 5, "five different ones", [old, new])


@rule(Promise.NO_LOST_TURN, needs="editing")
def edit_changes_one_message(lab: Lab) -> None:
    """`edit` makes a new version in which one message differs, and all keep their ids and times."""
    key, texts = lab.conversation(said(0), said(1, 2, 3), said(4)), [0, 1, 2, 3, 4]
    before = items_of(lab.store, key)
    for index in (2, 0, 4):
        old, texts[index] = present("the head", lab.other.head(key)), -1
        head = lab.store.edit(key, index, said(-1)[0], expected=old.revision)
        expect("version and count", (head.version, head.message_count), (old.version + 1, 5))
        with refused("an edit at an old revision", hs.ConflictError):
            lab.other.edit(key, 1, said("lost")[0], expected=old.revision)
        lab.holds("after an edit", key, said(*texts))
        expect("ids, times and stamps", _identities(items_of(lab.other, key)), _identities(before))
    with refused("an edit past the end", hs.InvalidInputError):
        lab.store.edit(key, 5, said("lost")[0], expected=hs.ANY)


@rule(Promise.STAMPED, needs="editing")
def edit_stamps_what_it_is_given(lab: Lab) -> None:
    """An edited message takes the store's schema, or keeps its own stamp if the store has none."""
    key, upgrades = lab.key(), {1: lambda message: {"n": message["n"] + 10}}
    lab.store.with_schema(hs.Schema("counts")).append(key, [{"n": 1}, {"n": 2}, {"n": 3}])
    newer = lab.store.with_schema(hs.Schema("counts", 2, upgrades=upgrades))
    newer.edit(key, 0, {"n": 50}, expected=hs.ANY)
    lab.other.edit(key, 1, {"n": 60}, expected=hs.ANY)
    expect("the messages", newer.load(key).messages, [{"n": 50}, {"n": 70}, {"n": 13}])
    expect("the stamps' versions", [item.stamp.version for item in items_of(newer, key)], [2, 1, 1])


@rule(Promise.GONE_IS_GONE, needs="editing")
def excerpts_go_with_the_text(lab: Lab) -> None:
    """A write that drops or edits a message removes `excerpt:` metadata, unless it sets it."""
    key, title = lab.key(), {"title": "Trip", "my-excerpt:": 0}
    metadata = {**title, "excerpt:first": 1, "excerpt:last": 2}

    def check(when: str, wanted: object) -> None:
        expect(f"the metadata {when}", present("the head", lab.other.head(key)).metadata, wanted)

    lab.store.append(key, said(1, 2), metadata=metadata)
    lab.store.replace(key, said(3), start=2, expected=hs.ANY)
    check("after a replace that drops nothing", metadata)
    lab.store.edit(key, 0, said("edited")[0], expected=hs.ANY)
    check("after an edit", title)
    lab.store.append(key, said(4), metadata=metadata)
    lab.store.replace(key, said(5), start=3, expected=hs.ANY, metadata={"excerpt:last": 5})
    check("after a replace that sets one again", {**title, "excerpt:last": 5})


@rule(Promise.PROTOCOL, needs="editing")
def replace_keeps_items(lab: Lab) -> None:
    """Items given to `replace` keep their ids, times and stamps, wherever they are put."""
    key = lab.conversation(said(0, 1), said(2), said(3, 4))
    items = items_of(lab.store, key)
    lab.store.replace(key, said("other"), start=1, expected=hs.ANY)
    lab.other.replace(key, items[1:], start=1, expected=hs.ANY)
    expect("the items once put back", _identities(items_of(lab.store, key)), _identities(items))
    moved = [items[4], items[2], items[3]]
    lab.store.replace(key, [*said("new"), *moved], start=1, expected=hs.ANY)
    lab.store.append(key, said("last"))
    lab.store.edit(key, 3, said("edited")[0], expected=hs.ANY)
    lab.holds("once moved", key, said(0, "new", 4, "edited", 3, "last"))
    expect("the moved items", _identities(items_of(lab.other, key)[2:5]), _identities(moved))
    for twice in ([items[0]], [items[4], items[4]]):
        with refused("a replace that would repeat an id", hs.InvalidInputError):
            lab.store.replace(key, twice, start=1, expected=hs.ANY)


@rule(Promise.STAMPED, needs="editing")
def items_are_upgraded_once(lab: Lab) -> None:
    """An item can be put back through any store, and its message is never upgraded twice."""
    key, upgrades = lab.key(), {1: lambda message: {"n": message["n"] + 10}}
    lab.store.with_schema(hs.Schema("counts")).append(key, [{"n": 1}, {"n": 2}])
    newer = lab.store.with_schema(hs.Schema("counts", 2, upgrades=upgrades))
    before = _identities(items_of(lab.store, key))
    for reader in (lab.store, newer):
        for writer in (lab.other, newer):
            writer.replace(key, items_of(reader, key), start=0, expected=hs.ANY)
            expect("the messages", newer.load(key).messages, [{"n": 11}, {"n": 12}])
            expect("ids, times and stamps", _identities(items_of(lab.store, key)), before)
    items = items_of(newer, key)
    items[0].message["n"] = 50
    newer.replace(key, items, start=0, expected=hs.ANY)
    expect("the messages after a change", newer.load(key).messages, [{"n": 50}, {"n": 12}])


@rule(Promise.PROTOCOL, needs="editing")
def at_dates_an_import(lab: Lab) -> None:
    """`at` gives messages their times, and `updated_at` never goes back."""
    key, days = lab.key(), [datetime(2020, 1, day, tzinfo=UTC) for day in (1, 2, 3, 4)]
    recent = lab.conversation(said(1))
    heads = [lab.store.append(key, said(1, 2), at=days[1:3], idempotency_key="k") for _ in range(2)]
    expect("the result of a retry", heads[1], heads[0])
    expect("the head's times", [heads[0].created_at, heads[0].updated_at], days[1:3])
    expect("after an earlier time", lab.other.append(key, said(3), at=days[0]).updated_at, days[2])
    expect("after a later time", lab.store.append(key, said(4), at=days[3]).updated_at, days[3])
    times = [item.created_at for item in items_of(lab.other, key)]
    expect("the messages' times", times, [days[1], days[2], days[0], days[3]])
    expect(
        "the listing",
        [each.key for each in lab.other.conversations(*key[:2], limit=9)],
        [recent, key],
    )
    for at in (datetime.now(UTC) + timedelta(minutes=1), datetime(2020, 1, 1), days[:2]):
        with refused("a time that is in the future, naive or one too many", hs.InvalidInputError):
            lab.store.append(key, said(5), at=at)


@rule(Promise.EXPIRY_IS_WHOLE, needs="editing")
def expired_on_arrival(lab: Lab) -> None:
    """A TTL counts from `at`, and a write that it would hide at once is refused."""
    key, yesterday = lab.key(), datetime.now(UTC) - timedelta(days=1)
    with refused("a write that has expired under its own TTL", hs.InvalidInputError):
        lab.store.append(key, said(1), at=yesterday, ttl=3600)
    with refused("a write that has expired under the store's TTL", hs.InvalidInputError):
        lab.open(ttl=3600).append(key, said(1), at=yesterday)
    lab.is_absent("after refused writes", key)
    head = lab.store.append(key, said(1), at=yesterday, ttl=timedelta(days=2))
    expect("the deadline", head.expires_at, yesterday + timedelta(days=2))
    lab.holds("with a time in the past", key, said(1))
