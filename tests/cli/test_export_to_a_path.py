"""An export to a path replaces the file there only with a whole backup."""

import asyncio
from pathlib import Path

import pytest

import historystore as hs
from tests.cli.samples import damage, key, said

BACKUP = Path("backup.jsonl")


@pytest.fixture(autouse=True)
def backed_up(store):
    store.append(key("c", "ann", "acme"), said("marker"))
    BACKUP.write_text("the last backup")


def files():
    return {path.name: path.read_text() for path in Path().glob("backup*")}


@pytest.mark.parametrize(
    "command",
    [
        "export",
        "export --tenant acne",
        "export --tenant acme --user an",
        "--store nowhere export --all-tenants",
        "--store empty export --all-tenants",
        "--store memory:// export --tenant acme",
    ],
)
def test_an_export_that_finds_nothing_spares_the_last_backup(refused, command):
    Path("empty").mkdir()
    refused(*command.split(), "-o", "backup.jsonl")
    assert files() == {"backup.jsonl": "the last backup"}


@pytest.mark.parametrize("output", ["-", "backup-2.jsonl"])
def test_a_forgotten_tenant_does_not_pass_for_a_backup(refused, output):
    assert "--all-tenants" in refused("export", "-o", output)
    assert list(files()) == ["backup.jsonl"]


def test_a_user_with_no_data_gets_an_empty_file(cli):
    for _ in range(2):
        cli("export", "--tenant", "acme", "--user", "bo", "-o", "bo.jsonl")
        assert Path("bo.jsonl").read_text() == ""


def test_a_held_turn_is_nothing_to_export(store):
    with store.turn(key("new", "bo", "acme")), pytest.raises(hs.InvalidInputError):
        store.export_file(BACKUP, "acme", "bo")
    assert files() == {"backup.jsonl": "the last backup"}


def test_a_path_is_replaced_by_a_whole_export_only(store):
    with pytest.raises(hs.InvalidInputError, match="nothing to export"):
        store.export_file(BACKUP, "acne")
    assert store.export_file("backup.jsonl").conversations == 1
    whole = BACKUP.read_text()
    assert (files(), "marker" in whole) == ({"backup.jsonl": whole}, True)
    damage(b"marker")
    assert hs.open("./history").export_file(BACKUP).failures
    assert files() == {"backup.jsonl": whole, "backup.jsonl.partial": ""}


@pytest.mark.parametrize("error", [KeyboardInterrupt, hs.UnavailableError, OSError])
def test_an_export_that_is_cut_short_leaves_only_the_last_backup(store, error):
    def interrupt(_):
        raise error("Stop")

    with pytest.raises(error):
        store.export_file(BACKUP, progress=interrupt)
    assert files() == {"backup.jsonl": "the last backup"}


async def test_an_export_does_not_rename_the_unfinished_file_of_a_later_one():
    is_midway, later = asyncio.Event(), []

    async def hang(_):
        is_midway.set()
        await asyncio.Event().wait()

    async def start_another(_):
        later.append(asyncio.create_task(store.export_file(BACKUP, progress=hang)))
        await is_midway.wait()

    async with hs.open_async("./history") as store:
        with pytest.raises(hs.ConflictError, match="Another export"):
            await store.export_file(BACKUP, progress=start_another)
        assert sorted(files()) == ["backup.jsonl", "backup.jsonl.partial"]
        later[0].cancel()
        await asyncio.wait(later)
    assert files() == {"backup.jsonl": "the last backup"}
