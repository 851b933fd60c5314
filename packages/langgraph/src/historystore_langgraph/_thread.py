"""A thread at one revision: find its checkpoints, and keep that up to date."""

from __future__ import annotations

from collections.abc import AsyncIterator, Set
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from secrets import token_hex
from typing import Any, TypeVar

import msgspec

import historystore as hs
from historystore.adapting import WeightedLru, rewritten_between

from ._cache import Cache
from ._layout import (
    LAYOUT,
    ROOT,
    Folder,
    Place,
    Saved,
    State,
    batch_folder,
    batch_name,
    bound,
    folders_of,
    latest_name,
)
from ._packing import pack, unpack

T = TypeVar("T")

# The memory that a thread takes beside its cache, and that each filed checkpoint adds, roughly.
_THREAD_BYTES, _CHECKPOINT_BYTES = 32_000, 4_000


def new_state() -> State:
    return State(LAYOUT, token_hex(6))


def state_json(state: State) -> Any:
    json = msgspec.to_builtins(msgspec.structs.replace(state, recent=[]))
    return json | {"recent": pack(state.recent, quickly=True)}


@dataclass(frozen=True)
class Thread:
    store: hs.AsyncHistoryStore
    key: hs.Key
    revision: str
    etag: str
    version: int
    message_count: int
    state: State
    cache: Cache = field(default_factory=Cache)
    filed: dict[int, dict[Place, Saved]] = field(default_factory=dict)
    """The checkpoints in each folder that has been read."""
    recalled: Set[Place] = frozenset()
    """The recent checkpoints whose messages are known to be in the cache."""
    cut: bool = False
    """Messages were removed from the log, so the checkpoints' indexes are wrong."""

    @property
    def size(self) -> int:
        filed = sum(map(len, list(self.filed.values())))
        return _THREAD_BYTES + self.cache.size + _CHECKPOINT_BYTES * filed

    async def find(self, namespace: str, id: str | None) -> Saved | None:
        """That checkpoint, or with no id the latest. It may be hidden, or have only writes."""
        id = id or await self.latest_id(namespace)
        if id is None or id > self.state.greatest_id:
            return None
        for saved in self.state.recent:
            if saved.id == id and saved.namespace == namespace:
                return saved
        for folder in reversed(self.state.folders):
            may_hold = folder.least <= bound(id) <= folder.greatest
            if may_hold and (found := (await self._read(folder)).get((namespace, id))):
                return found
        return None

    async def latest_id(self, namespace: str) -> str | None:
        if namespace in self.state.latest or namespace == ROOT or not self.state.folders:
            return self.state.latest.get(namespace)
        record = await self.store.get_record(self.key, latest_name(namespace))
        return self.parse(record.value, str) if record else None

    async def checkpoints(
        self, namespace: str | None = None, *, before: str | None = None
    ) -> AsyncIterator[Saved]:
        """Those of a namespace, or with None of the thread, newest first.

        A folder is read only once the next checkpoint may be in it.
        """
        folders = await self._folders(namespace)
        unread = [each for each in folders if not before or each.least <= bound(before)]
        unread.sort(key=lambda folder: folder.greatest)
        # Each checkpoint's last copy so far, with the number of its folder.
        waiting = {saved.place: (self.state.batches, saved) for saved in self.state.recent}
        while True:
            for place in sorted(waiting, key=lambda place: place[::-1], reverse=True):
                if unread and bound(place[1]) <= unread[-1].greatest:
                    break
                _, saved = waiting.pop(place)
                if namespace in (None, saved.namespace) and (not before or saved.id < before):
                    yield saved
            if not unread:
                return
            folder = unread.pop()
            for place, saved in (await self._read(folder)).items():
                if place not in waiting or waiting[place][0] < folder.number:
                    waiting[place] = folder.number, saved

    async def _folders(self, namespace: str | None) -> list[Folder]:
        if not namespace or not self.state.folders:
            return self.state.folders
        numbers = [each.value async for each in self.store.records(self.key, folders_of(namespace))]
        return [folder for folder in self.state.folders if folder.number in numbers]

    async def _read(self, folder: Folder) -> dict[Place, Saved]:
        if folder.number not in self.filed:
            name = batch_folder(folder.number)
            # A batch that was filed after this revision would bring checkpoints of a later one.
            end = batch_name(self.state.batches)
            batches = [
                self.parse(unpack(record.value), list[Saved])
                async for record in self.store.records(self.key, name)
                if not (end.startswith(name) and record.name >= end)
            ]
            if not batches:
                raise await self.gone(f"the side records {name}")
            self.filed[folder.number] = {saved.place: saved for each in batches for saved in each}
        return self.filed[folder.number]

    async def gone(self, what: str, problem: str = "is missing.") -> hs.HistoryStoreError:
        head = await self.store.head(self.key)
        if head is None or head.revision != self.revision:
            return hs.ConflictError(f"Thread {self.key} was pruned or deleted while it was read.")
        return hs.UnreadableError(f"Thread {self.key} needs {what}, which {problem}")

    def parse(self, json: Any, kind: type[T]) -> T:
        return _parse(self.key, json, kind)

    def check_not_cut(self) -> None:
        if self.cut:
            raise hs.UnreadableError(
                f"Messages that the checkpoints of {self.key} refer to were removed from its log. "
                'Delete the thread, or drop its checkpoints with prune(strategy="delete"). '
                "To redact a message, use store.edit."
            )


