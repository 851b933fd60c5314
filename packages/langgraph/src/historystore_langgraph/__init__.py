"""A LangGraph checkpointer that stores each message once. See docs/frameworks/langgraph.md.

A thread is one conversation. Its log holds the messages, and its checkpoints refer to them by
index. `_layout` describes what is stored, `_thread` reads it, and `_draft` works out one write.
`_runs` tells the runs of a graph apart, so that only one of two goes on.
"""

from ._layout import SCHEMA
from ._saver import HistoryStoreSaver

__all__ = ["SCHEMA", "HistoryStoreSaver"]
