"""What a message that was imported from ChatGPT or Claude has beside its text.

The importers keep that under the field "chatgpt" or "claude", where no shape looks. A converted
message has no such field, so `convert` has to carry these parts over or refuse them.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from ..models import Message
from .media import media_part
from .shape import Part, Reading

_INSTRUCTIONS = ("user_profile", "user_instructions", "model_set_context")
_OLDER_INSTRUCTIONS = ("about_user_message", "about_model_message")
_CHATGPT_WORDS = ("text", "result", "content", "parts", "thoughts", *_INSTRUCTIONS)
# The importer takes a block's text. Reasoning is left out, since only its provider can use it.
_CLAUDE_ACCOUNTED_FOR = ("text", "voice_note", "thinking", "redacted_thinking", "token_budget")


def with_export_details(message: Message, reading: Reading) -> Reading:
    match message:
        case {"chatgpt": dict(details)}:
            return replace(reading, parts=(*reading.parts, *_from_chatgpt(details)))
        case {"claude": dict(details)}:
            return replace(reading, parts=(*reading.parts, *_from_claude(details)))
    return reading


def _from_chatgpt(details: dict[str, Any]) -> Iterator[Part]:
    content, metadata = _object(details.get("content")), _object(details.get("metadata"))
    older = _object(metadata.get("user_context_message_data"))
    if instructions := _joined(content, _INSTRUCTIONS) or _joined(older, _OLDER_INSTRUCTIONS):
        yield Part("system", instructions)
    for block in content, *_objects(content, "parts"):
        kind = str(block.get("content_type"))
        if "asset_pointer" in block or kind.endswith("asset_pointer"):
            yield media_part(kind)
        elif block.keys().isdisjoint(_CHATGPT_WORDS) and block.keys() - {"content_type"}:
            yield Part("other", name=kind)
    for file in _objects(metadata, "attachments"):
        yield media_part("file", file.get("mime_type"), filename=file.get("name"))


def _from_claude(details: dict[str, Any]) -> Iterator[Part]:
    for block in _objects(details, "content"):
        if block.get("type") not in _CLAUDE_ACCOUNTED_FOR:
            yield Part("other", name=str(block.get("type")))
    files = _objects(details, "attachments", "files", "files_v2")
    in_the_text = {str(file.get("file_name")) for file in files if file.get("extracted_content")}
    for file in files:
        name = file.get("file_name")
        if not (file.get("extracted_content") or (name and str(name) in in_the_text)):
            yield media_part("file", file.get("file_type"), filename=name)


def _object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _objects(fields: dict[str, Any], *names: str) -> list[dict[str, Any]]:
    lists = (each for each in map(fields.get, names) if isinstance(each, list))
    return [value for each in lists for value in each if isinstance(value, dict)]


def _joined(fields: dict[str, Any], names: tuple[str, ...]) -> str:
    return "\n\n".join(text for text in map(fields.get, names) if text and isinstance(text, str))
