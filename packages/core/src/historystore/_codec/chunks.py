"""Chunks: commits once they are checked, decrypted and decompressed, but not yet parsed."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from io import BytesIO

import msgspec
from msgspec.structs import astuple

from ..driver import Commit
from ..errors import DamagedError
from ..keys import Key
from ..models import Stamp
from .records import UNSTAMPED, Birthplace, Codec

# JSON allows a tab between values and never inside one, so a body is both the inside of an
# array and easy to split into messages.
_SEPARATOR = b",\t"

# A large write becomes several commits, so that reading a little never costs a lot.
_CHUNK_MESSAGES = 128
_CHUNK_BYTES = 256 * 1024
_BUNDLE_BYTES = 4 * 2**20

_StampFields = tuple[int, str | None, int, str | None]
_Index = list[tuple[int, int, int, _StampFields]]
_decode_index = msgspec.json.Decoder(_Index).decode


class Chunk(msgspec.Struct, frozen=True, gc=False):
    """Messages `start` up to `end`. `size` is the log's running byte count at `end`."""

    version: int
    start: int
    end: int
    size: int
    time: int
    stamp: Stamp
    body: bytes
    damage: str | None = None
    """Why the commit cannot be read. `body` is then the record as it is stored."""
    born: Birthplace | None = None
    """Where the first message was first written, if a replace has put it here since."""
    bundled: bool = False
    """Whether it was read from a bundle, and so may not begin a commit."""

    def birthplace(self, index: int) -> Birthplace:
        """Where the message that is now at `index` was first written."""
        version, first = self.born or (self.version, self.start)
        return version, first + index - self.start

    def texts(self) -> list[bytes]:
        """Each message's JSON."""
        return self.body.split(_SEPARATOR)

    def cut(self, start: int, stop: int) -> Chunk:
        """The part that lies between two indexes of the log."""
        if (start <= self.start and self.end <= stop) or self.damage:
            return self
        start, stop = max(start, self.start), min(stop, self.end)
        texts = self.texts()
        body = _SEPARATOR.join(texts[start - self.start : stop - self.start])
        size = self.size - sum(len(text) + len(_SEPARATOR) for text in texts[stop - self.start :])
        born = self.born and self.birthplace(start)
        return Chunk(self.version, start, stop, size, self.time, self.stamp, body, None, born)

    def moved(self, version: int, count: int, size: int) -> Chunk:
        """The same messages under another version, after `count` messages of `size` bytes."""
        start, end, size = self.start + count, self.end + count, self.size + size
        return Chunk(version, start, end, size, self.time, self.stamp, self.body, None, self.born)

    def rewritten(self, texts: Sequence[bytes], stamp: Stamp, size: int) -> list[Chunk]:
        """Other texts for the same messages, which keep their ids, after `size` bytes of log."""
        return split(texts, self.time, stamp, self.version, self.start, size, self.born)


def places(chunks: Iterable[Chunk]) -> tuple[list[int], list[int]]:
    """Each message's offset in the log's bytes, however the chunks were cut, and its length."""
    offsets, sizes = [], []
    for chunk in chunks:
        offset = chunk.size - len(chunk.body)
        for text in chunk.body.split(_SEPARATOR[-1:]):  # one byte is much the quicker to find
            offsets.append(offset)
            sizes.append(size := len(text) - 1)
            offset += size + len(_SEPARATOR)
        sizes[-1] += 1  # the last has no comma
    return offsets, sizes


def split(
    texts: Sequence[bytes],
    time: int,
    stamp: Stamp,
    version: int = 0,
    start: int = 0,
    size: int = 0,
    born: Birthplace | None = None,
) -> list[Chunk]:
    """Group encoded messages into chunks, which follow `start` messages of `size` bytes."""
    chunks, first, pending = [], 0, 0
    for stop, text in enumerate(texts, 1):
        pending += len(text)
        if (
            stop == len(texts)
            or stop - first == _CHUNK_MESSAGES
            or pending + len(texts[stop]) > _CHUNK_BYTES
        ):
            # Through a memoryview, so that even a lone message is copied: the encoder leaves up to
            # half as much again unused behind its text, and the cache would keep that too.
            body = _SEPARATOR.join([memoryview(texts[first]), *texts[first + 1 : stop]])
            size += len(body)
            place = version, start + first, start + stop, size
            chunks.append(
                Chunk(*place, time, stamp, body, None, born and (born[0], born[1] + first))
            )
            first, pending = stop, 0
    return chunks


