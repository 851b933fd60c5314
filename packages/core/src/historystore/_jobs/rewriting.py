"""verify, migrate and reencrypt."""

from __future__ import annotations

import dataclasses

from msgspec.structs import replace

from .._codec.chunks import Chunk, unseal
from .._codec.jsontext import Encoder
from .._storage.contents import EVERYTHING, Contents
from .._storage.damage import METADATA
from .._storage.decoding import Decoder
from .._storage.engine import Engine
from .._storage.guard import Guard, decode_guard
from ..driver import StoredHead
from ..errors import DamagedError, InvalidInputError
from ..keys import Key
from ..models import Progress, Report
from .bulk import for_each, listed, live
from .resealing import Rewrite, reseal


async def verify(
    engine: Engine,
    tenant: str | None = None,
    user: str | None = None,
    *,
    progress: Progress | None = None,
) -> Report:
    """Read everything from storage, and report what is damaged. It changes nothing."""
    lenient = dataclasses.replace(engine, schema=None, on_unreadable="skip")

    async def work(key: Key, _: StoredHead) -> bool:
        if (snapshot := await engine.read(key, EVERYTHING)) is None:
            return False
        head, decoder = snapshot.head, Decoder(lenient, key)
        lenient.check_readable(key, head)
        for chunk in unseal(engine.codec, key, snapshot.commits, 0, head.count):
            decoder.chunk(chunk)
        found = [f"version {gap.version}: {gap.reason}" for gap in decoder.gaps]
        for role, record in {
            **snapshot.slots,
            **({METADATA: head.metadata} if head.metadata else {}),
        }.items():
            try:
                engine.open_value(key, role, record)
            except DamagedError:
                found.append(f"the {role!r} value")
        if found:
            raise DamagedError(f"Damaged: {'; '.join(found)}.")
        return False

    return await for_each(engine, live(engine, tenant, user), work, Report(), progress)


async def migrate(
    engine: Engine,
    tenant: str | None = None,
    user: str | None = None,
    *,
    dry_run: bool = False,
    progress: Progress | None = None,
) -> Report:
    """Rewrite old versions of the store's schema as the current one. Other schemas are left."""
    if (schema := engine.schema) is None:
        raise InvalidInputError("There is nothing to migrate to. Open the store with schema=.")
    strict, ours = dataclasses.replace(engine, on_unreadable="raise"), {schema.name}
    if 0 in schema.upgrades:
        ours.add("")

    def is_outdated(contents: Contents) -> bool:
        stamps = (chunk.stamp for chunk in contents.chunks)
        return contents.guard.schema in ours and any(s.version != schema.version for s in stamps)

    def upgraded(key: Key, contents: Contents) -> Contents:
        guard, chunks = contents.guard.claimed(key, engine.stamp, schema), list[Chunk]()
        for old in contents.chunks:
            if old.stamp.version == schema.version:
                chunks.append(old)
            else:
                texts = Encoder().messages(Decoder(strict, key).chunk(old))
                chunks += old.rewritten(texts, engine.stamp, size=0)
        return replace(contents, guard=guard, chunks=chunks)

    async def work(key: Key, head: StoredHead) -> bool:
        if decode_guard(head.guard).schema not in ours:
            return False
        return await reseal(engine, key, Rewrite(is_outdated, upgraded), dry_run)

    return await for_each(engine, listed(engine, tenant, user), work, Report(), progress)


async def reencrypt(
    engine: Engine,
    tenant: str | None = None,
    user: str | None = None,
    *,
    dry_run: bool = False,
    progress: Progress | None = None,
) -> Report:
    """Put everything under the first encryption key, plaintext included."""
    if (keyring := engine.codec.keyring) is None:
        raise InvalidInputError(
            "There is no key to encrypt with. Open the store with encryption_keys=."
        )

    def is_outdated(guard: Guard) -> bool:
        in_use = [fingerprint for _, fingerprint in guard.keys]
        return not guard.vacant and (guard.plain or in_use != [keyring.current[1]])

    async def work(key: Key, head: StoredHead) -> bool:
        rewrite = Rewrite(lambda contents: is_outdated(contents.guard))
        return is_outdated(decode_guard(head.guard)) and await reseal(engine, key, rewrite, dry_run)

    return await for_each(engine, live(engine, tenant, user), work, Report(), progress)
