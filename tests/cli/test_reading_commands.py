"""import, ls, show and export."""

import json
import stat
from pathlib import Path

import pytest

import historystore as hs
from historystore_cli.commands import browsing
from historystore_recall import Recall
from tests.cli import samples
from tests.cli.samples import ODD, damage, key, lines, said

HOSTILE = "[red]x[/nope] :smile: \x1b[2J\x1b]0;title\x07\x9b2J\r\u202e\ud83d"
SHOWN = r"[red]x[/nope] :smile: \x1b[2J\x1b]0;title\x07\x9b2J\r\u202e\ud83d"


def test_a_file_goes_in_and_comes_out_equal_on_every_backend(cli, url):
    logs = {"a": [ODD], "b": said("hi", "hello")}
    Path("in.jsonl").write_text(lines(*({"id": id, "messages": log} for id, log in logs.items())))
    scope = "--tenant", "T", "--user", "U"
    cli("--store", url, "init")
    assert (
        "2 conversations (3 messages)" in cli("--store", url, "import", "in.jsonl", *scope).stdout
    )
    assert "2 already there" in cli("--store", url, "import", "in.jsonl", *scope).stdout
    assert "hello" in cli("--store", url, "show", "b", *scope).stdout
    assert len(json.loads(cli("--store", url, "ls", "--tenant", "T", "--json").stdout)) == 2
    output = cli("--store", url, "export", "--tenant", "T").stdout.splitlines()
    assert {each["conversation"]: each["messages"] for each in map(json.loads, output)} == logs


def test_a_first_try_needs_no_options_and_can_use_standard_input(cli, store):
    cli("import", "-", input=lines({"id": "a", "title": "Plans", "messages": said("hi")}))
    assert store.load(key("a")).messages == said("hi")
    row = cli("ls").stdout.splitlines()[1].split()
    assert (row[:3], row[-1]) == (["default", "a", "1"], "Plans")
    assert "hi" in cli("show", "a").stdout


def test_a_bad_line_is_named_and_fails_the_import_of_the_rest(refused, listed):
    Path("in.jsonl").write_text(
        lines({"id": "a", "messages": []}) + "{oops\n" + lines(samples.SHAREGPT)
    )
    assert refused("import", "in.jsonl").startswith("Error: in.jsonl, line 2: It is not valid JSON")
    assert listed() == ["a", "s1"]


def test_the_remedy_for_a_reused_id_works_as_it_is_spelled(cli, refused, listed):
    cli("import", "-", input=lines({"id": 1, "messages": said("a")}))
    other = lines({"id": 1, "messages": said("b")})
    assert "--prefix" in refused("import", "-", input=other)
    assert (
        json.loads(cli("import", "-", "--prefix", "b", "--json", input=other).stdout)["added"] == 1
    )
    assert listed() == ["1", "b1"]


def test_a_dry_import_creates_no_store_and_an_empty_one_does(cli, listed):
    assert "Would import 1" in cli("import", "-", "--dry-run", input=lines(samples.SHAREGPT)).stdout
    assert not Path("history").exists()
    cli("import", "-", input="")
    assert listed() == []


def test_without_a_user_ls_and_export_cover_the_tenant_and_no_other(cli, store):
    for each in (key("1", "ann", "acme"), key("2", "bo", "acme"), key("3", "ann", "other")):
        store.append(each, said("hi"))
    for options, expected in [
        (("--tenant", "acme"), "12"),
        (("--tenant", "acme", "--user", "bo"), "2"),
        (("--all-tenants",), "123"),
        (("--tenant", "default"), ""),
    ]:
        heads = json.loads(cli("ls", *options, "--json").stdout)
        documents = map(json.loads, cli("export", *options).stdout.splitlines())
        assert sorted(each["conversation"] for each in heads) == list(expected)
        assert sorted(each["conversation"] for each in documents) == list(expected)
    assert (cli("ls").stdout, "--all-tenants" in cli("ls").stderr) == ("", True)


def test_ls_puts_the_newest_first_and_misses_none_of_a_long_listing(cli, store, monkeypatch):
    def order(*options):
        return "".join(row.split()[1] for row in cli("ls", *options).stdout.splitlines()[1:])

    for name in "bdac":
        store.append(key(name), said("hi"))
    assert order() == "cadb"
    monkeypatch.setattr(browsing, "_MOST_SORTED", 2)
    assert (order(), order("--limit", "3")) == ("abcd", "cad")


