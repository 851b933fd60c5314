"""Write an export to a path, without harming the backup that is there."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import IO

from .._runtime.styles import Runtime, Steps
from ..errors import ConflictError, InvalidInputError
from ..models import ExportReport


async def export_to_path(
    runtime: Runtime, path: str, write: Callable[[IO[bytes]], Steps[ExportReport]]
) -> ExportReport:
    """Write to PATH.partial, and rename that only if the export is whole."""
    if os.path.exists(path) and not os.path.isfile(path):  # a pipe or a device
        stream: IO[bytes] = await runtime.call(open, path, "wb")  # it may wait for a reader
        with stream:
            return await write(stream)
    final = os.path.realpath(path)
    unfinished = f"{final}.partial"
    with suppress(FileNotFoundError):
        os.remove(unfinished)
    with open(unfinished, "xb", opener=partial(os.open, mode=0o600)) as file:
        created = os.fstat(file.fileno())
        try:
            report = await write(file)
            await runtime.call(_flush_to_disk, file)
            if not _is_at(created, unfinished):
                raise ConflictError(f"Another export to {path} has started, and takes its place.")
            is_empty = not (report.changed or report.failures)
            if is_empty and os.path.exists(final) and os.path.getsize(final):
                raise InvalidInputError(
                    f"There is nothing to export, so {path} is left as it is. Check the store, "
                    "the tenant and the user. If they are right, delete the file first."
                )
        except BaseException:
            if _is_at(created, unfinished):
                with suppress(OSError):  # closing flushes, which fails again on a full disk
                    file.close()
                os.remove(unfinished)  # it is decrypted, and would import as if it were whole
            raise
    if not report.failures:
        await runtime.call(os.replace, unfinished, final)
    return report


def _flush_to_disk(file: IO[bytes]) -> None:
    file.flush()
    os.fsync(file.fileno())


def _is_at(file: os.stat_result, path: str) -> bool:
    try:
        return os.path.samestat(file, os.stat(path))
    except FileNotFoundError:
        return False
