"""What LangGraph asks the saver to store."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from langgraph.checkpoint.base import ChannelVersions, Checkpoint, CheckpointMetadata

from ._runs import Run


@dataclass(eq=False)
class Request:
    namespace: str
    checkpoint_id: str
    run: Run | None
    """None if a program is calling the saver itself."""


@dataclass(eq=False)
class PutWrites(Request):
    writes: Sequence[tuple[str, Any]]
    task_id: str
    task_path: str


@dataclass(eq=False)
class Put(Request):
    parent: str | None
    checkpoint: Checkpoint
    metadata: CheckpointMetadata
    new_versions: ChannelVersions
    early_writes: list[PutWrites] = field(default_factory=list)
    """Its writes that came before it."""
