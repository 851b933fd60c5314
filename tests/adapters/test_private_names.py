"""Basic use outlives a release of an SDK that renames what is private to it.

Each case runs in a process of its own, where one name is renamed throughout the SDK's source as it
is imported. The SDK then works as before, and only the adapter looks for the old name.
"""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

PRIVATE_NAMES = {
    "openai-agents": [
        "_CompactionSnapshot",
        "_get_compaction_snapshot",
        "_read_compaction_items",
        "_atomic_replace_items",
        "_take_history_window",
        "_windowed_get_items",
        "_validatable_pop",
        "_pop_item_with_validation",
    ],
    "agent-framework": ["LOCAL_HISTORY_CONVERSATION_ID", "_pending_function_settlement"],
    "pydantic-ai": ["mark_stored", "stored_boundary", "_conversation_saved"],
}

RENAME_AND_PLAY = """
import asyncio, re, sys, tempfile, warnings
from importlib import import_module
from importlib.machinery import SourceFileLoader
from pathlib import Path

player, package, *names = sys.argv[1:]
pattern = re.compile(rf"\\b({'|'.join(names)})\\b")
renamed, get_code = set(), SourceFileLoader.get_code

def renaming(loader, module):
    if module.partition(".")[0] == package:
        if found := pattern.findall(source := loader.get_source(module)):
            renamed.update(found)
            return compile(pattern.sub(r"\\1_renamed", source), loader.path, "exec")
    return get_code(loader, module)

SourceFileLoader.get_code = renaming

import historystore as hs
from tests.adapters.runs import KEY
from tests.adapters.runs.judge import check

for seed in (0, 1, 5):
    with tempfile.TemporaryDirectory() as folder:
        Player = import_module(f"tests.adapters.players.{player}").Player
        asyncio.run(check(Player, seed, Path(folder)))

async def compact_and_clear():
    from tests.adapters.test_openai_agents import SUMMARY, HistoryStoreSession, compacting, said

    with hs.open("memory://") as store, warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always", RuntimeWarning)
        session = compacting(HistoryStoreSession(store, KEY))
        await session.add_items(said("a"))
        await session.run_compaction({"force": True})
        assert store.load(KEY).messages == [*said("a"), SUMMARY]
        assert await session.pop_item() == SUMMARY
        await session.clear_session()
        assert store.load(KEY).messages == []
        clearing = any("by clearing" in str(each.message) for each in warned)
        assert clearing == ("_atomic_replace_items" in names)

if package == "agents":
    asyncio.run(compact_and_clear())
print(*renamed)
"""

CASES = [pytest.param(sdk, names, id=sdk) for sdk, names in PRIVATE_NAMES.items()] + [
    pytest.param(sdk, [name], id=name, marks=pytest.mark.extended)
    for sdk, names in PRIVATE_NAMES.items()
    for name in names
]


@pytest.mark.slow
@pytest.mark.parametrize(("sdk", "names"), CASES)
def test_basic_use_needs_no_private_name(sdk, names):
    player = sdk.replace("-", "_")
    package = "agents" if sdk == "openai-agents" else player
    command = [sys.executable, "-c", RENAME_AND_PLAY, player, package, *names]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    if not done.stdout.strip():
        pytest.skip(f"the installed release has none of {names}")


@pytest.mark.parametrize("sdk", PRIVATE_NAMES)
def test_the_docs_list_them(sdk):
    page = (ROOT / "docs" / "frameworks" / "internals.md").read_text()
    assert [name for name in PRIVATE_NAMES[sdk] if f"`{name}`" not in page] == []
