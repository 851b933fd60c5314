"""Stores over the user's own client, forks, and where the SDK connects."""

import gc
import multiprocessing
import socket
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from urllib.parse import urlsplit

import pytest
from azure.cosmos import aio

import historystore as hs
from historystore_conformance.testing import ConformanceSuite
from historystore_cosmos import AsyncCosmosHistoryStore, CosmosHistoryStore, address
from tests.backends.cosmos.harness import container_in, users_container
from tests.documents.closing import close_during_appends
from tests.support.programs import wait_until
from tests.support.stores import KEY, said


def async_client(url):
    where = address.parse(url)
    return aio.CosmosClient(where.endpoint, where.key)


def test_a_blocking_client_stays_open(url):
    with users_container(url) as container:
        with CosmosHistoryStore(container, ttl=60) as store:
            assert store.append(KEY, said("one")).expires_at
        assert CosmosHistoryStore(container).load(KEY).messages == said("one")


async def test_an_async_client_stays_open_and_reads_its_writes_without_being_entered(
    container, url
):
    client = async_client(url)
    container.lag()
    async with AsyncCosmosHistoryStore(container_in(client, url)) as store:
        await store.append(KEY, said("one"))
    history = await AsyncCosmosHistoryStore(container_in(client, url)).load(KEY)
    await client.close()
    assert history.messages == said("one")


async def test_the_wrong_kind_of_client_is_refused(url):
    async with async_client(url) as client:
        for make, given in (
            (CosmosHistoryStore, container_in(client, url)),
            (AsyncCosmosHistoryStore, client),
        ):
            with pytest.raises(hs.InvalidInputError, match="ContainerProxy"):
                make(given)


@contextmanager
def over_users_client(url, **options):
    with users_container(url) as container:
        yield CosmosHistoryStore(container, **options)


@asynccontextmanager
async def over_users_async_client(url, **options):
    async with async_client(url) as client:
        yield AsyncCosmosHistoryStore(container_in(client, url), **options)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("open_store", [hs.open, over_users_client])
def test_a_forked_child_shares_no_socket_with_its_parent(account, url, open_store):
    account.traffic = []
    with open_store(url) as store:
        store.append(KEY, said("parent"))
        child = multiprocessing.get_context("fork").Process(
            target=store.append, args=(KEY, said("child"))
        )
        in_parent, account.traffic = account.traffic, []
        child.start()
        child.join()
        assert {each.port for each in account.traffic}.isdisjoint(each.port for each in in_parent)
        assert store.load(KEY).messages == said("parent", "child")


@pytest.mark.parametrize("after", [0, 8])
def test_closing_during_calls_leaves_no_socket_open(account, store, after):
    def all_closed():
        gc.collect()  # urllib3 closes a closed client's sockets only when its pool is collected
        return not account.connections

    close_during_appends(store, after)
    wait_until(all_closed, "the sockets to close", seconds=10)


def test_nothing_but_the_account_is_contacted(url, connect, monkeypatch):
    reached, really_connect = set(), socket.socket.connect

    def recording(self, target):
        reached.add(target)
        assert target[0] == "127.0.0.1"
        return really_connect(self, target)

    monkeypatch.setattr(socket.socket, "connect", recording)
    store = connect(url)
    store.append(KEY, said("one"))
    store.diagnose()
    store.erase_tenant(KEY.tenant)
    assert reached == {("127.0.0.1", urlsplit(url).port)}


@pytest.mark.extended
class TestOverTheUsersClient(ConformanceSuite):
    @pytest.fixture(scope="class", params=[over_users_client, over_users_async_client])
    @staticmethod
    def factory(request, harness):
        return partial(request.param, harness("cosmos").fresh_url())
