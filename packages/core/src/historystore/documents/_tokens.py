"""The tokens of the latest versions, packed in runs that only a look-up has to open."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from msgspec import DecodeError, Struct, msgpack

from ..driver import TOKEN_WINDOW, Token
from ..errors import UnreadableError

_RUN = 32

_decode = msgpack.Decoder(list[Token]).decode


class TokenRun(Struct, frozen=True, gc=False, array_like=True):
    version: int
    time: int
    """The highest version and the latest time among these writes."""
    packed: bytes

    def open(self) -> list[Token]:
        try:
            return _decode(self.packed)
        except DecodeError as error:
            raise UnreadableError("A conversation's tokens are damaged.") from error


def find(runs: Sequence[TokenRun], id: bytes | None) -> list[Token]:
    likely = (run for run in runs if id and id in run.packed)
    return [token for run in likely for token in run.open() if token.id == id]


def every_token(runs: Sequence[TokenRun]) -> list[Token]:
    return [token for run in runs for token in run.open()]


def with_tokens_added(
    runs: Sequence[TokenRun], tokens: Sequence[Token], time: int
) -> list[TokenRun]:
    """`runs` followed by the tokens of writes that were made no later than `time`."""
    if not tokens:
        return list(runs)
    with suppress(UnreadableError):  # a damaged run stays as it is, and must not stop a read
        if runs and len(last := runs[-1].open()) < _RUN:
            runs, tokens, time = runs[:-1], [*last, *tokens], max(time, runs[-1].time)
    groups = (tokens[first : first + _RUN] for first in range(0, len(tokens), _RUN))
    return [*runs, *(TokenRun(each[-1].version, time, msgpack.encode(each)) for each in groups)]


def trimmed(runs: list[TokenRun], version: int, forgotten: int) -> tuple[list[TokenRun], int]:
    """The runs that are still needed at `version`, and the latest time among all others."""
    oldest = version - TOKEN_WINDOW
    times = [run.time for run in runs if run.version < oldest]
    return [run for run in runs if run.version >= oldest], max([forgotten, *times])
