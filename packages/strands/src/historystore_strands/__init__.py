"""historystore for Strands Agents."""

from .manager import HistoryStoreSessionManager
from .storage import SCHEMA, HistoryStoreStorage

__all__ = ["SCHEMA", "HistoryStoreSessionManager", "HistoryStoreStorage"]
