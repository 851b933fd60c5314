"""A conversation's metadata: check a caller's edits, and merge them into what is stored."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._codec import jsontext
from .._codec.records import Codec
from ..errors import DamagedError, InvalidInputError, TooLargeError
from ..keys import Key
from ..models import REMOVE
from .damage import METADATA, open_body

MAX_METADATA_BYTES = 256 * 1024
_EXCERPT = "excerpt:"


def check_edits(metadata: object, encoder: jsontext.Encoder) -> tuple[dict[str, Any], bytes]:
    """Return a copy that the caller cannot change during the write, and bytes that identify it."""
    if not isinstance(metadata, Mapping):
        raise InvalidInputError("metadata must be a dict.")
    if not metadata:
        return {}, b""
    removed = [name for name, value in metadata.items() if value is REMOVE]
    text = encoder.value({**metadata, **dict.fromkeys(removed)}, "metadata")
    return jsontext.decode(text) | dict.fromkeys(removed, REMOVE), text + jsontext.encode(removed)


def merged(codec: Codec, key: Key, stored: bytes, edits: Mapping[str, Any], time: int) -> bytes:
    """The sealed metadata after `edits`. It is `stored` itself if they change nothing."""
    old = open_body(codec, key, METADATA, stored) if stored else b"{}"
    values = {**jsontext.decode(old), **edits}
    body = jsontext.encode({name: value for name, value in values.items() if value is not REMOVE})
    check_metadata_size(body)
    if body == old:
        return stored
    return b"" if body == b"{}" else codec.seal(key, METADATA, body, time)


def without_excerpts(codec: Codec, key: Key, stored: bytes, time: int) -> bytes:
    """The sealed metadata without the values named `excerpt:...`, which quote messages."""
    try:
        names = jsontext.decode(open_body(codec, key, METADATA, stored))
    except DamagedError:
        return stored  # the caller may be redacting a message, which must not wait for a repair
    excerpts = [name for name in names if name.startswith(_EXCERPT)]
    return merged(codec, key, stored, dict.fromkeys(excerpts, REMOVE), time) if excerpts else stored


def check_metadata_size(body: bytes) -> bytes:
    if len(body) > MAX_METADATA_BYTES:
        raise TooLargeError(
            f"The metadata would be over {MAX_METADATA_BYTES >> 10} KiB. "
            "Keep large values in state or in a side record."
        )
    return body
