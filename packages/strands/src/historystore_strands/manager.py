"""Strands' session manager, with the setting that keeps every message and a cheaper save."""

from __future__ import annotations

from typing import Any

from strands import Agent
from strands.session import SnapshotSessionManager

import historystore as hs
from historystore.adapting import AnyStore

from . import paths
from .storage import HistoryStoreStorage


class HistoryStoreSessionManager(SnapshotSessionManager):
    """Keeps an agent under `key`. It holds no connection, so make one for each `Agent`.

    `options` are those of `SnapshotSessionManager`. It saves after each message by default, since
    an agent trims its messages before the save at the end of a run.
    """

    def __init__(self, store: AnyStore, key: hs.Key, **options: Any) -> None:
        if not isinstance(key, hs.Key):
            raise hs.InvalidInputError("The key must be hs.Key(tenant, user, conversation).")
        self.storage = HistoryStoreStorage(store, tenant=key.tenant, user=key.user)
        """For the agent's own `storage=`, where its context manager keeps what it offloads."""
        options.setdefault("save_latest_on", "message")
        super().__init__(key.conversation, storage=self.storage, **options)

    async def save_snapshot(self, agent: Any, *, is_latest: bool) -> str | None:
        """As Strands' own, which copies and encodes all the agent's messages for each save."""
        # A context manager adds to the snapshot in ways that only Strands' private names reach.
        if is_latest and isinstance(agent, Agent) and agent.context_manager is None:
            path = paths.latest_of(f"{self.session_id}/{agent.agent_id}")
            if await self.storage._save_agent(path, agent):
                return None
        return await super().save_snapshot(agent, is_latest=is_latest)
