"""Input past each limit, in a process whose memory is capped."""

import subprocess
import sys

import pytest

PROGRAM = """
import resource, sys, historystore as hs
resource.setrlimit(resource.RLIMIT_AS, (600 << 20, 600 << 20))
store, key = hs.open("memory://"), hs.Key("acme", "ann", "chat")

def nested(depth, width):
    value = "leaf"
    for _ in range(depth):
        value = [value] * width
    return value

def write(**arguments):
    store.append(key, **{"messages": [], "expected": hs.ANY, **arguments})

cycle = []
cycle.append(cycle)
for call in sys.argv[2:]:
    try:
        exec(call)
    except getattr(hs, sys.argv[1]):
        print(call)
assert not list(store.scan())
"""


def assert_refused(error, *calls):
    command = [sys.executable, "-c", PROGRAM, error, *calls]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, *result.stdout.splitlines()) == (0, *calls), result.stderr[-500:]


@pytest.mark.parametrize(
    "call",
    [
        'write(messages=[{"text": "x" * (200 << 20)}])',
        'write(messages=[{"text": "x" * (1 << 20)}] * 100_000)',
        'write(messages=[{"text": "\\0" * (60 << 20)}])',
        'write(messages=[{"text": "\\ud83d" * (30 << 20)}])',
        'write(messages=[{"deep": nested(100_000, 1)}])',
        'write(messages=[{"shared": nested(100, 2)}])',
        'write(messages=[{"number": 1 << 10_000_000}])',
        'write(messages=[{"vector": [-1 / 3e100] * 10_000}] * 3_000)',
        'write(messages=[{"ids": [-1 << 62] * 10_000}] * 3_000)',
        "write(state=cycle)",
        'write(state={"x" * (200 << 20): 1})',
        'write(metadata={"title": "x" * (1 << 20)})',
        'write(metadata={"shared": nested(100, 2)})',
        'store.put_record(key, "note", ["x" * (1 << 20)] * 100_000, expected=hs.ANY)',
        'store.put_record(key, "note", nested(100_000, 1), expected=hs.ANY)',
        'store.replace(key, [{"shared": nested(100, 2)}], start=0, expected=hs.ANY)',
    ],
)
def test_a_refusal_needs_little_memory(call):
    assert_refused("TooLargeError", call)


@pytest.mark.slow
def test_a_huge_id_or_cursor_is_refused_without_a_copy():
    calls = [
        'hs.Key("acme", "ann", text)',
        "write(idempotency_key=text)",
        "write(expected=text)",
        "store.put_record(key, text, 1, expected=hs.ANY)",
        'store.add_pointer(key, "provider", text)',
        'store.erase_user("acme", text)',
        "store.page(key, limit=1, after=text)",
        'store.conversations("acme", "ann", limit=1, after=text)',
    ]
    assert_refused("InvalidInputError", 'hs.Key(text := "x" * (350 << 20), "ann", "chat")', *calls)
