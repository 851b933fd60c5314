"""What a command calls conversations are those that listings show."""

import pytest

import historystore as hs
from historystore_recall import Recall
from tests.cli.samples import OWNED, key, lines, said

SCHEMA = hs.Schema("notes", upgrades={0: dict})
ALL = "6 of 6 logs: 2 conversations and 4 others, such as memories."


@pytest.fixture(autouse=True)
def two_conversations_and_four_other_logs(store):
    for name in "ab":
        store.append(key(name), said("I keep bees"))
    Recall(store).remember(key("a"), said("I keep bees"))
    store.add_pointer(key("a"), "openai", "conv_1")
    store.namespace("audit").append(key("a"), [{"event": "login"}])
    store.put_record(key("c"), "draft", "Dear", expected=hs.ANY)


@pytest.mark.parametrize(
    ("command", "summary"),
    [
        ("archive --to cold --idle 0", "Archived 2 of 2 conversations."),
        (f"migrate --schema {__name__}:SCHEMA", "Migrated 2 of 2 conversations."),
        ("set-ttl 9d --tenant default -y", "Set the TTL of 2 of 2 conversations. 0 expired."),
        ("verify", f"Verified {ALL}"),
        ("copy --to twin", f"Copied {ALL}"),
    ],
)
def test_a_jobs_total(cli, command, summary):
    assert cli(*command.split()).stdout == f"{summary}\n"


def test_reencrypt_counts_all_that_it_changes(cli):
    keys = {"HISTORYSTORE_ENCRYPTION_KEYS": f"k={'ab' * 32}"}
    assert cli("reencrypt", env=keys).stdout == f"Re-encrypted {ALL}\n"


def test_an_import_counts_as_its_export_did(cli, refused):
    backup = cli("export")
    assert "2 conversations (2 messages)" in backup.stderr
    command = "--store", "twin", "import", "-"
    with_old = backup.stdout + lines(OWNED, "no conversation")
    assert "1 of 3 conversations" in refused(*command, "--ttl", "1d", input=with_old)
    summary = cli(*command, input=backup.stdout).stdout
    assert summary == "Imported 2 conversations (2 messages); 4 other logs, such as memories.\n"
