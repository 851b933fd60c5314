"""Fetch the parts and messages that stored values refer to, and rebuild the values."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, filterfalse
from typing import Any

from langgraph.checkpoint.base import PendingWrite, writes_sort_key
from langgraph.checkpoint.serde.base import SerializerProtocol

import historystore as hs
from historystore.adapting import runtime

from ._dicts import filled, with_arguments
from ._layout import (
    FIRST_PRIVATE,
    PARTS,
    Saved,
    Span,
    Spans,
    Value,
    Write,
    private_folder,
)
from ._messages import Stored
from ._nesting import put_back, updated
from ._serde import build_object, copy_json, unpack
from ._spans import spans_of
from ._thread import Thread

# Reading this many unwanted messages costs about as much as another round trip.
_LONGEST_GAP = 100
_UNUSABLE = (
    "is missing or not in LangChain's form. If an edit left out a field, such as a tool result's "
    "tool_call_id, edit it again: store.edit(key, {}, message_to_dict(message), expected=hs.ANY)."
)


class Reader:
    """Reads for one call. `parts` and `numbers` collect what the values given to it refer to."""

    def __init__(
        self, thread: Thread, serde: SerializerProtocol, unsaved: dict[str, Any] | None = None
    ) -> None:
        """`unsaved` are the parts of a write that is being drafted."""
        self._thread, self._cache, self._serde = thread, thread.cache, serde
        self._parts = ChainMap(thread.cache.parts, {} if unsaved is None else unsaved)
        self.parts: set[str] = set()
        self.numbers: set[int] = set()

    async def values(self, values: Iterable[Value]) -> list[Any]:
        await self.fetch(values := list(values))
        return list(map(self._build, values))

    async def value(self, value: Value) -> Any:
        return (await self.values([value]))[0]

    async def pending_writes(self, writes: list[Write]) -> list[PendingWrite]:
        values = await self.values(write.value for write in writes)
        return [(w.task_id, w.channel, value) for w, value in zip(writes, values, strict=True)]

    async def writes_of(self, saved: Saved) -> list[Write]:
        """In LangGraph's order. An error or an interrupt replaces the last; others count once."""
        await self._fetch_parts(each for each in saved.writes if isinstance(each, str))
        chosen: dict[tuple[str, int], Write] = {}
        for each in saved.writes:
            for write in self._part(each, list[Write]) if isinstance(each, str) else [each]:
                if write.index < 0 or (write.task_id, write.index) not in chosen:
                    chosen[write.task_id, write.index] = write
        return sorted(
            chosen.values(), key=lambda w: writes_sort_key(w.task_path, w.task_id, w.index)
        )

    async def fetch(self, values: Iterable[Value]) -> None:
        """Bring all that they refer to into the cache."""
        await self.fetch_messages(await self.trace(values))

    async def trace(self, values: Iterable[Value]) -> set[int]:
        """Fetch their parts, and return their messages' numbers."""
        values = [each for value in values for each in (value.items or {"": value}).values()]
        await self._fetch_parts(value.part for value in values if value.part)
        values = list(map(self._opened, values))
        numbers = {number for value in values for _, number, _ in value.fields}
        numbers.update(number for value in values for _, number in value.calls)
        spans = [span for value in values for _, spans in value.messages for span in spans]
        while spans:
            numbers.update(*(range(*span) for span in spans if not isinstance(span, str)))
            await self._fetch_parts(names := [span for span in spans if isinstance(span, str)])
            spans = [span for name in names for span in self._part(name, Spans)]
        self.numbers |= numbers
        return numbers

    async def fetch_messages(self, numbers: Iterable[int]) -> None:
        cached = self._cache.messages
        if not (missing := sorted(filterfalse(cached.__contains__, numbers))):
            return
        folders = {private_folder(number) for number in missing if number >= FIRST_PRIVATE}
        moved = dict(chain.from_iterable(await runtime().map(self._read_private, list(folders))))
        logged = {moved.get(number, number) for number in missing} - cached.keys()
        indexes = sorted(index for index in logged if index < FIRST_PRIVATE)
        await runtime().map(self._read_log, spans_of(indexes, gap=_LONGEST_GAP))
        for number in missing:
            if (stored := cached.get(moved.get(number, number))) is None:
                raise await self._thread.gone(f"message {number}", _UNUSABLE.format(number))
            cached[number] = stored

    async def _read_log(self, span: Span) -> None:
        (start, stop), store, key = span, self._thread.store, self._thread.key
        count = self._thread.message_count
        if 0 <= count - stop <= _LONGEST_GAP:  # the store caches the ends of logs, and not pages
            tail = await store.load(key, last=count - start)
            if tail.message_count == count and not tail.gaps:
                return self._remember(enumerate(tail.messages, start))
        page = await store.page(key, limit=stop - start, after=str(start - 1) if start else None)
        return self._remember((item.index, item.message) for item in page)

    async def _read_private(self, folder: str) -> list[tuple[int, int]]:
        """Returns the numbers of those that have moved to the log, with their indexes."""
        records = self._thread.store.records(self._thread.key, folder)
        found = [(int(each.name.removeprefix(folder)), each.value) async for each in records]
        self._remember(each for each in found if not isinstance(each[1], int))
        return [each for each in found if isinstance(each[1], int)]

    def _remember(self, messages: Iterable[tuple[int, hs.Message]]) -> None:
        for number, json in messages:
            try:
                self._cache.add_message(number, Stored(number, json))
            except (KeyError, TypeError, ValueError, NotImplementedError):
                continue  # if a checkpoint needs it, `fetch_messages` reports that

    async def _fetch_parts(self, names: Iterable[str]) -> None:
        async def read(name: str) -> None:
            record = await self._thread.store.get_record(self._thread.key, PARTS + name)
            if record is None:
                raise await self._thread.gone(f"the side record {PARTS + name}")
            self._cache.add_part(name, record.value)

        wanted = set(names)
        self.parts |= wanted
        if missing := [name for name in wanted if name not in self._parts]:
            await runtime().map(read, missing)

    def _part(self, name: str, kind: Any) -> Any:
        return self._thread.parse(self._parts[name], kind)

    def _opened(self, value: Value) -> Value:
        return self._part(value.part, Value) if value.part else value

    def _numbers(self, spans: Spans) -> Iterator[int]:
        return chain.from_iterable(
            self._numbers(self._part(span, Spans)) if isinstance(span, str) else range(*span)
            for span in spans
        )

    def _build(self, value: Value) -> Any:
        if value.items is not None:
            return {name: self._build(each) for name, each in value.items.items()}
        serde, stored, value = self._serde, self._cache.messages, self._opened(value)
        # The caller may change what it is given, so that is a copy of what is cached.
        built = unpack(serde, value.serde) if value.serde else copy_json(value.json)
        for path, spans in value.messages:
            built = put_back(built, path, [stored[n].build(serde) for n in self._numbers(spans)])
        for path, number, names in value.fields:
            fill = partial(filled, message=stored[number].build(serde), names=names)
            built = updated(built, path, fill)
        for path, number in value.calls:
            fill = partial(with_arguments, message=stored[number].build(serde))
            built = updated(built, path, fill)
        for path, module, name in value.objects:
            built = updated(built, path, partial(build_object, serde, module, name))
        return built
