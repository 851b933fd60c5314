"""Reading files: layouts, encodings, bad entries and limits."""

import gzip
import io
import json
import random
from contextlib import suppress

import pytest

import historystore as hs
from historystore.importers import Conversation, Place, Rejection, read
from historystore.importers import _entries as entries
from tests.cli import samples
from tests.cli.samples import ODD, lines, said

ENTRIES = [{"id": "a", "messages": [ODD]}, {"messages": said("one\u2028two", 'say "]},"')}]
LAYOUTS = {
    "lines": lines(*ENTRIES),
    "no last newline": lines(*ENTRIES).rstrip(),
    "blank lines": "\n \n" + lines(*ENTRIES).replace("\n", " \n\t\n"),
    "joined files": "\ufeff".join(map(json.dumps, ENTRIES)),
    "array": json.dumps(ENTRIES),
    "indented array": json.dumps(ENTRIES, indent=2),
    "joined arrays": "".join(json.dumps([entry]) for entry in ENTRIES),
    "indented documents": "\n".join(json.dumps(entry, indent="\t") for entry in ENTRIES),
    "sorted keys": "\n".join(json.dumps(entry, sort_keys=True) for entry in ENTRIES),
}


def found_in(content):
    return list(read(io.BytesIO(content if isinstance(content, bytes) else content.encode())))


def outline(content):
    return [str(each.place) if isinstance(each, Rejection) else "ok" for each in found_in(content)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_every_layout_gives_the_same_conversations_however_it_is_saved(encoding, newline):
    clean = [(each.id, each.messages) for each in found_in(LAYOUTS["lines"])]
    assert [messages for _, messages in clean] == [entry["messages"] for entry in ENTRIES]
    for name, text in LAYOUTS.items():
        saved = text.replace("\n", newline).encode(encoding)
        assert [(each.id, each.messages) for each in found_in(saved)] == clean, name


@pytest.mark.parametrize("block", range(1, 30))
def test_it_does_not_matter_where_a_block_ends(block, monkeypatch):
    monkeypatch.setattr(entries, "_BLOCK", block)
    for name, text in LAYOUTS.items():
        assert [each.messages for each in found_in(text)] == [e["messages"] for e in ENTRIES], name


@pytest.mark.parametrize("layout", ["%s", "[%s]", "[\n%s\n]"])
def test_odd_values_stay_exact(layout):
    message = '{"z": NaN, "a": -Infinity, "big": 123456789012345678901234567890, "half": "\\udc80"}'
    (found,) = found_in(layout % f'{{"messages": [{message}]}}')
    assert json.dumps(found.messages[0]) == message


def test_the_id_of_a_line_without_one_never_changes():
    found = found_in(lines(*[{"messages": said("hi")}] * 2))
    assert [each.id for each in found] == ["fe81a1ff3b1a2f6ebb1b-1", "fe81a1ff3b1a2f6ebb1b-2"]


@pytest.mark.parametrize("indent", [None, 2])
def test_an_array_of_messages_is_one_conversation(indent):
    log = said("a", "b")
    assert [each.messages for each in found_in(json.dumps(log, indent=indent))] == [log]
    assert [each.messages for each in found_in(json.dumps([log, log], indent=indent))] == [log] * 2
    assert [each.messages for each in found_in(lines(log, log))] == [log] * 2


@pytest.mark.parametrize("content", ["", "\n\n", "[]", "\ufeff[ ]\n"])
def test_an_empty_file_holds_nothing(content):
    assert found_in(content) == []


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (b"secret words", "not valid JSON"),
        (b'{"messages": [', "not valid JSON"),
        (b'{"messages": [{"content": "secret', "not valid JSON"),
        (b'{"messages": [{"content": "secret caf\xe9"}]}', "not UTF-8"),
        (b'{"messages": "secret"}', '"messages" must be an array'),
        (b'{"messages": [{}, "secret"]}', "messages[1] must be a JSON object"),
        (b'{"id": ["secret"], "messages": []}', '"id" must be non-empty text'),
        (b'{"id": "secret\\u001b", "messages": []}', "U+001B"),
        (b'{"secret": 1}', "not a conversation"),
        (b'{"storeState": "secret-key"}', "keeps its messages elsewhere"),
        (b"null", "not a conversation"),
        (b'{"messages": [{"n": %s}]}' % (b"9" * 5000), "too many digits"),
        (b'{"messages": %s}' % (b"[" * 100_000), "nested"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_line_is_named_and_its_neighbours_are_read(bad, reason):
    good = b'{"messages": []}\n'
    content = bad + b"\n" + good + b"\n" + bad + b"\n" + bad + b"\n" + good
    assert outline(content) == ["line 1", "ok", "line 4", "line 5", "ok"]
    assert reason in found_in(content)[0].reason
    assert "secret" not in found_in(content)[0].reason


def test_a_bad_element_is_named_by_its_number_too():
    good = '{"messages": []}'
    assert outline(f"[{good}, 7, {good}]") == ["ok", "line 1, element 2", "ok"]
    latin = f'[{good},\n{{"messages": [{{"é": 1}}]}}]'.encode("latin-1")
    assert "not UTF-8" in found_in(latin)[1].reason


def test_an_array_that_is_cut_short_anywhere_says_so():
    text = json.dumps(ENTRIES, indent=1)
    for length in range(1, len(text)):
        assert "The rest of the file was not read" in found_in(text[:length])[-1].reason


def test_a_broken_document_is_reported_once_at_its_fault():
    assert outline('{\n "messages": [\n  {"role" "user"}\n ]\n}\n') == ["line 3"]


def test_the_wrong_kind_of_file_is_given_up_on():
    found = found_in("role,content\n" * 10_000)
    assert len(found) == 101
    assert "The rest of the file was not read" in found[-1].reason


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (io.BytesIO(gzip.compress(gzip.compress(b"{}"))), "Unpack it"),
        (io.BytesIO("{}\n".encode("utf-16")[:-1]), "Save it as UTF-8"),
        (io.BytesIO(b"SQLite format 3\0\x10\0\n\xff"), "SQLite database.*--from"),
        (io.StringIO("{}"), '"rb" mode'),
        ("missing.jsonl", "No such file"),
        (".", "holds no .json"),
        (None, "Give a path"),
    ],
)
def test_what_is_no_file_of_text_is_refused(source, reason):
    with pytest.raises(hs.InvalidInputError, match=reason):
        list(read(source))


