"""A file that 0.1.0 imported is not doubled by importing it again."""

import pytest

import historystore as hs
from tests.cli import samples
from tests.support import release

pytestmark = pytest.mark.release


def test_importing_again_adds_only_what_is_new(tmp_path):
    folder, file = tmp_path / "store", tmp_path / "in.jsonl"
    named = samples.SHAREGPT_TOOLS | {"id": "tools"}
    tree = samples.chatgpt("root-q q-a q-b", "b", create_time=1700000000)
    tree["mapping"]["q"]["message"]["content"] = {"user_instructions": "Be brief"}
    tree["mapping"]["b"]["message"]["content"]["parts"].append({"asset_pointer": "file-1"})
    entries = [
        samples.OWNED,
        {"user_id": 7, "messages": samples.said("hi")},
        samples.SHAREGPT_TOOLS,
        tree,
        samples.DOTNET_THREAD,
    ]
    file.write_text(samples.lines(*entries, named))
    with release.running() as run:
        assert run(f"result = hs.open({str(folder)!r}).import_file({str(file)!r}).added") == 7
    with hs.open(folder) as store:
        before = list(store.scan())
        report = store.import_file(file)
        assert (report.unchanged, report.misplaced, list(store.scan())) == (7, 2, before)
        turns = [*named["conversations"], {"from": "human", "value": "Thanks"}]
        report = store.import_file(samples.file_of(named | {"conversations": turns}))
        assert (report.updated, report.messages, report.failures) == (1, 1, [])
