"""Which conversation holds each of Strands' storage keys, which are called paths here."""

from __future__ import annotations

import re

FILES = "/files"
"""The conversation for paths outside any session. A session's id cannot hold a slash."""

_DEFAULT_AGENT = "default"
_ROOTS = ("session/", "context/")
_IN_SESSION = re.compile(r"(?:session|context)/([^/]+)/(?:scopes/agent/([^/]+)/)?")


def conversation_of(path: str) -> str:
    if not (found := _IN_SESSION.match(path)):
        return FILES
    session, agent = found.groups()
    return session if agent in (None, _DEFAULT_AGENT) else f"{session}/{agent}"


def latest_of(conversation: str) -> str:
    """The path of the snapshot that a conversation's messages and state stand for."""
    return f"{_snapshots_of(conversation)}snapshot_latest.json"


def checkpoints_of(conversation: str) -> str:
    """The prefix of the paths of the checkpoints that a conversation's agent has taken."""
    return f"{_snapshots_of(conversation)}immutable_history/"


def _snapshots_of(conversation: str) -> str:
    session, _, agent = conversation.partition("/")
    return f"session/{session}/scopes/agent/{agent or _DEFAULT_AGENT}/snapshots/"


def is_latest(path: str) -> bool:
    conversation = conversation_of(path)
    return conversation != FILES and path == latest_of(conversation)


def is_checkpoint(path: str) -> bool:
    conversation = conversation_of(path)
    return conversation != FILES and path.startswith(checkpoints_of(conversation))


def only_conversation_under(prefix: str) -> str | None:
    """The conversation that holds all the paths with this prefix, or None if several may."""
    if found := _IN_SESSION.match(prefix):
        return conversation_of(prefix) if found[2] else None
    return None if any(_overlap(root, prefix) for root in _ROOTS) else FILES


def may_hold(conversation: str, prefix: str) -> bool:
    if conversation == FILES:
        return not _IN_SESSION.match(prefix)
    session = conversation.partition("/")[0]
    return any(_overlap(f"{root}{session}/", prefix) for root in _ROOTS)


def _overlap(one: str, other: str) -> bool:
    return one.startswith(other) or other.startswith(one)
