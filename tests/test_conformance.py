"""Every backend passes the conformance suite, sync and async."""

from functools import partial

import pytest

from historystore_conformance import RULES, Target, run
from historystore_conformance.races import exploring
from historystore_conformance.suite import Suite
from tests import backends

STYLES = ("sync", "async")
# The extended test runs every rule in both styles. Of the slow ones, the default tests have time
# only for these, and not on the fakes that stand in for Cosmos DB and S3.
CHEAP_SLOW_RULES = {"driver.calls-are-atomic", "driver.many-commits", "driver.many-slots"}
FAKES = {"cosmos", "s3"}
# These take half of the time. The quick tests run them in the sync style, and not on the fakes.
LONGEST_RULES = {
    "anchors.ten-thousand-records",
    "concurrency.cold-start",
    "limits.large-batch",
    "limits.large-message",
    "messages.generated",
    "model.agrees",
    "retries.key-outlasts-256-writes",
    "scopes.generated-ids",
}


def default_rules(name, style):
    def is_due(rule):
        if style == "async" and (rule.is_for_drivers or rule.needs == "dump"):
            return False  # each backend has one driver class for both styles
        return not rule.slow or (rule.name in CHEAP_SLOW_RULES and name not in FAKES)

    return list(filter(is_due, RULES))


def is_quick(name, style, rule):
    if (name, style) == ("s3", "async"):
        return False  # it is the sync driver in a thread, as the filesystem's is
    return rule.name not in LONGEST_RULES or (style == "sync" and name not in FAKES)


def pytest_generate_tests(metafunc):
    if "rule" in metafunc.fixturenames:
        cases = [
            pytest.param(
                name,
                style,
                rule,
                id=f"{name}-{style}-{rule.name}",
                marks=() if is_quick(name, style, rule) else pytest.mark.slow,
            )
            for name in metafunc.config.option.backend or backends.NAMES
            for style in STYLES
            for rule in default_rules(name, style)
        ]
        metafunc.parametrize(("name", "style", "rule"), cases)


def target_of(backend, style):
    url = backend.fresh_url()
    return Target.from_url(url, asynchronous=style == "async", dump=partial(backend.raw, url))


def assert_no_trace(target):
    """Every rule erased its tenants, so not even their names may be left in raw storage."""
    assert [stored[:200] for stored in target.dump() if b"conformance-" in stored] == []


@pytest.fixture(scope="module")
def suite_of(harness, request):
    """Gives the suite for a backend and style, which stays open until another is asked for."""
    opened = {}

    def close():
        for target, suite in map(opened.pop, list(opened)):
            suite.__exit__()
            assert_no_trace(target)

    def suite_of(name, style):
        if (name, style) not in opened:
            close()
            target = target_of(harness(name), style)
            # A worker of pytest-xdist may get only a few of the rules, so it starts none early.
            eager = not hasattr(request.config, "workerinput")
            opened[name, style] = target, Suite(target, default_rules(name, style), eager=eager)
        return opened[name, style][1]

    yield suite_of
    close()


def test_rule(suite_of, name, style, rule, monkeypatch):
    monkeypatch.setattr(exploring, "BUDGET", 0.3)  # every round trip is still raced
    result = suite_of(name, style).result(rule)
    if result.status == "not applicable":
        pytest.skip(result.reason)
    assert result.status == "passed", f"{result}\n\n{result.trace}"


@pytest.mark.extended
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("run_number", range(5))
def test_the_whole_suite_passes_five_runs_of_five(backend, run_number):
    target = target_of(backend, STYLES[run_number % 2])
    report = run(target)
    assert report.passed, str(report)
    assert_no_trace(target)
