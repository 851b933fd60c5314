"""Which calls meet, and the conversation that they meet on."""

from __future__ import annotations

import enum
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from historystore.documents import DocumentDriver, HeadItem, Manifest
from historystore.driver import Append, Change, Query

from ..checks import blaming, expect
from ..conversation import HOUR, Contents, Conversation, now
from ..drivers import EVERYTHING
from ..lab import Lab
from .calls import Call, judge

_LARGE = 400_000  # bytes: a driver may store such a value in several steps
_LONG = 1_030  # commits: a driver may read or write such a log in several requests


def item_name() -> str:
    """An epoch or a part's id, as `DocumentDriver` makes them."""
    return os.urandom(10).hex()


class Start(enum.Enum):
    """What is stored when a scene begins."""

    NOTHING = enum.auto()
    LEFTOVERS = enum.auto()
    """A placeholder and a part, as an interrupted creation leaves in a `DocumentDriver`."""
    SHORT = enum.auto()
    LONG = enum.auto()
    LARGE = enum.auto()


class Scene(NamedTuple):
    """One call that is paused, and the rivals that run in its pauses. Each names an action."""

    start: Start
    paused: str
    rivals: Sequence[str]

    @property
    def likeliest_rivals(self) -> list[str]:
        """The first writer, and the readers: between them they show most gaps."""
        return [each for each in self.rivals if each in (self.rivals[0], "observe")]


NOTHING, LEFTOVERS, SHORT, LONG, LARGE = Start

_CREATORS = ("create", "recreate", "create large", "recreate large")
WRITERS = ("swap", "touch", "rewrite", "append", "resend", "delete", *_CREATORS)
"""The rivals that change the conversation itself."""

_WRITE_RIVALS = ("swap", "touch", "append", "delete", "recreate", "observe")
_READ_RIVALS = ("rewrite", "touch", "append", "delete", "recreate")
_SCENES = (
    Scene(SHORT, "delete", (*_WRITE_RIVALS, "neighbour", "neighbour here")),
    Scene(LARGE, "delete", ("recreate large",)),
    Scene(SHORT, "swap", (*_WRITE_RIVALS, "neighbour", "neighbour here")),
    Scene(SHORT, "append", (*_WRITE_RIVALS, "resend", "rewrite", "neighbour here")),
    Scene(SHORT, "checked append", ("append", "rewrite")),
    Scene(SHORT, "touch", ("swap", "touch", "delete", "observe")),
    Scene(SHORT, "rewrite", ("swap", "append", "delete", "observe")),
    Scene(SHORT, "reset", ("swap", "recreate", "observe")),
    Scene(SHORT, "start", ("swap", "delete", "resend")),
    Scene(NOTHING, "create", ("create", "append", "observe", "neighbour")),
    Scene(NOTHING, "append", ("create", "append", "resend", "observe")),
    Scene(NOTHING, "start", ("create", "append", "resend")),
    Scene(NOTHING, "create large", ("create", "observe")),
    Scene(NOTHING, "create long", ("observe",)),
    Scene(SHORT, "read", (*_READ_RIVALS, "neighbour here")),
    Scene(LONG, "read", ("rewrite",)),
    Scene(LARGE, "read", ("recreate large",)),
    Scene(SHORT, "read tail", (*_READ_RIVALS, "resend as a swap")),
    Scene(SHORT, "read_at_once", (*_READ_RIVALS, "resend as a swap")),
    Scene(SHORT, "list", ("append", "delete", "neighbour here")),
    Scene(SHORT, "clean", ("rewrite", "recreate")),
    Scene(NOTHING, "clean", ("create large",)),
    Scene(LEFTOVERS, "clean", ("create large", "create")),
)


