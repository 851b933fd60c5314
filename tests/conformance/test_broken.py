"""The suite passes sound stores and drivers, and fails each broken one."""

from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path

import pytest

import historystore as hs
from historystore.driver import Driver
from historystore_conformance import RULES, run

from .broken import DoesNothing
from .registry import BROKEN, target_of
from .scratch import ScratchStore
from .sound_drivers import SOUND

for module in sorted(Path(__file__).parent.glob("broken_*.py")):
    import_module(f".{module.stem}", __package__)  # which registers its adapters

BY_NAME = {rule.name: rule for rule in RULES}
DRIVER_RULES = [rule for rule in RULES if rule.name.startswith(("driver.", "leftovers."))]
FIVE_RUNS = range(5)


def try_rule(adapter, name, folder):
    rule = BY_NAME[name]
    on_disk = rule.needs == "processes" or hasattr(adapter, "target")
    return run(target_of(adapter, folder if on_disk else None), [rule])


def assert_caught(report):
    assert report.verdict == "failed"
    violation = report.failures[0].violation
    # The rule found the fault, and did not just trip over a slip in the adapter's code.
    assert violation.expected != "no error" or violation.happened.split(":")[0] in hs.__all__
    assert "pickled" not in violation.expected
    assert violation.happened != "no end"
    assert report.failures[0].reason


@pytest.fixture(scope="module")
def waiting_runs(tmp_path_factory):
    """The runs that mostly wait, side by side. None of them moves the clock."""
    with ThreadPoolExecutor(len(BROKEN)) as pool:
        runs = {
            (adapter, name): pool.submit(try_rule, adapter, name, tmp_path_factory.mktemp("store"))
            for adapter, name in BROKEN
            if BY_NAME[name].schedule == "background"
        }
    return {case: future.result() for case, future in runs.items()}


@pytest.mark.slow
@pytest.mark.parametrize(("adapter", "name"), BROKEN)
def test_a_broken_adapter_fails_the_rule_meant_for_it(adapter, name, request, tmp_path):
    if BY_NAME[name].schedule == "background":
        report = request.getfixturevalue("waiting_runs")[adapter, name]
    else:
        report = try_rule(adapter, name, tmp_path)
    assert_caught(report)


@pytest.mark.extended
@pytest.mark.parametrize(("adapter", "name"), [e for e in BROKEN if issubclass(e[0], Driver)])
def test_a_broken_driver_fails_five_runs_of_five(adapter, name, tmp_path_factory):
    for _ in FIVE_RUNS:
        assert_caught(try_rule(adapter, name, tmp_path_factory.mktemp("store")))


@pytest.mark.parametrize("driver", SOUND)
def test_a_sound_driver_passes_the_quick_rules(driver):
    waits = "driver.expired-lists-all", "driver.old-deadlines-are-void"
    rules = [rule for rule in DRIVER_RULES if not rule.slow and rule.name not in waits]
    report = run(target_of(driver), [*rules, BY_NAME["faults.outage"]])
    assert report.verdict == "incomplete", str(report)


@pytest.mark.extended
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("driver", SOUND)
def test_a_sound_driver_passes_five_runs_of_five(driver):
    for _ in FIVE_RUNS:
        report = run(target_of(driver))
        assert report.passed, str(report)


def test_a_store_from_scratch_passes():
    report = run(target_of(ScratchStore))
    assert report.passed, str(report)
    left_out = {each.rule.needs for each in report.results if each.status == "not applicable"}
    assert left_out == {
        "driver",
        "asyncio",
        "context",
        "derived",
        "dump",
        "editing",
        "encryption",
        "processes",
    }


def test_a_store_that_does_nothing_passes_no_rule():
    report = run(target_of(DoesNothing))
    assert [each.rule.name for each in report.results if each.status == "passed"] == []
    assert report.verdict == "failed"


def test_every_rule_has_a_broken_adapter_of_its_own():
    assert sorted(BY_NAME.keys() - {name for _, name in BROKEN}) == []
