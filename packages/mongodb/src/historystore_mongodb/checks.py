"""The indexes that the store needs, and the set-ups that it refuses or warns of."""

from __future__ import annotations

from contextlib import suppress

from pymongo import UpdateOne
from pymongo.errors import OperationFailure

from historystore import ConfigurationError, Finding

from .connection import Connection, Document
from .failures import UNAUTHORIZED
from .layout import key_of

NEWEST_FIRST = [("updated_at", -1), ("_id", -1)]

_INDEXES = {
    "recent": [("owner", 1), *NEWEST_FIRST],
    "recent_in_tenant": [("tenant", 1), *NEWEST_FIRST],
}
_QUICK_TO_INDEX = 50_000  # conversations


async def prepare(db: Connection, *, insist: bool) -> None:
    """Refuse misshapen collections, and create the indexes that are missing.

    Unless `insist`, a write is waiting, so indexes are left out if they are forbidden or slow.
    """
    await db.meet_server()
    try:
        faults, missing = await _inspect(db)
        if faults:
            raise ConfigurationError(f"{faults[0].detail} {faults[0].remedy}")
        if insist or (
            missing and await db.call(db.heads.estimated_document_count) <= _QUICK_TO_INDEX
        ):
            for name in missing:
                await db.call(db.heads.create_index, _INDEXES[name], name=name)
            await _name_tenants(db)
    except OperationFailure as error:
        if insist or error.code != UNAUTHORIZED:
            raise


async def _name_tenants(db: Connection) -> None:
    """Give the heads that release 0.1.0 wrote a `tenant`, so that other listings skip them."""
    unnamed = {"tenant": None, "owner": {"$exists": True}}
    while found := await db.find(db.heads, unnamed, ["_id"], limit=1000):
        # One update for each, since not every engine that imitates MongoDB has update pipelines.
        updates = [UpdateOne(each, {"$set": {"tenant": key_of(each).tenant}}) for each in found]
        await db.call(db.heads.bulk_write, updates, ordered=False)


async def _inspect(db: Connection) -> tuple[list[Finding], list[str]]:
    """What would make the store wrong, and the names of the indexes that are missing."""
    faults = []
    for collection in db.parts, db.heads:
        indexes = await db.call(collection.index_information)
        if "collation" in indexes.get("_id_", ()):
            detail = f"{collection.full_name} has a collation, under which different ids collide."
            remedy = "Create it with no collation, or choose another prefix."
            faults.append(Finding("collation", "error", detail, remedy))
    for sharded in () if db.standalone else await _sharded(db):
        if list(sharded["key"]) != ["_id"]:
            detail = f"{sharded['_id']} is not sharded on _id, so _id is not unique in it."
            remedy = 'Reshard it on {_id: 1} or {_id: "hashed"}.'
            faults.append(Finding("shard key", "error", detail, remedy))
    present = [index["key"] for index in indexes.values()]
    return faults, [name for name, key in _INDEXES.items() if key not in present]


async def _sharded(db: Connection) -> list[Document]:
    with suppress(OperationFailure):  # not every user may read the cluster's catalogue
        names = {"$in": [db.heads.full_name, db.parts.full_name]}
        return await db.find(db.client.config.collections, {"_id": names})
    return []


async def diagnose(db: Connection) -> list[Finding]:
    if db.mock:
        detail = "The client is mongomock, which keeps nothing."
        return [Finding("server", "warning", detail, "Use a real MongoDB outside of tests.")]
    await db.meet_server()
    faults, missing = await _inspect(db)
    checks = [
        (
            "index",
            not missing,
            "Conversations are listed newest first from indexes.",
            f"Listings are slow without the index {' and '.join(missing)}.",
            "Call provision(), or run `historystore init`, as a user who may create indexes.",
        ),
        (
            "write concern",
            db.durable,
            "Writes wait for a majority, or for a standalone's journal.",
            f"With {db.write_concern}, this server can lose acknowledged writes.",
            "Remove the options w and journal from the URL or the client.",
        ),
        (
            "replication",
            not db.standalone,
            "The server is a replica set or a sharded cluster.",
            "The server is a standalone, so its disk holds the only copy.",
            "Run a replica set in production.",
        ),
        (
            "timeouts",
            db.timeout is not None,
            "Every call has a time limit.",
            "The client waits for ever for a server that stops answering.",
            "Give the client a socketTimeoutMS or a timeoutMS.",
        ),
    ]
    return faults + [
        Finding(check, "ok", good) if passed else Finding(check, "warning", bad, remedy)
        for check, passed, good, bad, remedy in checks
    ]
