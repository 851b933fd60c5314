"""A head item as a BSON document."""

from __future__ import annotations

from zlib import crc32

from msgspec import DecodeError, Struct, msgpack
from msgspec.structs import asdict, replace

from historystore import Key
from historystore.documents import (
    HeadItem,
    Manifest,
    decode_manifest,
    encode_manifest,
    every_token,
    manifest_of,
    with_tokens_added,
)
from historystore.driver import STATE_SLOT, Commit, StoredHead, Token

from .connection import Document

# No id holds either, so the ids under a prefix lie between it and the prefix with `_AFTER`.
SEPARATOR, _AFTER = "\x01", "\x02"

HEAD_FIELDS = dict.fromkeys(StoredHead.__struct_fields__, True)
ITEM_FIELDS = {"fresh": False, "seen": False}

_FILTER_BITS = 8192
_MOST_ENTRIES = 2**24  # more than fit in a document


class Entry(Struct, gc=False, array_like=True):
    """An append in the log. Its commits are counted as if the conversation were empty."""

    token: bytes
    note: bytes
    time: int
    commits: list[Commit]


_decode_entry = msgpack.Decoder(Entry).decode


def prefix_of(*ids: str | None) -> str:
    return "".join(id + SEPARATOR for id in ids if id is not None)


def under(prefix: str, after: str = "") -> Document:
    """The condition for an `_id` that starts with `prefix`, and follows `after`."""
    bounds = {"$gt": max(prefix, after)}
    return bounds | {"$lt": prefix[:-1] + _AFTER} if prefix else bounds


def beyond(id: str) -> str:
    """What follows all the parts of one conversation."""
    return id + _AFTER


def unless(field: str, value: str, otherwise: object = "$$ROOT") -> Document:
    """A projection whose "item" is None if `field` has this value, and else `otherwise`."""
    unchanged = {"$eq": [f"${field}", {"$literal": value}]}
    return {"_id": False, "item": {"$cond": [unchanged, None, otherwise]}}


def etag_of(stored: str, last_logged: bytes = b"") -> str:
    """A head item's etag: the document's own, and the token of the last entry in its log.

    Conditional writes compare the first. The token tells `changes_since` how far a reader has got.
    """
    return f"{stored} {last_logged.hex()}"


def split_etag(etag: str) -> tuple[str, bytes]:
    stored, _, last_logged = etag.rpartition(" ")
    return stored, bytes.fromhex(last_logged)


def changes_since(etag: str) -> Document:
    """As `unless`, but it leaves out what the reader who has this etag knows already.

    Whoever rewrites the manifest empties the log. So if the reader's last entry is still in the
    log, the item is marked "partial", has no manifest, and has the log from that entry on.
    """
    stored, last_logged = split_etag(etag)
    if not last_logged:
        return unless("etag", stored)
    at = {"$indexOfArray": ["$fresh", last_logged]}
    rest = {"$slice": ["$log", at, _MOST_ENTRIES]}
    partial = {"partial": True, "log": rest, "manifest": None, "seen": None, "fresh": None}
    item = {"$cond": [{"$gte": [at, 0]}, {"$mergeObjects": ["$$ROOT", partial]}, "$$ROOT"]}
    return unless("etag", stored, item)


def key_of(document: Document) -> Key:
    return Key.stored(*document["_id"].split(SEPARATOR))


def head_of(document: Document) -> StoredHead:
    ttl = document.get("ttl")
    # bson gives large integers as a subclass of its own.
    return StoredHead(
        document["tag"],
        document["revision"],
        document["lineage"],
        int(document["version"]),
        int(document["count"]),
        int(document["size"]),
        int(document["created_at"]),
        int(document["updated_at"]),
        None if ttl is None else int(ttl),
        document["guard"],
        document["metadata"],
    )


