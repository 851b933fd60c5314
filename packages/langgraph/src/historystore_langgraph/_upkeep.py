"""Remove checkpoints, and copy threads."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable
from itertools import islice
from secrets import token_hex
from typing import Any, TypeAlias

from langgraph.checkpoint.serde.base import SerializerProtocol
from msgspec import structs

import historystore as hs

from ._batches import add_batch
from ._layout import (
    BATCHES_PER_FOLDER,
    CHECKPOINTS,
    FIRST_PRIVATE,
    FOLDERS,
    LATEST,
    PARTS,
    PRIVATE,
    ROOT,
    LastWrite,
    Place,
    Saved,
    latest_name,
    private_name,
)
from ._reading import Reader
from ._thread import Thread, new_state, state_json
from ._tuples import is_visible

Choose: TypeAlias = Callable[[Thread, Reader, list[Saved]], Awaitable[list[Saved]]]
"""Picks the checkpoints to keep from the visible ones, which come newest first."""

_DELTA_COUNTERS = "counters_since_delta_snapshot"
"""The key in a checkpoint's metadata that names its delta channels."""

_OURS = (CHECKPOINTS, FOLDERS, LATEST, PARTS, PRIVATE)
_COPIED_AT_ONCE, _BATCHED_AT_ONCE = 500, 12


async def delta_channels(reader: Reader, saved: Saved) -> set[str]:
    """The channels that LangGraph rebuilds from this checkpoint's ancestors."""
    if saved.header is None:
        return set()
    header, metadata = await reader.values([saved.header, saved.metadata])
    counted = metadata.get(_DELTA_COUNTERS) or ()
    return {name for name in counted if name in header["channel_versions"]} - saved.values.keys()


async def none(thread: Thread, reader: Reader, visible: list[Saved]) -> list[Saved]:
    return []


async def latest_of_each(thread: Thread, reader: Reader, visible: list[Saved]) -> list[Saved]:
    return list(_latest(thread, visible).values())


async def of_other_runs(
    runs: set[str], thread: Thread, reader: Reader, visible: list[Saved]
) -> list[Saved]:
    found = await reader.values(saved.metadata for saved in visible)
    return [s for s, each in zip(visible, found, strict=True) if each.get("run_id") not in runs]


def _latest(thread: Thread, newest_first: list[Saved]) -> dict[str, Saved]:
    named = [each for each in newest_first if thread.state.latest.get(each.namespace) == each.id]
    return {saved.namespace: saved for saved in [*reversed(newest_first), *named]}


async def remove(thread: Thread, serde: SerializerProtocol, choose: Choose) -> None:
    """Remove the checkpoints that are not chosen, with the records that only they need."""
    everything = {saved.place: saved async for saved in thread.checkpoints()}
    visible = list(filter(is_visible, everything.values()))
    kept = await choose(thread, Reader(thread, serde), visible)
    if len(kept) == len(visible) > 0 or not everything:
        return
    if kept:
        thread.check_not_cut()
    if (head := await thread.store.head(thread.key)) is None:
        return
    reader = Reader(thread, serde)
    staying = {saved.place: saved for saved in await _ancestors_needed(reader, kept, everything)}
    staying |= {saved.place: saved for saved in kept}
    needed = await _records_needed(reader, staying.values())
    latest = {namespace: saved.id for namespace, saved in _latest(thread, kept).items()}
    records: dict[str, Any] = {latest_name(each): id for each, id in latest.items() if each}
    state = structs.replace(
        # With a last write of its own, a run that loads the emptied thread can tell if it goes.
        thread.state if kept else structs.replace(new_state(), last_write=LastWrite(token_hex(6))),
        version=thread.version + 1,
        latest={ROOT: latest[ROOT]} if ROOT in latest else {},
        recent=[],
        # In new folders, so that a reader of the old ones finds them gone and not changed.
        batches=(thread.state.batches // BATCHES_PER_FOLDER + 1) * BATCHES_PER_FOLDER,
        folders=[],
    )
    oldest_first = iter(sorted(staying.values(), key=lambda saved: saved.id))
    while batch := list(islice(oldest_first, _BATCHED_AT_ONCE)):
        state = add_batch(state, batch, records)
    for name, value in (await read_records(thread)).items():
        if records.get(name) == value:
            del records[name]
        elif name not in needed:
            records.setdefault(name, hs.REMOVE)
    # Upkeep is not activity: with the old time, it does not put off the thread's expiry.
    await thread.store.append(
        thread.key,
        [],
        state=state_json(state),
        records=records,
        expected=thread.revision,
        at=head.updated_at,
    )


async def _ancestors_needed(
    reader: Reader, kept: list[Saved], everything: dict[Place, Saved]
) -> list[Saved]:
    """Those that a `DeltaChannel` is rebuilt from, back to its last snapshot."""
    searched: dict[Place, set[str]] = {}
    for saved in kept:
        channels = await delta_channels(reader, saved)
        while channels and (place := (saved.namespace, saved.parent or "")) in everything:
            saved, done = everything[place], searched.setdefault(place, set())
            channels -= done
            done |= channels
            channels -= saved.values.keys()
    return [structs.replace(everything[place], hidden=True) for place in searched]


async def _records_needed(reader: Reader, staying: Iterable[Saved]) -> set[str]:
    for saved in staying:
        writes = [write.value for write in await reader.writes_of(saved)]
        header = [saved.header] if saved.header else []
        await reader.trace([*header, saved.metadata, *saved.values.values(), *writes])
    private = {private_name(number) for number in reader.numbers if number >= FIRST_PRIVATE}
    return private | {PARTS + name for name in reader.parts}


async def read_records(thread: Thread) -> dict[str, Any]:
    """The saver's records, as they are at the thread's revision."""
    store, key = thread.store, thread.key
    found = {each.name: each.value async for each in store.records(key)}
    if getattr(await store.head(key), "revision", hs.EMPTY) != thread.revision:
        raise hs.ConflictError(f"Thread {key} changed while it was read.")
    return {name: found[name] for name in found if name.startswith(_OURS)}


async def copy(thread: Thread, records: dict[str, Any], target: hs.Key) -> None:
    """The state comes last, so a copy that is cut short has no checkpoint to run from."""
    store, names = thread.store, iter(records)
    head = await store.fork(thread.key, target, at=thread.message_count)
    while some := {name: records[name] for name in islice(names, _COPIED_AT_ONCE)}:
        head = await store.append(target, [], records=some, expected=head.revision)
    state = structs.replace(thread.state, id=new_state().id, version=0)
    await store.append(target, [], state=state_json(state), expected=head.revision)