def seal(codec: Codec, key: Key, chunks: Iterable[Chunk]) -> list[Commit]:
    """Make one commit of each chunk."""
    return [
        Commit(
            chunk.version,
            chunk.start,
            chunk.end,
            chunk.size,
            codec.seal(
                key,
                "",
                chunk.body,
                chunk.time,
                chunk.stamp,
                chunk.end - chunk.start,
                born=chunk.born,
            ),
        )
        for chunk in chunks
    ]


def seal_for_archive(codec: Codec, key: Key, chunks: Sequence[Chunk]) -> list[Commit]:
    """Make few commits of many chunks, as small as they can be."""
    if codec.readable or any(chunk.born for chunk in chunks):  # a bundle's index has no birthplace
        return seal(codec, key, chunks)
    return [bundle(codec, key, run, thorough=True) for run in _runs(chunks)]


def bundle(codec: Codec, key: Key, chunks: Sequence[Chunk], *, thorough: bool = False) -> Commit:
    """Make one commit of many chunks, which compress far better together."""
    first, last = chunks[0], chunks[-1]
    index: _Index = [
        (each.version, each.end - each.start, each.time - first.time, astuple(each.stamp))
        for each in chunks
    ]
    body = b"\n".join((msgspec.json.encode(index), *(each.body for each in chunks)))
    count = last.end - first.start
    record = codec.seal(key, "", body, first.time, count=count, bundle=True, thorough=thorough)
    return Commit(last.version, first.start, last.end, last.size, record)


def _runs(chunks: Sequence[Chunk]) -> Iterator[Sequence[Chunk]]:
    first = 0
    for stop, chunk in enumerate(chunks, 1):
        if stop == len(chunks) or chunk.size - chunks[first].size >= _BUNDLE_BYTES:
            yield chunks[first:stop]
            first = stop


def unseal(codec: Codec, key: Key, commits: Sequence[Commit], start: int, stop: int) -> list[Chunk]:
    """Open the commits that hold messages `start` up to `stop`. Holes come back as damage."""
    chunks: list[Chunk] = []
    position, version, open_record = start, 0, codec.open
    for commit in commits:
        first, end = commit.start, commit.end
        if end <= start and first < start:
            continue
        if first >= stop and end > stop:
            break
        if first > position:
            chunks.append(_missing(version + 1, position, first))
        version = commit.version
        try:
            if first < position and chunks:
                raise DamagedError("it overlaps the commit before it")
            time, stamp, count, body, bundled, born = open_record(key, "", commit.record)
            if count != end - first:
                raise DamagedError("it does not fit its place in the log")
            if bundled:
                chunks += _unbundle(commit, time, body)
            else:
                chunks.append(
                    Chunk(version, first, end, commit.size, time, stamp, body, None, born)
                )
        except DamagedError as damage:
            place = version, first, end, commit.size
            chunks.append(Chunk(*place, 0, UNSTAMPED, commit.record, str(damage)))
        position = end
    if position < stop:
        chunks.append(_missing(version + 1, position, stop))
    return chunks


def _missing(version: int, start: int, stop: int) -> Chunk:
    return Chunk(version, start, stop, 0, 0, UNSTAMPED, b"", "it is missing")


def _unbundle(commit: Commit, time: int, body: bytes) -> list[Chunk]:
    lines = BytesIO(body)  # it finds line feeds several times as fast as `split` does
    index, bodies = lines.readline(), [line.rstrip(b"\n") for line in lines]
    chunks, start, size = [], commit.start, commit.size - sum(map(len, bodies))
    try:
        for (version, count, delay, stamp), text in zip(_decode_index(index), bodies, strict=True):
            end, size = start + count, size + len(text)
            chunks.append(
                Chunk(
                    version, start, end, size, time + delay, _stamp(stamp), text, None, None, True
                )
            )
            start = end
    except (ValueError, msgspec.MsgspecError) as error:
        raise DamagedError("its index is malformed") from error
    return chunks


@lru_cache(256)
def _stamp(fields: _StampFields) -> Stamp:
    """One object for equal stamps, since readers compare them by identity first."""
    return Stamp(*fields)
