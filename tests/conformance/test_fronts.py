"""The command and the pytest class."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from historystore_conformance import RULES
from historystore_conformance.cli import main

from .broken import IgnoresExpected
from .broken_leftovers import KeepsCutCommitsInHex
from .registry import target_of

BROKEN_TARGET = target_of(IgnoresExpected)
_LEAKY = target_of(KeepsCutCommitsInHex)
LEAKY_FACTORY, LEAKY_DUMP = _LEAKY.factory, _LEAKY.dump


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    # The command keeps Hypothesis's files in a folder that it removes, and this process goes on.
    monkeypatch.setattr("historystore_conformance.cli.set_hypothesis_home_dir", lambda _: None)
    return lambda *arguments: CliRunner().invoke(main, arguments, catch_exceptions=False)


@pytest.mark.slow
def test_a_sound_store_passes_from_the_shell(tmp_path):
    program = Path(sys.executable).with_name("historystore-conformance")
    arguments = ["memory://", "--json", "-", "--markdown", "report.md"]
    done = subprocess.run([program, *arguments], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert (report["verdict"], len(report["rules"])) == ("passed", len(RULES))
    assert "| `appends.two-tabs` | passed |" in (tmp_path / "report.md").read_text("utf-8")
    assert not (tmp_path / ".hypothesis").exists()


def test_a_failure_is_shown_and_reported(command):
    outputs = ["--json", "report.json", "--markdown", "report.md"]
    result = command("--factory", f"{__name__}:BROKEN_TARGET", "--only", "appends.two-*", *outputs)
    assert result.exit_code == 1
    for text in (result.output, Path("report.md").read_text("utf-8")):
        assert "Expected: ConflictError" in text
        assert "FAILED: " in text
    [entry] = json.loads(Path("report.json").read_text())["rules"]
    assert (entry["promise"], entry["failure"]["happened"]) == ("No lost turn", "no error")


def test_a_partial_run_does_not_exit_with_success(command):
    result = command("memory://", "--async", "--only", "paging.*", "--only", "forks.*")
    assert result.exit_code == 1
    assert "INCOMPLETE: " in result.output
    assert "7 passed" in result.output


def test_a_dump_is_searched_for_removed_text(command):
    arguments = "--factory", f"{__name__}:LEAKY_FACTORY", "--only", "leftovers.*"
    assert "2 not applicable" in command(*arguments).output
    result = command(*arguments, "--dump", f"{__name__}:LEAKY_DUMP")
    assert "Happened: ['a cut commit']" in result.output


def test_the_list_names_every_rule(command):
    assert {rule.name for rule in RULES} <= set(command("--list").output.split())


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ([], "Give a URL"),
        (["memory://", "--factory", "a:b"], "Give a URL"),
        (["memory://", "--only", "nothing"], "No rule matches"),
        (["memory://", "--without", "expiry"], "is not one of"),
        (["memory://", "--json", "no/such/folder.json"], "No such file"),
        (["--factory", "no_such_module:factory"], "No module named"),
        (["memory://", "--dump", "os:sep"], "not a function"),
        (["nosuch://user:hunter2@127.0.0.1"], "No backend is installed"),
    ],
)
def test_bad_input_gets_one_clear_error(command, arguments, complaint):
    result = command(*arguments)
    assert result.exit_code != 0
    assert complaint in result.output
    assert "hunter2" not in result.output


@pytest.mark.parametrize("workers", [[], ["-p", "xdist.plugin", "-n", "1"]], ids=["plain", "xdist"])
def test_deselecting_a_broken_rule_in_pytest_does_not_hide_it(tmp_path, workers):
    (tmp_path / "test_mine.py").write_text(
        "import pytest\n"
        "from historystore_conformance.testing import ConformanceSuite\n"
        "@pytest.fixture(scope='module')\n"
        "def factory():\n"
        "    return lambda **options: object()\n"
        "class TestMine(ConformanceSuite):\n"
        "    pass\n"
    )
    arguments = ["-k", "verdict or in-order", "-W", "error", *workers]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "--disable-plugin-autoload", *arguments],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert "2 failed" in done.stdout
    assert "Broken:   No lost turn" in done.stdout
    assert "appends.two-tabs" in done.stdout