class Arena:
    """The conversation that racers meet on, and a neighbour of the same user."""

    def __init__(self, lab: Lab, name: str = "chat") -> None:
        self.chat, self._neighbour = Conversation(lab, name), Conversation(lab, "neighbour")
        self.driver, self._token = self.chat.driver, b""

    def scenes(self) -> Iterator[Scene]:
        """The scenes, without the actions that this driver has no method for."""
        for scene in _SCENES:
            if scene.start is LEFTOVERS and not isinstance(self.driver.unwrapped, DocumentDriver):
                continue
            self.prepare(NOTHING if scene.start in (NOTHING, LEFTOVERS) else SHORT)
            if self.calls(scene.paused):
                yield scene._replace(rivals=[each for each in scene.rivals if self.calls(each)])

    def prepare(self, start: Start) -> None:
        chat, self._token = self.chat, os.urandom(12)
        if start is LARGE:
            chat.swap(chat.restart(chat.value(_LARGE), 1))
        elif start in (SHORT, LONG):
            chat.swap(self._restart(_LONG) if start is LONG else self._restart())
        elif chat.head:
            chat.delete()
        if start is LEFTOVERS:
            place = self.driver.place(chat.key)
            self.driver.put_head(place, HeadItem(None, None, Manifest(item_name())), {})
            self.driver.put_parts(place, {item_name(): b"spare"})

    def _restart(self, commits: int = 3) -> Change:
        change = self.chat.restart(*[1] * commits, state=self.chat.value(), ttl=HOUR)
        return replace(change, slots={**change.slots, "record/a": self.chat.value()})

    def calls(self, action: str, *, is_rival: bool = False) -> list[Call]:
        """The calls of an action, from the prepared conversation."""
        chat, key, (tenant, user, _) = self.chat, self.chat.key, self.chat.key

        def swap(change: Change) -> list[Call]:
            return [Call("swap", (key, chat.head, change))]

        def appending(**fields: Any) -> Append:
            token = os.urandom(12) if is_rival and action == "append" else self._token
            return chat.appending(1, 1, state=chat.value(), token=token, **fields)

        def anew(each: Conversation, first: int | bytes = 2) -> Call:
            return Call("swap", (each.key, None, replace(each.restart(first, 2), reset=False)))

        def one_of_each(each: Conversation) -> list[Call]:
            """Any of these may overwrite what the paused call keeps on its driver object."""
            return [
                anew(each),
                Call("append", (each.key, each.appending(1))),
                Call("delete", (each.key, each.restart(1).head)),  # at a tag that it never had
                Call("read", (each.key, EVERYTHING)),
                Call("scan", (tenant, "nobody")),
            ]

        tail = Query(0, None, 2, ["state", "record/a"], self._token)
        actions: dict[str, Callable[[], list[Call]]] = {
            "swap": lambda: swap(chat.change(1, 1, state=chat.value())),
            "rewrite": lambda: swap(
                replace(chat.cut(1, 1, 1), slots={"state": chat.value(), "record/a": None})
            ),
            "touch": lambda: swap(chat.touch({"record/a": chat.value()}, guard=chat.value())),
            "reset": lambda: swap(self._restart()),
            "create": lambda: swap(self._restart()),
            "create large": lambda: swap(chat.restart(chat.value(_LARGE), 1)),
            "create long": lambda: swap(self._restart(_LONG)),
            "append": lambda: [Call("append", (key, appending()))],
            "checked append": lambda: [
                Call("append", (key, appending(expected=chat.head and chat.head.revision)))
            ],
            "resend": lambda: [Call("append", (key, appending()))],
            "resend as a swap": lambda: swap(chat.change(1, token=self._token)),
            "start": lambda: [
                Call("append_or_start", (key, appending(may_create=False), 2 * HOUR))
            ],
            "delete": lambda: [Call("delete", (key, chat.head))],
            "recreate": lambda: [*actions["delete"](), anew(chat)],
            "recreate large": lambda: [*actions["delete"](), anew(chat, chat.value(_LARGE))],
            "neighbour": lambda: [anew(self._neighbour)],
            "neighbour here": lambda: one_of_each(self._neighbour),  # on the paused driver object
            "read": lambda: [Call("read", (key, EVERYTHING))],
            "read tail": lambda: [Call("read", (key, tail))],
            "read_at_once": lambda: [Call("read_at_once", (key, tail))],
            "list": lambda: [
                Call("scan", (tenant, user)),
                Call("recent", (tenant, user, None, 9)),
                Call("recent_in_tenant", (tenant, None, 9)),
                Call("expired", (tenant, now() + 2 * HOUR)),
            ],
            "clean": lambda: [Call("tidy", (key,)), Call("sweep", (tenant, user, now()))],
            "observe": lambda: [
                call
                for each in ("read", "read_at_once", "list", "clean")
                for call in actions[each]()
            ],
        }
        return [call for call in actions[action]() if self.driver.offers(call.method)]

    def judge(self, subject: str, calls: Sequence[Call], results: Sequence[Any]) -> None:
        """Check the calls' results, and all that the driver holds and lists after them."""
        chat, neighbour, outcomes = self.chat, self._neighbour, [*zip(calls, results, strict=True)]
        final = self.driver.read(chat.key, EVERYTHING)
        chat.contents = judge(subject, chat.key, chat.contents, outcomes, final)
        if ours := [each for each in outcomes if each[0].arguments[0] == neighbour.key]:
            final = self.driver.read(neighbour.key, EVERYTHING)
            neighbour.contents = judge(subject, neighbour.key, Contents(), ours, final)
        with blaming("An index is changed apart from the head, or by reading and writing it back."):
            chat.verify_listed(f"after {subject}", neighbour)
            if chat.head:  # an entry with an older time would come after the head's own place
                place = chat.head.updated_at, chat.key.conversation
                below = self.driver.recent(*chat.key[:2], place, 9) or ()
                stale = [key for key, _ in below if key == chat.key]
                expect(f"what `recent` lists below its own place after {subject}", stale, [])
        if neighbour.head:
            neighbour.delete()
