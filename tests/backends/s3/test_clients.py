"""URLs, the clients that users own, and a second server."""

import os
from functools import partial
from urllib.parse import urlsplit

import pytest

import historystore as hs
from historystore_conformance import Target
from historystore_conformance.testing import ConformanceSuite
from historystore_s3 import AsyncS3HistoryStore, S3HistoryStore
from historystore_s3.layout import path_of
from tests.backends.s3 import servers
from tests.backends.s3.harness import Harness
from tests.documents.items import KEY, fill, said
from tests.support.forks import in_parent_and_child


def over_client(kind, port, bucket, **options):
    return kind(servers.client_for(port), bucket, **options)


@pytest.mark.extended
class TestOwnClient(ConformanceSuite):
    @pytest.fixture(scope="class", params=[S3HistoryStore, AsyncS3HistoryStore])
    @staticmethod
    def factory(request, s3):
        return partial(over_client, request.param, s3.port, urlsplit(s3.fresh_url()).netloc)


@pytest.mark.extended
class TestSeaweedFS(ConformanceSuite):
    @pytest.fixture(scope="class")
    @staticmethod
    def factory():
        with servers.seaweedfs() as port:
            harness = Harness(f"s3://history?endpoint_url=http://127.0.0.1:{port}")
            harness.client.create_bucket(Bucket="history")
            yield Target.from_url(harness.fresh_url())


@pytest.mark.extended
def test_the_folders_of_erased_users_hide_nobody_on_seaweedfs():
    *erased, kept = sorted((f"user-{number}" for number in range(20)), key=path_of)
    with (
        servers.seaweedfs() as port,
        hs.open(f"s3://history?endpoint_url=http://127.0.0.1:{port}") as store,
    ):
        store.provision()
        for user in [*erased, kept]:
            store.append(hs.Key("acme", user, "chat"), [said("hello")])
        for user in erased:
            store.erase_user("acme", user)
        assert [head.key.user for head in store.conversations("acme", limit=2)] == [kept]


async def test_a_url_and_a_client_reach_the_same_store_and_the_client_stays_open(
    wire, url, bucket, monkeypatch
):
    monkeypatch.setattr(wire.client, "close", pytest.fail)
    async with AsyncS3HistoryStore(wire.client, bucket, "/history/") as store:
        await store.append(KEY, [said("hello")])
    with hs.open(url) as store:
        assert store.load(KEY).messages == [said("hello")]


@pytest.mark.parametrize(
    ("rest", "reason"),
    [
        ("", "bucket"),
        ("id:hunter2@bucket", "credentials"),
        ("id:hunter2/x@bucket", "credentials"),
        ("127.0.0.1:9000/bucket", "endpoint_url"),
        ("bucket?secret=hunter2", "unknown option"),
        ("bucket?allow_object_lock=yes", "true or false"),
        ("bucket?endpoint_url=127.0.0.1", "https://"),
        ("history--use1-az4--x-s3", "directory bucket"),
        ("bucket/a/../b", "prefix"),
        ("bucket/" + "p" * 256, "255"),
        ("bucket/" + "p/" * 401, "800"),
        ("bucket?storage_class=glacier", "GLACIER_IR"),
        ("bucket?storage_class=DEEP_ARCHIVE", "GLACIER_IR"),
        ("bucket?server_side_encryption=yes", "AES256"),
        ("bucket?server_side_encryption=AES256&kms_key_id=k", "kms_key_id"),
    ],
    ids=lambda value: value[:50],
)
def test_a_bad_url_is_refused_with_the_reason(rest, reason):
    with pytest.raises(hs.InvalidInputError, match=reason) as refusal:
        hs.open(f"s3://{rest}")
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    "location",
    [
        "https://acme.s3.eu-west-1.amazonaws.com/history",
        "https://0123.r2.cloudflarestorage.com/acme",
        "arn:aws:s3:::acme",
        "s3a://acme/history",
    ],
)
def test_another_way_to_name_a_bucket_leads_to_the_form_of_the_url(location):
    with pytest.raises(hs.InvalidInputError, match="s3://bucket/prefix"):
        hs.open(location)


def test_our_own_client_puts_with_the_one_checksum_that_every_endpoint_takes(url):
    headers = set()
    with hs.open(url) as store:
        store.driver._bucket.client.meta.events.register(
            "before-send.s3.PutObject", lambda request, **_: headers.update(request.headers)
        )
        fill(store, 1, size=100_000)
    assert {"If-Match", "Content-MD5"} <= headers
    assert [name for name in headers if "checksum" in name.lower()] == []


def test_what_is_no_client_is_refused():
    with pytest.raises(hs.InvalidInputError, match="boto3"):
        S3HistoryStore("bucket", "prefix")


@pytest.mark.parametrize("owner", ["store", "user"])
def test_a_forked_child_has_its_own_connections(url, connect, owner):
    def pool():  # moto keeps no connection alive, so a shared pool would do no visible harm
        pools = store.driver._bucket.client._endpoint.http_session._manager.pools
        return pools[next(iter(pools.keys()))]

    def write():
        fill(store, 5)
        assert (pool() is inherited) == (os.getpid() == parent)

    with hs.open(url) if owner == "store" else connect() as store:
        fill(store, 1)
        inherited, parent = pool(), os.getpid()
        in_parent_and_child(write)
        assert store.head(KEY).message_count == 11
