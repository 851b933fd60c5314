"""The examples in the docs run, and their links lead somewhere.

A page's Python blocks run in order, in one namespace and an empty folder. On a backend's page,
HISTORYSTORE_URL names an empty store of that backend. `<!-- not run: why -->` exempts a block.
"""

import ast
import asyncio
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests import backends

ROOT = Path(__file__).parents[1]
PATTERNS = ["*.md", "docs/**/*.md", "packages/*/README.md", "conformance/*.md", "examples/*/*.md"]
PAGES = sorted(str(page.relative_to(ROOT)) for each in PATTERNS for page in ROOT.glob(each))


def examples(page):
    blocks = re.findall(r"(<!-- not run: .*\n)?```python\n((?s:.*?))```", (ROOT / page).read_text())
    return [code for exemption, code in blocks if not exemption]


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)])
def test_examples_run(page, harness, tmp_path, monkeypatch):
    backend = Path(page).stem if Path(page).parent.name == "backends" else Path(page).parent.name
    if backend in backends.NAMES:
        monkeypatch.setenv("HISTORYSTORE_URL", harness(backend).fresh_url())
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    with asyncio.Runner() as runner:
        for example in examples(page):
            code = compile(example, page, "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            if awaited := eval(code, namespace):
                runner.run(awaited)


def leads_somewhere(link, page):
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    if not (anchor and target.is_file()):
        return target.exists()
    headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
    return anchor in (re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings)


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)]+)", (ROOT / page).read_text())
    assert [link for link in links if not leads_somewhere(link, ROOT / page)] == []


def test_the_quickstart():
    output = subprocess.check_output([sys.executable, ROOT / "examples/quickstart.py"], text=True)
    assert "resumed it: 'I live in Poland.'" in output
    assert "stored once: 4 messages" in output
    assert "got a conflict" in output


def test_ci_runs_the_readmes_test_command():
    [command] = re.findall(r"^python .* pytest.*$", (ROOT / "README.md").read_text(), re.MULTILINE)
    assert command in (ROOT / ".ci/run").read_text().splitlines()
