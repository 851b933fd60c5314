"""Keep a long conversation's older chunks in bundles, on the backends that take them.

Hundreds of small commits load slowly and compress badly. So the log is divided into blocks of
messages, and the append that makes a block old enough also stores its chunks again as one commit.
It takes them from the cache, which costs no round trip.

The messages stay as they are, so the lineage stays and other writers keep their caches, which do
not show what has been bundled since. Such a writer can still store a block again: a bundle holds
only chunks that begin in one block, so the first of those always begins a commit.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from .._codec.chunks import Chunk, bundle, seal
from ..driver import Commit
from ..keys import Key
from .guard import decode_guard
from .tiers import Tiers

# These two are part of the stored format. The first block begins after the instructions, which
# every window reads.
_FIRST_BLOCK, _BLOCK = 8, 64

_NEWEST = 24
"""So many messages stay out of bundles, so that reading the tail opens none."""

_FEWEST_CHUNKS, _MOST_BYTES = 4, 256 * 1024


class Due(NamedTuple):
    """The chunks from a block's first to the end of the log, at the head with this tag."""

    tag: str
    chunks: Sequence[Chunk]


def due(tiers: Tiers, key: Key, added: int) -> Due | None:
    """What to store again with so many new messages, if they make a cached block old enough."""
    if not _takes_bundles(tiers) or (view := tiers.cache.get(key)) is None or view.outdated:
        return None
    count = view.head.count
    start = _block_of(count - _NEWEST)
    if start == _block_of(count + added - _NEWEST) or start < view.start:
        return None
    # An archive's bundles keep to no block, so a chunk that came from one may not begin a commit.
    # That matters where someone opens an archive as a store and writes to it. `between` also gives
    # the chunk that reaches into the block, so that its bundle is noticed too.
    chunks = view.between(start, count) or ()
    if any(chunk.bundled for chunk in chunks) or decode_guard(view.head.guard).copy:
        return None
    chunks = [chunk for chunk in chunks if chunk.start >= start]
    return Due(view.head.tag, chunks) if _is_worth_bundling(chunks) else None


def seal_in_blocks(tiers: Tiers, key: Key, chunks: Sequence[Chunk]) -> list[Commit]:
    """The hot store's commits for the chunks that end a log."""
    commits = []
    for run, joined in _blocks(tiers, chunks):
        commits += [bundle(tiers.codec, key, run)] if joined else seal(tiers.codec, key, run)
    return commits


def would_bundle(tiers: Tiers, chunks: Sequence[Chunk]) -> bool:
    return any(joined for _, joined in _blocks(tiers, chunks))


def _blocks(tiers: Tiers, chunks: Sequence[Chunk]) -> list[tuple[Sequence[Chunk], bool]]:
    """The chunks that begin in each block, and whether they are to be a bundle."""
    if not _takes_bundles(tiers) or len(chunks) < _FEWEST_CHUNKS:
        return [(chunks, False)]
    newest = _block_of(chunks[-1].end - _NEWEST)
    runs = ((start, list(run)) for start, run in groupby(chunks, lambda c: _block_of(c.start)))
    return [(run, 0 <= start < newest and _is_worth_bundling(run)) for start, run in runs]


def _takes_bundles(tiers: Tiers) -> bool:
    return tiers.hot.driver.takes_bundles and not tiers.codec.readable


def _block_of(index: int) -> int:
    """Where the block that holds a message begins. Before the first block it is negative."""
    return index - (index - _FIRST_BLOCK) % _BLOCK


def _is_worth_bundling(chunks: Sequence[Chunk]) -> bool:
    return (
        len(chunks) >= _FEWEST_CHUNKS
        and sum(len(chunk.body) for chunk in chunks) <= _MOST_BYTES
        and not any(chunk.born for chunk in chunks)  # a bundle's index has no birthplace
    )
