"""What a thread keeps in its conversation's state and side records."""

from __future__ import annotations

from functools import cached_property
from hashlib import blake2b
from json import dumps
from typing import Any, TypeAlias

import msgspec
from msgspec import Struct

from historystore.adapting import sdk_schema

SCHEMA = sdk_schema("langgraph", "langgraph")
LAYOUT = 1
ROOT = ""

CHECKPOINTS, LATEST, FOLDERS = "checkpoints/", "latest/", "folders/"
PARTS, PRIVATE = "part/", "private/"
BATCHES_PER_FOLDER = 16
FIRST_PRIVATE = 10**12
"""Messages that only a subgraph has seen are numbered from here, past any index in the log."""

Path: TypeAlias = list[str | int]
Place: TypeAlias = tuple[str, str]
"""A checkpoint's namespace and id."""
Span: TypeAlias = tuple[int, int]
Spans: TypeAlias = list[Span | str]
"""Messages, as ranges of their numbers. Text names a part that holds more such ranges."""


class Value(Struct, omit_defaults=True, frozen=True):
    """A Python value, with its messages taken out."""

    json: Any = None
    serde: tuple[str, str] | None = None
    """The serializer's type and base64, in place of `json`."""
    messages: list[tuple[Path, Spans]] = []
    fields: list[tuple[Path, int, list[str]]] = []
    """For a message that was given as a dict: its number, and the keys that it fills in."""
    calls: list[tuple[Path, int]] = []
    """For a copy of a tool call: the number of the message that has its arguments."""
    objects: list[tuple[Path, str, str]] = []
    """For an object that held messages and is stored as a dict: its module and its class."""
    part: str | None = None
    """The part that holds all of the above, if that is large."""
    items: dict[str, Value] | None = None
    """In place of all the above, a dict whose values are stored one by one."""


class Write(Struct, array_like=True, frozen=True):
    task_id: str
    index: int
    channel: str
    value: Value
    task_path: str


class Saved(Struct, omit_defaults=True, frozen=True, dict=True):
    """One checkpoint with its pending writes."""

    namespace: str
    id: str
    parent: str | None = None
    header: Value | None = None
    """The checkpoint without its id and values. None while only its writes have come."""
    metadata: Value = Value()
    values: dict[str, Value] = {}
    writes: list[Write | str] = []
    """Oldest first. Text names a part that holds more of them."""
    hidden: bool = False
    """It was deleted, but a later checkpoint's `DeltaChannel` is rebuilt from it."""

    @property
    def place(self) -> Place:
        return self.namespace, self.id

    @cached_property
    def text(self) -> bytes:
        return dumps(msgspec.to_builtins(self), separators=(",", ":")).encode()


class LastWrite(Struct, array_like=True, frozen=True):
    run: str = ""
    """The id of the run that made it."""
    step: int = 0


class Folder(Struct, array_like=True, frozen=True):
    """Some batches of older checkpoints, which one call reads, with the bounds of their ids."""

    number: int
    least: str
    greatest: str


class State(Struct, frozen=True):
    langgraph: int
    """The version of this layout."""
    id: str
    """Random. It tells the thread from an earlier one under the same key."""
    version: int = 0
    """The conversation's version after the saver's last write."""
    steps: int = 0
    """How many of its versions were steps. Any other may have changed what a process has cached."""
    last_write: LastWrite = LastWrite()
    """A run may write only if this is its own, or is the one that it loaded."""
    logged: int = 0
    logged_at: str = ""
    """The log's length and its last message's time, as the saver left them."""
    private: int = 0
    greatest_id: str = ""
    latest: dict[str, str] = {}
    """The latest checkpoint of each namespace, if it is in `recent`."""
    recent: list[Saved] = []
    """The checkpoints that changed last. They take precedence over those in batches."""
    batches: int = 0
    """The number of the next batch."""
    folders: list[Folder] = []


def part_name(json: Any) -> str:
    return _digest(dumps(json).encode())


def _digest(content: bytes) -> str:
    return blake2b(content, digest_size=12).hexdigest()


def bound(id: str) -> str:
    """Enough of an id to order it by: LangGraph's start with the time."""
    return id[:18]


def batch_folder(number: int) -> str:
    return f"{CHECKPOINTS}{number}/"


def batch_name(number: int) -> str:
    folder, position = divmod(number, BATCHES_PER_FOLDER)
    return f"{batch_folder(folder)}{position:02}"


def latest_name(namespace: str) -> str:
    return LATEST + _short(namespace)


def folders_of(namespace: str) -> str:
    """Under this is a record for each folder that has checkpoints of the subgraph."""
    return f"{FOLDERS}{_short(namespace)}/"


def _short(namespace: str) -> str:
    """Namespaces grow with nesting, and a record's name is limited."""
    return _digest(ascii(namespace).encode())


def private_folder(number: int) -> str:
    """Neighbours share a folder, so that one call reads them."""
    return f"{PRIVATE}{(number - FIRST_PRIVATE) // 64}/"


def private_name(number: int) -> str:
    return f"{private_folder(number)}{number}"
