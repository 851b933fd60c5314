"""ChatGPT's conversations.json, in which each conversation is a tree of messages."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ..errors import InvalidInputError
from ..models import UNSET, Message
from ._parsed import Conversation, with_fields
from ._trees import Parents, with_branches

_DETAILS = "chatgpt"


def read(entry: dict[str, Any]) -> Iterator[Conversation]:
    parents, messages = _nodes(entry["mapping"])
    if not (trunk := with_fields([], entry, "mapping")).id:
        trunk.id = next(iter(parents), "")
    # Lists such as safe_urls can outgrow the limit on metadata.
    bulky = {name: each for name, each in trunk.metadata.items() if isinstance(each, list | dict)}
    trunk.metadata = {name: each for name, each in trunk.metadata.items() if name not in bulky}
    trunk.state = {name: each for name, each in bulky.items() if each} or UNSET
    branches = list(with_branches(trunk, parents, messages, entry.get("current_node"), _DETAILS))
    return map(_without_reasoning, branches)


def _without_reasoning(branch: Conversation) -> Conversation:
    """Leave reasoning only in the details, or a model would be sent it as an earlier answer."""
    if any(map(_is_reasoning, branch.messages)):
        branch.former = branch.messages
        branch.messages = [
            each | {"content": ""} if _is_reasoning(each) else each for each in branch.former
        ]
    # The tree knows its messages by their text, which stored reasoning does not have.
    holds = branch.holds
    branch.holds = lambda message: _is_reasoning(message) or bool(holds and holds(message))
    return branch


def _is_reasoning(message: Message) -> bool:
    match message.get(_DETAILS):
        case {"content": {"content_type": "thoughts" | "reasoning_recap"}}:
            return True
    return False


def _nodes(mapping: object) -> tuple[Parents, dict[str, Message]]:
    """Each node's parent, oldest node first, and its message. "children" is often incomplete."""
    if not isinstance(mapping, dict) or not all(isinstance(n, dict) for n in mapping.values()):
        raise InvalidInputError('"mapping" must map ids to objects.')
    parents: Parents = {}
    for name, node in sorted(mapping.items(), key=_age):
        parent = node.get("parent")
        parents[name] = parent if isinstance(parent, str) and parent in mapping else None
    said = {name: node["message"] for name, node in mapping.items() if node.get("message")}
    return parents, {name: _as_chat(message) for name, message in said.items()}


def _age(item: tuple[str, Any]) -> tuple[float, str]:
    match item[1]:
        case {"message": {"create_time": int(time) | float(time)}}:
            return time, item[0]
    return 0, item[0]


def _as_chat(message: object) -> Message:
    """An OpenAI Chat message, with all that the shape has no place for under "chatgpt"."""
    match message:
        case {"author": {"role": str(author)}} if isinstance(message, dict):
            details, text = dict(message), _text(message.get("content"))
            if details.get("content") == {"content_type": "text", "parts": [text]}:
                del details["content"]
            # ChatGPT's own tools ran within its answer, and a model refuses a result with no call.
            speaker = author.strip().lower()
            role = speaker if speaker in ("system", "user") else "assistant"
            return {"role": role, "content": text, _DETAILS: details}
    raise InvalidInputError('In "mapping", each message must have an "author" with a "role".')


def _text(content: object) -> str:
    """The words of code, a tool's output, a voice message or a message with pictures."""
    match content:
        case str(text) | {"text": str(text)} | {"result": str(text)} | {"content": str(text)}:
            return text
        case {"parts": list(parts)} | {"thoughts": list(parts)}:
            return "\n".join(filter(None, map(_text, parts)))
    return ""
