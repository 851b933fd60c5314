"""export, export_file and restore."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Mapping
from functools import partial
from io import TextIOBase
from typing import IO, Any, NamedTuple

from .._base.namespaces import DERIVED, POINTERS, is_within
from .._storage.engine import Engine
from .._storage.slots import parse_value
from ..driver import StoredHead
from ..errors import HistoryStoreError, InvalidInputError
from ..keys import Key, reveal
from ..models import ExportReport, Progress
from .bulk import Entries, Entry, count, grouped, key_and_size, live, run_job
from .export_format import as_line, pack, unpack
from .export_path import export_to_path
from .inventory import count_held, memories_in
from .transfer import fetch, place


class _Exported(NamedTuple):
    line: bytes
    head: StoredHead
    memories: int


async def export(
    engine: Engine, tenant: str | None = None, user: str | None = None, *, everything: bool = True
) -> AsyncIterator[dict[str, Any]]:
    """Yield all that a scope holds as documents for `restore`, decrypted and as stored.

    Without `everything`, yield only the conversations that listings show, and no memories,
    pointers, namespaces or side records that have no conversation.
    """
    async for key, _ in _wanted(engine, tenant, user, everything):
        if contents := await fetch(engine, key):
            yield parse_value(key, "export", pack(key, contents))


async def export_file(
    engine: Engine,
    file: str | os.PathLike[str] | IO[bytes],
    tenant: str | None = None,
    user: str | None = None,
    *,
    everything: bool = True,
    progress: Progress | None = None,
) -> ExportReport:
    """Write `export`'s documents as JSON Lines. One that cannot be read is reported.

    A path is replaced only by a whole export, and never by an empty one. If the report has
    failures, the other documents are in PATH.partial.
    """
    write = partial(_write, engine, tenant, user, everything, progress)
    if isinstance(file, str | os.PathLike):
        return await export_to_path(engine.hot.runtime, os.fspath(file), write)
    if isinstance(file, TextIOBase) or not hasattr(file, "writelines"):
        raise InvalidInputError('Give export_file a path, or a file that is open in "wb" mode.')
    return await write(file)


async def _write(
    engine: Engine,
    tenant: str | None,
    user: str | None,
    everything: bool,
    progress: Progress | None,
    file: IO[bytes],
) -> ExportReport:
    report, lines = ExportReport(), dict[Key, bytes]()

    async def work(entry: Entry) -> _Exported | None:
        if (contents := await fetch(engine, key := entry[0])) is None:
            return None
        memories = memories_in(contents.chunks) if reveal(key)[0] == DERIVED else 0
        return _Exported(as_line(pack(key, contents)), contents.head, memories)

    def record(entry: Entry, outcome: _Exported | HistoryStoreError | None) -> None:
        key = entry[0]
        count(engine, report, entry, outcome)
        if isinstance(outcome, _Exported):
            lines[key] = outcome.line
            if reveal(key)[0] == POINTERS:
                report.pointers += outcome.head.count
            else:
                count_held(report, key, outcome.head, outcome.memories)

    async def flush() -> None:
        await engine.hot.runtime.call(file.writelines, [lines.pop(key) for key in sorted(lines)])

    groups = grouped(_wanted(engine, tenant, user, everything), key_and_size)
    await run_job(engine, groups, work, record, report, progress, flush)
    return report


async def _wanted(
    engine: Engine, tenant: str | None, user: str | None, everything: bool
) -> Entries:
    async for key, head in live(engine, tenant, user):
        listed = head.version > 0 and reveal(key)[0] == engine.namespace
        if listed or (everything and _is_in_view(engine, key)):
            yield key, head


def _is_in_view(engine: Engine, key: Key) -> bool:
    """A namespace's view covers itself, those nested in it, and the memories drawn from them."""
    namespace, visible = reveal(key)
    source = visible.conversation if namespace == DERIVED else namespace
    return engine.namespace is None or is_within(source, engine.namespace)


async def restore(engine: Engine, document: Mapping[str, Any], *, key: Key | None = None) -> bool:
    """Store a document from `export`, at its own key or at `key`, under a new revision.

    Return False if the same conversation is there already. It replaces an untouched restore of
    an earlier export. Anything else there is a `ConflictError`.
    """
    return await place(engine, *unpack(engine, document, key))
