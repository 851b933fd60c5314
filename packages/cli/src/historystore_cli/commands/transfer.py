"""export, copy and fork."""

from __future__ import annotations

import os
import sys

import click
from click.core import ParameterSource

import historystore as hs

from ..options import (
    all_tenants_option,
    dry_run_option,
    json_option,
    listed_scope,
    scope,
    tenant_option,
    tenants_option,
    user_option,
    users_option,
)
from ..output import counted, echo, echo_table
from ..reports import changes, conclude, fail_on, holdings, progress
from ..stores import folder, open_at, open_store, read_keys, settings


@click.command()
@tenant_option
@users_option
@all_tenants_option
@click.option(
    "--everything/--conversations-only",
    default=True,
    help="Whether to add memories, provider pointers and namespaces.  [default: everything]",
)
@click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False, allow_dash=True),
    default="-",
    help="Write a private file. Only a whole export replaces it, and never an empty one.",
)
def export(tenant: str, user: str | None, all_tenants: bool, everything: bool, output: str) -> None:
    """Write one conversation a line, decrypted, with all that import needs to restore it.

    A conversation that cannot be read is named, and the others are written.
    """
    store, wanted = open_store(), listed_scope(tenant, user, all_tenants)
    source = click.get_current_context().get_parameter_source("tenant")
    by_default = source is ParameterSource.DEFAULT and not all_tenants
    if by_default and not _has_conversations(store, tenant) and _has_conversations(store, None):
        raise click.ClickException(
            f"Tenant {tenant!r} has no conversations, but others do. Give --tenant, or "
            "--all-tenants for the whole store."
        )
    file = sys.stdout.buffer if output == "-" else output
    with progress("Exporting", live=output != "-" or not sys.stdout.isatty()) as update:
        report = store.export_file(file, *wanted, everything=everything, progress=update)
    sys.stdout.flush()  # a full disk must fail the export before it is reported as done
    whose = "all tenants" if all_tenants else f"tenant {tenant!r}"
    whose = whose if user is None else f"user {user!r} of {whose}"
    if output != "-":
        aside = f"{os.path.realpath(output)}.partial"
        where = aside if report.failures and os.path.exists(aside) else output
        echo(f"Exported {holdings(report)} of {whose} to {where}.", err=True)
    elif not report.failures:
        echo(f"Exported {holdings(report)} of {whose}.", err=True)
    fail_on(report.failures)


def _has_conversations(store: hs.Store, tenant: str | None) -> bool:
    try:
        return next(store.scan(tenant), None) is not None
    except hs.UnreadableError:
        return True


@click.command()
@click.option(
    "--to",
    metavar="URL",
    required=True,
    envvar="HISTORYSTORE_TARGET_URL",
    show_envvar=True,
    help="The target store.",
)
@click.option("--to-keys-file", metavar="FILE", help="The target's keys.  [default: the source's]")
@tenants_option
@users_option
@click.option(
    "--mirror",
    is_flag=True,
    help="Also remove the target's copies of what the source no longer has. Needs --tenant.",
)
@dry_run_option
@json_option
def copy(
    to: str,
    to_keys_file: str | None,
    tenant: str | None,
    user: str | None,
    mirror: bool,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Copy conversations to another store, with their stamps and times, and verify each.

    Run it again to resume, or to catch up. It overwrites nothing that was written in the target,
    and lists what only the target holds.
    """
    if mirror and tenant is None:
        raise click.UsageError("--mirror removes conversations, so it needs --tenant.")
    source, keys_file = open_store(), settings().keys_file if to_keys_file is None else to_keys_file
    if _resolved(to) == _resolved(settings().store):
        raise click.UsageError("--to is the store itself.")
    target = open_at(to, encryption_keys=read_keys(keys_file))
    with progress("Copying") as update:
        report = source.copy_to(
            target, *scope(tenant, user), mirror=mirror, dry_run=dry_run, progress=update
        )
    if not as_json:
        _echo_surplus(report.only_in_target, mirror, dry_run)
    conclude(report, changes(report, "copy", "Copied", dry_run), as_json)


def _echo_surplus(found: list[hs.Surplus], mirror: bool, dry_run: bool) -> None:
    kept = "Kept, since they are not untouched copies" if mirror else "--mirror removes copies"
    headings = {
        True: f"{'Would remove' if dry_run else 'Removed'} these, which the source no longer has:",
        False: f"Only the target has these. {kept}:",
    }
    for removed, heading in headings.items():
        if rows := [(*each.key, each.namespace or "") for each in found if each.removed == removed]:
            echo(heading)
            echo_table(("TENANT", "USER", "CONVERSATION", "NAMESPACE"), rows)


def _resolved(location: str) -> str:
    return os.path.realpath(path) if (path := folder(location)) else location


@click.command()
@click.argument("source")
@click.argument("target")
@click.option("--at", type=click.IntRange(0), help="Copy only the first so many messages.")
@tenant_option
@user_option
def fork(source: str, target: str, at: int | None, tenant: str, user: str) -> None:
    """Start the conversation TARGET as an independent copy of SOURCE."""
    head = open_store().fork(hs.Key(tenant, user, source), hs.Key(tenant, user, target), at=at)
    echo(f"Created {head.key} with {counted(head.message_count, 'message')}.")
