"""What is in the bucket: names, options, old versions and leftovers."""

from datetime import UTC, datetime, timedelta

import pytest
import time_machine

import historystore as hs
from historystore.driverkit import run
from historystore_s3 import S3HistoryStore, versions
from tests.documents.items import KEY, Crash, fill, said

SECRET = {"text": "marker"}  # too short to be compressed


@pytest.fixture
def versioning(s3, bucket):
    return lambda status: s3.client.put_bucket_versioning(
        Bucket=bucket, VersioningConfiguration={"Status": status}
    )


@pytest.fixture
def holds_secret(s3, url):
    return lambda: any(b"marker" in value for value in s3.raw(url))


REMOVALS = {
    "replace": lambda store: store.replace(KEY, [], start=0, expected=hs.ANY),
    "delete": lambda store: store.delete(KEY),
    "erase": lambda store: store.erase_user(KEY.tenant, KEY.user),
}


@pytest.mark.parametrize("removal", REMOVALS)
def test_removing_content_removes_its_old_versions(
    connect, versioning, holds_secret, s3, url, monkeypatch, removal
):
    monkeypatch.setattr(versions, "PAGE", 3)
    store, other = connect(), KEY._replace(user="bob")
    store.append(KEY, [SECRET])  # the version with the id "null"
    versioning("Enabled")
    store.append(other, [said("stays")])
    fill(store, 4, size=40_000)
    assert holds_secret()
    REMOVALS[removal](store)
    assert not holds_secret()
    assert len(list(s3.versions(url))) == 1 + (removal == "replace")
    assert connect().load(KEY).messages == []
    assert connect().load(other).messages == [said("stays")]


@pytest.mark.parametrize("removal", REMOVALS)
def test_a_worker_that_remembers_removed_content_leaves_no_version_of_it(
    connect, versioning, holds_secret, removal
):
    versioning("Enabled")
    (worker := connect()).append(KEY, [SECRET])
    REMOVALS[removal](connect())
    later = fill(worker, 1, size=70_000)  # so large that it seals what the worker remembers
    assert not holds_secret()
    assert connect().load(KEY).messages == later


def test_a_worker_that_remembers_a_removed_record_leaves_no_version_of_it(
    connect, versioning, s3, url
):
    versioning("Enabled")
    (worker := connect()).append(KEY, [said("stays")])
    worker.put_record(KEY, "removed", said("large", 80_000), expected=hs.ANY)
    connect().delete_record(KEY, "removed", expected=hs.ANY)
    # The two do not fit in the head together, so the worker moves the larger into a part.
    worker.append(KEY, [said("later")], state=said("smaller", 60_000), expected=hs.ANY)
    assert not [each for each in s3.versions(url) if "/parts/" in each["Key"]]


def test_old_versions_are_removed_once_versioning_is_suspended_too(
    connect, versioning, holds_secret
):
    versioning("Enabled")
    connect().append(KEY, [SECRET])
    versioning("Suspended")
    REMOVALS["replace"](connect())
    assert not holds_secret()


@pytest.mark.parametrize("finish", [hs.Store.prune, REMOVALS["delete"], REMOVALS["erase"]])
def test_a_delete_cut_short_leaves_versions_that_a_retry_or_a_sweep_removes(
    connect, wire, versioning, holds_secret, s3, url, finish
):
    def crash(request):
        if "?versions" in request.url:
            raise Crash

    versioning("Enabled")
    (store := connect()).append(KEY, [SECRET])
    wire.intercept = crash
    with pytest.raises(Crash):
        store.delete(KEY)
    wire.intercept = lambda _: None
    assert holds_secret()
    finish(connect())
    assert not list(s3.versions(url))


def test_diagnose_tells_of_versions_and_of_the_right_to_remove_them(connect, wire, versioning):
    def level():
        return next(each.level for each in connect().diagnose() if each.check == "versioning")

    versioning("Enabled")
    assert level() == "warning"
    wire.fail(lambda request: "?versions" in request.url, 403, "AccessDenied", times=9)
    assert level() == "error"


def test_a_sweep_removes_a_crashed_first_write_and_an_abandoned_probe(
    connect, wire, s3, url, bucket
):
    def crash(request):
        if request.method == "PUT" and "If-Match" in request.headers and "/heads/" in request.url:
            raise Crash

    wire.intercept = crash
    with pytest.raises(Crash):
        fill(connect(), 1, size=100_000)
    wire.intercept = lambda _: None
    s3.client.put_object(Bucket=bucket, Key="history/probes/left", Body=b"")
    assert not list(connect().scan())
    assert connect().prune().changed == 2
    with time_machine.travel(datetime.now(UTC) + timedelta(days=2)):
        assert connect().prune().changed == 1
    assert not list(s3.versions(url))


def test_every_object_gets_the_storage_class_and_the_encryption(s3, url, bucket):
    with hs.open(f"{url}&storage_class=standard_ia&kms_key_id=alias/history") as store:
        fill(store, 2, size=100_000)
    names = [each["Key"] for each in s3.versions(url)]
    assert len(names) == 3
    for name in names:
        found = s3.client.head_object(Bucket=bucket, Key=name)
        assert found["StorageClass"] == "STANDARD_IA"
        assert (found["ServerSideEncryption"], found["SSEKMSKeyId"]) == ("aws:kms", "alias/history")


def test_the_longest_ids_and_prefix_make_keys_that_every_endpoint_takes(s3, bucket):
    store = S3HistoryStore(s3.client, bucket, "/".join(["p" * 199] * 4))
    key = hs.Key("../" * 170, "é" * 256, "/" * 512)
    store.append(key, [said("large", 100_000)], metadata=said("title", 9_000))
    assert [(head.key, head.metadata["text"]) for head in store.scan()] == [(key, "title")]
    names = [each["Key"] for each in s3.versions(f"s3://{bucket}")]
    for name in names:
        assert len(name) <= 1024
        assert max(map(len, name.split("/"))) <= 255
        assert not any(other.startswith(f"{name}/") for other in names)


def test_the_same_write_at_the_same_moment_never_gives_the_same_etag(connect, s3, url):
    store, etags = connect(), set()
    with time_machine.travel(datetime.now(UTC), tick=False):
        for _ in range(2):
            store.append(KEY, [SECRET], idempotency_key="k")
            etags |= {each["ETag"] for each in s3.versions(url)}
            store.delete(KEY)
    assert len(etags) == 2


def test_a_store_leaves_alone_what_is_not_its_own(connect, s3, bucket):
    inner = [S3HistoryStore(s3.client, bucket, f"history/{name}") for name in ("heads", "parts")]
    written = [fill(store, 1, size=100_000) for store in inner]
    assert not list(connect().scan())
    assert connect().prune().changed == 0
    assert [store.load(KEY).messages for store in inner] == written


def test_more_than_a_thousand_parts_go_in_several_requests(connect, wire):
    driver = connect().driver
    ids = [f"{number:020}" for number in range(1001)]
    left = wire.answer(lambda request: request.method == "POST", 200, "<DeleteResult/>", times=2)
    run(driver.delete_parts(driver.place(KEY), ids))
    assert not left
    assert [request.body.count(b"<Key>") for request in wire.requests] == [1000, 1]
