"""Tell one run of a graph from another, and remember what each has seen for as long as it lasts.

LangGraph gives a saver no handle on a run. But it loads a thread with the config that it later
saves with and hands to subgraphs, so the saver leaves a `Run` in that config. What a run needs
therefore lives and dies with it, whatever happens to the saver's cache.
"""

from __future__ import annotations

import warnings
from secrets import token_hex
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from langchain_core.runnables import RunnableConfig
from langgraph.runtime import RunControl, Runtime

import historystore as hs

from ._cache import Cache
from ._layout import ROOT, LastWrite, Place
from ._thread import Thread

if TYPE_CHECKING:
    from ._requests import PutWrites

# LangGraph keeps keys with this prefix out of checkpoints and streams.
_CONFIG_KEY = "__pregel_historystore_run"
# A graph fills in all of these before it runs or updates a thread, and not when it only reads one.
_GRAPH_KEYS = frozenset({"tags", "metadata", "callbacks", "recursion_limit"})

_by_control: WeakValueDictionary[tuple[hs.Key, int], Run] = WeakValueDictionary()


class Run:
    """One `invoke`, `stream` or `update_state`, with its subgraphs."""

    def __init__(self, key: hs.Key, control: RunControl | None) -> None:
        self.key, self.id = key, token_hex(6)
        self._control = control  # held so that no other object takes its `id`
        self._last_write = LastWrite()
        self.thread: Thread | None = None
        self.caches: list[Cache] = []
        """They hold the messages as this run has them, which an edit may have changed since."""
        self.checkpoints: set[Place] = set()
        """Those that it has loaded or sent."""
        self.early_writes: dict[Place, list[PutWrites]] = {}
        """Writes that wait for their checkpoint."""

    def loaded(self, thread: Thread) -> None:
        if self.thread is None:
            self._last_write = thread.state.last_write
        self._hold(thread)

    def wrote(self, thread: Thread) -> None:
        self._last_write = thread.state.last_write
        self._hold(thread)

    def may_follow(self, last: LastWrite) -> bool:
        """Whether no other run has written, and nobody has deleted the thread, behind its back."""
        # A write whose answer has yet to come, or never came, is the run's own too.
        own = last.run == self.id and last.step > self._last_write.step
        return own or last == self._last_write

    def _hold(self, thread: Thread) -> None:
        self.thread = thread
        if thread.cache not in self.caches:
            self.caches.append(thread.cache)


def start_or_join(config: RunnableConfig, key: hs.Key, namespace: str) -> Run | None:
    """The run that is loading a checkpoint with this config, if it is a run."""
    if not config.keys() >= _GRAPH_KEYS:
        return None
    control = _control(config)
    run = inherited = run_of(config, key)
    if namespace == ROOT or not (run or control):
        run = Run(key, control)
        if control and not inherited:
            _by_control[key, id(control)] = run
    elif not run:
        # If a thread's id is not text, the root graph loads with a copy of its config, so its
        # subgraphs do not inherit the run. They do share its `RunControl`.
        run = _by_control.get((key, id(control)))
    if run:
        config["configurable"][_CONFIG_KEY] = run
    return run


def run_of(config: RunnableConfig, key: hs.Key) -> Run | None:
    """None if a program is calling the saver itself."""
    run: Run | None = config["configurable"].get(_CONFIG_KEY)
    return run if run and run.key == key else None


def warn_if_lost(config: RunnableConfig) -> None:
    """For a checkpoint that came with no run. Only a graph's config has these keys."""
    if "recursion_limit" in config or "callbacks" in config:
        warnings.warn(
            "HistoryStoreSaver cannot tell which run this checkpoint is from, so two runs at once "
            "could lose a turn. If you wrap the saver, give get_tuple the config itself and not a "
            "copy. Otherwise upgrade historystore-langgraph.",
            RuntimeWarning,
            stacklevel=1,
        )


def _control(config: RunnableConfig) -> RunControl | None:
    values = config["configurable"].values()
    return next((each.control for each in values if isinstance(each, Runtime)), None)
