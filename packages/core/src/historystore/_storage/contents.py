"""A whole conversation, opened, so that it can be sealed again elsewhere or otherwise."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from .._codec.chunks import Chunk, seal_for_archive, unseal
from .._codec.records import Codec
from ..driver import Change, Commit, Query, Snapshot, StoredHead, Token
from ..keys import Key
from .bundling import seal_in_blocks
from .damage import METADATA, open_body, refuse_damage
from .guard import Guard, decode_guard, encode_guard
from .record_pages import unpacked
from .tiers import Tiers

EVERYTHING = Query(0, None, everything=True, for_write=True)


class Contents(Struct, frozen=True):
    """`slots` and `metadata` are JSON. `head.metadata` and `head.guard` are not used."""

    head: StoredHead
    guard: Guard
    chunks: Sequence[Chunk]
    slots: Mapping[str, bytes]
    metadata: bytes
    tokens: Sequence[Token]

    @classmethod
    def open(cls, codec: Codec, key: Key, snapshot: Snapshot, start: int = 0) -> Contents:
        """Open the answer to `EVERYTHING`, from the commit at `start` on. Any damage raises."""
        head, guard = snapshot.head, decode_guard(snapshot.head.guard)
        guard.check_keys(key, codec.keyring)
        chunks = unseal(codec, key, snapshot.commits, start, head.count)
        refuse_damage(key, chunks)
        chunks = [chunk for chunk in chunks if chunk.start >= start]  # a bundle may begin earlier
        slots = {
            name: open_body(codec, key, name, record) for name, record in snapshot.slots.items()
        }
        metadata = head.metadata and open_body(codec, key, METADATA, head.metadata)
        tokens = sorted(snapshot.tokens, key=lambda token: token.version)
        return cls(head, guard, chunks, slots, metadata, tokens)

    def sealed(self, tiers: Tiers, key: Key, tag: str) -> Change:
        """The change that puts these contents in place of whatever the hot store has at `key`."""
        return self._change(tiers.codec, key, tag, seal_in_blocks(tiers, key, self.chunks))

    def sealed_for_archive(self, codec: Codec, key: Key, tag: str) -> Change:
        return self._change(codec, key, tag, seal_for_archive(codec, key, self.chunks))

    def _change(self, codec: Codec, key: Key, tag: str, commits: Sequence[Commit]) -> Change:
        time, guard = self.head.updated_at, self.guard.encrypted(codec.keyring, alone=True)
        head = replace(
            self.head,
            tag=tag,
            size=self.chunks[-1].size if self.chunks else 0,
            guard=encode_guard(guard.fenced_if_packed(self.slots)),
            metadata=self.metadata and codec.seal(key, METADATA, self.metadata, time),
        )
        slots = {name: codec.seal(key, name, body, time) for name, body in self.slots.items()}
        return Change(head, 0, commits, slots, self.tokens, reset=True)

    def detached(self) -> Contents:
        """Without what ties it to one store: a lease, or a copy in an archive."""
        return replace(self, guard=Guard(self.guard.format, self.guard.schema, self.guard.version))

    def same_as(self, other: Contents) -> bool:
        return self._substance() == other._substance()

    def _substance(self) -> object:
        head = self.head
        commits = [
            (each.version, each.end, each.time, each.stamp, each.body, each.born)
            for each in self.chunks
        ]
        return (
            head.version,
            head.created_at,
            head.updated_at,
            head.ttl,
            commits,
            unpacked(self.slots),
            self.metadata,
        )
