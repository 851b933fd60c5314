"""Work out the one append that stores some checkpoints and writes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from secrets import token_hex
from typing import Any

from langgraph.checkpoint.base import WRITES_IDX_MAP
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.constants import START
from msgspec import structs

import historystore as hs

from ._batches import add_batch
from ._encoding import Encoder, weight
from ._layout import ROOT, LastWrite, Saved, State, Value, Write, latest_name
from ._reading import Reader
from ._requests import Put, PutWrites, Request
from ._runs import Run
from ._thread import Thread, state_json
from ._upkeep import delta_channels

# Every write repeats the state, and one that sets records costs more. So a few checkpoints
# gather in the state, and then all but the last to change are filed as one batch.
_MOST_RECENT, _STAYING = 12, 2
_MOST_WRITES_BYTES = 4000


class Draft:
    def __init__(self, thread: Thread, serde: SerializerProtocol) -> None:
        thread.check_not_cut()
        self._thread, self._encoder = thread, Encoder(thread, serde)
        self._reader = Reader(thread, serde, self._encoder.parts)
        self._recent = {saved.place: saved for saved in thread.state.recent}
        self._latest = dict(thread.state.latest)
        self._latest_stored = [self._recent.get(each) for each in self._latest.items()]
        self._recalled = set(thread.recalled)
        self._last_write = thread.state.last_write
        self._run: Run | None = None
        self._now = datetime.now(UTC)
        self._time: datetime | None = None
        """When the newest step in the draft happened. None until there is one."""

    async def add(self, request: Put | PutWrites) -> None:
        run = request.run
        if run and run is not self._run and not run.may_follow(self._last_write):
            raise self._refusal()
        self._encoder.seen = (
            [each for each in run.caches if each is not self._thread.cache] if run else []
        )
        if isinstance(request, Put):
            await self._put(request)
            for writes in request.early_writes:
                await self._put_writes(writes)
        else:
            await self._put_writes(request)

    async def _put(self, put: Put) -> None:
        namespace, id, checkpoint = put.namespace, put.checkpoint_id, put.checkpoint
        parent = await self._find(namespace, put.parent) if put.parent else None
        await self._recall(parent, *self._latest_stored)
        inherited = await self._inherited(put, parent) if parent else {}
        time = self._time_of(put, checkpoint.get("ts"))
        encoder, said_at = self._encoder, time if namespace == ROOT else None
        values = {
            name: inherited.get(name)
            or (encoder.encode_input if name == START else encoder.encode)(value, said_at)
            for name, value in checkpoint["channel_values"].items()
        }
        header = {k: v for k, v in checkpoint.items() if k not in ("id", "channel_values")}
        # A run's checkpoint is new, unless this is a second try. A program may put one again.
        earlier = self._recent.get((namespace, id)) if put.run else await self._find(namespace, id)
        saved = Saved(
            namespace,
            str(id),
            put.parent and str(put.parent),
            encoder.plain(header),
            encoder.plain(put.metadata),
            values,
            earlier.writes if earlier else [],
        )
        # A run's step is the latest even if another machine's clock gave a greater id.
        if put.run or id >= (await self._latest_id(namespace) or ""):
            self._latest[namespace] = saved.id
        self._set(put, saved, time)

    async def _put_writes(self, put: PutWrites) -> None:
        saved = await self._find(put.namespace, put.checkpoint_id)
        if saved is None and put.run:  # its checkpoint could not be stored, or has been pruned
            return
        saved = saved or Saved(put.namespace, str(put.checkpoint_id))
        await self._recall(saved, *self._latest_stored)
        header = {} if put.run else await self._header(saved)
        time = self._time_of(put, header.get("ts"))
        said_at = time if put.namespace == ROOT else None
        parts = [each for each in saved.writes if isinstance(each, str)]
        writes = {(w.task_id, w.index): w for w in saved.writes if isinstance(w, Write)}
        for position, (channel, value) in enumerate(put.writes):
            index = WRITES_IDX_MAP.get(channel, position)
            if index < 0 or (put.task_id, index) not in writes:
                encoded = self._encoder.encode(value, said_at, dicts=True)
                writes[put.task_id, index] = Write(
                    put.task_id, index, channel, encoded, put.task_path
                )
        kept: list[Write | str] = list(writes.values())
        if weight(kept) > _MOST_WRITES_BYTES:  # or each of many tasks would send the others' again
            kept = [self._encoder.part(kept)]
        self._set(put, structs.replace(saved, writes=[*parts, *kept]), time)

    async def commit(self) -> Thread | None:
        """The thread after the write, or None if there was nothing to write."""
        if self._time is None:
            return None
        thread, encoder = self._thread, self._encoder
        greatest_id = max(thread.state.greatest_id, *(id for _, id in self._recent))
        moved = self._take_older()
        state = structs.replace(
            thread.state,
            version=thread.version + 1,
            steps=thread.state.steps + 1,
            last_write=self._last_write,
            private=encoder.private,
            greatest_id=greatest_id,
            latest=self._latest,
            recent=list(self._recent.values()),
        )
        state = self._with_log_end(add_batch(state, moved, encoder.records) if moved else state)
        head = await thread.store.append(
            thread.key,
            encoder.messages,
            state=state_json(state),
            records=encoder.records or None,
            expected=thread.revision,
            at=encoder.times or self._time,
        )
        encoder.stored()
        filed = thread.filed
        if moved and (number := state.folders[-1].number) in filed:
            filed = filed | {number: filed[number] | {saved.place: saved for saved in moved}}
        elif moved:
            filed = dict(filed)  # the earlier revision must not add its shorter copy of the folder
        written = replace(
            thread,
            revision=head.revision,
            etag=head.etag,
            version=head.version,
            message_count=head.message_count,
            state=state,
            filed=filed,
            recalled=self._recalled & self._recent.keys(),
        )
        if self._run:
            self._run.wrote(written)
        return written

    def _with_log_end(self, state: State) -> State:
        if not (times := self._encoder.times):
            return state
        logged = self._thread.message_count + len(times)
        return structs.replace(state, logged=logged, logged_at=times[-1].isoformat())

    def _take_older(self) -> list[Saved]:
        """Take the checkpoints to file out of the state, if enough have gathered."""
        if len(self._recent) <= _MOST_RECENT:
            return []
        older = [
            each
            for each in list(self._recent)[:-_STAYING]
            if each != (ROOT, self._latest.get(ROOT))
        ]
        moved = [self._recent.pop(each) for each in older]
        for namespace, id in older:
            if self._latest.get(namespace) == id:
                self._encoder.records[latest_name(namespace)] = self._latest.pop(namespace)
        return moved

    def _refusal(self) -> hs.ConflictError:
        key = self._thread.key
        if not self._recent and not self._thread.state.greatest_id:
            return hs.ConflictError(
                f"Thread {key} was deleted during this run, so its step is not stored."
            )
        return hs.ConflictError(
            f"Another run has written to thread {key} since this one loaded it, "
            "so this step is not stored. Run it again, or hold store.turn(key) around each run."
        )

    async def _inherited(self, put: Put, parent: Saved) -> dict[str, Value]:
        """The parent's stored values for the channels that have not changed since."""
        header = await self._header(parent)
        old, new = header.get("channel_versions", {}), put.checkpoint["channel_versions"]
        same = {name for name in old if old[name] == new.get(name)} - put.new_versions.keys()
        return {name: value for name, value in parent.values.items() if name in same}

    async def _recall(self, *checkpoints: Saved | None) -> None:
        """Have their messages in the cache, so that none is taken for a new one.

        A graph and its subgraphs pass messages to each other, so each needs the others' latest.
        """
        for saved in checkpoints:
            if saved is None or saved.place in self._recalled:
                continue
            if not self._thread.cache.messages and await delta_channels(self._reader, saved):
                await self._reader.fetch_messages(range(self._thread.state.logged))
            writes = await self._reader.writes_of(saved)
            await self._reader.fetch([*saved.values.values(), *(write.value for write in writes)])
            self._recalled.add(saved.place)

    async def _header(self, saved: Saved) -> Mapping[str, Any]:
        return await self._reader.value(saved.header) if saved.header else {}

    async def _find(self, namespace: str, id: str) -> Saved | None:
        return self._recent.get((namespace, id)) or await self._thread.find(namespace, id)

    async def _latest_id(self, namespace: str) -> str | None:
        return self._latest.get(namespace) or await self._thread.latest_id(namespace)

    def _set(self, request: Request, saved: Saved, time: datetime) -> None:
        self._recent.pop(saved.place, None)
        self._recent[saved.place] = saved
        self._recalled.add(saved.place)
        # A write counts as much as a checkpoint: a `DeltaChannel` is rebuilt from writes, so two
        # runs must never both add theirs to the checkpoint that they loaded.
        if request.run or saved.namespace == ROOT:
            self._run, step = request.run, self._thread.state.steps + 1
            self._last_write = LastWrite(request.run.id if request.run else token_hex(6), step)
        self._time = max(self._time or time, time)

    def _time_of(self, request: Request, ts: str | None) -> datetime:
        """A program that brings old checkpoints gives their messages the checkpoints' times."""
        if request.run or not ts:
            return self._now
        time = datetime.fromisoformat(ts)
        return min(self._now, time if time.tzinfo else time.replace(tzinfo=UTC))
