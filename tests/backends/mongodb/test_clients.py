"""URLs, and the clients that users own."""

from contextlib import asynccontextmanager, contextmanager
from functools import partial

import mongomock
import pytest
from bson.raw_bson import RawBSONDocument
from pymongo import AsyncMongoClient, MongoClient

import historystore as hs
from historystore_conformance import RULES, Target, run
from historystore_conformance.testing import ConformanceSuite
from historystore_mongodb import AsyncMongoDBHistoryStore, MongoDBHistoryStore
from tests.documents.items import KEY, fill, said
from tests.support.forks import in_parent_and_child
from tests.support.programs import free_port


@contextmanager
def over_client(url, **options):
    with MongoClient(url) as client:
        yield MongoDBHistoryStore(client, **options)


@asynccontextmanager
async def over_async_client(url, **options):
    async with AsyncMongoClient(url) as client:
        yield AsyncMongoDBHistoryStore(client, **options)


@pytest.mark.parametrize(
    "slow",
    [pytest.param(False, marks=pytest.mark.slow), pytest.param(True, marks=pytest.mark.extended)],
)
def test_a_store_over_mongomock_conforms(slow):
    client = mongomock.MongoClient()
    target = Target(lambda **options: MongoDBHistoryStore(client, **options), ["processes"])
    report = run(target, [rule for rule in RULES if rule.slow == slow])
    assert report.verdict == "incomplete", str(report)


@pytest.mark.extended
class TestOwnClient(ConformanceSuite):
    @pytest.fixture(scope="class", params=[over_client, over_async_client])
    @staticmethod
    def factory(request, mongo):
        return partial(request.param, mongo.url, prefix=mongo.prefix(mongo.fresh_url()))


async def test_an_async_store_takes_every_kind_of_client_and_leaves_it_open(mongo, url):
    async with AsyncMongoClient(mongo.url) as native:
        for client in native, mongo.client, mongomock.MongoClient():
            async with AsyncMongoDBHistoryStore(client, prefix=mongo.prefix(url)) as store:
                await store.append(KEY, [message := said("hello", 50_000)])
                assert (await store.load(KEY, last=1)).messages == [message]
        assert await native.admin.command("ping")
    assert mongo.client.admin.command("ping")


def test_a_clients_own_codec_and_read_preference_do_not_reach_the_store(connect, commands):
    messages = [said("large", 50_000)]
    options = {"document_class": RawBSONDocument, "readPreference": "secondary"}
    connect(**options).append(KEY, messages)
    assert connect(**options).load(KEY).messages == messages
    assert not any("$readPreference" in command for command in commands.sent)


@pytest.mark.parametrize("w", [1, "majority"])
def test_a_chosen_write_concern_is_kept_and_its_risk_on_a_standalone_reported(connect, commands, w):
    store = connect(w=w)
    store.append(KEY, [said("hello")])
    assert commands.sent[-1]["writeConcern"] == {"w": w}
    findings = {finding.check: finding for finding in store.diagnose()}
    assert findings["write concern"].level == "warning"
    assert findings["write concern"].remedy


def test_unfit_clients_are_refused():
    with pytest.raises(hs.InvalidInputError, match="w=0"):
        MongoDBHistoryStore(MongoClient("127.0.0.1", free_port(), w=0, connect=False))
    with pytest.raises(hs.InvalidInputError, match="async"):
        MongoDBHistoryStore(AsyncMongoClient("127.0.0.1", free_port()))
    with pytest.raises(hs.InvalidInputError, match="MongoClient"):
        MongoDBHistoryStore(mongomock.MongoClient().database)


@pytest.mark.parametrize(
    "rest",
    [
        "ann:hunter2@@127.0.0.1/db",
        "ann:hunter2/x@127.0.0.1/db",
        "ann:hunter2@127.0.0.1:port/db",
        "ann:hunter2@127.0.0.1/d b",
        "ann:hunter2@127.0.0.1/db?prefix=a$b",
        "ann:hunter2@127.0.0.1/db?prefx=typo",
    ],
)
def test_a_bad_url_is_refused_without_its_password(rest):
    with pytest.raises(hs.InvalidInputError) as refusal:
        hs.open(f"mongodb://{rest}")
    assert "hunter2" not in f"{refusal.value} {refusal.value.__cause__}"


@pytest.mark.parametrize(
    ("rest", "cause"),
    [
        ("ann:<db_password>@127.0.0.1/", "<db_password>"),
        ("ann:hunter2@127.0.0.1/?useNewUrlParser=true", "useNewUrlParser"),
        ("ann:hunter2@127.0.0.1/?w=1&connectTimeoutMS=soon", "connectTimeoutMS"),
        ("ann:hunter2@127.0.0.1/?tls=true&tlsCAFile=missing-bundle.pem", "tlsCAFile"),
        ("ann:1?hunter2=x@127.0.0.1/", "Escape"),
    ],
)
def test_the_cause_of_a_bad_url_is_named(rest, cause):
    with pytest.raises(hs.InvalidInputError, match=cause) as refusal:
        hs.open(f"mongodb://{rest}")
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    "options",
    [
        "retryWrites=true&w=majority&appName=Cluster0",
        "replicaSet=rs0&readPreference=secondaryPreferred&retryWrites=false",
        "ssl=true&replicaSet=globaldb&retrywrites=false&maxIdleTimeMS=120000&appName=@acme@",
    ],
    ids=["Atlas", "DocumentDB", "Cosmos DB"],
)
def test_the_options_that_consoles_hand_out_are_taken(options):
    with hs.open(f"mongodb://ann:a2V5==@127.0.0.1:{free_port()}/?{options}") as store:
        assert store.driver.timeout == 30


def test_a_wrong_login_is_named_without_its_password(url):
    with (
        hs.open(url.replace("://", "://ann:hunter2@")) as store,
        pytest.raises(hs.ConfigurationError, match="login") as refusal,
    ):
        store.append(KEY, [said("hello")])
    assert "hunter2" not in str(refusal.value)


def test_a_server_that_is_down_has_written_nothing(monkeypatch):
    monkeypatch.setattr("historystore._runtime.connection._FAILURE_PAUSES", (0,))
    url = f"mongodb://127.0.0.1:{free_port()}/db?serverSelectionTimeoutMS=1"
    with hs.open(url) as store, pytest.raises(hs.UnavailableError, match="primary"):
        store.append(KEY, [said("hello")])


def test_a_forked_child_has_its_own_connections(url):
    with hs.open(url) as store:
        fill(store, 1)
        in_parent_and_child(lambda: fill(store, 20))
        assert store.head(KEY).message_count == 41
