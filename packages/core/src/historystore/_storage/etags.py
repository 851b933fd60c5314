"""A conversation's etag, which also says enough to tell what has changed since."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from hashlib import blake2b
from typing import Any

from .._base.ids import last_cut, origin
from ..driver import StoredHead
from ..errors import InvalidInputError
from ..models import EMPTY


def etag_of(head: StoredHead, metadata: Mapping[str, Any]) -> str:
    if head.version == 0:
        return EMPTY
    # The revision covers the messages and the state, and the digest what `update` can change.
    digest = ""
    if metadata or head.ttl:
        digest = blake2b(ascii((metadata, head.ttl)).encode(), digest_size=6).hexdigest()
    return f"{head.revision}.{digest}.{_course(head.lineage)}.{head.count}"


def unchanged_messages(etag: str, head: StoredHead) -> int:
    """How many of the first messages are certainly as they were at `etag`."""
    if etag == EMPTY:
        return 0
    _, _, course, count = etag.split(".")
    return int(count) if course == _course(head.lineage) and int(count) <= head.count else 0


def same_conversation(first: str, second: str) -> bool:
    """Whether two etags are of one conversation, with no deletion between them."""
    return EMPTY not in (first, second) and _course_in(first)[0] == _course_in(second)[0]


def rewritten_between(earlier: str, later: str) -> bool:
    """Whether a replace, an edit or a deletion came between two etags of one key."""
    if earlier == EMPTY:
        return bool(_course_in(later)[1])
    # A log that is shorter on the same course has been rolled back by its backend.
    return _course_in(earlier) != _course_in(later) or _count_in(later) < _count_in(earlier)


def _count_in(etag: str) -> int:
    return int(etag.rpartition(".")[2])


def _course_in(etag: str) -> tuple[str, str]:
    """The conversation's origin and its last cut, either of which may be empty."""
    before, _, after = etag.rpartition("~")
    return (before.rpartition(".")[2], after.partition(".")[0]) if before else ("", "")


def check_etag(name: str, etag: object) -> None:
    parts = etag.split(".") if isinstance(etag, str) and etag.isascii() else []
    if etag != EMPTY and not (len(parts) == 4 and parts[3].isdigit() and len(parts[3]) < 11):
        raise InvalidInputError(f"{name} must be the .etag of a head, a history or a change.")


@lru_cache(1024)
def _course(lineage: str) -> str:
    """It stays the same for as long as the log only grows."""
    return f"{origin(lineage)}~{last_cut(lineage)}"