def document_of(id: str, item: HeadItem, etag: str) -> Document:
    manifest = manifest_of(item)
    document: Document = {"_id": id, "etag": etag}
    if item.key and item.head:
        document |= asdict(item.head)
        document |= {
            "tenant": item.key.tenant,
            "owner": prefix_of(item.key.tenant, item.key.user),
            "logged": 0,
            "forgotten": manifest.forgotten,
            "seen": _bloom_filter(every_token(manifest.tokens)),
        }
    # The state has a field of its own, for an append to overwrite. True says that it is in parts.
    if isinstance(state := manifest.slots.get(STATE_SLOT), bytes):
        others = {name: value for name, value in manifest.slots.items() if name != STATE_SLOT}
        document["state"], manifest = state, replace(manifest, slots=others)
    elif state is not None:
        document["state"] = True
    return document | {"manifest": encode_manifest(manifest)}


def _bloom_filter(proofs: list[Token]) -> bytes:
    """Far cheaper for the server than a list. A false alarm only makes an append read first."""
    packed = bytearray(_FILTER_BITS // 8)
    for token in proofs:
        for bit in filter_bits(token.id):
            packed[bit // 8] |= 1 << bit % 8
    return bytes(packed)


def filter_bits(token: bytes) -> list[int]:
    checksum = crc32(token)
    return [checksum % _FILTER_BITS, (checksum >> 10) % _FILTER_BITS, checksum >> 19]


def item_of(document: Document) -> HeadItem:
    stored, etag = document.get("manifest"), etag_of(document["etag"])
    manifest = Manifest(document["lineage"]) if stored is None else decode_manifest(stored)
    if "tag" not in document:
        return HeadItem(None, None, manifest, etag)
    item = HeadItem(key_of(document), head_of(document), manifest, etag)
    try:
        log = list(map(_decode_entry, document.get("log", ())))
    except DecodeError:
        return replace(item, manifest=None)
    return with_log(item, log, document.get("state")) if manifest else item


def caught_up(known: HeadItem, partial: Document) -> HeadItem | None:
    """`known` with a partial reply to `changes_since` applied, or None if that does not follow it.

    An idempotency key can be used again after a delete, and a failover can undo a write. Another
    entry may then have the token of the one that `known` ends with.
    """
    head, manifest = head_of(partial), manifest_of(known)
    try:
        log = list(map(_decode_entry, partial["log"]))
    except DecodeError:
        return None
    last_known = _placed(head, log)[0][len(log[0].commits) - 1]
    if not known.head or known.head.lineage != head.lineage or manifest.recent[-1:] != [last_known]:
        return None
    item = HeadItem(known.key, head, manifest, etag_of(partial["etag"], log[0].token))
    return with_log(item, log[1:], partial.get("state"))


def with_log(item: HeadItem, log: list[Entry], state: object) -> HeadItem:
    """Add a document's `log` and `state` to an item whose head counts them already."""
    assert item.head is not None
    assert item.etag is not None
    manifest, etag = manifest_of(item), item.etag
    if isinstance(state, bytes):
        manifest = replace(manifest, slots=manifest.slots | {STATE_SLOT: state})
    if log:
        commits, proofs = _placed(item.head, log)
        runs = with_tokens_added(manifest.tokens, proofs, max([entry.time for entry in log]))
        manifest = replace(manifest, recent=manifest.recent + commits, tokens=runs)
        etag = etag_of(split_etag(etag)[0], log[-1].token)
    return HeadItem(item.key, item.head, manifest, etag)


def _placed(head: StoredHead, log: list[Entry]) -> tuple[list[Commit], list[Token]]:
    """Number the log's entries, from the last one back: that ends where the head does."""
    version, count, size = head.version, head.count, head.size
    commits, proofs = [], []
    for entry in reversed(log):
        proofs.append(Token(entry.token, version, count, entry.note))
        count, size = count - entry.commits[-1].end, size - entry.commits[-1].size
        for each in reversed(entry.commits):
            commits.append(
                Commit(version, count + each.start, count + each.end, size + each.size, each.record)
            )
        version -= 1
    return commits[::-1], proofs[::-1]
