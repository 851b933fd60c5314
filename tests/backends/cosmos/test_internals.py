"""A later SDK may rename any of the undocumented names that the driver uses."""

import sys

import pytest
from azure.core.pipeline import Pipeline
from azure.cosmos import ContainerProxy, CosmosList, aio, documents
from azure.cosmos._cosmos_client_connection import CosmosClientConnection
from azure.cosmos._session import Session
from azure.cosmos.aio._cosmos_client_connection_async import (
    CosmosClientConnection as AsyncClientConnection,
)

import historystore as hs
from historystore_cosmos import AsyncCosmosHistoryStore, CosmosHistoryStore
from tests.backends.cosmos.harness import container_in, users_container
from tests.backends.cosmos.test_clients import async_client
from tests.support.stores import KEY, said

OWNERS = [ContainerProxy, aio.ContainerProxy, CosmosClientConnection, AsyncClientConnection]
OWNERS += [Session, Pipeline, documents.ConnectionPolicy]
NAMES = [
    *("client_connection", "container_link", "session", "update_session", "_setup"),
    *("connection_policy", "UseMultipleWriteLocations", "GetDatabaseAccount", "default_headers"),
    *("CreateDatabase", "CreateContainer", "pipeline_client", "_transport"),
]


@pytest.fixture
def take_away(monkeypatch):
    """Hide a name from the driver. The SDK's own code goes on seeing it."""

    def hide(hidden):
        def attribute(self, name):
            if name == hidden and sys._getframe(1).f_globals["__name__"].startswith("historystore"):
                raise AttributeError(name)
            return object.__getattribute__(self, name)

        for owner in OWNERS:
            monkeypatch.setattr(owner, "__getattribute__", attribute, raising=False)

    return hide


@pytest.mark.parametrize("name", NAMES)
def test_a_store_works_and_reads_its_own_writes_without(take_away, account, cosmos, connect, name):
    take_away(name)
    store = connect(cosmos.url)
    store.provision()
    (container,) = account.containers.values()
    container.lag()
    store.append(KEY, said("one"))
    assert store.load(KEY).messages == said("one")
    assert "error" not in {finding.level for finding in store.diagnose()}
    assert connect(cosmos.url).erase_user(KEY.tenant, KEY.user).conversations == 1


@pytest.mark.parametrize("name", ["client_connection", "session", "_setup"])
async def test_so_does_one_over_the_users_async_client(take_away, account, url, name):
    account.consistency = "Strong"  # so that the client has no session
    take_away(name)
    async with async_client(url) as client:
        store = AsyncCosmosHistoryStore(container_in(client, url))
        await store.append(KEY, said("one"))
        assert (await store.load(KEY)).messages == said("one")


@pytest.mark.parametrize("name", ["container_link", "CreateDatabase", "CreateContainer"])
def test_provisioning_through_the_users_client_says_what_to_do_instead(take_away, cosmos, name):
    take_away(name)
    with (
        users_container(cosmos.url) as container,
        pytest.raises(hs.ConfigurationError, match="cosmos://"),
    ):
        CosmosHistoryStore(container).provision()


@pytest.mark.parametrize("name", ["pipeline_client", "_transport"])
def test_a_forked_child_is_refused_before_it_shares_a_socket(take_away, url, monkeypatch, name):
    take_away(name)
    with users_container(url) as container:
        (store := CosmosHistoryStore(container)).append(KEY, said("parent"))
        monkeypatch.setattr("os.getpid", lambda: 0)
        with pytest.raises(hs.ConfigurationError, match="fork"):
            store.load(KEY)


def test_a_write_does_not_copy_the_headers_that_other_threads_add_to(store, monkeypatch):
    def copy_while_another_thread_adds(_):
        raise RuntimeError("OrderedDict mutated during iteration")

    monkeypatch.setattr(CosmosList, "get_response_headers", copy_while_another_thread_adds)
    store.append(KEY, said("a"))
    assert store.load(KEY).messages == said("a")
