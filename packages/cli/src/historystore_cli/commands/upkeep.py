"""archive, verify, migrate and reencrypt."""

from __future__ import annotations

from datetime import timedelta

import click

import historystore as hs

from ..options import (
    dry_run_option,
    duration,
    json_option,
    python_object,
    scope,
    tenants_option,
    users_option,
)
from ..reports import changes, conclude, examined, progress
from ..stores import open_store, settings


@click.command()
@click.option("--to", metavar="URL", help="The cold store.  [default: --archive]")
@click.option(
    "--idle",
    type=duration,
    required=True,
    help="How long a conversation must have had no write, such as 12h or 30d.",
)
@tenants_option
@users_option
@dry_run_option
@json_option
def archive(
    to: str | None,
    idle: timedelta,
    tenant: str | None,
    user: str | None,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Move idle conversations to a cold store.

    To read them afterwards, applications open the store with archive=, and this command takes
    --archive. A conversation comes back on its next write.
    """
    if (cold := settings().archive if to is None else to) is None:
        raise click.UsageError("Missing option '--to'.")
    store = open_store(archive=cold)
    with progress("Archiving") as update:
        report = store.archive(*scope(tenant, user), idle=idle, dry_run=dry_run, progress=update)
    conclude(report, changes(report, "archive", "Archived", dry_run), as_json)


@click.command()
@tenants_option
@users_option
@json_option
def verify(tenant: str | None, user: str | None, as_json: bool) -> None:
    """Read everything from storage, and name what is damaged. It changes nothing."""
    store = open_store()
    with progress("Verifying") as update:
        report = store.verify(*scope(tenant, user), progress=update)
    sound = report.examined - len(report.failures)
    conclude(report, f"Verified {sound:,} of {examined(report)}.", as_json)


@click.command()
@click.option(
    "--schema",
    type=python_object,
    metavar="MODULE:NAME",
    required=True,
    help="The hs.Schema to migrate to, with its upgrades.",
)
@tenants_option
@users_option
@dry_run_option
@json_option
def migrate(
    schema: object, tenant: str | None, user: str | None, dry_run: bool, as_json: bool
) -> None:
    """Rewrite old versions of a schema as its current one, while the store is live.

    Conversations of other schemas are left alone.
    """
    if not isinstance(schema, hs.Schema):
        raise click.UsageError(f"--schema must name an hs.Schema, not a {type(schema).__name__}.")
    store = open_store(schema=schema)
    with progress("Migrating") as update:
        report = store.migrate(*scope(tenant, user), dry_run=dry_run, progress=update)
    conclude(report, changes(report, "migrate", "Migrated", dry_run), as_json)


@click.command()
@tenants_option
@users_option
@dry_run_option
@json_option
def reencrypt(tenant: str | None, user: str | None, dry_run: bool, as_json: bool) -> None:
    """Put everything under the first encryption key, plaintext too, while the store is live.

    Give every application the new key first.
    """
    store = open_store()
    with progress("Re-encrypting") as update:
        report = store.reencrypt(*scope(tenant, user), dry_run=dry_run, progress=update)
    conclude(report, changes(report, "re-encrypt", "Re-encrypted", dry_run), as_json)
