"""File older checkpoints in side records, several to a record."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from msgspec import structs

from ._layout import BATCHES_PER_FOLDER, ROOT, Folder, Saved, State, batch_name, bound, folders_of
from ._packing import pack


def add_batch(state: State, batch: Sequence[Saved], records: dict[str, Any]) -> State:
    """Add its records to `records`, and return the state that goes with them.

    A batch is never changed. A checkpoint that changes is filed again, and its last copy counts.
    """
    number, folders = state.batches // BATCHES_PER_FOLDER, list(state.folders)
    bounds = [bound(saved.id) for saved in batch]
    if folders and folders[-1].number == number:
        last = folders.pop()
        bounds += [last.least, last.greatest]
    folders.append(Folder(number, min(bounds), max(bounds)))
    records[batch_name(state.batches)] = pack(batch)
    for namespace in {saved.namespace for saved in batch} - {ROOT}:
        records[f"{folders_of(namespace)}{number}"] = number
    return structs.replace(state, batches=state.batches + 1, folders=folders)
