"""remember and set_fact."""

from __future__ import annotations

import math
from collections.abc import Sequence
from datetime import datetime
from hashlib import sha256
from typing import Any

from historystore import UNSET, InvalidInputError, Key, Message, Messages, Ttl, read_message
from historystore.checks import check_id, check_messages
from historystore.derived import cite

from . import _facts as facts
from ._catalog import Catalog
from ._engine import Edit, Engine
from ._pending import Before, store_prepared
from ._prompt import PREAMBLE
from ._records import Entry, Note, Notes, new_id, to_seconds
from ._settings import Labels, Settings, seconds


async def remember(
    engine: Engine,
    key: Key,
    messages: Messages,
    *,
    agent: str | None = None,
    application: str | None = None,
    at: datetime | None = None,
    ttl: Ttl = UNSET,
    idempotency_key: str | None = None,
) -> list[str]:
    """Store the messages that pass the filters, appended or not, and the facts in them.

    It is all or nothing, and returns the ids of the messages' memories. Those that are
    deleted, erased or forgotten while it waits for `embed` or `extract` are left out.
    """
    return await remember_since(
        engine, None, key, messages, agent, application, at, ttl, idempotency_key
    )


async def remember_since(
    engine: Engine,
    began: Before | None,
    key: Key,
    messages: Messages,
    agent: str | None,
    application: str | None,
    at: datetime | None = None,
    ttl: Ttl = UNSET,
    idempotency_key: str | None = None,
) -> list[str]:
    """As `remember`, and also leave out what has been removed since `began`."""
    if not isinstance(key, Key):
        raise InvalidInputError("The key must be hs.Key(tenant, user, conversation).")
    check_messages(messages)
    blank = blank_note(engine.settings, Labels(key.conversation, agent, application), at, ttl)
    notes = [note for each in messages if (note := note_of(engine.settings, blank, dict(each)))]
    if idempotency_key is not None:
        seed = f"{key.conversation}\0{check_id('idempotency key', idempotency_key)}"
        notes = [note.edited(id=_id_from(f"{seed}\0{n}")) for n, note in enumerate(notes)]
    if not notes:
        return []

    async def prepare() -> Notes:
        return await engine.embedded([*notes, *await facts.extract(engine, notes)])

    def plan(catalog: Catalog, prepared: Notes) -> Edit:
        is_retry = any(note.record.id in catalog.positions for note in notes)
        return Edit([] if is_retry else facts.superseding(catalog, prepared))

    stored = await store_prepared(engine, *key, prepare, plan, began)
    return [entry.record.id for entry in stored if entry.record.subject is None]


def _id_from(seed: str) -> str:
    return sha256(seed.encode()).hexdigest()[: len(new_id())]


def blank_note(settings: Settings, labels: Labels, at: datetime | None, ttl: Ttl) -> Entry[Note]:
    """A note with its time, expiry and labels, and as yet nothing to say."""
    conversation, agent, application = labels.checked()
    time, lifetime = to_seconds(at), seconds("ttl", settings.ttl if ttl is UNSET else ttl)
    expires = None if lifetime == math.inf else time + lifetime
    return Entry(Note(new_id(), "", time, expires, agent, application), conversation)


def note_of(settings: Settings, blank: Entry[Note], message: Message) -> Entry[Note] | None:
    """The note for a message, if it passes the filters and says anything."""
    if settings.keep and not settings.keep(message):
        return None
    # The Claude Agent SDK marks so what it tells its model or a subagent in the user's role, and
    # what the subagent answers. The user neither said nor saw any of it.
    if message.get("isSidechain") is True or message.get("isMeta") is True:
        return None
    reading = read_message(message, settings.shape)
    text = reading.text
    if reading.role == "tool":
        text = "\n".join(part.text for part in reading.parts if part.kind == "tool_result")
    # A quotation of memories would keep them alive after they are forgotten.
    if reading.role not in settings.roles or not text.strip() or text.startswith(PREAMBLE):
        return None
    name = message.get("name") or message.get("author_name")
    name = name if isinstance(name, str) else None
    note = blank.edited(id=new_id(), text=text, role=reading.role, name=name).record
    return Entry(note, blank.source, cite(message, text))


async def set_fact(
    engine: Engine,
    *,
    tenant: str,
    user: str,
    subject: str,
    value: Any,
    drawn_from: Sequence[str] = (),
    conversation: str | None = None,
    agent: str | None = None,
    application: str | None = None,
    at: datetime | None = None,
    ttl: Ttl = UNSET,
) -> str:
    """Store a fact, and return its id. It replaces any older value of the same subject.

    `drawn_from` holds the ids of the memories that it rests on. A newer value hides them.
    """
    if not isinstance(drawn_from, list | tuple):
        raise InvalidInputError("drawn_from must be a list of the ids of memories.")
    fields = facts.checked(engine.settings.fact_schema, subject, value)
    blank = blank_note(engine.settings, Labels(conversation, agent, application), at, ttl)
    draft = blank.edited(drawn_from=tuple(drawn_from), **fields)

    def plan(catalog: Catalog, prepared: Notes) -> Edit:
        [fact] = prepared
        messages = [catalog.notes[find(catalog, id)] for id in drawn_from]
        sources = {entry.source for entry in (fact, *messages)} - {None}
        if len(sources) > 1:
            raise InvalidInputError("A fact can be drawn from only one conversation.")
        placed = Entry(fact.record, next(iter(sources), None), facts.cites_of(messages))
        return Edit(facts.superseding(catalog, [placed]))

    await store_prepared(engine, tenant, user, draft.source, lambda: engine.embedded([draft]), plan)
    return draft.record.id


def find(catalog: Catalog, id: str) -> int:
    if not isinstance(id, str) or id not in catalog.rows:
        raise InvalidInputError("This user has no memory with that id. List them to see the ids.")
    return catalog.rows[id]
