"""Ids, slots' names, tokens and guards are compared exactly."""

from __future__ import annotations

from msgspec.structs import replace

from historystore.driver import Query

from ...checks import blaming, expect, present, require_separate
from ...conversation import Conversation, expect_listed
from ...drivers import EVERYTHING, stored_heads
from ...lab import Lab
from ...rule import driver_rule

_ALIKE = ["a", "A", "a ", "ab", "a%", "a_", "a*", "%61", "é", "e\u0301", "e", "1", "01", "😀", "😁"]
_SEPARATORS = ":/|#_-."
_LONG = "é" * 255 + "x"
_SCOPE_CAUSE = (
    "A scan matches its scope by a prefix, a pattern or a folded id. Or its range of keys ends "
    "too soon: characters go on past U+FFFF."
)


def alike_conversations(lab: Lab) -> list[Conversation]:
    ids = [(text, "u") for text in _ALIKE] + [("c", text) for text in _ALIKE]
    ids += [(_LONG + "x" * 75 + end, "u") for end in "ab"] + [("c", _LONG + end) for end in "ab"]
    ids += [(f"a{mark}b", "u") for mark in _SEPARATORS]
    ids += [("c", f"a{mark}b") for mark in _SEPARATORS]
    chats = [Conversation(lab, name, user) for name, user in ids]
    chats += [Conversation(lab, "c", "b", f"@{end}") for end in ["", "a", "A"]]
    chats += [
        Conversation(lab, "c", "b", "@".ljust(512 - len(lab.tenant()), "x") + end) for end in "ab"
    ]
    for mark in _SEPARATORS:  # joined by that mark, these are the ids of a user above
        chats.append(Conversation(lab, "c", "b", f"@{mark}a"))
    return chats


@driver_rule("Ids are joined with a separator, folded, cut short, or matched by prefix or pattern.")
def ids_are_exact(lab: Lab) -> None:
    """Keys that look alike are separate for `read`, `swap`, `delete` and `scan`."""
    chats, owners = alike_conversations(lab), dict[str, object]()
    for chat in chats:
        if found := chat.driver.read(chat.key, Query(for_write=True)):
            require_separate(chat.key, owners.get(found.head.tag))
        owners[chat.swap(chat.change(1, state=chat.value())).tag] = chat.key
    driver, tenant = chats[0].driver, lab.tenant()
    for user in ("a", "A", "a%", "a_", "a*", "e", "b", _LONG + "a", None):
        scope = [each for each in chats if each.key[0] == tenant and user in (None, each.key[1])]
        with blaming(_SCOPE_CAUSE):
            entries = stored_heads(driver.scan, tenant, user)
            expect_listed(f"a scan of user {user!a:.30}", entries, scope)
    for pattern in ("%", "*", "_"):
        entries = stored_heads(driver.scan, tenant + pattern, None)
        expect_listed(f"a scan of a tenant that ends in {pattern}", entries, [])
    for chat in chats:  # a delete that takes its neighbours along shows in their own check
        chat.verify(f"of {chat.key!a:.200}, after deletes of similar keys")
        chat.delete()


@driver_rule("Names or bytes are compared as text: folded, cut short, or by prefix or pattern.")
def names_are_exact(lab: Lab) -> None:
    """Slots' names, tokens and guards that look alike are separate."""
    chat = Conversation(lab)
    names = [f"record/{text}" for text in (*_ALIKE, "a.b", "a/b", "a\x1fb")]
    names += [_LONG + "x" * 88 + end for end in "ab"] + ["state", "State", "head", "tag", "_id"]
    slots = {name: chat.value() for name in names}
    chat.swap(replace(chat.change(1), slots=slots))
    owners = {value: name for name, value in slots.items()}
    for name in names:
        answer = present("the answer", chat.driver.read(chat.key, Query(slots=[name])))
        for value in answer.slots.values() if len(answer.slots) == 1 else ():
            require_separate(name, owners.get(bytes(value), name))
    chat.verify("with similar names")
    chat.swap(chat.touch(dict.fromkeys(["record/a", "record/a%", "record/a_", "record/a*"])))
    chat.verify("after the removal of some")
    for end in (b"a", b"A", b"\x00", b"\x00a", b"\x00b", b"\xfe", b"\xff"):
        token = (b"token-id-" + end).ljust(12, b"\x00") if end != b"\x00" else b"token-id-"
        chat.append(chat.appending(1, token=token))
        chat.verify(f"for the token {token!r}", Query(token=token))
    chat.verify("with similar tokens", EVERYTHING)
    guard = b'{"guard":"%b"}' % (b"x" * 300 + b"a")
    chat.swap(chat.touch(guard=guard))
    for alike in (guard.replace(b'a"', b'A"'), guard.replace(b'a"', b'b"')):
        done = chat.driver.append(chat.key, chat.appending(1, guard=alike))
        expect("an append under a guard that differs in one late byte", done, None)
