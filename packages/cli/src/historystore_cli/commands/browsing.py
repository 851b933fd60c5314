"""ls and show."""

from __future__ import annotations

from collections.abc import Iterator
from heapq import nlargest
from itertools import chain, islice
from operator import attrgetter

import click

import historystore as hs

from ..options import (
    all_tenants_option,
    json_option,
    listed_scope,
    tenant_option,
    user_option,
    users_option,
)
from ..output import echo, echo_json, echo_table, plain
from ..reports import fail_with, no_such
from ..stores import open_store

_MOST_SORTED = 10_000
_TITLE_WIDTH = 60
_RECENCY = attrgetter("updated_at", "key")


@click.command()
@tenant_option
@users_option
@all_tenants_option
@click.option("--limit", "-n", type=click.IntRange(1), help="Only the newest so many.")
@json_option
def ls(tenant: str, user: str | None, all_tenants: bool, limit: int | None, as_json: bool) -> None:
    """List conversations, newest first. More than 10,000 stream in the store's own order."""
    store = open_store(on_unreadable="skip")
    heads = _ordered(store.scan(*listed_scope(tenant, user, all_tenants)), limit)
    if as_json:
        echo_json(heads)
    elif first := next(heads, None):
        # The columns that the options have settled are left out.
        start = 0 if all_tenants else 1 if user is None else 2
        headings = "TENANT", "USER", "CONVERSATION", "MESSAGES", "UPDATED (UTC)", "TITLE"
        echo_table(headings[start:], (_row(head)[start:] for head in chain([first], heads)))
    elif all_tenants:
        echo("No conversations.", err=True)
    else:
        whose = "" if user is None else f"user {user!r} of "
        echo(f"No conversations for {whose}tenant {tenant!r}. --all-tenants lists all.", err=True)


def _ordered(heads: Iterator[hs.Head], limit: int | None) -> Iterator[hs.Head]:
    if limit is not None:
        return iter(nlargest(limit, heads, _RECENCY))
    first = list(islice(heads, _MOST_SORTED + 1))
    if len(first) <= _MOST_SORTED:
        first.sort(key=_RECENCY, reverse=True)
    return chain(first, heads)


def _row(head: hs.Head) -> tuple[object, ...]:
    title = str(head.metadata.get("title") or "")
    title = title if len(title) <= _TITLE_WIDTH else title[: _TITLE_WIDTH - 3] + "..."
    note = "(archived) " if head.archived else ""
    return *head.key, head.message_count, f"{head.updated_at:%Y-%m-%d %H:%M}", note + title


@click.command()
@click.argument("conversation")
@tenant_option
@user_option
@click.option("--last", type=click.IntRange(0), help="Only the last so many messages.")
@json_option
def show(conversation: str, tenant: str, user: str, last: int | None, as_json: bool) -> None:
    """Print a conversation as a transcript, with its tool calls.

    A message of an unknown shape is printed as JSON. If some are damaged, the rest are printed.
    """
    key = hs.Key(tenant, user, conversation)
    history = open_store(on_unreadable="skip").load(key, last=last)
    if not history.version:
        raise no_such(key)
    if as_json:
        echo_json(key._asdict() | plain(history))
    else:
        from ..transcript import echo_transcript

        echo_transcript(key, history, last)
    fail_with([f"Part of version {gap.version} is left out: {gap.reason}." for gap in history.gaps])
