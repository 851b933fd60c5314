"""Driver calls as data, and the check that some order of them explains what happened."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations, permutations
from typing import Any, NamedTuple

from msgspec.structs import replace

import historystore as hs
from historystore.driver import Snapshot

from ..checks import Violation, blaming, describe, require
from ..conversation import Contents, starting
from ..drivers import BareDriver, stored_heads

_WRITES = ("swap", "append", "append_or_start", "delete")
_NOT_ONE_WRITE = (
    "A check and the write that depends on it are separate steps, or a write is several. Use one "
    "transaction or conditional write, or a lock that every driver object and process shares."
)
_NOT_ONE_MOMENT = (
    "A read is several steps, or it can see a write that is half done. Read in one snapshot, or "
    "read the head again at the end and start over if its tag has changed."
)


class Call(NamedTuple):
    method: str
    arguments: tuple[Any, ...]
    limit: int = 100
    """The size of each batch, if the call is a listing with a cursor."""


@dataclass(frozen=True)
class Failed:
    """A call raised an error."""

    text: str
    is_retried: bool
    may_have_written: bool


Outcome = tuple[Call, Any]


def attempt(
    driver: BareDriver, calls: Sequence[Call], wrap: Callable[[Any], Any] = lambda result: result
) -> list[Any]:
    """Make each call once, and return results that can be pickled. `wrap` gets each coroutine."""

    def invoke(method: str, *arguments: object) -> Any:
        return driver.wait(wrap(getattr(driver.unwrapped, method)(*arguments)))

    def result(call: Call) -> Any:
        if call.method in ("scan", "expired"):
            listing = partial(invoke, call.method)
            return list(stored_heads(listing, *call.arguments, limit=call.limit))
        answer = invoke(call.method, *call.arguments)
        if isinstance(answer, Snapshot):
            commits = [replace(each, record=bytes(each.record)) for each in answer.commits]
            slots = {name: bytes(value) for name, value in answer.slots.items()}
            return Snapshot(answer.head, commits, slots, list(answer.tokens))
        return answer

    results = []
    for call in calls:
        try:
            results.append(result(call))
        except Exception as error:
            known = driver.classify(error)
            unknown = isinstance(known, hs.OutcomeUnknownError)
            retried = unknown or isinstance(known, hs.UnavailableError)
            results.append(Failed(describe(error), retried, unknown))
    return results


def judge(
    subject: str, key: hs.Key, start: Contents, outcomes: Sequence[Outcome], final: Snapshot | None
) -> Contents:
    """Require some order of the calls on `key` to explain their results, and return its end."""
    for call, result in outcomes:
        if isinstance(result, Failed) and not result.is_retried:
            wanted = "a result, or an error that the core retries"
            with blaming(_NOT_ONE_WRITE if call.method in _WRITES else _NOT_ONE_MOMENT):
                raise Violation(f"`{call.method}` in {subject}", wanted, result.text)
    writes = [
        each for each in outcomes if each[0].method in _WRITES and each[0].arguments[0] == key
    ]
    answers = ", ".join(f"{call.method} {_summary(result)}" for call, result in writes)
    problem = Violation(subject, "answers that some order of the calls would give", answers)
    problem.cause = _NOT_ONE_WRITE
    for states in _histories(start, writes):
        try:
            with blaming(_NOT_ONE_WRITE):
                states[-1].verify(f"after {subject} ({answers})", final)
            with blaming(_NOT_ONE_MOMENT):
                for call, result in outcomes:
                    _verify_observation(f"`{call.method}` in {subject}", key, states, call, result)
        except Violation as violation:
            problem = violation if problem.cause == _NOT_ONE_WRITE else problem
        else:
            return states[-1]
    raise problem


def _summary(result: object) -> str:
    return "failed" if isinstance(result, Failed) else "applied" if result else "refused"


def _histories(start: Contents, writes: Sequence[Outcome]) -> Iterator[list[Contents]]:
    """The states passed through, for each order in which the writes could have been applied.

    A refusal needs no explanation: it is safe, because the core then reads and decides again.
    """
    applied = [each for each in writes if each[1] and not isinstance(each[1], Failed)]
    doubtful = [each for each in writes if isinstance(each[1], Failed) and each[1].may_have_written]
    for count in range(len(doubtful) + 1):
        for extra in combinations(doubtful, count):
            for order in permutations([*applied, *extra]):
                states = [start]
                for call, result in order:
                    if (following := _after(states[-1], call, result)) is None:
                        break
                    states.append(following)
                else:
                    yield states


def _after(state: Contents, call: Call, result: Any) -> Contents | None:
    """The state once a write is applied, or None if the contract forbids that here."""
    tag = state.head and state.head.tag
    if call.method.startswith("append"):
        _, append, *ttl = call.arguments
        append = starting(append, ttl[0], state.head) if ttl else append
        change = append.onto(state.head)
        if change is None or any(token.id == append.token for token in state.tokens):
            return None
        told = isinstance(result, Failed) or (result.head, result.previous_tag) == (
            change.head,
            tag,
        )
        return state.after(change) if told else None
    base = call.arguments[1]
    if call.method == "delete":  # two racing deletes may both claim the removal, to no harm
        return Contents() if tag in (None, base.tag) else None
    return state.after(call.arguments[2]) if tag == (base and base.tag) else None


def _verify_observation(
    subject: str, key: hs.Key, states: list[Contents], call: Call, result: Any
) -> None:
    """Require a read or a listing to show one of the states that the conversation was in."""
    if isinstance(result, Failed) or (result is None and call.method != "read"):
        return
    if call.method in ("read", "read_at_once") and call.arguments[0] == key:
        head = result and result.head
        state = next((each for each in states if each.head == head), states[0])
        state.verify(f"from {subject}", result, call.arguments[1])
    elif call.method in ("scan", "expired", "recent", "recent_in_tenant"):
        heads, known = [head for each, head in result if each == key], [s.head for s in states]
        for head in heads:
            require(f"a head from {subject}", head in known, "one that was stored", head)
        if call.method == "scan" and call.arguments == key[:2] and None not in known:
            require(f"how often {subject} lists the key", len(heads) == 1, "1", len(heads))
