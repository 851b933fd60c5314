"""No two conversations get one id, and those that release 0.1.0 gave one are refused."""

from contextlib import contextmanager
from pathlib import Path

import pytest
from psycopg.errors import UniqueViolation

import historystore as hs
from historystore._runtime.styles import run
from historystore_postgres import schema
from tests.backends.postgres.harness import schema_of
from tests.support import release

ANN, BOB, EVE = (hs.Key("acme", user, "chat") for user in ("ann", "bob", "eve"))
TURN = [{"role": "user", "content": "hello"}]


@contextmanager
def first_release(url):
    """A store that knows only the migrations of 0.1.0."""
    with hs.open(url, cache_bytes=0) as store:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(schema, "MIGRATIONS", schema.MIGRATIONS[:3])
            store.load(ANN)
        yield store


def rows(harness, url):
    return sorted(harness.raw(url))


@pytest.fixture
def collided(shared):
    """The URL of an old schema in which Ann and Bob have one id, as does another tenant's user."""
    url = shared.fresh_url()
    with first_release(url) as old:
        old.append(ANN, TURN * 2, state="Ann's secret", expected=hs.EMPTY)
        old.append(EVE, TURN)
        for key in (BOB, ANN._replace(tenant="other")):
            shared.execute(url, "ALTER TABLE {schema}.heads ALTER id RESTART")
            old.append(key, TURN)
        assert old.load(BOB).state == "Ann's secret"
    return url


def test_only_the_conversations_that_share_an_id_are_refused_and_they_stay_as_they_are(
    shared, collided
):
    with hs.open(collided) as store:
        heads = dict(run(store.driver.scan("acme", None, None, 10)).heads)
        before = rows(shared, collided)
        for key in (ANN, BOB):
            for call in (
                store.load,
                store.delete,
                lambda key: store.append(key, TURN),
                lambda key: store.replace(key, [], start=0, expected=hs.ANY),
                lambda key: run(store.driver.delete(key, heads[key])),
            ):
                with pytest.raises(hs.UnreadableError, match=f"{key} shares its id"):
                    call(key)
        with pytest.raises(hs.IncompleteError, match="'bob'"):
            store.erase_user("acme", "bob")
        assert rows(shared, collided) == before
        for key in (EVE, ANN._replace(tenant="other")):
            assert store.append(key, TURN).version == 2
        [finding] = [each for each in store.diagnose() if each.level == "error"]
        assert [str(key) in finding.detail for key in (ANN, BOB, EVE)] == [True, True, False]


def test_the_documented_statements_part_conversations_that_share_an_id(shared, collided):
    with hs.open(collided) as store:
        store.provision()
        part = "UPDATE {schema}.heads SET shares_id = false"
        shared.execute(collided, part + ", id = DEFAULT WHERE user_id = 'bob'")
        shared.execute(collided, part + " WHERE user_id = 'ann'")
        assert store.delete(BOB)
        assert store.load(ANN, last=0).state == "Ann's secret"
        assert store.erase_tenant("acme").conversations == 2
    assert b"acme" not in rows(shared, collided)


def test_an_index_built_beforehand_is_kept_unless_its_build_failed(shared, collided):
    def indexes():
        listing = "SELECT indexrelid, indisvalid FROM pg_index WHERE indrelid = %s::regclass"
        return dict(shared.execute(collided, listing, [f"{schema_of(collided)}.heads"]))

    manual = (Path(__file__).parents[3] / "docs/backends/postgres.md").read_text()
    block = manual.partition("## Upgrading")[2].split("```")[1].removeprefix("sql")
    add_column, by_recency, by_id, _ = block.replace("historystore.", "{schema}.").split(";")
    shared.execute(collided, add_column)
    shared.execute(collided, by_recency)
    with pytest.raises(UniqueViolation):
        shared.execute(collided, by_id)
    before = indexes()
    with hs.open(collided) as store:
        store.provision()
    assert list(indexes().values()) == [True] * 5
    assert [index in indexes() for index in before] == list(before.values())


def test_a_write_that_draws_an_id_in_use_draws_another(shared):
    url = shared.fresh_url()
    with hs.open(url, cache_bytes=0) as store:
        store.provision()
        shared.execute(url, "CREATE SEQUENCE {schema}.draws")
        draws = f"nextval('{shared.schemas[-1]}.draws') / 4"  # each id comes up four times
        shared.execute(url, "ALTER TABLE {schema}.heads ALTER id SET DEFAULT " + draws)
        for key in (ANN, BOB):
            store.append(key, [{"by": key.user}], state=key.user, expected=hs.EMPTY)
        store.append(EVE, [{"by": "eve"}], metadata={"by": "a swap"})
        for key, state in (ANN, "ann"), (BOB, "bob"), (EVE, None):
            assert (store.load(key).messages, store.load(key).state) == ([{"by": key.user}], state)


@pytest.mark.release
def test_the_first_release_goes_on_beside_the_migration_and_starts_after_it(shared):
    url = shared.fresh_url()
    opening = f"""
from historystore_postgres import open_driver
store = hs.Store(open_driver({url!r}, asynchronous=False))
"""
    with release.running() as old, hs.open(url) as new:
        old(f"{opening}store.append(hs.Key(*{tuple(ANN)}), {TURN})")
        new.append(ANN, TURN)
        for restart in ("", opening):
            for key in (ANN, BOB):
                old(f"{restart}store.append(hs.Key(*{tuple(key)}), {TURN})")
        assert old(f"result = store.load(hs.Key(*{tuple(ANN)})).messages") == TURN * 4
        assert new.load(BOB).messages == TURN * 2
