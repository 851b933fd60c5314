"""Rewrite a conversation in another shape, by way of its readings."""

from __future__ import annotations

from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from ..errors import InvalidInputError
from ..models import Message
from .chat_exports import with_export_details
from .recognition import check_shape, recognise
from .registry import SHAPES
from .shape import Part, Reading, Role, Shape

_TOOL: Role = "tool"
# Hints to a provider's cache, and counts of tokens. They are not part of what was said.
_BOOKKEEPING = ("cache-point", "cachePoint", "cache", "usage")


def convert(
    messages: Iterable[Message], to: str | Shape, *, drop: bool = False, shape: Shape | None = None
) -> list[Message]:
    """Rewrite messages in the shape `to`, which is a name in `SHAPES` or a shape of your own.

    Text, system prompts, tool calls, results and media carry over. Signed or encrypted reasoning
    is left out. Any other part that `to` cannot hold raises `InvalidInputError`, or with
    `drop=True` is left out. `shape` is tried first to read the messages.
    """
    conversation = _regrouped(messages, to, drop, check_shape(shape))
    return conversation.target.write([reading for _, reading in conversation.readings()])


def convert_with_origins(
    messages: Iterable[Message], to: str, drop: bool, start: int
) -> tuple[list[Message], list[int]]:
    """`convert`, and for each new message the index of the one that it starts with.

    `start` is the index of the first of `messages` in their log.
    """
    conversation = _regrouped(messages, to, drop, None, start)
    found, write = conversation.readings(), conversation.target.write
    converted = write([reading for _, reading in found])
    origins, before = list[int](), list[Reading]()
    for index, reading in found:
        # A writer may split a reading into several messages, or join it to the one before.
        origins += [index] * (len(write([*before, reading])) - len(write(before)))
        before = [reading]
    origins += origins[-1:] * (len(converted) - len(origins))
    return converted, origins[: len(converted)]


def check_target(to: str | Shape) -> tuple[Shape, str]:
    """The shape that `to` stands for, and its name."""
    target = SHAPES.get(to) if isinstance(to, str) else to
    name = to if isinstance(to, str) else type(to).__name__
    if not isinstance(target, Shape):
        raise InvalidInputError(f"to must be an hs.Shape, or one of: {', '.join(SHAPES)}.")
    if type(target).write is Shape.write:
        raise InvalidInputError(f"The shape {name} is read-only: it has no write().")
    return target, name


def _regrouped(
    messages: Iterable[Message], to: str | Shape, drop: bool, own: Shape | None, start: int = 0
) -> _Conversation:
    target, name = check_target(to)
    if isinstance(messages, dict | str | bytes):
        raise InvalidInputError("convert takes a list of messages.")
    conversation = _Conversation(target, name, drop)
    for index, message in enumerate(messages, start):
        conversation.add(index, with_export_details(message, recognise(message, own, index)[1]))
    return conversation


class _Draft(Struct):
    """One message of the new conversation, and the results of the calls in it."""

    role: Role
    parts: list[Part]
    origin: int
    """The index of the message that it starts with."""
    results: list[Part] = []
    results_origin: int = 0


class _OpenCall(Struct):
    """A call that awaits its result."""

    read: Part
    id: str
    """Its id in the new conversation."""
    draft: _Draft | None
    """None if the call was dropped."""