def _parse(key: hs.Key, json: Any, kind: type[T]) -> T:
    try:
        return msgspec.convert(json, kind)
    except msgspec.ValidationError as error:
        raise hs.UnreadableError(
            f"Conversation {key} has a state or a side record that HistoryStoreSaver did not write."
        ) from error


def _parse_state(key: hs.Key, json: Any) -> State:
    if json is None:
        return new_state()
    if isinstance(json, dict) and json.get("langgraph", LAYOUT) != LAYOUT:
        raise hs.UnreadableError(f"To read {key}, upgrade historystore-langgraph.")
    with suppress(KeyError, TypeError):  # `_parse` refuses it
        json = json | {"recent": unpack(json["recent"])}
    return _parse(key, json, State)


class Threads:
    """Reads threads, and remembers those used last, up to `limit` bytes."""

    def __init__(self, store: hs.AsyncHistoryStore, limit: int) -> None:
        self.store, self._kept = store, WeightedLru[hs.Key, Thread](limit)

    def cached(self, key: hs.Key) -> Thread | None:
        """It may be out of date. If so, the store refuses a write that expects its revision."""
        return self._kept.get(key)

    def keep(self, thread: Thread) -> None:
        self._kept.put(thread.key, thread, thread.size)

    def forget(self, key: hs.Key) -> None:
        self._kept.drop(key)

    def weigh_again(self, thread: Thread) -> None:
        """Count what a read has added to its cache, without undoing a write made meanwhile."""
        self.keep(self.cached(thread.key) or thread)

    async def current(self, key: hs.Key, held: Thread | None = None) -> Thread:
        """`held` is a run's own copy, which serves if the thread is not cached."""
        old = self.cached(key) or held
        if old and old.etag == getattr(await self.store.head(key), "etag", hs.EMPTY):
            return old
        new = await self.store.load(key, last=0)
        state = _parse_state(key, new.state)
        thread = Thread(
            self.store, key, new.revision, new.etag, new.version, new.message_count, state
        )
        if state.version != thread.version and not await _has_log_of(thread, state):
            thread = replace(thread, cut=True)
        elif old and await _only_steps_since(old, thread):
            thread = replace(thread, cache=old.cache)
        self.keep(thread)
        return thread


async def _only_steps_since(old: Thread, thread: Thread) -> bool:
    """Whether savers have added to `old` and nothing else has happened, so its cache is right.

    A backend that was rolled back counts its versions again, so the counts are not enough: the
    thread must also still hold what the last step of `old` wrote.
    """
    if old.state.id != thread.state.id or rewritten_between(old.etag, thread.etag):
        return False
    if old.revision == thread.revision:
        return True
    if thread.version - old.version != thread.state.steps - old.state.steps:
        return False
    if old.state.version != old.version or not old.state.recent:  # its last write was no step
        return False
    last = old.state.recent[-1]
    now = await thread.find(last.namespace, last.id)
    return now is not None and now.writes[: len(last.writes)] == last.writes


async def _has_log_of(thread: Thread, state: State) -> bool:
    """Whether the messages that were logged as of `state` are all still at their indexes.

    Removing any message moves or removes the last one, while an edit keeps its time.
    """
    if not state.logged:
        return True
    page = await thread.store.page(thread.key, limit=1, order="desc", after=str(state.logged))
    last = [(item.index, item.created_at) for item in page]
    return last == [(state.logged - 1, datetime.fromisoformat(state.logged_at))]