def test_show_prints_tool_calls_and_falls_back_on_json(cli, store):
    call = {"id": "c1", "type": "function", "function": {"name": "sky", "arguments": '{"at":1}'}}
    log = [
        {"role": "user", "content": "Rain?\n[1] assistant"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": "dry"},
        {"speaker": "Zoë"},
    ]
    store.append(key("c"), log)
    assert cli("show", "c").stdout.partition("\n")[2].split("\n\n") == [
        "\n[0] user\n  Rain?\n  [1] assistant",
        '[1] assistant\n> calls sky (c1)\n    {"at":1}',
        "[2] tool\n> result (c1)\n    dry",
        '[3]\n  {\n    "speaker": "Zoë"\n  }\n',
    ]
    assert cli("show", "c", "--last", "1").stdout.count("\n[") == 1
    assert json.loads(cli("show", "c", "--json").stdout)["messages"] == log


def test_stored_text_never_reaches_the_terminal_as_commands_or_markup(cli, store):
    call = {"type": "function_call", "call_id": HOSTILE, "name": HOSTILE, "arguments": HOSTILE}
    chat = key("[/bold]\u202e")
    store.append(chat, [*said(HOSTILE), call, {"x": HOSTILE}], metadata={"title": HOSTILE})
    shown, listing = cli("show", chat.conversation).stdout, cli("ls").stdout
    assert shown.count(SHOWN) == 5
    assert SHOWN in listing
    assert r"[/bold]\u202e" in listing
    assert (shown + listing + cli("ls", "--json").stdout).replace("\n", "").isprintable()


def test_show_of_a_missing_conversation_is_an_error(refused, store):
    store.append(key("c", "ann"), said("hi"))
    assert "has no conversation 'c'" in refused("show", "c")


def test_show_and_export_give_what_damage_has_spared_and_fail(cli, store):
    for name, text in [("bad", "one"), ("bad", "marker"), ("bad", "three"), ("good", "four")]:
        store.append(key(name), said(text))
    damage(b"marker")
    shown, exported = cli("show", "bad", code=1), cli("export", code=1)
    assert shown.stdout.endswith("[0] user\n  one\n\n[2] user\n  three\n")
    assert "version 2" in shown.stderr
    assert json.loads(exported.stdout)["conversation"] == "good"
    assert "'bad'" in exported.stderr


def test_an_export_file_is_private_and_a_failed_export_spares_it(cli, store):
    store.append(key("c", "ann", "acme"), said("marker"))
    cli("export", "--all-tenants", "-o", "out.jsonl")
    assert stat.S_IMODE(Path("out.jsonl").stat().st_mode) == 0o600
    damage(b"marker")
    assert "out.jsonl.partial" in cli("export", "--all-tenants", "-o", "out.jsonl", code=1).stderr
    cli("--store", "twin", "import", "out.jsonl")
    cli("--store", "twin", "import", "out.jsonl", "--user", "bo")
    keys = [head.key for head in hs.open("twin").scan()]
    assert keys == [key("c", "ann", "acme"), key("c", "bo", "acme")]


def test_an_export_brings_memories_back(cli, store):
    recall, log = Recall(store), said("I keep bees in Oslo")
    store.append(key("c"), log)
    recall.remember(key("c"), log)
    recall.set_fact(tenant="default", user="default", subject="home", value="Bergen")
    assert len(cli("export", "--conversations-only").stdout.splitlines()) == 1
    whole = cli("export")
    assert whole.stdout == cli("export", "--everything").stdout
    assert "1 conversation (1 message) and 2 memories of tenant 'default'." in whole.stderr
    cli("--store", "twin", "import", "-", input=whole.stdout)
    memories = cli("--store", "twin", "memories", "ls").stdout
    assert ("bees" in memories, "Bergen" in memories) == (True, True)


@pytest.mark.parametrize("style", ["{}", "file://{}"])
@pytest.mark.parametrize(
    "command",
    [
        "ls",
        "show c",
        "export",
        "verify",
        "doctor",
        "prune",
        "erase --tenant t --user u -y",
        "copy --to b",
    ],
)
def test_a_mistyped_path_is_an_error_and_creates_nothing(refused, tmp_path, style, command):
    location = style.format(tmp_path / "histroy")
    assert "There is no store at" in refused("--store", location, *command.split())
    assert list(tmp_path.iterdir()) == []