def test_the_callers_file_stays_open():
    file = samples.file_of({"messages": []})
    assert [type(each) for each in read(file)] == [Conversation]
    assert not file.closed


def test_a_line_past_the_limit_is_skipped_but_our_own_export_has_none(monkeypatch):
    monkeypatch.setattr(entries, "MAX_ENTRY", 1000)
    monkeypatch.setattr(entries, "_BLOCK", 100)
    long, short = {"messages": said("x" * 5000)}, {"messages": []}
    assert outline(lines(long, short)) == ["line 1", "ok"]
    assert found_in(json.dumps([short, long]))[1].place == Place(1, 2)
    assert outline(json.dumps(short) * 200) == ["ok"] * 200
    assert outline(lines({"historystore": 1, "conversation": "c", **long})) == ["ok"]


def _mutated(value, chance):
    if chance.random() < 0.06:
        return chance.choice([None, True, -1, 2**70, 1e308, "", "\ud800", "q", [], {}, [[]], [{}]])
    if isinstance(value, dict):
        kept = {name: each for name, each in value.items() if chance.random() > 0.03}
        return {name: _mutated(each, chance) for name, each in kept.items()}
    return [_mutated(each, chance) for each in value] if isinstance(value, list) else value


def _seeds():
    store = hs.open("memory://", schema=hs.Schema("notes", sdk="kit 1"), ttl=3600)
    store.append(samples.key("c"), said("a"), idempotency_key="k", state=1, expected=hs.ANY)
    store.put_record(samples.key("c"), "note", 1, expected=hs.ANY)
    tree = samples.chatgpt("root-q q-a q-b b-r", "r")
    formats = tree, samples.SHAREGPT, samples.DOTNET_THREAD, samples.DOTNET_SESSION
    formats += samples.CLAUDE, samples.SHAREGPT_TOOLS, samples.OWNED
    return [*ENTRIES, *formats, {"conversationId": "conv_1"}, *store.export()]


@pytest.mark.parametrize("rounds", [300, pytest.param(30_000, marks=pytest.mark.extended)])
def test_mangled_files_raise_only_our_errors_and_leave_a_sound_store(rounds):
    chance, seeds, added = random.Random(8), _seeds(), 0
    for _ in range(rounds):
        values = [_mutated(seed, chance) for seed in chance.sample(seeds, 3)]
        content = bytearray(chance.choice([lines(*values), json.dumps(values, indent=1)]).encode())
        for _ in range(chance.choice([0, 0, 1, 5])):
            at = chance.randrange(len(content))
            content[at : at + chance.randrange(3)] = chance.randbytes(chance.randrange(3))
        store = hs.open("memory://")
        with suppress(hs.InvalidInputError):
            added += store.import_file(io.BytesIO(content)).added
        assert store.verify().failures == []
        assert store.export_file(io.BytesIO(), everything=True).failures == []
        for head in store.scan():
            assert len(store.load(head.key).messages) == head.message_count
    assert rounds / 2 < added < 3 * rounds


@pytest.mark.parametrize("remark", ["// saved on Monday", "# notes", "```json"])
@pytest.mark.parametrize("layout", ["lines", "array", "indented array", "indented documents"])
def test_a_comment_or_a_fence_is_named_and_the_entries_are_read(remark, layout):
    first, *entries, last = found_in(f"{remark}\n{LAYOUTS[layout]}\n{remark}")
    assert [each.messages for each in entries] == [each["messages"] for each in ENTRIES]
    assert "comment" in first.reason
    assert "comment" in last.reason


def test_a_speaker_is_known_in_any_case_and_between_spaces():
    said_in_chatgpt = {"author": {"role": " User "}, "content": {"parts": ["hi"]}}
    found = found_in(
        lines(
            {"conversations": [{"from": " Human ", "value": "hi"}]},
            {"mapping": {"a": {"message": said_in_chatgpt}}},
        )
    )
    assert [each.messages[0]["role"] for each in found] == ["user", "user"]
