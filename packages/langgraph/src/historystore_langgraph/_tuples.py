"""Stored checkpoints in the forms that LangGraph reads."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple, DeltaChannelHistory

from ._layout import Saved, Value, Write
from ._reading import Reader
from ._thread import Thread


def config_of(thread_id: Any, namespace: str, id: str) -> RunnableConfig:
    return {
        "configurable": {"thread_id": thread_id, "checkpoint_ns": namespace, "checkpoint_id": id}
    }


def is_visible(saved: Saved) -> bool:
    return saved.header is not None and not saved.hidden


async def as_tuple(reader: Reader, thread_id: Any, saved: Saved) -> CheckpointTuple:
    assert saved.header
    namespace, id = saved.place
    header, metadata, *values = await reader.values(
        [saved.header, saved.metadata, *saved.values.values()]
    )
    header |= {"id": id, "channel_values": dict(zip(saved.values, values, strict=True))}
    return CheckpointTuple(
        config_of(thread_id, namespace, id),
        header,
        metadata,
        config_of(thread_id, namespace, saved.parent) if saved.parent else None,
        await reader.pending_writes(await reader.writes_of(saved)),
    )


async def delta_history(
    channels: Sequence[str], namespace: str, id: str | None, thread: Thread, reader: Reader
) -> dict[str, DeltaChannelHistory]:
    """For each channel, its last snapshot among the checkpoint's ancestors and the writes since."""
    saved = await thread.find(namespace, id) if channels else None
    remaining, seeds, steps = set(channels), dict[str, Value](), list[list[Write]]()
    seen: set[str] = set()  # a program can put checkpoints that are each other's parents
    while remaining and saved and saved.parent and saved.parent not in seen:
        seen.add(saved.parent)
        if (saved := await thread.find(namespace, saved.parent)) is None:
            break
        steps.append([each for each in await reader.writes_of(saved) if each.channel in remaining])
        seeds |= {name: saved.values[name] for name in remaining & saved.values.keys()}
        remaining -= seeds.keys()
    history = {name: DeltaChannelHistory(writes=[]) for name in channels}
    for name, seed in zip(seeds, await reader.values(seeds.values()), strict=True):
        history[name]["seed"] = seed
    for write in await reader.pending_writes([each for step in reversed(steps) for each in step]):
        history[write[1]]["writes"].append(write)
    return history