class _Conversation:
    """Regroups parts as `Shape.write` wants them, whichever way their messages held them."""

    def __init__(self, target: Shape, name: str, drop: bool) -> None:
        self.target, self._name, self._drop = target, name, drop
        self._drafts: list[_Draft] = []
        self._open_calls: dict[str | None, list[_OpenCall]] = {}
        self._current: _Draft | None = None  # the draft that the next part may join
        self._index = self._calls = 0

    def readings(self) -> list[tuple[int, Reading]]:
        """Each reading, after the index of the message that it starts with."""
        return [
            (origin, Reading(role, tuple(parts)))
            for draft in self._drafts
            for origin, role, parts in (
                (draft.origin, draft.role, draft.parts),
                (draft.results_origin, _TOOL, draft.results),
            )
            if parts
        ]

    def add(self, index: int, reading: Reading) -> None:
        self._index = index
        if not reading.parts:
            return
        if not self._continues_response(reading):
            self._current = None
        # Gemini signs the part that follows its reasoning, so one signature covers the message.
        signed = any(part.opaque for part in reading.parts)
        result: Part | None = None  # the latest result, and the list that it went into
        results: list[Part] = []
        for part in reading.parts:
            if part.kind == "tool_result":
                result, results = part, self._add_result(part, reading.role)
            elif part.media and result and part.id == result.id:
                if results and self._fits(part, "tool"):
                    results.append(replace(part, id=results[-1].id))
            elif part.kind == "tool_call":
                self._add_call(part)
            elif part.kind != "reasoning" or (part.text and not signed):
                self._add_content(part, "user" if reading.role == "tool" else reading.role)

    def _continues_response(self, reading: Reading) -> bool:
        """Whether this message and the one before are one response, which its shape split."""
        current = self._current
        if not (reading.split and current and current.role == reading.role == "assistant"):
            return False
        return any(
            part.kind in ("tool_call", "reasoning") for part in (current.parts[-1], *reading.parts)
        )

    def _add_content(self, part: Part, role: Role) -> None:
        if part.kind == "compaction" and part.text:  # its text may be the only record of the past
            part = Part("text", part.text)
        if part.kind in ("text", "system"):
            if part.text.strip():
                self._append(
                    Part(part.kind, part.text), "system" if part.kind == "system" else role
                )
        elif not (part.kind == "other" and part.name in _BOOKKEEPING) and self._fits(part, role):
            self._append(part, role)

    def _add_call(self, part: Part) -> None:
        self._calls += 1
        has_id = part.id and part.id != part.name  # Gemini and Ollama may give none
        id = part.id if part.id and has_id else f"call_{self._index}_{self._calls}"
        draft = None
        if self._fits(part, "assistant"):
            draft = self._append(Part("tool_call", part.text, part.name, id), "assistant")
        if not part.hosted:
            waiting = self._open_calls.setdefault(part.id if has_id else None, [])
            waiting.append(_OpenCall(part, id, draft))

    def _add_result(self, part: Part, role: Role) -> list[Part]:
        """Put a result after its call, and return the list that it joined, or an empty one."""
        if role == "assistant" and not (part.id and part.id in self._open_calls):
            self._refuse(part)  # the provider ran this tool, and no other provider knows it
            return []
        self._current = None
        if (call := self._take_call(part)) is None:
            # The messages may be the end of a conversation whose call is stored already.
            if not self._drafts or self._drafts[-1].parts:
                self._drafts.append(_Draft("tool", [], self._index))
            id, name = part.id or f"call_{self._index}", part.name or "unknown"
            call = _OpenCall(Part("tool_call", name=name), id, self._drafts[-1])
        if call.draft is None:
            return []
        if not call.draft.results:
            call.draft.results_origin = self._index
        call.draft.results.append(replace(part, name=call.read.name, id=call.id))
        return call.draft.results

    def _take_call(self, result: Part) -> _OpenCall | None:
        """The call that a result answers: by id, or for want of one, by the tool's name."""
        if result.id and result.id != result.name:
            groups = [self._open_calls.get(result.id, [])]
            name = None
        else:
            groups, name = list(self._open_calls.values()), result.name
        calls = [call for group in groups for call in group if name in (None, call.read.name)]
        if not calls:
            return None
        # Of the calls in the newest message that has any, results answer the first one first.
        call = next(each for each in calls if each.draft is calls[-1].draft)
        key = call.read.id if call.read.id == call.id else None
        self._open_calls[key] = [each for each in self._open_calls[key] if each is not call]
        if not self._open_calls[key]:
            del self._open_calls[key]
        return call

    def _append(self, part: Part, role: Role) -> _Draft:
        if self._current is None or self._current.role != role:
            self._current = _Draft(role, [], self._index)
            self._drafts.append(self._current)
        self._current.parts.append(part)
        return self._current

    def _fits(self, part: Part, role: Role) -> bool:
        """Whether the target can hold the part. If not, this raises unless parts may be dropped."""
        if part.media:
            portable = bool(part.media.data or part.media.url) and role != "system"
        elif part.kind == "reasoning":
            portable = role == "assistant"
        else:
            portable = part.kind == "tool_call" and not part.hosted
        if portable and self.target.holds(part, role):
            return True
        self._refuse(part)
        return False

    def _refuse(self, part: Part) -> None:
        if not self._drop:
            detail = part.media.type if part.media else part.name
            raise InvalidInputError(
                f"Message {self._index} has a part that {self._name} cannot hold: {part.kind}"
                f"{f' ({detail})' if detail else ''}. Pass drop=True to leave such parts out."
            )
