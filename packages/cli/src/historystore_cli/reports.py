"""Tell the operator how a job is going, and how it went."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Protocol

import click

import historystore as hs

from .output import counted, echo, echo_json
from .stores import KEYS_VARIABLE

if TYPE_CHECKING:
    from historystore.moving import MoveReport


class _Counting(Protocol):
    examined: int


_Update = Callable[[_Counting], object]

_SECONDS_BETWEEN_LOG_LINES = 10

# The library's remedies name its own options.
_IN_COMMAND_TERMS = {
    "Open the store with archive=": "Give --archive",
    "Open the store with encryption_keys=": f"Give --keys-file or set {KEYS_VARIABLE}",
    "to encryption_keys": f"to --keys-file or {KEYS_VARIABLE}",
    "Open the target with encryption keys": f"Give --keys-file or set {KEYS_VARIABLE}",
    "prefix=": "--prefix",
    "drop=True": "--drop",
    "allow_expired=True": "--allow-expired",
}


def for_operators(message: str) -> str:
    for library, command in _IN_COMMAND_TERMS.items():
        message = message.replace(library, command)
    return message


@contextmanager
def progress(activity: str, *, live: bool = True) -> Iterator[_Update]:
    """Yield a job's `progress`: a live count on a terminal, and elsewhere an occasional line."""
    if not (live and sys.stderr.isatty()):
        yield _log_lines(activity)
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TimeElapsedColumn

    columns = SpinnerColumn(), "{task.description} {task.completed:,}", TimeElapsedColumn()
    console = Console(stderr=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as display:
        task = display.add_task(activity, total=None)
        yield lambda report: display.update(task, completed=report.examined)


def _log_lines(activity: str) -> _Update:
    last = time.monotonic()

    def update(report: _Counting) -> None:
        nonlocal last
        if time.monotonic() - last >= _SECONDS_BETWEEN_LOG_LINES:
            echo(f"{activity}: {report.examined:,} so far", err=True)
            last = time.monotonic()

    return update


def conclude(report: hs.Report, summary: str, as_json: bool) -> None:
    """Print a job's result, and fail if any part of the job did."""
    if as_json:
        echo_json(report)
    else:
        echo(summary)
    fail_on(report.failures)


def changes(report: hs.Report, verb: str, done: str, dry_run: bool) -> str:
    """Such as "Copied 2 of 3 conversations."."""
    share = f"{report.changed:,} of {examined(report)}"
    return f"Would {verb} {share}." if dry_run else f"{done} {share}."


def examined(report: hs.Report) -> str:
    """What a job went through. Only what `ls` shows is called a conversation."""
    conversations = counted(report.examined - report.unlisted, "conversation")
    if not report.unlisted:
        return conversations
    others = f"{counted(report.unlisted, 'other')}, such as memories"
    return f"{counted(report.examined, 'log')}: {conversations} and {others}"


def import_summary(report: hs.ImportReport | MoveReport, dry_run: bool) -> str:
    unlisted = report.unlisted if isinstance(report, hs.ImportReport) else 0
    moved = counted(report.added + report.updated - unlisted, "conversation")
    verb = "Would import" if dry_run else "Imported"
    others = {
        f"other {'log' if unlisted == 1 else 'logs'}, such as memories": unlisted,
        "of them newer versions of stored ones": report.updated,
        "already there": report.unchanged,
        "left out, being older than the TTL": report.expired,
    }
    parts = [f"{count:,} {what}" for what, count in others.items() if count]
    return "; ".join([f"{verb} {moved} ({counted(report.messages, 'message')})", *parts]) + "."


def holdings(counts: hs.Receipt | hs.ExportReport) -> str:
    """Such as "2 conversations (4 messages) and 1 memory"."""
    messages = counted(counts.messages, "message")
    parts = [f"{counted(counts.conversations, 'conversation')} ({messages})"]
    if counts.memories:
        parts.append(f"{counts.memories:,} {'memory' if counts.memories == 1 else 'memories'}")
    if counts.namespaced:
        parts.append(f"{counted(counts.namespaced, 'conversation')} in namespaces")
    if counts.records_only:
        parts.append(f"{counted(counts.records_only, 'key')} with only side records")
    if isinstance(counts, hs.ExportReport) and counts.pointers:
        parts.append(counted(counts.pointers, "provider pointer"))
    return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))


def fail_on(failures: Sequence[hs.Failure]) -> None:
    fail_with(
        [
            each.reason if str(each.key) in each.reason else f"{each.key}: {each.reason}"
            for each in failures
        ]
    )


def fail_with(problems: Sequence[str]) -> None:
    """Print one line for each problem, and end the command if there is any."""
    if len(problems) == 1:
        raise click.ClickException(for_operators(problems[0]))
    for problem in problems:
        echo(for_operators(problem), err=True)
    if problems:
        raise click.ClickException(f"There were {len(problems):,} failures, listed above.")


def no_such(key: hs.Key) -> click.ClickException:
    return click.ClickException(
        f"User {key.user!r} of tenant {key.tenant!r} has no conversation {key.conversation!r}. "
        "Check --tenant and --user, or look for it with ls."
    )
