"""Keep the text of a summary in the log alone, so that a redaction there is enough.

Strands' summarising conversation manager has a second copy of that message in its own state.
"""

from __future__ import annotations

import historystore as hs

from .inline_archive import Json


def without_text(snapshot: Json) -> Json:
    return with_text(snapshot, [])


def with_text(snapshot: Json, messages: list[hs.Message]) -> Json:
    """Give the manager's copy the content of the same message in `messages`, or else none."""
    match snapshot["data"]:
        case {"conversation_manager_state": {"summary_message": {"tracking_id": id} as copy}}:
            same = (each for each in messages if each.get("tracking_id") == id)
            content = next(same, {}).get("content", [])
            manager = snapshot["data"]["conversation_manager_state"]
            manager = {**manager, "summary_message": {**copy, "content": content}}
            return {**snapshot, "data": {**snapshot["data"], "conversation_manager_state": manager}}
    return snapshot
